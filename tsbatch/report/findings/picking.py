"""Says what picking one answer gains where answers cannot be checked, and what that costs."""

from collections.abc import Iterator, Sequence

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import MAJORITY
from tsbatch.analysis.tables.columns import stopping_of
from tsbatch.report.slow_rows import SlowRows, at_base, at_k, better_than_majority, method_name, shared_k
from tsbatch.report.words import arm_name, joined, number, percent, points, span


def of_pair(found: SlowRows) -> Iterator[str]:
    """Yield a sentence on the majority, or on a method that clearly beats it, from their table's rows."""
    shown = [rows for label, rows in found.shown(found.picks).items() if label in (found.base, MIXED)]
    if found.base not in found.picks or (k := shared_k(shown)) == 1:
        return
    majority = at_k(found.picks[found.base], k).get(MAJORITY)
    better = better_than_majority([row for rows in shown for row in at_k(rows, k).values()], majority)
    if not (chosen := better or majority):
        return
    method = method_name(better["method"]) if better else "the majority"
    source = " of the mix" if chosen["temperature"] == MIXED else f" at {arm_name(chosen['temperature'])}"
    source = source if len(found.shown(found.picks)) > 1 else ""
    text = (
        f"If you cannot check answers, {method} of {k:,} samples{source} gets {percent(chosen['accuracy'])}%"
    )
    if better and majority:
        text += f" right, clearly more than the majority ({percent(majority['accuracy'])}%)"
    else:
        gain = chosen["accuracy"] - found.picks[found.base][0]["accuracy"]
        text += f" right: {points(gain)} points over one sample, at {k:,} times the cost"
    part = stopping_of(chosen).fair_part
    yield f"{text} (from {part})." if part else f"{text}."


def of_run(pairs: Sequence[SlowRows]) -> Iterator[str]:
    """Yield a sentence on what the majority gains and costs over several pairs, from their table's rows."""
    gains, ks, better, doubted = [], [], {}, 0
    for found, by_method in at_base(pairs):
        if (majority := by_method.get(MAJORITY)) and majority["in_doubt"]:
            doubted += 1
        elif majority:
            gains.append(majority["accuracy"] - found.picks[found.base][0]["accuracy"])
            ks.append(majority["k"])
            if row := better_than_majority(by_method.values(), majority):
                better[found.model] = method_name(row["method"])
    if gains:
        k, methods = span(ks, number), joined(list(dict.fromkeys(better.values())), 2)
        text = f"If you cannot check answers, the majority of {k} samples gains {span(gains, points)} points"
        more = f" For {joined(list(better), 2)}, {methods} does clearly better." if better else ""
        rest = f", leaving out the {doubted} in doubt" if doubted else ""
        yield f"{text} over one sample, at {k} times the cost{rest}.{more}"


def by_scorers(pairs: Sequence[SlowRows]) -> Iterator[str]:
    """Yield a sentence on each scorer's best of K, which a user waits for whether or not it wins."""
    shares: dict[str, list[float]] = {}
    ks = []
    for found, by_method in at_base(pairs):
        for name in found.scorer_names:
            if (best := by_method.get(f"best_{name}")) and not best["in_doubt"]:
                shares.setdefault(name, []).append(best["accuracy"])
                ks.append(best["k"])
    if shares:
        each = joined([f"{span(own)}% right with the scorer '{name}'" for name, own in shares.items()], 4)
        yield f"Picking the best-scored of {span(ks, number)} samples at the base temperature gets {each}."
