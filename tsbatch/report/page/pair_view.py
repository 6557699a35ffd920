"""Lays out one pair's view: which figures and tables it has, and in what order."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from tsbatch.analysis.difficulty import examples, filters_prompts
from tsbatch.analysis.voting.answers import NO_VOTE
from tsbatch.analysis.voting.eviction import eviction_by_entropy, eviction_by_verifier
from tsbatch.analysis.voting.grid import score_rule_grid
from tsbatch.marks import ENTROPY_MARKS
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.figures.chart import Chart
from tsbatch.report.figures.charts import arms, entropy, mixing, questions, thinking, voting
from tsbatch.report.figures.charts import picks as picking
from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.of_pair import missing_findings, pair_findings
from tsbatch.report.page.views import SUMMARY, PageView, Topic
from tsbatch.report.pair import ReportedPair
from tsbatch.report.tables import leading, of_pair, picks
from tsbatch.report.tables.settings import facts, settings_tables
from tsbatch.report.tables.table import Table

PICKING = "Picking one answer", "How often the chosen answer is right, when you cannot check answers"
MIXING = "Does mixing temperatures help?", "Mixes and named arms against one temperature, at equal budget"


def settings_topic(pairs: list[ReportedPair]) -> Topic:
    """Lay out what was run, for one pair or for all."""
    tables = list(settings_tables(pairs))
    return Topic("setup", "What was run", "Model, engine, prompt, limits, seed and cost", (), tables)


def missing_view(pair: ReportedPair, key: str) -> PageView:
    """Lay out the view of a pair that has no results."""
    return PageView(key, facts([pair]), missing_findings(pair), topics=[settings_topic([pair])], pair=pair)


def pair_view(analyses: PairAnalyses, key: str) -> PageView:
    """Lay out a pair's view. A topic that has nothing to show, and no reason to give, is left out."""
    pair, pool, rates = analyses.pair, analyses.pool, analyses.pass_rates
    curves, of_rates = arms.pass_at_k(pool, analyses.curves), questions.pass_rates(pool, rates)
    tables = [replace(table, name="overview" if key == SUMMARY else "") for table in leading.arms(analyses)]
    if rates and filters_prompts(pool):
        curves, of_rates, tables = chain(of_rates, curves), iter(()), [leading.pass_rates(rates), *tables]
    pictures = _pictures(pair, thinking.against_tokens(pool, analyses.thinkers), curves)
    topics = [
        _picking(analyses),
        _mixing(analyses),
        _temperatures(analyses, pictures[1:]),
        _questions(analyses, of_rates),
        _entropy(analyses),
        _voting(analyses),
    ]
    topics = [replace(t, tables=_marked(pair, t.tables)) for t in topics if t.pictures or t.tables or t.text]
    topics.append(settings_topic([pair]))
    found, (grid,) = pair_findings(analyses), _pictures(pair, questions.grid(pool))
    return PageView(key, facts([pair]), found, pictures[:1], _marked(pair, tables), topics, pair, grid)


def _marked(pair: ReportedPair, tables: Iterable[Table]) -> list[Table]:
    return [replace(table, title_marks=pair.mark_names) for table in tables]


def _pictures(pair: ReportedPair, *charts: Iterable[Chart]) -> list[Picture]:
    subject = {"model": pair.model, "dataset": pair.dataset}
    return [Picture(chart, f"figures/{pair.folder}", subject, pair.mark_names) for chart in chain(*charts)]


def _examples(analyses: PairAnalyses) -> list[tuple[int, str]]:
    """List a question of each class of difficulty that is ever solved, the easiest first, with its class."""
    return [(question, kind) for kind, question in examples(analyses.pool).items() if kind != "impossible"]


def _picking(analyses: PairAnalyses) -> Topic:
    if not (slow := analyses.pair.slow):
        return Topic("picks", *PICKING)
    charts = picking.accuracy_against_cost(slow), picking.majority(slow), picking.diversity(slow)
    text = "" if analyses.has_votes else NO_VOTE
    return Topic("picks", *PICKING, _pictures(analyses.pair, *charts), list(picks.methods(slow)), text)


def _mixing(analyses: PairAnalyses) -> Topic:
    pool = analyses.pool
    pictures = _pictures(
        analyses.pair,
        mixing.one_against_mix(pool, analyses.base, analyses.curves),
        mixing.equal_budget(pool, analyses.against_base, analyses.at_equal_tokens),
        mixing.k_against_t(pool, analyses.pair.base_temperature),
        mixing.subsets(pool),
    )
    return Topic("mixing", *MIXING, pictures, [*of_pair.against_base(analyses), *of_pair.advice(analyses)])


def _temperatures(analyses: PairAnalyses, curves: list[Picture]) -> Topic:
    pictures = _pictures(
        analyses.pair,
        arms.average({"Avg@N": analyses.accuracy} if analyses.accuracy else {}),
        picking.token_budget(analyses.pair.slow) if analyses.pair.slow else (),
    )
    summary = "Accuracy against temperature, samples and the limit on tokens"
    return Topic("temperatures", "Temperature and length", summary, [*curves, *pictures])


def _questions(analyses: PairAnalyses, of_rates: Iterable[Chart]) -> Topic:
    pool = analyses.pool
    pictures = _pictures(
        analyses.pair,
        of_rates,
        *(questions.one_question(pool, *example) for example in _examples(analyses)[-1:]),
        questions.preferences(pool),
        questions.two_arms(pool, analyses.base),
    )
    return Topic("questions", "Easy and hard questions", "Which questions need which temperature", pictures)


def _entropy(analyses: PairAnalyses) -> Topic:
    pool = analyses.pool
    shown = _examples(analyses) or [(question, kind) for kind, question in examples(pool).items()]
    pictures = _pictures(
        analyses.pair,
        entropy.by_temperature(pool),
        *(entropy.by_temperature(pool, *example) for example in shown),
        *(entropy.histogram(pool, *example) for example in dict.fromkeys(shown[:1] + shown[-1:])),
    )
    mark = ENTROPY_MARKS.get(pool.entropy_kind) if pictures else None
    summary = "How unsure the model was, when right and when wrong"
    return Topic("entropy", "Entropy", summary, pictures, text=mark.meaning if mark else "")


def _voting(analyses: PairAnalyses) -> Topic:
    pair, pool = analyses.pair, analyses.pool
    topic = Topic("voting", "Stopping early", "What it saves, and what it loses")
    if mark := pool.stopping.mark:
        return replace(
            topic, text=f"This run was not drawn in full ({mark.name}), so no rule can be tried on it."
        )
    on = pool, pair.pair_state.run.voting_rule, pair.base_temperature
    if not (analyses.has_votes and (rules := score_rule_grid(*on, pair.seed))):
        return topic
    evictions = voting.evictions(
        rules, eviction_by_verifier(*on), eviction_by_entropy(*on), entropy.entropy_marks(pool)
    )
    return replace(topic, pictures=_pictures(pair, voting.rule_grid(rules), evictions))
