"""Declares the sections that name a model on a server: the judge, and a model as grader."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tsbatch.client.keys import holds_key
from tsbatch.client.server import KEY_VARIABLE, check_address
from tsbatch.config.prompts import check_prompt
from tsbatch.config.section import BadKey, Section
from tsbatch.config.values import Lowered, Name, Share, Texts
from tsbatch.errors import InputError
from tsbatch.names import digest

GRADER_PROMPTS_VERSION = 1
"""Raise it whenever the grader's prompts in `judge/prompt.py` change: their verdicts are then made again."""


class ServedModel(Section):
    """These keys say which model on a server reads traces, and how it is asked."""

    role: ClassVar[str]
    """The section's key in the config."""

    model: Name
    base_url: str | None = None
    api_key_env: str = KEY_VARIABLE
    prompt: str | None = None
    prompt_file: str | None = None
    max_calls: Annotated[int, Field(ge=0)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    retries: Annotated[int, Field(ge=0, le=100)] = 7
    timeout: Annotated[float, Field(gt=0, le=86400)] = 900
    request: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        check_prompt(self.prompt, self.prompt_file)
        for key, url in (("api_key_env", None), ("base_url", self.base_url)):
            try:
                check_address(url, self.api_key_env)
            except InputError as error:
                raise BadKey((key,), f"{self.role}.{error}") from None
        would_leak = f"seems to hold a key, and would be saved with the run. Put it in ${self.api_key_env}."
        for name, value in self.request.items():
            if holds_key({name: value}, self.api_key_env):
                raise BadKey(("request", name), f"{self.role}.request.{name} {would_leak}")
            if name in ("model", "messages", "stream", "n"):
                raise BadKey(("request", name), f"{self.role}.request cannot set '{name}'. Remove it.")
        return self


class Judge(ServedModel):
    """This section names the judge, and says which traces it reads."""

    role = "judge"

    model: Name = "gpt-5.6-sol"
    datasets: Texts | None = None
    max_rate: Share = 1 / 32
    scope: Annotated[Literal["question", "pool"], Lowered] = "question"


class Grader(ServedModel):
    """This section names the model that grades a data set's answers."""

    role = "grader"

    @classmethod
    def from_short_form(cls, value: Any) -> Any:
        return {"model": value}

    @property
    def identity(self) -> str:
        """Return a digest of what decides its verdicts. Its address and its limits are no part of that."""
        return digest(self.model, self.prompt, GRADER_PROMPTS_VERSION)
