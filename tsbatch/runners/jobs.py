"""Keeps a run's `jobs/`: a folder for each job, with its work items and its attempts.

Nothing here says what is done: the files of the stages do. It says what was submitted, and why it failed.
"""

import os
import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from tsbatch.chain import CHAIN, GPU_SECTIONS, STAGES, Stage
from tsbatch.config.profile import JobKind, Profile
from tsbatch.errors import WorkError
from tsbatch.names import slug
from tsbatch.runners.gpus import GpuChoice, GpuLayout
from tsbatch.state.run import WorkItem
from tsbatch.store.files import listing, read_json, write_json
from tsbatch.store.run import Run
from tsbatch.version import __version__

NOTE_SECONDS = 60
"""A running attempt writes a note this often."""
_ATTEMPT = re.compile(r"task(\d+)\.(\d+)\.(?:(\d+)s\.(\w+)|started)(?:\.(\d+)gpus)?\.json")


@dataclass(frozen=True)
class Goal:
    """A goal says which stages a command, and the advance jobs after it, should get done."""

    stages: tuple[Stage, ...] = CHAIN
    pilot: bool = False

    @classmethod
    def through(cls, *last: Stage) -> "Goal":
        """Return the goal of these stages and those that they need, from the samples that there are."""
        wanted = {*last}.union(*(stage.needs for stage in last)) - {Stage.GENERATE}
        return cls(tuple(stage for stage in CHAIN if stage in wanted))

    @classmethod
    def of(cls, stage: Stage) -> "Goal":
        """Return the goal of an optional stage, and of the results that show its work."""
        return cls.through(stage, Stage.REPORT)

    @property
    def samples(self) -> bool:
        return Stage.GENERATE in self.stages

    @property
    def ends_with_verdicts(self) -> bool:
        return self.stages[-1] in (Stage.VERIFY, Stage.GRADE)

    def joined(self, other: "Goal") -> "Goal":
        """Return the goal that covers both. It is a pilot only if neither asks for all of the samples."""
        stages = tuple(stage for stage in CHAIN if stage in self.stages + other.stages)
        pilots = [goal.pilot for goal in (self, other) if goal.samples]
        return Goal(stages, bool(pilots) and all(pilots))


@dataclass
class Attempt:
    """An attempt is one start of an array task.

    Its file's name holds its duration and its outcome, so that a listing is enough to add up GPU hours.
    """

    folder: Path
    index: int
    started: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    outcome: str | None = None
    """It is done, waiting, time, stopped, damaged, hung or failed. It stays None if the attempt is killed."""
    seconds: int = 0
    gpus: int | None = None
    """The GPUs that it held, if that is not the number that its job asked for."""

    @property
    def path(self) -> Path:
        ending = f"{self.seconds}s.{self.outcome}" if self.outcome else "started"
        held = "" if self.gpus is None else f".{self.gpus}gpus"
        return self.folder / f"task{self.index}.{self.started}.{ending}{held}.json"

    @cached_property
    def notes(self) -> dict[str, Any]:
        return read_json(self.path) or {}

    @property
    def seconds_used(self) -> int:
        """Return its duration. If it is running or was killed, that counts up to its last note."""
        return self.seconds if self.outcome else self.notes.get("seconds", 0)

    @property
    def seems_alive(self) -> bool:
        """Say whether it is running, going by its last note."""
        return not self.outcome and time.time() < self.started / 1000 + self.seconds_used + 2 * NOTE_SECONDS

    def note(self, saves: int, outcome: str | None = None, message: str = "") -> None:
        """Write down how far the attempt has come, or with an `outcome` how it ended."""
        before = self.path
        self.outcome, self.seconds = outcome, round(time.time() - self.started / 1000)
        with suppress(OSError, WorkError):  # on a full disk the log still tells
            write_json(self.path, {"seconds": self.seconds, "saves": saves, "message": message})
            if outcome:
                before.unlink(missing_ok=True)


@dataclass
class JobDetails:
    """These are the facts about a Slurm job that later commands need. The names are keys of `job.json`."""

    # What the job asked for, from which a fix for its failure is worked out.
    section: str | None = None
    """The section of the profile that sets its resources."""
    resources: str | None = None
    """The digest of those resources."""
    mem: str | None = None
    mem_per_cpu: str | int | None = None
    gres: str | None = None

    # Where it was sent.
    cluster: str | None = None
    """The profile's `cluster`. Without one it went to the default of the machine that submitted it."""
    cluster_name: str | None = None
    """What that cluster calls itself."""

    # Its place in the queue, which later commands may change.
    throttle: int | None = None
    """How many of its tasks may run at once."""
    after: list[str] = field(default_factory=list)
    """The ids of the jobs that it waits for."""
    withdrawn: list[int] = field(default_factory=list)
    """The indices that we cancelled in order to replace them."""
    has_left: bool = False
    """A command saw that it had left the queue, or cancelled it. Those that cannot see it go by this."""

    pilot: bool = False
    """It is a pilot's, and so works on the few samples that there are."""

    # Only an advance job has these.
    stages: list[str] = field(default_factory=list)
    python: str | None = None
    """The Python of the user's command. It runs the jobs for which the profile names none."""
    every: int = 0
    """The profile's `advance_every`, in seconds."""
    due: float = 0
    """The Unix time from which running tasks release the job from its dependencies."""
    state: str | None = None
    """A digest of the unfinished work when the job was submitted."""
    idle: int = 0
    """How many times in a row work has been submitted without that digest changing."""
    refusal: str | None = None
    """Why Slurm did not take some of the work that was submitted along with this job."""


def _known_keys(record: type, content: dict[str, Any]) -> dict[str, Any]:
    """Leave out the keys that the dataclass lacks, as a newer tsbatch may have written the file."""
    return {known.name: content[known.name] for known in fields(record) if known.name in content}


@dataclass
class Job:
    """A job is one submission to Slurm, or one turn of the local runner. It is stored as `job.json`."""

    folder: Path
    stage: Stage
    tasks: list[dict[str, Any]]
    """The work item of each array index, as it was when the job was submitted."""
    name: str
    """Its name in Slurm. It is saved before sbatch is called, so the job is found even if its id is lost."""
    run_path: str
    user: int
    tsbatch: str = __version__
    is_local: bool = False
    gpus: int = 0
    gpus_per_engine: int | None = None
    """If it is None, one engine has all of the GPUs."""
    time_limit: int | None = None
    session: str = ""
    """An id for the command that the user typed. The retries that follow from that command share it."""
    job_id: str | None = None
    details: JobDetails = field(default_factory=JobDetails)

    @classmethod
    def new(cls, run: Run, stage: Stage, items: list[WorkItem], **facts: Any) -> "Job":
        stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        subject = f"{stage}-{slug(items[0].model)}" if items and items[0].model else stage
        name = f"tsbatch-{run.manifest.id}-{subject}-{secrets.token_hex(3)}"
        tasks = [item.to_json() for item in items]
        return cls(run.jobs / f"{stamp}-{subject}", stage, tasks, name, str(run.path), os.getuid(), **facts)

    @classmethod
    def read(cls, folder: Path) -> "Job | None":
        content = read_json(folder / "job.json")
        if not content or content["stage"] not in STAGES:  # another version's stage says nothing of ours
            return None
        facts = _known_keys(cls, content)
        facts["stage"] = Stage(content["stage"])
        facts["details"] = JobDetails(**_known_keys(JobDetails, content.get("details", {})))
        return cls(folder, **facts)

    def save(self) -> None:
        content = asdict(self)
        del content["folder"]
        write_json(self.folder / "job.json", content)

    def work_item(self, index: int) -> WorkItem:
        return WorkItem.from_json(self.stage, self.tasks[index])

    @property
    def model(self) -> str | None:
        return self.tasks[0]["model"]

    @cached_property
    def kind(self) -> JobKind:
        return WorkItem.from_json(self.stage, self.tasks[0] | {"shards": []}).kind

    @property
    def goal(self) -> Goal:
        """Return the goal that this advance job works towards."""
        return Goal(tuple(map(Stage, self.details.stages)), self.details.pilot)

    def belongs_to(self, run: Run) -> bool:
        """Say whether the job works on this run. In a copy of a run, jobs still work on the original."""
        try:
            return self.run_path == str(run.path) or run.path.samefile(self.run_path)
        except OSError:
            return False

    def task_id(self, index: int) -> str:
        return f"{self.job_id}_{index}" if len(self.tasks) > 1 else str(self.job_id)

    def log(self, index: int) -> Path:
        return self.folder / ("local.log" if self.is_local else f"{self.task_id(index)}_0_log.out")

    @cached_property
    def files(self) -> list[str]:
        return listing(self.folder)

    @cached_property
    def attempts(self) -> dict[int, list[Attempt]]:
        """List the attempts by index, oldest first. All tasks of a local job share those of index 0."""
        found: dict[tuple[int, int], Attempt] = {}
        for match in filter(None, map(_ATTEMPT.fullmatch, self.files)):
            index, started, seconds, outcome = int(match[1]), int(match[2]), int(match[3] or 0), match[4]
            if outcome or (index, started) not in found:  # an ended attempt may briefly have both files
                gpus = int(match[5]) if match[5] else None
                found[index, started] = Attempt(self.folder, index, started, outcome, seconds, gpus)
        attempts: dict[int, list[Attempt]] = {}
        for _, attempt in sorted(found.items()):
            attempts.setdefault(attempt.index, []).append(attempt)
        return attempts

    @property
    def may_be_queued(self) -> bool:
        """Say whether, going by its files alone, the job may still have a task that is waiting or running."""

        def has_ended(index: int) -> bool:
            attempts = self.attempts_of(index)
            return bool(attempts) and attempts[-1].outcome not in (None, "time", "stopped")

        indices = set(range(len(self.tasks))) - set(self.details.withdrawn)
        return not self.details.has_left and not all(map(has_ended, indices))

    def gpus_held(self, attempt: Attempt) -> int:
        return self.gpus if attempt.gpus is None else attempt.gpus

    @property
    def is_for_gpus(self) -> bool:
        return self.kind.section in GPU_SECTIONS

    @property
    def gpu_attempts(self) -> list[tuple[Attempt, int]]:
        """List the attempts that cost GPU hours, with their GPUs. A model without any counts as one."""
        attempts = (attempt for attempts in self.attempts.values() for attempt in attempts)
        held = ((attempt, max(self.gpus_held(attempt), int(self.is_for_gpus))) for attempt in attempts)
        return [(attempt, gpus) for attempt, gpus in held if gpus]

    def layout(self, attempt: Attempt) -> GpuLayout:
        return GpuLayout(max(1, self.gpus), self.gpus_per_engine, max(1, self.gpus_held(attempt)))

    def attempts_of(self, index: int) -> list[Attempt]:
        return self.attempts.get(0 if self.is_local else index, [])


def read_jobs(run: Run, known: Iterable[Job] = ()) -> list[Job]:
    """Read the run's jobs, oldest first. Those in `known` that have their id are not read again."""
    final = {job.folder.name: job for job in known if job.job_id or job.is_local}
    names = (name for name in listing(run.jobs) if name[0].isdigit())
    return [job for name in names if (job := final.get(name) or Job.read(run.jobs / name))]


def newest_advance(run: Run) -> Job | None:
    names = [name for name in listing(run.jobs) if re.fullmatch(r"[\d-]+advance", name)]
    return Job.read(run.jobs / names[-1]) if names else None


def read_profile(run: Run) -> Profile | None:
    """Return the profile with which the run last ran, or None if it ran on this machine."""
    content = read_json(run.jobs / "cluster.json")
    return Profile.model_validate(content["profile"]) if content and content["profile"] is not None else None


def read_gpu_choice(run: Run) -> GpuChoice | None:
    """Return the `--gpus` with which the run last sampled on this machine, if any."""
    choice = (read_json(run.jobs / "cluster.json") or {}).get("local")
    return GpuChoice(**choice) if choice else None


def write_profile(run: Run, profile: Profile | None, gpus: GpuChoice | None = None) -> None:
    content = {"profile": profile and profile.as_written(), "local": gpus and asdict(gpus)}
    write_json(run.jobs / "cluster.json", content)


def stop_marker(run: Run) -> Path:
    """Return the file that stops all submitting and requeueing. `cancel` makes it; a launch deletes it."""
    return run.jobs / "cancelled.json"
