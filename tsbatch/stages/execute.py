"""Carries out one work item of a stage after `generate`, in the same way under every runner."""

import os
import time
from contextlib import suppress
from itertools import chain

from tsbatch.chain import Stage
from tsbatch.control import Control, NotReady, Setup
from tsbatch.stages.aggregate import aggregate, tabulate_voting
from tsbatch.stages.results import report
from tsbatch.stages.verify import verify
from tsbatch.state.items import sampled_pair
from tsbatch.state.pair import PairState, Slice
from tsbatch.state.run import RunState, WorkItem, slice_name
from tsbatch.store.files import DamagedFile


def execute(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    """Carry out one work item. Raises NotReady if an input is missing, and Interrupted if it is stopped.

    The next stage needs `run_state.after_work()`, to see the files that this one made.
    """
    if any(item.is_of(*names) for names in run_state.pairs):  # else the config no longer has it
        item.stage.function("work")(run_state, item, setup)


def verify_slice(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    pair_state = run_state.pairs[item.model or "", item.dataset or ""]
    for slice_ in pair_state.slices:
        if slice_name(pair_state, slice_) == item.name:
            if not (setup.partial or pair_state.is_sampled_for(slice_)):
                raise NotReady(f"{pair_state.source.gap}.")
            if not pair_state.has(slice_.rules_path):
                _verify_checked(pair_state, slice_, setup.control, setup.workers)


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
        os.utime(slice_.rules_path, (started, started))


def aggregate_pair(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    if not (pair_state := sampled_pair(run_state, item, setup)).has_rows(item.stage):
        if not pair_state.is_verified:
            raise NotReady(f"{pair_state.pair} is not verified yet.")
        aggregate(pair_state, setup.partial, setup.will_vote)


def vote_on_pair(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    if not (pair_state := sampled_pair(run_state, item, setup)).has_rows(item.stage):
        if not pair_state.has_rows(Stage.AGGREGATE):
            raise NotReady(f"{pair_state.pair} is not aggregated yet.")
        tabulate_voting(pair_state)


def report_on_run(run_state: RunState, item: WorkItem, setup: Setup) -> None:
    report(run_state, setup.workers, setup.control)
