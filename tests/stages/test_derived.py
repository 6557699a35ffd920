"""From samples to tables: right numbers, nothing stale, nothing silent."""

import re
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from math import comb

import pytest

from tests.command_line import tsbatch
from tests.files import snapshot
from tests.runs import finish, model, sample, start, traces
from tests.stages.test_generate import EVERY_STEP, Killed, after_steps, kill
from tsbatch.control import Control, Interrupted, NotReady, Setup
from tsbatch.stages.execute import execute
from tsbatch.stages.results import current_tables, join_tables
from tsbatch.state.run import RunState
from tsbatch.state.tidy import tidy
from tsbatch.store.files import DamagedFile, publish
from tsbatch.store.pools import read_pool
from tsbatch.store.results import PAGE, read_index
from tsbatch.store.run import Run, editing
from tsbatch.store.samples import loosest, read_provenance
from tsbatch.tasks.math import MathTask
from tsbatch.traces.reading import Selection, read_traces
from tsbatch.verdicts import Verdict

DATASET = {"name": "d", "path": "questions.jsonl", "prompt": "{question}"}


def run_stages(run_state, *stages, partial=False, control=None):
    for stage in stages:
        for item in run_state.unfinished(stage):
            execute(run_state, item, Setup(control or Control(), partial=partial))
        run_state = run_state.after_work()
    return run_state


@pytest.fixture
def graded(monkeypatch):
    """Counts each (question, answer) that the math task is asked about."""
    calls, assess = Counter(), MathTask.assess

    def counting(self, question, answers):
        calls.update((question.id, answer) for answer in answers)
        return assess(self, question, answers)

    monkeypatch.setattr(MathTask, "assess", counting)
    monkeypatch.setattr(MathTask, "check", lambda self, questions: None)
    return calls


@pytest.mark.parametrize("traces_per_slice", [10**6, 30])
def test_the_tables_match_a_count_of_the_traces(tmp_path, monkeypatch, traces_per_slice):
    monkeypatch.setattr(MathTask, "traces_per_slice", traces_per_slice)
    run_state = finish(start(tmp_path, samples={"default": 6, 1.2: 9}, shard_samples=4))
    tables, pools = current_tables(run_state), {}
    for (_, _, arm, question, _), (text, _, entropy, reason) in traces(run_state.run).items():
        pools.setdefault((f"q{question}", arm), []).append(
            (text.endswith(f"{{{question + 1}}}"), entropy, reason)
        )
    assert len(tables["questions"]) == len(pools) == 15
    for row in tables["questions"]:
        right, entropies, reasons = zip(*pools[row["question_id"], row["temperature"]], strict=True)
        assert (row["n"], row["c"], row["truncated"]) == (len(right), sum(right), reasons.count("length"))
        assert row["entropy"] == pytest.approx(sum(entropies) / len(entropies))
    for row in (row for row in tables["pass_at_k"] if row["temperature"] != "mixed"):
        counts = [(r["n"], r["c"]) for r in tables["questions"] if r["temperature"] == row["temperature"]]
        exact = sum(1 - Fraction(comb(n - c, row["k"]), comb(n, row["k"])) for n, c in counts) / 5
        assert row["pass_at_k"] == pytest.approx(float(exact), abs=1e-12)


def test_analysis_samples_uses_the_first_of_each_pool(tmp_path):
    cut = current_tables(finish(start(tmp_path, analysis={"samples": 3})))
    assert cut == current_tables(finish(start(tmp_path, "small", samples=3)))


def test_a_schedule_is_its_own_column(tmp_path):
    plain = current_tables(finish(start(tmp_path, "plain")))
    schedules = {"hot-start": {"thinking": 1.2, "answer": 0.6}}
    tables = current_tables(finish(start(tmp_path, temperatures=[0, 0.6, 1.2, "hot-start"], arms=schedules)))
    assert [row["k"] for row in tables["pass_at_k"] if row["temperature"] == "hot-start"] == [1, 2, 4, 8]
    assert [row for row in tables["pass_at_k"] if row["temperature"] != "hot-start"] == plain["pass_at_k"]


def test_each_distinct_answer_is_graded_once_even_as_the_run_grows(tmp_path, graded):
    finish(start(tmp_path))
    first = len(graded)
    finish(start(tmp_path, samples=40))
    assert len(graded) > first
    assert set(graded.values()) == {1}


def test_a_stopped_verify_keeps_its_grades(tmp_path, graded):
    run = start(tmp_path)
    sample(run)
    control = Control()
    control.on_step = lambda traces: setattr(control, "wind_down", len(graded) > 3)
    with pytest.raises(Interrupted):
        run_stages(RunState(run), "verify", control=control)
    assert RunState(run).unfinished("verify")
    finish(run)
    assert set(graded.values()) == {1}


@pytest.mark.parametrize("cause", ["force", "version", "extract"])
def test_another_grader_makes_all_later_stages_stale(tmp_path, monkeypatch, graded, cause):
    run = finish(start(tmp_path)).run
    join_tables(RunState(run))
    if cause == "force":
        with editing(run.path) as manifest:
            manifest.regrade += 1
    elif cause == "version":
        monkeypatch.setattr(MathTask, "version", "next")
    else:
        start(tmp_path, extract=r"boxed\{(\d+)\}")
    run_state = RunState(Run.open(run.path))
    assert [len(run_state.unfinished(stage)) for stage in ("generate", "verify", "aggregate", "vote")] == [
        0,
        1,
        1,
        1,
    ]
    before = snapshot(run.results)
    assert not join_tables(run_stages(run_state, "verify", "aggregate"))  # the voting tables would be lost
    assert snapshot(run.results) == before
    assert set(graded.values()) == {2}
    assert len(list(run.path.glob("verdicts/*/*/*"))) == len(list(run.path.glob("pools/*/*/*.h5"))) == 1


class Brittle(MathTask):
    def extract(self, text):
        if text.endswith("{1001}"):
            raise ValueError("cannot read this")
        return super().extract(text)


def test_a_graders_failure_is_not_a_wrong_answer(tmp_path):
    run_state = finish(start(tmp_path, datasets=[DATASET | {"task": f"{__name__}:Brittle"}]))
    failing = sum(text.endswith("{1001}") for text, *_ in traces(run_state.run).values())
    assert current_tables(run_state)["summary"][0]["grader_error"] == failing > 0
    shown = tsbatch("show", run_state.run.path, "q4", "--limit", "17")
    assert "grader error, (extraction failed: ValueError: cannot read this)" in shown
    failed = read_traces(run_state.run, Selection(verdicts=[Verdict.GRADER_ERROR]))
    assert ["cannot read this" in trace.detail for trace in failed] == [True] * failing


def test_an_answer_inside_thinking_that_the_prompt_opened_does_not_count(tmp_path):
    run_state = finish(start(tmp_path, datasets=[DATASET | {"prompt": "{question}<think>\n"}]))
    assert current_tables(run_state)["summary"][0]["no_answer"] == 85


def test_an_unfinished_pair_holds_back_no_other_and_gives_no_number(tmp_path):
    run = start(tmp_path, models=[model(), model("n")])
    sample(run, only=lambda shard: shard.model == "m" or shard.arm != "1.2")
    with pytest.raises(NotReady, match=r"n on d lacks 40 of 85 traces, at T = 1\.2"):
        run_stages(RunState(run), "verify")
    with pytest.raises(NotReady):
        run_stages(RunState(run), "aggregate")
    assert [row["model"] for row in current_tables(RunState(run))["summary"]] == ["m"]


def test_partial_results_are_marked_and_stop_at_the_first_gap(tmp_path):
    run = start(tmp_path, part_seconds=EVERY_STEP, temperatures=[0.6, 1.2])
    with pytest.raises(Killed):
        sample(run, after_steps(28, kill))
    held = {(question, index) for *_, question, index in traces(run)}
    gap_free = [next(i for i in range(9) if (question, i) not in held) for question in range(5)]
    assert 0 < sum(gap_free) < len(held)
    run_state = run_stages(RunState(run), "verify", "aggregate", "vote", partial=True)
    pool = read_pool(run_state.pairs["m", "d"].pool_path)
    assert pool.n.tolist() == [[n, 0] for n in gap_free]
    assert (pool.verdict >= Verdict.WRONG).sum() == sum(gap_free)
    assert all(row["partial"] for rows in current_tables(run_state).values() for row in rows)
    assert RunState(run).unfinished("aggregate")
    assert not any(row["partial"] for row in current_tables(finish(run))["summary"])


def truncate(data):
    return data[: len(data) // 2]


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [truncate, flip])
@pytest.mark.parametrize("is_verified", [False, True])
def test_a_damaged_shard_is_set_aside_and_redone(tmp_path, damage, is_verified):
    expected, run = current_tables(finish(start(tmp_path, "calm"))), start(tmp_path)
    finish(run) if is_verified else sample(run)
    (path,) = run.path.glob("samples/m/d/T0.6/*")
    path.write_bytes(damage(path.read_bytes()))
    if not tidy(run):
        with pytest.raises(DamagedFile, match=re.escape(path.name)):
            finish(run)
    assert path.with_name(path.name + ".bad").exists()
    assert [item.name for item in RunState(run).unfinished("generate")] == ["m_T0.6_s0-8"]
    assert current_tables(finish(run)) == expected


@pytest.mark.parametrize(
    ("pattern", "deleted"),
    [("verdicts/m/d/*", "pools/m/d/*"), ("pools/m/d/pool*", "pools/m/d/vote*"), ("pools/m/d/vote*", "none")],
)
def test_a_damaged_derived_file_is_made_again(tmp_path, pattern, deleted):
    run = start(tmp_path)
    expected = current_tables(finish(run))
    (path,) = run.path.glob(pattern)
    path.write_bytes(truncate(path.read_bytes()))
    for later in run.path.glob(deleted):
        later.unlink()
    with pytest.raises(DamagedFile):
        current_tables(finish(run))
    assert current_tables(finish(run)) == expected


def test_the_loosest_kind_of_entropy_marks_a_mixture():
    assert loosest({"exact", "lower_bound", "none"}) == "lower_bound"


def test_one_flipped_bit_in_a_pools_arrays_is_noticed(tmp_path):
    path = finish(start(tmp_path)).pairs["m", "d"].pool_path
    data = bytearray(path.read_bytes())
    data[data.index(read_pool(path).verdict.tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(DamagedFile):
        read_pool(path)


def test_a_prompt_of_any_length_is_kept_in_the_provenance_and_graded(tmp_path):
    prompt = "\N{CJK UNIFIED IDEOGRAPH-4F8B}" * 10_500 + " {question}"  # six bytes each in JSON
    run_state = finish(
        start(
            tmp_path,
            datasets=[DATASET | {"prompt": prompt}],
            samples=1,
            system="s" * 9000,
            models=[model(context_length=10**5)],
        )
    )
    (file,) = run_state.pairs["m", "d"].files["0.6"]
    assert read_provenance(file)["settings"]["prompt"] == prompt


@pytest.mark.parametrize("is_killed", [False, True])
def test_results_that_were_overwritten_are_not_done_when_the_old_settings_return(
    tmp_path, monkeypatch, is_killed
):
    def write_page(run, *_, **__):
        (run.results / PAGE).write_text("")

    def die_after_one(*arguments):
        publish(*arguments)
        raise Killed

    monkeypatch.setattr("tsbatch.report.write.write_report", write_page)
    assert finish(start(tmp_path), "report").complete
    changed = finish(start(tmp_path, analysis={"samples": 3}))
    with monkeypatch.context() as patch, suppress(Killed):
        if is_killed:
            patch.setattr("tsbatch.store.changes.publish", die_after_one)
        join_tables(changed)
    returned = finish(start(tmp_path))
    assert not returned.complete
    assert read_index(returned.run).get("tables") != returned.results_digest
    assert finish(returned.run, "report").complete


def test_a_models_escape_sequences_reach_no_table_raw(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.scripted.script", lambda seed, prompt: ("\\boxed{\x1b]0;title\x07}", [1, 2]))
    run_state = finish(start(tmp_path, voting={"min_rounds": 2}))
    join_tables(run_state)
    assert "\\x1b]0;title\\x07" in (run_state.run.results / "exits.csv").read_text()
    assert not any(b"\x1b" in path.read_bytes() for path in run_state.run.results.glob("*.csv"))
