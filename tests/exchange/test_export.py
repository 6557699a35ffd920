import csv
import shutil
from collections import Counter

import pytest

from tests import runs, scripted
from tests.command_line import tsbatch
from tests.exchange.helpers import analysed, graded, import_files, import_rows, row, stored
from tests.files import read_jsonl, table, write_jsonl
from tsbatch import Sweep
from tsbatch.formats import read_rows
from tsbatch.state.run import RunState
from tsbatch.store.run import Run
from tsbatch.traces.reading import Selection, read_traces
from tsbatch.verdicts import Verdict

SIGNALS = ["score", "logprob", "certainty", "grader_score", "forced"]
HOW_DRAWN = [
    "doubt",
    "graded_by",
    "question_digest",
    "partial",
    "early_exit",
    "planned_samples",
    "wave_rounds",
    "settled_after",
    "left_out",
    "settings",
]
COLUMNS = (
    "model dataset question_id temperature sample prefill text answer correct verdict entropy tokens "
    "finish_reason"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A finished run with two models, two data sets whose ids are the same, a schedule, and tokens."""
    folder = tmp_path_factory.mktemp("export")
    runs.write_questions(folder / "other.jsonl", (0.2, 0.7))
    runs.start(
        folder,
        models=[runs.model("m", store_tokens=True), runs.model("=n", samples=5)],
        datasets=[
            {"name": "d", "path": "questions.jsonl", "prompt": "{question}", "limit": 4},
            {"name": "e", "path": "other.jsonl", "prompt": "{question}", "extract": "last-number"},
        ],
        temperatures=[0.0, 0.6, 1.2, "cooling"],
        arms={"cooling": {"by_position": {0: 1.2, 4: 0.6}}},
    )
    analysed(folder / "run")
    return folder


def exported(folder, out, *options):
    tsbatch("export", folder / "run", out / "out.jsonl", *options)
    return read_jsonl(out / "out.jsonl")


@pytest.fixture(scope="module")
def rows(folder):
    return exported(folder, folder)


def test_every_trace_once_with_the_columns_in_order(folder, rows):
    assert list(rows[0]) == [
        *COLUMNS.split(),
        "entropy_kind",
        "prompt_token_ids",
        "token_ids",
        "token_entropy",
        *SIGNALS,
        *HOW_DRAWN,
    ]
    assert [
        ((r["model"], r["dataset"], r["temperature"], int(r["question_id"][1]), r["sample"]), r["text"])
        for r in rows
    ] == [(identity, trace[0]) for identity, trace in runs.traces(Run.open(folder / "run")).items()]
    for r in rows:
        assert r["entropy_kind"] == "exact"
        if r["dataset"] == "d":
            assert r["correct"] == r["text"].endswith(f"\\boxed{{{int(r['question_id'][1]) + 1}}}")
            assert (r["verdict"] == "no_answer") == (r["answer"] is None) == (r["finish_reason"] == "length")
        if r["model"] == "m":
            assert bytes(r["prompt_token_ids"]).startswith(f"Say {int(r['question_id'][1]) + 1}".encode())
            assert (len(r["token_ids"]), r["token_entropy"]) == (
                r["tokens"],
                scripted.entropy_of(r["token_ids"]),
            )
    assert {r["verdict"] for r in rows} == {"correct", "wrong", "no_answer"}


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.parquet"])
def test_export_then_import_gives_the_same_tables_and_traces(folder, rows, tmp_path, name):
    tsbatch("export", folder / "run", tmp_path / name)
    questions = "--questions", f"d={folder}/questions.jsonl", "--questions", f"e={folder}/other.jsonl"
    tsbatch("import", tmp_path / name, "--run-dir", tmp_path / "run", *questions)
    # The fix of a suspect differs, as an import draws nothing.
    copy, original = (analysed(each / "run") | {"suspects": ""} for each in (tmp_path, folder))
    assert copy == original
    assert exported(tmp_path, tmp_path) == [r | {"prompt_token_ids": None} for r in rows]


def test_prompts_that_do_not_fit_in_memory_are_the_same(folder, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("tsbatch.store.questions._MOST_PROMPTS_IN_MEMORY", 0)
    expected = [row for row in rows if row["question_id"] in ("q1", "q3")]
    assert exported(folder, tmp_path, "--question", "q1", "--question", "q3") == expected


def test_data_sets_of_an_export_are_never_merged(folder, tmp_path):
    tsbatch("export", folder / "run", tmp_path / "out.csv", "--no-text")
    assert "--questions d=FILE" in import_files(tmp_path, tmp_path / "out.csv", status=2)
    import_files(tmp_path, tmp_path / "out.csv", "--dataset", "d")
    original, copy = (analysed(path / "run")["summary"].splitlines() for path in (folder, tmp_path))
    assert copy == [line for line in original if ",e," not in line]


def test_extract_overrules_an_exports_answers(tmp_path):
    rows = [
        row(text="\\boxed{7}, or 1", answer="7", verdict="wrong"),
        row(text="1", answer=None, verdict="no_answer"),
    ]
    import_rows(tmp_path, rows, "--extract", r"(\d)$")
    graded(tmp_path / "run")
    assert stored(tmp_path, "answer") == [("1",), ("1",)]


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ("--model m --dataset e", lambda r: (r["model"], r["dataset"]) == ("m", "e")),
        ("--temperature 0,cooling", lambda r: r["temperature"] in ("0.0", "cooling")),
        ("--question q3 --question q0", lambda r: r["question_id"] in ("q0", "q3")),
        ("--correct", lambda r: r["correct"]),
        ("--verdict wrong --verdict no_answer", lambda r: not r["correct"]),
    ],
)
def test_filters(folder, rows, tmp_path, options, keep):
    expected = [r["text"] for r in rows if keep(r)]
    assert expected
    assert [r["text"] for r in exported(folder, tmp_path, *options.split())] == expected


def test_temperatures_are_numbers_where_there_is_no_schedule(folder, tmp_path):
    first = exported(folder, tmp_path, "--temperature", "0.60", "--no-text")[0]
    assert first["temperature"] == 0.6
    assert list(first) == [
        *COLUMNS.replace(" prefill text", "").split(),
        "entropy_kind",
        *SIGNALS,
        *HOW_DRAWN,
    ]


def test_a_selection_opens_only_the_files_it_needs(folder, tmp_path):
    copy = shutil.copytree(folder / "run", tmp_path / "run")
    for path in copy.glob("samples/*/*/T*/*.h5"):
        if path.parts[-4:-1] != ("m", "d", "T0.6"):
            path.write_bytes(bytes(path.stat().st_size))
    run = Run.open(copy)
    assert len(list(read_traces(run, Selection(["m"], ["d"], [0.6], ["q1"])))) == 8
    assert not list(read_traces(run, Selection(verdicts=[Verdict.TIMEOUT])))
    assert "is corrupt" in tsbatch("export", copy, tmp_path / "out.csv", status=1)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xlsx", [], "cannot tell the format"),
        ("out.csv", ["--model", "mm"], "Did you mean 'm'"),
        ("out.csv", ["--temperature", "0.7"], "no temperature '0.7'"),
        ("out.csv", ["--question", "q9"], "no question 'q9'"),
        ("run/questions/d/questions.jsonl", [], "the run's own files"),
        ("run/results/summary.csv", [], "the run's own files"),
        ("questions.jsonl", [], "holds the run's questions"),
    ],
)
def test_bad_requests(folder, name, options, message):
    assert message in tsbatch("export", folder / "run", folder / name, *options, status=2)


def test_an_unfinished_run_exports_what_there_is_and_can_be_imported(tmp_path):
    run = runs.start(tmp_path, name="launched")
    runs.sample(run, only=lambda shard: shard.arm == "0.6")
    output = tsbatch("export", run.path, tmp_path / "out.csv")
    assert "lacks 45 of 85" in output and "not verified" in output
    rows = list(read_rows(tmp_path / "out.csv"))
    assert len(rows) == 40
    assert {r.get("answer", "correct", "verdict") for r in rows} == {None}
    import_files(tmp_path, tmp_path / "out.csv")
    graded(tmp_path / "run")
    runs.finish(run)
    assert stored(tmp_path, "verdict") == [
        (t.verdict,) for t in read_traces(run, Selection(temperatures=[0.6]))
    ]


def copied(run, folder, name="out.csv", *options):
    """Export a run, and import that into `folder`/run."""
    tsbatch("export", run.path, folder / name, *options)
    import_files(folder, folder / name, "--dataset", "d")
    return analysed(folder / "run")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_the_copy_of_a_settled_run_has_its_pass_at_k(tmp_path, name):
    keys = {"early_exit": "settled", "samples": 16, "wave_rounds": 2, "settled_after": 2}
    original = analysed(runs.start(tmp_path, name="launched", **keys).path)
    copy = copied(Run.open(tmp_path / "launched"), tmp_path, name)
    assert len({line["n"] for line in table(tmp_path / "run", "questions")}) > 2
    assert max(int(line["k"]) for line in table(tmp_path / "run", "pass_at_k")) >= 16
    assert (copy["pass_at_k"], copy["summary"]) == (original["pass_at_k"], original["summary"])
    assert exported(tmp_path, tmp_path)[-1]["settled_after"] == 2
    refusal = import_rows(tmp_path, [row(model="m")], "--dataset", "d", status=2)
    assert "cannot be pooled" in refusal


def test_the_copy_of_a_settled_run_is_partial_where_other_verdicts_unsettle_a_cell(tmp_path):
    keys = {"early_exit": "settled", "samples": 16, "wave_rounds": 2, "settled_after": 2}
    run = runs.finish(runs.start(tmp_path, name="launched", **keys)).run
    questions = read_jsonl(tmp_path / "questions.jsonl")
    write_jsonl(tmp_path / "questions.jsonl", [questions[0] | {"answer": "9"}, *questions[1:]])
    copied(run, tmp_path)
    assert {line["partial"] for line in table(tmp_path / "run", "summary")} == {"True"}
    refusal = tsbatch("aggregate", tmp_path / "run", "--set", "analysis.max_tokens=6", status=2)
    assert "analysis.max_tokens cannot be used with early_exit" in refusal


def test_the_copy_of_a_run_that_voted_withholds_what_the_original_does(tmp_path):
    original = analysed(runs.start(tmp_path, name="launched", early_exit="vote", samples=16).path)
    copy = copied(Run.open(tmp_path / "launched"), tmp_path)
    assert {line["early_exit"] for line in table(tmp_path / "run", "summary")} == {"vote"}
    refusal = tsbatch("aggregate", tmp_path / "run", "--set", "analysis.temperatures=[0.6]", status=2)
    assert "every arm took part in stopping" in refusal
    assert copy["pass_at_k"] == original["pass_at_k"]


def test_a_copy_is_partial_until_the_finished_run_is_imported(tmp_path):
    run = runs.start(tmp_path, name="launched")
    runs.sample(run, only=lambda shard: shard.arm == "0.6")
    copied(run, tmp_path)
    assert {line["partial"] for line in table(tmp_path / "run", "summary")} == {"True"}
    original = analysed(run.path)
    assert copied(run, tmp_path, "later.csv")["summary"] == original["summary"]


def test_a_chat_holds_the_prompt_and_the_trace_and_imports_again(folder, tmp_path):
    rows = exported(folder, tmp_path, "--dataset", "d", "--correct")
    for name in ("chat.jsonl", "chat.parquet", "chat.csv"):
        tsbatch("export", folder / "run", tmp_path / name, "--format", "chat", "--dataset", "d", "--correct")
        chats = list(read_rows(tmp_path / name))
        assert [chat.structured("messages")[1] for chat in chats] == [
            {"role": "assistant", "content": r["text"]} for r in rows
        ]
        assert chats[0].structured("messages")[0] == {"role": "user", "content": "Say 1 p=1"}
    import_files(tmp_path, tmp_path / "chat.jsonl")
    assert sorted(stored(tmp_path, "text")) == sorted((r["text"],) for r in rows)


def test_training_data_without_truncated_traces_or_duplicates_and_evenly_capped(tmp_path):
    rows = [
        row(text=f"{t} {n}", temperature=t) for t, count in ((0.2, 1), (0.6, 9), (1, 9)) for n in range(count)
    ]
    rows += [row(text="0.2 0 ", temperature=1), row(text="cut", finish_reason="length"), row(1, "0.2 0")]
    import_rows(tmp_path, rows)

    def texts(**options):
        with pytest.warns(UserWarning):
            Sweep(tmp_path / "run").export(tmp_path / "o.jsonl", format="chat", **options)
        return [r["messages"][-1]["content"] for r in read_jsonl(tmp_path / "o.jsonl")]

    assert len(texts()) == 22
    assert Counter(texts()) - Counter(texts(truncated=False, duplicates=False)) == {"cut": 1, "0.2 0 ": 1}
    assert texts(max_per_question=5) == ["0.2 0", "0.6 0", "0.6 1", "0.2 0", "1 0", "1 1"]
    options = "--no-truncated", "--no-duplicates", "--max-per-question", "1"
    assert [r["question_id"] for r in exported(tmp_path, tmp_path, *options)] == ["q0", "q1"]


@pytest.mark.parametrize("url", ["s3://bucket/out.jsonl", "hf://datasets/me/out.parquet"])
def test_a_url_is_refused_and_makes_no_folder(folder, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    assert f"{url} is a URL" in tsbatch("export", folder / "run", url, status=2)
    assert not list(tmp_path.iterdir())


def test_samples_beyond_a_shrunk_config_are_left_out(tmp_path):
    runs.finish(runs.start(tmp_path))
    assert not RunState(runs.start(tmp_path, samples=3)).gaps()
    assert {r["sample"] for r in exported(tmp_path, tmp_path)} == {0, 1, 2}


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.tsv.gz", "out.parquet"])
def test_awkward_text_survives(tmp_path, name):
    texts = [
        "=cmd()",
        "'@x",
        "",
        " a\r\nb\rc\n",
        "\x00\x1b[0m",
        "é\u2028😀",
        '"[1, 2]";',
        "['a']",
        "NA",
        "-1",
    ]
    import_rows(tmp_path, [row(text=text) for text in texts])
    tsbatch("export", tmp_path / "run", tmp_path / name)
    shutil.rmtree(tmp_path / "run")
    import_files(tmp_path, tmp_path / name)
    assert [text or "" for (text,) in stored(tmp_path, "text")] == texts


def test_no_csv_cell_is_a_formula(folder, tmp_path):
    tsbatch("export", folder / "run", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert {line["model"] for line in csv.DictReader(file)} == {"m", "'=n"}
