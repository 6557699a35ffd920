"""Declares the config's `scorers`."""

from typing import Annotated, Any

from pydantic import Field

from tsbatch.config.section import Section
from tsbatch.config.values import Name
from tsbatch.fields import SCORER_NAME

ScorerName = Annotated[str, Field(pattern=f"^{SCORER_NAME}$")]


class ScorerConfig(Section):
    """This section describes one entry of `scorers`: a reward model or a function."""

    model: Name | None = None
    function: str | None = None
    max_tokens: Annotated[int, Field(gt=0)] | None = None

    @property
    def source(self) -> str:
        """Name the model or the function, as the manifest does for its version."""
        return self.model or self.function or ""

    @property
    def meaning(self) -> dict[str, Any]:
        """Return the settings that decide what a trace's score is."""
        return self.model_dump(exclude_defaults=True, exclude={"max_tokens"})
