"""Writes the findings of several pairs: which model does best, and whether mixing helps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tsbatch.analysis.checkpoints import Training
from tsbatch.analysis.difficulty import Accuracy
from tsbatch.analysis.figure import Contest
from tsbatch.analysis.intervals import LEVEL, Difference, holm
from tsbatch.analysis.passk.advice import Advice
from tsbatch.analysis.ranking import Entrant, Ranking
from tsbatch.analysis.suspects import Suspect
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.analysis.voting.answers import NO_VOTE
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.findings import picking
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.doubts import fixes, is_spoilt
from tsbatch.report.findings.of_pair import way_name
from tsbatch.report.findings.of_training import training_findings
from tsbatch.report.findings.sentences import TRY_TEMPERATURES, roughly, savings, who_is_best
from tsbatch.report.pair import ReportedPair
from tsbatch.report.words import arm_names, interval, joined, on_data, percent, points, span
from tsbatch.stopping import Stopping
from tsbatch.text import counted
from tsbatch.traces.suspects import higher_limit

_OVERALL = {
    "better": "solves more questions than",
    "worse": "solves fewer questions than",
    "inconclusive": "cannot be told from",
}


@dataclass(frozen=True)
class PairResult:
    """A pair's result is what the run's findings need to know of it, once its pool has been let go."""

    pair: ReportedPair
    findings: Findings
    entrant: Entrant | None = None
    mixing: Difference | None = None
    """The mix minus the base temperature, at the largest equal number of samples."""
    advice: Advice | None = None
    accuracy: Accuracy | None = None
    higher_limit: str = ""
    """The fix for its truncated traces."""
    has_votes: bool = True
    has_thinkers: bool = False

    @classmethod
    def of(cls, analyses: PairAnalyses, findings: Findings, entrant: Entrant | None) -> "PairResult":
        pair, mixing = analyses.pair, analyses.headline.difference if analyses.headline else None
        facts = higher_limit(pair.pair_state, analyses.pool), analyses.has_votes, bool(analyses.thinkers)
        return cls(pair, findings, entrant, mixing, analyses.advice, analyses.accuracy, *facts)


def run_findings(
    results: Sequence[PairResult],
    rankings: Sequence[Ranking],
    trainings: Sequence[Training],
    overall: Sequence[Row],
) -> Findings:
    """Answer for the checkpoints if there are any, else for the models, or else for one model's data sets.

    `overall` holds the rows of that result table. The advice begins with what spoils the figures.
    """
    models = list(dict.fromkeys(result.pair.model for result in results))
    where = on_data(*dict.fromkeys(result.pair.dataset for result in results))
    if trainings:
        found = training_findings(trainings)
    elif contests := [ranking for ranking in rankings if len(ranking.entrants) > 1]:
        found = _of_models(f"Which of {len(models)} models does best{where}?", contests)
    else:
        who = f"does {models[0]}" if len(models) == 1 else f"do {len(models)} models"
        found = Findings(f"How well {who} do{where}?", [_scores(rankings, results)])
    thinking = [f"{_name(one, results)}: {one.findings.answer[0]}" for one in results if one.has_thinkers]
    found.answer += [*_unranked(results, rankings), *thinking[:1], *_by_rules(rankings), *_mixing(results)]
    (found.answer if len(models) == 1 else found.evidence).extend(_overall(overall))
    found.answer += _picking(results)
    found.evidence += thinking[1:]
    found.advice += [
        *_temperature_advice(results),
        *savings([one.pair.row for one in results if one.pair.summary]),
    ]
    warnings = [one for result in results for one in _with_limits(result, results, rankings)]
    steps = [] if any(one.kind in ("missing", "partial") for one in warnings) else found.advice
    return replace(found, advice=[*fixes(warnings, names_pairs=True), *steps], warnings=warnings)


def _name(result: PairResult, results: Sequence[PairResult]) -> str:
    """Name a pair by what tells it from the others."""
    if all(other.pair.dataset == result.pair.dataset for other in results):
        return result.pair.model
    is_one_model = all(other.pair.model == result.pair.model for other in results)
    return result.pair.dataset if is_one_model else result.pair.name


def _with_limits(
    result: PairResult, results: Sequence[PairResult], rankings: Sequence[Ranking]
) -> list[Suspect]:
    """List a pair's warnings. The one on truncation also says if that makes a comparison of models unfair."""
    pair, warnings, more = result.pair, list(result.findings.warnings), ""
    if not (result.entrant and result.entrant.cut_off):
        return warnings
    for contest in (ranking.contest for ranking in rankings if ranking.dataset == pair.dataset):
        if any(figure.name == pair.model for figure in contest.handicapped):
            more += f" That could explain its gap to {contest.leader.name}."
    limits = [one.pair.pair_state.token_limit or 0 for one in results if one.pair.dataset == pair.dataset]
    if (limit := pair.pair_state.token_limit) and limit < max(limits):
        more += f" Its limit was {limit:,} tokens, while another model had {max(limits):,}."
    if not more:
        return warnings
    cause = f"At the base, {result.entrant.cut_off:.0%} of the traces were truncated and not correct."
    own = Suspect(pair.model, pair.dataset, "truncated", "warning", cause, result.higher_limit)
    own = next((one for one in warnings if one.kind == "truncated"), own)
    return [replace(own, cause=own.cause + more), *(one for one in warnings if one is not own)]


def _of_models(question: str, rankings: Sequence[Ranking]) -> Findings:
    wins: dict[str, list[str]] = {}
    for ranking in rankings:
        if not ranking.contest.rivals:
            wins.setdefault(ranking.contest.leader.name, []).append(ranking.dataset)
    undecided = [ranking.dataset for ranking in rankings if ranking.contest.rivals]
    if len(wins) == 1 and not undecided:
        advice = [f"For one sample a question, choose {joined(list(wins))}."]
    elif len(wins) > 1:
        advice = ["Choose the model by the data set that is most like your own questions."]
    else:
        advice = [text for ranking in rankings for text in _what_would_decide(ranking.contest)][:1]
    if len(rankings) == 1:
        # A doubt keeps every K from having a winner, which need not be said twice.
        shown = 1 if any(one.in_doubt for one in rankings[0].entrants) else 2
        verdicts = _verdicts(rankings[0])
        return Findings(question, verdicts[:shown], verdicts[shown:], advice)
    lead = f"With one sample, no model is clearly the best on any of the {len(rankings)} data sets."
    if wins:
        leaders = "; ".join(f"{model} on {joined(names, 5)}" for model, names in wins.items())
        lead = f"With one sample, the best is {leaders}."
        lead += f" On {joined(undecided, 5)}, none is clearly ahead." if undecided else ""
    evidence = [f"{ranking.dataset}: {' '.join(_verdicts(ranking))}" for ranking in rankings]
    return Findings(question, [lead], evidence, advice)


def _verdicts(ranking: Ranking) -> list[str]:
    """Say who is best with one sample, and with the most that all have."""
    with_many = [Contest(entrant.at(ranking.k) for entrant in ranking.entrants)] if ranking.k > 1 else []
    return [who_is_best(contest) for contest in (ranking.contest, *with_many)]


def _what_would_decide(contest: Contest) -> Iterator[str]:
    """Yield a sentence if only the number of questions keeps the leader from being told from the next."""
    if contest.near and not (contest.leader.in_doubt or (rival := contest.near[0]).in_doubt):
        needed = contest.gaps[rival].questions_needed
        count = f"About {roughly(needed)} questions could, if the gap is real" if needed else "Add questions"
        yield f"This run cannot tell {contest.leader.name} from {rival.name}. {count}."


def _scores(rankings: Sequence[Ranking], results: Sequence[PairResult]) -> str:
    if not rankings:
        if biased := _biased(results):
            return f"This run gives no Pass@K, as {biased[0].cause}. The table says what was solved."
        return "The models cannot be ranked, as no question has traces of them all."
    is_one_model = len({result.pair.model for result in results}) == 1
    scores = [
        ("" if is_one_model else f"{figure.name} gets ")
        + f"{percent(figure.value)}% right on {ranking.dataset}{' (in doubt)' if figure.in_doubt else ''}"
        for ranking in rankings
        for figure in [ranking.contest.leader]
    ]
    return f"With one sample, {'it gets ' if is_one_model else ''}{joined(scores, 5)}."


def _unranked(results: Sequence[PairResult], rankings: Sequence[Ranking]) -> Iterator[str]:
    ranked = {(one.model, one.dataset) for ranking in rankings for one in ranking.entrants}
    names = [_name(one, results) for one in results if (one.pair.model, one.pair.dataset) not in ranked]
    if ranked and names:
        yield f"That leaves out {joined(names, 4)}, for want of enough unbiased traces."


def _by_rules(rankings: Sequence[Ranking]) -> Iterator[str]:
    changes = [one.at(1).value - one.by_rules.mean() for ranking in rankings for one in ranking.entrants]
    if changes := [change for change in changes if not np.isnan(change)]:
        yield f"The model as grader changes Pass@1 by {span(changes, points)} points from the rules alone."


def _picking(results: Sequence[PairResult]) -> Iterator[str]:
    if unvoted := [_name(result, results) for result in results if not result.has_votes]:
        yield f"{joined(unvoted, 4)}: {NO_VOTE}"
    slow = [result.pair.slow for result in results if result.pair.slow]
    yield from picking.of_run(slow)
    yield from picking.by_scorers(slow)


def _mixing(results: Sequence[PairResult]) -> Iterator[str]:
    """Say where mixing helps, corrected by Holm's method for the number of pairs. One in doubt has no say."""
    mixed = [(result, result.mixing) for result in results if result.mixing]
    tested = [(result, difference) for result, difference in mixed if not result.pair.summary["in_doubt"]]
    if not tested:
        return
    is_sure = holm(np.array([difference.p for _, difference in tested])) < LEVEL
    sure = [pair for pair, holds in zip(tested, is_sure, strict=True) if holds]
    clauses = []
    for verb, outcome in (("helps", "better"), ("hurts", "worse")):
        names = [
            f"{_name(one, results)} ({points(d.delta)} points)" for one, d in sure if d.outcome == outcome
        ]
        clauses += [f"{verb} {joined(names, 4)}"] if names else []
    text = " and ".join(clauses) or "makes no clear difference"
    text += f", leaving out the {len(mixed) - len(tested)} in doubt." if len(tested) < len(mixed) else "."
    if 0 < len(sure) < len(tested):
        text += f" For the other {len(tested) - len(sure)} it is inconclusive."
    yield f"For the same number of samples, mixing temperatures {text}"


def _overall(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the verdict on each model and mix over all of its data sets, from the rows of `overall`."""
    for row in {(row["model"], row["mix"]): row for row in rows if not row["in_doubt"]}.values():
        mix = "the mix" if row["mix"] == "mixed" else f"the mix {row['mix']}"
        yield (
            f"Over all {counted(row['questions'], 'question')} of {row['model']} ({row['datasets']}), at K = "
            f"{row['k']:,}, {mix} {_OVERALL[row['outcome']]} the base temperature: {points(row['delta'])} "
            f"points (95% interval {interval(row['ci_low'], row['ci_high'])})."
        )


def _temperature_advice(results: Sequence[PairResult]) -> Iterator[str]:
    if all(len(result.pair.pair_state.arms) == 1 for result in results):
        yield TRY_TEMPERATURES
    yield from dict.fromkeys(stopping.remedy for stopping in _biased(results))
    advised = [(one, one.advice) for one in results if one.advice and not is_spoilt(one.findings.warnings)]
    moves = [
        f"{way_name(advice.winner)} for {_name(one, results)}" for one, advice in advised if advice.winner
    ]
    if moves:
        rest = " Elsewhere, stay with the base temperature." if len(moves) < len(advised) else ""
        yield f"To solve more with many samples, use {joined(moves, 3)}. Each one's page has a config.{rest}"
    elif advised:
        bases = dict.fromkeys(label for _, advice in advised for label in advice.candidates[0].samples)
        yield f"Stay with {arm_names(list(bases))}: for many samples, no temperature is clearly better."


def _biased(results: Sequence[PairResult]) -> list[Stopping]:
    """List the stoppings of the pairs whose Pass@K is withheld."""
    return [stopping for result in results if (stopping := stopping_of(result.pair.summary)).is_biased]
