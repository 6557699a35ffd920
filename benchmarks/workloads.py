"""The workloads on which engines are timed: made-up ones, and real traces to replay.

Real traces are not part of tsbatch. Where TSBATCH_TEST_DATA has them, this saves their tokens in one file,
for a machine without a network. TSBATCH_TRACES then names that file.

    python -m benchmarks.workloads FILE
"""

import gzip
import json
import lzma
import os
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = Path(os.environ.get("TSBATCH_TEST_DATA", Path(__file__).parents[2] / "shared")) / "data"
# Questions, samples of each, tokens of a prompt, mean tokens of a trace, and max_tokens.
SIZES = {
    "tiny": (2, 4, 50, 10, 20),
    "short": (16, 256, 100, 100, 512),
    "story": (12, 256, 900, 200, 1024),
    "math": (8, 192, 150, 700, 3072),
    "many prompts": (512, 8, 100, 100, 512),
    "8,000 tokens": (2, 12, 150, 10**6, 8000),
    "exam": (99, 50, 288, 168, 1024),
    "solutions": (100, 8, 84, 420, 2048),
    "thinking": (17, 10, 200, 5000, 16_384),
}
_THINKING = "real-outputs/gemma4-thinking.jsonl.gz"
# The file of traces, that of questions, and the questions' key.
REAL = {
    "exam": ("multi-temperature/gpt-35-traces.jsonl.gz", "multi-temperature/questions.jsonl", "id"),
    "solutions": ("math-graded/outputs.jsonl.gz", "math-graded/questions.jsonl", "idx"),
    "thinking": (_THINKING, _THINKING, "question_id"),
}


@dataclass
class Question:
    """A question of a workload, as tokens."""

    prompt: list[int]
    traces: list[list[int]]
    earlier: list[list[int]] = field(default_factory=list)
    """Siblings that were finished before the timing begins."""


def made_up(sizes, repeats=0.0, vocabulary=49_000):
    """Draw log-normal lengths and random tokens. The share `repeats` comes from a question's phrases."""
    questions, samples, prompt, mean, limit = sizes
    rng, made = np.random.default_rng(0), []
    for _ in range(questions):
        phrases, traces = rng.integers(20, vocabulary, (max(2, min(mean, limit) // 4), 8)), []
        for length in np.clip(rng.lognormal(np.log(mean) - 0.18, 0.6, samples), 4, limit).astype(int):
            tokens = phrases[rng.integers(len(phrases), size=length // 8 + 1)]
            is_new = rng.random((len(tokens), 1)) >= repeats
            traces.append(
                np.where(is_new, rng.integers(20, vocabulary, tokens.shape), tokens).ravel()[:length].tolist()
            )
        made.append(Question(rng.integers(20, vocabulary, prompt).tolist(), traces))
    return made


@cache
def real_traces(name):
    """Return a real set as a list of (prompt, [(temperature, trace), ...]), or [] if it is not here."""
    if path := os.environ.get("TSBATCH_TRACES"):
        return json.loads(lzma.decompress(Path(path).read_bytes()))[name]
    if not DATA.exists():
        return []
    from transformers import AutoTokenizer

    def rows(file_name):
        with (gzip.open if file_name.endswith(".gz") else open)(DATA / file_name, "rt") as file:
            return [json.loads(line) for line in file]

    encode, by_question = AutoTokenizer.from_pretrained(TOKENIZER).backend_tokenizer.encode, defaultdict(list)
    traces, questions, key = REAL[name]
    for row in rows(traces):
        if row["text"] and row.get("temperature", 0) <= 1:
            by_question[str(row["question_id"])].append((row.get("temperature"), encode(row["text"]).ids))
    parts = "context", "question", "choices"
    prompts = {str(row[key]): "\n".join(str(row.get(part, "")) for part in parts) for row in rows(questions)}
    return [(encode(prompts[question]).ids, own) for question, own in by_question.items()]


def replayed(name):
    """Return a workload of real traces, or of made-up ones that repeat each other if there are none."""
    stand_in = [
        (question.prompt, [(0.6, trace) for trace in question.traces])
        for question in made_up(SIZES[name], 0.9)
    ]
    found = real_traces(name) or stand_in
    if name == "exam":  # a whole run of 50 samples a question
        return [Question(prompt, [trace for t, trace in own if 0.4 <= t <= 0.8]) for prompt, own in found]
    traces = [(prompt, [trace for _, trace in own]) for prompt, own in found]
    if name == "solutions":  # the last after its 7 siblings, in five copies that do not know each other
        return [
            Question([300 + copy, *prompt], own[-1:], own[:-1]) for copy in range(5) for prompt, own in traces
        ]
    return [Question(prompt, [trace[:4000] for trace in own[5:]], own[:5]) for prompt, own in traces]


def workload(name):
    """Return a workload's questions and its max_tokens. Only those named `... replayed` repeat themselves."""
    kind = name.removesuffix(" replayed")
    if kind == name == "exam":  # the real lengths, with nothing to guess
        rng = np.random.default_rng(0)
        questions = [
            Question(q.prompt, [rng.integers(20, 49_000, len(t)).tolist() for t in q.traces])
            for q in replayed(kind)
        ]
    else:
        questions = made_up(SIZES[name]) if kind == name else replayed(kind)
    return questions, max(len(trace) for question in questions for trace in question.traces)


if __name__ == "__main__":
    sets = {name: real_traces(name) for name in REAL}
    sets["exam"] = [(prompt, [pair for pair in own if 0.4 <= pair[0] <= 0.8]) for prompt, own in sets["exam"]]
    Path(sys.argv[1]).write_bytes(lzma.compress(json.dumps(sets, separators=(",", ":")).encode()))
