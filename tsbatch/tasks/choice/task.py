"""Holds the task for multiple-choice questions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats import Row
from tsbatch.formats.findings import reading_on
from tsbatch.formats.row import shown
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings
from tsbatch.tasks.choice.letters import chosen
from tsbatch.tasks.choice.matching import as_printed, plain
from tsbatch.tasks.choice.replies import final_choice
from tsbatch.tasks.choice.rows import CHOICE_COLUMNS, LETTERS, READINGS, choices_of, listed_in, readings_of
from tsbatch.tasks.math.extract import extractor
from tsbatch.tasks.options import check_option_names
from tsbatch.tasks.rows import NAMES, Columns, identified_rows, solutions
from tsbatch.tasks.run_on import in_first_turn
from tsbatch.tasks.suspects import check_texts
from tsbatch.verdicts import Verdict

_NAMES = {
    **NAMES,
    "answer": (
        "answer_key",
        "answer_letter",
        *NAMES["answer"],
        "answer_index",
        "answer_idx",
        "correct_option",
        "correct",
    ),
    "choices": ("choices", "options", "endings"),
    "context": (*NAMES["context"], "article"),
}


@dataclass(frozen=True)
class _Entry:
    """An entry holds a row until the whole file has shown how its gold answers are to be read."""

    id: str
    row: Row
    gold: str
    choices: list[str]
    """Empty texts where the question itself lists the choices."""
    readings: dict[str, int]


class ChoiceTask(Task):
    """This task counts an answer as right if it names the right choice, by its letter or its text."""

    version = "4"
    prompt = (
        "{question}\n\nThink it through step by step, then write the letter of your choice inside \\boxed{}."
    )
    traces_per_slice = 2_000_000

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        own_way = partial(in_first_turn, final_choice)
        self._extract = extractor(self.settings.extract) if self.settings.extract else own_way
        self._columns = Columns(self.settings, _NAMES, also_expected=CHOICE_COLUMNS)
        check_option_names(self.settings.options, "choice", ["answer_is"])
        self._reading = self.settings.options.get("answer_is")
        if self._reading is not None and self._reading not in READINGS:
            raise InputError(
                f"grading: answer_is cannot be {shown(self._reading)}. "
                + did_you_mean(str(self._reading), READINGS)
            )

    def load(self, path: Path) -> Iterator[Question]:
        columns = self._columns
        entries = []
        for identity, row in identified_rows(path, columns):
            for field in ("question", "answer"):
                if not columns.of(row, field):
                    raise columns.missing(row, field)
            with reading_on(identity):
                entries.append(self._entry(identity, row))
        for entry, right in zip(entries, self._right_positions(entries), strict=True):
            listed = "\n".join(
                f"{letter}. {text}" for letter, text in zip(LETTERS, entry.choices, strict=False) if text
            )
            parts = [columns.optional(entry.row, "context"), columns.required(entry.row, "question"), listed]
            text = "\n\n".join(filter(None, parts))
            data = columns.data(entry.row) | {"choices": entry.choices}
            yield Question(entry.id, text, LETTERS[right], solutions(entry.row, columns), data)

    def extract(self, text: str) -> str | None:
        return self._extract(text)

    def grade(self, question: Question, answer: str) -> Verdict:
        return self.assess(question, [answer])[0].verdict

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        texts = [as_printed(text) for text in question.data["choices"]]
        # Some exams print one choice twice. Both letters are then the same answer.
        first = {
            letter: LETTERS[texts.index(text)] if text else letter
            for letter, text in zip(LETTERS, texts, strict=False)
        }
        grades = []
        for answer in answers:
            letter = chosen(answer, texts) if plain(answer) else None
            if letter is None:
                grades.append(Grade(Verdict.WRONG, None, detail="not one of the choices"))
            else:
                right = first[letter] == first[question.answer]
                grades.append(Grade(Verdict.CORRECT if right else Verdict.WRONG, first[letter]))
        return grades

    def _entry(self, identity: str, row: Row) -> _Entry:
        columns = self._columns
        question, gold = columns.required(row, "question"), columns.required(row, "answer")
        choices = choices_of(row, columns) or listed_in(question)
        if not choices:
            raise columns.missing(row, "choices")
        if len(choices) < 2:
            raise row.error("the question has only one choice. Give at least two.")
        check_texts(identity, row, choices.values())
        readings = readings_of(gold, choices)
        if not readings.keys() & self._allowed_readings:
            raise row.error(
                f"the answer {shown(gold)} names none of the {len(choices)} choices. "
                f"Give its {self._reading or 'letter or its exact text'}."
            )
        return _Entry(identity, row, gold, list(choices.values()), readings)

    @property
    def _allowed_readings(self) -> Sequence[str]:
        return [self._reading] if self._reading else READINGS

    def _right_positions(self, entries: list[_Entry]) -> list[int]:
        """Return the position of each entry's right choice.

        A file writes all its answers one way, which shows whether `2` is B, C or a text.
        """
        fitting = [way for way in self._allowed_readings if all(way in entry.readings for entry in entries)]
        positions = []
        for entry in entries:
            ways = {way: entry.readings[way] for way in fitting} or entry.readings
            if "letter" not in ways and len(set(ways.values())) > 1:
                options = " or ".join(f"{LETTERS[position]} ({way})" for way, position in ways.items())
                raise entry.row.error(
                    f"the answer {shown(entry.gold)} could mean {options}. Write letters, or say which "
                    f"in the config, as in `grading: {{answer_is: {next(iter(ways))}}}`."
                )
            positions.append(next(iter(ways.values())))
        return positions
