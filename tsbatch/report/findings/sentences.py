"""Writes the sentences that the findings of a pair, of a run and of a training share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil, floor, log10

from tsbatch.analysis.figure import Contest, Figure
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.report.words import joined, percent, span
from tsbatch.text import counted

TRY_TEMPERATURES = "To learn whether another temperature or a mix does better, sample several temperatures."


def roughly(count: int) -> str:
    """Spell a projected count, rounded up to two digits."""
    unit = 10 ** max(floor(log10(count)) - 1, 0)
    return f"{ceil(count / unit) * unit:,}"


def with_samples(k: int) -> str:
    return "With one sample" if k == 1 else f"With {counted(k, 'sample')}"


def who_is_best(contest: Contest, name: Callable[[str], str] = str) -> str:
    """Name the winner of a contest, or say who leads it and why that makes no winner."""

    def names(figures: Iterable[Figure], word: str = "and") -> str:
        return joined([name(figure.name) for figure in figures], 2, word)

    start, value = with_samples(contest.leader.k), percent(contest.leader.value)
    if not contest.rivals:
        return f"{start}, {name(contest.leader.name)} does best ({value}%), clearly ahead of all others."
    tied = [figure for figure in contest.figures if percent(figure.value) == value]
    doubted = [figure for figure in contest.figures if figure.in_doubt]
    cut_off = [figure for figure in contest.handicapped if figure not in doubted]
    near = [figure for figure in contest.near if figure not in (*tied, *doubted)]
    is_luck = any(contest.gaps[figure].outcome == "worse" for figure in near[:1])
    among = f" once we allow for comparing {len(contest.figures)}" if is_luck else ""
    reasons = {
        f"not clearly above {names(near, 'or')}{among}": near,
        f"the figures of {names(doubted)} are in doubt": doubted,
        f"truncated traces could explain the gap of {names(cut_off)}": cut_off,
    }
    but = ", and ".join(text for text, figures in reasons.items() if figures)
    return (
        f"{start}, none is clearly the best: {names(tied)} "
        f"{'scores' if len(tied) == 1 else 'score'} highest ({value}%){f', but {but}' if but else ''}."
    )


def savings(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a sentence on what early exit saved, or on what `early_exit: settled` would have saved.

    Each of `rows` is a pair's row of `summary`, with the columns of `voting` that it lacks.
    """
    stoppings = [stopping_of(row) for row in rows]
    is_biased = any(stopping.is_biased for stopping in stoppings)
    column = "{}_really_saved" if is_biased else "settled_{}_saved"
    shares = {unit: [row.get(column.format(unit)) for row in rows] for unit in ("samples", "tokens")}
    saved = [f"{span(filter(None, own))}% of the {unit}" for unit, own in shares.items() if any(own)]
    # While sampling, cells stop by the rules alone. So a model as grader leaves some traces uncounted.
    did = "saved up to" if any(row.get("avg_by_rules") is not None for row in rows) else "saved"
    if saved and all(stopping.is_in_full for stopping in stoppings):
        yield f"`early_exit: settled` would have saved {' and '.join(saved)}, and still given every Pass@K."
    elif saved and is_biased:
        yield f"Early exit {did} {' and an estimated '.join(saved)}."
    elif saved:
        yield f"Stopping settled cells {did} {' and an estimated '.join(saved)}. Pass@K is corrected for it."
