"""Applies `--set analysis.KEY=` to a run. The new settings stay until the next launch."""

from collections.abc import Sequence
from typing import Any

from tsbatch.config.load import check_analysis
from tsbatch.config.schema import Config
from tsbatch.config.section import validate
from tsbatch.config.yaml_document import Document, spelled
from tsbatch.errors import InputError
from tsbatch.state.run import RunState
from tsbatch.store.run import Run


def with_assignments(
    config: Config, assignments: Sequence[str], keys: Sequence[str], example: str
) -> Document:
    """Apply the `--set` options of a command that may change only these keys of a run's config."""
    for assignment in assignments:
        if spelled(assignment.partition("=")[0].partition(".")[0].strip()) not in keys:
            raise InputError(
                f"--set {assignment}: this command sets only keys under {' and '.join(keys)}, such as "
                f"{example}. For other keys, launch again."
            )
    document = Document("the run's config", config.as_written())
    document.apply(assignments)
    for key in ("mixes", "scorers"):
        if isinstance(named := document.data.get(key), dict):  # `mixes.NAME=` removes a mix
            document.data[key] = {name: value for name, value in named.items() if value is not None}
        elif named is None:
            document.data.pop(key, None)
    return document


def analysis_changes(run: Run, assignments: Sequence[str]) -> dict[str, Any]:
    """Check the `--set` options of a command that draws nothing, and return the manifest's changed fields.

    It needs neither the config's files nor the models, so it works on a copy of the run too.
    """
    if not assignments:
        return {}
    document = with_assignments(
        run.config, assignments, ("analysis", "mixes"), "analysis.temperatures=[0.6,1.2]"
    )
    config = validate(Config, document)
    states = RunState(run).pairs.values()
    arms = {str(state.pair): state.arms for state in states}
    check_analysis(config, arms, [state.source.stopping for state in states], document)
    return {"config": config} if config != run.config else {}
