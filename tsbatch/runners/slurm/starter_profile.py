"""Makes a first profile: the shipped one, with this cluster's names and sizes put in."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tsbatch.config.profile import Resources, clock
from tsbatch.config.templates import templates
from tsbatch.errors import InputError
from tsbatch.runners.slurm.partitions import Nodes, read_nodes
from tsbatch.runners.slurm.programs import SlurmUnavailable, cluster_of_the_environment
from tsbatch.runners.slurm.sbatch import trial_submission
from tsbatch.text import memory_size

Settings = dict[str, Any]

_BEST_GPUS_FIRST = ("h100", "h200", "b200", "a100", "l40", "a40", "a6000")
_SPECIAL_PURPOSE = re.compile(r"debug|dev|test|interact|urgent|preempt|scaveng|admin|maint|viz|login|xfer")
_MIG_SLICE = re.compile(r"\dg\.\d+gb")
_GENERATE_SECONDS, _CPU_SECONDS = 4 * 3600, 3600
_MOST_TRIALS = 6
_GPUS_AT_ONCE = 64


@dataclass
class StarterProfile:
    """This is the text of a first profile, with notes for the user on how it was filled in."""

    text: str
    notes: list[str] = field(default_factory=list)


def starter_profile() -> StarterProfile:
    template = (templates("slurm") / "h100.yaml").read_text(encoding="utf-8")
    try:
        cluster = (cluster_of_the_environment() or (None, None))[1]
        nodes = read_nodes(cluster)
        if not nodes:
            raise SlurmUnavailable("sinfo lists no partition that is up")
        generate, generate_refusal = _first_accepted(generate_choices(nodes), "generate", cluster)
        cpu, cpu_refusal = _first_accepted(cpu_choices(nodes), "cpu", cluster)
    except SlurmUnavailable as error:
        note = f"It is a template for H100 nodes, as {str(error).rstrip('.')}. Put in your site's names."
        return StarterProfile(template, [note])
    heading = "# Filled in from sinfo. Add your account and set-up lines, and check it with\n"
    text = _filled(_filled(heading + template.partition("\n")[2], "generate", generate), "cpu", cpu)
    if cluster:
        text = text.replace("account:", f"cluster: {json.dumps(cluster)}\naccount:", 1)
    gpus = generate["gres"] or ("without --gres" if "gpus" in generate else "no GPU, as sinfo lists none")
    summary = f"Sampling goes to partition {generate['partition']} ({gpus}), the rest to {cpu['partition']}."
    notes = [summary, _about_whole_nodes(generate, nodes), generate_refusal or cpu_refusal]
    return StarterProfile(text, list(filter(None, notes)))


def _about_whole_nodes(generate: Settings, nodes: Sequence[Nodes]) -> str | None:
    if "gpus_per_engine" in generate:
        return "Its jobs get whole nodes, so each runs an engine on every GPU (gpus_per_engine: 1)."
    if not generate["gres"] and any(k.is_exclusive for k in nodes if k.partition == generate["partition"]):
        return "Its jobs get whole nodes. If those have GPUs, set `generate.gpus` and `gpus_per_engine: 1`."
    return None


def generate_choices(nodes: Sequence[Nodes]) -> list[Settings]:
    """List settings for sampling, best first. Each is one GPU with its share of the node.

    Where a job gets the whole node anyway, it asks for all GPUs and runs an engine on each.
    """

    def rank(choice: tuple[Nodes, str]) -> tuple[Any, ...]:
        kind, gpu = choice
        names = " ".join([gpu] if gpu else [kind.partition, *kind.features]).lower()
        model = next((n for n, name in enumerate(_BEST_GPUS_FIRST) if name in names), len(_BEST_GPUS_FIRST))
        is_named_so = re.search("|".join(["gpu", *_BEST_GPUS_FIRST]), kind.partition.lower())
        is_short = _within_limit(kind, _GENERATE_SECONDS) < _GENERATE_SECONDS
        unfit = bool(_MIG_SLICE.search(gpu)), _is_special(kind)
        return *unfit, model, is_short, kind.is_exclusive, not is_named_so, kind.priority_tier, -kind.count

    choices = []
    offers = [(kind, gpu) for kind in nodes for gpu, _ in kind.gpus]
    for kind, gpu in sorted(offers, key=rank):
        gpus, count = kind.gpu_count, dict(kind.gpus)[gpu] if kind.is_exclusive else 1
        if kind.is_exclusive:
            settings = _sized(kind, kind.cpus, kind.megabytes * 9 // 10, _GENERATE_SECONDS)
            settings |= {"gpus_per_engine": 1, "parallel": max(1, _GPUS_AT_ONCE // count)}
        else:
            share = min(16, kind.cpus // gpus), min(128 << 10, kind.megabytes // gpus)
            settings = _sized(kind, *share, _GENERATE_SECONDS)
        settings["gres"] = f"gpu:{gpu}:{count}" if gpu else f"gpu:{count}"
        # Where GPUs have no type, only a feature tells the H100s from the rest of the partition.
        feature = next((f for name in _BEST_GPUS_FIRST for f in kind.features if name in f.lower()), None)
        if feature and not gpu:
            settings["constraint"] = feature
        choices.append(settings)
        if kind.is_exclusive:  # some such sites refuse --gres and --mem
            choices.append(settings | {"gres": None, "mem": None, "gpus": count})
    return choices or [choice | {"gres": None} for choice in cpu_choices(nodes, _GENERATE_SECONDS)]


def cpu_choices(nodes: Sequence[Nodes], time: int = _CPU_SECONDS) -> list[Settings]:
    """List settings for the jobs that need no GPU, best first."""

    def rank(kind: Nodes) -> tuple[Any, ...]:
        is_short = _within_limit(kind, time) < time
        is_named_so = "cpu" in kind.partition.lower()
        return (
            _is_special(kind),
            bool(kind.gpus),
            is_short,
            kind.is_exclusive,
            not kind.is_default,
            not is_named_so,
            -kind.count,
        )

    return [
        _sized(kind, min(8, kind.cpus), min(16 << 10, kind.megabytes * 9 // 10), time)
        for kind in sorted(nodes, key=rank)
    ]


def _is_special(kind: Nodes) -> bool:
    return bool(_SPECIAL_PURPOSE.search(kind.partition.lower()))


def _within_limit(kind: Nodes, time: int) -> int:
    return min(time, kind.time_limit or time)


def _sized(kind: Nodes, cpus: int, megabytes: int, time: int) -> Settings:
    return {
        "partition": kind.partition,
        "cpus": max(1, cpus),
        # A site that does not schedule memory reports 1 MB, and refuses any request.
        "mem": memory_size(megabytes) if megabytes >= 1 << 10 else None,
        "time": clock(_within_limit(kind, time)),
    }


def _first_accepted(
    choices: list[Settings], section: str, cluster: str | None
) -> tuple[Settings, str | None]:
    """Return the first choice that sbatch accepts, as sinfo also lists partitions that are closed to us.

    If it accepts none, return the best choice and the reason for its refusal.
    """
    distinct = [choice for number, choice in enumerate(choices) if choice not in choices[:number]]
    refusals = []
    for choice in distinct[:_MOST_TRIALS]:
        try:
            asked = {key: value for key, value in choice.items() if key != "parallel"}
            trial_submission(Resources(**asked), section, cluster)
        except InputError as error:
            refusals.append(str(error))
        else:
            return choice, None
    return choices[0], refusals[0]


def _filled(text: str, section: str, settings: Settings) -> str:
    """Put new values into one section of a profile. Its comments stay, which a YAML dump would lose."""
    match = re.search(rf"^{section}:.*\n((?:  .*\n)+)", text, re.MULTILINE)
    assert match
    lines = {line.partition(":")[0].strip(): line for line in match[1].splitlines(keepends=True)}
    for key, value in settings.items():
        comment = re.search(r"  #.*", lines.get(key, ""))
        lines[key] = f"  {key}: {json.dumps(value)}{comment[0] if comment else ''}\n"
    return text[: match.start(1)] + "".join(lines.values()) + text[match.end(1) :]
