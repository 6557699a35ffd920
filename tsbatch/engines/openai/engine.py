"""Holds the engine that samples from an OpenAI-compatible server.

Every trace is a request of its own. With `n` above 1, servers return too few choices, copies of one, or
choices whose seeds overlap those of the next request.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field

from tsbatch.arms import Arm
from tsbatch.client.keys import holds_key
from tsbatch.client.server import KEY_VARIABLE, Rejected, Server, check_address
from tsbatch.engines.base import FURTHER_KEYS, Completion, Engine, ModelSpec, Prefix, Request
from tsbatch.engines.openai.audit import Audit, audit_server, reshapes_logits, routing_caveats, short_request
from tsbatch.engines.openai.dialect import DISPENSABLE, NEUTRAL, Dialect
from tsbatch.engines.openai.honouring import Honouring
from tsbatch.engines.openai.replies import Position, Reply, as_trace, read_reply
from tsbatch.engines.options import read_options
from tsbatch.errors import InputError

OURS = (
    "model messages prompt temperature max_tokens max_completion_tokens n best_of stream echo logprobs "
    "top_logprobs top_p top_k min_p seed stop"
)
TICK, PING_AFTER, SILENT_AFTER = 0.5, 20.0, 60.0


class OpenAIOptions(BaseModel):
    """These are the `engine_args` that the openai engine takes."""

    base_url: str | None = None
    api_key_env: str = KEY_VARIABLE
    concurrency: int = Field(32, ge=1, le=900)
    timeout: float = Field(3600, gt=0, le=86400)
    retries: int = Field(12, ge=0)
    top_logprobs: int = Field(20, ge=0)
    extra_body: dict[str, Any] = {}
    audit: bool = True


class OpenAIEngine(Engine):
    """This engine asks a server for each trace in a request of its own, many at a time."""

    is_remote = True
    takes = FURTHER_KEYS - {"thinking_budget"}

    @classmethod
    def check(cls, spec: ModelSpec, arms: Sequence[Arm]) -> None:
        _options(spec)
        for key in ("adapter", "revision", "chat_template"):
            if getattr(spec, key):
                raise InputError(
                    f"The server of {spec.id} chooses its {key}. Remove `{key}`, and set it there."
                )
        for arm in arms:
            if arm.is_schedule:
                raise InputError(
                    f"A server cannot change the temperature within a trace, as the schedule '{arm.label}' "
                    f"asks. Give {spec.id} plain temperatures, or the vllm or torch engine."
                )

    @classmethod
    def sampling_args(cls, spec: ModelSpec) -> dict[str, Any]:
        return {
            key: spec.engine_args[key] for key in ("extra_body", "top_logprobs") if key in spec.engine_args
        }

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        options = _options(spec)
        self._name, self._concurrency = spec.id, options.concurrency
        self._server = Server(options.base_url, options.api_key_env, options.timeout, options.retries)
        self._dialect = Dialect(spec, options.top_logprobs, options.extra_body)
        self._honouring = Honouring(self._ask, spec.id, spec.chat)
        self._in_flight: set[int] = set()
        self._pinged_at = 0.0
        self._audit, self._caveat = Audit(), ""
        try:
            self._has_entropy = self._gives_raw_logprobs()
            if not self._has_entropy:
                self._dialect.top_logprobs = 0
            if options.audit:
                ask = partial(self._ask_for_audit, is_reshaped=reshapes_logits(options.extra_body))
                self._audit = audit_server(ask, longest, options.concurrency)
                self._audit.caveats += routing_caveats(self._server.url, options.extra_body)
                self._report_audit()
        except BaseException:
            self.close()
            raise

    def _ask_for_audit(self, request: Request, is_reshaped: bool) -> Reply:
        """Wait for a busy server, but do not repeat a request that it failed on."""
        failed = threading.Event()
        reply = self._ask(request, cancelled=failed, on_loss=failed.set)
        return replace(reply, positions=()) if is_reshaped else reply

    def _report_audit(self) -> None:
        server = f"The server of {self._name} at {self._server.url}"
        if faults := self._audit.faults:
            raise InputError(
                f"{server} does not sample as it is told. {' '.join(faults)} "
                "To use it as it is, set `audit: false` under engine_args."
            )
        if caveats := self._audit.caveats:
            self._caveat = f"{server} may not sample as it is told. {' '.join(caveats)}"
            logging.getLogger(__name__).warning("%s", self._caveat)

    def provenance(self) -> dict[str, str]:
        return {
            "engine": "openai",
            "engine_version": version("openai"),
            "entropy_kind": "lower_bound" if self._has_entropy else "none",
            "base_url": self._server.url,
            "batch_size": str(self._concurrency),
            "top_logprobs": str(self._dialect.top_logprobs),
            **({"caveat": self._caveat} if self._caveat else {}),
        }

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        waiting = iter(requests)
        in_flight = self._in_flight = set()
        results: queue.SimpleQueue[Completion | Exception] = queue.SimpleQueue()
        cancelled = threading.Event()

        def fetch(request: Request) -> None:
            lost = threading.Event()
            try:
                trace = self._draw(request, cancelled, lost.set)
                results.put(replace(trace, restarted=lost.is_set()))
            except Exception as error:
                results.put(error)

        try:
            while True:
                while len(in_flight) < self._concurrency and (request := next(waiting, None)):
                    in_flight.add(request.key)
                    # Not a pool, whose threads would hold up the exit until the server had answered.
                    threading.Thread(target=fetch, args=(request,), daemon=True).start()
                if not in_flight:
                    return
                arrived = _drain(results)
                traces = [result for result in arrived if isinstance(result, Completion)]
                in_flight.difference_update(trace.key for trace in traces)
                if traces or (not arrived and self._is_alive()):
                    yield traces
                for result in arrived:
                    if isinstance(result, Exception):
                        raise result
        finally:
            cancelled.set()
            in_flight.clear()

    def unfinished(self) -> dict[int, Prefix]:
        return dict.fromkeys(self._in_flight, Prefix())

    def close(self) -> None:
        self._server.close()

    def _is_alive(self) -> bool:
        """Say whether the server still answers. A long trace is minutes of silence, so we have to ask."""
        now = time.monotonic()
        if now - max(self._server.heard_at, self._pinged_at) > PING_AFTER:
            self._pinged_at = now
            threading.Thread(target=self._server.ping, daemon=True).start()
        return now - self._server.heard_at < SILENT_AFTER

    def _draw(self, request: Request, cancelled: threading.Event, on_loss: Callable[[], None]) -> Completion:
        if request.top_k and self._audit.ignores_top_k:
            raise InputError(f"The server of {self._name} ignores top_k. Remove it, or use another server.")
        self._honouring.check(request)
        reply = self._honouring.without_prefill(self._ask(request, cancelled, on_loss), request)
        if reply.ran_out_of_room:
            raise InputError(
                f"The server of {self._name} cut a trace off after {reply.tokens} tokens, where max_tokens "
                f"is {request.max_tokens}. Its context, or its own limit for a reply, is too small. Raise "
                "that where the server is started (llama.cpp divides --ctx-size among its --parallel slots), "
                "or launch into a new --run-dir with a lower max_tokens."
            )
        return as_trace(reply, request, self._has_entropy)

    def _ask(
        self,
        request: Request,
        cancelled: threading.Event | None = None,
        on_loss: Callable[[], None] = lambda: None,
    ) -> Reply:
        read = partial(read_reply, request=request)
        while True:
            body = self._dialect.body(request)
            try:
                return self._server.post(self._dialect.path, body, read, cancelled, on_loss)
            except Rejected as refusal:
                if not self._dialect.adapt(request, body, refusal):
                    raise

    def _gives_raw_logprobs(self) -> bool:
        """Find out with two tiny requests whether log-probabilities ignore the temperature.

        The requests also find a wrong name or key, and teach us the server's dialect.
        """
        plain = self._first_position(1.0)
        if not plain or len(plain.listed) < 3:
            return plain is not None
        with suppress(Rejected):  # some models take one temperature only
            cold = self._first_position(0.5)
            if cold and len(cold.listed) >= 3 and _spread(cold) > 1.6 * _spread(plain) + 0.05:
                logging.getLogger(__name__).warning(
                    "The server of %s gives log-probabilities after temperature, so no entropy is kept. "
                    "SGLang gives them before it if it is started with SGLANG_RETURN_ORIGINAL_LOGPROB=1.",
                    self._name,
                )
                return False
        return True

    def _first_position(self, temperature: float) -> Position | None:
        found = self._ask(short_request(temperature, text="Name a number.", tokens=16)).positions
        return found[0] if found and self._dialect.top_logprobs else None


def _spread(position: Position) -> float:
    """Return the gap from the first log-probability to a middle one.

    A temperature divides it as it does the logits.
    """
    return position.listed[0] - position.listed[len(position.listed) // 2]


def _drain(results: queue.SimpleQueue) -> list[Any]:
    arrived = []
    with suppress(queue.Empty):
        arrived.append(results.get(timeout=TICK))
        while True:
            arrived.append(results.get_nowait())
    return arrived


def _options(spec: ModelSpec) -> OpenAIOptions:
    extra = spec.engine_args.get("extra_body")
    variable = str(spec.engine_args.get("api_key_env", KEY_VARIABLE))
    # The address, and the name of the variable, have messages of their own.
    settings = {
        key: value for key, value in spec.engine_args.items() if key not in ("base_url", "api_key_env")
    }
    for key, value in (*(extra.items() if isinstance(extra, dict) else ()), *settings.items()):
        if holds_key({key: value}, variable):
            raise InputError(
                f"engine_args of {spec.id} are saved with the run, so they cannot hold '{key}'. Put the "
                f"key in the variable {KEY_VARIABLE}, or in another that `api_key_env` names."
            )
    options = read_options(OpenAIOptions, spec, "openai")
    check_address(options.base_url, options.api_key_env)
    for key, value in options.extra_body.items():
        if key in OURS.split() and not (value is None and key in (*NEUTRAL, *DISPENSABLE)):
            raise InputError(
                f"engine_args.extra_body of {spec.id} sets '{key}', which tsbatch sets. Remove it."
            )
    return options
