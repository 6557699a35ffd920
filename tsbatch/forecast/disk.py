"""Forecasts the bytes that a run will take on disk."""

import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from math import log

import numpy as np

from tsbatch.forecast.estimate import Estimate, sum_over
from tsbatch.forecast.pilot import ArmPilot, length
from tsbatch.region import Block
from tsbatch.store.hdf5 import encode
from tsbatch.store.samples import Sample, ragged_bytes
from tsbatch.store.samples.names import nameable
from tsbatch.tasks import Task
from tsbatch.thinking import without_thinking

GZIP_WINDOW = 32 << 10
DECAY_KEPT = Estimate(0.7, 0.2, 1.1)
"""The n-th sample of a question packs to about n^-decay of the first one's size, while those before it are
in gzip's window. On real traces the decay slows down, to this share of that between the first few."""
STEEPEST_DECAY = 0.8
ROW_BYTES = 11
"""A trace's entry in the columns of a sample file, most of it the entropy."""
GRADE_BYTES = 22
"""A trace's entry in its verdict file and its pool."""
ANSWER_BYTES = 20
"""A distinct answer's key and grade."""
QUESTION_BYTES = 900
"""One question's rows of the tables and the report, at one arm."""
REPORT_BYTES = (1.0e6, 2.3e6)
"""The figures and pages of one pair, as measured with one arm and with several."""
LIBRARY_BYTES = 2e6
"""The charting library in the page, which all pairs of a run share."""


def sample_bytes(pilot: ArmPilot, blocks: Iterable[Block]) -> Estimate:
    """Forecast the sample files of one pair at one arm: the pilot's, and one for each of `blocks`."""
    pieces = [piece for block in blocks for piece in nameable(block)]
    traces = sum(piece.traces for piece in pieces)
    stored = [(file, ragged_bytes(file)) for file in pilot.files[:8]]
    per_file = min(file.size - sum(sizes.values()) - ROW_BYTES * file.totals.traces for file, sizes in stored)
    kept_tokens = sum(sizes.get("token_ids", 0) + sizes.get("token_entropy", 0) for _, sizes in stored)
    per_token = kept_tokens / max(1, sum(file.totals.tokens for file, _ in stored))
    known = sum(file.size for file in pilot.files) + max(0, per_file) * len(pieces) + ROW_BYTES * traces
    text = sum_over([(traces, pilot.mean(lambda row: len(encode(row.text))))])
    tokens = sum_over([(traces, pilot.mean(length))])
    return Estimate.exactly(known) + text * _packing(pilot, pieces) + tokens * per_token


def _packing(pilot: ArmPilot, pieces: Sequence[Block]) -> Estimate:
    """Forecast the ratio of packed to raw bytes for the text of the new files."""
    texts = [[encode(row.text) for row in rows] for rows in pilot.by_question]
    depths = [piece.stop - piece.start for piece in pieces]
    return packing(texts, depths, [piece.traces for piece in pieces]) if pieces else Estimate.exactly(0)


def packing(texts: Sequence[Sequence[bytes]], depths: Sequence[int], weights: Sequence[int]) -> Estimate:
    """Forecast the ratio of packed to raw bytes in files that hold `depths` samples of each question.

    `texts` holds a few traces of each question, and `weights` the number of traces in each file.

    A question's later samples repeat its earlier ones, so the pilot's own ratio would be too high. We pack
    the first half of each question's texts and then all; the difference is what a later sample costs.
    """
    depth = max(map(len, texts))
    half = (depth + 1) // 2
    early, whole = (b"".join(text for group in texts for text in group[:count]) for count in (half, depth))
    packed = len(zlib.compress(early))
    first = min(1, packed / max(1, len(early)))
    if not early or len(whole) == len(early):
        return Estimate.exactly(first)
    later = max(1, len(zlib.compress(whole)) - packed) / (len(whole) - len(early))
    measured_at = (half + 1 + depth) / 2
    decay = min(STEEPEST_DECAY, max(0, log(first / later) / log(measured_at / ((1 + half) / 2))))
    in_window = max(measured_at, GZIP_WINDOW * sum(map(len, texts)) / len(whole))

    def ratio(samples: int, kept: float) -> float:
        places = np.arange(1, samples + 1)
        costs = later * (places.clip(max=in_window) / measured_at) ** (-decay * kept)
        return float(np.where(places <= half, first, costs).mean())

    by_depth = {samples: [ratio(samples, kept) for kept in DECAY_KEPT] for samples in set(depths)}
    value, *ends = np.average([by_depth[samples] for samples in depths], axis=0, weights=weights).tolist()
    return Estimate(value, min(ends), max(ends))


def derived_bytes(pilots: Sequence[ArmPilot], traces: Sequence[int]) -> Estimate:
    """Forecast one pair's verdicts, pool, tables and report. `traces` holds the final count of each arm."""
    pair_state = pilots[0].pair_state
    with closing(pair_state.pair.task(1)) as task:
        per_trace = [_answer_bytes(pilot, task) for pilot in pilots]
    # Answers repeat more in a larger pool, but programs hardly do.
    at_pilot_rate = sum(size * count for size, count in zip(per_trace, traces, strict=True))
    answers = Estimate(0.75, 0.1, 1) * at_pilot_rate
    tables = QUESTION_BYTES * len(pilots) * pair_state.questions.bit_count()
    report = Estimate(1, 0.5, 1.6) * REPORT_BYTES[min(len(pilots), len(REPORT_BYTES)) - 1]
    library = LIBRARY_BYTES / len(pair_state.run.pairs)
    return report + answers + Estimate.exactly(GRADE_BYTES * sum(traces) + tables + library)


def _answer_bytes(pilot: ArmPilot, task: Task) -> float:
    """Return the bytes that the pilot's distinct answers take, divided by its number of traces."""

    def answer(row: Sample) -> str:
        try:
            return task.extract(without_thinking(row.reply)) or ""
        except Exception:  # a user's task; verify will report it
            return ""

    answers = [text for rows in pilot.by_question for text in sorted(set(map(answer, rows))) if text]
    return (len(zlib.compress(encode("".join(answers)), 1)) + ANSWER_BYTES * len(answers)) / len(pilot.rows)
