"""This benchmark times the torch engine beside transformers' `generate`.

Both sample SmolLM2-135M-Instruct in the same dtype: 64 traces a question, over four temperatures, each with
its entropy. `generate` uses `num_return_sequences`, takes the entropy from the logits of each step, and is
timed at every batch size from one question a call to all of them; its best counts. Speed is kept tokens
(up to and including the stop token) a second, without loading. Each contender runs in a process of its own,
so that its peak memory is its own: resident memory on a CPU, allocated memory on a GPU.

    python -m benchmarks.torch_engine [--questions N] [--max-tokens N] [--model ID] [--dtype D]
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.figures import Figure, show
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Request
from tsbatch.engines.local import hub, tokens
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.engines.torch.engine import TorchEngine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPERATURES = (0.3, 0.6, 0.9, 1.2)
SAMPLES = 16
QUESTIONS = [
    "What is 17 + 26?",
    "A box holds 6 eggs. How many eggs are in 7 boxes?",
    "Mia has 40 beads and gives away 15. How many are left?",
    "What is half of 58?",
]


def prompts(spec, count):
    texts = [f"{QUESTIONS[i % 4]}{' ' * (i // 4)} End with the answer as a number." for i in range(count)]
    return tokens.render(spec, [[{"role": "user", "content": text}] for text in texts])


def requests(spec, count, max_tokens):
    pairs = [(p, Arm.plain(t)) for p in prompts(spec, count) for t in TEMPERATURES for _ in range(SAMPLES)]
    return [Request(key, prompt, arm, key, max_tokens) for key, (prompt, arm) in enumerate(pairs)]


def peak_gb():
    import torch

    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def ours(spec, count, max_tokens):
    work = requests(spec, count, max_tokens)
    engine = TorchEngine(spec, max(len(request.prompt.token_ids) for request in work) + max_tokens)
    list(engine.sample(requests(spec, 1, 2)[-2:]))
    start = time.perf_counter()
    kept = sum(trace.tokens for step in engine.sample(work) for trace in step)
    return kept / (time.perf_counter() - start), peak_gb(), engine.provenance()


def theirs(spec, count, max_tokens, dtype, questions_a_call):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    folder, tokenizer = hub.folder_of(spec, "model"), tokens.load_tokenizer(spec)
    model = tokens.import_transformers().AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    stops = torch.tensor(sorted(Vocabulary(spec).stop_ids), device=device)
    rows = [prompt.token_ids for prompt in prompts(spec, count)]

    def call(batch, temperature, samples, limit):
        inputs = tokenizer.pad({"input_ids": batch}, padding_side="left", return_tensors="pt").to(device)
        output = model.generate(
            **inputs,
            do_sample=True,
            temperature=temperature,
            top_k=0,
            top_p=1.0,
            num_return_sequences=samples,
            max_new_tokens=limit,
            output_logits=True,
            return_dict_in_generate=True,
        )
        drawn = output.sequences[:, inputs["input_ids"].shape[1] :]
        is_stop = torch.isin(drawn, stops).long()
        kept = is_stop.cumsum(1) - is_stop == 0
        logs = (logits.log_softmax(-1) for logits in output.logits)
        entropy = torch.stack([-(log.exp() * log).sum(-1) for log in logs], 1)
        ((entropy * kept).sum(1) / kept.sum(1)).tolist()
        tokenizer.batch_decode(drawn)
        return int(kept.sum())

    torch.manual_seed(0)
    call(rows[:1], 1.0, 2, 2)
    start = time.perf_counter()
    batches = [rows[i : i + questions_a_call] for i in range(0, count, questions_a_call)]
    kept = sum(call(batch, t, SAMPLES, max_tokens) for batch in batches for t in TEMPERATURES)
    return kept / (time.perf_counter() - start), peak_gb()


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(questions=2, max_tokens=64, model=MODEL, dtype="auto") -> list[Figure]:
    spec = ModelSpec(model, dtype)
    speed, memory, facts = alone(ours, spec, questions, max_tokens)
    sizes = [2**power for power in range(questions.bit_length())]
    peers = {size: alone(theirs, spec, questions, max_tokens, facts["dtype"], size) for size in sizes}
    best_speed, best_memory = max(peers.values())
    others = "; ".join(f"{n * SAMPLES} rows {s:.0f} tokens/s, {gb:.2f} GB" for n, (s, gb) in peers.items())
    return [
        Figure(
            f"torch engine: {questions} questions x 64 traces of up to {max_tokens} tokens, with entropy",
            "transformers `generate` at its best batch size",
            f"{speed / best_speed:.1f}x as fast, in {memory / best_memory:.2f}x the memory",
            f"{facts['device']}, {facts['dtype']}: {speed:.0f} tokens/s, {memory:.2f} GB; peer: {others}",
        )
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
    for name, kind in (("questions", int), ("max-tokens", int), ("model", str), ("dtype", str)):
        parser.add_argument(f"--{name}", type=kind)
    show(measure(**vars(parser.parse_args())))
