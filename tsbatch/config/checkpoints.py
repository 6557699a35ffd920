"""Turns a model whose `id` or `adapter` is a glob into one model for each checkpoint's folder."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice, zip_longest
from pathlib import Path, PurePath
from typing import Any

from tsbatch.config.schema import Config, ModelConfig
from tsbatch.config.section import validate
from tsbatch.config.yaml_document import Document
from tsbatch.errors import InputError

MAX_CHECKPOINTS = 1000
_WILDCARD = re.compile(r"[*?]|\[.+?\]")
_STEP_WORD = r"(?<![a-z])(?:step|checkpoint|ckpt|iter)[-_ ]?"


def with_checkpoints(document: Document, deleted: Sequence[ModelConfig] = ()) -> Document:
    """Return the document with each glob replaced by its checkpoints, in the order of their steps.

    `deleted` lists the run's finished models whose folder is gone. A glob keeps those that it would match.
    """
    config = validate(Config, document)
    models, origins = [], []
    for number, model in enumerate(config.models):
        key = _globbed_key(model)
        try:
            entries = _checkpoints(model, key, document.folder, deleted) if key else [model.as_written()]
        except InputError as error:
            raise document.error(("models", number, str(key)), str(error)) from error
        models += entries
        origins += [number] * len(entries)
    return replace(document.renumbered("models", origins), data=config.as_written() | {"models": models})


def step_and_series(name: str) -> dict[str, Any]:
    """Read the keys `step` and `series` from a name such as `grpo/global_step_20`, or none from another."""
    found = re.search(_STEP_WORD + r"([0-9]{1,12})(?![0-9a-z.])", name, re.I)
    if not found:
        return {}
    return {"step": int(found[1]), "series": f"{name[: found.start(1)]}*{name[found.end(1) :]}"}


def _globbed_key(model: ModelConfig) -> str | None:
    """Return `id` or `adapter` if that key holds a glob. A server's name for a model is never one."""
    for key in ("id", "adapter"):
        # Brackets alone make no glob, as names may hold them.
        if {"*", "?"} & set(getattr(model, key) or "") and not model.engine_class.is_remote:
            return key
    return None


def _checkpoints(
    model: ModelConfig, key: str, config_folder: Path, deleted: Sequence[ModelConfig]
) -> list[dict[str, Any]]:
    pattern = PurePath(getattr(model, key))
    if model.step is not None:
        raise InputError(f"{pattern} is a glob, so each folder's name gives its step. Remove `step`.")
    name_pattern = _name(model, pattern, pattern)
    folders = {old.label: getattr(old, key) for old in deleted if _fits(PurePath(old.label), name_pattern)}
    folders = {name: folder for name, folder in folders.items() if folder and not Path(folder).is_dir()}
    for spelling, folder in _find_folders(pattern, config_folder).items():
        folders[str(_name(model, pattern, spelling))] = str(folder)
    if not folders:
        raise InputError(
            f"no folder matches {pattern}. Correct it; a relative path starts at {config_folder}."
        )
    shared = model.as_written() | {"series": model.series or model.name or str(pattern)}
    steps = {name: _step(PurePath(name), name_pattern) for name in folders}
    names = sorted(folders, key=lambda name: (steps[name] is None, steps[name], name))
    return [shared | {key: folders[name], "name": name, "step": steps[name]} for name in names]


def _name(model: ModelConfig, pattern: PurePath, path: PurePath) -> PurePath:
    """Name a checkpoint by its path, or by the model's `name` and the parts of the path that vary."""
    return PurePath(model.name, *_varying_parts(path, pattern)) if model.name else path


def _varying_parts(path: PurePath, pattern: PurePath) -> list[str]:
    return [part for part, glob in zip(path.parts, pattern.parts, strict=True) if _WILDCARD.search(glob)]


def _fits(path: PurePath, pattern: PurePath) -> bool:
    return len(path.parts) == len(pattern.parts) and all(map(fnmatchcase, path.parts, pattern.parts))


def _step(path: PurePath, pattern: PurePath) -> int | None:
    """Find the step among the numbers that the wildcards of `pattern` matched, wholly or in part.

    Of several it is the last one after a word such as `step`, else the last that follows no letter, as
    that of `bf16` does, else the last.
    """
    text, fixed = str(path), _WILDCARD.split(str(pattern))
    wild = ["([^/]*)" if glob == "*" else "([^/])" for glob in _WILDCARD.findall(str(pattern))]
    found = re.fullmatch("".join(re.escape(a) + b for a, b in zip_longest(fixed, wild, fillvalue="")), text)
    spans = [found.span(group + 1) for group in range(len(wild))] if found else []
    # A `*` that matches nothing, as in `step_1*` for `step_1`, still touches its number.
    numbers = [
        number
        for number in re.finditer("[0-9]+", text)
        if any(start < number.end() + (start == end) and number.start() < end for start, end in spans)
    ]

    def rank(number: re.Match[str]) -> tuple[bool, bool, int]:
        before = text[: number.start()]
        return bool(re.search(_STEP_WORD + "$", before, re.I)), not before[-1:].isalpha(), number.start()

    return int(max(numbers, key=rank)[0]) if numbers else None


def _find_folders(pattern: PurePath, config_folder: Path) -> dict[PurePath, Path]:
    """Return the matching folders, each under its path as the user would have written it.

    Like any path of the config, a relative one starts at its folder, or else at the working directory.
    """
    if "**" in str(pattern):
        raise InputError(f"{pattern} has `**`, which is not searched. Write one `*` for each level.")
    fixed = next(number for number, part in enumerate(pattern.parts) if _WILDCARD.search(part))
    head, tail = Path(*pattern.parts[:fixed]), PurePath(*pattern.parts[fixed:])
    for start in (config_folder / head.expanduser(), head.expanduser()):
        found = list(islice(filter(Path.is_dir, start.glob(str(tail))), MAX_CHECKPOINTS + 1))
        if len(found) > MAX_CHECKPOINTS:
            raise InputError(f"{pattern} matches over {MAX_CHECKPOINTS:,} folders. Make it narrower.")
        # A link such as `latest` comes first, so that the folder which it points to replaces it.
        by_target = {path.resolve(): path for path in sorted(found, key=Path.is_symlink, reverse=True)}
        if by_target:
            return {head / path.relative_to(start): target for target, path in by_target.items()}
    return {}
