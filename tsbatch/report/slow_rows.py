"""Finds one pair's rows of the slow tables, for the tables and figures that show them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tsbatch.analysis.passk.curves import MIXED
from tsbatch.analysis.picks.methods import VOTING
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


def method_name(method: str) -> str:
    """Spell a method of picks.csv for a reader."""
    kind, _, signal = method.partition("_")
    if not signal:
        return "two-stage voting" if method == VOTING else method
    return f"{kind} by {_SIGNALS.get(signal, signal)}"
