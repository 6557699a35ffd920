"""What an import does to a run."""

import gzip
import json
import random
import tracemalloc
from collections import Counter

import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.exchange.helpers import analysed, graded, import_files, import_rows, row, stored
from tests.files import snapshot, table, write_jsonl
from tests.outside import outside
from tsbatch.exchange.importing import importer, merge
from tsbatch.formats import write_rows
from tsbatch.state.run import RunState
from tsbatch.store.run import Run


def sample_files(folder):
    return sorted((folder / "run" / "samples").rglob("*.h5*"))


def gaps(folder):
    return RunState(Run.open(folder / "run")).gaps()


def texts(prefix, count=3):
    return [row(question, f"{prefix}{question}.{i}") for i in range(count) for question in (0, 1)]


@pytest.mark.parametrize("file_traces", [7, 50_000])
def test_shuffled_rows_are_all_kept_and_counted(tmp_path, monkeypatch, file_traces):
    monkeypatch.setattr(merge, "FILE_TRACES", file_traces)
    rng = random.Random(0)
    rows = [
        row(question, f"\\boxed{{{rng.randint(1, 4)}}}", model=model, temperature=temperature, sample=sample)
        for model in "ab"
        for temperature in (0.0, 0.9)
        for question in (0, 2, 3)
        for sample in range(rng.randint(1, 20))
    ]
    rng.shuffle(rows)
    import_rows(tmp_path, rows)
    analysed(tmp_path / "run")
    fields = "model", "question_id", "temperature", "sample", "text"
    assert sorted(stored(tmp_path, *fields)) == sorted(tuple(r[name] for name in fields) for r in rows)
    right = Counter(
        (r["model"], r["question_id"], str(r["temperature"]))
        for r in rows
        if r["text"] == f"\\boxed{{{int(r['question_id'][1]) + 1}}}"
    )
    lines = table(tmp_path / "run", "questions")
    assert Counter({(r["model"], r["question_id"], r["temperature"]): int(r["c"]) for r in lines}) == right
    assert len(sample_files(tmp_path)) == 4 if file_traces > 7 else len(sample_files(tmp_path)) > 8


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "FILE_TRACES", 200)

    def peak(count):
        folder = tmp_path / str(count)
        folder.mkdir()
        samples = write_jsonl(folder / "s.jsonl", (row(i % 5, f"{i:0400}") for i in range(count)))
        tracemalloc.start()
        import_files(folder, samples)
        tsbatch("export", folder / "run", folder / "out.jsonl")
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(5)  # loads the modules
    monkeypatch.setattr("tsbatch.traces.stored._MOST_OPEN_FILES", 2)
    assert peak(10_000) < peak(1000) + 1_500_000  # the added text alone is 3.6 MB


@pytest.mark.parametrize("numbered", [False, True])
def test_the_same_samples_twice_are_imported_once(tmp_path, numbered):
    rows = [r | {"sample": i // 2 if numbered else None} for i, r in enumerate(texts("a"))]
    first = write_jsonl(tmp_path / "a.jsonl", rows)
    write_rows(
        tmp_path / "b.csv.gz", rows, {"question_id": str, "temperature": float, "text": str, "sample": int}
    )
    assert "Imported 6 " in import_files(tmp_path, first, first)
    analysed(tmp_path / "run")
    before = snapshot(tmp_path / "run" / "samples")
    assert "Imported 0 " in import_files(tmp_path, first)
    assert "Imported 0 " in import_files(tmp_path, tmp_path / "b.csv.gz")
    assert snapshot(tmp_path / "run" / "samples") == before
    assert not RunState(Run.open(tmp_path / "run")).unfinished("vote")


def test_further_files_and_a_grown_file_are_numbered_on(tmp_path):
    import_rows(tmp_path, texts("a", 2), name="a.jsonl")
    import_rows(tmp_path, texts("b", 1), name="b.jsonl")
    assert "Imported 2 " in import_rows(tmp_path, texts("a", 3), name="a.jsonl")
    assert "Imported 0 " in import_files(tmp_path, tmp_path / "b.jsonl", tmp_path / "a.jsonl")
    assert stored(tmp_path, "sample", "text")[:4] == [(0, "a0.0"), (1, "a0.1"), (2, "b0.0"), (3, "a0.2")]


def test_unnumbered_rows_get_the_next_index_of_their_cell_and_keep_it(tmp_path):
    """Files grow, come again and come together. A plain count of each cell is the oracle."""
    rng, files, expected, sizes = random.Random(1), {name: [] for name in "abc"}, {}, Counter()
    for _ in range(8):
        names = rng.sample(sorted(files), rng.randint(1, 3))
        for name in names:
            for _ in range(rng.randint(not files[name], 5)):
                cell, text = (rng.randrange(3), rng.choice([0.5, 1.0])), f"{name}{len(files[name])}"
                files[name].append(row(cell[0], text, temperature=cell[1]))
                expected[text] = f"q{cell[0]}", cell[1], sizes[cell]
                sizes[cell] += 1
        import_files(tmp_path, *(write_jsonl(tmp_path / f"{name}.jsonl", files[name]) for name in names))
        found = stored(tmp_path, "text", "question_id", "temperature", "sample")
        assert sorted(found) == sorted((text, *place) for text, place in expected.items())


def test_shards_that_each_count_from_zero_need_renumbering(tmp_path):
    shards = [write_jsonl(tmp_path / f"{name}.jsonl", [row(text=name, sample=0)]) for name in "ab"]
    output = import_files(tmp_path, *shards, status=2)
    assert "b.jsonl, line 1" in output and "a.jsonl, line 1" in output and "--renumber" in output
    import_files(tmp_path, *shards, "--renumber")
    assert stored(tmp_path, "sample", "text") == [(0, "a"), (1, "b")]


def test_further_models_questions_and_data_sets(tmp_path):
    import_rows(tmp_path, [row(3, "\\boxed{4}")], "--model", "a", "--set", "voting.tau_intra=0.5")
    analysed(tmp_path / "run")
    import_rows(tmp_path, [row(0), row(3)], "--model", "b")
    quiz = write_jsonl(
        tmp_path / "quiz.jsonl", [{"id": 1, "question": "?", "choices": ["x", "y"], "answer": "B"}]
    )
    answers = write_jsonl(tmp_path / "c.jsonl", [{"id": 1, "temperature": 1, "answer": "B", "model": "b"}])
    tsbatch("import", answers, "--run-dir", tmp_path / "run", "--questions", quiz, "--task", "choice")
    analysed(tmp_path / "run")
    lines = [(r["model"], r["dataset"], r["pass_all"]) for r in table(tmp_path / "run", "summary")]
    assert lines == [("a", "questions", "1.0"), ("b", "questions", "0.5"), ("b", "quiz", "1.0")]
    assert Run.open(tmp_path / "run").config.voting.tau_intra == 0.5


@pytest.mark.parametrize(
    ("values", "options", "name"),
    [(["x", "x"], [], "x"), (["x", "y"], [], "questions"), (["x", "y"], ["--dataset", "z"], "z")],
)
def test_the_data_sets_name(tmp_path, values, options, name):
    import_rows(tmp_path, [row(dataset=value) for value in values], *options)
    assert stored(tmp_path, "dataset") == [(name,), (name,)]


def test_a_new_way_to_extract_holds_for_the_whole_data_set(tmp_path):
    import_rows(tmp_path, [row(text="It is 1")], "--model", "a")
    assert "had before" in import_rows(tmp_path, [row()], "--model", "b", "--extract", "last-number")
    graded(tmp_path / "run")
    assert stored(tmp_path, "model", "correct") == [("a", True), ("b", True)]


def test_a_model_name_never_merges_models(tmp_path):
    rows = [row(model="a"), row(model="b")]
    assert "not among them" in import_rows(tmp_path, rows, "--model", "c", status=2)
    assert "Left out 1 " in import_rows(tmp_path, rows, "--model", "b")
    assert stored(tmp_path, "model") == [("b",)]


def test_names_cannot_leave_the_run(tmp_path):
    import_rows(tmp_path, [row(model="../../x", dataset="/etc/..")])
    assert stored(tmp_path, "model", "dataset") == [("../../x", "/etc/..")]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["questions.jsonl", "run", "samples.jsonl"]


@pytest.mark.parametrize("last", [row(99), row(1, "other", sample=0)])
def test_a_refused_import_changes_no_byte(tmp_path, last):
    import_rows(tmp_path, texts("a"))
    before = snapshot(tmp_path / "run")
    rows = [row(4, model="a new one"), row(2, temperature=0.1), last]
    assert "b.jsonl, line 3" in import_rows(tmp_path, rows, name="b.jsonl", status=2)
    assert "has the task math" in import_rows(tmp_path, [row()], "--task", "tom", status=2)
    assert snapshot(tmp_path / "run") == before


def test_a_launched_run_is_refused(tmp_path):
    runs.start(tmp_path)
    assert "was launched from a config" in import_rows(tmp_path, [row()], status=2)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage", [flip_a_byte, lambda path: path.write_bytes(b"cut"), lambda path: path.unlink()]
)
def test_a_lost_file_is_missed_until_all_its_sources_are_back(tmp_path, damage):
    a, b = (write_jsonl(tmp_path / f"{name}.jsonl", texts(name)) for name in "ab")
    import_files(tmp_path, a, b)
    before = stored(tmp_path, "question_id", "sample", "text")
    damage(*sample_files(tmp_path))
    assert "still lacks" in import_files(tmp_path, b)
    assert "import its samples again" in gaps(tmp_path)[0]
    import_files(tmp_path, a)
    assert not gaps(tmp_path)
    assert stored(tmp_path, "question_id", "sample", "text") == before
    assert [path.suffix for path in sample_files(tmp_path)] == [".h5", ".h5"]


def test_a_kill_while_files_are_written_leaves_no_run_and_the_import_can_be_repeated(tmp_path, monkeypatch):
    rows, publish = [row(temperature=0.5), row(temperature=1)], importer.publish

    def die_after_one(written, path):
        monkeypatch.setattr(importer, "publish", lambda *_: 1 / 0)
        publish(written, path)

    monkeypatch.setattr(importer, "publish", die_after_one)
    with pytest.raises(ZeroDivisionError):
        import_rows(tmp_path, rows)
    monkeypatch.undo()
    assert not Run.exists(tmp_path / "run")
    assert "Imported 2 " in import_rows(tmp_path, rows)
    assert not gaps(tmp_path)
    assert stored(tmp_path, "arm", "sample") == [("0.5", 0), ("1.0", 0)]


def test_a_built_in_data_set_by_name(tmp_path, monkeypatch):
    questions = outside("data/aime25.jsonl")
    monkeypatch.setattr("tsbatch.catalog.load.fetch", lambda *_, **__: questions)
    samples = write_jsonl(tmp_path / "s.jsonl", [{"id": "aime25-0", "temperature": 1, "text": "\\boxed{70}"}])
    tsbatch("import", samples, "--run-dir", tmp_path / "run", "--questions", "aime25")
    graded(tmp_path / "run")
    assert stored(tmp_path, "dataset", "correct") == [("aime25", True)]


def test_the_published_multi_temperature_answers(tmp_path):
    folder = outside("data/multi-temperature")
    options = "--run-dir", tmp_path, "--questions", folder / "questions.jsonl", "--task", "choice"
    tsbatch("import", folder / "answers.jsonl.gz", *options)
    analysed(tmp_path)
    lines = table(tmp_path, "questions")
    assert [sum(int(line[name]) for line in lines) for name in "nc"] == [102_551, 62_309]


def test_published_programs_get_their_official_verdicts(tmp_path):
    folder = outside("data/livecodebench")
    with gzip.open(folder / "public-only-programs.jsonl.gz") as file:
        rows = [json.loads(line) for line in file][:12]
    options = "--questions", folder / "public-only-problems.jsonl.gz", "--task", "code"
    tsbatch("import", write_jsonl(tmp_path / "s.jsonl", rows), "--run-dir", tmp_path / "run", *options)
    graded(tmp_path / "run")
    assert dict(stored(tmp_path, "question_id", "correct")) == {
        r["question_id"]: r["official_public_correct"] or r["publisher_correct"] for r in rows
    }
