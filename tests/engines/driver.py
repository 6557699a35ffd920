"""Run functions on an engine, in this process or in a Python that has vLLM."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from dataclasses import replace
from types import SimpleNamespace

from tsbatch.control import Control
from tsbatch.engines import engine_class
from tsbatch.engines.local.tokens import load_tokenizer

SETTINGS = {"OMP_NUM_THREADS": "1"}  # a tiny model gains nothing from threads


def run(engine, requests):
    """Every trace, in the order of the requests."""
    traces = [trace for step in engine.sample(iter(requests)) for trace in step]
    by_key = {trace.key: trace for trace in traces}
    assert len(traces) == len(by_key) == len(requests)
    assert engine.unfinished() == {}
    return [by_key[request.key] for request in requests]


def interrupt(engine, requests, steps):
    """After so many steps or tokens: the finished traces, the prefixes, and how many requests were drawn."""
    drawn = []
    sampling = engine.sample(drawn.append(request) or request for request in requests)
    traces = []
    for _ in range(steps):
        traces += next(sampling)
        unfinished = engine.unfinished()
        if any(len(prefix.token_ids) >= steps for prefix in unfinished.values()):
            break
    sampling.close()
    assert engine.unfinished() == {}
    return traces, unfinished, len(drawn)


def sample_run(engine, path):
    """Draw all that the run at `path` lacks, with this engine in place of one of its own."""
    # Imported here, as `make gpu-check` uses this module on machines that have no h5py.
    from tsbatch.stages.generate.sampling import generate
    from tsbatch.state.run import RunState
    from tsbatch.store.run import Run

    run = Run.open(path)
    generate(run, RunState(run).shards, SimpleNamespace(gpus=1, engine=lambda inputs: engine), Control())


def grade_by_length(question, trace, gold):
    """A grader under which a random model is right in all of its short traces, and in some long ones."""
    return len(trace) <= 8 or len(trace) % int(gold) ** 2 == 0


def provenance(engine):
    return engine.provenance()


def render_both_ways(engine, spec, chat):
    """Our prompt, and the token ids that Mistral's own library gives."""
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    theirs = MistralTokenizer.from_file(f"{spec.id}/tekken.json")
    (prompt,) = engine.render(spec, [chat])
    with tempfile.TemporaryDirectory() as both:  # most repositories have a tokenizer.json as well
        load_tokenizer(spec).save_pretrained(both)
        for name in ("tekken.json", "config.json"):
            shutil.copy(f"{spec.id}/{name}", both)
        assert engine.render(replace(spec, tokenizer=both), [chat]) == [prompt]
    return prompt, theirs.encode_chat_completion(ChatCompletionRequest(messages=chat)).tokens


def validate(engine, spec, longest):
    """What vLLM makes of our arguments, short of loading weights: its length and its rotary settings."""
    from vllm import EngineArgs

    from tsbatch.engines.vllm.settings import llm_arguments

    config = EngineArgs(**llm_arguments(spec, longest, 1)).create_engine_config().model_config
    return config.max_model_len, dict(config.hf_text_config.rope_parameters)


def run_without_hook(engine, requests):
    engine.llm.collective_rpc("record_signals", args=(False,))
    try:
        return run(engine, requests)
    finally:
        engine.llm.collective_rpc("record_signals")


def terminate_the_core(engine, requests, steps):
    """As when SIGTERM reaches vLLM first: the prefixes before, and all that is there at the last step."""
    import multiprocessing

    sampling = engine.sample(requests)
    traces = [trace for _ in range(steps) for trace in next(sampling)]
    before = engine.unfinished()
    traces += [trace for _ in range(3) for trace in next(sampling)]
    for child in multiprocessing.active_children():
        child.terminate()
    try:
        for step in sampling:
            traces += step
            after = engine.unfinished()
    except Exception:
        return before, after | {trace.key: trace for trace in traces}
    raise AssertionError("the failure was lost")


def run_after_notice(engine, requests):
    """As when Slurm warns every process of a job of its time limit."""
    import multiprocessing

    children = multiprocessing.active_children()
    for child in children:
        os.kill(child.pid, signal.SIGUSR2)
    return len(children), run(engine, requests)


def fused_summary(engine, logits):
    """Whether logits like these go through the fused kernel, and what it makes of them."""
    import torch

    from tsbatch.engines.local.signals import best_summarizer, is_fused

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind = device, torch.float32, logits.shape[1]
    return is_fused(*kind), best_summarizer(*kind)(torch.from_numpy(logits).to(device)).cpu().numpy()


class Here:
    def __init__(self, name, spec, longest):
        self.engine = engine_class(name)(spec, longest)

    def __call__(self, function, *arguments):
        return function(self.engine, *arguments)

    def close(self):
        self.engine.close()


class Elsewhere:
    """The same in another Python. The functions must be those of this module."""

    def __init__(self, vllm, spec, longest, gpus=1, **environ):
        reading, writing = os.pipe()
        self._process = subprocess.Popen(
            [vllm.python, "-c", f"from tests.engines.driver import serve; serve({writing})"],
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            env=vllm.environ | SETTINGS | environ,
        )
        os.close(writing)
        self._replies = os.fdopen(reading, "rb")
        try:
            self(None, spec, longest, gpus)
        except BaseException:
            self.close()
            raise

    def __call__(self, function, *arguments):
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        failed, value = pickle.load(self._replies)
        if failed:
            raise RuntimeError(value)
        return value

    def close(self):
        self._process.stdin.close()
        try:
            assert self._process.wait(120) == 0
        finally:
            self._process.kill()
            self._replies.close()


def serve(descriptor):
    os.set_inheritable(descriptor, False)
    engine = None
    with os.fdopen(descriptor, "wb") as replies:
        while sys.stdin.buffer.peek(1):
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                if function is None:
                    engine = engine_class("vllm")(*arguments)
                reply = False, function and function(engine, *arguments)
            except Exception:
                reply = True, traceback.format_exc()
            pickle.dump(reply, replies)
            replies.flush()
    if engine:
        engine.close()
