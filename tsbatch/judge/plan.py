"""Finds what judging a run will take, before anything is paid for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tsbatch.analysis.tables.judging import short_cells
from tsbatch.config.servers import Judge
from tsbatch.errors import InputError
from tsbatch.judge.cases import JudgeCase, TracePlace, read_cases, selected_places
from tsbatch.judge.prompt import prompt_for
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState, describe_absence
from tsbatch.store.judgements import read_judgements, read_replies
from tsbatch.store.run import Run
from tsbatch.traces.pooling import build_pool
from tsbatch.verdicts import Judgement

BYTES_A_TOKEN = 3
GUESSED_REPLY_TOKENS = 2000


@dataclass
class PairPlan:
    """A pair's plan holds its selected traces, and which of them to ask about now."""

    pair_state: PairState
    selected: Counter[str] = field(default_factory=Counter)
    """The number of selected traces with each key. Traces with the same text share a key, and one call."""
    without_text: int = 0
    to_ask: list[TracePlace] = field(default_factory=list)
    """One trace of each key that has no judgement, as far as the cap allows."""

    def count(self, judgements: dict[str, Judgement]) -> Counter[Judgement]:
        counts = Counter({Judgement.UNJUDGED: self.without_text})
        for key, traces in self.selected.items():
            counts[judgements.get(key, Judgement.UNJUDGED)] += traces
        return counts


@dataclass
class Plan:
    """A plan holds the calls that judging a run takes, with an estimate of their tokens."""

    run: Run
    judge: Judge
    judgements: dict[str, Judgement]
    """The judgements so far, by key. More are added as replies come."""
    pairs: list[PairPlan] = field(default_factory=list)
    not_ready: list[str] = field(default_factory=list)
    """A line for each pair that cannot be judged yet."""
    needs_traces: bool = False
    """Some pair stopped sampling early, and must be topped up for this judge."""
    calls_needed: int = 0
    input_tokens: int = 0
    """An estimate, for the calls within the cap."""
    reply_tokens: int | None = None
    """The mean of this judge's replies so far."""
    answered_by: list[str] = field(default_factory=list)
    """The models that gave those replies, as their server named them."""

    @property
    def calls(self) -> int:
        return sum(len(pair.to_ask) for pair in self.pairs)

    @property
    def unjudged(self) -> int:
        return sum(pair.count(self.judgements)[Judgement.UNJUDGED] for pair in self.pairs)

    def cases(self) -> Iterator[tuple[PairState, JudgeCase]]:
        for pair in self.pairs:
            for case in read_cases(pair.pair_state, self.judge, pair.to_ask, self.judgements):
                yield pair.pair_state, case


def plan_judging(run: Run, max_calls: int | None = None) -> Plan:
    judged = [pair_state for pair_state in RunState(run).pairs.values() if pair_state.pair.judge]
    if not (judged and run.config.judge):
        raise InputError(
            f"{run.path} has no math data set, and only those are judged by default. Name one, as in "
            f"--set judge.datasets={run.config.datasets[0].label}."
        )
    plan = Plan(run, run.config.judge, read_judgements(run, unfinished_too=True))
    cap = plan.judge.max_calls if max_calls is None else max_calls
    planned: set[str] = set()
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
            places = selected_places(pair_state, plan.judge, pool, samples)
            plan.pairs.append(_plan_pair(plan, pair_state, places, planned, cap))
    plan.calls_needed = len(planned)
    replies = [reply for reply in read_replies(run) if any(reply.key in pair.selected for pair in plan.pairs)]
    lengths = [reply.output_tokens for reply in replies if reply.output_tokens]
    plan.answered_by = sorted({reply.judge_model for reply in replies})
    plan.reply_tokens = sum(lengths) // len(lengths) if lengths else None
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


def _plan_pair(
    plan: Plan, pair_state: PairState, places: list[TracePlace], planned: set[str], cap: int | None
) -> PairPlan:
    pair = PairPlan(pair_state)
    for case in read_cases(pair_state, plan.judge, places, plan.judgements):
        if not case.text.strip():
            pair.without_text += 1
            continue
        pair.selected[case.key] += 1
        if (
            case.key not in planned
            and plan.judgements.get(case.key, Judgement.UNJUDGED) is Judgement.UNJUDGED
        ):
            planned.add(case.key)
            if cap is None or len(planned) <= cap:
                pair.to_ask.append(case.place)
                plan.input_tokens += (
                    len(prompt_for(plan.judge, case.question, case.text).encode()) // BYTES_A_TOKEN
                )
    return pair
