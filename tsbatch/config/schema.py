"""Declares the config, as its author writes it. docs/config.md describes every key."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tsbatch.arms import Arm, temperature_of
from tsbatch.config.prompts import check_backslashes, check_prompt
from tsbatch.config.scorers import ScorerConfig, ScorerName
from tsbatch.config.section import BadKey, Section
from tsbatch.config.servers import Grader, Judge
from tsbatch.config.values import (
    ArmLabel,
    ArmLabels,
    Listed,
    Lowered,
    MinP,
    Name,
    Positive,
    SampleCounts,
    Share,
    TagPair,
    Temperature,
    Texts,
    TokenLimit,
    TopK,
)
from tsbatch.engines import Engine, engine_class
from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats.read import checked_encoding
from tsbatch.stopping import STOPPINGS, Settled, Stopping

if TYPE_CHECKING:
    from tsbatch.analysis.voting.rule import VotingRule


class PromptKeys(Section):
    """These keys shape the prompt.

    They can be set for the run, a data set or a model, and the last of these wins.
    """

    prompt: str | None = None
    prompt_file: str | None = None
    system: str | None = None
    extract: str | None = None
    stop: Texts | None = None
    max_tokens: TokenLimit | None = None

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        check_prompt(self.prompt, self.prompt_file)
        for key in ("system", "extract"):
            check_backslashes(key, getattr(self, key))
        for text in self.stop or ():
            check_backslashes("stop", text)
            if re.search(r"\\n(?![a-z])", text):
                raise BadKey(
                    ("stop",),
                    f'stop has a backslash and an n in {text}. For a line break, use "double quotes".',
                )
        return self


class ArmKeys(Section):
    """These keys can be set for the run, a model or an arm, and the last of these wins."""

    top_p: Share | None = None
    top_k: TopK | None = None
    min_p: MinP | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0, le=10)] | None = None
    thinking_budget: Annotated[int, Field(ge=0)] | None = None
    budget_ending: Annotated[str, Field(min_length=1, max_length=10_000)] | None = None
    prefill: Annotated[str, Field(max_length=100_000)] | None = None

    usually_meant: ClassVar = dict.fromkeys(
        ("max_thinking_tokens", "thinking_tokens", "reasoning_budget", "budget_tokens", "budget"),
        "thinking_budget",
    ) | {
        "max_new_tokens": "max_tokens",
        "n": "samples",
        "num_samples": "samples",
        "n_samples": "samples",
        "repeat_penalty": "repetition_penalty",
    }

    @model_validator(mode="after")
    def _whole_texts(self) -> Self:
        for key in ("budget_ending", "prefill"):
            check_backslashes(key, getattr(self, key))
        return self


class SamplingKeys(PromptKeys, ArmKeys):
    """These keys shape the sampling. They can be set for the run or for a model, which wins."""

    temperatures: ArmLabels | None = None
    samples: SampleCounts | None = None
    seed: int | None = None
    base_temperature: Temperature | None = None
    store_tokens: bool | None = None
    shard_samples: Positive | None = None
    shard_traces: Positive | None = None


class ModelConfig(SamplingKeys):
    """This section describes one entry of `models`."""

    id: Name
    name: Name | None = None
    step: Annotated[int, Field(ge=0)] | None = None
    series: Name | None = None
    engine: Annotated[str, Lowered] = "auto"
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Lowered] = "auto"
    revision: str | None = None
    tokenizer: str | None = None
    adapter: str | None = None
    chat: bool = True
    chat_template: str | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    thinking: bool | None = None
    thinking_tags: TagPair | None = None
    context_length: Positive | None = None
    engine_args: dict[str, Any] = Field(default_factory=dict)
    datasets: Annotated[Texts, Field(min_length=1)] | None = None

    @classmethod
    def from_short_form(cls, value: Any) -> Any:
        return {"id": value}

    @model_validator(mode="after")
    def _usable_template_variables(self) -> Self:
        for name in self.chat_template_kwargs:
            key = ("chat_template_kwargs", name)
            if not self.chat:
                raise BadKey(key, "with `chat: false` no template reads chat_template_kwargs. Remove one.")
            if name == "enable_thinking" and self.thinking is not None:
                raise BadKey(key, "`thinking` sets enable_thinking already. Keep one.")
            if name in ("messages", "add_generation_prompt", "chat_template", "tokenize"):
                raise BadKey(key, f"tsbatch gives the chat template its '{name}' itself. Remove it.")
        return self

    @property
    def label(self) -> str:
        """Return the value of `model` in results."""
        return self.name or self.id

    @property
    def engine_class(self) -> type[Engine]:
        """Return the engine's class. For `auto` it is this Python's, and a job may take the other."""
        return engine_class(self.engine)


class DatasetConfig(PromptKeys):
    """This section describes one entry of `datasets`."""

    name: Name | None = None
    path: str | None = None
    hub: Name | None = None
    subset: Name | None = None
    split: Name | None = None
    revision: Name | None = None
    task: Annotated[str, Lowered] | None = None
    limit: Positive | None = None
    encoding: str | None = None
    exclude: Texts = Field(default_factory=list)
    columns: dict[str, str] = Field(default_factory=dict)
    grading: dict[str, Any] = Field(default_factory=dict)
    grader: Grader | None = None

    @classmethod
    def from_short_form(cls, value: Any) -> Any:
        return {"path" if "." in str(value) else "name": value}

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.name is None and not self.path and not self.hub:
            raise BadKey((), "a data set needs a built-in name, a path or a name on the hub. Add one.")
        if self.hub and self.path:
            raise BadKey(("hub",), "both hub and path are set. Keep one.")
        if self.hub and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", self.hub):
            raise BadKey(("hub",), "hub takes the data set's name alone, such as openai/gsm8k. Shorten it.")
        if self.encoding is not None:
            try:
                checked_encoding(self.encoding)
            except InputError as error:
                raise BadKey(("encoding",), str(error)) from None
        for key in ("subset", "split", "revision"):
            if getattr(self, key) and not self.hub:
                raise BadKey((key,), f"{key} is for a data set on the hub. Add `hub:`, or remove it.")
        return self

    @property
    def label(self) -> str:
        """Return the value of `dataset` in results."""
        if self.hub:
            return self.name or self.hub.rpartition("/")[2]
        file_name = re.sub(r"\.(gz|bz2|xz|zst)$", "", str(self.path).rpartition("/")[2])
        return self.name or file_name.rpartition(".")[0] or file_name


class ArmConfig(ArmKeys):
    """This section describes one entry of `arms`: a temperature or a schedule, and further keys."""

    temperature: Temperature | None = None
    by_position: dict[Annotated[int, Field(ge=0)], Temperature] | None = None
    thinking: Temperature | None = None
    answer: Temperature | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        keys = ("temperature", "by_position", "thinking", "answer")
        given = [key for key in keys if getattr(self, key) is not None]
        is_one_kind = given in (["temperature"], ["by_position"], ["thinking", "answer"])
        if not is_one_kind or (self.by_position is not None and 0 not in self.by_position):
            raise BadKey(
                (),
                "an arm needs one temperature or one schedule. Write {temperature: 1.2, top_p: 0.9}, "
                "{by_position: {0: 1.2, 256: 0.6}} or {thinking: 1.2, answer: 0.6}.",
            )
        return self

    def arm(self, label: str) -> Arm:
        if self.by_position is not None:
            return Arm(label, self.by_position[0], steps=tuple(sorted(self.by_position.items())))
        return Arm(label, self.temperature or self.thinking or 0.0, after_thinking=self.answer)


class Analysis(Section):
    """This section holds the settings of the analysis."""

    samples: Positive | None = None
    temperatures: ArmLabels | None = None
    max_tokens: Positive | None = None


class Voting(Section):
    """This section sets the rule of the vote across temperatures."""

    tau_intra: Share = 0.8
    tau_cross: Share = 1.0
    min_rounds: Positive | None = None
    temperatures: ArmLabels | None = None

    def rule(self, rounds_floor: int | None = None) -> "VotingRule":
        from tsbatch.analysis.voting.rule import VotingRule

        arms = tuple(self.temperatures or ()) or None
        return VotingRule(
            self.tau_intra, self.tau_cross, self.min_rounds, arms, rounds_floor or VotingRule.rounds_floor
        )


class Config(SamplingKeys):
    """A config describes a whole run: its models, data sets, arms and analysis."""

    models: Annotated[list[ModelConfig], Listed, Field(min_length=1)]
    datasets: Annotated[list[DatasetConfig], Listed, Field(min_length=1)]
    arms: dict[ArmLabel, ArmConfig] = Field(default_factory=dict)
    mixes: dict[Name, ArmLabels] = Field(default_factory=dict)
    early_exit: Annotated[Literal["settled", "vote", "verifier", False], Lowered] | None = None
    settled_after: Positive = Settled.after
    wave_rounds: Positive | None = None
    part_seconds: Annotated[float, Field(gt=0)] = 300
    hang_seconds: Annotated[float, Field(gt=0)] = 1800
    analysis: Analysis = Analysis()
    voting: Voting = Voting()
    judge: Judge | None = None
    scorers: dict[ScorerName, ScorerConfig] = Field(default_factory=dict)
    max_gpu_hours: Annotated[float, Field(gt=0)] | None = None

    @classmethod
    def hint_for(cls, unknown: str) -> str:
        lists: dict[str, type[Section]] = {"`models`": ModelConfig, "`datasets`": DatasetConfig}
        homes = " or ".join(name for name, entry in lists.items() if unknown in entry.model_fields)
        return f"It belongs to an entry of {homes}. Move it there." if homes else super().hint_for(unknown)

    @property
    def settled_rule(self) -> Settled:
        """Return the rule that `early_exit: settled` has with these keys, whether or not it is on."""
        return Settled(self.wave_rounds or Settled.first_wave, self.settled_after)

    @property
    def stopping(self) -> Stopping:
        """Return the rule by which this config draws its cells."""
        return self.settled_rule if self.early_exit == Settled.name else STOPPINGS[self.early_exit or None]()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        datasets = [dataset.label for dataset in self.datasets]
        for section, labels in (("models", [m.label for m in self.models]), ("datasets", datasets)):
            for number, label in enumerate(labels):
                if label in labels[:number]:
                    raise BadKey((section, number), f"two {section} are called '{label}'. Give each a name.")
        for number, model in enumerate(self.models):
            _check_among(model.datasets, datasets, ("models", number, "datasets"))
        _check_among(self.judge and self.judge.datasets, datasets, ("judge", "datasets"))
        for label in self.arms:
            if temperature_of(label) is not None:
                raise BadKey(("arms", label), "an arm's name starts with a letter. Rename it.")
        for name, labels in self.mixes.items():
            if not name[0].isalpha() or name == "mixed" or name in self.arms:
                raise BadKey(
                    ("mixes", name),
                    "a mix's name starts with a letter, and is neither `mixed` nor an arm's name. Rename it.",
                )
            if len(set(labels)) < 2:
                raise BadKey(("mixes", name), f"the mix '{name}' has only one arm. Give it two or more.")
        return self


def _check_among(names: Any, datasets: list[str], key: tuple[str | int, ...]) -> None:
    for name in names or ():
        if name not in datasets:
            raise BadKey(key, f"'{name}' is not one of the config's datasets. {did_you_mean(name, datasets)}")
