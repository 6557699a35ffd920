import shutil
from dataclasses import replace

import pytest
import torch

from tests.engines.driver import run
from tests.engines.oracle import Oracle, prompts_for, requests_for
from tests.engines.stand_ins import padded_steps
from tests.engines.tiny_model import build_tiny_model
from tsbatch.engines import ModelSpec
from tsbatch.engines.torch.attention import plain_attention
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.errors import InputError

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.model
def test_a_real_model():
    spec = ModelSpec(SMOL, "float32")
    spec = replace(spec, pin=TorchEngine.pin(spec))
    requests = requests_for(prompts_for(spec, "What is the capital of France?"), [0, 0.6, 1.2], 2, 12)
    traces = run(TorchEngine(spec, 64), requests)
    assert spec.pin.context_length == 8192
    assert "Paris" in traces[0].text
    assert traces[0].finish_reason == "stop"
    assert Oracle(SMOL).largest_error(requests, traces) < 1e-3


@pytest.mark.parametrize(
    ("kind", "settings", "is_paged"),
    [
        ("llama", {}, True),
        ("gpt2", {}, True),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}, True),
        ("mistral", {"sliding_window": 8}, False),
        ("gemma2", {"attn_logit_softcapping": 2.0}, False),
        ("bloom", {}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("mamba", {}, False),
    ],
)
def test_other_architectures(tmp_path, kind, settings, is_paged):
    spec = ModelSpec(str(build_tiny_model(tmp_path / "m", kind=kind, **settings)), "float32")
    spec = replace(spec, engine_args={"batch_size": 5}, tokenizer=spec.id)
    requests = requests_for(prompts_for(spec, "One?", "And another?"), [0.3, 1.5], 3, 12)
    engine = TorchEngine(spec, 64)
    traces = run(engine, requests)
    oracle = Oracle(spec.id)
    halves = [oracle.prefix(request, trace, 4) for request, trace in zip(requests, traces, strict=True)]
    again = run(engine, [replace(r, prefix=half) for r, half in zip(requests, halves, strict=True)])
    assert oracle.largest_error(requests * 2, traces + again) < 1e-3
    assert [trace.token_ids for trace in again] == [trace.token_ids for trace in traces]
    assert engine.provenance()["loop"] == ("plain" if is_paged else "own cache")


def test_an_adapter(tiny, adapter, tmp_path):
    spec = ModelSpec(str(tiny), adapter=str(adapter))
    requests = requests_for(prompts_for(spec, "Hello"), [1.0], 4, 16)
    traces = run(TorchEngine(spec, 64), requests)
    assert Oracle(tiny, adapter).largest_error(requests, traces) < 1e-3
    assert Oracle(tiny).largest_error(requests, traces) > 0.1
    for name, settings in (("wide", {"hidden_size": 32}), ("deep", {"num_hidden_layers": 3})):
        with pytest.raises(InputError, match="does not fit"):
            TorchEngine(replace(spec, id=str(build_tiny_model(tmp_path / name, **settings))), 64)


@pytest.mark.parametrize("kind", ["qwen2", "llama"])
def test_all_layers_share_one_compiled_function(tmp_path, monkeypatch, kind):
    """Qwen2 has biases in the products that are joined."""
    folder, graphs = build_tiny_model(tmp_path, kind=kind, num_hidden_layers=3), []
    spec = ModelSpec(str(folder), "float32", engine_args={"batch_size": 16})
    requests = requests_for(prompts_for(spec, "One?", "And another?"), [0, 1.0], 5, 20)
    monkeypatch.setattr("tsbatch.engines.torch.loop.pack_weights", lambda model: None)
    torch.compiler.reset()
    with padded_steps(compiler=lambda graph, _: graphs.append(graph.code) or graph):
        engine = TorchEngine(spec, 64)
    assert Oracle(folder).largest_error(requests, run(engine, requests)) < 1e-3
    assert engine.provenance()["loop"] == "padded"
    (layer,) = (code for code in graphs if "tsbatch.attend" in code)
    assert layer.count("nn.linear(") == 4
    assert len(graphs) == 3  # the guesser has two


@pytest.mark.parametrize(
    ("attention", "cause"),
    [
        (lambda prompts, own: plain_attention(prompts._replace(lengths=prompts.lengths // 2), own), "nats"),
        (lambda prompts, own: 1 / 0, "division by zero"),
    ],
)
def test_a_loop_that_fails_its_check_gives_way_to_a_slower_one(tiny, caplog, attention, cause):
    spec = ModelSpec(str(tiny), "float32")
    with padded_steps(attention=attention):
        engine = TorchEngine(spec, 64)
    assert "The padded loop failed its check" in caplog.text
    assert cause in caplog.text
    requests = requests_for(prompts_for(spec, "?"), [1.0], 3, 10)
    assert Oracle(tiny).largest_error(requests, run(engine, requests)) < 1e-3
    assert engine.provenance()["loop"] == "plain"


def test_a_cache_that_cannot_hold_one_trace_is_refused_at_the_start(tiny):
    spec = ModelSpec(str(tiny), "float32", engine_args={"cache_gb": 1 / 4096})  # 256 tokens of 1 KiB
    with pytest.raises(InputError, match=r"225 tokens, which take .* Raise engine_args.cache_gb"):
        TorchEngine(spec, 225)
    (prompt,) = prompts_for(spec, "?")
    requests = requests_for([prompt], [0.0, 0.1], 3, 224 - len(prompt.token_ids))
    assert Oracle(tiny).largest_error(requests, run(TorchEngine(spec, 224), requests)) < 1e-3


@pytest.mark.parametrize("guesses", ["many", -1, 17, 2.5, True])
def test_a_bad_number_of_guesses_is_refused(guesses):
    with pytest.raises(InputError, match=r"engine_args.guesses of m: write `auto`, or a whole number"):
        TorchEngine.check(ModelSpec("m", engine_args={"guesses": guesses}), [])


def test_on_a_cpu_traces_that_are_alike_share_their_forward_passes(tiny):
    spec = ModelSpec(str(tiny), engine_args={"batch_size": 16, "guesses": 0})
    engine, computed = TorchEngine(spec, 600), []
    requests = requests_for(prompts_for(spec, "long " * 110), [0], 48, 10)

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            computed.append(inputs[0].numel())

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        traces = run(engine, requests)
    assert sum(computed) == len(requests[0].prompt.token_ids) + 3 * traces[0].tokens - 1
    assert Oracle(tiny).largest_error(requests[-1:], traces[-1:]) < 1e-3


def test_broken_weights_are_not_sampled(tiny, tmp_path):
    from safetensors.torch import load_file, save_file

    spec = ModelSpec(str(shutil.copytree(tiny, tmp_path / "m")))
    file, weights = tmp_path / "m" / "model.safetensors", load_file(tiny / "model.safetensors")
    save_file({f"module.{name}": tensor for name, tensor in weights.items()}, file)
    with pytest.raises(InputError, match="random numbers"):
        TorchEngine(spec, 64)
    save_file(weights | {"lm_head.weight": weights["lm_head.weight"] * torch.nan}, file)
    with pytest.raises(RuntimeError, match="not finite"):
        run(TorchEngine(spec, 64), requests_for(prompts_for(spec, "?"), [1], 1, 4))
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot load"):
        TorchEngine(spec, 64)
