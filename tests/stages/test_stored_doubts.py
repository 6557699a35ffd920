"""A doubt belongs to one trace, and stays with it through an export and the loss of its text."""

import shutil

from tests.command_line import tsbatch
from tests.exchange.helpers import graded, import_files, import_rows, row, stored

TEXTS = [r"So \boxed{1}.", r"It is not \boxed{1}.", r"First \boxed{2}, then \boxed{1}.", "No idea"]
FOUND = [(True, None), (True, "denial"), (True, "several answers"), (False, None)]


def test_traces_with_one_answer_have_their_own_doubts_wherever_they_go(tmp_path):
    import_rows(tmp_path, [row(text=text) for text in TEXTS])
    graded(tmp_path / "run")
    assert stored(tmp_path, "correct", "doubt") == FOUND

    tsbatch("export", tmp_path / "run", tmp_path / "out.jsonl.zst")
    (copy := tmp_path / "copy").mkdir()
    import_files(copy, tmp_path / "out.jsonl.zst")
    graded(copy / "run")
    assert stored(copy, "correct", "doubt") == FOUND

    shutil.rmtree(tmp_path / "run" / "samples")
    tsbatch("verify", tmp_path / "run", "--force")
    assert stored(tmp_path, "correct", "doubt") == FOUND
