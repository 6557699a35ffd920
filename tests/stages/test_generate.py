import random
import threading
from contextlib import closing, suppress
from itertools import count

import pytest

from tests import scripted
from tests.runs import finish, model, rows_on_disk, sample, start, traces, write_questions
from tsbatch.control import Control, Interrupted
from tsbatch.engines import Completion, Prefix
from tsbatch.names import trace_seed
from tsbatch.stages.generate import block_writer, feed
from tsbatch.stages.generate import sampling as generate_module
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.stages.generate.saver import Saver
from tsbatch.state.run import RunState
from tsbatch.store.files import DiskFull
from tsbatch.store.samples import read_provenance, write_samples

EVERY_STEP = 1e-9


class Killed(BaseException):
    """Stands for SIGKILL: nothing gets to save."""


def after_steps(steps, action):
    control, seen = Control(), count()
    control.on_step = lambda traces: action(control) if next(seen) == steps else None
    return control


def kill(control):
    raise Killed


def progress_of(run):
    return RunState(run).pairs["m", "d"]


def test_a_trace_depends_on_its_identity_and_not_on_the_sharding(tmp_path):
    whole, cut = (
        start(tmp_path, "whole", max_tokens=99),
        start(tmp_path, "cut", max_tokens=99, shard_samples=3, shard_traces=7),
    )
    sample(cut)
    with closing(LoadedModel()) as loaded:
        generate(whole, RunState(whole).shards, loaded, Control())
    assert traces(whole) == traces(cut)
    assert len(traces(whole)) == rows_on_disk(cut) == 5 * 17
    text, token_ids = scripted.script(trace_seed(0, "m", "d", "q2", "1.2", 5), "Say 3 p=0.5")
    assert traces(whole)["m", "d", "1.2", 2, 5][:2] == (text, len(token_ids))


def test_a_file_says_how_it_was_made(tmp_path):
    run = start(tmp_path, top_p=0.9)
    sample(run, Control(job_id="77"))
    facts = read_provenance(progress_of(run).files["0.6"][0])
    assert (facts["engine"], facts["engine_version"], facts["job_id"], facts["arm"]) == (
        "scripted",
        "1",
        "77",
        "0.6",
    )
    assert facts["revisions"] == {"model": "scripted"}
    assert (facts["settings"]["top_p"], facts["settings"]["max_tokens"]) == (0.9, 11)


@pytest.mark.parametrize("seed", range(3))
def test_kills_stops_and_new_cuts_end_with_every_trace_once(tmp_path, seed, monkeypatch):
    rng, calm = random.Random(seed), start(tmp_path, "calm", store_tokens=True)
    sample(calm)
    actions = [kill, lambda c: setattr(c, "stop", True), lambda c: setattr(c, "wind_down", True)]
    for _ in range(8):
        monkeypatch.setattr(feed, "TRACES_A_WRITER", rng.choice([1, 12, 1000]))
        run = start(tmp_path, part_seconds=EVERY_STEP, shard_samples=rng.randint(2, 8), store_tokens=True)
        with suppress(Killed, Interrupted):
            sample(run, after_steps(rng.randrange(25), rng.choice(actions)))
    sample(run)
    assert traces(run) == traces(calm)
    assert rows_on_disk(run) == len(traces(calm))
    assert not list(run.path.rglob("*.part.h5"))
    assert progress_of(run).totals.restarted == 0


def test_a_large_shard_gets_whole_files_while_it_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "TRACES_A_WRITER", 16)
    run, whole = start(tmp_path, temperatures=[0.6], part_seconds=EVERY_STEP), set()
    sample(run, Control(on_step=lambda _: whole.add(len(list(run.path.glob("samples/m/d/*/*[!t].h5"))))))
    assert whole == {0, 1, 2, 3}
    assert sorted(file.totals.traces for file in progress_of(run).files["0.6"]) == [8, 16, 16]


def test_sampling_goes_on_during_a_save_and_hears_of_its_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(generate_module, "MAX_UNSAVED_CHARACTERS", 64 << 10)
    run = start(tmp_path, temperatures=[0.6], samples=60, max_tokens=99)
    may_end, written, since_a_save, start_write = threading.Event(), [], [], Saver.start

    def slow_disk(*arguments):
        assert may_end.wait(60)
        if written:
            raise DiskFull("no room")
        written.append(write_samples(*arguments))
        return written[0]

    def on_step(traces):
        if since_a_save:
            since_a_save.append(traces)
        if sum(since_a_save) >= 8:
            may_end.set()

    monkeypatch.setattr(Saver, "start", lambda *arguments: (since_a_save.append(0), start_write(*arguments)))
    monkeypatch.setattr(block_writer, "write_samples", slow_disk)
    control = Control(on_step=on_step)
    with pytest.raises(DiskFull):
        sample(run, control)
    assert control.saves == len(progress_of(run).files["0.6"]) == 1


def test_no_token_is_drawn_twice_after_a_stop(tmp_path, monkeypatch):
    steps, step = count(), scripted.ScriptedEngine._step
    monkeypatch.setattr(scripted.ScriptedEngine, "_step", lambda self, key: (next(steps), step(self, key))[1])
    run = start(tmp_path, temperatures=[0.6])
    for _ in range(3):
        with pytest.raises(Interrupted):
            sample(run, after_steps(6, lambda control: setattr(control, "stop", True)))
    sample(run)
    assert next(steps) == progress_of(run).totals.tokens


class Dice(scripted.ScriptedEngine):
    """Ignores seeds, as batching in bfloat16 in effect does. A trace has 2 or 20 tokens, at even odds."""

    rng = random.Random(0)

    def _step(self, key):
        _, so_far = self.active[key]
        so_far.append(so_far[0] if so_far else self.rng.choice([2, 20]))
        if len(so_far) < so_far[0]:
            return None
        del self.active[key]
        return Completion(key, "", "stop", len(so_far), 0.0)


class ForgetfulDice(Dice):
    continues = False

    def unfinished(self):
        return dict.fromkeys(self.active, Prefix())


def long_share_under_kills(tmp_path, monkeypatch, engine):
    """Saves come every 5 steps, and kills every 15 to 30."""
    Dice.rng.seed(0)
    clock, rng = [0], random.Random(0)
    monkeypatch.setattr(generate_module, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(Dice, "_misbehave", lambda self: clock.__setitem__(0, clock[0] + 1))
    models = [{"id": "m", "engine": f"{__name__}:{engine}", "engine_args": {"batch": 300}}]
    run = start(tmp_path, engine, models=models, temperatures=[1], samples=600, part_seconds=5, max_tokens=20)
    while RunState(run).unfinished("generate"):
        dies_at = clock[0] + rng.randint(15, 30)
        with suppress(Killed):
            sample(
                run,
                Control(on_step=lambda traces, dies_at=dies_at: kill(None) if clock[0] > dies_at else None),
            )
    lengths = [tokens for _, tokens, _, _ in traces(run).values()]
    return lengths.count(20) / len(lengths), progress_of(run).totals.restarted


def test_kills_do_not_favour_short_traces(tmp_path, monkeypatch):
    share, restarted = long_share_under_kills(tmp_path, monkeypatch, "Dice")
    assert share == pytest.approx(0.5, abs=0.03)  # 3.3 standard errors
    assert restarted == 0


def test_an_engine_that_cannot_continue_is_biased_and_its_restarts_are_counted(tmp_path, monkeypatch):
    share, restarted = long_share_under_kills(tmp_path, monkeypatch, "ForgetfulDice")
    assert share < 0.4
    assert restarted > 300


def test_an_engine_that_cannot_continue_drains_before_the_time_limit(tmp_path):
    run = start(
        tmp_path, models=[{"id": "m", "engine": f"{__name__}:ForgetfulDice"}], temperatures=[1], max_tokens=20
    )
    with pytest.raises(Interrupted):
        sample(run, after_steps(5, lambda control: setattr(control, "wind_down", True)))
    assert 8 <= rows_on_disk(run) < 40
    sample(run)
    assert (rows_on_disk(run), progress_of(run).totals.restarted) == (40, 0)


def test_a_corrupt_part_is_drawn_again(tmp_path):
    calm, run = start(tmp_path, "calm"), start(tmp_path, part_seconds=EVERY_STEP)
    sample(calm)
    with pytest.raises(Killed):
        sample(run, after_steps(30, kill), only=lambda shard: shard.arm == "0.6")
    part = max(progress_of(run).files["0.6"], key=lambda file: file.totals.traces)
    part.path.write_bytes(bytes(part.size))
    sample(run)
    assert traces(run) == traces(calm)
    assert part.path.with_name(part.name + ".bad").exists()


def test_a_zombie_that_finishes_late_changes_no_trace(tmp_path):
    run = start(tmp_path, models=[{"id": "m", "engine": f"{__name__}:Dice"}], temperatures=[1], max_tokens=20)
    first = {}

    def overtake(control):
        sample(run)
        first.update(traces(run))

    sample(run, after_steps(3, overtake))
    assert rows_on_disk(run) == 2 * len(first)
    assert traces(run) == first
    assert finish(run).pairs["m", "d"].has_rows("vote")


def test_a_model_is_loaded_once_and_only_if_there_is_work(tmp_path):
    run = start(tmp_path, models=[model(engine_args={"faults": str(tmp_path / "f")})], shard_samples=2)
    sample(run)
    with closing(LoadedModel()) as loaded:
        generate(run, RunState(run).shards, loaded, Control())
    assert len((tmp_path / "f" / "loads").read_text().splitlines()) == 1


def test_every_setting_reaches_the_engine(tmp_path, monkeypatch):
    requests, script = [], scripted.ScriptedEngine._script
    monkeypatch.setattr(
        scripted.ScriptedEngine, "_script", lambda self, r: (requests.append(r), script(self, r))[1]
    )
    write_questions(tmp_path / "questions.jsonl", [1])
    settings = {
        "top_p": 0.9,
        "top_k": 5,
        "min_p": 0.1,
        "stop": "\nQ:",
        "max_tokens": "auto",
        "context_length": 50,
    }
    schedules = {"cool": {"by_position": {4: 0.5, 0: 1.5}}}
    sample(start(tmp_path, models=[model(**settings)], temperatures=["cool"], arms=schedules, samples=1))
    request = requests[0]
    assert (request.top_p, request.top_k, request.min_p, request.stop) == (0.9, 5, 0.1, ["\nQ:"])
    assert request.max_tokens == 50 - len("Say 1 p=1")
    assert (request.arm.label, request.arm.steps) == ("cool", ((0, 1.5), (4, 0.5)))
