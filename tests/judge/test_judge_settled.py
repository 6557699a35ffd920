"""The judge on a run with `early_exit: settled`."""

import zlib

import pytest

from tests.command_line import tsbatch
from tests.files import table
from tests.judge.judge_server import JudgeServer, completion
from tests.runs import finish, rows_on_disk, start, traces, write_questions
from tsbatch.chain import CHAIN
from tsbatch.runners.jobs import Goal
from tsbatch.runners.local import run_locally
from tsbatch.store.run import Run

SWEEP = {"temperatures": [0.6, 1.2], "samples": 64, "max_tokens": 20, "wave_rounds": 4, "settled_after": 2}
FIGURES = ("base", "pass_all", "base_judged", "pass_all_judged", "unjudged")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789abcdefghij")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("tsbatch.stages.execute.report", lambda *_: None)
    with JudgeServer() as server:
        server.answer = lambda prompt: completion(
            "[INCORRECT]" if zlib.crc32(prompt.encode()) % 4 else "[CORRECT]"
        )
        yield server
        server.shutdown()


@pytest.mark.parametrize("scope", ["pool", "question"])
def test_rare_cells_are_filled_and_judged_as_in_the_full_run(tmp_path, server, scope):
    write_questions(tmp_path / "questions.jsonl", [1, 0.9, 0.06, 0.05, 0.04, 0])
    judge = {"base_url": server.url, "max_rate": 0.125, "scope": scope}
    full = finish(start(tmp_path, "full", judge=judge, **SWEEP)).run
    tsbatch("judge", full.path)
    asked_of_full, server.bodies = sorted(server.prompts), []

    settled = finish(start(tmp_path, early_exit="settled", **SWEEP)).run
    before = rows_on_disk(settled)
    options = [f"--set=judge.{key}={value}" for key, value in judge.items()]
    refusal = tsbatch("judge", settled.path, *options, status=1)
    assert not server.bodies
    assert not run_locally(Run.open(settled.path), Goal(CHAIN[:-2]))
    assert f"{rows_on_disk(settled) - before} more traces" in refusal
    assert before < rows_on_disk(settled) < rows_on_disk(full)
    tsbatch("judge", settled.path)
    assert sorted(server.prompts) == asked_of_full
    (ours,), (theirs,) = table(settled.path, "summary"), table(full.path, "summary")
    assert [ours[name] for name in FIGURES] == [theirs[name] for name in FIGURES]
    assert ours["base_judged"] != ours["base"]
    last = {row["temperature"]: row for row in table(settled.path, "pass_at_k")}["0.6"]
    assert (last["k"], float(last["pass_at_k_judged"])) == ("64", pytest.approx(float(ours["base_judged"])))
    assert traces(settled).items() <= traces(full).items()


def test_the_copy_of_a_settled_run_is_judged_only_where_its_rare_cells_are_whole(tmp_path, server):
    questions = write_questions(tmp_path / "questions.jsonl", [1, 0.06, 0.05, 0.04, 0])
    judge = {"base_url": server.url, "max_rate": 0.125}
    options = [f"--set=judge.{key}={value}" for key, value in judge.items()]

    def copy(**keys):
        run = finish(start(tmp_path, early_exit="settled", **SWEEP, **keys)).run
        tsbatch("export", run.path, tmp_path / "out.jsonl")
        tsbatch("import", tmp_path / "out.jsonl", "--run-dir", tmp_path / "copy", "--questions", questions)
        return tmp_path / "copy"

    assert "have the original run draw them" in " ".join(tsbatch("judge", copy(), *options, status=1).split())
    (row,) = table(tmp_path / "copy", "summary")
    assert int(row["unjudged"]) > 0 and not server.bodies
    assert {row["pass_at_k_judged"] for row in table(tmp_path / "copy", "pass_at_k")} == {""}

    tsbatch("judge", copy(judge=judge))
    tsbatch("judge", tmp_path / "run")
    assert table(tmp_path / "copy", "pass_at_k") == table(tmp_path / "run", "pass_at_k")
    assert table(tmp_path / "copy", "summary")[0]["unjudged"] == "0"
