"""What is particular to vLLM. test_sampling.py has what it shares with the torch engine."""

import json
import shutil
import tomllib
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement

from tests.engines import driver
from tests.engines.driver import Elsewhere, run
from tests.engines.oracle import Oracle, exact_signals, prompts_for, requests_for
from tests.engines.servers import serving
from tests.engines.tiny_model import (
    CONTEXT,
    TEKKEN_SIZE,
    build_adapter,
    build_tiny_model,
    split_weights,
    use_tekken,
)
from tests.engines.vllm import drivers
from tests.engines.vllm_env import REPOSITORY, require_vllm
from tsbatch.arms import Arm
from tsbatch.config.load import load_config
from tsbatch.config.pairs import model_spec, pairs_of
from tsbatch.engines import ModelSpec, Prefix, Prompt
from tsbatch.engines.local import hub
from tsbatch.engines.openai.engine import OpenAIEngine
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.engines.vllm import packing, settings, versions
from tsbatch.engines.vllm.engine import VllmEngine
from tsbatch.errors import InputError

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"enforce_eager": True, "max_num_seqs": 4, "max_num_batched_tokens": 64}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 3.0, "original_max_position_embeddings": 32}


@pytest.mark.parametrize(
    "arguments",
    [
        {"speculative_config": {"method": "ngram"}},
        {"logprobs_mode": "raw_logits"},
        {"logits-processors": ["a:B"]},
        {"override_generation_config": {"top_k": 1}},
        {"load_format": "dummy"},
        {"hf_token": "x"},
        {"lora_target_modules": ["q_proj"]},
        {"hf_overrides": "yarn"},
        {"max-num-seqs": 4},
        {"model_share_config": {"token": "secret"}},
        {"guesses": -1},
        {"guesses": True},
        {"guesses": "4"},
        {"guesses": 17},
    ],
)
def test_arguments_that_are_refused(arguments):
    with pytest.raises(InputError, match=f"engine_args.{next(iter(arguments))} of m"):
        VllmEngine.check(ModelSpec("m", engine_args=arguments), [])


def test_a_temperature_that_vllm_would_change_is_refused():
    VllmEngine.check(ModelSpec("m", engine_args=SMALL), [Arm.plain(0), Arm.plain(0.01), Arm.plain(2)])
    with pytest.raises(InputError, match=r"0\.001"):
        VllmEngine.check(ModelSpec("m"), [Arm("s", 1, steps=((5, 0.001),))])


def test_arguments(tiny):
    spec = ModelSpec(str(tiny), engine_args={"kv_cache_dtype": "fp8", "pipeline_parallel_size": 2})
    assert VllmEngine.sampling_args(spec) == {"kv_cache_dtype": "fp8"}
    assert settings.llm_arguments(spec, 100, gpus=8)["tensor_parallel_size"] == 4
    with pytest.raises(InputError, match="may have 100 tokens"):
        settings.llm_arguments(replace(spec, engine_args={"max_model_len": 99}), 100, 1)


def test_graphs_cover_a_full_batch_unless_the_user_chooses_them(tiny):
    def arguments(**given):
        return settings.llm_arguments(ModelSpec(str(tiny), engine_args=given), 100, 1)

    for given, sequences in (({}, 1024), ({"max_num_seqs": 100}, 100), ({"guesses": 4}, 512)):
        found = arguments(**given)
        sizes = found["compilation_config"]
        assert found["max_num_seqs"] == sizes["decode_cudagraph_capture_request_sizes"][-1] == sequences
        assert sizes["prefill_cudagraph_capture_token_sizes"][-1] > sequences * (1 + given.get("guesses", 0))
    # vLLM refuses the two ways of naming sizes together.
    assert "compilation_config" not in arguments(max_cudagraph_capture_size=64)
    assert arguments(compilation_config={"mode": 0})["compilation_config"] == {"mode": 0}
    assert arguments(guesses="auto") == arguments(guesses=0) == arguments()
    assert "speculative_config" not in arguments()


def test_versions(monkeypatch):
    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    accepted = Requirement(extras["vllm"][0]).specifier
    assert all(f"{series}.1" in accepted for series in (versions.OLDEST, *versions.TESTED))
    assert "0.33.1" not in accepted
    assert not any(versions.untested_warning(f"{series}.1+cpu") for series in versions.TESTED)
    for untested in ("0.34.0", "0.37.0rc1", "1.0.0", "0.1.dev9+g12ab"):
        monkeypatch.setattr(versions, "installed_version", lambda found=untested: found)
        assert untested in versions.untested_warning(versions.require_version())
    monkeypatch.setattr(versions, "installed_version", lambda: "0.33.1")
    with pytest.raises(InputError, match=r"has vLLM 0\.33\.1"):
        VllmEngine(ModelSpec("m"), 10)


def test_packing_keeps_its_stated_precision():
    signals = torch.rand(10_000, 3, generator=torch.Generator().manual_seed(0)) ** 4 * torch.tensor(
        [14, -99, 99]
    )
    errors = np.abs(
        packing.unpack(packing.pack(signals + torch.tensor([0, 0, 1])).tolist()) - signals.numpy()
    )
    assert (np.abs(errors - [0, 0, 1]).max(0) <= [5e-7, 7e-5, 1.3e-4]).all()
    extremes = packing.pack(torch.tensor([[0, -torch.inf, 500], [12, 1e-7, -1e-7]]))
    assert packing.unpack(extremes.tolist()) == pytest.approx(
        np.array([[0, -128, 128], [12, 0, 0]]), abs=1e-3
    )
    with pytest.raises(RuntimeError, match="not finite"):
        packing.unpack(packing.pack(torch.tensor([[1, -1, 1], [torch.nan] * 3])).tolist())


def test_a_length_past_the_yarn_table_is_refused(tiny):
    spec = ModelSpec(str(tiny), engine_args={"hf_overrides": {"rope_parameters": YARN}})
    assert VllmEngine.pin(spec).context_length == 96
    with pytest.raises(InputError, match="reach only 96"):
        settings.llm_arguments(spec, 97, 1)
    with pytest.raises(InputError, match="reach only 96"):
        VllmEngine.pin(replace(spec, context_length=512))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """One model with every shape that has gone wrong, as each load of vLLM is slow: (its spec, the engine).

    It has Mistral's tokenizer, weights in a file of an odd name, YaRN to 96 tokens where its config allows
    40, and an adapter that reaches the embeddings and the head.
    """
    vllm, folder = require_vllm(), tmp_path_factory.mktemp("awkward")
    model = build_tiny_model(
        folder / "model",
        kind="mistral",
        vocab_size=TEKKEN_SIZE,
        max_position_embeddings=40,
        sliding_window=None,
    )
    adapter = build_adapter(model, folder / "adapter", ("q_proj", "v_proj", "lm_head", "embed_tokens"))
    # vLLM's class for Mistral refuses such an adapter, and that for Llama computes the same.
    arguments = SMALL | {"hf_overrides": {"rope_parameters": YARN, "architectures": ["LlamaForCausalLM"]}}
    spec = ModelSpec(
        str(split_weights(use_tekken(model))), "float32", adapter=str(adapter), engine_args=arguments
    )
    with closing(Elsewhere(vllm, spec, 96, VLLM_ENABLE_V1_MULTIPROCESSING="0")) as engine:
        yield spec, engine


@pytest.mark.vllm
def test_a_mistral_model_with_yarn_and_an_adapter_on_its_head(awkward):
    spec, engine = awkward
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello, " * 9}]
    prompt, theirs = engine(driver.render_both_ways, spec, chat)
    assert list(prompt.token_ids) == theirs
    requests = requests_for([prompt], [0, 1.0], 3, 96 - len(theirs))
    traces = engine(run, requests)
    assert max(trace.tokens for trace in traces) == 96 - len(theirs)
    assert Oracle(spec.id, spec.adapter, rope_parameters=YARN).largest_error(requests, traces) < 2e-3
    assert Oracle(spec.id, rope_parameters=YARN).largest_error(requests, traces) > 0.1


@pytest.mark.vllm
def test_vllm_is_asked_for_its_arguments(awkward, monkeypatch):
    known = awkward[1](drivers.known_arguments)
    monkeypatch.setattr(settings, "known_arguments", lambda: known)
    VllmEngine.check(ModelSpec("m", engine_args=SMALL | {"guesses": 2}), [])
    for wrong, right in (("max_num_seq", "max_num_seqs"), ("gueses", "guesses")):
        with pytest.raises(InputError, match=f"{wrong} of m is not an argument of vLLM.*{right}"):
            VllmEngine.check(ModelSpec("m", engine_args={wrong: 1}), [])


@pytest.mark.vllm
def test_a_sampler_that_gets_no_logits_is_refused(awkward):
    with pytest.raises(RuntimeError, match="without handing the logits to its sampler"):
        awkward[1](drivers.sample_from_empty_logits)


@pytest.mark.vllm
def test_traces_are_admitted_in_bulk_and_the_batch_stays_filled(awkward):
    requests = requests_for([Prompt((), "", [40, 41])], [1.0], 96, 1)
    log = awkward[1](drivers.admissions, [replace(r, max_tokens=2 + r.key % 5) for r in requests], 32)
    steps = [step for step, (_, admitted) in enumerate(log) if admitted]
    assert 4 <= len(steps) <= 12
    assert all(24 < held + admitted <= 32 for held, admitted in log[: steps[-1]])


def shaped_like(tiny, folder, **settings):
    shutil.copytree(tiny, folder)
    config = json.loads((tiny / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return str(folder)


@pytest.mark.vllm
@pytest.mark.parametrize("path", sorted((REPOSITORY / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_vllm_accepts_every_shipped_config(awkward, tiny, tmp_path, path):
    """A tiny model stands in for each, with the real one's `max_position_embeddings`."""
    declared = {"Qwen": 40_960, "POLARIS-Project": 131_072, "HuggingFaceTB": 8192}
    pairs = {pair.model.label: pair for pair in pairs_of(load_config(path, [])[0])}
    for number, pair in enumerate(pairs.values()):
        length = declared[pair.model.id.partition("/")[0]]
        folder = shaped_like(tiny, tmp_path / str(number), max_position_embeddings=length)
        spec, limit = replace(model_spec(pair.model), id=folder), pair.settings.max_tokens
        spec = replace(spec, engine_args={} if pair.model.engine == "torch" else spec.engine_args)
        longest = spec.context_length if limit == "auto" else limit + 2048
        assert awkward[1](driver.validate, spec, longest)[0] == longest


@pytest.mark.vllm
@pytest.mark.parametrize("is_override", [False, True])
def test_yarn_without_an_original_length_stretches_the_declared_one(awkward, tiny, tmp_path, is_override):
    rope = {"rope_parameters": {"rope_type": "yarn", "rope_theta": 5e5, "factor": 4.0}}
    spec = ModelSpec(shaped_like(tiny, tmp_path / "m", **({} if is_override else rope)))
    spec = replace(spec, engine_args={"hf_overrides": rope} if is_override else {})
    length, found = awkward[1](driver.validate, spec, VllmEngine.pin(spec).context_length)
    assert (length, found["original_max_position_embeddings"], found["rope_theta"]) == (
        4 * CONTEXT,
        CONTEXT,
        5e5,
    )


@pytest.fixture(scope="module")
def gpu_runner(tiny):
    """vLLM's runner for GPUs. Without one, Triton interprets the kernels."""
    vllm, environment = require_vllm(), {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    if vllm.setup:
        environment |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"}
    spec = ModelSpec(str(tiny), "float32", engine_args=SMALL)
    with closing(Elsewhere(vllm, spec, 64, **environment)) as engine:
        yield spec, engine


@pytest.mark.vllm
def test_the_gpu_runner_and_the_fused_kernel(gpu_runner, tiny):
    spec, engine = gpu_runner
    requests = requests_for(prompts_for(spec, "Hi"), [0, 1.5], 1, 5, presence_penalty=-2.0)
    logits = (np.random.default_rng(0).normal(size=(5, 9000)) * [[0], [3], [3], [500], [1]]).astype("f")
    logits[2, :5000], logits[4, 17] = -np.inf, np.nan
    traces = engine(run, requests)
    # With this prefix, only a penalty that counts its tokens makes the greedy trace repeat one of them.
    prefix = Prefix(list(range(80, 120)), [1.0] * 40)
    rewarded = replace(requests[0], prefix=prefix, max_tokens=41)
    again = replace(requests[1], prefix=Prefix(traces[1].token_ids[:2], traces[1].token_entropy[:2]))
    repeating, continued = engine(run, [rewarded, again])
    with_reward = Oracle(tiny).penalized(rewarded, repeating)[40:].argmax(-1).tolist()
    assert (
        repeating.token_ids[40:]
        == with_reward
        != Oracle(tiny).logits(rewarded, repeating)[40:].argmax(-1).tolist()
    )
    is_fused, summary = engine(driver.fused_summary, logits)
    assert Oracle(tiny).largest_error(requests, traces) < 1e-3
    assert continued.token_ids == traces[1].token_ids
    assert is_fused
    expected = exact_signals(torch.from_numpy(logits[:4]), torch.full([4], -1))
    expected[:, 1] = logits[:4, -1] - expected[:, 1]
    assert summary[:4] == pytest.approx(expected, abs=1e-4, rel=1e-6)
    assert np.isnan(summary[4, 0])


@pytest.mark.vllm
def test_guesses_change_no_trace_and_a_hybrid_model_gets_fewer_sequences(gpu_runner, tiny):
    """The two share one start of vLLM's own processes, which is slow. Their end also ends `gpu_runner`."""
    spec, plain = gpu_runner
    schedule = Arm("steps", 1.5, steps=((6, 0.5),))
    requests = requests_for(prompts_for(spec, "Hi"), [0, 1.5, 1.5, schedule], 1, 12)
    refuses_min_p = plain(driver.provenance)["engine_version"].startswith("0.34")  # with guesses
    requests[2] = replace(requests[2], top_p=0.8, top_k=9, min_p=0 if refuses_min_p else 0.05)
    expected, plain_steps = plain(drivers.run_and_count_steps, requests)
    guessing = replace(spec, engine_args=SMALL | {"guesses": 3, "max_num_seqs": 8})
    # The second time, the guesser knows these very traces.
    sequences, (unguessed, _), (guessed, steps) = plain(
        drivers.run_twice_as_a_hybrid_model, guessing, requests
    )
    assert sequences == 4
    assert steps <= 0.7 * plain_steps
    for traces in (unguessed, guessed):
        assert [trace.token_ids for trace in traces] == [trace.token_ids for trace in expected]
        assert Oracle(tiny).largest_error(requests, traces) < 1e-3


@pytest.fixture(scope="module")
def served():
    """The address of `vllm serve`, whose model would sample greedily if its defaults got in."""
    vllm = require_vllm()
    options = "--served-model-name smol --dtype float32 --enforce-eager "
    options += '--max-model-len 128 --max-num-batched-tokens 128 --override-generation-config {"top_k":1}'
    command = [
        vllm.python.with_name("vllm"),
        "serve",
        hub.folder_of(ModelSpec(SMOL), "model"),
        *options.split(),
    ]
    with serving(command, env=vllm.environ) as url:
        yield url


@pytest.mark.vllm
@pytest.mark.model
@pytest.mark.parametrize("chat", [True, False])
def test_the_openai_engine_against_vllm_serve(served, chat, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    spec = ModelSpec("smol", chat=chat, engine_args={"base_url": served})
    text = "What is the capital of France?" if chat else "The capital of France is"
    requests = requests_for(OpenAIEngine.render(spec, [[{"role": "user", "content": text}]]), [0, 1.5], 3, 10)
    with closing(OpenAIEngine(spec, 128)) as engine:
        greedy, _, _, *hot = run(engine, requests)
        (cut,) = run(engine, [replace(requests[0], stop=[" Paris"])])
        assert engine.provenance()["entropy_kind"] == "lower_bound"
        assert "caveat" not in engine.provenance()
        with pytest.raises(InputError, match="refused the request"):
            run(engine, [replace(requests[0], max_tokens=500)])
        prefilled = requests[0].prompt.followed_by(" Well,", ())
        changed = [
            replace(requests[0], prompt=prefilled),
            replace(requests[0], key=1, presence_penalty=-2.0, repetition_penalty=0.7),
        ]
        served_traces = run(engine, changed)
    assert len({trace.text for trace in hot}) == 3
    assert (cut.text, cut.finish_reason) == (greedy.text[: greedy.text.index(" Paris")], "stop")

    local = ModelSpec(SMOL, "float32", chat=chat)
    with closing(driver.Here("torch", local, 64)) as engine:
        (exact,) = engine(run, requests_for(prompts_for(local, text), [0], 1, 10))
        prompts = TorchEngine.render(local, [request.prompt.chat for request in changed])
        local_traces = engine(run, [replace(r, prompt=p) for r, p in zip(changed, prompts, strict=True)])
    assert [t.text for t in served_traces] == [t.text for t in local_traces]
    assert greedy.text not in [t.text for t in local_traces]
    assert (greedy.text, greedy.tokens, greedy.finish_reason) == (
        exact.text,
        exact.tokens,
        exact.finish_reason,
    )
    assert np.all(np.array(greedy.token_entropy) <= np.array(exact.token_entropy) + 1e-3)
    assert greedy.signals["logprob"] == pytest.approx(exact.signals["logprob"], abs=1e-3)
    assert 0.7 * exact.entropy < greedy.entropy < exact.entropy
