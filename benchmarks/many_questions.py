"""Measure the commands of a run with many questions, as when prompts are filtered for RL.

python -m benchmarks.many_questions [QUESTIONS [SAMPLES [COMMIT]]]

The questions are a Parquet file in verl's layout, and the traces a JSONL file with 600 bytes a row. The
baseline is the package at an earlier commit, which git unpacks, on the same files. Give `none` for no
baseline. Each command runs once, in a new process: its CPU time includes its start-up.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.figures import Figure, show
from benchmarks.processes import Usage, measured

ROOT = Path(__file__).parent.parent


def write_inputs(folder: Path, questions: int, samples: int) -> None:
    """Write questions.parquet and traces.jsonl. Many of the questions are never or always solved."""
    rng = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfw"))
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(2, 9, 3000)]
    prose = " ".join(rng.choice(words, 1 << 18, p=(weights := 1 / np.arange(1, 3001)) / weights.sum()))

    def text(length: int) -> str:
        start = int(rng.integers(len(prose) // 2))
        return prose[start : start + length]

    golds, rates = rng.integers(1000, size=questions).tolist(), rng.beta(0.4, 0.5, questions)
    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": f"Sum {number}: {text(200)}? Answer in \\boxed{{}}."}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(gold)},
            "extra_info": {"split": "train", "index": number},
        }
        for number, gold in enumerate(golds)
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "questions.parquet")
    with (folder / "traces.jsonl").open("w") as file:
        for number, gold in enumerate(golds):
            for sample, draw in enumerate(rng.random(samples).tolist()):
                answer = gold if draw < rates[number] else gold + 1 + int(draw * 1000) % 5
                length = 200 + int(draw * 7919) % 560
                trace = {"question_id": number, "temperature": 1.0, "sample": sample}
                trace |= {"text": f"{text(length)}\nSo it is \\boxed{{{answer}}}.", "tokens": length // 4}
                file.write(json.dumps(trace | {"entropy": round(draw, 4), "finish_reason": "stop"}) + "\n")


def _usages(package: Path, folder: Path, run: Path) -> dict[str, Usage]:
    """Run the commands with the package that lies in a folder."""
    tsbatch = ["env", "-C", package, sys.executable, "-m", "tsbatch"]
    traces, questions = folder / "traces.jsonl", folder / "questions.parquet"
    commands = {
        "import": ["import", traces, "--run-dir", run, "--questions", questions],
        "verify and aggregate": ["aggregate", run],
        "report": ["report", run],
        "export": ["export", run, folder / "out.jsonl"],
        "export to Parquet": ["export", run, folder / "out.parquet"],
    }
    if package == ROOT:
        commands["export of questions"] = ["export", run, folder / "kept.parquet", "--format", "questions"]
    return {name: measured([*tsbatch, *command]) for name, command in commands.items()}


def measure(questions: int = 20_000, samples: int = 8, commit: str = "f2a2aec") -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, before = Path(scratch), {}
        write_inputs(folder, questions, samples)
        if commit != "none":
            archive = subprocess.check_output(["git", "archive", commit, "tsbatch"], cwd=ROOT)
            subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
            before = _usages(folder, folder, folder / "before")
        now = _usages(ROOT, folder, folder / "now")
    return [
        Figure(
            f"{name}, {questions:,} questions x {samples}",
            f"commit {commit}" if name in before else "",
            f"{before[name].cpu_seconds / usage.cpu_seconds:.1f}x as fast" if name in before else "",
            " against ".join(
                f"{each.cpu_seconds:.1f} s, {each.megabytes:,.0f} MB"
                for each in (usage, before.get(name))
                if each
            ),
        )
        for name, usage in now.items()
    ]


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:3]), *sys.argv[3:]))
