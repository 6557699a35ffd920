"""Defines the commands that ask a model on a server: `judge` and `grade`."""

from collections.abc import Sequence
from pathlib import Path

import click

from tsbatch.cli.options import cluster_option, repeated, run_argument, set_option, wait_option
from tsbatch.cli.output import say


@click.command(short_help="Have a model check the reasoning of rare correct traces.")
@run_argument
@set_option("Such as judge.model=NAME. It is saved.", key="judge.KEY")
@click.option("--dry-run", is_flag=True, help="Only say how many calls and tokens it would take.")
@click.option(
    "--max-calls", type=click.IntRange(min=0), metavar="N", help="Ask for at most N judgements now."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@click.option(
    "--cluster",
    metavar="local|PROFILE",
    help="Default: local, as compute nodes are often offline. Else a CPU job.",
)
@wait_option
def judge(
    run_dir: Path,
    assignments: Sequence[str],
    dry_run: bool,
    max_calls: int | None,
    yes: bool,
    cluster: str | None,
    wait: bool,
) -> None:
    """Send the correct traces that may be lucky guesses to a judge model, and fill the *_judged columns.

    Every reply is kept, so running it again pays only for what is still unjudged.
    """
    from tsbatch.cli.views.judge import JudgeTerminal
    from tsbatch.commands.judging import judge_run

    terminal = JudgeTerminal(yes)
    judge_run(
        run_dir, assignments, terminal, max_calls=max_calls, dry_run=dry_run, cluster=cluster, wait=wait
    )


@click.command(short_help="Have a model grade the answers that the rules leave open.")
@run_argument
@set_option("Such as grader.model=NAME. It is saved.", key="grader.KEY")
@repeated(
    "--dataset",
    "datasets",
    "NAME",
    "The data set that --set is for. Default: those with a grader, or else all that can have one.",
)
@click.option("--dry-run", is_flag=True, help="Only say how many calls and tokens it would take.")
@cluster_option
@wait_option
def grade(
    run_dir: Path,
    assignments: Sequence[str],
    datasets: Sequence[str],
    dry_run: bool,
    cluster: str | None,
    wait: bool,
) -> None:
    """Give RUN a model as grader, or change it, and bring the results up to date.

    A `grader` in the config needs no command. Every reply is kept, so only new and failed calls are made.
    """
    from tsbatch.cli.views.following import Terminal, follow
    from tsbatch.commands.judging import grade_run, grading_costs

    terminal = Terminal()
    if dry_run:
        for line in grading_costs(run_dir, assignments, datasets, terminal):
            say(line)
    else:
        follow(grade_run(run_dir, assignments, datasets, cluster, terminal), wait)


COMMANDS = [grade, judge]
