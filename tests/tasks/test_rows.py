import json
import re
import sys

import pytest

from tests.outside import REPOSITORY, outside
from tsbatch.errors import InputError
from tsbatch.formats.findings import gathered
from tsbatch.tasks import Question, TaskSettings, task_class
from tsbatch.tasks.rows import load_questions
from tsbatch.verdicts import Verdict


@pytest.fixture
def load(tmp_path):
    def load(content, **columns):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "q.txt").write_bytes(text.encode())
        return list(load_questions(tmp_path / "q.txt", TaskSettings(columns=columns)))

    return load


@pytest.mark.parametrize(
    "row",
    [
        {"id": 7, "question": "Q", "answer": 4, "solution": "S"},
        {"unique_id": "7", "problem": " Q\r\n\0", "expected_answer": "4", "reference_solution": "S"},
        {"idx": 7.0, "Problem": "Q", "final_answer": ["4"], "solutions": ["S", ""]},
        {"Question ID": "7.0", "prompt": "Q", "ground_truth": 4.0, "solutions": '["S"]'},
        {"id": 7, "question": "Q", "answer": "S\n#### 4"},
    ],
)
def test_the_names_that_public_sets_use(load, row):
    assert load([row]) == [Question("7", "Q", "4", ("S",))]


def test_a_file_without_answers_gives_them_in_its_solutions(load):
    assert load([{"problem": "Q", "solution": r"So \boxed{\frac{1}{2}}."}])[0].answer == r"\frac{1}{2}"


def test_rows_without_ids_count_from_zero(load):
    assert [(q.id, q.answer) for q in load("question,answer\nA,025\n\nB,0\n")] == [("0", "025"), ("1", "0")]


def test_the_config_names_columns(load):
    text = "Meine Aufgaben;;\nNr.;Frage;Lösung;answer\n5;Q;4;no\n"
    assert load(text, id="Nr.", question="Frage", answer="Lösung") == [Question("5", "Q", "4", ())]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("id,question,answer\n1,A,1\n2,B,2\n1.0,C,3\n", {}, "line 4: the id '1' is also on line 2"),
        ("id,question,answer\n1,A,1\n,B,2\n", {}, "line 3: 'id' is empty"),
        ("question,answer,label\nA,,x\n", {}, "line 2: 'answer' is empty"),
        ("frage,answer\nA,1\n", {}, "no column 'question'.*'frage', 'answer'.*columns: {question: NAME}"),
        ("question,answer\nA,1\n", {"id": "nr"}, "no column 'nr'"),
        ("question,answer\nA,1\n", {"solution": "why"}, "no column 'why'"),
        ("question,answer\nA,1\n", {"anser": "x"}, "Did you mean 'answer'"),
        ("question,answer\n", {}, "has no questions"),
        ("", {}, "has no questions"),
        ([{"question": "A", "answer": [1, 2]}], {}, "line 1: 'answer' holds a list"),
        ([{"question": "A", "answer": 1}, {"id": 0, "question": "B", "answer": 1}], {}, "line 1: .*no id"),
    ],
)
def test_bad_files_are_explained(load, content, columns, message):
    with pytest.raises(InputError, match=message):
        load(content, **columns)


@pytest.mark.parametrize(
    ("file", "count", "first_id", "solved"),
    [
        ("aime24.jsonl", 30, "aime24-0", 30),
        ("aime25.jsonl", 30, "aime25-0", 29),
        ("aime24-aimo.jsonl", 30, "60", 30),
        ("math500.jsonl", 500, "test/precalculus/807.json", 500),
        ("math-graded/questions.jsonl", 100, "0", 100),
    ],
)
def test_real_files(file, count, first_id, solved):
    questions = list(load_questions(outside(f"data/{file}"), TaskSettings()))
    assert (len(questions), questions[0].id, sum(bool(q.solutions) for q in questions)) == (
        count,
        first_id,
        solved,
    )


def test_the_manuals_own_task(tmp_path, monkeypatch):
    page = (REPOSITORY / "docs/extending.md").read_text("utf-8")
    (tmp_path / "anagrams.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "words.csv").write_text("question,answer\nTNELSI,listen\n")
    monkeypatch.syspath_prepend(tmp_path)
    task = task_class("anagrams:AnagramTask")()
    del sys.modules["anagrams"]
    [question] = task.load(tmp_path / "words.csv")
    grades = task.assess(question, [task.extract("Word: inlets? No.\nWord: Listen"), "tinsel"])
    assert [(grade.verdict, grade.key) for grade in grades] == [
        (Verdict.CORRECT, "listen"),
        (Verdict.WRONG, "tinsel"),
    ]
    assert task.extract("I give up.") is None


@pytest.mark.parametrize(
    ("separator", "cell", "gold", "warning"),
    [
        (";", "0,5", "0.5", "is read as 0.5"),
        (";", "-1.234,5", "-1234.5", "is read as -1234.5"),
        (";", "12,5%", "12.5%", "is read as 12.5%"),
        (";", "1,23457E+11", "1.23457E+11", "rounded"),
        (";", "1.200", "1.200", "is not read as 1200"),
        (";", "0.125", "0.125", None),
        (";", "0, 5", "0, 5", None),
        (";", "(1,2)", "(1,2)", None),
        (";", "1,2,3", "1,2,3", None),
        ("\t", "3,14", "3,14", "not read as a decimal"),
        ("\t", "58,500", "58,500", None),
    ],
)
def test_a_gold_answer_with_a_decimal_comma(tmp_path, caplog, separator, cell, gold, warning):
    (tmp_path / "q.csv").write_text(f"id;question;answer\n1;How much?;{cell}\n".replace(";", separator))
    assert [question.answer for question in load_questions(tmp_path / "q.csv", TaskSettings())] == [gold]
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(("column", "warns"), [("Nr", True), ("solution", False)])
def test_numbering_rows_beside_an_unknown_column_is_announced(tmp_path, caplog, column, warns):
    (tmp_path / "q.csv").write_text(f"{column},question,answer\n1,How much?,2\n")
    assert [question.id for question in load_questions(tmp_path / "q.csv", TaskSettings())] == ["0"]
    assert ("'nr'" in caplog.text) == warns


@pytest.mark.parametrize("form", ["{}\n{}\n", "Exam\n\n{},\n{},\n", "sep=,\n,{}\n,{}"])
def test_mmlus_own_files_have_no_header(tmp_path, form):
    rows = "What is 2+2?,3,4,5,6,B", '"Which, then?",input,target,iron,neon,D'
    (tmp_path / "q.csv").write_text(form.format(*rows))
    first, second = task_class("choice")().load(tmp_path / "q.csv")
    assert (first.text, first.answer) == ("What is 2+2?\n\nA. 3\nB. 4\nC. 5\nD. 6", "B")
    assert (second.id, second.answer) == ("1", "D")


def test_reading_goes_on_after_a_row_with_too_many_cells(load):
    with (
        pytest.raises(InputError, match=r"(?s)line 2: the row has 4 cells.*line 3: 'answer' is empty"),
        gathered(),
    ):
        load("id,question,answer\n0,What is 1,000 + 1?,1001\n1,What is 2+2?,\n")
