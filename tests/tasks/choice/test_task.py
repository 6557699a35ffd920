import json
from collections import Counter

import pytest

from tests.outside import outside
from tsbatch.errors import InputError
from tsbatch.formats import read_rows
from tsbatch.tasks import Question, TaskSettings
from tsbatch.tasks.choice.task import ChoiceTask
from tsbatch.verdicts import Verdict

CITIES = ["Rome", "Paris, France", "A small town"]
QUESTION = Question("0", "Where?\n\nA. Rome\nB. Paris, France\nC. A small town", "B", (), {"choices": CITIES})


@pytest.fixture
def load(tmp_path):
    def load(*rows, **options):
        (tmp_path / "q.jsonl").write_text("\n".join(json.dumps({"question": "Where?"} | row) for row in rows))
        return list(ChoiceTask(TaskSettings(options=options)).load(tmp_path / "q.jsonl"))

    return load


def vote(text, extract=None):
    task = ChoiceTask(TaskSettings(extract))
    answer = task.extract(text)
    return "no answer" if answer is None else task.assess(QUESTION, [answer])[0].key


@pytest.mark.parametrize(
    "row",
    [
        {"choices": CITIES, "answer": "B"},
        {"options": json.dumps(CITIES), "answer": "(b)"},
        {"options": repr(CITIES), "answer": "paris, france"},
        {"choices": dict(zip("abc", CITIES, strict=True)) | {"d": None}, "answer": "B. Paris, France"},
        {"choices": {"text": CITIES, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {
            "choices": [{"label": label, "text": text} for label, text in zip("ABC", CITIES, strict=True)],
            "gold": "B",
        },
        {"choices": ["(A) Rome", "(B) Paris, France", "(C) A small town"], "answer": "B"},
        {"choices": "A. Rome, B. Paris, France, C. A small town", "answer": "B"},
        {"choices": "(a) Rome (b) Paris, France (c) A small town", "answer": "b"},
        {"choices": "\r\n".join(CITIES), "answer": "B"},
        {"A": CITIES[0], "B": CITIES[1], "C": CITIES[2], "D": "", "answer": "B"},
        {f"Option {n}": text for n, text in enumerate(CITIES, 1)} | {"Correct answer": "B"},
    ],
)
def test_every_shape_of_row(load, row):
    assert load(row) == [QUESTION]


def test_context_comes_first(load):
    assert (
        load({"context": "A map.", "choices": CITIES, "answer": "B"})[0].text == f"A map.\n\n{QUESTION.text}"
    )


def test_choices_inside_the_question(load):
    [question] = load({"question": "Where?\n(A) Rome\n(B) Paris", "answer": "(B)"})
    assert question.text == "Where?\n(A) Rome\n(B) Paris"
    assert [grade.key for grade in ChoiceTask().assess(question, ["A", "B", "C", ""])] == [
        "A",
        "B",
        None,
        None,
    ]


def test_right_and_wrong_columns_are_shuffled(load):
    rows = [{"Correct Answer": f"yes {i}", "Incorrect Answer 1": f"no {i}"} for i in range(20)]
    questions = load(*rows)
    assert {question.answer for question in questions} == {"A", "B"}
    assert all(f"{question.answer}. yes" in question.text for question in questions)


@pytest.mark.parametrize(
    ("choices", "golds", "options", "letters"),
    [
        (CITIES, [1, 0], {}, "BA"),
        (CITIES, [1, 3.0], {}, "AC"),
        (CITIES, [1, 2], {"answer_is": "index0"}, "BC"),
        (["2", "1", "7"], [1, 7], {}, "BC"),
        (["2", "1", "7"], [2, 0], {}, "CA"),
        (["B", "A", "O"], ["A", "B"], {}, "AB"),
        (["B", "A", "O"], ["A", "O"], {}, "BC"),
        (CITIES, ["B", "Rome"], {}, "BA"),
    ],
)
def test_the_whole_file_tells_what_an_answer_means(load, choices, golds, options, letters):
    questions = load(*({"choices": choices, "answer": gold} for gold in golds), **options)
    assert "".join(question.answer for question in questions) == letters


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (
            {"choices": CITIES, "answer": 1},
            {},
            r"line 1: the answer '1' could mean B \(index0\) or A .*answer_is",
        ),
        ({"choices": CITIES, "answer": "D"}, {}, "names none of the 3 choices"),
        ({"choices": CITIES, "answer": "B. Rome"}, {}, "names none"),
        ({"choices": ["x", "", "y"], "answer": "A"}, {}, "choice 'B' is empty"),
        ({"choices": ["x"], "answer": "A"}, {}, "only one choice"),
        ({"choices": "x, y", "answer": "A"}, {}, "cannot read the choices"),
        ({"answer": "A"}, {}, "no column 'choices'"),
        ({}, {"answer_is": "leter"}, "Did you mean 'letter'"),
        ({}, {"timeout": 1}, "no option 'timeout'.*answer_is"),
    ],
)
def test_bad_rows_are_explained(load, row, options, message):
    with pytest.raises(InputError, match=message):
        load(row, **options)


@pytest.mark.parametrize(
    "text",
    [
        r"A is out. \boxed{B}", r"\boxed{A} No: \boxed{\text{(b)}}", r"\boxed{\textbf{(B) }Paris}",
        r"\boxed{\text{Paris, France}}", r"\boxed{B}. If the answer is C, I erred.", "Answer: B",
        "**Final answer**:\n\n**B**", 'Action: Answer("B") (as A is out)', "Answer('B')",
        '{"answer": "B"}', "The answer is (B).", "the correct option is B because A is out", "B", "B. Paris",
        "So the answer is B: Paris, France.", "The answer is Paris, France.", "Hm.\n**B**", "answer: b",
        "The answer is option B.\nThat answer is A good one.", "Answer: A\nNo, the answer is B.",
        r"$\boxed{B}$, $\boxed{B}$", "**Answer:** B", "<answer>\nB\n</answer>",
    ],
)  # fmt: skip
def test_marked_answers(text):
    assert vote(text) == "B"


@pytest.mark.parametrize(
    "text",
    [
        r"\boxed{B or C}", r"\boxed{B, C}", r"\boxed{BC}", r"\boxed{F}", r"$\boxed{A}$ or $\boxed{B}$",
        r"$\boxed{B}$ or C.", 'Answer("A") or Answer("B")', 'Answer("B or C")', 'Answer("All of the above")',
        "The answer is B or C.", "Answer: B and C", "The answer is (B) Paris or (C) the town.",
        "The answer is a city.", "The answer is A big city.", "The answer is not B.",
        "The answer is I think so", 'Answer("A")\nAnswer("C")\nAnswer("B")',
    ],
)  # fmt: skip
def test_hedges_and_other_words_choose_nothing(text):
    assert vote(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A city, plan B",
        "Consider:\nA. Rome\nB.",
        "A. Rome\nIt is old.\n\nB. Paris",
        "The answer is hard.\nLet me",
        r"\boxed{B",
        "Answer(" * 20_000,
    ],
    ids=lambda text: text[:30],
)
def test_stray_capitals_are_no_answer(text):
    assert vote(text) == "no answer"


def test_extract_setting():
    assert vote(r"I pick <b>. \boxed{C}", extract="<(.)>") == "B"
    assert vote("Answer: B", extract="boxed") == "no answer"


def test_a_choice_printed_twice_is_one_answer(load):
    [question] = load({"choices": ["x", "y", "x"], "answer": "C"})
    grades = ChoiceTask().assess(question, ["A", "B", "C"])
    assert [(grade.verdict.label, grade.key) for grade in grades] == [
        ("correct", "A"),
        ("wrong", "B"),
        ("correct", "A"),
    ]


def count_right(task, file, answer_of):
    questions = {q.id: q for q in task.load(outside("data/multi-temperature/questions.jsonl"))}
    rows = read_rows(outside(f"data/multi-temperature/{file}"))
    counts = Counter((row.id("question_id"), answer_of(row)) for row in rows)
    return sum(
        n
        for (id, answer), n in counts.items()
        if answer and task.grade(questions[id], answer) == Verdict.CORRECT
    )


def test_published_answers():
    assert count_right(ChoiceTask(), "answers.jsonl.gz", lambda row: row.text("answer")) == 62_309


@pytest.mark.parametrize(("extract", "right"), [(r'(?s)\A.*?Answer\(" ?(.).*?"\)', 8_840), (None, 8_992)])
def test_published_traces(extract, right):
    """With its authors' rule, the first letter of the first call, we get their figure."""
    task = ChoiceTask(TaskSettings(extract))
    assert count_right(task, "gpt-35-traces.jsonl.gz", lambda row: task.extract(row.text("text"))) == right
