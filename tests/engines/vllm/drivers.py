"""Functions that tests run on an engine in the Python that has vLLM, as those of tests.engines.driver."""

import os
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import patch

from tsbatch.engines.vllm import settings, versions
from tsbatch.engines.vllm.engine import VllmEngine


def run_and_count_steps(engine, requests):
    steps = list(engine.sample(requests))
    return sorted((trace for step in steps for trace in step), key=lambda trace: trace.key), len(steps)


def known_arguments(engine):
    return versions.known_arguments()


def sample_from_empty_logits(engine):
    import torch

    from tsbatch.engines.vllm.worker import RecordingSampler

    class FusedWithTheHead:
        def __call__(self, logits):
            return SimpleNamespace(sampled_token_ids=torch.ones(len(logits), 1))

    type("Sampler", (RecordingSampler, FusedWithTheHead), {})()(torch.empty(2, 0))


def admissions(engine, requests, room):
    """For each step, how many traces were in flight before it, and how many it admitted."""
    taken, ended, log = [], 0, []
    with patch.object(engine, "_room", room):
        for traces in engine.sample(taken.append(request) or request for request in requests):
            before = sum(admitted for _, admitted in log)
            log.append((before - ended, len(taken) - before))
            ended += len(traces)
    return log


def run_twice_as_a_hybrid_model(engine, spec, requests):
    """Start another engine, in processes of its own. Return its number of sequences, and both results."""
    usual = settings.llm_arguments
    worker = {"worker_extension_cls": "tests.engines.vllm.worker.Worker"}
    with (
        patch.dict(os.environ, VLLM_ENABLE_V1_MULTIPROCESSING="1"),
        patch.object(settings, "llm_arguments", lambda *arguments: usual(*arguments) | worker),
        closing(VllmEngine(spec, 64)) as hybrid,
    ):
        sequences = hybrid.llm.llm_engine.vllm_config.scheduler_config.max_num_seqs
        return sequences, run_and_count_steps(hybrid, requests), run_and_count_steps(hybrid, requests)
