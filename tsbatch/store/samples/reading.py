"""Reads sample files, and checks each against its digest."""

import heapq
import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import chain, compress, groupby, repeat
from statistics import fmean
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from tsbatch.engines import Prefix
from tsbatch.errors import InputError
from tsbatch.fields import all_signals, further_signals, signals_by_row
from tsbatch.region import Block, span_mask, span_of
from tsbatch.store.files import DamagedFile
from tsbatch.store.hdf5 import opening, read_ragged, read_texts
from tsbatch.store.samples.names import SampleFile
from tsbatch.store.samples.rows import Identity, Sample, by_identity, identities_in


def read_provenance(source: SampleFile) -> dict[str, Any]:
    """Return what a file says of how its traces were drawn. Check the file first."""
    with opening(source.path) as file:
        return json.loads(file.attrs["provenance"])


def tokens_a_step(files: Iterable[SampleFile]) -> float | None:
    """Return the mean tokens that a trace gained in a step, from up to four of the files, if they say."""
    files, values = list(files), []
    for file in files[:: len(files) // 4 + 1]:
        with suppress(DamagedFile, OSError, KeyError, ValueError, RuntimeError):  # a part can go at any time
            values.append(float(read_provenance(file)["tokens_a_step"]))
    return fmean(values) if values else None


def read_question_ids(source: SampleFile) -> dict[int, str]:
    """Return, by number, the ids of the questions that a file has traces of."""
    source.check()
    with opening(source.path) as file:
        return dict(zip(file["question"][:].tolist(), map(bytes.decode, file["question_id"][:]), strict=True))


@contextmanager
def opening_unchecked(source: SampleFile) -> Iterator[Any]:
    """Open a file of which little is read. Its digest is checked only if reading fails."""
    try:
        with opening(source.path) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError):
        source.check()
        raise


def stores_tokens(source: SampleFile) -> bool:
    with opening_unchecked(source) as file:
        return "token_ids" in file


def ragged_bytes(source: SampleFile) -> dict[str, int]:
    """Measure the compressed bytes of a whole file's text, and of its tokens if it keeps them."""
    sizes = {}
    with opening(source.path) as file:
        for name in {"text", "token_ids", "token_entropy"} & set(file):
            values = file[name]
            # The last chunk is filled up with zeros, which is a cost of the file and not of its rows.
            padding = bytes(-len(values) % values.chunks[0] * values.dtype.itemsize)
            sizes[name] = max(
                0, values.id.get_storage_size() - len(zlib_ng.compress(padding, values.compression_opts))
            )
    return sizes


def read_saved_work(source: SampleFile) -> tuple[list[Identity], dict[Identity, Prefix]]:
    """Return the identities of a file's finished traces, and the prefixes of those that are to go on."""
    source.check()
    with opening(source.path) as file:
        finished = identities_in(file)
        prefixes = _prefixes(file["unfinished"]) if "unfinished" in file else {}
        if source.is_outgrown:
            if _truncated_without_tokens(file):
                raise InputError(
                    f"{source.path} lacks the tokens of its truncated traces, so they cannot go on to the "
                    "raised max_tokens. Move it out of the run, and all of its traces are drawn again."
                )
            for row in _rows(file, 0, len(finished), with_tokens=True):
                if row.is_truncated:  # copied, as a row is a view of a whole chunk
                    tokens = array("i", row.token_ids), array("f", row.token_entropy)
                    prefixes[by_identity(row)] = Prefix(*tokens, row.signals)
    return [identity for identity in finished if identity not in prefixes], prefixes


def _prefixes(group: Any) -> dict[Identity, Prefix]:
    identities = [(question, sample) for question, sample in group["identity"][:].tolist()]
    signals = {name: group[name][:] for name in further_signals() if name in group}
    prefixes = map(
        Prefix,
        read_ragged(group, "token_ids"),
        read_ragged(group, "token_entropy"),
        signals_by_row(signals, len(identities)),
    )
    return dict(zip(identities, prefixes, strict=True))


def count_truncated(source: SampleFile) -> tuple[int, int]:
    """Count a file's truncated traces, and those of them whose tokens it lacks."""
    if source.truncated == 0:
        return 0, 0
    with opening_unchecked(source) as file:
        return int(np.count_nonzero(file["finish_reason"][:] == b"length")), _truncated_without_tokens(file)


def _truncated_without_tokens(file: Any) -> int:
    truncated = file["finish_reason"][:] == b"length"
    if "token_ids" not in file:
        return int(np.count_nonzero(truncated))
    ids, entropies = (np.diff(file[f"{name}_offsets"][:]) for name in ("token_ids", "token_entropy"))
    return int(np.count_nonzero(truncated & ((ids == 0) | (ids != entropies))))


def read_samples(files: Iterable[SampleFile], window: Block, with_tokens: bool = False) -> Iterator[Sample]:
    """Yield one arm's traces within `window`, ascending and each once. `files` come in winning order."""
    return _by_question(_checked(files, window), window, with_tokens)


def scan_samples(files: Iterable[SampleFile], window: Block, with_tokens: bool = False) -> Iterator[Sample]:
    """Yield what `read_samples` does, with few files open at once. Only each question's samples ascend."""
    sources = _checked(files, window)
    for band in _bands(sources, window):
        yield from _by_question([each for each in sources if each.block.overlaps(band)], band, with_tokens)


def _by_question(sources: Sequence[SampleFile], window: Block, with_tokens: bool) -> Iterator[Sample]:
    """Read files one after another, and merge only those that share questions."""
    windows = (window._replace(questions=each & window.questions) for each in _question_runs(sources))
    return chain.from_iterable(_merged(sources, each, with_tokens) for each in windows)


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
    """Cut the window at each sample index that no file reaches across."""
    edges, reach = [window.start], window.start
    for start, stop, _ in sorted(source.block for source in sources):
        if start >= reach > edges[-1]:
            edges.append(start)
        reach = max(reach, stop)
    return map(Block, edges, [*edges[1:], window.stop], repeat(window.questions))


def _question_runs(sources: Sequence[SampleFile]) -> list[int]:
    """Find masks of questions such that no file reaches into two of them."""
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
            questions = file["question"][:]
            start, stop = np.searchsorted(questions, span_of(window.questions)).tolist()
            is_wanted = window.holding(questions[start:stop], file["sample"][start:stop])
            if source.is_outgrown:
                is_wanted &= file["finish_reason"][start:stop] != b"length"
            yield from compress(_rows(file, start, stop, with_tokens), is_wanted.tolist())
    except FileNotFoundError:
        source.check()
        raise


def _rows(file: Any, start: int, stop: int, with_tokens: bool) -> Iterator[Sample]:
    columns = _columns(file, start, stop, with_tokens)
    return map(Sample, *(columns[field.name] for field in fields(Sample)))


def _columns(file: Any, start: int, stop: int, with_tokens: bool) -> dict[str, Iterable[Any]]:
    """For each attribute of `Sample`, give its values in rows `start` to `stop - 1`. Long ones are lazy."""
    columns: dict[str, Iterable[Any]] = {
        name: file[name][start:stop].tolist() for name in ("question", "sample", "resumed")
    }
    columns["finish_reason"] = map(bytes.decode, file["finish_reason"][start:stop].tolist())
    columns["prefill"] = repeat("")
    for name in ("text", "prefill") if "prefill" in file else ("text",):
        columns[name] = read_texts(file, name, start, stop)
    columns["answer"] = repeat(None)
    if "answer" in file and (are_given := file["answer_given"][start:stop]).any():
        answers = zip(read_texts(file, "answer", start, stop), are_given.tolist(), strict=True)
        columns["answer"] = (answer if is_given else None for answer, is_given in answers)
    for name in ("token_ids", "token_entropy"):
        columns[name] = read_ragged(file, name, start, stop) if with_tokens and name in file else repeat(())
    stored = {name: file[name][start:stop] for name in all_signals() if name in file}
    for name, signal in all_signals().items():
        if signal.is_attribute:
            columns[name] = signal.unpack(stored[name]) if name in stored else repeat(None)
    columns["signals"] = signals_by_row(stored, stop - start)
    return columns
