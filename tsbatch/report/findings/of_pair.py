"""Writes a pair's findings: which temperature works best, or how well its only one does."""

from collections.abc import Iterator
from dataclasses import replace

from tsbatch.analysis.difficulty import filters_prompts
from tsbatch.analysis.intervals import LEVEL, outcome_of
from tsbatch.analysis.passk.advice import Advice, Candidate
from tsbatch.analysis.passk.budget import BudgetComparison, sharpest
from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.passk.means import rates_by_rules
from tsbatch.analysis.tables.columns import stopping_of
from tsbatch.analysis.thinking import Thinker
from tsbatch.analysis.voting.answers import NO_VOTE
from tsbatch.arms import temperature_of
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.findings import picking
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.doubts import fixes, is_spoilt, warnings_of
from tsbatch.report.findings.sentences import (
    TRY_TEMPERATURES,
    roughly,
    settled_saving,
    span,
    who_is_best,
    with_samples,
)
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import against, arm_name, gain, interval, number, on_data, p_value, percent, points
from tsbatch.text import counted, duration

STILL_RISING = 0.01
"""A curve that gains this much in its last step is said to be still rising."""
_MIXING = {
    "better": "Mixing temperatures helps",
    "worse": "Mixing temperatures hurts",
    "inconclusive": "Whether mixing temperatures helps is inconclusive",
}
_THINKING = {
    "better": "Several short traces beat one long one",
    "worse": "One long trace beats several short ones",
    "inconclusive": "Whether several short traces beat one long one is inconclusive",
}


def missing_findings(pair: ReportedPair) -> Findings:
    """Write the findings of a pair that has no results."""
    return Findings(_how_well(pair), "There are no results yet.", warnings=warnings_of(pair))


def pair_findings(analyses: PairAnalyses) -> Findings:
    """Answer the question that a pair's arms ask, or say why its run cannot.

    The advice begins with what spoils the figures. If they are in doubt or unfinished, it ends there too.
    """
    pair, pool, warnings = analyses.pair, analyses.pool, warnings_of(analyses.pair)
    if not analyses.curves:
        found = _without_curves(analyses)
    elif not pool.c.any():
        advice = "Read some traces: the prompt, the gold answers or the extraction may be at fault."
        found = Findings(_how_well(pair), "No trace is correct, at any temperature.", advice=[advice])
    elif pool.in_doubt:
        lead = "These results are in doubt, so they support no choice."
        found = Findings(
            _how_well(pair),
            lead,
            [f"At face value, {arm_name(analyses.base_curve.label)} {_accuracy(analyses)}"],
        )
    else:
        found = _of_one_arm(analyses) if len(analyses.curves) == 1 else _of_arms(analyses)
        saving, mark = list(settled_saving([pair.summary])), pool.stopping.mark
        found = replace(
            found,
            sentences=[
                *found.sentences,
                *_other_verdicts(analyses),
                *_without_a_verifier(analyses),
                *(saving if mark else ()),
            ],
            evidence=[*found.evidence, *([mark.meaning] if mark else ())],
            advice=[*found.advice, *(() if mark else saving)],
        )
    if is_spoilt(warnings):
        found = replace(found, advice=())
    return replace(found, advice=[*fixes(warnings, names_pairs=False), *found.advice], warnings=warnings)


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


def _accuracy(analyses: PairAnalyses) -> str:
    """Say what the base temperature gives, as the end of a sentence."""
    curve = analyses.base_curve
    text, k = f"gets {percent(curve.at(1).value)}% right with one sample", min(analyses.k, curve.k)
    return text + (f", and solves {percent(curve.at(k).value)}% within {k:,} samples." if k > 1 else ".")


def _of_one_arm(analyses: PairAnalyses) -> Findings:
    curve, answer, advice = analyses.base_curve, [f"It {_accuracy(analyses)}"], [TRY_TEMPERATURES]
    if curve.k > 1 and (rise := curve.mean[-1] - curve.mean[-2]) >= STILL_RISING:
        text = f"going from {curve.ks[-2]:,} to {curve.k:,} still gained {percent(rise)} points"
        advice.insert(0, f"More samples should solve more: {text}.")
    if (rates := analyses.pass_rates) and filters_prompts(analyses.pool):
        sometimes = rates.questions - rates.never - rates.always
        answer.insert(
            0,
            f"Of {counted(rates.questions, 'question')}, {rates.never:,} are never solved in "
            f"{span(rates.samples, number)} samples, {rates.always:,} always, and {sometimes:,} sometimes.",
        )
        command = "`tsbatch export RUN kept.parquet --format questions --pass-rate 0.01:0.99`"
        advice = (
            [f"To train on the {sometimes:,} that are solved sometimes, run {command}."]
            if sometimes
            else advice
        )
    return Findings(_how_well(analyses.pair), answer[0], answer[1:], advice=advice)


def _of_arms(analyses: PairAnalyses) -> Findings:
    pair, advice, k = analyses.pair, analyses.advice, analyses.k
    has_named = any(temperature_of(label) is None for label in analyses.curves if label in analyses.pool.arms)
    who = pair.model + on_data(pair.dataset)
    question = f"Which {'way of sampling' if has_named else 'temperature'} works best for {who}?"
    contests = [contest for each in dict.fromkeys([k, 1]) if (contest := analyses.contest(each)).others]
    answer, further = [who_is_best(contest, arm_name) for contest in contests], []
    steps = []
    # The advice weighs only plain temperatures, so it cannot answer for a run that has named arms.
    if has_named:
        steps += [
            f"{with_samples(c.leader.k)}, use {arm_name(c.leader.name)}." for c in contests if not c.rivals
        ]
    elif advice:
        further, answer = answer[:-1], [_verdict(advice, analyses), *answer[-1:]]
        steps = [advice_sentence(advice)]
    if analyses.headline:
        answer.append(_mixing(analyses.headline))
        further += _evidence(analyses)
        (answer if _judge_disagrees(pair) else further).extend(_judge(pair))
        if needed := analyses.headline.difference.questions_needed:
            further.append(
                f"About {roughly(needed)} questions in all would show whether mixing helps, if the "
                "difference seen is the true one."
            )
    elif not has_named:
        steps.append("To learn whether mixing temperatures helps, sample at least two above 0.")
    if thinking := list(_thinking(analyses)):
        question = f"Should {pair.model} think longer or sample more{on_data(pair.dataset)}?"
        answer, further, steps = [*thinking[:2], answer[-1]], [*thinking[2:], *answer[:-1], *further], []
    return Findings(question, answer[0], answer[1:], further, steps)


def _verdict(advice: Advice, analyses: PairAnalyses) -> str:
    base, start = advice.candidates[0], with_samples(advice.budget)
    name, solved = arm_name(*base.samples), percent(base.solved)
    if winner := advice.winner:
        return (
            f"{start}, {way_name(winner)} solves {percent(winner.solved)}%, against {solved}% at {name}. On "
            f"held-out questions it gains {gain(winner.difference)}."
        )
    helps = analyses.headline and analyses.headline.difference.outcome == "better"
    what = (
        "no other temperature" if helps or not analyses.headline else "no other temperature, nor their mix,"
    )
    return f"{start}, {what} is clearly better than {name}, which solves {solved}%."


def way_name(candidate: Candidate) -> str:
    """Name a candidate in a sentence. None is `the mix`, which averages over the ways to split K evenly."""
    if len(candidate.samples) == 1:
        return arm_name(*candidate.samples)
    return "an even split" if candidate.kind == "even" else "a fitted split"


def advice_sentence(advice: Advice) -> str:
    """Say what to do with a budget. A way that may be better, but not clearly, is called a guess."""
    stay, guess = f"Stay with {arm_name(*advice.candidates[0].samples)}", advice.recommended
    if winner := advice.winner:
        config = " and ".join(f"`{line}`" for line in winner.config.splitlines())
        return f"If you can check answers, use {way_name(winner)}: set {config}."
    if guess.kind == "base":
        return f"{stay}."
    return f"{stay}, or try {way_name(guess)} on more questions: held out, it gains {gain(guess.difference)}."


def _thinking(analyses: PairAnalyses) -> Iterator[str]:
    """Set a vote among each shorter budget's traces against one long trace, the best first."""

    def spelt(one: Thinker) -> str:
        traces = f"a vote among {one.k:,}" if one.k > 1 else "one"
        where = f"{arm_name(one.curve.label)} ({one.tokens:,.0f} tokens)"
        return f"{percent(one.accuracy)}% for {traces} at {where}"

    for one in sorted(analyses.thinkers, key=lambda one: -one.accuracy):
        if one.gain:
            sides = against(spelt(one), spelt(analyses.thinkers[0]), one.gain)
            yield f"{_THINKING[one.gain.outcome]}: {sides}"


def _mixing(found: BudgetComparison) -> str:
    ours = f"with {counted(found.k, 'sample')} the mix solves {percent(found.mixed)}%"
    theirs = f"{percent(found.single)}% at {arm_name(found.temperature)}"
    return f"{_MIXING[found.difference.outcome]}: {against(ours, theirs, found.difference)}"


def _evidence(analyses: PairAnalyses) -> Iterator[str]:
    row, sharp = analyses.pair.summary, sharpest(analyses.against_base[MIXED])
    if sharp and (found := sharp.difference):
        text = (
            f"On these very {counted(found.questions, 'question')}, at K = {sharp.k:,}, the mix minus "
            f"the base is {points(found.delta)} points (rerun interval "
            f"{interval(found.rerun_low, found.rerun_high)})."
        )
        if found.samples_needed:
            text += f" About {roughly(found.samples_needed)} samples at each temperature would decide that."
        yield text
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


def _without_a_verifier(analyses: PairAnalyses) -> Iterator[str]:
    if not analyses.has_votes:
        yield f"{NO_VOTE} Set `extract` to get one."
    if analyses.pair.slow and not (analyses.thinkers or filters_prompts(analyses.pool)):
        yield from picking.of_pair(analyses.pair.slow)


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


def _judge_disagrees(pair: ReportedPair) -> bool:
    """Say whether the verdict on mixing is another one without the traces that the judge rejected."""
    low, high = (pair.summary[f"equal_budget_ci_{end}_judged"] for end in ("low", "high"))
    return low is not None and outcome_of(low, high) != pair.summary["equal_budget_outcome"]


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
