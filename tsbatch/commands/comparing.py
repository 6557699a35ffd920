"""Finds the paired differences that `tsbatch compare` prints."""

from collections.abc import Collection, Sequence
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.errors import InputError
from tsbatch.report.compare.differences import Match, MixMatch, matches_and_mixes
from tsbatch.report.compare.models import model_mixes, models_in, pairings
from tsbatch.runners.jobs import Goal, read_profile
from tsbatch.runners.local import run_locally
from tsbatch.runners.slurm.programs import is_installed
from tsbatch.state.run import RunState
from tsbatch.store.run import Run


def compare_runs(
    run_dirs: Sequence[Path], reference: str, datasets: Collection[str], mixes: Sequence[Sequence[str]] = ()
) -> tuple[list[Match], list[MixMatch], list[str]]:
    """Set each model, and each mix of models, against the reference. Also explain what is left out.

    Raises InputError if no pair can be compared.
    """
    absences = [line for run_dir in dict.fromkeys(run_dirs) for line in _bring_up_to_date(Run.open(run_dir))]
    models = models_in(run_dirs)
    sides, notices = pairings(models, reference, datasets)
    mixed, gaps = model_mixes(models, mixes, sides)
    found, mixed = matches_and_mixes(sides, mixed)
    notices += gaps
    notices += [
        f"{match.side.pool.model} on {match.side.pool.dataset} is left out: early exit or a selection of "
        "traces has biased its or the reference's figures, or no question has traces of both."
        for match in found
        if not match.comparisons
    ]
    doubted = dict.fromkeys(
        (p.model, p.dataset, *p.in_doubt) for pair in sides for side in pair if (p := side.pool).in_doubt
    )
    notices += [
        f"{model} on {dataset} is in doubt ({', '.join(kinds)}). Its run's report says why, and what to do."
        for model, dataset, *kinds in doubted
    ]
    if not any(match.comparisons for match in found):
        raise InputError("\n".join([*notices, "Compare runs that were sampled in full."]))
    return found, mixed, notices + [f"{absence}." for absence in absences]


def _bring_up_to_date(run: Run) -> list[str]:
    """Make outdated pools anew, and return a line for each pair that has absent traces."""
    run_state = RunState(run)
    outdated = [
        pair_state
        for pair_state in run_state.pairs.values()
        if not pair_state.has_rows(Stage.AGGREGATE) and any(pair_state.pool_path.parent.glob("pool.*"))
        if pair_state.is_sampled
    ]
    # On a cluster, grading samples is too much work for a login node.
    is_light = all(pair_state.is_verified or pair_state.absent for pair_state in outdated)
    if outdated and (is_light or read_profile(run) is None or not is_installed()):
        run_locally(run, Goal.through(Stage.VOTE))
    return run_state.absences()
