"""The settings of one (model, dataset), once defaults and overrides are applied."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tsbatch.arms import Arm, in_order, label_of, temperature_of
from tsbatch.config.document import Key
from tsbatch.config.sweep import Config, DatasetConfig, ModelConfig
from tsbatch.engines import Engine, ModelSpec, Pin, engine_class
from tsbatch.tasks import Task, TaskSettings, task_class
from tsbatch.tasks.catalog import CATALOG, BuiltIn

DEFAULTS: dict[str, Any] = {
    "temperatures": [label_of(tenths / 10) for tenths in range(13)],
    "samples": {"default": 1024},
    "max_tokens": 8192,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "seed": 0,
    "stop": [],
    "store_tokens": False,
}


def built_in(dataset: DatasetConfig) -> BuiltIn | None:
    return CATALOG.get(dataset.label.lower()) if dataset.name else None


def task_name(dataset: DatasetConfig) -> str:
    known = built_in(dataset)
    return dataset.task or (known.task if known else "math")


def make_task(dataset: DatasetConfig, extract: str | None = None, workers: int = 1) -> Task:
    return task_class(task_name(dataset))(TaskSettings(extract, dataset.columns, dataset.grading, workers))


def possible_engines(model: ModelConfig) -> list[type[Engine]]:
    """The engine of this Python first. The job's Python settles `auto`, and may have another."""
    names = ["auto", "vllm", "torch"] if model.engine == "auto" else [model.engine]
    return list(dict.fromkeys(map(engine_class, names)))


def model_spec(model: ModelConfig, pin: Pin | None = None) -> ModelSpec:
    return ModelSpec(
        id=model.id,
        dtype=model.dtype,
        revision=model.revision,
        tokenizer=model.tokenizer,
        adapter=model.adapter,
        chat=model.chat,
        chat_template=model.chat_template,
        thinking=model.thinking,
        context_length=model.context_length,
        engine_args=model.engine_args,
        pin=pin,
    )


@dataclass(frozen=True, eq=False)
class Pair:
    config: Config
    model: ModelConfig
    dataset: DatasetConfig

    def __str__(self) -> str:
        return f"{self.model.label} on {self.dataset.label}"

    def setting(self, name: str) -> Any:
        for section in (self.model, self.dataset, self.config):
            if (value := getattr(section, name, None)) is not None:
                return value
        return DEFAULTS.get(name)

    def key_of(self, name: str) -> Key:
        """Where in the config the setting comes from."""
        if name in ModelConfig.model_fields and (
            getattr(self.model, name) is not None or name not in Config.model_fields
        ):
            return ("models", self.config.models.index(self.model), name)
        if getattr(self.dataset, name, None) is not None:
            return ("datasets", self.config.datasets.index(self.dataset), name)
        return (name,)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Samples of each question, by arm."""
        samples = {**DEFAULTS["samples"], **(self.config.samples or {})}
        if self.model.samples:
            samples = self.model.samples if "default" in self.model.samples else samples | self.model.samples
        labels = self.setting("temperatures")
        if self.model.temperatures is None:
            # A model that inherits the run's temperatures gets one more by giving it a count.
            labels = [*labels, *(label for label in self.model.samples or () if label != "default")]
        return {
            label: 1 if temperature_of(label) == 0 else samples.get(label, samples["default"])
            for label in in_order(labels)
        }

    def arm(self, label: str) -> Arm:
        temperature = temperature_of(label)
        return self.config.schedules[label].arm(label) if temperature is None else Arm.plain(temperature)

    @property
    def prompt(self) -> str:
        known = built_in(self.dataset)
        return (
            self.setting("prompt") or (known and known.prompt) or task_class(task_name(self.dataset)).prompt
        )

    def chat(self, question: str) -> list[dict[str, str]]:
        system = self.setting("system")
        user = {"role": "user", "content": self.prompt.replace("{question}", question)}
        return [{"role": "system", "content": system}, user] if system else [user]

    def task(self, workers: int = 1) -> Task:
        return make_task(self.dataset, self.setting("extract"), workers)


def pairs_of(config: Config) -> list[Pair]:
    return [
        Pair(config, model, dataset)
        for model in config.models
        for dataset in config.datasets
        if model.datasets is None or dataset.label in model.datasets
    ]
