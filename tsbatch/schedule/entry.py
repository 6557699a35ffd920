"""The one function that submitit pickles. Jobs that wait through an upgrade look for it here, by name."""


def run_task(folder: str, index: int) -> None:
    from pathlib import Path

    from tsbatch.schedule.task import run_in_slurm

    run_in_slurm(Path(folder), index)
