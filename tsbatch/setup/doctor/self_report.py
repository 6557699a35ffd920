"""The Python that jobs will use runs this file with `-c`, and prints what it has as one line of JSON.

That Python may be old, and may have no tsbatch or another version, so this file stands alone.
"""

import importlib
import json
import sys
from typing import Any

MARK = "tsbatch: this Python has "


def installation(_: None) -> str:
    import tsbatch

    return tsbatch.__version__


def job_code(_: None) -> None:
    importlib.import_module("tsbatch.runners.slurm.job")


def engine(request: dict) -> dict:
    from tsbatch.engines import BUILT_IN, engine_class

    name = request["name"]
    found = engine_class(name)
    name = {path: short for short, path in BUILT_IN.items()}.get(f"{found.__module__}:{found.__name__}", name)
    if name == "vllm":
        importlib.import_module("tsbatch.engines.vllm.versions").require_version()
    if name == "torch" and request["has_adapter"]:
        importlib.import_module("peft")
    version = importlib.import_module(name).__version__ if name in BUILT_IN else ""
    build = importlib.import_module("torch").version if name in ("vllm", "torch") else None
    return {"name": name, "version": version, "cpu_only": bool(build and not (build.cuda or build.hip))}


def options(request: dict) -> None:
    from tsbatch.engines import ModelSpec, engine_class

    engine_class(request.pop("engine")).check(ModelSpec(**request), [])


def task(request: dict) -> Any:
    from tsbatch.tasks import TaskSettings, task_class

    found: Any = task_class(request["name"])(TaskSettings(options=request["grading"]))
    if request["name"] == "code":
        return str(
            importlib.import_module("tsbatch.tasks.code.workers").working_policy(found.options).backend
        )
    return None


def stage(request: dict) -> None:
    from tsbatch.chain import Stage
    from tsbatch.config.schema import Config

    Stage(request["name"]).function("check")(Config.model_validate(request["config"]), False)


def _answer(function: str, argument: Any) -> dict:
    try:
        return {"result": globals()[function](argument)}
    except Exception as error:
        kind = "" if type(error).__name__ == "InputError" else type(error).__name__ + ": "
        return {"error": kind + " ".join(str(error).split())}


def main() -> None:
    """Answer each call with a result or an error. The argument holds them by function and subject."""
    report: dict = {"executable": sys.executable, "version": sys.version.split()[0]}
    for function, calls in json.loads(sys.argv[1]).items():
        report[function] = {subject: _answer(function, argument) for subject, argument in calls.items()}
    print("\n" + MARK + json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
