"""This module steps the traces that the torch engine is drawing."""

import math
from collections import deque
from collections.abc import Iterator

import torch

from tsbatch.engines.base import Completion
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.local.signals import token_signals
from tsbatch.engines.torch.rows import Rows
from tsbatch.engines.torch.sampling import Rule, draw

READ_A_STEP = 4096
"""After this many tokens of prompts and prefixes a step starts no more rows, lest it look like a hang."""

Branch = tuple[int, int]
"""A row, and the token that some of its traces drew."""


class Batch:
    """A batch draws many traces at once. Those with the same tokens so far share one row of the model."""

    def __init__(
        self, rows: Rows, capacity: int, drafts: Iterator[Draft], takes_signals: bool = True
    ) -> None:
        self._rows, self._capacity, self._source = rows, capacity, drafts
        self._takes_signals = takes_signals
        self._next_group: deque[Draft] = deque()
        self._lookahead = next(drafts, None)
        self._branches: dict[Branch, list[Draft]] = {}
        rows.clear()
        rows.forget_prompts()

    def __bool__(self) -> bool:
        return bool(self._branches or self._next_group or self._lookahead)

    def drafts(self) -> list[Draft]:
        """Return the drafts in flight, and those that wait with a prefix from an earlier attempt."""
        waiting = [draft for draft in (*self._next_group, self._lookahead) if draft and draft.token_ids]
        return [draft for drafts in self._branches.values() for draft in drafts] + waiting

    @torch.inference_mode()
    def step(self) -> list[Completion]:
        """Give each trace one more token, and return those that it ended."""
        members, parts = self._advance()
        ended = self._admit(members, parts)
        self._branches = {}
        if members:
            ended += self._draw(members, parts[0] if len(parts) == 1 else torch.cat(parts))
        return [draft.trace() for draft in ended]

    def _advance(self) -> tuple[list[list[Draft]], list[torch.Tensor]]:
        if not self._branches:
            self._rows.clear()
            return [], []
        order = _keep_in_place(list(self._branches))
        logits = self._rows.advance([row for row, _ in order], [token for _, token in order])
        return [self._branches[branch] for branch in order], [logits]

    def _admit(self, members: list[list[Draft]], parts: list[torch.Tensor]) -> list[Draft]:
        """Start new rows while there is room. Returns the drafts whose prefix was a whole trace already."""
        whole: list[Draft] = []
        read = 0
        while (
            len(whole) < self._capacity and read < READ_A_STEP and (self._rows.mixes_lengths or not members)
        ):
            group = self._fill_group()
            room = self._capacity - sum(map(len, members))
            # Only traces that start together can share rows, so wait for room for a good part of them.
            if not group or room < min(len(group), (self._capacity + 1) // 2):
                break
            if group[0].finish_reason:
                whole.append(group.popleft())
                continue
            members.append([group.popleft() for _ in range(min(room, len(group)))])
            first = members[-1][0]
            parts.append(self._rows.start(first.request.prompt.token_ids, first.token_ids))
            read += len(first.request.prompt.token_ids) + len(first.token_ids)
        return whole

    def _fill_group(self) -> deque[Draft]:
        """Gather the next waiting drafts that have the same tokens, at most a batch of them."""
        group = self._next_group
        self._lookahead = self._lookahead or next(self._source, None)
        while self._lookahead and len(group) < self._capacity:
            if group and not _same_tokens(group[0], self._lookahead):
                break
            group.append(self._lookahead)
            self._lookahead = next(self._source, None)
        return group

    def _draw(self, members: list[list[Draft]], logits: torch.Tensor) -> list[Draft]:
        drafts = [draft for row in members for draft in row]
        rows = [index for index, row in enumerate(members) for _ in row]
        rules = [Rule(d.temperature, d.request.min_p, d.request.top_k, d.request.top_p) for d in drafts]
        seeds, positions = [d.request.seed for d in drafts], [len(d.token_ids) for d in drafts]
        tokens = draw(logits, rows, rules, seeds, positions)
        if self._takes_signals:
            signals = token_signals(logits, tokens, torch.tensor(rows, device=logits.device)).tolist()
        else:
            signals = [[0.0, 0.0, 0.0]] * len(drafts)
        if any(math.isnan(entropy) for entropy, _, _ in signals):
            raise RuntimeError("The model's logits are not finite. Check its weights, or try dtype: float32.")
        for draft, row, token, values in zip(drafts, rows, tokens.tolist(), signals, strict=True):
            draft.append(token, values)
            if not draft.finish_reason:
                self._branches.setdefault((row, token), []).append(draft)
        return [draft for draft in drafts if draft.finish_reason]


def _same_tokens(one: Draft, other: Draft) -> bool:
    if one.token_ids != other.token_ids or one.finish_reason != other.finish_reason:
        return False
    prompts = one.request.prompt, other.request.prompt
    return prompts[0] is prompts[1] or list(prompts[0].token_ids) == list(prompts[1].token_ids)


def _keep_in_place(branches: list[Branch]) -> list[Branch]:
    """Order the next rows so that each old row that lives on keeps its index if it can: a move is a copy."""
    staying = {branch[0]: branch for branch in branches if branch[0] < len(branches)}
    moving = (branch for branch in branches if staying.get(branch[0]) != branch)
    return [staying.get(index) or next(moving) for index in range(len(branches))]
