"""Loads a config's questions, and fits them to those that a run holds already."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tsbatch.catalog.datasets import HubName, HubPin
from tsbatch.catalog.hub import hub_file, pinned
from tsbatch.catalog.load import built_in_questions
from tsbatch.config.pairs import built_in, make_task
from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError, did_you_mean
from tsbatch.formats.findings import gathered
from tsbatch.formats.own_rows import OwnRows
from tsbatch.formats.read import file_label
from tsbatch.names import slug
from tsbatch.region import mask_of
from tsbatch.stages.prepare.question_checks import (
    NO_PREFILL,
    check_default_task,
    check_golds_are_not_letters,
    check_golds_are_read,
    check_prefills,
    without_faulty,
)
from tsbatch.store.manifest import DatasetRecord
from tsbatch.store.question_list import Questions
from tsbatch.store.questions import LostQuestions, dataset_digest, stream_whole_questions
from tsbatch.store.run import Run
from tsbatch.store.samples import read_question_ids
from tsbatch.store.samples.names import list_files
from tsbatch.tasks import Question
from tsbatch.tasks.base import PREFILL
from tsbatch.tasks.rows import keeping_rows

MAX_QUESTIONS = 1_000_000
_ROWS_PAST_A_LIMIT = 100_000


def pin_of(dataset: DatasetConfig, held: DatasetRecord | None = None) -> HubPin | None:
    """Pin a data set from the hub. The run's own pin holds for as long as the config names the same."""
    if not dataset.hub:
        return None
    return pinned(
        HubName(dataset.hub, dataset.subset, dataset.split, dataset.revision), held.hub if held else None
    )


def load_questions(
    dataset: DatasetConfig, pin: HubPin | None = None, is_new: bool = False, with_prefills: bool = True
) -> Questions:
    """Load the questions that the config asks for, and check them. One InputError names all the bad ones.

    `is_new` says that no trace of the data set has been drawn yet, so that a wrong task can still be refused.
    """
    known, pin = built_in(dataset), pin or pin_of(dataset)
    source = file_label(dataset.path or dataset.hub or dataset.label)
    with gathered() as findings, closing(make_task(dataset)) as task, ExitStack() as stack:
        path = Path(dataset.path) if dataset.path else None
        if pin:
            # With a limit, a large split is not fetched whole. `exclude` may name questions past the limit.
            rows = (
                min(dataset.limit + _ROWS_PAST_A_LIMIT, MAX_QUESTIONS) if dataset.limit else MAX_QUESTIONS + 1
            )
            path = stack.enter_context(hub_file(pin, rows, task.settings.encoding))
        if path and not (known or dataset.task):
            check_default_task(path, source, is_new, task.settings.encoding)
        keeper, ids = stack.enter_context(keeping_rows()) if path else (None, [])
        loaded = built_in_questions(known, task, path) if known else task.load(path or Path())
        prefilled: list[str] = []
        offered = Questions.of(_admitted(loaded, source, prefilled if with_prefills else None))
        if keeper:
            offered = replace(offered, own_rows=(OwnRows(keeper.batches(), ids),))
        unreadable, excluded = {each.question for each in findings.faults}, set(dataset.exclude)
        for name in dataset.exclude:
            if name not in offered.ids and name not in unreadable:
                raise InputError(
                    f"exclude names '{name}', not an id in {source}. {did_you_mean(name, offered.ids)}"
                )
        questions = offered.only(
            islice((each for each in offered.ids if each not in excluded), dataset.limit)
        )
        findings.forget(excluded | (offered.ids - questions.ids))
        if not questions and not findings.faults:
            raise InputError(f"{source} leaves no question to ask. Add some, or exclude fewer.")
        task.check(questions)
        if known and not path:
            questions = without_faulty(questions, findings, source)
        if not (known or dataset.task):
            check_golds_are_not_letters(questions, source)
        if not dataset.grader:
            check_golds_are_read(task.unreadable(questions), len(questions), source)
        check_prefills(questions.only(each for each in prefilled if each in questions.ids), source)
    return questions


def _admitted(questions: Iterable[Question], source: str, prefilled: list[str] | None) -> Iterator[Question]:
    """Check the questions' ids and their number. Those with a prefill are listed, or else lose it."""
    seen: set[str] = set()
    for question in questions:
        if not isinstance(question.id, str) or question.id in seen:
            raise InputError(f"{source}: the id {question.id!r} repeats or is not text. Give each its own.")
        seen.add(question.id)
        if len(seen) > MAX_QUESTIONS:
            raise InputError(f"{source} has over {MAX_QUESTIONS:,} questions, the limit. Split it.")
        if PREFILL in question.data:
            if prefilled is None:
                question = replace(question, data={k: v for k, v in question.data.items() if k != PREFILL})
            else:
                prefilled.append(question.id)
        yield question


def under_held_ids(asked: Questions, held: Questions) -> Questions:
    """Keep the row numbers by which a run knows its questions, where their file is now read as having ids."""
    if not held or not all(each.isdecimal() and each not in asked.ids for each in held.ids):
        return asked
    numbers = {question.text: question.id for question in held}
    return asked.renamed({question.id: numbers.pop(question.text, question.id) for question in asked})


def numbered(
    dataset: DatasetConfig, asked: Sequence[Question], held: Sequence[Question] = ()
) -> tuple[Questions, DatasetRecord]:
    """Make the run's list of questions. Those `held`, which have samples, keep their numbers and text."""
    held = Questions.of(held)
    asked = under_held_ids(Questions.of(asked), held)
    for name in filter(asked.places.get, held.ids):
        if held.places[name] != asked.places[name]:
            _check_unchanged(held.with_id(name), asked.with_id(name), dataset.label)
    questions, task = held | asked, make_task(dataset)
    return questions, DatasetRecord(
        count=len(questions),
        left_out=[number for number, name in enumerate(questions.ids) if name not in asked.ids],
        digest=dataset_digest(questions),
        grader_version=task.version,
        traces_per_slice=task.traces_per_slice,
    )


def _check_unchanged(old: Question, new: Question, dataset: str) -> None:
    if (old.text, old.chat_before) != (new.text, new.chat_before):
        raise InputError(
            f"question '{new.id}' of {dataset} has other text than when it was sampled. "
            "Put the old text back, give the new text a new id, or use a new --run-dir."
        )
    if old.data.get(PREFILL) != new.data.get(PREFILL):
        fix = "Put the old one back, or use a new --run-dir." if PREFILL in old.data else NO_PREFILL
        raise InputError(
            f"question '{new.id}' of {dataset} has another prefill than it was sampled with. {fix}"
        )


def held_questions(run: Run, dataset: DatasetConfig) -> Questions:
    """Return the questions that a run holds. If it has lost them, find them again in the config's file."""
    try:
        return Questions.of(stream_whole_questions(run, dataset.label))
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


def _in_order_of_samples(run: Run, dataset: DatasetConfig) -> Questions:
    """Give each question the number that the sample files know it by. The others fill the gaps in order."""
    pin = pin_of(dataset, run.manifest.datasets[dataset.label])
    try:
        offered = load_questions(dataset.model_copy(update={"limit": None, "exclude": []}), pin)
    except InputError:  # a question may have been excluded because it cannot be graded
        offered = load_questions(dataset, pin)
    ids: dict[int, str] = {}
    seen = 0
    for folder in run.path.glob(f"samples/*/{slug(dataset.label)}/T*"):
        for file in list_files(folder)[0]:
            if file.block.questions & ~seen:
                ids |= (found := read_question_ids(file))
                seen |= mask_of(found)
    numbered_ids = set(ids.values())
    others = (each for each in offered.ids if each not in numbered_ids)
    in_order = (ids[n] if n in ids else next(others, None) for n in range(len(offered)))
    return offered.only(each for each in in_order if each in offered.ids)
