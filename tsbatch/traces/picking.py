"""Picks single traces out of large sample files, without reading the rest."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from tsbatch.region import members
from tsbatch.state.pair import PairState
from tsbatch.store.samples import Identity
from tsbatch.store.samples.names import SampleFile
from tsbatch.store.samples.reading import opening_unchecked
from tsbatch.store.verdicts import read_verdicts
from tsbatch.traces.reading import Selection, Trace, pair_traces, verified_traces


def pick_texts(files: Iterable[SampleFile], wanted: Collection[Identity]) -> Iterator[tuple[Identity, str]]:
    """Yield the replies of those wanted traces of one arm that are there. `files` come in winning order.

    A file's digest is checked only if reading fails: every compressed chunk has a checksum of its own.
    """
    left = set(wanted)
    for source in files:
        if within := sorted(identity for identity in left if source.block.holds(*identity)):
            for identity, text in _texts(source, within):
                left.remove(identity)
                yield identity, text


def _texts(source: SampleFile, wanted: list[Identity]) -> Iterator[tuple[Identity, str]]:
    with opening_unchecked(source) as file:
        source.check_origin()
        held = file["question"][:].astype(np.int64) << 32 | file["sample"][:]
        superseded = (file["finish_reason"][:] == b"length") & source.is_outgrown
        keys = [question << 32 | sample for question, sample in wanted]
        pieces = [(file[name], file[f"{name}_offsets"][:]) for name in ("prefill", "text") if name in file]
        for identity, key, row in zip(wanted, keys, np.searchsorted(held, keys).tolist(), strict=True):
            if row < len(held) and held[row] == key and not superseded[row]:
                yield (
                    identity,
                    "".join(str(text[ends[row] : ends[row + 1]], "utf-8") for text, ends in pieces),
                )


def sample_indices(pair_state: PairState, places: Collection[tuple[int, int, int]]) -> list[Identity]:
    """Find the identity of the trace at each (question, arm, position) of the pair's pool."""
    numbers = members(pair_state.questions)
    identities = [(numbers[question], position) for question, _, position in places]
    if not pair_state.source.is_drawn_here:
        for slice_ in pair_state.slices:
            samples = read_verdicts(slice_.path).traces["sample"]
            for i, (question, arm, position) in enumerate(places):
                if slice_.start <= (number := numbers[question]) < slice_.stop:
                    identities[i] = number, int(samples[number - slice_.start, arm, position])
    return identities


def question_traces(pair_state: PairState, number: int, question_id: str) -> list[Trace]:
    """List one question's traces, arm by arm, without texts. Once it is verified, no sample file is read."""
    slice_ = next(slice_ for slice_ in pair_state.slices if slice_.start <= number < slice_.stop)
    if not pair_state.has(slice_.path):
        return [replace(t, text=None) for t in pair_traces(pair_state, Selection(questions=[question_id]))]
    return list(verified_traces(pair_state, slice_, number))
