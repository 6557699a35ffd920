"""tsbatch runs temperature sweeps of language models on Slurm.

`__all__` is the public API; docs/python.md describes it. Each name loads when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tsbatch.version import __version__ as __version__

if TYPE_CHECKING:
    from tsbatch.analysis.plain import (
        advise,
        crossing,
        diversity,
        equal_budget,
        mixed_pass_at_k,
        overall,
        pass_at_k,
        pass_hat_k,
        picks,
        settle,
        token_budget,
        vote,
    )
    from tsbatch.api import Sweep, checkpoints, compare, import_samples, launch, open_run
    from tsbatch.engines import Completion, Engine
    from tsbatch.errors import InputError, WorkError
    from tsbatch.evaluation.run import evaluate
    from tsbatch.pool import Pool
    from tsbatch.stopping import Settled
    from tsbatch.tasks import Grade, Question, Task
    from tsbatch.traces.reading import Trace
    from tsbatch.verdicts import Verdict

__all__ = [
    "Completion",
    "Engine",
    "Grade",
    "InputError",
    "Pool",
    "Question",
    "Settled",
    "Sweep",
    "Task",
    "Trace",
    "Verdict",
    "WorkError",
    "advise",
    "checkpoints",
    "compare",
    "crossing",
    "diversity",
    "equal_budget",
    "evaluate",
    "import_samples",
    "launch",
    "mixed_pass_at_k",
    "open_run",
    "overall",
    "pass_at_k",
    "pass_hat_k",
    "picks",
    "settle",
    "token_budget",
    "vote",
]

_HOMES = {
    "analysis.plain": "advise crossing diversity equal_budget mixed_pass_at_k overall pass_at_k pass_hat_k "
    "picks settle token_budget vote",
    "api": "Sweep Trace checkpoints compare import_samples launch open_run",
    "engines": "Completion Engine",
    "errors": "InputError WorkError",
    "evaluation.run": "evaluate",
    "pool": "Pool",
    "stopping": "Settled",
    "tasks": "Grade Question Task",
    "verdicts": "Verdict",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
