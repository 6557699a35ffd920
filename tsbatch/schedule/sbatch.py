"""From a job to its sbatch script and into the queue, through submitit."""

import io
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from tsbatch.config.cluster import Resources
from tsbatch.errors import InputError
from tsbatch.schedule import slurm
from tsbatch.schedule.entry import run_task
from tsbatch.schedule.failures import ATTEMPT_MARK, SETUP_MARK
from tsbatch.schedule.ledger import Job

_QUEUE_FULL = re.compile(r"SubmitJob|MaxSubmit|MaxJobCount|temporarily (unable|unavailable)", re.IGNORECASE)
_NO_ANSWER = re.compile(
    r"Unable to contact|timed out|Zero Bytes|Connection re|standby mode|no answer", re.IGNORECASE
)
_ALWAYS_OURS = ("ARRAY_INX", "JOB_NAME", "OUTPUT", "ERROR", "OPEN_MODE", "SIGNAL", "WAIT", "CLUSTERS")
_VARIABLE_OF = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}


class QueueFull(Exception):
    """The site allows no more jobs in the queue."""


class _Executor(SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # a dry run needs no Slurm

    def script(self, tasks: int) -> str:
        if tasks > 1:
            self.parameters["map_count"] = tasks
        return self._make_submission_file_text(self._submitit_command_str, "")


def check_path(run_dir: Path) -> None:
    if found := re.search(r"[%\\\n\r]", str(run_dir.absolute())):
        raise InputError(
            f"{run_dir.absolute()}: Slurm gives {found[0]!r} in a path a meaning of its own. "
            "Choose a --run-dir without it."
        )


def warning_lead(time_limit: int) -> int:
    """Seconds before its time limit at which a task saves its work."""
    return min(600, max(15, time_limit // 20))


def python_command(resources: Resources, run_dir: Path) -> str:
    python = resources.python or ("python" if resources.apptainer else shlex.quote(sys.executable))
    if Path(python).is_file():  # a path, perhaps with spaces, and not a command line
        python = shlex.quote(python)
    if not resources.apptainer:
        return python
    options = [
        *(["--nv"] if resources.gpus else []),
        "--bind",
        str(run_dir),
        *(resources.apptainer_args or ()),
    ]
    return f"{shlex.join(['apptainer', 'exec', *options, resources.apptainer])} {python}"


def setup_lines(resources: Resources) -> list[str]:
    """The user's lines, such that the first to fail ends the job and is named in its log."""
    return [
        "trap '' USR2",
        f"echo {shlex.quote(ATTEMPT_MARK)}",
        'export TSBATCH_JOB_STARTED="$(date +%s)"',
        "set -e",
        f"""trap 'echo "{SETUP_MARK} with status $?: $tsbatch_line"' EXIT""",
        *(text for line in resources.setup or () for text in (f"tsbatch_line={shlex.quote(line)}", line)),
        "trap - EXIT",
        "export HF_HUB_OFFLINE=1",
    ]


def sbatch_options(resources: Resources) -> dict[str, Any]:
    named = {
        name: getattr(resources, name)
        for name in ("account", "qos", "partition", "constraint", "gres", "mem")
    }
    options = named | {"cpus_per_task": resources.cpus, "requeue": True, "kill_on_invalid_dep": "yes"}
    if (resources.sbatch or {}).get("no_requeue"):
        del options["requeue"]
    options |= resources.sbatch or {}
    return {name: value for name, value in options.items() if value is not None and value is not False}


class Submission:
    def __init__(
        self, job: Job, resources: Resources, after: Sequence[str], parallel: int, **options: Any
    ) -> None:
        self.job = job
        self.options = sbatch_options(resources) | options
        if after:
            self.options["dependency"] = afterany(after)
        # Without srun and with exec, Python is the batch script. It alone gets the warning signal, which
        # would otherwise kill an engine's workers.
        self.options["signal"] = f"B:USR2@{warning_lead(resources.seconds)}"
        self.executor = _Executor(job.folder, python=f"exec {python_command(resources, Path(job.run_path))}")
        self.executor.update_parameters(
            job_name=job.name,
            time=resources.time,
            wckey=None,
            array_parallelism=parallel,
            stderr_to_stdout=True,
            use_srun=False,
            setup=setup_lines(resources),
            additional_parameters=self.options,
        )

    def script(self) -> str:
        return self.executor.script(len(self.job.tasks))

    def submit(self) -> str:
        """Raises QueueFull, SlurmUnavailable, or InputError if Slurm refuses the profile's options."""
        job = self.job
        job.save()
        count = len(job.tasks)
        try:
            with slurm.environment(_sbatch_environment(self.options)), redirect_stderr(io.StringIO()):
                # A folder and a number are all that is pickled: the code may change while the job waits.
                jobs = self.executor.map_array(run_task, [str(job.folder)] * count, range(count))
        except (FailedJobError, FailedSubmissionError) as error:
            refusal = _refusal(str(error), job.stage, job.details["section"])
            if not isinstance(refusal, slurm.SlurmUnavailable):  # else it may be in the queue all the same
                shutil.rmtree(job.folder, ignore_errors=True)
            raise refusal from None
        job.job_id = jobs[0].job_id.partition("_")[0]
        job.save()
        return job.job_id


def trial_submission(resources: Resources, stage: str, section: str) -> None:
    """Raise InputError if sbatch would refuse these resources."""
    options = sbatch_options(resources) | ({"time": resources.time} if resources.time else {}) | {"nodes": 1}
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    try:
        with slurm.environment(_sbatch_environment(options)):
            slurm.call("sbatch", "--test-only", *flags, script="#!/bin/bash\n")
    except slurm.SlurmUnavailable as error:
        refusal = _refusal(str(error).removeprefix("sbatch failed: "), stage, section)
        if not isinstance(refusal, QueueFull):
            raise refusal from None


def _sbatch_environment(options: dict[str, Any]) -> dict[str, str]:
    """SBATCH_* variables beat a script's own options, so those for which we have an option must go."""
    names = [*_ALWAYS_OURS, *(_VARIABLE_OF.get(name, name.upper()) for name in [*options, "time"])]
    return slurm.clean_environment(f"SBATCH_{name}" for name in names)


def _refusal(stderr: str, stage: str, section: str) -> Exception:
    reply = " ".join(stderr.replace("sbatch: error:", "").split())
    if _NO_ANSWER.search(reply):
        return slurm.SlurmUnavailable(f"sbatch failed: {reply}. Run the command again when Slurm answers.")
    if _QUEUE_FULL.search(reply):
        return QueueFull(reply)
    return InputError(f"Slurm refuses the {stage} job: {reply}. Correct `{section}` in the cluster profile.")


def afterany(job_ids: Sequence[str]) -> str:
    return "afterany:" + ":".join(job_ids)
