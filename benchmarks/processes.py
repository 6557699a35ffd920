"""Measure the time and memory of a command."""

import subprocess
import sys
from dataclasses import dataclass

TSBATCH = [sys.executable, "-m", "tsbatch"]

# A child inherits its parent's peak memory, so a small process has to stand between us and the command.
_METER = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Usage:
    """A usage holds the time and the memory that a command took."""

    seconds: float
    megabytes: float
    cpu_seconds: float = 0


def measured(command: list) -> Usage:
    done = subprocess.run([sys.executable, "-Sc", _METER, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return Usage(*map(float, done.stdout.split()))
