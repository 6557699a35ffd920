"""Small files of samples, and the command line in this process."""

import csv
import json

from click.testing import CliRunner

from tests import runs
from tsbatch.cli import main
from tsbatch.stages.results import join_tables
from tsbatch.store.run import Run
from tsbatch.store.traces import read_traces


def tsbatch(*args, status=0, **keys):
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **keys)
    assert result.exit_code == status, result.output
    return result.output


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def row(question=0, text="\\boxed{1}", **keys):
    """The gold answer of question i is i + 1."""
    return {"question_id": f"q{question}", "temperature": 0.6, "text": text} | keys


def import_files(folder, *args, status=0):
    if not (folder / "questions.jsonl").exists():
        runs.write_questions(folder / "questions.jsonl")
    options = "--run-dir", folder / "run", "--questions", folder / "questions.jsonl"
    return tsbatch("import", *args, *options, status=status)


def import_rows(folder, rows, *options, name="samples.jsonl", status=0):
    return import_files(folder, write_jsonl(folder / name, rows), *options, status=status)


def stored(folder, *fields):
    return [tuple(getattr(trace, name) for name in fields) for trace in read_traces(Run.open(folder / "run"))]


def analysed(path):
    """Bring a run's tables up to date, and return them as text by name."""
    join_tables(runs.finish(Run.open(path), last="vote"))
    return {table.stem: table.read_text() for table in (path / "results").glob("*.csv")}


def table(path, name):
    with (path / "results" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
