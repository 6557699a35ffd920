"""Runs inside the probe's job, and examines an engine on the hardware that will run it."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tsbatch.arms import Arm
from tsbatch.engines import Chat, Completion, Engine, ModelSpec, Pin, Prefix, Prompt, Request, engine_class
from tsbatch.engines.auto import SHARED_ARGUMENTS, engine_for
from tsbatch.engines.base import FURTHER_KEYS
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
    """Tokens a second, over those traces."""
    continued: int
    """The traces that were stopped, and then went on from their saved tokens."""
    kept_their_start: bool
    fresh_error: float | None
    continued_error: float | None
    """Both are distances from a plain forward pass, as `reference.distance` defines them."""
    why_unchecked: str = ""
    rival: str = ""
    """The other of vllm and torch, if that could take the model's place here."""
    rival_speed: float | None = None
    why_untimed: str = ""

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

    takes = FURTHER_KEYS  # The real config has been checked against the inner engine.

    @classmethod
    def pin(cls, spec: ModelSpec, download: bool = True) -> Pin:
        engine, inner = _inner(spec)
        return engine.pin(inner, download)

    @classmethod
    def render(cls, spec: ModelSpec, chats: Sequence[Chat]) -> list[Prompt]:
        engine, inner = _inner(spec)
        return engine.render(inner, chats)

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        _, self._spec = _inner(spec)
        engine = engine_for(spec.engine_args["engine"], self._spec, gpus)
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
        timed = _enough_to_time(engine, requests)
        found = Examination(
            self._longest,
            len(timed),
            _speed(engine, timed),
            continued=len(continued),
            kept_their_start=all(list(trace.token_ids[: len(start)]) == start for trace, start in starts),
            fresh_error=None,
            continued_error=None,
        )
        dtype, name = (engine.provenance()[key] for key in ("dtype", "engine"))
        engine.close()  # the rival and the reference need its memory
        found = self._with_rival(found, "torch" if name == "vllm" else "vllm", timed)
        try:
            from tsbatch.engines.torch.reference import distance, load_reference

            model = load_reference(replace(self._spec, dtype=dtype), self._gpus)
            errors = [distance(model, prompt, traces) if traces else None for traces in (fresh, continued)]
        except Exception as error:  # transformers lacks the architecture, a package or the memory
            return replace(found, why_unchecked=first_line(error)[:300])
        return replace(found, fresh_error=errors[0], continued_error=errors[1])

    def _with_rival(self, found: Examination, name: str, requests: Sequence[Request]) -> Examination:
        """Time the other engine on the same traces, with its own defaults."""
        if not find_spec(name) or self._engine.sampling_args(self._spec):  # it would be another model
            return found
        shared = {key: value for key, value in self._spec.engine_args.items() if key in SHARED_ARGUMENTS}
        try:
            with closing(
                engine_class(name)(replace(self._spec, engine_args=shared), self._longest, self._gpus)
            ) as rival:
                return replace(found, rival=name, rival_speed=_speed(rival, requests))
        except Exception as error:  # it lacks the architecture, a package or the memory
            return replace(found, rival=name, why_untimed=first_line(error)[:300])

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


def _enough_to_time(engine: Engine, requests: Sequence[Request]) -> Sequence[Request]:
    """Return as many of the requests as keep the engine busy for a moment."""
    count = 4
    while count < len(requests):
        start = time.perf_counter()
        _draw(engine, requests[:count])
        if time.perf_counter() - start > TIMED_SECONDS:
            break
        count *= 4
    return requests[:count]


def _speed(engine: Engine, requests: Sequence[Request]) -> float:
    """Return the better of two speeds, in tokens a second.

    The seeds are new each time, as an engine that guesses would know a trace that it has drawn before.
    """
    speeds = []
    for turn in (1, 2):
        fresh = [replace(request, seed=request.seed + turn * MOST_TIMED_TRACES) for request in requests]
        start = time.perf_counter()
        speeds.append(
            sum(trace.tokens or 0 for trace in _draw(engine, fresh)) / (time.perf_counter() - start)
        )
    return max(speeds)
