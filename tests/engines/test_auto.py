"""Which engine a job loads for `engine: auto`."""

import json

import pytest
import torch

from tsbatch.engines import ModelSpec, engine_class
from tsbatch.engines.auto import engine_for


@pytest.fixture
def on_an_h100_with_vllm(monkeypatch):
    monkeypatch.setattr(
        "tsbatch.engines.auto.engine_class", lambda name: engine_class(name.replace("auto", "vllm"))
    )
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))


@pytest.mark.parametrize(
    ("config", "keys", "gpus", "expected"),
    [
        ({}, {}, 1, "torch"),
        ({"model_type": "llama"}, {"engine_args": {"guesses": 2}}, 1, "torch"),
        ({}, {}, 2, "vllm"),
        ({"model_type": "qwen3_moe"}, {}, 1, "vllm"),
        ({"quantization_config": {"quant_method": "fp8"}}, {}, 1, "vllm"),
        ({"use_sliding_window": True}, {}, 1, "vllm"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, {}, 1, "vllm"),
        ({}, {"engine_args": {"kv_cache_dtype": "fp8"}}, 1, "vllm"),
        ({}, {"adapter": "a"}, 1, "vllm"),
    ],
)
def test_auto_takes_torch_only_where_its_fast_loop_runs(
    on_an_h100_with_vllm, tmp_path, config, keys, gpus, expected
):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen3"} | config))
    (tmp_path / "model.safetensors").touch()
    spec = ModelSpec(str(tmp_path), **keys)
    assert engine_for("auto", spec, gpus) is engine_class(expected)
    assert engine_for("vllm", spec, gpus) is engine_class("vllm")
