"""Finds out, with a few short requests, whether a server samples as it is told.

Many servers accept a setting and then ignore it, and a sweep on one of them ends with wrong figures. Strong
evidence of that is a fault, which stops the job. Weak evidence is a caveat.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations, takewhile
from operator import eq
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from tsbatch.arms import Arm
from tsbatch.client.server import Rejected
from tsbatch.engines.base import Prompt, Request
from tsbatch.engines.openai.replies import Position, Reply
from tsbatch.errors import WorkError

QUESTION = "Make up a list of strange new words, and say what each one means."
TRACES, TOKENS, HOT = 6, 32, 2.0
ENOUGH_TOKENS = 48
"""From fewer than this in all, a test that has no exact bound gives only a caveat."""
NEAR_TIE = 0.3
"""At temperature 0, rounding may pick a token whose log-probability is this far below the largest."""
BY_CHANCE = 1e-9
DEEP, DEEP_SHARE = 2.0, 0.05
"""At HOT, a model without a filter draws far more than this share of its tokens from so many nats below the
last one that the server lists."""
_RESHAPING = re.compile(
    "penalty|bias|ignore_eos|min_tokens|bad_words|allowed|typical|sigma|mirostat|dry_|xtc_|top_a"
    "|grammar|guided|structured|schema|format"
)
_NO_PENALTY = (("repetition_penalty", 1), ("repeat_penalty", 1))
_FILLER, _FILLER_WORDS = " the", 16
_WORTH_CHECKING = 512


@dataclass
class Audit:
    """An audit holds the sentences that say what is wrong with a server, or may be."""

    faults: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    ignores_top_k: bool = False


def short_request(
    temperature: float, seed: int = 0, text: str = QUESTION, tokens: int = TOKENS, top_k: int = 0
) -> Request:
    prompt = Prompt([{"role": "user", "content": text}], text)
    return Request(seed, prompt, Arm.plain(temperature), seed, tokens, top_k=top_k)


def audit_server(ask: Callable[[Request], Reply], longest: int, concurrency: int) -> Audit:
    """Check the temperature, the filters, and that `longest` tokens fit the server's context.

    The replies of `ask` have log-probabilities only if tokens are meant to be drawn from just those.
    """

    def attempt(request: Request) -> Reply | None:
        try:
            return ask(request)
        except (Rejected, WorkError):  # a refusal misleads nobody, and hot text can break a server's parser
            return None

    def draw(temperature: float, top_k: int = 0) -> list[Reply]:
        requests = [short_request(temperature, seed + 1, top_k=top_k) for seed in range(TRACES)]
        with ThreadPoolExecutor(min(concurrency, TRACES)) as pool:
            replies = [reply for reply in pool.map(attempt, requests) if reply]
        return replies if len(replies) > TRACES // 2 else []

    audit, cold, hot = Audit(), draw(0.0), draw(HOT)
    if not _is_greedy(cold, hot):
        _found(
            audit,
            cold,
            "It ignores the temperature, or applies a penalty of its own: at temperature 0 it does not take "
            "the likeliest tokens. Some servers do so while the model thinks; turn that off in `extra_body`.",
        )
    else:
        _check_filters(audit, hot, draw(HOT, top_k=1))
    with suppress(WorkError):
        _check_context(audit, ask, longest)
    return audit


def reshapes_logits(extra_body: Mapping[str, Any]) -> bool:
    """Say whether the user's own fields make the server depart from the log-probabilities that it lists."""
    return any(
        _RESHAPING.search(name) and value and (name, value) not in _NO_PENALTY
        for name, value in extra_body.items()
    )


def routing_caveats(url: str, extra_body: Mapping[str, Any]) -> list[str]:
    """Warn of a service that hands each request to another server, which no few requests can audit."""
    if urlsplit(url).hostname != "openrouter.ai" or "provider" in extra_body:
        return []
    return [
        "It may send each request to another provider and quantization. "
        "Set `extra_body: {provider: {only: [NAME], allow_fallbacks: false}}`."
    ]


def _found(audit: Audit, evidence: Sequence[Reply], text: str) -> None:
    is_strong = sum(reply.tokens or len(reply.text) // 4 for reply in evidence) >= ENOUGH_TOKENS
    (audit.faults if is_strong else audit.caveats).append(text)


def _positions(replies: Sequence[Reply]) -> list[Position]:
    return [position for reply in replies for position in reply.positions]


def _is_greedy(replies: Sequence[Reply], hot: Sequence[Reply]) -> bool:
    """Say whether the replies can be those of a server that always takes the likeliest token."""
    if positions := _positions(replies):
        # A set, so that replies which are alike count once.
        return len({p.drawn for p in positions if p.drawn < p.listed[0] - NEAR_TIE}) < 3
    # Even greedy replies differ on many servers, but they part much later than hot ones do.
    differ = len({reply.text for reply in replies}) > TRACES // 2
    return not (differ and _shared_start(replies) <= 2 * _shared_start(hot or replies))


def _shared_start(replies: Sequence[Reply]) -> float:
    """Return the mean number of characters that two replies begin with alike."""
    pairs = combinations([reply.text for reply in replies], 2)
    return fmean(sum(takewhile(bool, map(eq, one, other))) for one, other in pairs)


def _check_filters(audit: Audit, hot: Sequence[Reply], narrowed: Sequence[Reply]) -> None:
    """Look for a top-k that the server keeps. `narrowed` are hot replies that asked for a top-k of 1."""
    audit.ignores_top_k = not _is_greedy(narrowed, hot)
    fix = "Turn its top-k, top-p and min-p off where it is started."
    positions = _positions(hot)
    if deepest := _deepest_rank_if_limited(positions):
        tokens = "token" if deepest == 1 else f"{deepest} tokens"
        audit.faults.append(
            f"It keeps a top-k of its own, or a low temperature: at temperature {HOT:g} it drew only the "
            f"likeliest {tokens}. {fix}"
        )
    elif _is_shallow(positions):
        text = (
            f"It seems to keep a top-k of its own: at temperature {HOT:g} it draws no unlikely token. {fix}"
        )
        (audit.faults if audit.ignores_top_k else audit.caveats).append(text)
    elif not positions and audit.ignores_top_k:
        audit.caveats.append(f"It ignores top_k, so a top-k of its own may be in force. {fix}")
    elif not positions and len({reply.text for reply in hot}) == 1 and hot[0].text:
        audit.caveats.append(f"It gave the same reply to {len(hot)} seeds at temperature {HOT:g}. {fix}")


def _deepest_rank_if_limited(positions: Sequence[Position]) -> int | None:
    """Return the deepest rank that was drawn, if sampling at HOT would almost surely have gone deeper."""
    if not positions or any(position.drawn <= position.listed[-1] for position in positions):
        return None
    deepest = max(sum(value >= position.drawn for value in position.listed) for position in positions)
    chance = 1.0
    for position in positions:  # unlisted tokens would only lower it
        weights = [math.exp(value / HOT) for value in position.listed]
        chance *= sum(weights[:deepest]) / sum(weights)
    return deepest if chance < BY_CHANCE else None


def _is_shallow(positions: Sequence[Position]) -> bool:
    """Say whether hot draws stay near the listed tokens, even where the model gives others some chance."""
    with_tail = [position for position in positions if sum(map(math.exp, position.listed)) < 0.999]
    deep = sum(position.drawn < position.listed[-1] - DEEP for position in with_tail)
    # vLLM lists the drawn token even if it is not among the likeliest, so there it is the last.
    deep += sum(len(p.listed) > 1 and p.drawn == p.listed[-1] < p.listed[-2] - DEEP for p in with_tail)
    return len(with_tail) >= ENOUGH_TOKENS and deep < DEEP_SHARE * len(with_tail)


def _check_context(audit: Audit, ask: Callable[[Request], Reply], longest: int) -> None:
    """Send a prompt of nearly `longest` tokens, and see whether the server refuses it or cuts it short."""

    def counted(words: int) -> int:
        return ask(short_request(1.0, text=QUESTION + _FILLER * words, tokens=1)).prompt_tokens or 0

    if longest < _WORTH_CHECKING:
        return
    try:
        bare, filled = counted(0), counted(_FILLER_WORDS)
    except Rejected:  # some servers will not write as little as one token
        return
    if not 0 < bare < filled < longest:
        return
    fix = "Raise its context where it is started, or lower max_tokens."
    try:
        read = counted(int((longest - bare - 8) * _FILLER_WORDS / (filled - bare)))
    except Rejected as refusal:
        audit.caveats.append(
            f"Its context seems to be below max_tokens, as it refused a prompt of about {longest} tokens: "
            f"{refusal.reason} A trace that fills the context will end the job. {fix}"
        )
        return
    if 0 < read < 0.9 * longest - 8:
        audit.faults.append(
            f"It drops what does not fit its context, and does not say so: of about {longest} tokens it read "
            f"{read}. {fix}"
        )
