"""Scores replies with a reward model, and combines the scores of their steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.config.scorers import ScorerConfig
from tsbatch.engines.local.checkpoint import read_json
from tsbatch.engines.local.context import read_context
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.errors import InputError, first_line
from tsbatch.scorers.base import BadScore, Scored, Scorer, ShownReply
from tsbatch.scorers.layouts import Reader, ScorerReading, layout_of
from tsbatch.scorers.reward_model import RewardModel

_TOKENS_AT_ONCE = 1 << 21
"""So many are sorted into batches together."""
_REDUCERS: dict[str, Callable[[np.ndarray], Any]] = {
    "min": np.min,
    "product": np.prod,
    "mean": np.mean,
    "last": lambda scores: scores[-1],
}


class ModelScorer(Scorer):
    """This scorer runs the model in a folder."""

    def __init__(self, folder: Path, settings: ScorerConfig) -> None:
        config, self._settings = read_json(folder / "config.json"), settings
        layout = layout_of(settings, config)
        try:
            tokenizer = import_transformers().AutoTokenizer.from_pretrained(
                folder, trust_remote_code=settings.trust_remote_code
            )
        except Exception as error:  # the tokenizers library raises plain Exception
            raise InputError(
                f"Cannot load the tokenizer of {settings.model}: {first_line(error)}."
            ) from error
        self._reader, self._model = (
            Reader(tokenizer, settings, layout),
            RewardModel(folder, settings, layout, tokenizer),
        )
        self._own_limit = min(read_context(config).length or math.inf, tokenizer.model_max_length)
        self._limit = settings.max_tokens or self._own_limit

    def score(self, replies: Sequence[ShownReply]) -> Iterator[list[Scored]]:
        waiting: dict[int, list[ScorerReading]] = {}
        held = 0
        for number, reply in enumerate(replies):
            readings = self._reader.read(reply)
            if (longest := max(len(reading.ids) for reading in readings)) > self._limit:
                yield [Scored(number, math.nan, longest)]
                continue
            waiting[number], held = readings, held + sum(len(reading.ids) for reading in readings)
            if held >= _TOKENS_AT_ONCE:
                yield from self._score_checked(waiting)
                waiting, held = {}, 0
        yield from self._score_checked(waiting)

    def _score_checked(self, readings: dict[int, list[ScorerReading]]) -> Iterator[list[Scored]]:
        """Score, and blame `max_tokens` if the model fails on an input longer than it declares."""
        try:
            yield from self._score_readings(readings)
        except (RuntimeError, IndexError) as error:
            if all(len(reading.ids) <= self._own_limit for own in readings.values() for reading in own):
                raise
            raise InputError(
                f"{self._settings.model} seems unable to read more than its {self._own_limit:,} tokens "
                f"({first_line(error)}). Remove the scorer's `max_tokens`."
            ) from error

    def _score_readings(self, readings: dict[int, list[ScorerReading]]) -> Iterator[list[Scored]]:
        """Run the readings of some replies, and yield each reply as its last one ends."""
        owners = [(number, step) for number, own in readings.items() for step in range(len(own))]
        found: dict[int, dict[int, np.ndarray]] = {number: {} for number in readings}
        for batch in self._model.run([readings[number][step] for number, step in owners]) if owners else ():
            finished = []
            for index, scores in batch.items():
                number, step = owners[index]
                found[number][step] = scores
                if len(found[number]) == len(readings[number]):
                    finished.append(self._reduced(number, readings[number], found.pop(number)))
            yield finished

    def _reduced(self, number: int, readings: list[ScorerReading], scores: dict[int, np.ndarray]) -> Scored:
        of_steps = np.concatenate([scores[step] for step in range(len(readings))])
        if not np.isfinite(of_steps).all():
            raise BadScore(number, f"{self._settings.model} gave no finite number; try `dtype: float32`")
        score = float(_REDUCERS[self._settings.reduce](of_steps))
        return Scored(number, score, sum(len(reading.ids) for reading in readings))
