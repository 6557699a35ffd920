"""Make a task of a plain function that grades a trace, such as a reward function of verl."""

import functools
import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from tsbatch.errors import InputError
from tsbatch.names import digest
from tsbatch.plugins import load_plugin
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings
from tsbatch.tasks.math.extract import extractor
from tsbatch.tasks.math.plain import plain_value, rational_key
from tsbatch.tasks.options import check_option_names, number_option
from tsbatch.tasks.own_modules import own_sources
from tsbatch.tasks.rows import load_questions
from tsbatch.tasks.workers import FailedCall, LimitedWorkers, outcome_of
from tsbatch.thinking import without_thinking
from tsbatch.verdicts import Verdict

TIME_LIMIT = 10
MEMORY_MB = 4096
_OF_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")


class FunctionTask(Task):
    """This task hands each trace to a function, in a worker with limits.

    `task_of_function` makes a subclass for each function.
    """

    name: ClassVar[str]
    function: ClassVar[Callable[..., Any]]
    verl_arguments: ClassVar[Sequence[str]]
    """Those of verl's arguments that the function takes; none if it takes question, trace and gold."""
    is_confined: ClassVar[bool] = True
    """False if the function is called in this process, without limits."""
    grades_whole_traces = True
    takes_grader = False
    traces_per_slice = 10_000  # A slice's traces are all in memory.

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        options = self.settings.options
        check_option_names(options, "function", ["threshold", "with_thinking", "time_limit", "memory_mb"])
        self.reads_thinking = options.get("with_thinking", bool(self.verl_arguments))
        if not isinstance(self.reads_thinking, bool):
            raise InputError(f"grading.with_thinking is {self.reads_thinking!r}. Write true or false.")
        self._final_answer = extractor(self.settings.extract)
        _ = self.threshold  # A bad one is refused now, and not by every trace.
        self._workers = LimitedWorkers(
            f"{__name__}:_load_in_worker",
            self.settings.workers,
            number_option(options, "time_limit", TIME_LIMIT, 0.1, 86_400),
            int(number_option(options, "memory_mb", MEMORY_MB, 64, 10**9) * 2**20),
            made_from=[self.name, _by_value(type(self).function, self.name), self.threshold],
        )

    def load(self, path: Path) -> Iterator[Question]:
        return load_questions(path, self.settings, any_gold=True)

    def extract(self, text: str) -> str | None:
        return text

    def grade(self, question: Question, answer: str) -> Verdict | float:
        result = self._call(question, answer)
        return result["score"] if isinstance(result, Mapping) and "score" in result else result

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        asked = [question.text, question.answer, dict(question.data)]
        if self.is_confined:
            replies = self._workers.map(asked, answers)
        else:
            replies = [outcome_of(self._call_in_worker, *asked, answer) for answer in answers]
        return [self._grade(question, trace, reply) for trace, reply in zip(answers, replies, strict=True)]

    def close(self) -> None:
        self._workers.close()

    def _grade(self, question: Question, trace: str, reply: Any) -> Grade:
        """Join what the worker says of a trace with the answer under which it votes."""
        if self.reads_thinking:
            trace = without_thinking(trace, *question.thinking)
        final = self._final_answer(trace) or ""
        if isinstance(reply, FailedCall):
            limits = " (see `time_limit` and `memory_mb` under `grading:`)" if reply.over_limit else ""
            return Grade(Verdict.GRADER_ERROR, None, detail=reply.detail + limits, answer=final)
        verdict, signals = reply
        value = plain_value(final)
        key = final if value is None else rational_key(value)
        return Grade(Verdict(verdict), key or None, signals=signals, answer=final)

    def _call_in_worker(
        self, text: str, gold: str, data: Mapping[str, Any], trace: str
    ) -> tuple[Verdict, Any]:
        grade = self._as_grade(self.grade(Question("", text, gold, data=data), trace), "")
        return grade.verdict, grade.signals

    def _call(self, question: Question, trace: str) -> Any:
        function, gold = type(self).function, question.data.get("ground_truth", question.answer)
        if not self.verl_arguments:
            return function(question.text, trace, gold)
        given = {"solution_str": trace, "ground_truth": gold}
        return function(**{name: given.get(name, question.data.get(name)) for name in self.verl_arguments})


def _by_value(function: Callable[..., Any], name: str) -> bytes | None:
    """Pickle a function of a script or a notebook, which a worker cannot import."""
    if not name.startswith("__main__:"):
        return None
    import cloudpickle

    try:
        return cloudpickle.dumps(function)
    except Exception as error:  # pickling can raise anything
        raise InputError(f"The task '{name}' cannot go to a worker: {error}. Put it in a module.") from error


def _load_in_worker(name: str, pickled: bytes | None, threshold: float) -> Callable[..., Any]:
    function = pickle.loads(pickled) if pickled else load_plugin(name, {}, "task")
    task = task_of_function(function, name)(TaskSettings(options={"threshold": threshold}))
    return task._call_in_worker


@functools.cache
def task_of_function(function: Callable[..., Any], name: str) -> type[FunctionTask]:
    """Make the task for the function that a config calls `name`. Raises InputError if it cannot be called."""
    return _task_of(function, name, version=function_version(function, name))


def task_in_this_process(function: Callable[..., Any]) -> type[FunctionTask]:
    """Make the task for any callable. It may hold what no worker could be sent, such as a model."""
    return _task_of(function, getattr(function, "__name__", type(function).__name__), is_confined=False)


def _task_of(function: Callable[..., Any], name: str, **attributes: Any) -> type[FunctionTask]:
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
    attributes |= {"name": name, "function": staticmethod(function), "verl_arguments": of_verl}
    return type("FunctionTask", (FunctionTask,), attributes)


def function_version(function: Callable[..., Any], name: str) -> str:
    """Return the function's `version`, or else a digest of the user's code, so that an edit grades again."""
    if hasattr(function, "version"):
        return str(function.version)
    inner = inspect.unwrap(getattr(function, "func", function))
    sources = own_sources([getattr(inner, "__module__", None) or "", name.partition(":")[0]])
    with suppress(OSError, TypeError):
        sources = sources or [inspect.getsource(inner).encode()]  # A notebook has no file.
    return digest(*(source.hex() for source in sources)) if sources else "1"
