"""Brings settings that can be written in several ways to one form."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from tsbatch.arms import in_order, label_of, temperature_of
from tsbatch.config.yaml_document import spelled

MAX_SAMPLES = 1_000_000
MAX_ARMS = 201

_ARM_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
_RESERVED = ("mixed", "default", "nan", "inf", "infinity", "true", "false", "none")


def checked_temperature(value: float) -> float:
    # vLLM turns anything between 0 and 0.01 into 0.01 without a word, and refuses more than 2.
    if value != 0 and not 0.01 <= value <= 2:
        raise ValueError(f"{value:g} is not a temperature that can be sampled. Use 0, or 0.01 to 2.")
    return value


def is_arm_name(text: str) -> bool:
    return bool(_ARM_NAME.fullmatch(text)) and text.lower() not in _RESERVED


def arm_label(value: Any) -> str:
    """Return the label of a temperature or of an arm's name."""
    text = str(value).strip()
    if is_arm_name(text):
        return text
    try:
        return label_of(checked_temperature(float(text)))
    except ValueError as error:
        if "temperature" in str(error):
            raise
        raise ValueError(f"'{text}' is neither a temperature, such as 0.6, nor an arm's name.") from None


def arm_labels(value: Any) -> list[str]:
    """Return the labels of arms given as a list, one value, `0.4,0.5` or `{start, stop, step}`."""
    if isinstance(value, dict):
        value = _grid({spelled(key): number for key, number in value.items()})
    elif not isinstance(value, list | tuple):
        value = str(value).split(",")
    labels = [arm_label(item) for item in value]
    if not 0 < len(labels) <= MAX_ARMS:
        raise ValueError(f"there are {len(labels)}. Give from 1 to {MAX_ARMS}.")
    for label in labels:
        if labels.count(label) > 1:
            raise ValueError(f"{label} is listed twice. Keep one, and write decimals with a point.")
    return in_order(labels)


def _grid(bounds: dict[str, Any]) -> list[float]:
    if set(bounds) != {"start", "stop", "step"} or not all(type(v) in (int, float) for v in bounds.values()):
        raise ValueError("write a list, or three numbers as {start: 0.0, stop: 1.2, step: 0.1}.")
    start, stop = checked_temperature(bounds["start"]), checked_temperature(bounds["stop"])
    if bounds["step"] < 0.001 or stop < start:
        raise ValueError("the range is empty or endless. Make step at least 0.001, and stop at least start.")
    return [start + i * bounds["step"] for i in range(math.floor((stop - start) / bounds["step"] + 1e-9) + 1)]


def _whole_number(value: Any, most: int, alternative: str) -> int:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if type(value) not in (int, float) or not 1 <= value <= most or value != int(value):
        raise ValueError(f"{value!r} is not a whole number from 1 to {most:,}. Give one, or {alternative}.")
    return int(value)


def _sample_counts(value: Any) -> dict[str, int]:
    counts = {}
    for arm, count in (value if isinstance(value, dict) else {"default": value}).items():
        label = "default" if spelled(arm) == "default" else arm_label(arm)
        counts[label] = _whole_number(count, MAX_SAMPLES, "counts such as {default: 64, 0.7: 256}")
        if temperature_of(label) == 0 and count != 1:
            raise ValueError("temperature 0 always gives the same trace, so it gets one. Remove its count.")
    return counts


def _token_limit(value: Any) -> int | str:
    return "auto" if spelled(value) == "auto" else _whole_number(value, 10_000_000, "`auto`")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _tag_pair(tags: list[str]) -> list[str]:
    if len(tags) != 2 or tags[0] in tags[1] or tags[1] in tags[0]:
        raise ValueError("give two texts, of which neither holds the other, as in ['<think>', '</think>'].")
    return tags


def _name(value: str) -> str:
    if not value.strip() or len(value) > 300 or not value.isprintable():
        raise ValueError("a name needs 1 to 300 printable characters. Change it.")
    return value.strip()


Temperature = Annotated[float, AfterValidator(checked_temperature)]
ArmLabel = Annotated[str, BeforeValidator(arm_label)]
ArmLabels = Annotated[list[str], BeforeValidator(arm_labels)]
SampleCounts = Annotated[dict[str, int], BeforeValidator(_sample_counts)]
TokenLimit = Annotated[int | str, BeforeValidator(_token_limit)]
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_listed)]
TagPair = Annotated[Texts, AfterValidator(_tag_pair)]
Name = Annotated[str, AfterValidator(_name)]
Positive = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]
TopK = Annotated[int, Field(ge=-1)]
MinP = Annotated[float, Field(ge=0, le=1)]
Listed = BeforeValidator(_listed)
Lowered = BeforeValidator(
    lambda value: value.lower() if isinstance(value, str) and ":" not in value else value
)
