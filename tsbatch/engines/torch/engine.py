"""This module holds the engine that samples with transformers, on a CPU or a GPU."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tsbatch.arms import Arm
from tsbatch.engines.base import Completion, ModelSpec, Prefix, Request
from tsbatch.engines.local.engine import LocalEngine
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.engines.options import read_options
from tsbatch.engines.torch.options import TorchOptions
from tsbatch.errors import InputError

if TYPE_CHECKING:
    from tsbatch.engines.torch.batch import Batch


class TorchEngine(LocalEngine):
    """This engine samples in the calling process. It imports torch only when it loads a model."""

    @classmethod
    def check(cls, spec: ModelSpec, arms: Sequence[Arm]) -> None:
        read_options(TorchOptions, spec, "torch")

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        options = read_options(TorchOptions, spec, "torch")
        if not find_spec("torch") or (spec.adapter and not find_spec("peft")):
            raise InputError("This Python cannot run the torch engine. Run: pip install 'tsbatch[torch]'")
        import torch

        from tsbatch.engines.torch.model import load_model, make_rows

        allotted = int(os.environ.get("TSBATCH_GRANTED_CPUS") or torch.get_num_threads())
        torch.set_num_threads(options.threads or min(allotted, torch.get_num_threads()))
        self._vocabulary = Vocabulary(spec)
        model = load_model(spec, options, gpus)
        self._rows, self._capacity = make_rows(model, options, longest)
        self._longest = longest
        self._batch: Batch | None = None
        self._provenance = {
            "engine": "torch",
            "engine_version": str(torch.__version__),
            "entropy_kind": "exact",
            "transformers_version": version("transformers"),
            "dtype": str(model.dtype).removeprefix("torch."),
            "device": "cpu" if model.device.type == "cpu" else torch.cuda.get_device_name(model.device),
        }

    def provenance(self) -> dict[str, str]:
        return dict(self._provenance)

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        from tsbatch.engines.torch.batch import Batch

        batch = self._batch = Batch(self._rows, self._capacity, self._drafts(requests))
        try:
            while batch:
                yield batch.step()
        finally:
            if self._batch is batch:
                self._batch = None

    def draw_bare(self, requests: Sequence[Request]) -> int:
        from tsbatch.engines.torch.batch import Batch

        batch, tokens = Batch(self._rows, self._capacity, self._drafts(requests), takes_signals=False), 0
        while batch:
            tokens += sum(len(trace.token_ids) for trace in batch.step())
        return tokens

    def unfinished(self) -> dict[int, Prefix]:
        return {draft.request.key: draft.prefix() for draft in self._batch.drafts()} if self._batch else {}

    def close(self) -> None:
        import torch

        self._batch = None
        self.__dict__.pop("_rows", None)
        gc.collect()
        torch.cuda.empty_cache()
