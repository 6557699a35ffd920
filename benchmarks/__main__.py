"""Run the speed benchmarks and print a Markdown table: python -m benchmarks [NAME ...]."""

import importlib
import sys

from benchmarks.figures import show

SPEED = (
    "vllm_engine",
    "vllm_host",
    "torch_engine",
    "torch_host",
    "guesses",
    "math_grading",
    "code_grading",
    "scorers",
    "evaluate",
    "paper_size",
    "scaling",
    "many_questions",
    "disk",
)
"""The default. Accuracy, statistics, forecasts and faults are slower, and run by name."""

if __name__ == "__main__":
    print("| work | beside | result | measured |\n|---|---|---|---|")
    for name in sys.argv[1:] or SPEED:
        show(importlib.import_module(f"benchmarks.{name}").measure())
