"""Run steps and time them: one by one in Python, or each as a CUDA graph."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tsbatch.engines.torch.step import Shape, Stepper


class StepRunner:
    """This runs steps of any size, as Python calls."""

    def __init__(self, stepper: Stepper) -> None:
        self.stepper = stepper
        self.runs_ahead = stepper.device.type == "cuda"
        """Whether the device works on its own, so that the host should look in only every few steps."""

    def timed_sizes(self) -> Sequence[int]:
        """List the numbers of tokens from whose times that of any step can be told."""
        sizes = (1, 256, 1024) if self.runs_ahead else (1, 5, 16)
        return sorted({min(size, most) for size in sizes for most in self.stepper.largest[:2]})

    def padded(self, tokens: int) -> int:
        """Return the size of the smallest step that holds so many tokens."""
        return tokens

    def shape(self, tokens: int, rows: int, guesses: int = 0, reads: bool = False) -> Shape:
        """Return the shape of the smallest step that holds so many tokens, in so many rows."""
        return Shape(tokens, rows, guesses, reads)

    def run(self, shape: Shape) -> None:
        self.stepper.run(shape)

    def allow_penalties(self) -> None:
        """Make the steps from now on apply penalties. The rows must be written again afterwards."""
        self.stepper.keep_histories()

    def start(self, shapes: Sequence[Shape]) -> Callable[[], float]:
        """Start these steps. The result waits for their end, and returns the seconds that they took."""
        if self.stepper.device.type != "cuda":
            began = time.perf_counter()
            for shape in shapes:
                self.run(shape)
            seconds = time.perf_counter() - began
            return lambda: seconds
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        first.record()
        for shape in shapes:
            self.run(shape)
        last.record()

        def wait() -> float:
            last.synchronize()
            return first.elapsed_time(last) / 1000

        return wait


class PaddingRunner(StepRunner):
    """This pads steps to a few shapes."""

    SIZES = (8, 16, 32, 48, 64, 96, *range(128, 512, 64), *range(512, 2048, 128), *range(2048, 4097, 256))

    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper)
        self.runs_ahead, largest = True, stepper.largest
        self._sizes = sorted({largest.rows, largest.tokens, *(s for s in self.SIZES if s < largest.tokens)})

    def timed_sizes(self) -> Sequence[int]:
        return self._sizes

    def padded(self, tokens: int) -> int:
        return next(size for size in self._sizes if size >= tokens)

    def shape(self, tokens: int, rows: int, guesses: int = 0, reads: bool = False) -> Shape:
        tokens = self.padded(tokens)
        return Shape(tokens, min(tokens, self.stepper.largest.rows), guesses, reads)

    def all_shapes(self) -> list[Shape]:
        """List the shapes that a step can have, from the largest down."""
        largest, shapes = self.stepper.largest, []
        for size in reversed(self._sizes):
            shapes += [self.shape(size, size, largest.guesses)] if largest.guesses else []
            shapes += [self.shape(size, size)] if size <= largest.rows else []
            shapes += [self.shape(size, size, reads=True)]
        return shapes


class GraphRunner(PaddingRunner):
    """This records a CUDA graph for each shape, and replays it. The stepper's rows must be idle at first."""

    def __init__(self, stepper: Stepper) -> None:
        super().__init__(stepper)
        self._record()

    def allow_penalties(self) -> None:
        super().allow_penalties()
        self.stepper.clear()
        self._record()

    def _record(self) -> None:
        torch.cuda.synchronize()
        self._graphs: dict[Shape, Any] = {}
        torch.cuda.empty_cache()  # any earlier graphs' memory
        stepper, shapes = self.stepper, self.all_shapes()
        for shape in shapes:  # whatever compiles or loads a kernel must do so before the recording
            stepper.run(shape)
        # A model that waits for the GPU, as one with experts may, would break off the recording for good.
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            stepper.run(shapes[-2])
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        pool = torch.cuda.graph_pool_handle()
        with torch.cuda.stream(torch.cuda.Stream()):
            for shape in shapes:
                graph = self._graphs[shape] = torch.cuda.CUDAGraph()
                graph.capture_begin(pool)
                try:
                    stepper.run(shape)
                finally:
                    graph.capture_end()

    def run(self, shape: Shape) -> None:
        self._graphs[shape].replay()
