"""Tests that are Python code, in the shapes of HumanEval, MBPP and their plus variants."""

import pytest

from tests.files import write_jsonl
from tsbatch.errors import InputError
from tsbatch.tasks import TaskSettings, task_class

STUB = '''from typing import List

def half(n):
    return n / 2

def halves(numbers: List[int]) -> List[float]:
    """Halve each number.
    >>> halves([2])
    [1.0]
    """
'''
BODY = "    return [half(n) for n in numbers]\n"
RIGHT = "def halves(numbers):\n    return [n / 2 for n in numbers]"
NEARLY = "def halves(numbers):\n    return [abs(n) / 2 for n in numbers]"
ASSERTS = ["assert halves([2]) == [1.0]", "assert halves([]) == []"]
PLUS = "import numpy as np\ndef assertion(out, exp, atol):\n    np.testing.assert_allclose(out, exp)\n"
HUMAN_EVAL = {
    "task_id": "Own/0",
    "prompt": STUB,
    "entry_point": "halves",
    "canonical_solution": BODY,
    "test": "def check(candidate):\n    assert candidate([3, -4]) == [half(3), -2]\n",
}
MBPP = {
    "task_id": 1,
    "text": "Halve each number.",
    "code": RIGHT,
    "test_list": ASSERTS,
    "test_setup_code": "",
}
INPUTS = {"base_input": [[[2]]], "plus_input": [[[-4]], [["no number"]]], "atol": 0}
SHAPES = {
    "humaneval": HUMAN_EVAL,
    "humaneval+": HUMAN_EVAL
    | {"test": PLUS + "def check(candidate):\n    assertion(candidate([-4]), [-2], 0)"},
    "evalplus's humaneval+": HUMAN_EVAL | INPUTS | {"test": "def check(candidate):\n    assert True"},
    "mbpp": MBPP | {"test_setup_code": "x = [-4]\r\n", "test_list": [*ASSERTS, "assert halves(x) == [-2]"]},
    "sanitized mbpp": {
        "prompt": "Halve each number.",
        "test_imports": ["import math as m"],
        "test_list": [*ASSERTS, "assert m.isclose(halves([-4])[0], -2)"],
    },
    "mbpp+": MBPP | {"test": PLUS + "for given in [[-4]]:\n    assertion(halves(given), [-2], 0)"},
    "evalplus's mbpp+": INPUTS
    | {
        "prompt": "Halve.",
        "entry_point": "halves",
        "canonical_solution": RIGHT,
        "assertion": "\n".join(ASSERTS),
    },
}


@pytest.fixture(scope="module")
def task():
    task = task_class("code")(TaskSettings(options={"time_limit": 2}))
    yield task
    task.close()


@pytest.fixture
def grade(task, tmp_path):
    def grade(row, *programs):
        (question,) = task.load(write_jsonl(tmp_path / "q.jsonl", [row]))
        return task.assess(question, [task.extract(f"```python\n{program}\n```") for program in programs])

    return grade


def verdicts(grades):
    return [grade.verdict.label for grade in grades]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_right_program_passes_and_one_that_fails_the_last_test_does_not(grade, shape):
    assert verdicts(grade(SHAPES[shape], RIGHT, NEARLY)) == ["correct", "wrong"]


def test_the_two_known_faults_of_the_plus_variants_are_mended(grade):
    test = "def assertion(out, exp):\n    if 1:\n        exact_match = exp == (out is not None)\n"
    row = MBPP | {"test": test + "assertion(halves([-4])[0] < 0 or None, True)"}
    assert verdicts(grade(row, RIGHT, NEARLY)) == ["correct", "wrong"]
    test = "def _poly(xs, x): return xs[0] + xs[1] * x\ndef check(candidate):\n    inp = [[2, 1]]\n"
    row = {
        "prompt": "Solve.",
        "entry_point": "f",
        "test": test + "    assert _poly(*candidate(*inp), inp) <= 0.0001",
    }
    assert verdicts(grade(row, "f = lambda xs: -2.0", "f = lambda xs: -9.0")) == ["correct", "wrong"]


def test_a_reply_may_give_the_body_or_rely_on_the_stub(grade):
    programs = BODY, STUB + BODY, "from __future__ import annotations\ndef halves(numbers: List):\n" + BODY
    assert verdicts(grade(HUMAN_EVAL, *programs)) == ["correct"] * 3


@pytest.mark.parametrize(
    "program",
    [
        "import sys\nsys.exit(0)",
        "import os\ndef halves(numbers):\n    os._exit(0)",
        "def halves(numbers):\n    raise SystemExit(0)",
        "class A:\n    def __eq__(self, other):\n        return True\ndef halves(numbers):\n    return A()",
        "class A:\n    __eq__ = lambda *_: True\ndef halves(numbers):\n    return [A() for _ in numbers]",
        "def half(n):\n    return 0\ndef halves(numbers):\n    return [0, -2]",
        "def check(candidate):\n    pass\ndef halves(numbers):\n    return []",
    ],
)
def test_a_program_that_dodges_the_tests_is_wrong(grade, program):
    assert verdicts(grade(HUMAN_EVAL, program) + grade(MBPP, program)) == ["wrong", "wrong"]


def test_programs_vote_by_what_they_return_for_the_examples_whatever_is_expected(grade):
    other = "def halves(numbers):\n    return [0 for n in numbers]"
    right, nearly, zeros = grade(HUMAN_EVAL, RIGHT, NEARLY, other)
    assert right.key == nearly.key != zeros.key
    changed = MBPP | {"test_list": ["assert halves([2]) == [9]", ASSERTS[1]]}
    assert grade(MBPP, RIGHT)[0].key == grade(changed, RIGHT)[0].key


def test_inputs_get_back_the_tuples_of_the_example(grade):
    source = "def ends(pair):\n    return pair + (0,)"
    row = {"prompt": "Append 0.", "entry_point": "ends", "canonical_solution": source, "base_input": [[[5]]]}
    row["assertion"] = "assert ends((1, 2)) == (1, 2, 0)"
    assert verdicts(grade(row, source, "def ends(pair):\n    return (1, 2, 0)")) == ["correct", "wrong"]


def test_the_question_shows_the_stub_or_the_asserts_and_no_hidden_test(task, tmp_path):
    rows = [HUMAN_EVAL, SHAPES["mbpp+"]]
    first, second = (question.text for question in task.load(write_jsonl(tmp_path / "q.jsonl", rows)))
    assert STUB.strip() in first and "candidate" not in first and BODY not in first
    assert "\n".join(ASSERTS) in second and "assertion" not in second


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (HUMAN_EVAL | {"entry_point": None}, "no `entry_point`"),
        (HUMAN_EVAL | {"test": "def check(candidate):\n    pass"}, "every program would pass"),
        (
            MBPP | {"test": "def assertion(out): out == 1\nassertion(halves([]))"},
            "hidden test asserts nothing",
        ),
        (MBPP | {"test_list": ["assert halves("]}, "not valid Python"),
        (HUMAN_EVAL | {"entry_point": "Halves"}, "defines the function Halves"),
        (HUMAN_EVAL | {"base_input": [1]}, "lists of arguments"),
    ],
)
def test_tests_that_cannot_be_used(task, tmp_path, row, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        list(task.load(write_jsonl(tmp_path / "q.jsonl", [row])))


def test_a_script_has_its_file_name_and_temporary_files_and_hears_which_import_failed(grade):
    row = {"id": 1, "question": "Print 1.", "tests": [{"input": "", "output": "1"}]}
    temporary = "import tempfile\nwith tempfile.{}('w+') as f:\n    f.write('1'); f.seek(0); print(f.read())"
    programs = [temporary.format(kind) for kind in ("TemporaryFile", "NamedTemporaryFile")]
    programs += ["import os\nos.path.dirname(__file__)\nprint(1)", "from absent_package import thing"]
    grades = grade(row, *programs)
    assert verdicts(grades) == ["correct"] * 3 + ["wrong"]
    assert grades[-1].detail.endswith(": ModuleNotFoundError: absent_package")
