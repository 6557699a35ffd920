"""Adapts a request to what one server takes, in ways that leave the distribution alone."""

import re
import threading
from collections.abc import Mapping
from typing import Any

from tsbatch.client.server import Rejected
from tsbatch.engines.base import ModelSpec, Request

NEUTRAL = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
"""Sent even so, as a server fills in what is missing from the model's own defaults."""
PENALTIES = ("presence_penalty", "repetition_penalty")
DISPENSABLE = ("seed", "stop", "skip_special_tokens")
UNKNOWN = re.compile(
    r"unrecogni[sz]ed|unknown|unsupported|unexpected|extra|additional"
    r"|not (a |currently |yet )?(supported|permitted|allowed|recogni[sz]ed)|(not|n't) support",
    re.IGNORECASE,
)
FEW_LOGPROBS = 5
TGI = re.compile(r"top_p\W* must be > 0\.0 and < 1\.0|top_n_tokens")
"""Only Hugging Face's Text Generation Inference refuses in these words."""


class Dialect:
    """A dialect builds request bodies, and learns from refusals which parameters its server takes."""

    def __init__(self, spec: ModelSpec, top_logprobs: int, extra_body: Mapping[str, Any]) -> None:
        self.path = "/chat/completions" if spec.chat else "/completions"
        self.top_logprobs = top_logprobs
        self._spec, self._extra = spec, extra_body
        self._no_top_k = 0
        self._length_name = "max_tokens"
        self._logprobs_is_a_count = not spec.chat
        self._unsent = {name for name, value in extra_body.items() if value is None}
        self._lock = threading.Lock()

    def body(self, request: Request) -> dict[str, Any]:
        spec = self._spec
        body: dict[str, Any] = {
            "model": spec.id,
            "temperature": request.arm.temperature,
            self._length_name: request.max_tokens,
            "seed": request.seed,
            "skip_special_tokens": False,
            **NEUTRAL,
            "top_p": request.top_p,
            "top_k": request.top_k or self._no_top_k,
            "min_p": request.min_p,
        }
        if request.stop:
            body["stop"] = list(request.stop)
        if spec.chat:
            body["messages"] = [dict(message) for message in request.prompt.chat]
            if request.prompt.prefill:
                body |= {"continue_final_message": True, "add_generation_prompt": False}
        else:
            body["prompt"] = request.prompt.text
        if count := self.top_logprobs:
            body |= (
                {"logprobs": count}
                if self._logprobs_is_a_count
                else {"logprobs": True, "top_logprobs": count}
            )
        body |= {name: value for name, value in self._extra.items() if value is not None}
        body |= {name: value for name in PENALTIES if (value := getattr(request, name)) != NEUTRAL[name]}
        if spec.template_variables and spec.chat:
            body["chat_template_kwargs"] = {**body.get("chat_template_kwargs", {}), **spec.template_variables}
        return {
            name: value for name, value in body.items() if not (name in self._unsent and _idle(name, value))
        }

    def adapt(self, request: Request, sent: Mapping[str, Any], refusal: Rejected) -> bool:
        """Learn from a refusal. Return False if there is nothing harmless left to try."""
        with self._lock:
            if self.body(request) != sent:  # another thread has learnt something meanwhile
                return True
            name = _blamed(sent, refusal)
            if TGI.search(refusal.reason):
                # It takes no top_p of 1, and turns a presence_penalty of 0 into a repetition penalty of 2.
                self._unsent |= {"top_p", "presence_penalty"}
                self.top_logprobs = min(self.top_logprobs, FEW_LOGPROBS)
            elif name == "logprobs" and sent[name] is True and re.search(r"\bint(eger)?\b", refusal.reason):
                self._logprobs_is_a_count = True
            elif name in ("logprobs", "top_logprobs"):
                self.top_logprobs = FEW_LOGPROBS if self.top_logprobs > FEW_LOGPROBS else 0
            elif name == "max_tokens" and "max_completion_tokens" in refusal.reason and _unknown(refusal):
                self._length_name = "max_completion_tokens"
            elif name == "top_k" and sent[name] == 0 and not _unknown(refusal):
                self._no_top_k = -1
            elif name in DISPENSABLE or (name in NEUTRAL and _unknown(refusal)):
                self._unsent.add(name)  # a server that lacks a filter has no default for it either
            return self.body(request) != sent


def _idle(name: str, value: Any) -> bool:
    """Say whether the parameter, at this value, does nothing to the distribution."""
    return (
        name in DISPENSABLE or (name in NEUTRAL and value == NEUTRAL[name]) or (name, value) == ("top_k", -1)
    )


def _unknown(refusal: Rejected) -> bool:
    return bool(UNKNOWN.search(refusal.reason))


def _blamed(sent: Mapping[str, Any], refusal: Rejected) -> str:
    """Return the first parameter that the server names. Some servers go on to quote the whole request."""
    names = "|".join(re.escape(name) for name in sent if name not in ("model", "messages", "prompt"))
    found = re.search(rf"\b({names})\b", f"{refusal.parameter or ''} {refusal.reason}")
    return found[1] if found else ""
