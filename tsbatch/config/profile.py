"""Reads a cluster profile. docs/clusters.md describes every key."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from tsbatch.chain import GPU_SECTIONS
from tsbatch.config.section import BadKey, Section, validate
from tsbatch.config.values import Positive, Texts
from tsbatch.config.yaml_document import Document, spelled
from tsbatch.names import digest

PREFIX = "cluster."
"""A `--set` option that starts with this changes the profile, and not the config."""

_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_OURS = (
    "array begin dependency error hold job_name nodes open_mode output parsable quiet signal "
    "test_only wait wrap"
)
_FOR_GPUS = re.compile(r"gres|.*gpu|tres_per")
_NOT_FOR_ADVANCE = re.compile(r"container|no_container|environment|exclusive")
_ENTERS_A_CONTAINER = re.compile(r"(^|[\s/])(srun|apptainer|singularity)\s")


def seconds(time: str) -> int:
    """Return the seconds of a Slurm time: minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = _TIME.fullmatch(time)
    days, *parts = match.groups() if match else (None,)
    numbers = [int(part) for part in parts if part]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    total = int(days or 0) * 86400 + sum(number * unit for number, unit in zip(numbers, units, strict=False))
    if not total:
        raise ValueError(f"'{time}' is not a time limit. Write hours:minutes:seconds, such as 4:00:00.")
    return total


def _time(value: str) -> str:
    seconds(value)
    return value


def _memory(value: str) -> str:
    if not (match := re.fullmatch(r"(\d+) ?(?:([KMGT])I?B?)?", value.upper())):
        raise ValueError(
            f"'{value}' is not an amount of memory. Write a whole number and a unit, such as 64G."
        )
    return match[1] + (match[2] or "")


def _one_line(value: str) -> str:
    if not value.isprintable():
        raise ValueError("the value must be one line of text. Remove its line breaks.")
    return value


def _cluster(value: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", value, re.ASCII) or value == "all":
        raise ValueError(f"'{value}' is not the name of one cluster. A run's jobs must all go to the same.")
    return value


def _sbatch_options(options: dict[str, Any]) -> dict[str, Any]:
    checked = {}
    for written, value in options.items():
        name = spelled(written.lstrip("-"))
        if not re.fullmatch(r"[a-z][a-z_]+", name) or isinstance(value, list | dict):
            raise ValueError(f"'{written}' must be a long sbatch option with one value, such as qos: high.")
        if name in _OURS.split():
            raise ValueError(f"tsbatch decides --{written.lstrip('-')} itself. Remove it.")
        if name in ("cluster", "clusters"):
            raise ValueError(
                "every Slurm command needs the cluster's name. Give it as `cluster:` at the top."
            )
        if name == "time":
            raise ValueError("tsbatch needs to know the time limit. Move `time` out of `sbatch:`.")
        checked[name] = _one_line(value) if isinstance(value, str) else value
    return checked


Line = Annotated[str, AfterValidator(_one_line)]


class JobKind(NamedTuple):
    """A kind of job stands for the jobs that get the same resources from a profile."""

    section: str
    model: str | None = None
    """The model or scorer that they run. It counts only for jobs on GPUs."""


class JobKeys(Section):
    """These keys can be set for the whole profile, for a kind of job or for a model.

    The last of these wins.
    """

    account: Line | None = None
    qos: Line | None = None
    python: Line | None = None
    apptainer: Line | None = None
    apptainer_args: Texts | None = None
    setup: Texts | None = None
    sbatch: Annotated[dict[str, Any], AfterValidator(_sbatch_options)] | None = None


class Resources(JobKeys):
    """Resources are what one array task asks Slurm for."""

    usually_meant: ClassVar = {"gpu": "gres", "engines": "gpus_per_engine"}

    partition: Line | None = None
    constraint: Line | None = None
    gres: Line | None = None
    gpus: Positive | None = None
    """How many GPUs a job gets without asking, at a site that refuses `--gres`. It makes no option."""
    gpus_per_engine: Positive | None = None
    cpus: Positive | None = None
    mem: Annotated[str, AfterValidator(_memory)] | None = None
    time: Annotated[str, AfterValidator(_time)] | None = None

    @property
    def gpu_count(self) -> int:
        return self.gpus or self.gpus_asked

    @property
    def engines(self) -> int:
        """Count the engines that a generate task runs side by side."""
        return max(1, self.gpu_count // self.gpus_per_engine) if self.gpus_per_engine else 1

    @property
    def gpus_asked(self) -> int:
        """Count the GPUs that sbatch is asked for."""
        options = self.sbatch or {}
        requests = [part for part in (self.gres or "").split(",") if part.startswith("gpu")]
        requests += [
            str(options[name]) for name in ("gpus", "gpus_per_node", "gpus_per_task") if options.get(name)
        ]
        counts = [request.rpartition(":")[2] for request in requests]
        return max((int(count) if count.isdecimal() else 1 for count in counts), default=0)

    @property
    def seconds(self) -> int:
        """Return the time limit. Where the profile drops it, we plan as if it were four hours."""
        return seconds(self.time or "4:00:00")

    @property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json", exclude_none=True))


class StageResources(Resources):
    """This section holds the resources of one kind of job, and how many array tasks may run at once."""

    parallel: Positive | None = None


class NetworkResources(StageResources):
    """This section says where the jobs run that call a server."""

    login: bool = False
    """No compute node has a network, so the user's own commands make the calls."""

    @classmethod
    def from_short_form(cls, value: Any) -> Any:
        if value not in (None, "login"):
            raise ValueError("write `login`, or the keys of jobs that have a network, such as `partition`.")
        return {"login": True} if value else {}


class Profile(JobKeys):
    """A profile says what to ask Slurm for, by kind of job and by model."""

    usually_meant: ClassVar = {"gpu": "generate"}

    generate: StageResources = StageResources()
    score: StageResources = StageResources()
    """What differs for a reward model's jobs, which by default are those of `generate` with one GPU."""
    cpu: StageResources = StageResources()
    network: NetworkResources = NetworkResources()
    """What differs from `cpu` for the jobs that call a server."""
    advance: Resources = Resources()
    """What differs for the advance job, which by default is a small job from the `cpu` section."""
    models: dict[str, Resources] = Field(default_factory=dict)
    """By the name of a model or a scorer: what differs from `generate` or `score`."""
    cluster: Annotated[str, AfterValidator(_cluster)] | None = None
    """The cluster to submit to, at a site that has several."""
    max_array: Positive | None = None
    advance_every: Annotated[str, AfterValidator(_time)] = "15:00"

    @model_validator(mode="after")
    def _engines_fit(self) -> Self:
        for name in ("score", "cpu", "network", "advance"):
            if getattr(self, name).gpus_per_engine:
                raise BadKey((name, "gpus_per_engine"), "these jobs run no engine. Move it to `generate`.")
        for model in (None, *self.models):
            resources = self.resources("generate", model)
            if 0 < resources.gpu_count < (resources.gpus_per_engine or 0):
                raise BadKey(
                    ("generate",) if model is None else ("models", model),
                    f"gpus_per_engine is {resources.gpus_per_engine}, but a job has only "
                    f"{resources.gpu_count}. Lower it, or ask for more GPUs.",
                )
        return self

    def resources(self, section: str, model: str | None = None) -> Resources:
        """Return the resources of a kind of job. Each section starts from `generate` or from `cpu`."""
        base = "generate" if section in GPU_SECTIONS else "cpu"
        merged = _laid_over({"time": "4:00:00" if base == "generate" else "1:00:00"}, self)
        merged = _laid_over(merged, getattr(self, base))
        if section != base:
            cut_down = {"advance": _small, "score": _with_one_gpu}.get(section, dict)
            merged = _laid_over(cut_down(merged), getattr(self, section))
        if base == "generate" and model in self.models:
            merged = _laid_over(merged, self.models[model])
        return Resources(**merged)

    def time_to_sample(self, model: str) -> int:
        """Return the seconds that a model's generate task may take."""
        return self.resources("generate", model).seconds

    def with_gpus_for_advance(self) -> "Profile":
        """Return the profile in which the advance job asks for the same GPUs as the other CPU jobs."""
        cpu, own = self.resources("cpu"), self.advance.as_written()
        options = {name: value for name, value in (cpu.sbatch or {}).items() if _FOR_GPUS.match(name)}
        keys = {"gres": cpu.gres} | own | {"sbatch": options | (own.get("sbatch") or {})}
        return self.model_copy(update={"advance": Resources.model_validate(keys)})

    def place_of(self, section: str, model: str | None = None) -> str:
        """Say where in the profile the resources of a kind of job are set."""
        return f"models.{model}" if section in GPU_SECTIONS and model in self.models else section

    def parallel(self, section: str) -> int:
        """Count the tasks of a section that may run at once. By default one of a model's calls a server."""
        base = {"score": self.generate.parallel, "network": 1}.get(section)
        return getattr(getattr(self, section), "parallel", None) or base or 64


def _laid_over(below: dict[str, Any], layer: JobKeys) -> dict[str, Any]:
    """Replace the keys that the layer sets. Set-up lines and sbatch options are added instead."""
    own = {name: getattr(layer, name) for name in layer.model_fields_set & set(Resources.model_fields)}
    setup = [*below.get("setup", ()), *(layer.setup or ())]
    return below | own | {"setup": setup, "sbatch": below.get("sbatch", {}) | (layer.sbatch or {})}


def _with_one_gpu(generate: dict[str, Any]) -> dict[str, Any]:
    gres = generate.get("gres") and re.sub(r"(gpu(?::[^,]*)?):\d+(?=,|$)", r"\1:1", generate["gres"])
    return generate | {"gres": gres, "gpus_per_engine": None}


def _small(cpu: dict[str, Any]) -> dict[str, Any]:
    """Cut the resources of the CPU jobs down to those of the advance job.

    It only lists files and calls sbatch. So it needs no GPU, and must stay outside any container, which
    seldom has sbatch.
    """
    # A key that the profile leaves out stays out.
    small: dict[str, Any] = {"cpus": 1 if cpu.get("cpus") else None, "mem": "2G" if cpu.get("mem") else None}
    if cpu["time"] and seconds(cpu["time"]) > 1800:
        small["time"] = "0:30:00"
    small["gres"] = None
    small["sbatch"] = {
        name: value
        for name, value in cpu["sbatch"].items()
        if not _FOR_GPUS.match(name) and not _NOT_FOR_ADVANCE.match(name)
    }
    has_container = any(re.match("container|environment", name) for name in cpu["sbatch"])
    if has_container or cpu.get("apptainer") or _ENTERS_A_CONTAINER.search(cpu.get("python") or ""):
        small |= {"apptainer": None, "python": None}
    return cpu | small


def parse_profile(document: Document, assignments: Iterable[str] = ()) -> Profile:
    document.apply(assignments, prefix=PREFIX)
    return validate(Profile, document)


def clock(total_seconds: int) -> str:
    """Write a time limit as a profile does, such as `1:30:00`."""
    minutes, second = divmod(total_seconds, 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
