"""Declares the config's `scorers`."""

from typing import Annotated

from pydantic import Field

from tsbatch.config.section import Section
from tsbatch.config.values import Name

ScorerName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")]


class ScorerConfig(Section):
    """This section describes one entry of `scorers`: a reward model or a function."""

    model: Name | None = None
    function: str | None = None
