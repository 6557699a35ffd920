"""Reads the run.yaml of an earlier format as today's, and keeps what such a run must go on with.

Sample files, verdict files and questions are written once, so their readers allow for the fields that
format 1 lacks.
"""

from collections.abc import Container
from pathlib import PurePath
from typing import Any

from tsbatch.config.schema import Config
from tsbatch.config.servers import Judge
from tsbatch.store.manifest import Manifest

UNSET = dict.fromkeys(
    ("presence_penalty", "repetition_penalty", "thinking_budget", "budget_ending", "prefill")
)
"""Formats 1 and 2 record none of these settings, and drew their traces without them."""


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Bring the content of a run.yaml up to the current format, in place."""
    for upgrade in (_from_format_1, _from_format_2)[content["format"] - 1 :]:
        upgrade(content)
    return content


def _from_format_1(content: dict[str, Any]) -> None:
    config = content["config"]
    for dataset in config["datasets"]:
        if not dataset.get("name") and (name := _former_name(dataset.get("path"), content["datasets"])):
            dataset["name"] = name
    # The run keeps the rule that it voted by, so that its tables stay and it lacks no rounds.
    config["voting"] = (config.get("voting") or {}) | {"rounds_floor": 1}
    for model in content["models"].values():
        for settings in model.get("recipes", {}).values():
            settings.setdefault("chat_template_kwargs", {})


def _from_format_2(content: dict[str, Any]) -> None:
    config = content["config"]
    if schedules := config.pop("schedules", None):
        config["arms"] = schedules | config.get("arms", {})
    content["rounds_floor"] = (config.get("voting") or {}).pop("rounds_floor", None)
    (content.get("voting") or {}).pop("rounds_floor", None)
    content["drawings"] = content.pop("marks", {})
    for model in content["models"].values():
        model["fixed_settings"] = {name: UNSET | old for name, old in model.pop("recipes", {}).items()}


def relaunched(before: Manifest, config: Config) -> Manifest:
    """Return a copy of a manifest with a new config.

    Data sets keep the names under which the run holds them, and a run that goes on stopping by vote keeps
    its floor of rounds.
    """
    datasets = [
        dataset.model_copy(update={"name": name})
        if not dataset.name
        and (name := _former_name(dataset.path, before.datasets)) not in (None, dataset.label)
        else dataset
        for dataset in config.datasets
    ]
    floor = before.rounds_floor if before.config.early_exit == config.early_exit == "vote" else None
    changes = {"config": config.model_copy(update={"datasets": datasets}), "voting": None}
    return before.model_copy(deep=True, update=changes | {"rounds_floor": floor})


def _former_name(path: str | None, held: Container[str]) -> str | None:
    """Return the name `q.jsonl` that format 1 gave to the file `q.jsonl.xz`, if a run holds it under that."""
    file = PurePath(path or "")
    return file.stem if file.suffix in (".xz", ".bz2") and file.stem in held else None


def former_judges(judge: Judge) -> tuple[str, ...]:
    """Return the earlier default models, whose judgements still count unless the config names a model."""
    return () if "model" in judge.model_fields_set else ("gpt-5",)
