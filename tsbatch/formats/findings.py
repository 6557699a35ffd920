"""Gathers what is wrong or doubtful in the input, so that the user hears it all in one message.

A reader reports a doubt with `doubt`, and a bad question with `fault`, and reads on. Outside `gathered`, a
doubt is logged and a fault is raised at once.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from tsbatch.errors import InputError
from tsbatch.text import listed

log = logging.getLogger(__name__)

MOST_FAULTS_SHOWN = 30
_MOST_PLACES_SHOWN = 10


class InputDoubt(NamedTuple):
    """A doubt about input is a sign that some input is not what its author meant."""

    cause: str
    """What may have happened, and the fix. Doubts with one cause are told together."""
    place: str
    question: str | None = None


class Fault(NamedTuple):
    """A fault makes one question unusable, or a whole data set if it names none."""

    message: str
    question: str | None = None


@dataclass
class InputFindings:
    """These are the faults and the doubts that reading has found so far."""

    faults: list[Fault] = field(default_factory=list)
    doubts: list[InputDoubt] = field(default_factory=list)

    def forget(self, questions: Collection[str]) -> None:
        """Drop what was found in questions that will not be asked."""
        self.faults = [each for each in self.faults if each.question not in questions]
        self.doubts = [each for each in self.doubts if each.question not in questions]

    def stop_if_faulty(self) -> None:
        """End the `gathered` block now if there is a fault, before the input is put to any use."""
        if self.faults:
            raise InputError(self.faults.pop().message)

    def doubts_message(self) -> str:
        places: dict[str, dict[str, None]] = {}
        for each in self.doubts:
            places.setdefault(each.cause, {})[each.place] = None
        lines = []
        for cause, found in places.items():
            lines += [f"- {cause}", *(f"    {place}" for place in list(found)[:_MOST_PLACES_SHOWN])]
            if len(found) > _MOST_PLACES_SHOWN:
                lines.append(f"    and {len(found) - _MOST_PLACES_SHOWN:,} more")
        return "\n".join(["Some of the input looks suspect. Check it:", *lines]) if lines else ""

    def faults_message(self) -> str:
        messages = list(dict.fromkeys(each.message for each in self.faults))
        lines = messages[:MOST_FAULTS_SHOWN]
        if len(messages) > 1:
            lines = [
                f"{len(messages):,} things are wrong:",
                *(f"- {line}".replace("\n", "\n  ") for line in lines),
            ]
        if len(messages) > MOST_FAULTS_SHOWN:
            lines.append(f"- and {len(messages) - MOST_FAULTS_SHOWN:,} more.")
        ids = list(dict.fromkeys(repr(each.question) for each in self.faults if each.question is not None))
        if 1 < len(ids) <= 200:
            lines.append(f"To go on without these questions, set `exclude: [{listed(ids, 200)}]`.")
        return "\n".join(lines)


_current: ContextVar[InputFindings | None] = ContextVar("input_findings", default=None)


def doubt(cause: str, place: str, question: str | None = None) -> None:
    if findings := _current.get():
        findings.doubts.append(InputDoubt(cause, place, question))
    else:
        log.warning("%s. %s", place, cause)


def fault(error: InputError, question: str | None = None) -> None:
    if not (findings := _current.get()):
        raise error
    findings.faults.append(Fault(str(error), question))


@contextmanager
def reading_on(question: str | None = None) -> Iterator[None]:
    """Treat an InputError inside the block as a fault, and go on after the block."""
    try:
        yield
    except InputError as error:
        fault(error, question)


def faults_so_far() -> int:
    return len(findings.faults) if (findings := _current.get()) else 0


@contextmanager
def gathered(tell: Callable[[str], None] | None = None) -> Iterator[InputFindings]:
    """Gather the findings of a block, and raise one InputError that names every fault, if there is one.

    The doubts go to `tell` as one message, or else to an enclosing block. With neither, they end the error's
    message, or go to the log.
    """
    outer, findings = _current.get(), InputFindings()
    token = _current.set(findings)
    failure = None
    try:
        yield findings
    except InputError as error:
        failure = error
    finally:
        _current.reset(token)
    if findings.faults:
        findings.faults += [Fault(str(failure))] if failure else []
        failure = InputError(findings.faults_message())
    if outer and not tell:
        outer.doubts += findings.doubts
    elif findings.doubts and failure and not tell:
        failure = InputError(f"{failure}\n{findings.doubts_message()}")
    elif findings.doubts:
        (tell or log.warning)(findings.doubts_message())
    if failure:
        raise failure
