"""`export --format questions` gives the user's own rows back, with pass rates that are right, or refuses."""

import datetime
import json
import shutil
from collections import Counter
from fractions import Fraction

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import graded, import_files, import_rows, row
from tests.files import read_jsonl, table, write_jsonl
from tsbatch import Sweep
from tsbatch.formats import read_rows
from tsbatch.stages.results import join_tables
from tsbatch.traces.reading import read_traces

NEW = ["pass_rate", "samples", "correct"]


def verl_table(indices=range(5)):
    rows = [
        {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": f"Say {n + 1} p={runs.CHANCES[n]} in \\boxed{{}}"}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(n + 1)},
            "extra_info": {"index": 10 * n, "seen": datetime.date(2025, 1, n + 1), "tools": None},
            "images": [{"bytes": b"\xff\x00", "path": None}],
        }
        for n in indices
    ]
    weights = pa.array([0.1] * len(rows), pa.float32())
    return (
        pa.Table.from_pylist(rows).append_column("Weight (new)", weights).replace_schema_metadata({"a": "b"})
    )


def answers(question, right, of=4):
    return [f"\\boxed{{{question + 1 if n < right else 0}}}" for n in range(of)]


def import_counts(folder, rights, *options):
    """Import four traces for each question, of which so many are right."""
    rows = [row(question, text) for question, right in rights.items() for text in answers(question, right)]
    import_rows(folder, rows, *options)
    graded(folder / "run")


def export(folder, name="out.jsonl", *options, status=0):
    return tsbatch("export", folder / "run", folder / name, "--format", "questions", *options, status=status)


def test_verls_parquet_comes_back_with_its_schema_after_the_file_is_gone(tmp_path):
    pq.write_table(verl_table(), tmp_path / "verl.parquet")
    given = pq.read_table(tmp_path / "verl.parquet")
    run = runs.start(
        tmp_path, datasets=[{"path": "verl.parquet", "exclude": ["10"]}], temperatures=[0.6, 1.2]
    )
    (tmp_path / "verl.parquet").unlink()
    runs.finish(run, "verify")
    for options, arms in ([], {"0.6", "1.2"}), (["--temperature", "1.2"], {"1.2"}):
        said = export(tmp_path, "out.parquet", *options)
        assert ("T = 0.6, 1.2" in said) == (len(arms) == 2) and "Wrote 4 questions" in said
        back = pq.read_table(tmp_path / "out.parquet")
        assert back.drop_columns(NEW).equals(given.take([0, 2, 3, 4]), check_metadata=True)
        right = Counter(
            trace.question_id for trace in read_traces(run) if trace.correct and trace.arm in arms
        )
        n = 8 * len(arms)
        expected = [(right[each] / n, n, right[each]) for each in ("0", "20", "30", "40")]
        assert list(zip(*back.select(NEW).to_pydict().values(), strict=True)) == expected
    export(tmp_path)
    first = read_jsonl(tmp_path / "out.jsonl")[0]
    assert (first["Weight (new)"], first["extra_info"]["seen"]) == (0.1, "2025-01-01")


def test_verls_responses_give_its_rows_without_them(tmp_path):
    for name, part in (("a", [0, 1]), ("b", [2])):
        responses = pa.array([answers(question, question + 1) for question in part])
        pq.write_table(verl_table(part).append_column("responses", responses), tmp_path / f"{name}.parquet")
        tsbatch("import", tmp_path / f"{name}.parquet", "--run-dir", tmp_path / "run", "--temperature", "1")
    assert "tsbatch verify" in export(tmp_path, status=2)
    graded(tmp_path / "run")
    export(tmp_path, "out.parquet")
    back = pq.read_table(tmp_path / "out.parquet")
    assert back.drop_columns(NEW).equals(verl_table(range(3))) and back["correct"].to_pylist() == [1, 2, 3]


def test_a_question_that_comes_twice_has_each_of_its_rows(tmp_path):
    own = [{"id": name, "question": "What is 1?", "gold": "1", "from": name * 2} for name in "ab"]
    rows = [each | {"text": text, "t": 1} for right, each in enumerate(own) for text in answers(0, right)]
    tsbatch("import", write_jsonl(tmp_path / "s.jsonl", rows), "--run-dir", tmp_path / "run")
    graded(tmp_path / "run")
    export(tmp_path)
    assert read_jsonl(tmp_path / "out.jsonl") == [
        each | {"pass_rate": right / 4, "samples": 4, "correct": right} for right, each in enumerate(own)
    ]


def test_an_arrow_file_with_the_views_that_polars_writes(tmp_path):
    own = [each | {"tags": [{"a": "b"}]} for each in read_jsonl(runs.write_questions(tmp_path / "q.jsonl"))]
    text = pa.string_view()
    schema = pa.schema(
        {"id": text, "question": text, "answer": text, "tags": pa.large_list(pa.struct({"a": text}))}
    )
    with pa.ipc.new_file(tmp_path / "questions.jsonl", schema) as writer:
        writer.write_table(pa.Table.from_pylist(own, schema))
    import_counts(tmp_path, {1: 2, 3: 2})
    export(tmp_path, "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").drop_columns(NEW).to_pylist() == own[1::2]


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """Question i has i right traces of four."""
    folder = tmp_path_factory.mktemp("counted")
    import_counts(folder, {question: question for question in (3, 0, 4, 1, 2)})
    return folder


@pytest.mark.parametrize(
    ("bounds", "kept"),
    [("0.25:0.75", [1, 2, 3]), ("1/4:50%", [1, 2]), (":0", [0]), ("1:", [4]), ("0.26:0.49", [])],
)
def test_the_bounds_are_inclusive(counted, bounds, kept):
    below = kept[0] if kept else 2
    said = export(counted, "out.jsonl", "--pass-rate", bounds)
    assert f"Left out {below} below the range, and {5 - len(kept) - below} above" in said
    own = read_jsonl(counted / "questions.jsonl")
    assert read_jsonl(counted / "out.jsonl") == [
        own[n] | {"pass_rate": n / 4, "samples": 4, "correct": n} for n in kept
    ]
    assert Sweep(counted / "run").export(counted / "o.parquet", format="questions", pass_rate=bounds) == len(
        kept
    )
    assert pq.read_table(counted / "o.parquet").column_names == ["id", "question", "answer", *NEW]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *(
            (["--pass-rate", bounds], "LOW:HIGH")
            for bounds in ("0.5", "0.9:0.1", "10:90", "nan:1", "1/0:1", "")
        ),
        (["--correct"], "counts every trace"),
        (["--max-per-question", "2"], "counts every trace"),
        (["--format", "rows", "--pass-rate", "0:1"], "Add --format questions"),
    ],
)
def test_options_that_make_no_sense_are_refused(counted, options, said):
    assert said in export(counted, "refused.jsonl", *options, status=2)
    assert not (counted / "refused.jsonl").exists()


def test_rows_keep_their_names_and_no_column_of_theirs_is_lost(tmp_path):
    own = [
        {"ID": "q0", "Question": "One?", "Answer": 1, "correct": "yes", "Tags": {"a": [1]}, "none": {}},
        {"ID": "q1", "Question": "=Two?", "Answer": "2"},
    ]
    write_jsonl(tmp_path / "questions.jsonl", own)
    import_counts(tmp_path, {0: 1, 1: 2})
    assert "'correct' is now called 'correct_original'" in export(tmp_path)
    first, second = read_jsonl(tmp_path / "out.jsonl")
    assert second == own[1] | {"pass_rate": 0.5, "samples": 4, "correct": 2}
    assert (first["correct_original"], first["correct"], first["Tags"]) == ("yes", 1, {"a": [1]})
    assert "'Answer' has no one type" in export(tmp_path, "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["Tags"].to_pylist() == [{"a": [1]}, None]
    export(tmp_path, "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "ID,Question,Answer,correct_original,Tags,none,pass_rate,samples,correct",
        'q0,One?,1,yes,"{""a"":[1]}",{},0.25,4,1',
        "q1,'=Two?,2,,,,0.5,4,2",
    ]
    # The export is filtered again, as in a later round of training.
    (again := tmp_path / "again").mkdir()
    shutil.copy(tmp_path / "out.csv", again / "questions.jsonl")
    import_counts(again, {1: 4})
    assert "now have this run's values" in export(again, "out.csv")
    assert (again / "out.csv").read_text().splitlines()[1:] == ["q1,'=Two?,2,,,,1.0,4,4"]


def test_each_question_has_the_row_of_the_last_file_that_held_it(tmp_path):
    import_counts(tmp_path, {0: 4, 1: 4}, "--model", "a")
    (tmp_path / "questions.jsonl").write_text(
        "id;question;answer;Note\nq2;Three?;3;\nq1;Say 2 p=0.9;0;mended\n"
    )
    import_counts(tmp_path, {2: 1}, "--model", "b")
    assert "--model (one of a, b)" in export(tmp_path, status=2)
    assert "1 question without traces" in export(tmp_path, "out.jsonl", "--model", "a")
    found = {each["id"]: (each.get("Note"), each["pass_rate"]) for each in read_jsonl(tmp_path / "out.jsonl")}
    assert found == {"q0": (None, 1), "q1": ("mended", 0), "q2": (None, None)}
    export(
        tmp_path, "out.jsonl", "--model", "a", "--pass-rate", "0:1", "--question", "q1", "--question", "q2"
    )
    assert [each["id"] for each in read_jsonl(tmp_path / "out.jsonl")] == ["q1"]


def test_a_settled_run_has_corrected_rates_and_biased_or_unfinished_ones_have_none(tmp_path):
    keys = {"temperatures": [0.6], "samples": 16, "max_tokens": 12, "wave_rounds": 2, "settled_after": 2}
    run = runs.start(tmp_path, early_exit="settled", **keys)
    assert "no pass rates yet" in export(tmp_path, status=2)
    join_tables(runs.finish(run))
    assert "pass_rate is corrected" in export(tmp_path)
    found = read_jsonl(tmp_path / "out.jsonl")
    expected = [float(each["pass_at_1"]) for each in table(run.path, "questions")]
    assert [each["pass_rate"] for each in found] == pytest.approx(expected)
    assert any(Fraction(each["correct"], each["samples"]) > each["pass_rate"] + 0.01 for each in found)

    tsbatch("export", run.path, tmp_path / "all.jsonl")
    traces = read_jsonl(tmp_path / "all.jsonl")
    for name, change, said in [
        ("same", {}, None),
        ("partial", {"partial": True}, "is unfinished"),
        ("selected", {"left_out": "truncated"}, "some of its traces were left out"),
        ("vote", {"early_exit": "vote"}, "sampling stopped early"),
    ]:
        (copy := tmp_path / name).mkdir()
        import_files(copy, write_jsonl(copy / "s.jsonl", (trace | change for trace in traces)))
        graded(copy / "run")
        assert (said or "Wrote 5") in export(copy, status=2 if said else 0)
    assert read_jsonl(tmp_path / "same" / "out.jsonl") == found


def test_a_run_without_its_rows_gives_plain_ones_and_a_launch_brings_them_back(tmp_path):
    runs.finish(run := runs.start(tmp_path, temperatures=[0.6]), "verify")
    own = [each | {"level": 3} for each in read_jsonl(tmp_path / "questions.jsonl")]
    (path,) = run.path.glob("questions/*/rows.arrow")
    path.write_bytes(path.read_bytes()[:-9])
    assert "rows.arrow is damaged or gone" in export(tmp_path, status=2)
    manifest = run.path / "run.yaml"
    manifest.write_text(
        "".join(line for line in manifest.read_text().splitlines(True) if "rows.arrow" not in line)
    )
    assert "lacks the original rows of 5 questions" in export(tmp_path, "plain.csv")
    assert [each.get("question") for each in read_rows(tmp_path / "plain.csv")] == [
        q["question"] for q in own
    ]
    write_jsonl(tmp_path / "questions.jsonl", own[::-1])
    runs.start(tmp_path, temperatures=[0.6])
    export(tmp_path)
    back = read_jsonl(tmp_path / "out.jsonl")
    assert json.dumps([dict(list(each.items())[:-3]) for each in back]) == json.dumps(own[::-1])
    assert (back[0]["correct"], back[-1]["samples"]) == (0, 8)
