"""A real model through the whole pipeline, checked against a plain forward pass over the exported tokens."""

import json
import re
import signal
import subprocess
import sys
import time

import pytest
import yaml

from tests.command_line import tsbatch
from tests.engines.tiny_model import build_tiny_model
from tests.engines.vllm_env import require_vllm
from tests.files import read_jsonl
from tests.runs import write_config
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.store.samples import read_provenance

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.model

SWEEP = {
    "temperatures": [0, 0.7, 1.2, "cooling"],
    "arms": {"cooling": {"by_position": {0: 1.5, 4: 0.0}}},
    "samples": 4,
    "max_tokens": 24,
    "store_tokens": True,
    "extract": "last-number",
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return str(build_tiny_model(tmp_path_factory.mktemp("tiny")))


def exported(run):
    tsbatch("export", run, run / "out.jsonl")
    return read_jsonl(run / "out.jsonl")


def check_against_a_forward_pass(rows, folder):
    from transformers import AutoModelForCausalLM

    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for row in rows:
        prompt, tokens = row["prompt_token_ids"], row["token_ids"]
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        entropy = torch.distributions.Categorical(logits=logits.double()).entropy()
        assert row["token_entropy"] == pytest.approx(entropy.tolist(), abs=1e-3)
        assert (row["entropy"], row["tokens"]) == (
            pytest.approx(entropy.mean().item(), abs=1e-3),
            len(tokens),
        )
        greedy_from = {"0.0": 0, "cooling": 4}.get(str(row["temperature"]), len(tokens))
        assert tokens[greedy_from:] == logits.argmax(-1).tolist()[greedy_from:]


def test_torch_samples_a_chat_and_a_base_model_locally(tmp_path, tiny):
    chat = {
        "id": tiny,
        "name": "chat",
        "engine": "torch",
        "dtype": "float32",
        "thinking": False,
        "system": "S",
    }
    base = {
        "id": tiny,
        "name": "base",
        "engine": "torch",
        "dtype": "float32",
        "chat": False,
        "prompt": "Q{question}",
    }
    tsbatch("launch", write_config(tmp_path, models=[chat, base], **SWEEP), "--run-dir", tmp_path / "run")
    rows = exported(tmp_path / "run")
    assert len(rows) == 2 * 5 * 13
    check_against_a_forward_pass(rows, tiny)
    prompts = {path.name: read_jsonl(path)[0]["text"] for path in tmp_path.glob("run/questions/d/prompts.*")}
    assert prompts["prompts.base.jsonl"] == "QSay 1 p=1"
    assert prompts["prompts.chat.jsonl"].startswith("<|im_start|>system\nS<|im_end|>")
    assert prompts["prompts.chat.jsonl"].endswith("</think>\n\n")


def test_a_killed_torch_run_goes_on_to_the_same_traces(tmp_path, tiny):
    models = [{"id": tiny, "name": "m", "engine": "torch", "dtype": "float32", "engine_args": {"threads": 1}}]
    sweep = SWEEP | {"models": models, "temperatures": [0.7], "arms": {}, "max_tokens": 200}
    config = write_config(tmp_path, part_seconds=0.001, **sweep)
    process = subprocess.Popen(
        [sys.executable, "-m", "tsbatch", "launch", config, "--run-dir", tmp_path / "run"]
    )
    while process.poll() is None and len(list(tmp_path.glob("run/samples/*/*/*/*.part.h5"))) < 3:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert json.loads(tsbatch("status", tmp_path / "run", "--json"))["traces"] < 20
    for name in ("run", "calm"):
        tsbatch("launch", write_config(tmp_path, **sweep), "--run-dir", tmp_path / name)
    resumed, calm = exported(tmp_path / "run"), exported(tmp_path / "calm")
    assert [row["token_ids"] for row in resumed] == [row["token_ids"] for row in calm]
    check_against_a_forward_pass(resumed, tiny)


def test_the_forecast_and_status_show_the_tokens_a_step(tmp_path, tiny):
    models = [
        {"id": tiny, "name": f"guesses-{n}", "engine": "torch", "engine_args": {"guesses": n}} for n in (0, 4)
    ]
    config = write_config(tmp_path, **SWEEP | {"models": models, "temperatures": [0.1], "arms": {}})
    said = tsbatch("launch", config, "--run-dir", tmp_path / "run", "--pilot")
    none, four = map(float, re.findall(r"The pilot drew (\S+) tokens a step", said))
    assert none == 1 < four
    assert f"Tokens a step: 1.00 for guesses-0, {four:.2f} for guesses-4" in tsbatch(
        "status", tmp_path / "run"
    )


@pytest.mark.vllm
def test_vllm_samples_on_slurm_in_its_own_python(tmp_path, tiny, slurm):
    vllm = require_vllm()
    models = [{"id": tiny, "name": "m", "dtype": "float32", "engine_args": {"enforce_eager": True}}]
    sweep = SWEEP | {"models": models, "temperatures": [1.2], "arms": {}}
    generate = {"partition": "gpu", "gres": "gpu:h100:1", "python": str(vllm.python), "setup": vllm.setup}
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump({"generate": generate}))
    options = "--run-dir", tmp_path / "run", "--cluster", tmp_path / "cluster.yaml", "--wait"
    tsbatch("launch", write_config(tmp_path, **sweep), *options)
    rows = exported(tmp_path / "run")
    assert len({tuple(row["token_ids"]) for row in rows}) > 15
    check_against_a_forward_pass(rows, tiny)
    (file,) = RunState(Run.open(tmp_path / "run")).pairs["m", "d"].files["1.2"]
    assert (read_provenance(file)["engine"], bool(read_provenance(file)["job_id"])) == ("vllm", True)
