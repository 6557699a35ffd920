"""Slurm's commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tsbatch.errors import WorkError

DEFAULT_MAX_ARRAY = 1001
ENDED = frozenset(
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT".split()  # noqa: SIM905
)
_STUCK = re.compile(r"launch.failed|retrieval.failed|NeverSatisfied|Partition(Time|Node)Limit|BadConstraints")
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


@dataclass(frozen=True)
class Entry:
    """One task as the controller knows it."""

    job_id: str
    index: int
    id: str
    """What scancel takes."""
    state: str
    reason: str

    @property
    def is_live(self) -> bool:
        return self.state not in ENDED

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"

    @property
    def is_stuck(self) -> bool:
        return self.is_pending and bool(_STUCK.search(self.reason))


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def clean_environment(overridden: Iterable[str] = ()) -> dict[str, str]:
    """Ours, without what a job around us set, and without defaults that would beat or filter our options."""
    dropped = {*overridden, *(_OF_A_JOB if "SLURM_JOB_ID" in os.environ else ())}
    prefixes = (
        "SLURM_",
        "SLURMD_",
        "SRUN_",
        "SUBMITIT_",
        "SQUEUE_",
        "SCANCEL_",
        "SACCT_",
        "SINFO_",
        "PMIX_",
        "PMI_",
    )
    return {
        name: value
        for name, value in os.environ.items()
        if name in _OF_THE_CLUSTER or not (name in dropped or name.startswith(prefixes))
    }


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """For submitit, which starts sbatch with the environment of this process."""
    saved = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


def call(*command: str, timeout: float = 120, script: str = "") -> str:
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=clean_environment(),
        )
    except FileNotFoundError:
        raise SlurmUnavailable(f"{command[0]} is not on this machine's PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmUnavailable(f"{command[0]} gave no answer in {timeout:.0f} s") from None
    if done.returncode:
        raise SlurmUnavailable(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def read_queue(users: Iterable[int]) -> dict[str, list[Entry]]:
    """By job name, in one call. It includes tasks that ended in the last few minutes."""
    listed = ",".join(map(str, sorted(users)))
    options = "--noheader", "--array", "--all", "--states=all", f"--user={listed}", "--format=%F|%K|%T|%j|%r"
    queue: dict[str, list[Entry]] = {}
    for line in call("squeue", *options).splitlines():
        fields = line.split("|", 4)
        if len(fields) == 5 and fields[3].startswith("tsbatch-"):
            job_id, index, state, name, reason = fields
            for number in _indices(index):
                task = job_id if number is None else f"{job_id}_{number}"
                queue.setdefault(name, []).append(Entry(job_id, number or 0, task, state, reason))
    return queue


def _indices(text: str) -> list[int | None]:
    """Tasks that were cancelled before they started stay one line, such as `2-5,7%4`, even with --array."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text.partition("%")[0])
    return [index for first, last in ranges for index in range(int(first), int(last or first) + 1)] or [None]


def cancel(ids: Iterable[str]) -> None:
    if listed := list(ids):
        call("scancel", "--quiet", *listed)


def max_array_size() -> int:
    """The most tasks in one array whose indices start at 0."""
    try:
        config = call("scontrol", "show", "config", timeout=20)
    except SlurmUnavailable:
        return DEFAULT_MAX_ARRAY
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits), default=DEFAULT_MAX_ARRAY))


def accounted_states(job_ids: Iterable[str]) -> dict[str, str]:
    """By task, how it ended; empty where there is no accounting, or a slow one."""
    states: dict[str, str] = {}
    with suppress(SlurmUnavailable):
        options = "--noheader", "--parsable2", "--format=JobID,State", f"--jobs={','.join(job_ids)}"
        for line in call("sacct", *options, timeout=5).splitlines():
            step, _, state = line.partition("|")
            if "." not in step or state == "OUT_OF_MEMORY":
                states[step.partition(".")[0]] = state.partition(" ")[0]
    return states
