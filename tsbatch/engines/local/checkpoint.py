"""Read a model's folder in the Hugging Face layout: its files and their fingerprint."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from tsbatch.errors import InputError

TOKENIZER = re.compile(
    r"(tokenizer|tekken|vocab)[^/]*\.(json|txt)|merges\.txt|[^/]*\.(model|tiktoken)|tokenizer\.model[^/]*"
)
SETTINGS = re.compile(
    r"([^/]*config|special_tokens_map|added_tokens|chat_template)\.json|chat_template\.jinja|[^/]*\.py"
)
# The first pattern that matches a file wins, as a repository often holds its weights in several formats.
WEIGHTS = {
    "model": [
        re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"),
        re.compile(r"(?!consolidated|adapter_)[^/]*\.safetensors(\.index\.json)?"),
        re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin(\.index\.json)?"),
    ],
    "adapter": [re.compile(r"adapter_model\.safetensors"), re.compile(r"adapter_model\.bin")],
    "tokenizer": [],
}
READ_WHOLE = 1 << 20
PIECES, PIECE = 256, 4096


def weight_files(names: Iterable[str], role: str) -> list[str]:
    """List one copy of the weights, with its index. `role` is `model`, `adapter` or `tokenizer`."""
    names = sorted(names)
    for pattern in WEIGHTS[role]:
        found = [name for name in names if pattern.fullmatch(name)]
        if any(not name.endswith(".json") for name in found):
            return found
    return []


def needed_files(names: Iterable[str], role: str) -> list[str]:
    """List the files that loading reads: no second format, optimizer state, ONNX export or README."""
    names = list(names)
    small = [name for name in names if TOKENIZER.fullmatch(name) or SETTINGS.fullmatch(name)]
    return sorted(small + weight_files(names, role))


def listing(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in os.scandir(folder) if entry.is_file()]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check the path and its rights.") from error


def lacks(folder: Path, role: str) -> str | None:
    """Say what `folder` would need in order to serve in this role, or None if it is whole."""
    names = listing(folder)
    if role == "tokenizer":
        return None if any(map(TOKENIZER.fullmatch, names)) else "tokenizer files, such as tokenizer.json"
    config = "config.json" if role == "model" else "adapter_config.json"
    if config not in names:
        return config
    weights = weight_files(names, role)
    if not weights:
        return "weights in the safetensors or PyTorch format"
    if any("-of-" in name for name in weights) and not any(name.endswith(".json") for name in weights):
        return "the index of its weight files"
    return min(indexed_files(folder, role) - set(names), default=None)


def indexed_files(folder: Path, role: str) -> set[str]:
    """Return the files that the index of the weights names. Some have names that no pattern foresees."""
    indexes = [name for name in weight_files(listing(folder), role) if name.endswith(".json")]
    return {file for index in indexes for file in read_json(folder / index).get("weight_map", {}).values()}


def fingerprint(folder: Path, role: str) -> str:
    """Return a digest of names, sizes and contents, which a copy keeps.

    Of a large file it reads pieces only.
    """
    digest = hashlib.sha256()
    for name in needed_files(listing(folder), role):
        if name.endswith(".py") and not name.startswith(("modeling", "configuration", "tokenization")):
            continue
        try:
            with (folder / name).open("rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                digest.update(f"{name}\0{size}\0".encode())
                if size <= READ_WHOLE or TOKENIZER.fullmatch(name):
                    digest.update(file.read())
                    continue
                for offset in _tensor_middles(file) or range(0, size, size // PIECES):
                    digest.update(os.pread(file.fileno(), PIECE, offset))
        except OSError as error:
            raise InputError(f"Cannot read {folder / name}: {error.strerror}.") from error
    return f"files-{digest.hexdigest()[:32]}"


def _tensors(file: BinaryIO) -> dict[str, int]:
    """Read a safetensors header: for each tensor, the place of its middle. Any other file has none."""
    length = int.from_bytes(file.read(8), "little")
    if not str(file.name).endswith(".safetensors") or length > 100 * READ_WHOLE:
        return {}
    try:
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        return {name: 8 + length + sum(entry["data_offsets"]) // 2 for name, entry in header.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _tensor_middles(file: BinaryIO) -> list[int]:
    """Find a place inside each tensor of a safetensors file, so that training only a few of them shows."""
    middles = sorted(_tensors(file).values())
    return middles[:: len(middles) // (4 * PIECES) + 1]


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    try:
        found = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Restore the file, or save the model again."
        ) from error
    if not isinstance(found, dict):
        raise InputError(f"{path} does not hold a JSON object. Restore the file, or save the model again.")
    return found


def tensor_names(path: Path) -> list[str]:
    """List the tensors of a safetensors file."""
    try:
        with path.open("rb") as file:
            return list(_tensors(file))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def stop_token_ids(config: dict[str, Any], generation: dict[str, Any]) -> set[int]:
    """Return the tokens that end a trace. We take nothing else from the model's generation settings."""
    for settings in (generation, config, config.get("text_config") or {}):
        found = settings.get("eos_token_id")
        if found is not None:
            return set(found) if isinstance(found, list) else {found}
    return set()
