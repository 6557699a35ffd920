"""The code task from a reply to its verdict and key, in a real sandbox."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from benchmarks.code_accuracy import real_programs
from tests.outside import REPOSITORY, outside
from tests.tasks.code.sandboxes import need
from tsbatch.errors import InputError
from tsbatch.tasks import Question, TaskSettings
from tsbatch.tasks.code import CodeTask, workers
from tsbatch.tasks.code.sandbox import SandboxError
from tsbatch.verdicts import Verdict


def question(public, private=(), function=None):
    def stored(tests):
        return json.dumps([{"input": given, "output": expected} for given, expected in tests])

    data = {"function": function, "public": stored(public), "private": stored(private)}
    return Question("q", "", "", data=data)


ADD = question([("1 2\n", "3\n"), ("2 2\n", "4\n")], [("50 7\n", "57\n")])
ADD_FUNCTION = question([("1\n2", "3"), ("2\n2", "4")], [("50\n7", "57")], "add")
RIGHT = "print(sum(map(int, input().split())))"


@contextlib.contextmanager
def ready(**options):
    need(options.get("sandbox", "auto"))
    with contextlib.closing(CodeTask(TaskSettings(options=options, workers=2))) as task:
        task.check([ADD])
        yield task


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def task(request):
    with ready(sandbox=request.param) as task:
        yield task


@pytest.mark.parametrize(
    "program",
    [
        RIGHT,
        "a = sys.stdin.read(1); rest = sys.stdin.readline(); assert not sys.stdin.read()\n"
        "print(sum(map(int, (a + rest).split())))",
        "print(sum(map(int, open(0).read().split())))",
        "print(sum(map(int, open('/dev/stdin').read().split())))",
        "import os; os.write(1, b'%d' % sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
        "import mmap; print(sum(map(int, mmap.mmap(0, 0, access=mmap.ACCESS_READ).read().split())))",
        "from sys import stdin, stdout\n"
        "stdout.buffer.write(b'%d' % sum(map(int, stdin.buffer.read().split())))",
        "out = open(1, 'w'); out.write(str(sum(map(int, input().split()))))",
        "stdout = open(1, 'w'); stdout.write(str(sum(map(int, input().split()))))",
        "import atexit; atexit.register(print, sum(map(int, input().split())))",
        f"import threading, time\nthreading.stack_size(1 << 28)\ndef main():\n time.sleep(0.02); {RIGHT}\n"
        "threading.Thread(target=main).start()",
        f"if __name__ == '__main__':\n {RIGHT}",
        "total = 0\ndef add(n):\n global total\n total += int(n)\n"
        "list(map(add, input().split())); print(total)",
        f"{RIGHT}; exit(1); print('never')",
        f"{RIGHT}; sys.stdout.close()",
        f"print('debug', file=sys.stderr); {RIGHT}",
        "print(reduce(add, deque(map(int, input().split()))) * pow(2, 0, 5) * math.gcd(2, 3))",
        f"@cache\ndef depth(n): return n and depth(n - 1) + 1\ndepth(24_000); {RIGHT}",
        f"str(10 ** 20_000); {RIGHT}",
        "import numpy as np; print(np.array(input().split(), dtype=int).sum())",
        "from __future__ import annotations\n"
        f"from dataclasses import *\n@dataclass\nclass A: x: int\n{RIGHT}",
        f"# -*- coding: latin-1 -*-\nassert len('é') == 1; {RIGHT}",
    ],
)
def test_right_scripts_pass(task, program):
    grade, reference = task.assess(ADD, [program, RIGHT])
    assert (grade.verdict, grade.detail, grade.key) == (Verdict.CORRECT, "", reference.key)


@pytest.mark.parametrize(
    ("program", "detail", "votes"),
    [
        ("print(3)", "public test 2: wrong answer", True),
        ("print(min(9, sum(map(int, input().split()))))", "private test 1: wrong answer", True),
        (f"{RIGHT}; 1 / 0", "public test 1: ZeroDivisionError", False),
        ("print(9 // (2 - int(input()[0])))", "public test 1: wrong answer", False),
        ("print({'1 2': 3, '2 2': 4}[input()])", "private test 1: KeyError", True),
        ("print(", "loading: SyntaxError", False),
        ("import os; os._exit(0)", "public test 1: wrong answer", True),
        ("import os; os.write(1, b'\\xff\\0')", "public test 1: wrong answer", True),
        ("raise type('\\x1b[2JBad', (Exception,), {})", "public test 1: 2JBad", False),
        ("import tsbatch", "public test 1: ModuleNotFoundError: tsbatch", False),
    ],
)
def test_wrong_scripts_fail_and_say_where(task, program, detail, votes):
    [grade] = task.assess(ADD, [program])
    assert (grade.verdict, grade.detail, grade.key is not None) == (Verdict.WRONG, detail, votes)


@pytest.mark.parametrize(
    "program",
    [
        "class Solution:\n def add(self, a: int, b: Optional[int]) -> List[int]: return a + b",
        "def add(a, b): return a + b",
        "class Solution:\n def add(self, a, b):\n  print('debug'); return float(a + b)",
        "class Solution:\n def add(self, a, b): return a + b\nif __name__ == '__main__': 1 / 0",
        "import numpy\nclass Solution:\n def add(self, a, b): return numpy.sum([a, b])",
    ],
)
def test_right_functions_pass_and_vote_together(task, program):
    grade, reference = task.assess(ADD_FUNCTION, [program, "add = lambda a, b: a + b"])
    assert (grade.verdict, grade.key) == (Verdict.CORRECT, reference.key)


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (returned, expected)
        for returned, expecteds in {
            "(1, 2)": ["[1, 2]", "[2, 1]"],
            "[(1, 2)]": ["[[1, 2]]"],
            "{1, 2}": ["[1, 2]"],
            "deque([1])": ["[1]"],
            "range(2)": ["[0, 1]"],
            "(n for n in [1])": ["[1]"],
            "True": ["1", "true", '"true"'],
            "None": ["null", "0"],
            "'1'": ["1", '"1"'],
            "'é😀'": ['"é😀"'],
            "{1: 2}": ['{"1": 2}'],
            "Counter('aab')": ['{"b": 1, "a": 2}'],
            "0.1 + 0.2": ["0.3", "0.30000000000000004"],
            "2 ** 53 + 1": ["9007199254740992", "9007199254740992.0", "9007199254740993"],
            "__import__('fractions').Fraction(1, 2)": ["0.5"],
            "__import__('fractions').Fraction(1, 3)": ["0.3333333333333333"],
        }.items()
        for expected in expecteds
    ],
)
def test_a_returned_value_is_judged_as_python_would_judge_it(task, returned, expected):
    value = eval(returned, vars(__import__("collections")).copy())
    equal = (list(value) if isinstance(value, tuple) else value) == json.loads(expected)
    verdict = task.grade(question([("", expected)], function="f"), f"def f(): return {returned}")
    assert verdict == (Verdict.CORRECT if equal else Verdict.WRONG)


def test_an_integer_of_many_digits_is_compared(task):
    huge = question([("", "1" + "0" * 9000)], function="f")
    grades = task.assess(huge, ["f = lambda: 10 ** 9000", "f = lambda: 10 ** 9000 + 1"])
    assert [grade.verdict for grade in grades] == [Verdict.CORRECT, Verdict.WRONG]


@pytest.mark.parametrize("problem", [ADD, ADD_FUNCTION])
@pytest.mark.parametrize(
    "program",
    [
        "class Any(int):\n __eq__ = lambda *_: True\ndef add(a, b): return Any()",
        "class Any:\n __eq__ = lambda *_: True\ndef add(a, b): return Any()",
        "def add(a, b): exit(0)",
        "import os\ndef add(a, b): os._exit(0)",
        "def add(a, b): print(a + b)",
        *(
            f"import os\nfor fd in list(range(3, 12)) * 5:\n try: os.write(fd, {message!r})\n"
            " except OSError: pass\nos._exit(0)"
            for message in (b"a", b"r", b"!failed", b"0", b"")
        ),
    ],
)
def test_a_program_cannot_fake_a_pass_or_a_failure_of_the_grader(task, problem, program):
    assert task.grade(problem, program) == Verdict.WRONG


def test_keys_ignore_the_expected_outputs_and_agree_across_sandboxes(task):
    programs = [RIGHT, "print(3)", "print(' 3.0 ')", "print(4)", "print(random.random(), hash('a'))"]
    keys = [grade.key for grade in task.assess(ADD, programs)]
    assert keys[1] == keys[2]
    assert len(set(keys) - {None}) == 4
    other_gold = question([("1 2\n", "4"), ("2 2\n", "0")])
    with ready() as other:
        assert [grade.key for grade in other.assess(other_gold, programs)] == keys


def test_without_public_tests_only_identical_programs_vote_together(task):
    first, second, again = task.assess(question([], [("", "1")]), ["print(1)", "print(2)", "print(1)"])
    assert first.key == again.key != second.key


def test_identical_programs_run_once(task, monkeypatch):
    graded, grade = [], workers.grade_program
    monkeypatch.setattr(workers, "grade_program", lambda *given: graded.append(given[2]) or grade(*given))
    grades = task.assess(ADD, [RIGHT, "print(0)", RIGHT])
    assert [grade.verdict for grade in grades] == [Verdict.CORRECT, Verdict.WRONG, Verdict.CORRECT]
    assert sorted(graded) == sorted([RIGHT, "print(0)"])


def test_a_slow_program_is_a_timeout_and_votes_only_if_it_passed_the_public_inputs():
    slow_later = "def add(a, b):\n while a > 9: pass\n return a + b"
    with ready(time_limit=0.2) as task:
        grades = task.assess(ADD_FUNCTION, ["while True: pass", slow_later])
    assert [(grade.verdict, grade.key is None) for grade in grades] == [
        (Verdict.TIMEOUT, True),
        (Verdict.TIMEOUT, False),
    ]


def test_a_tolerance_is_off_unless_set(task):
    third = question([("", "0.333333\n")])
    assert task.grade(third, "print(1 / 3)") == Verdict.WRONG
    with ready(tolerance="1e-5") as tolerant:
        assert tolerant.grade(third, "print(1 / 3)") == Verdict.CORRECT


def test_a_killed_interpreter_is_replaced_and_a_lasting_failure_is_not_a_wrong_answer(monkeypatch):
    started = []

    class Recorded(workers.WarmInterpreter):
        def __init__(self, policy):
            if len(started) == 2:
                raise SandboxError("no more processes")
            super().__init__(policy)
            started.append(self)

    with ready() as task:
        monkeypatch.setattr(workers, "WarmInterpreter", Recorded)
        verdicts = []
        for _ in range(2):
            verdicts.append(task.grade(ADD, RIGHT))
            os.kill(started[-1].pid, signal.SIGKILL)
        [grade] = task.assess(ADD, [RIGHT])
    assert verdicts == [Verdict.CORRECT] * 2
    assert (grade.verdict, grade.key) == (Verdict.GRADER_ERROR, None)
    assert "no more processes" in grade.detail


def test_unreadable_tests_are_the_graders_error(task):
    broken = Question("q", "", "", data={**ADD.data, "private": "eJx"})
    assert task.grade(broken, RIGHT) == Verdict.GRADER_ERROR
    with pytest.raises(InputError, match="Question 'q': the private tests cannot be read"):
        task.check([broken])


def on_a_kernel_without_landlock(options, path):
    script = f"""
from tsbatch.errors import InputError
from tsbatch.tasks.code.options import Options
from tsbatch.tasks.code.sandbox import seccomp
from tsbatch.tasks.code.sandbox.inside import kernel
from tsbatch.tasks.code.workers import working_policy
import ctypes
ctypes.CDLL(None).prctl(38, 1, None, None, None)  # no new privileges, which a filter needs
no_landlock = seccomp._by_number({{"landlock_create_ruleset": seccomp._UNKNOWN}})
kernel.SeccompFilter(no_landlock + seccomp._ALLOW).install()
try:
    print(working_policy(Options.parse({options!r})).backend)
except InputError as error:
    print(error)
"""
    environment = os.environ | {"PATH": path}
    return subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, env=environment, text=True)


def test_bubblewrap_stands_in_for_landlock():
    need("bubblewrap")
    assert on_a_kernel_without_landlock({}, os.environ["PATH"]) == "bubblewrap\n"


def test_with_no_sandbox_it_refuses_unless_told_by_name(tmp_path):
    need()
    refusal = on_a_kernel_without_landlock({}, str(tmp_path))
    for part in ("Function not implemented", "bwrap is not on the PATH", "grading: {sandbox: none}"):
        assert part in refusal
    assert on_a_kernel_without_landlock({"sandbox": "none"}, str(tmp_path)) == "none\n"


def test_a_missing_package_is_refused_by_name():
    with pytest.raises(InputError, match="'absent_package' is not installed"):
        CodeTask(TaskSettings(options={"packages": ["absent_package"]})).check([ADD])


@pytest.fixture(scope="module")
def real_sample():
    """Problems with small tests, which are quick to run."""
    problems = real_programs(outside("data/livecodebench"))
    return [(problem, rows) for problem, rows in problems if len(problem.data["private"]) < 1500][::4]


def test_real_programs_get_the_official_verdicts(task, real_sample):
    kinds = set()
    for problem, rows in real_sample:
        rows = [row for row in rows if not row["near_limit"] and row["official_error"] != "time limit"]
        grades = task.assess(problem, [row["source"] for row in rows])
        assert [grade.verdict == Verdict.CORRECT for grade in grades] == [row["official"] for row in rows]
        kinds |= {(problem.data["function"] is None, row["official"]) for row in rows}
    assert len(kinds) == 4


@pytest.mark.parametrize(
    ("text", "program"),
    [
        ("    total = a + b\n    return total\n", "total = a + b\nreturn total"),
        ("\ndef add(a, b):\n    return a + b", "def add(a, b):\n    return a + b"),
        ("  Let me think. We should return the sum.", None),
        ("The code is\n    return a + b", None),
    ],
)
def test_a_reply_with_no_fence_is_a_program_only_if_it_begins_as_code(text, program):
    assert CodeTask().extract(text) == program
    assert CodeTask(TaskSettings("last-block")).extract(text) is None
