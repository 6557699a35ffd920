"""Finds a pair's columns of scores, and which of its sample files each scorer has yet to score.

A column is a folder, named by a digest of its scorer. It has a score file for each sample file, so that new
traces leave the others as they are.
"""

import secrets
from collections.abc import Collection
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsbatch.config.pairs import Pair
from tsbatch.errors import InputError
from tsbatch.fields import is_score, score_column
from tsbatch.names import digest
from tsbatch.region import ANY_SAMPLE, Block, members
from tsbatch.state.source import Source
from tsbatch.store.files import listing
from tsbatch.store.run import Run
from tsbatch.store.samples.names import SampleFile
from tsbatch.store.scores import IMPORTED, ROW, ScoreFile, identities, look_up, merged, score_files


class ScoreColumn:
    """This is a snapshot of one column of a pair's scores. As it stands, it is an imported one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, score_files(folder)
        self._rows: dict[str, np.ndarray] = {}

    @property
    def is_whole(self) -> bool:
        """Say whether it has all the scores that it will get. Only then does it enter a pool."""
        return bool(self.in_use)

    @property
    def in_use(self) -> list[ScoreFile]:
        """List the files whose scores count, in the order in which they win."""
        return self.files

    @property
    def file_names(self) -> list[str]:
        return [self.folder.name, *(file.name for file in self.in_use)]

    def rows(self, arm: str) -> np.ndarray:
        """Return the rows of one arm, ascending by identity."""
        if arm not in self._rows:
            self._rows[arm] = merged(self._counted(file) for file in self.in_use if file.arm == arm)
        return self._rows[arm]

    def _counted(self, file: ScoreFile) -> np.ndarray:
        return file.read()


class ScorerColumn(ScoreColumn):
    """This is the column of one of the config's scorers."""

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.scorer = source, source.run.config.scorers[name]
        self.version = source.run.manifest.scorers.get(self.scorer.source)
        inputs = digest(self.scorer.meaning, self.version)
        super().__init__(source.run.folder("scores", source.pair) / f"{score_column(name)}.{inputs}")
        self.basis = digest(source.record.digest, source.raises, self.scorer.max_tokens)
        """When this changes, each file is made again, from the scores of all traces that read as before."""

    @cached_property
    def wanted(self) -> list[SampleFile]:
        """List the sample files that hold traces which the results use. Each arm's come in winning order."""
        source, most = self.source, self.source.run.config.analysis.samples or ANY_SAMPLE
        return [
            file
            for arm, files in source.files.items()
            for file in files
            if file.totals.traces
            and file.block.overlaps(Block(0, min(most, source.sample_limit(arm)), source.questions))
        ]

    @cached_property
    def scored(self) -> dict[str, ScoreFile]:
        """Return the score files that are up to date, by the stamp of their sample file."""
        current = {file.stamp: file for file in self.files if file.is_whole and file.basis == self.basis}
        return {file.stamp: current[file.stamp] for file in self.wanted if file.stamp in current}

    @cached_property
    def _on_disk(self) -> set[str]:
        return {file.stamp for file in chain(*self.source.files.values())}

    @cached_property
    def spare(self) -> list[ScoreFile]:
        """List the parts, and the files that are out of date or whose sample file is gone."""
        return [
            file
            for file in self.files
            if not (file.is_whole and file.basis == self.basis and file.stamp in self._on_disk)
        ]

    @property
    def is_whole(self) -> bool:
        return len(self.scored) == len(self.wanted) and super().is_whole

    @cached_property
    def in_use(self) -> list[ScoreFile]:
        """List the files that are up to date, and then those that hold the scores of absent traces."""
        return [*self.scored.values(), *(self._of_absent_traces() if self.source.absent else ())]

    def _of_absent_traces(self) -> list[ScoreFile]:
        source = self.source
        files = [f for f in self.spare if f.is_whole and f.arm in source.absent and f.raises == source.raises]
        graded = {
            stamp for f in source.graded.files if f.contents.sources for stamp in f.contents.sources.stamps
        }
        # A sample file that came and went unscored may have drawn an earlier one's traces again.
        unscored = graded - self._on_disk - {file.stamp for file in files}
        return [file for file in files if file.stamp in graded or file.stamp > max(unscored, default="")]

    def _counted(self, file: ScoreFile) -> np.ndarray:
        rows = file.read()
        if self.scored.get(file.stamp) == file:
            return rows
        questions, samples = rows["identity"] >> 32, rows["identity"] & ANY_SAMPLE
        is_absent = np.zeros(len(rows), bool)
        for start, stop, mask in self.source.absent[file.arm]:
            is_absent |= (start <= samples) & (samples < stop) & np.isin(questions, members(mask))
        return rows[is_absent]


def imported_columns(run: Run, pair: Pair) -> dict[str, ScoreColumn]:
    """Return the columns that imports have given a pair, by name."""
    folder = run.folder("scores", pair)
    names = (name.rpartition(".") for name in listing(folder))
    return {
        name: ScoreColumn(folder / f"{name}.{kind}")
        for name, _, kind in names
        if kind == IMPORTED and is_score(name)
    }


def check_scorer_names(run: Run, scorers: Collection[str]) -> None:
    """Refuse a scorer whose column the run has imported, as its scores would hide those."""
    imported = {column for pair in run.pairs for column in imported_columns(run, pair)}
    for name in scorers:
        if score_column(name) in imported:
            raise InputError(
                f"{run.path} has imported scores in the column {score_column(name)}, and a scorer's must not "
                f"mix with them. Give the scorer another name than '{name}'."
            )


class ScoresTaken(NamedTuple):
    """This counts the imported scores of traces that had none, and those that took the place of another."""

    new: int
    replaced: int


def import_scores(
    run: Run, pair: Pair, column: str, arm: str, questions: ArrayLike, samples: ArrayLike, values: ArrayLike
) -> ScoresTaken:
    """Store scores of one arm's traces, in place of any that they had. NaN is no score, and erases none."""
    if column in map(score_column, run.config.scorers):
        raise InputError(
            f"The column '{column}' cannot be imported: a scorer of {run.path} has that name, and their "
            "scores would mix. Rename the column."
        )
    rows = np.zeros(np.size(values), ROW)
    rows["identity"], rows["score"], rows["tokens"] = identities(questions, samples), values, np.nan
    rows = merged([rows[~np.isnan(rows["score"])]])
    held = ScoreColumn(run.folder("scores", pair) / f"{column}.{IMPORTED}")
    had_one, earlier = look_up(held.rows(arm), rows["identity"])
    is_fresh = ~had_one
    is_fresh[had_one] = earlier["score"] != rows["score"][had_one]
    if is_fresh.any():
        number = int(held.files[0].stamp, 16) + 1 if held.files else 0
        ScoreFile(held.folder, f"{number:08x}", secrets.token_hex(4), arm).write(rows[is_fresh])
    return ScoresTaken(int((~had_one).sum()), int((is_fresh & had_one).sum()))
