"""This module reads the pairs' stored rows, and says whether they may replace those in results/."""

from typing import Any

from tsbatch.chain import Stage
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState
from tsbatch.store.files import DamagedFile, read_json
from tsbatch.store.results import published_rows
from tsbatch.text import listed

Tables = dict[str, list[dict[str, Any]]]

_MAIN_TABLES = {Stage.AGGREGATE: "summary", Stage.VOTE: "voting"}
"""Each of these has one row for every pair that its stage has done."""


def read_tables(pair_state: PairState, stage: Stage) -> Tables:
    """Read the rows that a stage has stored for one pair, by table."""
    path = pair_state.rows_path(stage)
    if (content := read_json(path)) is None:
        path.unlink(missing_ok=True)
        raise DamagedFile(f"{path} is damaged or gone. Run the command again, or `tsbatch resubmit`.")
    return content["tables"]


def unfinished_pairs(run_state: RunState) -> list[str]:
    """Name the pairs that have rows in results/, and no up-to-date ones to take their place."""
    published = {stage: published_rows(run_state.run, name) for stage, name in _MAIN_TABLES.items()}
    return [
        str(pair_state.pair)
        for names, pair_state in run_state.pairs.items()
        if any(names in rows and not pair_state.has_rows(stage) for stage, rows in published.items())
    ]


def diminished_pairs(run_state: RunState) -> list[str]:
    """Name the pairs whose partial results stand on fewer traces than their rows in results/ do."""
    partial = [p for p in run_state.pairs.values() if not p.is_sampled and p.has_rows(Stage.AGGREGATE)]
    published = published_rows(run_state.run, "summary") if partial else {}
    return [
        str(pair_state.pair)
        for pair_state in partial
        for row in read_tables(pair_state, Stage.AGGREGATE)["summary"]
        if (before := published.get((row["model"], row["dataset"]), {}).get("samples") or "").isdigit()
        and int(before) > row["samples"]
    ]


def why_results_stay(run_state: RunState) -> str | None:
    """Explain why results/ must be left as it is, if it must. Results are never replaced by fewer."""
    if pairs := unfinished_pairs(run_state):
        reason = f"the earlier results of {listed(pairs, 5)}, which cannot be made anew yet"
    elif pairs := diminished_pairs(run_state):
        reason = f"results of {listed(pairs, 5)} from more traces than there are now"
    else:
        return None
    return (
        f"{run_state.run.results} is left as it was, as it has {reason}. To replace it, move it away first."
    )
