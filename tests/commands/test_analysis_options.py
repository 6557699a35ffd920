"""`analysis.temperatures`, `mixes`, and `--set` on the commands that draw nothing."""

import pytest

import tsbatch as api
from tests.command_line import invoke, tsbatch
from tests.report.helpers import counted_rows, read_csv, write_lines


def importing(folder, *options):
    """The arguments that import two models on two data sets. Only T = 1.2 solves q1, and 1.6 has only q0."""
    counts = {(f"q{q}", t): 2 * (q == 0 or (q, t) == (1, 1.2)) for q in range(4) for t in (0.3, 0.6, 1.2)}
    rows = counted_rows("a", counts | {("q0", 1.6): 4}, 4) + counted_rows("b", counts, 4)
    questions = write_lines(
        folder / "q.jsonl", ({"id": f"q{q}", "question": "?", "answer": "1"} for q in range(4))
    )
    samples = write_lines(folder / "rows.jsonl", (row | {"dataset": name} for row in rows for name in "xy"))
    return [
        "import",
        samples,
        "--run-dir",
        folder / "run",
        *(f"--questions={name}={questions}" for name in "xy"),
        *options,
    ]


def first_summary(run):
    row = read_csv(run / "results/summary.csv")[0]
    return [row[name] for name in ("pass_all", "mixed_temperatures", "sparse_arms", "left_out_arms")]


def test_arms_are_left_out_until_they_are_put_back(tmp_path):
    run = tmp_path / "run"
    tsbatch(*importing(tmp_path, "--set", "analysis.temperatures=[0.3,0.6]", "--set", "mixes.ends=[0.3,1.2]"))
    assert "T = 1.2 and 1.6, as `analysis.temperatures`" in " ".join(tsbatch("vote", run).split())
    assert first_summary(run) == ["0.25", "0.3 0.6", "", "1.2 1.6"]
    assert {row["temperature"] for row in read_csv(run / "results/questions.csv")} == {"0.3", "0.6"}

    printed = " ".join(tsbatch("aggregate", run, "--set", "analysis.temperatures=").split())
    assert "T = 1.6, where more than a tenth of the questions" in printed
    assert first_summary(run) == ["0.5", "0.3 0.6 1.2", "1.6", ""]
    overall = [
        row for row in read_csv(run / "results/overall.csv") if row["model"] == "a" and row["k"] == "1"
    ]
    assert [(row["mix"], row["datasets"], row["questions"]) for row in overall] == [
        ("mixed", "x, y", "8"),
        ("ends", "x, y", "8"),
    ]
    assert float(overall[1]["delta"]) == pytest.approx(0.25 / 4)

    before = (run / "run.yaml").read_bytes()
    for assignment, says in [
        ("analysis.temperatures=[0.7]", "names 0.7, which is not among"),
        ("analysis.temperatures=[1.6]", "leaves no arm of b on x"),
        ("analysis.temperature=[0.6]", "temperatures"),
        ("mixes.mixed=[0.3,0.6]", "neither `mixed`"),
        ("mixes.one=[0.6]", "only one arm"),
        ("mixes.far=[0.6,2]", "names 2.0"),
        ("samples=8", "only keys under analysis and mixes"),
    ]:
        result = invoke("report", run, "--set", assignment)
        assert result.exit_code == 2 and says in result.stderr and "--set" in result.stderr
    assert (run / "run.yaml").read_bytes() == before

    sweep = api.open_run(run)
    sweep.vote(overrides=["mixes.ends=", "analysis.samples=2"])
    assert {(row["mix"], row["k"]) for row in sweep.table("equal_budget")} == {("mixed", 1), ("mixed", 2)}
    assert sweep.advice("a", "x").recommended.samples == {"0.6": 2}
    rows = api.compare(run, "b", mixes=[["a", "b"]])
    assert {(row["model"], row["dataset"]) for row in rows} == {
        (model, dataset) for model in ("a", "a + b") for dataset in ("x", "y", "all data sets")
    }
    tsbatch("compare", run, "--reference", "b", "--csv", tmp_path / "out.csv")
    assert {row["questions"] for row in read_csv(tmp_path / "out-overall.csv")} == {"8"}


def test_an_import_refuses_to_keep_an_arm_that_it_lacks(tmp_path):
    result = invoke(*importing(tmp_path, "--set", "analysis.temperatures=[0.7]"))
    assert result.exit_code == 2 and "names 0.7, which is not among" in result.stderr
    assert not (tmp_path / "run/run.yaml").exists()
