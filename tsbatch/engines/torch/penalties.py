"""Draw tokens under a presence penalty and a repetition penalty, as vLLM defines them.

A trace's *history* has one byte for each token of the vocabulary, which says whether the trace or its prompt
holds it. One more byte at the end takes the writes that are to change nothing.
"""

from collections.abc import Sequence

import numpy as np
import torch

from tsbatch.engines.local.draft import Draft
from tsbatch.engines.local.drawing import draw
from tsbatch.engines.local.signals import rows_a_pass, token_signals

IN_PROMPT, IN_TRACE = 1, 2


def penalties_of(draft: Draft) -> tuple[float, float]:
    return draft.request.presence_penalty, draft.request.repetition_penalty


def write_histories(histories: torch.Tensor, places: Sequence[int], drafts: Sequence[Draft]) -> None:
    """Put each draft's history into its row of `histories`."""
    rows = torch.tensor(places, dtype=torch.long, device=histories.device)
    histories[rows] = 0
    prompts, traces = [d.request.prompt.token_ids for d in drafts], [d.token_ids for d in drafts]
    for value, lists in ((IN_PROMPT, prompts), (IN_TRACE, traces)):
        cells = np.stack([np.repeat(places, list(map(len, lists))), np.concatenate(lists)]).astype(np.int64)
        histories[tuple(torch.from_numpy(cells).to(histories.device))] = value


def penalized_draw(
    logits: torch.Tensor, histories: torch.Tensor, penalties: torch.Tensor, *how: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Do what `draw` does with `how`, after each row's penalties. The signals are those of the raw logits."""
    tokens, size = [], 4 * rows_a_pass(logits)
    parts = (whole.split(size) for whole in (logits, histories[:, :-1], penalties, *how))
    for raw, history, penalty, *rest in zip(*parts, strict=True):
        x, presence, repetition = raw.float(), penalty[:, :1], penalty[:, 1:]
        x = torch.where(history > 0, torch.where(x > 0, x / repetition, x * repetition), x)
        tokens.append(draw(torch.where(history == IN_TRACE, x - presence, x), *rest)[0])
    drawn = torch.cat(tokens)
    return drawn, token_signals(logits, drawn)
