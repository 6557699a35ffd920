"""Writes the findings of several pairs: which model does best, and whether mixing helps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tsbatch.analysis.checkpoints import Training
from tsbatch.analysis.compare import LEVEL
from tsbatch.analysis.intervals import Difference, holm, paired_difference
from tsbatch.analysis.passk.advice import Advice
from tsbatch.analysis.ranking import RankedModel, Ranking
from tsbatch.analysis.suspects import Suspect
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.report import evidence
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.doubts import is_in_doubt, unequal_limits
from tsbatch.report.findings.of_pair import TRY_TEMPERATURES, really_saved, solves_most
from tsbatch.report.findings.of_training import training_findings
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import arm_name, arm_names, gain, joined, on_data, percent, points
from tsbatch.stopping import Stopping
from tsbatch.text import counted


@dataclass(frozen=True)
class PairResult:
    """A pair's result is what the run's findings need to know of it."""

    pair: ReportedPair
    warnings: Sequence[Suspect]
    mixing: Difference | None = None
    """The mix minus the base temperature, at the largest equal number of samples."""
    advice: Advice | None = None


def run_findings(
    results: Sequence[PairResult],
    rankings: Sequence[Ranking],
    trainings: Sequence[Training],
    overall: Sequence[Row],
) -> Findings:
    """Answer for the checkpoints if there are any, else for the models, or else for one model's data sets.

    `overall` holds the rows of that result table.
    """
    models = list(dict.fromkeys(result.pair.model for result in results))
    datasets = list(dict.fromkeys(result.pair.dataset for result in results))
    where = on_data(*datasets)
    mixing = list(_mixing(results))
    sentences, folded = mixing[:1], mixing[1:]
    verdicts = list(evidence.overall_verdicts([row for row in overall if row["outcome"] != "identical"]))
    (sentences if len(models) == 1 else folded).extend(verdicts)
    advice = [
        *_fixes(results),
        *_temperature_advice(results),
        *evidence.settled_savings([one.pair.summary for one in results if one.pair.summary]),
    ]
    folded += [f"{result.pair.name}: {text}" for result in results for text in really_saved(result.pair)]
    warnings = [warning for result in results for warning in result.warnings]
    warnings += unequal_limits([result.pair for result in results])
    if trainings:
        found = training_findings(trainings, Findings("", "", sentences, folded, advice, warnings=warnings))
        return _unfinished_first(found, results)
    if contests := [ranking for ranking in rankings if len(ranking.places) > 1]:
        question, lead = f"Which of {len(models)} models does best{where}?", _best_models(contests)
        (sentences if len(contests) == 1 else folded)[:0] = [
            _about(one, results, len(contests) > 1) for one in contests
        ]
        advice[:0] = _model_advice(contests, results)
    else:
        who = f"does {models[0]}" if len(models) == 1 else f"do {len(models)} models"
        question, lead = f"How well {who} do{where}?", _scores(rankings, results)
    return _unfinished_first(Findings(question, lead, sentences, folded, advice, warnings=warnings), results)


def _unfinished_first(found: Findings, results: Sequence[PairResult]) -> Findings:
    """Put the advice to finish the run before all other advice, if traces are still to be drawn."""
    if not any(result.pair.gap and result.pair.pair_state.source.missing for result in results):
        return found
    text = "Finish the run with `tsbatch resubmit` before you rely on this: some traces are still missing."
    return replace(found, advice=[text, *found.advice])


def _name(result: PairResult, results: Sequence[PairResult]) -> str:
    """Name a pair by what tells it from the others."""
    if all(other.pair.dataset == result.pair.dataset for other in results):
        return result.pair.model
    is_one_model = all(other.pair.model == result.pair.model for other in results)
    return result.pair.dataset if is_one_model else result.pair.name


def _rivals(ranking: Ranking) -> list[RankedModel]:
    """List the models that cannot be told from the leader."""
    return [place for place in ranking.places[1:] if not place.is_behind]


def _best_models(rankings: Sequence[Ranking]) -> str:
    if len(rankings) == 1:
        leader, rivals = rankings[0].places[0], [place.model for place in _rivals(rankings[0])]
        score = f"{percent(leader.curve.mean[0])}% right with one sample"
        if not rivals:
            return f"{leader.model} does best: it gets {score}, clearly more than any other."
        others = " or ".join(rivals) if len(rivals) <= 2 else f"{len(rivals)} others"
        return f"{leader.model} scores highest, with {score}, but is not clearly ahead of {others}."
    wins: dict[str, list[str]] = {}
    for ranking in rankings:
        if not _rivals(ranking):
            wins.setdefault(ranking.places[0].model, []).append(ranking.dataset)
    if not wins:
        return f"With one sample, no model is clearly the best on any of the {len(rankings)} data sets."
    leaders = "; ".join(f"{model} on {joined(names, 5)}" for model, names in wins.items())
    open_ones = [ranking.dataset for ranking in rankings if _rivals(ranking)]
    rest = f" On {joined(open_ones, 5)}, none is clearly ahead." if open_ones else ""
    return f"With one sample, the best is {leaders}.{rest}"


def _about(ranking: Ranking, results: Sequence[PairResult], names_dataset: bool) -> str:
    """Say how far the leader is ahead, and who leads with many samples."""
    leader, second, last = ranking.places[0], ranking.places[1], ranking.places[-1]
    lead = paired_difference(leader.curve.by_question[:, 0] - second.curve.by_question[:, 0])
    where = counted(ranking.questions, "question") + (f" of {ranking.dataset}" if names_dataset else "")
    pairs = [one.pair for one in results if one.pair.dataset == ranking.dataset]
    if ranking.questions < pairs[0].pair_state.questions.bit_count():
        where = f"the {where} that the models share"
    text = f"On {where}, {leader.model if names_dataset else 'it'} leads {second.model} by {gain(lead)}"
    if lead.outcome == "better" and not second.is_behind:
        text += f", which could still be luck for the best of {len(ranking.places)}"
    text += "."
    if last is not second:
        text += f" The lowest is {last.model}, with {percent(last.curve.mean[0])}%."
    if ranking.k > 1:
        solved = {place.model: float(ranking.at_k(place).mean()) for place in ranking.places}
        text += f" {solves_most(ranking.k, solved)}"
    return text


def _scores(rankings: Sequence[Ranking], results: Sequence[PairResult]) -> str:
    if not rankings:
        if biased := _biased(results):
            return f"This run gives no Pass@K, as {biased[0].cause}. The table says what was solved."
        return "The models cannot be ranked, as no question has traces of them all."
    is_one_model = len({result.pair.model for result in results}) == 1
    scores = [
        ("" if is_one_model else f"{ranking.places[0].model} gets ")
        + f"{percent(ranking.places[0].curve.mean[0])}% right on {ranking.dataset}"
        for ranking in rankings
    ]
    return f"With one sample, {'it gets ' if is_one_model else ''}{joined(scores, 5)}."


def _model_advice(rankings: Sequence[Ranking], results: Sequence[PairResult]) -> Iterator[str]:
    leaders = {ranking.places[0].model for ranking in rankings}
    if any(result.pair.model in leaders and is_in_doubt(result.warnings) for result in results):
        return
    rivals = _rivals(rankings[0])
    if len(rankings) > 1 and all(map(_rivals, rankings)):
        yield "To tell the best models apart, add questions."
    elif len(leaders) > 1:
        yield "Choose the model by the data set that is most like your own questions."
    elif len(rankings) > 1 or not rivals:
        yield f"Choose {leaders.pop()}."
    else:
        text = f"Choose {leaders.pop()} for now."
        if rivals[0].gap and (needed := rivals[0].gap.questions_needed):
            text += f" Telling it from {rivals[0].model} takes about {evidence.roughly(needed)} questions."
        yield text


def _mixing(results: Sequence[PairResult]) -> Iterator[str]:
    """Say where mixing helps, corrected for the number of pairs, and then what that stands on."""
    tested = [(result, result.mixing) for result in results if result.mixing]
    if not tested:
        return
    adjusted = holm(np.array([difference.p for _, difference in tested]))
    sure = [pair for pair, p in zip(tested, adjusted, strict=True) if p < LEVEL]

    def named(result: PairResult, difference: Difference) -> str:
        doubt = ", but in doubt" if is_in_doubt(result.warnings) else ""
        return f"{_name(result, results)} ({points(difference.delta)} points{doubt})"

    clauses = [
        f"{verb} {joined(names, 4)}"
        for verb, outcome in (("helps", "better"), ("hurts", "worse"))
        if (names := [named(result, d) for result, d in sure if d.outcome == outcome])
    ]
    text = " and ".join(clauses) or "makes no clear difference"
    rest = (
        f" For the other {len(tested) - len(sure)} it is inconclusive." if 0 < len(sure) < len(tested) else ""
    )
    yield f"For the same number of samples, mixing temperatures {text}.{rest}"
    deltas = [difference.delta for _, difference in tested]
    span = " to ".join(dict.fromkeys([points(min(deltas)), points(max(deltas))]))
    yield (
        f"The mix minus the base temperature is {span} points. The verdict on mixing is corrected, by Holm's "
        f"method, for making {counted(len(tested), 'comparison')}."
    )


def _fixes(results: Sequence[PairResult]) -> Iterator[str]:
    fixes: dict[str, list[str]] = {}
    for result in results:
        for warning in result.warnings:
            if warning.severity == "severe":
                fixes.setdefault(warning.fix, []).append(_name(result, results))
    for fix, names in fixes.items():
        yield f"The figures of {joined(names, 4)} are in doubt. {fix}"


def _temperature_advice(results: Sequence[PairResult]) -> Iterator[str]:
    if all(len(result.pair.pair_state.arms) == 1 for result in results):
        yield TRY_TEMPERATURES
    yield from dict.fromkeys(stopping.remedy for stopping in _biased(results))
    advised = [(one, one.advice) for one in results if one.advice and not is_in_doubt(one.warnings)]
    moves = []
    for result, advice in advised:
        if (chosen := advice.recommended).kind != "base":
            how = arm_name(*chosen.samples) if len(chosen.samples) == 1 else "a mix"
            moves.append(f"{how} for {_name(result, results)} ({points(chosen.gain)} points)")
    if moves:
        rest = " Elsewhere, stay with the base temperature." if len(moves) < len(advised) else ""
        yield f"To solve more with many samples, use {joined(moves, 3)}. Each one's page has a config.{rest}"
    elif advised:
        bases = dict.fromkeys(label for _, advice in advised for label in advice.candidates[0].samples)
        yield f"Stay with {arm_names(list(bases))}: no other temperature or mix is clearly better."


def _biased(results: Sequence[PairResult]) -> list[Stopping]:
    """List the stoppings of the pairs whose Pass@K is withheld."""
    return [stopping for result in results if (stopping := stopping_of(result.pair.summary)).is_biased]
