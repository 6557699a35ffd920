"""Turns a config file into a checked config that stands alone.

Its paths are absolute, its globs are expanded, and its prompt files are read in.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tsbatch.arms import label_of, temperature_of
from tsbatch.catalog.datasets import CATALOG
from tsbatch.config.checkpoints import with_checkpoints
from tsbatch.config.pairs import Pair, PairSettings, built_in, model_spec, pairs_of, possible_engines
from tsbatch.config.schema import Config, ModelConfig
from tsbatch.config.section import validate
from tsbatch.config.yaml_document import Document, Key, read_text
from tsbatch.engines import engine_class
from tsbatch.engines.base import FURTHER_KEYS
from tsbatch.errors import InputError, did_you_mean
from tsbatch.stopping import Stopping


def load_config(
    path: Path, assignments: Iterable[str] = (), deleted: Sequence[ModelConfig] = ()
) -> tuple[Config, Document]:
    """Return the config, and the document that can say on which line each key stands."""
    return checked_config(Document.read(path), assignments, deleted)


def changed_config(config: Config, assignments: Iterable[str]) -> tuple[Config, Document]:
    """Change a run's own config. Its globs were expanded at the launch, and are not searched again."""
    document = Document("the run's config", config.as_written())
    document.apply(assignments)
    return _resolved_and_checked(document)


def checked_config(
    document: Document, assignments: Iterable[str] = (), deleted: Sequence[ModelConfig] = ()
) -> tuple[Config, Document]:
    """Check a user's config. `deleted` lists the run's finished models, which outlive their folders."""
    document.apply(assignments)
    return _resolved_and_checked(with_checkpoints(document, deleted))


def _resolved_and_checked(document: Document) -> tuple[Config, Document]:
    config = resolve_files(document)
    check_config(config, document)
    return config, document


@contextmanager
def blaming(document: Document, key: Key) -> Iterator[None]:
    """Put the place of `key` before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise document.error(key, str(error)) from error


def resolve_files(document: Document) -> Config:
    data = validate(Config, document).as_written()
    for key, section in _sections(data):
        if file_name := section.pop("prompt_file", None):
            with blaming(document, (*key, "prompt_file")):
                section["prompt"] = read_prompt(_locate(file_name, document), file_name)
    for dataset in data["datasets"]:
        if dataset.get("path"):
            dataset["path"] = str(_locate(dataset["path"], document))
            if (known := CATALOG.get(str(dataset.get("name")).lower())) and known.task == "choice":
                dataset["task"] = dataset.get("task") or known.task
    for number, model in enumerate(data["models"]):
        model["name"] = model.get("name") or model["id"]
        with blaming(document, ("models", number)):
            is_remote = engine_class(model.get("engine", "auto")).is_remote
        for name in () if is_remote else ("id", "tokenizer", "adapter"):
            if model.get(name) and (folder := _locate(model[name], document)).is_dir():
                model[name] = str(folder)
        if (template := model.get("chat_template")) and "{" not in template:
            with blaming(document, ("models", number, "chat_template")):
                model["chat_template"] = read_text(_locate(template, document))
    for scorer in data.get("scorers", {}).values():
        if scorer.get("model") and (folder := _locate(scorer["model"], document)).is_dir():
            scorer["model"] = str(folder)
    return validate(Config, replace(document, data=data))


def read_prompt(path: Path, name: str) -> str:
    """Read a prompt file. `name` is the path as the user wrote it."""
    prompt = read_text(path).removesuffix("\n")
    if "{question}" not in prompt:
        raise InputError(f"{name} has no {{question}}. Put it where the question belongs.")
    return prompt


def _sections(data: dict[str, Any]) -> Iterator[tuple[Key, dict[str, Any]]]:
    yield (), data
    yield ("judge",), data.get("judge") or {}
    for name in ("models", "datasets"):
        for number, section in enumerate(data[name]):
            yield (name, number), section
            yield (name, number, "grader"), section.get("grader") or {}


def _locate(name: str, document: Document) -> Path:
    """Find the file that a path in the config means.

    A relative path starts at the config's folder, or failing that at the working directory.
    """
    try:
        path = Path(name).expanduser()
        beside = document.folder / path
        return (path if path.exists() and not beside.exists() else beside).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{document.name}: {name[:80]!r} is not a usable path ({error}). Change it."
        ) from error


def check_config(config: Config, document: Document) -> None:
    """Check everything that can be checked without reading questions or models."""
    for number, dataset in enumerate(config.datasets):
        if dataset.path is None and not (dataset.hub or built_in(dataset)):
            raise document.error(
                ("datasets", number),
                f"'{dataset.label}' is not a built-in data set. {did_you_mean(dataset.label, CATALOG)} "
                "For your own questions, add `path:`; for a data set on the hub, `hub:`.",
            )
        if dataset.path is not None and not Path(dataset.path).is_file():
            raise document.error(("datasets", number, "path"), f"no file {dataset.path}. Correct the path.")
    pairs = pairs_of(config)
    for pair in pairs:
        _check_arms(pair, document)
        _check_further_keys(pair, document)
        with blaming(document, ("datasets", config.datasets.index(pair.dataset))):
            task = pair.task()
            if config.stopping.name == "vote" and not (task.has_rules or pair.settings.extract):
                raise InputError(
                    f"{pair.dataset.label} has no short answers to vote on. Set `extract`, or use "
                    "`early_exit: settled`."
                )
        with blaming(document, ("models", config.models.index(pair.model))):
            _check_engine(pair)
    arms = [(pair, pair.arm(label)) for pair in pairs for label in pair.counts]
    if all(arm.thinking_budget is None for _, arm in arms):
        for pair, arm in arms:
            if arm.budget_ending:
                message = "budget_ending does nothing without a thinking_budget. Add one, or remove it."
                raise document.error(pair.key_of("budget_ending", arm.label), message)
    sampled = {arm.label for _, arm in arms}
    check_sampled(config.voting.temperatures or (), sampled, document, ("voting", "temperatures"))
    check_sampled(set(config.samples or ()) - {"default"}, sampled, document, ("samples",))
    check_sampled(config.arms, sampled, document, ("arms",))
    if config.base_temperature is not None:
        check_sampled([label_of(config.base_temperature)], sampled, document, ("base_temperature",))
    check_analysis(config, {str(pair): pair.counts for pair in pairs}, [config.stopping], document)


def check_analysis(
    config: Config, arms: Mapping[str, Collection[str]], stoppings: Iterable[Stopping], document: Document
) -> None:
    """Check `analysis` and `mixes` against the arms and the early exit, which an import's config lacks."""
    sampled = {label for labels in arms.values() for label in labels}
    kept, key = config.analysis.temperatures, ("analysis", "temperatures")
    check_sampled(kept or (), sampled, document, key)
    for stopping in (each for each in stoppings if each.is_in_order and not each.is_in_full):
        for name in ("samples", "max_tokens"):
            if getattr(config.analysis, name):
                message = f"analysis.{name} cannot be used with early_exit. Remove one."
                raise document.error(("analysis", name), message)
        if kept and stopping.is_biased:
            raise document.error(
                key,
                f"analysis.temperatures cannot be used with early_exit: {stopping.name}, as every arm took "
                "part in stopping the questions. Remove one.",
            )
    if emptied := [pair for pair, labels in arms.items() if kept and not set(kept) & set(labels)]:
        raise document.error(
            key,
            f"analysis.temperatures leaves no arm of {emptied[0]}. Add one of {', '.join(arms[emptied[0]])}.",
        )
    for name, labels in config.mixes.items():
        check_sampled(labels, sampled, document, ("mixes", name))
        if name in sampled:
            raise document.error(("mixes", name), f"'{name}' is the name of an arm too. Rename the mix.")


def _check_engine(pair: Pair) -> None:
    complaints = []
    for engine in possible_engines(pair.model):
        try:
            return engine.check(model_spec(pair.model), list(map(pair.arm, pair.counts)))
        except InputError as error:
            complaints.append(error)
    raise complaints[0]


def _check_further_keys(pair: Pair, document: Document) -> None:
    """Refuse a budget, a prefill or a penalty that would do nothing."""
    refused = sorted(FURTHER_KEYS - pair.model.engine_class.takes)
    for label in pair.counts:
        own = pair.settings_of(label)
        for name in refused:
            if getattr(own, name) != getattr(PairSettings, name):
                raise document.error(
                    pair.key_of(name, label),
                    f"the engine {pair.model.engine} of {pair.model.label} does not take {name}. Remove it, "
                    "or use the torch or vllm engine.",
                )
        budget, limit = own.thinking_budget, own.max_tokens
        if budget is not None and limit != "auto" and budget >= limit:
            raise document.error(
                pair.key_of("thinking_budget", label),
                f"thinking_budget is {budget:,}, so the {limit:,} max_tokens of {pair} leave no room for an "
                "answer. Lower the budget, or raise max_tokens.",
            )


def _check_arms(pair: Pair, document: Document) -> None:
    for label in pair.counts:
        if temperature_of(label) is None and label not in pair.config.arms:
            raise document.error(
                pair.key_of("temperatures"),
                f"'{label}' is neither a number nor a name under `arms:`. Define it.",
            )
    check_sampled(set(pair.model.samples or ()) - {"default"}, pair.counts, document, pair.key_of("samples"))
    if pair.model.base_temperature is not None:
        base = [label_of(pair.model.base_temperature)]
        check_sampled(base, pair.counts, document, pair.key_of("base_temperature"))


def check_sampled(labels: Iterable[str], sampled: Iterable[str], document: Document, key: Key) -> None:
    if missing := sorted(set(labels) - set(sampled)):
        raise document.error(
            key,
            f"{'.'.join(map(str, key))} names {missing[0]}, which is not among the temperatures "
            f"({', '.join(sorted(sampled))}). Add it to them, or remove it here.",
        )
