"""Holds a profile against the cluster, and says how grave each fault is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.config.profile import JobKind, Profile
from tsbatch.config.schema import Config
from tsbatch.errors import InputError
from tsbatch.runners.missing import shards_per_task
from tsbatch.runners.slurm import profile_checks as checks
from tsbatch.runners.slurm.partitions import Nodes, has_other_machines, read_nodes
from tsbatch.runners.slurm.programs import SlurmUnavailable
from tsbatch.runners.slurm.sbatch import check_path
from tsbatch.setup.doctor.finding import Finding, Level, failed, ok, skipped, warning
from tsbatch.setup.doctor.storage import check_sharing
from tsbatch.state.run import RunState
from tsbatch.store.run import Run


def check_site(profile: Profile, config: Config | None, run: Run | None, run_dir: Path) -> Iterator[Finding]:
    kinds = checks.kinds_on_gpus(config) if config else [JobKind("generate")]
    try:
        check_path(run_dir)
    except InputError as error:
        yield failed("run", error)
    if config:
        yield from (warning("profile", note) for note in checks.likely_slips(profile, kinds))
        yield from _check_gpus(profile, config)
        yield from _check_network(profile, config)
    try:
        checks.check_installed()
        nodes = read_nodes(profile.cluster)
        yield from _check_requests(profile, kinds, nodes)
        yield _check_arrays(profile, run)
        yield from check_sharing(profile, config, run_dir, has_other_machines(profile.cluster))
    except InputError as error:
        yield failed("slurm", error)
    except SlurmUnavailable as error:
        yield failed("slurm", f"{str(error).rstrip('.')}. Check that `sinfo` works here, and try again.")


def _check_gpus(profile: Profile, config: Config) -> Iterator[Finding]:
    for model in config.models:
        gpus, section = (
            profile.resources("generate", model.label).gpu_count,
            profile.place_of("generate", model.label),
        )
        if not gpus and model.engine_class.loads_weights and model.engine_args.get("device") != "cpu":
            fix = f'Set `{section}.gres`, such as "gpu:1", unless it is meant to run on CPUs.'
            yield warning("gpu", f"The jobs of {model.label} ask for no GPU. {fix}")
        if gpus and model.engine_class.is_remote:
            fix = f"Give it `gres: null` and a CPU partition under `models.{model.label}`."
            yield warning("gpu", f"A server samples {model.label}, so its jobs' GPUs would be idle. {fix}")
    for name, scorer in config.scorers.items():
        if scorer.model and not profile.resources("score", name).gpu_count:
            fix = f"Set `{profile.place_of('score', name)}.gres`, unless it is meant to run on CPUs."
            yield warning("gpu", f"The jobs of the scorer {name} ask for no GPU. {fix}")


def _check_network(profile: Profile, config: Config) -> Iterator[Finding]:
    if any(dataset.grader for dataset in config.datasets) and "network" not in profile.model_fields_set:
        yield warning(
            "network",
            "The grader will be called from the `cpu` nodes. If those have no network, name a partition that "
            "has one under `network`, or set `network: login`.",
        )


def _check_requests(profile: Profile, kinds: Sequence[JobKind], nodes: Sequence[Nodes]) -> Iterator[Finding]:
    for kind in checks.kinds_of_job(profile, kinds):
        yield (finding := _check_request(profile, kind, nodes))
        if note := checks.misjudged_gpus(profile, kind, nodes):
            yield warning("gpu", note)
    # By default the advance job is a smaller one of the last kind, and would only repeat its fault.
    if finding.level is Level.OK or profile.advance.model_fields_set:
        accepted = checks.with_accepted_advance(profile)
        yield _check_request(accepted, JobKind("advance"), nodes)
        if accepted is not profile:
            fix = "Give it a partition that needs none under `advance`, or raise `advance_every`."
            yield warning("gpu", f"The site refuses the advance job without a GPU, so it takes one. {fix}")


def _check_request(profile: Profile, kind: JobKind, nodes: Sequence[Nodes]) -> Finding:
    resources = profile.resources(*kind)
    if fault := checks.refusal(profile, kind, nodes):
        return failed("slurm", fault)
    if fault := checks.overlong(profile, kind, nodes):
        return warning("slurm", fault) if resources.qos else failed("slurm", fault)
    if fault := checks.partition_down(profile, kind, nodes):
        return warning("slurm", fault)
    return ok(
        "slurm", f"sbatch accepts the {profile.place_of(*kind)} jobs: {checks.describe_request(resources)}"
    )


def _check_arrays(profile: Profile, run: Run | None) -> Finding:
    tasks = {}
    if run:
        run_state = RunState(run)
        shards = Counter(str(item.model) for item in run_state.unfinished(Stage.GENERATE))
        tasks = {name: ceil(n / shards_per_task(run_state, name, profile)) for name, n in shards.items()}
    try:
        text, has_room = checks.describe_arrays(profile, tasks)
    except InputError as error:
        return failed("limits", error)
    if run is None:
        return skipped("limits", "The number of tasks depends on the questions and models.")
    return ok("limits", text) if has_room else warning("limits", text)
