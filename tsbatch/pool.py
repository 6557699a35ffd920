"""A pool holds every graded trace of one pair as arrays. The store loads it, and the analysis takes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tsbatch.arms import temperature_of
from tsbatch.fields import is_score, signal_named
from tsbatch.stopping import InFull, Settled, Stopping
from tsbatch.verdicts import Verdict

BLANK = -1
"""Stands in an array of integers where there is no value: in the padding, or for no answer."""
PADDINGS: dict[str, Any] = {
    **dict.fromkeys(("verdict", "answer", "tokens"), BLANK),
    **dict.fromkeys(("truncated", "final_correct", "correct_by_rules", "doubt", "judgement"), 0),
    "entropy": np.nan,
}
"""A pool's arrays over traces, apart from its `signals`, each with the value in its padding."""


@dataclass(frozen=True, eq=False)
class Pool:
    """A pool's arrays run over [question, arm, sample]. Past `n[q, a]` traces, a cell is padding."""

    model: str
    dataset: str
    question_ids: Sequence[str]
    arms: Sequence[str]
    """Labels: temperatures ascending, then named arms."""
    n: np.ndarray
    """[question, arm]: traces held, which may be 0."""
    planned: np.ndarray
    """[question, arm]: traces of the finished run without early exit. Equals `n` in a complete run."""
    verdict: np.ndarray
    """int8 `Verdict`, or BLANK in the padding."""
    answer: np.ndarray
    """int32 class of equal answers, numbered from 0 within each question; BLANK where there is none."""
    answer_texts: Sequence[Sequence[str]]
    """For each question, one spelling of each answer class, cut to 200 bytes."""
    entropy: np.ndarray
    """float32 nats; NaN where unknown and in the padding."""
    tokens: np.ndarray
    """int32 generated tokens; BLANK where unknown and in the padding."""
    truncated: np.ndarray
    """bool: the trace ran into `max_tokens`."""
    entropy_kind: str = "exact"
    """`exact`, `lower_bound` (from top log-probabilities), `imported` (method unknown) or `none`."""
    final_correct: np.ndarray | None = None
    """bool, for a task that grades every step: the last step alone is right."""
    correct_by_rules: np.ndarray | None = None
    """bool: the rules alone call the trace correct. None unless a model has graded after them."""
    doubt: np.ndarray | None = None
    """int8 `Doubt`, or None if no trace has one."""
    judgement: np.ndarray | None = None
    """int8 `Judgement`, or None if the data set is not judged."""
    judged_stops: np.ndarray | None = None
    """[question, arm]: in a settled pool, each cell's `JudgedCounts` if only upheld traces settle it."""
    partial: bool = False
    """Some wanted traces are still missing."""
    stopping: Stopping = field(default_factory=InFull)
    """Why each cell has its size. It says which figures the counts can give, and corrects them."""
    mixes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The config's further mixes: the labels of each one's arms, by its name."""
    left_out: Sequence[str] = ()
    """The arms that were sampled, and that `analysis.temperatures` leaves out."""
    in_doubt: Sequence[str] = ()
    """The kinds of its severe suspects, such as `truncated`. Every figure that is made of it is marked so."""
    signals: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The arrays of those further signals that some trace has. `signal` gives any signal's array."""

    def signal(self, name: str) -> np.ndarray:
        """Return a signal's array. Its `blank` value stands where it is unknown, and in the padding."""
        signal = signal_named(name)
        values = signal.getter(self)
        return np.full(self.verdict.shape, signal.blank, signal.in_arrays) if values is None else values

    @property
    def scores(self) -> list[str]:
        """Name the signals that hold scores, such as `score_orm`."""
        return sorted(filter(is_score, self.signals))

    @property
    def early_exit(self) -> str | None:
        """Name the stopping: `settled`, `vote`, `verifier` or `selected`, or None if it was drawn in full."""
        return self.stopping.name

    @property
    def settled(self) -> Settled | None:
        """Return the stopping if it is that of `early_exit: settled`."""
        return self.stopping if isinstance(self.stopping, Settled) else None

    @property
    def full_sizes(self) -> np.ndarray:
        """[question, arm]: `planned`, or `n` where that is more."""
        return np.maximum(self.planned, self.n)

    @cached_property
    def correct(self) -> np.ndarray:
        return self.verdict == Verdict.CORRECT.value

    @cached_property
    def c(self) -> np.ndarray:
        """[question, arm]: correct traces."""
        return np.bitwise_count(np.packbits(self.correct, axis=2)).sum(axis=2, dtype=np.int64)

    @cached_property
    def temperatures(self) -> np.ndarray:
        """[arm]: each arm's temperature, NaN for a schedule."""
        return np.array([temperature_of(arm) for arm in self.arms], dtype=float)

    def first(self, n: np.ndarray) -> "Pool":
        """Return the pool with at most the first `n[question, arm]` traces of each cell."""
        n = np.minimum(n, self.n)
        if (n == self.n).all():
            return self
        is_kept = np.arange(max(1, n.max())) < n[..., None]

        def cut(values: np.ndarray, padding: Any) -> np.ndarray:
            return np.where(is_kept, values[..., : is_kept.shape[2]], np.array(padding, values.dtype))

        arrays = {name: values for name in PADDINGS if (values := getattr(self, name)) is not None}
        kept: dict[str, Any] = {name: cut(values, PADDINGS[name]) for name, values in arrays.items()}
        signals = {name: cut(values, signal_named(name).blank) for name, values in self.signals.items()}
        return replace(self, n=n, signals=signals, **kept)

    def stopped_by(self, rule: Stopping) -> "Pool":
        """Replay a rule, and return the pool with each cell cut at its stop.

        On a full run, `Settled` gives the pool that `early_exit: settled` would have drawn.
        """
        return replace(self.first(rule.stops(self.correct, self.n, self.full_sizes)), stopping=rule)

    def fair_part(self) -> "Pool | None":
        """Return the traces that can be read as if nothing had stopped early, or None if there are none.

        That is all of a full run, and the first wave of a settled one.
        """
        if self.stopping.is_in_full:
            return self
        sizes = self.stopping.fair_sizes(self.full_sizes)
        return None if sizes is None else replace(self.first(sizes), planned=sizes, stopping=InFull())

    def as_drawn(self) -> "Pool":
        """Return the pool with plain arrays. Means over them are biased unless it was drawn in full."""
        return self
