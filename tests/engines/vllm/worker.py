"""A worker that puts its batch to vLLM's own check for a hybrid model, which on a CPU is never made."""

from types import SimpleNamespace

from vllm.config import CompilationConfig, CUDAGraphMode
from vllm.v1.attention.backend import AttentionCGSupport

from tsbatch.engines.vllm.worker import SignalsWorker

STATES = 5


def mend_the_interpreter():
    """Triton's interpreter takes a comparison of scalars for a number, which breaks the suffix guesser."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder

    usual = InterpreterBuilder.binary_op

    def binary_op(self, *arguments):
        result = usual(self, *arguments)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    InterpreterBuilder.binary_op = binary_op


class Worker(SignalsWorker):
    def init_worker_extension(self):
        SignalsWorker.init_worker_extension(self)
        mend_the_interpreter()
        CompilationConfig(cudagraph_mode=CUDAGraphMode.FULL_DECODE_ONLY).resolve_cudagraph_mode_and_sizes(
            AttentionCGSupport.ALWAYS,
            "FLASH_ATTN",
            kv_cache_config=SimpleNamespace(has_mamba_layers=True, num_blocks=STATES),
            max_num_reqs=self.vllm_config.scheduler_config.max_num_seqs,
        )
