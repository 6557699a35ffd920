"""Loads a built-in data set's questions, filters them and checks them against the catalog."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tsbatch.catalog.datasets import BuiltIn, PinnedFile
from tsbatch.catalog.fetch import FetchError, fetch, url_of
from tsbatch.errors import InputError
from tsbatch.formats import Row
from tsbatch.formats.findings import faults_so_far
from tsbatch.formats.read import stand_in_file
from tsbatch.tasks.base import Question, Task, TaskSettings
from tsbatch.tasks.rows import Columns, load_questions

log = logging.getLogger(__name__)


def built_in_questions(built_in: BuiltIn, task: Task, path: Path | None = None) -> Iterator[Question]:
    """Yield the questions, from the pinned source (fetched once) or from the user's copy at `path`."""
    file = path or _fetched(built_in)
    questions = _kept(built_in, task, file) if built_in.keep else _mended(built_in, task, file)
    if path is None and built_in.solutions:
        questions = _with_solutions(built_in.name, list(questions), built_in.solutions)
    count, total, faults_before = 0, 0, faults_so_far()
    for question in questions:
        count += 1
        if question.answer.isdecimal() and len(question.answer) < 10:
            total += int(question.answer)
        yield question
    count += faults_so_far() - faults_before  # the rows that could not be read

    if count == 0:
        wanted = " and ".join(f"{column} {values[0]}" for column, values in built_in.keep.items())
        raise InputError(f"{file}: no row has {wanted}, as {built_in.name} needs. Check the path.")
    if count != built_in.count:
        problem = f"{file} gives {count} questions, but {built_in.name} has {built_in.count}."
    elif built_in.answer_sum not in (None, total):
        problem = (
            f"{file}: the answers sum to {total}, but those of {built_in.name} sum to {built_in.answer_sum}."
        )
    else:
        return
    if path is None:
        raise InputError(f"{problem} Give a good copy with `path:`.")
    log.warning("%s Its figures will not compare with published ones.", problem)


def _fetched(built_in: BuiltIn) -> Path:
    try:
        return fetch(built_in.source)
    except FetchError as error:
        raise InputError(
            f"Cannot fetch {built_in.name} from {url_of(built_in.source)}: {error}. Download it elsewhere "
            f"and give it in the config as `- {{name: {built_in.name}, path: FILE}}`."
        ) from error


def _mended(built_in: BuiltIn, task: Task, file: Path) -> Iterator[Question]:
    if built_in.mend and built_in.mend[0] in (content := file.read_bytes()):
        with stand_in_file(str(file), [content.replace(*built_in.mend)]) as mended:
            yield from task.load(mended)
    else:
        yield from task.load(file)


def _kept(built_in: BuiltIn, task: Task, file: Path) -> Iterator[Question]:
    columns = Columns(TaskSettings(encoding=task.settings.encoding))
    rows = columns.rows(file, [*task.settings.columns.values(), *built_in.keep])
    pairs = zip(task.load(file), rows, strict=False)  # a bad row is refused anyway
    return (question for question, row in pairs if _is_kept(built_in, row))


def _is_kept(built_in: BuiltIn, row: Row) -> bool:
    return all(
        (row.id(column) or "").lower() in values
        for column, values in built_in.keep.items()
        if row.column(column)
    )


def _with_solutions(name: str, questions: list[Question], source: PinnedFile) -> Iterator[Question]:
    """Add reference solutions to the questions, if they can be fetched.

    Only the judge reads solutions, so a second host that is out of reach stops no run.
    """
    try:
        worked = list(load_questions(fetch(source), TaskSettings()))
        if [other.answer.lstrip("0") for other in worked] != [q.answer.lstrip("0") for q in questions]:
            raise FetchError("its answers differ from the data set's")
    except FetchError as error:
        log.warning("%s has no reference solutions for the judge. %s: %s.", name, url_of(source), error)
        return iter(questions)
    return (replace(q, solutions=other.solutions) for q, other in zip(questions, worked, strict=True))
