"""Writes a sample file, which is never changed afterwards."""

import json
from collections.abc import Iterable, Mapping, Sequence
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
from tsbatch.store.samples.rows import Identity, Resumed, Sample, identities_in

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
    ragged = {"text": RaggedWriter(file, "text", np.uint8)}
    by_token = _token_writers(file, 0) if header.with_tokens else {}
    getters: dict[str, Any] = {
        name: attrgetter(name) for name in ("question", "sample", "resumed", "finish_reason")
    }
    getters |= {name: signal.getter for name, signal in all_signals().items()}
    if header.kind is Kind.IMPORT:
        ragged["answer"] = RaggedWriter(file, "answer", np.uint8)
        getters["answer_given"] = lambda row: row.answer is not None
    short: dict[str, list[Any]] = {name: [] for name in getters}
    collectors = [(short[name].append, get) for name, get in getters.items()]
    for number, row in enumerate(rows):
        keeps_tokens = header.with_tokens or (row.is_truncated and len(row.token_ids) > 0)
        if keeps_tokens and not by_token:
            by_token = _token_writers(file, number)
        if row.prefill and "prefill" not in ragged:
            ragged["prefill"] = RaggedWriter(file, "prefill", np.uint8)
            for _ in range(number):
                ragged["prefill"].add("")
        for name, writer in by_token.items():
            writer.add(getattr(row, name) if keeps_tokens else ())
        for name, writer in ragged.items():
            value = getattr(row, name)
            writer.add("" if value is None else value)
        for append, get in collectors:
            append(get(row))
    for writer in (*ragged.values(), *by_token.values()):
        writer.finish()
    columns = _columns(short, header.question_ids)
    for name, values in columns.items():
        put(file, name, values)
    restarted = int(np.count_nonzero(columns["resumed"] == Resumed.RESTARTED))
    tokens = int(columns["tokens"].clip(0).sum())
    totals = Totals(len(columns["sample"]), tokens, header.milliseconds, restarted)
    return totals, short["finish_reason"].count("length")


def _token_writers(group: Any, empty_rows: int) -> dict[str, RaggedWriter]:
    """Begin the fields that have a value for each token, with some rows that have none."""
    writers = {name: RaggedWriter(group, name, dtype, level=1) for name, dtype in _BY_TOKEN.items()}
    for writer in writers.values():
        for _ in range(empty_rows):
            writer.add(())
    return writers


def _columns(
    short: Mapping[str, list[Any]], question_ids: Sequence[str] | Mapping[int, str]
) -> dict[str, np.ndarray]:
    """Make an array of each short field, in the type that it has on disk."""
    columns = {name: np.array(short[name], dtype) for name, dtype in _BOOKKEEPING.items() if name in short}
    columns["question_id"] = np.array([encode(question_ids[n]) for n in short["question"]], np.bytes_)
    columns["finish_reason"] = np.array([encode(text[:40]) for text in short["finish_reason"]], np.bytes_)
    for name, signal in all_signals().items():
        values = signal.pack(short[name], signal.on_disk)
        if signal.is_worth_storing(values):
            columns[name] = values
    return columns


def _write_prefixes(group: Any, unfinished: Mapping[Identity, Prefix]) -> None:
    put(group, "identity", np.array(list(unfinished), np.int32).reshape(-1, 2))
    for name, values in signal_columns(prefix.signals for prefix in unfinished.values()).items():
        put(group, name, values)
    for name, writer in _token_writers(group, 0).items():
        for prefix in unfinished.values():
            writer.add(getattr(prefix, name))
        writer.finish()


def _validate(written: Path, header: Header, totals: Totals) -> None:
    with opening(written) as file:
        identities = identities_in(file)
        text_is_whole = file["text_offsets"][-1] == len(file["text"])
    is_sound = (
        text_is_whole
        and identities == sorted(set(identities))
        and all(header.block.holds(*identity) for identity in identities)
        and len(identities) == (header.block.traces if header.kind is Kind.WHOLE else totals.traces)
    )
    if not is_sound:
        raise IncompleteBlock(
            f"{written.parent}: a new file did not hold the traces it should, and was dropped."
        )
