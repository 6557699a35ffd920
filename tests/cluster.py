"""A private, real Slurm for tests, and the tsbatch command run against it as a user would."""

import atexit
import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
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
class User:
    """Someone without any of the rights of Slurm's own user, with a Python that they may run."""

    name: str
    python: str
    variables: dict

    @property
    def identity(self):
        return {"user": self.name, "group": pwd.getpwnam(self.name).pw_gid, "extra_groups": []}


@cache
def ordinary_user():
    """None unless we are root, and they can read our code. Our own Python may lie where they cannot."""
    if os.getuid():
        return None
    home = tempfile.mkdtemp(prefix="tsbatch-home-", dir="/tmp")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    shutil.chown(home, "nobody")
    variables = {"HOME": home, "TMPDIR": home, "PYTHONPATH": f"{ROOT}:{sysconfig.get_path('purelib')}"}
    for python in (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}"):
        user, command = User("nobody", python, variables), [python, "-c", "import h5py, tests.scripted"]
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run(command, env=variables, capture_output=True, check=True, **user.identity)
            return user
    return None


@dataclass(frozen=True)
class Cluster:
    """`node1` has 8 GPUs, and the partitions `cpu`, `gpu`, and `urgent`, which preempts `gpu` and `wide`.

    `node2` has 4 GPUs, and the exclusive partition `whole`. The partition `wide` has both nodes.
    """

    folder: Path
    user: User | None = None
    """Who types the tsbatch commands, if not we. All else is done as Slurm's own user."""

    def give(self, path):
        """Let the user write in a file or folder."""
        if self.user:
            shutil.chown(path, self.user.name)
        return path

    @property
    def variables(self):
        """Point Slurm's commands here, and let jobs import `tests.scripted`."""
        return {"SLURM_CONF": str(self.folder / "slurm.conf"), "PYTHONPATH": str(ROOT)}

    def script(self, verb, **variables):
        self.call("bash", SCRIPT, verb, self.folder, **variables)

    def call(self, *command, **variables):
        """The output of a command that must succeed, such as squeue."""
        done = self._run(command, variables)
        if done.returncode and command[0] != "bash" and self._has_crashed():
            self.script("up")
            done = self._run(command, variables)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def _has_crashed(self):
        """Slurm 22.05's controller can crash soon after a restart. It then leaves its pid file behind."""
        with suppress(FileNotFoundError):
            return not self._is_running((self.folder / "slurmctld.pid").read_text().strip())
        return False

    def _is_running(self, pid):
        return str(self.folder) in self._run(["ps", "-ww", "-o", "args=", "-p", pid], {}).stdout

    def tsbatch(self, *arguments, status=0, **variables):
        """The finished process. `status` is the exit status that it must have, or None for any."""
        done = self._run([self._python, "-m", "tsbatch", *arguments], variables, self.user)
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
        command = list(map(str, ["env", "--default-signal=INT", self._python, "-m", "tsbatch", *arguments]))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, text=True, **pipes, **self._options(variables, self.user))

    def queue(self, stage="", states="PENDING,RUNNING,COMPLETING"):
        """The ids of tsbatch's tasks, such as 12 or 12_3."""
        lines = self.call("squeue", "--noheader", "--array", f"--states={states}", "--format=%i %j")
        return re.findall(rf"^(\S+) tsbatch-\w+-{stage}", lines, re.MULTILINE)

    def show(self, task):
        """What `scontrol show job` says of a job's first record."""
        first = self.call("scontrol", "--oneliner", "show", "job", task).splitlines()[0]
        return dict(re.findall(r"(\w+)=(\S*)", first))

    def attempt(self, *command, user=None):
        """Whether a command succeeded whose job may have ended meanwhile."""
        return self._run(command, {}, user).returncode == 0

    def kill(self, task, number=signal.SIGKILL):
        """A signal to a task's own processes. False if it has none."""
        job = self.show(task)
        listed = self._run(["scontrol", "listpids", job["JobId"], job.get("BatchHost", "node1")], {}).stdout
        killed = False
        for pid in re.findall(r"^([1-9]\d*) ", listed, re.MULTILINE):
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)
                killed = True
        return killed

    def kill_node(self, node):
        """End a node's daemons and jobs at once, as a power cut would. `revive` brings it back."""
        daemon = (self.folder / f"slurmd-{node}.pid").read_text().strip()
        os.kill(int(daemon), signal.SIGKILL)
        listed = self._run(["scontrol", "listpids", "*", node], {}).stdout
        for pid in sorted(map(int, re.findall(r"^([1-9]\d*) ", listed, re.MULTILINE))):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # The controller would take minutes to notice.
        self.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")

    def revive(self, node):
        self.attempt("scontrol", "update", f"NodeName={node}", "State=RESUME")
        self.script("up")

    def stop_controller(self):
        """`script("up")` starts it again."""
        pid = int((self.folder / "slurmctld.pid").read_text())
        os.kill(pid, signal.SIGTERM)
        until(lambda: not self._is_running(pid))

    def occupy(self, *options):
        """The id of a job that is not tsbatch's. By default it takes `node1`, so that others wait."""
        options = options or ("--partition=urgent", "--cpus-per-task=128")
        return self.call("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 3600", *options).strip()

    @property
    def _python(self):
        return self.user.python if self.user else sys.executable

    def _options(self, variables, user):
        environment = os.environ | self.variables | (user.variables if user else {})
        environment |= {name: str(value) for name, value in variables.items()}
        return {"env": environment, **(user.identity if user else {})}

    def _run(self, command, variables, user=None):
        options = self._options(variables, user)
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@contextmanager
def private_cluster(user=None, **variables):
    """`variables` go to cluster.sh, such as MAX_ARRAY=5."""
    # Not under pytest's tmp_path, which is too long for a socket.
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="tsbatch-slurm-", dir="/tmp")), user)
    if user:
        cluster.folder.chmod(0o755)
    try:
        cluster.script("up", **variables)
        if user and "ACCOUNTING" in variables:
            cluster.call("sacctmgr", "-i", "add", "user", user.name, "account=root")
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
