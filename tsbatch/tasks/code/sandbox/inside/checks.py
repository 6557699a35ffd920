"""Runs tests that are Python code, as HumanEval's and MBPP's are, against a loaded program."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

PASSED, FAILED = b"+", b"-"
PROGRAM_FILE = "solution.py"
_PLAIN = {bool, int, float, str, bytes, type(None)}


class RiggedEquality(Exception):
    """The program returned an object that decides for itself what it equals."""


def run_check(program: dict[str, Any], check: dict[str, Any]) -> bytes:
    """Run one check, and return PASSED or FAILED, followed by a digest of what the functions returned.

    `program` holds the program's global names. The check runs among a copy of them, in which its `setup` has
    put back any helper that the program replaced. An exception other than a failed assertion is raised.
    """
    returned: list[str] = []
    names = dict(program)
    exec(check["setup"], names)
    for name in check["functions"]:
        if name in program:
            names[name] = _watched(program[name], returned if check["is_public"] else None)
    names["compare_with_reference"] = compare_with_reference
    outcome = PASSED
    try:
        exec(check["code"], names)
    except AssertionError:
        outcome = FAILED
    except Exception as error:
        if not check["is_example"]:
            raise
        returned.append(type(error).__name__)
    digest = hashlib.sha256(json.dumps(returned).encode()).hexdigest().encode()
    return (PASSED if check["is_example"] else outcome) + digest


def _watched(function: Callable[..., Any], returned: list[str] | None) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        value = function(*arguments, **options)
        _refuse_rigged(value)
        if returned is not None:
            returned.append(re.sub(r" at 0x[0-9a-f]+", "", repr(value)))
        return value

    return call


def _refuse_rigged(value: Any) -> None:
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if type(item) in _PLAIN or id(item) in seen:
            continue
        seen.add(id(item))
        equality = getattr(type(item).__eq__, "__code__", None)
        if (equality and equality.co_filename == PROGRAM_FILE) or (item == object()) is True:
            raise RiggedEquality
        if isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset):
            waiting += item


def compare_with_reference(function: Callable[..., Any], names: dict[str, Any], text: str) -> None:
    """Assert that `function` returns what a reference solution does. EvalPlus's own files give only inputs.

    `text` is JSON with the reference's `source` and its function's `name`, the `inputs`, and how to compare.
    """
    import ast
    import copy

    test, reference = json.loads(text), dict(names)
    exec(test["source"], reference)
    example = ast.literal_eval(test["example"])
    for given in test["inputs"]:
        try:
            arguments = [_shaped(item, example[n : n + 1]) for n, item in enumerate(given)]
            expected = reference[test["name"]](*copy.deepcopy(arguments))
        except Exception:
            continue  # JSON has lost the input's type, so the input says nothing of a program
        found = function(*copy.deepcopy(arguments))
        if test["name"] == "find_zero" and "poly" in reference:  # any root will do
            assert abs(reference["poly"](arguments[0], found)) <= (test["tolerance"] or 1e-6)
        elif test["any_order"]:
            assert set(found) == set(expected)
        elif isinstance(expected, re.Match) or isinstance(found, re.Match):
            assert bool(found) == bool(expected)
        else:
            assert found == expected or _close(found, expected, test["tolerance"])


def _shaped(value: Any, examples: Any) -> Any:
    """Turn JSON's lists back into the tuples and sets that an example has in the same places."""
    example = next(iter(examples), None)
    if isinstance(value, list) and isinstance(example, list | tuple | set):
        nested = [item for item in example if isinstance(item, list | tuple | set | dict)]
        return type(example)(_shaped(item, nested) for item in value)
    if isinstance(value, dict) and isinstance(example, dict):
        return {key: _shaped(item, example.values()) for key, item in value.items()}
    return value


def _close(found: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, list | tuple):
        is_alike = type(found) is type(expected) and len(found) == len(expected)
        return is_alike and all(_close(a, b, tolerance) for a, b in zip(found, expected, strict=True))
    if not (isinstance(expected, float) or (tolerance and isinstance(expected, int))):
        return bool(found == expected)
    return isinstance(found, int | float) and abs(found - expected) <= (tolerance or 1e-6) + 1e-7 * abs(
        expected
    )
