"""This checks and times the kernels and the torch engine on a GPU: `make gpu-check`.

It needs torch, transformers, numpy and pydantic, but no network and no model files. The models have random
weights. Where vLLM is installed, it goes on to `benchmarks.against_vllm`, which takes a quarter of an hour.
Without a GPU the same checks run small, and the kernels only with TRITON_INTERPRET=1.

    python -m benchmarks.gpu_check [--checks-only]
"""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import torch

from benchmarks import against_vllm
from benchmarks.figures import show
from tests.engines.driver import interrupt, run
from tests.engines.oracle import Oracle, are_drawn, draw_from, exact_signals, prompts_for, requests_for
from tests.engines.tiny_model import THINK, build_tiny_model
from tests.engines.torch import kernel_checks
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Prefix
from tsbatch.engines.auto import FASTER_WITH_TORCH
from tsbatch.engines.local import signals
from tsbatch.engines.local.drawing import Rule, draw
from tsbatch.engines.torch.attention import plain_attention
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.engines.torch.reference import distance, load_reference
from tsbatch.engines.vllm import packing

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
VOCABULARY = 151_936
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
ROWS, TOKENS = (1024, 128) if ON_GPU else (8, 6)
HAS_KERNELS = ON_GPU or os.environ.get("TRITON_INTERPRET") == "1"
QWEN3 = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "initializer_range": 0.02,
    "head_scale": 5.0,
}


def require(condition, message):
    if not condition:
        raise AssertionError(message)


def random_logits(dtype, rows=ROWS):
    """Return rows from flat to very sharp, as a view with vLLM's padding after each."""
    noise = torch.randn(
        rows, VOCABULARY + 128, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(0)
    )
    return (noise * torch.logspace(-1, 1, rows, device=DEVICE)[:, None]).to(dtype)[:, :VOCABULARY]


def milliseconds(function):
    """Return the best of several timings, after one call that warms up."""
    best = math.inf
    for attempt in range(11 if ON_GPU else 2):
        start = time.perf_counter()
        function()
        if ON_GPU:
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start) if attempt else best
    return 1000 * best


@contextmanager
def no_waiting():
    """Make it an error to wait for the GPU, which in vLLM would stall the next step."""
    if ON_GPU:
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if ON_GPU:
            torch.cuda.set_sync_debug_mode("default")


def the_fused_kernel_is_in_use():
    if not HAS_KERNELS:
        return "not asked of a CPU, which uses plain torch"
    plain = [str(dtype) for dtype in DTYPES if not signals.is_fused(DEVICE, dtype, VOCABULARY)]
    require(not plain, f"plain torch is used for {', '.join(plain)}; the warning above says why")
    error = max(kernel_checks.drawing_kernel(VOCABULARY, dtype, 40 if ON_GPU else 1) for dtype in DTYPES)
    return (
        f"for bfloat16, float16 and float32; it draws as plain torch does, with signals {error:.1g} nats off"
    )


def the_signals_are_exact():
    worst = 0.0
    for dtype in DTYPES:
        logits = random_logits(dtype)
        logits[1, ::2] = -torch.inf
        tokens, before = torch.arange(ROWS, device=DEVICE) * 2 + 1, logits.clone()
        expected = np.concatenate(list(map(exact_signals, logits.split(64), tokens.split(64))))
        for layout in (logits, logits.contiguous()):
            found = signals.token_signals(layout, tokens)
            worst = np.max([worst, np.abs(found.cpu().numpy() - expected).max()])
        require(torch.equal(logits, before), "the logits were changed")
    require(worst < 2e-4, f"they are {worst:.2g} nats from float64")
    return f"within {worst:.1g} nats of float64, on {ROWS} x {VOCABULARY} logits"


def the_signals_are_packed_without_waiting():
    logits, tokens = random_logits(torch.bfloat16), torch.arange(ROWS, device=DEVICE)
    logits[-1, 5] = torch.nan
    found = signals.token_signals(logits, tokens)
    packing.pack(found)
    with no_waiting():
        packed = packing.pack(signals.token_signals(logits, tokens))
    *codes, last = packed.tolist()
    error = np.abs(packing.unpack(codes) - found[:-1].cpu().numpy()).max()
    require(error < 2e-4, f"packing moves them by {error:.2g} nats")
    require(last == packing.NOT_FINITE, "a NaN among the logits goes unnoticed")
    return f"as for vLLM, to within {error:.1g} nats"


def tokens_follow_the_softmax():
    logits, count, worst = random_logits(torch.bfloat16, 4)[2:3], 16 * ROWS, 0.0
    for rule in (Rule(0.7), Rule(1.3), Rule(1.3, top_k=50)):
        logs = logits[0].double() / rule.temperature
        if rule.top_k:
            logs[logs < logs.topk(rule.top_k).values[-1]] = -torch.inf
        chances, values = logs.softmax(0), logits[0].double()
        tokens = draw_from(logits[0], rule, range(count), [7] * count)
        require(chances[tokens].all(), f"{rule} drew a token that it excludes")
        mean = chances @ values
        spread = (chances @ (values - mean) ** 2 / count).sqrt()
        worst = max(worst, float((values[tokens].mean() - mean).abs() / spread))
    require(worst < 4.5, f"the mean of the drawn logits is {worst:.1f} standard errors off")
    return f"the mean of {count} drawn logits is within {worst:.1f} standard errors"


def attention_is_exact():
    attention = plain_attention
    if HAS_KERNELS:
        from tsbatch.engines.torch.attention_kernel import fused_attention as attention
    shapes = [(16, 8, 128), (28, 4, 128), (9, 3, 64)] if ON_GPU else [(6, 2, 24)]
    half = max(kernel_checks.attention_error(attention, *shape, torch.float16) for shape in shapes)
    full = kernel_checks.attention_error(attention)
    require(half < 0.01 and full < 1e-4, f"it is {half:.2g} off in float16, and {full:.2g} in float32")
    return f"within {half:.1g} of float64 in float16, and {full:.1g} in float32"


def the_kernels_speed():
    logits, numbers = random_logits(torch.bfloat16), torch.arange(ROWS, device=DEVICE)

    def drawing(rule):
        rules = torch.tensor([rule] * ROWS, device=DEVICE)
        return milliseconds(lambda: draw(logits, rules, numbers, numbers))

    plain, filtered = drawing(Rule(1.0)), drawing(Rule(0.6, 0, 20, 0.95))
    multinomial = milliseconds(lambda: logits.float().softmax(-1).multinomial(1))
    return (
        f"{ROWS} tokens and their signals take {plain:.2f} ms, {multinomial / plain:.1f}x as fast as "
        f"multinomial without signals; with top-k and top-p, {filtered:.2f} ms"
    )


@contextmanager
def torch_engine(spec, longest, **arguments):
    with closing(
        TorchEngine(replace(spec, engine_args={"cache_gb": 2, "batch_size": 32} | arguments), longest)
    ) as engine:
        loop = engine.provenance()["loop"]
        require(loop == ("graphed" if ON_GPU else "plain"), f"the engine fell back on the {loop} loop")
        yield engine


def the_torch_engine_is_exact(folder, dtype, tolerance):
    spec = ModelSpec(folder, dtype)
    (prompt,) = prompts_for(spec, "Two and two?")
    requests = requests_for([prompt], [0, 0.6, 1.2], 2, TOKENS)
    with torch_engine(spec, len(prompt.token_ids) + TOKENS) as engine:
        _, prefixes, _ = interrupt(engine, requests, TOKENS // 2)
        require(prefixes, "no trace was in flight")
        traces = run(engine, requests)
        traces += run(engine, [replace(requests[key], prefix=prefix) for key, prefix in prefixes.items()])
    model = load_reference(replace(spec, dtype="float32"))
    error, kind = distance(model, prompt, traces), f"{model.config.model_type} in {dtype}"
    require(error < tolerance, f"{kind} is {error:.2g} nats from a plain float32 forward pass")
    return f"fresh and continued traces of {kind} are {error:.1g} nats from a plain float32 forward pass"


def guesses_and_evictions_change_no_trace(folder):
    spec = ModelSpec(folder, "float32")
    prompts = prompts_for(spec, "Two and two?", "And three?")
    requests = requests_for(prompts, [0, 0.3, 0.8, 1.2], ROWS // 64 or 1, TOKENS)
    requests[::3] = [replace(request, top_k=20, top_p=0.9) for request in requests[::3]]
    longest = len(prompts[0].token_ids) + TOKENS
    with torch_engine(spec, longest, guesses=0) as engine:
        expected = run(engine, requests)
    with torch_engine(spec, longest, guesses=4, cache_gb=1 / 1024) as engine:  # room for 1,024 tokens
        found = run(engine, requests)
        _, prefixes, _ = interrupt(engine, requests, TOKENS // 2)
        found += run(engine, [replace(r, prefix=prefixes.get(r.key, Prefix())) for r in requests])
        a_step = float(engine.provenance()["tokens_a_step"])
    same = sum(one.token_ids == other.token_ids for one, other in zip(found, 2 * expected, strict=True))
    require(
        same >= 0.98 * len(found) and a_step > 1, f"{same} of {len(found)} are the same, at {a_step} a step"
    )
    return f"{same} of {len(found)} float32 traces are those without, at {a_step:.1f} tokens a step"


def budgets_and_penalties_hold(folder):
    spec, oracle = ModelSpec(folder, "float32"), Oracle(folder)
    prompts = [
        prompt.followed_by("<think>", [THINK]) for prompt in prompts_for(spec, "Two and two?", "Three?")
    ]
    arms = [Arm("budget", 0.0, thinking_budget=budget) for budget in (0, 2, TOKENS)]
    requests = requests_for(prompts, arms, 1, TOKENS + 16, presence_penalty=-1.5, repetition_penalty=0.8)
    with torch_engine(spec, len(prompts[0].token_ids) + TOKENS + 16, guesses=4) as engine:
        traces = run(engine, requests)
    is_best = np.concatenate(
        [
            (oracle.penalized(request, trace).argmax(-1).numpy() == trace.token_ids)[are_drawn(trace)]
            for request, trace in zip(requests, traces, strict=True)
        ]
    )
    forced, error = sum(trace.signals["forced"] for trace in traces), oracle.largest_error(requests, traces)
    summary = f"{is_best.sum()} of {len(is_best)} greedy tokens are right, and {forced} traces were forced"
    require(is_best.mean() > 0.99 and forced >= 2 and error < 0.01, f"{summary}; {error:.2g} nats off")
    return summary


def passes(check, *arguments):
    name = check.__name__.replace("_", " ").replace("s speed", "'s speed")
    try:
        print(f"ok      {name}: {check(*arguments)}", flush=True)
    except Exception as error:
        if not isinstance(error, AssertionError):
            traceback.print_exc()
        print(f"FAILED  {name}: {error}", flush=True)
        return False
    return True


def has_unseen_gpu():
    if ON_GPU or os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).stdout.startswith(b"GPU")


def main():
    if has_unseen_gpu():
        sys.exit(f"This machine has a GPU, but the torch of {sys.executable} cannot use it. Set PYTHON.")
    where = torch.cuda.get_device_name() if ON_GPU else "no GPU, so a small size on the CPU"
    print(f"torch {torch.__version__}: {where}", flush=True)
    results = [
        passes(the_fused_kernel_is_in_use),
        passes(the_signals_are_exact),
        passes(the_signals_are_packed_without_waiting),
        passes(tokens_follow_the_softmax),
        passes(attention_is_exact),
        passes(the_kernels_speed),
    ]
    for kind in FASTER_WITH_TORCH:
        with tempfile.TemporaryDirectory() as folder:
            shape = QWEN3 | {"num_hidden_layers": 28 if kind == "qwen3" else 2} if ON_GPU else {}
            build_tiny_model(folder, kind=kind, vocab_size=VOCABULARY, **shape)
            results.append(passes(the_torch_engine_is_exact, folder, "bfloat16", 0.2))
    with tempfile.TemporaryDirectory() as folder:
        build_tiny_model(folder)
        results.append(passes(the_torch_engine_is_exact, folder, "float32", 0.001))
        results.append(passes(guesses_and_evictions_change_no_trace, folder))
        results.append(passes(budgets_and_penalties_hold, folder))
    if all(results) and ON_GPU and find_spec("vllm") and "--checks-only" not in sys.argv:
        torch.cuda.empty_cache()
        show(against_vllm.measure())
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
