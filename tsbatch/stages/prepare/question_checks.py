"""Checks that a data set's questions suit its task and its prompt."""

from collections.abc import Sequence
from pathlib import Path

from tsbatch.config.pairs import Pair, task_name
from tsbatch.errors import InputError
from tsbatch.formats.findings import InputFindings, doubt, fault
from tsbatch.formats.row import shown
from tsbatch.store.question_list import Questions
from tsbatch.tasks import Question, TaskSettings
from tsbatch.tasks.base import PREFILL
from tsbatch.tasks.boxes import all_boxed
from tsbatch.tasks.choice.rows import CHOICE_COLUMNS, choices_of, lists_its_choices
from tsbatch.tasks.rows import NAMES, Columns

NO_PREFILL = "To drop it, set `columns: {prefill: none}`."


def check_default_task(path: Path, source: str, is_new: bool, encoding: str | None) -> None:
    """Object to a file with choices or tests that has no `task:`, as `math` would pass over them."""
    names = {**NAMES, "choices": ("choices", "options", "endings")}
    columns = Columns(TaskSettings(encoding=encoding), names, CHOICE_COLUMNS)
    try:
        first = next(columns.rows(path), None)
        has_choices = first is not None and len(choices_of(first, columns)) > 1
    except InputError:  # loading says what is wrong, if it matters to the task
        return
    if (
        first
        and first.column("test_list", "entry_point", "private_test_cases")
        and not columns.of(first, "answer")
    ):
        raise InputError(f"{source} has tests and no answers. Set `task: code` (for `import`, --task code).")
    if has_choices:
        cause = (
            "The questions have choices, which the default task, math, does not show to the model or "
            "understand. Set `task: choice` (for `import`, --task choice), or `task: math` to drop them."
        )
        if is_new:
            fault(InputError(f"{source}: {cause}"))
        else:
            doubt(cause, source)


def without_faulty(questions: Questions, findings: InputFindings, name: str) -> Questions:
    """Leave out those questions of a built-in data set that cannot be graded, as no user can mend them.

    Its file is pinned, and has met no spreadsheet, so the doubts about it are dropped.
    """
    faulty = {each.question: each.message for each in findings.faults if each.question is not None}
    findings.doubts.clear()
    findings.forget(faulty)
    cause = f"{name} goes without these questions, which cannot be graded. Say so where you publish figures."
    for message in faulty.values():
        doubt(cause, message)
    return questions.only(each for each in questions.ids if each not in faulty)


def check_prefills(questions: Sequence[Question], source: str) -> None:
    """Object to the questions that have a prefill, as a chat often ends with a reference solution."""
    for question in questions:
        prefill, gold = question.data[PREFILL].strip(), question.answer
        if gold and gold in (prefill, all_boxed(prefill), prefill.rpartition("#### ")[2]):
            cause = "The model would go on from these words of the assistant's, which give the gold answer."
            fault(InputError(f"{source}, question {shown(question.id)}: {cause} {NO_PREFILL}"))
            return
    if questions:
        cause = f"A chat's last message is the assistant's, so the model goes on from it. {NO_PREFILL}"
        doubt(cause, f"{source}: {len(questions):,} question(s), such as {shown(questions[0].id)}")


def check_golds_are_not_letters(questions: Sequence[Question], source: str) -> None:
    """Doubt the default task, math, for questions that are all multiple choice."""
    if questions and all(lists_its_choices(question.text, question.answer) for question in questions):
        cause = (
            "Every gold answer is the letter of a choice, but the default task, math, finds a letter only "
            "in a box. Set `task: choice` (for `import`, --task choice)."
        )
        doubt(cause, source)


def check_golds_are_read(unreadable: Sequence[Question], total: int, source: str) -> None:
    """Say how many gold answers the rules can only compare as text, as right answers to those get lost."""
    cause = (
        f"The rules cannot read {len(unreadable):,} of the {total:,} gold answers of {source}, so a right "
        "answer in other words counts as wrong. Write them as numbers or formulas, `exclude` them, or have a "
        "model grade them: `grader: {model: NAME}` (for `import`, --set grader.model=NAME)."
    )
    for question in unreadable:
        doubt(cause, f"question {shown(question.id)}: {shown(question.answer)}", question.id)


def check_boxes_are_asked_for(pair: Pair, questions: Sequence[Question]) -> None:
    """Doubt chats that are sent as they stand and ask for no box, if the answer is looked for in one."""
    if task_name(pair.dataset) == "math" and not pair.settings.extract and questions:
        chat = pair.chat(questions[0])
        if questions[0].chat_before is not None and not any("boxed" in each["content"] for each in chat):
            cause = (
                "These questions are chats, which are sent as they stand, and do not ask for an answer in "
                "\\boxed{}. Set `extract:` to what they ask for, or a `prompt:` that asks for a box."
            )
            doubt(cause, pair.dataset.label)
