"""`early_exit: settled`, against the full run with the same seed."""

import random
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from typing import ClassVar

import pytest

from tests.command_line import tsbatch
from tests.files import read_jsonl, write_jsonl
from tests.runs import finish, model, rows_on_disk, sample, start, traces, write_questions
from tests.scripted import ScriptedEngine
from tests.stages.test_generate import EVERY_STEP, Killed, kill
from tsbatch.chain import CHAIN
from tsbatch.commands.launch import resume
from tsbatch.control import Control, Interrupted, Listener
from tsbatch.errors import InputError
from tsbatch.runners.gpus import GpuChoice
from tsbatch.runners.jobs import Goal
from tsbatch.runners.local import run_locally
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.runners.status import Status
from tsbatch.stages.generate import feed
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.pools import read_pool
from tsbatch.tasks.code import CodeTask
from tsbatch.tasks.math import MathTask
from tsbatch.traces.reading import read_traces

CHANCES = [1, 0.9, 0.5, 0.3, 0.15, 0.1, 0.05, 0]
SWEEP = {"temperatures": [0, 0.6, 1.2], "samples": 40, "max_tokens": 20, "wave_rounds": 4, "settled_after": 2}
SETTLED = SWEEP | {"early_exit": "settled"}


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    write_questions(folder / "questions.jsonl", CHANCES)
    return finish(start(folder, **SWEEP))


@pytest.fixture
def folder(tmp_path):
    write_questions(tmp_path / "questions.jsonl", CHANCES)
    return tmp_path


def settled_part(all_traces, after=2, ends=(4, 8, 16, 32, 40), gold=lambda question: question + 1):
    """Return the traces of a full run that the rule keeps, found from their texts."""
    stops = {}
    for end in ends:
        right = Counter(
            key[:4]
            for key, (text, *_) in all_traces.items()
            if key[4] < end and text.endswith(f"{{{gold(key[3])}}}")
        )
        stops = {cell: end for cell, count in right.items() if count >= after} | stops
    return {key: trace for key, trace in all_traces.items() if key[4] < stops.get(key[:4], ends[-1])}


def sample_all(run, control=None):
    """Sample all shards in one call, as the local runner does."""
    shards = [shard for item in RunState(run).unfinished("generate") for shard in item.shards]
    with closing(LoadedModel()) as loaded:
        generate(run, shards, loaded, control or Control())


def test_a_task_takes_its_cells_to_their_stops_with_one_load_and_few_files(full, folder):
    run = start(folder, models=[model(engine_args={"faults": str(folder)})], **SETTLED)
    assert [item.name for item in RunState(run).unfinished("generate")] == [
        f"m_T{t}_waves" for t in (0.0, 0.6, 1.2)
    ]
    sample_all(run)
    expected = settled_part(traces(full.run))
    assert traces(run) == expected and rows_on_disk(run) == len(expected) < rows_on_disk(full.run) / 2
    settled = finish(run)
    assert (folder / "loads").read_text().count("\n") == 1
    assert len(list(run.path.glob("samples/m/d/T0.6/*"))) <= 5
    assert [path.name for path in run.path.glob("verdicts/m/d/*")] == [
        settled.pairs["m", "d"].slices[0].path.name
    ]

    (summary,), (whole,) = current_tables(settled)["summary"], current_tables(full)["summary"]
    assert (summary["base"], summary["pass_all"]) == (whole["base"], whole["pass_all"])
    assert summary["settled_samples_saved"] == whole["settled_samples_saved"]
    assert max(row["k"] for row in current_tables(settled)["pass_at_k"] if row["temperature"] == "0.6") == 40
    status = Status(read_queue(run)).as_json()
    assert status["traces"] == status["traces_wanted"] == len(expected)
    assert status["early_exit"]["samples_saved"] == rows_on_disk(full.run) - len(expected)


def after_traces(count, action):
    """Return a control that acts once so many traces are drawn. Steps would count the waits for verdicts."""
    control, seen = Control(), []

    def on_step(traces):
        seen.extend([None] * min(traces, 8))
        if len(seen) >= count and traces:
            action(control)

    control.on_step = on_step
    return control


@pytest.mark.parametrize("traces_a_writer", [100, 1000])
def test_kills_and_stops_change_no_trace_and_leave_no_part(full, folder, monkeypatch, traces_a_writer):
    monkeypatch.setattr(feed, "TRACES_A_WRITER", traces_a_writer)
    run, rng = start(folder, part_seconds=0.02, **SETTLED), random.Random(0)
    for action in (kill, lambda control: setattr(control, "wind_down", True), kill):
        with suppress(Killed, Interrupted):
            sample_all(run, after_traces(rng.randrange(60, 130), action))
        if action is not kill:
            assert list(run.path.rglob("*.part.h5"))
            status = Status(read_queue(run)).as_json()
            assert 0 < status["traces"] < status["traces_wanted"] <= rows_on_disk(full.run)
    finish(run)
    expected = settled_part(traces(full.run))
    assert traces(run) == expected and rows_on_disk(run) == len(expected)


def test_what_a_partial_result_saw_past_the_stops_does_not_count_as_absent(full, folder):
    keys = SETTLED | {"temperatures": [0.6]}
    run = start(folder, **keys | {"early_exit": None, "part_seconds": EVERY_STEP})
    with suppress(Killed):  # This leaves parts that reach past the stops, as drawing ahead does.
        sample_all(run, after_traces(60, kill))
    tsbatch("aggregate", start(folder, **keys).path, "--partial")
    run = finish(start(folder, **keys)).run
    assert {(t.question_id, t.sample): t.text for t in read_traces(run)} == {
        (f"q{key[3]}", key[4]): text for key, (text, *_) in traces(run).items()
    }
    start(folder, **keys | {"max_tokens": 21})


def test_more_samples_a_stricter_rule_and_turning_it_off_draw_only_what_is_new(full, folder):
    everything = traces(full.run)
    for keys, expected in [
        (SETTLED | {"samples": 10}, settled_part(everything, ends=(4, 8, 10))),
        (SETTLED | {"settled_after": 5}, settled_part(everything, after=5)),
    ]:
        run = finish(start(folder, **keys)).run
        assert traces(run) == expected and rows_on_disk(run) == len(expected)
    looser = finish(start(folder, **SETTLED)).pairs["m", "d"]
    assert read_pool(looser.pool_path).n.sum() == len(settled_part(everything))
    filled = finish(start(folder, **SWEEP))
    assert rows_on_disk(filled.run) == len(everything)
    assert current_tables(filled) == current_tables(full)


@pytest.mark.parametrize("samples", [3, 4, 10, 16])
def test_a_launch_with_more_samples_knows_at_once_which_cells_go_on(full, folder, samples):
    keys = SETTLED | {"temperatures": [0.6]}
    finish(start(folder, **keys | {"samples": samples}))
    run = start(folder, **keys)
    sample_all(run)
    assert traces(run) == {k: trace for k, trace in settled_part(traces(full.run)).items() if k[2] == "0.6"}


def test_a_dry_run_says_that_a_stricter_rule_may_ask_for_more(folder):
    run = finish(start(folder, **SETTLED | {"temperatures": [0.6], "samples": 8})).run
    dry_run = "launch", folder / "config.yaml", "--run-dir", run.path, "--dry-run"
    assert "may ask for more" not in tsbatch(*dry_run)
    assert "may ask for more" in tsbatch(*dry_run, "--set", "settled_after=5")


def test_after_regrading_no_row_is_lost_and_the_rule_is_replayed(full, folder):
    run = finish(start(folder, **SETTLED)).run
    before = traces(run)
    tsbatch("verify", run.path, "--force")
    tsbatch("export", run.path, folder / "rows.jsonl")
    assert len(read_jsonl(folder / "rows.jsonl")) == len(before)

    questions = read_jsonl(folder / "questions.jsonl")
    questions[1]["answer"] = "1003"
    write_jsonl(folder / "questions.jsonl", questions)
    regraded = finish(start(folder, **SETTLED))
    expected = settled_part(traces(full.run), gold=lambda question: 1003 if question == 1 else question + 1)
    assert traces(run) == before | expected != before
    assert read_pool(regraded.pairs["m", "d"].pool_path).n.sum() == len(expected)


class Watched(ScriptedEngine):
    """This notes how many traces each step has in flight."""

    batches: ClassVar[list[int]] = []

    def sample(self, requests):
        for step in super().sample(requests):
            self.batches.append(len(self.active) + len(step))
            yield step


def test_drawing_ahead_keeps_the_batch_full_for_a_cell_that_never_settles(tmp_path):
    write_questions(tmp_path / "questions.jsonl", [0])
    engine = model(engine=f"{__name__}:Watched", engine_args={"batch": 16, "step_seconds": 0.01})
    run = start(
        tmp_path, models=[engine], early_exit="settled", temperatures=[0.6], samples=512, wave_rounds=8
    )
    sample(run)
    assert rows_on_disk(run) == 512
    # Wave by wave, the batch would run empty after each of the 7 waves.
    assert set(Watched.batches[len(Watched.batches) // 3 : -12]) == {16}


def is_grading_process():
    """Say whether this is the process that grades during sampling. pytest's workers also start with -c."""
    return "-c" in sys.argv and "execnet" not in sys.modules


class OnlyInTheChain(MathTask):
    """This task cannot grade in the process that grades during sampling, like code without a sandbox."""

    def check(self, questions):
        if is_grading_process():
            raise InputError("no sandbox here")


def test_where_the_job_cannot_grade_each_wave_waits_for_verify(full, folder, caplog):
    dataset = {
        "name": "d",
        "path": "questions.jsonl",
        "prompt": "{question}",
        "task": f"{__name__}:OnlyInTheChain",
    }
    run = start(folder, datasets=[dataset], **SETTLED | {"samples": 8, "temperatures": [0.6]})
    sample(run)
    assert rows_on_disk(run) == 4 * len(CHANCES) and "no sandbox here" in caplog.text
    expected = settled_part(traces(full.run), ends=(4, 8))
    assert traces(finish(run).run) == {key: trace for key, trace in expected.items() if key[2] == "0.6"}


class HangsInTheJob(MathTask):
    """This task never answers in the process that grades during sampling."""

    def assess(self, question, answers):
        if is_grading_process():
            time.sleep(3600)
        return super().assess(question, answers)


def test_a_grader_that_hangs_does_not_hold_the_gpu(folder, caplog):
    dataset = {"name": "d", "path": "questions.jsonl", "prompt": "{question}"}
    datasets = [dataset | {"task": f"{__name__}:HangsInTheJob"}]
    run = start(folder, datasets=datasets, hang_seconds=1, **SETTLED | {"temperatures": [0.6]})
    sample(run)
    assert rows_on_disk(run) == 4 * len(CHANCES) and "gave no verdict" in caplog.text


class Programmer(ScriptedEngine):
    """This engine writes a program that prints what the scripted trace has in its box."""

    def _script(self, request):
        text, token_ids = super()._script(request)
        return f"```python\nprint({text.rpartition('{')[2][:-1]})\n```", token_ids


def test_programs_are_graded_in_the_sandbox_while_sampling_and_only_once(tmp_path, monkeypatch):
    problems = [
        {
            "id": f"q{i}",
            "question": f"Print {i + 1} p={p}",
            "public_tests": [],
            "private_tests": [{"input": "", "output": str(i + 1)}],
        }
        for i, p in enumerate([1, 0.2, 0])
    ]
    write_jsonl(tmp_path / "code.jsonl", problems)
    dataset = {"name": "d", "path": "code.jsonl", "task": "code", "prompt": "{question}"}
    keys = SETTLED | {"temperatures": [0.6], "models": [model(engine=f"{__name__}:Programmer")]}
    run = start(tmp_path, datasets=[dataset], **keys)
    sample(run)
    monkeypatch.setattr(CodeTask, "assess", lambda *_: pytest.fail("an answer is graded again"))
    pool = read_pool(finish(run).pairs["m", "d"].pool_path)
    assert pool.n.sum() == rows_on_disk(run)
    assert (pool.n[[0, 2], 0].tolist(), pool.c[[0, 2], 0].tolist()) == ([4, 40], [4, 0])


def test_the_local_runner_draws_a_top_up_in_the_same_command(full, folder):
    sample_all(start(folder, **SETTLED | {"samples": 4}))
    run = start(folder, **SETTLED | {"samples": 8})
    assert not run_locally(run, Goal(CHAIN[:-2]))
    assert traces(run) == settled_part(traces(full.run), ends=(4, 8))


class Noting(ScriptedEngine):
    """This notes every request that it is given."""

    seeds: ClassVar[set[int]] = set()

    def _script(self, request):
        self.seeds.add(request.seed)
        return super()._script(request)


def test_short_traces_of_a_long_prompt_are_drawn_together_and_cut_at_the_stop(full, folder):
    dataset = {"name": "d", "path": "questions.jsonl", "prompt": "{question}" + " Think." * 500}
    engine = model(engine=f"{__name__}:Noting", engine_args={"batch": 512})
    run = start(folder, models=[engine], datasets=[dataset], **SETTLED | {"temperatures": [0.6]})
    sample(run)
    expected = {key: trace for key, trace in settled_part(traces(full.run)).items() if key[2] == "0.6"}
    assert traces(run) == expected
    went_on = {key[3] for key in expected if key[4] == 4}
    assert len(Noting.seeds) >= 40 * len(went_on) + 4 * (len(CHANCES) - len(went_on)) > len(expected)


def test_a_top_up_runs_on_the_chosen_gpu(folder, monkeypatch):
    keys = SETTLED | {"temperatures": [0.6], "models": [model(engine_args={"faults": str(folder)})]}
    sample_all(start(folder, **keys | {"samples": 4}))
    run = start(folder, **keys | {"samples": 8})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert not resume(run, None, Goal(CHAIN[:-2]), Listener(), gpus=GpuChoice("1")).failures
    assert [path.name for path in folder.glob("steps-on-*")] == ["steps-on-1"]
