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
    saved, in_parts = {}, {}
    for arm, files in pair_state.files.items():
        # A raised max_tokens can leave a part past the stops of its cells, whose traces are drawn no further.
        is_open = pair_state.source.open_cells.get(arm, Region()).within
        in_parts[arm] = sum(f.totals.traces for f in files if f.kind is Kind.PART and is_open(f.block))
        whole = sum(file.totals.traces for file in files if file.kind is Kind.WHOLE)
        saved[arm] = min(whole + in_parts[arm], questions * pair_state.pair.counts[arm])
    open_cells = {arm: region.questions.bit_count() for arm, region in pair_state.source.open_cells.items()}
    can_stop = [arm for arm, count in rule.counts.items() if count > rule.first_wave]
    stopped = sum((questions - open_cells.get(arm, 0)) * rule.counts[arm] for arm in can_stop)
    share = sum(saved[arm] for arm in can_stop) / stopped if stopped else 1
    left = dict.fromkeys(pair_state.arms, 0)
    for arm, cells in open_cells.items():
        fewest = pair_state.source.missing.get(arm, Region()).traces - in_parts[arm]
        most = pair_state.source.open_cells[arm].traces - in_parts[arm]
        left[arm] = max(0, fewest, min(most, round(share * cells * rule.counts[arm])))
    return Outlook(saved, left, is_upper_bound=bool(can_stop) and not stopped)
