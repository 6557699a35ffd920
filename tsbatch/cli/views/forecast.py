"""Prints what a whole run will cost, after `tsbatch launch --pilot`."""

from collections.abc import Callable, Iterator

from tsbatch.cli.output import say, show_table
from tsbatch.commands.forecasting import forecast_of
from tsbatch.config.profile import Profile
from tsbatch.forecast import Cost, Estimate, Forecast
from tsbatch.runners.jobs import read_profile
from tsbatch.store.run import Run
from tsbatch.text import byte_size, duration, rough_number, three_digits

MANY_CUT_OFF = 0.1
WORTH_SETTLING = 0.1


def show_forecast(run: Run) -> None:
    found, profile = forecast_of(run), read_profile(run)
    for name, model in found.models.items():
        title = f"Forecast for {name}: {model.cost.traces:,} traces, from a pilot of {model.pilot_traces:,}"
        if len(found.models) > 1:
            _show(title, model.cost, model.settled, found, is_alone=True)
        else:
            _show(title, found.total, found.settled, found)
        if model.tokens_a_step:
            say(f"  The pilot drew {model.tokens_a_step:.2f} tokens a step for each trace.")
        limit = duration(model.time_limit)
        traces = three_digits(model.shard_traces)
        say(f"  shard_traces: {traces:.0f} would fill half of a time limit of {limit}.")
        if profile and model.shards:
            longest = duration(model.longest_shard_seconds)
            say(f"  As it is cut now, {model.shards:,} shard(s) are left, and the longest takes {longest}.")
    if len(found.models) > 1:
        _show(f"Forecast for the run: {found.total.traces:,} traces", found.total, found.settled, found)
    say("\n" + "\n".join(_notes(run, found, profile)))


def _show(title: str, cost: Cost, settled: Cost | None, found: Forecast, is_alone: bool = False) -> None:
    rows = _rows(cost, is_alone)
    if settled is None:
        show_table(title, ["", "at most" if found.is_upper_bound else "expected", "range"], rows)
    else:
        both = ([*row, *other[1:]] for row, other in zip(rows, _rows(settled, is_alone), strict=True))
        show_table(title, ["", "in full", "range", "settled", "range"], both)


def _rows(cost: Cost, is_alone: bool = False) -> Iterator[list[str]]:
    figures: list[tuple[str, Estimate, Callable[[float], str]]] = [
        ("GPU hours", cost.gpu_hours, rough_number),
        ("wall time from now" + (", if alone" if is_alone else ""), cost.wall_seconds, duration),
        ("tokens", cost.tokens, rough_number),
        ("disk", cost.disk_bytes, byte_size),
        ("  of which samples", cost.sample_bytes, byte_size),
        ("cut off by max_tokens", cost.cut_off, lambda share: f"{100 * share:.1f} %"),
    ]
    for name, estimate, shown in figures:
        yield [name, shown(estimate.value), f"{shown(estimate.low)} to {shown(estimate.high)}"]


def _notes(run: Run, found: Forecast, profile: Profile | None) -> Iterator[str]:
    hours = found.expected.gpu_hours.value
    for name, in_full in found.scoring_hours.items():
        if in_full is not None:
            hours += (own := in_full * found.expected.traces / found.total.traces)
            yield f"Scoring with {name} takes about {rough_number(own)} GPU hours more, and its loading."
    if (cap := run.config.max_gpu_hours) and hours > cap:
        yield f"About {rough_number(hours)} GPU hours are needed, and max_gpu_hours stops the run at {cap:g}."
    if any(dataset.grader for dataset in run.config.datasets):
        yield "The grader gets one call for each distinct answer that it must read, up to grader.max_calls."
    if found.settled:
        yield from _settled_notes(found.total, found.settled, is_on=found.is_upper_bound)
    elif found.is_upper_bound:
        yield "Early exit is on, so hours, tokens and disk are upper bounds: they hold if no question exits."
    for reason in found.not_graded:
        yield f"There is no forecast for `early_exit: settled`, as the pilot cannot be graded here. {reason}"
    if profile:
        tasks = profile.parallel("generate")
        yield f"Wall time is for sampling with {tasks} task(s) at once, and leaves out waits in the queue."
    else:
        yield "Times are for this machine. For a cluster's, run the pilot there, in a new --run-dir."
    for name, model in found.models.items():
        if model.device == "cpu":
            yield f"{name} ran on a CPU, so its GPU hours are hours of that machine."
        if model.cost.cut_off.value > MANY_CUT_OFF:
            yield (
                f"Many traces of {name} are cut off, often before their answer. Raise max_tokens: those "
                "traces will be continued."
            )
    yield "The pilot's samples are kept. To draw the rest, run the same command without --pilot."


def _settled_notes(full: Cost, settled: Cost, is_on: bool) -> Iterator[str]:
    saved = max(0, 1 - settled.tokens.value / full.tokens.value)
    yield (
        f"`early_exit: settled` {'should' if is_on else 'would'} draw about "
        f"{rough_number(settled.traces)} traces, save {100 * saved:.0f} % of the tokens, "
        "and leave every Pass@K unbiased."
    )
    if not is_on and saved >= WORTH_SETTLING:
        yield "To turn it on, add --set early_exit=settled."
