"""The contents of sample files. Rows are sorted by question and sample, and always streamed."""

import heapq
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.engines import Prefix
from tsbatch.region import Block, span_mask, span_of
from tsbatch.store.files import DamagedFile, publish, temporary
from tsbatch.store.hdf5 import RaggedWriter, creating, encode, opening, put, read_ragged
from tsbatch.store.sample_files import Kind, SampleFile, Totals, name_for

Identity = tuple[int, int]
"""(question number, sample index) within one model, data set and arm."""


class Resumed(IntEnum):
    NO = 0
    CONTINUED = 1
    """From a saved prefix."""
    RESTARTED = 2


@dataclass(slots=True)
class Sample:
    question: int
    sample: int
    text: str
    finish_reason: str = ""
    tokens: int | None = None
    entropy: float | None = None
    resumed: int = Resumed.NO
    answer: str | None = None
    """An imported answer, which spares extraction; empty if the trace was said to have none."""
    token_ids: Sequence[int] = ()
    token_entropy: Sequence[float] = ()


by_identity = attrgetter("question", "sample")


@dataclass(frozen=True)
class Header:
    """What a file says of itself besides its rows."""

    kind: Kind
    block: Block
    question_ids: Sequence[str]
    """Of the whole data set, by number."""
    provenance: Mapping[str, Any]
    milliseconds: int = 0
    with_tokens: bool = False
    unfinished: Mapping[Identity, Prefix] = field(default_factory=dict)


class IncompleteBlock(DamagedFile):
    pass


def write_samples(folder: Path, header: Header, rows: Iterable[Sample]) -> SampleFile:
    """Write a new file, read it back, and only then give it its name. `rows` ascend by identity."""
    with temporary(folder) as written:
        with creating(written, "samples") as file:
            file.attrs["provenance"] = np.bytes_(json.dumps(header.provenance))
            totals = _write_rows(file, header, rows)
            if header.kind is Kind.PART:
                _write_prefixes(file.create_group("unfinished"), header.unfinished)
        _validate(written, header, totals)
        name = name_for(written, header.kind, header.block, totals)
        publish(written, folder / name)
    published = SampleFile.parse(folder, name)
    assert published is not None
    return published


def _write_rows(file: Any, header: Header, rows: Iterable[Sample]) -> Totals:
    ragged = {"text": RaggedWriter(file, "text", np.uint8)}
    if header.with_tokens:
        ragged["token_ids"] = RaggedWriter(file, "token_ids", np.int32, level=1)
        ragged["token_entropy"] = RaggedWriter(file, "token_entropy", np.float32, level=1)
    if header.kind is Kind.IMPORT:
        ragged["answer"] = RaggedWriter(file, "answer", np.uint8)
    small = []
    for row in rows:
        for name, writer in ragged.items():
            value = getattr(row, name)
            writer.add("" if value is None else value)
        tokens = -1 if row.tokens is None else row.tokens
        entropy = math.nan if row.entropy is None else row.entropy
        reason = encode(row.finish_reason[:40])
        small.append((row.question, row.sample, tokens, entropy, row.resumed, reason, row.answer is not None))
    for writer in ragged.values():
        writer.finish()
    types = {
        "question": np.int32,
        "sample": np.int32,
        "tokens": np.int32,
        "entropy": np.float64,
        "resumed": np.uint8,
        "finish_reason": np.bytes_,
        **({"answer_given": np.uint8} if header.kind is Kind.IMPORT else {}),
    }
    columns = {
        name: np.array([row[i] for row in small], dtype) for i, (name, dtype) in enumerate(types.items())
    }
    columns["question_id"] = np.array([encode(header.question_ids[row[0]]) for row in small], np.bytes_)
    for name, values in columns.items():
        put(file, name, values)
    restarted = int(np.count_nonzero(columns["resumed"] == Resumed.RESTARTED))
    return Totals(len(small), int(columns["tokens"].clip(0).sum()), header.milliseconds, restarted)


def _write_prefixes(group: Any, unfinished: Mapping[Identity, Prefix]) -> None:
    put(group, "identity", np.array(list(unfinished), np.int32).reshape(-1, 2))
    for name, dtype in (("token_ids", np.int32), ("token_entropy", np.float32)):
        writer = RaggedWriter(group, name, dtype, level=1)
        for prefix in unfinished.values():
            writer.add(getattr(prefix, name))
        writer.finish()


def _validate(written: Path, header: Header, totals: Totals) -> None:
    with opening(written) as file:
        identities = _identities(file)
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


def _identities(file: Any) -> list[Identity]:
    return list(zip(file["question"][:].tolist(), file["sample"][:].tolist(), strict=True))


def read_provenance(source: SampleFile) -> dict[str, Any]:
    """Of a file that has been checked."""
    with opening(source.path) as file:
        return json.loads(file.attrs["provenance"])


def loosest(entropy_kinds: set[str]) -> str:
    """The kind of entropy to mark a mixture with."""
    return next((kind for kind in ("imported", "lower_bound", "exact") if kind in entropy_kinds), "none")


def stores_tokens(source: SampleFile) -> bool:
    try:
        with opening(source.path) as file:
            return "token_ids" in file
    except (OSError, KeyError, RuntimeError):
        source.check()
        raise


def read_progress(source: SampleFile) -> tuple[list[Identity], dict[Identity, Prefix]]:
    """The traces that a file holds, and the prefixes of those that were in flight when it was written."""
    source.check()
    with opening(source.path) as file:
        if "unfinished" not in file:
            return _identities(file), {}
        group = file["unfinished"]
        prefixes = map(Prefix, *(read_ragged(group, name) for name in ("token_ids", "token_entropy")))
        return _identities(file), dict(zip(map(tuple, group["identity"][:].tolist()), prefixes, strict=True))


def read_samples(files: Iterable[SampleFile], window: Block, with_tokens: bool = False) -> Iterator[Sample]:
    """One arm's traces within `window`, ascending, each once. `files` come in the order in which they win."""
    sources = _checked(files, window)
    return _merged(sources, window, with_tokens)


def scan_samples(files: Iterable[SampleFile], window: Block, with_tokens: bool = False) -> Iterator[Sample]:
    """The same traces with few files open at once. Only each question's own samples ascend."""
    sources = _checked(files, window)
    for band in _bands(sources, window):
        overlapping = [source for source in sources if source.block.overlaps(band)]
        for questions in _question_runs(overlapping):
            yield from _merged(overlapping, band._replace(questions=questions & band.questions), with_tokens)


def pick_texts(files: Iterable[SampleFile], identities: Iterable[Identity]) -> Iterator[tuple[Identity, str]]:
    """The texts of a few of one arm's traces, without unpacking the others. `files` come as they win."""
    wanted = set(identities)
    for source in files:
        if any(source.block.holds(*identity) for identity in wanted):
            source.check()
            with opening(source.path) as file:
                text, offsets = file["text"], file["text_offsets"][:]
                for row, identity in enumerate(_identities(file)):
                    if identity in wanted:
                        wanted.remove(identity)
                        yield identity, str(text[offsets[row] : offsets[row + 1]], "utf-8")


def _checked(files: Iterable[SampleFile], window: Block) -> list[SampleFile]:
    sources = [file for file in files if file.block.overlaps(window) and file.totals.traces]
    for source in sources:
        source.check()
    return sources


def _merged(sources: Sequence[SampleFile], window: Block, with_tokens: bool) -> Iterator[Sample]:
    streams = [_read_file(source, window, with_tokens) for source in sources if source.block.overlaps(window)]
    if len(streams) == 1:
        return streams[0]
    return (next(copies) for _, copies in groupby(heapq.merge(*streams, key=by_identity), key=by_identity))


def _bands(sources: Sequence[SampleFile], window: Block) -> Iterator[Block]:
    """The window, cut at each sample index that no file reaches across."""
    edges, reach = [window.start], window.start
    for start, stop, _ in sorted(source.block for source in sources):
        if start >= reach > edges[-1]:
            edges.append(start)
        reach = max(reach, stop)
    return map(Block, edges, [*edges[1:], window.stop], repeat(window.questions))


def _question_runs(sources: Sequence[SampleFile]) -> list[int]:
    """Masks of questions such that no file reaches into two of them."""
    runs: list[tuple[int, int]] = []
    for first, end in sorted(span_of(source.block.questions) for source in sources):
        if runs and first < runs[-1][1]:
            first, reach = runs.pop()
            end = max(end, reach)
        runs.append((first, end))
    return [span_mask(*run) for run in runs]


def _read_file(source: SampleFile, window: Block, with_tokens: bool) -> Iterator[Sample]:
    try:
        with opening(source.path) as file:
            start, stop = np.searchsorted(file["question"][:], span_of(window.questions)).tolist()

            def column(name: str, absent: Any = None) -> Iterable[Any]:
                return file[name][start:stop].tolist() if name in file else repeat(absent)

            def ragged(name: str, wanted: bool = True) -> Iterable[Any]:
                return read_ragged(file, name, start, stop) if wanted and name in file else repeat(())

            small = map(column, ("question", "sample", "finish_reason", "tokens", "entropy", "resumed"))
            rest = (
                ragged("text"),
                ragged("answer"),
                ragged("token_ids", with_tokens),
                ragged("token_entropy", with_tokens),
            )
            for (
                question,
                sample,
                reason,
                tokens,
                entropy,
                resumed,
                given,
                text,
                answer,
                ids,
                entropies,
            ) in zip(*small, column("answer_given"), *rest, strict=False):
                if window.holds(question, sample):
                    yield Sample(
                        question,
                        sample,
                        str(text, "utf-8"),
                        reason.decode(),
                        None if tokens < 0 else tokens,
                        None if math.isnan(entropy) else entropy,
                        resumed,
                        str(answer, "utf-8") if given else None,
                        ids,
                        entropies,
                    )
    except FileNotFoundError:
        source.check()
        raise
