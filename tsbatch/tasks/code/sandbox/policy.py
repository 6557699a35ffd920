"""What a program may use, and what confines it."""

from dataclasses import dataclass
from enum import StrEnum


class SandboxError(Exception):
    """The sandbox failed, which says nothing about the program."""


class Backend(StrEnum):
    LANDLOCK = "landlock"
    BUBBLEWRAP = "bubblewrap"
    NONE = "none"


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float = 6.0
    memory_bytes: int = 2 << 30
    """Address space."""
    output_bytes: int = 64 << 20
    scratch_bytes: int = 64 << 20
    scratch_files: int = 100
    threads: int = 64

    @property
    def sleep_seconds(self) -> float:
        """Time with no thread wanting a processor. Waiting for one on a busy node does not count."""
        return 3 * self.cpu_seconds + 1

    @property
    def stall_seconds(self) -> float:
        """A run that lasts this long within its other limits is the node's failure, not the program's."""
        return 100 * self.cpu_seconds + 60


@dataclass(frozen=True)
class Policy:
    backend: Backend
    limits: Limits
    packages: tuple[str, ...] = ()
    """What a program may import beside the standard library."""
