"""Guesses change the speed, and nothing else."""

from dataclasses import replace

import pytest
import torch

from benchmarks import guesses as benchmark
from benchmarks.workloads import made_up
from tests.engines.driver import interrupt, run
from tests.engines.oracle import prompts_for, requests_for
from tests.engines.stand_ins import padded_steps, replay, without_a_model
from tests.engines.tiny_model import END
from tests.outside import outside
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Prefix
from tsbatch.engines.torch.engine import TorchEngine
from tsbatch.engines.torch.runner import PaddingRunner
from tsbatch.engines.torch.step import Stepper

SETTINGS = [{}, {"top_p": 0.7}, {"top_k": 3}, {"min_p": 0.2}, {"stop": ["e", "\n", "42"]}, {"max_tokens": 7}]
ARMS = [0, 0.3, 1.2, Arm("steps", 1.5, ((5, 0.0), (11, 0.7))), Arm("cool", 1.6, after_thinking=0.2)]


@pytest.fixture(scope="module")
def without_guesses(tiny):
    spec = ModelSpec(str(tiny), "float32", engine_args={"guesses": 0})
    plain = requests_for(prompts_for(spec, "Two and two?"), ARMS, 3 * len(SETTINGS), 40)
    requests = [replace(request, **SETTINGS[request.key % len(SETTINGS)]) for request in plain]
    return requests, run(TorchEngine(spec, 96), requests)


def guess_from(known):
    """Return a `_guess` that takes the next tokens from `known`, by seed."""
    real = Stepper._guess

    def guess(self, shape, rows, room):
        places = zip(rows.seed.tolist(), rows.length.tolist(), strict=True)
        guesses = [
            [*known.get(seed, [])[length:], *[0] * shape.guesses][: shape.guesses] for seed, length in places
        ]
        return torch.tensor(guesses), real(self, shape, rows, room)[1]

    return guess


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize(
    ("guesser", "guesses", "least", "most"),
    [("perfect", 4, 3.5, 5), ("useless", 4, 1, 1), ("real", 2, 1.1, 3), ("real", "auto", 1, 8)],
)
def test_traces_and_signals_are_those_without_guesses(
    tiny, without_guesses, monkeypatch, guesser, guesses, least, most, is_killed
):
    requests, expected = without_guesses
    with padded_steps():
        engine = TorchEngine(
            ModelSpec(str(tiny), "float32", engine_args={"guesses": guesses, "batch_size": 16}), 96
        )
    if guesser != "real":
        shift = int(guesser == "useless")
        known = {
            r.seed: [(token + shift) % 272 for token in t.token_ids]
            for r, t in zip(requests, expected, strict=True)
        }
        monkeypatch.setattr(Stepper, "_guess", guess_from(known))
    finished, prefixes, _ = interrupt(engine, requests, 12) if is_killed else ([], {}, 0)
    assert bool(prefixes) == is_killed
    rest = [
        replace(r, prefix=prefixes.get(r.key, Prefix()))
        for r in requests
        if r.key not in {t.key for t in finished}
    ]
    for found, trace in zip(sorted(finished + run(engine, rest), key=lambda t: t.key), expected, strict=True):
        assert (found.token_ids, found.text, found.finish_reason) == (
            trace.token_ids,
            trace.text,
            trace.finish_reason,
        )
        assert found.token_entropy == pytest.approx(trace.token_entropy, abs=1e-4)
        assert found.signals == pytest.approx(trace.signals, abs=1e-4)
    assert least <= float(engine.provenance()["tokens_a_step"]) <= most


def modelled_seconds(tiny, guesses, questions, fixed, a_token, a_cached_token):
    """Replay traces on a device whose steps take a time that follows from their size. Return the total."""
    spent = []

    class Modelled(PaddingRunner):
        def start(self, shapes):
            model = self.stepper.model
            before = model.attended
            super().start(shapes)
            seconds = sum(fixed + a_token * shape.tokens for shape in shapes)
            spent.append(seconds + a_cached_token * (model.attended - before))
            return lambda seconds=spent[-1]: seconds

    with without_a_model(ModelSpec(str(tiny)), 64, 40_000, 400, guesses, Modelled) as (engine, _, script):
        spent.clear()
        replay(engine, script, questions, END, 300)()
    return sum(spent)


@pytest.mark.parametrize(
    ("costs", "repeats", "gain"),
    [
        ((0.0, 1e-3, 0.0), 0.95, 0.97),  # arithmetic is the limit
        ((5e-3, 1e-5, 1e-7), 0.0, 0.97),  # nothing can be guessed
        ((1e-3, 1e-5, 2e-6), 0.95, 2),  # reading the cache is the limit
        ((5e-3, 1e-5, 0.0), 0.95, 2),  # the device has time to spare
    ],
)
def test_auto_guesses_where_it_pays(tiny, costs, repeats, gain):
    questions = made_up((2, 48, 20, 120, 300), repeats, vocabulary=250)
    none, auto, four = (modelled_seconds(tiny, guesses, questions, *costs) for guesses in (0, "auto", 4))
    assert none / auto > gain
    assert auto < 1.05 * four


@pytest.mark.model
def test_real_solutions_give_the_tokens_a_step_that_the_manual_states():
    outside("data/math-graded")
    assert benchmark.tokens_a_step("solutions", 4) > 3.7
