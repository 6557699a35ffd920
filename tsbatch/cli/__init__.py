"""The command line, which parses arguments, calls `tsbatch.commands`, and prints.

Each command imports what it needs only when it runs, so that --help is instant.
"""

import atexit
import gc
import os
import sys
from typing import Any

import click

from tsbatch.cli import exchange, inspect, jobs, judge, setup, stages
from tsbatch.errors import InputError, WorkError
from tsbatch.text import printable
from tsbatch.version import __version__


class _Commands(click.Group):
    """This group lists commands in the order of use, and turns errors into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            _leave(str(error), 2)
        except WorkError as error:
            _leave(str(error), 1)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except OSError as error:
            _leave(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 1)


def _leave(message: str, status: int) -> None:
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(status)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="tsbatch")
def main() -> None:
    """Temperature sweeps of language models, on Slurm or on this machine.

    Start with `tsbatch init`. Exit status: 0 done, 1 work failed or incomplete, 2 bad input.
    """
    gc.set_threshold(100_000)  # imports, plans and tables make many objects and next to no cycles
    atexit.register(gc.freeze)  # or Python would search them all for cycles on its way out


for module in (setup, jobs, stages, judge, inspect, exchange):
    for command in module.COMMANDS:
        main.add_command(command)
