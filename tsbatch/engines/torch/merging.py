"""Let traces with the same tokens so far share their forward pass, where steps may have any shape."""

from types import SimpleNamespace

import torch

from tsbatch.engines.torch.step import Layout, Shape, Stepper


class MergingStepper(Stepper):
    """This runs the model once for rows that are alike, as many are at the start of short, cool traces.

    That saves arithmetic, which is a CPU's limit. It reads values, so no CUDA graph could hold its steps.
    """

    starts_together = True
    _next_kin = 1

    def _forward(
        self, shape: Shape, rows: SimpleNamespace, layout: Layout, counts: torch.Tensor, tokens: torch.Tensor
    ) -> torch.Tensor:
        numbers = self._numbers[: shape.rows]
        kins, self._next_kin = self._next_kin + numbers, self._next_kin + shape.rows
        if shape.reads or shape.tokens != shape.rows or not (counts == 1).all():
            rows.kin[:] = kins
            return super()._forward(shape, rows, layout, counts, tokens)
        kin = torch.where((rows.kin == 0) & (rows.length > 0), kins, rows.kin)  # a continued trace has no kin
        _, kinds = torch.column_stack([rows.prompt, kin, tokens]).unique(dim=0, return_inverse=True)
        rows.kin[:] = kins[kinds]
        leaders = torch.empty_like(numbers).scatter_reduce_(0, kinds, numbers, "amin", include_self=False)[
            kinds
        ]
        leads = leaders == numbers
        starts = torch.nn.functional.pad(leads.cumsum(0), (1, 0))
        of_leaders = Layout(starts, *(part[leads] for part in layout[1:]))
        logits = super()._forward(shape, rows, of_leaders, leads.long(), tokens[leads])
        self.model.copy(layout.slots[leaders[~leads]], layout.slots[~leads])
        return logits.index_select(0, starts[leaders])
