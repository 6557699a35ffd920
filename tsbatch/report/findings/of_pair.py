"""Writes a pair's findings: which temperature works best, or how well its only one does."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tsbatch.analysis.compare import LEVEL
from tsbatch.analysis.passk.advice import Advice, Candidate
from tsbatch.analysis.passk.budget import schedules_against_base
from tsbatch.analysis.passk.curves import MIXED, Curve
from tsbatch.analysis.selection import mixed_arms
from tsbatch.analysis.tables.columns import stopping_of
from tsbatch.arms import temperature_of
from tsbatch.report import evidence
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.doubts import is_in_doubt, warnings_of
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import arm_name, gain, interval, joined, on_data, p_value, percent, points
from tsbatch.text import counted, duration

STILL_RISING = 0.01
"""A curve that gains this much in its last step is said to be still rising."""
WORTH_SAVING = 0.05
"""`early_exit: settled` is advised if it would have saved this share of the samples."""
TRY_TEMPERATURES = "To learn whether another temperature or a mix does better, sample several temperatures."
_MIXING = {
    "better": "Mixing temperatures helps.",
    "worse": "Mixing temperatures hurts.",
    "inconclusive": "Whether mixing temperatures helps is inconclusive.",
}


def missing_findings(pair: ReportedPair) -> Findings:
    """Write the findings of a pair that has no results."""
    return Findings(_how_well(pair), "There are no results yet.", warnings=warnings_of(pair, None))


def pair_findings(analyses: PairAnalyses) -> Findings:
    """Answer the question that a pair's arms ask, or say why its run cannot."""
    pair, pool = analyses.pair, analyses.pool
    arms = [curve for label, curve in analyses.curves.items() if label in pool.arms]
    if not arms:
        found = _without_curves(analyses)
    elif not pool.c.any():
        advice = "Read some traces: the prompt, the gold answers or the extraction may be at fault."
        found = Findings(_how_well(pair), "No trace is correct, at any temperature.", advice=[advice])
    else:
        found = _of_one_arm(pair, arms[0]) if len(arms) == 1 else _of_arms(analyses, arms)
    if arms and pool.c.any():
        found = replace(found, sentences=[*found.sentences, *_without_a_verifier(analyses)])
    saving = list(evidence.settled_saving(pair.summary))
    if pool.stopping.is_corrected and (mark := pool.stopping.mark):
        found = replace(
            found, sentences=[*found.sentences, *saving], evidence=[*found.evidence, mark.meaning]
        )
    elif (pair.summary["settled_samples_saved"] or 0) >= WORTH_SAVING:
        found = replace(found, advice=[*found.advice, *saving])
    else:
        found = replace(found, evidence=[*found.evidence, *saving])
    warnings = warnings_of(pair, analyses)
    if is_in_doubt(warnings):
        # Advice that stands on figures which are probably wrong would mislead.
        return replace(
            found,
            lead="These results are in doubt: read the first warning before you use them.",
            sentences=[f"At face value: {found.lead}", *found.sentences],
            advice=list(dict.fromkeys(one.fix for one in warnings if one.severity == "severe")),
            config="",
            warnings=warnings,
        )
    return replace(found, warnings=warnings)


def _how_well(pair: ReportedPair) -> str:
    return f"How well does {pair.model} do{on_data(pair.dataset)}?"


def _without_curves(analyses: PairAnalyses) -> Findings:
    pair, row = analyses.pair, analyses.pair.summary
    share = row["pass_all"] if row["pass_all"] is not None else pair.voting.get("ours")
    lead = "These traces give no figure." if row["samples"] else "There are too few traces for any result."
    if share is not None:
        lead = f"Some trace is correct for {percent(share)}% of {counted(row['questions'], 'question')}."
    if not (stopping := analyses.pool.stopping).is_biased:
        return Findings(_how_well(pair), lead, ["No question has traces at every temperature."])
    why = f"This run cannot compare temperatures: {stopping.cause}, which biases Pass@K."
    sentences = [*really_saved(pair), why]
    if (voted := pair.voting.get("vote_accuracy")) is not None:
        sentences.insert(0, f"The answer that the traces vote for is right for {percent(voted)}% of them.")
    return Findings(_how_well(pair), lead, sentences, advice=[stopping.remedy])


def _of_one_arm(pair: ReportedPair, curve: Curve) -> Findings:
    k = int(curve.ks[-1])
    lead = f"It gets {percent(curve.mean[0])}% right with one sample"
    lead += f", and solves {percent(curve.mean[-1])}% within {k:,} samples." if k > 1 else "."
    sentences = [
        f"That is at {arm_name(curve.label)}, on {counted(len(curve.questions), 'question')}. On other "
        f"questions of the same kind, expect {percent(curve.low[0])}% to {percent(curve.high[0])}% with one "
        "sample.",
        *_other_verdicts(pair),
    ]
    advice = [TRY_TEMPERATURES]
    if k > 1 and (rise := curve.mean[-1] - curve.mean[-2]) >= STILL_RISING:
        advice.insert(
            0,
            f"More samples should solve more: going from {curve.ks[-2]:,} to {k:,} still gained "
            f"{percent(rise)} points.",
        )
    return Findings(_how_well(pair), lead, sentences, advice=advice)


def _of_arms(analyses: PairAnalyses, arms: list[Curve]) -> Findings:
    pair, advice = analyses.pair, analyses.advice
    has_named = any(temperature_of(curve.label) is None for curve in arms)
    what = "way of sampling" if has_named else "temperature"
    question = f"Which {what} works best for {pair.model}{on_data(pair.dataset)}?"
    scores = list(_best_scores(arms))
    # The advice weighs only plain temperatures, so it cannot answer for a run that has named arms.
    lead = _verdict(advice) if advice and not has_named else scores.pop(0)
    sentences, further = [" ".join(scores)] if scores else [], []
    sentences += _named_arms(analyses)
    steps = [("Among plain temperatures: " if has_named else "") + advice_sentence(advice)] if advice else []
    if analyses.headline:
        sentences.append(_mixing(analyses))
        further = list(_evidence(analyses))
        (sentences if _judge_disagrees(pair) else further).extend(_judge(pair))
        (steps if pair.summary["questions_needed"] else further).extend(evidence.more_questions(pair.summary))
    elif len(mixed_arms(analyses.pool)) < 2:
        steps.append("To learn whether mixing temperatures helps, sample at least two above 0.")
    sentences += _other_verdicts(pair)
    return Findings(question, lead, sentences, further, steps, advice.config if advice else "")


def _verdict(advice: Advice) -> str:
    base, chosen = arm_name(*advice.candidates[0].samples), advice.recommended
    budget = counted(advice.budget, "sample")
    if chosen.kind == "base":
        return f"With {budget} a question, no temperature or mix is clearly better than {base}."
    what = arm_name(*chosen.samples) if len(chosen.samples) == 1 else "a mix of temperatures"
    beats = "beats" if chosen.gain_low > 0 else "probably beats"
    return f"With {budget} a question, {what} {beats} {base} by {percent(chosen.gain)} points."


def _best_scores(arms: list[Curve]) -> Iterator[str]:
    """Say which arm scores highest with one sample, and with as many as most arms have."""
    best, worst = (pick(arms, key=lambda curve: curve.mean[0]) for pick in (max, min))
    if percent(best.mean[0]) == percent(worst.mean[0]):
        yield f"With one sample, all get {percent(best.mean[0])}% right."
    else:
        yield (
            f"With one sample, {arm_name(best.label)} scores highest ({percent(best.mean[0])}%) and "
            f"{arm_name(worst.label)} lowest ({percent(worst.mean[0])}%)."
        )
    k = sorted(int(curve.ks[-1]) for curve in arms)[len(arms) // 2]
    solved = {arm_name(curve.label): curve.mean[np.argmax(curve.ks == k)] for curve in arms if k in curve.ks}
    if k > 1 and len(solved) > 1:
        yield solves_most(k, solved)


def solves_most(k: int, solved: dict[str, float]) -> str:
    """Say who has the highest Pass@K, given each one's by name."""
    most = percent(max(solved.values()))
    leaders = [name for name, share in solved.items() if percent(share) == most]
    who = f"{leaders[0]} solves" if len(leaders) == 1 else f"{joined(leaders, 3)} solve"
    return f"Within {k:,} samples, {who} the most questions ({most}%)."


def _named_arms(analyses: PairAnalyses) -> Iterator[str]:
    """Say how each named arm and named mix stands against the base temperature, at the largest equal K."""
    found = schedules_against_base(analyses.pool, analyses.pair.base_temperature) | analyses.mixes
    last = {name: comparisons[-1] for name, comparisons in found.items() if comparisons and name != MIXED}
    if last:
        ahead = sorted(last, key=lambda name: -last[name].difference.delta)
        best = last[ahead[0]]
        among = f", the best of {len(last)} named arms and mixes," if len(last) > 1 else ""
        yield (
            f"With {counted(best.k, 'sample')}, {ahead[0]}{among} differs from {arm_name(best.temperature)} "
            f"by {gain(best.difference)}."
        )


def _mixing(analyses: PairAnalyses) -> str:
    comparison, row = analyses.comparisons["samples", "base"][-1], analyses.pair.summary
    difference = comparison.difference
    text = (
        f"{_MIXING[difference.outcome]} With {counted(comparison.k, 'sample')}, an even mix of "
        f"{len(mixed_arms(analyses.pool))} temperatures solves {percent(comparison.mixed)}% of "
        f"{counted(difference.questions, 'question')} and {arm_name(comparison.temperature)} solves "
        f"{percent(comparison.single)}%: a difference of {gain(difference)}."
    )
    is_sharper = difference.outcome == "inconclusive" and row["sharp_outcome"] in ("better", "worse")
    return " ".join([text, *evidence.on_these_questions(row)]) if is_sharper else text


def _evidence(analyses: PairAnalyses) -> Iterator[str]:
    difference, row = analyses.comparisons["samples", "base"][-1].difference, analyses.pair.summary
    for sentence in evidence.on_these_questions(row):
        yield f"{sentence} {evidence.TWO_INTERVALS}"
    yield from evidence.more_samples(row)
    if difference.ahead or difference.behind:
        yield (
            f"The mix does better than the base temperature on {counted(difference.ahead, 'question')}, and "
            f"worse on {difference.behind:,}."
        )
    others = {
        ("samples", "best"): "The mix minus the best single temperature, chosen on other questions, is",
        ("tokens", "base"): "With equal tokens instead of equal samples, the mix minus the base is",
    }
    for key, text in others.items():
        if found := analyses.comparisons[key]:
            yield f"{text} {gain(found[-1].difference)}."
    yield from _chance(analyses.pair)


def _without_a_verifier(analyses: PairAnalyses) -> Iterator[str]:
    label = None if analyses.base is None else analyses.pool.arms[analyses.base]
    if (votes := analyses.majorities.get(label or "")) and votes.ks[-1] > 1:
        yield (
            f"If you cannot check answers, the commonest answer of {votes.ks[-1]:,} samples at "
            f"{arm_name(votes.label)} is right for {percent(votes.mean[-1])}% of the questions."
        )


def _other_verdicts(pair: ReportedPair) -> Iterator[str]:
    """Say what all traces solve by each other verdict that the pair has."""
    row = pair.summary
    if row["pass_all_final"] is not None:
        yield f"By the last step of each answer alone, all traces solve {percent(row['pass_all_final'])}%."
    if row["pass_all_judged"] is not None:
        yield (
            f"All traces together solve {percent(row['pass_all'])}% of the questions, and "
            f"{percent(row['pass_all_judged'])}% once the judge has taken out lucky guesses."
        )


def spending(candidate: Candidate) -> str:
    """Spell how a candidate divides its budget, such as `8 at T = 0.6, 8 at T = 1.0`."""
    return ", ".join(f"{samples:,} at {arm_name(label)}" for label, samples in candidate.samples.items())


def advice_sentence(advice: Advice) -> str:
    """Say what to do with a budget, and on what evidence."""
    base, chosen = advice.candidates[0], advice.recommended
    budget, questions = counted(advice.budget, "sample"), counted(advice.questions, "question")
    if chosen is base:
        return (
            f"Stay with {arm_name(*base.samples)}, which solves {percent(base.solved)}% of {questions} with "
            f"{budget} each."
        )
    what = f"Use {arm_name(*chosen.samples)}" if len(chosen.samples) == 1 else f"Draw {spending(chosen)}"
    sureness = f", and at least {points(chosen.gain_low)} with 95% confidence."
    if chosen.gain_low <= 0:
        sureness = ". That gain may be 0, but with 95% confidence the hard questions get more correct traces."
    return (
        f"{what}. With {budget} that solves {percent(chosen.solved)}% of {questions}, and "
        f"{arm_name(*base.samples)} solves {percent(base.solved)}%. On questions that had no part in this "
        f"choice, the gain is {points(chosen.gain)} points{sureness}"
    )


def _chance(pair: ReportedPair) -> Iterator[str]:
    row = pair.summary
    yield (
        f"All temperatures together solve {percent(row['pass_all'])}%, {points(row['delta'])} points over "
        f"the base. That takes more samples, which would gain {points(row['delta_null'])} points "
        "by chance even if temperature made no difference."
    )
    hard, p = row["preference_questions"], row["preference_p"]
    if hard < 2:
        yield (
            "Too few questions are solved rarely (by at most 1 trace in 32) to test for preferred "
            "temperatures."
        )
    else:
        claim = "do prefer" if p < LEVEL else "show no sign of preferring"
        yield (
            f"The {hard:,} rarely solved questions {claim} different temperatures, beyond chance and a shift "
            f"common to all (permutation test, p = {p_value(p)})."
        )


def _judge_disagrees(pair: ReportedPair) -> bool:
    """Say whether the verdict on mixing is another one without the traces that the judge rejected."""
    low, high = (pair.summary[f"equal_budget_ci_{end}_judged"] for end in ("low", "high"))
    if low is None:
        return False
    outcome = "better" if low > 0 else "worse" if high < 0 else "inconclusive"
    return outcome != pair.summary["equal_budget_outcome"]


def _judge(pair: ReportedPair) -> Iterator[str]:
    row = pair.summary
    if row["equal_budget_delta_judged"] is not None:
        yield (
            "Without the traces that the judge rejected, the difference at equal samples is "
            f"{points(row['equal_budget_delta_judged'])} points (95% interval "
            f"{interval(row['equal_budget_ci_low_judged'], row['equal_budget_ci_high_judged'])})."
        )


def really_saved(pair: ReportedPair) -> Iterator[str]:
    """Yield a sentence on what early exit saved, or nothing if the run was sampled in full or has settled."""
    samples, tokens = (pair.voting.get(f"{name}_really_saved") for name in ("samples", "tokens"))
    if samples is None or not stopping_of(pair.summary).is_biased:
        return
    text = f"Early exit saved {percent(samples)}% of the samples"
    if tokens is not None:
        text += f" and an estimated {percent(tokens)}% of the tokens"
        if spent := pair.pair_state.totals.milliseconds / 1000:
            text += (
                f": at the same speed, {duration(spent * tokens / (1 - tokens))} of sampling beside the "
                f"{duration(spent)} spent"
            )
    yield text + "."
