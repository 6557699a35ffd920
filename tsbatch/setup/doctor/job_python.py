"""These checks try the Python that each job will have, after its set-up lines and inside its image."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tsbatch.chain import CHAIN
from tsbatch.config.pairs import task_name
from tsbatch.config.profile import Profile, Resources
from tsbatch.config.schema import Config, DatasetConfig, ModelConfig
from tsbatch.engines.vllm.versions import untested_warning
from tsbatch.errors import InputError
from tsbatch.runners.failures import ATTEMPT_MARK, SETUP_MARK
from tsbatch.runners.slurm import programs
from tsbatch.runners.slurm.sbatch import python_command, setup_lines
from tsbatch.setup.doctor import self_report
from tsbatch.setup.doctor.finding import Finding, Level, failed, ok, warning
from tsbatch.state.run import RunState, WorkItem
from tsbatch.store.run import Run
from tsbatch.version import __version__

PATIENCE = 600
"""It is in seconds. A first import of vLLM from a network file system takes minutes."""
_WILL_BE_PROBED = Level.WARNING, "The probe shows whether it is so on a compute node."
_NOT_PROBED = Level.FAILED, "If it works only on compute nodes, use --probe."


@dataclass
class _Python:
    """This is one way to start Python, with the work that will be done in it."""

    script: str
    sections: list[str] = field(default_factory=list)
    models: list[tuple[ModelConfig, Resources]] = field(default_factory=list)
    datasets: list[DatasetConfig] = field(default_factory=list)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The requests for the stages' own checks, by the scorer or the stage that each is about."""


def check_pythons(
    config: Config | None, run: Run | None, profile: Profile | None, folder: Path, will_probe: bool
) -> Iterator[Finding]:
    pythons: dict[str, _Python] = {}

    def python_of(section: str, model: str | None = None) -> tuple[_Python, Resources]:
        resources = profile.resources(section, model) if profile else Resources()
        script = "\n".join([*setup_lines(resources), f"exec {python_command(resources, folder)}"])
        python = pythons.setdefault(script, _Python(script))
        python.sections.append(section)
        return python, resources

    for model in config.models if config else ():
        python, resources = python_of("generate", model.label)
        python.models.append((model, resources))
    if not config:
        python_of("generate")
    python_of("cpu")[0].datasets += config.datasets if config else []
    for item in _items_with_a_check(RunState(run)) if run else ():
        assert run
        scorers = {name: keys for name, keys in run.config.scorers.items() if name == item.scorer}
        written = run.config.model_copy(update={"scorers": scorers}).as_written()
        subject = f"the scorer {item.scorer}" if item.scorer else f"the {item.stage} stage"
        python_of(*item.kind)[0].stages[subject] = {"name": item.stage, "config": written}
    python_of("advance")
    for python in pythons.values():
        jobs = f"{', '.join(dict.fromkeys(python.sections))} jobs" if profile else "this machine"
        # Modules, drivers and even the processor may differ on a compute node, where the probe will look.
        is_probed = bool(profile and python.models)
        for finding in _check(python, jobs):
            if is_probed and finding.level is Level.FAILED and finding.topic in ("python", "engine"):
                level, advice = _WILL_BE_PROBED if will_probe else _NOT_PROBED
                finding = Finding(level, finding.topic, f"{finding.text} {advice}")
            yield finding


def _items_with_a_check(run_state: RunState) -> list[WorkItem]:
    """Return one work item for each scorer, and for each other stage in use that has a check of its own."""
    items = (item for stage in CHAIN if stage.line.check for item in run_state.work_items(stage))
    return list({(item.stage, item.scorer): item for item in items}.values())


def _check(python: _Python, jobs: str) -> Iterator[Finding]:
    try:
        report = _ask(python.script, _requests(python))
    except InputError as error:
        yield failed("python", f"{jobs}: {error}")
        return
    installed, fault = (
        report["installation"][""].get("result", __version__),
        report["job_code"][""].get("error"),
    )
    subject = f"{jobs}: {report['executable']} (Python {report['version']})"
    if installed != __version__ or fault:
        cause = f"has tsbatch {installed}" if installed != __version__ else f"cannot run tsbatch ({fault})"
        fix = f"Install tsbatch {__version__} in it, or name another under `python` in the profile."
        yield failed("python", f"{subject} {cause}. {fix}")
        return
    yield ok("python", f"{subject} has tsbatch {__version__}")
    for name, answer in report["stage"].items():
        fault = answer.get("error")
        yield failed("stage", f"{jobs}: {fault}") if fault else ok("stage", f"{name} has what it needs")
    for name, answer in report["engine"].items():
        models = [(model, resources) for model, resources in python.models if model.engine == name]
        yield from _engine(name, models, answer, report["executable"])
    for dataset in python.datasets:
        yield from _task(dataset, report["task"][dataset.label])
    for model, _ in python.models:
        if (fault := report["options"].get(model.label, {}).get("error")) and "result" in report["engine"][
            model.engine
        ]:
            yield failed("options", f"{model.label}: {fault}")


def _requests(python: _Python) -> dict[str, dict[str, Any]]:
    """List, for each function of `self_report`, the arguments of its calls by what they are about."""
    models = [model for model, _ in python.models]
    with_adapter = {model.engine for model in models if model.adapter}
    return {
        "installation": {"": None},
        "job_code": {"": None},
        "stage": python.stages,
        "engine": {m.engine: {"name": m.engine, "has_adapter": m.engine in with_adapter} for m in models},
        "task": {d.label: {"name": task_name(d), "grading": d.grading} for d in python.datasets},
        # Only there is it known which engine `auto` is, and which arguments that vLLM takes.
        "options": {
            m.label: m.model_dump(include={"engine", "id", "dtype", "engine_args"})
            for m in models
            if m.engine_args
        },
    }


def _ask(script: str, requests: dict[str, dict[str, Any]]) -> dict[str, Any]:
    source = Path(self_report.__file__).read_text(encoding="utf-8")
    command = f"{script} -c {shlex.quote(source)} {shlex.quote(json.dumps(requests, default=str))}"
    # A file and not a pipe, which a daemon started by a set-up line would hold open.
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=programs.clean_environment(),
            start_new_session=True,
        )
        try:
            status = process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"no answer in {PATIENCE} s. Look for a set-up line that does not end."
            ) from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read().decode(errors="replace").rpartition(ATTEMPT_MARK)[2]
    if answer := re.search(rf"^{self_report.MARK}(\{{.*)", output, re.MULTILINE):
        return json.loads(answer[1])
    before, is_setup, line = output.partition(SETUP_MARK)
    said = re.sub(r"^bash: line \d+: (exec: )?", "", (before.strip().splitlines() or [""])[-1])[:300]
    if is_setup:
        cause = line.strip() + (f" ({said})" if said else "")
        raise InputError(f"a set-up line failed {cause}. Correct `setup` in the profile.")
    raise InputError(
        f"Python did not start, or died ({said or f'status {status}'}). "
        "Correct `python`, `apptainer` or `setup` in the profile."
    )


def _engine(
    asked: str, models: list[tuple[ModelConfig, Resources]], answer: dict[str, Any], python: str
) -> Iterator[Finding]:
    names = ", ".join(model.label for model, _ in models)
    has_gpu = any(resources.gpu_count for _, resources in models)
    if error := answer.get("error"):
        extra = "vllm" if asked == "vllm" or (asked == "auto" and has_gpu) else "torch"
        is_explained = not re.match(r"\w+: ", error) or not models[0][0].engine_class.loads_weights
        fix = "" if is_explained else f". Install tsbatch there with its [{extra}] extra."
        yield failed("engine", f"{names}: {python} cannot load the engine `{asked}`: {error}{fix}")
        return
    engine = answer["result"]
    prefix = "auto is " if asked == "auto" else ""
    text = f"{names}: {prefix}{engine['name']} {engine['version']}".rstrip()
    if has_gpu and asked == "auto" and engine["name"] == "vllm":
        text += ", or torch for a dense Qwen or Llama on one GPU"
    if engine["name"] == "vllm" and (untested := untested_warning(engine["version"])):
        yield warning("engine", f"{names}: {untested}")
    else:
        yield ok("engine", text)
    if has_gpu and engine["cpu_only"]:
        fix = "Install a CUDA build of it in the jobs' Python."
        yield warning("gpu", f"{names}: this torch is built for CPUs, so the jobs' GPUs would be idle. {fix}")


def _task(dataset: DatasetConfig, answer: dict[str, Any]) -> Iterator[Finding]:
    topic = "sandbox" if task_name(dataset) == "code" else "task"
    if "error" in answer:
        yield failed(topic, f"{dataset.label}, in the Python that grades: {answer['error']}")
    elif answer["result"] == "none":
        fix = "Remove `sandbox: none` unless the job is confined in another way."
        yield warning(topic, f"{dataset.label}: generated programs will run with all your rights. {fix}")
    elif answer["result"]:
        yield ok(topic, f"{dataset.label}: programs run under {answer['result']} on this machine")
