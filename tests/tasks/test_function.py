"""These tests use a plain function as the grader, and graders that fail, through the command line."""

import itertools
import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.command_line import tsbatch
from tests.files import read_jsonl, snapshot, table, write_jsonl
from tsbatch import InputError, Question, Task, Verdict, open_run
from tsbatch.tasks import TaskSettings, task_class
from tsbatch.thinking import Thinking, ThinkingTags

MODULE_NUMBERS = itertools.count()
TEXTS = ["<think>\\boxed{4}</think>So \\boxed{5}", "It is \\boxed{4}.", "Surely \\boxed{04}, or 4", "No idea"]


@pytest.fixture
def grader(tmp_path, monkeypatch):
    """Write a module with a function `f`, and return the function's name for a config."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        name = f"rewards_{next(MODULE_NUMBERS)}"
        (tmp_path / f"{name}.py").write_text(source)
        return f"{name}:f"

    return write


def imported(folder, task, *options, texts=TEXTS, **columns):
    questions = write_jsonl(folder / "q.jsonl", [{"id": "a", "question": "2 + 2?", "answer": "4"} | columns])
    rows = write_jsonl(folder / "s.jsonl", [{"id": "a", "temperature": 1, "text": text} for text in texts])
    tsbatch("import", rows, "--run-dir", folder / "run", "--questions", questions, "--task", task, *options)
    return folder / "run"


def exported(run, *columns):
    tsbatch("export", run, run.parent / "out.jsonl")
    return [tuple(row[name] for name in columns) for row in read_jsonl(run.parent / "out.jsonl")]


def test_a_number_is_kept_as_the_score_and_a_threshold_makes_it_a_verdict(tmp_path, grader):
    task = grader("def f(question, trace, gold):\n    return trace.count(gold) / len(question.split())")
    run = imported(tmp_path, task, "--set", "grading.threshold=0.5")
    tsbatch("aggregate", run)
    assert exported(run, "answer", "correct", "grader_score") == [
        ("5", False, 0),
        ("4", False, pytest.approx(1 / 3)),
        ("04", True, pytest.approx(2 / 3)),
        ("", False, 0),
    ]
    pool = open_run(run).pool()
    assert pool.answer[0, 0].tolist() == [0, 1, 1, -1]
    assert pool.signal("grader_score")[0, 0] == pytest.approx([0, 1 / 3, 2 / 3, 0])


def test_a_trace_votes_under_the_answer_outside_its_models_own_thinking(grader):
    task = task_class(grader("def f(data_source, solution_str, ground_truth):\n    return 1"))
    own, tags = task(), ThinkingTags("<muse>", "</muse>")
    question = Question("a", "2 + 2?", "4", thinking=Thinking(known=[tags]))
    [grade] = own.assess(question, [r"\boxed{4} <muse>Or is it \boxed{5}?</muse>"])
    assert (grade.answer, grade.key) == ("4", "4")
    opened = Question("a", "2 + 2?", "4", thinking=Thinking(tags, [tags]))
    cut_off, ended = own.assess(opened, [r"maybe \boxed{7}? no, let me", r"\boxed{7}</muse>\boxed{4}"])
    own.close()
    assert (cut_off.key, ended.key) == (None, "4")


def test_a_trace_that_ends_or_stalls_its_grader_costs_only_its_own_verdict(tmp_path, grader, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = task_class(grader("import os, time\ndef f(question, trace, gold):\n    return eval(trace) == 7"))
    task = kind(TaskSettings(options={"time_limit": 0.1, "memory_mb": 100}))
    causes = {
        "exit()": "SystemExit",
        "9**9**9": "over 0.1 s of processor time",
        "time.sleep(60)": "no result within 1 s",
        "bytearray(10**9)": "out of memory",
        "input()": "EOFError",
    }
    *failed, writes, prints, right = task.assess(
        Question("a", "3 + 4?", "7"), [*causes, "open('litter', 'w').write('x')", "os.write(1, b'x')", "3+4"]
    )
    task.close()
    for grade, cause in zip(failed, causes.values(), strict=True):
        assert grade.verdict == Verdict.GRADER_ERROR and cause in grade.detail
    assert [grade.verdict.label for grade in (writes, prints, right)] == ["wrong", "wrong", "correct"]
    assert not (tmp_path / "litter").exists()


def test_a_function_of_a_script_reaches_its_worker():
    script = """
from tsbatch.tasks import Question, task_class
LIMIT = 3
def is_short(question, trace, gold):
    return len(trace) < LIMIT
grades = task_class("__main__:is_short")().assess(Question("q", "", ""), ["a", "long"])
print(*(grade.verdict.label for grade in grades))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "correct wrong\n"


def test_the_version_covers_the_users_modules_that_the_function_imports(tmp_path, grader):
    files = {
        "own_top.py": "from own_package.rules import same",
        "own_package/__init__.py": "",
        "own_package/rules.py": "def same():\n    from . import deep\n",
        "own_package/deep.py": "import json, numpy, own_top",
        "own_package/unused.py": "",
    }
    (tmp_path / "own_package").mkdir()
    for name, source in files.items():
        (tmp_path / name).write_text(source)

    def version():
        return task_class(grader("import own_top\ndef f(q, t, g): return 1")).version

    changed = []
    for name in files:
        before = version()
        (tmp_path / name).write_text(files[name] + "\nedited = 1")
        changed += [name] if version() != before else []
    assert changed == list(files)[:-1]


def test_verls_signature_gets_its_columns_and_the_whole_trace(tmp_path, grader):
    task = grader(
        "def f(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    assert (data_source, ground_truth, extra_info) == ('sums', [4], {'level': 2})\n"
        "    return {'score': float('<think>' in solution_str), 'acc': 0}"
    )
    run = imported(tmp_path, task, answer=[4], data_source="sums", extra_info={"level": 2})
    tsbatch("verify", run)
    assert exported(run, "verdict") == [("correct",), ("wrong",), ("wrong",), ("wrong",)]


def test_a_grader_that_fails_is_named_and_verify_tries_only_its_failures_again(tmp_path, grader):
    calls, broken = tmp_path / "calls", tmp_path / "broken"
    task = grader(
        "import json, os\n"
        "def f(question, trace, gold):\n"
        f"    with open({str(calls)!r}, 'a') as file: print(json.dumps(trace), file=file)\n"
        f"    if os.path.exists({str(broken)!r}) and 'Surely' in trace: raise OSError('the server is down')\n"
        "    return gold in trace"
    )
    run = imported(tmp_path, task)
    broken.touch()
    assert "failed on 1 answer, most often with OSError: the server is down" in tsbatch("verify", run)
    tsbatch("aggregate", run)
    [suspect] = table(run, "suspects")
    assert "1 of 4 traces" in suspect["cause"] and "OSError: the server is down" in suspect["cause"]
    broken.unlink()
    calls.unlink()
    tsbatch("verify", run)
    assert [json.loads(line) for line in calls.read_text().splitlines()] == [TEXTS[2]]
    assert "server is down" not in tsbatch("aggregate", run)
    assert exported(run, "answer", "correct") == [("5", False), ("4", True), ("04", True), ("", False)]


@pytest.mark.parametrize("command", ["verify", "aggregate"])
def test_a_grader_that_grades_nothing_fails_the_command(tmp_path, grader, command):
    run = imported(tmp_path, grader("def f(question, trace, gold):\n    return 1 / 0"))
    assert "ZeroDivisionError" in tsbatch(command, run, status=1)


def test_an_edit_of_the_module_changes_the_version_unless_the_function_has_its_own(grader):
    sources = [
        "def f(q, t, g): return 1",
        "def f(q, t, g): return 0",
        "def f(q, t, g): return 0\nf.version = 7",
    ]
    first, second, own = (task_class(grader(source)).version for source in sources)
    assert first != second and own == "7"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("def f(trace): pass", {}, r"Let it take \(question, trace, gold\)"),
        ("def f(solution_str, tests): pass", {}, "tests"),
        ("async def f(q, t, g): pass", {}, "is async"),
        ("f = 3", {}, "subclass of tsbatch.Task or a function"),
        ("def f(q, t, g): pass", {"threshold": "high"}, "grading.threshold is 'high'"),
        ("def f(q, t, g): pass", {"treshold": 1}, "Did you mean 'threshold'"),
    ],
)
def test_a_function_or_option_that_cannot_work_is_refused(grader, source, options, message):
    with pytest.raises(InputError, match=message):
        task_class(grader(source))(TaskSettings(options=options))


class Echo(Task):
    load = extract = None

    def grade(self, question, answer):
        return question.data["result"]


@pytest.mark.parametrize(
    ("result", "verdict", "score"),
    [
        (Verdict.TIMEOUT, Verdict.TIMEOUT, None),
        (True, Verdict.CORRECT, None),
        (np.False_, Verdict.WRONG, None),
        (3, Verdict.CORRECT, 3),
        (0.75, Verdict.WRONG, 0.75),
        (np.float32(-1), Verdict.WRONG, -1),
        (math.nan, Verdict.GRADER_ERROR, None),
        (None, Verdict.GRADER_ERROR, None),
        ("1", Verdict.GRADER_ERROR, None),
    ],
)
def test_what_a_grader_may_return(result, verdict, score):
    [grade] = Echo().assess(Question("q", "", "", data={"result": result}), ["x"])
    assert (grade.verdict, grade.signals.get("grader_score")) == (verdict, score)


def test_programs_that_fail_on_an_import_are_counted(tmp_path):
    programs = [f"```python\n{head}\nprint(4)\n```" for head in ("", "import sympy", "from sympy import S")]
    run = imported(tmp_path, "code", texts=programs, tests=[{"input": "", "output": "4"}])
    tsbatch("aggregate", run)
    assert "2 programs failed on `import sympy`" in table(run, "suspects")[0]["cause"]


def test_absent_traces_keep_their_grades_as_a_function_cannot_grade_an_answer_alone(tmp_path, grader):
    task = grader("def f(question, trace, gold):\n    return trace.startswith(('It', 'No'))")
    run = imported(tmp_path, task)
    tsbatch("verify", run)
    before = exported(run, "answer", "verdict")
    assert before == [("5", "wrong"), ("4", "correct"), ("04", "wrong"), ("", "correct")]
    shutil.rmtree(run / "samples")
    more = write_jsonl(tmp_path / "more.jsonl", [{"id": "a", "temperature": 2, "text": "It is \\boxed{7}"}])
    tsbatch("import", more, "--run-dir", run)
    tsbatch("aggregate", run)
    assert exported(run, "answer", "verdict") == [*before, ("7", "correct")]

    files = snapshot(run)
    assert "grader reads whole traces" in tsbatch("verify", run, "--force", status=2)
    assert snapshot(run) == files
    tsbatch("import", more, "--run-dir", run, "--set", "grading.threshold=0.5")
    assert "grader reads whole traces" in tsbatch("aggregate", run, status=1)
    assert snapshot(run / "verdicts").items() <= files.items()
    assert list(run.glob("verdicts/*/*/*.h5"))


@pytest.mark.parametrize(("has_samples", "first"), [(True, "correct"), (False, "wrong")])
def test_new_rules_of_thinking_grade_again_what_is_there(tmp_path, grader, monkeypatch, has_samples, first):
    run = imported(tmp_path, grader("def f(question, trace, gold):\n    return gold in trace"))
    tsbatch("aggregate", run)
    assert exported(run, "verdict")[0] == ("wrong",)
    if not has_samples:
        shutil.rmtree(run / "samples")
    monkeypatch.setattr("tsbatch.state.source.THINKING_VERSION", "next")
    monkeypatch.setattr("tsbatch.stages.grading.without_thinking", lambda text, *_: text)
    tsbatch("aggregate", run)
    assert exported(run, "verdict") == [(first,), ("correct",), ("correct",), ("wrong",)]
