"""Changes several files of a run as one, so that a full disk or a kill leaves all or none.

The new files are written under a hidden folder. Renaming that folder commits them, and whoever opens the run
next moves into place any that a kill has left there.
"""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tsbatch.errors import InputError
from tsbatch.store.files import DiskFull, publish, remove_abandoned, rename, sync, temporary, writing_in
from tsbatch.store.lock import locked

PENDING = ".committed-change"
MANIFEST = "run.yaml"
_OUTDATED = ".outdated.json"
_RESULTS_LOCK = "results"


@contextmanager
def changing(root: Path) -> Iterator[Path]:
    """Give a folder that stands in for `root`. What is written there replaces the run's files together.

    The caller must hold the run's lock.
    """
    finish_change(root)
    draft = root / ".change"
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with writing_in(root):
            draft.mkdir(parents=True)
            yield draft
            for name in _files_in(draft):  # now, as a new folder needs room too
                (root / name).parent.mkdir(parents=True, exist_ok=True)
            publish(draft, root / PENDING)
    except DiskFull as error:
        raise DiskFull(
            f"{root}: the disk or its quota is full, so nothing was changed. Free some space, and run the "
            "same command again."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_change(root)


def finish_change(root: Path) -> None:
    """Move a committed change into place, the manifest last. Several processes may do so at once."""
    pending = root / PENDING
    if (pending / MANIFEST).exists():
        with writing_in(root):
            for name in sorted(_files_in(pending), key=lambda name: name == Path(MANIFEST)):
                with suppress(FileNotFoundError):
                    rename(pending / name, root / name)
    for folder, _, _ in os.walk(pending, topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


@contextmanager
def undoable(root: Path, names: Sequence[str]) -> Iterator[Callable[[], None]]:
    """Give a function that puts the manifest, and these files and folders of a run, back as they are now.

    The caller must hold the run's lock.
    """

    def present() -> set[Path]:
        paths = [Path(name, file) for name in names for file in _files_in(root / name)]
        return {*paths, *(Path(name) for name in (MANIFEST, *names) if (root / name).is_file())}

    def undo() -> None:
        now = present()
        for name in earlier & now:
            if (copies / name).samefile(root / name):  # renaming one link onto the other would do nothing
                (copies / name).unlink()
        if Path(MANIFEST) in earlier:
            with changing(root) as draft:
                _move_files(copies, draft)
        for name in sorted(now - earlier, key=lambda name: name != Path(MANIFEST)):
            _remove(root, name)

    with temporary(root) as copies:
        for name in (earlier := present()):
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (copies / name).hardlink_to(root / name)  # a run's files are replaced, never written over
            except OSError:
                shutil.copy(root / name, copies / name)
        yield undo


@contextmanager
def changing_results(root: Path) -> Iterator[tuple[Path, set[str]]]:
    """Give a folder for new files of results/, and a set for the names of old ones to delete.

    People read results/ without opening the run. So it is hidden while its files move, and never shows some
    new files beside some old ones. Files that the user has put there stay.
    """
    results, pending, _ = _places_of_results(root)
    outdated: set[str] = set()
    with temporary(results.parent) as draft:
        draft.mkdir()
        yield draft, outdated
        (draft / _OUTDATED).write_text(json.dumps(sorted(outdated)))
        with locked(root, _RESULTS_LOCK):
            _move_results(root)
            for name in _files_in(draft):  # now, as nothing must fail once results/ is hidden
                _make_room(results / name)
            sync(draft / _OUTDATED)
            publish(draft, pending)
            _move_results(root)
    remove_abandoned(results.parent)


def finish_results(root: Path) -> None:
    """Finish a change of results/ that a kill broke off, if this user may."""
    if any(path.exists() for path in _places_of_results(root)[1:]):
        with suppress(PermissionError), locked(root, _RESULTS_LOCK):
            _move_results(root)


def _places_of_results(root: Path) -> tuple[Path, Path, Path]:
    """Return results/, a committed change of it, and its name while that change moves in."""
    results = (root / "results").resolve()
    return (
        results,
        results.with_name(f".{results.name}-change"),
        results.with_name(f".{results.name}-changing"),
    )


def _make_room(path: Path) -> None:
    """Make a file's folder, and raise unless the file can then be put there."""
    with writing_in(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path.parent, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a file of the results has that name. Move it away.")


def _move_results(root: Path) -> None:
    results, pending, hidden = _places_of_results(root)
    if (pending / _OUTDATED).exists():
        if results.exists() and not hidden.exists():
            rename(results, hidden)
        for name in json.loads((pending / _OUTDATED).read_text()):
            _remove(hidden, Path(name))
        _move_files(pending, hidden, but=_OUTDATED)
    shutil.rmtree(pending, ignore_errors=True)
    if hidden.exists():
        _move_files(results, hidden)  # another command may have written a file meanwhile
        rename(hidden, results)


def _move_files(source: Path, target: Path, but: str = "") -> None:
    for name in _files_in(source):
        if name != Path(but):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).replace(target / name)


def _remove(root: Path, name: Path) -> None:
    """Delete a file below `root`, and the folders that this leaves empty."""
    if (root / name).resolve().is_relative_to(root.resolve()):
        (root / name).unlink(missing_ok=True)
        with suppress(OSError):  # the first folder that is not empty
            for parent in name.parents[:-1]:
                (root / parent).rmdir()


def _files_in(folder: Path) -> list[Path]:
    return [Path(parent, name).relative_to(folder) for parent, _, names in os.walk(folder) for name in names]
