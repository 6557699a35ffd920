"""Define what every task provides. A task knows nothing of engines, shards or Slurm."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

from tsbatch.errors import InputError
from tsbatch.tasks.options import number_option
from tsbatch.thinking import KNOWN_TAGS, Thinking, ThinkingTags
from tsbatch.verdicts import Doubt, Verdict

CHAT = "chat_before"
"""A question that was given as chat messages has this key in its `data`, with those before its text."""
PREFILL = "prefill"
"""A question whose chat ends with the assistant's words has those under this key in its `data`."""


@dataclass(frozen=True, slots=True)
class Question:
    """A question holds what the model is asked, and what grading needs."""

    id: str
    text: str
    """What replaces `{question}` in the prompt: with its context, choices or starter code."""
    answer: str
    """The gold answer; empty for a task that has none, such as code."""
    solutions: Sequence[str] = ()
    """Reference solutions, for the judge."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else grading needs, such as tests. It must survive a round trip through JSON."""
    thinking: Thinking = Thinking()  # noqa: RUF009, as it never changes
    """While a model's traces are graded: what its config and its prompt show of their thinking."""

    @property
    def chat_before(self) -> Sequence[dict[str, str]] | None:
        """The messages ahead of the question's own, or None if it was not given as a chat."""
        return self.data.get(CHAT)


class DoubtfulAnswer(str):
    """An answer that `extract` may have misread. It is graded as any other, and its trace gets the doubt."""

    doubt: Doubt


def with_doubt(answer: str, doubt: Doubt) -> str:
    """Return the answer, marked with the doubt if there is one."""
    if doubt:
        answer = DoubtfulAnswer(answer)
        answer.doubt = doubt
    return answer


def doubt_of(answer: str | None) -> Doubt:
    return answer.doubt if isinstance(answer, DoubtfulAnswer) else Doubt.NONE


@dataclass(frozen=True, slots=True)
class Grade:
    """A grade holds an answer's verdict, and the key under which the answer votes."""

    verdict: Verdict
    key: str | None
    """Equal for answers that vote together, and found without the gold answer. None never wins a vote."""
    final_correct: bool | None = None
    """For a task that grades every step: whether the last step alone is right."""
    detail: str = ""
    """A few words on why, such as the test that failed or the grader's error."""
    signals: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Numbers for every trace with this answer, by name. Those that `tsbatch.fields` declares are kept."""
    answer: str | None = None
    """For a task that grades whole traces: the short answer to show and to store in place of the trace."""
    by_model: bool = False
    """The verdict is that of the data set's `grader`, and not the task's."""


@dataclass(frozen=True)
class TaskSettings:
    """These are the settings of a data set that its task needs."""

    extract: str | None = None
    """`boxed`, `last-number` or a regex with one group; None for the task's own way."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The question file's own names for `id`, `question`, `answer`, ..."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The data set's `grading:` section, such as a time limit."""
    workers: int = 1
    """Processor cores that grading may use."""
    thinking_tags: Sequence[ThinkingTags] = KNOWN_TAGS
    """The pairs of tags that may mark the model's thinking."""
    encoding: str | None = None
    """That of the question file, if it is not UTF-8 and has no byte-order mark."""


class Task(ABC):
    """A task handles one kind of question. A subclass needs `load`, `extract` and `grade`."""

    version: ClassVar[str] = "1"
    """Raise it whenever a verdict or key could change: stored verdicts are then graded again."""
    prompt: ClassVar[str] = "{question}"
    """The default prompt. Only `{question}` is replaced."""
    traces_per_slice: ClassVar[int] = 500_000
    """About how many traces one verify task can grade in well under an hour on 8 cores."""
    grades_whole_traces: ClassVar[bool] = False
    """`extract` returns all of a trace, and each grade names the short `answer`."""
    reads_thinking = False
    """`extract` gets a trace with its thinking."""
    has_rules: ClassVar[bool] = True
    """Its verdicts mean something without a model as grader."""
    takes_grader: ClassVar[bool] = True
    """A model can grade an answer, given only the question and the gold answer."""

    def __init__(self, settings: TaskSettings | None = None) -> None:
        """Check the settings, and start no process. Raises InputError for an unknown or bad setting."""
        self.settings = settings or TaskSettings()

    @classmethod
    def check_grader(cls, name: str, has_grader: bool) -> None:
        """Raise InputError if the task needs a model as grader and has none, or has one and cannot use it."""
        if not (has_grader or cls.has_rules):
            raise InputError(
                f"The task '{name}' needs a model as grader. Add `grader: {{model: NAME}}` to the data set "
                "(for `import`, --set grader.model=NAME)."
            )
        if has_grader and not cls.takes_grader:
            raise InputError(
                f"The task '{name}' has no final answer for a model to compare with the gold answer. "
                "Remove `grader`, or use `task: text`."
            )

    @abstractmethod
    def load(self, path: Path) -> Iterator[Question]:
        """Yield the file's questions. Raises InputError, naming the line, for a bad row or a repeated id."""

    @abstractmethod
    def extract(self, text: str) -> str | None:
        """Return the final answer in a trace whose thinking has been removed, or None.

        It never sees the gold answer. `with_doubt` marks an answer that it may have misread.
        """

    @abstractmethod
    def grade(self, question: Question, answer: str) -> Verdict | float:
        """Decide whether an answer is right, or give it a score, which is correct from `threshold` up.

        It is called once for each distinct answer. A grader out of time says TIMEOUT, not WRONG.
        """

    def key(self, answer: str) -> str | None:
        """Return a text that is equal for answers that vote together, or None for one that does not vote."""
        return answer.strip()

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        """Grade distinct answers to one question. Override it to share work or use several cores.

        A question's answers may come in several calls, in different processes: keys must agree across them.
        """
        grades = []
        for answer in answers:
            try:
                grades.append(self._as_grade(self.grade(question, answer), self.key(answer)))
            except Exception as error:
                grades.append(Grade(Verdict.GRADER_ERROR, None, detail=f"{type(error).__name__}: {error}"))
        return grades

    @property
    def threshold(self) -> float:
        """This is the lowest score that is correct."""
        return number_option(self.settings.options, "threshold", 1, -1e38, math.inf)

    def _as_grade(self, result: Any, key: str | None) -> Grade:
        if isinstance(result, Verdict):
            return Grade(result, key)
        value = result.item() if hasattr(result, "item") else result  # from numpy or torch
        if isinstance(value, bool):
            return Grade(Verdict.CORRECT if value else Verdict.WRONG, key)
        if not isinstance(value, Real) or not abs(float(value)) < 1e38:
            raise TypeError(
                f"the grader returned {result!r:.80}, not a finite number, True, False or a Verdict"
            )
        score = float(value)
        return Grade(
            Verdict.CORRECT if score >= self.threshold else Verdict.WRONG,
            key,
            signals={"grader_score": score},
        )

    def check(self, questions: Sequence[Question]) -> None:  # noqa: B027
        """Raise InputError if these questions cannot be graded here: a bad gold answer, no sandbox.

        To have all bad questions named at once, hand each one's error to `tsbatch.formats.findings.fault`.
        """

    def unreadable(self, questions: Sequence[Question]) -> list[Question]:
        """List those checked questions whose gold only the same words can match, such as a sentence."""
        return []

    def close(self) -> None:  # noqa: B027
        """End any processes that grading started."""
