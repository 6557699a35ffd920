import gzip
import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from tests.outside import REPOSITORY, outside
from tests.tasks.math import labelled
from tsbatch.errors import InputError
from tsbatch.tasks import Question, TaskSettings
from tsbatch.tasks.math import MathTask
from tsbatch.thinking import without_thinking
from tsbatch.verdicts import Verdict


@pytest.fixture(scope="module")
def task():
    task = MathTask(TaskSettings(workers=2))
    yield task
    task.close()


def question(gold, text=""):
    return Question("q7", text, gold)


def is_correct(task, gold, trace, asked=""):
    answer = task.extract(without_thinking(trace))
    return answer is not None and task.grade(question(gold, asked), answer) == Verdict.CORRECT


def test_labelled_traces(task):
    assert [
        row for row in labelled.traces() if is_correct(task, row["gold"], row["text"]) != row["correct"]
    ] == []


@pytest.mark.parametrize(("gold", "sign", "answer"), labelled.pairs())
def test_labelled_pairs(task, gold, sign, answer):
    own, grade = task.assess(question(gold), [gold, answer])
    assert own.verdict == Verdict.CORRECT
    assert grade.verdict == (Verdict.CORRECT if sign in ("==", "~~") else Verdict.WRONG)
    if sign in ("==", "!="):
        assert (grade.key == own.key) == (sign == "==")


@pytest.mark.parametrize(
    ("gold", "answer", "accepts", "rejects"),
    [
        ("1, 2", "2, 1", "Find the roots.", "List the roots in increasing order."),
        ("(1, 2)", "1, 2", "Give the ordered pair.", "Find the range."),
        ("3.21", r"\frac{45}{14} \approx 3.21", "Round to the nearest hundredth.", "Find it."),
        ("0.5", r"0.5\%", "What percent is it?", "What is the probability?"),
        ("7", "x^2 + y^2 = 7", "Find $x^2 + y^2$.", "Find the radius of $x^2 + y^2 = k$."),
    ],
)
def test_the_question_settles_what_the_answer_leaves_open(task, gold, answer, accepts, rejects):
    assert task.grade(question(gold, accepts), answer) == Verdict.CORRECT
    assert task.grade(question(gold, rejects), answer) == Verdict.WRONG


def test_real_outputs(task):
    with gzip.open(outside("data/math-graded/outputs.jsonl.gz")) as lines:
        rows = list(map(json.loads, lines))
    labels = [row["publisher_correct"] != bool(row.get("label_wrong")) for row in rows]
    assert [is_correct(task, row["gold"], row["text"]) for row in rows] == labels


def test_real_outputs_of_a_small_model(task):
    """The publisher's grader is no oracle: of the traces that only it accepts, several are wrong."""
    with gzip.open(outside("data/real-outputs/qwen2.5-3b.jsonl.gz")) as lines:
        rows = list(map(json.loads, lines))
    outcomes = Counter(
        (row["publisher_correct"], is_correct(task, row["gold"], row["text"], row["question"]))
        for row in rows
    )
    assert (outcomes[True, False], outcomes[False, True]) == (22, 53)


def test_golds_that_are_only_compared_as_text_are_named(task):
    read = ["7", r"\sqrt2", r"\text{east}", "Mrs. Doyle", "yes, no"]
    unread = ["The smallest such k is 37.", r"(3,8) \text{ OR } (8,3)", r"\sum_{i=1}^n a_i"]
    questions = [question(gold) for gold in read + unread]
    task.check(questions)
    assert [each.answer for each in task.unreadable(questions)] == unread


@pytest.mark.parametrize("gold", ["['70', '71']", "['70' '71']"])
def test_a_list_of_golds_as_text_is_refused(task, tmp_path, gold):
    (tmp_path / "q.jsonl").write_text(json.dumps({"id": "a", "question": "?", "answer": gold}))
    with pytest.raises(InputError, match=r"'71'.* is a list"):
        list(task.load(tmp_path / "q.jsonl"))


def test_math500_golds_match_only_their_own_spellings(task):
    lines = outside("data/math500.jsonl").read_text("utf-8").splitlines()
    golds = sorted({json.loads(line)["answer"] for line in lines})
    task.check([question(gold) for gold in golds])
    matches = {
        frozenset([gold, other])
        for index, gold in enumerate(golds)
        for other, grade in zip(golds[index:], task.assess(question(gold), golds[index:]), strict=True)
        if grade.verdict != Verdict.WRONG
    }
    spellings = {pair for pair in matches if len(pair) == 2}
    assert len(matches - spellings) == len(golds)
    # The same digits, but for a unit, a name, braces or the order of a list.
    assert len(spellings) == 11
    for pair in spellings:
        assert len({"".join(sorted(filter(str.isdigit, gold.removesuffix("^2")))) for gold in pair}) == 1


def test_imported_answers_may_keep_their_wrapping(task):
    answers = ["$0.5$", r"\boxed{1/2}", r"$\boxed{\frac12}$", r"\[ \frac{1}{2} \]", " 1/2\n", "1/2"]
    grades = task.assess(question(r"So it is $\boxed{\frac{1}{2}}$."), answers)
    assert [(grade.verdict, grade.key) for grade in grades] == [(Verdict.CORRECT, "1/2")] * len(answers)


def test_keys_depend_on_neither_the_gold_nor_the_process(task, monkeypatch):
    answers = ["0.5", "120,240", r"\sqrt2 xy", r"\{a, b, c\}", "y = 2x", "what"]
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    other = MathTask()
    for gold in ("0.5", "240, 120", "y = 2x"):
        assert [grade.key for grade in other.assess(question(gold), answers)] == list(map(task.key, answers))
    other.close()


def test_answers_beyond_the_limits_do_not_spoil_the_rest():
    task = MathTask(TaskSettings(options={"time_limit": 0.5}))
    slow = "+".join(rf"\frac{{1}}{{{n}!+1}}" for n in range(24_000, 24_200))
    answers = ["9^9^9^9", slow, "(" * 2000 + "4" + ")" * 2000, "-" * 3000 + "3", "4" * 6000, "$ $", "2^2"]
    grades = task.assess(question("4"), answers)
    task.close()
    labels = ["timeout", "timeout", "wrong", "wrong", "wrong", "no_answer", "correct"]
    assert [grade.verdict.label for grade in grades] == labels
    assert grades[0].key is None
    assert grades[1].detail == "over 0.5 s of processor time"


def test_an_answer_is_never_run(task, tmp_path):
    answer = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    assert task.grade(question("x"), answer) == Verdict.WRONG
    assert not (tmp_path / "ran").exists()


def test_plain_numbers_need_no_algebra_and_no_process():
    script = """
import subprocess, sys
from tsbatch.tasks import Question, task_class
subprocess.Popen = None
grades = task_class("math")().assess(Question("q", "", "025"), ["25", "50/2", "2.5"])
print([grade.key for grade in grades], "sympy" in sys.modules or "mpmath" in sys.modules)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed == "['25', '25', '5/2'] False\n"


def test_load_takes_the_answer_from_a_worked_solution(task, tmp_path):
    worked = r"Half of 48 is 24, and $48 + 24 = \boxed{72}$."
    rows = [{"id": "a", "question": "How many?", "answer": worked}, {"id": "b", "question": "?", "answer": 3}]
    path = tmp_path / "questions.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    assert [(q.answer, tuple(q.solutions)) for q in task.load(path)] == [("72", (worked,)), ("3", ())]


@pytest.mark.parametrize(
    ("gold", "cause"),
    [
        (" ", "is empty"),
        ("$$", "cannot be graded against itself"),
        (r"\frac{1}{2", "unbalanced braces"),
        ("\frac{1}{2}", "where a backslash was meant"),
        ("We add the two numbers and then divide. " * 6, "too long"),
    ],
)
def test_check_names_the_question_with_a_bad_gold(task, gold, cause):
    with pytest.raises(InputError, match=f"Question 'q7'.*{cause}"):
        task.check([Question("fine", "", r"\sqrt2"), question(gold)])


@pytest.mark.parametrize(
    "options", [{"timelimit": 5}, {"time_limit": 0}, {"time_limit": "5s"}, {"time_limit": float("nan")}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match="time_limit"):
        MathTask(TaskSettings(options=options))


def test_the_examples_in_the_manual(task):
    section = (REPOSITORY / "docs/grading-math.md").read_text("utf-8").partition("## What is equal")[2]
    rows = [line.split(" | ")[1:] for line in section.split("\n\n")[1].splitlines()[2:]]
    assert len(rows) > 10
    for cells in rows:
        [gold], correct, wrong = (re.findall("`(.+?)`", cell) for cell in cells)
        verdicts = [grade.verdict for grade in task.assess(question(gold), correct + wrong)]
        assert verdicts == [Verdict.CORRECT] * len(correct) + [Verdict.WRONG] * len(wrong), gold


@pytest.mark.parametrize(
    ("gold", "answer", "is_close"),
    [
        ("3.14", r"\pi", True),
        ("41.8", "41.81", True),
        ("41.8", "42.3", False),
        ("4.5e33", r"4.52\times10^{33}", True),
        ("(1.41, 2)", r"(\sqrt2, 2)", True),
        (r"9.8\text{ m}", r"9.81\text{ km}", False),
        ("0.0", "0.001", False),
        ("1000", "1001", False),
        ("1.5", r"\infty", False),
    ],
)
def test_a_tolerance_is_only_for_rounded_golds_and_off_by_default(task, tolerant, gold, answer, is_close):
    assert tolerant.grade(question(gold), answer) == (Verdict.CORRECT if is_close else Verdict.WRONG)
    assert task.grade(question(gold), answer) == Verdict.WRONG


@pytest.fixture(scope="module")
def tolerant():
    task = MathTask(TaskSettings(options={"tolerance": 0.01}))
    yield task
    task.close()
