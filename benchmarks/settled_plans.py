"""This benchmark checks the plans for `early_exit: settled`: the pilot's forecast, and the tasks and files.

The forecast: each AIME pool is cut to 64 traces a question, its first 6 serve as the pilot, and the forecast
share of tokens is set beside the rule's replay on all 64. Answers are compared as text.

Tasks and files: the shards of one of the paper's models are cut as a launch cuts them, and each question
gets the rates of a random question of the Qwen3 counts. Nothing is sampled.

    python -m benchmarks.settled_plans
"""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.estimates import RULE, SAMPLES, drawn
from benchmarks.figures import Figure, show
from benchmarks.real_counts import AIME_POOLS, qwen3_counts
from benchmarks.statistics import TEMPERATURES
from tsbatch.forecast.settling import PilotCells, drawn_shares
from tsbatch.region import Block, Region, members, span_mask
from tsbatch.state.shards import ShardCutter, traces_per_shard

POOL, PILOT = 64, 6
PAPER_QUESTIONS = {"aime25": 30, "aime24": 30, "math500-l5": 134, "livecodebench-v6": 175, "hi-tom": 200}


def aime_pools() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each model's verdicts and lengths, as [question, sample]."""
    questions = map(json.loads, (AIME_POOLS / "questions.jsonl").read_text().splitlines())
    gold, by_model = {row["id"]: str(row["answer"]) for row in questions}, defaultdict(list)
    with gzip.open(AIME_POOLS / "answers.jsonl.gz", "rt") as file:
        for row in map(json.loads, file):
            correct = [str(answer) == gold[row["question_id"]] for answer in row["answers"][:POOL]]
            by_model[row["model"]].append((correct, row["tokens"][:POOL]))
    for cells in by_model.values():
        correct, tokens = zip(*cells, strict=True)
        yield np.array(correct), np.array(tokens)


def forecast_error() -> Figure:
    errors, is_inside = [], []
    for correct, tokens in aime_pools():
        real = tokens[np.arange(POOL) < RULE.needed(correct, POOL, POOL)[:, None]].sum() / tokens.sum()
        questions = np.arange(len(correct))
        counts = np.full(len(correct), PILOT), correct[:, :PILOT].sum(axis=1)
        (share,) = drawn_shares(RULE, [PilotCells(questions, *counts, tokens[:, :PILOT].mean(axis=1), POOL)])
        errors.append(100 * (share.tokens.value - real))
        is_inside.append(share.tokens.low <= real <= share.tokens.high)
    return Figure(
        "forecast of the share of tokens that settled draws, AIME pools",
        "the rule's replay",
        f"off by {min(errors):+.1f} to {max(errors):+.1f} points",
        f"the range holds the truth for {sum(is_inside)} of {len(is_inside)} models",
    )


def tasks_and_files() -> Figure:
    rng, (n, c) = np.random.default_rng(0), qwen3_counts(TEMPERATURES)
    masks = {name: span_mask(0, count) for name, count in PAPER_QUESTIONS.items()}
    stops = {
        name: drawn((c / n)[rng.integers(len(n), size=count)], RULE, rng).n
        for name, count in PAPER_QUESTIONS.items()
    }
    cutter = ShardCutter("m", masks, traces_per_shard(4 * 3600, 8192 / 2))
    wanted = {name: Region((Block(0, SAMPLES, mask),)) for name, mask in masks.items()}
    full = [shard for arm in range(n.shape[1]) for shard in cutter.shards(str(arm), wanted)]
    settled = [shard for arm in range(n.shape[1]) for shard in cutter.shards_in_waves({str(arm): SAMPLES})]
    files = sum(
        len(set(stops[name][members(region.questions), int(shard.arm)]))
        for shard in settled
        for name, region in shard.regions.items()
    )
    full_files = sum(len(shard.regions) for shard in full)
    return Figure(
        "tasks and sample files of a settled run, one of the paper's models",
        f"the full run: {len(full):,} tasks, {full_files:,} files",
        f"{len(settled) / len(full):.2f}x the tasks, {files / full_files:.2f}x the files",
        f"{len(settled):,} tasks, {files:,} files",
    )


def measure() -> list[Figure]:
    return [forecast_error(), tasks_and_files()]


if __name__ == "__main__":
    show(measure())
