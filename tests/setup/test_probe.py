"""What the probe finds out about a local engine. test_doctor.py has how it is run."""

import re
import subprocess
from dataclasses import replace

import pytest

from tests import runs
from tests.engines.conftest import tiny  # noqa: F401 (a fixture)
from tests.engines.vllm_env import require_vllm
from tsbatch.config.load import load_config
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.setup.doctor.examination import Examination
from tsbatch.setup.doctor.finding import Level
from tsbatch.setup.doctor.probe import examination_lines, probe_models

pytestmark = pytest.mark.model


@pytest.fixture
def probe(tiny, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("tsbatch.setup.doctor.examination.TIMED_SECONDS", 0)

    def probe(**keys):
        path = runs.write_config(
            tmp_path, models=[{"id": str(tiny), "engine": "torch"}], max_tokens=1500, **keys
        )
        (finding,) = probe_models(load_config(path, [])[0], None, tmp_path, print)
        return finding

    return probe


def test_a_sound_engine_passes_at_the_real_length(probe, monkeypatch):
    lengths, load = [], TorchEngine.__init__
    monkeypatch.setattr(TorchEngine, "__init__", lambda *args: lengths.append(args[2]) or load(*args))
    finding = probe(prefill="So", presence_penalty=0.5)
    assert finding.level is Level.OK, finding.text
    assert 1520 < lengths[0] < 1700
    assert f"real length, {lengths[0]:,} tokens" in finding.text
    assert re.search(r"[1-8] traces? went on from saved tokens, and their signals are \S+e-0", finding.text)
    assert re.search(r"short traces ran at [\d,]+ tokens a second\.$", finding.text)


def test_entropy_after_temperature_fails(probe, monkeypatch):
    from tsbatch.engines.local import drawing

    exact = drawing.token_signals
    monkeypatch.setattr(drawing, "token_signals", lambda logits, *rest: exact(logits / 0.9, *rest))
    finding = probe()
    assert (finding.level, "Do not launch" in finding.text) == (Level.FAILED, True)


@pytest.mark.parametrize("forgets", ["its tokens", "its context"])
def test_a_trace_that_is_continued_wrongly_fails(probe, monkeypatch, forgets):
    from tsbatch.engines.torch import batch

    read = batch.read
    if forgets == "its tokens":
        monkeypatch.setattr(Draft, "_take_up", lambda self, prefix: self.append(1, [1.0, -1.0, 1.0]))
    else:
        monkeypatch.setattr(
            batch,
            "read",
            lambda runner, all: read(runner, [r._replace(trace=[1] * len(r.trace)) for r in all]),
        )
    finding = probe()
    assert (finding.level, "Do not launch" in finding.text) == (Level.FAILED, False)


def test_what_cannot_be_told_from_rounding_or_cannot_be_checked_only_warns():
    def levels(is_rounded=False, **facts):
        found = replace(Examination(99, 4, 9.0, 8, True, 0.5, 0.5), **facts)
        return {level for level, _ in examination_lines(found, "bfloat16", is_rounded)} - {Level.OK}

    assert levels(fresh_error=0.05, continued_error=0.1) == set()
    assert levels() == {Level.FAILED}
    assert levels(is_rounded=True) == levels(fresh_error=None, continued_error=None) == {Level.WARNING}


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        (
            {"rival_speed": 3000.0},
            "3,000 with the vllm engine. That one is the faster here: to use it, set `engine: vllm`.",
        ),
        ({"rival_speed": 500.0}, "So the torch engine, which this model has, is the faster here."),
        ({"why_untimed": "no memory"}, "The vllm engine could not be timed beside it: no memory."),
    ],
)
def test_the_faster_engine_is_named(facts, said):
    *_, (_, last) = examination_lines(
        Examination(99, 4, 1000.0, 8, True, 0, 0, rival="vllm", **facts), "float32", False
    )
    assert last.endswith(said)


@pytest.mark.vllm
def test_the_command_with_real_vllm(tiny, tmp_path):  # noqa: F811
    vllm = require_vllm()
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0, "original_max_position_embeddings": 2048}
    arguments = {"enforce_eager": True, "max_num_seqs": 8, "hf_overrides": {"rope_parameters": yarn}}
    model = {"id": str(tiny), "engine": "vllm", "engine_args": arguments}
    command = [
        vllm.python,
        "-m",
        "tsbatch",
        "doctor",
        runs.write_config(tmp_path, models=[model], max_tokens="auto"),
    ]
    environ = vllm.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([*command, "--probe"], cwd=tmp_path, env=environ, capture_output=True, text=True)
    said = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"real length, 4,096 tokens\. Its entropy and other signals are \S+ nats from", said)
