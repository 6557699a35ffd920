"""These commands look into results: `show` prints one question, and `compare` sets models side by side."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tsbatch.cli.options import PATH, repeated, run_argument
from tsbatch.cli.output import say, show_table, warn
from tsbatch.errors import InputError

if TYPE_CHECKING:
    from tsbatch.report.tables.table import Table

TRACES = 4
_FOLDER = click.Path(path_type=Path, file_okay=False)
dataset_option = repeated("--dataset", "datasets", "NAME", "Only this data set.")


@click.command()
@run_argument
@click.argument("question_id")
@repeated("--model", "models", "NAME", "Only this model.")
@dataset_option
@repeated("--temperature", "arms", "T", "Only this temperature or named arm.")
@click.option(
    "--sample",
    "samples",
    multiple=True,
    type=click.IntRange(0),
    metavar="N",
    help="Only the traces with this index.",
)
@click.option(
    "--right/--wrong",
    "--correct/--incorrect",
    "correct",
    default=None,
    help="Only correct traces, or only the others.",
)
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Traces for each model. Default: {TRACES}, or all that --sample names.",
)
@click.option(
    "--figures", type=_FOLDER, metavar="DIR", help="Draw the question's Pass@K and entropy into DIR."
)
def show(
    run_dir: Path,
    question_id: str,
    models: tuple[str, ...],
    datasets: tuple[str, ...],
    arms: tuple[str, ...],
    samples: tuple[int, ...],
    correct: bool | None,
    limit: int | None,
    figures: Path | None,
) -> None:
    """Print one question's answers by temperature, and its traces. Filters can be repeated."""
    from tsbatch.cli.views import question as view
    from tsbatch.commands.lookup import find_question, matching
    from tsbatch.traces.reading import Selection

    has_sample = False
    for found in find_question(run_dir, question_id, Selection(models, datasets, arms)):
        say(f"Question {question_id} of {found.dataset}\n\n{found.question.text}")
        if found.question.answer:
            say(f"\nGold answer: {found.question.answer}")
        for pair_state in found.pairs:
            traces = found.traces(pair_state)
            has_sample |= any(trace.sample in samples for trace in traces)
            title = _title(str(pair_state.pair), view.marks(pair_state, traces))
            table = view.answers_table(traces)
            show_table(title, table.header, table.rows, table.text_columns)
            chosen = matching(traces, samples, correct)
            usual_limit = len(chosen) if samples else TRACES
            view.show_traces(found, pair_state, chosen, usual_limit if limit is None else limit)
            if figures:
                for path in view.save_figures(pair_state, question_id, figures):
                    say(f"Wrote {path}, with its PNG and CSV.")
    if samples and not has_sample:
        raise InputError(
            f"--sample: there is no sample {samples[0]} of this question here. Indices start at 0."
        )


@click.command()
@click.argument("run_dirs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option(
    "--reference",
    required=True,
    metavar="MODEL",
    help="The model to set the others against. If several runs have it: MODEL@RUN, else the first.",
)
@dataset_option
@repeated(
    "--mix",
    "mixes",
    "A,B",
    "Also compare the even mix of these models, each at its base temperature. Can be repeated.",
)
@click.option(
    "--csv",
    "csv_path",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Write the differences to FILE.",
)
@click.option(
    "--figures",
    type=_FOLDER,
    metavar="DIR",
    help="Write the figures, and who solves each question, into DIR.",
)
def compare(
    run_dirs: tuple[Path, ...],
    reference: str,
    datasets: tuple[str, ...],
    mixes: tuple[str, ...],
    csv_path: Path | None,
    figures: Path | None,
) -> None:
    """Print paired differences between models or checkpoints."""
    from tsbatch.commands.comparing import compare_runs
    from tsbatch.report.compare import differences
    from tsbatch.report.folder import Folder, write_csv
    from tsbatch.report.tables.checkpoints import checkpoint_rows, checkpoints

    members = [[name.strip() for name in mix.split(",")] for mix in mixes]
    found, mixed, notices = compare_runs(run_dirs, reference, datasets, members)
    every: list[differences.Match | differences.MixMatch] = [*found, *mixed]
    overall = differences.overall_matches(every)
    trainings, files = differences.trainings_of(found), []
    if csv_path:
        by_suffix = {
            "": differences.difference_rows(every),
            "-overall": differences.difference_rows(overall),
            "-checkpoints": [row for training in trainings for row in checkpoint_rows(training)],
        }
        for suffix, rows in by_suffix.items():
            if rows:
                files.append(csv_path.with_stem(csv_path.stem + suffix))
                write_csv(files[-1], rows)
    pictures = []
    if figures:
        from tsbatch.report.figures.charts.checkpoints import training_pictures

        differences.save_overlaps(found, folder := Folder(figures), ".")
        pictures = [picture for match in every for picture in match.pictures(".")]
        pictures += [picture for training in trainings for picture in training_pictures(training, ".")]
        for picture in pictures:
            folder.save(picture)
    for table in differences.difference_tables(every):
        _print_by_pair(table)
    _print_table(differences.overlap_table(found, 30))
    for training in trainings:
        _print_table(checkpoints(training))
    if files:
        say(f"\nWrote {', '.join(map(str, files))}.")
    for picture in pictures:
        say(f"Wrote {figures}/{picture.stem}.pdf, with its PNG and CSV.")
    if not figures:
        say("\nAdd --figures DIR for the curves, and a full list of who solves each question.")
    for notice in notices:
        warn(notice)


def _print_by_pair(table: "Table") -> None:
    """Print a table for each pair. Its name and marks go into the title, so that the rest fits a terminal."""
    say(f"\n{table.title}")
    marked = zip(table.rows, table.marks, strict=True)
    for title, rows in groupby(marked, key=lambda row: _title(" on ".join(row[0][:2]), row[1])):
        show_table(title, table.header[2:], [row[2:] for row, _ in rows], table.text_columns - 2)
    say(f"\n{table.note}")


def _title(name: str, marks: Sequence[str]) -> str:
    return name + "".join(f" [{mark}]" for mark in marks)


def _print_table(table: "Table") -> None:
    if table.rows:
        show_table(table.title, *table.flat, table.text_columns)
        say(table.note)


COMMANDS = [show, compare]
