"""An export says how its traces were drawn and what it leaves out, and an import honours that."""

import json
import re
import shutil

import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import analysed, import_files, import_rows, row
from tests.files import read_jsonl, table, write_jsonl
from tsbatch.formats import read_rows

SWEEP = {"temperatures": [0.6, 1.2], "samples": 16, "max_tokens": 12, "wave_rounds": 2, "settled_after": 2}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Finished runs in which no trace is truncated, but for `short`."""
    folder = tmp_path_factory.mktemp("originals")
    for name, keys in {"full": {}, "settled": {"early_exit": "settled"}, "short": {"max_tokens": 7}}.items():
        analysed(runs.start(folder, name, **SWEEP | keys).path)
    return folder


def export(run, out, *options):
    tsbatch("export", run, out, *options)
    return out


def exported_run(folder, name, **keys):
    runs.finish(runs.start(folder, name, **SWEEP | keys), "verify")
    return export(folder / name, folder / f"{name}.jsonl")


def copy_of(folder, *arguments):
    """Import into `run`, and return what was said, the summary's row, and the rows of Pass@K."""
    said = import_files(folder, *arguments)
    shutil.rmtree(folder / "run" / "results", ignore_errors=True)
    analysed(folder / "run")
    return said, table(folder / "run", "summary")[0], table(folder / "run", "pass_at_k")


@pytest.mark.parametrize(
    ("name", "option"),
    [("out.jsonl", "--format=chat"), ("out.parquet", "--format=chat"), ("out.csv", "--no-truncated")],
)
def test_an_export_that_leaves_out_no_trace_gives_the_settled_figures(originals, tmp_path, name, option):
    out = export(originals / "settled", tmp_path / name, option)
    assert {(row.get("early_exit"), row.id("left_out")) for row in read_rows(out)} == {("settled", None)}
    assert copy_of(tmp_path, out)[2] == table(originals / "settled", "pass_at_k")


@pytest.mark.parametrize(
    ("run", "options", "word"),
    [
        ("full", ["--correct"], "verdicts"),
        ("full", ["--correct", "--format=chat"], "verdicts"),
        ("short", ["--no-truncated"], "truncated"),
        ("settled", ["--max-per-question=6"], "surplus"),
    ],
)
def test_selected_traces_give_no_figure_until_the_rest_is_imported(originals, tmp_path, run, options, word):
    out = export(originals / run, tmp_path / "some.jsonl", *options)
    assert {row["left_out"] for row in read_jsonl(out)} == {word}
    said, summary, curves = copy_of(tmp_path, out)
    assert f"(left_out: {word}), and give no Pass@K" in said
    assert (summary["early_exit"], summary["avg"], summary["pass_all"], curves) == ("selected", "", "", [])
    assert table(tmp_path / "run", "voting")[0]["vote_accuracy"] == ""
    assert {row["left_out"] for row in read_jsonl(export(tmp_path / "run", tmp_path / "again.jsonl"))} == {
        word
    }
    everything = export(originals / run, tmp_path / "all.jsonl")
    assert copy_of(tmp_path, everything)[2] == table(originals / run, "pass_at_k")


def test_the_first_few_traces_of_a_full_run_are_a_smaller_run(originals, tmp_path):
    curves = copy_of(tmp_path, export(originals / "full", tmp_path / "few.jsonl", "--max-per-question=8"))[2]
    analysed(runs.start(tmp_path, "small", **SWEEP | {"samples": 4}).path)
    assert curves == table(tmp_path / "small", "pass_at_k")


@pytest.mark.parametrize("run", ["full", "settled"])
def test_rows_that_a_user_has_filtered_out_of_an_export_are_missed(originals, tmp_path, run):
    rows = read_jsonl(export(originals / run, tmp_path / "all.jsonl"))
    said, summary, curves = copy_of(
        tmp_path, write_jsonl(tmp_path / "short.jsonl", [r for r in rows if r["tokens"] < 8])
    )
    assert "If rows were taken out" in said and (summary["early_exit"], curves) == ("selected", [])
    rest = write_jsonl(tmp_path / "long.jsonl", [row for row in rows if row["tokens"] >= 8])
    assert copy_of(tmp_path, rest)[2] == table(originals / run, "pass_at_k")


def test_an_export_amid_a_raised_limit_gives_no_pass_at_k(originals, tmp_path):
    shutil.copytree(originals / "short", tmp_path / "raised")
    run = runs.start(tmp_path, "raised", **SWEEP)
    said, summary, curves = copy_of(tmp_path, export(run.path, tmp_path / "amid.jsonl"))
    assert "left_out: unfinished" in said and (summary["avg"], curves) == ("", [])
    assert "some of its traces were left out" in tsbatch("report", tmp_path / "run")
    runs.finish(run)
    assert copy_of(tmp_path, export(run.path, tmp_path / "end.jsonl"))[2] == table(
        originals / "full", "pass_at_k"
    )


def test_some_arms_of_a_run_that_a_verifier_stopped_do_not_show_what_is_solved(tmp_path):
    exported_run(tmp_path, "stopped", early_exit="verifier")
    out = export(tmp_path / "stopped", tmp_path / "one.jsonl", "--temperature=0.6")
    assert copy_of(tmp_path, out)[1]["pass_all"] == ""


def test_settled_and_full_exports_of_other_questions_are_read_as_settled(originals, tmp_path):
    few = export(originals / "settled", tmp_path / "few.jsonl", "--question=q1", "--question=q2")
    rest = export(originals / "full", tmp_path / "rest.jsonl", *(f"--question=q{n}" for n in (0, 3, 4)))
    assert copy_of(tmp_path, few, rest)[2] == table(originals / "settled", "pass_at_k")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"top_p": 0.8}, "top_p is 0.8, but the traces of m on d in .* were sampled with the default"),
        ({"max_tokens": 100}, "max_tokens is 100, .* sampled with 12"),
        ({"system": "Be brief. " * 40, "temperatures": [0.9]}, 'system is "Be brief. Be brief. Be b... '),
        ({"models": [runs.model(prompt="So: {question}")]}, 'prompt is "So: {question}"'),
    ],
)
@pytest.mark.parametrize("at_once", [True, False])
def test_traces_of_other_settings_are_not_pooled(originals, tmp_path, keys, words, at_once):
    first = export(originals / "full", tmp_path / "first.csv")
    second = exported_run(tmp_path, "second", seed=1, **SWEEP | {"samples": 2} | keys)
    if not at_once:
        import_files(tmp_path, first)
    said = import_files(tmp_path, *[first][:at_once], second, "--renumber", status=2)
    assert re.search(words, " ".join(said.split()))
    import_files(tmp_path, second, "--model", "other")


def test_full_runs_that_differ_in_their_seed_are_pooled_and_settled_ones_are_not(originals, tmp_path):
    full, settled = (export(originals / name, tmp_path / f"{name}.jsonl") for name in ("full", "settled"))
    other = exported_run(tmp_path, "other", seed=1, samples=4)
    for files in ([settled, other], [settled]):
        assert "sample indices matter" in import_files(tmp_path, *files, "--renumber", status=2)
    summary = copy_of(tmp_path, full, other, "--renumber")[1]
    assert (summary["samples"], summary["early_exit"], summary["partial"]) == (str(5 * 2 * 20), "", "False")
    (settings,) = {row["settings"] for row in read_jsonl(export(tmp_path / "run", tmp_path / "both.jsonl"))}
    assert json.loads(settings)["max_tokens"] == 12


@pytest.mark.parametrize(("name", "option"), [("out.csv", "--no-text"), ("out.jsonl", "--format=chat")])
def test_an_arm_stays_an_arm_whatever_its_name_means_elsewhere(tmp_path, name, option):
    arms = {label: {"temperature": 1} for label in ("greedy", "NA", "null")}
    analysed(runs.start(tmp_path, "named", samples=2, temperatures=[0.6, *arms], arms=arms).path)
    assert copy_of(tmp_path, export(tmp_path / "named", tmp_path / name, option))[2] == table(
        tmp_path / "named", "pass_at_k"
    )


@pytest.mark.parametrize("change", [{"settings": "[1]"}, {"early_exit": "soon"}, {"planned_samples": 0}])
def test_a_drawing_that_no_export_wrote_is_refused(originals, tmp_path, change):
    rows = [row | change for row in read_jsonl(export(originals / "full", tmp_path / "all.jsonl"))]
    assert "not as an export writes them" in import_files(
        tmp_path, write_jsonl(tmp_path / "all.jsonl", rows), status=2
    )


def test_a_settled_copy_whose_samples_are_purged_takes_no_other_traces(originals, tmp_path):
    copy_of(tmp_path, export(originals / "settled", tmp_path / "settled.jsonl"))
    shutil.rmtree(tmp_path / "run" / "samples")
    assert "others cannot be pooled" in import_rows(tmp_path, [row(model="m", dataset="d")], status=2)
