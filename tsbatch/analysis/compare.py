"""Compares two models or checkpoints, question by question, on the ids that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tsbatch.analysis.footing import Footing, footing, shared_footings
from tsbatch.analysis.intervals import LEVEL, Difference, Outcome, holm, paired_difference, pooled_difference
from tsbatch.analysis.passk.cells import Cells, Indices, cells_of
from tsbatch.analysis.passk.curves import MIXED, Curve, curves_together
from tsbatch.analysis.passk.estimators import k_grid
from tsbatch.analysis.passk.rerun import differences_by_k
from tsbatch.analysis.ranking import Ranking
from tsbatch.analysis.selection import base_arm, common_questions, mixed_arms, only_questions, plain_arms
from tsbatch.analysis.tables.summary import pass_all
from tsbatch.pool import Pool

ALL_DATASETS = "all data sets"


class Paired(NamedTuple):
    """This holds two sides' Pass@K at one K on the same questions, and their difference."""

    k: int
    ours: float
    theirs: float
    difference: Difference


def paired_by_k(cells: Cells, ours: Indices, theirs: Indices, found: Footing | None = None) -> list[Paired]:
    """Compare K samples split over the arms `ours` with K split over `theirs`, at K = 1, 2, 4, ...

    The last K is that of their footing, unless one is given, and all stand on its questions. The list is
    empty if they have none.
    """
    found = found or footing(cells.at(ours).reach, cells.at(theirs).reach)
    if not found:
        return []
    cells, ks = cells.of(found.questions), k_grid(found.k)
    first, second = cells.at(ours).pass_at_k(ks), cells.at(theirs).pass_at_k(ks)
    differences = differences_by_k(cells, ours, theirs, ks, first - second)
    return list(
        map(Paired, ks.tolist(), first.mean(axis=0).tolist(), second.mean(axis=0).tolist(), differences)
    )


@dataclass(frozen=True)
class Comparison:
    """A comparison sets a model against a reference, by one metric on one data set."""

    model: str
    reference: str
    dataset: str
    metric: str
    """`avg` (Avg@N) and `pass_at_k` at each side's base, `mixed` (Pass@K), or `pass_all`."""
    temperature: str
    reference_temperature: str
    """A label, `mixed` or `all`. It is `several` where the parts of a side have different ones."""
    k: float
    reference_k: float
    """Samples for each question. They are equal except in `pass_all`, where each is a mean."""
    value: float
    reference_value: float
    difference: Difference
    """Model minus reference. Its interval and outcome are not corrected for other comparisons."""
    p_holm: float
    """Equal to `difference.p` until `corrected` has seen the whole family."""
    partial: bool
    by_k: Mapping[int, Paired] = field(default_factory=dict)
    """The same comparison at K = 1, 2, 4, ... up to `k`. It is empty for `pass_all`."""

    @property
    def sharpest(self) -> Paired | None:
        """Return the comparison at the largest K that has a rerun interval, if any has."""
        given = [paired for paired in self.by_k.values() if paired.difference.rerun_error is not None]
        return given[-1] if given else None

    @property
    def outcome(self) -> Outcome:
        """Return the difference's outcome, or `inconclusive` if it does not survive Holm's correction."""
        return self.difference.outcome if self.p_holm < LEVEL else "inconclusive"


def corrected(family: Sequence[Comparison]) -> list[Comparison]:
    """Apply Holm's correction. Pass all comparisons that are shown together, of every model and data set."""
    adjusted = holm(np.array([comparison.difference.p for comparison in family]))
    return [replace(comparison, p_holm=float(p)) for comparison, p in zip(family, adjusted, strict=True)]


def on_common_questions(pool: Pool, reference: Pool) -> tuple[Pool, Pool]:
    """Cut both pools to the questions for which both hold traces, so that their curves can share a figure."""
    ours, theirs = common_questions(pool, reference)
    held = pool.n[ours].any(axis=1) & reference.n[theirs].any(axis=1)
    return only_questions(pool, ours[held]), only_questions(reference, theirs[held])


def compare(
    pool: Pool,
    reference: Pool,
    base_temperature: float | None = None,
    reference_temperature: float | None = None,
    ranking: Ranking | None = None,
) -> list[Comparison]:
    """Compare by each metric that both pools can give, each on its footing.

    Pass the result to `corrected` before showing it. The bases are compared on the questions of a `ranking`
    that holds both models, and without one on those of a ranking of these two.

    Each side has its own base temperature. `mixed` is there if either side has several temperatures above 0.
    If early exit has biased a pool, only `pass_all` can be, and only if a verifier stopped the questions.
    """
    sides = on_common_questions(pool, reference)
    base, reference_base = base_arm(sides[0], base_temperature), base_arm(sides[1], reference_temperature)
    if base is None or reference_base is None:
        return []
    cells, offset = Cells.side_by_side([cells_of(side) for side in sides]), len(pool.arms)
    pairing = _Pairing(pool.model, reference.model, pool.dataset, pool.partial or reference.partial)
    bases = [base], [offset + reference_base]
    if ranking:
        ids, reach = set(ranking.entrants[0].question_ids), min(ranking.curves[s.model].k for s in sides)
        ranked = [Footing(np.flatnonzero([each in ids for each in sides[0].question_ids]), reach)]
    else:
        ranked = shared_footings(*(cells.at(arm).reach for arm in bases))
    by_k = paired_by_k(cells, *bases, min(ranked, key=lambda each: each.k, default=None))
    found = pairing.at_bases((pool.arms[base], reference.arms[reference_base]), by_k)
    ours, theirs = (mixed_arms(side) for side in sides)
    if max(len(ours), len(theirs)) > 1 and (by_k := paired_by_k(cells, ours, offset + theirs)):
        found.append(pairing.by(MIXED, (_label(pool, ours), _label(reference, theirs)), by_k))
    if solved := _solved(*sides):
        first, second = (flags.astype(float) for flags in solved)
        paired = Paired(0, float(first.mean()), float(second.mean()), paired_difference(first - second))
        k, reference_k = (float(side.full_sizes[:, plain_arms(side)].sum(axis=1).mean()) for side in sides)
        found.append(
            replace(pairing.by("pass_all", ("all", "all"), [paired]), k=k, reference_k=reference_k, by_k={})
        )
    return found


def _label(pool: Pool, arms: np.ndarray) -> str:
    return pool.arms[arms[0]] if len(arms) == 1 else MIXED


def _common_label(labels: Sequence[str]) -> str:
    return labels[0] if len(set(labels)) == 1 else "several"


class _Pairing(NamedTuple):
    """A pairing says who is compared with whom, and makes their comparisons."""

    model: str
    reference: str
    dataset: str
    partial: bool

    def by(self, metric: str, labels: tuple[str, str], by_k: Sequence[Paired]) -> Comparison:
        """Make the comparison at the last K of `by_k`."""
        last = by_k[-1]
        return Comparison(
            model=self.model,
            reference=self.reference,
            dataset=self.dataset,
            metric=metric,
            temperature=labels[0],
            reference_temperature=labels[1],
            k=last.k,
            reference_k=last.k,
            value=last.ours,
            reference_value=last.theirs,
            difference=last.difference,
            p_holm=last.difference.p,
            partial=self.partial,
            by_k={paired.k: paired for paired in by_k},
        )

    def at_bases(self, labels: tuple[str, str], by_k: Sequence[Paired]) -> list[Comparison]:
        """Make the comparisons by Avg@N and by Pass@K, as far as `by_k` reaches."""
        wanted = [("avg", by_k[:1]), ("pass_at_k", by_k)][: len(by_k)]
        return [self.by(metric, labels, part) for metric, part in wanted]


@dataclass(frozen=True)
class ModelMix:
    """A model mix splits K samples evenly over the base cells of several models."""

    name: str
    """The models' names, joined by `+`."""
    comparisons: list[Comparison]
    """The mix against the reference's base temperature, by Avg@N and by Pass@K."""
    curves: dict[str, Curve]
    """Pass@K of each model, of the reference and of the mix, by name, all on the same questions."""


def mix_of_models(
    members: Sequence[tuple[Pool, float | None]], reference: tuple[Pool, float | None]
) -> ModelMix:
    """Set the even mix of some models against a reference, which may be one of them, at equal budget.

    Each comes with its base temperature, and no two have one name.
    """
    models = {pool.model: (pool, base) for pool, base in (*members, reference)}
    names, name = list(models), " + ".join(pool.model for pool, _ in members)
    ids = [{question: i for i, question in enumerate(pool.question_ids)} for pool, _ in models.values()]
    shared = [question for question in ids[0] if all(question in index for index in ids)]
    parts, labels = [], []
    for (pool, temperature), index in zip(models.values(), ids, strict=True):
        if (base := base_arm(pool, temperature)) is None or not shared:
            return ModelMix(name, [], {})
        parts.append(cells_of(pool).at([base]).of([index[question] for question in shared]))
        labels.append(pool.arms[base])
    cells, ours, theirs = Cells.side_by_side(parts), np.arange(len(members)), names.index(reference[0].model)
    partial = any(pool.partial for pool, _ in models.values())
    pairing = _Pairing(name, names[theirs], reference[0].dataset, partial)
    sides = _common_label(labels[: len(members)]), labels[theirs]
    wanted = {model: np.array([arm]) for arm, model in enumerate(names)} | {name: ours}
    return ModelMix(
        name, pairing.at_bases(sides, paired_by_k(cells, ours, [theirs])), curves_together(cells, wanted)
    )


def over_datasets(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Pool each model's comparisons by one metric over its data sets, at the largest K that all of them have.

    Every question counts once. A model with one data set gets none, nor does `pass_all`, whose budgets
    differ.
    """
    groups: dict[tuple[str, str, str], list[Comparison]] = {}
    for comparison in comparisons:
        if comparison.by_k:
            groups.setdefault((comparison.model, comparison.reference, comparison.metric), []).append(
                comparison
            )
    found = []
    for (model, reference, metric), parts in groups.items():
        if len(parts) > 1:
            ks = [k for k in parts[0].by_k if all(k in part.by_k for part in parts)]
            pairing = _Pairing(model, reference, ALL_DATASETS, any(part.partial for part in parts))
            ours = _common_label([part.temperature for part in parts])
            theirs = _common_label([part.reference_temperature for part in parts])
            found.append(
                pairing.by(metric, (ours, theirs), [_pooled([p.by_k[k] for p in parts]) for k in ks])
            )
    return found


def _pooled(parts: Sequence[Paired]) -> Paired:
    difference = pooled_difference([part.difference.moments for part in parts])
    ours = sum(part.ours * part.difference.questions for part in parts) / difference.questions
    return Paired(parts[0].k, ours, ours - difference.delta, difference)


@dataclass(frozen=True)
class Overlap:
    """An overlap sorts question ids by which side has a correct trace at any temperature."""

    both: list[str]
    only_model: list[str]
    only_reference: list[str]
    neither: list[str]


def overlap(pool: Pool, reference: Pool) -> Overlap | None:
    """Sort the shared questions by who solves them.

    It is None if there is none, or if early exit hides a Pass@All.
    """
    sides = on_common_questions(pool, reference)
    solved = _solved(*sides)
    if solved is None:
        return None
    ours, theirs = solved
    groups = ours & theirs, ours & ~theirs, ~ours & theirs, ~ours & ~theirs
    return Overlap(
        *(
            [sides[0].question_ids[question] for question in np.flatnonzero(group).tolist()]
            for group in groups
        )
    )


def _solved(*pools: Pool) -> list[np.ndarray] | None:
    """Return each pool's solved questions as bool [question], or None if a pool has no Pass@All."""
    if any(pass_all(pool, pool.c, np.arange(len(pool.question_ids))) is None for pool in pools):
        return None
    return [pool.c[:, plain_arms(pool)].sum(axis=1) > 0 for pool in pools]
