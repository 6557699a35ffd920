"""Scores replies with a reward model, and combines the scores of their steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tsbatch.config.scorers import ScorerConfig
from tsbatch.engines.local.checkpoint import read_json
from tsbatch.engines.local.context import read_context
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.errors import InputError, first_line
from tsbatch.scorers.base import BadScore, Reply, Scored, Scorer
from tsbatch.scorers.layouts import Reader, Reading, label_of, layout_of

if TYPE_CHECKING:
    from tsbatch.scorers.network import Network

_TOKENS_AT_ONCE = 1 << 21
"""So many are sorted into batches together."""
_REDUCERS: dict[str, Callable[[np.ndarray], Any]] = {
    "min": np.min,
    "product": np.prod,
    "mean": np.mean,
    "last": lambda scores: scores[-1],
}


class ModelScorer(Scorer):
    """This scorer runs the model in a folder. It loads the weights only once a reply needs them."""

    def __init__(self, folder: Path, settings: ScorerConfig) -> None:
        """Raises InputError if the model's config.json does not fit the settings."""
        self.folder, self._settings, self._config = folder, settings, read_json(folder / "config.json")
        self._layout = layout_of(settings, self._config)
        if self._layout.head in ("sequence", "token"):
            label_of(settings, self._config)

    @cached_property
    def reader(self) -> Reader:
        settings = self._settings
        try:
            tokenizer = import_transformers().AutoTokenizer.from_pretrained(
                self.folder, trust_remote_code=settings.trust_remote_code
            )
        except Exception as error:  # the tokenizers library raises plain Exception
            raise InputError(
                f"Cannot load the tokenizer of {settings.model}: {first_line(error)}."
            ) from error
        return Reader(tokenizer, settings, self._layout)

    @cached_property
    def network(self) -> "Network":
        from tsbatch.scorers.network import Network

        return Network(self.folder, self._settings, self._layout, self.reader.tokenizer)

    @cached_property
    def limit(self) -> float:
        """Return the most tokens of one reading."""
        own = read_context(self._config).length or math.inf, self.reader.tokenizer.model_max_length
        return self._settings.max_tokens or min(own)

    def score(self, replies: Sequence[Reply]) -> Iterator[list[Scored]]:
        waiting: dict[int, list[Reading]] = {}
        held = 0
        for number, reply in enumerate(replies):
            readings = self.reader.read(reply)
            if (longest := max(len(reading.ids) for reading in readings)) > self.limit:
                yield [Scored(number, math.nan, longest)]
                continue
            waiting[number], held = readings, held + sum(len(reading.ids) for reading in readings)
            if held >= _TOKENS_AT_ONCE:
                yield from self._score_readings(waiting)
                waiting, held = {}, 0
        yield from self._score_readings(waiting)

    def _score_readings(self, readings: dict[int, list[Reading]]) -> Iterator[list[Scored]]:
        """Run the readings of some replies, and yield each reply as its last one ends."""
        owners = [(number, step) for number, own in readings.items() for step in range(len(own))]
        found: dict[int, dict[int, np.ndarray]] = {number: {} for number in readings}
        for batch in self.network.run([readings[number][step] for number, step in owners]) if owners else ():
            finished = []
            for index, scores in batch.items():
                number, step = owners[index]
                found[number][step] = scores
                if len(found[number]) == len(readings[number]):
                    finished.append(self._reduced(number, readings[number], found.pop(number)))
            yield finished

    def _reduced(self, number: int, readings: list[Reading], scores: dict[int, np.ndarray]) -> Scored:
        of_steps = np.concatenate([scores[step] for step in range(len(readings))])
        if not np.isfinite(of_steps).all():
            raise BadScore(number, f"{self._settings.model} gave no finite number; try `dtype: float32`")
        score = float(_REDUCERS[self._settings.reduce](of_steps))
        return Scored(number, score, sum(len(reading.ids) for reading in readings))
