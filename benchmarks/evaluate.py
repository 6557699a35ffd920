"""Time what `tsbatch.evaluate` adds to sampling: python -m benchmarks.evaluate.

SmolLM2 draws 1,000 short traces. The engine's own seconds, which are timed inside the call, are the baseline.
"""

import time
import warnings
from collections.abc import Iterable, Iterator

import tsbatch
from benchmarks.figures import Figure, show
from tsbatch.engines import Completion, ModelSpec, Request
from tsbatch.engines.torch.engine import TorchEngine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [{"question": f"What is {n} + {n % 7}?", "answer": n + n % 7} for n in range(125)]
KEYS = {"temperatures": [0.8], "samples": 8, "max_tokens": 6, "prompt": "{question}", "system": "Be brief."}
KEYS |= {"prefill": "The answer is", "extract": "last-number"}


class Timed(TorchEngine):
    seconds = 0.0

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        began = time.perf_counter()
        for traces in super().sample(requests):
            self.seconds += time.perf_counter() - began
            yield traces
            began = time.perf_counter()


def measure() -> Iterator[Figure]:
    engine = Timed(ModelSpec(MODEL), 128)
    for call, keys in (("a first call", {}), ("a later call", {}), ("settled", {"early_exit": "settled"})):
        engine.seconds, began = 0.0, time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # most traces are truncated
            figures = tsbatch.evaluate(QUESTIONS, engine, **KEYS, **keys)
        whole = time.perf_counter() - began
        yield Figure(
            f"`evaluate`, {call}: {figures['traces']:,.0f} traces",
            "its engine alone",
            f"{whole / engine.seconds:.3f}x its time",
            f"{whole - engine.seconds:.2f} s beside {engine.seconds:.0f} s",
        )


if __name__ == "__main__":
    show(measure())
