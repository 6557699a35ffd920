"""The torch engine: it loads a model, and hands requests to the sampling loop."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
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
    from tsbatch.engines.torch.own_cache import OwnCacheBatch


class TorchEngine(LocalEngine):
    """This engine samples in the calling process. It imports torch only when it loads a model."""

    extra = "torch"

    @classmethod
    def check(cls, spec: ModelSpec, arms: Sequence[Arm]) -> None:
        read_options(TorchOptions, spec, "torch")

    def __init__(self, spec: ModelSpec, longest: int, gpus: int = 1) -> None:
        options = read_options(TorchOptions, spec, "torch")
        if not find_spec("torch") or (spec.adapter and not find_spec("peft")):
            raise InputError("This Python cannot run the torch engine. Run: pip install 'tsbatch[torch]'")
        import torch

        from tsbatch.engines.torch.loop import make_loop
        from tsbatch.engines.torch.model import borrowed, load_model

        self._vocabulary = Vocabulary(spec)
        with ExitStack() as undo:
            allotted = int(os.environ.get("TSBATCH_GRANTED_CPUS") or torch.get_num_threads())
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(options.threads or min(allotted, torch.get_num_threads()))
            own = spec.loaded and undo.enter_context(borrowed(spec.loaded.model))
            model = load_model(spec, options, gpus) if own is None else own
            if model.device.type == "cuda":
                undo.enter_context(torch.cuda.device(model.device))
            self._loop = make_loop(model, spec, options, longest, self._vocabulary, undo)
            self._undo = undo.pop_all()
        self._longest = longest
        self._batch: Batch | OwnCacheBatch | None = None
        self._tokens = self._row_steps = 0
        self._provenance = {
            "engine": "torch",
            "engine_version": str(torch.__version__),
            "entropy_kind": "exact",
            "transformers_version": version("transformers"),
            "dtype": str(model.dtype).removeprefix("torch."),
            "device": "cpu" if model.device.type == "cpu" else torch.cuda.get_device_name(model.device),
            "loop": self._loop.name,
            "batch_size": str(self._loop.rows),
        }

    def provenance(self) -> dict[str, str]:
        tokens, steps = self._counts()
        return self._provenance | ({"tokens_a_step": f"{tokens / steps:.3f}"} if steps else {})

    def _counts(self) -> tuple[int, int]:
        """Return the tokens drawn so far, and the steps that their traces took for them."""
        if not self._batch:
            return self._tokens, self._row_steps
        return self._tokens + self._batch.tokens, self._row_steps + self._batch.row_steps

    def sample(self, requests: Iterable[Request]) -> Iterator[list[Completion]]:
        batch = self._batch = self._loop.batch(self._drafts(requests))
        try:
            yield from batch.steps()
        finally:
            if self._batch is batch:
                (self._tokens, self._row_steps), self._batch = self._counts(), None

    def unfinished(self) -> dict[int, Prefix]:
        return {draft.request.key: draft.prefix() for draft in self._batch.drafts()} if self._batch else {}

    def close(self) -> None:
        import torch

        self._batch = None
        self.__dict__.pop("_loop", None)
        self._undo.close()
        gc.collect()
        torch.cuda.empty_cache()
