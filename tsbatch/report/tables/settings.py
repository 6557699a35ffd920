"""Says what was run: the models, engines, prompts, limits, sampling settings, seed and cost."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from tsbatch.config.pairs import task_name
from tsbatch.report.pair import ReportedPair
from tsbatch.report.tables.table import Table
from tsbatch.report.words import NONE, number, on_data
from tsbatch.state.pair import PairState
from tsbatch.store.files import DamagedFile
from tsbatch.store.samples import read_provenance
from tsbatch.store.samples.names import Totals
from tsbatch.text import counted, duration

Settings = dict[str, str]
"""What one pair was run with, as texts by their headings."""

IMPORTED = "imported, so its engine, prompt and sampling settings are not known here"
_SHORT = ("Step", "Revision", "Engine", "Token limit", "Seed", "Traces", "Tokens generated", "Sampling time")
"""The settings that fit a column, in a table of all pairs."""


def _settings_of(pair: ReportedPair) -> Settings:
    """Gather a pair's settings. Those that it does not have are left out."""
    state = pair.pair_state
    model, dataset = state.pair.model, state.pair.dataset
    found: dict[str, Any] = {
        "Model": model.id,
        "Step": model.step,
        "Data set": dataset.label,
        "Questions": number(state.questions.bit_count()),
        "Task": task_name(dataset),
        "Answers extracted by": state.pair.settings.extract,
        "Arms": ", ".join(state.arms),
        **(_sampling(state) if state.source.is_drawn_here else {"Origin": IMPORTED}),
        "Early exit": state.source.stopping.name,
        "Judge": state.pair.judge and state.pair.judge.model,
        "Model as grader": dataset.grader and dataset.grader.model,
        "Scorers": ", ".join(state.pair.config.scorers),
        "Traces": number(pair.summary["samples"]) if pair.summary else None,
        "Tokens generated": number(state.totals.tokens) if state.totals.tokens else None,
        "Sampling time": duration(state.totals.milliseconds / 1000) if state.totals.milliseconds else None,
    }
    return {heading: str(value) for heading, value in found.items() if value not in (None, "")}


def _sampling(state: PairState) -> dict[str, Any]:
    pair, manifest = state.pair, state.run.manifest
    model, settings, provenance = pair.model, pair.settings, _provenance(state)
    record = manifest.models.get(model.label)
    arms_by_count: dict[int, list[str]] = {}
    for label, count in pair.counts.items():
        arms_by_count.setdefault(count, []).append(label)
    counts = [f"{count:,} at {', '.join(labels)}" for count, labels in arms_by_count.items()]
    named = {label: arm for label, arm in pair.config.arms.items() if label in pair.counts}
    return {
        "Revision": (record and record.revisions.get("model")) or model.revision,
        "Adapter": model.adapter,
        "Engine": f"{provenance.get('engine', model.engine)} {provenance.get('engine_version', '')}".strip(),
        "Device": provenance.get("device"),
        "Precision": provenance.get("dtype"),
        "System prompt": settings.system,
        "Prompt": pair.prompt,
        "Chat template": "none" if not model.chat else "given in the config" if model.chat_template else None,
        "Thinking": None if model.thinking is None else "on" if model.thinking else "off",
        "Token limit": settings.max_tokens if settings.max_tokens == "auto" else f"{settings.max_tokens:,}",
        "Context length": record and (length := manifest.context_length(model)) and f"{length:,}",
        "Stop strings": ", ".join(map(repr, settings.stop)),
        "Samples a question": "; ".join(counts),
        "Token filters": _keys(
            {"top_p": settings.top_p, "top_k": settings.top_k or "off", "min_p": settings.min_p}
        ),
        "Presence penalty": settings.presence_penalty or None,
        "Repetition penalty": None if settings.repetition_penalty == 1 else settings.repetition_penalty,
        "Thinking budget": settings.thinking_budget,
        "Budget ending": settings.budget_ending and repr(settings.budget_ending),
        "Prefill": settings.prefill and repr(settings.prefill),
        **{f"Arm {label}": _keys(arm.model_dump(exclude_none=True)) for label, arm in named.items()},
        "Seed": settings.seed,
    }


def _keys(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items())


def _provenance(state: PairState) -> dict[str, Any]:
    """Read what the pair's first sample file says of its engine. A run may have lost its samples."""
    for file in chain(*state.files.values()):
        with suppress(OSError, KeyError, ValueError, RuntimeError, DamagedFile):
            return read_provenance(file)
    return {}


def _shared(settings: Sequence[Settings]) -> Settings:
    return {name: text for name, text in settings[0].items() if all(s.get(name) == text for s in settings)}


def settings_tables(pairs: Sequence[ReportedPair]) -> Iterator[Table]:
    """Tabulate the settings that all pairs share, and then those in which they differ."""
    shared = _shared(settings := list(map(_settings_of, pairs)))
    title = "Settings" if len(pairs) == 1 else "The same for every model and data set"
    note = (
        "Sampling time counts each GPU. {question} stands for a question's text."
        if "Prompt" in shared
        else ""
    )
    yield Table(title, ["Setting", "Value"], list(shared.items()), note, text_columns=2)
    differing = [name for name in dict.fromkeys(chain(*settings)) if name not in shared]
    if columns := [name for name in differing if name in _SHORT]:
        rows = [
            [pair.model, pair.dataset, *(own.get(name, NONE) for name in columns)]
            for pair, own in zip(pairs, settings, strict=True)
        ]
        note = "A model's own page has all of its settings."
        yield Table("By model and data set", ["Model", "Data set", *columns], rows, note, text_columns=2)


def facts(pairs: Sequence[ReportedPair]) -> list[str]:
    """Say in a few phrases what was run, and what it cost."""
    shared = _shared(settings := list(map(_settings_of, pairs)))
    models = {pair.model for pair in pairs}
    sizes = {pair.dataset: pair.pair_state.questions.bit_count() for pair in pairs}
    totals = sum((pair.pair_state.totals for pair in pairs), Totals())
    traces = counted(sum(pair.summary.get("samples", 0) for pair in pairs), "trace")
    revision = re.sub(r"([0-9a-f]{7})[0-9a-f]{33,}", r"\1", shared.get("Revision", ""))
    model = settings[0]["Model"] + (f" at {revision}" if revision else "")
    phrases = [
        model if len(models) == 1 else counted(len(models), "model"),
        counted(sum(sizes.values()), "question") + on_data(*sizes).replace(" on ", " of ", 1),
        shared.get("Engine", "").partition("+")[0],
        f"up to {shared['Token limit']} tokens" if shared.get("Token limit", "auto") != "auto" else "",
        f"seed {shared['Seed']}" if "Seed" in shared else "",
        f"{traces}, imported" if "Origin" in shared else traces,
        counted(totals.tokens, "token") if totals.tokens else "",
        f"{duration(totals.milliseconds / 1000)} of sampling" if totals.milliseconds else "",
    ]
    return list(filter(None, phrases))
