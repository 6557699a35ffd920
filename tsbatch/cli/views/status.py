"""Prints `tsbatch status` for a person to read."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tsbatch.arms import in_order
from tsbatch.chain import Stage
from tsbatch.cli.output import say, show_table
from tsbatch.runners.status import failure_lines, pause_lines
from tsbatch.text import duration, listed, rough_number

_COUNTS = ("total", "done", "running", "pending", "failed")


def show_status(state: dict[str, Any], run_dir: Path) -> None:
    folder = shlex.quote(str(run_dir))
    say(f"{run_dir}: {_headline(state, folder)}")
    arms = in_order(arm for by_arm in state["grid"].values() for arm in by_arm)
    rows = [
        [model, *(_share_saved(by_arm.get(arm)) for arm in arms)] for model, by_arm in state["grid"].items()
    ]
    show_table("Traces saved, by temperature (* running, ! failed)", ["model", *arms], rows)
    _show_accuracy(state, arms)
    stages = [[stage, *(counts[name] for name in _COUNTS)] for stage, counts in state["stages"].items()]
    show_table("Tasks", ["stage", *_COUNTS], stages)
    say()
    for line in [*_figures(state, folder), *pause_lines(state, folder), *failure_lines(state["failures"])]:
        say(line)
    if state["failures"] and state["queued_tasks"]:
        say("\nWhile the run is at work it retries these by itself, unless one fails the same way twice.")


def _show_accuracy(state: dict[str, Any], arms: list[str]) -> None:
    def shown(shares: dict[str, Any]) -> str:
        accuracy, truncated = (shares.get(name) for name in ("accuracy", "truncated"))
        cut_off = f" ({100 * truncated:.0f})" if truncated and truncated >= 0.005 else ""
        return ("-" if accuracy is None else f"{100 * accuracy:.1f}") + cut_off

    rows = [
        [
            model,
            shown({name: state[name][model] for name in ("accuracy", "truncated")}),
            *(shown(by_arm.get(arm, {})) for arm in arms),
            f"{sum(shares['graded'] for shares in by_arm.values()):,}",
        ]
        for model, by_arm in state["finished"].items()
        if by_arm
    ]
    if rows:
        title = "Accuracy in finished shards, in % (and the share cut off by max_tokens)"
        show_table(title, ["model", "all", *arms, "graded"], rows)
    for note in state["notes_on_accuracy"]:
        say(f"Accuracy: {note}")


def _headline(state: dict[str, Any], folder: str) -> str:
    if state["complete"]:
        return "complete"
    if state["lost_questions"]:
        lost = listed(state["lost_questions"], 3)
        return f"it has lost {lost}. Restore questions/ from a copy of this run, or launch its config again"
    if state["queue_error"]:
        return f"the queue is unknown ({state['queue_error']}); unfinished tasks are shown as pending"
    if state["queued_tasks"]:
        return "at work"
    if state["capped"] or state["for_the_login_node"]:
        return "stopped at max_gpu_hours" if state["capped"] else "waiting for the login node"
    if state["failures"] and not state["cancelled"]:
        return "stopped by the failures below"
    later = [
        counts for stage, counts in state["stages"].items() if stage not in (Stage.GENERATE, Stage.REPORT)
    ]
    if state["traces_absent"] and all(counts["done"] == counts["total"] for counts in later):
        return "the tables are up to date, but traces are absent"
    if all(
        counts["done"] == counts["total"]
        for stage, counts in state["stages"].items()
        if stage != Stage.REPORT
    ):
        return f"the tables are up to date, and the report is not. Write it with: tsbatch report {folder}"
    standing = "cancelled" if state["cancelled"] else "not complete, and no job is queued"
    sampling = state["stages"][Stage.GENERATE]
    if sampling["done"] == sampling["total"]:
        standing += ". Its samples are saved, but their results are missing or out of date"
    return f"{standing}. Go on with: tsbatch resubmit {folder}"


def _share_saved(counts: dict[str, int] | None) -> str:
    if not counts or not counts["wanted"]:
        return "-"
    marks = ("*" if counts["running"] else "") + ("!" if counts["failed"] else "")
    return f"{marks}{100 * counts['saved'] // counts['wanted']}%"


def _figures(state: dict[str, Any], folder: str) -> Iterator[str]:
    rate = state["tokens_per_second"]
    tokens = f", {state['tokens']:,} tokens" if state["tokens"] else ""
    pace = f", {rate:,.0f} tokens a second on each device" if rate else ""
    early = state["early_exit"]
    bound = "at most " if early and early["at_most"] else "about "
    wanted = f"{state['traces_wanted']:,}"
    if early and state["traces"] < state["traces_wanted"]:
        wanted = bound + wanted
    yield f"{state['traces']:,} of {wanted} traces{tokens}{pace}"
    if by_model := state["tokens_a_step"]:
        yield "Tokens a step: " + ", ".join(f"{value:.2f} for {model}" for model, value in by_model.items())
    if rate:
        yield f"{duration(3600 * state['sampling_hours'])} spent sampling"
    if used := state["gpu_hours"]:
        expected, cap = state["gpu_hours_expected"], state["max_gpu_hours"]
        total = (
            f", of {bound}{rough_number(expected)} expected in all" if expected and expected > used else ""
        )
        total += " (a task without a known GPU counts as one)" if state["gpus_assumed"] else ""
        yield f"{rough_number(used)} GPU hours used{total}" + (f"; max_gpu_hours is {cap:g}" if cap else "")
        if cap and expected and expected > cap and not state["capped"]:
            yield "At this pace, the run will reach its cap before it ends."
    for stage, found in state["progress"].items():
        for each in found:
            counts = f"{each['done']:,} of {each['wanted']:,} {each['unit']}s"
            yield f"{stage} {each['name']}: {counts}" + (f"; {each['note']}" if each["note"] else "")
    yield from (f"Warning: {warning}" for warning in state["warnings"])
    if left := state["seconds_left"]:
        yield f"{bound.capitalize()}{duration(left)} of sampling left"
    if absent := state["traces_absent"]:
        yield (
            f"{absent:,} graded traces are absent from samples/. `report`, `vote` and `compare` need only "
            "their verdicts, which are here. `resubmit` would draw those of a launched run again."
        )
    if restarted := state["traces_restarted"]:
        yield f"{restarted:,} trace(s) were broken off and drawn again, which favours short ones"
    if early and early["samples_saved"]:
        yield (
            f"Early exit ({early['mode']}) {'saved' if early['final'] else 'should save about'} "
            f"{early['samples_saved']:,} of {early['samples_planned']:,} samples: "
            f"about {early['tokens_saved']:,} tokens "
            f"and, at this pace, {duration(3600 * early['gpu_hours_saved'])} of sampling"
        )
    if reasons := {
        reason: n for reason, n in state["waiting_for"].items() if reason not in ("Dependency", "None")
    }:
        yield "Waiting for: " + ", ".join(f"{reason} ({count})" for reason, count in reasons.items())
    for reason in state["beyond_limits"]:
        yield f"{reason} will not pass by itself. Change it: tsbatch resubmit {folder} --set cluster.KEY=..."
    if stuck := state["stuck_tasks"]:
        yield f"Slurm holds {stuck} task(s) that failed to start. Replace them: tsbatch resubmit {folder}"
    if refusal := state["refusal"]:
        yield f"{refusal}{' The advance job will try again.' if state['queued_tasks'] else ''}"
    for path in state["damaged_files"]:
        yield f"Damaged, and counted as missing: {path}"
