"""Checks of the Triton kernels against float64. They run on a GPU, or in Triton's interpreter.

TRITON_INTERPRET=1 python -m tests.engines.torch.kernel_checks NAME
"""

import sys
import tempfile

import numpy as np
import torch

from tests.engines.driver import run
from tests.engines.oracle import Oracle, exact_signals, probabilities, prompts_for, requests_for
from tests.engines.stand_ins import padded_steps
from tests.engines.tiny_model import build_tiny_model
from tsbatch.engines import ModelSpec
from tsbatch.engines.local import drawing
from tsbatch.engines.local.drawing import Rule
from tsbatch.engines.torch.attention import PAGE, Spans
from tsbatch.engines.torch.engine import TorchEngine

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
RULES = [Rule(0), Rule(0.01), Rule(0.7), Rule(2), Rule(1, 0.05), Rule(1.5, 0, 1), Rule(1.5, 0, 30)]
RULES += [
    Rule(1, 0, 10**7),
    Rule(1, 0, 0, 0.01),
    Rule(1.4, 0, 0, 0.9),
    Rule(2, 0.01, 50, 0.6),
    Rule(0, 0.5, 3, 0.5),
]


def drawing_kernel(size=5000, dtype=torch.float32, repeats=2):
    """Every rule, on flat, sharp and half-masked rows. Return the largest error of a signal."""
    seeded, count = torch.Generator().manual_seed(0), repeats * len(RULES)
    scales = torch.tensor([0.3, 2, 5, 20, 3])[torch.arange(count) % 5, None]
    logits = (torch.randn(count, size, generator=seeded) * scales).to(DEVICE, dtype)
    logits[::7, : size // 2] = -torch.inf
    rules = torch.tensor(RULES * repeats, device=DEVICE)
    seeds, positions = (
        torch.randint(most, (count,), generator=seeded).to(DEVICE) for most in (2**63 - 1, 9999)
    )
    fused = drawing.best_drawer(DEVICE, dtype, size)
    assert fused is not drawing.plain_draw, "plain torch is used; the warning above says why"
    tokens, signals = fused(logits, rules, seeds, positions)
    assert (tokens != drawing.plain_draw(logits, rules, seeds, positions)[0]).sum() <= count // 200
    for row, rule, token in zip(logits.cpu().double(), RULES, tokens.tolist(), strict=False):
        likely = row == row.max() if rule.temperature == 0 else probabilities(row[None], *rule)[0] > 0
        assert row[token] >= row[likely].min(), f"{rule} drew a token that it excludes"
    error = np.abs(signals.cpu().numpy() - exact_signals(logits, tokens)).max()
    assert error < 2e-4, f"the signals are {error:.2g} nats from float64"
    logits[3, 5] = torch.nan
    tokens, signals = fused(logits[:12], rules[:12], seeds[:12], positions[:12])
    assert signals[:, 0].isnan().tolist() == [row == 3 for row in range(12)]
    assert 0 <= tokens[3] < size
    return error


def attention_error(attention, heads=6, key_heads=2, channels=24, dtype=torch.float32, seed=0):
    """Return the largest error over steps that draw, guess and read, on pages that are NaN where unused."""
    rng, worst = np.random.default_rng(seed), 0.0
    for most in (1, 4, 150):
        rows_of_prompts, prompt_lengths = [3, 1, 0, 2], [70, 0, 9, 16]
        counts = rng.integers(1, most + 1, 6) * [1, 0, 1, 1, 1, 1]
        lengths = (counts + rng.integers(0, 140, 6)) * (counts > 0)
        pages = rng.permutation(200).reshape(10, 20)
        slots = [
            (row[:, None] * PAGE + np.arange(PAGE)).ravel()[:n]
            for row, n in zip(pages, [*prompt_lengths, *lengths], strict=True)
        ]
        cache = torch.full((200 * PAGE, 2, key_heads, channels), torch.nan, dtype=dtype)
        used = np.concatenate(slots)
        cache[used] = torch.from_numpy(rng.normal(size=(len(used), *cache.shape[1:]))).to(dtype)
        query = torch.from_numpy(rng.normal(size=(counts.sum() + 2, heads, channels))).to(dtype)
        starts = np.append(0, counts.cumsum())
        parts = starts[np.append(0, np.cumsum(rows_of_prompts))], prompt_lengths, pages[:4].astype(np.int32)
        parts += starts, lengths, pages[4:].astype(np.int32)
        on_device = [torch.as_tensor(part, device=DEVICE) for part in parts]
        attend = attention(Spans(*on_device[:3], len(query), False), Spans(*on_device[3:], most, True))
        found = attend(query.to(DEVICE), cache.to(DEVICE), 0.3).cpu().double()
        for row, prompt in enumerate(np.repeat(np.arange(4), rows_of_prompts)):
            for token in range(starts[row], starts[row + 1]):
                seen = np.append(
                    slots[prompt], slots[4 + row][: lengths[row] - (starts[row + 1] - 1 - token)]
                )
                keys, values = cache[seen].double().repeat_interleave(heads // key_heads, 2).unbind(1)
                chances = (0.3 * (keys * query[token].double()).sum(-1)).softmax(0)
                worst = np.max([worst, (found[token] - (chances[..., None] * values).sum(0)).abs().max()])
    return worst


def attention_kernel():
    from tsbatch.engines.torch.attention_kernel import fused_attention

    assert attention_error(fused_attention) < 1e-5


def whole_loop():
    """A GPU's loop with all its kernels, short of compiling and recording it."""
    from tsbatch.engines.torch.attention_kernel import fused_attention

    with tempfile.TemporaryDirectory() as folder, padded_steps(attention=fused_attention, tokens=32):
        build_tiny_model(folder, num_hidden_layers=1, num_key_value_heads=1)
        spec = ModelSpec(folder, "float32", engine_args={"batch_size": 2, "guesses": 2})
        engine = TorchEngine(spec, 32)
        requests = requests_for(prompts_for(spec, "?"), [0, 1.0], 2, 8)
        assert Oracle(folder).largest_error(requests, run(engine, requests)) < 1e-3
        assert engine.provenance()["loop"] == "padded"


if __name__ == "__main__":
    globals()[sys.argv[1]]()
