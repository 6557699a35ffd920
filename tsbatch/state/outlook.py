"""Estimates how many more traces a pair with early exit will draw, from its listing alone."""

from typing import NamedTuple

from tsbatch.region import Region
from tsbatch.state.pair import PairState
from tsbatch.store.samples.names import Kind


class Outlook(NamedTuple):
    """An outlook holds a pair's traces so far and those still to come, by arm."""

    saved: dict[str, int]
    left: dict[str, int]
    is_upper_bound: bool
    """No cell has stopped yet, so `left` assumes that none will stop early."""


def outlook_of(pair_state: PairState) -> Outlook:
    """Expect each open cell to take what has been drawn for each cell that has stopped.

    The traces of open cells count among those drawn. That makes up for the easy cells stopping first.
    """
    assert pair_state.waves
    rule, questions = pair_state.waves.rule, pair_state.questions.bit_count()
    saved = {
        arm: min(sum(file.totals.traces for file in files), questions * pair_state.pair.counts[arm])
        for arm, files in pair_state.files.items()
    }
    open_cells = {arm: region.questions.bit_count() for arm, region in pair_state.source.open_cells.items()}
    can_stop = [arm for arm, count in rule.counts.items() if count > rule.first_wave]
    stopped = sum((questions - open_cells.get(arm, 0)) * rule.counts[arm] for arm in can_stop)
    share = sum(saved[arm] for arm in can_stop) / stopped if stopped else 1
    left = dict.fromkeys(pair_state.arms, 0)
    for arm, cells in open_cells.items():
        in_parts = sum(file.totals.traces for file in pair_state.files[arm] if file.kind is Kind.PART)
        fewest = pair_state.source.missing.get(arm, Region()).traces - in_parts
        most = pair_state.source.open_cells[arm].traces - in_parts
        left[arm] = max(0, fewest, min(most, round(share * cells * rule.counts[arm])))
    return Outlook(saved, left, is_upper_bound=bool(can_stop) and not stopped)
