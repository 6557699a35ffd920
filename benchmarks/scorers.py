"""A reward model as `tsbatch score` runs it, beside a plain loop of padded batches in the stored order.

The model has Qwen3's layers with random weights, and SmolLM2's tokenizer. On a GPU it has the size of
Qwen3-0.6B. An encoder, which cannot be packed, is timed on the traces that fit it. The traces are real
if the data of `workloads.py` is here.

    python -m benchmarks.scorers
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.figures import Figure, show
from benchmarks.workloads import TOKENIZER, made_up, real_traces
from tsbatch.config.scorers import ScorerConfig
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.scorers import load_scorer
from tsbatch.scorers.base import ShownReply

BATCH = 16
ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ON_GPU = torch.cuda.is_available()
SETS = {"solutions": "MATH solutions, 8 a question", "exam": "GPT-3.5's exam answers, 8 a question"}


def _build(folder):
    transformers, width = import_transformers(), 1024 if ON_GPU else 512
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.pad_token = "<|endoftext|>"
    config = transformers.Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=28 if ON_GPU else 1,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 128,
        head_dim=128,
        num_labels=1,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.to("cuda", torch.bfloat16) if ON_GPU else model.float()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def _replies(name, tokenizer):
    questions = [(prompt, [trace for _, trace in own]) for prompt, own in real_traces(name)]
    questions = questions or [(each.prompt, each.traces) for each in made_up((100, 8, 150, 400, 4000), 0)]
    rng = np.random.default_rng(0)
    return [
        ShownReply(tokenizer.decode(prompt), tokenizer.decode(traces[index]))
        for prompt, traces in questions[:: 1 if ON_GPU else 4]
        for index in rng.permutation(len(traces))[:8]
    ]


@torch.inference_mode()
def plain_loop(model, tokenizer, replies):
    scores = []
    for start in range(0, len(replies), BATCH):
        batch = replies[start : start + BATCH]
        if tokenizer.chat_template:
            chats = [
                [{"role": "user", "content": r.question}, {"role": "assistant", "content": r.text}]
                for r in batch
            ]
            inputs = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
        else:
            inputs = tokenizer(
                [r.question for r in batch], [r.text for r in batch], padding=True, return_tensors="pt"
            )
        scores += model(**inputs.to(model.device), use_cache=False).logits[:, 0].tolist()
    return scores


def _timed(work, replies):
    work(replies[:2])  # warms up
    clock = time.perf_counter if ON_GPU else time.process_time
    start = clock()
    return np.array(work(replies)), clock() - start


def _compare(work, source, model, tokenizer, replies):
    scorer = load_scorer(ScorerConfig(model=source), None)

    def ours(replies):
        return [each.score for each in sorted(each for step in scorer.score(replies) for each in step)]

    found, seconds = _timed(ours, replies)
    expected, plain = _timed(lambda replies: plain_loop(model, tokenizer, replies), replies)
    detail = (
        f"{seconds:.1f} and {plain:.1f} s for {len(replies)} traces; "
        f"scores differ by at most {np.abs(found - expected).max():.0e}"
    )
    work += "" if real_traces("exam") else ", made up"
    return Figure(work, f"padded batches of {BATCH}", f"{plain / seconds:.1f}x as fast", detail)


def encoder() -> Figure:
    transformers = import_transformers()
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(ENCODER).to(
        "cuda" if ON_GPU else "cpu"
    )
    replies = _replies("solutions", transformers.AutoTokenizer.from_pretrained(TOKENIZER))
    fitting = [reply for reply in replies if len(tokenizer(reply.question, reply.text).input_ids) <= 512]
    return _compare("MiniLM: the MATH solutions that fit it", ENCODER, model, tokenizer, fitting)


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        model, tokenizer = _build(Path(folder))
        figures = [
            _compare(f"Qwen3: {work}", folder, model, tokenizer, _replies(name, tokenizer))
            for name, work in SETS.items()
        ]
    return [*figures, encoder()]


if __name__ == "__main__":
    show(measure())
