"""These checks ask whether the disk has room for the run, and whether compute nodes see the same files."""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from tsbatch.config.profile import Profile
from tsbatch.config.schema import Config
from tsbatch.setup.doctor.finding import Finding, failed, ok, warning
from tsbatch.stages.prepare.run import UNKNOWN_CONTEXT
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.text import byte_size, counted

# Compressed, and rounded up.
TEXT_BYTES_PER_TOKEN, STORED_TOKEN_BYTES, BYTES_PER_TRACE = 1.5, 5.5, 100
_ENOUGH_TO_MEASURE = 1000
_MOUNTS = Path("/proc/self/mounts")
_ON_ONE_MACHINE = ("tmpfs", "ramfs", "overlay", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs")


def nearest_folder(path: Path) -> Path:
    """Return the folder itself, or the one in which it would be made."""
    return next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.is_dir())


def check_disk(run: Run) -> Finding:
    sizes = [_still_to_write(pair_state) for pair_state in RunState(run).pairs.values()]
    traces, likely, most = (sum(column) for column in zip(*sizes, strict=True))
    folder = nearest_folder(run.path)
    free = shutil.disk_usage(folder).free
    text = (
        f"{counted(int(traces), 'trace')} to draw need about {byte_size(likely)}, or {byte_size(most)} "
        f"if all reach max_tokens; {folder} has {byte_size(free)} free"
    )
    if free >= most:
        return ok("disk", f"{text} (a quota may allow less)")
    advice = f"{text}. Free some, or choose another --run-dir."
    return warning("disk", advice) if free >= likely else failed("disk", advice)


def _still_to_write(pair_state: PairState) -> tuple[int, float, float]:
    """Return the number of traces, their likely bytes, and their bytes if each ran to `max_tokens`."""
    pair, held = pair_state.pair, pair_state.totals
    traces = max(0, pair_state.questions.bit_count() * sum(pair.counts.values()) - held.traces)
    limit = pair.settings.max_tokens
    if limit == "auto":
        limit = pair_state.run.manifest.context_length(pair.model) or UNKNOWN_CONTEXT
    usual = held.tokens / held.traces if held.traces >= _ENOUGH_TO_MEASURE else limit / 2
    per_token = TEXT_BYTES_PER_TOKEN + (STORED_TOKEN_BYTES if pair.settings.store_tokens else 0)
    return (
        traces,
        traces * (BYTES_PER_TRACE + usual * per_token),
        traces * (BYTES_PER_TRACE + limit * per_token),
    )


def check_sharing(
    profile: Profile, config: Config | None, run_dir: Path, has_other_machines: bool
) -> Iterator[Finding]:
    """Warn of files on a local disk. It is no failure, as this machine may export its disk to the others."""
    if not has_other_machines:
        yield ok("storage", "the cluster is this one machine, so its jobs see every folder")
        return
    mounts = _MOUNTS.read_text(errors="replace") if _MOUNTS.exists() else ""
    shared = True
    for path, (name, fix) in _needed_by_jobs(profile, config, run_dir).items():
        if (kind := file_system(path, mounts)) in _ON_ONE_MACHINE:
            shared = False
            cause = f"is on this machine's own disk ({kind}), which compute nodes may not see"
            yield warning("storage", f"{name}, {path}, {cause}. {fix}")
    if shared:
        yield ok("storage", "nothing that jobs read lies on this machine's own disks")


def _needed_by_jobs(profile: Profile, config: Config | None, run_dir: Path) -> dict[Path, tuple[str, str]]:
    from huggingface_hub import constants

    needed = {nearest_folder(run_dir): ("The run's place", "Choose a --run-dir on a shared file system.")}
    scorers, models = (config.scorers, config.models) if config else ({}, [])
    sources = [(name, scorer.model, True) for name, scorer in scorers.items()]
    sources += [
        (model.label, source, model.engine_class.loads_weights)
        for model in models
        if not model.engine_class.is_remote
        for source in (model.id, model.tokenizer, model.adapter)
    ]
    for owner, source, may_be_on_the_hub in sources:
        if source and Path(source).is_absolute():
            needed[Path(source)] = f"A folder of {owner}", "Move it to a shared file system."
        elif source and may_be_on_the_hub:
            needed[Path(constants.HF_HUB_CACHE)] = "The hub's cache", "Set HF_HOME to a shared folder."
    jobs = [profile.resources(section) for section in ("generate", "cpu", "advance")]
    if any(not job.python and not job.apptainer for job in jobs):
        needed[Path(sys.prefix)] = "This Python", "Install tsbatch on a shared file system, or set `python`."
    return needed


def file_system(path: Path, mounts: str) -> str | None:
    """Return the type of the file system that holds `path`. `mounts` is as in /proc/self/mounts."""
    real, found, depth = path.resolve(), None, 0
    for fields in map(str.split, mounts.splitlines()):
        point = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), fields[1]))
        if real.is_relative_to(point) and len(point.parts) >= depth:  # a later mount covers an earlier one
            found, depth = fields[2], len(point.parts)
    return found
