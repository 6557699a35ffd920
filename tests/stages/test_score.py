"""Each trace is scored once, whatever happens to its run, and scores of different sources never mix."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import import_rows, row
from tests.files import table
from tsbatch.chain import Stage
from tsbatch.control import Control, Interrupted, Setup
from tsbatch.errors import InputError
from tsbatch.stages import score as stage
from tsbatch.stages.execute import execute
from tsbatch.state import score_items
from tsbatch.state.run import RunState
from tsbatch.store.pools import read_pool
from tsbatch.store.run import Run
from tsbatch.traces.reading import read_traces

CALLS = Counter()
LENGTH = {"length": {"function": f"{__name__}:length"}}


def length(question, trace):
    CALLS[question, trace] += 1
    return len(question) + len(trace) / 100


def picky(question, trace):
    return {"none": None, "nan": float("nan"), "text": "1"}[trace]


def grade(question, trace, gold):
    return 1.0 if f"{{{gold}}}" in trace else 0.1


@pytest.fixture(autouse=True)
def no_calls_yet(monkeypatch):
    CALLS.clear()
    monkeypatch.setattr(score_items, "TRACES_AN_ITEM", 40)


def assert_scored_once(run):
    """Finish the run. Its traces and its pool have the right scores, for which no trace was read twice."""
    (state,) = runs.finish(run, "aggregate").pairs.values()
    pool, questions = (
        read_pool(state.pool_path),
        runs.write_questions(run.path / "q").read_text().splitlines(),
    )
    expected = np.full(pool.verdict.shape, np.nan)
    for trace in read_traces(run):
        number = pool.question_ids.index(trace.question_id)
        question = questions[number].split('"')[7]
        assert trace.signal("score_length") == len(question) + len(trace.text) / 100
        assert CALLS[question, trace.text] == 1
        if trace.sample < pool.n[number, arm := pool.arms.index(trace.arm)]:
            expected[number, arm, trace.sample] = trace.signal("score_length")
    np.testing.assert_array_equal(pool.signal("score_length"), expected)
    assert np.count_nonzero(~np.isnan(expected)) == pool.n.sum() > 0
    return pool


def test_more_samples_a_raised_limit_and_a_new_gold_cost_only_the_new_traces(tmp_path):
    assert assert_scored_once(runs.start(tmp_path, scorers=LENGTH, samples=4, max_tokens=6)).truncated.any()
    assert_scored_once(runs.start(tmp_path, scorers=LENGTH, max_tokens=6))
    assert not assert_scored_once(runs.start(tmp_path, scorers=LENGTH, max_tokens=20)).truncated.any()
    file = tmp_path / "questions.jsonl"
    file.write_text(file.read_text().replace('"answer": "1"', '"answer": "7"'))
    assert_scored_once(runs.start(tmp_path, scorers=LENGTH, max_tokens=20))


def test_a_settled_run_is_scored(tmp_path):
    pool = assert_scored_once(runs.start(tmp_path, scorers=LENGTH, early_exit="settled", samples=24))
    assert pool.n[:, 1].min() < pool.n[:, 1].max()


def test_a_task_that_is_stopped_again_and_again_loses_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "_TRACES_AT_ONCE", 16)
    run, stops = runs.start(tmp_path, scorers=LENGTH, temperatures=[0.6]), 0
    runs.sample(run)
    while items := RunState(run).unfinished(Stage.SCORE):
        control, limit = Control(), CALLS.total() + 7
        control.on_step = lambda _, own=control, most=limit: setattr(own, "stop", CALLS.total() >= most)
        try:
            execute(RunState(run), items[0], Setup(control))
        except Interrupted:
            stops += 1
            (progress,) = score_items.score_progress(RunState(run))
            assert (control.saves, progress.done, progress.wanted) == (1, 7 * stops, 40)
    assert stops == 5 and len(list(run.path.glob("scores/**/*.h5"))) == 1
    assert_scored_once(run)


def test_scores_outlast_the_samples_but_not_the_traces_that_replace_them(tmp_path):
    run = runs.start(tmp_path, scorers=LENGTH)
    scores = assert_scored_once(run).signal("score_length")
    shutil.rmtree(run.path / "samples")
    shutil.rmtree(run.path / "pools")
    tsbatch("aggregate", run.path)
    (state,) = RunState(run).pairs.values()
    np.testing.assert_array_equal(read_pool(state.pool_path).signal("score_length"), scores)

    runs.finish(runs.start(tmp_path), "aggregate")  # draws them again, while there is no scorer
    shutil.rmtree(run.path / "samples")
    printed = tsbatch("score", run.path, "--set", f"scorers.length.function={__name__}:length")
    assert "needs the text of absent traces" in " ".join(printed.split())
    assert {trace.signal("score_length") for trace in read_traces(Run.open(run.path))} == {None}


def test_an_imported_reward_a_grader_and_a_scorer_keep_their_own_numbers(tmp_path):
    texts = ["<think>long</think>\\boxed{1}", "\\boxed{2}", "\\boxed{33}"]
    rows = [
        row(text=text, sample=5 * n, score=reward)
        for n, (text, reward) in enumerate(zip(texts, [0.07, 0.92, 0.5], strict=True))
    ]
    import_rows(tmp_path, rows, "--task", f"{__name__}:grade")
    run = tmp_path / "run"
    tsbatch("score", run, "--set", f"scorers.length.function={__name__}:length")
    assert [dict(trace.signals) for trace in read_traces(Run.open(run))] == [
        {"score": 0.07, "grader_score": 1.0, "score_length": 9.09},
        {"score": 0.92, "grader_score": 0.1, "score_length": 9.09},
        {"score": 0.5, "grader_score": 0.1, "score_length": 9.1},
    ]
    best = {
        r["method"]: r["accuracy"] for r in table(run, "picks") if r["k"] == "3" and "best" in r["method"]
    }
    assert best == {"best_length": "0.0", "best_score": "0.0"}
    assert {(r["scorer"], r["auc"]) for r in table(run, "scorers")} == {("length", "0.25"), ("score", "0.0")}


@pytest.mark.parametrize(
    ("text", "message"), [("nan", "returned nan"), ("text", "returned '1'"), ("other", "raised KeyError")]
)
def test_a_function_that_fails_is_named_with_its_trace(tmp_path, text, message):
    import_rows(tmp_path, [row(text="none"), row(1, text)])
    run = Run.open(tmp_path / "run")
    printed = " ".join(
        tsbatch("score", run.path, "--set", f"scorers.a.function={__name__}:picky", status=1).split()
    )
    assert f"failed on question q1, T = 0.6, sample 0: {__name__}:picky {message}" in printed
    assert "has not finished" in printed and "Traceback" not in printed


def test_an_edited_function_scores_again(tmp_path, monkeypatch):
    monkeypatch.setattr(length, "version", 1, raising=False)
    run = runs.start(tmp_path, scorers=LENGTH, temperatures=[0.6], samples=1)
    runs.sample(run)
    length.version = 2
    with pytest.raises(InputError, match="has changed since"):
        runs.finish(run)
    for calls in (1, 2):
        runs.finish(runs.start(tmp_path, scorers=LENGTH, temperatures=[0.6], samples=1))
        assert set(CALLS.values()) == {calls}
        length.version += 1


def test_traces_that_are_too_long_are_named_and_scored_once_the_limit_is_raised(tmp_path):
    pytest.importorskip("torch")
    from tests.scorers.reward_models import build

    build(tmp_path / "orm", num_labels=1, max_position_embeddings=60)
    import_rows(tmp_path, [row(text="\\boxed{1}", sample=2), row(text="so " * 20 + "\\boxed{2}", sample=4)])
    run = tmp_path / "run"
    printed = " ".join(tsbatch("score", run, "--set", f"scorers.orm.model={tmp_path / 'orm'}").split())
    assert "cannot read 1 of 2 traces (question q0 at T = 0.6, sample 4)" in printed
    short, long = (trace.signal("score_orm") for trace in read_traces(Run.open(run)))
    assert long is None and "1 trace too long" in " ".join(tsbatch("status", run).split())
    assert "cannot read" not in tsbatch("score", run, "--set", "scorers.orm.max_tokens=200")
    scores = [trace.signal("score_orm") for trace in read_traces(Run.open(run))]
    assert scores[0] == short and None not in scores


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("a.function=rewards", "Write module:function"),
        (f"a.function={__name__}:grade", "needs the gold answer is a grader"),
        ("a.reduce=min", "either `model` or `function`"),
        (f"a={{function: {__name__}:length, steps: x}}", "`steps` is for a model"),
        ("a={model: x/y, reduce: last}", "needs the text between two steps"),
        ("a b.model=x/y", "a scorer's name has"),
        (f"a.model={Path(__file__).parent}", "lacks config.json"),
    ],
)
def test_a_scorer_that_cannot_work_is_refused_before_it_is_saved(tmp_path, assignment, message):
    run = runs.start(tmp_path)
    assert message in " ".join(tsbatch("score", run.path, "--set", f"scorers.{assignment}", status=2).split())
    assert not Run.open(run.path).config.scorers
