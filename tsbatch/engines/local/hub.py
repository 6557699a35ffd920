"""Find a model's files, in a folder or the hub's cache, and hold a run to their revisions."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from tsbatch.engines.base import ModelSpec, Pin
from tsbatch.engines.local import checkpoint
from tsbatch.engines.local.context import Context, read_context
from tsbatch.errors import InputError, first_line

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
COMMIT = re.compile(r"[0-9a-f]{40}")


def pin(spec: ModelSpec, download: bool = True) -> Pin:
    if spec.loaded:
        return Pin(context_length=read_context(settings_of(spec)[0]).length)
    revisions, length = {}, None
    for role in _sources(spec):
        found = _find(spec, role, download)
        if found:
            folder, revisions[role] = found
            if role == "model":
                length = context_of(spec, folder).length
    if spec.pin:
        return Pin({**spec.pin.revisions, **revisions}, spec.pin.context_length or length)
    return Pin(revisions, length)


def context_of(spec: ModelSpec, folder: Path) -> Context:
    """Return the limits of the model in `folder`, or raise InputError if the spec asks for more."""
    overrides = spec.engine_args.get("hf_overrides")
    config = checkpoint.read_json(folder / "config.json")
    context = read_context(config, overrides if isinstance(overrides, dict) else None)
    if context.stretched and (spec.context_length or 0) > context.stretched:
        raise InputError(
            f"context_length of {spec.id} is {spec.context_length}, but its YaRN settings reach only "
            f"{context.stretched} tokens. Lower it, or raise the `factor`."
        )
    return context


def settings_of(spec: ModelSpec) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the model's config and its generation settings, from memory or from its folder."""
    if not spec.loaded:
        folder, read = folder_of(spec, "model"), checkpoint.read_json
        return read(folder / "config.json"), read(folder / "generation_config.json")
    generation = getattr(spec.loaded.model, "generation_config", None)
    return spec.loaded.model.config.to_dict(), generation.to_dict() if generation else {}


def folder_of(spec: ModelSpec, role: str) -> Path:
    """Return where the `model`, `tokenizer` or `adapter` lies, at the pinned revision if there is one."""
    if role == "tokenizer" and not spec.tokenizer:
        folder = folder_of(spec, "model")
        if missing := checkpoint.lacks(folder, role):
            raise InputError(f"The model {spec.id} lacks {missing}. Name its base model under `tokenizer:`.")
        return folder
    found = _find(spec, role, download=False) or _find(spec, role, download=True)
    assert found
    return found[0]


def _sources(spec: ModelSpec) -> dict[str, str]:
    named = {"model": spec.id, "tokenizer": spec.tokenizer, "adapter": spec.adapter}
    return {role: source for role, source in named.items() if source}


def _find(spec: ModelSpec, role: str, download: bool) -> tuple[Path, str] | None:
    source = _sources(spec)[role]
    pinned = spec.pin.revisions.get(role) if spec.pin else None
    if Path(source).is_absolute():
        return Path(source), _checked_fingerprint(Path(source), role, pinned)
    if not HUB_ID.fullmatch(source) or ".." in source or "--" in source:
        raise InputError(f"The {role} '{source}' is neither a folder nor a hub id such as Qwen/Qwen3-4B.")
    asked = spec.revision if source == spec.id else None
    revision = pinned or asked or "main"
    folder = _cached(source, revision, role)
    if download and not (folder and pinned):
        folder = _download(source, revision, role, fallback=folder)
    return (folder, folder.name) if folder else None


def _checked_fingerprint(folder: Path, role: str, pinned: str | None) -> str:
    if not folder.is_dir():
        raise InputError(f"The {role} {folder} is not a folder. Give the folder that holds its files.")
    _require_whole(folder, str(folder), role)
    found = checkpoint.fingerprint(folder, role)
    if pinned and found != pinned:
        raise InputError(
            f"The files of the {role} in {folder} have changed since the run was launched, so new samples "
            "cannot be pooled with the old. Put the old files back, or give the model a new `name:`."
        )
    return found


def _require_whole(folder: Path, source: str, role: str) -> None:
    missing = checkpoint.lacks(folder, role)
    if missing and role == "model" and (folder / "adapter_config.json").exists():
        raise InputError(f"{source} is a LoRA adapter. Put it under `adapter:`, and its base model in `id:`.")
    if missing:
        raise InputError(f"The {role} {source} lacks {missing}. Give one in the Hugging Face format.")


def _cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _cached(repository: str, revision: str, role: str) -> Path | None:
    """Return the snapshot, if it is whole.

    We read the documented layout, as the hub's client is slow to import.
    """
    home = _cache() / f"models--{repository.replace('/', '--')}"
    reference = home / "refs" / revision
    commit = reference.read_text().strip() if os.path.isfile(reference) else revision  # noqa: PTH113
    folder = home / "snapshots" / commit
    whole = COMMIT.fullmatch(commit) and os.path.isdir(folder) and not checkpoint.lacks(folder, role)  # noqa: PTH112
    return folder if whole else None


def _download(repository: str, revision: str, role: str, fallback: Path | None) -> Path:
    from huggingface_hub import HfApi, errors, snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    name = f"{role} {repository}"
    try:
        info = HfApi().model_info(repository, revision=revision, timeout=20)
        files = checkpoint.needed_files((file.rfilename for file in info.siblings or ()), role)
        if fallback and fallback.name == info.sha:
            if all((fallback / file).exists() for file in files):
                return fallback
            fallback = None  # without generation_config.json, say, traces would run past their end
        if not files:
            raise InputError(
                f"The {name} has no files in the Hugging Face format. Choose another repository."
            )
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=files))
        if further := checkpoint.indexed_files(folder, role) - set(files):
            snapshot_download(repository, revision=folder.name, allow_patterns=sorted(further))
    except InputError:
        raise
    except errors.RevisionNotFoundError as error:
        raise InputError(f"The {name} has no revision '{revision}'. Give a branch, tag or commit.") from error
    except Exception as error:  # which errors a lost connection raises depends on the client's version
        if fallback:
            return fallback
        raise InputError(_explain(error, name, repository, revision)) from error
    _require_whole(folder, repository, role)
    return folder


def _explain(error: Exception, name: str, repository: str, revision: str) -> str:
    from huggingface_hub import constants, errors

    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"The {name} is gated. Accept its terms at https://huggingface.co/{repository}, then {log_in}."
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return (
            f"The {name} is not a folder, and the hub does not offer it. "
            f"Check the spelling; if it is private, {log_in}."
        )
    absent = f"The {name} (revision {revision}) is not in the cache {_cache()}"
    if constants.HF_HUB_OFFLINE:
        return (
            f"{absent}, and HF_HUB_OFFLINE is set. Launch where there is a network, with HF_HOME on a file "
            "system that the compute nodes see too."
        )
    cause = first_line(error)
    return f"{absent}, and fetching it failed: {cause}. Check the network and the disk space, then try again."
