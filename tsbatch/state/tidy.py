"""Clears away damaged and needless sample files, before missing work is counted."""

import os
from contextlib import suppress

from tsbatch.chain import Stage
from tsbatch.state.pair import PairState
from tsbatch.state.results import read_tables
from tsbatch.state.run import RunState
from tsbatch.store.files import DamagedFile, remove_abandoned
from tsbatch.store.hdf5 import opening_derived
from tsbatch.store.run import Run
from tsbatch.store.samples.names import SampleFile


def tidy(run: Run) -> list[SampleFile]:
    """Clear a run's folders, and return the files set aside as damaged. Their traces are now missing."""
    damaged = []
    for pair_state in RunState(run).pairs.values():
        for file in pair_state.source.cut_files:
            file.set_aside()
            damaged.append(file)
        _remove_cut_short(pair_state)
        damaged += _changed_since_verified(pair_state)
        for arm in pair_state.arms:
            remove_abandoned(pair_state.arm_folder(arm))
        if not damaged:  # else a part may be the only good copy
            for part in pair_state.spent_parts:
                part.path.unlink(missing_ok=True)
    return damaged


def _remove_cut_short(pair_state: PairState) -> None:
    """Delete the pair's pool and rows if a crash or a copy has cut them short. They are then made again."""
    if pair_state.has(pair_state.pool_path):
        with suppress(DamagedFile), opening_derived(pair_state.pool_path):
            pass
    for stage in (Stage.AGGREGATE, Stage.VOTE, Stage.REPORT):
        if pair_state.has(pair_state.rows_path(stage)):
            with suppress(DamagedFile):
                read_tables(pair_state, stage)


def _changed_since_verified(pair_state: PairState) -> list[SampleFile]:
    """Find the files that were damaged after `verify` checked them. Only those touched since are read."""
    verified = list(filter(pair_state.has, (slice_.rules_path for slice_ in pair_state.slices)))
    damaged = []
    with suppress(FileNotFoundError):
        since = min((path.stat().st_mtime_ns for path in verified), default=None)
        touched = [
            file
            for files in pair_state.files.values()
            for file in files
            if since is not None and file.path.stat().st_mtime_ns > since
        ]
        for file in touched:
            try:
                file.check()
            except DamagedFile:
                damaged.append(file)
        if touched:
            for path in verified:
                os.utime(path)
    return damaged
