"""Scores, prefills and the questions' digests go out with an export, and come back with an import."""

import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import graded, import_files, import_rows, row
from tests.files import read_jsonl, snapshot, write_jsonl


def exported(folder, *names, options=()):
    tsbatch("export", folder / "run", folder / "out.jsonl", *options)
    return [tuple(each[name] for name in names) for each in read_jsonl(folder / "out.jsonl")]


def reward(question, trace, gold):
    return 0.125


def test_new_scores_of_the_same_traces_replace_the_old_and_say_so(tmp_path):
    rows = [row(1, "a", score=0.5, score_orm=-2.5, score_note="good"), row(0, "b", score=1, score_orm=None)]
    assert "score" not in import_rows(tmp_path, rows).replace(str(tmp_path), "")
    assert exported(tmp_path, "text", "score", "score_orm") == [("b", 1, None), ("a", 0.5, -2.5)]
    assert "score_note" not in read_jsonl(tmp_path / "out.jsonl")[0]
    said = import_rows(
        tmp_path, [row(1, "a", score=0.25, rm=3), row(0, "b", rm=4)], "--column", "score_orm=rm"
    )
    assert "Replaced 'score' of 1 trace" in said and "Replaced 'score_orm' of 1 trace" in said
    assert "Added 'score_orm' to 1 trace" in said and "Imported 0" in said
    graded(tmp_path / "run")
    assert exported(tmp_path, "score", "score_orm", options=["--format", "chat"]) == [(1, 4), (0.25, 3)]
    before = snapshot(tmp_path / "run" / "scores")
    assert "Replaced" not in import_files(tmp_path, tmp_path / "samples.jsonl", "--column", "score_orm=rm")
    assert snapshot(tmp_path / "run" / "scores") == before


def test_scores_beside_a_list_of_samples(tmp_path):
    import_rows(tmp_path, [row(text=["a", "b"], score_prm=[0.1, 0.2], score_mean=0.15)])
    assert exported(tmp_path, "text", "score_prm") == [("a", 0.1), ("b", 0.2)]
    assert "score_mean" not in read_jsonl(tmp_path / "out.jsonl")[0]


def test_a_score_that_is_no_number_is_named_unless_all_are_words(tmp_path):
    said = import_rows(
        tmp_path, [row(score_rm=value, score_why="fine") for value in (1, "(1.5)", "NA", None)]
    )
    assert "line 2: 'score_rm' is '(1.5)'" in said and said.count("line") == 1


def test_a_graders_number_stands_beside_the_users(tmp_path):
    import_rows(tmp_path, [row(score=0.92)], "--task", f"{__name__}:reward")
    graded(tmp_path / "run")
    assert exported(tmp_path, "score", "grader_score", "graded_by") == [(0.92, 0.125, "function")]


def test_traces_that_a_model_graded_ask_for_one(tmp_path):
    rows = [row(graded_by="model")]
    assert "--set grader.model=NAME" in import_rows(tmp_path, rows)
    assert "grader.model" not in import_rows(tmp_path, rows, "--set", "grader.model=judge")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_prefill_and_inserted_tokens_come_back(tmp_path, name):
    tokens = {"token_ids": [5, 6], "token_entropy": [0.5, None]}
    import_rows(tmp_path, [row(text="1}", prefill="So \\boxed{", forced=True, **tokens), row(1, forced=0)])
    graded(tmp_path / "run")
    tsbatch("export", tmp_path / "run", tmp_path / name)
    (copy := tmp_path / "copy").mkdir()
    import_files(copy, tmp_path / name)
    graded(copy / "run")
    assert exported(copy, "prefill", "text", "correct", "forced", "token_entropy") == [
        ("So \\boxed{", "1}", True, 1, [0.5, None]),
        (None, "\\boxed{1}", False, 0, None),
    ]
    assert exported(copy, "messages", options=["--format", "chat"])[0][0][-1]["content"] == "So \\boxed{1}"


def test_exports_whose_ids_stand_for_other_questions_are_not_pooled(tmp_path):
    for name, chances in (("a", [1, 0.5]), ("b", [1, 0.25])):
        runs.write_questions(tmp_path / "questions.jsonl", chances)
        runs.sample(runs.start(tmp_path, name, temperatures=[0.6], samples=2, seed=ord(name)))
        tsbatch("export", tmp_path / name, tmp_path / f"{name}.jsonl")
    both = tmp_path / "b.jsonl", tmp_path / "a.jsonl", "--renumber"
    assert "a.jsonl, line 3: the trace answered another text" in import_files(tmp_path, *both, status=2)
    questions = read_jsonl(tmp_path / "questions.jsonl")
    write_jsonl(
        tmp_path / "questions.jsonl", [q | {"question": q["question"].replace(" ", "\n")} for q in questions]
    )
    assert "Imported 4 " in import_files(tmp_path, both[0], "--renumber")
    assert "Imported 4 " in import_files(tmp_path, *both, "--column", "question_digest=none")
