"""Draws and signals, against exact probabilities."""

import numpy as np
import pytest
import torch
from scipy import stats

from tests.engines.oracle import draw_from, exact_signals, probabilities
from tsbatch.engines.local.drawing import Rule
from tsbatch.engines.local.signals import token_signals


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
    seen = np.bincount(draw_from(logits[1], rule, seeds, positions), minlength=1000)
    expected = probabilities(logits.double(), *rule)[1] * count
    assert not seen[expected == 0].any()
    assert seen[expected > 15].all()
    bins = np.where(expected < 10, expected.argmax(), np.arange(1000))
    seen, expected = np.bincount(bins, seen), np.bincount(bins, expected)
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_rounding_seldom_changes_a_draw():
    noise = torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0))
    rows = 3 * noise[0], 3 * noise[0] + 1e-3 * noise[1]
    one, other = (draw_from(row, Rule(1.0), range(4000), [0] * 4000) for row in rows)
    assert (one != other).sum() <= 12


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_signals_of_a_real_vocabulary(dtype):
    scales = torch.tensor([[0.0], [1], [4], [4], [300]])
    logits = (torch.randn(5, 151_936, generator=torch.Generator().manual_seed(0)) * scales).to(dtype)
    logits[3, ::2] = -torch.inf
    before = logits.clone()
    tokens = torch.tensor([8, 7, 5, 1, int(logits[4].argmax())])
    assert token_signals(logits, tokens).numpy() == pytest.approx(
        exact_signals(logits, tokens), abs=1e-4, rel=1e-6
    )
    assert torch.equal(logits, before)
