"""Keep what vLLM compiles, so that a run's thousands of array tasks need not each do it again.

An engine compiles into a folder of its own on the node's disk, as vLLM's cache cannot be shared while it is
written. The folder starts as a copy of an archive that an earlier engine published, on any node.
"""

import fcntl
import hashlib
import itertools
import json
import logging
import os
import shutil
import socket
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

ARCHIVES_KEPT = 16
_SUBFOLDERS = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "torchinductor"}
_HOLD_PATHS = ("__grp__*.json", "vllm_compile_cache.py")
"""These index files name others by their absolute paths."""
_OF_ANY_MODEL = ("lock", "modelinfos")


@cache
def _users_settings() -> dict[str, str]:
    """Return the environment as it was before the first engine of this process changed it."""
    return dict(os.environ)


def shared_folder() -> Path:
    """Return where the archives lie: inside the folder that vLLM would use without us."""
    settings = _users_settings()
    default = Path(settings.get("XDG_CACHE_HOME") or "~/.cache", "vllm")
    return Path(settings.get("VLLM_CACHE_ROOT") or default).expanduser() / "tsbatch"


class CompileCache:
    """A compile cache is one engine's own folder, with what engines of the same `identity` have compiled."""

    def __init__(self, identity: Any, archives: Path) -> None:
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()
        self._archive = archives / f"{digest[:32]}.zip"
        self.folder, self._lock = _claim_folder()
        self._stamp = self.folder / f"holds-{self._archive.stem}"
        if not self._stamp.exists():
            self._restore()
        self._size_at_start = self._size()

    def use(self) -> None:
        """Point vLLM at the folder, and Triton and Inductor too unless the user has chosen for them."""
        chosen = _users_settings()
        os.environ["VLLM_CACHE_ROOT"] = str(self.folder)
        for variable, name in _SUBFOLDERS.items():
            os.environ[variable] = chosen.get(variable) or str(self.folder / name)

    def publish(self) -> None:
        """Once the engine has started, make an archive of the folder if it has gained much."""
        self._stamp.touch()
        if self._archive.exists() and self._size() <= 1.1 * self._size_at_start:
            return
        partial = self._archive.with_name(f".{socket.gethostname()}-{os.getpid()}.tmp")
        try:
            partial.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            options: dict[str, Any] = {"compresslevel": 1, "strict_timestamps": False}
            with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, **options) as archive:
                archive.comment = os.fsencode(self.folder)
                for file in self._files():
                    with suppress(FileNotFoundError):
                        archive.write(file, file.relative_to(self.folder))
            partial.replace(self._archive)
            by_last_use = sorted(self._archive.parent.glob("*.zip"), key=os.path.getmtime, reverse=True)
            for old in by_last_use[ARCHIVES_KEPT:]:
                old.unlink(missing_ok=True)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            logging.getLogger(__name__).warning(
                "Cannot keep vLLM's compiled code in %s (%s), so other nodes will compile it again. "
                "Set VLLM_CACHE_ROOT to a folder that the compute nodes can write to.",
                self._archive.parent,
                error.strerror,
            )

    def discard(self) -> None:
        """After a failed start, make sure that the next one does not fail for something in the cache."""
        for file in (self._stamp, self._archive):
            with suppress(OSError):
                file.unlink()

    def release(self) -> None:
        self._lock.close()

    def _restore(self) -> None:
        self._empty()
        try:
            with zipfile.ZipFile(self._archive) as archive:
                archive.extractall(self.folder)
                origin = archive.comment
            for pattern in _HOLD_PATHS:
                for file in self.folder.rglob(pattern):
                    file.write_bytes(file.read_bytes().replace(origin, os.fsencode(self.folder)))
        except Exception:  # there is none, or it is damaged, which zipfile reports in many ways
            self._empty()
            self.discard()
        with suppress(OSError):
            os.utime(self._archive)

    def _empty(self) -> None:
        for entry in self.folder.iterdir():
            if entry.name in _OF_ANY_MODEL:
                continue
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()

    def _files(self) -> list[Path]:
        """List the files in subfolders. Those at the top are ours, or describe this node's GPUs."""
        return [path for path in self.folder.glob("*/**/*") if path.is_file()]

    def _size(self) -> int:
        size = 0
        for file in self._files():
            with suppress(FileNotFoundError):  # a compiler may still be at work
                size += file.stat().st_size
        return size


def _claim_folder() -> tuple[Path, IO[str]]:
    """Claim a folder that no other living engine uses, and that a later one on this node finds warm."""
    home = Path(tempfile.gettempdir(), f"tsbatch-vllm-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    if home.lstat().st_uid != os.getuid():  # compiled code must not come from another user
        home = Path(tempfile.mkdtemp(prefix="tsbatch-vllm-"))
    for slot in itertools.count():
        folder = home / f"{socket.gethostname()}-{slot}"
        folder.mkdir(exist_ok=True)
        lock = (folder / "lock").open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            continue
        except OSError:  # a file system without locks
            folder = Path(tempfile.mkdtemp(prefix="tsbatch-vllm-"))
        break
    return folder, lock
