"""Names the scorers that have not finished, and the traces that they left without a score."""

from collections.abc import Iterator

import numpy as np

from tsbatch.analysis.suspects import Suspect
from tsbatch.fields import cost_column, score_column
from tsbatch.pool import Pool
from tsbatch.state.pair import PairState
from tsbatch.text import counted
from tsbatch.traces.picking import sample_indices

_MOST_NAMED = 3


def scorer_suspects(pair_state: PairState, pool: Pool) -> Iterator[Suspect]:
    """Yield a suspect for each column of scores that is left out of the pool, or that has holes."""

    def suspect(kind: str, found: str, fix: str) -> Suspect:
        return Suspect(pool.model, pool.dataset, kind, "warning", found, fix)

    for name in pair_state.scorers:
        if score_column(name) not in pool.scores:
            fix = "Run `tsbatch score RUN`."
            if pair_state.absent:
                fix = "It needs the text of absent traces. Put samples/ back, and run `tsbatch score RUN`."
            yield suspect("unscored", f"The scorer {name} has not finished, so the picks leave it out.", fix)
    for column in pool.scores:
        is_missing = np.isnan(pool.signal(column)) & (pool.verdict >= 0)
        lengths = pool.signal(cost_column(column))
        is_too_long = is_missing & (lengths > 0)
        if is_too_long.any():
            name = column.removeprefix(score_column(""))
            yield suspect(
                "too_long_to_score",
                f"The scorer {name} cannot read {_named(pair_state, pool, is_too_long)}, as they have up to "
                f"{lengths[is_too_long].max():,.0f} tokens. They are not cut, and rank last in its picks.",
                f"If its model can read so many, raise scorers.{name}.max_tokens.",
            )
        if (is_missing := is_missing & ~is_too_long).any():
            yield suspect(
                "unscored",
                f"The column {column} has no value for {_named(pair_state, pool, is_missing)}. They rank "
                "last in its picks.",
                "An export shows them all, with an empty cell in that column.",
            )


def _named(pair_state: PairState, pool: Pool, flags: np.ndarray) -> str:
    """Count the flagged traces, and name the first few."""
    flat = np.flatnonzero(flags)
    places = list(
        zip(*(each.tolist() for each in np.unravel_index(flat[:_MOST_NAMED], flags.shape)), strict=True)
    )
    names = [
        f"question {pool.question_ids[question]} at T = {pool.arms[arm]}, sample {sample}"
        for (question, arm, _), (_, sample) in zip(places, _identities(pair_state, pool, places), strict=True)
    ]
    more = "; ..." if len(flat) > _MOST_NAMED else ""
    return f"{len(flat):,} of {counted(pool.n.sum(), 'trace')} ({'; '.join(names)}{more})"


def _identities(pair_state: PairState, pool: Pool, places: list[tuple[int, ...]]) -> list[tuple[int, int]]:
    """Find the identities at places of a pool, which may have fewer arms than its pair."""
    return sample_indices(
        pair_state, [(q, pair_state.arms.index(pool.arms[arm]), at) for q, arm, at in places]
    )
