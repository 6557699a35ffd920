"""Reads from an export how its traces were drawn, and says which traces can be pooled in one import.

Without that, an imported copy would give Pass@K from traces that were not drawn for it.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tsbatch.config.pairs import Pair
from tsbatch.errors import InputError
from tsbatch.formats import Row
from tsbatch.stopping import STOPPINGS, Settled, common_stopping
from tsbatch.store.manifest import Drawing

DRAWING_COLUMNS: dict[str, type] = {
    "partial": bool,
    "early_exit": str,
    "planned_samples": int,
    "wave_rounds": int,
    "settled_after": int,
    "left_out": str,
    "settings": str,
}
QUESTION_DIGEST = "question_digest"
"""The column by which an import knows that an id still stands for the same question."""
UNKNOWN = Drawing()
"""The drawing of rows that do not say."""
_APART = "Import these under another --model, or into a new --run-dir."


class Lot(NamedTuple):
    """A lot is the traces of one arm that one file brings, or that the run has already."""

    place: str
    drawing: Drawing
    traces: int


def text_digest(text: str) -> str:
    """Return a short digest of a question's text. Its letter keeps a spreadsheet from reading a number."""
    return f"q{zlib.crc32(' '.join(text.split()).encode(errors='replace')):08x}"


def drawing_in(row: Row) -> Drawing:
    """Read the drawing in a row of an export."""
    rule, settings = (row.id("early_exit") or "").lower() or None, row.text("settings") or None
    names = ("wave_rounds", "settled_after") if rule == Settled.name else ()
    numbers = {name: row.integer(name) for name in names}
    planned = row.integer("planned_samples")
    counts = [planned, *numbers.values()] if rule or planned is not None else []
    if rule not in STOPPINGS or not all(0 < (n or 0) < 2**31 for n in counts) or not _is_object(settings):
        raise row.error(
            f"the columns {', '.join(DRAWING_COLUMNS)} are not as an export writes them. Export again."
        )
    return Drawing(
        partial=(row.id("partial") or "").lower() not in ("", "false", "0"),
        early_exit=rule,
        planned_samples=planned,
        left_out=row.id("left_out"),
        settings=settings,
        **numbers,
    )


def _is_object(settings: str | None) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(settings or "{}"), dict)
    return False


def check_poolable(pair: Pair, arms: Mapping[str, Sequence[Lot]]) -> None:
    """Raise InputError if a pair's lots, by arm, were drawn with other settings or by other rules."""
    lots = [lot for of_arm in arms.values() for lot in of_arm]
    for group, ignored in [(lots, {"arm"}), *((of_arm, set()) for of_arm in arms.values())]:
        places = {lot.drawing.settings: lot.place for lot in reversed(group) if lot.drawing.settings}
        known = [(place, json.loads(settings)) for settings, place in reversed(places.items())]
        for place, settings in known[1:]:
            first_place, first = known[0]
            for name in sorted((settings.keys() | first.keys()) - ignored):
                if settings.get(name) != first.get(name):
                    raise InputError(
                        f"{place}: {name} is {_shown(settings, name)}, but the traces of {pair} in "
                        f"{first_place} were sampled with {_shown(first, name)}. The two cannot be pooled. "
                        f"{_APART}"
                    )
    if len({lot.drawing.rule for lot in lots if lot.drawing.early_exit}) > 1:
        raise InputError(f"The traces of {pair} stopped early by different rules. {_APART}")


def _shown(settings: Mapping[str, object], name: str) -> str:
    return json.dumps(settings[name], ensure_ascii=False)[:200] if name in settings else "the default"


def pooled_drawing(pair: Pair, arm: str, lots: Sequence[Lot], traces: int, renumbered: bool) -> Drawing:
    """Return the drawing of an arm that holds so many `traces`, once all its lots are in.

    Raises InputError if the sample indices of some lot matter, and others have been put among them.
    """
    drawings = [lot.drawing for lot in lots]
    stopped = [lot for lot in lots if lot.drawing.stopping.is_in_order and not lot.drawing.is_plain]
    if stopped and renumbered:
        raise InputError(
            f"{stopped[0].place}: the traces of {pair} at {arm} are of a partial or early-exit run, so their "
            "sample indices matter. Leave out --renumber, and give each run a --model of its own. To pool "
            "two runs, finish both with `early_exit` off."
        )
    # A later export of a run holds all that an earlier one did, and then has the last word.
    if whole := [lot.drawing for lot in lots if lot.traces >= traces]:
        return next((drawing for drawing in reversed(whole) if drawing != UNKNOWN), UNKNOWN)
    sizes = [drawing.planned_samples or 0 for drawing in drawings]
    if stopped and not all(sizes):
        raise InputError(
            f"The traces of {pair} at {arm} in {stopped[0].place} are of a partial or early-exit run, and "
            f"others cannot be pooled with them. {_APART}"
        )
    settings = {drawing.settings for drawing in drawings}
    return Drawing.by_rule(
        common_stopping(drawing.rule for drawing in drawings),
        max(sizes) if all(sizes) and not renumbered else None,
        partial=any(drawing.partial for drawing in drawings),
        settings=settings.pop() if len(settings) == 1 else None,
    ).without(word for drawing in drawings for word in (drawing.left_out or "").split())
