"""Problem files, options and the program in a reply. Nothing here runs a program."""

import base64
import csv
import json
import os
import pickle
import random
import zlib

import pytest

from tsbatch.errors import InputError
from tsbatch.tasks import TaskSettings
from tsbatch.tasks.code import CodeTask, packed
from tsbatch.tasks.code.problems import Problem, ProblemTest

TESTS = [{"input": "1 2\n", "output": "3\n", "testtype": "stdin"}]
CALLS = [{"input": '[1]\n"é"', "output": "3", "testtype": "functional"}]


def pack(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


ROW = {
    "question_id": "sum",
    "question_content": "Add two numbers.",
    "starter_code": "",
    "public_test_cases": json.dumps(TESTS),
    "private_test_cases": pack(json.dumps(TESTS * 2)),
    "metadata": "{}",
}
FUNCTION_ROW = ROW | {
    "question_id": 7,
    "starter_code": "class Solution:\n    def add(self, a, b):\n        ",
    "public_test_cases": json.dumps(CALLS),
    "private_test_cases": json.dumps(CALLS),
    "metadata": '{"func_name": "add"}',
}


def load(tmp_path, *rows):
    path = tmp_path / "problems.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return list(CodeTask().load(path))


def test_both_kinds_load_and_private_tests_stay_packed(tmp_path):
    script, function = load(tmp_path, ROW, FUNCTION_ROW)
    assert (script.id, function.id) == ("sum", "7")
    assert script.text.startswith("Add two numbers.\n\n")
    assert "standard input" in script.text
    assert "def add(self, a, b):" in function.text
    assert "standard input" not in function.text
    assert script.data["private"] == ROW["private_test_cases"]
    assert Problem.unpack(json.loads(json.dumps(script.data))).private[1] == ProblemTest(
        "private test 2", b"1 2\n", b"3\n"
    )
    assert Problem.unpack(function.data).function == "add"


def test_a_spreadsheets_csv_and_plain_lists_read_the_same(tmp_path):
    with (tmp_path / "problems.csv").open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file, delimiter=";")
        table.writerows([[name.upper() for name in ROW], ROW.values(), [], FUNCTION_ROW.values()])
    assert list(CodeTask().load(tmp_path / "problems.csv")) == load(tmp_path, ROW, FUNCTION_ROW)
    [plain] = load(tmp_path, {"id": 1, "question": "Add.", "tests": CALLS, "func_name": "add"})
    assert "`add`" in plain.text
    assert len(Problem.unpack(plain.data).private) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question_id": "sum"}, "also on line 1"),
        ({"question_content": ""}, "'question_content' is empty"),
        ({"public_test_cases": "[]", "private_test_cases": None}, "every program would pass"),
        ({"private_test_cases": "not base64!"}, "neither JSON nor"),
        ({"private_test_cases": "é" * 100_000}, "neither JSON nor"),
        ({"private_test_cases": ROW["private_test_cases"][:40]}, "cut short"),
        ({"private_test_cases": pack(TESTS)}, "other than one string"),
        ({"private_test_cases": pack("{}")}, "not a list"),
        ({"private_test_cases": pack("[" * 100_000)}, "cannot be read"),
        ({"public_test_cases": '[{"input": "1"'}, "public tests cannot be read"),
        ({"public_test_cases": [{"input": "1"}]}, "public test 1 needs an `input` and an `output`"),
        ({"public_test_cases": CALLS}, "no func_name"),
        ({"metadata": '{"func_name": "add"}'}, "public test 1 must have one JSON value a line"),
        ({"metadata": '{"func_name": "a()"}'}, "not the name of a function"),
        ({"metadata": "add"}, "not a JSON object"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=r"problems\.jsonl, line 2: ") as caught:
        load(tmp_path, ROW, ROW | {"question_id": "other"} | change)
    assert message in str(caught.value)


def test_a_file_without_a_column_of_private_tests_is_refused(tmp_path):
    with pytest.raises(InputError, match="no column 'private_test_cases'"):
        load(tmp_path, {name: value for name, value in ROW.items() if name != "private_test_cases"})


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_gives_its_string_and_never_runs(tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for text in ("[]", "é\n" * 100_000):
        assert packed.unpack(pack(text, protocol)) == text
    with pytest.raises(ValueError, match="other than one string"):
        packed.unpack(pack(MakesFolder(), protocol))
    assert not (tmp_path / "made").exists()


def test_unpacking_is_bounded():
    with pytest.raises(ValueError, match="more than 1 MB"):
        packed.unpack(pack("0" * (2 << 20)), limit=1 << 20)


def test_a_damaged_pickle_only_ever_raises_value_error():
    draw, refused = random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(pickle.dumps("[1]", draw.randrange(6)))
        damaged[draw.randrange(len(damaged))] = draw.randrange(256)
        try:
            assert isinstance(packed.unpack(base64.b64encode(zlib.compress(damaged)).decode()), str)
        except ValueError:
            refused += 1
    assert 0 < refused < 2000


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        ("Here:\n```python\nx = 1\n```\nDone.", "x = 1"),
        ("```python\ndraft\n```\nBetter:\n```\nfinal\n```", "final"),
        ("```py\r\n\r\nif x:\r\n    y\r\n```\r\n", "if x:\n    y"),
        ("1. Code:\n   ```python\n   if x:\n       y\n   ```", "if x:\n    y"),
        ("```python\ndraft\n```\nBetter:\n```python\ncut of", None),
        ("```python\ncut of", None),
        ("```python\n \n```", None),
        ("print(1)", None),
    ],
)
def test_the_last_block_is_the_program(reply, program):
    assert CodeTask(TaskSettings(extract="last-block")).extract(reply) == program


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        ("```python\nprint(1)\n```\nOutput:\n```\n1\n```", "print(1)"),
        ("```py\nx = 1\n```\n```bash\npython a.py\n```\n```text\nprint(1)\n```", "x = 1"),
        ("```\nprint(1)\n```\n```output\n1", "print(1)"),
        ("```python\nprint(0)\n```\nNo:\n```\nprint(1)\n```", "print(1)"),
        ("```python\nprint(0)\n```\nNo:\n```python\nprint(", None),
        ("Use ``` fences.\n```python\nprint(1)\n```", "print(1)"),
        ("```\nx = 1\n```", "x = 1"),
        ("```py\ndef f(): pass\n```\n```py\nprint(f())\n```\n```py\n>>> f()\n```", "def f(): pass"),
        ("```py\nclass A: pass\n```\n```py\ndef test_a():\n    assert A()\n```", "class A: pass"),
        ("```py\ndef f(): pass\n```\n```py\ndef g(): f()\n```", "def g(): f()"),
        ("```py\ndef main(): pass\n```\n```py\ndef main(): 1\nmain()\n```", "def main(): 1\nmain()"),
        ("```py\ndef f(n): pass\n```\n```py\n    return f(n - 1)\n```", "return f(n - 1)"),
        ("```py\ndef f(): pass\n```\n```py\nprint(2)\n```", "print(2)"),
        ("    return 1\n```\nSo:\n```python\nx\n```", "x"),
        ("n = int(input())\nprint(n)\n```\nDone.", "n = int(input())\nprint(n)"),
        ("def f():\n    return 1```\n```py\nf()\n```", "def f():\n    return 1"),
        ("We must\nreturn it, so:\n```\nprint(", None),
    ],
)
def test_by_default_a_block_of_output_is_not_the_program(reply, program):
    assert CodeTask().extract(reply) == program


def test_a_regex_can_find_the_program():
    task = CodeTask(TaskSettings(extract=r"(?s)<code>(.*?)</code>"))
    assert task.extract("<code>a</code> <code>\nb\n</code>") == "b"
    assert task.extract("none") is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"timelimit": 3}}, "Did you mean 'time_limit'"),
        ({"options": {"time_limit": "6s"}}, "grading.time_limit is '6s'"),
        ({"options": {"time_limit": True}}, "grading.time_limit"),
        ({"options": {"tolerance": float("nan")}}, "grading.tolerance"),
        ({"options": {"memory_mb": 2}}, "from 256"),
        ({"options": {"sandbox": None}}, "Choose from"),
        ({"options": {"sandbox": False}}, "Choose from"),
        ({"options": {"packages": ["a; b"]}}, "grading.packages"),
        ({"extract": "boxed"}, "cannot find a program"),
        ({"extract": "("}, "not a regex"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        CodeTask(TaskSettings(**settings))
