"""Works out the settings of each pair, from the defaults and the overrides."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

from tsbatch.arms import Arm, in_order, label_of, temperature_of
from tsbatch.catalog.datasets import CATALOG, BuiltIn
from tsbatch.config.schema import ArmKeys, Config, DatasetConfig, ModelConfig
from tsbatch.config.servers import Judge
from tsbatch.config.yaml_document import Key
from tsbatch.engines import CHOICES, Engine, ModelSpec, Pin, engine_class
from tsbatch.engines.base import with_prefill
from tsbatch.tasks import Question, Task, TaskSettings, task_class
from tsbatch.tasks.base import PREFILL
from tsbatch.thinking import KNOWN_TAGS, ThinkingTags

DEFAULT_SAMPLES = 1024


@dataclass(frozen=True)
class PairSettings:
    """These settings can come from a model, a data set or the run. The first of them to give one wins."""

    temperatures: Sequence[str] = tuple(label_of(tenths / 10) for tenths in range(13))
    base_temperature: float | None = None
    max_tokens: int | Literal["auto"] = 8192
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    thinking_budget: int | None = None
    budget_ending: str | None = None
    prefill: str = ""
    seed: int = 0
    stop: Sequence[str] = ()
    prompt: str | None = None
    system: str | None = None
    extract: str | None = None
    store_tokens: bool = False
    shard_samples: int | None = None
    shard_traces: int | None = None


def built_in(dataset: DatasetConfig) -> BuiltIn | None:
    return CATALOG.get(dataset.label.lower()) if dataset.name and not dataset.hub else None


def task_name(dataset: DatasetConfig) -> str:
    """Return a data set's task.

    A run of format 1 may have graded its own `mmlu-pro` file as math, before that name was built in. So a
    copy of a built-in with choices gets its task when the config is loaded, and not here.
    """
    known = built_in(dataset)
    return dataset.task or (known.task if known and not (dataset.path and known.task == "choice") else "math")


def make_task(
    dataset: DatasetConfig,
    extract: str | None = None,
    workers: int = 1,
    thinking_tags: Sequence[ThinkingTags] = KNOWN_TAGS,
) -> Task:
    if extract is None and (known := built_in(dataset)) and task_name(dataset) == known.task:
        extract = known.extract
    settings = TaskSettings(
        extract, dataset.columns, dataset.grading, workers, thinking_tags, encoding=dataset.encoding
    )
    kind = task_class(task_name(dataset))
    kind.check_grader(task_name(dataset), dataset.grader is not None)
    return kind(settings)


def possible_engines(model: ModelConfig) -> list[type[Engine]]:
    """List the engines that the model may get, that of this Python first.

    The job's Python decides `auto`, and may have another.
    """
    return list(dict.fromkeys(map(engine_class, [model.engine, *CHOICES.get(model.engine, ())])))


def model_spec(model: ModelConfig, pin: Pin | None = None) -> ModelSpec:
    return ModelSpec(
        id=model.id,
        dtype=model.dtype,
        revision=model.revision,
        tokenizer=model.tokenizer,
        adapter=model.adapter,
        chat=model.chat,
        chat_template=model.chat_template,
        chat_template_kwargs=model.chat_template_kwargs,
        thinking=model.thinking,
        thinking_tags=ThinkingTags(*model.thinking_tags) if model.thinking_tags else None,
        context_length=model.context_length,
        engine_args=model.engine_args,
        pin=pin,
    )


@dataclass(frozen=True, eq=False)
class Pair:
    """A pair is one model on one data set, with the config that they belong to."""

    config: Config
    model: ModelConfig
    dataset: DatasetConfig

    def __str__(self) -> str:
        return f"{self.model.label} on {self.dataset.label}"

    @cached_property
    def settings(self) -> PairSettings:
        given = {
            field.name: value
            for section in (self.config, self.dataset, self.model)
            for field in fields(PairSettings)
            if (value := getattr(section, field.name, None)) is not None
        }
        return PairSettings(**given)

    def key_of(self, name: str, arm: str = "") -> Key:
        """Say where in the config the setting comes from."""
        if getattr(self.config.arms.get(arm), name, None) is not None:
            return ("arms", arm, name)
        if name in ModelConfig.model_fields and (
            getattr(self.model, name) is not None or name not in Config.model_fields
        ):
            return ("models", self.config.models.index(self.model), name)
        if getattr(self.dataset, name, None) is not None:
            return ("datasets", self.config.datasets.index(self.dataset), name)
        return (name,)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Return how many samples each question gets, by arm."""
        samples = {"default": DEFAULT_SAMPLES, **(self.config.samples or {})}
        if self.model.samples:
            samples = self.model.samples if "default" in self.model.samples else samples | self.model.samples
        labels = self.settings.temperatures
        if self.model.temperatures is None:
            # A model that inherits the run's temperatures gets one more by giving it a count.
            labels = [*labels, *(label for label in self.model.samples or () if label != "default")]
        return {
            label: 1 if self.is_greedy(label) else samples.get(label, samples["default"])
            for label in in_order(labels)
        }

    def arm(self, label: str) -> Arm:
        temperature = temperature_of(label)
        arm = self.config.arms[label].arm(label) if temperature is None else Arm.plain(temperature)
        own = self.settings_of(label)
        return replace(arm, thinking_budget=own.thinking_budget, budget_ending=own.budget_ending)

    def settings_of(self, label: str) -> PairSettings:
        """Return the pair's settings, with those that an arm has of its own."""
        named = self.config.arms.get(label)
        own = named.model_dump(include=set(ArmKeys.model_fields), exclude_none=True) if named else {}
        return replace(self.settings, **own)

    def is_greedy(self, label: str) -> bool:
        """Say whether the arm has temperature 0, and so always gives the same trace."""
        named = self.config.arms.get(label)
        return (named.temperature if named else temperature_of(label)) == 0

    def drawing_rules(self, label: str) -> dict[str, Any]:
        """Return an arm's filters, penalties and stop strings, as a `Request` takes them."""
        own = self.settings_of(label)
        names = ("top_p", "min_p", "presence_penalty", "repetition_penalty", "stop")
        return {name: getattr(own, name) for name in names} | {"top_k": max(0, own.top_k)}

    @property
    def prompt(self) -> str:
        known = built_in(self.dataset)
        return self.settings.prompt or (known and known.prompt) or task_class(task_name(self.dataset)).prompt

    @cached_property
    def judge(self) -> Judge | None:
        """Return the judge's settings if this pair's data set is judged, or else None.

        Unless `judge.datasets` says which, we judge the data sets whose answers can be guessed. If the run
        has none of those, we judge its math.
        """
        judge, datasets = self.config.judge, self.config.datasets
        if judge is None:
            return None
        guessable = [d.label for d in datasets if (known := built_in(d)) and known.answers_can_be_guessed]
        math = [dataset.label for dataset in datasets if task_name(dataset) == "math"]
        return judge if self.dataset.label in (judge.datasets or guessable or math) else None

    @property
    def thinking_tags(self) -> Sequence[ThinkingTags]:
        """These are the pairs of tags that may mark the model's thinking: its own, or all that we know."""
        return [ThinkingTags(*self.model.thinking_tags)] if self.model.thinking_tags else KNOWN_TAGS

    def chat(self, question: Question | str) -> list[dict[str, str]]:
        """Return the messages that ask a question.

        One that was given as a chat is asked as it stands, unless the config has a `prompt` or a `system`.
        """
        text, before = (
            (question, None) if isinstance(question, str) else (question.text, question.chat_before)
        )
        prompt = self.prompt if before is None else self.settings.prompt or "{question}"
        messages = [*(before or ()), {"role": "user", "content": prompt.replace("{question}", text)}]
        if system := self.settings.system:
            messages = [
                {"role": "system", "content": system},
                *(m for m in messages if m["role"] != "system"),
            ]
        prefill = "" if isinstance(question, str) else question.data.get(PREFILL)
        return with_prefill(messages, prefill) if prefill else messages

    def task(self, workers: int = 1) -> Task:
        return make_task(self.dataset, self.settings.extract, workers, self.thinking_tags)


def pairs_of(config: Config) -> list[Pair]:
    return [
        Pair(config, model, dataset)
        for model in config.models
        for dataset in config.datasets
        if model.datasets is None or dataset.label in model.datasets
    ]
