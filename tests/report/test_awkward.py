"""Runs that lack something. Each must give a page that says what it lacks."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests import pools, runs
from tests.command_line import invoke
from tests.drawing import drawing
from tests.outside import outside
from tests.report.helpers import Page, counted_rows, imported, read_csv
from tests.report.kinds import judged, questions, with_pools
from tsbatch.control import Setup
from tsbatch.report.figures.draw import figure_of
from tsbatch.stages.execute import execute
from tsbatch.stages.results import report
from tsbatch.state.run import RunState
from tsbatch.stopping import STOPPINGS
from tsbatch.store.run import Run
from tsbatch.verdicts import Judgement

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def figure(run, name):
    (path,) = run.results.glob(f"figures/**/{name}.csv")
    return read_csv(path)


def test_one_question_at_one_temperature_without_entropy(tmp_path):
    run = imported(tmp_path, questions(1), counted_rows("m", {("q0", 0.7): 1}, 3))
    text = Page(run).text
    assert "It gets 33.3% right with one sample, and solves 100.0% within 3 samples." in text
    assert "identical" not in text and "Does mixing temperatures help?" not in text
    assert [float(row["pass_at_k"]) for row in figure(run, "pass-at-k")] == pytest.approx([1 / 3, 2 / 3, 1])


def test_nothing_solved(tmp_path):
    run = imported(
        tmp_path, questions(2), counted_rows("m", {(q, t): 0 for q in ("q0", "q1") for t in (0.5, 1)}, 2)
    )
    assert "No trace is correct" in Page(run).text
    assert {row["pass_at_k"] for row in figure(run, "one-against-mix")} == {"0.0"}


def test_only_a_schedule(tmp_path):
    run = runs.start(tmp_path, temperatures=["hot"], arms={"hot": {"thinking": 1.2, "answer": 0.6}})
    runs.finish(run, "report")
    assert "In %, on 5 questions" in Page(run).text
    assert {row["series"] for row in figure(run, "pass-at-k")} == {"hot"}


def test_curves_that_are_set_against_each_other_share_their_questions(tmp_path):
    rows = counted_rows("m", {("q0", 0.6): 4, ("q1", 0.6): 0, ("q2", 0.6): 0}, 4) + counted_rows(
        "m", {("q0", 1.5): 1}, 2
    )
    run = imported(tmp_path, questions(3), rows)
    assert {(row["series"], row["questions"]) for row in figure(run, "pass-at-k")} == {("T = 0.6", "3")}
    assert not list(run.results.glob("figures/**/one-against-mix.csv"))
    assert "leave out T = 1.5, where more than a tenth of the questions" in Page(run).text


def test_a_clear_gain_and_a_clear_loss_are_told_apart(tmp_path):
    def rows(model, counts):
        return counted_rows(model, {(f"q{q}", t): c for q in range(30) for t, c in counts.items()}, 8)

    both = rows("gains", {0.6: 0, 1.2: 1}) + rows("loses", {0.3: 0, 0.6: 1})
    text = Page(imported(tmp_path, questions(30), both)).text
    assert (
        "mixing temperatures helps gains (+50.0 points) and hurts loses (\N{MINUS SIGN}50.0 points)" in text
    )
    assert text.index("Mixing temperatures helps:") < text.index("Mixing temperatures hurts:")


def test_partial_and_missing_pairs_are_marked(tmp_path):
    run = runs.start(tmp_path, models=[runs.model("half"), runs.model("none")])
    runs.sample(run, only=lambda shard: shard.model == "half" and shard.arm != "1.2")
    run_state = RunState(run)
    for stage in ("verify", "aggregate", "vote"):
        for unit in run_state.unfinished(stage):
            if unit.model == "half":
                execute(run_state, unit, Setup(partial=True))
        run_state = run_state.after_work()
    report(run_state)
    text = Page(run).text
    assert "half on d: It lacks 40 of 85 traces" in text and "half partial" in text and "none missing" in text
    assert all(
        row["marks"] == "partial" for path in run.results.glob("figures/**/*.csv") for row in read_csv(path)
    )
    for name in ("table-1.md", "table-1.tex", "table-2.md", "table-2.tex"):
        assert all(mark in (run.results / "tables" / name).read_text() for mark in ("partial", "missing"))
    assert not RunState(run).complete


def rewritten(source, folder, change):
    """A copy of a one-pair run, reported with its pool changed."""
    run = Run.open(shutil.copytree(source.path, folder / "copy"))
    return with_pools(run, change)


def test_a_lower_bound_and_a_waiting_judge_are_marked(scripted_run, tmp_path):
    def change(pool):
        return replace(
            pool, entropy_kind="lower_bound", judgement=(pool.correct * Judgement.UNJUDGED).astype(np.int8)
        )

    run = rewritten(scripted_run, tmp_path, change)
    for path in run.results.glob("figures/m/d/*.csv"):
        shows_entropy = "entropy" in path.stem or path.stem == "evictions"
        assert read_csv(path)[0]["marks"] == "unjudged" + "; entropy is a lower bound" * shows_entropy
    assert "Base, judged" not in Page(run).text


def test_results_with_and_without_the_judge(tmp_path):
    run = judged(tmp_path)
    last = {row["series"]: float(row["pass_at_k"]) for row in figure(run, "one-against-mix")}
    assert (last["mixed"], last["mixed, judged"]) == pytest.approx((0.8, 0.6))
    assert "| 80.0 | 80.0 | 0.0 |" in (table := (run.results / "tables/table-1.md").read_text())
    assert "| 60.0 | 60.0 | 0.0 |" in table and "that the judge rejected, the difference" in Page(run).text


@pytest.mark.parametrize("seed", range(8))
def test_any_ragged_pool_gives_a_page_without_a_stray_value(scripted_run, tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)

    def change(pool):
        n = rng.choice([0, 1, 3, 32], pool.n.shape) * (rng.random(4) < 0.8) * (seed > 0)
        pool = pools.first_samples(
            pool,
            n,
            partial=True,
            stopping=STOPPINGS[rng.choice([None, None, "vote", "verifier", "selected"])](),
        )
        return replace(pool, judgement=(pool.correct * rng.integers(4)).astype(np.int8)) if seed % 2 else pool

    def laid_out(chart, marks, look, stamp):
        assert list(chart.rows()) and figure_of(chart, marks, look).axes[0].has_data()
        return {"pdf": b"", "png": b""}

    monkeypatch.setattr("tsbatch.report.figures.draw.draw", laid_out)
    with drawing():
        text = Page(rewritten(scripted_run, tmp_path, change)).text
    assert "partial" in text and not re.search(r"\b(nan|None|inf)\b|\N{EN DASH}(%| points)", text)


def test_real_traces(tmp_path):
    folder = outside("data/multi-temperature")
    files = folder / "gpt-35-traces.jsonl.gz", "--questions", folder / "questions.jsonl"
    assert invoke("import", *files, "--run-dir", tmp_path / "run", "--task", "choice").exit_code == 0
    run = Run.open(tmp_path / "run")
    runs.finish(run, "report")
    assert sum(int(row["n"]) for row in figure(run, "solvability")) == 15_825
    assert "Thought:" in json.dumps(Page(run).cases[0]["traces"][0])
