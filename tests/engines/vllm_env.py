"""Find a Python that has vLLM, for tests and benchmarks that start it as a subprocess."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
SCRIPT = REPOSITORY / "scripts" / "vllm-cpu.sh"


@dataclass(frozen=True)
class VllmEnv:
    python: Path
    environ: dict[str, str]
    """The whole environment to start it in. It finds this checkout."""
    setup: list[str]
    """The same settings as shell lines, for a cluster profile."""


def folder():
    return Path(os.environ.get("TSBATCH_VLLM_ENV") or "~/.cache/tsbatch/vllm-cpu").expanduser()


def how_to_get():
    return f"needs vLLM; for a CPU run: scripts/vllm-cpu.sh {folder()} && {folder()}/bin/pip install -e ."


def find_vllm():
    """This Python if it has vLLM and TSBATCH_VLLM_ENV names no other, else that environment; or None."""
    python = folder() / "bin" / "python"
    if find_spec("vllm") and not os.environ.get("TSBATCH_VLLM_ENV"):
        python = Path(sys.executable)
    home, setup = python.parent.parent, []
    if any(home.glob(".vllm-*")):
        printed = subprocess.run([SCRIPT, "--settings", home], capture_output=True, text=True, check=False)
        if printed.returncode:
            return None
        setup = printed.stdout.splitlines()
    elif python != Path(sys.executable) and not (home / "bin" / "vllm").exists():
        return None
    listed = subprocess.check_output(["bash", "-c", "\n".join([*setup, "env -0"])], text=True)
    environ = dict(entry.split("=", 1) for entry in listed.split("\0") if entry)
    environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(REPOSITORY), environ.get("PYTHONPATH")]))
    # What the tests compile must not push the archives of real runs out.
    environ.setdefault("VLLM_CACHE_ROOT", str(Path(tempfile.gettempdir(), f"tsbatch-tests-{os.getuid()}")))
    return VllmEnv(python, environ, setup)


def require_vllm():
    """The same, for a test. It skips without one, but fails if TSBATCH_VLLM_ENV promised one."""
    import pytest

    found = find_vllm()
    if not found:
        (pytest.fail if os.environ.get("TSBATCH_VLLM_ENV") else pytest.skip)(how_to_get())
    return found
