"""This benchmark times the engines beside bare vLLM on a GPU, from the first request to the last trace.

Bare vLLM is what a researcher writes: `LLM(model).generate` at 0.9 of the memory, without seeds or signals.
The models have random weights in the shapes of Qwen3, in bfloat16. vLLM is told each trace's length as its
limit. The torch engine is not: a script replaces each token that it draws, and ends the trace with a stop
token. It runs with its defaults, so it guesses where that pays. Each contender runs in a process of its own.

    python -m benchmarks.against_vllm [--contenders torch unguessed vllm] [--sizes 0.6B] [--workloads short]
"""

import argparse
import os
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure, show
from benchmarks.torch_engine import alone
from benchmarks.workloads import workload
from tests.engines.stand_ins import Script, replay, requests_of
from tsbatch.engines import ModelSpec, engine_class
from tsbatch.engines.torch.model import default_device

VOCABULARY, LONGEST = 151_936, 9216
END = VOCABULARY - 1
SHAPES = {"tiny": (64, 128, 1, 16), "0.6B": (1024, 3072, 28, 16), "4B": (2560, 9728, 36, 32)}
"""The hidden size, the inner size, the layers and the heads."""
WORKLOADS = {
    "0.6B": [
        "short",
        "story",
        "exam",
        "math",
        "many prompts",
        "8,000 tokens",
        "exam replayed",
        "solutions replayed",
    ],
    "4B": ["exam", "exam replayed", "solutions replayed", "thinking replayed"],
}


def write_model(size, folder):
    """Save random weights in the shapes of a Qwen3, with a tokenizer of the real size."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
    shape = dict(zip(names, SHAPES[size], strict=True), num_key_value_heads=8, head_dim=128)
    config = transformers.Qwen3Config(
        **shape, vocab_size=VOCABULARY, eos_token_id=END, tie_word_embeddings=True
    )
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces += ["Ġ" + "".join(chr(97 + i // 26**digit % 26) for digit in range(4)) for i in range(END - 256)]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<|im_end|>"])
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", chat_template=template
    ).save_pretrained(folder)


@contextmanager
def bare(folder):
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # this process may have touched the GPU
    from vllm import LLM, SamplingParams

    llm = LLM(folder, max_model_len=LONGEST, gpu_memory_utilization=0.9)

    def prepare(questions, _):
        requests = requests_of(questions)
        prompts = [{"prompt_token_ids": request.prompt.token_ids} for request in requests]
        params = [
            SamplingParams(temperature=r.arm.temperature, max_tokens=r.max_tokens, ignore_eos=True)
            for r in requests
        ]
        llm.reset_prefix_cache()
        return lambda: (
            sum(len(result.outputs[0].token_ids) for result in llm.generate(prompts, params, use_tqdm=False)),
            1,
        )

    yield prepare
    llm.llm_engine.engine_core.shutdown()


@contextmanager
def vllm(folder):
    with closing(engine_class("vllm")(ModelSpec(folder), LONGEST)) as engine:

        def prepare(questions, _):
            requests = requests_of(questions)
            engine.llm.reset_prefix_cache()
            return lambda: (sum(trace.tokens for step in engine.sample(requests) for trace in step), 1)

        yield prepare


@contextmanager
def torch(folder, **arguments):
    with (
        Script(default_device()).in_place() as script,
        closing(engine_class("torch")(ModelSpec(folder, engine_args=arguments), LONGEST)) as engine,
    ):
        yield lambda questions, limit: replay(engine, script, questions, END, limit)


CONTENDERS = {"bare": bare, "vllm": vllm, "torch": torch, "unguessed": partial(torch, guesses=0)}


def time_contender(contender, folder, names):
    """Return for each workload the tokens a second and the tokens a step."""
    began, results = time.perf_counter(), {}
    with CONTENDERS[contender](folder) as prepare:
        prepare(*workload("tiny"))()
        print(f"# {contender} started in {time.perf_counter() - began:.0f} s", flush=True)
        for name in names:
            draw = prepare(*workload(name))
            began = time.perf_counter()
            tokens, a_step = draw()
            results[name] = tokens / (time.perf_counter() - began), a_step
            print(
                f"# {contender}, {name}: {tokens:,} tokens at {results[name][0]:,.0f}/s, {a_step:.2f} a step",
                flush=True,
            )
    return results


def measure(contenders=("torch",), sizes=tuple(WORKLOADS), workloads=()) -> list[Figure]:
    figures = []
    for size in sizes:
        names = workloads or WORKLOADS[size]
        with tempfile.TemporaryDirectory() as folder:
            alone(write_model, size, Path(folder))
            found = {contender: alone(time_contender, contender, folder, names) for contender in contenders}
            # What bare vLLM draws does not change its speed, so one timing serves both kinds of exam.
            twins = {name: "exam" if name == "exam replayed" and "exam" in names else name for name in names}
            peer = alone(time_contender, "bare", folder, list(dict.fromkeys(twins.values())))
        for contender, results in found.items():
            for name, (speed, a_step) in results.items():
                theirs = peer[twins[name]][0]
                detail = f"{speed:,.0f} tokens/s, {a_step:.2f} a step; bare {theirs:,.0f}"
                figures.append(
                    Figure(
                        f"{contender} engine, {size}: {name}",
                        "bare vLLM",
                        f"{speed / theirs:.2f}x as fast",
                        detail,
                    )
                )
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
    for option in ("contenders", "sizes", "workloads"):
        parser.add_argument(f"--{option}", nargs="+")
    show(measure(**vars(parser.parse_args())))
