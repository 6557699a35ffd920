"""Read public counts of correct traces, which the simulations take as true rates.

The files are not shipped. Each function returns (n, c) as [question, arm] arrays.
"""

import gzip
import json
from collections import defaultdict

import numpy as np

from tests.outside import FOLDER

QWEN3 = FOLDER / "data/multi-temperature/qwen3-0.6b-math500-counts.jsonl"
EXAMS = FOLDER / "data/multi-temperature"
AIME_POOLS = FOLDER / "data/aime-pools"


def qwen3_counts(temperatures: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """Read the counts of Qwen3-0.6B on 30 MATH-500 questions, at some of the temperatures 0.1 to 2.0."""
    rows = [json.loads(line) for line in QWEN3.read_text().splitlines()]
    cells = {(row["id"], row["temperature"]): (row["n"], row["c"]) for row in rows}
    ids = dict.fromkeys(row["id"] for row in rows)
    counts = np.array([[cells[question, t] for t in temperatures] for question in ids])
    return counts[..., 0], counts[..., 1]


def _gold_and_rows(folder) -> tuple[dict[str, tuple[int, str]], list[dict]]:
    questions = [json.loads(line) for line in (folder / "questions.jsonl").read_text().splitlines()]
    gold = {str(question["id"]): (number, question["answer"]) for number, question in enumerate(questions)}
    return gold, json.loads(
        b"[%b]" % b",".join(gzip.decompress((folder / "answers.jsonl.gz").read_bytes()).splitlines())
    )


def exam_counts() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Read, by model, the counts on 100 exam questions. The arms are the temperatures 0 to 1.6."""
    gold, rows = _gold_and_rows(EXAMS)
    counts = defaultdict(lambda: ([[0] * 17 for _ in gold], [[0] * 17 for _ in gold]))
    for row in rows:
        (number, answer), (n, c) = gold[str(row["question_id"])], counts[row["model"]]
        n[number][arm := round(10 * row["temperature"])] += 1
        c[number][arm] += row["answer"] == answer
    return {model: (np.array(n), np.array(c)) for model, (n, c) in counts.items()}


def aime_counts() -> tuple[np.ndarray, np.ndarray]:
    """Read the counts on 60 AIME questions, by equal strings. The arms are 11 models."""
    gold, rows = _gold_and_rows(AIME_POOLS)
    models = sorted({row["model"] for row in rows})
    n, c = np.zeros((2, len(gold), len(models)), int)
    for row in rows:
        number, answer = gold[row["question_id"]]
        cell = number, models.index(row["model"])
        n[cell], c[cell] = len(row["answers"]), row["answers"].count(answer)
    return n, c
