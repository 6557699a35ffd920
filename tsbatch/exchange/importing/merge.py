"""Merges spooled traces into a run: it numbers them, drops those it has, and writes the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from pathlib import Path

from tsbatch.arms import temperature_of
from tsbatch.errors import InputError
from tsbatch.exchange.importing.rows import MAX_INDEX
from tsbatch.exchange.importing.spool import Key, Spool, text_hash
from tsbatch.formats.row import shown
from tsbatch.region import ANY_SAMPLE, Block, members, span_mask
from tsbatch.state.pair import PairState
from tsbatch.store.files import DamagedFile
from tsbatch.store.imports import Cell, Receipt
from tsbatch.store.run import Run
from tsbatch.store.samples import Header, Sample, loosest, read_samples, read_saved_work, write_samples
from tsbatch.store.samples.names import Kind, SampleFile, list_files
from tsbatch.tasks import Question

FILE_TRACES = 50_000
FILE_BYTES = 256 * 2**20
"""A sample file ends with the question that takes it past either, or at twice FILE_TRACES."""

ArmKey = tuple[str, str, str]
"""(model, dataset, arm)."""


@dataclass(frozen=True)
class Written:
    """This is a new sample file that waits to be moved into the run."""

    arm: ArmKey
    file: SampleFile
    sources: list[str]
    """Digests of the input files that its traces came from."""


class Merger:
    """A merger writes sample files of those spooled traces that the run does not hold yet."""

    def __init__(
        self, run: Run, spool: Spool, cells: Mapping[int, Cell], questions: Mapping[str, Sequence[Question]]
    ) -> None:
        self.run, self.spool, self.cell_of_group = run, spool, cells
        self.ids = {name: [question.id for question in listed] for name, listed in questions.items()}
        self.numbers = {name: {id_: n for n, id_ in enumerate(ids)} for name, ids in self.ids.items()}
        self.cells = sorted(set(cells.values()), key=lambda cell: (cell[:3], self.numbers[cell[1]][cell[3]]))
        self.pairs = {(pair.model.label, pair.dataset.label): PairState(run, pair) for pair in run.pairs}
        self.held = cache(self._sound_files)
        self.next_sample: dict[Cell, int] = defaultdict(int)
        self.receipts: dict[str, Receipt] = {}
        """The receipts of the files of this import, by digest."""
        self.already_held = 0
        self.cells_with_gaps: Counter[ArmKey] = Counter()
        self.new_texts: Counter[int] = Counter()
        self.repeats: Counter[int] = Counter()
        self.long_repeats: Counter[int] = Counter()
        """By file, the new traces above temperature 0,
        those that repeat a text, and those that repeat a long one."""

    def folder(self, arm: ArmKey) -> Path:
        return self.pairs[arm[:2]].arm_folder(arm[2])

    def _sound_files(self, arm: ArmKey) -> list[SampleFile]:
        sound = []
        for file in list_files(self.folder(arm))[0]:
            with suppress(DamagedFile):
                for question, sample in read_saved_work(file)[0]:
                    self._reserve((*arm, self.ids[arm[1]][question]), sample + 1)
                sound.append(file)
        return sound

    def _reserve_absent(self, arm: ArmKey) -> None:
        """Keep new traces off the indices of lost files, whose traces may still count by their verdicts."""
        for file in self.pairs[arm[:2]].source.lost_files:
            if file.arm == arm[2]:
                for question in members(file.block.questions):
                    self._reserve((*arm, self.ids[arm[1]][question]), file.block.stop)

    def _reserve(self, cell: Cell, stop: int) -> None:
        self.next_sample[cell] = max(self.next_sample[cell], stop)

    def write(self, receipts: Mapping[str, Receipt], folder: Path) -> list[Written]:
        """Write the traces that the run lacks into `folder`."""
        written = []
        for arm, keys in groupby(self._sorted_keys(receipts), lambda key: self.cells[key.cell][:3]):
            for batch in _batches(self._fresh(arm, keys)):
                written.append(self._write_file(arm, batch, folder))
        return written

    def _sorted_keys(self, receipts: Mapping[str, Receipt]) -> Iterator[Key]:
        for arm in dict.fromkeys(cell[:3] for cell in self.cells):
            self.held(arm)
            self._reserve_absent(arm)
        for receipt in receipts.values():
            for cell, runs in receipt.numbers.items():
                self._reserve(cell, runs[-1][1])
        ranks = {cell: rank for rank, cell in enumerate(self.cells)}
        numberings: dict[int, tuple[int, Iterator[int]]] = {}
        for file in self.spool.files:
            known = (
                self.receipts.get(file.digest)
                or receipts.get(file.digest)
                or next(reversed(file.earlier), None)
            )
            numbers = (
                {cell: [[*run] for run in runs] for cell, runs in known.numbers.items()} if known else {}
            )
            receipt = self.receipts.setdefault(
                file.digest, Receipt(file.path.name, file.traces, file.digest, numbers)
            )
            indices: dict[Cell, Iterator[int]] = {}
            for facts in file.groups.values():
                if facts.number in self.cell_of_group:
                    cell = self.cell_of_group[facts.number]
                    self._reserve(cell, facts.next_sample)
                    numberings[facts.number] = (
                        ranks[cell],
                        indices.setdefault(cell, self._indices(receipt, cell)),
                    )

        def place(group: int, sample: int | None) -> tuple[int, int] | None:
            if group not in numberings:
                return None
            rank, indices = numberings[group]
            return rank, next(indices) if sample is None else sample

        return self.spool.sorted_keys(place)

    def _indices(self, receipt: Receipt, cell: Cell) -> Iterator[int]:
        """Yield indices for a file's unnumbered traces: those that they were given before, then free ones."""
        runs = receipt.numbers.setdefault(cell, [])
        yield from chain.from_iterable(range(*run) for run in runs)
        while (index := self.next_sample[cell]) <= MAX_INDEX:
            self.next_sample[cell] += 1
            if not runs or runs[-1][1] != index:
                runs.append([index, index])
            runs[-1][1] += 1
            yield index
        raise InputError(
            f"{receipt.name}: question {shown(cell[3])} has no sample index left. Add --renumber."
        )

    def _question(self, key: Key) -> int:
        _, dataset, _, question_id = self.cells[key.cell]
        return self.numbers[dataset][question_id]

    def _fresh(self, arm: ArmKey, keys: Iterable[Key]) -> Iterator[Key]:
        everything = Block(0, ANY_SAMPLE, span_mask(0, len(self.ids[arm[1]])))
        held = read_samples(self.held(arm), everything)
        old = next(held, None)
        for _, cell_keys in groupby(keys, lambda key: key.cell):
            last, has_gap = None, False
            hashes: dict[int, int | None] = {}
            for key in cell_keys:
                question = self._question(key)
                while old and (old.question, old.sample) < (question, key.sample):
                    if old.question == question:
                        hashes.setdefault(text_hash(old.text), None)
                    old = next(held, None)
                if last and last.sample == key.sample:
                    twin = None if last.file == key.file else self.spool.load(last, question)
                    self._check_same(key, twin, f"is also at {self.spool.place(last)}")
                elif old and (old.question, old.sample) == (question, key.sample):
                    self._check_same(key, old, f"is in {self.run.path} already, with another text or answer")
                else:
                    if key.text_hash and temperature_of(arm[2]) != 0:
                        self._count_repeat(key, hashes)
                    yield key
                has_gap |= bool(last and key.sample > last.sample + 1)
                last = key
            self.cells_with_gaps[arm] += has_gap

    def _count_repeat(self, key: Key, hashes: dict[int, int | None]) -> None:
        """Note whether a trace's text is in its cell already. `hashes` has each text's first file.

        Within one file, a short text may well come twice.
        """
        self.new_texts[key.file] += 1
        if key.text_hash in hashes and (hashes[key.text_hash] != key.file or key.text_hash & 1):
            self.repeats[key.file] += 1
            self.long_repeats[key.file] += key.text_hash & 1
        hashes.setdefault(key.text_hash, key.file)

    def repeating_files(self) -> Iterator[tuple[Path, int]]:
        """Yield the files that look like a copy of other traces, each with its count of repeated ones."""
        for file, count in self.repeats.items():
            if count == self.new_texts[file] or 10 * self.long_repeats[file] >= self.new_texts[file]:
                yield self.spool.files[file].path, count

    def _check_same(self, key: Key, other: Sample | None, complaint: str) -> None:
        new = self.spool.load(key, 0)
        if other is None or new.text != other.text or (not new.text and new.answer != other.answer):
            model, _, arm, question_id = self.cells[key.cell]
            raise InputError(
                f"{self.spool.place(key)}: sample {key.sample} of question {shown(question_id)} ({model}, "
                f"temperature {arm}) {complaint}. Remove one; or, if both are real samples, add --renumber."
            )
        self.already_held += 1

    def _write_file(self, arm: ArmKey, keys: Sequence[Key], folder: Path) -> Written:
        questions = span_mask(self._question(keys[0]), self._question(keys[-1]) + 1)
        block = Block(min(key.sample for key in keys), max(key.sample for key in keys) + 1, questions)
        files = [self.spool.files[number] for number in sorted({key.file for key in keys})]
        provenance = {
            "engine": "import",
            "entropy_kind": loosest({key.entropy_kind for key in keys}),
            "sources": [file.path.name for file in files[:20]],
        }
        with_tokens = any(key.has_tokens for key in keys)
        header = Header(Kind.IMPORT, block, self.ids[arm[1]], provenance, with_tokens=with_tokens)
        file = write_samples(folder, header, (self.spool.load(key, self._question(key)) for key in keys))
        return Written(arm, file, [file.digest for file in files])


def _batches(keys: Iterable[Key]) -> Iterator[list[Key]]:
    batch: list[Key] = []
    size = 0
    for key in keys:
        is_full = len(batch) >= FILE_TRACES or size >= FILE_BYTES
        if is_full and (key.cell != batch[-1].cell or len(batch) >= 2 * FILE_TRACES):
            yield batch
            batch, size = [], 0
        batch.append(key)
        size += key.size
    if batch:
        yield batch
