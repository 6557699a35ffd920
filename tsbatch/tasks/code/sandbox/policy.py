"""Describes what a program may use, and what confines it."""

from dataclasses import dataclass
from enum import StrEnum


class SandboxError(Exception):
    """The sandbox failed, which says nothing about the program."""


class Backend(StrEnum):
    """A backend is the means by which a program is confined."""

    LANDLOCK = "landlock"
    BUBBLEWRAP = "bubblewrap"
    NONE = "none"


@dataclass(frozen=True)
class Limits:
    """These limits bound the time, memory, output, files and threads of one program."""

    cpu_seconds: float = 6.0
    memory_bytes: int = 2 << 30
    """Address space."""
    output_bytes: int = 64 << 20
    scratch_bytes: int = 64 << 20
    scratch_files: int = 100
    threads: int = 64

    @property
    def sleep_seconds(self) -> float:
        """Return how long a program may go with no thread wanting a processor.

        Waiting for one on a busy node does not count.
        """
        return 3 * self.cpu_seconds + 1

    @property
    def stall_seconds(self) -> float:
        """Return the time after which a program within its other limits shows a failure of the node."""
        return 100 * self.cpu_seconds + 60


@dataclass(frozen=True)
class Policy:
    """A policy says what confines a program, and what the program may use."""

    backend: Backend
    limits: Limits
    packages: tuple[str, ...] = ()
    """What a program may import beside the standard library."""
