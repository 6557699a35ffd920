"""A private, real Slurm for tests, and the tsbatch command run against it as a user would."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = ROOT / "slurm" / "cluster.sh"
HOW_TO_GET = "Slurm is not installed: apt-get install slurmctld slurmd slurm-client munge procps"
PROFILE = {
    "generate": {"partition": "gpu", "gres": "gpu:h100:1", "cpus": 1, "mem": "1G", "time": "20:00"},
    "cpu": {"partition": "cpu", "cpus": 1, "mem": "1G", "time": "20:00"},
}


def is_installed(*programs):
    path = f"{os.environ['PATH']}:/usr/sbin"
    return all(
        shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd", "sbatch", *programs)
    )


def until(condition, seconds=300, pause=0.3):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s: {condition}"
        time.sleep(pause)
    return value


def write_profile(folder, name="cluster.yaml", **keys):
    """PROFILE with `keys` laid over it; `generate` and `cpu` are merged key by key."""
    merged = PROFILE | keys | {section: PROFILE[section] | keys.get(section, {}) for section in PROFILE}
    (folder / name).write_text(yaml.safe_dump(merged))
    return folder / name


@dataclass(frozen=True)
class Cluster:
    """One node with 8 GPUs. Partitions: `cpu`, `gpu`, and `urgent`, which preempts `gpu`."""

    folder: Path

    @property
    def variables(self):
        """Point Slurm's commands here, and let jobs import `tests.scripted`."""
        return {"SLURM_CONF": str(self.folder / "slurm.conf"), "PYTHONPATH": str(ROOT)}

    def script(self, verb, **variables):
        self.call("bash", SCRIPT, verb, self.folder, **variables)

    def call(self, *command, **variables):
        """The output of a command that must succeed, such as squeue."""
        done = self._run(command, variables)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def tsbatch(self, *arguments, status=0, **variables):
        """The finished process. `status` is the exit status that it must have, or None for any."""
        done = self._run([sys.executable, "-m", "tsbatch", *arguments], variables)
        assert status in (None, done.returncode), (
            f"{arguments}: {done.returncode}\n{done.stdout}{done.stderr}"
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def status(self, run_dir):
        return json.loads(self.tsbatch("status", run_dir, "--json").stdout)

    def start(self, *arguments, **variables):
        """A tsbatch command in the background."""
        # Under `pytest &` it would inherit a deaf ear to Ctrl-C.
        command = list(map(str, ["env", "--default-signal=INT", sys.executable, "-m", "tsbatch", *arguments]))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=self._environment(variables), text=True, **pipes)

    def queue(self, stage="", states="PENDING,RUNNING,COMPLETING"):
        """The ids of tsbatch's tasks, such as 12 or 12_3."""
        lines = self.call("squeue", "--noheader", "--array", f"--states={states}", "--format=%i %j")
        return re.findall(rf"^(\S+) tsbatch-\w+-{stage}", lines, re.MULTILINE)

    def show(self, task):
        """What `scontrol show job` says of a job's first record."""
        first = self.call("scontrol", "--oneliner", "show", "job", task).splitlines()[0]
        return dict(re.findall(r"(\w+)=(\S*)", first))

    def attempt(self, *command):
        """Whether a command succeeded whose job may have ended meanwhile."""
        return self._run(command, {}).returncode == 0

    def kill(self, task, number=signal.SIGKILL):
        """A signal to a task's own processes. False if it has none."""
        listed = self._run(["scontrol", "listpids", self.show(task)["JobId"]], {}).stdout
        killed = False
        for pid in re.findall(r"^([1-9]\d*) ", listed, re.MULTILINE):
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)
                killed = True
        return killed

    def stop_controller(self):
        """`script("up")` starts it again."""
        pid = int((self.folder / "slurmctld.pid").read_text())
        os.kill(pid, signal.SIGTERM)
        until(lambda: str(self.folder) not in self._run(["ps", "-ww", "-o", "args=", "-p", pid], {}).stdout)

    def occupy(self, *options):
        """The id of a job that is not tsbatch's. By default it takes the node, so that others wait."""
        options = options or ("--partition=urgent", "--cpus-per-task=128")
        return self.call("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 3600", *options).strip()

    def _environment(self, variables):
        return os.environ | self.variables | {name: str(value) for name, value in variables.items()}

    def _run(self, command, variables):
        environment = self._environment(variables)
        return subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)


@contextmanager
def private_cluster(**variables):
    """`variables` go to cluster.sh, such as MAX_ARRAY=5."""
    # Not under pytest's tmp_path, which is too long for a socket.
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="tsbatch-slurm-", dir="/tmp")))
    try:
        cluster.script("up", **variables)
        yield cluster
    finally:
        cluster.script("down")
    shutil.rmtree(cluster.folder)  # after a failure its logs stay


@pytest.fixture
def slurm(monkeypatch):
    """A Cluster of this test's own. This process and its children talk to it, and to no other."""
    if not is_installed():
        pytest.skip(HOW_TO_GET)
    with private_cluster() as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        yield cluster
