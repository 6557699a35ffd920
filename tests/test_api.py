import json
import re
from collections import Counter
from fractions import Fraction
from math import comb
from pathlib import Path

import numpy as np
import pytest

import tsbatch
from tests.cluster import write_profile
from tests.files import snapshot, write_jsonl
from tests.runs import model, sample, start, write_config, write_questions


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    return tsbatch.launch(
        write_config(folder), folder / "run", overrides=["samples=6", "datasets.d.exclude=q1"]
    )


def test_every_public_name_resolves():
    assert [getattr(tsbatch, name).__name__ for name in tsbatch.__all__] == tsbatch.__all__


def test_the_other_documented_import_paths_stay_public():
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    names = {}
    exec(re.search(r"## Other public import paths.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert {"read_rows", "load_questions"} <= names.keys()
    assert [names[name] for name in ("Engine", "Completion", "Task")] == [
        tsbatch.Engine,
        tsbatch.Completion,
        tsbatch.Task,
    ]


def test_the_arrays_the_traces_and_the_tables_agree(sweep):
    pool = tsbatch.open_run(str(sweep.path)).pool()
    assert sweep.status()["complete"]
    assert (sweep.pairs, pool.correct.shape) == ([("m", "d")], (4, 3, 6))
    assert [question.id for question in sweep.questions("d")] == pool.question_ids == ["q0", "q2", "q3", "q4"]
    right = Counter(
        trace.question_id for trace in sweep.traces(temperature=0.6, verdict=tsbatch.Verdict.CORRECT)
    )
    assert [right[name] for name in pool.question_ids] == pool.c[:, 1].tolist()
    table = {(row["temperature"], row["k"]): row["pass_at_k"] for row in sweep.table("pass_at_k")}
    assert tsbatch.pass_at_k(pool.n[:, 1], pool.c[:, 1], 4).mean() == pytest.approx(table["0.6", 4])
    assert tsbatch.mixed_pass_at_k(pool.n[:, 1:], pool.c[:, 1:], 8).mean() == pytest.approx(table["mixed", 8])
    assert tsbatch.vote(pool.answer[:, 1:]).round.tolist() == [
        row["exit_round"] or 0 for row in sweep.table("exits")
    ]


def test_a_verdict_may_be_spelled_as_in_the_export(sweep):
    assert len(list(sweep.traces(verdict="correct"))) == sweep.pool().c.sum() > 0
    with pytest.raises(tsbatch.InputError, match="'correct'"):
        sweep.traces(verdict="corect")


def test_estimators_take_numbers_and_lists():
    assert tsbatch.pass_at_k(10, 3, 4) == pytest.approx(float(1 - Fraction(comb(7, 4), comb(10, 4))))
    assert tsbatch.pass_at_k(4, [[0, 4]], [1, 5]).shape == (1, 2, 2)
    assert np.isnan(tsbatch.pass_at_k(4, 1, 5))
    assert tsbatch.mixed_pass_at_k([4, 2], [1, 1], [1, 2]).tolist() == pytest.approx(
        [3 / 8, 1 - 3 / 4 * 1 / 2]
    )


def test_voting_keeps_the_callers_own_answer_numbers():
    big = 10**12
    exits = tsbatch.vote([[[5, big, big, big]] * 2, [[-1] * 4] * 2], tau_intra=0.6, min_rounds=2)
    assert (exits.round.tolist(), exits.answer.tolist()) == ([3, 0], [big, -1])


@pytest.mark.parametrize(
    "call",
    [
        lambda: tsbatch.pass_at_k(3, 4, 1),
        lambda: tsbatch.pass_at_k(3, 0.5, 1),
        lambda: tsbatch.pass_at_k(3, 1, 0),
        lambda: tsbatch.mixed_pass_at_k(3, 1, 1),
        lambda: tsbatch.vote([[1, 2]]),
        lambda: tsbatch.vote([[["a"]]]),
        lambda: tsbatch.vote([[[1]]], tau_intra=80),
    ],
)
def test_impossible_arrays_are_refused(call):
    with pytest.raises(ValueError, match=r"must|need|shares"):
        call()


def test_nothing_stale_or_ambiguous_is_handed_out(tmp_path):
    sweep = tsbatch.open_run(start(tmp_path, models=[model(), model("n")]).path)
    with pytest.raises(tsbatch.InputError, match="Name the model"):
        sweep.pool()
    with pytest.raises(tsbatch.WorkError, match="aggregate"):
        sweep.pool("n")
    with pytest.raises(tsbatch.WorkError, match="summary"):
        sweep.table("summary")
    with pytest.raises(tsbatch.InputError, match="not a run"):
        tsbatch.open_run(tmp_path)


def test_a_failed_launch_of_a_dict_raises_with_its_cause(tmp_path):
    (tmp_path / "fail").touch()
    config = {
        "models": [model(engine_args={"faults": str(tmp_path)})],
        "datasets": [{"path": write_questions(tmp_path / "q.jsonl")}],
        "temperatures": [0.6],
        "samples": 2,
    }
    with pytest.raises(tsbatch.WorkError, match="told to fail"):
        tsbatch.launch(config, tmp_path / "run")


def stages_done(sweep):
    return [name for name, counts in sweep.status()["stages"].items() if counts["done"] == counts["total"]]


def test_each_stage_method_goes_as_far_as_its_stage(tmp_path):
    run = start(tmp_path)
    sample(run)
    sweep = tsbatch.open_run(run.path)
    sweep.verify()
    assert stages_done(sweep) == ["generate", "verify"]
    sweep.aggregate()
    assert stages_done(sweep) == ["generate", "verify", "aggregate"]
    sweep.vote(min_rounds=3, temperatures=(0.6, 1.2))
    assert sweep.table("exits")[0]["exit_round"] == 3
    sweep.report()
    assert sweep.status()["complete"]
    sweep.verify(force=True)
    assert stages_done(sweep) == ["generate", "verify"]


def test_an_unfinished_run_raises_or_warns_until_it_is_resubmitted(tmp_path):
    run = start(tmp_path)
    sample(run, only=lambda shard: shard.arm != "1.2")
    sweep = tsbatch.open_run(run.path)
    with pytest.raises(tsbatch.WorkError, match="not complete"):
        sweep.aggregate()
    with pytest.warns(UserWarning, match="Partial") as caught:
        sweep.aggregate(partial=True)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="The export has what there is"):
        assert sweep.export(tmp_path / "some.csv", temperature=0.6) == 5 * 8
    sweep.resubmit(overrides=["samples=10"])
    assert sweep.pool().n[:, 1:].tolist() == [[10, 10]] * 5


def test_a_refused_forced_verify_changes_nothing(sweep, tmp_path):
    before = snapshot(sweep.path)
    with pytest.raises(tsbatch.InputError, match="no such file"):
        sweep.verify(force=True, cluster=tmp_path / "typo.yaml")
    with pytest.raises(tsbatch.InputError, match="Drop --cluster"):
        sweep.verify(force=True, cluster=write_profile(tmp_path), partial=True)
    assert snapshot(sweep.path) == before


def test_an_export_imports_to_the_same_counts(sweep, tmp_path):
    pool = sweep.pool()
    assert sweep.export(tmp_path / "all.jsonl") == pool.n.sum()
    questions = sweep.path.parent / "questions.jsonl"
    copy = tsbatch.import_samples([tmp_path / "all.jsonl"], tmp_path / "copy", questions={"d": questions})
    copy.aggregate()
    assert (copy.pairs, copy.pool().c.tolist()) == (sweep.pairs, pool.c.tolist())


def test_an_import_takes_other_column_names_and_an_export_filters(tmp_path):
    rows = [{"question_id": "q0", "reply": f"It is {number}."} for number in (1, 2, 1)]
    sweep = tsbatch.import_samples(
        str(write_jsonl(tmp_path / "replies.jsonl", rows)),
        tmp_path / "run",
        questions=write_questions(tmp_path / "q.jsonl", [1]),
        model="mine",
        temperature=0.7,
        extract="last-number",
        columns={"text": "reply"},
    )
    sweep.verify()
    assert sweep.export(tmp_path / "wrong.jsonl", verdict="wrong", with_text=False) == 1
    row = json.loads((tmp_path / "wrong.jsonl").read_text())
    assert (row["model"], row["temperature"], row["answer"], "text" in row) == ("mine", 0.7, "2", False)
    with pytest.raises(tsbatch.InputError, match="no file"):
        tsbatch.import_samples([], tmp_path / "other")


@pytest.mark.slurm
def test_jobs_can_be_submitted_and_cancelled(tmp_path, slurm):
    sweep = tsbatch.open_run(start(tmp_path).path)
    sweep.resubmit(cluster=write_profile(tmp_path))
    assert slurm.queue()
    assert sweep.cancel() > 0
    assert not slurm.queue()
    assert sweep.status()["cancelled"]
