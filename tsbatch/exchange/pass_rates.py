"""Writes the user's own rows of questions back, each with its pass rate, to filter prompts for RL."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tsbatch.analysis.difficulty import pass_rates
from tsbatch.analysis.selection import only_arms
from tsbatch.errors import InputError
from tsbatch.formats.own_rows import as_json, column_names, rows_at, write_with_columns
from tsbatch.pool import Pool
from tsbatch.state.pair import PairState
from tsbatch.store.own_rows import read_own_rows
from tsbatch.store.questions import stream_questions
from tsbatch.text import counted, listed
from tsbatch.traces.pooling import build_pool
from tsbatch.traces.reading import Selection
from tsbatch.verdicts import Verdict

_ROUNDING = 1e-9
"""A rate that is this near to a bound is on it."""


@dataclass(frozen=True)
class RateRange:
    """This is a range of pass rates, with both of its bounds."""

    low: float
    high: float

    @classmethod
    def of(cls, given: str | Sequence[Any]) -> "RateRange":
        """Read `LOW:HIGH`, or a pair. A bound is a number, a fraction or a percentage, or is left out."""
        try:
            low, high = list(given.split(":") if isinstance(given, str) else given)
            if 0 <= (low := _bound(low, 0)) <= (high := _bound(high, 1)) <= 1:
                return cls(low, high)
        except (ValueError, TypeError, ArithmeticError):
            pass
        raise InputError(
            f"--pass-rate is {given!r}. Give LOW:HIGH, from 0 to 1 with the lower first, such as 0.1:0.9 or "
            "1/8:7/8. In Python, give a pair."
        )

    def holds(self, rates: np.ndarray) -> np.ndarray:
        return (self.low - _ROUNDING <= rates) & (rates <= self.high + _ROUNDING)


def _bound(given: Any, default: float) -> float:
    text = "" if given is None else str(given).strip()
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return float(Fraction(text) if "/" in text else text or default)


def export_questions(
    pairs: Sequence[PairState], out: Path, selection: Selection, wanted: RateRange | None
) -> tuple[int, list[str], tuple[int, int]]:
    """Write the rows of one pair's questions, and return the fields of an `Exported`."""
    pair_state = _only(pairs)
    pool = _pool(pair_state, selection)
    rates, samples = pass_rates(pool), pool.n.sum(axis=1)
    added = pa.record_batch(
        {"pass_rate": pa.array(rates, from_pandas=True), "samples": samples, "correct": pool.c.sum(axis=1)}
    )
    asked = set(selection.questions or pool.question_ids)
    is_asked = np.array([each in asked for each in pool.question_ids])
    is_kept = is_asked & wanted.holds(rates) if wanted else is_asked
    numbers = {pool.question_ids[number]: number for number in np.flatnonzero(is_kept).tolist()}
    notices = list(_notices(pool, is_asked))
    read = _rows(pair_state, pool, notices)

    def batches() -> Iterator[tuple[Any, Any]]:
        for batch, ids in read():
            places = [place for place, each in enumerate(ids) if each in numbers]
            yield rows_at(batch, places), rows_at(added, [numbers[ids[place]] for place in places])

    names = column_names(batch for batch, _ in read())
    taken = [name for name in added.schema.names if name in names]
    if taken == added.schema.names:
        names = {name: new for name, new in names.items() if name not in taken}
        notices.append(f"The rows had the columns {listed(taken)} already. They now have this run's values.")
    elif taken:
        names |= {name: _unused(f"{name}_original", names) for name in taken}
        notices += [f"The rows' own column '{name}' is now called '{names[name]}'." for name in taken]
    notices += write_with_columns(out, batches, names)
    outside = rates[is_asked & ~is_kept & ~np.isnan(rates)]
    below = int((outside < wanted.low).sum()) if wanted else 0
    return len(numbers), notices, (below, len(outside) - below)


def _unused(name: str, names: dict[str, str]) -> str:
    return _unused(f"{name}_", names) if name in names else name


def _only(pairs: Sequence[PairState]) -> PairState:
    models = dict.fromkeys(each.pair.model.label for each in pairs)
    datasets = dict.fromkeys(each.pair.dataset.label for each in pairs)
    choices = [
        f"--{option} (one of {listed(list(names))})"
        for option, names in (("model", models), ("dataset", datasets))
        if len(names) > 1
    ]
    if choices:
        raise InputError(
            f"A pass rate is that of one model on one data set. Choose with {' and '.join(choices)}."
        )
    return pairs[0]


def _pool(pair_state: PairState, selection: Selection) -> Pool:
    """Return the traces that count. Raises InputError if they would give biased pass rates."""
    pair, source = pair_state.pair, pair_state.source
    unfinished = "The traces that finish first are the short ones, so it has no pass rates yet."
    if not pair_state.is_sampled:
        raise InputError(f"{source.gap}. {unfinished} {source.remedy}")
    if not pair_state.is_verified:
        raise InputError(f"{pair} is not graded yet. Run `tsbatch verify {pair_state.run.path}` first.")
    pool = build_pool(pair_state)[0]
    if pool.stopping.is_biased:
        raise InputError(f"{pair} has no pass rates, as {pool.stopping.cause}. {pool.stopping.remedy}")
    pool = pool.stopped_by(pool.stopping)  # without any traces that were drawn only for the judge
    if pool.partial or not pool.stopping.has_stopped(pool.n, pool.c, pool.full_sizes)[pool.n > 0].all():
        raise InputError(f"{pair} is unfinished. {unfinished} {source.remedy}")
    return only_arms(pool, sorted(selection.arms) or pair.config.analysis.temperatures)


def _rows(
    pair_state: PairState, pool: Pool, notices: list[str]
) -> Callable[[], Iterator[tuple[Any, list[str]]]]:
    """Return a function that reads the questions' rows. One that the run has no row of gets a plain one."""
    run, dataset = pair_state.run, pair_state.pair.dataset.label
    lacking = set(pool.question_ids)
    for _, ids in read_own_rows(run, dataset):
        lacking.difference_update(ids)
    if not lacking:
        return lambda: read_own_rows(run, dataset)
    notices.append(
        f"The run lacks the original rows of {counted(len(lacking), 'question')}, which have only `id`, "
        "`question` and `answer`. If they came from a file, launch or import again with it: nothing is "
        "drawn twice."
    )

    def read() -> Iterator[tuple[Any, list[str]]]:
        yield from ((as_json(batch), ids) for batch, ids in read_own_rows(run, dataset))
        questions = (each for each in stream_questions(run, dataset) if each.id in lacking)
        while some := list(islice(questions, 1024)):
            rows = [{"id": each.id, "question": each.text, "answer": each.answer} for each in some]
            yield as_json(pa.RecordBatch.from_pylist(rows)), [each.id for each in some]

    return read


def _notices(pool: Pool, is_asked: np.ndarray) -> Iterator[str]:
    if len(pool.arms) > 1:
        yield f"Pass rates count all traces at T = {listed(pool.arms)}. To choose, give --temperature."
    if pool.stopping.is_corrected:
        yield (
            "Cells stopped once they held enough correct traces, so correct / samples would be too high. "
            "pass_rate is corrected for that."
        )
    if unsampled := int((is_asked & ~pool.n.any(axis=1)).sum()):
        yield f"{counted(unsampled, 'question')} without traces have no pass rate, and are in no range."
    lost = {
        "The grader failed or ran out of time": np.isin(
            pool.verdict, (Verdict.TIMEOUT, Verdict.GRADER_ERROR)
        ),
        "The limit on tokens cut traces off": pool.truncated & ~pool.correct,
    }
    for cause, traces in lost.items():
        if count := int((is_asked & traces.any(axis=(1, 2))).sum()):
            yield f"{cause} on {counted(count, 'question')}. Those traces count as not correct."
