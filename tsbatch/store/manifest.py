"""The manifest, run.yaml, holds the config as last launched and what the login node resolved for it."""

from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tsbatch.catalog.datasets import HubPin
from tsbatch.config.schema import Config, ModelConfig, Voting
from tsbatch.engines import Pin, Prompt
from tsbatch.region import mask_of, span_mask
from tsbatch.stopping import STOPPINGS, Selected, Stopping

SURPLUS = "surplus"
"""The reason for leaving out all but the first traces of a cell."""


class _Record(BaseModel):
    """A record is a section of the manifest."""

    model_config = ConfigDict(defer_build=True)


class Drawing(_Record):
    """A drawing says how the traces of one arm came about. An export has a column for each of its fields."""

    model_config = ConfigDict(frozen=True)

    partial: bool = False
    early_exit: str | None = None
    planned_samples: int | None = None
    """The traces of a cell in the finished run without early exit. If None, gaps in a cell mean nothing."""
    wave_rounds: int | None = None
    settled_after: int | None = None
    left_out: str | None = None
    """A word for each reason for which some traces are not among these, between spaces."""
    settings: str | None = None
    """The prompt and the sampling settings as a JSON object, if they are known."""

    @classmethod
    def by_rule(cls, rule: Stopping, samples: int | None, **more: Any) -> "Drawing":
        """Describe cells of up to `samples` traces that `rule` stops."""
        numbers = dict(zip(("wave_rounds", "settled_after"), astuple(rule), strict=False))
        return cls(early_exit=rule.name, planned_samples=samples, **numbers, **more)

    @property
    def rule(self) -> Stopping:
        """Return the rule by which the traces were drawn, before any was left out."""
        return STOPPINGS[self.early_exit](*filter(None, (self.wave_rounds, self.settled_after)))

    @property
    def stopping(self) -> Stopping:
        """Return the stopping of the traces that are left. The first few of a full cell are still fair."""
        is_fair = not self.left_out or (self.left_out == SURPLUS and self.rule.is_in_full)
        return self.rule if is_fair else Selected()

    @property
    def is_plain(self) -> bool:
        """Say whether the traces are a fair sample of any size, so that others can join them."""
        return self.stopping.is_in_full and not self.partial

    def without(self, reasons: Iterable[str]) -> "Drawing":
        """Return the drawing once more traces have been left out, for these reasons."""
        words = sorted({*(self.left_out or "").split(), *reasons})
        return self.model_copy(update={"left_out": " ".join(words) or None})


class DatasetRecord(_Record):
    """This records which questions of a data set the run holds."""

    count: int
    """Questions in `questions/`. A question keeps its number for ever; new ones are appended."""
    left_out: list[int] = Field(default_factory=list)
    """Numbers of questions that the config no longer asks for."""
    digest: str = ""
    grader_version: str = ""
    traces_per_slice: int = 1
    """This and `grader_version` stand in for a user's task where its module is not installed."""
    hub: HubPin | None = None
    """The files and the commit of a data set from the hub, fixed at its first launch."""

    @property
    def questions(self) -> int:
        """Return the mask of the questions in use."""
        return span_mask(0, self.count) & ~mask_of(self.left_out)


class ModelRecord(_Record):
    """This records what was fixed for a model when it was first launched."""

    shard_traces: int
    """The default size of a shard, fixed at the first launch."""
    revisions: dict[str, str] = Field(default_factory=dict)
    context_length: int | None = None
    fixed_settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By data set: every setting that its samples depend on."""
    earlier_limits: dict[str, list[int]] = Field(default_factory=dict)
    """By data set: the values that `max_tokens` had before it was raised, oldest first."""
    earlier_exits: dict[str, list[Drawing]] = Field(default_factory=dict)
    """By data set: the rules of early exit of earlier launches, which may have stopped cells on disk."""
    longest_prompts: dict[str, int] = Field(default_factory=dict)
    """By data set: the tokens of the longest prompt in use, so that no job need read them all."""
    prefill_tokens: dict[str, list[int]] = Field(default_factory=dict)
    """The tokens of each `prefill` of the config. The stored prompts serve all arms, and so lack them."""
    has_weights: bool = True
    """False if the last launch found the model finished and its files deleted. Nothing is then drawn."""

    @property
    def pin(self) -> Pin:
        return Pin(self.revisions, self.context_length)

    def prefilled(self, prompt: Prompt, prefill: str) -> Prompt:
        """Return a stored prompt as an arm with this `prefill` has it."""
        return prompt.followed_by(prefill, self.prefill_tokens[prefill]) if prefill else prompt


class Manifest(_Record):
    """The manifest is the content of run.yaml."""

    id: str
    config: Config
    imported: bool = False
    """The samples were drawn elsewhere: whatever is on disk is all that is wanted."""
    datasets: dict[str, DatasetRecord] = Field(default_factory=dict)
    models: dict[str, ModelRecord] = Field(default_factory=dict)
    """Like `datasets`, it keeps entries that have left the config, as their samples stay."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """The size and digest of each file of questions or prompts, by its path in the run."""
    drawings: dict[str, dict[str, dict[str, Drawing]]] = Field(default_factory=dict)
    """What imported exports say of their traces, by model, data set and arm."""
    scorers: dict[str, str] = Field(default_factory=dict)
    """The version of each scorer's model or function, by its name in the config."""
    regrade: int = 0
    """Raised by `verify --force`, which makes every verdict stale."""
    retries: dict[str, int] = Field(default_factory=dict)
    """By data set, how often `verify` has tried again the answers on which the grader failed."""
    voting: Voting | None = None
    """The options of the last `tsbatch vote`, in place of the config's."""
    rounds_floor: int | None = None
    """The least default of `voting.min_rounds`, in a run that began with another than today's."""

    def context_length(self, model: ModelConfig) -> int | None:
        """Return the config's limit on the context, or else the model's own."""
        return model.context_length or self.models[model.label].context_length

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | {"config": self.config.as_written()}
