"""What only a GPU runs, as far as a CPU can show it."""

import os
import subprocess
import sys
from functools import partial
from unittest import mock

import pytest

from tests.engines.oracle import Oracle
from tests.engines.torch.kernel_checks import attention_error
from tests.outside import REPOSITORY
from tsbatch.engines.local import drawing, signals
from tsbatch.engines.torch import paged_model, step
from tsbatch.engines.torch.attention import plain_attention
from tsbatch.engines.torch.guesser import Guesser
from tsbatch.engines.torch.merging import MergingStepper
from tsbatch.engines.torch.runner import PaddingRunner


@pytest.mark.parametrize("seed", range(3))
def test_plain_attention_is_exact(seed):
    assert attention_error(plain_attention, seed=seed) < 1e-5


@pytest.mark.parametrize("check", ["drawing_kernel", "attention_kernel", "whole_loop"])
def test_in_tritons_interpreter(check):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.engines.torch.kernel_checks", check]
    environ = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=REPOSITORY, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_step_reads_a_value_or_takes_a_shape_from_one(tiny, monkeypatch):
    """Tensors on the meta device have no values, so what runs on them is what a CUDA graph can hold."""
    pytest.importorskip("triton")
    from tsbatch.engines.local import kernels
    from tsbatch.engines.torch import attention_kernel

    launches = mock.MagicMock()
    for module, name in (
        (kernels, "_draw_kernel"),
        (kernels, "_cutoff_kernel"),
        (attention_kernel, "_attend_kernel"),
        (attention_kernel, "_merge_kernel"),
    ):
        monkeypatch.setattr(module, name, launches)
    monkeypatch.setattr(
        drawing, "best_drawer", lambda *_: partial(kernels.fused_draw, block=128, floor=0, masked=0)
    )
    # On this device torch would skip the operator's body.
    monkeypatch.setattr(paged_model, "_attend", lambda *arguments: paged_model._next_layer.get()(*arguments))
    model = paged_model.PagedModel(Oracle(tiny).model.to("meta"))
    model.prepare(attention_kernel.fused_attention, None)
    model.allocate(64)
    model.take_over()
    arguments = model, Guesser(model.device, 10), step.Shape(32, 16, 3), 64, 100
    runner = PaddingRunner(step.Stepper(*arguments))
    for shape in (shapes := runner.all_shapes()):
        runner.run(shape)
    assert {(shape.guesses, shape.reads) for shape in shapes} == {(0, False), (3, False), (0, True)}
    assert launches.__getitem__.call_count == sum(6 if shape.reads else 8 for shape in shapes)
    monkeypatch.setattr(signals, "best_summarizer", lambda *_: signals.summarize)
    runner.allow_penalties()
    for shape in shapes:
        runner.run(shape)
    with pytest.raises(RuntimeError, match="meta"):  # the CPU's step does read values, and that shows
        MergingStepper(*arguments).run(step.Shape(8, 8))
