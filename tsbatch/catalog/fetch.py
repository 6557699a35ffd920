"""Fetches a pinned file once, into the Hugging Face cache, and checks its hash at every use."""

import hashlib
import os
import secrets
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tsbatch.catalog.datasets import PinnedFile
from tsbatch.errors import first_line

_GITHUB = "https://raw.githubusercontent.com"
_OFFLINE = "it is not in the cache, and HF_HUB_OFFLINE is set"


class FetchError(Exception):
    """A file could not be fetched. The message is a clause that says why."""


def url_of(file: PinnedFile) -> str:
    if file.host == "github":
        endpoint = os.environ.get("TSBATCH_GITHUB_ENDPOINT", _GITHUB).rstrip("/")
        return f"{endpoint}/{file.repository}/{file.revision}/{file.file}"
    from huggingface_hub import hf_hub_url

    return hf_hub_url(file.repository, file.file, repo_type="dataset", revision=file.revision)


def fetch(file: PinnedFile) -> Path:
    from huggingface_hub import constants

    cached = _cached(file)
    if cached is not None and (file.sha256 is None or _sha256(cached) == file.sha256):
        return cached
    if constants.HF_HUB_OFFLINE:
        raise FetchError(
            f"the cached copy {cached} is damaged, and HF_HUB_OFFLINE is set" if cached else _OFFLINE
        )
    path = _download_from_github(file) if file.host == "github" else _download_from_hub(file, bool(cached))
    if file.sha256 and (found := _sha256(path)) != file.sha256:
        raise FetchError(f"its SHA-256 is {found}, not {file.sha256}")
    return path


def explained(error: Exception, repository: str) -> str:
    """Say, in a clause, why the hub did not give a data set."""
    from huggingface_hub import constants, errors

    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Accept its terms at {constants.ENDPOINT}/datasets/{repository}, then {log_in}"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the hub does not offer it ({status}). Check the name; if it is private or gated, {log_in}"
    return first_line(error.__cause__ or error)


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _cached(file: PinnedFile) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if file.host == "github":
        return path if (path := _github_path(file)).is_file() else None
    found = try_to_load_from_cache(file.repository, file.file, revision=file.revision, repo_type="dataset")
    return Path(found) if isinstance(found, str) else None


def _github_path(file: PinnedFile) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "tsbatch", file.repository, file.revision, file.file)


def _download_from_hub(file: PinnedFile, again: bool) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download

    try:
        # One try first: on a node with no network the download would retry, loudly, for half a minute.
        get_hf_file_metadata(url_of(file))
        path = hf_hub_download(
            file.repository, file.file, repo_type="dataset", revision=file.revision, force_download=again
        )
    except Exception as error:  # The library's errors, and those of its HTTP client, share no base.
        raise FetchError(explained(error, file.repository)) from error
    return Path(path)


def _download_from_github(file: PinnedFile) -> Path:
    path = _github_path(file)
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with urlopen(url_of(file), timeout=15) as reply, temporary.open("xb") as copy:
                shutil.copyfileobj(reply, copy)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, HTTPException, ValueError) as error:
        raise FetchError(str(error)) from error
    return path
