"""Does a run survive 112 faults? It needs Slurm installed, and takes up to ten minutes a seed.

A deterministic engine samples on a private Slurm while faults are dealt in a seeded order: SIGKILL, scancel,
preemption, time warnings and time-outs, nodes down and killed, controller restarts, corrupt files, and
`resubmit` from two shells at once. A fault counts only if it found something to hit. The user types nothing
but `tsbatch resubmit`. At the end every trace is compared with that of an undisturbed run, and the rows on
disk are counted, so that a trace stored twice would show. Any difference raises.

    python -m benchmarks.faults [--faults N] [--seed N] [--settled]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.figures import Figure, show
from tests import runs
from tests.cluster import private_cluster
from tests.runners.slurm.faults import survive
from tests.runners.slurm.sweeps import Sweep

SETTLED = {"early_exit": "settled", "wave_rounds": 4, "settled_after": 120, "shard_traces": 500}
"""Cells settle late, so that the run outlasts its faults."""


def measure(faults: int = 112, seed: int = 1, settled: bool = False) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder, private_cluster() as cluster:
        sweep = Sweep(cluster, Path(folder))
        dealt = survive(sweep, seed, faults, **SETTLED if settled else {})
        expected, found = sweep.undisturbed(), runs.traces(sweep.run)
        same = sum(found.get(identity) == trace for identity, trace in expected.items())
        twice = runs.rows_on_disk(sweep.run) - len(found)
    return [
        Figure(
            f"A {'settled ' if settled else ''}run on Slurm under {dealt.total()} faults (seed {seed})",
            "the same run, undisturbed",
            f"{same:,} of {len(expected):,} traces identical, {twice} stored twice",
            ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in dealt.most_common()),
        )
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=112)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--settled", action="store_true", help="with early_exit: settled")
    show(measure(**vars(parser.parse_args())))
