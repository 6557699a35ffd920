"""This benchmark measures the CPU time that the torch engine's host needs for a token, with 1,024 rows.

No model runs: a script gives traces of about 100 tokens, with SmolLM2's tokenizer. The time inside steps,
which is the GPU's, is left out. All else counts, from taking a request to decoding its text.

    python -m benchmarks.torch_host
"""

import time

import torch

from benchmarks.figures import Figure, show
from benchmarks.workloads import TOKENIZER, workload
from tests.engines.stand_ins import replay, without_a_model
from tsbatch.engines import ModelSpec
from tsbatch.engines.torch.runner import PaddingRunner

STEP_SECONDS = 0.01
"""A step of 1,024 rows at 100,000 tokens a second. It decides how often the host looks in."""


class _Device(PaddingRunner):
    """This counts the CPU time of its steps, and reports that of a GPU."""

    seconds = 0.0

    def run(self, shape):
        began = time.process_time()
        super().run(shape)
        _Device.seconds += time.process_time() - began

    def start(self, shapes):
        super().start(shapes)
        return lambda: STEP_SECONDS * len(shapes)


def measure() -> list[Figure]:
    torch.set_num_threads(1)  # else threads that wait for the next step would count as the host's time
    figures = []
    for name, stop in (("short", ()), ("many prompts", ()), ("short", ("\n\nQuestion:",))):
        questions, limit = workload(name)
        with without_a_model(ModelSpec(TOKENIZER), 1024, 1 << 19, 1024, "auto", _Device) as (
            engine,
            _,
            script,
        ):
            engine._vocabulary.last_tokens(*stop)  # this happens once in an engine's life
            draw = replay(engine, script, questions, min(engine._vocabulary.stop_ids), limit, stop=stop)
            _Device.seconds, began = 0.0, time.process_time()
            tokens, _ = draw()
            each = (time.process_time() - began - _Device.seconds) / tokens
        work = f"torch engine's host: {name}" + (", with a stop string" if stop else "")
        share = f"{each * 1024 / STEP_SECONDS:.2f}x the time"
        figures.append(Figure(work, "a GPU at 100,000 tokens/s", share, f"{1e6 * each:.2f} µs a token"))
    return figures


if __name__ == "__main__":
    show(measure())
