"""Reads a row's choices, and which one is right, in the shapes that public data sets use."""

import hashlib
import re
from string import ascii_uppercase as LETTERS
from typing import Any

from tsbatch.formats import Row
from tsbatch.formats.row import shown
from tsbatch.tasks.choice.matching import plain, spelled_out
from tsbatch.tasks.rows import Columns, clean

__all__ = [
    "CHOICE_COLUMNS",
    "LETTERS",
    "READINGS",
    "choices_of",
    "listed_in",
    "lists_its_choices",
    "readings_of",
]

READINGS = ("letter", "text", "index0", "index1")
_SERIES = [
    *(
        [prefix + letter for letter in LETTERS.lower()]
        for prefix in ("", "option_", "choice_", "answer_", "op")
    ),
    *(
        [f"{prefix}{gap}{number}" for number in range(first, first + 26)]
        for first in (0, 1)
        for prefix in ("option", "choice", "answer", "ending")
        for gap in ("", "_")
    ),
]
CHOICE_COLUMNS = [name for series in _SERIES for name in series[:5]]


def listed_in(question: str) -> dict[str, str]:
    """Return the letters of choices that the question's text lists, as `(A) ... (B) ...` or a line each."""
    labels = {a or b for a, b in re.findall(r"\(([A-Z])\)|^[ \t]*([A-Z])[.):]", question, re.MULTILINE)}
    count = next((i for i, letter in enumerate(LETTERS) if letter not in labels), len(LETTERS))
    return dict.fromkeys(LETTERS[:count], "") if count > 1 else {}


def lists_its_choices(question: str, gold: str) -> bool:
    """Say whether a question's text lists choices, and its gold answer is the letter of one."""
    letter = gold.strip(" ().")
    return len(letter) == 1 and letter in listed_in(question)


def choices_of(row: Row, columns: Columns) -> dict[str, str]:
    """Return the row's choices in order, under the file's own labels, or under letters if it has none."""
    names = columns.of(row, "choices")
    value = row.structured(*names) if names else _from_columns(row)
    if value is None:
        return {}
    if isinstance(value, str):
        value = _split(clean(value))
    elif isinstance(value, dict) and isinstance(value.get("text"), list):
        labels = value.get("label")
        same_length = isinstance(labels, list) and len(labels) == len(value["text"])
        value = dict(zip(labels, value["text"], strict=True)) if labels and same_length else value["text"]
    elif isinstance(value, list) and all(isinstance(item, dict) and "text" in item for item in value):
        value = {str(item.get("label", LETTERS[i % 26])): item["text"] for i, item in enumerate(value)}
    if not isinstance(value, list | dict) or len(value) > len(LETTERS):
        raise row.error(
            "cannot read the choices. Give a list of at most 26, or text such as 'A. one, B. two'."
        )
    pairs = value.items() if isinstance(value, dict) else zip(LETTERS, value, strict=False)
    texts = {
        str(label).strip("(). ").upper(): clean(row.as_text(item, *names) or "") for label, item in pairs
    }
    if all(len(label) == 1 for label in texts):
        texts = dict(sorted(texts.items()))
    while texts and not next(reversed(texts.values())):
        texts.popitem()
    for label, text in texts.items():
        if not text:
            raise row.error(f"choice {shown(label)} is empty. Fill it in.")
    bare = [
        re.fullmatch(rf"\(?{re.escape(label)}[.):]\s*(\S.*)", text, re.DOTALL)
        for label, text in texts.items()
    ]
    return dict(zip(texts, (found[1] for found in bare if found), strict=True)) if all(bare) else texts


def _from_columns(row: Row) -> list[Any] | None:
    if row.column("incorrect_answer_1"):
        # GPQA's shape, where the right one is always first. The order must be the same at every load.
        texts = (
            row.text(name) for name in row.values if re.fullmatch(r"correct_answer|incorrect_answer_\d", name)
        )
        return sorted(filter(None, texts), key=lambda text: hashlib.sha256(clean(text).encode()).digest())
    for series in _SERIES:
        if series[0] in row.values and series[1] in row.values:
            count = next((i for i, name in enumerate(series) if name not in row.values), len(series))
            return [row.values[name] for name in series[:count]]
    return None


def _split(text: str) -> list[str] | None:
    """Split `A. one, B. two` or `(a) one (b) two`, or else choices on lines of their own or between bars."""
    first = re.match(r"(\(?)([Aa])( ?[.):])", text)
    if first is None:
        mark = next((mark for mark in "\n|" if mark in text), None)
        # A list that did not parse must not be cut up as if it were text.
        return text.split(mark) if mark and not text.startswith(("[", "{")) else None
    letters = LETTERS if first[2] == "A" else LETTERS.lower()
    labels = [re.escape(first[1] + letter + first[3]) for letter in letters[1:]]
    # The strongest separator that the text uses, so that "vitamin B." inside a choice does not end it.
    gap = next((gap for gap in (r"\n\s*", r"[,;|]\s*") if re.search(gap + labels[0], text)), r"\s")
    parts, rest = [], text[first.end() :]
    for label in labels:
        found = re.search(gap + label, rest)
        if found is None:
            break
        parts.append(rest[: found.start()])
        rest = rest[found.end() :]
    return [*parts, rest]


def readings_of(gold: str, choices: dict[str, str]) -> dict[str, int]:
    """Return the right choice's position under each way of reading `gold` that suits this row."""
    labels, texts = list(choices), [plain(text) for text in choices.values()]
    found = {}
    marked = re.fullmatch(r"\(?(\w)(?:[.):]\s*(.*))?", plain(gold), re.DOTALL)
    if marked and marked[1].upper() in labels:
        position = labels.index(marked[1].upper())
        if plain(marked[2] or "") in ("", texts[position]):
            found["letter"] = position
    elif len(gold) == 1 and labels[0].isdigit() and gold.upper() in LETTERS[: len(labels)]:
        found["letter"] = LETTERS.index(gold.upper())
    if same := spelled_out(gold, list(choices.values())):
        found["text"] = same[0]
    if whole := re.fullmatch(r"(\d\d?)(?:[.,]0)?", gold):
        found |= {
            f"index{base}": int(whole[1]) - base for base in (0, 1) if 0 <= int(whole[1]) - base < len(texts)
        }
    return found
