"""Opens a run directory, and knows where each thing lies in it."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tsbatch.config.pairs import Pair, pairs_of
from tsbatch.config.schema import Config, Voting
from tsbatch.errors import InputError
from tsbatch.names import slug
from tsbatch.store.changes import MANIFEST, changing, finish_change, finish_results
from tsbatch.store.files import FORMAT, check_format, write_text, writing_in
from tsbatch.store.lock import SUBMIT_LOCK, locked
from tsbatch.store.manifest import Manifest
from tsbatch.store.upgrades import upgraded
from tsbatch.version import __version__

if TYPE_CHECKING:
    from tsbatch.analysis.voting.rule import VotingRule

_SPARE_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class Run:
    """A run is a folder with a manifest. Nothing in it refers to its own path, so it can be moved."""

    path: Path
    manifest: Manifest
    checked: set[Hashable] = field(default_factory=set, init=False, repr=False)
    """The files of questions that have been found to match the manifest, so that each is checked once."""

    @staticmethod
    def exists(path: Path) -> bool:
        """Say whether `path` is a run, after finishing any change that a kill broke off."""
        finish_change(path)
        finish_results(path)
        return (path / MANIFEST).is_file()

    @classmethod
    def open(cls, path: Path) -> "Run":
        file = path / MANIFEST
        if not cls.exists(path):
            raise InputError(f"{path} is not a run: it has no {MANIFEST}. Give the --run-dir of a launch.")
        try:
            content = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            check_format(content["format"], file)
            return cls(path.absolute(), Manifest.model_validate(upgraded(content)))
        except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{file} is damaged ({' '.join(str(error).split())[:200]}). Undo any edit, or restore "
                f"the copy in {path / 'questions' / MANIFEST}. To change settings, launch the changed config."
            ) from error

    @contextmanager
    def saving(self) -> Iterator[Path]:
        """Give a draft folder, and then save the manifest and all that was written there as one change."""
        with changing(self.path) as draft:
            yield draft
            content = {"format": FORMAT, "tsbatch": __version__, **self.manifest.as_written()}
            text = [
                "# Written by tsbatch. To change the run, edit its config and launch that again.\n",
                yaml.safe_dump(content, sort_keys=False, width=110),
            ]
            write_text(draft / "questions" / MANIFEST, text)  # a spare, as no sample is of use without it
            write_text(draft / MANIFEST, text)

    @property
    def config(self) -> Config:
        return self.manifest.config

    @property
    def voting(self) -> Voting:
        """Return the options of the last `tsbatch vote`, or else the config's."""
        return self.manifest.voting or self.config.voting

    @property
    def voting_rule(self) -> "VotingRule":
        return self.voting.rule(self.manifest.rounds_floor)

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_of(self.config)

    def folder(self, kind: str, pair: Pair) -> Path:
        """Return the pair's own folder under `samples`, `verdicts`, `scores` or `pools`."""
        return self.path.joinpath(kind, slug(pair.model.label), slug(pair.dataset.label))

    @property
    def results(self) -> Path:
        return self.path / "results"

    @property
    def jobs(self) -> Path:
        return self.path / "jobs"


def check_new_folder(path: Path) -> None:
    """Refuse a place where a new run cannot be made, or would be mixed with other things."""
    nearest = next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest} is not a folder that you can write in. Choose another --run-dir.")
    for name in ("samples", "results"):
        if (path / name).exists():
            raise InputError(
                f"{path} has a `{name}` but no {MANIFEST}. If it was a run, copy questions/{MANIFEST} up "
                "into it; if not, choose an empty --run-dir."
            )


@contextmanager
def editing(path: Path) -> Iterator[Manifest]:
    """Change a run's manifest, without losing what another command changes at the same time."""
    Run.open(path)  # before the lock makes a folder in what may not be a run
    with locked(path, SUBMIT_LOCK):
        run = Run.open(path)
        with run.saving():
            yield run.manifest


@contextmanager
def tentatively(path: Path, changes: Mapping[str, Any]) -> Iterator[Callable[[], None]]:
    """Set some fields of a run's manifest, and set them back afterwards unless told to keep them.

    It gives the function that tells it so.
    """
    # Room is held for the way back, as it may be a full disk that makes us take it.
    room, earlier = path / "jobs" / ".room", {}
    try:
        with editing(path) as manifest:
            with writing_in(room.parent):
                room.write_bytes(os.urandom(2 * (path / MANIFEST).stat().st_size + _SPARE_BYTES))
            replaced = _set_fields(manifest, changes)
        earlier = replaced
        yield earlier.clear
    finally:
        with suppress(OSError):
            room.unlink()
        if earlier:
            with editing(path) as manifest:
                _set_fields(manifest, earlier)


def _set_fields(manifest: Manifest, values: Mapping[str, Any]) -> dict[str, Any]:
    """Set fields by name, and return the values that they had."""
    earlier = {name: getattr(manifest, name) for name in values}
    for name, value in values.items():
        setattr(manifest, name, value)
    return earlier
