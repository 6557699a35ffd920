"""These checks say whether Slurm would take a profile's jobs, and read them as the user meant."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tsbatch.chain import CHAIN, GPU_SECTIONS, Stage
from tsbatch.config.profile import PREFIX, JobKind, Profile, Resources, clock
from tsbatch.config.schema import Config
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.jobs import read_profile
from tsbatch.runners.queue import Queue
from tsbatch.runners.slurm.partitions import Nodes, describe_nodes, nodes_for, read_nodes
from tsbatch.runners.slurm.programs import SlurmUnavailable, is_installed
from tsbatch.runners.slurm.sbatch import check_path, room_for, trial_submission
from tsbatch.runners.slurm.site import read_site
from tsbatch.store.run import Run
from tsbatch.text import counted


def kinds_on_gpus(config: Config, stages: Sequence[Stage] = CHAIN) -> list[JobKind]:
    """List the kinds of job that run a config's models and reward models in these stages."""
    kinds = [JobKind("generate", model.label) for model in config.models]
    kinds += [JobKind("score", name) for name, scorer in config.scorers.items() if scorer.model]
    return [kind for kind in kinds if kind.section in {stage.line.section for stage in stages}]


def check_installed() -> None:
    if not is_installed():
        raise InputError("sbatch is not on this machine's PATH. Use a login node, or --cluster local.")


def check_cluster(profile: Profile, run_dir: Path, on_gpus: Sequence[JobKind]) -> None:
    """Raise InputError if there is no Slurm, or it refuses the resources of any job. Submit nothing."""
    check_path(run_dir)
    check_installed()
    # A trial is also refused while the nodes are only down, so what once passed is not tried again.
    last = read_profile(Run.open(run_dir)) if Run.exists(run_dir) else None
    for kind in [*kinds_of_job(profile, on_gpus), JobKind("advance")]:
        if last is None or (profile.cluster, profile.resources(*kind)) != (
            last.cluster,
            last.resources(*kind),
        ):
            _try(with_accepted_advance(profile) if kind.section == "advance" else profile, kind)


def check_same_cluster(queue: Queue, profile: Profile) -> None:
    """Refuse to submit to one cluster while jobs are on another, as no job can wait for one elsewhere."""
    jobs = [task.job for task in queue.live if task.job.details.cluster != profile.cluster]
    names = {job.details.cluster_name for job in jobs if job.details.cluster_name}
    if names and (others := names - {read_site(profile.cluster).name}):
        raise WorkError(
            f"{queue.run.path} has jobs on the cluster {others.pop()}. Wait for them, or run "
            "`tsbatch cancel` first."
        )


def _try(profile: Profile, kind: JobKind) -> None:
    trial_submission(profile.resources(*kind), profile.place_of(*kind), profile.cluster)


def with_accepted_advance(profile: Profile) -> Profile:
    """Give the advance job the GPUs of the other CPU jobs, if the site takes no job without them."""
    if profile.resources("cpu").gpus_asked and "gres" not in profile.advance.model_fields_set:
        try:
            _try(profile, JobKind("advance"))
        except InputError:
            return profile.with_gpus_for_advance()
    return profile


def kinds_of_job(profile: Profile, on_gpus: Sequence[JobKind]) -> list[JobKind]:
    """Return one kind for each section of the profile that is in use, but for `advance`."""
    has_network = "network" in profile.model_fields_set and not profile.network.login
    kinds = [*on_gpus, *([JobKind("network")] if has_network else []), JobKind("cpu")]
    return list({(kind.section, profile.place_of(*kind)): kind for kind in kinds}.values())


def refusal(profile: Profile, kind: JobKind, nodes: Sequence[Nodes]) -> str | None:
    """Say why sbatch refuses these jobs, and what the cluster has instead. Return None if it takes them."""
    try:
        _try(profile, kind)
    except InputError as error:
        resources = profile.resources(*kind)
        chosen = nodes_for(resources, nodes)
        offered = chosen if any(node.gpus or not resources.gpus_asked for node in chosen) else nodes
        return f"{error} The cluster has: {describe_nodes(offered)}."
    return None


def overlong(profile: Profile, kind: JobKind, nodes: Sequence[Nodes]) -> str | None:
    """Describe a time limit above the partition's. Slurm takes such a job, and never starts it."""
    asked, key = profile.resources(*kind), f"{profile.place_of(*kind)}.time"
    limit = max((node.time_limit or math.inf for node in nodes_for(asked, nodes)), default=math.inf)
    if not asked.time or asked.seconds <= limit:
        return None
    return (
        f"`{key}` is {asked.time}, but the partition allows {clock(int(limit))}. Unless a `qos` lifts that "
        f"limit, the jobs never start: use --set {PREFIX}{key}={clock(int(limit))}."
    )


def partition_down(profile: Profile, kind: JobKind, nodes: Sequence[Nodes]) -> str | None:
    asked = profile.resources(*kind)
    if not asked.partition or nodes_for(asked, nodes):
        return None
    return (
        f"sinfo does not list `{profile.place_of(*kind)}.partition`, {asked.partition}, as up. Its jobs will "
        "wait until it is; choose another if that may take long."
    )


def misjudged_gpus(profile: Profile, kind: JobKind, nodes: Sequence[Nodes]) -> str | None:
    """Say so if these jobs would hold other GPUs than the profile reckons with."""
    asked, section = profile.resources(*kind), profile.place_of(*kind)
    chosen = nodes_for(asked, nodes)
    asks_for_node = (asked.sbatch or {}).get("exclusive") is True
    whole = [node for node in chosen if node.is_exclusive or asks_for_node]
    if asked.gpus and not asked.gpus_asked and chosen and not whole and any(node.gpus for node in chosen):
        return (
            f"`{section}.gpus` asks Slurm for nothing, and this partition gives GPUs only on request. "
            f'Write `gres: "gpu:{asked.gpus}"` instead.'
        )
    node = min(whole, key=lambda node: node.gpu_count, default=None)
    if node is None:
        return None
    given = f"Partition {node.partition} gives each `{section}` job a whole node"
    if kind.section not in GPU_SECTIONS:
        return (
            f"{given}, with GPUs that it does not use. Choose one without, if you can." if node.gpus else None
        )
    if kind.section != "generate":
        return (
            f"{given}, and a scorer may not need its {node.gpu_count} GPUs." if node.gpu_count > 1 else None
        )
    if not node.gpus and not asked.gpu_count:
        return f"{given}. If that has GPUs, give their number as `gpus`, and set `gpus_per_engine: 1`."
    if node.gpu_count <= asked.gpu_count:
        return None
    count = f"gpus: {node.gpu_count}"
    if asked.gres and not asked.gpus:
        count = f"gres: {re.sub(r':[0-9]+$', '', asked.gres)}:{node.gpu_count}"
    per_engine = asked.gpus_per_engine or max(1, asked.gpu_count)
    return (
        f"{given}, and bills its {node.gpu_count} GPUs, but the profile plans for {asked.gpu_count}. To use "
        f"them all, set `{count}` and `gpus_per_engine: {per_engine}` there."
    )


def site_notes(profile: Profile, on_gpus: Sequence[JobKind]) -> list[str]:
    """List what is wrong with jobs that Slurm has taken all the same."""
    try:
        nodes = read_nodes(profile.cluster)
    except SlurmUnavailable:
        return []
    checks, kinds = (overlong, misjudged_gpus), kinds_of_job(profile, on_gpus)
    return [note for kind in kinds for check in checks if (note := check(profile, kind, nodes))]


def describe_request(resources: Resources) -> str:
    partition = f"partition {resources.partition}" if resources.partition else "the default partition"
    engines = resources.engines > 1 and counted(resources.engines, "engine")
    cpus = resources.cpus and counted(resources.cpus, "CPU")
    parts = (partition, resources.gres, engines, cpus, resources.mem, resources.time)
    return ", ".join(part for part in parts if part)


def describe_arrays(profile: Profile, tasks: Mapping[str, int]) -> tuple[str, bool]:
    """Describe the arrays for so many generate tasks by model, and say whether the site has room to start.

    Raises InputError if the profile's arrays are too large for the site.
    """
    most, total = read_site(profile.cluster).max_array, sum(tasks.values())
    size = profile.max_array or most
    if size > most:
        raise InputError(
            f"`max_array` is {size}, but this cluster's arrays hold at most {most} tasks (MaxArraySize). "
            "Remove it from the profile."
        )
    arrays = sum(math.ceil(count / size) for count in tasks.values())
    text = (
        f"{counted(total, 'generate task')} in {counted(arrays, 'array')} of at most {size:,}, "
        f"up to {profile.parallel('generate')} at once"
    )
    tried, resources = min(total, most), profile.resources("generate", next(iter(tasks), None))
    if not total or (room := room_for(resources, tried, profile.cluster)) == tried:
        return text, True
    if room < 2:  # one place is for the advance job
        return f"{text}, but the site lets you queue no more now. Let other jobs end.", False
    return f"{text}; the site lets you queue {room:,} now, and the rest will follow", True


def likely_slips(profile: Profile, on_gpus: Sequence[JobKind]) -> Iterator[str]:
    """Yield a note for each thing in the profile that is valid, but seldom meant."""
    models = [str(kind.model) for kind in on_gpus]
    for name in profile.models:
        if name not in models:
            known = ", ".join(models)
            yield f"The profile has resources for '{name}', which is not a model of this config ({known})."
    jobs = kinds_of_job(profile, on_gpus)
    for section, asked in {profile.place_of(*job): profile.resources(*job) for job in jobs}.items():
        if (mem := asked.mem) and mem.isdecimal() and 0 < int(mem) < 1000:
            yield f"To Slurm, {section}.mem {mem} is {mem} megabytes. For gigabytes, write {mem}G."
        if (time := asked.time) and re.fullmatch(r"([1-9]|12|24|48)(:00)?", time):
            count = asked.seconds // 60
            yield f"To Slurm, {section}.time {time} is {count} minute(s). For hours, write {count}:00:00."
        if asked.gpus_per_engine and (idle := asked.gpu_count % asked.gpus_per_engine):
            yield f"{section}.gpus_per_engine is {asked.gpus_per_engine}, so {idle} GPU(s) a job stay idle."
