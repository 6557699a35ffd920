"""Picks, diversity, the token budget, suspects and checkpoints reach the files, the terminal and the page."""

import csv
import gzip
import json

import pytest

import tsbatch as api
from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import import_rows, row
from tests.files import table, write_jsonl
from tests.outside import outside
from tsbatch.report.findings.of_pair import advice_sentence


def words(text):
    return " ".join(text.split())


def test_a_launch_shows_its_picks_and_what_its_limit_cost(tmp_path):
    arms = {"nucleus": {"temperature": 1.2, "top_p": 0.9}}
    keys = {"temperatures": [0.6, 1.2, "nucleus"], "arms": arms, "mixes": {"both": [0.6, "nucleus"]}}
    run = tmp_path / "run"
    output = words(tsbatch("launch", runs.write_config(tmp_path, max_tokens=8, **keys), "--run-dir", run))
    page = words((run / "results/report.html").read_text())
    assert "were truncated by max_tokens" in output and "Picking one answer" in page
    for name in ("picks", "diversity", "token_budget"):
        assert {line["temperature"] for line in table(run, name)} == {
            "0.6",
            "1.2",
            "nucleus",
            "mixed",
            "both",
        }
    figures = {path.stem for path in run.glob("results/figures/m/d/*.csv")}
    assert figures >= {"picks", "distinct-answers", "pass-hat-k", "token-budget"}

    (at_four,) = (
        r for r in table(run, "token_budget") if (r["temperature"], r["max_tokens"]) == ("0.6", "4")
    )
    assert "analysis.max_tokens" in tsbatch("aggregate", run, "--set", "analysis.max_tokens=4")
    assert float(table(run, "summary")[0]["avg"]) == pytest.approx(float(at_four["pass_at_1"]))


def test_a_mix_of_one_temperature_is_in_the_files_and_not_in_the_terminal(tmp_path):
    run = runs.finish(runs.start(tmp_path, temperatures=[0.6])).run.path
    printed = tsbatch("aggregate", run)
    assert [line.split()[0] for line in printed.splitlines() if line.startswith(("0.6", "mixed"))] == ["0.6"]
    assert {line["temperature"] for line in table(run, "pass_at_k")} == {"0.6", "mixed"}


def test_advice_that_stands_on_hard_questions_is_only_a_guess():
    advice = api.advise(64, [[1, 4]] * 12 + [[0, 3]] + [[0, 0]] * 8, [0.6, 1.2])
    chosen, sentence = advice.recommended, advice_sentence(advice)
    assert (chosen.samples, chosen.is_better_on_hard) == ({"1.2": 64}, True) and chosen.gain_low < 0
    assert advice.winner is None and sentence.startswith("Stay with T = 0.6, or try T = 1.2 on more")


def test_a_lower_limit_is_refused_with_early_exit(tmp_path):
    config = runs.write_config(tmp_path, early_exit="settled", analysis={"max_tokens": 4})
    assert "analysis.max_tokens cannot be used" in tsbatch(
        "launch", config, "--run-dir", tmp_path / "r", status=2
    )


def test_the_report_starts_at_the_lowest_step(tmp_path):
    write_jsonl(tmp_path / "questions.jsonl", [{"id": "q0", "question": "?", "answer": 1}])
    rows = [
        row(0, f"\\boxed{{{sample}}}", model=model, sample=sample, score=sample)
        for model in ("a/step_20", "untrained")
        for sample in range(2)
    ]
    import_rows(tmp_path, rows, "--set", "models.untrained.step=0")
    output = words(tsbatch("report", tmp_path / "run", "--full"))
    assert "Between untrained and a/step_20" in output


def test_imported_checkpoints_are_followed_by_the_report_and_by_compare(tmp_path):
    write_jsonl(
        tmp_path / "questions.jsonl", [{"id": f"q{i}", "question": "?", "answer": 1} for i in range(2)]
    )
    right = {"base": (4, 2), "rl/global_step_200": (8, 0), "rl/global_step_30": (6, 1)}
    rows = [
        row(question, f"\\boxed{{{int(sample < count)}}}", model=model, entropy=1 / counts[0], sample=sample)
        for model, counts in right.items()
        for question, count in enumerate(counts)
        for sample in range(8)
    ]
    import_rows(tmp_path, rows, "--set", "models.base.step=0")
    run = tmp_path / "run"
    assert "Crosses at K" in words(tsbatch("report", run))
    found = api.checkpoints(run, "base")
    assert [(line["step"], line["pass_at_1"], line["pass_at_k"], line["crossing_k"]) for line in found] == [
        (0, 0.375, 1, None),
        (30, 0.4375, 1, 2),
        (200, 0.5, 0.5, 2),
    ]
    assert [line["entropy"] for line in found] == pytest.approx([1 / 4, 1 / 6, 1 / 8])

    options = "--reference", "base", "--csv", tmp_path / "out.csv", "--figures", tmp_path / "figures"
    assert "Crosses at K" in words(tsbatch("compare", run, *options))
    assert (tmp_path / "out-checkpoints.csv").read_text() == (
        run / "results/tables/checkpoints.csv"
    ).read_text()
    (by_step,) = tmp_path.glob("figures/checkpoints/*/entropy-by-step.csv")
    assert [line["step"] for line in csv.DictReader(by_step.read_text().splitlines())] == ["0", "30", "200"]


def test_of_three_real_models_only_the_one_that_repeats_itself_is_named(tmp_path):
    folder, models = outside("data/multi-temperature"), ("gemini-1.0-pro", "gpt-4", "claude-3-opus-20240229")
    with gzip.open(folder / "answers.jsonl.gz", "rt") as file:
        rows = [
            line for line in map(json.loads, file) if line["model"] in models and line["temperature"] < 0.35
        ]
    write_jsonl(tmp_path / "rows.jsonl", rows)
    sweep = api.import_samples(
        tmp_path / "rows.jsonl", tmp_path / "run", questions=folder / "questions.jsonl", task="choice"
    )
    printed = words(tsbatch("aggregate", sweep.path))
    assert "repeat each other" in printed
    assert "(IN DOUBT)" in printed
    with pytest.warns(UserWarning, match="repeat each other"):
        sweep.advice("gemini-1.0-pro")
    assert [(line["model"], line["kind"]) for line in sweep.table("suspects")] == [
        ("gemini-1.0-pro", "repeated")
    ]
