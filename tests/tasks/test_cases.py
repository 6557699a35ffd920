"""These tests grade the model-labelled traces of cases.jsonl, which hold the habits of today's models.

`correct` is what a reader makes of the trace. `answer` and `doubt` are what the rules must extract from it.
"""

from pathlib import Path

import pytest

from tests.files import read_jsonl
from tsbatch.tasks import Question
from tsbatch.tasks.base import doubt_of
from tsbatch.tasks.choice import ChoiceTask
from tsbatch.tasks.math import MathTask
from tsbatch.thinking import without_thinking
from tsbatch.verdicts import Verdict

CASES = read_jsonl(Path(__file__).with_name("cases.jsonl"))
BEYOND_THE_RULES = {"gold-is-a-sentence", "gold-offers-alternatives", "log-means-ln"}


@pytest.fixture(scope="module")
def tasks():
    tasks = {"math": MathTask(), "choice": ChoiceTask()}
    yield tasks
    tasks["math"].close()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_labelled_case(tasks, case):
    task = tasks[case["task"]]
    question = Question("q", case["question"], case["gold"], data={"choices": case.get("choices")})
    answer = task.extract(without_thinking(case["text"]))
    assert (answer, doubt_of(answer).reason) == (case["answer"], case.get("doubt", "")), case["text"]
    verdict = task.grade(question, answer) if answer else Verdict.NO_ANSWER
    assert verdict != Verdict.GRADER_ERROR
    if case["kind"] in BEYOND_THE_RULES:
        assert verdict != Verdict.CORRECT
    elif not doubt_of(answer):
        assert (verdict == Verdict.CORRECT) == case["correct"], (case["gold"], case["text"], answer)


@pytest.mark.parametrize(
    ("task", "text", "answer", "doubt"),
    [
        ("math", r"Since the radius is \boxed{3}, the area is \boxed{9\pi}.", r"9\pi", "several answers"),
        (
            "math",
            r"Since the radius is \boxed{3}, the total area is \boxed{9\pi}.",
            r"9\pi",
            "several answers",
        ),
        ("math", r"Como el radio es \boxed{3}, el área es \boxed{9\pi}.", r"9\pi", "several answers"),
        (
            "math",
            "Question 1: Add.\nAnswer 1: \\boxed{5}\nQuestion 2: Then?\nIt is \\boxed{12}.",
            "12",
            "several answers",
        ),
        ("math", "Question 1: Add.\nAnswer 1: 5\nQuestion 2: Then?\nThe answer is \\boxed{12}.", "12", ""),
        ("math", r"Therefore, step \boxed{3} is wrong.", "3", "denial"),
        ("math", r"The number who did not go is \boxed{3}.", "3", ""),
        ("math", r"I will skip the <reasoning> tag. The answer is \boxed{12}.", "12", ""),
        ("math", r"So \boxed{0.5}. In short, \boxed{\dfrac{1}{2}}.", r"\dfrac{1}{2}", ""),
        ("math", r"(a) \boxed{2} (b) \boxed{5}", "2, 5", ""),
        ("math", r"\boxed{4}. I will use <answer> tags", "4", ""),
        ("math", r"It is \boxed{\{\}}", r"\{\}", ""),
        ("choice", r"Option \boxed{C} is not correct.", "C", "denial"),
        (
            "choice",
            "\\boxed{B}\nA student who forgets the sign finds that the answer is A.",
            "B",
            "several answers",
        ),
    ],
)
def test_structure_decides_and_wording_only_doubts(tasks, task, text, answer, doubt):
    found = tasks[task].extract(without_thinking(text))
    assert (found, doubt_of(found).reason) == (answer, doubt)
