"""Measure how long feeding, saving and grading for early exit keep a very fast engine waiting.

All is real but the engine: `generate` under its watchdog, the sample files, and the grading process. The
stand-in behaves as the torch engine does on a GPU, at 100,000 tokens a second in traces of 100 tokens. It
holds 1,024 traces and yields those that have ended after each round of 8 steps, which takes 80 ms. It queues
the next round before it yields, so the caller's work is free until that round is over, less 15 ms in which
the engine's own Python runs. Its text is English with a boxed number, and its entropies are random.

The engine waits while it has no round queued, from the call of `generate` to its return, and with each row
that stays empty before its last request. This is wall time, less that in which the engine's thread waited for
a core. The saving thread and the grader get no such allowance, so a busy machine still raises the figure.
Much of it is the last save, some seconds a task. A task of the usual ten minutes has 600,000 traces.

    python -m benchmarks.pipeline [--traces N] [--only WORD]
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice, product
from math import ceil, log
from pathlib import Path

from benchmarks.figures import Figure, show
from tests import runs
from tests.scripted import ScriptedEngine
from tsbatch.control import Control
from tsbatch.engines import Completion, Prefix
from tsbatch.runners.sampling.single import SingleEngine
from tsbatch.state.run import RunState

TRACES = 150_000
ROWS, STEPS, ROUND_SECONDS, OWN_SECONDS = 1024, 8, 0.08, 0.015
CHANCES = (1, 1, 0.95, 0.9, 0.7, 0.4, 0.1, 0.02, 0.003, 0)
"""That a question's trace is correct."""
SHAPES = {
    "1,024 samples": {"samples": 1024},
    "8 samples": {"samples": 8, "wave_rounds": 2, "settled_after": 1},
}
_SETTLED_DRAWS = {"1,024 samples": 0.24, "8 samples": 0.54}
"""About this share of the traces is drawn with `settled`, which gets more questions to make up for it."""


def clock() -> float:
    """Return seconds that stand still while this thread waits for a core."""
    return time.monotonic() - int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9


class StandIn(ScriptedEngine):
    """Draws made-up traces at the pace of a GPU. The last one that was loaded is `StandIn.latest`."""

    def __init__(self, spec, longest, gpus=1):
        super().__init__(spec, longest, gpus)
        StandIn.latest, self.rng = self, random.Random(0)
        self.busy = self.empty = self.tokens = self.empty_so_far = 0
        self.free_at = 0.0

    @classmethod
    def make_material(cls):
        rng = random.Random(0)
        cls.text = "".join(path.read_text() for path in sorted(Path(__file__).parents[1].glob("docs/*.md")))
        size = len(cls.text) // 4
        cls.ids = [int(150_000 ** rng.random()) for _ in range(size)]
        cls.entropies = [3 * rng.random() ** 4 for _ in range(size)]

    def sample(self, requests):
        requests, ending, self.active = iter(requests), defaultdict(list), {}
        for self.round in count():
            fresh = list(islice(requests, ROWS - len(self.active)))
            if not (fresh or self.active):
                return
            own_until = time.thread_time() + OWN_SECONDS
            for request in fresh:
                length = min(ceil(self.rng.lognormvariate(log(100) - 0.18, 0.6)), request.max_tokens)
                self.active[request.key] = request, self.round, self.rng.randrange(len(self.ids) - 512)
                ending[self.round + ceil(length / STEPS) - 1].append((request.key, length))
            self.empty_so_far += ROUND_SECONDS * (1 - len(self.active) / ROWS)
            self.empty = self.empty_so_far if fresh else self.empty
            ended = [self._trace(*entry) for entry in ending.pop(self.round, ())]
            while (now := time.thread_time()) < own_until:
                while time.thread_time() < now + OWN_SECONDS / 100:
                    pass
                time.sleep(0)  # each call of torch lets other threads have the interpreter
            time.sleep(max(0, self.free_at - clock()))
            self.free_at, self.busy = clock() + ROUND_SECONDS, self.busy + ROUND_SECONDS
            yield ended

    def _trace(self, key, length):
        request, _, at = self.active.pop(key)
        _, gold, chance = request.prompt.text.split()[:3]
        answer = gold if self.rng.random() < float(chance[2:]) else -self.rng.randrange(1, 50)
        text = f"{self.text[4 * at : 4 * (at + length)]}\nThe answer is \\boxed{{{answer}}}."
        tokens = self.ids[at : at + length], self.entropies[at : at + length]
        self.tokens += length
        reason = "stop" if length < request.max_tokens else "length"
        return Completion(key, text, reason, length, 0.5, *tokens, signals={"logprob": -0.5, "certainty": 9})

    def unfinished(self):
        spans = {
            key: slice(at, at + STEPS * (self.round - first)) for key, (_, first, at) in self.active.items()
        }
        return {key: Prefix(self.ids[span], self.entropies[span]) for key, span in spans.items()}


def measure_one(folder: Path, traces: int, shape: str, is_settled: bool, store_tokens: bool) -> Figure:
    keys = SHAPES[shape] | {"early_exit": "settled" if is_settled else None, "store_tokens": store_tokens}
    questions = ceil(traces / keys["samples"] / (_SETTLED_DRAWS[shape] if is_settled else 1))
    runs.write_questions(folder / "questions.jsonl", [CHANCES[i % len(CHANCES)] for i in range(questions)])
    models = [{"id": "m", "engine": "benchmarks.pipeline:StandIn"}]
    run = runs.start(folder, models=models, temperatures=[0.6], max_tokens=512, shard_traces=10**9, **keys)
    shards = RunState(run).shards
    with closing(SingleEngine(gpus=1, cores=2)) as engines:
        start, processor = clock(), time.process_time()
        engines.generate(run, shards, Control())
        seconds, processor = clock() - start, time.process_time() - processor
    engine, run_state = StandIn.latest, RunState(run)
    if run_state.unfinished("generate"):
        raise AssertionError("some traces are missing")
    kept, stalled = run_state.pairs["m", "d"].totals, max(0, seconds - engine.busy)
    processor -= engine.busy / ROUND_SECONDS * OWN_SECONDS
    return Figure(
        name_of(shape, is_settled, store_tokens) + f": {questions:,} questions, {kept.traces:,} traces",
        "an engine that never waits",
        f"it waits {(stalled + engine.empty) / seconds:.1%} of the time",
        f"of {seconds:.0f} s, {stalled:.1f} with no round and {engine.empty:.1f} in empty rows; "
        f"{1 - kept.tokens / engine.tokens:.1%} of the tokens drawn ahead in vain; "
        f"{1e6 * processor / kept.traces:.0f} µs of CPU a trace",
    )


def name_of(shape: str, is_settled: bool, store_tokens: bool) -> str:
    return f"{'settled' if is_settled else 'full'}, {shape}, {'with' if store_tokens else 'no'} tokens"


def measure(traces: int = TRACES, only: str = "") -> Iterator[Figure]:
    StandIn.make_material()
    for case in product(SHAPES, (False, True), (False, True)):
        if only in name_of(*case):
            with tempfile.TemporaryDirectory() as folder:
                yield measure_one(Path(folder), traces, *case)


if __name__ == "__main__":
    from benchmarks import pipeline  # the engine is loaded by this name

    parser = argparse.ArgumentParser()
    parser.add_argument("--traces", type=int, default=TRACES)
    parser.add_argument("--only", default="", help="a part of a row's name, such as 'settled, 8'")
    show(pipeline.measure(**vars(parser.parse_args())))
