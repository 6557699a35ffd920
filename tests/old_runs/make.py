"""Write this version's runs beside this file, once for each format: python -m tests.old_runs.make

They are then never changed: test_old_runs.py holds every later version to them.
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.command_line import tsbatch
from tests.runs import sample, start, write_questions
from tests.stages.test_generate import EVERY_STEP, Killed, after_steps, kill
from tests.stages.test_settled import after_traces
from tsbatch.store.files import FORMAT

SWEEP = {"samples": 6, "shard_samples": 4, "store_tokens": True, "voting": {"min_rounds": 2}}
SETTLED = {
    "early_exit": "settled",
    "samples": 12,
    "wave_rounds": 2,
    "settled_after": 2,
    "temperatures": [0.6, 1.2],
}
NAMED_ARM = {
    "early_exit": "vote",
    "wave_rounds": 1,
    "temperatures": ["cool"],
    "arms": {"cool": {"by_position": {0: 1.2, 4: 0.6}}},
}


def make_settled(folder):
    sample(start(folder, "settled", **SETTLED))
    tsbatch("vote", folder / "settled")
    tsbatch("export", folder / "settled", folder / "settled.jsonl")
    with suppress(Killed):
        run = start(folder, "settling", part_seconds=EVERY_STEP, **SETTLED)
        sample(run, after_traces(16, kill), only=lambda shard: shard.arm == "0.6")


def make_copy_of_settled(folder):
    questions = "--questions", folder / "questions.jsonl"
    tsbatch("import", folder / "settled.jsonl", "--run-dir", folder / "settled-copy", *questions)
    tsbatch("vote", folder / "settled-copy")


def make_with_a_named_arm(folder):
    sample(start(folder, "named-arm", **NAMED_ARM))
    tsbatch("vote", folder / "named-arm")


def make(folder):
    write_questions(folder / "questions.jsonl", [1, 0.5, 0])
    sample(start(folder, "launched", **SWEEP))
    tsbatch("vote", folder / "launched")
    tsbatch("export", folder / "launched", folder / "traces.jsonl")
    questions = "--questions", folder / "questions.jsonl", "--task", "math"
    tsbatch("import", folder / "traces.jsonl", "--run-dir", folder / "imported", *questions)
    tsbatch("vote", folder / "imported")
    with suppress(Killed):
        run = start(folder, "interrupted", part_seconds=EVERY_STEP, **SWEEP)
        sample(run, after_steps(8, kill), only=lambda shard: shard.arm == "0.6")
    make_settled(folder)
    make_copy_of_settled(folder)
    make_with_a_named_arm(folder)
    for path in (*folder.rglob("*.yaml"), *folder.rglob("*.json")):
        path.write_text(path.read_text().replace(f"{folder}/", ""))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
        shutil.copytree(scratch, Path(__file__).parent / f"format-{FORMAT}")
