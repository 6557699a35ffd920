"""This benchmark replays real traces through the torch engine's loop, and counts the tokens of each step.

No model runs: a script gives the tokens, and the loop guesses and checks as it always does. For each question
the last trace is replayed, after the guesser has seen its siblings. It needs the data of `workloads.py`.

    python -m benchmarks.guesses
"""

import random

from benchmarks.figures import Figure, show
from benchmarks.workloads import TOKENIZER, Question, real_traces
from tests.engines.stand_ins import replay, without_a_model
from tsbatch.engines import ModelSpec
from tsbatch.engines.torch.runner import StepRunner

SETS = {
    "solutions": "MATH solutions, after 7 siblings",
    "exam": "GPT-3.5 at temperature 0.6, after 64 siblings of temperatures up to 1",
    "thinking": "Gemma 4's thinking, after 9 siblings",
}


class _Unpadded(StepRunner):
    """This takes several steps between two looks, which only saves time."""

    def __init__(self, stepper):
        super().__init__(stepper)
        self.runs_ahead = True


def tokens_a_step(name, guesses):
    questions = []
    for prompt, traces in real_traces(name):
        *_, last = (trace for temperature, trace in traces if temperature in (None, 0.6))
        siblings = [trace for _, trace in traces if trace is not last]
        questions.append(Question(prompt, [last], random.Random(0).sample(siblings, min(64, len(siblings)))))
    with without_a_model(ModelSpec(TOKENIZER), 128, 1 << 19, 40_000, guesses, _Unpadded, 25) as (
        engine,
        _,
        script,
    ):
        return replay(engine, script, questions, min(engine._vocabulary.stop_ids), 36_000)()[1]


def measure() -> list[Figure]:
    if not real_traces("solutions"):
        return [
            Figure("guesses", "", "not measured", "set TSBATCH_TEST_DATA to a folder with the real traces")
        ]
    figures = []
    for name, work in SETS.items():
        two, four, eight = (tokens_a_step(name, guesses) for guesses in (2, 4, 8))
        detail = f"{two:.2f} with 2 guesses, {eight:.2f} with 8"
        figures.append(Figure(f"4 guesses: {work}", "no guesses", f"{four:.2f}x the tokens a step", detail))
    return figures


if __name__ == "__main__":
    show(measure())
