"""These commands come before a launch: `init` writes starter files, and `doctor` checks them."""

import shlex
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tsbatch.cli.options import PATH, cluster_option, config_argument, set_option
from tsbatch.cli.output import say, warn
from tsbatch.text import printable

if TYPE_CHECKING:
    from tsbatch.setup.doctor import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "FAILED": "red"}
_MARGIN = 19


@click.command(short_help="Write a starter config and a cluster profile.")
@click.argument("folder", metavar="[DIR]", default=".", type=PATH)
@click.option(
    "--config",
    "name",
    default="quickstart",
    metavar="NAME",
    help="quickstart (default), paper, paper-settled, rl-comparison or control.",
)
def init(folder: Path, name: str) -> None:
    """Write a config with its questions into DIR, and a cluster profile, from sinfo if there is one.

    Files that are there already stay as they are.
    """
    from tsbatch.setup.init import write_starter

    starter = write_starter(folder.expanduser(), name)
    for path in starter.kept:
        say(f"Kept {path}, which was there already.")
    for path in starter.written:
        say(f"Wrote {path}")
    for note in starter.notes:
        say(f"  {note}")
    paths = starter.config, starter.profile, starter.config.parent / "runs" / starter.config.stem
    config, profile, run = (shlex.quote(str(path)) for path in paths)
    cluster = f" --cluster {profile}" if starter.has_slurm or starter.config.stem != "quickstart" else ""
    say("\nNext, on the cluster:" if cluster else "\nNext:")
    say(f"  tsbatch doctor {config}{cluster}")
    say(f"  tsbatch launch {config} --run-dir {run}{cluster}")
    if cluster:
        say(f"  tsbatch status {run} --watch")


@click.command(short_help="Check everything that can fail before a GPU hour is spent.")
@config_argument
@cluster_option
@set_option()
@click.option("--run-dir", type=PATH, metavar="RUN", help="Where the run lies or will lie. Default: here.")
@click.option("--probe", is_flag=True, help="Also run one tiny real job for each model, and wait for it.")
def doctor(
    config_path: Path, cluster: str | None, assignments: tuple[str, ...], run_dir: Path | None, probe: bool
) -> None:
    """Check CONFIG, its questions and models, the cluster, the disk and the jobs' Python.

    Models and data sets are downloaded, as for a launch. Exit status: 0 if there are at most warnings, 2 if
    a check failed, 1 if the probe did.
    """
    from tsbatch.setup.doctor import Doctor

    visit = Doctor(config_path, cluster, assignments, run_dir)
    levels = _show(visit.check(will_probe=probe))
    status = 2 if levels["FAILED"] else 0
    if probe and not status:
        levels += _show(visit.probe(lambda line: warn(" " * _MARGIN + line)))
        status = 1 if levels["FAILED"] else 0
    warnings = f"{levels['warning']} warning(s)" if levels["warning"] else "no warnings"
    if status:
        unprobed = " The probe was not run." if probe and status == 2 else ""
        warn(f"\nNot ready: {levels['FAILED']} check(s) failed, {warnings}.{unprobed}")
        sys.exit(status)
    say(
        f"\nReady to launch, with {warnings}.{'' if probe else ' --probe also loads each model and samples.'}"
    )


def _show(findings: Iterable["Finding"]) -> Counter[str]:
    levels: Counter[str] = Counter()
    width = max(40, shutil.get_terminal_size().columns - _MARGIN) if sys.stdout.isatty() else sys.maxsize
    for finding in findings:
        levels[finding.level] += 1
        lines = [
            piece
            for line in printable(finding.text).splitlines()
            for piece in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        ]
        level = click.style(f"{finding.level:<8}", fg=_COLOURS.get(finding.level))
        click.echo(f"{level} {finding.topic:<10}" + ("\n" + " " * _MARGIN).join(lines))
    return levels


COMMANDS = [init, doctor]
