"""Compare the math task's verdicts with math-verify's, on labelled traces.

Both graders get the whole trace and the gold answer; math-verify runs with its defaults, the gold inside
`$...$`. The two sets in tests/tasks/math/cases/ are model-labelled, and tsbatch was developed against them.
The real outputs are read from the outside data folder, where there is one. `--list` prints every
mistake, and every disagreement on unlabelled Qwen3 answers to MATH-500.
"""

import gzip
import json
import sys

from math_verify import parse, verify

from benchmarks.figures import Figure, show
from tests.outside import FOLDER
from tests.tasks.math import labelled
from tsbatch.tasks import Question
from tsbatch.tasks.math import MathTask
from tsbatch.thinking import without_thinking
from tsbatch.verdicts import Verdict

Case = tuple[str, str, bool, str]
"""The gold answer, the trace, its label and the question."""
GRADED = FOLDER / "data" / "math-graded"


def labelled_sets() -> dict[str, list[Case]]:
    sets = {
        "short traces": [(row["gold"], row["text"], row["correct"], "") for row in labelled.traces()],
        "answer pairs": [
            (gold, f"So the result is $\\boxed{{{answer}}}$.", sign in ("==", "~~"), "")
            for gold, sign, answer in labelled.pairs()
        ],
    }
    if GRADED.exists():
        with gzip.open(GRADED / "outputs.jsonl.gz") as lines:
            sets["real outputs"] = [
                (row["gold"], row["text"], row["publisher_correct"] != bool(row.get("label_wrong")), "")
                for row in map(json.loads, lines)
            ]
    for name in ("qwen2.5-3b", "omni-math-disputed"):
        if (path := FOLDER / "data" / "real-outputs" / f"{name}.jsonl.gz").exists():
            with gzip.open(path) as lines:
                sets[f"outputs of {name}"] = [
                    (row["gold"], row["text"], row["publisher_correct"], row["question"])
                    for row in map(json.loads, lines)
                ]
    return sets


def measure(listing: bool = False) -> list[Figure]:
    task = MathTask()

    def tsbatch(gold: str, text: str, asked: str = "") -> bool:
        answer = task.extract(without_thinking(text))
        return answer is not None and task.grade(Question("q", asked, gold), answer) == Verdict.CORRECT

    def math_verify(gold: str, text: str, asked: str = "") -> bool:
        return verify(parse(f"${gold}$"), parse(text))

    figures = []
    for name, cases in labelled_sets().items():
        right, details = [], []
        for grader in (tsbatch, math_verify):
            mistakes = [
                (gold, text, label)
                for gold, text, label, asked in cases
                if grader(gold, text, asked) != label
            ]
            missed = sum(label for _, _, label in mistakes)
            right.append(len(cases) - len(mistakes))
            details.append(f"{len(mistakes) - missed} false positives, {missed} false negatives")
            for gold, text, label in mistakes if listing else ():
                print(f"{grader.__name__} says {not label}: {gold!r}, {text[-60:]!r}")
        result = f"{right[0]} right, against {right[1]}"
        figures.append(
            Figure(f"math verdicts on {len(cases)} {name}", "math-verify", result, "; against ".join(details))
        )
    if listing and GRADED.exists():
        for row in json.loads((GRADED / "math500-boxed-unlabelled.json").read_text("utf-8")):
            gold, text = row["answer"], row["prediction"] or ""
            if (verdict := tsbatch(gold, text)) != math_verify(gold, text):
                print(f"unlabelled, only tsbatch says {verdict}: {gold!r}, {text[-60:]!r}")
    task.close()
    return figures


if __name__ == "__main__":
    show(measure(listing="--list" in sys.argv))
