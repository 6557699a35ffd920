"""Writes the starter files of `tsbatch init`: a config, its questions and a profile."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tsbatch.config.templates import templates
from tsbatch.errors import InputError, did_you_mean
from tsbatch.runners.slurm.programs import is_installed
from tsbatch.runners.slurm.starter_profile import starter_profile

PROFILE = "cluster.yaml"


@dataclass
class Starter:
    """This tells the user which starter files `init` wrote, and which it left alone."""

    config: Path
    profile: Path
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    """Files that were there already, and are unchanged."""
    notes: list[str] = field(default_factory=list)
    """Remarks on how the profile was filled in."""
    has_slurm: bool = False


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(templates("configs").glob("*.yaml"))}


def write_starter(folder: Path, name: str = "quickstart") -> Starter:
    """Write the shipped config `name`, its question files and a cluster profile. No file is overwritten."""
    shipped = shipped_configs()
    source = shipped.get(name.lower().removesuffix(".yaml"))
    if source is None:
        raise InputError(f"--config {name}: no such config ships with tsbatch. {did_you_mean(name, shipped)}")
    starter = Starter(folder / source.name, folder / PROFILE, has_slurm=is_installed())
    for relative in (source.name, *_question_files(source)):
        _create(folder / relative, (source.parent / relative).read_bytes(), starter)
    if starter.profile.exists():
        starter.kept.append(starter.profile)
    else:
        profile = starter_profile()
        _create(starter.profile, profile.text.encode(), starter)
        starter.notes = profile.notes
    return starter


def _question_files(config: Path) -> list[str]:
    datasets = yaml.safe_load(config.read_bytes())["datasets"]
    named = (dataset.get("path") if isinstance(dataset, dict) else dataset for dataset in datasets)
    return [name for name in named if name and (config.parent / name).is_file()]


def _create(path: Path, content: bytes, starter: Starter) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot make the folder {path.parent}: {cause}. Give another.") from error
    try:
        file = path.open("xb")
    except FileExistsError:
        starter.kept.append(path)
        return
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another folder.") from error
    try:
        with file:
            file.write(content)
    except OSError:
        path.unlink()  # or the next `init` would keep the half-written file
        raise
    starter.written.append(path)
