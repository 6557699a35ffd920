"""Pins a model's weights, and lets a model that has all its traces do without them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tsbatch.config.pairs import Pair, model_spec, pairs_of
from tsbatch.config.schema import Config, ModelConfig
from tsbatch.engines import Pin
from tsbatch.engines.local.checkpoint import lacks
from tsbatch.errors import InputError
from tsbatch.state.launched import Launched
from tsbatch.store.manifest import ModelRecord
from tsbatch.store.run import Run

_ROLES = {"id": "model", "tokenizer": "tokenizer", "adapter": "adapter"}


def pin_weights(model: ModelConfig, old: ModelRecord | None, is_finished: bool, download: bool) -> Pin | None:
    """Pin a model, or return None if it `is_finished` and its files have been deleted.

    `old` is its record, if it has samples. Files that are there must still be the ones that were sampled.
    """
    if old and (deleted := _deleted_folders(model)):
        if is_finished:
            return None
        raise InputError(
            f"{next(iter(deleted.values()))} is gone, and {model.label} has traces left to draw. Put the "
            "folder back, ask of this model only what it has, or take it out of the config."
        )
    try:
        spec = model_spec(model, old.pin if old else None)
        return model.engine_class.pin(spec, download and not is_finished)
    except InputError:
        if is_finished and any(lacks(Path(folder), _ROLES[key]) for key, folder in _folders(model).items()):
            return None
        raise


def with_deleted_folders(config: Config, before: Config) -> Config:
    """Let a relative path go on meaning the folder that it did, where that has been deleted since.

    It would otherwise be taken for the id of a model on the hub.
    """
    earlier, models = {model.label: model for model in before.models}, []
    for model in config.models:
        gone = {
            key: folder
            for key, folder in _deleted_folders(earlier.get(model.label, model)).items()
            if (written := getattr(model, key)) and not Path(written).is_absolute()
            # A link, such as `latest`, has another name than its folder, but then the model is named by it.
            if Path(written).name == Path(folder).name or written == model.label
        }
        models.append(model.model_copy(update=gone))
    return config.model_copy(update={"models": models})


def finished_without_folder(path: Path) -> list[ModelConfig]:
    """List the models of the run at `path` that have all their traces, and whose folder has been deleted."""
    if not Run.exists(path):
        return []
    run = Run.open(path)
    return [model for model in run.config.models if is_finished_and_deleted(run, model)]


def is_finished_and_deleted(run: Run, model: ModelConfig) -> bool:
    """Say whether a model's folder is gone, and every cell of it has been drawn to its stop.

    Other verdicts may since have moved some stops. It then stays in the results, which are partial.
    """
    pairs = (pair for pair in run.pairs if pair.model is model)
    return bool(_deleted_folders(model)) and all(Launched(run, pair).lacks_only_top_ups for pair in pairs)


def without_growing_the_deleted(config: Config, before: Config) -> Config:
    """Ask of a deleted checkpoint only the data sets, arms, samples and `max_tokens` that it has.

    It came from a glob, so the user cannot give it settings of its own when the others grow.
    """
    earlier, now, models = pairs_of(before), pairs_of(config), []
    for model in config.models:
        if model.series and _deleted_folders(model):
            held, wanted = (
                {pair.dataset.label: pair for pair in pairs if pair.model.label == model.label}
                for pairs in (earlier, now)
            )
            models.append(model.model_copy(update=_held_back(held, wanted)))
        else:
            models.append(model)
    return config.model_copy(update={"models": models})


def _held_back(held: Mapping[str, Pair], wanted: Mapping[str, Pair]) -> dict[str, Any]:
    """Return the keys that keep a model to what it holds. Both mappings give its pairs by data set."""
    keys: dict[str, Any] = {}
    if not (datasets := [name for name in wanted if name in held]):
        return keys
    has, asked = held[datasets[0]].counts, wanted[datasets[0]].counts
    counts = {arm: min(count, has[arm]) for arm, count in asked.items() if arm in has}
    if counts and (counts != asked or len(datasets) < len(wanted)):
        keys |= {"datasets": datasets, "temperatures": list(counts), "samples": counts}
    limits = {held[name].settings.max_tokens for name in datasets}
    if len(limits) == 1 and limits != {wanted[name].settings.max_tokens for name in datasets}:
        keys["max_tokens"] = limits.pop()  # a model has one limit for all its data sets
    return keys


def _folders(model: ModelConfig) -> dict[str, str]:
    """Return the model's local folders, by config key. A server's name for a model is never one."""
    paths = {key: getattr(model, key) or "" for key in _ROLES if not model.engine_class.is_remote}
    return {key: path for key, path in paths.items() if Path(path).is_absolute()}


def _deleted_folders(model: ModelConfig) -> dict[str, str]:
    return {key: folder for key, folder in _folders(model).items() if not Path(folder).exists()}
