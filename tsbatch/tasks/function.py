"""This module makes a task of a plain function that grades a trace, such as a reward function of verl."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from tsbatch.errors import InputError
from tsbatch.names import digest
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings
from tsbatch.tasks.math.extract import extractor
from tsbatch.tasks.math.plain import plain_value, rational_key
from tsbatch.tasks.options import check_option_names
from tsbatch.tasks.rows import load_questions
from tsbatch.thinking import without_thinking
from tsbatch.verdicts import Verdict

_OF_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")


class FunctionTask(Task):
    """This task hands each trace to a function. `task_of_function` makes a subclass for each function."""

    function: ClassVar[Callable[..., Any]]
    verl_arguments: ClassVar[Sequence[str]]
    """Those of verl's arguments that the function takes; none if it takes question, trace and gold."""
    grades_whole_traces = True
    traces_per_slice = 10_000  # A slice's traces are all in memory.

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        options = self.settings.options
        check_option_names(options, "function", ["threshold", "with_thinking"])
        self.reads_thinking = options.get("with_thinking", bool(self.verl_arguments))
        if not isinstance(self.reads_thinking, bool):
            raise InputError(f"grading.with_thinking is {self.reads_thinking!r}. Write true or false.")
        self._final_answer = extractor(self.settings.extract)
        _ = self.threshold  # A bad one is refused now, and not by every trace.

    def load(self, path: Path) -> Iterator[Question]:
        return load_questions(path, self.settings, any_gold=True)

    def extract(self, text: str) -> str | None:
        return text

    def grade(self, question: Question, answer: str) -> Verdict | float:
        result = self._call(question, answer)
        return result["score"] if isinstance(result, Mapping) and "score" in result else result

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        grades = []
        for trace, grade in zip(answers, super().assess(question, answers), strict=True):
            final = self._final_answer(without_thinking(trace, known=self.settings.thinking_tags)) or ""
            value = plain_value(final)
            key = final if value is None else rational_key(value)
            grades.append(replace(grade, answer=final, key=key if final and grade.key else None))
        return grades

    def _call(self, question: Question, trace: str) -> Any:
        function, gold = type(self).function, question.data.get("ground_truth", question.answer)
        if not self.verl_arguments:
            return function(question.text, trace, gold)
        given = {"solution_str": trace, "ground_truth": gold}
        return function(**{name: given.get(name, question.data.get(name)) for name in self.verl_arguments})


@functools.cache
def task_of_function(function: Callable[..., Any], name: str) -> type[Task]:
    """Make the task for the function that a config calls `name`. Raises InputError if it cannot be called."""
    signature = inspect.signature(function)
    of_verl = [
        key for key in _OF_VERL if key in signature.parameters and "solution_str" in signature.parameters
    ]
    try:
        signature.bind(**dict.fromkeys(of_verl)) if of_verl else signature.bind("question", "trace", "gold")
    except TypeError as error:
        raise InputError(
            f"The task '{name}' cannot be called with a trace: {error}. Let it take (question, trace, gold), "
            f"or ({', '.join(_OF_VERL)})."
        ) from None
    if inspect.iscoroutinefunction(function):
        raise InputError(f"The task '{name}' is async. Wrap it in a plain function that calls asyncio.run.")
    attributes = {
        "function": staticmethod(function),
        "verl_arguments": of_verl,
        "version": _version(function),
    }
    return type("FunctionTask", (FunctionTask,), attributes)


def _version(function: Callable[..., Any]) -> str:
    """Return the function's own `version`, or else a digest of its module, so that an edit grades again."""
    if hasattr(function, "version"):
        return str(function.version)
    with suppress(OSError, TypeError):
        return digest(
            Path(inspect.getfile(inspect.unwrap(getattr(function, "func", function)))).read_bytes().hex()
        )
    return "1"
