"""A sweep of the scripted engine on a private cluster, and running many such scenarios side by side."""

import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests import runs
from tests.cluster import HOW_TO_GET, is_installed, ordinary_user, private_cluster, until, write_profile
from tsbatch.runners.jobs import read_jobs
from tsbatch.store.run import Run

SLOW = {"step_seconds": 0.3, "batch": 1}
"""A shard of 40 traces then takes over a minute, unless the test says `hurry`."""
EMPTY_REPORT = f"export PYTHONPATH={shlex.quote(str(Path(__file__).with_name('empty_report')))}:$PYTHONPATH"


class Sweep:
    draws_report = False

    def __init__(self, cluster, folder, name="run"):
        self.cluster, self.folder, self.path = cluster, folder, folder / name

    def configure(self, models=("m",), engine=None, **keys):
        """Each model gets a folder of faults of its own."""
        self.models, self.keys = models, {"temperatures": [0.6, 1.2], "part_seconds": 0.5} | keys
        listed = [
            runs.model(name, engine_args={"faults": str(self.faults(name)), **(engine or {})})
            for name in models
        ]
        self.config = runs.write_config(self.folder, models=listed, **self.keys)
        return self

    def faults(self, model="m"):
        (self.folder / "faults" / model).mkdir(parents=True, exist_ok=True)
        path = self.folder / "faults" / model
        return self.cluster.give(path) if self.cluster else path

    def hurry(self):
        for model in self.models:
            (self.faults(model) / "hurry").touch()

    def loads(self, model="m"):
        path = self.faults(model) / "loads"
        return len(path.read_text().split()) if path.exists() else 0

    def launch_line(self, **profile):
        if not self.draws_report:
            profile["cpu"] = {"setup": [EMPTY_REPORT]} | profile.get("cpu", {})
        return (
            "launch",
            self.config,
            "--run-dir",
            self.path,
            "--cluster",
            write_profile(self.folder, **profile),
        )

    def launch(self, *options, status=0, **profile):
        return self.cluster.tsbatch(*self.launch_line(**profile), *options, status=status)

    def do(self, command, *options, **keys):
        return self.cluster.tsbatch(command, self.path, *options, **keys)

    def status(self):
        return self.cluster.status(self.path)

    @property
    def run(self):
        return Run.open(self.path)

    def jobs(self, stage):
        return [job for job in read_jobs(self.run) if job.stage == stage]

    def outcomes(self, stage="generate"):
        return [a.outcome for job in self.jobs(stage) for tries in job.attempts.values() for a in tries]

    def files(self, pattern="*.h5"):
        return sorted(self.path.glob(f"samples/*/*/*/{pattern}"))

    def await_part(self):
        """Until a task saves something new."""
        before = set(self.files())
        until(lambda: set(self.files()) - before)

    def drain(self):
        until(lambda: not self.cluster.queue(), 500, pause=1)
        return self.status()

    def undisturbed(self):
        """The traces of the same config, drawn in one process with nothing in the way."""
        folder = self.folder / f"undisturbed-{os.urandom(4).hex()}"
        folder.mkdir()
        shutil.copy(self.folder / "questions.jsonl", folder)
        run = runs.start(folder, models=[runs.model(name) for name in self.models], **self.keys)
        runs.finish(run) if self.keys.get("early_exit") else runs.sample(run)
        return runs.traces(run)

    def check(self):
        """The run ends by itself, with every trace exactly once."""
        state = self.drain()
        assert state["complete"] and not state["failures"], state
        expected = self.undisturbed()
        assert runs.traces(self.run) == expected
        assert runs.rows_on_disk(self.run) == len(expected)
        return state


def two_datasets(folder):
    """They share their shards, and the prompts of the first hold the word `poison`."""
    prompts = {"bad": "{question} poison", "good": "{question}"}
    runs.write_questions(folder / "questions.jsonl")
    return [
        {"name": name, "path": str(folder / "questions.jsonl"), "prompt": prompts[name]} for name in prompts
    ]


def corrupt(path):
    """Spoil a file without changing its size."""
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        spoilt = bytes(255 - byte for byte in file.read(16))
        file.seek(-len(spoilt), os.SEEK_CUR)
        file.write(spoilt)


def wrap(folder, program, script):
    """A PATH on which `program` first runs the shell lines `script`."""
    (folder / "bin").mkdir(exist_ok=True)
    path = folder / "bin" / program
    path.write_text(f'#!/bin/bash\nPATH=${{PATH#*:}}\n{script}\nexec {program} "$@"\n')
    path.chmod(0o755)
    return f"{path.parent}:{os.environ['PATH']}"


def on_cluster(**variables):
    """Gives a scenario settings for cluster.sh."""

    def decorate(scenario):
        scenario.variables = variables
        return scenario

    return decorate


@contextmanager
def side_by_side(scenarios, at_once):
    """Yields a future for each scenario. They mostly wait for Slurm, each on a cluster of its own.

    Where we can, an ordinary user types their commands, as Slurm's own user would meet no refusal.
    """
    if not is_installed():
        pytest.skip(HOW_TO_GET)

    def play(scenario):
        variables = getattr(scenario, "variables", {})
        if "ACCOUNTING" in variables and not is_installed("slurmdbd", "mariadbd"):
            pytest.skip("Slurm's accounting is not installed: apt-get install slurmdbd mariadb-server")
        with private_cluster(user, **variables) as cluster:
            (cluster.folder / "work").mkdir()
            scenario(Sweep(cluster, cluster.give(cluster.folder / "work")))

    user, pool = ordinary_user(), ThreadPoolExecutor(at_once)
    try:
        yield {s: pool.submit(play, s) for s in scenarios}
    finally:
        pool.shutdown(cancel_futures=True)
