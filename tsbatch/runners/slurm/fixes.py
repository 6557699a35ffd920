"""Offers the command that is likeliest to get a failed array task through."""

import math
import re
import shlex
from pathlib import Path

from tsbatch.chain import Stage
from tsbatch.config.profile import PREFIX, clock
from tsbatch.runners.failures import Failure
from tsbatch.runners.jobs import Job


def fix_for(failure: Failure, job: Job, run_dir: Path) -> str:
    """Return what to type next. If a resource ran out, the command doubles it."""
    if own_fix := failure.detail.partition("To go on: ")[2]:
        return own_fix
    run = shlex.quote(str(run_dir))
    resubmit = f"tsbatch resubmit {run}"
    if not job.is_local and (setting := _doubled(failure, job)):
        section = job.details.section or job.kind.section
        return f"{resubmit} --set {shlex.quote(f'{PREFIX}{section}.{setting}')}"
    first = {
        "gpu_memory": "lower the batch size under the model's engine_args, then",
        "setup": "correct `setup` in the profile, then",
        "disk": "free some space, then",
        "error": f"read `tsbatch logs {run} --failed` and mend the cause, then",
    }
    if job.stage == Stage.SCORE:  # which also takes up a function that has been mended
        resubmit = f"tsbatch score {run}"
        first["gpu_memory"] = "lower the scorer's batch_tokens, then"
    if failure.kind == "error" and job.kind.section == "network" and not job.is_local:
        resubmit += f". If the compute nodes have no network, add --set {PREFIX}network=login"
    last = f"{resubmit} --cluster PROFILE" if failure.kind == "setup" else resubmit
    return f"{first.get(failure.kind, '')} {last}".strip()


def _doubled(failure: Failure, job: Job) -> str | None:
    """Return the profile's key for the resource that ran out, with twice its value, as `key=value`."""
    details = job.details
    if failure.kind == "time" and job.time_limit:
        return f"time={clock(120 * math.ceil(job.time_limit / 60))}"
    if failure.kind == "host_memory":
        key = "sbatch.mem_per_cpu" if details.mem_per_cpu else "mem"
        amount = re.fullmatch(r"(\d+)(\D*)", str(details.mem_per_cpu or details.mem or ""))
        return f"{key}={2 * int(amount[1])}{amount[2]}" if amount else f"{key}=64G"
    if failure.kind == "gpu_memory" and job.gpus_per_engine:
        fits = 2 * job.gpus_per_engine <= job.gpus
        return f"gpus_per_engine={2 * job.gpus_per_engine}" if fits else None
    if failure.kind == "gpu_memory" and details.gres:
        return f"gres={re.sub(r':[0-9]+$', '', details.gres)}:{2 * max(1, job.gpus)}"
    return None
