"""Finds and loads the scorers of a config. None of them ever sees a gold answer.

| module | job |
|---|---|
| `function` | calls a user's function |
| `model` | gives replies to a reward model, and combines the scores of their steps |
| `layouts` | knows which tokens each family of reward models reads |
| `batching` | puts those tokens into batches with little waste |
| `reward_model` | runs the weights |
"""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from tsbatch.config.schema import Config
from tsbatch.config.scorers import ScorerConfig
from tsbatch.engines import ModelSpec, Pin
from tsbatch.engines.local import checkpoint, hub
from tsbatch.errors import InputError
from tsbatch.scorers.base import Scorer
from tsbatch.scorers.function import FunctionScorer
from tsbatch.scorers.layouts import label_of, layout_of


def pin_scorers(config: Config, earlier: Mapping[str, str], fetch: bool) -> dict[str, str]:
    """Check every scorer, and return the manifest's versions of their models and functions.

    A model of the hub keeps its `earlier` commit. Changed files or code get a new version, and so new scores.
    With `fetch` it downloads what is missing, as jobs have no network.
    """
    versions = dict(earlier)
    for name, settings in config.scorers.items():
        try:
            if version := _version(settings, earlier.get(settings.source), fetch):
                versions[settings.source] = version
        except InputError as error:
            raise InputError(f"The scorer '{name}' cannot be used. {error}") from error
    return versions


def check(config: Config, fetch: bool) -> None:
    pin_scorers(config, {}, fetch)


def load_scorer(settings: ScorerConfig, version: str | None) -> Scorer:
    """Load a scorer. Raises InputError if its files or its code are no longer of that version."""
    if version and _version(settings, version, fetch=False) not in (version, None):
        raise InputError(
            f"{settings.source} has changed since its scoring began. Run `tsbatch score RUN`, which "
            "scores every trace with the new version."
        )
    if settings.function:
        return FunctionScorer(settings.function)
    from tsbatch.scorers.model import ModelScorer  # which imports torch

    return ModelScorer(hub.folder_of(_spec(settings, version), "model"), settings)


def _version(settings: ScorerConfig, earlier: str | None, fetch: bool) -> str | None:
    """Check a scorer without loading its weights. Return its version, or None if its model is not here."""
    if settings.function:
        return FunctionScorer(settings.function).version
    if (folder := Path(settings.model or "")).is_absolute():
        if earlier and not folder.exists():
            return None  # The scores stay of use when a checkpoint has been deleted.
        earlier = None
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError("A reward model needs torch and transformers. Run: pip install 'tsbatch[torch]'")
    if not (version := hub.pin(_spec(settings, earlier), fetch).revisions.get("model")):
        return None
    config = checkpoint.read_json(hub.folder_of(_spec(settings, version), "model") / "config.json")
    if layout_of(settings, config).head in ("sequence", "token"):
        label_of(settings, config)
    return version


def _spec(settings: ScorerConfig, version: str | None) -> ModelSpec:
    pin = Pin({"model": version}, None) if version else None
    return ModelSpec(settings.model or "", revision=settings.revision, pin=pin)
