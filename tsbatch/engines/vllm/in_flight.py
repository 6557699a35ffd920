"""Send traces to vLLM and follow them until they end.

A trace is sent in segments, each at one temperature, with all its tokens so far as the prompt. So a schedule,
a thinking budget and a continued trace are the same thing, and prefix caching makes a new segment cheap.

We read the steps of vLLM's engine core ourselves. Its front end would drop the signals, and would forget a
request's tokens when the core gives the request up.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

from msgspec import msgpack
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs

from tsbatch.engines.base import Completion, Prefix
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.engines.vllm.packing import unpack
from tsbatch.engines.vllm.settings import EARLIER_TOKENS

STEPS_BETWEEN_CHECKS = 8
"""How often we look for stop strings. Tokens drawn past one are dropped."""


class _Output(EngineCoreOutput):
    """An output is one step of one request. After a step with guesses, its signals are a list."""

    num_nans_in_logits: int | list[int] = 0


class _Outputs(EngineCoreOutputs):
    """The outputs are all that one step of the core sends."""

    outputs: list[_Output] = []  # noqa: RUF012 (msgspec copies it)


def _accept_lists_of_signals(client: Any) -> None:
    """Widen the type that vLLM checks its core's messages against. A core in this process sends none."""
    if decoder := getattr(client, "decoder", None):
        decoder.decoder = msgpack.Decoder(_Outputs, ext_hook=decoder.ext_hook, dec_hook=decoder.dec_hook)


@dataclass(slots=True)
class Segment:
    """A segment is one request to vLLM, for a stretch of a trace at one temperature."""

    draft: Draft
    name: str
    last_tokens: frozenset[int]
    """The tokens that may complete one of the draft's watched strings."""
    tokens: list[int] = field(default_factory=list)
    """Those that have arrived, and are not in the draft yet."""
    packed_signals: list[int] = field(default_factory=list)
    over: bool = False
    """Whether the tokens that vLLM may still draw for it are unwanted."""

    def catch_up(self) -> None:
        """Move the tokens that have arrived into the draft."""
        if self.tokens and not self.over:
            if len(self.packed_signals) != len(self.tokens):
                raise RuntimeError("vLLM returned tokens without their entropy. Set `guesses: 0`.")
            self.over = not self.draft.extend(self.tokens, unpack(self.packed_signals))
        self.tokens, self.packed_signals = [], []


class TracesInFlight:
    """This holds the traces that vLLM is drawing, and sends each on until it ends."""

    def __init__(self, llm: Any, vocabulary: Vocabulary, adapter: Any) -> None:
        self._renderer, self._engine = llm.renderer, llm.llm_engine
        self._vocabulary, self._adapter = vocabulary, adapter
        if self._engine.vllm_config.speculative_config:
            _accept_lists_of_signals(self._engine.engine_core)
        self._segments: dict[str, Segment] = {}
        """By the id that the engine core knows."""
        self._to_check: set[str] = set()
        self._names = map(str, itertools.count())
        self._steps = 0

    def __len__(self) -> int:
        return len(self._segments)

    def send(self, draft: Draft) -> None:
        request = draft.request
        params = SamplingParams(
            temperature=draft.temperature,
            top_p=request.top_p,
            top_k=request.top_k,
            min_p=request.min_p,
            presence_penalty=request.presence_penalty,
            repetition_penalty=request.repetition_penalty,
            seed=request.seed,  # vLLM draws from (seed, position), so no segment repeats a number
            max_tokens=draft.next_step - len(draft.token_ids),
            ignore_eos=True,
            stop_token_ids=sorted(draft.watched_tokens),
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        tokens = [*map(int, request.prompt.token_ids), *draft.token_ids]
        (prompt,) = self._renderer.render_cmpl([{"prompt_token_ids": tokens}])
        name = next(self._names)
        if request.presence_penalty:
            name = f"{len(draft.token_ids)}{EARLIER_TOKENS}{name}"
        core_id = self._engine.add_request(name, prompt, params, lora_request=self._adapter)
        self._segments[core_id] = Segment(draft, name, self._vocabulary.last_tokens(*draft.watched_strings))

    def step(self) -> list[Completion]:
        """Wait for one step of vLLM, and return the traces that ended."""
        ended = self._receive()
        self._steps += 1
        checked = set()
        if self._steps % STEPS_BETWEEN_CHECKS == 0:
            checked, self._to_check = self._to_check.intersection(self._segments).difference(ended), set()
        for core_id in (*ended, *checked):
            self._segments[core_id].catch_up()
        ended += [core_id for core_id in checked if self._segments[core_id].over]
        if ended:  # this also makes the front end forget those that have finished
            self._engine.abort_request([self._segments[core_id].name for core_id in ended])
        # In this order, `prefixes` misses no trace if vLLM turns out to be dead.
        for core_id in ended:
            if not self._segments[core_id].draft.finish_reason:
                self.send(self._segments[core_id].draft)
                del self._segments[core_id]
        return [self._segments.pop(core_id).draft.trace() for core_id in ended if core_id in self._segments]

    def _receive(self) -> list[str]:
        """Hand out one step's tokens, and list the segments that vLLM ended. Its loop must stay quick."""
        segments, ended, given_up = self._segments, [], None
        for output in self._engine.engine_core.get_output().outputs:
            segment = segments.get(output.request_id)
            if segment is None:
                continue
            if tokens := output.new_token_ids:
                signals = output.num_nans_in_logits
                segment.tokens += tokens
                segment.packed_signals += signals[: len(tokens)] if type(signals) is list else (signals,)
                if not segment.last_tokens.isdisjoint(tokens):
                    self._to_check.add(output.request_id)
            if output.finish_reason is not None:
                ended.append(output.request_id)
                if str(output.finish_reason) not in ("stop", "length"):
                    given_up = str(output.finish_reason)
        if given_up:
            raise RuntimeError(f"vLLM gave up a request ({given_up}). Its log says why.")
        return ended

    def prefixes(self) -> dict[int, Prefix]:
        for segment in self._segments.values():
            segment.catch_up()
        self._to_check.update(core_id for core_id, segment in self._segments.items() if segment.over)
        drafts = [segment.draft for segment in self._segments.values()]
        return {draft.request.key: draft.prefix() for draft in drafts if draft.token_ids}

    def drop(self) -> None:
        segments, self._segments = self._segments, {}
        if segments:
            self._engine.abort_request([segment.name for segment in segments.values()])
