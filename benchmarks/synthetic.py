"""Make runs of any size without a model, by putting the real stages around a generator of
traces.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tsbatch.config.load import checked_config
from tsbatch.config.yaml_document import Document
from tsbatch.engines import Completion, Engine, Pin, Prompt
from tsbatch.stages.prepare.run import prepare
from tsbatch.store.run import Run

PAPER_DATASETS = {"aime25": 30, "aime24": 30, "math": 134, "code": 175, "tom": 200}
_WORDS = np.array([f"w{number}" for number in range(3000)])


class Babbler(Engine):
    """This engine needs no model. Each trace is `max_tokens` random words and a boxed number."""

    @classmethod
    def pin(cls, spec, download=True):
        return Pin({}, 1 << 17)

    @classmethod
    def render(cls, spec, chats):
        return [Prompt(chat, chat[-1]["content"], [1]) for chat in chats]

    def __init__(self, spec, longest, gpus=1):
        self.text = " ".join(np.random.default_rng(0).choice(_WORDS, 1 << 18))

    def provenance(self):
        return {"engine": "babbler", "engine_version": "1", "entropy_kind": "exact"}

    def sample(self, requests) -> Iterator[list[Completion]]:
        for request in requests:
            start = request.seed % (len(self.text) // 2)
            text = f"{self.text[start : start + 4 * request.max_tokens]} \\boxed{{{request.seed % 7}}}"
            yield [Completion(request.key, text, "stop", request.max_tokens, request.seed % 997 / 500)]


def write_config(folder: Path, datasets: dict[str, int], models: int = 1, **keys) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in datasets.items():
        rows = (
            {"id": f"q{number}", "question": f"Question {number}", "answer": "1"} for number in range(count)
        )
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = {
        "models": [{"id": f"model{number}", "engine": f"{__name__}:Babbler"} for number in range(models)],
        "datasets": [f"{name}.jsonl" for name in datasets],
    }
    (folder / "config.yaml").write_text(json.dumps(config | keys))
    return folder / "config.yaml"


def start_run(folder: Path, datasets: dict[str, int], models: int = 1, **keys) -> Run:
    config, document = checked_config(Document.read(write_config(folder, datasets, models, **keys)))
    return prepare(config, document, folder / "run", lambda model: 4 * 3600).commit()
