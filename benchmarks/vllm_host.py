"""Measure what a token costs the process that drives vLLM, beside bare vLLM.

That cost caps an engine's speed on any GPU. vLLM's real front end, encoder and decoder run with 1,024
requests in flight. Only the engine core is a stand-in: at each step it gives every request one token of
English text. Ours goes from the requests to finished traces with their text and signals; bare vLLM is
`LLM.generate` with neither. The figures are CPU time, the best of several rounds. They leave out the
stand-in's encoding of each step, which the real core does in a process of its own.

    python -m benchmarks.vllm_host [--requests N] [--tokens N] [--rounds N]
"""

import os
import tempfile
import time
from contextlib import closing
from dataclasses import replace

import numpy as np

from benchmarks import vllm_engine
from benchmarks.figures import Figure
from benchmarks.torch_engine import MODEL, prompts
from benchmarks.with_vllm import main, measure_with_vllm
from tests.engines.tiny_model import build_tiny_model
from tests.engines.vllm_env import REPOSITORY
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Request
from tsbatch.engines.local.tokens import load_tokenizer
from tsbatch.engines.vllm.engine import VllmEngine

STOP = ["\n\nQuestion:", "Problem:"]


class StandInCore:
    """This answers for vLLM's engine core, and counts the CPU time that is the core's own."""

    def __init__(self, core, text, packed_signals):
        from vllm.v1.engine import EngineCoreOutputs
        from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

        self._core, self._text, self._packed = core, text, packed_signals
        self._encoder, self._decoder = MsgpackEncoder(), MsgpackDecoder(EngineCoreOutputs)
        self._left, self._drawn = {}, 0
        self.seconds = 0.0

    def __getattr__(self, name):
        return getattr(self._core, name)

    def add_request(self, request):
        self._encoder.encode(request)
        self._left[request.request_id] = request.sampling_params.max_tokens

    def abort_requests(self, names):
        for name in names:
            self._left.pop(name, None)

    def get_output(self):
        start = time.thread_time()
        frames = self._encoder.encode(self._step())
        self.seconds += time.thread_time() - start
        return self._decoder.decode(frames)

    def _step(self):
        from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason

        outputs = []
        self._drawn += 1
        for row, (name, left) in enumerate(self._left.items()):
            token = self._text[(self._drawn + 97 * row) % len(self._text)]
            output = EngineCoreOutput(name, [token], num_nans_in_logits=self._packed)
            output.finish_reason = None if left > 1 else FinishReason.LENGTH
            outputs.append(output)
        self._left = {name: left - 1 for name, left in self._left.items() if left > 1}
        return EngineCoreOutputs(outputs=outputs)


def ours(engine, work):
    return sum(trace.tokens for step in engine.sample(work) for trace in step)


def measure_here(requests=1024, tokens=1024, rounds=3):
    import torch

    from tsbatch.engines.vllm.packing import pack

    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # the real core only starts up
    tokenizer = load_tokenizer(ModelSpec(MODEL))
    with tempfile.TemporaryDirectory() as folder:
        build_tiny_model(folder, vocab_size=len(tokenizer))
        arguments = {"enforce_eager": True, "max_num_seqs": requests}
        spec = ModelSpec(folder, tokenizer=MODEL, engine_args=arguments)
        (prompt,) = prompts(spec, 1)
        work = [Request(key, prompt, Arm.plain(1.0), key, tokens) for key in range(requests)]
        engine = VllmEngine(spec, len(prompt.token_ids) + tokens)
        text = tokenizer.encode((REPOSITORY / "docs" / "statistics.md").read_text())
        text = [token for token in text if token not in engine._vocabulary.stop_ids]
        front = engine.llm.llm_engine
        core = front.engine_core = StandInCore(
            front.engine_core, text, int(pack(torch.tensor([[1.0, -1, 9]])))
        )

        def microseconds(contender, work):
            core.seconds, start = 0.0, time.thread_time()
            drawn = contender(engine, work)
            assert drawn == sum(request.max_tokens for request in work)
            return 1e6 * (time.thread_time() - start - core.seconds) / drawn

        contenders = [
            (ours, work),
            (ours, [replace(r, stop=STOP) for r in work]),
            (vllm_engine.bare, work),
        ]
        with closing(engine):
            times = [[microseconds(*contender) for contender in contenders] for _ in range(rounds)]
    plain, stopping, bare = np.min(times, axis=0)
    return [
        Figure(
            f"vllm engine's own process: {requests} traces of {tokens} tokens at once, with their signals",
            "`LLM.generate` with no signals and no text",
            f"{plain / bare:.2f}x its time",
            f"{plain:.1f} and {bare:.1f} µs a token; {stopping:.1f} with two stop strings",
        ),
    ]


def measure(**size) -> list[Figure]:
    return measure_with_vllm("vllm_host", measure_here, size)


if __name__ == "__main__":
    main(measure, requests=int, tokens=int, rounds=int)
