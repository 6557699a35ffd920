"""Asks sinfo which partitions and nodes a cluster offers."""

import re
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tsbatch.config.profile import Resources, clock, seconds
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.site import read_site
from tsbatch.text import counted, memory_size

# Bare letters have no width limit. Features go last, as some sites write `|` in them.
_FORMAT = "%P|%a|%l|%c|%m|%G|%p|%D|%h|%f"
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?:(\d+)(?=$|[,(])")
_MOST_DESCRIBED = 8


@dataclass(frozen=True)
class Nodes:
    """This describes the nodes of one kind in one partition."""

    partition: str
    is_default: bool
    time_limit: int | None
    """It is in seconds, or None if there is no limit."""
    cpus: int
    megabytes: int
    gpus: tuple[tuple[str, int], ...]
    """(type, count) in each node; the type is empty where the site gives none."""
    priority_tier: int
    count: int
    is_exclusive: bool
    """A job gets the whole node, and is billed for it, however little it asks for."""
    features: tuple[str, ...]

    @property
    def gpu_count(self) -> int:
        return sum(count for _, count in self.gpus)


def read_nodes(cluster: str | None = None) -> list[Nodes]:
    """List the nodes of the partitions that are up. Raises SlurmUnavailable."""
    listing = programs.call(
        "sinfo", "--noheader", "--exact", f"--format={_FORMAT}", timeout=30, cluster=cluster
    )
    return parse_nodes(listing, read_site(cluster).gives_whole_nodes, _exclusive_partitions(cluster))


def _exclusive_partitions(cluster: str | None) -> set[str]:
    """Ask scontrol which partitions give whole nodes. From Slurm 26.05 on, sinfo no longer shows that."""
    try:
        listing = programs.call("scontrol", "show", "partition", timeout=20, cluster=cluster)
    except programs.SlurmUnavailable:
        return set()
    partitions = listing.split("PartitionName=")[1:]
    return {each.split()[0] for each in partitions if re.search(r"\bExclusive=(?:NODE|TOPO)\b", each)}


def parse_nodes(
    listing: str, gives_whole_nodes: bool = False, exclusive: Collection[str] = ()
) -> list[Nodes]:
    found = []
    for line in listing.splitlines():
        fields = [field.strip() for field in line.split("|", 9)]
        if len(fields) < 10 or fields[1] != "up" or not _number(fields[7]):
            continue
        name, _, limit, cpus, memory, gres, tier, count, sharing, features = fields
        found.append(
            Nodes(
                partition=name.removesuffix("*"),
                is_default=name.endswith("*"),
                time_limit=seconds(limit) if re.search("[1-9]", limit) else None,
                cpus=_number(cpus),
                megabytes=_number(memory),
                gpus=tuple((kind, int(number)) for kind, number in _GPUS.findall(gres) if int(number)),
                priority_tier=_number(tier),
                count=_number(count),
                is_exclusive=gives_whole_nodes
                or name.removesuffix("*") in exclusive
                or sharing.upper().startswith("EXCLUSIV"),
                features=() if features == "(null)" else tuple(features.split(",")),
            )
        )
    return found


def _number(text: str) -> int:
    """Read the number that a field starts with. sinfo writes `32+` for nodes that differ."""
    return int(match[0]) if (match := re.match(r"\d+", text)) else 0


def has_other_machines(cluster: str | None) -> bool:
    """Say whether the cluster has nodes besides this machine. If not, every folder is shared."""
    hosts = programs.call("sinfo", "--noheader", "--Node", "--format=%n", timeout=30, cluster=cluster).split()
    return bool(
        {host.partition(".")[0] for host in hosts} - {"localhost", socket.gethostname().partition(".")[0]}
    )


def nodes_for(resources: Resources, nodes: Sequence[Nodes]) -> list[Nodes]:
    """Return the nodes of the partitions that the resources name, or else those of the default partition."""
    if not resources.partition:
        return [kind for kind in nodes if kind.is_default]
    return [kind for kind in nodes if kind.partition in resources.partition.split(",")]


def describe_nodes(nodes: Sequence[Nodes]) -> str:
    """Describe the nodes in one line, such as `gpu (gpu:h100:4, 64 CPUs, 500G, up to 4:00:00)`."""

    def describe(kind: Nodes) -> str:
        gpus = [f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in kind.gpus]
        limit = [f"up to {clock(kind.time_limit)}"] if kind.time_limit else []
        whole = ["whole nodes"] if kind.is_exclusive else []
        sizes = [*whole, *gpus, counted(kind.cpus, "CPU"), memory_size(kind.megabytes), *limit]
        return f"{kind.partition} ({', '.join(sizes)})"

    if not nodes:
        return "no partition that is up"
    kinds = list(dict.fromkeys(map(describe, nodes)))
    more = "; see sinfo for more" if len(kinds) > _MOST_DESCRIBED else ""
    return "; ".join(kinds[:_MOST_DESCRIBED]) + more
