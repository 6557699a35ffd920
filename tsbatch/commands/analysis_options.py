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

_SECTIONS = ("analysis", "mixes")


def analysis_changes(run: Run, assignments: Sequence[str]) -> dict[str, Any]:
    """Check the `--set` options of a command that draws nothing, and return the manifest's changed fields.

    It needs neither the config's files nor the models, so it works on a copy of the run too.
    """
    if not assignments:
        return {}
    for assignment in assignments:
        if spelled(assignment.partition("=")[0].partition(".")[0].strip()) not in _SECTIONS:
            raise InputError(
                f"--set {assignment}: this command sets only keys under analysis and mixes, such as "
                "analysis.temperatures=[0.6,1.2]. For other keys, launch again."
            )
    document = Document("the run's config", run.config.as_written())
    document.apply(assignments)
    if isinstance(mixes := document.data.get("mixes"), dict):  # `mixes.NAME=` removes a mix
        document.data["mixes"] = {name: arms for name, arms in mixes.items() if arms is not None}
    config = validate(Config, document)
    states = RunState(run).pairs.values()
    arms = {str(state.pair): state.arms for state in states}
    check_analysis(config, arms, [state.source.stopping for state in states], document)
    return {"config": config} if config != run.config else {}
