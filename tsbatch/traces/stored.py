"""Reads one arm's samples from its sample files, and the absent ones from its verdict files."""

import heapq
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsbatch.fields import all_signals, signals_by_row
from tsbatch.region import Block, Region, members, span_mask
from tsbatch.state.pair import PairState
from tsbatch.store.samples import (
    Identity,
    Sample,
    by_identity,
    loosest,
    read_provenance,
    read_samples,
    scan_samples,
)
from tsbatch.store.verdicts import Verdicts, read_grades, read_verdicts
from tsbatch.tasks import Grade

_MOST_OPEN_FILES = 32


def stored_samples(
    pair_state: PairState, arm: str, window: Block, with_tokens: bool = False
) -> Iterator[Sample]:
    """Yield an arm's samples within `window`. Those of one question ascend. An absent one has no text."""
    files = [file for file in pair_state.files[arm] if file.block.overlaps(window)]
    if not pair_state.absent.get(arm, Region()).within(window):
        read = read_samples if len(files) <= _MOST_OPEN_FILES else scan_samples
        return read(files, window, with_tokens)
    rows = heapq.merge(
        read_samples(files, window, with_tokens), _absent_samples(pair_state, arm, window), key=by_identity
    )
    # The block of a lost import may take in traces of another file too. The copy with the text comes first.
    return (next(copies) for _, copies in groupby(rows, by_identity))


def entropy_kind_of(pair_state: PairState, arms: Iterable[str], window: Block) -> str:
    """Return the least exact kind of entropy among these arms' samples within `window`. Read those first."""
    kinds = set()
    for arm in arms:
        for file in pair_state.files[arm]:
            if file.block.overlaps(window) and file.totals.traces:
                kinds.add(read_provenance(file)["entropy_kind"])
        if pair_state.absent.get(arm, Region()).within(window):
            kinds |= {
                file.contents.entropy_kind
                for file in pair_state.graded.files
                if span_mask(file.start, file.stop) & window.questions
            }
    return loosest(kinds)


def _absent_cells(
    pair_state: PairState, arm: str, window: Block
) -> Iterator[tuple[int, Path, Verdicts, int]]:
    """Yield each question that has absent traces, its verdict file's path and contents, and its row there."""
    read = lru_cache(maxsize=2)(read_verdicts)
    for question in members(pair_state.absent.get(arm, Region()).within(window).questions):
        if pair_state.graded.counts[arm][question]:
            file = pair_state.graded.file_of(arm, question)
            yield question, file.path, read(file.path), question - file.start


def _absent_samples(pair_state: PairState, arm: str, window: Block) -> Iterator[Sample]:
    absent = pair_state.absent[arm].within(window)
    for question, _, verdicts, row in _absent_cells(pair_state, arm, window):
        blocks = [block for block in absent if block.questions >> question & 1]
        for sample in samples_of_cell(verdicts, row, question, arm):
            if any(block.start <= sample.sample < block.stop for block in blocks):
                yield sample


def absent_doubts(pair_state: PairState, arm: str, window: Block) -> dict[Identity, int]:
    """Return the doubts that the verdict files hold, for those cells of an arm that have absent traces."""
    doubts: dict[Identity, int] = {}
    for question, _, verdicts, row in _absent_cells(pair_state, arm, window):
        if "doubt" in verdicts.traces:
            cell = row, verdicts.arms.index(arm)
            samples, found = (verdicts.traces[name][cell].tolist() for name in ("sample", "doubt"))
            doubts |= {(question, n): doubt for n, doubt in zip(samples, found, strict=True) if doubt}
    return doubts


class KeptGrade(NamedTuple):
    """A kept grade is what a verdict file says of an absent trace."""

    basis: str
    """A digest of all that the grade depends on."""
    name: str
    """The name of the trace's answer among the grades of its question."""
    grade: Grade


def absent_grades(pair_state: PairState, arm: str, window: Block) -> dict[Identity, KeptGrade]:
    """Return the grade of each trace with an answer, in those cells of an arm that have absent traces."""

    @lru_cache(maxsize=2)
    def grades(path: Path) -> list[KeptGrade]:
        return [KeptGrade(basis, *named) for basis, each in read_grades(path) for named in each.items()]

    kept: dict[Identity, KeptGrade] = {}
    for question, path, verdicts, row in _absent_cells(pair_state, arm, window):
        cell, by_answer = (row, verdicts.arms.index(arm)), grades(path)
        samples, answers = (verdicts.traces[name][cell].tolist() for name in ("sample", "answer"))
        kept |= {(question, n): by_answer[a] for n, a in zip(samples, answers, strict=True) if a >= 0}
    return kept


def samples_of_cell(verdicts: Verdicts, row: int, question: int, arm: str) -> Iterator[Sample]:
    """Rebuild a cell's samples as far as a verdict file knows them: with their answers, without their texts.

    `row` is the question's place in the file, and `question` its number in the run.
    """
    at = row, verdicts.arms.index(arm)
    count = np.count_nonzero(verdicts.traces["sample"][at] >= 0)
    cell = {name: values[at][:count] for name, values in verdicts.traces.items()}
    answers = {n: verdicts.answers.text[n] if n >= 0 else "" for n in np.unique(cell["answer"]).tolist()}
    columns = {
        "sample": cell["sample"].tolist(),
        "answer": [answers[number] for number in cell["answer"].tolist()],
        "finish_reason": ["length" if truncated else "" for truncated in cell["truncated"]],
        "signals": list(signals_by_row(cell, len(cell["sample"]))),
        **{name: s.unpack(cell[name]) for name, s in all_signals().items() if s.is_attribute},
    }
    for values in zip(*columns.values(), strict=True):
        yield Sample(question, text="", **dict(zip(columns, values, strict=True)))
