"""Reads the few settings of a site's Slurm that change what we do."""

import re
from dataclasses import dataclass

from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.programs import SlurmUnavailable

_DEFAULT_MAX_ARRAY = 1001


@dataclass(frozen=True)
class Site:
    """A site is one cluster's configuration. The defaults stand in where Slurm does not tell."""

    name: str | None = None
    max_array: int = _DEFAULT_MAX_ARRAY
    """How many tasks an array may have, if its indices start at 0."""
    has_private_jobs: bool = False
    """Users see only their own jobs in the queue."""
    gives_whole_nodes: bool = False
    """No partition lets jobs share a node."""


def read_site(cluster: str | None = None) -> Site:
    try:
        config = programs.call("scontrol", "show", "config", timeout=20, cluster=cluster)
    except SlurmUnavailable:
        return Site()
    settings = dict(re.findall(r"^(\w+) *= *(.*?) *$", config, re.MULTILINE))
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return Site(
        name=settings.get("ClusterName"),
        max_array=max(1, min(map(int, limits), default=_DEFAULT_MAX_ARRAY)),
        has_private_jobs="jobs" in settings.get("PrivateData", "").split(","),
        gives_whole_nodes=settings.get("SelectType") == "select/linear",
    )
