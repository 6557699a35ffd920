"""Imported traces wait on disk until all have been read, and come back sorted. Memory holds only counts."""

import hashlib
import marshal
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsbatch.errors import InputError
from tsbatch.exchange.importing.rows import Group, ImportedTrace, RowReader
from tsbatch.formats.findings import faults_so_far
from tsbatch.formats.row import RowFile
from tsbatch.store.imports import Receipt
from tsbatch.store.samples import Sample

MAX_GROUPS = 5_000_000
LONG_TEXT = 200
"""Sampling next to never gives a text of this many characters twice."""


@dataclass(slots=True)
class GroupFacts:
    """This counts the traces of one group in one input file."""

    number: int
    position: int
    """The place of its first row in the file."""
    traces: int = 0
    next_sample: int = 0


@dataclass
class Spooled:
    """This holds what is known of one input file once it has been read."""

    path: Path
    source: RowFile = field(default_factory=lambda: RowFile(""))
    groups: dict[Group, GroupFacts] = field(default_factory=dict)
    traces: int = 0
    digest: str = ""
    earlier: list[Receipt] = field(default_factory=list)
    """The imports of this file from before it grew, shortest first."""
    is_export: bool = False
    is_blank: bool = True
    has_both: bool = False
    """Some row has an `answer` beside its text. That column is then never taken for the model's."""
    sole_answers: dict[str, str | None] = field(default_factory=dict)
    """By question id, the answer that all its rows of bare answers give; None if they differ."""


class Key(NamedTuple):
    """A key says where a spooled trace belongs, and where its body lies in the scratch file."""

    cell: int
    sample: int
    file: int
    position: int
    offset: int
    size: int
    entropy_kind: str
    has_tokens: bool
    text_hash: int
    """Equal for equal texts. See `text_hash`."""


class Spool:
    """A spool keeps traces in scratch files. They have no names, so no kill leaves them behind."""

    def __init__(self, folder: Path) -> None:
        """Put the traces' bodies in `folder`, and their keys in the system's temporary folder."""
        self.files: list[Spooled] = []
        self._bodies = tempfile.TemporaryFile(dir=folder, buffering=2**20)  # noqa: SIM115
        self._size = self._group_count = 0
        self._keys = sqlite3.connect("")
        self._keys.execute("pragma journal_mode = off")
        for table in ("unsorted", "numbered"):
            self._keys.execute(f"create table {table} ({', '.join(map(repr, Key._fields))})")

    def close(self) -> None:
        self._keys.close()
        self._bodies.close()

    def add(self, path: Path, reader: RowReader, receipts: Iterable[Receipt]) -> Spooled:
        spooled = Spooled(path)
        same_name = {(r.traces, r.digest): r for r in receipts if r.name == path.name}
        self._insert("unsorted", self._spooled_keys(spooled, reader, same_name))
        self._bodies.flush()
        if not spooled.traces and not faults_so_far():
            raise InputError(
                f"{path}: the file has no samples. It needs a row for each, under a header if a CSV."
            )
        self.files.append(spooled)
        return spooled

    def _insert(self, table: str, keys: Iterable[tuple]) -> None:
        self._keys.executemany(f"insert into {table} values ({', '.join('?' * len(Key._fields))})", keys)

    def _spooled_keys(
        self, spooled: Spooled, reader: RowReader, same_name: Mapping[tuple[int, str], Receipt]
    ) -> Iterator[tuple]:
        digest, lengths, file = hashlib.sha256(), {traces for traces, _ in same_name}, len(self.files)
        for row, drawn in reader.read(spooled.path):
            facts = spooled.groups.get(drawn.group)
            if facts is None:
                facts = spooled.groups[drawn.group] = GroupFacts(self._group_count, row.position)
                spooled.source, self._group_count = row.source, self._group_count + 1
                if self._group_count > MAX_GROUPS:
                    raise row.error(f"there are over {MAX_GROUPS:,} cells, the limit. Import fewer at once.")
            _count(spooled, facts, drawn)
            identity = (*drawn.group[:4], drawn.sample)
            digest.update(f"{identity!a}{drawn.text or drawn.answer or ''}\0".encode())
            if spooled.traces in lengths and (
                found := same_name.get((spooled.traces, digest.hexdigest()[:16]))
            ):
                spooled.earlier.append(found)
            size = self._bodies.write(marshal.dumps(drawn[2:]))
            where = file, row.position, self._size, size
            yield (
                facts.number,
                drawn.sample,
                *where,
                drawn.entropy_kind,
                bool(drawn.token_ids),
                text_hash(drawn.text),
            )
            self._size += size
        spooled.digest = digest.hexdigest()[:16]

    def sorted_keys(self, place: Callable[[int, int | None], tuple[int, int] | None]) -> Iterator[Key]:
        """`place` turns (group number, sample index), in the files' order, into (cell, sample index)."""
        unsorted = self._keys.execute("select * from unsorted order by rowid")
        self._insert("numbered", ((*at, *key[2:]) for key in unsorted if (at := place(key[0], key[1]))))
        return map(Key._make, self._keys.execute("select * from numbered order by cell, sample, rowid"))

    def load(self, key: Key, question: int) -> Sample:
        body = marshal.loads(os.pread(self._bodies.fileno(), key.size, key.offset))
        text, answer, answer_stands, _, reason, signals, _, ids, entropies = body
        if not answer_stands and (text or self.files[key.file].has_both):
            answer = None
        tokens, entropy = signals.pop("tokens", None), signals.pop("entropy", None)
        sample = Sample(
            question, key.sample, text or "", reason, tokens, entropy, answer=answer, signals=signals
        )
        if ids:
            sample.token_ids = np.frombuffer(ids, np.int32).tolist()
            sample.token_entropy = np.frombuffer(entropies, np.float32).tolist()
        return sample

    def place(self, key: Key) -> str:
        source = self.files[key.file].source
        return f"{source.name}, {source.unit} {key.position}"


def text_hash(text: str | None) -> int:
    """Return a number that tells texts apart in this process: 0 for none, and odd for a long one."""
    return hash(text) & ~1 | (len(text) >= LONG_TEXT) if text else 0


def _count(spooled: Spooled, facts: GroupFacts, drawn: ImportedTrace) -> None:
    spooled.traces += 1
    facts.traces += 1
    if drawn.text or drawn.answer:
        spooled.is_blank = False
    if drawn.sample is not None and drawn.sample >= facts.next_sample:
        facts.next_sample = drawn.sample + 1
    if drawn.is_export:
        spooled.is_export = True
    elif not drawn.answer_stands and drawn.text:
        spooled.has_both |= bool(drawn.answer)
    elif spooled.sole_answers.setdefault(drawn.group.question_id, drawn.answer) != drawn.answer:
        spooled.sole_answers[drawn.group.question_id] = None
