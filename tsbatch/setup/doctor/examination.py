"""Runs inside the probe's job, and examines an engine on the hardware that will run it."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tsbatch.arms import Arm
from tsbatch.engines import Chat, Completion, Engine, ModelSpec, Pin, Prefix, Prompt, Request, engine_class
from tsbatch.engines.local.engine import LocalEngine
from tsbatch.errors import first_line

TRACES, TOKENS = 8, 64
STOP_AFTER_TOKENS = 4
MOST_TIMED_TRACES, TIMED_SECONDS = 1024, 1.0


@dataclass(frozen=True)
class Examination:
    """An examination holds what the probe's job found out about an engine."""

    longest: int
    """The length at which the model was loaded."""
    timed_traces: int
    speed: float
    bare_speed: float
    """Both are tokens a second, with and without taking the signals."""
    continued: int
    """The traces that were stopped, and then went on from their saved tokens."""
    kept_their_start: bool
    fresh_error: float | None
    continued_error: float | None
    """Both are distances from a plain forward pass, as `reference.distance` defines them."""
    why_unchecked: str = ""

    @classmethod
    def read(cls, path: Path) -> "Examination":
        return cls(**json.loads(path.read_text()))


def examined(model: dict[str, Any], longest: int, report: Path) -> dict[str, Any]:
    """Change a model's config so that its job loads it at the length `longest`, and writes a report."""
    own = {"engine": model.get("engine", "auto"), "engine_args": model.get("engine_args", {})}
    arguments = own | {"longest": longest, "report": str(report)}
    return model | {"engine": f"{__name__}:ExaminedEngine", "engine_args": arguments}


def _inner(spec: ModelSpec) -> tuple[Any, ModelSpec]:
    arguments = spec.engine_args
    return engine_class(arguments["engine"]), replace(spec, engine_args=arguments["engine_args"])


class ExaminedEngine(Engine):
    """This engine loads another at a run's real length. It examines a local one after its first traces."""

    @classmethod
    def pin(cls, spec: ModelSpec, download: bool = True) -> Pin:
        engine, inner = _inner(spec)
        return engine.pin(inner, download)

    @classmethod
    def render(cls, spec: ModelSpec, chats: Sequence[Chat]) -> list[Prompt]:
        engine, inner = _inner(spec)
        return engine.render(inner, chats)

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        engine, self._spec = _inner(spec)
        self._longest, self._gpus = max(longest, spec.engine_args["longest"]), gpus
        self._report = Path(spec.engine_args["report"])
        self._engine: Engine = engine(self._spec, self._longest, gpus)

    def provenance(self) -> dict[str, str]:
        return self._engine.provenance()

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        requests = list(requests)
        traces = _draw(self._engine, requests)
        if isinstance(self._engine, LocalEngine):
            yield []
            self._report.write_text(json.dumps(asdict(self._examine(self._engine, requests[0].prompt))))
        yield traces

    def _examine(self, engine: LocalEngine, prompt: Prompt) -> Examination:
        tokens = min(TOKENS, self._longest - len(prompt.token_ids))
        requests = [Request(key, prompt, Arm.plain(1.0), key, tokens) for key in range(MOST_TIMED_TRACES)]
        fresh = _draw(engine, requests[:TRACES])
        prefixes = _interrupt(engine, requests[TRACES : 2 * TRACES])
        continued = _draw(engine, [replace(requests[key], prefix=p) for key, p in prefixes.items()])
        starts = [(trace, list(prefixes[trace.key].token_ids)) for trace in continued]
        found = Examination(
            self._longest,
            *_speeds(engine, requests),
            continued=len(continued),
            kept_their_start=all(list(trace.token_ids[: len(start)]) == start for trace, start in starts),
            fresh_error=None,
            continued_error=None,
        )
        dtype = engine.provenance()["dtype"]
        engine.close()  # the reference needs its memory
        try:
            from tsbatch.engines.torch.reference import distance, load_reference

            model = load_reference(replace(self._spec, dtype=dtype), self._gpus)
            errors = [distance(model, prompt, traces) if traces else None for traces in (fresh, continued)]
        except Exception as error:  # transformers lacks the architecture, a package or the memory
            return replace(found, why_unchecked=first_line(error)[:300])
        return replace(found, fresh_error=errors[0], continued_error=errors[1])

    def close(self) -> None:
        self._engine.close()


def _draw(engine: Engine, requests: Sequence[Request]) -> list[Completion]:
    return [trace for step in engine.sample(requests) for trace in step]


def _interrupt(engine: Engine, requests: Sequence[Request]) -> dict[int, Prefix]:
    """Stop sampling after a few tokens, as a time limit would, and return what is saved."""
    with closing(engine.sample(requests)) as steps:  # type: ignore[type-var]
        for _ in steps:
            prefixes = engine.unfinished()
            if any(len(prefix.token_ids) >= STOP_AFTER_TOKENS for prefix in prefixes.values()):
                return prefixes
    return {}


def _speeds(engine: LocalEngine, requests: Sequence[Request]) -> tuple[int, float, float]:
    """Return a number of traces that keeps the engine busy, and its best speeds with and without signals."""

    def timed(count: int, is_bare: bool) -> tuple[float, float]:
        start, work = time.perf_counter(), requests[:count]
        tokens = engine.draw_bare(work) if is_bare else sum(t.tokens or 0 for t in _draw(engine, work))
        return tokens, time.perf_counter() - start

    count = 4
    while count < len(requests) and timed(count, is_bare=False)[1] < TIMED_SECONDS / 2:
        count *= 4
    best = {False: 0.0, True: 0.0}
    for is_bare in (True, False, False, True):
        tokens, seconds = timed(count, is_bare)
        best[is_bare] = max(best[is_bare], tokens / seconds)
    return count, best[False], best[True]
