"""Merges spooled traces into a run: it numbers them, drops those it has, and writes the rest."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsbatch.arms import temperature_of
from tsbatch.errors import InputError
from tsbatch.exchange.importing.rows import MAX_INDEX
from tsbatch.exchange.importing.spool import ENTROPY_KINDS, UNNUMBERED, Spool, text_hash
from tsbatch.formats.row import shown
from tsbatch.region import ANY_SAMPLE, Block, flags_of, span_mask
from tsbatch.state.pair import PairState
from tsbatch.store.files import DamagedFile
from tsbatch.store.imports import ArmKey, Receipt
from tsbatch.store.samples import Header, Sample, loosest, read_samples, write_samples
from tsbatch.store.samples.names import Kind, SampleFile, list_files
from tsbatch.store.scores import identities, look_up

FILE_TRACES = 50_000
FILE_BYTES = 256 * 2**20
"""A sample file ends with the question that takes it past either, or at twice FILE_TRACES."""

_HELD = np.dtype([("identity", np.int64), ("text_hash", np.int64), ("answer_hash", np.int64)])
_NO_FILE = -1


@dataclass(frozen=True)
class Written:
    """This is a new sample file that waits to be moved into the run."""

    arm: ArmKey
    file: SampleFile
    sources: list[str]
    """Digests of the input files that its traces came from."""


class Placed(NamedTuple):
    """These are some traces of one arm: the number of each in the spool, its question, and its index."""

    traces: np.ndarray
    questions: np.ndarray
    samples: np.ndarray

    def at(self, places: np.ndarray | slice) -> "Placed":
        return Placed(*(values[places] for values in self))


class Merger:
    """A merger writes sample files of those spooled traces that the run does not hold yet."""

    def __init__(self, spool: Spool, receipts: Mapping[str, Receipt], folder: Path) -> None:
        """`receipts` are the run's, by digest. New files are written into `folder`."""
        self.spool, self.folder, self._earlier_receipts = spool, folder, list(receipts.values())
        self.receipts: dict[str, Receipt] = {}
        """The receipts of the files of this import, by digest."""
        for file in spool.files:
            known = receipts.get(file.digest) or next(reversed(file.earlier), None)
            numbers = {arm: list(runs) for arm, runs in known.numbers.items()} if known else {}
            self.receipts.setdefault(file.digest, Receipt(file.path.name, file.traces, file.digest, numbers))
        self.written: list[Written] = []
        self.placed: dict[ArmKey, Placed] = {}
        """Every trace of each arm, in the order of the rows."""
        self.is_new = np.zeros(len(spool.bodies), bool)
        self.already_held = 0
        self.cells_with_gaps: Counter[ArmKey] = Counter()
        self._texts = np.zeros((3, len(spool.files)), int)
        """By file: the new traces above temperature 0, those that repeat a text, and those that repeat a
        long one."""

    def add(
        self, pair_state: PairState, arm: ArmKey, ids: list[str], traces: np.ndarray, questions: np.ndarray
    ) -> None:
        """Write those of an arm's traces that the run lacks. `ids` has each question's, by its number."""
        held, free = _held(pair_state, arm[2], questions), np.zeros(len(ids), np.int64)
        np.maximum.at(free, held["identity"] >> 32, (held["identity"] & ANY_SAMPLE) + 1)
        # The traces of lost files may still count by their verdicts, so their indices stay taken.
        for file in pair_state.source.lost_files:
            if file.arm == arm[2]:
                free = np.maximum(free, flags_of(file.block.questions, len(ids)) * file.block.stop)
        self.placed[arm] = placed = Placed(traces, questions, self.spool["sample"][traces])
        if (placed.samples == UNNUMBERED).any():
            self._number(arm, ids, placed, free)
        placed = placed.at(np.argsort(identities(questions, placed.samples), kind="stable"))
        has_gap = (np.diff(placed.questions) == 0) & (np.diff(placed.samples) > 1)
        self.cells_with_gaps[arm] = len(np.unique(placed.questions[1:][has_gap]))
        fresh = placed.at(self._are_fresh(pair_state.run.path, arm, ids, placed, held))
        self.already_held += len(traces) - len(fresh.traces)
        self.is_new[fresh.traces] = True
        if temperature_of(arm[2]) != 0:
            self._count_repeats(fresh, held)
        self.written += [self._write_file(arm, ids, part) for part in self._files_of(fresh)]

    def _number(self, arm: ArmKey, ids: list[str], placed: Placed, free: np.ndarray) -> None:
        """Give each unnumbered trace the index that its file's receipt has for it, or else a `free` one."""
        numbers = {name: number for number, name in enumerate(ids)}

        def runs_of(receipt: Receipt) -> np.ndarray:
            runs = ((numbers[name], *run) for name, *run in receipt.numbers.get(arm, ()))
            return np.fromiter(runs, (np.int64, 3)).T

        np.maximum.at(free, placed.questions, placed.samples + 1)
        for questions, _, stops in map(runs_of, self._earlier_receipts):
            np.maximum.at(free, questions, stops)
        unnumbered = np.flatnonzero(placed.samples == UNNUMBERED)
        files = self.spool.file_numbers(placed.traces[unnumbered])
        for file in np.unique(files).tolist():
            receipt, places = self.receipts[self.spool.files[file].digest], unnumbered[files == file]
            places = places[np.argsort(placed.questions[places], kind="stable")]
            questions, runs = placed.questions[places], runs_of(receipt)
            given = np.bincount(runs[0], runs[2] - runs[1], len(ids)).astype(int)
            lacking = np.maximum(np.bincount(questions, minlength=len(ids)) - given, 0)
            if (too_many := free + lacking > MAX_INDEX + 1).any():
                question = shown(ids[too_many.argmax()])
                raise InputError(
                    f"{receipt.name}: question {question} has no sample index left. Add --renumber."
                )
            added = np.stack([np.arange(len(ids)), free, free + lacking])[:, lacking > 0]
            receipt.numbers.setdefault(arm, []).extend((ids[n], *run) for n, *run in added.T.tolist())
            free += lacking
            placed.samples[places] = _indices(np.hstack([runs, added]), questions)

    def _are_fresh(
        self, run: Path, arm: ArmKey, ids: list[str], placed: Placed, held: np.ndarray
    ) -> np.ndarray:
        """Flag the first copy of each sorted trace that is not `held`. Raises InputError if copies differ."""
        spool, keys = self.spool, identities(placed.questions, placed.samples)

        def refusal(place: int, complaint: str) -> InputError:
            return InputError(
                f"{spool.place(placed.traces[place])}: sample {placed.samples[place]} of question "
                f"{shown(ids[placed.questions[place]])} ({arm[0]}, temperature {arm[2]}) {complaint}. Remove "
                "one; or, if both are real samples, add --renumber."
            )

        def contents(places: np.ndarray) -> np.ndarray:
            hashes = spool["text_hash"][placed.traces[places]]
            hashes[hashes == 0] = [
                hash(spool.load(n).answer) for n in placed.traces[places[hashes == 0]].tolist()
            ]
            return hashes

        copies = np.flatnonzero(np.diff(keys) == 0) + 1
        files = [spool.file_numbers(placed.traces[places]) for places in (copies, copies - 1)]
        for place in copies[(files[0] == files[1]) | (contents(copies) != contents(copies - 1))][:1]:
            raise refusal(place, f"is also at {spool.place(placed.traces[place - 1])}")
        is_held, old = look_up(held, keys)
        places = np.flatnonzero(is_held)
        for place in places[
            contents(places) != np.where(old["text_hash"], old["text_hash"], old["answer_hash"])
        ][:1]:
            raise refusal(place, f"is in {run} already, with another text or answer")
        is_held[copies] = True
        return ~is_held

    def _count_repeats(self, fresh: Placed, held: np.ndarray) -> None:
        """Count the traces whose text is in their cell already. In one file, a short one may come twice."""
        questions = np.concatenate([(held["identity"] >> 32).astype(np.int32), fresh.questions])
        hashes = np.concatenate([held["text_hash"], self.spool["text_hash"][fresh.traces]])
        files = np.concatenate(
            [np.full(len(held), _NO_FILE, np.int32), self.spool.file_numbers(fresh.traces)]
        )
        order = np.lexsort((hashes, questions))
        questions, hashes, files = questions[order], hashes[order], files[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(questions) != 0) | (hashes[1:] != hashes[:-1])
        is_new, is_long = (files != _NO_FILE) & (hashes != 0), hashes & 1 == 1
        repeats = is_new & ~is_first & (is_long | (files != files[is_first][is_first.cumsum() - 1]))
        for counts, flags in zip(self._texts, (is_new, repeats, repeats & is_long), strict=True):
            counts += np.bincount(files[flags], minlength=len(counts))

    def repeating_files(self) -> Iterator[tuple[Path, int]]:
        """Yield the files that look like a copy of other traces, each with its count of repeated ones."""
        for file, (new, repeats, long_repeats) in zip(self.spool.files, self._texts.T.tolist(), strict=True):
            if repeats and (repeats == new or 10 * long_repeats >= new):
                yield file.path, repeats

    def _files_of(self, fresh: Placed) -> Iterator[Placed]:
        offsets, start = np.asarray(self.spool.bodies.offsets), 0
        while start < len(fresh.traces):
            most = fresh.at(slice(start, start + 2 * FILE_TRACES))
            sizes = np.cumsum(offsets[most.traces + 1] - offsets[most.traces])
            last = min(FILE_TRACES - 1, int(np.searchsorted(sizes, FILE_BYTES)), len(sizes) - 1)
            count = int(np.searchsorted(most.questions, most.questions[last], "right"))
            yield most.at(slice(count))
            start += count

    def _write_file(self, arm: ArmKey, ids: list[str], part: Placed) -> Written:
        questions = span_mask(int(part.questions[0]), int(part.questions[-1]) + 1)
        block = Block(int(part.samples.min()), int(part.samples.max()) + 1, questions)
        files = [self.spool.files[number] for number in np.unique(self.spool.file_numbers(part.traces))]
        provenance = {
            "engine": "import",
            "entropy_kind": loosest(
                {ENTROPY_KINDS[n] for n in np.unique(self.spool["entropy_kind"][part.traces])}
            ),
            "sources": [file.path.name for file in files[:20]],
        }
        with_tokens = bool(self.spool["has_tokens"][part.traces].any())
        header = Header(Kind.IMPORT, block, ids, provenance, with_tokens=with_tokens)
        samples: Iterator[Sample] = map(self.spool.load, *(values.tolist() for values in part))
        return Written(arm, write_samples(self.folder, header, samples), [file.digest for file in files])


def _held(pair_state: PairState, arm: str, questions: np.ndarray) -> np.ndarray:
    """Describe the traces that an arm's sound files have of the questions in the span of `questions`."""
    window, pieces = Block(0, ANY_SAMPLE, span_mask(int(questions.min()), int(questions.max()) + 1)), []
    for file in list_files(pair_state.arm_folder(arm))[0]:
        with suppress(DamagedFile):
            file.check()
            rows = read_samples([file], window)
            found = ((row.question << 32 | row.sample, text_hash(row.text), hash(row.answer)) for row in rows)
            pieces.append(np.fromiter(found, _HELD))
    held = np.concatenate([np.empty(0, _HELD), *pieces])
    return held[np.unique(held["identity"], return_index=True)[1]]


def _indices(runs: np.ndarray, questions: np.ndarray) -> np.ndarray:
    """Hand out indices to traces, whose questions ascend. `runs` has rows of questions, starts and stops."""
    owners, starts, stops = runs[:, np.argsort(runs[0], kind="stable")]
    before = np.concatenate([[0], np.cumsum(stops - starts)])
    # The place of each trace among the indices of all runs, laid end to end.
    places = before[np.searchsorted(owners, questions)] + np.arange(len(questions))
    places -= np.searchsorted(questions, questions)
    run = np.searchsorted(before, places, "right") - 1
    return starts[run] + places - before[run]
