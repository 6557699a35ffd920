"""Declares the sections that name a model on a server: the judge, and a model as grader."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tsbatch.client.keys import holds_key
from tsbatch.client.server import check_address
from tsbatch.config.prompts import check_prompt
from tsbatch.config.section import BadKey, Section
from tsbatch.config.values import Lowered, Name, Share, Texts
from tsbatch.errors import InputError


class Judge(Section):
    """This section names the judge, and says which traces it reads."""

    model: Name = "gpt-5.6-sol"
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    datasets: Texts | None = None
    max_rate: Share = 1 / 32
    scope: Annotated[Literal["question", "pool"], Lowered] = "question"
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
                raise BadKey((key,), f"judge.{error}") from None
        would_leak = f"seems to hold a key, and would be saved with the run. Put it in ${self.api_key_env}."
        for name, value in self.request.items():
            if holds_key({name: value}, self.api_key_env):
                raise BadKey(("request", name), f"judge.request.{name} {would_leak}")
            if name in ("model", "messages", "stream", "n"):
                raise BadKey(("request", name), f"judge.request cannot set '{name}'. Remove it.")
        return self


class Grader(Section):
    """This section names the model that grades a data set's answers."""

    model: Name
    base_url: str | None = None
