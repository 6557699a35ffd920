"""Check a model's `engine_args` against an engine's typed options."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

from tsbatch.engines.base import FURTHER_KEYS, ModelSpec
from tsbatch.errors import InputError, did_you_mean_key

Options = TypeVar("Options", bound=BaseModel)
MOST_GUESSES = 16


def _guesses(value: object) -> object:
    if value != "auto" and not (type(value) is int and 0 <= value <= MOST_GUESSES):
        raise ValueError(f"write `auto`, or a whole number from 0 to {MOST_GUESSES}")
    return value


Guesses = Annotated[int | Literal["auto"], BeforeValidator(_guesses)]
"""How many tokens of a trace are guessed in a step."""


def read_options(kind: type[Options], spec: ModelSpec, engine: str) -> Options:
    for key in spec.engine_args:
        if key not in kind.model_fields:
            is_sampling_key = key in FURTHER_KEYS
            hint = "Set it beside `id`." if is_sampling_key else did_you_mean_key(str(key), kind.model_fields)
            raise InputError(f"engine_args of {spec.id}: the {engine} engine has no option '{key}'. {hint}")
    try:
        return kind(**spec.engine_args)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"engine_args.{problem['loc'][0]} of {spec.id}: {cause}.") from None
