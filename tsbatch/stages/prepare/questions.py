"""Loads a config's questions, and fits them to those that a run holds already."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from tsbatch.catalog.datasets import HubName, HubPin
from tsbatch.catalog.hub import hub_file, pinned
from tsbatch.catalog.load import built_in_questions
from tsbatch.config.pairs import built_in, make_task
from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats.findings import gathered
from tsbatch.formats.read import file_label
from tsbatch.names import slug
from tsbatch.region import mask_of
from tsbatch.stages.prepare.question_checks import (
    check_default_task,
    check_golds_are_not_letters,
    check_golds_are_read,
    without_faulty,
)
from tsbatch.store.manifest import DatasetRecord
from tsbatch.store.questions import LostQuestions, dataset_digest, read_whole_questions
from tsbatch.store.run import Run
from tsbatch.store.samples import read_question_ids
from tsbatch.store.samples.names import list_files
from tsbatch.tasks import Question

MAX_QUESTIONS = 100_000


def pin_of(dataset: DatasetConfig, held: DatasetRecord | None = None) -> HubPin | None:
    """Pin a data set from the hub. The run's own pin holds for as long as the config names the same."""
    if not dataset.hub:
        return None
    return pinned(
        HubName(dataset.hub, dataset.subset, dataset.split, dataset.revision), held.hub if held else None
    )


def load_questions(dataset: DatasetConfig, pin: HubPin | None = None, is_new: bool = False) -> list[Question]:
    """Load the questions that the config asks for, and check them. One InputError names all the bad ones.

    `is_new` says that no trace of the data set has been drawn yet, so that a wrong task can still be refused.
    """
    known, pin = built_in(dataset), pin or pin_of(dataset)
    source = file_label(dataset.path or dataset.hub or dataset.label)
    with gathered() as findings, closing(make_task(dataset)) as task, ExitStack() as stack:
        path = Path(dataset.path) if dataset.path else None
        if pin:
            path = stack.enter_context(
                hub_file(pin, MAX_QUESTIONS + (0 if dataset.limit else 1), task.settings.encoding)
            )
        if path and not (known or dataset.task):
            check_default_task(path, source, is_new, task.settings.encoding)
        by_id = _by_id(built_in_questions(known, task, path) if known else task.load(path or Path()), source)
        unreadable = {each.question for each in findings.faults}
        for excluded in dataset.exclude:
            if excluded not in by_id and excluded not in unreadable:
                raise InputError(
                    f"exclude names '{excluded}', not an id in {source}. {did_you_mean(excluded, by_id)}"
                )
        questions = [question for question in by_id.values() if question.id not in dataset.exclude]
        findings.forget(
            {*dataset.exclude, *(question.id for question in questions[dataset.limit :] if dataset.limit)}
        )
        questions = questions[: dataset.limit]
        if not questions and not findings.faults:
            raise InputError(f"{source} leaves no question to ask. Add some, or exclude fewer.")
        task.check(questions)
        if known and not path:
            questions = without_faulty(questions, findings, source)
        if not (known or dataset.task):
            check_golds_are_not_letters(questions, source)
        check_golds_are_read(task.unreadable(questions), len(questions), source)
    return questions


def _by_id(questions: Iterable[Question], source: str) -> dict[str, Question]:
    by_id: dict[str, Question] = {}
    for question in questions:
        if not isinstance(question.id, str) or question.id in by_id:
            raise InputError(f"{source}: the id {question.id!r} repeats or is not text. Give each its own.")
        by_id[question.id] = question
        if len(by_id) > MAX_QUESTIONS:
            raise InputError(f"{source} has over {MAX_QUESTIONS:,} questions, the limit. Split it.")
    return by_id


def under_held_ids(asked: list[Question], held: Sequence[Question]) -> list[Question]:
    """Keep the row numbers by which a run knows its questions, where their file is now read as having ids."""
    ids = {question.id for question in asked}
    if not all(question.id.isdecimal() and question.id not in ids for question in held):
        return asked
    numbers = {question.text: question.id for question in held}
    return [replace(question, id=numbers.pop(question.text, question.id)) for question in asked]


def numbered(
    dataset: DatasetConfig, asked: Sequence[Question], held: Sequence[Question] = ()
) -> tuple[list[Question], DatasetRecord]:
    """Make the run's list of questions. Those `held`, which have samples, keep their numbers and text."""
    by_id = {question.id: question for question in held}
    asked = under_held_ids(list(asked), held)
    for question in asked:
        old = by_id.get(question.id, question)
        if (old.text, old.chat_before) != (question.text, question.chat_before):
            raise InputError(
                f"question '{question.id}' of {dataset.label} has other text than when it was sampled. "
                "Put the old text back, give the new text a new id, or use a new --run-dir."
            )
        by_id[question.id] = question
    questions, in_use = list(by_id.values()), {question.id for question in asked}
    task = make_task(dataset)
    return questions, DatasetRecord(
        count=len(questions),
        left_out=[number for number, question in enumerate(questions) if question.id not in in_use],
        digest=dataset_digest(questions),
        grader_version=task.version,
        traces_per_slice=task.traces_per_slice,
    )


def held_questions(run: Run, dataset: DatasetConfig) -> list[Question]:
    """Return the questions that a run holds. If it has lost them, find them again in the config's file."""
    try:
        return read_whole_questions(run, dataset.label)
    except LostQuestions:
        record = run.manifest.datasets[dataset.label]
        found = _in_order_of_samples(run, dataset)[: record.count]
        if dataset_digest(found) != record.digest:
            raise InputError(
                f"{run.path} has lost its copy of the questions of {dataset.label}, and the config's are not "
                "those of the last launch. Launch once with the questions as they were then, or restore "
                "questions/ from a copy of this run."
            ) from None
        return found


def _in_order_of_samples(run: Run, dataset: DatasetConfig) -> list[Question]:
    """Give each question the number that the sample files know it by. The others fill the gaps in order."""
    pin = pin_of(dataset, run.manifest.datasets[dataset.label])
    try:
        offered = load_questions(dataset.model_copy(update={"limit": None, "exclude": []}), pin)
    except InputError:  # a question may have been excluded because it cannot be graded
        offered = load_questions(dataset, pin)
    ids: dict[int, str] = {}
    for folder in run.path.glob(f"samples/*/{slug(dataset.label)}/T*"):
        for file in list_files(folder)[0]:
            if file.block.questions & ~mask_of(ids):
                ids |= read_question_ids(file)
    by_id, numbered_ids = {question.id: question for question in offered}, set(ids.values())
    others = (question for question in offered if question.id not in numbered_ids)
    in_order = (by_id.get(ids[n]) if n in ids else next(others, None) for n in range(len(offered)))
    return [question for question in in_order if question]
