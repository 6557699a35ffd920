"""Reads a server's completion: its text, and a lower bound on its entropy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tsbatch.client.server import BadReply
from tsbatch.engines.base import Completion, Request

MISCOUNT = 8
"""Servers differ by a few tokens in what they count."""


@dataclass(frozen=True)
class Position:
    """A position holds the log-probabilities that a server gave for one token of a trace."""

    drawn: float
    """The sampled token's log-probability."""
    listed: Sequence[float]
    """Those of distinct tokens, in descending order."""
    gapless: bool
    """Whether these are the likeliest tokens, but for the sampled one, which vLLM lists in any case."""

    def entropy_bound(self) -> float:
        """Return a lower bound on the entropy.

        It adds the listed tokens' terms and the least that the remaining mass can add.

        No unlisted token is likelier than `cap`, so mass r among them adds at least -r log(cap).
        """
        chances = [math.exp(value) for value in self.listed]
        bound = -math.fsum(
            chance * value for chance, value in zip(chances, self.listed, strict=True) if chance
        )
        rest = 1 - math.fsum(chances)
        top = chances[:-1] if self.listed[-1] == self.drawn else chances
        cap = min(rest, top[-1]) if top and self.gapless else rest
        return max(0.0, bound - rest * math.log(cap) if cap > 0 else bound)


def positions(choice: Any) -> list[Position]:
    """Read the position of each token.

    The result is empty if the server gave no top log-probabilities, or impossible ones.
    """
    logprobs = choice.get("logprobs") or {}
    found = []
    for entry in logprobs.get("content") or ():
        listed = [other["logprob"] for other in entry.get("top_logprobs") or ()]
        found.append((entry["logprob"], listed, True))
    for drawn, top in zip(
        logprobs.get("token_logprobs") or (), logprobs.get("top_logprobs") or (), strict=False
    ):
        # This older format is keyed by text, where tokens that are parts of a character overwrite each other.
        top = top or {}
        found.append((drawn, list(top.values()), all(text and "\ufffd" not in text for text in top)))
    if not all(listed and all(map(_is_log_chance, [drawn, *listed])) for drawn, listed, _ in found):
        return []
    return [Position(drawn, sorted(listed, reverse=True), gapless) for drawn, listed, gapless in found]


def _is_log_chance(value: Any) -> bool:
    return isinstance(value, int | float) and value <= 1e-4


def first_choice(reply: Any) -> Any:
    choice = reply["choices"][0]
    if choice.get("finish_reason") in ("abort", "error", "insufficient_system_resource"):
        raise BadReply(f"it gave up in the middle of a trace ({choice['finish_reason']})")
    return choice


@dataclass(frozen=True)
class Reply:
    """A reply is what a server wrote for one request."""

    text: str
    is_cut_off: bool
    positions: Sequence[Position]
    tokens: int | None
    prompt_tokens: int | None
    ran_out_of_room: bool
    """It ended for its length although it is well short of the `max_tokens` that it was given."""


def read_reply(reply: Any, request: Request) -> Reply:
    choice, usage = first_choice(reply), reply.get("usage") or {}
    found, counted = positions(choice), int(usage.get("completion_tokens") or 0)
    tokens, prompt_tokens = max(counted, len(found)) or None, int(usage.get("prompt_tokens") or 0) or None
    reason = choice.get("finish_reason")
    cut_off = reason in ("length", "content_filter") or (not reason and (tokens or 0) >= request.max_tokens)
    text = _text(choice, cut_off).encode(errors="replace").decode()  # JSON can hold half a surrogate pair
    # Some servers count hidden thoughts against max_tokens, but not among the completion's tokens.
    hidden = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
    spent = max((tokens or 0) + hidden, int(usage.get("total_tokens") or 0) - (prompt_tokens or 0))
    ran_out = reason == "length" and counted > 0 and spent < 0.98 * request.max_tokens - MISCOUNT
    return Reply(text, cut_off, found, tokens, prompt_tokens, ran_out)


def as_trace(reply: Reply, request: Request, with_entropy: bool) -> Completion:
    text, tokens = reply.text, reply.tokens
    bounds = [position.entropy_bound() for position in reply.positions]
    # Tokens that come without log-probabilities, such as hidden thoughts, count as 0: it stays a bound.
    entropy = math.fsum(bounds) / tokens if with_entropy and bounds and tokens else None
    ends = [text.index(stop) for stop in request.stop if stop in text]
    if ends:  # the server went on past a stop string, so its entropy is that of a longer trace
        return Completion(request.key, text[: min(ends)], "stop", tokens, None)
    each = bounds if entropy is not None and len(bounds) == tokens else []
    signals = {"logprob": fmean(position.drawn for position in reply.positions)} if each else {}
    # OpenAI gives -9999 for a token outside those that it lists.
    if any(position.drawn < -1000 for position in reply.positions):
        signals = {}
    reason = "length" if reply.is_cut_off else "stop"
    return Completion(request.key, text, reason, tokens, entropy, token_entropy=each, signals=signals)


def _text(choice: Any, cut_off: bool) -> str:
    if "message" not in choice:
        return choice["text"]
    message = choice["message"]
    answer = message.get("content") or message.get("refusal") or ""
    if isinstance(answer, list):
        answer = "".join(part.get("text") or "" for part in answer)
    thoughts = message.get("reasoning_content") or message.get("reasoning")
    if not isinstance(thoughts, str) or not thoughts:
        return answer
    return f"<think>{thoughts}" if cut_off and not answer else f"<think>{thoughts}</think>{answer}"
