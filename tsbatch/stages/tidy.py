"""Clearing away damaged and needless sample files, before missing work is counted."""

import os
from contextlib import suppress

from tsbatch.stages.survey import Survey
from tsbatch.store.files import DamagedFile, remove_abandoned
from tsbatch.store.progress import Progress
from tsbatch.store.run import Run
from tsbatch.store.sample_files import SampleFile


def tidy(run: Run) -> list[SampleFile]:
    """Returns the files that were set aside as damaged. Their traces count as missing from then on."""
    damaged = []
    for progress in Survey(run).progress.values():
        for file in progress.cut_files:
            file.set_aside()
            damaged.append(file)
        damaged += _changed_since_verified(progress)
        for arm in progress.arms:
            remove_abandoned(progress.arm_folder(arm))
        if not damaged:  # else a part may be the only good copy
            for part in progress.spent_parts:
                part.path.unlink(missing_ok=True)
    return damaged


def _changed_since_verified(progress: Progress) -> list[SampleFile]:
    """Verify checks every digest, so only files that were touched after it need reading again."""
    verified = [part.path for part in progress.slices if progress.has(part.path)]
    damaged = []
    with suppress(FileNotFoundError):
        since = min((path.stat().st_mtime_ns for path in verified), default=None)
        touched = [
            file
            for files in progress.files.values()
            for file in files
            if since is not None and file.path.stat().st_mtime_ns > since
        ]
        for file in touched:
            try:
                file.check()
            except DamagedFile:
                damaged.append(file)
        for path in verified if touched else ():
            os.utime(path)
    return damaged
