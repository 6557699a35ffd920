"""Finds the question that an imported row's own text stands for."""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from functools import cached_property
from string import ascii_lowercase as _LETTERS
from typing import Any

from tsbatch.exchange.importing.asked import Asked, words_of
from tsbatch.store.question_list import Questions

# The tasks put these around a file's question: lettered choices, and what the code task asks for.
_ADDED = re.compile(
    r"\n\n(?:A\. |Complete this code, |Your code must pass |Define a function `|The program must read )"
    r"|\nChoices: A\. "
)
_STUB = re.compile(r"\AComplete this code, [^\n]*\n\n```python\n")
_WINDOW = 6
_LEAST_SHARED = 0.85
_MOST_COMPARED = 3000


class QuestionIndex:
    """An index finds questions by their text, also inside a longer prompt."""

    def __init__(self, questions: Questions) -> None:
        self.questions = questions

    @cached_property
    def _stems(self) -> dict[str, str]:
        """Map each id to the words of its question, less what its task has added."""
        return {q.id: words_of(_ADDED.split(_STUB.sub("", q.text), 1)[0]) for q in self.questions}

    @cached_property
    def _by_window(self) -> dict[str, list[str]]:
        """List each question under a few of its words. They are its own, as many may begin alike."""
        found = defaultdict(list)
        for question_id, stem in self._stems.items():
            windows = _windows(stem.split(), _WINDOW)
            found[next((each for each in windows if each not in found), windows[0])].append(question_id)
        return dict(found)

    @cached_property
    def _lengths(self) -> set[int]:
        return {len(window.split()) for window in self._by_window} - {0}

    def holding(self, asked: Asked, claimed: str | None = None) -> list[str]:
        """List the ids of the questions that a row asks. There are several only if they read the same.

        A prompt may hold worked examples ahead of its question, so the one that ends last is taken. No search
        is needed if the `claimed` one has the row's very text.
        """
        if not self.questions:
            return []
        context = next((str(asked.row[name]) for name in ("context", "body") if name in asked.row), "")
        is_plain = claimed in self.questions.ids and not context and asked.choices is None
        if claimed and is_plain and self.questions.with_id(claimed).text == asked.text.strip():
            return [claimed]
        for words in dict.fromkeys([words_of(f"{context} {asked.text}"), words_of(asked.text)]):
            windows = {window for length in self._lengths for window in _windows(words.split(), length)}
            ends = {
                question_id: (start + len(stem), len(stem))
                for window in windows
                for question_id in self._by_window.get(window, ())
                if (start := words.rfind(stem := self._stems[question_id])) >= 0 and stem.strip()
            }
            if ends:
                last = max(ends.values())
                return [q for q in sorted(ends) if ends[q] == last and self.has_choices_of(q, asked)]
        return []

    def has_choices_of(self, question_id: str, asked: Asked) -> bool:
        """Say whether the row's choices, if it shows any, are the question's under the same letters."""
        ours: Any = self.questions.with_id(question_id).data.get("choices")
        if not (isinstance(ours, list) and ours and all(ours)):
            return True
        ours = [words_of(str(choice)) for choice in ours]
        if isinstance(asked.choices, list) and asked.choices and not isinstance(asked.choices[0], dict):
            theirs = [words_of(str(choice)) for choice in asked.choices]
            lettered = (f" {letter}{choice}" for letter, choice in zip(_LETTERS, ours, strict=False))
            return theirs in (ours, list(lettered))
        shown = words_of(asked.text).rpartition(self._stems[question_id].rstrip())[2]
        return all(
            f" {letter}{own}" in shown or not any(f" {letter}{other}" in shown for other in ours)
            for letter, own in zip(_LETTERS, ours, strict=False)
        )

    def is_part(self, question_id: str, asked: Asked) -> bool:
        """Say whether the row's text is part of the question's, as where it lacks a story or the choices."""
        return words_of(asked.text) in words_of(self.questions.with_id(question_id).text)

    def nearest(self, asked: Asked) -> str:
        """Return the id of the question that has most words in common with the row's."""
        words = set(words_of(asked.text).split())

        def overlap(question_id: str) -> float:
            ours = set(self._stems[question_id].split())
            return len(ours & words) / (len(ours | words) or 1)

        return max(self.questions.ids, key=overlap)

    def resembles(self, question_id: str, asked: Asked) -> bool:
        """Say whether the two read nearly alike, as copies of one exam do.

        A number may differ, or a word stand in place of another, only if their gold answers agree.
        """
        ours, theirs = self._stems[question_id].split(), words_of(asked.text).split()[-_MOST_COMPARED:]
        changes = SequenceMatcher(None, ours[:_MOST_COMPARED], theirs, autojunk=False).get_opcodes()
        shared = sum(stop - start for kind, start, stop, _, _ in changes if kind == "equal")
        # What stands before or after all that the two share is the prompt around the question.
        differences = [
            (_said(ours[a:b]), _said(theirs[c:d]))
            for kind, a, b, c, d in changes
            if kind != "equal" and not (kind == "insert" and a in (0, len(ours)))
        ]
        golds = {
            str(gold).strip("$ ").lstrip("0")
            for gold in (self.questions.with_id(question_id).answer, asked.row["answer"])
        }
        return shared >= _LEAST_SHARED * min(len(ours), len(theirs)) and (
            len(golds) == 1 or all(map(_is_harmless, differences))
        )


def _windows(tokens: list[str], length: int) -> list[str]:
    """List every run of so many tokens, or else all of them as one."""
    return [" ".join(tokens[start : start + length]) for start in range(max(1, len(tokens) - length + 1))]


def _is_harmless(difference: tuple[list[str], list[str]]) -> bool:
    """Say whether a difference only adds or drops words, none of which is a number or turns the sense."""
    old, new = difference
    return old == new or not (
        (old and new) or re.search(r"\d|\b(not|no|never|except)\b", " ".join(old + new))
    )


def _said(tokens: list[str]) -> list[str]:
    """Return some tokens without LaTeX's commands, and without the s of a plural."""
    return [token.removesuffix("s") for token in tokens if token[0] != "\\"]
