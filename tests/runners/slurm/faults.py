"""Seeded faults against a run on a real Slurm, whose user types nothing but `tsbatch resubmit`."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

from tests.runners.slurm.sweeps import corrupt

SAMPLES_A_FAULT = 4
"""So that the run outlasts its faults."""


class Faults:
    """Each fault returns whether it found something to hit."""

    def __init__(self, sweep, rng):
        self.sweep, self.cluster, self.rng = sweep, sweep.cluster, rng
        self.shells = []

    def _pick(self, stage="", states="RUNNING"):
        tasks = self.cluster.queue(stage, states)
        # Tasks that sample are many, and would shield the others.
        others = sorted(set(tasks) - set(self.cluster.queue("generate", states)))
        tasks = others if others and self.rng.random() < 0.5 else tasks
        return self.rng.choice(tasks) if tasks else None

    def sigkill(self):
        return (task := self._pick()) and self.cluster.kill(task)

    def scancel(self):
        task = self._pick(states=self.rng.choice(["RUNNING", "PENDING"]))
        whole = task and task.partition("_")[0]
        return task and self.cluster.attempt("scancel", self.rng.choice([task, task, task, whole]))

    def preemption(self):
        on_node1 = "--noheader", "--states=RUNNING", "--partition=wide", "--nodelist=node1"
        running = self.cluster.call("squeue", *on_node1).splitlines()
        if running and not self.cluster.call("squeue", "--noheader", "--partition=urgent"):
            gpus = 8 - self.rng.randrange(len(running))
            options = "--partition=urgent", f"--gres=gpu:{gpus}", "--output=/dev/null", "--wrap=true"
            return self.cluster.attempt("sbatch", *options)
        return False

    def time_warning(self):
        """The signal that Slurm sends shortly before the time limit."""
        return (task := self._pick("generate")) and self.cluster.kill(task, signal.SIGUSR2)

    def time_out(self):
        """With no warning. Slurm looks at time limits every 30 s, so the task may end first."""
        task = self._pick("generate")
        return task and self.cluster.attempt("scontrol", "update", f"JobId={task}", "EndTime=now+1")

    def node_failure(self):
        if not self._pick():
            return False
        self.cluster.call("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
        self.cluster.attempt("scontrol", "update", "NodeName=node1", "State=RESUME")
        return True

    def node_killed(self):
        """One node dies with all its processes, while the other goes on."""
        if not self.cluster.call("squeue", "--noheader", "--states=RUNNING", "--nodelist=node2"):
            return False
        self.cluster.kill_node("node2")
        time.sleep(self.rng.uniform(0, 2))
        self.cluster.revive("node2")
        return True

    def controller_restart(self):
        self.cluster.stop_controller()
        time.sleep(self.rng.uniform(0, 2))
        self.cluster.script("up")
        return True

    def corrupt_file(self):
        files = self.sweep.files()
        whole = [file for file in files if not file.name.endswith(".part.h5")]
        with suppress(IndexError, FileNotFoundError):
            path = self.rng.choice(whole if whole and self.rng.random() < 0.5 else files)
            corrupt(path) if self.rng.random() < 0.5 else os.truncate(path, path.stat().st_size // 2)
            return True
        return False

    def double_resubmit(self):
        """The next faults do not wait for it."""
        self.await_shells()
        self.shells = [self.cluster.start("resubmit", self.sweep.path) for _ in range(2)]
        return True

    def await_shells(self):
        while self.shells:
            shell = self.shells.pop()
            output = shell.communicate()[0]
            assert shell.returncode == 0 or "when Slurm answers" in output, output


# Those that stop every task at once come less often, or little would be running for the others to hit.
DECK = (
    *["sigkill", "scancel", "corrupt_file", "double_resubmit", "time_warning", "preemption", "time_out"],
    *["controller_restart", "node_failure", "node_killed"],
    *["sigkill", "scancel", "corrupt_file", "sigkill", "double_resubmit", "time_warning"],
)


def survive(sweep, seed, count, **keys):
    """Deal `count` faults; ten are one of each kind. Returns how many there were of each.

    The seed fixes their order, but not what they hit, which depends on timing. `keys` go into the config.
    """
    rng = random.Random(seed)
    deck = [DECK[number % len(DECK)] for number in range(count)]
    rng.shuffle(deck)
    samples = count * SAMPLES_A_FAULT
    cut = min(24, samples // 2)
    sweep.configure(
        ("a", "b"),
        {"step_seconds": 0.15, "batch": 4},
        samples=samples,
        shard_samples=cut,
        part_seconds=1.5,
        seed=seed,
        **keys,
    )
    two_engines = {"b": {"gres": "gpu:h100:2", "gpus_per_engine": 1}}
    sweep.launch(generate={"partition": "wide", "parallel": 5}, models=two_engines, advance_every="0:30")
    sweep.await_part()
    faults, dealt = Faults(sweep, rng), Counter()
    for kind in deck:
        deadline, tries = time.monotonic() + 300, 0
        while not getattr(faults, kind)():
            assert time.monotonic() < deadline, f"nothing for {kind} to hit in {sweep.cluster.call('squeue')}"
            tries += 1
            if tries % 60 == 0:
                # After these faults, Slurm 22.05 has been seen to give an idle node no tasks for minutes.
                # A restart makes the controller count its free resources anew.
                faults.controller_restart()
            if not sweep.cluster.queue():
                if sweep.status()["complete"]:  # too soon: make more work
                    faults.corrupt_file()
                sweep.do("resubmit")
            time.sleep(0.5)
        dealt[kind] += 1
        time.sleep(rng.uniform(0, 1.5))
    faults.await_shells()
    sweep.hurry()
    sweep.drain()
    sweep.do("resubmit")  # a task may have been given up, or the advance job killed
    sweep.check()
    return dealt
