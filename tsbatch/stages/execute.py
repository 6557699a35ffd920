"""Carries out one work item of a stage after `generate`, in the same way under every runner."""

import os
import time
from contextlib import suppress
from itertools import chain

from tsbatch.chain import Stage
from tsbatch.control import Control, NotReady
from tsbatch.stages.aggregate import aggregate, tabulate_voting
from tsbatch.stages.results import report
from tsbatch.stages.verify import verify
from tsbatch.state.pair import PairState, Slice
from tsbatch.state.run import RunState, WorkItem, slice_name
from tsbatch.store.files import DamagedFile


def execute(
    run_state: RunState,
    item: WorkItem,
    control: Control,
    workers: int = 1,
    partial: bool = False,
    will_vote: bool = False,
) -> None:
    """Carry out one work item. Raises NotReady if an input is missing, and Interrupted if `control` stops it.

    `partial` lets a later stage go ahead on the samples that there are. An item that the config no longer
    has does nothing. The next stage needs `run_state.after_work()`, to see the files that this one made.
    If the caller `will_vote` next, `aggregate` does that too, while the pool is still in memory.
    """
    if item.stage == Stage.REPORT:
        report(run_state, workers, control)
    elif pair_state := run_state.pairs.get((item.model or "", item.dataset or "")):
        if item.stage == Stage.VERIFY:
            _verify(pair_state, item.name, control, workers, partial)
        else:
            _analyse(pair_state, item.stage, partial, will_vote)


def _verify(pair_state: PairState, name: str, control: Control, workers: int, partial: bool) -> None:
    for slice_ in pair_state.slices:
        if slice_name(pair_state, slice_) == name:
            if not (partial or pair_state.is_sampled_for(slice_)):
                raise NotReady(f"{pair_state.source.gap}.")
            if not pair_state.has(slice_.path):
                _verify_checked(pair_state, slice_, control, workers)


def _verify_checked(pair_state: PairState, slice_: Slice, control: Control, workers: int) -> None:
    started = time.time()
    try:
        verify(pair_state, slice_, control, workers)
    except DamagedFile:  # damage seldom comes alone: find the rest now, not one file with each retry
        for file in chain(*pair_state.files.values()):
            if file.block.overlaps(slice_.window):
                with suppress(DamagedFile):
                    file.check()
        raise
    with suppress(OSError):  # so that `tidy` reads again a file that was changed while it was being graded
        os.utime(slice_.path, (started, started))


def _analyse(pair_state: PairState, stage: Stage, partial: bool, will_vote: bool) -> None:
    if not (partial or pair_state.is_sampled):
        raise NotReady(f"{pair_state.source.gap}.")
    if pair_state.has_rows(stage):
        return
    if stage == Stage.VOTE:
        if not pair_state.has_rows(Stage.AGGREGATE):
            raise NotReady(f"{pair_state.pair} is not aggregated yet.")
        tabulate_voting(pair_state)
    elif not pair_state.is_verified:
        raise NotReady(f"{pair_state.pair} is not verified yet.")
    else:
        aggregate(pair_state, partial, will_vote)
