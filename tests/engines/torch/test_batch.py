"""Starting and evicting traces, on lengths that the loop does not know."""

from dataclasses import replace

import numpy as np
import pytest

from tests.engines.driver import run
from tests.engines.oracle import Oracle, prompts_for, requests_for
from tests.engines.stand_ins import padded_steps, without_a_model
from tests.engines.tiny_model import END
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Prefix, Prompt, Request
from tsbatch.engines.torch.admission import Admission
from tsbatch.engines.torch.batch import Batch
from tsbatch.engines.torch.engine import TorchEngine


def scripted(script, prompts, lengths, limit):
    """Return a request for each prompt and length, and the trace that it is to get."""
    rng = np.random.default_rng(0)
    traces = [[*rng.integers(200, size=length - 1).tolist(), END] for length in lengths]
    script.load(traces)
    return [Request(i, prompt, Arm.plain(1), i, limit) for i, prompt in enumerate(prompts)], traces


def prompt_of(number, length=20):
    return Prompt((), "", [number % 250, number // 250, *[7] * length][:length])


@pytest.mark.parametrize(
    ("lengths", "most_read_again"),
    [
        (np.random.default_rng(0).lognormal(4.5, 0.8, 600).clip(2, 1500).astype(int), 0.1),
        (np.repeat([20, 700, 30, 1200], [300, 24, 300, 12]), 0.5),  # short traces lull it, again and again
        (np.full(24, 1200), 0.7),
    ],
)
def test_a_small_cache_stays_full_without_thrashing(tiny, lengths, most_read_again):
    with without_a_model(ModelSpec(str(tiny)), 128, 8000, 1600) as (engine, model, script):
        requests, traces = scripted(script, [prompt_of(0)] * len(lengths), lengths, 1500)
        assert [trace.token_ids for trace in run(engine, requests)] == traces
    assert model.read < most_read_again * lengths.sum()
    assert model.attended / model.steps > 0.4 * 8000


def test_a_snapshot_holds_every_token_of_evicted_traces_too(tiny):
    """So what a kill discards never depends on a trace's length."""
    lengths = np.random.default_rng(1).integers(2, 900, 60)
    with without_a_model(ModelSpec(str(tiny)), 32, 2400, 1000, guesses=2) as (engine, _, script):
        requests, traces = scripted(script, [prompt_of(i // 9) for i in range(60)], lengths, 900)
        saved, has_waited = {}, False
        for ended in engine.sample(requests):
            prefixes = engine.unfinished()
            now = (
                saved
                | {trace.key: trace.token_ids for trace in ended}
                | {k: p.token_ids for k, p in prefixes.items()}
            )
            assert all(key in prefixes or tokens == traces[key] for key, tokens in now.items())
            assert all(traces[key][: len(tokens)] == tokens for key, tokens in now.items())
            assert sum(map(len, now.values())) == engine._batch.tokens
            saved, has_waited = now, has_waited or len(prefixes) > len(engine._batch._rows)
    assert has_waited
    assert saved == dict(enumerate(traces))


@pytest.mark.parametrize(("cache", "times_read"), [(64_000, 1), (8000, 2)])
def test_thousands_of_prompts_are_read_once_while_there_is_room_to_keep_them(tiny, cache, times_read):
    prompts = [prompt_of(number, 1 + number % 30) for number in range(1000)]
    two_waves = [prompt for _ in range(2) for prompt in prompts for _ in range(4)]
    with without_a_model(ModelSpec(str(tiny)), 128, cache, 64) as (engine, model, script):
        requests, traces = scripted(script, two_waves, [3] * len(two_waves), 8)
        assert [trace.token_ids for trace in run(engine, requests)] == traces
    assert model.read == times_read * sum(len(prompt.token_ids) - 1 for prompt in prompts)


def test_requests_that_come_after_a_dry_spell_are_taken(tiny):
    class Waves(list):
        def __iter__(self):
            return self

        def __next__(self):
            if not self:
                raise StopIteration
            return self.pop()

    with without_a_model(ModelSpec(str(tiny)), 8, 2000, 64) as (engine, _, script):
        requests, _ = scripted(script, [prompt_of(0)] * 5, [4] * 5, 30)
        waves, keys = Waves(requests[:1]), []
        for ended in engine.sample(waves):
            keys += [trace.key for trace in ended]
            waves += [requests[trace.key + 1] for trace in ended if trace.key < 4]
    assert keys == list(range(5))


@pytest.mark.parametrize("seed", range(4))
def test_evicted_traces_are_those_of_a_roomy_cache(tiny, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    roomy = ModelSpec(str(tiny), "float32", engine_args={"guesses": 0})
    prompts = prompts_for(roomy, *("x" * size for size in rng.integers(0, 20, 3)))
    prompts.append(Prompt((), "", [5]))
    requests = requests_for(prompts, [0.2, Arm("cool", 0.9, ((9, 0.3),), 0.1)], 4, 68)
    requests = [
        replace(r, prefix=Prefix([1] * n, [0.0] * n))
        for r, n in zip(requests, rng.choice([0, 0, 16, 21], 32), strict=True)
    ]
    rng.shuffle(requests)
    expected = run(TorchEngine(roomy, 128), requests)
    # Start all that fit now, whatever they will need.
    monkeypatch.setattr(Admission, "count", lambda self, lengths, limits, extras, pages: len(extras))
    read_again, admit = [], Batch._admit
    monkeypatch.setattr(
        Batch,
        "_admit",
        lambda self: (
            read_again.extend(len(d.token_ids) > len(d.request.prefix.token_ids) for d in self._waiting),
            admit(self),
        ),
    )
    with padded_steps():
        cramped = TorchEngine(
            replace(roomy, engine_args={"batch_size": 12, "cache_gb": 192 / 2**20, "guesses": seed}), 128
        )
    found = run(cramped, requests)
    assert any(read_again)
    assert [trace.token_ids for trace in found] == [trace.token_ids for trace in expected]
    fresh = [
        (request, trace)
        for request, trace in zip(requests, found, strict=True)
        if not request.prefix.token_ids
    ]
    assert Oracle(tiny).largest_error(*zip(*fresh, strict=True)) < 1e-3
