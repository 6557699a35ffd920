"""Makes a scorer of a function that takes a question and a trace."""

import inspect
import math
from collections.abc import Iterator, Sequence
from numbers import Real

from tsbatch.errors import InputError
from tsbatch.plugins import load_plugin
from tsbatch.scorers.base import BadScore, Scored, Scorer, ShownReply
from tsbatch.tasks.function import function_version


class FunctionScorer(Scorer):
    """This scorer calls the function that a config names as `module:function`."""

    def __init__(self, name: str) -> None:
        if ":" not in name:
            raise InputError(f"'{name}' names no function. Write module:function, as in rewards:style.")
        self._name, self._function = name, load_plugin(name, {}, "function")
        try:
            inspect.signature(self._function).bind("question", "trace")
        except TypeError as error:
            raise InputError(
                f"'{name}' cannot be called with a trace: {error}. Let it take (question, trace). A function "
                "that needs the gold answer is a grader, and belongs under a data set's `task`."
            ) from None
        if inspect.iscoroutinefunction(self._function):
            raise InputError(f"'{name}' is async. Wrap it in a plain function that calls asyncio.run.")
        self.version = function_version(self._function, name)

    def score(self, replies: Sequence[ShownReply]) -> Iterator[list[Scored]]:
        for number, reply in enumerate(replies):
            try:
                result = self._function(reply.question, reply.text)
                value = result.item() if hasattr(result, "item") else result  # from numpy or torch
            except (Exception, SystemExit) as error:
                raise BadScore(number, f"{self._name} raised {type(error).__name__}: {error}") from error
            if value is not None and not (isinstance(value, Real) and abs(float(value)) < 1e38):
                raise BadScore(number, f"{self._name} returned {result!r:.80}, not a finite number or None")
            yield [Scored(number, math.nan if value is None else float(value))]
