"""Writes a job's sbatch script and submits it, through submitit."""

import io
import os
import pkgutil
import re
import shlex
import shutil
import sys
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor, SlurmJob
from submitit.core.utils import DelayedSubmission, FailedJobError, FailedSubmissionError

from tsbatch.chain import Stage
from tsbatch.config.profile import Resources
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.failures import ATTEMPT_MARK, SETUP_MARK
from tsbatch.runners.jobs import Job
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.programs import SlurmUnavailable

_QUEUE_FULL = re.compile(
    r"SubmitJob|MaxSubmit|MaxJobCount|Slurm temporarily unable|Resource temporarily unavailable"
    r"|Too many simultaneous jobs",
    re.IGNORECASE,
)
_NO_ANSWER = re.compile(
    r"Unable to contact|(Socket|Connection) timed out|Zero Bytes|Connection re|standby mode|no answer",
    re.IGNORECASE,
)
_ONLY_ON_LOGIN_NODES = re.compile(r"not available on compute nodes", re.IGNORECASE)
# The second form is that of a wrapper which adds --parsable.
_JOB_ID = (r"Submitted batch job (\d+)", r"\A(\d+)(?:;\S+)?\Z")
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME")
_ALWAYS_OURS = (
    "ARRAY_INX JOB_NAME OUTPUT ERROR OPEN_MODE SIGNAL WAIT CLUSTERS TIMELIMIT REQUEUE NO_REQUEUE "
    "GRES GPUS GPUS_PER_NODE GPUS_PER_TASK"
)
_MEMORY = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")
_FOR_NOW = re.compile(
    r"nodes are busy|Required node not available|Required partition not available|Rate limit exceeded"
    r"|submissions? .{0,20}(disabled|suspended)"
)
ENVIRONMENT_FD = "TSBATCH_ENVIRONMENT_FD"
_ENTRY_POINT = "tsbatch.schedule.entry:run_task"
"""Jobs start in this function. It is named and not imported, as it lies in a layer above this one."""


class NotNow(WorkError):
    """Slurm refuses a job for a reason that passes, such as a partition that is drained for maintenance."""


class QueueFull(NotNow):
    """The site allows no more jobs in the queue."""


class _Executor(SlurmExecutor):
    """This is submitit's executor, extended to show a script, and to find a job's id behind a banner."""

    @classmethod
    def affinity(cls) -> int:
        return 2  # a dry run needs no Slurm, and no job needs srun

    @staticmethod
    def _get_job_id_from_submission_command(string: bytes | str) -> str:
        output = string if isinstance(string, str) else string.decode(errors="replace")
        for pattern in _JOB_ID:
            if found := re.findall(pattern, output):
                return found[-1]
        raise FailedSubmissionError(programs.complaint(output, ""))

    def _internal_process_submissions(self, delayed_submissions: list[DelayedSubmission]) -> list[Any]:
        """Submit an array as submitit does. Its own method would use a plain executor, not this one."""
        count = len(delayed_submissions)
        if count == 1:
            return super()._internal_process_submissions(delayed_submissions)
        pickles = [self.folder / f"unsubmitted{index}.pkl" for index in range(count)]
        for submission, pickle in zip(delayed_submissions, pickles, strict=True):
            submission.set_timeout(self.parameters.get("time", 5), self.max_num_timeout)
            submission.dump(pickle)
        self.parameters["map_count"] = count
        array_id = self._submit_command(self._submitit_command_str).job_id
        tasks: list[Any] = [SlurmJob(self.folder, f"{array_id}_{index}") for index in range(count)]
        for task, pickle in zip(tasks, pickles, strict=True):
            task.paths.move_temporary_file(pickle, "submitted_pickle")
        return tasks

    def script(self, tasks: int) -> str:
        if tasks > 1:
            self.parameters["map_count"] = tasks
        return self._make_submission_file_text(self._submitit_command_str, "")


def check_path(run_dir: Path) -> None:
    """Raise InputError if Slurm would misread the path of the run's logs."""
    if found := re.search(r"[%\\\n\r]", str(run_dir.absolute())):
        raise InputError(
            f"{run_dir.absolute()}: Slurm gives {found[0]!r} in a path a meaning of its own. "
            "Choose a --run-dir without it."
        )


def warning_lead(time_limit: int) -> int:
    """Return how many seconds before its time limit a task saves its work."""
    return min(600, max(15, time_limit // 20))


def python_command(resources: Resources, run_dir: Path) -> str:
    python = resources.python or ("python" if resources.apptainer else shlex.quote(sys.executable))
    if Path(python).is_file():  # a path, perhaps with spaces, and not a command line
        python = shlex.quote(python)
    if not resources.apptainer:
        return python
    options = [
        *(["--nv"] if resources.gpu_count else []),
        "--bind",
        str(run_dir),
        *(resources.apptainer_args or ()),
    ]
    return f"{shlex.join(['apptainer', 'exec', *options, resources.apptainer])} {python}"


def setup_lines(resources: Resources) -> list[str]:
    """Wrap the profile's set-up lines, so that the first to fail ends the job and is named in its log."""
    return [
        "trap '' USR2",
        f"echo {shlex.quote(ATTEMPT_MARK)}",
        *_model_cache_lines(resources),
        'export TSBATCH_JOB_STARTED="$(date +%s)"',
        "set -e",
        f"""trap 'echo "{SETUP_MARK} with status $?: $tsbatch_line"' EXIT""",
        *(
            text  # `set -e` alone lets `false && true` pass
            for line in resources.setup or ()
            for text in (f"tsbatch_line={shlex.quote(line)}", line, "(exit $?)")
        ),
        "trap - EXIT",
        "export HF_HUB_OFFLINE=1",
    ]


def _model_cache_lines(resources: Resources) -> list[str]:
    """Tell a job that does not inherit our environment where the models are, as it cannot download them."""
    if sbatch_options(resources).get("export") == "ALL":
        return []
    return [
        f"export {name}={shlex.quote(os.environ[name])}" for name in _CACHE_VARIABLES if name in os.environ
    ]


def sbatch_options(resources: Resources) -> dict[str, Any]:
    named = {
        name: getattr(resources, name)
        for name in ("account", "qos", "partition", "constraint", "gres", "mem")
    }
    options = named | {"cpus_per_task": resources.cpus, "requeue": True, "kill_on_invalid_dep": "yes"}
    options["export"] = "ALL"  # it is Slurm's default, but some sites set SBATCH_EXPORT=NONE
    if (resources.sbatch or {}).get("no_requeue"):
        del options["requeue"]
    options |= resources.sbatch or {}
    return {name: value for name, value in options.items() if value is not None and value is not False}


class Submission:
    """A submission is a job with its sbatch options, ready to be shown as a script or submitted."""

    def __init__(
        self, job: Job, resources: Resources, after: Sequence[str], parallel: int, begin: str | None = None
    ) -> None:
        self.job = job
        self.options = sbatch_options(resources)
        if cluster := programs.to_reach(job.details.cluster):
            self.options["clusters"] = cluster
        if begin:
            self.options["begin"] = begin
        if after:
            self.options["dependency"] = programs.after_all(after)
        # Without srun and with exec, Python is the batch script. It alone gets the warning signal, which
        # would otherwise kill an engine's workers.
        self.options["signal"] = f"B:USR2@{warning_lead(resources.seconds)}"
        setup = setup_lines(resources)
        if job.stage == Stage.ADVANCE:  # what it submits must not inherit its set-up, again with every round
            setup = ["exec 9< <(env -0)", f"export {ENVIRONMENT_FD}=9", *setup]
        self.executor = _Executor(job.folder, python=f"exec {python_command(resources, Path(job.run_path))}")
        self.executor.update_parameters(
            job_name=job.name,
            time=resources.time,
            wckey=None,
            array_parallelism=parallel,
            stderr_to_stdout=True,
            use_srun=False,
            setup=setup,
            additional_parameters=self.options,
        )

    def script(self) -> str:
        return self.executor.script(len(self.job.tasks))

    def submit(self) -> str:
        """Submit the job and return its id.

        Raises NotNow, SlurmUnavailable, or InputError if Slurm refuses the profile's options.
        """
        job = self.job
        job.save()
        count, variables = len(job.tasks), programs.clean_environment(_overridden(self.options))
        run_task = pkgutil.resolve_name(_ENTRY_POINT)
        try:
            with programs.environment(variables), redirect_stderr(io.StringIO()):
                # Only the function's name, a folder and an index are pickled, as the code may be upgraded
                # while the job waits.
                jobs = self.executor.map_array(run_task, [str(job.folder)] * count, range(count))
        except (FailedJobError, FailedSubmissionError) as error:
            reply = programs.complaint(getattr(error.__cause__, "output", ""), str(error))
            refusal = _refusal(reply, job.stage, str(job.details.section))
            is_unclear = isinstance(error, FailedSubmissionError) and not _ONLY_ON_LOGIN_NODES.search(reply)
            if is_unclear and isinstance(refusal, InputError):  # sbatch reported success
                refusal = SlurmUnavailable(f"sbatch named no job: {reply}. Run the command again.")
            if not isinstance(refusal, SlurmUnavailable):  # else it may be in the queue all the same
                shutil.rmtree(job.folder, ignore_errors=True)
            raise refusal from None
        job.job_id = jobs[0].job_id.partition("_")[0]
        job.save()
        for link in job.folder.glob(".submission_file_*"):  # it would dangle once the run is moved
            link.unlink()
        return job.job_id


def trial_submission(resources: Resources, section: str, cluster: str | None = None) -> None:
    """Raise InputError if sbatch would refuse these resources for good."""
    if reply := _objection(resources, cluster):
        refusal = _refusal(reply, section, section)
        if not isinstance(refusal, NotNow):
            raise refusal


def room_for(resources: Resources, tasks: int, cluster: str | None) -> int:
    """Find how many of these tasks the site's limits on queued jobs would let in now."""

    def is_too_many(count: int) -> bool:
        return bool(_QUEUE_FULL.search(_objection(resources, cluster, array=f"0-{count - 1}")))

    if not is_too_many(tasks):
        return tasks
    # The counts that fit come first, so the position of the first that does not is the largest that does.
    return bisect_left(range(1, tasks), True, key=is_too_many)


def _objection(resources: Resources, cluster: str | None, **more: str) -> str:
    """Return what `sbatch --test-only` has against these resources, or an empty string."""
    options = sbatch_options(resources) | ({"time": resources.time} if resources.time else {}) | {"nodes": 1}
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in (options | more).items()
    ]
    try:
        programs.call(
            "sbatch",
            "--test-only",
            *flags,
            script="#!/bin/bash\n",
            without=_overridden(options),
            cluster=cluster,
        )
    except SlurmUnavailable as error:
        return str(error).removeprefix("sbatch failed: ") or "it gives no reason"
    return ""


def _overridden(options: dict[str, Any]) -> list[str]:
    """List the SBATCH_* variables to unset, because they would win over the script's own options."""
    has_memory = any(name == "mem" or name.startswith("mem_per_") for name in options)
    names = [*_ALWAYS_OURS.split(), *map(str.upper, options), *(_MEMORY if has_memory else ())]
    return [f"SBATCH_{name}" for name in names]


def _refusal(complaint: str, stage: str, section: str) -> Exception:
    """Turn sbatch's complaint into the exception that says what to do about it."""
    reply = " ".join(complaint.replace("sbatch: error:", "").split()).rstrip(".")
    if _NO_ANSWER.search(reply):
        return SlurmUnavailable(f"sbatch failed: {reply}. Run the command again when Slurm answers.")
    if _QUEUE_FULL.search(reply):
        return QueueFull(f"Slurm takes no more jobs from you now ({reply}).")
    if _FOR_NOW.search(reply):
        return NotNow(f"Slurm does not take the {stage} job now ({reply}).")
    if _ONLY_ON_LOGIN_NODES.search(reply):
        return InputError(
            "This site takes no jobs from compute nodes. Run `tsbatch resubmit` on a login node."
        )
    otherwise = ", or try again if those nodes are down" if "node configuration" in reply else ""
    return InputError(
        f"Slurm refuses the {stage} job: {reply}. Correct `{section}` in the cluster profile{otherwise}."
    )
