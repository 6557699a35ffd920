"""Prints the steps of `tsbatch judge`, and asks the user before money is spent."""

import shlex
import sys

import click

from tsbatch.cli.output import say, show_table, warn
from tsbatch.cli.views.following import Terminal
from tsbatch.cli.views.results import show_results
from tsbatch.commands.judging import JudgeListener
from tsbatch.judge.asking import CallTally
from tsbatch.judge.plan import GUESSED_REPLY_TOKENS, Plan
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.verdicts import Judgement


class JudgeTerminal(Terminal, JudgeListener):
    """This listener prints each step of judging. At a terminal it asks first, unless `yes` is set."""

    def __init__(self, yes: bool) -> None:
        self.yes = yes

    def planned(self, plan: Plan) -> None:
        for line in plan.not_ready:
            warn(line)
        if plan.pairs:
            _show_counts(plan, f"Correct traces for {plan.judge.model} to judge")
            if plan.answered_by and plan.answered_by != [plan.judge.model]:
                say(f"The judgements so far are from {', '.join(plan.answered_by)}, and are kept.")
            say(f"\n{_cost(plan)}")

    def agrees(self, url: str | None) -> bool:
        if url:
            say(f"The traces go to {url}.")
        can_ask = sys.stdin.isatty() and sys.stdout.isatty()
        return self.yes or not can_ask or click.confirm("Go ahead?")

    def judged(self, plan: Plan, tally: CallTally | None) -> None:
        _show_counts(plan, "After judging")
        if tally:
            say(
                f"\n{tally.replies:,} replies took {tally.input_tokens:,} input and "
                f"{tally.output_tokens:,} output tokens, by the server's count."
            )

    def submitted(self, run: Run) -> None:
        say(f"Submitted one CPU job. See its output with: tsbatch logs {shlex.quote(str(run.path))}")

    def updated(self, run: Run) -> None:
        if tables := current_tables(RunState(run)):
            show_results(tables)
            say(f"\nTables: {run.results}")


def _show_counts(plan: Plan, title: str) -> None:
    kinds = Judgement.ACCEPTED, Judgement.REJECTED, Judgement.UNJUDGED
    rows = []
    for each in plan.pairs:
        pair, counts = each.pair_state.pair, each.count(plan.judgements)
        numbers = counts.total(), *(counts[kind] for kind in kinds)
        rows.append([pair.model.label, pair.dataset.label, *(f"{number:,}" for number in numbers)])
    show_table(title, ["model", "dataset", "selected", *(kind.name.lower() for kind in kinds)], rows, 2)


def _cost(plan: Plan) -> str:
    if not plan.calls_needed:
        return "This needs no call."
    capped = f" (the cap; {plan.calls_needed:,} are needed)" if plan.calls < plan.calls_needed else ""
    each = plan.reply_tokens or GUESSED_REPLY_TOKENS
    basis = "the mean so far" if plan.reply_tokens else "a guess"
    return (
        f"This takes {plan.calls:,} calls{capped}, about {plan.input_tokens:,} input tokens, and about "
        f"{plan.calls * each:,} output tokens at {each:,} a reply ({basis})."
    )
