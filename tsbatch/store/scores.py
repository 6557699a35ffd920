"""Writes and reads score files, each of which holds one column's scores of some traces of one arm."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.errors import InputError
from tsbatch.store.files import has_bytes, listing
from tsbatch.store.hdf5 import opening, opening_derived, put, replacing

ROW = np.dtype([("identity", np.int64), ("score", np.float64), ("tokens", np.float32), ("read", np.uint64)])
"""A trace's `identities`, its score, the tokens that the scorer read, and a digest of what it read.

A trace that is too long for the scorer has its tokens, and NaN as its score. An import has only scores.
"""
IMPORTED = "imported"
"""Ends the name of a column's folder, where that of a scorer has a digest."""

_NAME = re.compile(r"([0-9a-f]+)\.([0-9a-f]+)_l(\d+)_n(\d+)_ms(\d+)_x(\d+)_(whole|part)_T(.+)\.h5")


@dataclass(frozen=True)
class ScoreFile:
    """This describes a score file from its name alone."""

    folder: Path
    stamp: str
    """That of the sample file whose traces it scores. Imported files are numbered instead."""
    basis: str
    """A digest of what else it was made from. In an imported file it is random."""
    arm: str
    raises: int = 0
    """How often the run's `max_tokens` had been raised when it was written."""
    traces: int = 0
    milliseconds: int = 0
    """Spent scoring."""
    too_long: int = 0
    """Its traces that were too long for the scorer."""
    is_whole: bool = True
    """It has every trace of its sample file. A part has those that a task saved on its way."""

    @property
    def name(self) -> str:
        kind = "whole" if self.is_whole else "part"
        numbers = f"l{self.raises}_n{self.traces}_ms{self.milliseconds}_x{self.too_long}"
        return f"{self.stamp}.{self.basis}_{numbers}_{kind}_T{self.arm}.h5"

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def write(self, rows: np.ndarray) -> None:
        with replacing(self.path, "scores") as file:
            for name in ROW.names or ():
                put(file, name, rows[name])

    def read(self) -> np.ndarray:
        if not self.folder.name.endswith(IMPORTED):
            with opening_derived(self.path) as file:
                return _rows_of(file)
        try:
            with opening(self.path) as file:
                return _rows_of(file)
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{self.path} cannot be read ({error}). Restore it, or delete it and import its scores again."
            ) from error


def _rows_of(file: Any) -> np.ndarray:
    rows = np.empty(len(file["identity"]), ROW)
    for name in ROW.names or ():
        rows[name] = file[name][:]
    return rows


def score_files(folder: Path) -> list[ScoreFile]:
    """List a column's files, the latest stamp first."""
    files = []
    for match in filter(None, map(_NAME.fullmatch, reversed(listing(folder)))):
        stamp, basis, *numbers, kind, arm = match.groups()
        raises, traces, milliseconds, too_long = map(int, numbers)
        files.append(
            ScoreFile(folder, stamp, basis, arm, raises, traces, milliseconds, too_long, kind == "whole")
        )
    return [file for file in files if folder.name.endswith(IMPORTED) or has_bytes(file.path)]


def is_too_long(rows: np.ndarray) -> np.ndarray:
    """Flag the traces that were too long for their scorer."""
    return np.isnan(rows["score"]) & (rows["tokens"] > 0)


def identities(questions: Any, samples: Any) -> np.ndarray:
    """Pack each trace's question number and sample index into one integer, which sorts as they do."""
    return np.asarray(questions, np.int64) << 32 | np.asarray(samples, np.int64)


def merged(pieces: Iterable[np.ndarray], by: str = "identity") -> np.ndarray:
    """Join rows, and sort them by one field. Of those that are equal in it, the first stays."""
    rows = np.concatenate([np.empty(0, ROW), *pieces])
    return rows[np.unique(rows[by], return_index=True)[1]]


def look_up(rows: np.ndarray, wanted: np.ndarray, by: str = "identity") -> tuple[np.ndarray, np.ndarray]:
    """Find values in the field that sorts the rows. Flag those that are there, and give their rows."""
    places = np.searchsorted(rows[by], wanted)
    is_there = places < len(rows)
    is_there[is_there] = rows[by][places[is_there]] == wanted[is_there]
    return is_there, rows[places[is_there]]
