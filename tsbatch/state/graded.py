"""Finds the traces that a pair's verdict files hold, from which the absent ones are known.

A verdict file holds all of a trace but its text. So a copy of a run without samples/, or one whose samples
were purged, still gives every result.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tsbatch.region import Block, Region, mask_of, span_mask
from tsbatch.store.files import DamagedFile, listing
from tsbatch.store.samples.names import SampleFile
from tsbatch.store.verdicts import VerdictContents, read_contents

_NAME = re.compile(r"q(\d+)-(\d+)\.[0-9a-f]{16}\.h5")


@dataclass(frozen=True)
class VerdictFile:
    """This describes a verdict file of questions `start` to `stop - 1`, whether it is current or not."""

    path: Path
    start: int
    stop: int
    contents: VerdictContents

    def counts(self, arm: str) -> np.ndarray:
        """Count each question's traces at one arm."""
        if arm not in self.contents.arms:
            return np.zeros(self.stop - self.start, int)
        return self.contents.counts[:, self.contents.arms.index(arm)]

    def region(self, arm: str) -> Region:
        """Return the file's traces of one arm of a launched run."""
        return _region_of(self.counts(arm), self.start)


def _region_of(counts: np.ndarray, start: int = 0) -> Region:
    """Return the first `counts[i]` samples of question `start + i`, for every i."""
    by_count = defaultdict(list)
    for question, count in enumerate(counts.tolist(), start):
        by_count[count].append(question)
    return Region.of(Block(0, count, mask_of(group)) for count, group in by_count.items() if count)


def verdict_files(folder: Path, past_gaps: bool) -> list[VerdictFile]:
    """Describe the sound verdict files in one pair's folder. `past_gaps` counts traces after a gap too."""
    files = []
    for match in filter(None, map(_NAME.fullmatch, listing(folder))):
        with suppress(DamagedFile):
            path = folder / match[0]
            files.append(
                VerdictFile(path, int(match[1]), int(match[2]), read_contents(path, past_gaps=past_gaps))
            )
    return files


class GradedTraces:
    """This knows, for each cell, which of a pair's verdict files holds the most of its traces."""

    def __init__(self, files: Sequence[VerdictFile], arms: Iterable[str], questions: int) -> None:
        """`questions` is the number of questions in the data set."""
        self.files = [file for file in files if file.stop <= questions]
        self.counts = {arm: np.zeros(questions, int) for arm in arms}
        """By arm, the number of each question's traces."""
        self._fullest = {arm: np.zeros(questions, int) for arm in self.counts}
        for number, file in enumerate(self.files):
            for arm, counts in self.counts.items():
                fuller = file.start + np.flatnonzero(file.counts(arm) > counts[file.start : file.stop])
                counts[fuller], self._fullest[arm][fuller] = file.counts(arm)[fuller - file.start], number

    def file_of(self, arm: str, question: int) -> VerdictFile:
        """Return the file that holds the traces of a cell that has any."""
        return self.files[self._fullest[arm][question]]

    def was_made_from(self, source: SampleFile) -> bool:
        """Say whether every question of a sample file is in some verdict file that was made from it."""
        left = source.block.questions
        for file in self.files:
            if file.contents.sources and source.stamp in file.contents.sources.stamps:
                left &= ~span_mask(file.start, file.stop)
        return not left

    def region(self, arm: str) -> Region:
        """Return the traces of one arm of a launched run, whose sample indices have no gaps."""
        return _region_of(self.counts[arm])

    def holding_all(self, start: int, stop: int, questions: int) -> list[VerdictFile]:
        """List the files of exactly these questions that lack none of the traces of those in the mask."""
        asked = [n - start for n in range(start, stop) if questions >> n & 1]
        return [
            file
            for file in self.files
            if (file.start, file.stop) == (start, stop)
            and all((file.counts(arm) == most[start:stop])[asked].all() for arm, most in self.counts.items())
        ]
