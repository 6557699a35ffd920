"""Random histories of one run and its copies: each step ends with a fresh run's tables or a clear refusal.

The steps change the config, lose files, delete checkpoints, sample with teams, grade with a model, score,
judge, export and import.

More seeds: python -m tests.commands.test_random_histories FIRST STOP
"""

import errno
import json
import os
import random
import shutil
import sys
import tempfile
import zlib
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest import mock

import pytest

from tests.files import table, write_jsonl
from tests.judge.judge_server import JudgeServer, completion
from tests.runs import model, write_config
from tsbatch import Sweep, import_samples
from tsbatch.chain import CHAIN, Stage
from tsbatch.commands.goal import check_goal, state_after
from tsbatch.commands.launch import launch, read_settings, resume
from tsbatch.commands.stages import run_through, simulate_voting
from tsbatch.config.yaml_document import Document
from tsbatch.control import Listener
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.gpus import GpuChoice
from tsbatch.runners.jobs import Goal
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.traces.reading import Selection, read_traces

STEPS = 12
THROUGH_VOTE = Goal(CHAIN[:-1])  # the report takes ten times as long as all the rest
TABLES = ("summary", "pass_at_k", "questions", "voting", "exits")
LOSSES = (
    *("samples", "samples/m/d/T*", "samples/*/d/T*/*.h5", "samples/n"),
    *("verdicts", "pools", "pools/m/d/*", "results", "jobs"),
    *("scores", "scores/m/d/*/*"),
    *("questions", "questions/d/*"),
)
CHECKPOINTS = "ck/step_*"
EXPORTS = (
    *({}, {}, {"format": "chat"}, {"with_text": False}),
    *({"truncated": False}, {"verdict": "correct"}, {"duplicates": False}),
)
SIZES = ("samples", "temperatures", "max_tokens")
JUDGE = {"max_rate": 0.25}
SCORERS = {"own": {"function": "tests.commands.test_random_histories:checksum"}}


def checksum(question, reply):
    """Score a reply by its text alone, with a number that float32 holds exactly."""
    return zlib.crc32(reply.encode()) % 1000


class Killed(BaseException):
    """Stands for SIGKILL."""


@contextmanager
def failing_writes(rng):
    """Let some files be written, and then fill the disk or kill the process."""
    calls, left, is_kill = count(), rng.choice([0, 1, 2, 3, 5, 8, 13, 21, 34]), rng.random() < 0.4
    name = "replace" if is_kill else "fsync"
    real = getattr(os, name)

    def write(*arguments):
        if next(calls) < left:
            return real(*arguments)
        raise Killed if is_kill else OSError(errno.ENOSPC, "No space left on device")

    with mock.patch.object(os, name, write):
        yield


def changed(settings, rng):
    """Return the settings with one change that a run can take in place."""
    golds = settings["golds"]
    wrong = rng.randrange(len(golds))
    changes = {
        "samples": rng.choice([3, 5, 8, 12]),
        "temperatures": rng.choice([[0.6], [0.6, 1.2], [0.0, 0.6, 1.2], [0.6, 0.9]]),
        "models": rng.choice([["m"], ["m", "n"], ["m", CHECKPOINTS], [CHECKPOINTS]]),
        "judge": rng.choice([None, JUDGE]),
        "grader": None if settings["grader"] else "g",
        "scorers": {} if settings["scorers"] else SCORERS,
        "settled_after": rng.choice([1, 2, 3]),
        "early_exit": rng.choice([None, None, "vote", "verifier", "settled"]),
        "max_tokens": settings["max_tokens"] + 2,
        "exclude": rng.choice([[], ["q1"]]),
        "golds": rng.choice([[*golds, len(golds) + 1], [*golds[:wrong], 1001, *golds[wrong + 1 :]]]),
    }
    key = rng.choice([*changes, "early_exit", "golds", "models"])
    return settings | {key: changes[key]}


def questions_of(settings):
    chances = (0.9, 0.5, 0.1, 1, 0)
    return [
        {"id": f"q{n}", "question": f"Say {n + 1} p={chances[n % 5]}", "answer": str(gold)}
        for n, gold in enumerate(settings["golds"])
    ]


def launch_settings(folder, settings, gpus=None):
    write_jsonl(folder / "questions.jsonl", questions_of(settings))
    dataset = {"name": "d", "path": "questions.jsonl", "prompt": "{question}", "exclude": settings["exclude"]}
    dataset["grader"] = settings["grader"]
    path = write_config(
        folder,
        **{key: settings[key] for key in (*SIZES, "early_exit", "settled_after", "judge", "scorers")},
        models=[model(name) for name in settings["models"]],
        datasets=[dataset],
        wave_rounds=2,
        shard_samples=6,
        voting={"min_rounds": 2, "tau_intra": settings.get("tau_intra", 0.8)},
    )
    config, document, _ = read_settings(Document.read(path), folder / "run", "local", [])
    return launch(
        config, document, folder / "run", None, THROUGH_VOTE, Listener(), GpuChoice.parse(gpus, None)
    )


def restore_checkpoints(folder):
    for step in (1, 2):
        (folder / "ck" / f"step_{step}").mkdir(parents=True, exist_ok=True)


@contextmanager
def with_a_judge():
    """Serve a judge and a grader that reject half of what they read, and leave out the report."""
    with JudgeServer() as server:
        server.answer = lambda prompt: completion(
            ["[INCORRECT]", "[CORRECT]"][zlib.crc32(prompt.encode()) % 2]
        )
        variables = {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": server.url, "NO_PROXY": "127.0.0.1"}
        with mock.patch.dict(os.environ, variables), mock.patch("tsbatch.stages.execute.report"):
            yield
        server.shutdown()


def assert_same(tables, fresh, is_judged):
    """Until all traces are judged, a judged figure may be withheld, but never differ."""
    assert tables.keys() <= fresh.keys()
    for name, rows in tables.items():
        assert len(rows) == len(fresh[name]), name
        for row, expected in zip(rows, fresh[name], strict=True):
            if not is_judged:
                waiting = [key for key in row if key == "unjudged" or ("judged" in key and not row[key])]
                expected = expected | {key: row[key] for key in waiting}
            assert row == expected, name


def only(tables, models):
    return {name: [row for row in rows if row["model"] in models] for name, rows in tables.items()}


def finished(started):
    check_goal(started, state_after(started))


def published(run):
    return {name: table(run, name) for name in TABLES if (run / "results" / f"{name}.csv").exists()}


def inputs(run):
    return {path: path.read_bytes() for path in [run / "run.yaml", *run.glob("questions/*/*")]}


class History:
    """This plays steps on one run, and holds it to fresh runs of the same settings."""

    def __init__(self, folder, seed, teams=0.1):
        self.folder, self.run, self.rng = folder, folder / "run", random.Random(seed)
        self.settings = {
            "samples": 5,
            "temperatures": [0.6, 1.2],
            "models": ["m"],
            "early_exit": ["settled", None, "vote", "settled", "verifier"][seed % 5],
            "max_tokens": 7,
            "exclude": [],
            "golds": [1, 2, 3],
            "judge": None,
            "grader": "g" if seed % 2 else None,
            "scorers": SCORERS if seed % 3 else {},
            "settled_after": 2,
        }
        self.settings["models"] = self.rng.choice([["m"], ["m"], ["m", CHECKPOINTS]])
        self.sizes_at_deletion = None
        """The settings that the deleted checkpoint is held to, if it is deleted."""
        restore_checkpoints(folder)
        self.teams, self.copies, self.scores = teams, 0, 0
        self.log, self.fresh_tables, self.successes = [self.settings], {}, 0
        finished(launch_settings(folder, self.settings))

    def fresh(self, **changes):
        settings = self.settings | {"tau_intra": Run.open(self.run).voting.tau_intra} | changes
        if (key := json.dumps(settings)) not in self.fresh_tables:
            folder = self.folder / f"fresh{len(self.fresh_tables)}"
            restore_checkpoints(folder)
            finished(launch_settings(folder, settings))
            if settings["judge"]:
                Sweep(folder / "run").judge()
            self.fresh_tables[key] = published(folder / "run")
        return self.fresh_tables[key]

    def step(self):
        kind = self.rng.choice(
            ["change"] * 4
            + ["lose"] * 3
            + ["regrade", "vote", "partial", "resubmit"]
            + ["copy"] * 3
            + ["judge", "delete", "delete"]
        )
        if kind == "copy":
            return self.copy()
        if kind == "delete":
            self.delete_checkpoint()
            kind = "change"
        if kind == "judge" and not self.settings["judge"]:
            self.command("change", self.settings | {"judge": JUDGE}, writes_fail=False)
            kind = "judge" if self.settings["judge"] else "vote"
        if kind == "lose":
            if paths := sorted(self.run.glob(self.rng.choice(LOSSES))):
                lost = self.rng.choice(paths)
                self.log.append(f"lose {lost.relative_to(self.run)}")
                shutil.rmtree(lost) if lost.is_dir() else lost.unlink()
            kind = self.rng.choice(["vote", "vote", "regrade", "partial", "change"])
        settings = changed(self.settings, self.rng) if kind == "change" else None
        return self.command(kind, settings, writes_fail=kind != "judge" and self.rng.random() < 0.25)

    def delete_checkpoint(self):
        run_state = RunState(Run.open(self.run))
        if ("ck/step_1", "d") in run_state.pairs and not run_state.gaps() and not self.sizes_at_deletion:
            self.log.append("delete ck/step_1")
            (self.folder / "ck" / "step_1").rmdir()
            self.sizes_at_deletion = [self.settings[key] for key in SIZES]

    def copy(self):
        """Export the run as it is, import that, and hold the copy to the run."""
        options, name = self.rng.choice(EXPORTS), f"copy{len(self.log)}"
        out = self.folder / f"{name}.{self.rng.choice(['jsonl', 'jsonl', 'parquet' if options else 'csv'])}"
        self.log.append(("copy", options, out.name))
        sweep, run_state = Sweep(self.run), RunState(Run.open(self.run))
        try:
            rows, every_row = sweep.export(out, **options), sum(1 for _ in sweep.traces())
            if not rows or not all(each.is_verified for each in run_state.pairs.values()):
                return
        except (InputError, WorkError):
            return
        questions = write_jsonl(self.folder / "copied.jsonl", questions_of(self.settings))
        overrides = ["voting.min_rounds=2", f"voting.tau_intra={run_state.run.voting.tau_intra}"]
        overrides += ["grader.model=g"] if self.settings["grader"] else []
        copy = import_samples(out, self.folder / name, questions=questions, overrides=overrides)
        copy.vote()
        tables = {name: rows for name, rows in published(copy.path).items() if name == "pass_at_k"}
        self.copies += 1
        models = self.comparable_models(run_state) - {
            model for (model, _), each in run_state.pairs.items() if not each.is_sampled
        }
        for row in table(copy.path, "summary"):
            if row["early_exit"] == "selected":
                assert rows < every_row or run_state.gaps()
                assert not only(tables, {row["model"]})["pass_at_k"] and not row["pass_all"]
                models.discard(row["model"])
            elif not run_state.pairs[row["model"], "d"].is_sampled:
                assert row["partial"] == "True"
        models &= {row["model"] for row in table(copy.path, "summary")}
        assert_same(only(tables, models), only(self.fresh(), models), is_judged=False)
        if rows == every_row and options.get("with_text", True) and not run_state.absences():
            with suppress(WorkError):
                copy.judge(overrides=[f"judge.max_rate={JUDGE['max_rate']}"])
            tables = {"pass_at_k": table(copy.path, "pass_at_k")}
            assert_same(only(tables, models), only(self.fresh(judge=JUDGE), models), is_judged=False)

    def comparable_models(self, run_state):
        """Name the models that are as in a fresh run. A deleted checkpoint cannot grow or be topped up."""
        models = {model for model, _ in run_state.pairs}
        if self.sizes_at_deletion:
            rows = only(published(self.run), {"ck/step_1"}).get("summary", ())
            is_held_back = self.sizes_at_deletion != [self.settings[key] for key in SIZES]
            is_current = "ck/step_1" in models and run_state.pairs["ck/step_1", "d"].has_rows(Stage.AGGREGATE)
            if is_held_back or not is_current or any(row["partial"] == "True" for row in rows):
                models.discard("ck/step_1")
        return models

    def start(self, kind, settings):
        if settings:
            return launch_settings(self.folder, settings, "0,1" if self.rng.random() < self.teams else None)
        if kind == "resubmit":
            return resume(Run.open(self.run), None, THROUGH_VOTE, Listener())
        if kind == "regrade":
            return run_through(Stage.VERIFY, self.run, None, Listener(), regrade=True)
        options = {"tau_intra": self.rng.choice([None, None, 0.5])}
        return simulate_voting(self.run, options, Listener(), partial=kind == "partial")

    def command(self, kind, settings, writes_fail):
        tables, files, failure = published(self.run), inputs(self.run), None
        try:
            with ExitStack() as stack:
                if writes_fail:
                    stack.enter_context(failing_writes(self.rng))
                if kind == "judge":
                    Sweep(self.run).judge()
                else:
                    finished(self.start(kind, settings))
        except (InputError, WorkError, Killed) as error:  # anything else would be a traceback
            failure = error
        self.log.append((kind, settings, writes_fail, repr(failure)))
        run_state = RunState(Run.open(self.run))
        if settings and (
            not failure or inputs(self.run)[self.run / "run.yaml"] != files[self.run / "run.yaml"]
        ):
            self.settings = settings
        if isinstance(failure, InputError) and kind != "change":
            assert {path: now for path, now in inputs(self.run).items() if "jsonl" in path.name} == {
                path: before for path, before in files.items() if "jsonl" in path.name
            }
        self.check_never_fewer(tables, published(self.run), run_state)
        if not failure and not run_state.gaps():
            self.check_as_fresh(kind, run_state)
        return failure

    def check_never_fewer(self, before, now, run_state):
        assert before.keys() <= now.keys()
        if CHECKPOINTS in self.settings["models"] and only(before, {"ck/step_1"}).get("summary"):
            has_lost_traces = any(
                str(entry).startswith(("lose samples", "lose verdicts")) for entry in self.log
            )
            assert ("ck/step_1", "d") in run_state.pairs or has_lost_traces
        for name in {"summary", "voting"} & before.keys():
            models = {row["model"] for row in before[name]} & {model for model, _ in run_state.pairs}
            assert models <= {row["model"] for row in now[name]}
        earlier = {row["model"]: int(row["samples"]) for row in before.get("summary", ())}
        for row in now.get("summary", ()):
            assert row["partial"] == "False" or int(row["samples"]) >= earlier.get(row["model"], 0)

    def check_as_fresh(self, kind, run_state):
        fresh = self.fresh()
        if kind != "regrade":
            models = self.comparable_models(run_state)
            assert published(self.run).keys() == fresh.keys()
            assert_same(only(published(self.run), models), only(fresh, models), is_judged=kind == "judge")
            self.check_scores(run_state)
            self.successes += 1
        # Under early exit, only `aggregate` finds out that a changed rule needs more traces.
        may_need_more = kind == "regrade" and self.settings["early_exit"]
        if not may_need_more and (self.run / "questions" / "d" / "questions.jsonl").exists():
            in_tables = sum(
                int(row["samples"]) for row in only(fresh, self.comparable_models(run_state))["summary"]
            )
            assert sum(1 for _ in read_traces(run_state.run)) >= in_tables

    def check_scores(self, run_state):
        """Every score in a pool is that of the trace's present text."""
        for names in run_state.pairs if self.settings["scorers"] else ():
            pool = Sweep(self.run).pool(*names).as_drawn()
            for trace in read_traces(run_state.run, Selection([names[0]])):
                cell = pool.question_ids.index(trace.question_id), pool.arms.index(trace.arm)
                if trace.text is not None and trace.sample < pool.n[cell] and pool.scores:
                    assert pool.signal("score_own")[*cell, trace.sample] == checksum("", trace.text)
                    self.scores += 1

    def play(self):
        try:
            for _ in range(STEPS):
                self.step()
            restore_checkpoints(self.folder)
            self.sizes_at_deletion = None
            assert self.command("change", self.settings, writes_fail=False) is None
        except BaseException as error:
            error.add_note("\n".join(map(str, self.log)))
            raise


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [2, 4, 5])
def test_every_step_gives_a_fresh_runs_tables_or_a_clear_refusal_and_loses_no_result(tmp_path, seed):
    with with_a_judge():
        history = History(tmp_path, seed)
        history.play()
    assert history.successes >= 3 and history.copies and history.scores


if __name__ == "__main__":
    import gc
    import traceback
    import warnings

    warnings.simplefilter("ignore")
    gc.set_threshold(100_000)  # as the command line does

    for seed in range(*map(int, sys.argv[1:3])):
        with tempfile.TemporaryDirectory() as scratch, with_a_judge():
            try:
                History(Path(scratch), seed).play()
                print(f"seed {seed} passed", flush=True)
            except Exception:
                print(f"seed {seed} FAILED\n{traceback.format_exc(limit=-4)}", flush=True)
