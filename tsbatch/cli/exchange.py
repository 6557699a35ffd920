"""These commands move traces in and out of tsbatch: `import` and `export`."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from tsbatch.cli.options import PATH, run_argument
from tsbatch.cli.output import say, warn
from tsbatch.errors import InputError
from tsbatch.verdicts import Verdict


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option("--run-dir", required=True, type=PATH, metavar="RUN", help="A new folder, or an imported run.")
@click.option(
    "--questions",
    multiple=True,
    metavar="FILE",
    help="The questions, or a built-in data set. For several data sets, repeat it as DATASET=FILE. "
    "Default: those in the rows.",
)
@click.option(
    "--task",
    "tasks",
    multiple=True,
    metavar="TASK",
    help="math (default), code, tom, choice, text, module:function or module:Class. For several, repeat it "
    "as DATASET=TASK.",
)
@click.option("--dataset", metavar="NAME", help="Default: as the rows name it, or the question file's name.")
@click.option("--model", metavar="NAME", help="Names the model; where the rows have several, picks one.")
@click.option("--temperature", metavar="T", help="For rows that have none.")
@click.option("--extract", metavar="HOW", help="boxed, last-number, or a regex with one group.")
@click.option("--column", "columns", multiple=True, metavar="OURS=THEIRS", help="Such as text=reply.")
@click.option("--id-pattern", metavar="REGEX", help="Its group is the question's id within a row's id.")
@click.option("--encoding", metavar="NAME", help="Of CSV and TSV files that are not UTF-8, such as cp1252.")
@click.option("--renumber", is_flag=True, help="Ignore the rows' sample indices, and number them in order.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="A key under voting, analysis, mixes, judge, grader, grading or columns; base_temperature; seed; "
    "exclude.",
)
def import_(
    files: Sequence[Path],
    run_dir: Path,
    questions: Sequence[str],
    tasks: Sequence[str],
    dataset: str | None,
    model: str | None,
    temperature: str | None,
    extract: str | None,
    columns: Sequence[str],
    id_pattern: str | None,
    encoding: str | None,
    renumber: bool,
    assignments: Sequence[str],
) -> None:
    """Make a run from samples drawn elsewhere.

    Rows need question_id, temperature, and text or answer. They may have model, sample, entropy, tokens and
    score. Logs of lm-evaluation-harness, lighteval, inspect_ai, NeMo-Skills and verl, and the batch output
    of OpenAI and vLLM, are read as they are.
    """
    from tsbatch.exchange.importing import Naming, RowSettings, import_samples

    sources = [(None, text) if Path(text).exists() else _named(text) for text in questions]
    dataset, model = ((text or "").strip() or None for text in (dataset, model))
    naming = Naming(sources, dict(map(_named, tasks)), extract, dataset, model, assignments)
    rows = RowSettings(
        dict(map(_column, columns)), temperature, extract is not None, renumber, id_pattern, encoding
    )
    imported = import_samples(files, run_dir, naming, rows)
    for notice in imported.notices:
        warn(notice)
    held = f"; it had {imported.already_held:,} more of them already" if imported.already_held else ""
    say(f"Imported {imported.added:,} traces into {run_dir}{held}.")
    if imported.added:
        say(f"Next: tsbatch report {run_dir}, which also grades them.")


def _named(text: str) -> tuple[str | None, str]:
    name, equals, value = text.partition("=")
    return (name, value) if equals and name else (None, text)


def _column(text: str) -> tuple[str, str]:
    ours, theirs = _named(text)
    if not (ours and theirs.strip()):
        raise InputError(f"--column {text}: expected OURS=THEIRS, such as text=reply.")
    return ours.strip().lower(), theirs


@click.command()
@run_argument
@click.argument("out", metavar="OUT.jsonl|.csv|.parquet", type=PATH)
@click.option("--model", "models", multiple=True, metavar="NAME", help="Only this model.")
@click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Only this data set.")
@click.option("--temperature", "temperatures", multiple=True, metavar="T", help="Only these, as in 0.6,1.2.")
@click.option("--question", "questions", multiple=True, metavar="ID", help="Only this question.")
@click.option(
    "--verdict",
    "verdicts",
    multiple=True,
    type=click.Choice([verdict.label for verdict in Verdict], case_sensitive=False),
    help="Only traces with this verdict.",
)
@click.option("--correct", is_flag=True, help="The same as --verdict correct.")
@click.option("--no-text", is_flag=True, help="Leave out the traces' text and tokens.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["rows", "chat", "questions"], case_sensitive=False),
    default="rows",
    help="chat writes training data: the prompt and the trace, as messages. questions writes your own rows "
    "of questions back, with pass_rate, samples and correct.",
)
@click.option("--pass-rate", metavar="LOW:HIGH", help="Only the questions in this range, bounds included.")
@click.option("--no-truncated", is_flag=True, help="Leave out traces that max_tokens cut off.")
@click.option("--no-duplicates", is_flag=True, help="Write each text once for its question.")
@click.option(
    "--max-per-question",
    type=click.IntRange(1),
    metavar="N",
    help="At most N traces of a question, taken evenly from the models and temperatures.",
)
def export(
    run_dir: Path,
    out: Path,
    models: Sequence[str],
    datasets: Sequence[str],
    temperatures: Sequence[str],
    questions: Sequence[str],
    verdicts: Sequence[str],
    correct: bool,
    no_text: bool,
    form: str,
    pass_rate: str | None,
    no_truncated: bool,
    no_duplicates: bool,
    max_per_question: int | None,
) -> None:
    """Write one row for each trace, with its answer and verdict, or for each question.

    Every filter can be repeated. Add .gz, .bz2, .xz or .zst to the name to compress the file.
    """
    from tsbatch.exchange.export import ExportOptions, export_traces
    from tsbatch.exchange.thinning import Thinning
    from tsbatch.store.run import Run
    from tsbatch.traces.reading import Selection

    arms = [arm for text in temperatures for arm in re.split(r"\s*,\s*", text.strip())]
    wanted = {Verdict[label.upper()] for label in verdicts} | ({Verdict.CORRECT} if correct else set())
    selection = Selection(models, datasets, arms, questions, wanted)
    thinning = Thinning(not no_truncated, not no_duplicates, max_per_question)
    options = ExportOptions(form, not no_text, thinning, pass_rate)
    exported = export_traces(Run.open(run_dir), out, selection, options)
    for notice in exported.notices:
        warn(notice)
    say(f"Wrote {exported.rows:,} {'questions' if form == 'questions' else 'traces'} to {out}.")
    if pass_rate:
        say("Left out {:,} below the range, and {:,} above it.".format(*exported.outside))


COMMANDS = [import_, export]
