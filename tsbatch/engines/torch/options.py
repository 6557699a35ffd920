"""The `engine_args` that the torch engine takes."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

MOST_GUESSES = 16


def _guesses(value: object) -> object:
    if value != "auto" and not (type(value) is int and 0 <= value <= MOST_GUESSES):
        raise ValueError(f"write `auto`, or a whole number from 0 to {MOST_GUESSES}")
    return value


class TorchOptions(BaseModel):
    """These are the `engine_args` of the torch engine. It chooses a value itself for each that is None."""

    device: str | None = Field(None, pattern=r"^(cpu|cuda(:\d+)?)$")
    batch_size: int | None = Field(None, ge=1, le=4096)
    cache_gb: float | None = Field(None, gt=0, allow_inf_nan=False)
    guesses: Annotated[int | Literal["auto"], BeforeValidator(_guesses)] = "auto"
    threads: int | None = Field(None, ge=1)
    trust_remote_code: bool = False
