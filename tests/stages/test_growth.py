"""Launching a changed config into a run that has samples."""

import json
import lzma
import shutil

import pytest
import yaml

from tests.runs import CHANCES, finish, model, rows_on_disk, sample, start, traces, write_questions
from tsbatch.errors import InputError
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.manifest import Manifest
from tsbatch.store.run import Run

DATASET = {"name": "d", "path": "questions.jsonl", "prompt": "{question}"}


def to_draw(run):
    return sum(item.traces for item in RunState(run).unfinished("generate"))


def edit_questions(folder, change):
    path = folder / "questions.jsonl"
    rows = change([json.loads(line) for line in path.read_text().splitlines()])
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("change", "new_traces"),
    [
        ({"samples": 12}, 5 * 2 * 4),
        ({"samples": 5}, 0),
        ({"temperatures": [0, 0.6, 0.9, 1.2]}, 5 * 8),
        ({"temperatures": [0.6]}, 0),
        ({"models": [model(), model("n")]}, 85),
        ({"datasets": [DATASET | {"name": "e"}, DATASET]}, 85),
        ({"datasets": [DATASET | {"exclude": ["q1"]}]}, 0),
        ({"datasets": [DATASET | {"limit": 2}]}, 0),
        ({"shard_samples": 3, "top_p": 1, "top_k": -1, "models": [model(engine_args={"batch": 3})]}, 0),
    ],
)
def test_only_what_is_new_is_drawn_and_the_tables_equal_a_fresh_runs(tmp_path, change, new_traces):
    old_files = {
        path: path.stat().st_mtime_ns for path in finish(start(tmp_path)).run.path.glob("samples/*/*/*/*")
    }
    grown = start(tmp_path, **change)
    assert to_draw(grown) == new_traces
    assert current_tables(finish(grown)) == current_tables(finish(start(tmp_path, "fresh", **change)))
    assert old_files == {path: path.stat().st_mtime_ns for path in old_files}


def test_questions_may_be_added_and_reordered(tmp_path):
    before = traces(finish(start(tmp_path)).run)
    write_questions(tmp_path / "questions.jsonl", [*CHANCES, 0.5])
    edit_questions(tmp_path, lambda rows: rows[::-1])
    run = start(tmp_path)
    assert to_draw(run) == 17
    assert before.items() <= traces(finish(run).run).items()


def test_a_corrected_gold_answer_is_graded_again_without_sampling(tmp_path):
    def solved(run_state):
        return sum(row["c"] for row in current_tables(run_state)["questions"] if row["question_id"] == "q0")

    assert solved(finish(start(tmp_path, max_tokens=20))) == 17
    edit_questions(tmp_path, lambda rows: [rows[0] | {"answer": "7"}, *rows[1:]])
    run = start(tmp_path, max_tokens=20)
    assert (to_draw(run), len(RunState(run).unfinished("verify"))) == (0, 1)
    assert solved(finish(run)) == 0


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"max_tokens": 10}, "max_tokens is 10, but m in .* was sampled with 11"),
        ({"seed": 1}, "seed"),
        ({"top_p": 0.9}, "top_p"),
        ({"top_k": 3}, "top_k"),
        ({"min_p": 0.1}, "min_p"),
        ({"stop": ["x"]}, "stop"),
        ({"system": "Be brief."}, "system"),
        ({"datasets": [DATASET | {"prompt": "Q: {question}"}]}, "prompt"),
        ({"models": [model(dtype="float32")]}, "dtype"),
        ({"models": [model(thinking=True)]}, "thinking"),
        ({"models": [model(chat=False)]}, "chat"),
        ({"models": [model("other") | {"name": "m"}]}, "id"),
        ({"models": [model("other") | {"name": "m"}], "datasets": [DATASET | {"name": "e"}]}, "id"),
    ],
)
def test_a_change_that_would_alter_samples_is_refused_by_name(tmp_path, change, key):
    sample(start(tmp_path))
    manifest = (tmp_path / "run" / "run.yaml").read_bytes()
    with pytest.raises(InputError, match=rf"config.yaml, line \d+: {key}"):
        start(tmp_path, **change)
    assert (tmp_path / "run" / "run.yaml").read_bytes() == manifest


def test_the_refusal_holds_for_what_left_the_config_and_came_back(tmp_path):
    schedule = {"temperatures": [0.6, "s"], "arms": {"s": {"by_position": {0: 1.0}}}}
    sample(start(tmp_path, **schedule))
    start(tmp_path)
    start(tmp_path, models=[model("n")], seed=4)
    with pytest.raises(InputError, match="seed"):
        start(tmp_path, seed=4)
    with pytest.raises(InputError, match="schedule s"):
        start(tmp_path, **schedule | {"arms": {"s": {"by_position": {0: 0.9}}}})


def test_a_reworded_question_is_refused(tmp_path):
    sample(start(tmp_path))
    edit_questions(tmp_path, lambda rows: [rows[0] | {"question": "Say 9"}, *rows[1:]])
    with pytest.raises(InputError, match="question 'q0' of d has other text"):
        start(tmp_path)


def test_anything_may_change_before_the_first_sample(tmp_path):
    start(tmp_path)
    edit_questions(tmp_path, lambda rows: [rows[0] | {"question": "Say 9 p=1"}])
    run = start(tmp_path, max_tokens=30)
    sample(run)
    assert rows_on_disk(run) == 17
    assert all(text.endswith("{9}") for text, *_ in traces(run).values())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"models": [model(context_length=21)]}, r"line \d+: max_tokens is 11.*'q3'.*21-token.*at most 10"),
        ({"datasets": [DATASET | {"exclude": ["q9"]}]}, "exclude names 'q9'"),
    ],
)
def test_a_refused_config_leaves_no_folder(tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        start(tmp_path, **change)
    assert not (tmp_path / "run").exists()


def test_a_copy_needs_nothing_outside_itself(tmp_path):
    (tmp_path / "cluster").mkdir()
    tables = current_tables(finish(start(tmp_path / "cluster")))
    shutil.copytree(tmp_path / "cluster" / "run", tmp_path / "laptop", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "cluster")
    copy = Run.open(tmp_path / "laptop")
    assert not RunState(copy).unfinished("vote")
    shutil.rmtree(copy.path / "verdicts")
    shutil.rmtree(copy.path / "pools")
    assert current_tables(finish(copy)) == tables


@pytest.mark.parametrize("is_sampled", [False, True])
def test_a_launch_that_broke_off_leaves_no_question_or_prompt_behind(tmp_path, monkeypatch, is_sampled):
    run = start(tmp_path)
    if is_sampled:
        sample(run)
    added = {"id": "q5", "question": "Say 77 p=1", "answer": "77"}
    edit_questions(tmp_path, lambda rows: [rows[0] | {"answer": "7"}, *rows[1:], added])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Manifest, "as_written", lambda manifest: 1 / 0)
        start(tmp_path)
    for name, chances in (("same", CHANCES), ("grown", [*CHANCES, 1])):
        write_questions(tmp_path / "questions.jsonl", chances)
        assert current_tables(finish(start(tmp_path))) == current_tables(finish(start(tmp_path, name)))


def test_a_compressed_file_is_named_without_its_extensions_unless_format_1_named_it_otherwise(tmp_path):
    questions = write_questions(tmp_path / "questions.jsonl")
    (tmp_path / "q.jsonl.xz").write_bytes(lzma.compress(questions.read_bytes()))
    dataset = {"path": "q.jsonl.xz"}
    assert list(start(tmp_path, "new", datasets=[dataset]).manifest.datasets) == ["q"]
    manifest = finish(start(tmp_path, datasets=[dataset | {"name": "q.jsonl"}])).run.path / "run.yaml"
    content = yaml.safe_load(manifest.read_text()) | {"format": 1}
    del content["config"]["datasets"][0]["name"]
    manifest.write_text(yaml.safe_dump(content))
    assert to_draw(Run.open(manifest.parent)) == to_draw(start(tmp_path, datasets=[dataset])) == 0
