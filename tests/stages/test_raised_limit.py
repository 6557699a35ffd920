"""Raising `max_tokens` in a run that has samples."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from tests import scripted
from tests.command_line import tsbatch
from tests.engines.tiny_model import as_model, build_tiny_model
from tests.files import table
from tests.old_runs.make import SWEEP
from tests.runs import finish, model, rows_on_disk, sample, start, traces, write_config, write_questions
from tests.stages.test_generate import EVERY_STEP, Killed, after_steps, kill
from tsbatch import Sweep
from tsbatch.config.load import load_config
from tsbatch.errors import InputError
from tsbatch.region import Block
from tsbatch.stages.prepare.run import prepare
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.samples import read_samples
from tsbatch.traces.reading import read_traces


class CannotContinue(scripted.ScriptedEngine):
    continues = False


def killed_again_and_again(run, steps):
    for _ in range(200):
        with suppress(Killed):
            return sample(run, after_steps(steps, kill))
    raise AssertionError("the run does not end")


def test_only_the_truncated_traces_go_on_and_from_where_they_were_cut(tmp_path, monkeypatch):
    before = traces(finish(start(tmp_path, max_tokens=6)).run)
    truncated = sum(reason == "length" for *_, reason in before.values())
    run, prefixes, real = start(tmp_path, max_tokens=10), [], scripted.ScriptedEngine.sample
    assert rows_on_disk(run) == len(before) - truncated

    def watched(engine, requests):
        return real(engine, (prefixes.append(len(r.prefix.token_ids)) or r for r in requests))

    with monkeypatch.context() as patch:
        patch.setattr(scripted.ScriptedEngine, "sample", watched)
        tables = current_tables(finish(run))
    fresh = finish(start(tmp_path, "fresh", max_tokens=10))
    assert prefixes == [6] * truncated
    assert 20 < truncated < len(before)
    assert (traces(run), tables) == (traces(fresh.run), current_tables(fresh))
    assert len(list(run.path.glob("samples/*/*/*/*"))) == 3


def test_a_file_without_truncated_traces_is_left_alone(tmp_path):
    run = finish(start(tmp_path, max_tokens=12)).run
    files = set(run.path.glob("samples/*/*/*/*"))
    assert not RunState(start(tmp_path, max_tokens="auto")).unfinished("generate")
    assert set(finish(start(tmp_path, max_tokens="auto")).run.path.glob("samples/*/*/*/*")) == files


@pytest.mark.parametrize("early_exit", [None, "verifier", "vote", "settled"])
def test_the_limit_rises_twice_amid_kills_growth_and_early_exit(tmp_path, early_exit):
    keys = {"early_exit": early_exit, "wave_rounds": 2, "settled_after": 2, "voting": {"min_rounds": 2}}
    keys |= {"temperatures": [0.6, 1.2], "models": [model(engine_args={"batch": 40})]}
    finish(start(tmp_path, max_tokens=4, samples=6, **keys))
    with suppress(Killed):
        sample(
            start(tmp_path, max_tokens=8, samples=6, part_seconds=EVERY_STEP, **keys), after_steps(5, kill)
        )
    raised = finish(start(tmp_path, max_tokens=11, shard_samples=5, **keys))
    assert current_tables(raised) == current_tables(finish(start(tmp_path, "fresh", max_tokens=11, **keys)))
    counted, on_disk = current_tables(raised)["summary"][0]["samples"], len(list(read_traces(raised.run)))
    assert counted <= Sweep(raised.run.path).status()["traces"] <= on_disk


def test_partial_results_amid_a_raise_do_not_count_just_the_short_traces(tmp_path):
    sample(start(tmp_path, max_tokens=6, shard_samples=4))
    run = start(tmp_path, max_tokens=11, shard_samples=4)
    sample(run, only=lambda shard: shard.name == "m_T0.6_s0-4")
    tsbatch("aggregate", run.path, "--partial")
    (summary,) = table(run.path, "summary")
    assert [summary[name] for name in ("early_exit", "avg", "pass_all")] == ["selected", "", ""]
    assert table(run.path, "pass_at_k") == []
    assert "favours short traces" in tsbatch("export", run.path, tmp_path / "rows.jsonl")


def test_only_truncated_traces_keep_their_tokens(tmp_path):
    pair_state = finish(start(tmp_path, max_tokens=6)).pairs["m", "d"]
    rows = list(read_samples(pair_state.files["0.6"], Block(0, 8, 0b11111), with_tokens=True))
    assert {(row.finish_reason, len(row.token_ids)) for row in rows} == {("length", 6), ("stop", 0)}


def test_a_raise_is_refused_with_its_reason(tmp_path):
    models = [{"id": "m", "engine": f"{__name__}:CannotContinue"}]
    sample(start(tmp_path, "server", models=models, max_tokens=6))
    with pytest.raises(InputError, match=r"cannot continue its \d+ truncated traces. Drawing only those"):
        start(tmp_path, "server", models=models, max_tokens=7)

    run = finish(start(tmp_path, max_tokens=6)).run
    with pytest.raises(InputError, match="raised from 6: the run has jobs"):
        prepare(*load_config(write_config(tmp_path, max_tokens=7)), run.path, lambda model: 3600, busy=True)
    shutil.rmtree(run.path / "samples" / "m" / "d" / "T1.2")
    with pytest.raises(InputError, match="absent from samples/, and their tokens with them"):
        start(tmp_path, max_tokens=7)


def test_truncated_traces_without_their_tokens_cannot_go_on(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # as format 1 wrote them without store_tokens
        patch.setattr("tsbatch.store.samples.rows.Sample.is_truncated", False)
        sample(start(tmp_path, max_tokens=6))
    with pytest.raises(InputError, match=r"the tokens of \d+ of its truncated traces were not kept"):
        start(tmp_path, max_tokens=7)


@pytest.mark.parametrize("name", ["launched", "interrupted"])
def test_a_run_of_format_1_with_store_tokens_can_be_raised(tmp_path, name):
    folder = shutil.copytree(Path(__file__).parents[1] / "old_runs" / "format-1", tmp_path / "old")
    raised, fresh = (finish(start(folder, run, max_tokens=12, **SWEEP)) for run in (name, "fresh"))
    assert list(read_traces(raised.run)) == list(read_traces(fresh.run))


@pytest.mark.model
def test_a_real_model_gives_the_traces_of_a_run_that_had_the_larger_limit(tmp_path):
    """tests/engines/test_sampling.py does the same for a settled run, with each engine."""
    pytest.importorskip("torch")
    write_questions(tmp_path / "questions.jsonl", [1, 1, 1])
    tiny = as_model(build_tiny_model(tmp_path / "tiny"))
    dataset = {"name": "d", "path": "questions.jsonl", "prompt": "{question}", "extract": r"(\d)"}
    keys = {"models": [tiny], "datasets": [dataset], "temperatures": [0.0, 1.2]}
    short = list(read_traces(finish(start(tmp_path, max_tokens=8, **keys)).run))
    killed_again_and_again(start(tmp_path, max_tokens=30, part_seconds=EVERY_STEP, **keys), steps=20)
    raised, fresh = (finish(start(tmp_path, name, max_tokens=30, **keys)) for name in ("run", "fresh"))
    ours = {(t.question_id, t.arm, t.sample): t for t in read_traces(raised.run)}
    expected = list(read_traces(fresh.run))
    assert sum(trace.finish_reason == "length" for trace in short) > 10
    assert {trace.finish_reason for trace in expected if trace.tokens > 8} == {"stop", "length"}
    for trace in expected:
        got = ours[trace.question_id, trace.arm, trace.sample]
        assert (got.text, got.tokens, got.finish_reason) == (trace.text, trace.tokens, trace.finish_reason)
        assert got.entropy == pytest.approx(trace.entropy, abs=1e-4)
        assert got.signals == pytest.approx(trace.signals, abs=1e-4)
    assert current_tables(raised)["pass_at_k"] == current_tables(fresh)["pass_at_k"]
