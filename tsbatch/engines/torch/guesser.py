"""Guess a trace's next tokens from what followed the same tokens before.

A guess changes only the speed: it stands if it equals the token that is drawn anyway. So the table may lose
or confuse entries, and rows may overwrite each other's.

A *context* is a row of integers: a number for the prompt, and then the latest tokens. A *level* is a part of
it, such as the prompt's number and the last four tokens. For each level of each context that was seen, one
hash table holds the token that mostly followed. The guess is that of the longest level that the table knows.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from tsbatch.engines.torch.compiling import compiled

SHARED_LEVELS = (1, 2)
"""These levels look at so many of the latest tokens, and learn from all prompts."""
OWN_LEVELS = (1, 2, 3, 4, 6, 9, 14, 24)
"""These learn from one prompt and its traces."""
RECENT = max(OWN_LEVELS)
CONTEXT = 1 + RECENT

# An entry's bits, from the lowest: by how many sightings its token leads, the token, and a part of the hash.
_LEAD_BITS, _TOKEN_BITS, _CHECK_BITS = 3, 21, 14
_LEADS = 2**_LEAD_BITS
_CHECK = (2**_CHECK_BITS - 1) << (_LEAD_BITS + _TOKEN_BITS)
_MEMORY = 0.998
"""At each step, the counts of right and wrong guesses shrink by this factor."""


class _Entries(NamedTuple):
    """What the table holds for some contexts. Each part has the shape [context, level]."""

    places: torch.Tensor
    checks: torch.Tensor
    tokens: torch.Tensor
    leads: torch.Tensor
    """0 where the table has nothing."""


class Guesser:
    """A guesser learns from every token, and guesses for many traces at once without leaving the device."""

    def __init__(self, device: torch.device, bits: int, compiler: str | None = None) -> None:
        """Make a table of 2**bits entries of 8 bytes, in which new entries replace old ones."""
        levels = [*SHARED_LEVELS, *OWN_LEVELS]
        seeded = torch.Generator().manual_seed(0)
        factors = torch.randint(-(2**63), 2**63 - 1, (len(levels), CONTEXT), generator=seeded)
        factors[: len(SHARED_LEVELS), 0] = 0
        for row, length in zip(factors, levels, strict=True):
            row[1:-length] = 0
        self._bits, self._factors = bits, factors.to(device)
        self._table = torch.zeros(2**bits + 1, dtype=torch.long, device=device)  # the last is never read
        self._first_kinds = torch.arange(len(levels), device=device) * _LEADS
        self._counts = torch.zeros(len(levels) * _LEADS, 2, device=device)
        """For each kind of guess, which is a level and a lead: how often it was right, and how often made."""
        self._next: Callable = compiled(self._one_guess, compiler, 0) if compiler else self._one_guess
        self._changes: Callable = compiled(self._changes_by, compiler, 0) if compiler else self._changes_by

    def forget(self) -> None:
        self._table.zero_()
        self._counts.zero_()

    def guess(self, contexts: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `count` next tokens for each context, and the chance that each stands with all before it."""
        guesses, kinds, contexts = [], [], contexts.contiguous()
        for _ in range(count):
            token, kind, contexts = self._next(contexts)
            guesses.append(token)
            kinds.append(kind)
        rates = (self._counts[:, 0] + 0.5) / (self._counts[:, 1] + 2)
        return torch.cat(guesses, 1), rates[torch.cat(kinds, 1)].cumprod(1)

    def learn(
        self, contexts: torch.Tensor, tokens: torch.Tensor, is_real: torch.Tensor, are_drawn: bool
    ) -> None:
        """Note that `tokens` followed `contexts`, where `is_real`. Drawn tokens also test the guesses."""
        places, entries, kinds, outcomes = self._changes(contexts.contiguous(), tokens.contiguous(), is_real)
        self._table[places] = entries
        if are_drawn:
            self._counts.mul_(_MEMORY).index_add_(0, kinds, outcomes)

    def _one_guess(self, contexts: torch.Tensor) -> tuple[torch.Tensor, ...]:
        token, kind = self._best(self._look_up(contexts))
        return token, kind, torch.cat([contexts[:, :1], contexts[:, 2:], token], 1)

    def _changes_by(
        self, contexts: torch.Tensor, tokens: torch.Tensor, is_real: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Return the places and their new entries, and each guess's kind with what to add to its counts."""
        found, tokens, is_real = self._look_up(contexts), tokens[:, None], is_real[:, None]
        guesses, kinds = self._best(found)
        outcomes = torch.cat([is_real & (guesses == tokens), is_real], 1).float()
        # This is Boyer and Moore's vote: a token keeps its entry until others have used up its lead.
        leads = torch.where(found.tokens == tokens, found.leads + 1, found.leads - 1)
        leaders = torch.where(leads > 0, found.tokens, tokens)
        entries = found.checks | (leaders << _LEAD_BITS) | leads.clamp(1, _LEADS - 1)
        return torch.where(is_real, found.places, 2**self._bits), entries, kinds[:, 0], outcomes

    def _look_up(self, contexts: torch.Tensor) -> _Entries:
        hashes = (contexts[:, None] * self._factors).sum(-1)
        places = (hashes >> (64 - self._bits)) & (2**self._bits - 1)
        entries, checks = self._table[places], hashes & _CHECK
        leads = (entries & (_LEADS - 1)) * ((entries & _CHECK) == checks)
        return _Entries(places, checks, (entries >> _LEAD_BITS) & (2**_TOKEN_BITS - 1), leads)

    def _best(self, found: _Entries) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each context's guess and its kind, both of shape [context, 1]."""
        kinds, levels = ((self._first_kinds + found.leads) * (found.leads > 0)).max(1, keepdim=True)
        return found.tokens.gather(1, levels), kinds
