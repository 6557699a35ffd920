"""Applies `--set` options to the judge's or a grader's settings, and saves them in the run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tsbatch.config.load import blaming, read_prompt
from tsbatch.config.pairs import make_task, task_name
from tsbatch.config.schema import Config, DatasetConfig
from tsbatch.config.section import S, validate
from tsbatch.config.yaml_document import Document, spelled
from tsbatch.errors import InputError, did_you_mean
from tsbatch.store.run import Run, editing
from tsbatch.tasks import task_class


def with_judge(run: Run, assignments: Sequence[str] = ()) -> Run:
    """Return the run with its judge changed, or with the default judge if it had none. Nothing is saved."""
    written = run.config.as_written()
    written["judge"] = written.get("judge") or {}
    changed = _with_config(run, _assigned(Config, Document(str(run.path), written), "judge", assignments))
    return changed if changed.config.judge else with_judge(changed)  # `--set judge=` restores the defaults


def with_graders(run: Run, assignments: Sequence[str], names: Sequence[str] = ()) -> Run:
    """Return the run with the graders of the named data sets changed. Nothing is saved.

    Without names, that is those that have a grader, or else all that can have one.
    """
    datasets = {dataset.label: dataset for dataset in run.config.datasets}
    for name in names:
        if name not in datasets:
            raise InputError(f"{run.path} has no data set '{name}'. {did_you_mean(name, datasets)}")
    names = names or [name for name, dataset in datasets.items() if dataset.grader]
    names = names or [name for name, each in datasets.items() if task_class(task_name(each)).takes_grader]
    if not (assignments or any(datasets[name].grader for name in names)):
        raise InputError(f"{run.path} has no model as grader. Name one with --set grader.model=NAME.")
    for name in names or datasets:
        document = Document(str(run.path), datasets[name].as_written())
        datasets[name] = _assigned(DatasetConfig, document, "grader", assignments)
        make_task(datasets[name])  # refuses a grader that does not suit the task
    return _with_config(run, run.config.model_copy(update={"datasets": list(datasets.values())}))


def _with_config(run: Run, config: Config) -> Run:
    return replace(run, manifest=run.manifest.model_copy(update={"config": config}))


def _assigned(kind: type[S], document: Document, role: str, assignments: Sequence[str]) -> S:
    """Apply options to the document's section `role`, read its prompt file, and validate the document."""
    for assignment in assignments:
        key = [spelled(step) for step in assignment.partition("=")[0].split(".")]
        if key[0] != role:
            raise InputError(
                f"--set {assignment}: only the {role}'s keys can be set here, as in {role}.model=NAME."
            )
        if key[1:] == ["prompt_file"] and document.data.get(role):
            document.data[role].pop("prompt", None)
    document.apply(assignments)
    document.data = validate(kind, document).as_written()
    section: dict[str, Any] = document.data.get(role) or {}
    if name := section.pop("prompt_file", None):
        with blaming(document, (role, "prompt_file")):
            section["prompt"] = read_prompt(Path(name).expanduser(), name)
    return validate(kind, document)


def save_judge(run: Run) -> None:
    """Put the run's judge into run.yaml, which another command may have changed meanwhile."""
    if Run.open(run.path).config.judge != run.config.judge:
        with editing(run.path) as manifest:
            manifest.config = manifest.config.model_copy(update={"judge": run.config.judge})
