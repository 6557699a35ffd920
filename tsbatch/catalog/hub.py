"""Finds the files of any data set on the Hugging Face hub, and pins them to one commit.

It follows the hub's own layout: the `configs` of the data set's card, or else the names of its files.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tsbatch.catalog.datasets import HubName, HubPin, PinnedFile
from tsbatch.catalog.fetch import FetchError, explained, fetch
from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats import read_rows
from tsbatch.formats.findings import doubt
from tsbatch.formats.read import json_lines, stand_in_file
from tsbatch.formats.write import COMPRESSIONS
from tsbatch.text import listed

_FORMATS = ("parquet", "arrow", "jsonl", "json", "csv", "tsv", "xlsx")
"""A data set may hold one split in several formats. The first of these is taken."""
_DATA_FILE = re.compile(rf"\.({'|'.join(_FORMATS)})(?:{'|'.join(map(re.escape, COMPRESSIONS))})?$")
_NOT_DATA = re.compile(r"(^|/)(\.|(dataset_infos?|dataset_dict|state|config|croissant)\.json$)")
_SPLIT_WORDS = {
    "test": "test|testing|eval|evaluation",
    "validation": "validation|valid|val|dev",
    "train": "train|training",
}
# A split that is too large gets the prefix `partial-`, and one of over 10,000 files is cut into parts.
_CONVERTED = re.compile(r"(?P<subset>[^/]+)/(?:partial-)?(?P<split>[^/]+?)(?:-part\d+)?/\d{4}\.parquet")
_DEFAULT = "default"

Layout = dict[str, dict[str, list[str]]]
"""The files of each split of each subset."""


def pinned(name: HubName, held: HubPin | None = None) -> HubPin:
    """Return the pin that the run holds for this very name, or else ask the hub for one."""
    if held and held.name == name:
        return held
    if held and (held.name.repository, held.name.revision) == (name.repository, name.revision):
        return replace(_resolve(replace(name, revision=held.commit)), name=name)
    return _resolve(name)


@contextmanager
def hub_file(pin: HubPin, most_rows: int, encoding: str | None = None) -> Iterator[Path]:
    """Yield a file with the pin's rows. Of several files, it fetches only enough for `most_rows`."""
    files = (_fetched(pin.name.repository, pin.commit, file) for file in pin.files)
    if len(pin.files) == 1:
        yield next(files)
        return
    rows = islice(
        (dict(row.written) for file in files for row in read_rows(file, encoding=encoding)), most_rows
    )
    with stand_in_file(f"{pin.name.repository} ({pin.split})", json_lines(rows)) as path:
        yield path


def _fetched(repository: str, commit: str, file: str) -> Path:
    try:
        return fetch(PinnedFile("hub", repository, commit, file))
    except FetchError as error:
        raise InputError(f"Cannot fetch {file} of {repository}: {error}.") from error


def _resolve(name: HubName) -> HubPin:
    commit, files, configs = _listing(name)
    layout = _conversion_layout(files) if not configs else {}
    layout = layout or _card_layout(configs, files) or _layout_by_names(files, name)
    if not layout:
        fix = "Give its questions with `path:`."
        if any(file.endswith(".py") for file in files):
            fix = "tsbatch runs no loading script. Try `revision: refs/convert/parquet`, or give a `path:`."
        raise InputError(f"{name.repository} has no file of rows that tsbatch reads. {fix}")
    marked = [str(config.get("config_name")) for config in configs if config.get("default")]
    splits = layout[_chosen(name, "subset", list(layout), [*marked, _DEFAULT])]
    split = _chosen(name, "split", list(splits), ["test"])
    if not splits[split]:
        raise InputError(f"The split '{split}' of {name.repository} has no file of rows. Choose another.")
    if "/partial-" in splits[split][0]:
        cause = (
            "The hub has converted only the start of this split. To ask all its questions, give a `path:`."
        )
        doubt(cause, f"{name.repository}, split '{split}'")
    return HubPin(name, commit, split, _in_one_format(splits[split]))


def _listing(name: HubName) -> tuple[str, list[str], list[dict[str, Any]]]:
    """Return the data set's commit, its files, and the `configs` of its card."""
    from huggingface_hub import HfApi, constants, errors

    try:
        if constants.HF_HUB_OFFLINE:
            raise errors.OfflineModeIsEnabled("HF_HUB_OFFLINE is set")
        info = HfApi().dataset_info(name.repository, revision=name.revision, timeout=20)
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"{name.repository} has no revision '{name.revision}'. Give a branch, a tag or a commit."
        ) from error
    except Exception as error:  # The library's errors, and those of its HTTP client, share no base.
        raise InputError(
            f"Cannot look up the data set {name.repository}: {explained(error, name.repository)}. "
            "Its first launch needs the hub. Elsewhere, download it and give it with `path:`."
        ) from error
    commit, files = str(info.sha), sorted(file.rfilename for file in info.siblings or ())
    if info.card_data is not None:
        card = info.card_data.to_dict()
    else:
        card = _front_matter(_fetched(name.repository, commit, "README.md")) if "README.md" in files else {}
    configs = card.get("configs")
    return (
        commit,
        files,
        [each for each in configs if isinstance(each, dict)] if isinstance(configs, list) else [],
    )


def _front_matter(readme: Path) -> dict[str, Any]:
    import yaml
    from huggingface_hub import metadata_load

    try:
        return metadata_load(readme) or {}
    except (yaml.YAMLError, ValueError):
        return {}


def _card_layout(configs: Sequence[dict[str, Any]], files: Sequence[str]) -> Layout:
    layout: Layout = {}
    for config in configs:
        folder = f"{str(config['data_dir']).strip('/')}/" if config.get("data_dir") else ""
        given = config.get("data_files")
        if not given:
            splits = _splits_by_names([file for file in _data_files(files) if file.startswith(folder)])
        else:
            splits = {}
            for entry in given if isinstance(given, list) else [given]:
                split, paths = (
                    (entry.get("split"), entry.get("path")) if isinstance(entry, dict) else ("train", entry)
                )
                for path in paths if isinstance(paths, list) else [paths]:
                    splits.setdefault(str(split), []).extend(_matching(f"{folder}{path}", _data_files(files)))
        layout[str(config.get("config_name", _DEFAULT))] = splits
    return layout if any(found for splits in layout.values() for found in splits.values()) else {}


def _conversion_layout(files: Sequence[str]) -> Layout:
    """Read the layout of the hub's conversion to Parquet, or return none if these files are not one.

    Its folders are the names of the subset and the split, whatever words they hold. It is known by its files,
    as a config may name its branch or one of its commits.
    """
    layout: Layout = {}
    for file in _data_files(files):
        if not (found := _CONVERTED.fullmatch(file)):
            return {}
        layout.setdefault(found["subset"], {}).setdefault(found["split"], []).append(file)
    return layout


def _matching(pattern: str, files: Sequence[str]) -> list[str]:
    """Return the files that a glob matches. Only `**` crosses folders."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.findall(r"\*\*/|\*\*|\[[\w-]+\]|.", pattern.removeprefix("./"))
    regex = "".join(wildcards.get(piece, piece if len(piece) > 2 else re.escape(piece)) for piece in pieces)
    return [file for file in files if re.fullmatch(regex, file)]


def _layout_by_names(files: Sequence[str], name: HubName) -> Layout:
    """Find the layout of a data set whose card gives none. A folder is a subset, unless it names a split."""
    subsets: dict[str, list[str]] = {}
    for file in _data_files(files):
        folder = file.partition("/")[0] if "/" in file else ""
        is_subset = folder not in ("", "data") and _split_of(f"{folder}/") is None
        subsets.setdefault(folder if is_subset else _DEFAULT, []).append(file)
    layout = {subset: _splits_by_names(found) for subset, found in subsets.items()}
    # Any one file can be asked for as a subset, with or without its extension.
    alone = [file for file in _data_files(files) if name.subset in (file, _DATA_FILE.sub("", file))]
    return {str(name.subset): _splits_by_names(alone)} | layout if alone else layout


def _splits_by_names(files: Sequence[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for file in files:
        if split := _split_of(file):
            splits.setdefault(split, []).append(file)
    return splits or {"train": list(files)}


def _split_of(file: str) -> str | None:
    if (sharded := re.search(r"(?:^|/)([\w.]+)-\d{5}-of-\d{5}[^/]*$", file)) and sharded[1] != "data":
        return sharded[1]
    words = (name for name, words in _SPLIT_WORDS.items() if re.search(rf"(^|[\W_\d])({words})[\W_\d]", file))
    return next(words, None)


def _data_files(files: Sequence[str]) -> list[str]:
    return [file for file in files if _DATA_FILE.search(file) and not _NOT_DATA.search(file)]


def _in_one_format(files: Sequence[str]) -> tuple[str, ...]:
    formats = {file: found[1] for file in files if (found := _DATA_FILE.search(file))}
    best = min(formats.values(), key=_FORMATS.index)
    return tuple(file for file in formats if formats[file] == best)


def _chosen(name: HubName, key: str, offered: list[str], defaults: list[str]) -> str:
    """Return the subset or split that the config names, or else the only one, or else a default."""
    if (asked := getattr(name, key)) is not None:
        if asked not in offered:
            raise InputError(f"{name.repository} has no {key} '{asked}'. {did_you_mean(asked, offered)}")
        return asked
    if chosen := offered[0] if len(offered) == 1 else next((d for d in defaults if d in offered), None):
        return chosen
    raise InputError(
        f"{name.repository} has several {key}s: {listed(offered, 30)}. Choose one with `{key}:`."
    )
