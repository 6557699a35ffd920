"""Holds the base of every typed section, and turns pydantic's complaints into our messages."""

import re
from pathlib import PurePath
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tsbatch.config.yaml_document import Document, Key, spelled
from tsbatch.errors import InputError, did_you_mean_key


class BadKey(ValueError):
    """One key below the section that is being validated is wrong."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel):
    """A section is a typed mapping of the config or the profile, which refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    usually_meant: ClassVar[dict[str, str]] = {}
    """For unknown keys whose nearest spelling would mislead."""

    @classmethod
    def from_short_form(cls, value: Any) -> Any:
        """Return the mapping for a section that was written as a single value."""
        return {} if value is None else value

    @classmethod
    def hint_for(cls, unknown: str) -> str:
        return did_you_mean_key(cls.usually_meant.get(unknown, unknown), cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            data = cls.from_short_form(data)
        if not isinstance(data, dict):
            return data
        known: dict[str, Any] = {}
        for key, value in data.items():
            name = spelled(key)
            if name not in cls.model_fields:
                raise BadKey((key,), f"unknown key '{key}'. {cls.hint_for(name)}")
            if name in known:
                raise BadKey((key,), f"'{name}' is set twice. Keep one.")
            if isinstance(value, bool) and not re.search(
                "bool|False", str(cls.model_fields[name].annotation)
            ):
                raise BadKey((key,), f"{name} cannot be true or false. Give a value; quote it if it is text.")
            known[name] = str(value) if isinstance(value, PurePath) else value
        return known

    def as_written(self) -> dict[str, Any]:
        """Return plain data that validates to an equal section."""
        return self.model_dump(mode="json", exclude_unset=True)


S = TypeVar("S", bound=Section)


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def validate(section: type[S], document: Document) -> S:
    """Build a section from a document. Raises InputError for the first thing that is wrong."""
    try:
        return section.model_validate(document.data)
    except ValidationError as failure:
        raise _explain(failure.errors()[0], document) from None


def _explain(error: Any, document: Document) -> InputError:
    key: Key = tuple(error["loc"])
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, BadKey):
        return document.error(key + cause.key, str(cause))
    if cause is not None:
        return document.error(key, f"{dotted(key)}: {cause}" if key else str(cause))
    if error["type"] == "missing":
        return document.error(key, f"'{dotted(key)}' is missing. Add it; `tsbatch init` writes an example.")
    wanted = error["msg"].removeprefix("Input ").split(" or instance of")[0].split(", unable")[0]
    if error["type"] == "too_short":
        wanted = "should not be empty"
    advice = "Put it in quotes." if error["type"] == "string_type" and error["input"] else "Change it."
    return document.error(key, f"{dotted(key)} is {repr(error['input'])[:80]}, but {wanted}. {advice}")
