"""Reads what Slurm has granted to this process, so that stages and engines need not.

The local runner uses it too, as a user may start that inside an allocation of their own.
"""

import os


def own_task_id() -> str | None:
    """Return the id of the Slurm job or array task that we run in, or None outside Slurm."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # SLURM_JOB_ID of an array's last task names the whole array
        return f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def cores() -> int:
    """Count the cores that we may use: those of the machine, or fewer if Slurm has granted fewer."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(available, int(granted or available))


def tell_engines() -> None:
    """Set the environment variables from which engines learn their threads and how much to log."""
    if granted := os.environ.get("SLURM_CPUS_PER_TASK"):
        os.environ["TSBATCH_GRANTED_CPUS"] = granted
    else:  # it may be inherited from the job that submitted this one
        os.environ.pop("TSBATCH_GRANTED_CPUS", None)
    if own_task_id():  # a job writes to a log, where detail helps, and not to a terminal
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "INFO")


def gpus_held(asked: int) -> int:
    """Count the GPUs of our job. Where jobs get whole nodes, they may be more than it asked for."""
    granted = os.environ.get("SLURM_GPUS_ON_NODE", "")
    listed = os.environ.get("SLURM_JOB_GPUS", "")
    return max(asked, int(granted) if granted.isdecimal() else len(listed.split(",")) if listed else 0)
