"""Says what picking one answer gains where answers cannot be checked, and what that costs."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import ADAPTIVE, MAJORITY, VOTING
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.report.findings.sentences import span
from tsbatch.report.slow_rows import SlowRows, method_name, shared_k
from tsbatch.report.words import arm_name, joined, number, percent, points


def _at(rows: Sequence[Row], k: int) -> dict[str, Row]:
    return {row["method"]: row for row in rows if row["k"] == k}


def _better(rows: Sequence[Row], k: int, majority: Row | None) -> Row | None:
    """Find the most accurate method at K that clearly beats the majority. Without one, any method counts."""

    def beats(row: Row, majority: Row) -> bool:
        lead = row["ci_low"] - majority["accuracy"] if row["delta"] is None else row["delta_ci_low"]
        return lead > 0 and row["accuracy"] > majority["accuracy"]

    others = [row for row in rows if row["k"] == k and row["method"] not in (MAJORITY, VOTING)]
    return max(
        (row for row in others if not majority or beats(row, majority)),
        key=itemgetter("accuracy"),
        default=None,
    )


def of_pair(found: SlowRows) -> Iterator[str]:
    """Yield a sentence on the majority, or on a method that clearly beats it, from their table's rows."""
    shown = [rows for label, rows in found.shown(found.picks).items() if label in (found.base, MIXED)]
    if found.base not in found.picks or (k := shared_k(shown)) == 1:
        return
    rows = found.picks[found.base]
    majority = _at(rows, k).get(MAJORITY)
    if not (chosen := _better([row for own in shown for row in own], k, majority) or majority):
        return
    source = "from the mix" if chosen["temperature"] == MIXED else f"at {arm_name(chosen['temperature'])}"
    method = "the majority" if chosen is majority else method_name(chosen["method"])
    text = f"If you cannot check answers, {method} of {k:,} samples"
    text += f" {source}" if len(found.shown(found.picks)) > 1 else ""
    text += f" gets {percent(chosen['accuracy'])}% right"
    if majority and chosen is not majority:
        text += f", clearly more than the majority ({percent(majority['accuracy'])}%)"
    else:
        gain = points(chosen["accuracy"] - rows[0]["accuracy"])
        text += f": {gain} points over one sample, at {k:,} times the cost"
    part = stopping_of(chosen).fair_part
    yield f"{text}{f' (from {part})' if part else ''}."


def of_run(pairs: Sequence[SlowRows]) -> Iterator[str]:
    """Yield a sentence on what the majority gains and costs over several pairs, from their table's rows."""
    pairs = [found for found in pairs if found.base in found.picks]
    gains, ks, savings, better = [], [], [], {}
    for found in pairs:
        rows = found.picks[found.base]
        k = shared_k([each.picks[each.base] for each in pairs if each.dataset == found.dataset])
        if k > 1 and (majority := _at(rows, k).get(MAJORITY)) and not majority["in_doubt"]:
            cost = "tokens" if majority["tokens"] else "samples"
            gains.append(majority["accuracy"] - rows[0]["accuracy"])
            savings.append(1 - _at(rows, k)[ADAPTIVE][cost] / majority[cost])
            ks.append(k)
            if row := _better(rows, k, majority):
                better[found.model] = method_name(row["method"])
    if gains:
        text = (
            f"If you cannot check answers, the majority of {span(ks, number)} samples changes the share that "
            f"is right by {span(gains, points)} points, at {span(ks, number)} times the cost of one."
        )
        if better:
            methods = joined(list(dict.fromkeys(better.values())), 2)
            text += f" For {joined(list(better), 2)}, {methods} does clearly better."
        elif max(savings) > 0:
            text += f" Adaptive voting saves {span(savings)}% of that cost."
        yield text
