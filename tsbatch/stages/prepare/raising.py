"""Decides whether a pair that has samples can go on to a higher `max_tokens`."""

from typing import Any

from tsbatch.config.pairs import Pair, possible_engines
from tsbatch.state.pair import PairState
from tsbatch.store.run import Run
from tsbatch.store.samples import count_truncated
from tsbatch.store.samples.names import list_files

_OTHER_WAYS = "Set it back, or launch into a new --run-dir."


def is_raised(pair: Pair, old: dict[str, Any]) -> bool:
    """Say whether `max_tokens` is now higher than in the `old` settings. No number is higher than `auto`."""
    now, before = pair.settings.max_tokens, old.get("max_tokens", "auto")
    return before != "auto" and (now == "auto" or now > before)


def obstacle_to_raising(pair: Pair, before: Run, busy: bool) -> str | None:
    """Say why some truncated trace could not go on from where it was cut off, and what to do instead.

    `before` is the run with the old limit, and `busy` says that it has jobs.
    """
    if busy:
        return "the run has jobs that sample with it. Run `tsbatch cancel`, which keeps their work, first."
    if any(PairState(before, old).absent for old in before.pairs if str(old) == str(pair)):
        return (
            "some of its traces are absent from samples/, and their tokens with them. Put the files back, "
            "or leave the limit as it was."
        )
    folders = before.folder("samples", pair).glob("T*")
    counts = [count_truncated(file) for folder in folders for file in list_files(folder)[0]]
    truncated, without_tokens = sum(count[0] for count in counts), sum(count[1] for count in counts)
    if truncated and not all(engine.continues for engine in possible_engines(pair.model)):
        reason = f"the engine {pair.model.engine} cannot continue its {truncated:,} truncated traces"
    elif without_tokens:
        reason = (
            f"the tokens of {without_tokens:,} of its truncated traces were not kept, as a run of format 1 "
            "keeps them only with store_tokens"
        )
    else:
        return None
    return f"{reason}. Drawing only those again would favour short traces. {_OTHER_WAYS}"
