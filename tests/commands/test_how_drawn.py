"""A run's figures follow the rule that drew its traces, whatever has happened to its config or its files."""

import os
import shutil
from contextlib import suppress
from itertools import count

import pytest

from tests.command_line import tsbatch
from tests.files import table
from tests.runs import finish, model, sample, start, write_config, write_questions
from tests.stages.test_generate import EVERY_STEP, Killed, after_steps, kill
from tsbatch import InputError, Settled, open_run
from tsbatch.chain import Stage
from tsbatch.report.folder import replacing_report
from tsbatch.stages.aggregate import aggregate
from tsbatch.stages.results import join_tables
from tsbatch.state.run import RunState
from tsbatch.store.run import Run

SWEEP = {"temperatures": [0.6], "samples": 32, "max_tokens": 20, "wave_rounds": 4, "settled_after": 2}


def curve(run):
    return [(row["k"], row["pass_at_k"]) for row in table(run, "pass_at_k")]


def partial_summary(run):
    shutil.rmtree(run.path / "results", ignore_errors=True)
    tsbatch("aggregate", run.path, "--partial")
    (row,) = table(run.path, "summary")
    return row


@pytest.fixture
def settled(tmp_path):
    write_questions(tmp_path / "questions.jsonl", [0.4, 0.2] * 6)
    join_tables(run_state := finish(start(tmp_path, early_exit="settled", **SWEEP)))
    return run_state.run.path


@pytest.mark.parametrize(
    "changes",
    [[{}], [{"early_exit": "settled", "settled_after": 6}], [{"samples": 4}, {}]],
    ids=["turned off", "made stricter", "turned off while it was smaller"],
)
def test_until_the_cells_are_filled_in_the_old_rule_gives_the_old_figures(tmp_path, settled, changes):
    before = curve(settled)
    for change in changes:
        run = start(tmp_path, **SWEEP | change)
    row = partial_summary(run)
    assert (row["partial"], row["early_exit"], curve(settled)) == ("True", "settled", before)
    assert open_run(settled).pool().settled == Settled(4, 2)


def test_once_filled_in_a_run_is_read_in_full_even_while_it_grows(tmp_path, settled):
    finish(start(tmp_path, **SWEEP))
    for change in ({"samples": 40}, {"temperatures": [0.6, 1.2]}):
        row = partial_summary(start(tmp_path, **SWEEP | change))
        assert (row["partial"], row["early_exit"], row["samples"]) == ("True", "", str(12 * 32))


@pytest.mark.parametrize(
    ("first", "then", "named"),
    [("vote", None, "vote"), ("verifier", None, "verifier"), ("verifier", "settled", "selected")],
)
def test_cells_that_an_uncorrectable_rule_stopped_give_no_pass_at_k_under_the_next(
    tmp_path, first, then, named
):
    write_questions(tmp_path / "questions.jsonl", [1, 0.3, 0.2, 0.2])
    finish(start(tmp_path, early_exit=first, **SWEEP))
    run = start(tmp_path, early_exit=then, **SWEEP | {"wave_rounds": 8})
    assert (partial_summary(run)["early_exit"], curve(run.path)) == (named, [])


def test_a_partial_result_does_not_count_its_saved_traces_among_those_it_lacks(tmp_path):
    run = start(tmp_path, part_seconds=EVERY_STEP, temperatures=[0.6])
    with suppress(Killed):
        sample(run, after_steps(16, kill))
    saved = sum(1 for _ in open_run(run.path).traces())
    assert 0 < saved < 40
    assert f"lacks {40 - saved} of 40 traces" in tsbatch("aggregate", run.path, "--partial")


def test_a_snapshot_does_not_change_when_its_pair_is_aggregated(tmp_path, settled):
    shutil.rmtree(settled / "pools")
    (before,) = RunState(Run.open(settled)).pairs.values()
    wanted, path = before.source.wanted["0.6"], before.pool_path
    aggregate(before)
    assert (before.source.wanted["0.6"], before.pool_path) == (wanted, path)
    after = before.after_work()
    assert after.source.wanted["0.6"].traces > wanted.traces and after.has_rows(Stage.AGGREGATE)


@pytest.mark.parametrize("rule", ["settled", "verifier"])
def test_a_deleted_checkpoint_stays_in_the_results_when_a_gold_answer_changes(tmp_path, rule, monkeypatch):
    monkeypatch.setattr(
        "tsbatch.report.write.write_report", lambda run, *_, **__: (run.results / "report.html").touch()
    )
    for step in (50, 100):
        (tmp_path / "ck" / f"step_{step}").mkdir(parents=True)
    questions = write_questions(tmp_path / "questions.jsonl", [0.9] * 3)
    config, gold = (
        write_config(tmp_path, models=[model("ck/step_*")], early_exit=rule, **SWEEP),
        questions.read_text(),
    )

    def launch():
        tsbatch("launch", config, "--run-dir", tmp_path / "run")
        return table(tmp_path / "run", "summary")

    before = launch()
    (tmp_path / "ck" / "step_50").rmdir()
    questions.write_text(gold.replace('"answer": "1"', '"answer": "8"'))
    for _ in range(2):
        assert [(row["model"], row["partial"]) for row in launch()] == [
            ("ck/step_50", "True"),
            ("ck/step_100", "False"),
        ]
    questions.write_text(gold)
    assert launch() == before
    questions.write_text(gold.replace('"answer": "1"', '"answer": "8"'))
    launch()
    (tmp_path / "ck" / "step_50").mkdir()
    assert [row["partial"] for row in launch()] == ["False", "False"]


@pytest.fixture
def refusing_slurm(tmp_path, monkeypatch):
    """Put on the PATH an sbatch that passes every test, takes so many jobs as `takes` says, and no more."""
    programs = tmp_path / "bin"
    programs.mkdir()
    scripts = dict.fromkeys(["squeue", "sacct", "sinfo", "scontrol", "scancel", "sacctmgr"], "")
    scripts["sbatch"] = f"""
        case "$*" in *--test-only*) exit 0;; esac
        left=$(cat {programs}/takes); echo $((left - 1)) > {programs}/takes
        [ $left -gt 0 ] && echo "Submitted batch job $left" && exit 0
        echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" >&2; exit 1
    """
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    (tmp_path / "p.yaml").write_text('generate: {gres: "gpu:1", time: "0:20:00"}\ncpu: {time: "0:10:00"}\n')

    def launch(takes, **keys):
        (programs / "takes").write_text(str(takes))
        options = "--run-dir", tmp_path / "run", "--cluster", tmp_path / "p.yaml"
        return tsbatch("launch", write_config(tmp_path, **keys), *options, status=2)

    return launch


def contents(run):
    files = (path for path in run.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if run / "jobs" not in path.parents[1:]}


@pytest.mark.parametrize("takes", [0, 1], ids=["no job", "only the advance job"])
def test_a_launch_that_sbatch_refuses_changes_nothing(tmp_path, refusing_slurm, takes):
    assert "as it was before this launch" in refusing_slurm(takes)
    assert contents(tmp_path / "run") == {}
    join_tables(finish(start(tmp_path, max_tokens=6, models=[model("m"), model("n")])))
    before = contents(tmp_path / "run")
    write_questions(tmp_path / "questions.jsonl", [1, 0.9, 0.5, 0.1, 0, 1])
    said = refusing_slurm(takes, max_tokens=1000, models=[model("m"), model("new")])
    assert "QOS policy" in said and "goes from 6 to 1000" not in said
    assert contents(tmp_path / "run") == before
    assert not finish(start(tmp_path, max_tokens=6)).gaps()


def test_a_launch_stands_once_sbatch_has_taken_some_of_its_work(tmp_path, refusing_slurm):
    assert "as it was" not in refusing_slurm(2, max_tokens=1000)
    assert Run.open(tmp_path / "run").config.max_tokens == 1000


def killing_after(allowed, function):
    calls = count()
    return lambda *arguments: function(*arguments) if next(calls) < allowed else kill(None)


def test_a_kill_at_any_rename_shows_all_old_results_or_all_new_ones_or_none(tmp_path, monkeypatch):
    run = start(tmp_path)
    old = {"report.html": "old", "tables/a.tex": "old", "figures/gone/a.pdf": "old"}
    new = {"report.html": "new", "tables/a.tex": "new", "figures/m/b.pdf": "new"}
    own = {"notes.txt": "mine", "tables/mine.tex": "mine"}

    def write(files):
        with replacing_report(run) as folder:
            for name, text in files.items():
                folder.write(name, text.encode())

    def shown():
        files = (path for path in run.results.rglob("*") if path.is_file() and path.name != "report.json")
        return {str(path.relative_to(run.results)): path.read_text() for path in files}

    write(old)
    for name, text in own.items():
        (run.results / name).write_text(text)
    replace, inode, seen = os.replace, run.results.stat().st_ino, []
    for allowed in count():
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", killing_after(allowed, replace))
            write(new)
        seen.append(shown())
        assert seen[-1] in (old | own, new | own, {})
        Run.open(run.path)
        assert shown() in (old | own, new | own) and run.results.stat().st_ino == inode
        if seen[-1] == new | own:
            break
        write(old)
    assert old | own in seen and {} in seen and not (run.results / "figures" / "gone").exists()


def test_results_that_cannot_be_put_in_place_hide_nothing(tmp_path):
    run = start(tmp_path)
    (run.results / "report.html").mkdir(parents=True)
    with pytest.raises(InputError, match="Move it away"), replacing_report(run) as folder:
        folder.write("tables/a.tex", b"new")
        folder.write("report.html", b"new")
    assert (run.results / "report.html").is_dir() and not list(tmp_path.rglob("a.tex"))
