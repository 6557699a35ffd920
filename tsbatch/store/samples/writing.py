"""Writes a sample file, which is never changed afterwards."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.engines import Prefix
from tsbatch.fields import all_signals, signal_columns
from tsbatch.region import Block
from tsbatch.store.files import DamagedFile, publish, temporary
from tsbatch.store.hdf5 import RaggedWriter, creating, encode, opening, put
from tsbatch.store.samples.names import Kind, SampleFile, Totals, name_for
from tsbatch.store.samples.rows import Identity, Resumed, Sample
from tsbatch.store.scores import identities

_BATCH_ROWS, _BATCH_CHARACTERS = 512, 2**19
_BOOKKEEPING = {"question": np.int32, "sample": np.int32, "resumed": np.uint8, "answer_given": np.uint8}
_BY_TOKEN = {"token_ids": np.int32, "token_entropy": np.float32}


@dataclass(frozen=True)
class Header:
    """A header holds what a sample file says of itself, besides its rows."""

    kind: Kind
    block: Block
    question_ids: Sequence[str] | Mapping[int, str]
    """The ids of at least the block's questions, by number."""
    provenance: Mapping[str, Any]
    milliseconds: int = 0
    with_tokens: bool = False
    """Keep the tokens of every trace. Those of a truncated trace are always kept, so that it can go on."""
    unfinished: Mapping[Identity, Prefix] = field(default_factory=dict)
    raises: int = 0
    """How often `max_tokens` has been raised."""


class IncompleteBlock(DamagedFile):
    """A new file did not hold the traces that it should, so it was never published."""

    pass


def in_batches(rows: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Gather samples into lists that are short enough to hold, to work on them a column at a time."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.text) + len(row.token_ids)
        if size >= _BATCH_CHARACTERS or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def write_samples(folder: Path, header: Header, rows: Iterable[Sample]) -> SampleFile:
    """Write a new file, read it back, and only then give it its name. `rows` ascend by identity."""
    with temporary(folder) as written:
        with creating(written, "samples") as file:
            file.attrs["provenance"] = np.bytes_(json.dumps(header.provenance))
            totals, truncated = _write_rows(file, header, rows)
            if header.kind is Kind.PART:
                _write_prefixes(file.create_group("unfinished"), header.unfinished)
        _validate(written, header, totals)
        name = name_for(written, header.kind, header.block, totals, truncated, header.raises)
        publish(written, folder / name)
    published = SampleFile.parse(folder, name)
    assert published is not None
    return published


def _write_rows(file: Any, header: Header, rows: Iterable[Sample]) -> tuple[Totals, int]:
    """Stream the long fields into the file, and keep the short ones to write them as whole columns.

    Return the totals, and the number of truncated traces.
    """
    # A user waits for an import, and the lower level takes half the time for 6 % more room.
    ragged = {"text": RaggedWriter(file, "text", np.uint8, level=3 if header.kind is Kind.IMPORT else 6)}
    by_token = _token_writers(file, 0) if header.with_tokens else {}
    if header.kind is Kind.IMPORT:
        ragged["answer"] = RaggedWriter(file, "answer", np.uint8)
    short: dict[str, list[Any]] = defaultdict(list)
    for batch in in_batches(rows):
        before = len(short["sample"])
        keep = [header.with_tokens or (len(row.token_ids) > 0 and row.is_truncated) for row in batch]
        if any(keep) and not by_token:
            by_token = _token_writers(file, before)
        if "prefill" not in ragged and any(row.prefill for row in batch):
            ragged["prefill"] = RaggedWriter(file, "prefill", np.uint8)
            ragged["prefill"].extend([""] * before)
        for name, writer in by_token.items():
            writer.extend(getattr(row, name) if kept else () for row, kept in zip(batch, keep, strict=True))
        for name, writer in ragged.items():
            writer.extend([text or "" for text in map(attrgetter(name), batch)])
        for name in ("question", "sample", "resumed", "finish_reason", "tokens", "entropy", "signals"):
            short[name] += map(attrgetter(name), batch)
        short["answer_given"] += [row.answer is not None for row in batch]
    for writer in (*ragged.values(), *by_token.values()):
        writer.finish()
    columns = _columns(short, header.question_ids)
    if "answer" not in ragged:
        del columns["answer_given"]
    for name, values in columns.items():
        put(file, name, values)
    restarted = int(np.count_nonzero(columns["resumed"] == Resumed.RESTARTED))
    tokens = int(columns["tokens"].clip(0).sum())
    totals = Totals(len(columns["sample"]), tokens, header.milliseconds, restarted)
    return totals, short["finish_reason"].count("length")


def _token_writers(group: Any, empty_rows: int) -> dict[str, RaggedWriter]:
    """Begin the fields that have a value for each token, with some rows that have none."""
    writers = {name: RaggedWriter(group, name, dtype, level=2) for name, dtype in _BY_TOKEN.items()}
    for writer in writers.values():
        writer.extend([()] * empty_rows)
    return writers


def _columns(
    short: Mapping[str, list[Any]], question_ids: Sequence[str] | Mapping[int, str]
) -> dict[str, np.ndarray]:
    """Make an array of each short field, in the type that it has on disk."""
    columns = {name: np.array(short[name], dtype) for name, dtype in _BOOKKEEPING.items()}
    numbers, places = np.unique(columns["question"], return_inverse=True)
    columns["question_id"] = np.array([encode(question_ids[n]) for n in numbers.tolist()], np.bytes_)[places]
    reasons = {text: encode(text[:40]) for text in set(short["finish_reason"])}
    columns["finish_reason"] = np.array([reasons[text] for text in short["finish_reason"]], np.bytes_)
    columns |= {name: s.pack(short[name], s.on_disk) for name, s in all_signals().items() if s.is_attribute}
    return columns | (signal_columns(short["signals"]) if any(short["signals"]) else {})


def _write_prefixes(group: Any, unfinished: Mapping[Identity, Prefix]) -> None:
    put(group, "identity", np.array(list(unfinished), np.int32).reshape(-1, 2))
    for name, values in signal_columns(prefix.signals for prefix in unfinished.values()).items():
        put(group, name, values)
    for name, writer in _token_writers(group, 0).items():
        for prefix in unfinished.values():
            writer.extend([getattr(prefix, name)])
        writer.finish()


def _validate(written: Path, header: Header, totals: Totals) -> None:
    with opening(written) as file:
        questions, samples = file["question"][:], file["sample"][:]
        text_is_whole = file["text_offsets"][-1] == len(file["text"])
    is_sound = (
        text_is_whole
        and (np.diff(identities(questions, samples)) > 0).all()
        and header.block.holding(questions, samples).all()
        and len(samples) == (header.block.traces if header.kind is Kind.WHOLE else totals.traces)
    )
    if not is_sound:
        raise IncompleteBlock(
            f"{written.parent}: a new file did not hold the traces it should, and was dropped."
        )
