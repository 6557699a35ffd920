"""Finds what judging a run will take, before anything is paid for."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tsbatch.analysis.tables.judging import short_cells
from tsbatch.config.servers import Judge
from tsbatch.control import Control
from tsbatch.errors import InputError
from tsbatch.judge.asking import Call, Calls, CallTally
from tsbatch.judge.cases import TracePlace, read_cases, selected_places
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState, describe_absence
from tsbatch.store.judgements import judge_folder
from tsbatch.store.run import Run
from tsbatch.traces.pooling import build_pool
from tsbatch.verdicts import Judgement


@dataclass
class PairPlan:
    """A pair's plan holds its selected traces, and which of them to ask about now."""

    pair_state: PairState
    selected: Counter[str] = field(default_factory=Counter)
    """The number of selected traces with each key. Traces with the same text share a key, and one call."""
    without_text: int = 0
    to_ask: list[TracePlace] = field(default_factory=list)
    """One trace of each key that has no judgement, as far as the cap allows."""

    def count(self, calls: Calls) -> Counter[Judgement]:
        counts = Counter({Judgement.UNJUDGED: self.without_text})
        for key, traces in self.selected.items():
            counts[calls.judgement(key)] += traces
        return counts


class Plan:
    """A plan holds the calls that judging a run takes."""

    def __init__(self, run: Run, judge: Judge, cap: int | None) -> None:
        self.run, self.judge, self.to_make = run, judge, Calls(judge, judge_folder(run), cap)
        self.pairs: list[PairPlan] = []
        self.not_ready: list[str] = []
        """A line for each pair that cannot be judged yet."""
        self.needs_traces = False
        """Some pair stopped sampling early, and must be topped up for this judge."""

    @property
    def calls(self) -> int:
        return len(self.to_make.planned)

    @property
    def unjudged(self) -> int:
        return sum(pair.count(self.to_make)[Judgement.UNJUDGED] for pair in self.pairs)

    def add(self, pair_state: PairState, places: list[TracePlace]) -> None:
        pair = PairPlan(pair_state)
        for place, asked in read_cases(pair_state, self.judge, places, self.to_make.judgements):
            if not asked.text.strip():
                pair.without_text += 1
                continue
            pair.selected[asked.key] += 1
            if self.to_make.plan(asked):
                pair.to_ask.append(place)
        self.pairs.append(pair)

    def ask(self, control: Control, say: Callable[[str], None]) -> CallTally:
        """Make the planned calls. The caller must hold the judge's lock from before the plan is made."""
        calls = (
            Call.about(asked, each.pair_state.pair, place.arm, place.sample)
            for each in self.pairs
            for place, asked in read_cases(each.pair_state, self.judge, each.to_ask, self.to_make.judgements)
        )
        return self.to_make.make(calls, control, say)

    def what_is_left(self, tally: CallTally) -> Iterator[str]:
        """Write the lines that say what is still unjudged, and why."""
        if self.not_ready:
            yield f"{len(self.not_ready)} pair(s) of model and data set cannot be judged yet; see above."
        if not self.unjudged:
            return
        yield f"{self.unjudged:,} trace(s) are unjudged, so the judged figures that rest on them stay empty."
        if without_text := sum(pair.without_text for pair in self.pairs):
            yield f"  {without_text:,} were imported without their text, and cannot be judged."
        if self.to_make.left_out:
            yield f"  The cap left out {self.to_make.left_out:,} call(s)."
        if tally.unreadable:
            yield f"  {tally.unreadable:,} reply(s) had no verdict; see {self.to_make.folder}."
        for cause, count in Counter(tally.failures.values()).most_common(3):
            yield f"  {count:,} call(s) failed. {cause}"
        if self.unjudged > without_text:
            yield "Run the command again to ask for those alone."


def plan_judging(run: Run, max_calls: int | None = None) -> Plan:
    judged = [pair_state for pair_state in RunState(run).pairs.values() if pair_state.pair.judge]
    if not (judged and run.config.judge):
        raise InputError(
            f"{run.path} has no math data set, and only those are judged by default. Name one, as in "
            f"--set judge.datasets={run.config.datasets[0].label}."
        )
    plan = Plan(run, run.config.judge, run.config.judge.max_calls if max_calls is None else max_calls)
    for pair_state in judged:
        if reason := _why_not_graded(pair_state):
            plan.not_ready.append(reason)
            continue
        pool, samples = build_pool(pair_state)
        lacking = (pool.planned - pool.n)[short_cells(pool, plan.judge.max_rate, plan.judge.scope)].sum()
        if pair_state.waves:
            lacking = max(lacking, (pair_state.waves.rule.needed(pool) - pool.n).sum())
        if lacking:
            plan.needs_traces = True
            plan.not_ready.append(
                f"{pair_state.pair} needs {lacking:,} more traces, as the judge's rule needs rarely solved "
                f"cells whole. {pair_state.source.remedy}"
            )
        else:
            plan.add(pair_state, selected_places(pair_state, plan.judge, pool, samples))
    return plan


def _why_not_graded(pair_state: PairState) -> str | None:
    """Say why the pair's traces are not all there with their texts and verdicts, if they are not."""
    # The rule rests on rates, so on only some of the samples it would select other traces.
    if not pair_state.is_sampled:
        return f"{pair_state.source.gap}."
    if pair_state.absent_traces:
        return f"{describe_absence(pair_state)}, which the judge needs."
    if not pair_state.is_verified:
        return f"{pair_state.pair} is not verified. Run `tsbatch verify {pair_state.run.path}`."
    return None
