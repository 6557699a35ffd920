"""Runs that earlier releases wrote open whole, give the same numbers, and can go on."""

import shutil
from pathlib import Path

import pytest

from tests.command_line import tsbatch
from tests.files import read_jsonl, table
from tests.old_runs.make import NAMED_ARM, SETTLED, SWEEP
from tests.runs import finish, rows_on_disk, start, traces
from tsbatch.errors import InputError
from tsbatch.runners.jobs import read_jobs
from tsbatch.state.run import RunState
from tsbatch.store.files import FORMAT
from tsbatch.store.run import Run

HERE = Path(__file__).parent
TABLES = ("pass_at_k", "questions", "summary", "voting", "exits")


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request, tmp_path):
    return shutil.copytree(HERE / f"format-{request.param}", tmp_path / "old")


def assert_same(old_rows, new_rows):
    """Later versions may add columns."""
    for old, new in zip(old_rows, new_rows, strict=True):
        for column in old.keys() - {"format"}:
            if old[column] != new[column]:
                assert float(new[column]) == pytest.approx(float(old[column])), column


def assert_holds_the_traces(folder, name):
    tsbatch("export", folder / name, folder / "now.jsonl")
    old = read_jsonl(folder / "traces.jsonl")
    if name == "imported":  # an import has no prompts
        old = [{key: value for key, value in row.items() if key != "prompt_token_ids"} for row in old]
    assert_same(old, read_jsonl(folder / "now.jsonl"))


@pytest.mark.parametrize("name", ["launched", "imported"])
@pytest.mark.parametrize("deleted", [[], ["results"], ["results", "pools", "verdicts"]])
def test_a_finished_run_gives_its_traces_and_tables(folder, name, deleted):
    tables = [table(folder / name, title) for title in TABLES]
    for derived in deleted:
        shutil.rmtree(folder / name / derived)
    tsbatch("vote", folder / name)
    assert_holds_the_traces(folder, name)
    for title, rows in zip(TABLES, tables, strict=True):
        assert_same(rows, table(folder / name, title))


def test_a_finished_run_is_complete_again_after_one_report(folder):
    run = folder / "launched"
    samples = sorted((run / "samples").rglob("*.h5"))
    assert ": complete" not in tsbatch("status", run)
    assert "Its samples are saved" not in tsbatch("status", folder / "interrupted")
    tsbatch("report", run)
    assert f"{run}: complete" in tsbatch("status", run)
    assert sorted((run / "samples").rglob("*.h5")) == samples


def test_an_interrupted_run_goes_on_from_its_parts(folder):
    assert list((folder / "interrupted").rglob("*.part.h5"))
    finish(start(folder, "interrupted", **SWEEP))
    assert_holds_the_traces(folder, "interrupted")


def test_a_finished_run_grows_by_only_what_is_new(folder):
    run = start(folder, "launched", **SWEEP | {"samples": 7})
    assert sum(item.traces for item in RunState(run).unfinished("generate")) == 3 * 2


def test_a_run_that_voted_and_was_judged_in_format_1_is_whole(tmp_path):
    folder = shutil.copytree(HERE / "format-1", tmp_path / "old")
    run, titles = folder / "voted", ("voting", "exits", "questions")
    tables = [table(run, title) for title in titles]
    tsbatch("export", run, folder / "now.jsonl")
    assert [row["text"] for row in read_jsonl(folder / "now.jsonl")] == [
        row["text"] for row in read_jsonl(folder / "voted.jsonl")
    ]
    tsbatch("vote", run)
    for title, rows in zip(titles, tables, strict=True):
        assert_same(rows, table(run, title))
    assert [row["c_judged"] for row in table(run, "questions")] != [
        row["c"] for row in table(run, "questions")
    ]
    assert not RunState(Run.open(run)).unfinished("generate")
    assert [job.work_item(0).traces for job in read_jobs(Run.open(run))] == [12]


def test_a_run_between_two_waves_of_format_1_goes_on(tmp_path):
    folder = shutil.copytree(HERE / "format-1", tmp_path / "old")
    keys = {"early_exit": "verifier", "samples": 6, "wave_rounds": 2, "temperatures": [0.6]}
    old, fresh = (finish(start(folder, name, **keys)).run for name in ("between-waves", "fresh"))
    assert traces(old) == traces(fresh) and rows_on_disk(old) == rows_on_disk(fresh) > 6


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_a_settled_run_gives_its_tables_and_an_interrupted_one_goes_on(tmp_path, version):
    folder = shutil.copytree(HERE / f"format-{version}", tmp_path / "old")
    run, titles = folder / "settled", ("pass_at_k", "questions", "summary")
    tables = [table(run, title) for title in titles]
    for derived in ("results", "pools", "verdicts"):
        shutil.rmtree(run / derived)
    tsbatch("vote", run)
    for title, rows in zip(titles, tables, strict=True):
        assert_same(rows, table(run, title))
    assert list((folder / "settling").rglob("*.part.h5"))
    resumed = finish(start(folder, "settling", **SETTLED)).run
    assert traces(resumed) == traces(Run.open(run))
    assert rows_on_disk(resumed) == len(read_jsonl(folder / "settled.jsonl"))


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
@pytest.mark.parametrize("name", ["settled-copy", "named-arm"])
def test_a_run_keeps_how_it_was_drawn_and_how_it_voted(tmp_path, version, name):
    run = shutil.copytree(HERE / f"format-{version}", tmp_path / "old") / name
    tables = [table(run, title) for title in TABLES]
    shutil.rmtree(run / "pools")
    tsbatch("vote", run)
    for title, rows in zip(TABLES, tables, strict=True):
        assert_same(rows, table(run, title))


def test_a_run_with_schedules_and_its_own_floor_of_rounds_goes_on_under_todays_keys(tmp_path):
    folder = shutil.copytree(HERE / "format-2", tmp_path / "old")
    held = rows_on_disk(Run.open(folder / "named-arm"))
    assert rows_on_disk(finish(start(folder, "named-arm", **NAMED_ARM)).run) == held
    assert rows_on_disk(finish(start(folder, "fresh", **NAMED_ARM)).run) > held
    with pytest.raises(InputError, match="the schedule cool is"):
        start(folder, "named-arm", **NAMED_ARM | {"arms": {"cool": {"by_position": {0: 1.0}}}})


def test_a_settled_export_of_format_2_is_imported_as_settled(tmp_path):
    old = HERE / "format-2"
    tsbatch("import", old / "settled.jsonl", "--run-dir", tmp_path, "--questions", old / "questions.jsonl")
    tsbatch("aggregate", tmp_path)
    assert_same(table(old / "settled-copy", "pass_at_k"), table(tmp_path, "pass_at_k"))
