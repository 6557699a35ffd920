"""Reads problems whose tests are Python code: HumanEval's, MBPP's and their plus variants."""

import ast
import builtins
import json
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tsbatch.formats import Row
from tsbatch.tasks.rows import Columns, clean

NAMES = {
    "test_code": ("test", "test_code"),
    "asserts": ("test_list", "assertion"),
    "setup": ("test_setup_code", "test_imports"),
    "reference": ("canonical_solution", "code"),
}
PLUS_TIME_FACTOR = 5
"""A plus variant's test makes hundreds of calls, and gets this many times the limit of one test."""
_MOST_EXAMPLES = 5
_CAN_FAIL = re.compile(r"assert(?!ion\b)|raise|compare_with_reference|exit\(|\.fail\(")

COMPLETE = "Complete this code, keeping its names and signature:\n\n```python\n{}\n```"
_MUST_PASS = "{}\n\nYour code must pass these tests:\n\n```python\n{}\n```"
_DEFINE = "{}\n\nDefine a function `{}` that returns the answer."


def has_asserts(row: Row, columns: Columns) -> bool:
    return any(row.get(*columns.of(row, field)) for field in ("test_code", "asserts")) or _has_inputs(row)


def _has_inputs(row: Row) -> bool:
    return row.column("base_input", "plus_input") is not None


def read_asserts(row: Row, columns: Columns, function: str | None) -> tuple[str, dict[str, Any]]:
    """Return a row's question and its tests. Raises ValueError if they cannot be used."""
    statement, shown = columns.required(row, "question"), _lines(row, columns, "asserts")
    script, reference = (row.text(*columns.of(row, field)) or "" for field in ("test_code", "reference"))
    script = _mended(script)
    is_stub = function is not None and _defines(statement, function) and parsed(statement) is not None
    if function and not is_stub and reference and not re.search(rf"\b{re.escape(function)}\b", reference):
        raise ValueError(f"neither the question nor its solution defines the function {function}")
    stub = f"{statement}\n" if is_stub else ""
    functions = [function] if function else _called(shown, reference)
    if _has_inputs(row):
        script = _against_reference(row, function, stub + reference, shown)
    elif _defines(script, "check") and not re.search(r"^check\(", script, re.MULTILINE):
        if function is None:
            raise ValueError("the test defines `check`, but no `entry_point` names the function to check")
        script += f"\ncheck({function})\n"
    if script.strip() and not _CAN_FAIL.search(script):
        raise ValueError("the hidden test asserts nothing, so every program would pass it")
    if is_stub:
        text = COMPLETE.format(statement)
    elif shown and not all(line in statement for line in shown):
        text = _MUST_PASS.format(statement, "\n".join(shown))
    else:
        text = _DEFINE.format(statement, function) if function and function not in statement else statement
    return text, {
        "functions": functions,
        "stub": stub,
        "setup": "\n".join(_lines(row, columns, "setup")),
        "examples": list(dict.fromkeys(_example_calls(stub, functions)))[:_MOST_EXAMPLES],
        "public": shown,
        "private": [script] if script.strip() else [],
        "is_plus": _has_inputs(row) or _defines(script, "assertion"),
    }


def _mended(script: str) -> str:
    """Mend the hidden tests that are known to be faulty in the hub's copies of HumanEval+ and MBPP+."""
    # HumanEval/32 unpacks the root that it gets, so no program passes.
    script = script.replace("_poly(*candidate(*inp), inp)", "abs(_poly(*inp, candidate(*inp)))")
    # MBPP 737, 787 and 794 compare the result, and then assert nothing.
    forgotten = "exact_match = exp == (out is not None)"
    return (
        script
        if _CAN_FAIL.search(script)
        else script.replace(forgotten, f"{forgotten}\n    assert exact_match")
    )


def check_asserts(tests: Mapping[str, Any]) -> None:
    """Raise ValueError unless the tests are Python that can fail. Nothing of them is run."""
    scripts = [*tests["public"], *tests["private"]]
    if not any(re.search("assert|raise|compare_with_reference", script) for script in scripts):
        raise ValueError("no test asserts anything, so every program would pass")
    # Parsing takes some hundred bytes for each character, and a plus variant's test can have millions.
    if any(len(script) < 2**18 and parsed(script) is None for script in [tests["setup"], *scripts]):
        raise ValueError("a test is not valid Python")


def checks_of(tests: Mapping[str, Any], kind: str) -> Iterator[bytes]:
    """Yield the `examples`, or the `public` or `private` tests, each as the sandbox takes a check."""
    common = {
        "setup": tests["stub"] + tests["setup"],
        "functions": tests["functions"],
        "is_public": kind != "private",
        "is_example": kind == "examples",
    }
    return (json.dumps(common | {"code": code}).encode() for code in tests[kind])


def completed(program: str, stub: str, function: str) -> tuple[str, str]:
    """Return the code to run ahead of a program, and the program. It may be only the body of the stub."""
    name = re.escape(function)
    if not stub or _defines(program, function) or re.search(rf"^({name} *=|class {name}\b)", program, re.M):
        return stub, program
    body = program.lstrip("\n")
    return "", stub + (body if body.startswith((" ", "\t")) else textwrap.indent(body, _indent_of(stub)))


def _indent_of(stub: str) -> str:
    """Return the indentation of the last function's body."""
    tree = parsed(stub)
    statements = getattr(tree.body[-1], "body", None) if tree else None
    return stub.splitlines()[statements[0].lineno - 1][: statements[0].col_offset] if statements else "    "


def _defines(code: str, function: str) -> bool:
    return re.search(rf"^(async +)?def +{re.escape(function)} *\(", code, re.MULTILINE) is not None


def _lines(row: Row, columns: Columns, field: str) -> list[str]:
    names = columns.of(row, field)
    value = row.structured(*names) or []
    if isinstance(value, str):
        value = re.split(r"\n(?=assert\b)", clean(value))
    if not isinstance(value, list):
        raise ValueError(f"'{names[0]}' must be Python code, or a list of its lines")
    return [text for item in value if (text := clean(row.as_text(item, *names) or ""))]


def parsed(code: str) -> ast.Module | None:
    """Return the syntax tree of some code, or None if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _calls(code: str) -> Iterator[tuple[str, ast.Call]]:
    for node in ast.walk(parsed(code) or ast.Pass()):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func.id, node


def _called(asserts: list[str], reference: str) -> list[str]:
    """List the functions that the asserts call, and that a program has to define."""
    names = dict.fromkeys(name for line in asserts for name, _ in _calls(line))
    return [name for name in names if not hasattr(builtins, name) or _defines(reference, name)]


def _example_calls(stub: str, functions: list[str]) -> Iterator[str]:
    """Yield the calls that a docstring gives as examples. Programs vote by what they return for these."""
    for line in stub.splitlines() if stub else ():
        start = line.find(f"{functions[0]}(")
        ends = [n + 1 for n, character in enumerate(line[:500]) if character == ")" and n > start >= 0]
        calls = (line[start:end] for end in ends if _literal_arguments(line[start:end], functions[0]))
        if (call := next(calls, None)) and not line.lstrip().startswith("def "):
            yield call


def _literal_arguments(code: str, function: str) -> list[Any]:
    """Return the arguments of the first call of a function, or none unless all are written out."""
    try:
        call = next(call for name, call in _calls(code) if name == function)
        return [ast.literal_eval(argument) for argument in call.args]
    except (StopIteration, ValueError, TypeError):
        return []


def _against_reference(row: Row, function: str | None, source: str, shown: list[str]) -> str:
    """Write the test of a row of EvalPlus's own files, which gives inputs and a reference solution."""
    lists = [row.structured(name) or [] for name in ("base_input", "plus_input")]
    if function is None or not _defines(source, function) or parsed(source) is None:
        raise ValueError("the inputs need an `entry_point`, and a `canonical_solution` that defines it")
    if not all(isinstance(each, list) and all(isinstance(x, list) for x in each) for each in lists):
        raise ValueError("`base_input` and `plus_input` must each list lists of arguments")
    if not any(lists):
        raise ValueError("there is no input, so every program would pass")
    test = {
        "name": function,
        "source": source,
        "inputs": lists[0] + lists[1],
        "tolerance": row.number("atol") or 0,
        "example": repr(_literal_arguments("\n".join(shown), function)),
        "any_order": any(f"set({function}(" in line for line in shown),
    }
    return f"compare_with_reference({function}, globals(), {json.dumps(test, default=str)!r})"
