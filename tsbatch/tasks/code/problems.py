"""Reads the rows of programming problems as questions, and unpacks a question's tests."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tsbatch.formats import Row
from tsbatch.formats.findings import reading_on
from tsbatch.tasks.base import Question
from tsbatch.tasks.code import asserts, packed
from tsbatch.tasks.code.compare import read_value
from tsbatch.tasks.code.fences import tidy
from tsbatch.tasks.rows import Columns, identified_rows

NAMES = {
    "question": (
        "question_content",
        "question",
        "problem",
        "problem_statement",
        "description",
        "prompt",
        "text",
    ),
    "starter_code": ("starter_code",),
    "public_tests": ("public_test_cases", "public_tests"),
    "private_tests": ("private_test_cases", "private_tests", "tests"),
    "function": ("func_name", "fn_name", "function", "entry_point"),
    "metadata": ("metadata",),
    **asserts.NAMES,
}
# Unpacking all of LiveCodeBench takes too long for a launch. This is twice a spreadsheet's longest cell.
_CHECKED_WHOLE_CHARACTERS = 1 << 16

_STREAMS = (
    "The program must read one input from standard input and print its answer to standard output. "
    "Do not build the examples into it."
)
_FUNCTION = "Define a function `{}` that returns the answer."


@dataclass(frozen=True)
class ProblemTest:
    """A test of a problem holds one input, and the output that a right program gives for it."""

    name: str
    input: bytes
    """Standard input, or a function's arguments as one JSON value a line, or a check that is code."""
    expected: bytes = b""
    time_factor: float = 1


@dataclass(frozen=True)
class Problem:
    """A problem holds a question's tests, unpacked and ready to run."""

    function: str | None
    """None where programs use the standard streams."""
    public: list[ProblemTest]
    private: list[ProblemTest]
    stub: str | None = None
    """Where the tests are code: the start of the program that the question gives, which may be empty."""

    @classmethod
    def unpack(cls, data: Mapping[str, Any]) -> Self:
        """Build the problem from `Question.data`. Raises ValueError if its tests cannot be used."""
        function = data["function"]
        if tests := data.get("asserts"):
            factor = asserts.PLUS_TIME_FACTOR if tests["is_plus"] else 1
            public = _checks(tests, "examples", "example") + _checks(tests, "public", "public test")
            return cls(function, public, _checks(tests, "private", "private test", factor), tests["stub"])
        public, private = (_cases(data[kind], kind, function) for kind in ("public", "private"))
        if not public and not private:
            raise ValueError("there is no test, so every program would pass")
        return cls(function, public, private)


def load_problems(path: Path, columns: Columns) -> Iterator[Question]:
    for identity, row in identified_rows(path, columns):
        if not columns.of(row, "question"):
            raise columns.missing(row, "question")
        if not (columns.of(row, "private_tests") or asserts.has_asserts(row, columns)):
            raise row.missing(
                *columns["private_tests"], "test", "test_list", fix="Rename one, or name it under `columns:`."
            )
        with reading_on(identity):
            yield _problem(identity, row, columns)


def _problem(identity: str, row: Row, columns: Columns) -> Question:
    data: dict[str, Any] = {"function": _function(row, columns)}
    try:
        if columns.of(row, "private_tests"):
            text = _statement(row, columns, data["function"])
            data |= {kind: _stored_tests(row, columns, f"{kind}_tests") for kind in ("public", "private")}
        else:
            text, data["asserts"] = asserts.read_asserts(row, columns, data["function"])
        check_tests(data)
    except ValueError as error:
        raise row.error(f"{error}. Mend the row, or fetch the file again.") from None
    return Question(identity, text, "", _references(row, columns), columns.data(row) | data)


def _references(row: Row, columns: Columns) -> tuple[str, ...]:
    """Return the row's reference solution, if it has one in Python. `doctor` tries the tests on it."""
    source = row.get(*columns.of(row, "reference") or ["solution"])
    program = tidy(source.replace("\r\n", "\n")) if isinstance(source, str) else None
    return (program,) if program and asserts.parsed(program) else ()


def _statement(row: Row, columns: Columns, function: str | None) -> str:
    starter = columns.optional(row, "starter_code")
    instructions = [asserts.COMPLETE.format(starter)] if starter else []
    if function is None:
        instructions.append(_STREAMS)
    elif not starter:
        instructions.append(_FUNCTION.format(function))
    return "\n\n".join([columns.required(row, "question"), *instructions])


def check_tests(data: Mapping[str, Any]) -> None:
    """Raise ValueError if the tests cannot be used. To be quick, it reads only the start of large ones."""
    if tests := data.get("asserts"):
        asserts.check_asserts(tests)
        return
    private = data["private"]
    if not packed.is_packed(private) or len(private) <= _CHECKED_WHOLE_CHARACTERS:
        Problem.unpack(data)
        return
    _cases(data["public"], "public", data["function"])
    try:
        packed.check_start(private)
    except ValueError as error:
        raise ValueError(f"the private tests cannot be read: {error}") from None


def _checks(tests: Mapping[str, Any], kind: str, name: str, time_factor: float = 1) -> list[ProblemTest]:
    checks = enumerate(asserts.checks_of(tests, kind), 1)
    return [ProblemTest(f"{name} {number}", check, time_factor=time_factor) for number, check in checks]


def _function(row: Row, columns: Columns) -> str | None:
    metadata = row.structured(*columns.of(row, "metadata")) or {}
    if not isinstance(metadata, dict):
        raise row.error('the metadata is not a JSON object. Write {} or {"func_name": "NAME"}.')
    name = columns.optional(row, "function") or metadata.get("func_name") or None
    if name is not None and not (isinstance(name, str) and name.isidentifier() and len(name) <= 200):
        raise row.error("func_name is not the name of a function. Give the name alone, such as twoSum.")
    return name


def _stored_tests(row: Row, columns: Columns, field: str) -> str:
    value = row.structured(*columns.of(row, field)) or []
    if isinstance(value, str):
        return value.strip() or "[]"
    return json.dumps(value, default=str)


def _cases(stored: str, kind: str, function: str | None) -> list[ProblemTest]:
    try:
        tests = json.loads(packed.unpack(stored) if packed.is_packed(stored) else stored)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the {kind} tests cannot be read: {error}") from None
    if not isinstance(tests, list):
        raise ValueError(f"the {kind} tests are not a list")
    return [_case(test, f"{kind} test {number}", function) for number, test in enumerate(tests, 1)]


def _case(test: object, name: str, function: str | None) -> ProblemTest:
    if not isinstance(test, dict) or not all(isinstance(test.get(key), str) for key in ("input", "output")):
        raise ValueError(f"{name} needs an `input` and an `output`, both text")
    if test.get("testtype") == "functional" and function is None:
        raise ValueError(f"{name} calls a function, but the metadata has no func_name")
    case = ProblemTest(name, test["input"].encode(errors="replace"), test["output"].encode(errors="replace"))
    if function is not None:
        try:
            for value in (*filter(bytes.strip, case.input.split(b"\n")), case.expected):
                read_value(value)
        except (ValueError, RecursionError):
            raise ValueError(f"{name} must have one JSON value a line, and one as its output") from None
    return case
