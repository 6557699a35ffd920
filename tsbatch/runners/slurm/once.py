"""Submits a run's sampling as short jobs that nothing retries, for `doctor --probe`."""

from tsbatch.chain import Stage
from tsbatch.config.profile import Profile, clock
from tsbatch.errors import InputError
from tsbatch.runners.queue import ArrayTask, Queue
from tsbatch.runners.slurm.programs import SlurmUnavailable
from tsbatch.runners.slurm.sbatch import NotNow
from tsbatch.runners.slurm.submit import Submitter
from tsbatch.state.run import RunState
from tsbatch.store.run import Run

_SHORT_SECONDS = 1800
"""A short job finds a gap in a busy queue sooner."""


def submit_once(run: Run, profile: Profile) -> None:
    """Submit a job for each shard. There is no advance job, which would try a failure again."""
    submitter = Submitter(run, _shortened(profile, run), "probe")
    try:
        for item in RunState(run).unfinished(Stage.GENERATE):
            submitter.submit_job([item], [])
    except NotNow as error:
        raise SlurmUnavailable(str(error)) from None


def _shortened(profile: Profile, run: Run) -> Profile:
    models = {}
    for name in (model.label for model in run.config.models):
        resources = profile.resources("generate", name)
        models[name] = profile.models[name].as_written() if name in profile.models else {}
        if resources.time and resources.seconds > _SHORT_SECONDS:
            models[name]["time"] = clock(_SHORT_SECONDS)
    return Profile.model_validate(profile.as_written() | {"models": models})


def describe_wait(queue: Queue) -> str:
    """Say in one line what the jobs are doing. Raises InputError if one of them would never start."""
    if stuck := [task for task in queue.live if task.entry and task.entry.is_stuck]:
        raise InputError(f"Slurm would never start it: {_state(stuck[0])}. Correct the profile.")
    return queue.queue_error or "; ".join(map(_state, queue.live))


def _state(task: ArrayTask) -> str:
    assert task.entry
    reason = f" ({task.entry.reason})" if task.is_pending and task.entry.reason != "None" else ""
    return f"job {task.job.job_id} for {task.model} is {task.entry.state.lower()}{reason}"
