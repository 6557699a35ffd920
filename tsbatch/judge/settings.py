"""Applies `--set` options to the judge's settings, and saves them in the run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tsbatch.config.load import blaming, read_prompt
from tsbatch.config.schema import Config
from tsbatch.config.section import validate
from tsbatch.config.yaml_document import Document, spelled
from tsbatch.errors import InputError
from tsbatch.store.run import Run, editing


def with_judge(run: Run, assignments: Sequence[str] = ()) -> Run:
    """Return the run with its judge changed, or with the default judge if it had none. Nothing is saved."""
    keys = [[spelled(step) for step in text.partition("=")[0].split(".")] for text in assignments]
    for assignment, key in zip(assignments, keys, strict=True):
        if key[0] != "judge":
            raise InputError(
                f"--set {assignment}: only the judge's keys can be set here, as in judge.model=NAME."
            )
    document = Document(str(run.path), run.config.as_written())
    document.data["judge"] = document.data.get("judge") or {}
    if ["judge", "prompt_file"] in keys:
        document.data["judge"].pop("prompt", None)
    document.apply(assignments)
    judge = validate(Config, document).judge
    section = document.data["judge"] = judge.as_written() if judge else {}
    if name := section.pop("prompt_file", None):
        with blaming(document, ("judge", "prompt_file")):
            section["prompt"] = read_prompt(Path(name).expanduser(), name)
    return replace(run, manifest=run.manifest.model_copy(update={"config": validate(Config, document)}))


def save_judge(run: Run) -> None:
    """Put the run's judge into run.yaml, which another command may have changed meanwhile."""
    if Run.open(run.path).config.judge == run.config.judge:
        return
    with editing(run.path) as manifest:
        manifest.config = manifest.config.model_copy(update={"judge": run.config.judge})
