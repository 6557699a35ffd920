"""Reads the `grading:` section of a code data set."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from tsbatch.errors import InputError
from tsbatch.formats.row import shown
from tsbatch.tasks.options import check_option_names, number_option

SANDBOXES = ("auto", "landlock", "bubblewrap", "none")
_RANGES = {
    "time_limit": (0.01, 3600),
    "memory_mb": (256, 1 << 20),
    "output_mb": (0.001, 1024),
    "scratch_mb": (0, 1024),
    "tolerance": (0, 0.1),
}


@dataclass(frozen=True)
class Options:
    """These options choose the sandbox, the limits of a program, and how closely its numbers must match."""

    sandbox: str = "auto"
    time_limit: float = 6.0
    """Seconds of processor time for each test."""
    memory_mb: float = 1800
    """Eight programs at this limit fit a job of 16 GB."""
    output_mb: float = 64
    scratch_mb: float = 64
    tolerance: float = 0.0
    """Absolute or relative, for expected values that are not written as integers."""
    packages: tuple[str, ...] = ("numpy",)

    @classmethod
    def parse(cls, section: Mapping[str, Any]) -> Self:
        check_option_names(section, "code", [field.name for field in fields(cls)])
        values: dict[str, Any] = {}
        for name, value in section.items():
            if name == "sandbox":
                values[name] = _sandbox(value)
            elif name == "packages":
                values[name] = _packages(value)
            else:
                values[name] = number_option(section, name, 0, *_RANGES[name])
        return cls(**values)


def _sandbox(value: object) -> str:
    # `false`, `off` and an empty value are refused: running unconfined takes the very word.
    if not isinstance(value, str) or value.lower() not in SANDBOXES:
        raise InputError(f"grading.sandbox is {shown(value)}. Choose from: {', '.join(SANDBOXES)}.")
    return value.lower()


def _packages(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(str(name).isidentifier() for name in names):
        raise InputError(
            f"grading.packages is {shown(value)}. List the names that programs import, "
            "such as [numpy, sortedcontainers]."
        )
    return tuple(map(str, names))
