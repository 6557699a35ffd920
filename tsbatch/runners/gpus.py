"""Finds the GPUs that we may use, and gives each engine its own."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tsbatch.errors import InputError
from tsbatch.text import counted, listed

VISIBLE = "CUDA_VISIBLE_DEVICES"
_NAME = re.compile(r"0|[1-9][0-9]{0,2}|(GPU|MIG)-[\w/-]+", re.ASCII)

GpuGroup = tuple[str, ...]
"""The GPUs of one engine, named as in CUDA_VISIBLE_DEVICES."""


@dataclass(frozen=True)
class GpuChoice:
    """This holds `--gpus` and `--gpus-per-engine`, which say how a local run uses the machine's GPUs."""

    gpus: str
    """It is `all`, or names joined by commas."""
    gpus_per_engine: int = 1

    @classmethod
    def parse(cls, gpus: str | Sequence[int | str] | None, per_engine: int | None) -> "GpuChoice | None":
        """Check the two options. Return None if neither is given."""
        if gpus is None:
            if per_engine is not None:
                raise InputError("--gpus-per-engine needs to know which GPUs to use. Add --gpus all.")
            return None
        if per_engine is not None and (not isinstance(per_engine, int) or per_engine < 1):
            raise InputError(f"--gpus-per-engine is {per_engine!r}. Give a whole number, 1 or more.")
        if not isinstance(gpus, str | Sequence):
            raise InputError(f"gpus is {gpus!r}. Give 'all', or a list of GPUs such as [0, 1, 2].")
        names = [str(name).strip() for name in (gpus.split(",") if isinstance(gpus, str) else gpus)]
        written = ",".join(names)
        if written.lower() == "all":
            return cls("all", per_engine or 1)
        if not names or not all(map(_NAME.fullmatch, names)):
            raise InputError(f"--gpus '{written}' names no GPUs. Give `all`, or numbers such as 0,1,2.")
        if len(set(names)) < len(names):
            raise InputError(f"--gpus {written} names a GPU twice. Name each once.")
        return cls(written, per_engine or 1)

    def groups(self) -> list[GpuGroup]:
        """Return each engine's GPUs. Raises InputError if this machine does not offer them."""
        offered = visible_gpus()
        names = (offered or []) if self.gpus == "all" else self.gpus.split(",")
        source = f"{VISIBLE} allows" if VISIBLE in os.environ else "nvidia-smi lists"
        if not names:
            raise InputError(
                f"--gpus all: {source} no GPU here. Name them, as in --gpus 0,1, or give --cluster local "
                "without --gpus."
            )
        for name in names:
            # nvidia-smi's numbers cannot tell whether a GPU that is named by its UUID is there.
            if offered is not None and name not in offered and (name.isdecimal() or VISIBLE in os.environ):
                has = f"only {listed(offered)}" if offered else "none"
                raise InputError(f"--gpus names GPU {name}, but {source} {has}. Give --gpus all, or those.")
        if len(names) % self.gpus_per_engine:
            raise InputError(
                f"{counted(len(names), 'GPU')} cannot be divided into engines of {self.gpus_per_engine}. "
                "Change --gpus or --gpus-per-engine."
            )
        return in_groups(names, self.gpus_per_engine)


@dataclass(frozen=True)
class GpuLayout:
    """A layout says how one generate task uses its GPUs. Without any, the machine counts as one."""

    asked: int = 1
    per_engine: int | None = None
    """If it is None, one engine has all that were asked for."""
    held: int = 1
    """They are more than were asked for where a job gets its whole node."""

    @property
    def engines(self) -> int:
        return max(1, self.held // self.per_engine) if self.per_engine else 1

    @property
    def at_work(self) -> int:
        return self.engines * (self.per_engine or self.asked)


def visible_gpus() -> list[str] | None:
    """List the GPUs that this process may use, or return None if nothing here can tell."""
    if VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[VISIBLE].split(",")]
        return [name for name in names if _NAME.fullmatch(name)]  # `-1` and `NoDevFiles` mean none
    try:
        command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return None


@contextmanager
def only_visible(choice: GpuChoice | None) -> Iterator[None]:
    """Let a model that this process loads see only the first of the chosen groups of GPUs."""
    before = os.environ.get(VISIBLE)
    with suppress(InputError):  # the choice was made on another machine
        os.environ.update({VISIBLE: ",".join(choice.groups()[0])} if choice else {})
    try:
        yield
    finally:
        os.environ.pop(VISIBLE, None)
        os.environ.update({} if before is None else {VISIBLE: before})


def in_groups(names: Sequence[str], size: int) -> list[GpuGroup]:
    """Put neighbours together, as they have the fastest links. GPUs that fill no group are left out."""
    return [tuple(names[first : first + size]) for first in range(0, len(names) - size + 1, size)]
