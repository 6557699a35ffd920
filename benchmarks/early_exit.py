"""Measure whether the tokens that early exit saves are saved time, on a real model.

It samples the quickstart's questions in full, and then with each kind of early exit, all with one seed and
one loaded engine. The time is that of `generate` and `verify` together, as early exit moves grading from one
to the other. Processor time covers every process, and a busy machine changes it less than wall time. Every
cell must end where the rule stops it on the run's own traces, or the benchmark raises.

    python -m benchmarks.early_exit [--engine E ...] [--samples N] [--batch N] [--modes M ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure, show
from benchmarks.quickstart import CONFIG, totals
from tests.engines.vllm_env import REPOSITORY, find_vllm, how_to_get
from tsbatch import open_run
from tsbatch.chain import Stage
from tsbatch.config.load import load_config
from tsbatch.control import Control, Setup
from tsbatch.runners.slurm.allocation import cores
from tsbatch.stages.execute import execute
from tsbatch.stages.generate.sampling import LoadedModel, generate
from tsbatch.stages.prepare.run import prepare
from tsbatch.state.run import RunState
from tsbatch.store.run import Run

MODES = ("settled", "vote", "verifier")
SAMPLES = 64
TEMPERATURES = (0.6,)
BATCH = 32
"""With this many traces in flight the full run is 24 batches. A shard of the default size is about 34."""


class Timed(NamedTuple):
    """This holds a finished run, and the seconds that sampling and grading it took."""

    run: Run
    processor: float
    wall: float


def processor_seconds(process: int) -> float:
    """Add up the processor time of a process and all of its descendants, living or ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = " ".join(path.read_text() for path in Path(f"/proc/{process}/task").glob("*/children"))
        living = sum(processor_seconds(int(child)) for child in children.split())
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + living
    return 0.0


def timed(path: Path, loaded: LoadedModel, *settings: str) -> Timed:
    run = prepare(*load_config(CONFIG, settings), path, lambda model: 3600).commit()

    def carry_out(stage: Stage) -> None:
        run_state = RunState(run)
        for item in run_state.unfinished(stage):
            execute(run_state, item, Setup(workers=cores()))

    processor, wall = processor_seconds(os.getpid()), time.perf_counter()
    generate(run, RunState(run).shards, loaded, Control(), cores())
    carry_out(Stage.VERIFY)
    measured = Timed(run, processor_seconds(os.getpid()) - processor, time.perf_counter() - wall)
    carry_out(Stage.AGGREGATE)
    if RunState(run).unfinished(Stage.GENERATE) or open_run(path).pool().n.sum() != totals(run).traces:
        raise RuntimeError(f"With {settings}, some cells did not end at their stops.")
    return measured


def agreement(full: Run, stopped: Run) -> str:
    expected, drawn = (
        {(t.question_id, t.arm, t.sample): t.text for t in open_run(run.path).traces()}
        for run in (full, stopped)
    )
    same = sum(expected[identity] == text for identity, text in drawn.items())
    solved = [int(open_run(run.path).pool().as_drawn().c.any(axis=1).sum()) for run in (stopped, full)]
    return f"{same:,} of {len(drawn):,} traces are the full run's; solves {solved[0]} against {solved[1]}"


def compare(
    engine: str, samples: int, temperatures: Sequence[float], modes: Sequence[str], batch: int
) -> Iterator[Figure]:
    """Run every mode with its default waves."""
    settings = [f"models.0.engine={engine}", "wave_rounds=null", "settled_after=4", "voting={}"]
    settings.append(f"temperatures={list(temperatures)}")
    # On a CPU, vLLM's blocks would otherwise be longer than these prompts, and none of them would be cached.
    arguments = {"batch_size": batch} if engine == "torch" else {"max_num_seqs": batch, "block_size": 32}
    settings.append(f"models.0.engine_args={json.dumps(arguments)}")
    with tempfile.TemporaryDirectory() as scratch, closing(LoadedModel()) as loaded:
        timed(Path(scratch, "warm-up"), loaded, *settings, "samples=1")
        settings.append(f"samples={samples}")
        full = timed(Path(scratch, "full"), loaded, *settings)
        for mode in modes:
            early = timed(Path(scratch, mode), loaded, *settings, f"early_exit={mode}")
            tokens = 1 - totals(early.run).tokens / totals(full.run).tokens
            processor, wall = 1 - early.processor / full.processor, 1 - early.wall / full.wall
            yield Figure(
                f"{mode}, {engine}, {totals(full.run).traces:,} traces in full, {batch} at a time",
                f"the full run: {full.processor:.0f} s of processor time, {full.wall:.0f} s of wall time",
                f"saves {tokens:.0%} of tokens, {processor:.0%} of processor time, {wall:.0%} of wall time",
                f"time saved over tokens saved: {processor / tokens:.2f} and {wall / tokens:.2f}; "
                + agreement(full.run, early.run)
                if tokens
                else "nothing stops early",
            )


def measure(
    engines: Sequence[str] = ("torch", "vllm"),
    samples: int = SAMPLES,
    temperatures: Sequence[float] = TEMPERATURES,
    modes: Sequence[str] = MODES,
    batch: int = BATCH,
) -> Iterator[Figure]:
    for engine in engines:
        if find_spec(engine):
            yield from compare(engine, samples, temperatures, modes, batch)
        elif engine == "vllm" and (found := find_vllm()):  # that Python prints its own rows
            arguments = ["--engine", engine, "--samples", str(samples), "--modes", *modes]
            arguments += ["--batch", str(batch), "--temperatures", *map(str, temperatures)]
            command = [found.python, "-m", "benchmarks.early_exit", *arguments]
            subprocess.run(command, env=found.environ, cwd=REPOSITORY, check=True)
        else:
            print(f"{engine}: {how_to_get() if engine == 'vllm' else 'not installed'}", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--engine", dest="engines", nargs="+", choices=["torch", "vllm"], default=["torch", "vllm"]
    )
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--temperatures", type=float, nargs="+", default=TEMPERATURES)
    parser.add_argument("--batch", type=int, default=BATCH, help="the most traces in flight")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    show(measure(**vars(parser.parse_args())))
