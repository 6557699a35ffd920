"""Small reported runs of each kind that the page has to lead differently."""

from dataclasses import replace

import numpy as np

from tests import pools, runs
from tests.command_line import tsbatch
from tests.report.helpers import counted_rows, imported
from tsbatch.analysis.tables.rows import aggregate_tables, voting_tables
from tsbatch.analysis.voting.rule import VotingRule
from tsbatch.report.write import write_report
from tsbatch.state.run import RunState
from tsbatch.store.pools import read_pool, write_pool
from tsbatch.verdicts import Judgement


def questions(count):
    return [(f"q{number}", f"Question {number}", "1") for number in range(count)]


def with_pools(run, change):
    """Reports a finished run with each of its pools changed."""
    pair_states, tables = list(RunState(run).pairs.values()), {}
    for pair_state in pair_states:
        pool = change(read_pool(pair_state.pool_path))
        write_pool(pair_state.pool_path, pool)
        for name, rows in (aggregate_tables(pool, None, 0) | voting_tables(pool, VotingRule(), None)).items():
            tables.setdefault(name, []).extend(rows)
    write_report(run, pair_states, tables)
    return run


def uneven_cells(folder):
    """T = 1.5 has two easy questions of twenty, and one cell of T = 0.6 is short."""
    counts = {(f"q{q}", t): 8 if q < 2 else (q + int(10 * t)) % 4 for q in range(20) for t in (0.6, 0.9, 1.2)}
    rows = counted_rows("m", {cell: c for cell, c in counts.items() if cell != ("q7", 0.6)}, 8)
    rows += counted_rows("m", {("q7", 0.6): 1}, 2) + counted_rows("m", {("q0", 1.5): 8, ("q1", 1.5): 8}, 8)
    return imported(folder, questions(20), rows)


def many_models(folder):
    """Eleven models at one temperature. Model m solves its first 3m + 5 of 40 questions 3 times in 4."""
    rows = [
        row
        for m in range(11)
        for row in counted_rows(f"model-{m}", {(f"q{q}", 0.6): 3 * (q < 3 * m + 5) for q in range(40)}, 4)
    ]
    return imported(folder, questions(40), rows)


def checkpoints(folder):
    """Training makes half of the questions certain, and loses the other half."""
    runs.write_questions(folder / "questions.jsonl", [0.5] * 40)
    models = [runs.model(f"step-{step}", step=step) for step in range(0, 400, 50)]
    run = runs.start(folder, models=models, temperatures=[0.6], samples=8)
    runs.finish(run)

    def change(pool):
        progress = int(pool.model.removeprefix("step-")) / 350
        c = np.where(np.arange(40) < 24, round(2 + 6 * progress), np.arange(40) >= 24 + 16 * progress)
        made = pools.from_counts(pool.n, c[:, None], pool.arms, model=pool.model, dataset=pool.dataset)
        return replace(made, entropy=pool.entropy * (1 - 0.7 * progress))

    return with_pools(run, change)


def judged(folder):
    """The judge rejects every correct trace of the rarely solved question."""
    run = runs.start(folder, samples=32, max_tokens=40)
    runs.finish(run)

    def change(pool):
        judgement = np.zeros(pool.verdict.shape, np.int8)
        judgement[3][pool.correct[3]] = Judgement.REJECTED
        return replace(pool, judgement=judgement)

    return with_pools(run, change)


def stopped_early(folder, mode):
    run = runs.start(folder, samples=64, early_exit=mode, max_tokens=40, temperatures=[0.6, 1.2])
    runs.finish(run, "report")
    return run


def partial(folder):
    """One model is whole, one lacks a temperature, and one has nothing, on two data sets."""
    datasets = [{"name": name, "path": "questions.jsonl", "prompt": "{question}"} for name in ("d", "e")]
    models = [runs.model(name) for name in ("whole", "half", "none")]
    run = runs.start(folder, models=models, datasets=datasets, max_tokens=40)
    runs.sample(
        run, only=lambda shard: shard.model == "whole" or (shard.model == "half" and shard.arm != "1.2")
    )
    tsbatch("report", run.path, "--partial")
    return run


def many_questions(folder):
    asked = [(f"q{q}", f"How many is one? This is the riddle of the number{q}x.", "1") for q in range(5000)]
    rows = [
        {
            "question_id": f"q{q}",
            "temperature": t,
            "text": f"Trace of {q} at {t}: \\boxed{{{1 + q % 2 * (t > 1)}}}",
        }
        for q in range(5000)
        for t in (0.6, 1.2)
    ]
    return imported(folder, asked, rows)


KINDS = {
    "uneven cells": uneven_cells,
    "many models": many_models,
    "checkpoints": checkpoints,
    "a judge": judged,
    "voting": lambda folder: stopped_early(folder, "vote"),
    "settled": lambda folder: stopped_early(folder, "settled"),
    "partial": partial,
    "5,000 questions": many_questions,
}
