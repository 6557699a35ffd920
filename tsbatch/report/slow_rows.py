"""Finds one pair's rows of the slow tables, for the tables and figures that show them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import MAJORITY, VOTING
from tsbatch.analysis.tables.columns import Row, stopping_of
from tsbatch.analysis.tables.slow import SLOW_TABLES
from tsbatch.arms import label_of
from tsbatch.text import counted

_SIGNALS = {"entropy": "low entropy", "tokens": "few tokens"}


@dataclass(frozen=True)
class SlowRows:
    """These are a pair's rows of the slow tables, by the label of the arm or mix.

    All stand on the same questions. They are empty until the report's job has run, and under `vote`
    and `verifier`.
    """

    model: str
    dataset: str
    picks: dict[str, list[Row]]
    scorers: dict[str, list[Row]]
    diversity: dict[str, list[Row]]
    token_budget: dict[str, list[Row]]
    base: str
    """The base temperature, or else the first arm."""
    is_one_temperature: bool
    """The mix is the base again, and is not shown beside it."""
    marks: Sequence[str] = ()
    """The names of the pair's marks."""

    @classmethod
    def of(cls, tables: Mapping[str, Sequence[Row]], summary: Row, marks: Sequence[str] = ()) -> "SlowRows":
        """Select the rows of the pair that has this row of `summary`."""
        names = summary["model"], summary["dataset"]
        found: dict[str, dict[str, list[Row]]] = {name: {} for name in SLOW_TABLES}
        for name, by_label in found.items():
            for row in tables.get(f"shared_{name}", ()):
                if (row["model"], row["dataset"]) == names:
                    by_label.setdefault(row["temperature"], []).append(row)
        base = None if summary["base_temperature"] is None else label_of(summary["base_temperature"])
        base = base if base in found["diversity"] else next(iter(found["diversity"]), "")
        picks, scorers, diversity, token_budget = found.values()
        is_one_temperature = summary["mixed_temperatures"] == base
        return cls(*names, picks, scorers, diversity, token_budget, base, is_one_temperature, marks)

    def shown(self, by_label: dict[str, list[Row]]) -> dict[str, list[Row]]:
        """Leave out a mix of one temperature."""
        return {
            label: rows for label, rows in by_label.items() if label != MIXED or not self.is_one_temperature
        }

    @property
    def standing_on(self) -> str:
        """Say which questions and traces the rows stand on."""
        row = self.diversity[self.base][0]
        part = stopping_of(row).fair_part
        return f"on {counted(row['questions'], 'question')}" + (f", from {part}" if part else "")

    @property
    def scorer_names(self) -> list[str]:
        return [row["scorer"] for row in self.scorers.get(self.base, ())]


def shared_k(groups: Sequence[Sequence[Row]]) -> int:
    """Return the largest K that each group of rows has. A group with only K = 1, as at T = 0, has no say."""
    ks = [{row["k"] for row in rows} for rows in groups]
    return max(set.intersection(*([each for each in ks if len(each) > 1] or ks)))


def at_k(rows: Sequence[Row], k: int) -> dict[str, Row]:
    """Return the picks of one arm or mix at K, by method. Two-stage voting has no K of its own."""
    return {row["method"]: row for row in rows if row["k"] == k and row["method"] != VOTING}


def at_base(pairs: Sequence[SlowRows]) -> Iterator[tuple[SlowRows, dict[str, Row]]]:
    """Yield each pair with its picks at the base, at the largest K that its data set's pairs share."""
    pairs = [found for found in pairs if found.base in found.picks]
    for found in pairs:
        k = shared_k([each.picks[each.base] for each in pairs if each.dataset == found.dataset])
        if k > 1 and (by_method := at_k(found.picks[found.base], k)):
            yield found, by_method


def better_than_majority(rows: Iterable[Row], majority: Row | None) -> Row | None:
    """Find the most accurate of `rows` that clearly beats the majority. Without a majority, any does.

    One that costs more than every majority has no paired gain, so its own interval must lie above.
    """

    def beats(row: Row, accuracy: float) -> bool:
        lead = row["ci_low"] - accuracy if row["delta"] is None else row["delta_ci_low"]
        return row["method"] != MAJORITY and lead > 0 and row["accuracy"] > accuracy

    better = (row for row in rows if not majority or beats(row, majority["accuracy"]))
    return max(better, key=lambda row: row["accuracy"], default=None)


def method_name(method: str) -> str:
    """Spell a method of picks.csv for a reader."""
    kind, _, signal = method.partition("_")
    if not signal:
        return "two-stage voting" if method == VOTING else method
    return f"{kind} by {_SIGNALS.get(signal, signal)}"
