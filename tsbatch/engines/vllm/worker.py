"""Run inside each vLLM worker, and take each token's signals from the sampler's raw logits.

With every step of a request, vLLM sends one integer that it means for a count of NaNs. The packed signals
travel in its place. vLLM's own bookkeeping then delivers them with their token and drops them with any step
that is discarded. Log-probabilities could carry them too, but cost the host far more.
"""

import logging
import os
import threading
import time
from typing import Any

import psutil
import torch

from tsbatch.engines.local.signals import token_signals
from tsbatch.engines.vllm.packing import pack
from tsbatch.engines.vllm.settings import EARLIER_TOKENS, ERROR_LOG_VARIABLE


def _packed_signals(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    if not logits.shape[-1]:
        raise RuntimeError(
            "vLLM draws this model's tokens without handing the logits to its sampler, so tsbatch cannot "
            "take their entropy. Use one GPU for each engine, or another kind of GPU."
        )
    return pack(token_signals(logits, tokens))


class ContinuingStates:
    """A mix-in for vLLM's table of requests, which has a trace's earlier segments count as its output.

    They are sent as part of the prompt, which a presence penalty spares. The request's id says how many
    tokens they have, and it is entered as vLLM enters one that it has preempted.
    """

    def add_request(self, req_id: str, prompt_len: int, max_tokens: int, **others: Any) -> None:
        count, found, _ = req_id.partition(EARLIER_TOKENS)
        earlier = int(count) if found else 0
        lengths = {"prompt_len": prompt_len - earlier, "max_tokens": max_tokens + earlier}
        super().add_request(req_id=req_id, **lengths, **others)  # type: ignore[misc]


class RecordingSampler:
    """A mix-in for vLLM's sampler, which draws one token for each request and keeps the logits intact."""

    def __call__(self, logits: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        output = super().__call__(logits, *arguments, **options)  # type: ignore[misc]
        output.num_nans = _packed_signals(logits, output.sampled_token_ids[:, 0])
        return output


class MatchingVerifier:
    """A mix-in for vLLM's rejection sampler, which takes the sampler's place in steps with guesses.

    vLLM's own rule keeps the distribution, but not a seed's trace. Here every row is drawn as it would be
    without guesses, and a guess stands while it equals the draw. A request's signals are then a list, with
    one integer for each token that it may get in this step.
    """

    sampler: Any
    num_speculative_steps: int

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self._signals: list[torch.Tensor] = []
        output = super().__call__(*arguments, **options)  # type: ignore[misc]
        output.num_nans = torch.cat(self._signals)
        return output

    def _verify(
        self,
        logits: torch.Tensor,
        _guessers_logits: Any,
        inputs: torch.Tensor,
        positions: torch.Tensor,
        first_rows: torch.Tensor,
        requests: torch.Tensor,
        requests_on_host: Any,
        request_of_row: torch.Tensor,
        place_in_request: torch.Tensor,
        lengths: Any,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the filtered logits, each request's draws, and how many of these it keeps.

        vLLM calls this for some requests at a time. Request i has the rows from `first_rows[i]` up to
        `first_rows[i + 1]`. The input of its first row is its last token, and those of the rest are guesses.
        """
        drawn, filtered = self.sampler.sample(
            logits, request_of_row, requests, requests_on_host, positions, inputs, place_in_request, lengths
        )
        rows = first_rows[:-1, None] + torch.arange(self.num_speculative_steps + 1, device=logits.device)
        exists = rows < first_rows[1:, None]
        rows = rows.clamp(max=len(drawn) - 1)
        tokens = drawn[rows]
        stands = (tokens[:, :-1] == inputs[rows[:, 1:]]) & exists[:, 1:]
        self._signals.append(_packed_signals(logits, drawn)[rows])
        return filtered, tokens, (1 + stands.cumprod(1).sum(1)).int()


def _mix_in(mixin: type, instance: Any, wanted: bool) -> None:
    """Put `mixin` in front of the instance's class, or take it away again."""
    own = type(instance).__bases__[1] if isinstance(instance, mixin) else type(instance)
    instance.__class__ = type(own.__name__, (mixin, own), {}) if wanted else own


class SignalsWorker:
    """vLLM mixes this class into each worker, as its `worker_extension_cls`."""

    model_runner: Any

    def init_worker_extension(self) -> None:
        """Copy this process's errors to a file, as vLLM does not tell its caller why a start has failed."""
        if path := os.environ.get(ERROR_LOG_VARIABLE):
            handler = logging.FileHandler(path, delay=True)
            handler.setLevel(logging.ERROR)
            logging.getLogger("vllm").addHandler(handler)

    def record_signals(self, wanted: bool = True) -> bool:
        """Put the hook into this worker's sampler, or take it out.

        Return False on a worker that does not sample, such as an early stage of a pipeline.
        """
        sampler = getattr(self.model_runner, "sampler", None)
        if sampler is None:
            return False
        _mix_in(RecordingSampler, sampler, wanted)
        _mix_in(ContinuingStates, self.model_runner.req_states, wanted)
        if verifier := getattr(self.model_runner, "rejection_sampler", None):
            _mix_in(MatchingVerifier, verifier, wanted)
        return True

    def end_with(self, owner: int) -> None:
        """End this worker when its owner ends.

        vLLM's processes would outlive a killed owner and keep the GPU. Once a worker ends, the rest do.
        """

        def owned() -> bool:
            try:
                return any(parent.pid == owner for parent in psutil.Process().parents())
            except psutil.NoSuchProcess:  # it ended as we looked
                return False

        def watch() -> None:
            while owned():
                time.sleep(2)
            os._exit(1)

        if owned():
            threading.Thread(target=watch, daemon=True).start()
