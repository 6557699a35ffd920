"""Extracts and grades answers, for `verify` and for whatever needs verdicts before it."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from tsbatch.names import digest, digest_of_digests
from tsbatch.region import span_mask
from tsbatch.state.pair import PairState
from tsbatch.store.files import DamagedFile, listing
from tsbatch.store.questions import question_digest, stream_whole_questions, thinking_of
from tsbatch.store.samples import Sample
from tsbatch.store.verdicts import read_grades, write_verdicts
from tsbatch.tasks import Grade, Question, Task
from tsbatch.thinking import Thinking, without_thinking
from tsbatch.verdicts import Verdict

ANSWERS_A_CALL = 256
EXTRACTION_FAILED = "(extraction failed: "
_SLICES_IN_MEMORY = 4
_QUESTIONS_AT_ONCE = 2000
"""A larger slice is read in pieces, as a shard may have only a few of its questions."""


def basis_of(pair_state: PairState, question: Question) -> str:
    """Return a digest of all that a question's grades depend on."""
    return digest_of_digests(pair_state.source.grades_digest, question_digest(question))


def questions_to_grade(pair_state: PairState, start: int, stop: int) -> list[Question]:
    """Return the questions numbered `start` to `stop - 1`, each with how its traces mark thinking."""
    run, pair = pair_state.run, pair_state.pair
    shown = thinking_of(run, pair, span_mask(start, stop) & pair_state.questions)
    without_prompt = Thinking(known=pair.thinking_tags)
    thinking = (shown.get(number, without_prompt) for number in range(start, stop))
    return list(stream_whole_questions(run, pair.dataset.label, span_mask(start, stop), thinking))


def earlier_grades(pair_state: PairState, start: int, bases: Sequence[str]) -> list[dict[str, Grade]]:
    """Find the saved grades of the questions from number `start` on, where the basis is still the same."""
    grades: dict[str, dict[str, Grade]] = {basis: {} for basis in bases}
    for path in _overlapping_files(pair_state, start, start + len(bases)):
        with suppress(DamagedFile):
            for basis, graded in read_grades(path):
                if basis in grades:
                    grades[basis] |= {a: g for a, g in graded.items() if g.verdict != Verdict.GRADER_ERROR}
    return list(grades.values())


def grades_path(pair_state: PairState, start: int, stop: int, tag: str) -> Path:
    """Name a file for grades of questions `start` to `stop - 1`, such that `earlier_grades` finds it."""
    return pair_state.run.folder("verdicts", pair_state.pair) / f"q{start}-{stop}.{tag}.h5"


def _overlapping_files(pair_state: PairState, start: int, stop: int) -> Iterator[Path]:
    folder = pair_state.run.folder("verdicts", pair_state.pair)
    for name in listing(folder):
        span = re.fullmatch(r"q(\d+)-(\d+)\.\w+\.h5", name)
        if span and int(span[1]) < stop and start < int(span[2]):
            yield folder / name


def name_of(task: Task, answer: str) -> str:
    """Return the name under which an answer's grade is kept. A whole trace goes by its digest."""
    return digest(answer) if task.grades_whole_traces else answer


def extract_answer(task: Task, text: str, thinking: Thinking, grades: dict[str, Grade]) -> str | None:
    """Return a trace's answer, or None. If extraction fails, the error is the answer and enters `grades`."""
    try:
        return task.extract(text if task.reads_thinking else without_thinking(text, *thinking))
    except Exception as error:
        answer = f"{EXTRACTION_FAILED}{type(error).__name__}: {error})"[:300]
        grades[name_of(task, answer)] = Grade(Verdict.GRADER_ERROR, None, detail=answer)
        return answer


class PairGrader:
    """This grades traces of one pair as they come, each distinct answer once. `verify` reuses its grades."""

    def __init__(self, pair_state: PairState, workers: int, saves: bool = True) -> None:
        """Unless it `saves`, its grades stay in memory, and so decide no verdict."""
        self._saves = saves
        self._pair_state, self._task = pair_state, pair_state.pair.task(workers)
        self.has_rules = self._task.has_rules
        self._thinking: dict[int, Thinking] = {}
        self._bases: dict[int, str] = {}
        self._grades: dict[int, dict[str, Grade]] = {}
        self._graded_here: set[int] = set()
        self._is_saved = True
        self._tag = f"early_{secrets.token_hex(4)}"
        self._saved_to: Path | None = None
        # A code question's tests can take hundreds of megabytes, so only a few slices are held.
        self._questions = lru_cache(_SLICES_IN_MEMORY)(self._read_questions)

    def _read_questions(self, start: int, stop: int) -> list[Question]:
        questions = questions_to_grade(self._pair_state, start, stop)
        if start not in self._bases:
            bases = [basis_of(self._pair_state, question) for question in questions]
            self._bases |= enumerate(bases, start)
            self._grades |= enumerate(earlier_grades(self._pair_state, start, bases), start)
            self._thinking |= enumerate((question.thinking for question in questions), start)
        return questions

    def _question(self, number: int) -> Question:
        slice_ = next(slice_ for slice_ in self._pair_state.slices if number < slice_.stop)
        start = number - (number - slice_.start) % _QUESTIONS_AT_ONCE
        return self._questions(start, min(start + _QUESTIONS_AT_ONCE, slice_.stop))[number - start]

    def grade(self, number: int, rows: Sequence[Sample]) -> list[Grade]:
        """Grade some traces of one question. Raises InputError if that cannot be done here."""
        if number not in self._grades:
            self._question(number)
        grades = self._grades[number]
        answers = [
            extract_answer(self._task, row.reply, self._thinking[number], grades) or "" for row in rows
        ]
        names = [name_of(self._task, answer) for answer in answers]
        named = zip(names, answers, strict=True)
        if new := {name: answer for name, answer in named if answer.strip() and name not in grades}:
            question = self._question(number)
            if number not in self._graded_here:
                self._task.check([question])
            grades.update(zip(new, self._task.assess(question, list(new.values())), strict=True))
            self._graded_here.add(number)
            self._is_saved = False
        return [grades.get(name) or Grade(Verdict.NO_ANSWER, None) for name in names]

    def save(self) -> None:
        """Write the grades so far to one file, which replaces the last one."""
        if self._is_saved or not self._saves:
            return
        numbers = sorted(self._graded_here)
        path = grades_path(self._pair_state, numbers[0], numbers[-1] + 1, self._tag)
        write_verdicts(
            path, [self._grades[n] for n in numbers], [self._bases[n] for n in numbers], [], "none", {}
        )
        if self._saved_to and self._saved_to != path:
            self._saved_to.unlink(missing_ok=True)
        self._saved_to, self._is_saved = path, True

    def close(self) -> None:
        with closing(self._task):
            self.save()
