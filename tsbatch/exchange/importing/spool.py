"""Imported traces wait on disk until all have been read. Memory holds a few numbers for each."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.errors import InputError
from tsbatch.exchange.importing.rows import Group, ImportedTraces, Mention, RowReader
from tsbatch.fields import is_score
from tsbatch.formats.findings import faults_so_far
from tsbatch.formats.row import RowFile
from tsbatch.formats.scratch import ScratchList
from tsbatch.store.imports import Receipt
from tsbatch.store.samples import Sample

MAX_MENTIONS = 5_000_000
LONG_TEXT = 200
"""Sampling next to never gives a text of this many characters twice."""
UNNUMBERED = -1
ENTROPY_KINDS = ("none", "exact", "lower_bound", "imported")
_TYPES = {
    **dict.fromkeys(("group", "mention", "sample", "position"), "i"),
    **{"text_hash": "q", "entropy_kind": "b", "has_tokens": "b"},
}


@dataclass
class Spooled:
    """This holds what is known of one input file once it has been read."""

    path: Path
    source: RowFile = field(default_factory=lambda: RowFile(""))
    groups: dict[Group, int] = field(default_factory=dict)
    """The number of each, which no group of another file has."""
    traces: int = 0
    digest: str = ""
    earlier: list[Receipt] = field(default_factory=list)
    """The imports of this file from before it grew, shortest first."""
    is_export: bool = False
    is_graded_by_model: bool = False
    is_blank: bool = True
    has_both: bool = False
    """Some row has an `answer` beside its text. That column is then never taken for the model's."""
    sole_answers: dict[str, str | None] = field(default_factory=dict)
    """By question id, the answer that all its rows of bare answers give; None if they differ."""


class Spool:
    """A spool numbers traces in the order of their files and rows, and keeps them in a scratch file."""

    def __init__(self, folder: Path) -> None:
        self.files: list[Spooled] = []
        self.groups: list[tuple[int, Group]] = []
        """Each with the number of its file."""
        self.mentions: dict[Mention, int] = {}
        self.bodies = ScratchList[tuple](folder)
        self._columns = {name: array(code) for name, code in _TYPES.items()}
        self.score_columns: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def __getitem__(self, name: str) -> np.ndarray:
        """Return one number for each trace, once all files are in. `_TYPES` has the names."""
        return np.asarray(self._columns[name])

    def scores(self, traces: np.ndarray) -> Iterable[tuple[str, np.ndarray]]:
        """Yield each column of scores with its values for some traces, which are NaN where unknown."""
        for name, values in self.score_columns.items():
            values.extend(repeat(np.nan, len(self.bodies) - len(values)))
            yield name, np.asarray(values)[traces]

    def file_numbers(self, traces: np.ndarray) -> np.ndarray:
        return np.array([file for file, _ in self.groups], np.int32)[self["group"][traces]]

    def origin(self, trace: int) -> tuple[RowFile, int]:
        """Return the file and the position of a trace's row."""
        file = self.files[self.groups[self._columns["group"][trace]][0]]
        return file.source, self._columns["position"][trace]

    def place(self, trace: int) -> str:
        source, position = self.origin(trace)
        return f"{source.name}, {source.unit} {position}"

    def add(self, path: Path, reader: RowReader, receipts: Iterable[Receipt]) -> None:
        self.files.append(spooled := Spooled(path))
        same_name = {(r.traces, r.digest): r for r in receipts if r.name == path.name}
        digest = hashlib.sha256()
        for traces in reader.read(path):
            _add_to_digest(digest, spooled, traces, same_name)
            _take_note(spooled, traces)
            self._keep(spooled, traces)
        spooled.digest = digest.hexdigest()[:16]
        if not spooled.traces and not faults_so_far():
            raise InputError(
                f"{path}: the file has no samples. It needs a row for each, under a header if a CSV."
            )

    def _keep(self, spooled: Spooled, traces: ImportedTraces) -> None:
        numbers = {}  # by identity, as a drawing is slow to hash
        for key, group in dict(zip(map(id, traces.groups), traces.groups, strict=True)).items():
            numbers[key] = spooled.groups.setdefault(group, len(self.groups))
            if numbers[key] == len(self.groups):
                self.groups.append((len(self.files) - 1, group))
        columns, mentions = self._columns, self.mentions
        columns["group"].extend(map(numbers.__getitem__, map(id, traces.groups)))
        columns["mention"].extend([mentions.setdefault(each, len(mentions)) for each in traces.mentions])
        if max(len(mentions), len(self.groups)) > MAX_MENTIONS:
            message = (
                f"the rows name over {MAX_MENTIONS:,} questions or arms, the limit. Import fewer at once."
            )
            raise traces.source.error(traces.positions[-1], message)
        columns["sample"].extend([UNNUMBERED if each is None else each for each in traces.samples])
        columns["position"].extend(traces.positions)
        columns["text_hash"].extend(map(text_hash, traces.texts))
        columns["entropy_kind"].extend(map(ENTROPY_KINDS.index, traces.entropy_kinds))
        columns["has_tokens"].extend([bool(ids) for ids, _ in traces.token_arrays])
        signals, unknown = dict(traces.signals), [None] * len(traces.texts)
        for name in filter(is_score, traces.signals):
            if (values := signals.pop(name)) != unknown:
                self.score_columns[name].extend(
                    repeat(np.nan, len(self.bodies) - len(self.score_columns[name]))
                )
                self.score_columns[name].frombytes(np.array(values, float).tobytes())
        tokens, entropy = signals.pop("tokens", unknown), signals.pop("entropy", unknown)
        signals = {name: values for name, values in signals.items() if values != unknown}
        further: Iterable[Any] = unknown
        if signals:
            rows = (zip(signals, values, strict=True) for values in zip(*signals.values(), strict=True))
            further = ({name: value for name, value in row if value is not None} for row in rows)
        answers, stand, _ = zip(*traces.answers, strict=True)
        parts = traces.texts, traces.finish_reasons, tokens, entropy, answers, stand, traces.token_arrays
        self.bodies.extend(zip(*parts, further, traces.prefills, strict=True))

    def load(self, trace: int, question: int = 0, index: int = 0) -> Sample:
        text, reason, tokens, entropy, answer, stands, (ids, entropies), signals, prefill = self.bodies[trace]
        if not stands and (text or self.files[self.groups[self._columns["group"][trace]][0]].has_both):
            answer = None
        sample = Sample(
            question, index, text, reason, tokens, entropy, 0, answer, (), (), signals or {}, prefill
        )
        if ids:
            sample.token_ids, sample.token_entropy = array("i", ids), array("f", entropies)
        return sample


def text_hash(text: str | None) -> int:
    """Return a number that tells texts apart in this process: 0 for none, and odd for a long one."""
    return hash(text) & ~1 | (len(text) >= LONG_TEXT) if text else 0


def _add_to_digest(
    digest: Any, spooled: Spooled, traces: ImportedTraces, same_name: Mapping[tuple[int, str], Receipt]
) -> None:
    """Go on with a file's digest, and note the earlier imports that ended among these traces."""
    rows = zip(traces.groups, traces.mentions, traces.samples, traces.texts, traces.answers, strict=True)
    lines = [
        f"{(*group[:3], mention[1], sample)!a}{text or answer.text or ''}\0"
        for group, mention, sample, text, answer in rows
    ]
    for (length, earlier), receipt in sorted(same_name.items()):
        if 0 < length - spooled.traces <= len(lines):
            (so_far := digest.copy()).update("".join(lines[: length - spooled.traces]).encode())
            if so_far.hexdigest()[:16] == earlier:
                spooled.earlier.append(receipt)
    digest.update("".join(lines).encode())


def _take_note(spooled: Spooled, traces: ImportedTraces) -> None:
    spooled.source = traces.source
    spooled.traces += len(traces.texts)
    spooled.is_graded_by_model |= traces.is_graded_by_model
    spooled.is_blank &= not (any(traces.texts) or any(answer.text for answer in traces.answers))
    for mention, text, (answer, stands, is_export) in zip(
        traces.mentions, traces.texts, traces.answers, strict=True
    ):
        if is_export:
            spooled.is_export = True
        elif text and not stands:
            spooled.has_both |= bool(answer)
        elif spooled.sole_answers.setdefault(mention[1], answer) != answer:
            spooled.sole_answers[mention[1]] = None
