"""These helpers import small files of samples, and read the run that results."""

from tests import runs
from tests.command_line import tsbatch
from tests.files import write_jsonl
from tsbatch.stages.results import join_tables
from tsbatch.store.run import Run
from tsbatch.traces.reading import read_traces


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


def graded(path):
    """Give a run's traces their verdicts."""
    runs.finish(Run.open(path), last="verify")


def analysed(path):
    """Bring a run's tables up to date, and return them as text by name."""
    join_tables(runs.finish(Run.open(path), last="vote"))
    return {table.stem: table.read_text() for table in (path / "results").glob("*.csv")}
