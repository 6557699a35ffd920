"""These commands run one stage after the sampling, and the stages before it that are not done."""

from pathlib import Path
from typing import Any

import click

from tsbatch.chain import Stage
from tsbatch.cli.options import cluster_option, run_argument, set_option, wait_option

partial_option = click.option(
    "--partial", is_flag=True, help="Use the samples that there are, here and now, and mark the results."
)
analysis_option = set_option(
    "Change a key under analysis or mixes until the next launch, such as "
    "analysis.temperatures=[0.6,1.2]. An empty value resets it."
)


def _run_through(last: Stage, run_dir: Path, cluster: str | None, wait: bool, **options: Any) -> None:
    from tsbatch.cli.views.following import Terminal, follow
    from tsbatch.commands.stages import run_through

    follow(run_through(last, run_dir, cluster, Terminal(), **options), wait)


@click.command(short_help="Grade the samples.")
@run_argument
@cluster_option
@wait_option
@partial_option
@click.option("--force", is_flag=True, help="Grade everything again; later stages then count as not done.")
def verify(run_dir: Path, cluster: str | None, wait: bool, partial: bool, force: bool) -> None:
    """Extract and grade the answers in RUN that have no up-to-date verdict. It needs no GPU."""
    _run_through(Stage.VERIFY, run_dir, cluster, wait, partial=partial, regrade=force)


@click.command(short_help="Score the stored traces with reward models or functions.")
@run_argument
@set_option(
    "Such as scorers.orm.model=ORG/MODEL. It holds until the next launch; scorers.NAME= removes one. "
    "cluster.score.KEY= changes the profile.",
    key="scorers.NAME.KEY",
)
@cluster_option
@wait_option
def score(run_dir: Path, assignments: tuple[str, ...], cluster: str | None, wait: bool) -> None:
    """Give each trace of RUN the scores that it lacks, and add each scorer's picks to the results.

    A trace is scored once, so running it again costs only what is new.
    """
    from tsbatch.cli.views.following import Terminal, follow
    from tsbatch.commands.scoring import score_run

    follow(score_run(run_dir, cluster, assignments, Terminal()), wait)


@click.command(short_help="Compute Pass@K and the paper's Table 1.")
@run_argument
@cluster_option
@wait_option
@partial_option
@analysis_option
def aggregate(
    run_dir: Path, cluster: str | None, wait: bool, partial: bool, assignments: tuple[str, ...]
) -> None:
    """Write pass_at_k.csv, equal_budget.csv, questions.csv and summary.csv into RUN/results."""
    _run_through(Stage.AGGREGATE, run_dir, cluster, wait, partial=partial, assignments=assignments)


@click.command(short_help="Simulate two-stage voting: the paper's Table 2.")
@run_argument
@click.option("--tau-intra", metavar="X", help="The share of one temperature's draws that must agree.")
@click.option("--tau-cross", metavar="X", help="The share of the temperatures that must agree.")
@click.option("--min-rounds", metavar="N", help="The first round in which a question may exit.")
@click.option("--temperatures", metavar="0.4,0.5", help="The temperatures that vote.")
@partial_option
@analysis_option
def vote(run_dir: Path, partial: bool, assignments: tuple[str, ...], **options: str | None) -> None:
    """Write voting.csv and exits.csv into RUN/results.

    Options replace the config's `voting:` keys until the next vote or launch; the report follows them.
    """
    from tsbatch.cli.views.following import Terminal, follow
    from tsbatch.commands.stages import simulate_voting

    follow(simulate_voting(run_dir, options, Terminal(), partial, assignments), wait=False)


@click.command(short_help="Write the HTML report, the figures and the tables.")
@run_argument
@cluster_option
@wait_option
@partial_option
@analysis_option
@click.option(
    "--style", metavar="NAME|FILE", help="A matplotlib style for the figure files, or a style file."
)
@click.option("--width", type=float, metavar="INCHES", help="The figure files' width.  [default: 5.5]")
@click.option(
    "--arms", metavar="0.6,1.2,mixed", help="Draw only these, where a figure has a curve for each arm."
)
@click.option("--full", is_flag=True, help="Print every sentence, warning and table of the summary.")
def report(
    run_dir: Path,
    cluster: str | None,
    wait: bool,
    partial: bool,
    assignments: tuple[str, ...],
    style: str | None,
    width: float | None,
    arms: str | None,
    full: bool,
) -> None:
    """Write RUN/results/report.html, with each figure as PDF, PNG and CSV.

    --style, --width and --arms apply to the PDF and PNG files, and hold until the next `tsbatch report`.
    """
    from tsbatch.cli.views.following import Terminal, follow
    from tsbatch.commands.figures import look_for
    from tsbatch.commands.stages import report_in

    look = look_for(run_dir, style, width, (arms or "").replace(",", " ").split())
    follow(report_in(look, run_dir, cluster, Terminal(), partial, assignments), wait, full)


COMMANDS = [verify, score, aggregate, vote, report]
