"""The `engine_args` that the torch engine takes."""

from pydantic import BaseModel, Field

from tsbatch.engines.options import Guesses


class TorchOptions(BaseModel):
    """These are the `engine_args` of the torch engine. It chooses a value itself for each that is None."""

    device: str | None = Field(None, pattern=r"^(cpu|cuda(:\d+)?)$")
    batch_size: int | None = Field(None, ge=1)
    cache_gb: float | None = Field(None, gt=0, allow_inf_nan=False)
    guesses: Guesses = "auto"
    threads: int | None = Field(None, ge=1)
    trust_remote_code: bool = False
