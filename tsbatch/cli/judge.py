"""Defines the `judge` command."""

from collections.abc import Sequence
from pathlib import Path

import click

from tsbatch.cli.options import run_argument, wait_option


@click.command(short_help="Have a model check the reasoning of rare correct traces.")
@run_argument
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="judge.KEY=VALUE",
    help="Such as judge.model=NAME. It is saved.",
)
@click.option("--dry-run", is_flag=True, help="Only say how many calls and tokens it would take.")
@click.option(
    "--max-calls", type=click.IntRange(min=0), metavar="N", help="Ask for at most N judgements now."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before spending.")
@click.option(
    "--cluster",
    metavar="local|PROFILE",
    help="Default: local, as compute nodes are often offline. Else one CPU job.",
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


COMMANDS = [judge]
