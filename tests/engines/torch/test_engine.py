import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from tests.engines.driver import run
from tests.engines.oracle import Oracle, exact_signals, probabilities, prompts_for, requests_for
from tests.engines.tiny_model import build_tiny_model
from tsbatch.engines import ModelSpec
from tsbatch.engines.local.signals import token_signals
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.engines.torch.pages import PagedRows
from tsbatch.engines.torch.sampling import Rule, draw
from tsbatch.engines.torch.slots import SlotRows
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
    ("kind", "settings", "shares_cache"),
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
def test_other_architectures(tmp_path, kind, settings, shares_cache):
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
    assert engine._rows.mixes_lengths == shares_cache


def test_an_adapter(tiny, adapter, tmp_path):
    spec = ModelSpec(str(tiny), adapter=str(adapter))
    requests = requests_for(prompts_for(spec, "Hello"), [1.0], 4, 16)
    traces = run(TorchEngine(spec, 64), requests)
    assert Oracle(tiny, adapter).largest_error(requests, traces) < 1e-3
    assert Oracle(tiny).largest_error(requests, traces) > 0.1
    for name, settings in (("wide", {"hidden_size": 32}), ("deep", {"num_hidden_layers": 3})):
        with pytest.raises(InputError, match="does not fit"):
            TorchEngine(replace(spec, id=str(build_tiny_model(tmp_path / name, **settings))), 64)


def test_traces_on_one_prefix_share_their_forward_passes(tiny):
    spec = ModelSpec(str(tiny), engine_args={"batch_size": 16})
    engine, computed = TorchEngine(spec, 600), []
    engine._rows._model.model.embed_tokens.register_forward_hook(
        lambda _, ids, out: computed.append(ids[0].numel())
    )
    requests = requests_for(prompts_for(spec, "long " * 110), [0], 48, 10)
    traces = run(engine, requests)
    assert sum(computed) == len(requests[0].prompt.token_ids) + 3 * (traces[0].tokens - 1)
    assert Oracle(tiny).largest_error(requests[-1:], traces[-1:]) < 1e-3


@pytest.mark.parametrize("kind", [PagedRows, SlotRows])
@pytest.mark.parametrize(("longest", "times_read"), [(600, 1), (90, 3)])
def test_prompts_that_come_again_are_read_once_while_there_is_room_to_keep_them(
    tiny, monkeypatch, kind, longest, times_read
):
    monkeypatch.setattr("tsbatch.engines.torch.model.PagedRows", kind)
    spec = ModelSpec(str(tiny), "float32", engine_args={"batch_size": 8})
    engine, read = TorchEngine(spec, longest), []
    engine._rows._model.model.embed_tokens.register_forward_hook(
        lambda _, ids, out: read.append(ids[0].shape[1])
    )
    prompts = prompts_for(spec, *(f"Question {number}: " + "x" * 5 * number for number in range(6)))
    waves = [request for _ in range(3) for request in requests_for(prompts, [1.0], 2, 10)]
    requests = [replace(request, key=number, seed=number) for number, request in enumerate(waves)]
    traces = run(engine, requests)
    assert sum(size for size in read if size > 1) == times_read * sum(len(p.token_ids) for p in prompts)
    assert Oracle(tiny).largest_error(requests, traces) < 1e-3


def test_the_batch_shrinks_to_the_cache_budget(tiny):
    engine = TorchEngine(ModelSpec(str(tiny), engine_args={"cache_gb": 1 / 256}), 1000)
    steps = engine.sample(requests_for(prompts_for(ModelSpec(str(tiny)), "?"), [2], 50, 20))
    most = max(len(engine.unfinished()) for _ in steps)
    assert 2 <= most <= 4  # a token takes 1 KiB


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


@pytest.mark.parametrize(
    "rule",
    [
        Rule(0.6),
        Rule(2.0),
        Rule(1.0, min_p=0.02),
        Rule(1.5, top_k=40),
        Rule(2.0, top_p=0.9),
        Rule(1, 0, 0, 0.5),
    ],
)
def test_draws_have_the_right_frequencies(rule):
    logits = 2 * torch.randn(2, 1000, generator=torch.Generator().manual_seed(0))
    logits[1, :300] = -torch.inf
    count = 40_000
    seeds, positions = np.divmod(np.arange(count), 200)  # close to each other
    seen = np.bincount(draw(logits, [1] * count, [rule] * count, seeds, positions), minlength=1000)
    expected = probabilities(logits.double(), *rule)[1] * count
    assert not seen[expected == 0].any()
    assert seen[expected > 15].all()
    bins = np.where(expected < 10, expected.argmax(), np.arange(1000))
    seen, expected = np.bincount(bins, seen), np.bincount(bins, expected)
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_rounding_seldom_changes_a_draw():
    noise = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0))
    logits = torch.stack([3 * noise[0], 3 * noise[0] + 1e-3 * noise[1]])
    one, other = (draw(logits, [row] * 4000, [Rule(1.0)] * 4000, range(4000), [0] * 4000) for row in (0, 1))
    assert (one != other).sum() <= 12


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_signals_of_a_real_vocabulary(dtype):
    scales = torch.tensor([[0.0], [1], [4], [4], [300]])
    logits = (torch.randn(5, 151_936, generator=torch.Generator().manual_seed(0)) * scales).to(dtype)
    logits[3, ::2] = -torch.inf
    before = logits.clone()
    rows, tokens = torch.tensor([4, 3, 2, 2, 1, 0]), torch.tensor([int(logits[4].argmax()), 1, 5, 6, 7, 8])
    found = token_signals(logits, tokens, rows).numpy()
    assert found == pytest.approx(exact_signals(logits[rows], tokens), abs=1e-4, rel=1e-6)
    assert torch.equal(logits, before)
