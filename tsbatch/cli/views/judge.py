"""Prints the steps of `tsbatch judge`, and asks the user before money is spent."""

import shlex
import sys

import click

from tsbatch.cli.output import say, show_table, warn
from tsbatch.cli.views.following import Terminal
from tsbatch.cli.views.results import show_results
from tsbatch.commands.judging import JudgeListener
from tsbatch.judge.asking import CallTally
from tsbatch.judge.plan import Plan
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.judgements import read_replies
from tsbatch.store.run import Run
from tsbatch.text import printable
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
            keys = {key for pair in plan.pairs for key in pair.selected}
            models = {reply.judge_model for reply in read_replies(plan.to_make.folder) if reply.key in keys}
            if models - {plan.judge.model}:
                say(f"The judgements so far are from {printable(', '.join(sorted(models)))}, and are kept.")
            say(f"\n{plan.to_make.cost(keys)}")

    def agrees(self, url: str) -> bool:
        say(f"The traces go to {url}.")
        can_ask = sys.stdin.isatty() and sys.stdout.isatty()
        return self.yes or not can_ask or click.confirm("Go ahead?")

    def judged(self, plan: Plan, tally: CallTally | None) -> None:
        _show_counts(plan, "After judging")
        if tally:
            say(f"\n{tally}")

    def submitted(self, run: Run) -> None:
        say(f"Submitted the judge's job. See its output with: tsbatch logs {shlex.quote(str(run.path))}")

    def updated(self, run: Run) -> None:
        if tables := current_tables(RunState(run)):
            show_results(tables, run.path)
            say(f"\nTables: {run.results}")


def _show_counts(plan: Plan, title: str) -> None:
    kinds = Judgement.ACCEPTED, Judgement.REJECTED, Judgement.UNJUDGED
    rows = []
    for each in plan.pairs:
        pair, counts = each.pair_state.pair, each.count(plan.to_make)
        numbers = counts.total(), *(counts[kind] for kind in kinds)
        rows.append([pair.model.label, pair.dataset.label, *(f"{number:,}" for number in numbers)])
    show_table(title, ["model", "dataset", "selected", *(kind.name.lower() for kind in kinds)], rows, 2)
