"""Calls Slurm's programs, in an environment that cannot change what they do."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tsbatch.errors import WorkError
from tsbatch.runners.jobs import Job
from tsbatch.runners.slurm.allocation import own_task_id

_LINES_OF_A_BANNER = 4
_OF_SLURM = re.compile(r"(SLURMD?|SRUN|SUBMITIT|SQUEUE|SCANCEL|SACCT|SINFO|PMIX?)_")
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_OF_A_JOB = (
    "TMPDIR",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "OMP_NUM_THREADS",
)


class SlurmUnavailable(WorkError):
    """Slurm gave no answer. That says nothing about what is in the queue."""


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def clean_environment(overridden: Iterable[str] = ()) -> dict[str, str]:
    """Return our environment without what a job around us set, or what would override our options."""
    dropped = {*overridden, *(_OF_A_JOB if "SLURM_JOB_ID" in os.environ else ())}
    return {
        name: value
        for name, value in os.environ.items()
        if name in _OF_THE_CLUSTER or not (name in dropped or _OF_SLURM.match(name))
    }


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Replace this process's environment for a while. submitit has no other way to give sbatch one."""
    saved = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


def call(
    *command: str,
    timeout: float = 120,
    script: str = "",
    without: Iterable[str] = (),
    cluster: str | None = None,
) -> str:
    """Run one of Slurm's programs and return its output. Any failure raises SlurmUnavailable."""
    where = [f"--clusters={cluster}"] if to_reach(cluster) else []
    try:
        done = subprocess.run(
            [command[0], *where, *command[1:]],
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=clean_environment(without),
        )
    except (FileNotFoundError, PermissionError):  # the second, if a folder on the PATH is closed to us
        raise SlurmUnavailable(f"{command[0]} is not on this machine's PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmUnavailable(f"{command[0]} gave no answer in {timeout:.0f} s") from None
    if done.returncode:
        raise SlurmUnavailable(f"{command[0]} failed: {complaint(done.stdout, done.stderr)}")
    return re.sub(r"^CLUSTER: .*\n", "", done.stdout, flags=re.MULTILINE)


def complaint(stdout: str, stderr: str) -> str:
    """Put what a failed program said into one line. A site's filter may give its reason on either stream.

    Of a banner we keep the end, without its rules and the checks that passed.
    """
    lines = [
        line for line in stdout.splitlines() if re.search(r"\w", line) and not re.search(r"\bOK\W*$", line)
    ]
    return " ".join(" ".join([*lines[-_LINES_OF_A_BANNER:], stderr]).split())


def to_reach(cluster: str | None) -> str | None:
    """Return the name to give as `--clusters`. A job needs none to reach its own cluster."""
    return None if cluster == os.environ.get("SLURM_CLUSTER_NAME") else cluster


def cluster_of_the_environment() -> tuple[str, str] | None:
    """Return the variable by which the user's shell chooses a cluster, if any, and its value."""
    names = ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")
    return next(((name, os.environ[name]) for name in names if os.environ.get(name)), None)


def cancel(job_id: str, indices: Sequence[int] | None, cluster: str | None) -> None:
    tasks = job_id if indices is None else f"{job_id}_[{','.join(map(str, indices))}]"
    call("scancel", "--quiet", tasks, cluster=cluster)


def update(job: Job, **settings: object) -> None:
    """Change a job's tasks that have not started."""
    changes = (f"{key}={value}" for key, value in settings.items())
    try:
        call("scontrol", "update", f"JobId={job.job_id}", *changes, cluster=job.details.cluster)
    except SlurmUnavailable as error:
        if not re.search("already finished|no longer pending", str(error)):
            raise


def requeue_this_task() -> None:
    """Put the task that we run in back into the queue. If Slurm refuses, the advance job submits the rest."""
    try:
        call("scontrol", "requeue", str(own_task_id()))
    except SlurmUnavailable as error:
        print(f"tsbatch: not requeued: {error}")


def after_all(job_ids: Sequence[str]) -> str:
    return ":".join(["afterany", *job_ids]) if job_ids else ""


def after_any(job_ids: Sequence[str]) -> str:
    return "?".join(f"afterany:{job_id}" for job_id in job_ids)
