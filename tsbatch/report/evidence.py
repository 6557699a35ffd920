"""Writes the sentences that say what a result stands on, and how sure it is.

They are made from rows of the result tables, so that the terminal and the page say the same.
"""

from collections.abc import Iterator, Sequence
from math import ceil, floor, log10
from operator import itemgetter

from tsbatch.analysis.tables.columns import Row
from tsbatch.report.slow_rows import SlowRows
from tsbatch.report.words import arm_name, arm_names, interval, percent, points
from tsbatch.text import counted

NOTICEABLE_TRUNCATION, NOTICEABLE_GAIN = 0.02, 0.005
TWO_INTERVALS = (
    "The 95% interval says what to expect on other questions of the same kind. The rerun interval holds "
    "these very questions fixed, and says how far another seed could move the result."
)
_ON_THESE = {
    "better": "so the mix is better on these questions",
    "worse": "so the mix is worse on these questions",
    "inconclusive": "which still holds 0",
}
_OVERALL = {
    "better": "solves more questions than",
    "worse": "solves fewer questions than",
    "inconclusive": "cannot be told from",
}


def roughly(count: int) -> str:
    """Spell a projected count, rounded up to two digits."""
    unit = 10 ** max(floor(log10(count)) - 1, 0)
    return f"{ceil(count / unit) * unit:,}"


def outcome(of_other_questions: str, of_these: str | None) -> str:
    """Spell what two intervals say together: the first if it decides, and else the rerun interval's word."""
    is_sharper = of_other_questions == "inconclusive" and of_these in ("better", "worse")
    return f"{of_these} on these" if is_sharper else of_other_questions


def on_these_questions(row: Row) -> Iterator[str]:
    """Yield the sentence on the rerun interval, from a row of `summary` that has one."""
    if row["sharp_k"]:
        yield (
            f"On these very {counted(row['equal_budget_questions'], 'question')}, at K = {row['sharp_k']:,}, "
            f"the mix minus the base is {points(row['sharp_delta'])} points (rerun interval "
            f"{interval(row['sharp_ci_low'], row['sharp_ci_high'])}), {_ON_THESE[row['sharp_outcome']]}."
        )


def what_would_decide(row: Row) -> Iterator[str]:
    """Yield a sentence on what would decide each open comparison of a row of `summary`."""
    yield from more_questions(row)
    yield from more_samples(row)


def more_questions(row: Row) -> Iterator[str]:
    """Yield a sentence on the questions that would decide the headline, if that is inconclusive."""
    if row["equal_budget_outcome"] == "inconclusive":
        yield _questions_needed(row["questions_needed"], row["equal_budget_k"])


def more_samples(row: Row) -> Iterator[str]:
    """Yield a sentence on the samples that would decide the rerun interval, if that is inconclusive."""
    if row["samples_needed"]:
        yield (
            f"About {roughly(row['samples_needed'])} samples at each temperature would tell them apart on "
            f"these questions at K = {row['sharp_k']:,}, if the difference seen is the true one."
        )
    elif row["sharp_outcome"] == "inconclusive" and row["early_exit"]:
        yield "Turning early_exit off would narrow the rerun interval, by filling in the settled cells."


def _questions_needed(needed: int | None, k: int) -> str:
    if needed is None:
        return f"At K = {k:,}, mixing changes too little for any number of questions to show it."
    return (
        f"About {roughly(needed)} questions in all would show whether mixing helps at K = {k:,}, if the "
        "difference seen is the true one."
    )


def left_out(row: Row) -> Iterator[str]:
    """Yield a sentence on each kind of arm that a row of `summary` leaves out."""
    if sparse := row["sparse_arms"]:
        yield (
            f"The mix and the curves leave out {arm_names(sparse.split(), 20)}, where more than a tenth of "
            "the questions have no traces."
        )
    if excluded := row["left_out_arms"]:
        yield f"Every figure leaves out {arm_names(excluded.split(), 20)}, as `analysis.temperatures` asks."


def settled_saving(row: Row) -> Iterator[str]:
    """Yield a sentence on what `early_exit: settled` saved, or would have, from a row of `summary`."""
    samples, tokens = row["settled_samples_saved"], row["settled_tokens_saved"]
    if samples is None:
        return
    saving = f"{percent(samples)}% of the samples"
    if tokens is not None:
        saving += f" and {'an estimated ' if row['early_exit'] else ''}{percent(tokens)}% of the tokens"
    if row["early_exit"]:
        yield f"Stopping settled cells saved {saving}. Pass@K is corrected for it, and unbiased."
    elif samples:
        yield f"`early_exit: settled` would have saved {saving}, and still given every Pass@K."
    else:
        yield "`early_exit: settled` would have saved nothing, as no cell settles before its last wave."


def settled_savings(rows: Sequence[Row]) -> Iterator[str]:
    """Yield one sentence on what `early_exit: settled` saved, or would have, over many rows of `summary`."""

    def span(unit: str) -> str:
        shares = [share for row in rows if (share := row[f"settled_{unit}_saved"]) is not None]
        ends = dict.fromkeys(f"{pick(shares):.0%}" for pick in (min, max) if shares)
        return f"{' to '.join(ends)} of the {unit}" if shares else ""

    if any(row["settled_samples_saved"] for row in rows):
        saving = " and ".join(filter(None, map(span, ("samples", "tokens"))))
        if any(row["early_exit"] for row in rows):
            yield f"Keep `early_exit: settled`, which saved {saving}."
        else:
            yield f"`early_exit: settled` would have saved {saving}, and still given every Pass@K."


def headlines(rows: Sequence[Row]) -> list[tuple[Row, Row | None]]:
    """Pick, for each model and mix, the row at the largest K and the last row with a rerun interval.

    `rows` are those of `overall`, or of `equal_budget`, which are picked by data set too.
    """
    groups: dict[tuple[str, str | None, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["model"], row.get("dataset"), row["mix"]), []).append(row)
    return [
        (group[-1], next((row for row in reversed(group) if row["rerun_outcome"]), None))
        for group in groups.values()
    ]


def overall_verdicts(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the verdict on each model and mix over all of its data sets, from the rows of `overall`."""
    for row, sharp in headlines(rows):
        mix = "the mix" if row["mix"] == "mixed" else f"the mix {row['mix']}"
        text = (
            f"Over all {counted(row['questions'], 'question')} of {row['model']} ({row['datasets']}), at K = "
            f"{row['k']:,}, {mix} {_OVERALL[row['outcome']]} the base temperature: {points(row['delta'])} "
            f"points (95% interval {interval(row['ci_low'], row['ci_high'])})."
        )
        if row["outcome"] == "inconclusive":
            text += f" {_questions_needed(row['questions_needed'], row['k'])}"
        if sharp:
            text += (
                f" On these very questions, at K = {sharp['k']:,}, it is {points(sharp['delta'])} points "
                f"(rerun interval {interval(sharp['rerun_ci_low'], sharp['rerun_ci_high'])}), "
                f"{_ON_THESE[sharp['rerun_outcome']]}."
            )
            if needed := sharp["samples_needed"]:
                text += f" About {roughly(needed)} samples at each temperature would decide that."
        yield text + (" Some of these results are partial." if row["partial"] else "")


def cost_of_the_limit(found: SlowRows) -> Iterator[str]:
    """Yield a sentence if the limit on tokens cost accuracy at the base temperature.

    It did if it truncated traces, and if accuracy was still rising as traces came near it.
    """
    rows = found.token_budget.get(found.base)
    if not rows or (last := rows[-1])["truncated"] < NOTICEABLE_TRUNCATION:
        return
    before = max(
        (row for row in rows if 2 * row["max_tokens"] <= last["max_tokens"]),
        key=itemgetter("max_tokens"),
        default=rows[0],
    )
    if (gain := last["pass_at_1"] - before["pass_at_1"]) >= NOTICEABLE_GAIN:
        yield (
            f"The limit of {last['max_tokens']:,} tokens cost accuracy: at {arm_name(found.base)} it "
            f"truncated {percent(last['truncated'])}% of the traces, and Pass@1 was still rising, by "
            f"{percent(gain)} points from {before['max_tokens']:,} tokens to {percent(last['pass_at_1'])}%. "
            f"With no limit it could reach at most {percent(min(1, last['pass_at_1'] + last['truncated']))}%."
        )
