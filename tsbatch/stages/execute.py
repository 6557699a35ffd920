"""Running one unit, the same under every runner: check its inputs, skip it if it is done, work."""

import os
import time
from contextlib import closing, suppress
from itertools import chain

from tsbatch.stages.aggregate import aggregate, vote
from tsbatch.stages.control import Control, NotReady
from tsbatch.stages.generate import LoadedModel, generate
from tsbatch.stages.results import report
from tsbatch.stages.survey import Survey, Unit, describe_gap, slice_name
from tsbatch.stages.verify import verify
from tsbatch.store.files import DamagedFile
from tsbatch.store.progress import Progress, Slice


def execute(
    survey: Survey, unit: Unit, control: Control, workers: int = 1, gpus: int = 1, partial: bool = False
) -> None:
    """Raises NotReady if an input is missing, Interrupted if `control` stopped it, or whatever went wrong.

    `partial` lets a later stage go ahead on the samples that there are. A unit that the config no longer
    has does nothing. Derived files are entered in `survey`, so one survey serves from verify to report.
    """
    if unit.stage == "generate":
        with closing(LoadedModel(gpus)) as loaded:
            generate(survey.run, unit.shards, loaded, control)
    elif unit.stage == "report":
        report(survey)
    elif progress := survey.progress.get((unit.model or "", unit.dataset or "")):
        if unit.stage == "verify":
            _verify(progress, unit.name, control, workers, partial)
        else:
            _analyse(progress, unit.stage, partial)


def _verify(progress: Progress, name: str, control: Control, workers: int, partial: bool) -> None:
    for part in progress.slices:
        if slice_name(progress, part) == name:
            if not (partial or progress.is_sampled_for(part)):
                raise NotReady(f"{describe_gap(progress)}.")
            if not progress.has(part.path):
                _verify_checked(progress, part, control, workers)


def _verify_checked(progress: Progress, part: Slice, control: Control, workers: int) -> None:
    started = time.time()
    try:
        verify(progress, part, control, workers)
    except DamagedFile:  # damage seldom comes alone: find the rest now, not one file with each retry
        for file in chain(*progress.files.values()):
            if file.block.overlaps(part.window):
                with suppress(DamagedFile):
                    file.check()
        raise
    with suppress(OSError):  # so that `tidy` reads again a file that was changed while it was being graded
        os.utime(part.path, (started, started))


def _analyse(progress: Progress, stage: str, partial: bool) -> None:
    if not (partial or progress.is_sampled):
        raise NotReady(f"{describe_gap(progress)}.")
    if progress.has_rows(stage):
        return
    if stage == "vote":
        if not progress.has_rows("aggregate"):
            raise NotReady(f"{progress.pair} is not aggregated yet.")
        vote(progress)
    elif not all(progress.has(part.path) for part in progress.slices):
        raise NotReady(f"{progress.pair} is not verified yet.")
    else:
        aggregate(progress)
