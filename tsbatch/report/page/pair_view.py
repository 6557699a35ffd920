"""Lays out one pair's view: which figures and tables it has, and in what order."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from tsbatch.analysis.difficulty import examples
from tsbatch.marks import ENTROPY_MARKS
from tsbatch.report.analyses import PairAnalyses
from tsbatch.report.figures.chart import Chart
from tsbatch.report.figures.charts import arms, entropy, mixing, questions, voting
from tsbatch.report.figures.charts import picks as picking
from tsbatch.report.figures.picture import Picture
from tsbatch.report.findings.of_pair import missing_findings, pair_findings, really_saved
from tsbatch.report.page.views import SUMMARY, PageView, Topic
from tsbatch.report.pair import ReportedPair
from tsbatch.report.tables import leading, of_pair, picks
from tsbatch.report.tables.settings import Settings, facts, settings_tables

PICKING = "Picking one answer", "How often the chosen answer is right, when you cannot check answers"


def settings_topic(pairs: list[ReportedPair], settings: list[Settings]) -> Topic:
    """Lay out what was run, for one pair or for all."""
    tables = list(settings_tables(pairs, settings))
    return Topic("setup", "What was run", "Model, engine, prompt, limits, seed and cost", (), tables)


def missing_view(pair: ReportedPair, key: str, settings: Settings) -> PageView:
    """Lay out the view of a pair that has no results."""
    topics = [settings_topic([pair], [settings])]
    return PageView(key, facts([pair], [settings]), missing_findings(pair), topics=topics, pair=pair)


def pair_view(analyses: PairAnalyses, key: str, settings: Settings) -> PageView:
    """Lay out a pair's view. A topic that has nothing to show, and no reason to give, is left out."""
    pair, pool = analyses.pair, analyses.pool
    topics = [
        make(analyses)
        for make in (_picking, _mixing, _temperatures, _diversity, _questions, _entropy, _voting)
    ]
    return PageView(
        key,
        facts([pair], [settings]),
        pair_findings(analyses),
        _pictures(pair, arms.pass_at_k(pool, analyses.curves))[:1],
        [replace(table, name="overview" if key == SUMMARY else "") for table in leading.arms(analyses)],
        [*(t for t in topics if t.pictures or t.tables or t.text), settings_topic([pair], [settings])],
        pair,
        _pictures(pair, questions.grid(pool))[0],
        [*picks.methods(pair.slow), *picks.diversity_by_pair([pair.slow])] if pair.slow else [],
    )


def _pictures(pair: ReportedPair, *charts: Iterable[Chart]) -> list[Picture]:
    subject = {"model": pair.model, "dataset": pair.dataset}
    return [Picture(chart, f"figures/{pair.folder}", subject, pair.mark_names) for chart in chain(*charts)]


def _examples(analyses: PairAnalyses) -> list[tuple[int, str]]:
    """List a question of each class of difficulty that is ever solved, the easiest first, with its class."""
    return [(question, kind) for kind, question in examples(analyses.pool).items() if kind != "impossible"]


def _picking(analyses: PairAnalyses) -> Topic:
    pair, slow = analyses.pair, analyses.pair.slow
    costs = picking.accuracy_against_cost(slow) if slow else ()
    pictures = _pictures(pair, costs, arms.majority(analyses.pool, analyses.majorities))
    return Topic(
        "picks", *PICKING, pictures, [*picks.methods(slow), *picks.methods_by_arm(slow)] if slow else []
    )


def _diversity(analyses: PairAnalyses) -> Topic:
    topic = Topic("diversity", "Diversity", "How varied the answers are, and how reliable")
    if not (slow := analyses.pair.slow):
        return topic
    return replace(
        topic, pictures=_pictures(analyses.pair, picking.diversity(slow)), tables=list(picks.diversity(slow))
    )


def _mixing(analyses: PairAnalyses) -> Topic:
    pool = analyses.pool
    pictures = _pictures(
        analyses.pair,
        mixing.one_against_mix(pool, analyses.base),
        mixing.equal_budget(pool, analyses.comparisons),
        mixing.named_mixes(analyses.mixes),
        mixing.k_against_t(pool, analyses.pair.base_temperature),
        mixing.subsets(pool),
    )
    tables = [*of_pair.comparisons(analyses), *of_pair.named_mixes(analyses), *of_pair.advice(analyses)]
    return Topic(
        "mixing",
        "Does mixing temperatures help?",
        "Several temperatures against one, at equal budget",
        pictures,
        tables,
    )


def _temperatures(analyses: PairAnalyses) -> Topic:
    pool = analyses.pool
    pictures = _pictures(
        analyses.pair,
        arms.average({"Avg@N": analyses.accuracy} if analyses.accuracy else {}),
        list(arms.pass_at_k(pool, analyses.curves))[1:],
        arms.failures(analyses.failure_rates),
        picking.token_budget(analyses.pair.slow) if analyses.pair.slow else (),
    )
    summary = "Accuracy, lost traces and the limit on tokens"
    return Topic(
        "temperatures", "Temperature and length", summary, pictures, list(of_pair.schedules(analyses))
    )


def _questions(analyses: PairAnalyses) -> Topic:
    pool = analyses.pool
    pictures = _pictures(
        analyses.pair,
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
    pool, rules = analyses.pool, analyses.scored_rules
    topic = Topic("voting", "Stopping early", "What it saves, and what it loses")
    if (mark := pool.stopping.mark) and not rules:
        text = f"This run was not drawn in full ({mark.name}), so no other rule can be tried on it."
        return replace(topic, text=" ".join([text, *really_saved(analyses.pair)]))
    pictures = _pictures(
        analyses.pair,
        voting.rule_grid(rules),
        voting.evictions(rules, analyses.by_verifier, analyses.by_entropy, entropy.entropy_marks(pool)),
    )
    return replace(topic, pictures=pictures, tables=list(of_pair.voting(analyses)))
