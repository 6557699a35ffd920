"""Finds the configs and cluster profiles that ship with tsbatch."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def templates(folder: str) -> Path:
    """Return the folder `configs` or `slurm`. A wheel holds a copy of these folders of the repository."""
    in_wheel = _PACKAGE / "templates" / folder
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / folder
