"""Spells numbers and names for sentences, tables and figures."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tsbatch.analysis.checkpoints import Training
from tsbatch.analysis.intervals import Difference
from tsbatch.analysis.ranking import Entrant
from tsbatch.arms import temperature_of
from tsbatch.marks import IN_DOUBT
from tsbatch.text import counted

NONE = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"
TWO_INTERVALS = (
    "The 95% interval says what to expect on other questions of the same kind. The rerun interval holds "
    "these very questions fixed, and says how far another seed could move the result."
)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def number(value: float | None, spec: str = ",.0f") -> str:
    """Spell a number with a true minus sign. A zero gets no sign, and None or NaN becomes a dash."""
    if value is None or value != value:
        return NONE
    text = format(value, spec)
    return text.replace("-", MINUS) if text.strip("+-0.") else text.lstrip("+-")


def percent(share: float | None) -> str:
    """Spell a share in per cent, without the sign %, which a table has in its heading."""
    return number(None if share is None else 100 * share, ".1f")


def points(share: float | None) -> str:
    """Spell a difference of shares in percentage points, with its sign."""
    return number(None if share is None else 100 * share, "+.1f")


def interval(low: float | None, high: float | None) -> str:
    """Spell an interval in percentage points, or a dash if there is none."""
    return NONE if low is None else f"{points(low)} to {points(high)}"


def against(ours: str, theirs: str, difference: Difference) -> str:
    """Spell two sides and their difference, as the end of a sentence."""
    ends = interval(difference.low, difference.high)
    return f"{ours}, against {theirs} ({points(difference.delta)} points, 95% interval {ends})."


def span(values: Iterable[float], spell: Callable[[float], str] = percent) -> str:
    """Spell the least and the greatest of some values, or only one if they read the same."""
    values = sorted(values)
    return " to ".join(dict.fromkeys([spell(values[0]), spell(values[-1])]))


def gain(difference: Difference) -> str:
    """Spell a difference with its interval, for a sentence."""
    return f"{points(difference.delta)} points (95% interval {interval(difference.low, difference.high)})"


def outcome(of_other_questions: str, of_these: str | None, is_in_doubt: bool) -> str:
    """Spell what two intervals say together: the first if it decides, and else the rerun interval's word."""
    is_sharper = of_other_questions == "inconclusive" and of_these in ("better", "worse")
    return IN_DOUBT if is_in_doubt else f"{of_these} on these" if is_sharper else of_other_questions


def for_run(text: str, run: Path) -> str:
    """Put a run's folder into the commands of a text, such as `tsbatch verify RUN`, so that they run."""
    return re.sub(r"(`tsbatch \w+)( RUN\b|(?=`))", lambda found: f"{found[1]} {shlex.quote(str(run))}", text)


def p_value(p: float | None) -> str:
    """Spell a p-value to three decimals, or as `<0.001`."""
    return "<0.001" if p is not None and p < 0.001 else number(p, ".3f")


def arm_name(label: str) -> str:
    """Name a temperature as `T = 0.6`. A schedule and the mix keep their labels."""
    return label if temperature_of(label) is None else f"T = {label}"


def joined(names: Sequence[str], most: int = 8, word: str = "and") -> str:
    """List names for a sentence, as in `a, b and c`. Past `most`, two or more are only counted."""
    *first, last = (
        (names or [""]) if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    )
    return f"{', '.join(first)} {word} {last}" if first else last


def arm_names(labels: Sequence[str], most: int = 8) -> str:
    """List arms for a sentence, as in `T = 0.6, 0.9 and 1.2`."""
    if all(temperature_of(label) is not None for label in labels):
        return f"T = {joined(labels, most)}"
    return joined([arm_name(label) for label in labels], most)


def on_data(*datasets: str) -> str:
    """Say on which data sets, as words to append, such as ` on aime25`.

    A data set from a file `questions.jsonl` is named `questions`, which would tell a reader nothing.
    """
    if len(datasets) > 1:
        return f" on {counted(len(datasets), 'data set')}"
    return "" if datasets[0] == "questions" else f" on {datasets[0]}"


def one_line(text: str) -> str:
    """Replace line breaks and control characters with spaces."""
    return _UNPRINTABLE.sub(" ", text)


def shortened(text: str, length: int) -> str:
    """Shorten a name to one line of `length` characters.

    It is cut in the middle, as checkpoints and question ids differ at their ends.
    """
    text = one_line(text)
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-(length // 2) :]}"


def about_training(training: Training) -> str:
    """Say at which arms and on how many questions a training is shown."""
    arms = dict.fromkeys(each.arm for each in training.everyone)
    return f"at {arm_names(list(arms), 3)}, on {counted(len(training.reference.question_ids), 'question')}"


def marks_among(entrants: Iterable[Entrant]) -> list[str]:
    """List the marks of a figure that shows several models. A doubt names those that it is about."""
    models: dict[str, dict[str, None]] = {}
    for entrant in entrants:
        for mark in entrant.marks:
            models.setdefault(mark, {})[entrant.model] = None
    return [f"{mark} ({joined(list(who), 2)})" if IN_DOUBT in mark else mark for mark, who in models.items()]
