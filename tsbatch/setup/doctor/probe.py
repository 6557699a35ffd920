"""The probe runs one short real job for each model, in a scratch run that is removed afterwards."""

import json
import math
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from tsbatch.chain import Stage
from tsbatch.commands import waiting
from tsbatch.config.load import checked_config
from tsbatch.config.pairs import Pair, pairs_of
from tsbatch.config.profile import Profile
from tsbatch.config.schema import Config, ModelConfig
from tsbatch.config.yaml_document import Document
from tsbatch.engines import BUILT_IN
from tsbatch.engines.local.engine import TOLERANCES
from tsbatch.errors import InputError, WorkError
from tsbatch.names import slug
from tsbatch.region import Block
from tsbatch.runners.failures import failure_of, log_tail
from tsbatch.runners.jobs import Goal
from tsbatch.runners.local import on_termination, run_locally
from tsbatch.runners.queue import ArrayTask
from tsbatch.runners.slurm.once import describe_wait, submit_once
from tsbatch.runners.slurm.programs import SlurmUnavailable
from tsbatch.runners.slurm.squeue import read_queue
from tsbatch.setup.doctor.examination import Examination, examined
from tsbatch.setup.doctor.finding import Finding, Level, failed
from tsbatch.stages.prepare.run import prepare
from tsbatch.state.pair import PairState
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.store.samples import Sample, read_provenance, read_samples
from tsbatch.text import counted

TRACES, TOKENS = 2, 8
_QUESTION = {"id": "probe", "question": "What is 17 + 25?", "answer": "42"}
_MOST_ENTROPY = math.log(1 << 20)
"""This is the entropy of a uniform choice among more tokens than any vocabulary has."""
_LOG_LINES = 8
_FIXES = {
    "setup": "Correct `setup` in the profile.",
    "gpu_memory": "Ask for larger or more GPUs, or lower the batch size under the model's engine_args.",
    "host_memory": "Raise `mem` in the profile.",
    "disk": "Free some space.",
    "time": "Loading the model took too long: look for a slow file system.",
}


def probe_models(
    config: Config, profile: Profile | None, folder: Path, say: Callable[[str], None]
) -> Iterator[Finding]:
    """Yield a finding for each model. It runs in `folder`, to try the real run's file system too."""
    with _scratch(folder) as scratch:
        try:
            run = prepare(*_tiny_config(config, scratch), scratch / "run", lambda model: 1800).commit()
            if profile:
                _run_on_slurm(run, profile, say)
            else:
                run_locally(run, Goal((Stage.GENERATE,)))
            tasks = {task.model: task for task in read_queue(run).tasks}
        except (InputError, SlurmUnavailable) as error:
            yield failed("probe", f"It could not be run: {error}")
            return
        models = {model.label: model for model in config.models}
        for (label, _), pair_state in RunState(run).pairs.items():
            if pair_state.is_sampled:
                yield _outcome(pair_state, models[label], _report(scratch, label))
            else:
                yield _failure(label, tasks.get(label))


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Make a scratch folder. However the command ends, short of SIGKILL, no job and no file is left."""
    with (
        on_termination(signal.default_int_handler),
        tempfile.TemporaryDirectory(
            prefix="tsbatch-probe-", dir=folder, ignore_cleanup_errors=True
        ) as scratch,
    ):
        try:
            yield Path(scratch)
        finally:
            with suppress(InputError, WorkError):
                waiting.cancel(Run.open(Path(scratch, "run")))


def _tiny_config(config: Config, scratch: Path) -> tuple[Config, Document]:
    (scratch / "probe.jsonl").write_text(json.dumps(_QUESTION))
    pairs = {pair.model.label: pair for pair in pairs_of(config)}
    models, lengths = [], _real_lengths(config, scratch)
    for label, pair in pairs.items():
        model = _tiny_model(pair)
        is_built_in = pair.model.engine in ("auto", *BUILT_IN)
        models.append(examined(model, lengths[label], _report(scratch, label)) if is_built_in else model)
    arms = {model["temperatures"][0] for model in models}
    data = {
        "models": models,
        "datasets": [{"name": "probe", "path": "probe.jsonl"}],
        "arms": {
            name: _without_budget(arm.as_written()) for name, arm in config.arms.items() if name in arms
        },
        "hang_seconds": config.hang_seconds,
    }
    return checked_config(Document("the probe's config", data, scratch))


def _real_lengths(config: Config, scratch: Path) -> dict[str, int]:
    """Return for each model the most tokens that a prompt and its trace will have in the real run."""
    run = prepare(config, Document("the config", {}), scratch / "unwritten", lambda model: 1800).run
    lengths: dict[str, int] = {}
    for pair in run.pairs:
        label, limit = pair.model.label, pair.settings.max_tokens
        prompt = run.manifest.models[label].longest_prompts[pair.dataset.label]
        length = run.manifest.context_length(pair.model) if limit == "auto" else prompt + limit
        lengths[label] = max(lengths.get(label, 0), length or 0)
    return lengths


def _report(scratch: Path, model: str) -> Path:
    return scratch / f"{slug(model)}.json"


def _tiny_model(pair: Pair) -> dict[str, Any]:
    """Return the model's config as the run will load and sample it, but small, and at its last arm."""
    dropped = ("datasets", "extract", "base_temperature", "shard_samples", "shard_traces")
    own = {key: value for key, value in pair.model.as_written().items() if key not in dropped}
    keys = ("top_p", "top_k", "min_p", "system", "presence_penalty", "repetition_penalty")
    inherited = {key: getattr(pair.settings, key) for key in keys} | {
        "prefill": pair.settings.prefill or None
    }
    small = {"temperatures": list(pair.counts)[-1:], "samples": TRACES, "max_tokens": TOKENS}
    return _without_budget(own) | inherited | small | {"store_tokens": True}


def _without_budget(keys: dict[str, Any]) -> dict[str, Any]:
    """Drop a thinking budget, which the probe's few tokens would not reach."""
    return {key: value for key, value in keys.items() if key not in ("thinking_budget", "budget_ending")}


def _run_on_slurm(run: Run, profile: Profile, say: Callable[[str], None]) -> None:
    submit_once(run, profile)
    for line, _ in groupby(map(describe_wait, waiting.looks(run))):
        if line:
            say(line)


def _outcome(pair_state: PairState, model: ModelConfig, report: Path) -> Finding:
    """Describe a job that drew its traces, in one line for each check. The worst check sets the level."""
    (files,) = pair_state.files.values()
    facts = read_provenance(files[0])
    traces = list(read_samples(files, Block(0, TRACES, pair_state.questions), with_tokens=True))
    checks = [_first_line(model.label, facts, traces)]
    if facts.get("caveat"):
        checks.append((Level.WARNING, facts["caveat"]))
    if report.exists():
        is_rounded = any("quantization" in key or "dtype" in key for key in model.engine_args)
        checks += examination_lines(Examination.read(report), facts["dtype"], is_rounded)
    levels = [level for level, _ in checks]
    worst = next(level for level in (Level.FAILED, Level.WARNING, Level.OK) if level in levels)
    return Finding(worst, "probe", "\n".join(text for _, text in checks))


def _first_line(model: str, facts: dict[str, Any], traces: Sequence[Sample]) -> tuple[Level, str]:
    engine = f"{facts['engine']} {facts['engine_version']}"
    if details := ", ".join(str(facts[key]) for key in ("device", "dtype", "loop") if key in facts):
        engine += f" ({details})"
    tokens = sum(trace.tokens or 0 for trace in traces)
    text = f"{model}: {engine} on {facts['host']} drew {counted(tokens, 'token')}"
    if facts["entropy_kind"] == "none":
        return Level.WARNING, f"{text}, but gives no entropy. For entropy, use the vllm or torch engine."
    if fault := entropy_fault(traces):
        return Level.FAILED, f"{text}, but {fault}. Try another `dtype` or engine."
    kind = "exact" if facts["entropy_kind"] == "exact" else "a lower bound"
    mean = fmean(trace.entropy or 0 for trace in traces)
    return Level.OK, f"{text}; their entropy, {mean:.2f} nats, is {kind} and in range"


def examination_lines(found: Examination, dtype: str, is_rounded: bool) -> Iterator[tuple[Level, str]]:
    """Judge an examination. `is_rounded` says that the engine quantizes what transformers does not."""
    yield Level.OK, f"It loaded at the run's real length, {found.longest:,} tokens."
    tolerance = TOLERANCES[dtype]
    if found.fresh_error is None:
        yield Level.WARNING, f"Its entropy could not be checked against transformers: {found.why_unchecked}."
    elif found.fresh_error <= tolerance:
        yield Level.OK, f"Its entropy and other signals are {_apart(found.fresh_error)}."
    elif is_rounded:
        yield (
            Level.WARNING,
            f"Its signals are {_apart(found.fresh_error)}. The quantization may explain that.",
        )
    else:
        fix = "Do not launch: try another `dtype`, engine or version of it"
        yield (
            Level.FAILED,
            f"Its signals are {_apart(found.fresh_error)}; {dtype} explains {tolerance}. {fix}.",
        )

    continued = f"{counted(found.continued, 'trace')} went on from saved tokens"
    error = found.continued_error
    if not found.continued:
        yield Level.WARNING, "Its traces ended too soon to try continuing one."
    elif not found.kept_their_start:
        yield Level.FAILED, f"{continued}, but did not keep them."
    elif error is None:
        yield Level.OK, f"{continued}."
    else:
        is_right = error <= max(tolerance, 2 * (found.fresh_error or 0))
        yield Level.OK if is_right else Level.FAILED, f"{continued}, and their signals are {_apart(error)}."
    yield Level.OK, _speeds(found)


def _speeds(found: Examination) -> str:
    speed = f"{found.timed_traces:,} short traces ran at {found.speed:,.0f} tokens a second"
    if not found.rival:
        return f"{speed}."
    if found.rival_speed is None:
        return f"{speed}. The {found.rival} engine could not be timed beside it: {found.why_untimed}."
    both = f"{speed}, and at {found.rival_speed:,.0f} with the {found.rival} engine"
    if found.rival_speed > found.speed:
        return f"{both}. That one is the faster here: to use it, set `engine: {found.rival}`."
    own = "torch" if found.rival == "vllm" else "vllm"
    return f"{both}. So the {own} engine, which this model has, is the faster here."


def _apart(error: float) -> str:
    return f"{error:.2g} nats from a plain forward pass in transformers"


def entropy_fault(traces: Sequence[Sample]) -> str | None:
    """Say in a clause why the traces' entropies cannot be right, or return None if they can."""
    values = [float(value) for trace in traces for value in trace.token_entropy]
    values += [math.nan if trace.entropy is None else trace.entropy for trace in traces]
    if wrong := [value for value in values if not 0 <= value <= _MOST_ENTROPY]:
        return f"it gives an entropy of {wrong[0]:g}, which no distribution over tokens has"
    for trace in traces:
        if len(trace.token_entropy) and abs(fmean(trace.token_entropy) - (trace.entropy or 0)) > 1e-3:
            return "a trace's entropy is not the mean over its tokens"
    return None


def _failure(model: str, task: ArrayTask | None) -> Finding:
    failure = failure_of(task) if task else None
    if task is None or failure is None:
        return failed("probe", f"{model}: its job left no samples. Check that compute nodes see this folder.")
    log = log_tail(task.job.log(task.index)).strip().splitlines()
    fix = _FIXES.get(failure.kind, "" if log else "It left no log: check that compute nodes see this folder.")
    lines = [f"{model}: {failure.cause.rstrip('.')}. {fix}".rstrip()]
    if log:
        lines += ["Its log ends:", *(f"  {line[:300]}" for line in log[-_LOG_LINES:])]
    return failed("probe", "\n".join(lines))
