"""Decides which question each imported row answers. A row's own text outranks its id."""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError
from tsbatch.exchange.drawings import QUESTION_DIGEST, text_digest
from tsbatch.exchange.importing.asked import Asked, AskedQuestions, words_of
from tsbatch.exchange.importing.matching import QuestionIndex
from tsbatch.formats.findings import doubt
from tsbatch.formats.own_rows import OwnRows
from tsbatch.formats.read import json_lines, stand_in_file
from tsbatch.formats.row import RowFile, shown
from tsbatch.stages.prepare.questions import load_questions
from tsbatch.store.question_list import Questions

_SAMPLE_SUFFIX = re.compile(r"(.+?)[-_:#/|]+(?:sample|seed|rep|run|s|n)?[-_]?(\d+)")
_SEVERAL = (
    "One id stands for different questions, which are kept apart. If they are of different data sets, "
    "import each with its own --dataset."
)


class Claim(NamedTuple):
    """A claim is what some rows say of their question: its id, its text, or both."""

    id: str
    asked: Asked | None
    is_request: bool
    """The id is that of a request in a batch, which may end in the number of its sample."""
    digest: str | None
    """That of the text which an export's traces answered."""
    source: RowFile
    position: int

    @property
    def place(self) -> str:
        return f"{self.source.name}, {self.source.unit} {self.position}"


Claims = Callable[[], Iterator[Claim]]
"""This reads one data set's claims, as often as it is called. Their texts would not all fit in memory."""


@dataclass
class Joined:
    """This holds the id of each claim's question, and what the user should know of how they were found."""

    ids: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def join(claims: Claims, questions: Questions, source: str) -> Joined:
    """Find each claim's question among those of `source`. Raises InputError for one that has none."""
    index, joined, moved, first_move = QuestionIndex(questions), Joined(), 0, ""
    shorter = _without_sample_numbers(claims, questions.ids, joined.notices)
    # A column that is the same for several questions holds an instruction, and says nothing of any.
    first = next(claims())
    is_instruction = (
        first.asked is not None
        and all(each.asked and each.asked.text == first.asked.text for each in claims())
        and len({shorter.get(each.id, each.id) for each in claims()}) > 1
        and not index.holding(first.asked)
    )
    for claim in claims():
        if claim.id in shorter:
            claim = claim._replace(id=shorter[claim.id])
        if claim.asked and not is_instruction:
            question_id = _by_text(claim, claim.asked, index, source)
            if question_id != claim.id and claim.id != claim.asked.id:
                moved += 1
                first_move = (
                    first_move or f"{claim.place}, {shown(claim.id)} is the question {shown(question_id)}"
                )
        elif (question_id := claim.id) not in questions.ids:
            _refuse_if_id_is_inside(claim, questions.ids, source)
            raise InputError(
                f"{claim.place}: {shown(claim.id)} is not the id of a question in {source}, whose ids look "
                f"like {shown(next(iter(questions.ids)))}. Give the --questions that the samples answer, or "
                "name the column of ids with --column question_id=NAME. If the rows count the questions "
                "from 0, add --set columns.id=none. "
                "If only a part of the id names the question, give --id-pattern."
            )
        elif claim.digest and claim.digest != text_digest(questions.with_id(question_id).text):
            raise InputError(
                f"{claim.place}: the trace answered another text than the question {shown(claim.id)} has in "
                f"{source}. Give the --questions and the --task of its own run, and a --dataset of its own "
                f"if other traces answer these. If both ask the same, add --column {QUESTION_DIGEST}=none."
            )
        joined.ids.append(question_id)
    if moved:
        joined.notices.append(
            f"The ids of {moved:,} question(s) are not those in {source}, so their text decided. "
            f"At {first_move}."
        )
    return joined


def _refuse_if_id_is_inside(claim: Claim, by_id: Container[str], source: str) -> None:
    """Point to --id-pattern for an id such as `task_0`, whose number is the id of a question."""
    found = re.fullmatch(r"([A-Za-z_-]+)(\d+)", claim.id)
    if found and found[2] in by_id:
        raise InputError(
            f"{claim.place}: {shown(claim.id)} is not the id of a question in {source}. If it stands for the "
            f"question {shown(found[2])}, add --id-pattern '{found[1]}(.+)'. Otherwise give the --questions "
            "that the samples answer."
        )


def _by_text(claim: Claim, asked: Asked, index: QuestionIndex, source: str) -> str:
    found, with_id = index.holding(asked, claim.id), index.questions.with_id
    if claim.id in found:
        return claim.id
    named = with_id(claim.id) if claim.id in index.questions.ids else None
    # A short question, such as "Find x.", may stand inside a long one by chance.
    if found and named and 2 * len(with_id(found[0]).text) < len(named.text):
        found = [] if index.resembles(claim.id, asked) and 2 * len(asked.text) > len(named.text) else found
    if len({(with_id(each).text, with_id(each).answer) for each in found}) == 1:
        return found[0]
    if not found:
        if named and index.is_part(claim.id, asked) and index.has_choices_of(claim.id, asked):
            return claim.id
        near = claim.id if named and index.resembles(claim.id, asked) else index.nearest(asked)
        if index.resembles(near, asked) and index.has_choices_of(near, asked):
            cause = f"These rows word their question a little differently than {source}. Compare the two."
            doubt(cause, f"{claim.place}: taken for the question {shown(near)}")
            return near
    if found:
        problem = f"fits the questions {shown(found[0])} and {shown(found[1])} of {source} alike"
    elif named and not index.has_choices_of(claim.id, asked):
        problem = f"has other choices than {shown(claim.id)} in {source}, or has them in another order"
    else:
        problem = f"is not among those of {source}"
        problem += f", where {shown(claim.id)} is {shown(named.text)}" if named else ""
    own = ", or leave --questions out to take the rows' own" if asked.task else ""
    raise InputError(
        f"{claim.place}: the row's question, {shown(asked.text)}, {problem}. Give the --questions that the "
        f"samples answer{own}. To go by the ids alone, add --column question=none."
    )


def _without_sample_numbers(claims: Claims, by_id: Container[str], notices: list[str]) -> dict[str, str]:
    """Map ids such as `q7-3` to the question's id before the sample's number, if no other reading fits."""
    unknown = [claim for claim in claims() if claim.is_request and claim.id not in by_id]
    parts = {claim.id: found for claim in unknown if (found := _SAMPLE_SUFFIX.fullmatch(claim.id))}
    if not unknown or not all(claim.id in parts and parts[claim.id][1] in by_id for claim in unknown):
        return {}
    if all(found[2] in by_id for found in parts.values()) and any(f[1] != f[2] for f in parts.values()):
        raise InputError(
            f"{unknown[0].place}: either number in {shown(unknown[0].id)} could be the question's id. Say "
            "which with --id-pattern, as in --id-pattern '(.+)-\\d+'."
        )
    example = unknown[0].id
    notices.append(
        f"Ids such as {shown(example)} are read as a sample of question {shown(parts[example][1])}."
    )
    return {longer: found[1] for longer, found in parts.items()}


def own_questions(
    claims: Claims, held: Questions, dataset: DatasetConfig, asked: AskedQuestions
) -> tuple[Joined, Questions]:
    """Make questions of what the rows themselves say. Return each claim's id, and the questions to add."""
    index, joined, first = QuestionIndex(held), Joined(), None
    new: dict[str, int] = {}
    """The number of each new question among those `asked`."""
    row_ids: list[str | None] = [None] * len(asked.listed)
    have_rows = {each for rows in held.own_rows for each in rows.ids}
    for claim in claims():
        assert claim.asked
        question_id, is_held = claim.id, claim.id in held.ids
        if found := index.holding(claim.asked, claim.id):
            question_id = claim.id if claim.id in found else found[0]
        elif not (is_held and index.is_part(claim.id, claim.asked)) or claim.asked.choices:
            if is_held or (claim.id in new and not _is_same(asked.listed[new[claim.id]], claim, claims)):
                question_id = f"{claim.id}-{claim.asked.id}"
                doubt(_SEVERAL, f"{claim.place}: {shown(claim.id)} becomes {shown(question_id)}")
            new.setdefault(question_id, claim.asked.number)
            first = first or claim.asked
        joined.ids.append(question_id)
        if question_id not in have_rows:
            row_ids[claim.asked.number] = question_id
    own_rows = (OwnRows(asked.rows.batches(), row_ids),)
    if not first:
        return joined, Questions(own_rows=own_rows)
    gold = first.gold_column
    named = f", and their gold answers from the column '{gold}'" if gold not in (None, "gold") else ""
    joined.notices.append(f"Took {len(new):,} question(s) of {dataset.label} from the rows{named}.")
    rows = ({**asked.listed[number].row, "id": question_id} for question_id, number in new.items())
    with stand_in_file(f"the questions in the rows of {dataset.label}", json_lines(rows)) as path:
        own = {"name": None, "path": str(path), "exclude": [each for each in dataset.exclude if each in new]}
        questions = load_questions(dataset.model_copy(update=own), with_prefills=False)
    return joined, replace(questions, own_rows=own_rows)


def _is_same(first: Asked, claim: Claim, claims: Claims) -> bool:
    """Say whether a claim asks the same. Raises InputError if it does, and disagrees on the answer."""
    other = claim.asked
    assert other
    if words_of(first.text) != words_of(other.text) or first.choices != other.choices:
        return False
    if str(first.row["answer"]) != str(other.row["answer"]):
        place = next(each.place for each in claims() if each.asked and each.asked.number == first.number)
        raise InputError(
            f"{claim.place}: '{other.gold_column}' is {shown(other.row['answer'])}, but "
            f"{shown(first.row['answer'])} for the same question at {place}. Name the gold answers with "
            "--column gold=NAME, or give --questions."
        )
    return True
