"""Finds out whether a server honours a penalty or a prefill, when a request first has one.

Many servers accept such a setting and then ignore it.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from tsbatch.client.server import Rejected
from tsbatch.engines.base import Request
from tsbatch.engines.openai.audit import TOKENS, short_request
from tsbatch.engines.openai.dialect import NEUTRAL
from tsbatch.engines.openai.replies import Reply
from tsbatch.errors import InputError

_REPEATING: dict[str, Any] = {"presence_penalty": -2.0, "repetition_penalty": 0.2}
"""With these, a model soon repeats itself, and so leaves its greedy reply."""
_PREFILL = "Zq"


class Honouring:
    """This checks each setting once for a server, whichever thread meets it first."""

    def __init__(self, ask: Callable[[Request], Reply], name: str, is_chat: bool) -> None:
        self._ask, self._name, self._is_chat = ask, name, is_chat
        self._lock, self._fault_of = threading.Lock(), cache(self._find_fault)
        self._repeats_prefill = False

    def check(self, request: Request) -> None:
        """Raise InputError if the server would not sample as the request says."""
        keys = [key for key in _REPEATING if getattr(request, key) != NEUTRAL[key]]
        for key in [*keys, "prefill"] if request.prompt.prefill and self._is_chat else keys:
            with self._lock:
                if fault := self._fault_of(key):
                    raise InputError(
                        f"The server of {self._name} {fault}. Remove {key}, or use the torch or vllm engine."
                    )

    def without_prefill(self, reply: Reply, request: Request) -> Reply:
        """Return the reply with only what the model wrote. Some servers put the prefill before that."""
        if not self._repeats_prefill:
            return reply
        return replace(reply, text=reply.text.removeprefix(request.prompt.prefill))

    def _find_fault(self, key: str) -> str | None:
        request = short_request(0.0)
        prefilled = {"prompt": request.prompt.followed_by(_PREFILL, ())}
        try:
            plain = self._ask(request)
            changed = self._ask(
                replace(request, **(prefilled if key == "prefill" else {key: _REPEATING[key]}))
            )
        except Rejected as refusal:
            return f"refuses {key}: {refusal.reason.rstrip('. ')}"
        if key != "prefill":
            is_long = (plain.tokens or len(plain.text) // 4) >= TOKENS // 2
            return f"ignores {key}" if is_long and plain.text == changed.text else None
        self._repeats_prefill = changed.text.startswith(_PREFILL)
        if not (plain.prompt_tokens and changed.prompt_tokens):
            return "does not count a prompt's tokens, so nothing shows that it goes on from a prefill"
        # A server that closes the turn, or drops the message, reads another number of tokens.
        is_continued = 0 < changed.prompt_tokens - plain.prompt_tokens <= len(_PREFILL)
        return None if is_continued else "does not go on from a prefill as it stands"
