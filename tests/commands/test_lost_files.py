"""Runs that have lost files, or gained another run's: no result is lost, and none is wrong."""

import errno
import os
import shutil
from pathlib import Path

import h5py
import pytest

from tests import scripted
from tests.command_line import tsbatch
from tests.exchange.helpers import import_rows, row
from tests.files import read_jsonl, snapshot, table, write_jsonl
from tests.runs import finish, model, sample, start, traces, write_config
from tsbatch import open_run
from tsbatch.errors import InputError
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.state.tidy import tidy
from tsbatch.store.pools import read_pool
from tsbatch.store.run import Run

TABLES = ("summary", "pass_at_k", "questions", "voting", "exits")
OLD_RUNS = Path(__file__).parents[1] / "old_runs" / "format-1"


def voted(folder, name="run", **keys):
    run = start(folder, name, **keys)
    finish(run)
    tsbatch("vote", run.path)
    return run.path


def tables_of(run):
    return [table(run, name) for name in TABLES]


def without_jobs(run):
    return {path: content for path, content in snapshot(run).items() if "jobs" not in path.parts}


def edit_questions(folder, change):
    write_jsonl(folder / "questions.jsonl", change(read_jsonl(folder / "questions.jsonl")))


@pytest.mark.parametrize("lost", ["samples", "samples/m/d/T1.2"])
def test_a_copy_without_samples_votes_regrades_compares_and_says_what_is_absent(tmp_path, lost):
    run = voted(tmp_path, models=[model(), model("n")])
    before, compared = without_jobs(run), tsbatch("compare", run, "--reference", "m")
    whole = shutil.copytree(run, tmp_path / "whole")
    shutil.rmtree(run / lost)
    assert "of m on d are absent from samples/" in tsbatch("vote", run)
    assert without_jobs(run).items() <= before.items()
    assert "traces are absent" in tsbatch("status", run)
    assert not open_run(run).status()["complete"]
    assert tsbatch("compare", run, "--reference", "m").startswith(compared)
    for folder in (run, whole):
        shutil.rmtree(folder / "pools")
        tsbatch("verify", folder, "--force")
        tsbatch("vote", folder, "--tau-intra", "0.5")
        tsbatch("export", folder, tmp_path / f"{folder.name}.jsonl")
    assert tables_of(run) == tables_of(whole)
    rows, all_rows = (read_jsonl(tmp_path / f"{name}.jsonl") for name in ("run", "whole"))
    lacking = {"text": None, "finish_reason": None, "entropy": None}
    assert [r["entropy"] for r in rows] == pytest.approx([r["entropy"] for r in all_rows])
    assert [r | lacking for r in rows] == [r | lacking for r in all_rows]
    assert sum(r["text"] is None for r in rows) == (170 if lost == "samples" else 40)


def test_a_copy_without_samples_writes_its_whole_report(tmp_path):
    run = voted(tmp_path, temperatures=[0.6], samples=2)
    shutil.rmtree(run / "samples")
    assert "10 traces of m on d are absent" in tsbatch("report", run)
    assert "absent from samples/" in (run / "results" / "report.html").read_text()
    assert "absent" in tsbatch("show", run, "q1")
    files = set(snapshot(run / "results"))
    assert "picks.csv, scorers.csv, diversity.csv" in tsbatch("vote", run, "--tau-intra", "0.5")
    assert set(snapshot(run / "results")) == files


@pytest.mark.parametrize("name", ["launched", "imported"])
def test_a_copy_of_format_1_without_samples_gives_the_tables_of_the_whole_run(tmp_path, name):
    whole, copy = (shutil.copytree(OLD_RUNS / name, tmp_path / folder) for folder in ("whole", "copy"))
    shutil.rmtree(copy / "samples")
    assert "39 traces of m on d are absent" in tsbatch("compare", whole, copy, "--reference", "m")
    for run in (whole, copy):
        tsbatch("vote", run)
    assert tables_of(copy) == tables_of(whole)


def test_an_import_without_its_samples_takes_more_and_is_mended(tmp_path):
    first = [row(q, f"\\boxed{{{q + n}}}", temperature=0.6, sample=9 * n) for q in (0, 1) for n in range(3)]
    later = [row(q, f"\\boxed{{{q + 1}}}", temperature=0.6, sample=4) for q in (0, 2)]
    for name in ("whole", "copy"):
        (tmp_path / name).mkdir()
        import_rows(tmp_path / name, first)
        tsbatch("vote", tmp_path / name / "run")
    whole, copy = tmp_path / "whole" / "run", tmp_path / "copy" / "run"
    shutil.rmtree(copy / "samples")
    for run in (whole, copy):
        import_rows(run.parent, later)
    assert "absent" not in tsbatch("vote", whole)
    assert "6 traces of" in tsbatch("vote", copy)
    assert tables_of(copy) == tables_of(whole)
    import_rows(copy.parent, first)
    assert "absent" not in tsbatch("vote", copy)
    assert tables_of(copy) == tables_of(whole)


def test_unnumbered_traces_do_not_take_the_places_of_absent_ones(tmp_path):
    import_rows(tmp_path, [row(0, f"Try {n}: \\boxed{{1}}", temperature=0.6, sample=n) for n in range(3)])
    tsbatch("aggregate", tmp_path / "run")
    shutil.rmtree(tmp_path / "run" / "samples")
    import_rows(tmp_path, [row(0, "\\boxed{7}", temperature=0.6)], name="more.jsonl")
    tsbatch("aggregate", tmp_path / "run")
    assert open_run(tmp_path / "run").pool().correct[0, 0].tolist() == [True, True, True, False]


def test_an_export_to_a_full_disk_names_its_file(tmp_path, monkeypatch):
    run = finish(start(tmp_path)).run

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "rows.csv: the disk or its quota is full" in tsbatch(
        "export", run.path, tmp_path / "rows.csv", status=1
    )


def test_absent_traces_are_drawn_again_only_on_resubmit_and_still_bind_the_settings(tmp_path):
    run = Run.open(voted(tmp_path))
    before = traces(run)
    shutil.rmtree(run.path / "samples")
    with pytest.raises(InputError, match="seed is 5, but"):
        start(tmp_path, seed=5)
    run_state = RunState(run)
    assert not any(run_state.to_do(stage, will_sample=False) for stage in ("generate", "verify", "vote"))
    assert all(run_state.to_do(stage, will_sample=True) for stage in ("generate", "verify", "vote"))
    assert traces(finish(run).run) == before


@pytest.mark.parametrize(
    "command",
    [["report"], ["aggregate"], ["vote", "--tau-intra", "0.7"], ["verify", "--force"]],
    ids=" ".join,
)
def test_a_command_that_cannot_succeed_changes_nothing(tmp_path, command):
    run = voted(tmp_path)
    shutil.rmtree(run / "samples" / "m" / "d" / "T1.2")
    shutil.rmtree(run / "verdicts")
    before = without_jobs(run)
    assert "lacks 40 of 85 traces" in tsbatch(command[0], run, *command[1:], status=1)
    assert without_jobs(run) == before


def test_partial_results_do_not_replace_fuller_ones(tmp_path):
    run = voted(tmp_path)
    shutil.rmtree(run / "samples" / "m" / "d" / "T1.2")
    shutil.rmtree(run / "verdicts")
    before, pool = snapshot(run / "results"), next(run.glob("pools/m/d/pool.*"))
    assert "from more traces than there are now" in tsbatch("aggregate", run, "--partial", status=1)
    assert snapshot(run / "results") == before
    assert pool.exists()


def test_the_tables_stay_while_a_grown_run_is_unfinished(tmp_path):
    run = voted(tmp_path)
    before = snapshot(run / "results")
    start(tmp_path, samples=12, models=[model(), model("n")])
    sample(Run.open(run), only=lambda shard: shard.model == "n")
    assert "the earlier results of m on d, which cannot be made anew yet" in tsbatch("vote", run, status=1)
    assert snapshot(run / "results") == before


def test_a_refused_regrade_keeps_every_verdict(tmp_path):
    run = voted(tmp_path)
    before = without_jobs(run)
    tsbatch("verify", run, "--force", "--cluster", tmp_path / "typo.yaml", status=2)
    assert without_jobs(run) == before


def test_pools_that_are_empty_or_cut_short_are_made_again_at_once(tmp_path):
    run = voted(tmp_path)
    before = tables_of(run)
    for size in (0, 100):
        for path in run.glob("pools/m/d/*"):
            os.truncate(path, size)
        assert size or "up to date" not in tsbatch("status", run)
        tsbatch("vote", run)
        assert tables_of(run) == before


def test_tidying_keeps_sound_rows_and_deletes_those_that_lack_their_end(tmp_path):
    run = voted(tmp_path)
    before = set(run.glob("pools/m/d/*"))
    tidy(Run.open(run))
    assert set(run.glob("pools/m/d/*")) == before
    (rows,) = run.glob("pools/m/d/aggregate.*")
    os.truncate(rows, rows.stat().st_size - 2)
    tidy(Run.open(run))
    assert set(run.glob("pools/m/d/*")) == before - {rows}


def test_an_error_of_the_file_system_deletes_no_derived_file(tmp_path, monkeypatch):
    path = finish(start(tmp_path)).pairs["m", "d"].pool_path

    def stale(*_, **__):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(h5py, "File", stale)
    with pytest.raises(OSError, match="Stale file handle"):
        read_pool(path)
    assert path.exists()


def test_a_run_that_cannot_be_written_says_so_and_still_gives_its_tables(tmp_path, monkeypatch):
    run = voted(tmp_path)

    def read_only(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    monkeypatch.setattr(os, "mkdir", read_only)
    monkeypatch.setattr(Path, "mkdir", read_only)
    tsbatch("aggregate", run)
    for command in (["resubmit"], ["cancel"], ["vote", "--tau-intra", "0.5"]):
        assert f"You cannot write in {run}" in tsbatch(command[0], run, *command[1:], status=1)


def test_lost_questions_are_named_and_a_launch_restores_their_numbers(tmp_path):
    finish(start(tmp_path))
    edit_questions(tmp_path, lambda rows: [{"id": "new", "question": "Say 9 p=1", "answer": "9"}, *rows])
    run = start(tmp_path)
    tables, files = current_tables(finish(run)), snapshot(run.path / "questions")
    shutil.rmtree(run.path / "questions" / "d")
    assert "it has lost" in tsbatch("status", run.path)
    assert "Launch the run's config again" in tsbatch("show", run.path, "q1", status=2)
    # A new folder numbers the same questions by the file.
    shutil.copytree(start(tmp_path, "new").path / "questions" / "d", run.path / "questions" / "d")
    for command in (["show", "q1"], ["resubmit"], ["export", tmp_path / "rows.csv"]):
        assert "is not the file that run.yaml records" in tsbatch(
            command[0], run.path, *command[1:], status=2
        )
    assert current_tables(finish(start(tmp_path))) == tables
    assert snapshot(run.path / "questions") == files


def test_lost_questions_are_not_restored_from_other_ones(tmp_path):
    run = finish(start(tmp_path)).run
    shutil.rmtree(run.path / "questions" / "d")
    edit_questions(tmp_path, lambda rows: [rows[0] | {"question": "Say 8"}, *rows[1:]])
    with pytest.raises(InputError, match="not those of the last launch"):
        start(tmp_path)


def test_format_1_knows_its_questions_by_their_digest(tmp_path):
    run = shutil.copytree(OLD_RUNS / "launched", tmp_path / "run")
    path = run / "questions" / "d" / "questions.jsonl"
    write_jsonl(path, read_jsonl(path)[::-1])
    assert "is not the file that run.yaml records" in tsbatch("show", run, "q1", status=2)


@pytest.mark.parametrize(
    ("keys", "change", "difference"),
    [
        ({}, lambda rows: rows[::-1], "it has the question 'q4' in the place of the run's 'q0'"),
        ({}, lambda rows: [rows[0] | {"question": "Say 8"}, *rows[1:]], "another text than the run's"),
        (
            {},
            lambda rows: [*rows, {"id": "x", "question": "?", "answer": "1"}],
            "questions that the run lacks",
        ),
        ({"seed": 5}, list, "its seed is 5, and the run's is 0"),
        ({"max_tokens": 9}, list, "its max_tokens is 9, and the run's is 11"),
        ({}, list, None),
    ],
)
def test_sample_files_of_another_run_are_read_only_if_all_agrees(tmp_path, keys, change, difference):
    mine = start(tmp_path)
    sample(mine, only=lambda shard: shard.arm != "0.6")
    edit_questions(tmp_path, change)
    theirs = start(tmp_path, "theirs", temperatures=[0.6], **keys)
    sample(theirs)
    shutil.copytree(theirs.path / "samples", mine.path / "samples", dirs_exist_ok=True)
    if difference is None:
        assert current_tables(finish(mine)) == current_tables(finish(start(tmp_path, "fresh")))
        return
    assert difference in tsbatch("aggregate", mine.path, status=1)
    assert difference in tsbatch("export", mine.path, tmp_path / "rows.csv", status=2)
    assert not (mine.path / "results").exists()
    assert len(list(mine.path.glob("samples/m/d/T0.6/*.h5"))) == 1


def test_a_finished_model_needs_no_weights(tmp_path, monkeypatch):
    pin = scripted.ScriptedEngine.pin

    def needs_folder(spec, download=True):
        assert Path(spec.id).is_dir()
        return pin(spec)

    monkeypatch.setattr(scripted.ScriptedEngine, "pin", needs_folder)
    for name in ("first", "second"):
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
    first, second = model("checkpoints/first"), model("checkpoints/second")
    finish(start(tmp_path, models=[first]))
    (tmp_path / "checkpoints" / "first").rmdir()
    assert len(current_tables(finish(start(tmp_path, models=[first, second])))["summary"]) == 2
    with pytest.raises(InputError, match="first is gone, and checkpoints/first has traces left to draw"):
        start(tmp_path, models=[first, second], samples=9)
    shutil.rmtree(tmp_path / "run" / "samples")
    purged = RunState(start(tmp_path, models=[first, second]))
    assert {item.model for item in purged.unfinished("generate")} == {"checkpoints/second"}
    assert len(current_tables(finish(purged.run))["summary"]) == 2


@pytest.mark.parametrize("less", [{"samples": 4}, {"temperatures": [0.6]}], ids=str)
def test_asking_for_less_keeps_the_verdicts_of_the_absent_traces_that_it_leaves_out(tmp_path, less):
    run = voted(tmp_path)
    before = tables_of(run)
    shutil.rmtree(run / "samples")
    for keys in (less, {}):
        start(tmp_path, **keys)
        tsbatch("vote", run)
    assert tables_of(run) == before


def test_too_many_shards_are_refused_before_they_are_listed(tmp_path):
    config = write_config(tmp_path, samples=1_000_000, shard_traces=1)
    output = tsbatch("launch", config, "--run-dir", tmp_path / "run", "--dry-run", status=2)
    assert "at least 10,000,005 shards of up to 1 traces, and the limit is 100,000" in output
