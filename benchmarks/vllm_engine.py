"""Time the vllm engine beside vLLM without entropy, and beside vLLM returning every
log-probability.

One loaded vLLM serves all three, with the same prompts, seeds and temperatures; the hook is taken out for
the two peers. Ours also writes its traces as a shard. Rounds alternate in order, the prefix
cache is emptied before each, and a ratio is the median over the rounds of the ratio of tokens a second.
Memory is the growth of the calling process's peak. Where this Python has no vLLM, the benchmark runs in the
environment that scripts/vllm-cpu.sh made. With a GPU, the default size is larger.

    python -m benchmarks.vllm_engine [--questions N] [--max-tokens N] [--rounds N] [--model ID]
"""

import resource
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.figures import Figure
from benchmarks.torch_engine import MODEL, requests
from benchmarks.with_vllm import main, measure_with_vllm
from tsbatch.engines import ModelSpec
from tsbatch.engines.vllm.engine import VllmEngine
from tsbatch.region import Block
from tsbatch.store.samples import Header, Sample, write_samples
from tsbatch.store.samples.names import Kind

MOST_LOGPROBS = 1 << 28
"""The whole-vocabulary peer gets its requests in calls that return at most this many numbers."""


def ours(engine, work):
    traces = sorted((trace for step in engine.sample(work) for trace in step), key=lambda trace: trace.key)
    rows = [Sample(0, t.key, t.text, t.finish_reason, t.tokens, t.entropy, signals=t.signals) for t in traces]
    header = Header(Kind.WHOLE, Block(0, len(rows), 1), ["q"], engine.provenance(), 0, False)
    with tempfile.TemporaryDirectory() as folder:
        write_samples(Path(folder), header, rows)
    return sum(trace.tokens for trace in traces)


def generate(engine, work, **settings):
    from vllm import SamplingParams

    prompts = [{"prompt_token_ids": list(request.prompt.token_ids)} for request in work]
    params = [
        SamplingParams(temperature=r.arm.temperature, seed=r.seed, max_tokens=r.max_tokens, **settings)
        for r in work
    ]
    return [result.outputs[0] for result in engine.llm.generate(prompts, params, use_tqdm=False)]


def whole_vocabulary(engine, work):
    size = max(1, MOST_LOGPROBS // (engine.llm.model_config.get_vocab_size() * work[0].max_tokens))
    count = 0
    for start in range(0, len(work), size):
        part = work[start : start + size]
        for output in generate(engine, part, logprobs=-1, flat_logprobs=True, detokenize=False):
            flat = output.logprobs
            for begin, end in zip(flat.start_indices, flat.end_indices, strict=True):
                logs = np.array(flat.logprobs[begin + 1 : end], np.float32)  # the sampled token comes twice
                float(np.exp(logs) @ logs)
            count += len(output.token_ids)
    return count


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def bare(engine, requests):
    """Sample in the engine's own vLLM without taking any signal, and count the tokens."""
    from vllm import SamplingParams

    prompts = [{"prompt_token_ids": list(request.prompt.token_ids)} for request in requests]
    params = [
        SamplingParams(
            temperature=request.arm.temperature,
            top_p=request.top_p,
            top_k=request.top_k,
            min_p=request.min_p,
            seed=request.seed,
            max_tokens=request.max_tokens,
            stop_token_ids=sorted(engine._vocabulary.stop_ids),
            detokenize=False,
        )
        for request in requests
    ]
    engine.llm.collective_rpc("record_signals", args=(False,))
    try:
        results = engine.llm.generate(prompts, params, use_tqdm=False, lora_request=engine._adapter)
    finally:
        engine.llm.collective_rpc("record_signals")
    return sum(len(result.outputs[0].token_ids) for result in results)


def measure_here(questions=None, max_tokens=None, rounds=21, model=MODEL):
    import torch

    gpu = torch.cuda.is_available()
    questions, max_tokens = questions or (32 if gpu else 1), max_tokens or (256 if gpu else 16)
    spec = ModelSpec(model, engine_args={"max_logprobs": -1, "enforce_eager": not gpu})
    work = requests(spec, questions, max_tokens)
    engine = VllmEngine(spec, max(len(request.prompt.token_ids) for request in work) + max_tokens)

    def speed(contender):
        engine.llm.reset_prefix_cache()
        start = time.perf_counter()
        return contender(engine, work) / (time.perf_counter() - start)

    try:
        speed(bare)
        before = peak_mb()
        speed(ours)
        speeds = {ours: [], bare: []}
        for number in range(rounds):
            for contender in (ours, bare) if number % 2 else (bare, ours):
                speeds[contender].append(speed(contender))
        after = peak_mb()
        engine.llm.collective_rpc("record_signals", args=(False,))
        whole = speed(whole_vocabulary)
        dtype = engine.provenance()["dtype"]
    finally:
        engine.close()
    ratios = np.divide(speeds[ours], speeds[bare])
    mine = median(speeds[ours])
    return [
        Figure(
            f"vllm engine: {len(work)} traces of up to {max_tokens} tokens, with entropy, written as a shard",
            "`LLM.generate` without entropy",
            f"{np.median(ratios):.2f}x as fast",
            f"{torch.cuda.get_device_name() if gpu else 'cpu'}, {dtype}: {mine:.0f} and "
            f"{median(speeds[bare]):.0f} tokens/s; "
            f"rounds from {ratios.min():.2f}x to {ratios.max():.2f}x",
        ),
        Figure(
            "the same",
            "vLLM's whole-vocabulary log-probabilities, reduced with numpy",
            f"{mine / whole:.1f}x as fast",
            f"{whole:.0f} tokens/s; peak memory grew by {after - before:.0f} and {peak_mb() - after:.0f} MB",
        ),
    ]


def measure(**size) -> list[Figure]:
    return measure_with_vllm("vllm_engine", measure_here, size)


if __name__ == "__main__":
    main(measure, questions=int, max_tokens=int, rounds=int, model=str)
