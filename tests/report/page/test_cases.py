import random
import shutil

import pytest

from tests import runs
from tests.report.helpers import Page, imported, plain, read_csv, unpacked
from tsbatch.report.page.cases import pack_cases, pack_questions
from tsbatch.report.page.typeset import cut
from tsbatch.report.pair import ReportedPair
from tsbatch.state.run import RunState
from tsbatch.store.files import DamagedFile
from tsbatch.store.hdf5 import opening
from tsbatch.store.pools import read_pool
from tsbatch.store.run import Run
from tsbatch.store.samples.names import SampleFile
from tsbatch.traces.picking import pick_texts


@pytest.mark.parametrize("seed", range(20))
def test_a_cut_keeps_both_ends_and_counts_the_rest(seed):
    rng = random.Random(seed)
    text, length = (
        "".join(rng.choices("ab \n", [30, 30, seed, seed / 4], k=rng.randrange(400))),
        rng.randrange(30, 300),
    )
    head, left_out, tail = cut(text, length)
    assert text.startswith(head) and text.endswith(tail) and len(head) + left_out + len(tail) == len(text)
    assert min(len(text), length // 2 - 3) <= len(head) + len(tail) <= length


@pytest.fixture(scope="module")
def long_traces(tmp_path_factory):
    rng = random.Random(0)
    rows = [
        {
            "question_id": f"q{question}",
            "temperature": temperature,
            "text": rng.randbytes(2500).hex(" ", 4) + f" \\boxed{{{int(sample == 39 and question == 7)}}}",
        }
        for question in range(10)
        for temperature in (0.6, 1.0)
        for sample in range(40)
    ]
    return imported(
        tmp_path_factory.mktemp("long"), [(f"q{i}", f"Q{i}", "1") for i in range(10)], rows, last="vote"
    )


@pytest.mark.parametrize(
    ("budget", "says"), [(2_000_000, ""), (40_000, "left out"), (9000, "cells have some")]
)
def test_the_budget_shortens_then_thins_and_says_so(long_traces, budget, says, monkeypatch):
    monkeypatch.setattr(SampleFile, "check", lambda _: pytest.fail("a whole sample file was read"))
    (pair_state,) = RunState(long_traces).pairs.values()
    cases = pack_cases(ReportedPair(pair_state, {}, {}, []), read_pool(pair_state.pool_path), budget)
    content = unpacked(cases.packed)
    assert len(cases.packed) <= budget and says in cases.note and bool(says) == bool(cases.note)
    assert (len({tuple(row[:2]) for row in content["traces"]}) < 20) == ("cells" in says)
    head, _, tail = next(row[-1] for row in content["traces"] if row[:4] == [7, 0, 39, 1])
    assert plain(head + tail, content["formulas"]).endswith("\\boxed{1}")


def test_of_too_many_questions_the_same_few_have_their_own_texts_and_traces(tmp_path, monkeypatch):
    monkeypatch.setattr("tsbatch.analysis.difficulty.MOST_SHOWN", 4)
    rows = [{"question_id": f"q{q}", "temperature": 1, "sample": q, "text": f"of q{q}"} for q in range(20)]
    run = imported(tmp_path, [(f"q{q}", f"Ask q{q}", "1") for q in range(20)], rows)
    (cases,), (pair_state,) = Page(run).cases, RunState(run).pairs.values()
    ids = [row["question_id"] for row in read_csv(next(run.results.rglob("solvability.csv")))]
    assert [question[0] for question in cases["questions"]] == ids != ["q0", "q1", "q2", "q3"]
    texts = [text[0] for text, _ in unpacked(pack_questions(pair_state, 9999))["questions"]]
    assert texts == [[f"Ask {one}"] for one in ids]
    assert [(row[2], row[-1][0]) for row in cases["traces"]] == [(int(one[1:]), [f"of {one}"]) for one in ids]
    assert "a random 4 of the 20 questions" in Page(run).text


def test_picked_texts_equal_those_of_a_full_read(tmp_path):
    run = runs.start(tmp_path, shard_samples=3)
    runs.sample(run)
    (pair_state,) = RunState(run).pairs.values()
    stored = {key[3:]: text for key, (text, *_) in runs.traces(run).items() if key[2] == "1.2"}
    wanted = random.Random(0).sample(sorted(stored), 15)
    assert dict(pick_texts(pair_state.files["1.2"], [*wanted, (2, 99)])) == {
        key: stored[key] for key in wanted
    }


def test_a_corrupt_text_is_never_shown(long_traces, tmp_path):
    (pair_state,) = RunState(Run.open(shutil.copytree(long_traces.path, tmp_path / "copy"))).pairs.values()
    (source,) = pair_state.files["0.6"]
    with opening(source.path) as file:
        offset = file["text"].id.get_chunk_info(0).byte_offset + 500
    data = bytearray(source.path.read_bytes())
    data[offset] ^= 1
    source.path.write_bytes(data)
    with pytest.raises(DamagedFile, match="corrupt"):
        list(pick_texts([source], [(0, 0)]))
