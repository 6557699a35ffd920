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
    "Completion": "tsbatch.engines",
    "Engine": "tsbatch.engines",
    "Grade": "tsbatch.tasks",
    "InputError": "tsbatch.errors",
    "Pool": "tsbatch.pool",
    "Question": "tsbatch.tasks",
    "Settled": "tsbatch.stopping",
    "Sweep": "tsbatch.api",
    "Task": "tsbatch.tasks",
    "Trace": "tsbatch.api",
    "Verdict": "tsbatch.verdicts",
    "WorkError": "tsbatch.errors",
    "advise": "tsbatch.analysis.plain",
    "checkpoints": "tsbatch.api",
    "compare": "tsbatch.api",
    "crossing": "tsbatch.analysis.plain",
    "diversity": "tsbatch.analysis.plain",
    "equal_budget": "tsbatch.analysis.plain",
    "evaluate": "tsbatch.evaluation.run",
    "import_samples": "tsbatch.api",
    "launch": "tsbatch.api",
    "mixed_pass_at_k": "tsbatch.analysis.plain",
    "open_run": "tsbatch.api",
    "overall": "tsbatch.analysis.plain",
    "pass_at_k": "tsbatch.analysis.plain",
    "pass_hat_k": "tsbatch.analysis.plain",
    "picks": "tsbatch.analysis.plain",
    "settle": "tsbatch.analysis.plain",
    "token_budget": "tsbatch.analysis.plain",
    "vote": "tsbatch.analysis.plain",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
