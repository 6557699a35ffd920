"""Writes a pair's findings: which temperature works best, or how well its only one does."""

from collections.abc import Iterator
from dataclasses import replace

from tsbatch.analysis.difficulty import filters_prompts
from tsbatch.analysis.intervals import LEVEL, outcome_of
from tsbatch.analysis.passk.advice import Advice, Candidate
from tsbatch.analysis.passk.budget import BudgetComparison
from tsbatch.analysis.passk.means import rates_by_rules
from tsbatch.analysis.tables.columns import Row
from tsbatch.analysis.thinking import Thinker
from tsbatch.analysis.voting.answers import NO_VOTE
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.findings import picking
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.doubts import fixes, is_spoilt, warnings_of
from tsbatch.report.findings.sentences import TRY_TEMPERATURES, roughly, savings, who_is_best, with_samples
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import (
    against,
    arm_name,
    gain,
    interval,
    number,
    on_data,
    p_value,
    percent,
    points,
    span,
)
from tsbatch.text import counted

STILL_RISING = 0.01
"""A curve that gains this much in its last step is said to be still rising."""
_MIXING = {
    "better": "Mixing temperatures helps",
    "worse": "Mixing temperatures hurts",
    "inconclusive": "Whether mixing temperatures helps is inconclusive",
}
_THINKING = {
    "better": "Thinking less does better",
    "worse": "Thinking longer does better",
    "inconclusive": "Neither is clearly better",
}


def missing_findings(pair: ReportedPair) -> Findings:
    """Write the findings of a pair that has no results."""
    return Findings(_how_well(pair), ["There are no results yet."], warnings=warnings_of(pair))


def pair_findings(analyses: PairAnalyses) -> Findings:
    """Answer the question that a pair's arms ask, or say why its run cannot.

    The advice begins with what spoils the figures. If they are in doubt or unfinished, it ends there too.
    """
    pair, pool, warnings = analyses.pair, analyses.pool, warnings_of(analyses.pair)
    if not analyses.curves:
        found = _without_curves(analyses)
    elif not pool.c.any():
        advice = "Read some traces: the prompt, the gold answers or the extraction may be at fault."
        found = Findings(_how_well(pair), ["No trace is correct, at any temperature."], advice=[advice])
    elif pool.in_doubt:
        value = f"At face value, {arm_name(analyses.base_curve.label)} {_accuracy(analyses)}"
        found = Findings(_how_well(pair), ["These results are in doubt, so they support no choice.", value])
    else:
        found = _of_one_arm(analyses) if len(analyses.curves) == 1 else _of_arms(analyses)
        found.answer += [*_other_verdicts(analyses), *_without_a_verifier(analyses)]
        found.evidence += [pool.stopping.mark.meaning] if pool.stopping.mark else []
        (found.answer if pool.stopping.mark else found.advice).extend(savings([pair.row]))
    steps = [] if is_spoilt(warnings) else found.advice
    return replace(found, advice=[*fixes(warnings, names_pairs=False), *steps], warnings=warnings)


def _how_well(pair: ReportedPair) -> str:
    return f"How well does {pair.model} do{on_data(pair.dataset)}?"


def _without_curves(analyses: PairAnalyses) -> Findings:
    pair, row, stopping = analyses.pair, analyses.pair.summary, analyses.pool.stopping
    share = row["pass_all"] if row["pass_all"] is not None else pair.voting.get("ours")
    answer = [
        "These traces give no figure." if row["samples"] else "There are too few traces for any result."
    ]
    if share is not None:
        answer = [f"Some trace is correct for {percent(share)}% of {counted(row['questions'], 'question')}."]
    if not stopping.is_biased:
        return Findings(_how_well(pair), [*answer, "No question has traces at every temperature."])
    if (voted := pair.voting.get("vote_accuracy")) is not None:
        answer.append(f"The answer that the traces vote for is right for {percent(voted)}% of them.")
    answer += [
        *savings([pair.row]),
        f"This run cannot compare temperatures: {stopping.cause}, which biases Pass@K.",
    ]
    return Findings(_how_well(pair), answer, advice=[stopping.remedy])


def _accuracy(analyses: PairAnalyses) -> str:
    """Say what the base temperature gives, as the end of a sentence."""
    curve = analyses.base_curve
    text, k = f"gets {percent(curve.at(1).value)}% right with one sample", min(analyses.k, curve.k)
    return text + (f", and solves {percent(curve.at(k).value)}% within {k:,} samples." if k > 1 else ".")


def _of_one_arm(analyses: PairAnalyses) -> Findings:
    curve, answer, advice = analyses.base_curve, [f"It {_accuracy(analyses)}"], [TRY_TEMPERATURES]
    if curve.k > 1 and curve.mean[-1] - curve.mean[-2] >= STILL_RISING:
        advice.insert(0, f"More samples should solve more: Pass@K is still rising at K = {curve.k:,}.")
    if (rates := analyses.pass_rates) and filters_prompts(analyses.pool):
        sometimes = rates.questions - rates.never - rates.always
        answer.insert(
            0,
            f"Of {counted(rates.questions, 'question')}, {rates.never:,} are never solved in "
            f"{span(rates.samples, number)} samples, {rates.always:,} always, and {sometimes:,} sometimes.",
        )
        if sometimes:
            command = "tsbatch export RUN kept.parquet --format questions --pass-rate 0.01:0.99"
            advice = [f"To keep the {sometimes:,} that are solved sometimes for training, run `{command}`."]
    return Findings(_how_well(analyses.pair), answer, advice=advice)


def _of_arms(analyses: PairAnalyses) -> Findings:
    pair, has_named = analyses.pair, bool(analyses.named_arms)
    what = "way of sampling" if has_named else "temperature"
    found = Findings(f"Which {what} works best for {pair.model}{on_data(pair.dataset)}?")
    found.answer = [who_is_best(contest, arm_name) for contest in analyses.contests]
    if has_named:  # the advice weighs only plain temperatures, so it cannot answer
        winners = (contest.leader for contest in analyses.contests if not contest.rivals)
        found.advice = [f"{with_samples(one.k)}, use {arm_name(one.name)}." for one in winners]
    elif advice := analyses.advice:
        found.evidence = found.answer[:-1]
        found.answer[:-1] = [_verdict(advice, analyses.headline)]
        found.advice = [advice_sentence(advice)]
    if analyses.headline:
        _add_mixing(found, analyses.headline, pair.summary)
        found.evidence += _evidence(pair.summary)
    elif not has_named:
        found.advice.append("To learn whether mixing temperatures helps, sample at least two above 0.")
    if thinking := list(_thinking(analyses.thinkers)):
        question = f"Should {pair.model} think longer or sample more{on_data(pair.dataset)}?"
        return Findings(question, thinking[:3], [*thinking[3:], *found.answer, *found.evidence])
    return found


def _verdict(advice: Advice, mixing: BudgetComparison | None) -> str:
    base, start = advice.candidates[0], with_samples(advice.budget)
    name, solved = arm_name(*base.samples), percent(base.solved)
    if winner := advice.winner:
        return (
            f"{start}, {way_name(winner)} solves {percent(winner.solved)}%, against {solved}% at {name}. On "
            f"held-out questions it gains {gain(winner.difference)}."
        )
    nor = ", nor their mix," if mixing and mixing.difference.outcome != "better" else ""
    return f"{start}, no other temperature{nor} is clearly better than {name}, which solves {solved}%."


def way_name(candidate: Candidate) -> str:
    """Name a candidate in a sentence. No split is called the mix, which averages over the even splits."""
    if len(candidate.samples) == 1:
        return arm_name(*candidate.samples)
    return "an even split" if candidate.kind == "even" else "a fitted split"


def advice_sentence(advice: Advice) -> str:
    """Say what to do with a budget. A way that may be better, but not clearly, is only worth a try."""
    stay, guess = f"Stay with {arm_name(*advice.candidates[0].samples)}", advice.recommended
    if winner := advice.winner:
        config = " and ".join(f"`{line}`" for line in winner.config.splitlines())
        return f"If you can check answers, use {way_name(winner)}: set {config}."
    if guess.kind == "base":
        return f"{stay}."
    return f"{stay}, or try {way_name(guess)} on more questions: held out, it gains {gain(guess.difference)}."


def _thinking(thinkers: list[Thinker]) -> Iterator[str]:
    """Set a vote among each shorter budget's traces against one long trace, the best first."""

    def spelt(one: Thinker) -> str:
        traces = f"a vote among {one.k:,} traces" if one.k > 1 else "one trace"
        where = f"at {arm_name(one.curve.label)} in {one.tokens:,.0f} tokens"
        return f"{percent(one.accuracy)}% for {traces} {where}"

    for one in sorted(thinkers, key=lambda one: -one.accuracy):
        if one.gain:
            yield f"{_THINKING[one.gain.outcome]}: {against(spelt(one), spelt(thinkers[0]), one.gain)}"


def _add_mixing(found: Findings, mix: BudgetComparison, row: Row) -> None:
    """Add the verdict on mixing. The difference after judging is part of the answer if it overturns that."""
    ours = f"with {counted(mix.k, 'sample')} the mix solves {percent(mix.mixed)}%"
    theirs = f"{percent(mix.single)}% at {arm_name(mix.temperature)}"
    found.answer.append(f"{_MIXING[mix.difference.outcome]}: {against(ours, theirs, mix.difference)}")
    delta, low, high = (row[f"equal_budget_{name}_judged"] for name in ("delta", "ci_low", "ci_high"))
    if delta is not None:
        (found.evidence if outcome_of(low, high) == mix.difference.outcome else found.answer).append(
            f"Without the traces that the judge rejected, the difference is {points(delta)} points (95% "
            f"interval {interval(low, high)})."
        )


def _evidence(row: Row) -> Iterator[str]:
    yield (
        f"All temperatures together solve {percent(row['pass_all'])}%, {points(row['delta'])} points over "
        f"the base. That takes more samples, which would gain {points(row['delta_null'])} points "
        "by chance even if temperature made no difference."
    )
    if (hard := row["preference_questions"]) > 1:
        claim = "do prefer" if row["preference_p"] < LEVEL else "show no sign of preferring"
        yield (
            f"The {hard:,} rarely solved questions {claim} different temperatures, beyond chance and a shift "
            f"common to all (permutation test, p = {p_value(row['preference_p'])})."
        )
    if (needed := row["questions_needed"]) and not row["partial"]:
        yield f"About {roughly(needed)} questions in all would decide on mixing, if the gap seen is real."


def _without_a_verifier(analyses: PairAnalyses) -> Iterator[str]:
    if not analyses.has_votes:
        yield f"{NO_VOTE} Set `extract` to get one."
    if slow := analyses.pair.slow:
        picked = [] if analyses.thinkers else list(picking.of_pair(slow))
        yield from picked
        if any(f"best by {name} of" not in " ".join(picked) for name in slow.scorer_names):
            yield from picking.by_scorers([slow])


def _other_verdicts(analyses: PairAnalyses) -> Iterator[str]:
    """Say what the traces give by each other verdict that the pair has."""
    row, curve = analyses.pair.summary, analyses.base_curve
    if analyses.pool.correct_by_rules is not None:
        by_rules = rates_by_rules(analyses.pool)[curve.questions, curve.arms[0]].mean()
        text = (
            f"By the rules alone, Pass@1 at {arm_name(curve.label)} is {percent(by_rules)}%, against "
            f"{percent(curve.at(1).value)}% with the model as grader."
        )
        alone = row["solved_by_model_alone"]
        yield text + ("" if alone is None else f" Its verdicts alone solve {counted(alone, 'question')}.")
    if row["pass_all_final"] is not None:
        yield f"By the last step of each answer alone, all traces solve {percent(row['pass_all_final'])}%."
    if row["pass_all_judged"] is not None:
        yield (
            f"All traces together solve {percent(row['pass_all'])}% of the questions, and "
            f"{percent(row['pass_all_judged'])}% once the judge has taken out lucky guesses."
        )
