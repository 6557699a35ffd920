"""The pilot and its forecast, against the full run that follows."""

import dataclasses
import itertools
import random
from dataclasses import replace
from statistics import fmean

import pytest

from tests import runs, scripted
from tests.cluster import write_profile
from tests.command_line import invoke, tsbatch
from tsbatch.commands.forecasting import forecast_of
from tsbatch.config.profile import Profile
from tsbatch.config.scorers import ScorerConfig
from tsbatch.control import Control
from tsbatch.errors import WorkError
from tsbatch.forecast import Estimate, forecast
from tsbatch.forecast.estimate import Mean, share_of, sum_over
from tsbatch.forecast.timing import PilotPace, makespan
from tsbatch.region import Block, Region, members, span_mask
from tsbatch.runners.gpus import GpuLayout
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.state import score_items
from tsbatch.state.run import RunState
from tsbatch.state.shards import PILOT_TRACES, pilot_shards
from tsbatch.store.run import Run

ARMS = [f"{tenths / 10}" for tenths in range(13)]


class OneAtATime(scripted.ScriptedEngine):
    def provenance(self):
        return super().provenance() | {"batch_size": "1"}


def grid(questions, samples):
    return {
        arm: {
            name: Region((Block(0, 1 if arm == "0.0" else samples, span_mask(0, count)),))
            for name, count in questions.items()
        }
        for arm in ARMS
    }


def piloted(folder, **keys):
    run = runs.start(folder, **keys)
    for item in RunState(run, pilot=True).unfinished("generate"):
        generate(run, item.shards, LoadedModel(), Control())
    return run


def with_sampling_time(run, seconds_a_token):
    """A file's name is the record of its time."""
    for pair_state in RunState(run).pairs.values():
        for file in itertools.chain(*pair_state.files.values()):
            milliseconds = round(1000 * seconds_a_token * file.totals.tokens)
            name = file.name.replace(f"_ms{file.totals.milliseconds}_", f"_ms{milliseconds}_")
            file.path.rename(file.folder / name)
    return seconds_a_token * tokens_of(run)


def tokens_of(run):
    return sum(pair_state.totals.tokens for pair_state in RunState(run).pairs.values())


def sample_bytes(run):
    return sum(path.stat().st_size for path in run.path.glob("samples/**/*.h5"))


def holds(estimate, value):
    return estimate.low <= value <= estimate.high


@pytest.mark.parametrize(
    ("questions", "samples"),
    [
        ({"a": 30, "b": 30, "c": 134, "d": 175, "e": 200}, 1024),
        ({"huge": 100_000, "tiny": 2}, 64),
        ({"a": 9}, 9999),
    ],
)
def test_a_pilot_is_small_and_reaches_every_arm_and_data_set(questions, samples):
    wanted = grid(questions, samples)
    shards = pilot_shards("m", wanted)
    assert 0.9 < sum(shard.traces for shard in shards) / PILOT_TRACES[1] < 1.1
    assert [shard.arm for shard in shards] == ARMS
    for shard in shards:
        assert shard.regions.keys() == questions.keys()
        assert not shard.minus(wanted[shard.arm]).regions


def test_arms_share_out_the_questions_from_first_to_last():
    shards = pilot_shards("m", grid({"d": 569}, 1024))
    asked = [members(shard.regions["d"].blocks[0].questions) for shard in shards]
    assert set(itertools.chain(*asked)) == set(range(569))
    assert all(numbers[0] < 10 and numbers[-1] > 558 for numbers in asked)


@pytest.mark.parametrize("asked", [12, 40])
def test_ranges_cover_totals_of_skewed_lengths(asked):
    rng, covered, errors = random.Random(asked), 0, []
    for _ in range(200):
        scales = [rng.lognormvariate(0, 0.6) for _ in range(40)]
        pilot = [[scale * rng.gammavariate(3, 1) for _ in range(2)] for scale in scales[:asked]]
        real = sum(scale * rng.gammavariate(3 * 100, 1) for scale in scales)
        estimate = sum_over([(40 * 100, Mean.of(pilot, 40))])
        covered += holds(estimate, real)
        errors.append(estimate.value / real)
    assert 0.88 < covered / 200 < 1
    assert fmean(errors) == pytest.approx(1, abs=0.04)


def test_a_pilot_without_a_cut_off_trace_does_not_rule_them_out():
    share = share_of([(1000, Mean.of([[0, 0]] * 50, 50))], observed=100)
    assert (share.value, share.low) == (0, 0)
    assert share.high == pytest.approx(2.2**2 / (100 + 2.2**2))


def test_a_pilot_that_underfills_the_batch_is_not_taken_at_its_word():
    def steps(lengths, batch=256):
        return makespan([Estimate.exactly(length) for length in lengths], batch).value

    rng = random.Random(0)
    pilot, shard = ([rng.randint(100, 4000) for _ in range(count)] for count in (64, 8000))
    pace = PilotPace(sum(pilot), steps(pilot), max(pilot), batch=256)
    estimate, by_token = pace.seconds_for(sum(shard)), steps(pilot) * sum(shard) / sum(pilot)
    assert by_token > 5 * steps(shard)
    assert holds(estimate, steps(shard)) and holds(estimate, by_token)
    assert pace.tokens_in(estimate.value) == pytest.approx(sum(shard))


@pytest.mark.parametrize(
    ("questions", "keys"),
    [
        (5, {"samples": 16}),
        (5, {"samples": 300, "store_tokens": True}),
        (5, {"samples": 100, "shard_samples": 10}),
        (450, {"samples": 3}),
    ],
)
def test_the_forecast_comes_true_and_the_pilot_counts(tmp_path, questions, keys):
    runs.write_questions(tmp_path / "questions.jsonl", [0.5] * questions)
    run = piloted(tmp_path, **keys)
    first, found = runs.traces(run), forecast_of(run)
    runs.sample(run)
    everything, cost = runs.traces(run), found.total
    assert first.items() <= everything.items()
    assert found.models["m"].pilot_traces == len(first) < 0.3 * len(everything)
    assert cost.traces == len(everything) == runs.rows_on_disk(run)
    assert holds(cost.tokens, tokens_of(run))
    assert cost.tokens.value == pytest.approx(tokens_of(run), rel=0.15)
    assert cost.sample_bytes.value == pytest.approx(sample_bytes(run), rel=0.15)
    assert holds(cost.cut_off, fmean(trace[3] == "length" for trace in everything.values()))


def test_hours_follow_the_profile(tmp_path):
    model = runs.model(engine=f"{__name__}:OneAtATime")
    run = piloted(tmp_path, models=[model], temperatures=[0.6], samples=1040, shard_samples=260)
    spent = with_sampling_time(run, 0.2) / 2
    found = {}
    for parallel in (1, 4):
        profile = Profile.model_validate(
            {"generate": {"gres": "gpu:2", "time": "1:00:00", "parallel": parallel}}
        )
        found[parallel] = forecast(run, profile, {"m": [spent + 100]})
    cost, mine = found[4].total, found[4].models["m"]
    sampling, shard = 0.1 * cost.tokens.value, 0.1 * cost.tokens.value / 4
    assert (mine.shards, mine.load_seconds) == (4, pytest.approx(100, abs=0.01))
    assert cost.gpu_hours.value == pytest.approx(2 * (sampling + 5 * 100) / 3600, rel=0.01)
    assert found[1].total.wall_seconds.value == pytest.approx(sampling - spent + 4 * 100, rel=0.01)
    assert cost.wall_seconds.value == pytest.approx(shard + 100, rel=0.01)
    assert mine.shard_traces * sampling / cost.traces + 100 == pytest.approx(1800, rel=0.01)


def test_hours_count_every_engine_and_every_gpu_that_a_job_holds(tmp_path):
    model = runs.model(engine=f"{__name__}:OneAtATime")
    run = piloted(tmp_path, models=[model], temperatures=[0.6], samples=1040, shard_samples=130)
    on_one_gpu = with_sampling_time(run, 0.2)

    def cost(keys, layout, pilot_seconds):
        profile = Profile.model_validate({"generate": keys})
        return forecast(run, profile, {"m": [pilot_seconds + 100]}, {"m": layout}).total

    one = cost({"gres": "gpu:1"}, GpuLayout(), on_one_gpu)
    wasteful = cost({"gres": "gpu:1"}, GpuLayout(held=4), on_one_gpu)
    assert wasteful.gpu_hours.value == pytest.approx(4 * one.gpu_hours.value)
    # Eight shards make two tasks, each as long as one shard on one GPU. Only the pilot loads more often.
    four = cost({"gres": "gpu:4", "gpus_per_engine": 1}, GpuLayout(4, 1, 4), on_one_gpu / 4)
    assert four.gpu_hours.value == pytest.approx(one.gpu_hours.value + 3 * 100 / 3600, rel=0.01)
    assert four.wall_seconds.value == pytest.approx(one.wall_seconds.value, rel=0.05)
    assert four.tokens == one.tokens


@pytest.mark.parametrize(("mode", "traces"), [("vote", 5 * 2 * 64), ("verifier", 5 * (1 + 3 * 64))])
def test_with_early_exit_it_is_the_run_in_which_nothing_exits(tmp_path, mode, traces):
    runs.write_questions(tmp_path / "questions.jsonl", [0] * 5)
    run = piloted(tmp_path, early_exit=mode, samples=64, max_tokens=12, temperatures=[0, 0.2, 0.6, 1.2])
    found = forecast_of(run)
    runs.finish(run)
    assert found.is_upper_bound
    assert found.total.traces == traces == runs.rows_on_disk(run)
    assert found.total.sample_bytes.low <= sample_bytes(run) <= found.total.sample_bytes.high


def test_a_finished_run_has_nothing_left_to_guess(tmp_path):
    run = runs.start(tmp_path)
    with pytest.raises(WorkError, match="pilot of m is not complete"):
        forecast_of(run)
    runs.sample(run)
    cost = forecast_of(run).total
    assert cost.tokens == Estimate.exactly(tokens_of(run))
    assert cost.sample_bytes == Estimate.exactly(sample_bytes(run))
    assert cost.wall_seconds == Estimate.exactly(0)


class Uncounted(scripted.ScriptedEngine):
    """Like a server that reports no usage."""

    def sample(self, requests):
        for traces in super().sample(requests):
            yield [dataclasses.replace(trace, tokens=None) for trace in traces]


def test_without_token_counts_it_goes_by_characters(tmp_path):
    run = piloted(tmp_path, models=[runs.model(engine="tests.forecast.test_forecast:Uncounted")], samples=40)
    found = forecast_of(run)
    runs.sample(run)
    characters = sum(len(trace[0]) for trace in runs.traces(run).values())
    assert found.total.tokens.value == pytest.approx(characters / 4, rel=0.15)


def test_the_command_shows_each_model_and_the_run(tmp_path):
    models = [runs.model("a"), runs.model("b", samples=32, max_tokens=4)]
    config = runs.write_config(tmp_path, models=models, early_exit="verifier")
    result = invoke("launch", str(config), "--run-dir", str(tmp_path / "run"), "--pilot")
    assert result.exit_code == 0, result.output
    for text in (
        "for a: 85 traces",
        "for b: 325 traces",
        "the run: 410 traces",
        "upper bounds",
        "traces of b are cut",
    ):
        assert text in result.output
    assert result.output.count("shard_traces: ") == 2


def test_a_pilot_on_slurm_is_one_job_and_ends_with_the_forecast(tmp_path, slurm):
    config, run_dir = runs.write_config(tmp_path, samples=64), tmp_path / "run"
    profile = write_profile(tmp_path, generate={"parallel": 2})
    shown = slurm.tsbatch("launch", config, "--run-dir", run_dir, "--cluster", profile, "--pilot").stdout
    assert "Forecast for m: 645 traces, from a pilot of 95" in shown
    assert "2 shard(s) are left" in shown and "2 task(s) at once" in shown
    assert len(list(run_dir.glob("jobs/*generate*/task*.done.json"))) == 1
    assert runs.rows_on_disk(Run.open(run_dir)) == 95
    assert not slurm.queue()


def test_a_pilot_is_scored_and_its_pace_gives_the_scorers_hours(tmp_path, monkeypatch):
    scorers = {"long": {"function": f"{__name__}:length"}}
    config = runs.write_config(tmp_path, samples=64, scorers=scorers)
    assert "Forecast for m" in tsbatch("launch", config, "--run-dir", tmp_path / "run", "--pilot")
    run = Run.open(tmp_path / "run")
    (scored,) = score_items.score_progress(RunState(run))
    assert 0 < scored.done == runs.rows_on_disk(run) < scored.wanted == 645

    # As if it were a reward model that took 36 s for each trace.
    monkeypatch.setattr(score_items, "score_progress", lambda _: [replace(scored, seconds=36 * scored.done)])
    run.config.scorers["long"] = ScorerConfig(model="o/orm")
    assert forecast_of(run).scoring_hours == {"long": pytest.approx(6.45)}


def length(question, trace):
    return len(trace)
