"""Finds where a command means to run: with which profile, or on which of this machine's GPUs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tsbatch.config.profile import PREFIX, Profile, parse_profile
from tsbatch.config.templates import templates
from tsbatch.config.yaml_document import Document
from tsbatch.errors import InputError
from tsbatch.runners.gpus import GpuChoice
from tsbatch.runners.jobs import read_gpu_choice, read_profile
from tsbatch.runners.slurm.programs import cluster_of_the_environment
from tsbatch.store.run import Run


def split_assignments(assignments: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split the `--set` options into those for the config and those for the profile."""
    listed = list(assignments)
    of_profile = [text.removeprefix(PREFIX) for text in listed if text.startswith(PREFIX)]
    return [text for text in listed if not text.startswith(PREFIX)], of_profile


def choose_profile(cluster: str | None, run_dir: Path, assignments: Sequence[str] = ()) -> Profile | None:
    """Return the profile, or None for this machine. Without `cluster`, it is where the run last ran."""
    if cluster is None:
        last = read_profile(Run.open(run_dir)) if Run.exists(run_dir) else None
        document = None if last is None else Document("the run's cluster profile", last.as_written())
    else:
        document = None if cluster.lower() == "local" else Document.read(_profile_path(cluster))
    if document is None and assignments:
        raise InputError(
            f"--set {PREFIX}{assignments[0]}: this run is local. Add --cluster PROFILE, or drop it."
        )
    if document is None:
        return None
    profile = parse_profile(document, assignments)
    return profile if cluster is None else _on_chosen_cluster(profile)


def _on_chosen_cluster(profile: Profile) -> Profile:
    """If the profile names no cluster and the shell does, write that in, so that the run remembers it."""
    if "cluster" in profile.model_fields_set or not (chosen := cluster_of_the_environment()):
        return profile
    variable, name = chosen
    return parse_profile(Document(f"${variable}", profile.as_written() | {"cluster": name}))


def choose_gpus(
    given: GpuChoice | None, cluster: str | None, run_dir: Path, profile: Profile | None
) -> GpuChoice | None:
    """Return the GPUs of a local run. Without `--gpus` and `--cluster`, they are those that it last used."""
    if given and profile:
        raise InputError(
            "--gpus is for a run on this machine. Add --cluster local, or on Slurm set `gres` and "
            "`gpus_per_engine` under `generate` in the profile."
        )
    if given:
        given.groups()  # refused now, before anything is downloaded
        return given
    return read_gpu_choice(Run.open(run_dir)) if cluster is None and Run.exists(run_dir) else None


def _profile_path(name: str) -> Path:
    for path in (
        Path(name).expanduser(),
        Path(f"{name}.yaml"),
        templates("slurm") / f"{Path(name).name}.yaml",
    ):
        if path.is_file():
            return path
    raise InputError(f"--cluster {name}: no such file. Give `local` or a profile; `tsbatch init` writes one.")
