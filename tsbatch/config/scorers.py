"""Declares the config's `scorers`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tsbatch.config.section import BadKey, Section
from tsbatch.config.values import Lowered, Name, Positive
from tsbatch.fields import is_score, score_column


def _scorer_name(name: str) -> str:
    if not is_score(score_column(name)):
        raise ValueError("a scorer's name has up to 40 letters, digits, _ and -, as in `orm`. Change it.")
    return name


def _line_breaks(text: str) -> str:
    r"""Read `\n` as a line break, as neither a shell nor YAML without double quotes does."""
    return text.replace("\\n", "\n")


ScorerName = Annotated[str, AfterValidator(_scorer_name)]
_Separator = Annotated[str, Field(min_length=1), AfterValidator(_line_breaks)]
_OF_STEPS = ("reduce", "layout", "step_mark")


class ScorerConfig(Section):
    """This section describes one entry of `scorers`: a reward model, a process reward model or a function."""

    usually_meant: ClassVar[dict[str, str]] = {"id": "model", "path": "model", "batch_size": "batch_tokens"}

    model: Name | None = None
    function: Name | None = None
    with_thinking: bool = False
    revision: Name | None = None
    system: str | None = None
    label: int | str | None = None
    steps: _Separator | None = None
    reduce: Annotated[Literal["min", "product", "mean", "last"], Lowered] = "min"
    layout: Annotated[Literal["qwen", "skywork", "trl", "math-shepherd", "rlhflow"], Lowered] | None = None
    step_mark: _Separator | None = None
    max_tokens: Positive | None = None
    batch_tokens: Positive | None = None
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Lowered] = "auto"
    trust_remote_code: bool = False

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if (self.model is None) == (self.function is None):
            raise ValueError("a scorer needs either `model` or `function`. Give exactly one.")
        for key in self.model_dump(exclude_defaults=True):
            if self.function and key not in ("function", "with_thinking"):
                raise BadKey((key,), f"`{key}` is for a model, and this scorer is a function. Remove it.")
            if key in _OF_STEPS and not self.steps:
                raise BadKey((key,), f'`{key}` needs the text between two steps. Add `steps: "\\n\\n"`.')
        return self

    @property
    def source(self) -> str:
        """Name the model or the function. The manifest holds its version under this name."""
        return "@".join(filter(None, (self.model, self.revision, self.function)))

    @property
    def meaning(self) -> dict[str, Any]:
        """Return the settings that, with that version, decide what a trace's score is."""
        others = {"model", "revision", "max_tokens", "batch_tokens", "trust_remote_code"}
        return self.model_dump(exclude_defaults=True, exclude=others)
