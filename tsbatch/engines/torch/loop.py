"""Set up the fastest sampling loop that gives a model's own numbers on this device."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

from tsbatch.arms import Arm
from tsbatch.engines.base import ModelSpec, Prompt, Request
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.local.engine import TOLERANCES
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.engines.torch.admission import Admission
from tsbatch.engines.torch.attention import PAGE, Attention, plain_attention
from tsbatch.engines.torch.batch import Batch
from tsbatch.engines.torch.guesser import Guesser
from tsbatch.engines.torch.merging import MergingStepper
from tsbatch.engines.torch.options import TorchOptions
from tsbatch.engines.torch.own_cache import OwnCacheBatch
from tsbatch.engines.torch.pace import Pace
from tsbatch.engines.torch.packing import pack_weights
from tsbatch.engines.torch.paged_model import PagedModel, Unsupported, may_be_paged
from tsbatch.engines.torch.pages import pages_for
from tsbatch.engines.torch.reference import distance
from tsbatch.engines.torch.runner import GraphRunner, StepRunner
from tsbatch.engines.torch.step import Shape, Stepper
from tsbatch.errors import InputError, first_line

CPU_CACHE_BYTES = 4 << 30
AUTO_GUESSES = 7
"""With `guesses: auto`, a row has at most so many in a step."""


@dataclass(frozen=True)
class Way:
    """A way of running the paged loop, with the sizes that suit it."""

    name: str
    attention: Attention
    stepper: type[Stepper]
    runner: Callable[[Stepper], StepRunner]
    compiler: str | None
    rows: int
    """The default of `batch_size`."""
    tokens: int
    """The most in one step."""


@dataclass(frozen=True)
class Loop:
    """A loop is ready to sample. `batch` starts one call's work."""

    name: str
    rows: int
    batch: Callable[[Iterator[Draft]], Batch | OwnCacheBatch]


def ways_for(device: torch.device) -> list[Way]:
    """List the ways to try, from the fastest on."""
    if device.type == "cpu":
        return [Way("plain", plain_attention, MergingStepper, StepRunner, None, 128, 512)]
    plain = Way("plain", plain_attention, MergingStepper, StepRunner, None, 512, 2048)
    if not find_spec("triton"):
        return [plain]
    from tsbatch.engines.torch.attention_kernel import fused_attention

    return [Way("graphed", fused_attention, Stepper, GraphRunner, "inductor", 2048, 4096), plain]


def make_loop(
    model: Any, spec: ModelSpec, options: TorchOptions, longest: int, vocabulary: Vocabulary, undo: ExitStack
) -> Loop:
    """Take the first way that passes its check, or else leave the model its own cache.

    Closing `undo` restores a model that is the caller's. Its weights are never compiled, joined or packed.
    """
    ways = [replace(way, compiler=None) if spec.loaded else way for way in ways_for(model.device)]
    if paged := _paged(model, longest):
        undo.callback(paged.hand_back)
        for way in ways:
            try:
                runner = _checked_runner(way, model, paged, spec, options, longest, vocabulary)
            except (InputError, torch.OutOfMemoryError):  # they are no reason to take a slower way
                raise
            except Exception as error:  # a model, its compiler and its kernels can raise anything
                logging.getLogger(__name__).warning(
                    "The %s loop failed its check on %s, so a slower one is used: %s.",
                    way.name,
                    spec.id,
                    first_line(error),
                )
                paged.hand_back()
                paged.prepare(plain_attention, None)
            else:
                if not spec.loaded:
                    pack_weights(model)
                batch = partial(Batch, runner, Pace(runner, options.guesses), Admission())
                return Loop(way.name, runner.stepper.largest.rows, batch)
    # A model's own cache is copied as it grows. cuDNN's attention would be compiled again for each width.
    undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
    torch.backends.cuda.enable_cudnn_sdp(False)
    fit = int(_cache_bytes(model.device, options, 0) / (2 * _estimate_bytes_a_token(model) * longest))
    rows = max(1, min(options.batch_size or ways[-1].rows, fit))
    return Loop("own cache", rows, partial(OwnCacheBatch, model, rows))


def _paged(model: Any, longest: int) -> PagedModel | None:
    """Return the model with our attention, or None if that does not suit it."""
    is_in_one_place = len({parameter.device for parameter in model.parameters()}) == 1
    if (
        is_in_one_place
        and getattr(model, "_supports_attention_backend", False)
        and may_be_paged(model.config, longest)
    ):
        try:
            return PagedModel(model)
        except torch.OutOfMemoryError:
            raise
        except (Unsupported, TypeError, ValueError, LookupError, RuntimeError):
            pass
    return None


def _checked_runner(
    way: Way,
    model: Any,
    paged: PagedModel,
    spec: ModelSpec,
    options: TorchOptions,
    longest: int,
    vocabulary: Vocabulary,
) -> StepRunner:
    """Build a runner, and draw a few tokens with it. Raise if a plain forward pass gives other signals."""
    guesses = AUTO_GUESSES if options.guesses == "auto" else options.guesses
    guesser = (
        Guesser(paged.device, 22 if paged.device.type == "cpu" else 25, way.compiler) if guesses else None
    )
    rows = options.batch_size or way.rows
    largest = Shape(max(rows, way.tokens), rows, guesses)
    paged.prepare(way.attention, way.compiler)
    pages = _count_pages(paged, spec, options, longest, largest)
    paged.allocate(pages)
    paged.take_over()
    runner = way.runner(way.stepper(paged, guesser, largest, pages, longest))

    # On a GPU the check spans several pages, and its second round takes the steps with guesses.
    half = min(longest // 2, 24 if runner.runs_ahead else 4)
    prompt = Prompt((), "", [(7 + 31 * position) % 250 for position in range(half)])
    requests = [
        Request(key, prompt, Arm.plain(1.0), key, half) for key in range(4 if runner.runs_ahead else 2)
    ]
    traces = []
    for count in (0, guesses) if runner.runs_ahead else (0,):
        batch = Batch(
            runner, Pace(runner, count), Admission(), (Draft(request, vocabulary) for request in requests)
        )
        traces += [trace for step in batch.steps() for trace in step]
    paged.hand_back()
    error = distance(model, prompt, traces)
    paged.take_over()
    if not error <= TOLERANCES[str(paged.dtype).removeprefix("torch.")]:
        raise Unsupported(f"its signals are {error:.2g} nats from those of a plain forward pass")
    if guesser:
        guesser.forget()
    return runner


def _count_pages(
    paged: PagedModel, spec: ModelSpec, options: TorchOptions, longest: int, largest: Shape
) -> int:
    """Return how many pages the cache gets. Raise InputError if they cannot hold one trace."""
    logits = largest.tokens * paged.vocabulary_size * paged.dtype.itemsize
    budget = _cache_bytes(paged.device, options, 3 * logits)
    # A prompt and its trace each end on a page that is not full, and one page is spare.
    least = int(pages_for(longest)) + 2
    if paged.device.type == "cpu" and not options.cache_gb:  # memory is taken only as it is used
        budget = max(budget, least * paged.bytes_a_page)
    if budget < least * paged.bytes_a_page:
        fix = "Raise engine_args.cache_gb" if options.cache_gb else "Use a larger GPU"
        raise InputError(
            f"A prompt of {spec.id} and its trace may have {longest:,} tokens, which take "
            f"{least * paged.bytes_a_page / 2**30:.3g} GiB of cache, but there are only "
            f"{max(0, budget) / 2**30:.3g} GiB. {fix}, or lower max_tokens."
        )
    # Past what a full batch can use, further pages only keep prompts for later waves.
    return min(int(budget // paged.bytes_a_page), largest.rows * least + (1 << 16) // PAGE)


def _cache_bytes(device: torch.device, options: TorchOptions, working_bytes: int) -> float:
    if options.cache_gb:
        return options.cache_gb * 2**30
    if device.type == "cpu":
        return CPU_CACHE_BYTES
    gc.collect()
    torch.cuda.empty_cache()
    return 0.95 * torch.cuda.mem_get_info(device)[0] - working_bytes


def _estimate_bytes_a_token(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", None) or 1
    channels = getattr(config, "head_dim", None) or config.hidden_size // heads
    kept_heads = getattr(config, "num_key_value_heads", None) or heads
    return 2 * config.num_hidden_layers * kept_heads * channels * model.dtype.itemsize
