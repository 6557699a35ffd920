"""Several commands share these arguments and options."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)


def repeated(flag: str, name: str, metavar: str, help: str) -> Callable[..., Any]:
    """Declare an option that can be given several times."""
    return click.option(flag, name, multiple=True, metavar=metavar, help=help)


def set_option(help: str = "Change a setting, such as samples=64.", key: str = "KEY") -> Callable[..., Any]:
    return repeated("--set", "assignments", f"{key}=VALUE", help)


run_argument = click.argument("run_dir", metavar="RUN", type=PATH)
config_argument = click.argument("config_path", metavar="CONFIG", type=PATH)
cluster_option = click.option(
    "--cluster", metavar="local|PROFILE", help="Where to run. Default: where the run last ran, or local."
)
wait_option = click.option("--wait", is_flag=True, help="On Slurm, stay until the work has ended.")
gpus_option = click.option(
    "--gpus", metavar="all|0,1,2", help="On this machine, run an engine on each of these GPUs."
)
gpus_per_engine_option = click.option(
    "--gpus-per-engine", type=int, metavar="N", help="With --gpus, give each engine N of them. Default: 1."
)
