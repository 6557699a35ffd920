"""These commands start, watch and stop a run's jobs: launch, status, resubmit, cancel and logs."""

import json
from pathlib import Path

import click

from tsbatch.cli.options import (
    PATH,
    cluster_option,
    config_argument,
    gpus_option,
    gpus_per_engine_option,
    run_argument,
    set_option,
    wait_option,
)
from tsbatch.cli.output import console, say


@click.command("launch", short_help="Start a sweep, or go on with one whose config has grown.")
@config_argument
@click.option("--run-dir", required=True, type=PATH, metavar="RUN", help="The run's folder, new or old.")
@cluster_option
@gpus_option
@gpus_per_engine_option
@set_option()
@click.option("--dry-run", is_flag=True, help="Print the shards and the sbatch scripts, and change nothing.")
@click.option("--pilot", is_flag=True, help="Draw only a few samples, which count, and forecast the rest.")
@wait_option
def launch_command(
    config_path: Path,
    run_dir: Path,
    cluster: str | None,
    gpus: str | None,
    gpus_per_engine: int | None,
    assignments: tuple[str, ...],
    dry_run: bool,
    pilot: bool,
    wait: bool,
) -> None:
    """Sample, verify, aggregate, vote and report on all that CONFIG asks for and RUN does not have yet."""
    from tsbatch.commands.launch import launch, launch_goal, read_settings, rehearse
    from tsbatch.config.yaml_document import Document
    from tsbatch.runners.gpus import GpuChoice
    from tsbatch.runners.profiles import choose_gpus

    config, document, profile = read_settings(Document.read(config_path), run_dir, cluster, assignments)
    chosen = choose_gpus(GpuChoice.parse(gpus, gpus_per_engine), cluster, run_dir, profile)
    goal = launch_goal(pilot)
    if dry_run:
        from tsbatch.cli.views.plan import show_plan

        show_plan(*rehearse(config, document, run_dir, profile, goal))
    else:
        from tsbatch.cli.views.following import Terminal, follow

        follow(launch(config, document, run_dir, profile, goal, Terminal(), chosen), wait or pilot)


@click.command("resubmit", short_help="Submit whatever is neither on disk nor in the queue.")
@run_argument
@cluster_option
@gpus_option
@gpus_per_engine_option
@set_option()
@wait_option
def resubmit_command(
    run_dir: Path,
    cluster: str | None,
    gpus: str | None,
    gpus_per_engine: int | None,
    assignments: tuple[str, ...],
    wait: bool,
) -> None:
    """Submit whatever RUN lacks and has no job for. It is always safe to run.

    --set cluster.generate.time=8:00:00 changes resources from now on.
    """
    from tsbatch.cli.views.following import Terminal, follow
    from tsbatch.commands.launch import resubmit
    from tsbatch.runners.gpus import GpuChoice

    follow(resubmit(run_dir, cluster, assignments, Terminal(), GpuChoice.parse(gpus, gpus_per_engine)), wait)


@click.command(short_help="Show progress, cost, time left and failures.")
@run_argument
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON.")
@click.option("--watch", is_flag=True, help="Show it again and again, until no job is left.")
def status(run_dir: Path, as_json: bool, watch: bool) -> None:
    """Show how far RUN is, by model and temperature, and for each failure its cause and the fix.

    The exit status is 0 whatever it shows. Scripts can read `complete` from --json.
    """
    from tsbatch.cli.views.status import show_status
    from tsbatch.commands.waiting import looks
    from tsbatch.runners.status import Status
    from tsbatch.store.run import Run

    for queue in looks(Run.open(run_dir)):
        state = Status(queue).as_json()
        if as_json:
            click.echo(json.dumps(state))
        else:
            if watch:
                console().clear()
            show_status(state, run_dir)
        if state["complete"] or not watch:
            return


@click.command(short_help="Stop a run's jobs; what they saved is kept.")
@run_argument
@click.option("--forget", is_flag=True, help="Count jobs that cannot be seen from here as ended.")
def cancel(run_dir: Path, forget: bool) -> None:
    """Stop the jobs of RUN, and no others. Nothing is submitted again until you launch or resubmit."""
    from tsbatch.commands import waiting
    from tsbatch.store.run import Run

    told, lingering = waiting.cancel(Run.open(run_dir), forget=forget)
    say(f"Cancelled {told} task(s)." if told else f"The run has no jobs{' here' if forget else ''}.")
    if lingering:
        say(f"{lingering} of them are still saving their work and will end soon.")


@click.command(short_help="Show the logs of a run's jobs.")
@run_argument
@click.option("--failed", is_flag=True, help="Only tasks that have failed and are not queued again.")
@click.option(
    "--lines", default=20, type=click.IntRange(1), show_default=True, help="From the end of each log."
)
def logs(run_dir: Path, failed: bool, lines: int) -> None:
    """Show the end of each log of RUN, under its path."""
    from tsbatch.commands.logs import find_logs
    from tsbatch.runners.failures import log_tail
    from tsbatch.runners.slurm.squeue import read_queue
    from tsbatch.store.run import Run

    queue = read_queue(Run.open(run_dir), tolerant=True)
    titles = find_logs(queue, only_failed=failed)
    for path, title in titles.items():
        say(f"==> {title}\n==> {path}")
        say("\n".join(log_tail(path).strip().splitlines()[-lines:]) + "\n")
    if not titles:
        say("No task has failed." if failed else "There are no logs: only Slurm jobs and failures leave one.")
    if queue.queue_error:
        say(f"The queue is unknown ({queue.queue_error}), so failed tasks cannot be told from running ones.")


COMMANDS = [launch_command, status, resubmit_command, cancel, logs]
