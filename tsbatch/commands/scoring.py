"""Carries out `tsbatch score`: it saves the scorers, and starts the stages from `score` on."""

from collections.abc import Sequence
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.commands.analysis_options import with_assignments
from tsbatch.commands.launch import Started, resume
from tsbatch.commands.stages import choose_runner
from tsbatch.config.schema import Config
from tsbatch.config.section import validate
from tsbatch.control import Listener
from tsbatch.errors import InputError
from tsbatch.runners.jobs import Goal
from tsbatch.runners.profiles import split_assignments
from tsbatch.runners.slurm.profile_checks import kinds_on_gpus
from tsbatch.scorers import pin_scorers
from tsbatch.state.score_columns import check_scorer_names
from tsbatch.store.run import Run, editing

_EXAMPLE = "scorers.orm.model=ORG/REWARD-MODEL"


def score_run(run_dir: Path, cluster: str | None, assignments: Sequence[str], listener: Listener) -> Started:
    """Score the stored traces that lack a score, and then bring the results up to date."""
    run, (of_config, of_profile) = Run.open(run_dir), split_assignments(assignments)
    config, goal = _changed(run.config, of_config), Goal.of(Stage.SCORE)
    if not (config.scorers or run.config.scorers):
        raise InputError(f"{run_dir} has no scorer. Name one, as in --set {_EXAMPLE}.")
    check_scorer_names(run, config.scorers)
    profile = choose_runner(run_dir, cluster, False, of_profile, kinds_on_gpus(config, goal.stages))
    versions = pin_scorers(config, run.manifest.scorers, fetch=True)
    if (config, versions) != (run.config, run.manifest.scorers):
        with editing(run_dir) as manifest:
            manifest.config, manifest.scorers = _changed(manifest.config, of_config), versions
    return resume(Run.open(run_dir), profile, goal, listener)


def _changed(config: Config, assignments: Sequence[str]) -> Config:
    """Apply the `--set` options. No other part of the config is looked at, so its files may be gone."""
    document = with_assignments(config, assignments, ("scorers", "max_gpu_hours"), _EXAMPLE)
    changed = validate(Config, document)
    for name, scorer in changed.scorers.items():
        if scorer.model and (folder := Path(scorer.model).expanduser()).is_dir():
            document.data["scorers"][name]["model"] = str(folder.resolve())
    return validate(Config, document)
