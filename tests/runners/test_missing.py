"""These tests give `decide` situations made by hand. They need no run and no Slurm."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from tests import runs
from tsbatch.chain import Stage
from tsbatch.config.profile import Profile
from tsbatch.region import Block, Region
from tsbatch.runners.failures import Failure, Try
from tsbatch.runners.jobs import Goal, Job, JobDetails
from tsbatch.runners.missing import Situation, decide, find_needs
from tsbatch.runners.queue import ArrayTask, QueueEntry
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.state.run import RunState, WorkItem
from tsbatch.state.shards import Shard

PROFILE = Profile()
MORE_MEMORY = Profile.model_validate({"generate": {"mem": "99G"}})
RUNNING, PENDING, STUCK = {}, {"is_pending": True}, {"is_pending": True, "is_stuck": True}
IDS = count(1)


def shard(model="m", datasets="a", samples=8):
    """Return a generate work item for one question of each data set. A letter names a data set."""
    regions = {name: Region.of([Block(0, samples, 1)]) for name in datasets}
    return WorkItem(Stage.GENERATE, f"shard-{model}", model, None, (Shard("s", model, "0.6", regions),))


def later(stage, model="m", dataset="a"):
    return WorkItem(stage, f"{model}{dataset}", model, dataset)


SHARD, VERIFY, AGGREGATE = shard(), later(Stage.VERIFY), later(Stage.AGGREGATE)
GRADE, SCORE = later(Stage.GRADE), later(Stage.SCORE)
REPORT = WorkItem(Stage.REPORT, "report")


def task(item, state, has_id=True):
    job_id = str(next(IDS))
    details = JobDetails(resources=PROFILE.resources(*item.kind).digest)
    job = Job(Path("nowhere"), item.stage, [item.to_json()], job_id, "nowhere", 0, details=details)
    job.job_id = job_id if has_id else None
    return ArrayTask(job, 0, QueueEntry(job_id, 0, **state))


def failed(item, *kinds, session="now", datasets=None):
    names = frozenset(datasets or [name for shard in item.shards for name in shard.regions])
    return {(item.stage, item.name): [Try(session, Failure(kind), datasets=names) for kind in kinds]}


def described(item):
    """Describe a work item as `verify m a`, or with its traces as `generate m a 8`."""
    datasets = "".join(name for shard in item.shards for name in shard.regions)
    return " ".join(
        str(word) for word in (item.stage, item.model, item.dataset, datasets, item.traces) if word
    )


ALL = {"unfinished": [SHARD, VERIFY, AGGREGATE]}
ALL_SUBMITTED = ["generate m a 8", "verify m a", "aggregate m a", "report"]
TWO_DATASETS = {
    "pairs": {("m", "a"), ("m", "b")},
    "unfinished": [shard(datasets="ab"), VERIFY, later(Stage.VERIFY, dataset="b")],
}
CASES = {
    "nothing is missing": ({}, {}),
    "a new run needs the whole chain": (ALL, {"submit": ALL_SUBMITTED}),
    "queued work is not submitted again": (
        ALL | {"live": [task(item, PENDING) for item in (SHARD, VERIFY, AGGREGATE, REPORT)]},
        {"keep": ["generate", "verify", "aggregate", "report"]},
    ),
    "only the traces that no task claims are submitted": (
        {"unfinished": [SHARD], "live": [task(shard(samples=5), RUNNING)]},
        {"submit": ["generate m a 3", "report"], "keep": ["generate"]},
    ),
    "a stuck task is replaced": (
        ALL | {"live": [task(SHARD, STUCK)]},
        {"submit": ALL_SUBMITTED, "withdraw": ["generate"]},
    ),
    "a job whose id was never saved is replaced": (
        ALL | {"live": [task(SHARD, PENDING, has_id=False)]},
        {"submit": ALL_SUBMITTED, "withdraw": ["generate"]},
    ),
    "a pending task with outdated resources is replaced": (
        ALL | {"live": [task(SHARD, PENDING)], "profile": MORE_MEMORY},
        {"submit": ALL_SUBMITTED, "withdraw": ["generate"], "outdated": 1},
    ),
    "a running task with outdated resources is kept": (
        ALL | {"live": [task(SHARD, RUNNING)], "profile": MORE_MEMORY},
        {"submit": ALL_SUBMITTED[1:], "keep": ["generate"]},
    ),
    "a command for a later stage leaves outdated sampling alone": (
        ALL | {"live": [task(SHARD, PENDING)], "profile": MORE_MEMORY, "goal": Goal((Stage.VERIFY,))},
        {"submit": ["verify m a"], "keep": ["generate"]},
    ),
    "a later stage is not submitted without its samples": (ALL | {"goal": Goal((Stage.VERIFY,))}, {}),
    "one failure is retried": (ALL | {"tries": failed(SHARD, "error")}, {"submit": ALL_SUBMITTED}),
    "hopeless sampling is given up, and holds back the later stages": (
        ALL | {"tries": failed(SHARD, "error", "error")},
        {"give up": ["generate m a 8"]},
    ),
    "a new command tries hopeless work again": (
        ALL | {"tries": failed(SHARD, "error", "error", session="before")},
        {"submit": ALL_SUBMITTED},
    ),
    "a hopeless verify holds back aggregate": (
        {"unfinished": [VERIFY, AGGREGATE], "tries": failed(VERIFY, "error", "error")},
        {"give up": ["verify m a"]},
    ),
    "a shard that broke the engine is split by data set": (
        TWO_DATASETS | {"tries": failed(shard(datasets="ab"), "gpu_memory")},
        {"submit": ["generate m a 8, generate m b 8", "verify m a, verify m b", "report"]},
    ),
    "a preempted shard stays whole": (
        TWO_DATASETS | {"tries": failed(shard(datasets="ab"), "preempted")},
        {"submit": ["generate m ab 16", "verify m a, verify m b", "report"]},
    ),
    "a hopeless data set holds back no other": (
        TWO_DATASETS | {"tries": failed(SHARD, "error", "error", datasets="a")},
        {"submit": ["generate m b 8", "verify m b", "report"], "give up": ["generate m a 8"]},
    ),
    "pending follow-ups are replaced when they get new input": (
        ALL | {"live": [task(item, PENDING) for item in (VERIFY, AGGREGATE, REPORT)]},
        {"submit": ALL_SUBMITTED, "withdraw": ["verify", "aggregate", "report"]},
    ),
    "a running follow-up is kept, and submitted again for its new input": (
        ALL | {"live": [task(VERIFY, RUNNING)]},
        {"submit": ALL_SUBMITTED, "keep": ["verify"]},
    ),
    "work that can start at once goes before the sampling": (
        {
            "models": ["m", "n"],
            "pairs": {("m", "a"), ("n", "a")},
            "unfinished": [SHARD, VERIFY, later(Stage.VERIFY, "n")],
        },
        {"submit": ["verify n a", "generate m a 8", "verify m a", "report"]},
    ),
    "lost imports hold back their pair": ({"unfinished": [VERIFY], "lost_pairs": {("m", "a")}}, {}),
    "a hopeless scorer holds back nothing": (
        {"unfinished": [SCORE, AGGREGATE], "tries": failed(SCORE, "error", "error")},
        {"submit": ["aggregate m a", "report"], "give up": ["score m a"]},
    ),
    "a hopeless grader holds back its pair": (
        {"unfinished": [GRADE, SCORE, AGGREGATE], "tries": failed(GRADE, "error", "error")},
        {"submit": ["score m a"], "give up": ["grade m a"]},
    ),
    "new scores are followed by new results": (
        {"unfinished": [SCORE], "open_to_more": [AGGREGATE, later(Stage.AGGREGATE, dataset="b")]},
        {"submit": ["score m a", "aggregate m a", "report"]},
    ),
    "at the cap, only the work on CPUs goes on": (
        {"unfinished": [SCORE, AGGREGATE], "live": [task(SCORE, PENDING)], "closed_sections": {"score"}},
        {"submit": ["aggregate m a", "report"], "withdraw": ["score"]},
    ),
    "a report that is behind is made": ({"is_report_behind": True}, {"submit": ["report"]}),
    "a queued report is enough": (
        {"is_report_behind": True, "live": [task(REPORT, PENDING)]},
        {"keep": ["report"]},
    ),
    "a hopeless report is given up": (
        {"is_report_behind": True, "tries": failed(REPORT, "error", "error")},
        {"give up": ["report"]},
    ),
}


@pytest.mark.parametrize(("facts", "expected"), CASES.values(), ids=CASES)
def test_what_is_submitted(facts, expected):
    facts = dict(facts)
    goal, profile = facts.pop("goal", Goal()), facts.pop("profile", PROFILE)
    needs = decide(replace(Situation(["m"], {("m", "a")}), **facts), goal, "now", profile)
    found = {
        "submit": [", ".join(map(described, batch)) for batch in needs.batches],
        "withdraw": [task.job.stage for task in needs.withdrawn],
        "keep": [task.job.stage for task in needs.kept],
        "give up": [described(item) for item in needs.given_up],
        "outdated": needs.outdated,
    }
    assert {key: value for key, value in found.items() if value} == expected


def test_a_task_gets_a_shard_for_each_engine_but_one_that_broke_an_engine_stays_alone():
    items = [replace(shard(samples=count), name=f"s{count}") for count in range(1, 12)]
    situation = Situation(["m"], {("m", "a")}, items, tries=failed(items[0], "error"), shards={"m": 4})
    batch = decide(situation, Goal(), "now").batches[0]
    assert [item.name for item in batch] == ["s1", "s2 + s3 + s4", "s5 + s6 + s7", "s8 + s9 + s10 + s11"]
    assert sum(item.traces for item in batch) == sum(range(1, 12))


def test_shards_that_the_first_traces_show_to_be_quick_share_a_task(tmp_path, monkeypatch):
    def tasks():
        needs = find_needs(read_queue(run), RunState(run), Goal(), "now", PROFILE)
        return [item.traces for item in needs.batches[0]]

    monkeypatch.setattr("tsbatch.state.shards._TOKENS_THAT_SHOW_A_PACE", 100)
    run = runs.start(tmp_path, temperatures=[0.3, 0.6, 0.9, 1.2], samples=40)
    assert tasks() == [200] * 4
    runs.sample(run, only=lambda shard: shard.arm == "0.3")
    assert tasks() == [600]
