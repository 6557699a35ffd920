"""Make real runs of the quickstart, for the benchmarks of cost.

A run that is there already is not drawn again.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from tsbatch.commands.launch import launch
from tsbatch.config.load import load_config
from tsbatch.config.templates import templates
from tsbatch.control import Listener
from tsbatch.runners.jobs import Goal
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.store.samples.names import Totals

CONFIG = templates("configs") / "quickstart.yaml"


def launch_quickstart(
    path: Path, scale: int, goal: Goal, *settings: str, listener: Listener | None = None
) -> Run:
    """Launch the quickstart with `scale` times its samples."""
    if scale > 1:
        samples = scale * yaml.safe_load(CONFIG.read_text())["samples"]
        settings += (f"samples={samples}", f"voting.min_rounds={samples // 8}")
    started = launch(*load_config(CONFIG, settings), path, None, goal, listener or Listener())
    if started.failures:
        raise RuntimeError("\n".join(started.failures))
    return started.run


def full_run(folder: Path, scale: int) -> Run:
    """Draw a pilot, and then the rest of the run."""
    path = folder / f"quickstart-x{scale}"
    if not (Run.exists(path) and RunState(Run.open(path)).complete):
        launch_quickstart(path, scale, Goal(("generate",), pilot=True))
        launch_quickstart(path, scale, Goal())
    return Run.open(path)


def totals(run: Run) -> Totals:
    return sum((pair_state.totals for pair_state in RunState(run).pairs.values()), Totals())


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextmanager
def kept_or_temporary(folder: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield folder or Path(scratch)


def arguments(description: str | None) -> tuple[Path | None, list[int]]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=Path, help="keep the runs here, as quickstart-xN, and reuse them")
    parser.add_argument("--scale", type=int, nargs="*", default=[1], help="times the quickstart's samples")
    given = parser.parse_args()
    return given.runs, given.scale
