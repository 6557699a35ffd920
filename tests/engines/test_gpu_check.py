"""`make gpu-check` runs where little is installed, and fails when it should."""

import os
import subprocess
import sys

import pytest

from benchmarks import gpu_check
from tests.engines.vllm_env import REPOSITORY
from tsbatch.engines.local import signals

ABSENT = (
    "vllm",
    "openai",
    "submitit",
    "h5py",
    "scipy",
    "pyarrow",
    "matplotlib",
    "peft",
    "pytest",
    "accelerate",
)


def test_it_passes_offline_with_little_installed(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))")
    offline = {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    command = ["make", "--silent", "gpu-check", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, cwd=REPOSITORY, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == ["ok"] * 12


@pytest.mark.parametrize(
    ("summarizer", "check"),
    [
        (signals.summarize, gpu_check.the_fused_kernel_is_in_use),
        (lambda logits: signals.summarize(logits) + 0.001, gpu_check.the_signals_are_exact),
    ],
)
def test_it_fails_if_the_kernel_is_not_used_or_is_wrong(monkeypatch, capsys, summarizer, check):
    monkeypatch.setattr(gpu_check, "HAS_KERNELS", True)
    monkeypatch.setattr(signals, "best_summarizer", lambda *kind: summarizer)
    assert not gpu_check.passes(check)
    assert capsys.readouterr().out.startswith("FAILED")
