"""What a row may look like."""

import pytest

from tests.command_line import tsbatch
from tests.exchange.helpers import analysed, graded, import_files, import_rows, row, stored
from tests.files import table, write_jsonl
from tsbatch import InputError, import_samples

RIGHT, WRONG = "so \\boxed{1}", "so \\boxed{7}"
DUMPS = {
    "plain": [row(text=RIGHT), row(text=WRONG)],
    "human-eval": [{"task_id": "q0", "completion": text, "temp": 0.6} for text in (RIGHT, WRONG)],
    "nemo-skills": [
        {
            "id": "q0",
            "generation": text,
            "expected_answer": "1",
            "predicted_answer": "1",
            "Temperature": "0.60",
        }
        for text in (RIGHT, WRONG)
    ],
    "gold beside text": [row(text=RIGHT, answer="1"), row(text=WRONG, answer="1")],
    "a judge's verdict": [row(text=RIGHT, answer="1", verdict="A"), row(text=WRONG, answer="1", verdict="B")],
    "answers": [{"question_id": "q0", "temperature": 0.6, "answer": answer} for answer in (1, 7.0)],
    "gold beside pred": [{"id": "q0", "temperature": 0.6, "answer": 1, "pred": pred} for pred in (1, 7)],
    "text or answer": [row(text=RIGHT, answer=None), row(text=None, answer="7")],
    "list": [{"id": "q0", "temperature": 0.6, "samples": [RIGHT, WRONG], "answer": "1"}],
    "list under text": [row(text=[RIGHT, WRONG], answer=["1"])],
    "qwen": [{"idx": "q0", "temperature": 0.6, "code": [RIGHT, WRONG], "pred": ["1", "7"], "answer": "1"}],
    "lm-eval": [{"doc_id": "q0", "temperature": 0.6, "resps": [[RIGHT, WRONG]], "target": "1"}],
    "list of answers": [{"id": "q0", "temperature": 0.6, "answers": [1, 7], "answer": 1}],
    "list of objects": [
        {
            "id": "q0",
            "answer": 1,
            "outputs": [{"text": text, "T": 0.6, "index": 9} for text in (RIGHT, WRONG)],
        }
    ],
    "objects with answers": [{"id": "q0", "temperature": 0.6, "samples": [{"answer": 1}, {"answer": 7}]}],
}


@pytest.mark.parametrize("name", DUMPS)
def test_every_dump_gives_one_right_and_one_wrong_trace(tmp_path, name):
    import_rows(tmp_path, DUMPS[name])
    graded(tmp_path / "run")
    assert stored(tmp_path, "question_id", "arm", "sample", "answer", "correct") == [
        ("q0", "0.6", 0, "1", True),
        ("q0", "0.6", 1, "7", False),
    ]


@pytest.mark.parametrize("empty", [None, ""])
def test_an_empty_generation_does_not_take_the_gold_answer_beside_it(tmp_path, empty):
    output = import_rows(tmp_path, [row(text=empty, answer="1"), row(text=WRONG, answer="1")])
    graded(tmp_path / "run")
    assert [verdict.label for (verdict,) in stored(tmp_path, "verdict")] == ["no_answer", "wrong"]
    assert "--column answer=" in output


def test_a_chosen_column_of_answers_stands(tmp_path):
    import_rows(tmp_path, [row(text=WRONG, mine="1"), row(text=RIGHT, mine=None)], "--column", "answer=Mine")
    graded(tmp_path / "run")
    assert stored(tmp_path, "text", "correct") == [(WRONG, True), (RIGHT, False)]


def test_answers_that_are_all_gold_are_pointed_out(tmp_path):
    rows = [{"id": f"q{i}", "temperature": 1, "answer": i + 1, "reply": "?"} for i in range(5)]
    assert "--column text=" in import_rows(tmp_path, rows)


def test_a_file_of_empty_traces_is_pointed_out(tmp_path):
    assert "is empty" in import_rows(tmp_path, [row(text=None), row(text="")])


def test_a_spreadsheet_with_lists_and_decimal_commas(tmp_path):
    (tmp_path / "s.csv").write_bytes(
        "\ufeffRun\r\n\r\nQuestion ID;Temperature;Responses;Tokens\r\nq1;0,6;['a', 'b'];[3, 4]\r\n".encode()
    )
    import_files(tmp_path, tmp_path / "s.csv")
    assert stored(tmp_path, "question_id", "arm", "text", "tokens") == [
        ("q1", "0.6", "a", 3),
        ("q1", "0.6", "b", 4),
    ]


def test_an_interval_is_one_answer(tmp_path):
    import_rows(tmp_path, [{"id": "q0", "temperature": 1, "answer": "[1, 2]"}])
    assert stored(tmp_path, "answer") == [("[1, 2]",)]


def test_temperatures_in_any_spelling_and_schedules(tmp_path):
    spellings = [0, "greedy", 1, "1.00", 0.6000000238, 3.5, "hot-then-cold"]
    import_rows(
        tmp_path, [row(temperature=t) for t in spellings] + [row(temperature=None)], "--temperature", "1"
    )
    analysed(tmp_path / "run")
    counts = {line["temperature"]: line["n"] for line in table(tmp_path / "run", "questions")}
    assert counts == {"0.0": "2", "0.6": "1", "1.0": "3", "3.5": "1", "hot-then-cold": "1"}


def test_entropy_tokens_and_truncation_reach_the_tables(tmp_path):
    import_rows(
        tmp_path, [row(entropy=0.5, tokens=10, finish_reason="MAX_TOKENS"), row(entropy=1.5, tokens=30)]
    )
    analysed(tmp_path / "run")
    (line,) = table(tmp_path / "run", "questions")
    assert (line["entropy"], line["entropy_kind"], line["truncated"]) == ("1.0", "imported", "1")
    assert stored(tmp_path, "tokens", "finish_reason") == [(10, "length"), (30, None)]


def test_gaps_are_kept_but_closed_in_pools(tmp_path):
    output = import_rows(tmp_path, [row(sample=2_000_000_000), row(sample=3, text=WRONG), row()])
    analysed(tmp_path / "run")
    assert "gaps" in output
    assert stored(tmp_path, "sample", "correct") == [(3, False), (2_000_000_000, True), (2_000_000_001, True)]
    assert [(line["n"], line["c"]) for line in table(tmp_path / "run", "questions")] == [("3", "2")]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (row(question=77), "'q77' is not the id of a question"),
        (row(sample=0), "is also at"),
        (row(sample=-1), "whole number from 0"),
        (row(sample=1.5), "whole number"),
        (row(tokens=2**40), "whole number from 0"),
        (row(temperature=-1), "from 0 to 100"),
        (row(temperature="mixed"), "neither a temperature"),
        (row(temperature="../up"), "not a number"),
        (row(temperature=None), "'temperature' is empty"),
        (row(temperature="NA"), "'temperature' is empty"),
        (row(temperature=float("nan")), "'temperature' is empty"),
        (row(temperature=[0.6]), "holds a list"),
        ({"question_id": "q0", "text": "x"}, "--temperature"),
        ({"question_id": "q0", "temperature": 1, "reply": "x"}, "--column text=NAME"),
        ({"temperature": 1, "text": "x"}, "--column question_id=NAME"),
        (row(entropy=-3), "entropy is -3"),
        (row(text={"a": 1}), "holds a list or an object"),
        (row(text=["a", "b"], tokens=[1]), "lists 2 samples"),
        (row(token_ids=[1, "x"], token_entropy=[0, 0]), "lists of numbers"),
        (row(model="a\x1b[2Jb"), "printable"),
    ],
)
def test_a_bad_last_row_is_named_and_leaves_nothing(tmp_path, bad, message):
    output = import_rows(tmp_path, [row(sample=0), row(1), bad], status=2)
    assert "samples.jsonl, line 3: " in output
    assert message in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["questions.jsonl", "samples.jsonl"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--column", "txet=a"], "Did you mean 'text'"),
        (["--column", "text"], "OURS=THEIRS"),
        (["--column", "entropy=h"], "no column 'h'"),
        (["--temperature", "-2"], "--temperature"),
        (["--task", "maths"], "'math'"),
        (["--extract", "("], "extract"),
        (["--set", "samples=3"], "no use for this setting"),
        (["--set", "voting.tau=3"], "unknown key 'tau'"),
        (["--set", "base_temperature=0.7"], "not among the temperatures"),
        (["--set", "grading.speed=2"], "no option 'speed'"),
        (["--questions", "aime52"], "neither a file nor a built-in"),
    ],
)
def test_a_bad_option_leaves_nothing(tmp_path, options, message):
    assert message in import_rows(tmp_path, [row()], *options, status=2)
    assert not (tmp_path / "run").exists()


def test_a_file_without_samples_is_refused(tmp_path):
    assert "no samples" in import_rows(tmp_path, [], status=2)


def test_the_encoding_holds_for_tables_of_samples_and_of_questions_but_not_for_json(tmp_path):
    (tmp_path / "q.csv").write_text("id,question,answer\nq0,円周を求めよ,2π\n", "shift_jis")
    (tmp_path / "a.csv").write_text("id,text\nq0,答え \\boxed{2π}\n", "shift_jis")
    (tmp_path / "b.jsonl").write_text('{"id": "q0", "text": "答えは \\\\boxed{3π}"}\n', "utf-8")
    files, options = (
        [tmp_path / "a.csv", tmp_path / "b.jsonl"],
        {"questions": tmp_path / "q.csv", "temperature": 1},
    )
    with pytest.raises(InputError, match="--encoding"):
        import_samples(files, tmp_path / "run", **options)
    sweep = import_samples(files, tmp_path / "run", encoding="shift_jis", **options)
    sweep.verify()
    assert [(trace.answer, trace.correct) for trace in sweep.traces()] == [("2π", True), ("3π", False)]


def test_doubts_are_exported_and_counted_by_arm_with_the_questions_that_rest_on_them(tmp_path):
    several = "It is \\boxed{9}. No, on second thought it must be \\boxed{%d}."
    rows = [row(0, several % 1), row(0), row(1, several % 2), row(1, several % 7, temperature=1.2)]
    import_rows(tmp_path, rows)
    tsbatch("aggregate", tmp_path / "run")
    assert stored(tmp_path, "doubt") == [("several answers",), (None,), *[("several answers",)] * 2]
    assert [cell["doubtful"] for cell in table(tmp_path / "run", "questions")] == ["1", "1", "1"]
    (summary,) = table(tmp_path / "run", "summary")
    assert [summary[name] for name in ("doubtful", "doubtful_not_correct", "solved_in_doubt")] == [
        "3",
        "1",
        "1",
    ]
    (suspect,) = table(tmp_path / "run", "suspects")
    assert suspect["severity"] == "warning" and "alone solve 1 question" in suspect["cause"]


def test_questions_from_rows_can_be_excluded_and_keep_their_own_gold_and_task(tmp_path):
    sums = [
        {"id": "a", "question": "Which country is it?", "answer": "Ireland", "gt": "Irel", "pred": "Irel"},
        {"id": "b", "question": "Name the even primes.", "answer": "{2", "gt": "{2", "pred": "2"},
    ]
    file = write_jsonl(tmp_path / "sums.jsonl", [each | {"text": "\\boxed{Ireland}"} for each in sums])
    with pytest.warns(UserWarning, match="Left out 1 traces|Took 1 question"):
        sweep = import_samples(file, tmp_path / "sums", temperature=1, overrides=["exclude=[b]"])
    assert [(question.id, question.answer) for question in sweep.questions("questions")] == [("a", "Ireland")]
    quiz = {
        "question": "Which is largest?\nA. Mars\nB. Jupiter\nC. Venus",
        "gold": "B",
        "text": "The answer is B.",
    }
    with pytest.warns(UserWarning, match="Took 1 question"):
        sweep = import_samples(write_jsonl(tmp_path / "quiz.jsonl", [quiz]), tmp_path / "quiz", temperature=1)
    sweep.verify()
    assert [trace.correct for trace in sweep.traces()] == [True]


def test_a_column_without_a_name_is_not_read(tmp_path):
    import_rows(tmp_path, [{"": 7} | row(), row(text="b", note="rows may differ")])
    assert stored(tmp_path, "model", "sample") == [("imported", 0), ("imported", 1)]
