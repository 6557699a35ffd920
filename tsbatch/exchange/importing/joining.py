"""Decides which question each imported row answers. A row's own text outranks its id."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError
from tsbatch.exchange.importing.asked import Asked, words_of
from tsbatch.exchange.importing.matching import QuestionIndex
from tsbatch.formats.findings import doubt
from tsbatch.formats.read import json_lines, stand_in_file
from tsbatch.formats.row import shown
from tsbatch.stages.prepare.questions import load_questions
from tsbatch.tasks import Question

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
    place: str


@dataclass
class Joined:
    """This holds the id of each claim's question, and what the user should know of how they were found."""

    ids: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def join(claims: list[Claim], questions: Iterable[Question], source: str) -> Joined:
    """Find each claim's question among those of `source`. Raises InputError for one that has none."""
    index, joined, moved = QuestionIndex(questions), Joined(), []
    claims = _without_sample_numbers(claims, index.by_id, joined.notices)
    # A column that is the same for several questions holds an instruction, and says nothing of any.
    is_instruction = len({c.asked and c.asked.text for c in claims}) == 1 < len({c.id for c in claims})
    for claim in claims:
        if claim.asked and not (is_instruction and not index.holding(claim.asked)):
            question_id = _by_text(claim, claim.asked, index, source)
            if question_id != claim.id and claim.id != claim.asked.id:
                moved.append((claim, question_id))
        elif (question_id := claim.id) not in index.by_id:
            _refuse_if_id_is_inside(claim, index.by_id, source)
            raise InputError(
                f"{claim.place}: {shown(claim.id)} is not the id of a question in {source}, whose ids look "
                f"like {shown(next(iter(index.by_id)))}. Give the --questions that the samples answer, or "
                "name the column of ids with --column question_id=NAME. If the rows count the questions "
                "from 0, add --set columns.id=none. "
                "If only a part of the id names the question, give --id-pattern."
            )
        joined.ids.append(question_id)
    if moved:
        claim, question_id = moved[0]
        joined.notices.append(
            f"The ids of {len(moved):,} question(s) are not those in {source}, so their text decided. At "
            f"{claim.place}, {shown(claim.id)} is the question {shown(question_id)}."
        )
    return joined


def _refuse_if_id_is_inside(claim: Claim, by_id: Mapping[str, Question], source: str) -> None:
    """Point to --id-pattern for an id such as `task_0`, whose number is the id of a question."""
    found = re.fullmatch(r"([A-Za-z_-]+)(\d+)", claim.id)
    if found and found[2] in by_id:
        raise InputError(
            f"{claim.place}: {shown(claim.id)} is not the id of a question in {source}. If it stands for the "
            f"question {shown(found[2])}, add --id-pattern '{found[1]}(.+)'. Otherwise give the --questions "
            "that the samples answer."
        )


def _by_text(claim: Claim, asked: Asked, index: QuestionIndex, source: str) -> str:
    found, named = index.holding(asked), index.by_id.get(claim.id)
    if claim.id in found:
        return claim.id
    # A short question, such as "Find x.", may stand inside a long one by chance.
    if found and named and 2 * len(index.by_id[found[0]].text) < len(named.text):
        found = [] if index.resembles(claim.id, asked) and 2 * len(asked.text) > len(named.text) else found
    if len({(index.by_id[each].text, index.by_id[each].answer) for each in found}) == 1:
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


def _without_sample_numbers(
    claims: list[Claim], by_id: Mapping[str, Question], notices: list[str]
) -> list[Claim]:
    """Read ids such as `q7-3` as a question's id and a sample's number, if no other reading fits."""
    unknown = [claim for claim in claims if claim.is_request and claim.id not in by_id]
    parts = {claim.id: found for claim in unknown if (found := _SAMPLE_SUFFIX.fullmatch(claim.id))}
    if not unknown or not all(claim.id in parts and parts[claim.id][1] in by_id for claim in unknown):
        return claims
    if all(found[2] in by_id for found in parts.values()) and any(f[1] != f[2] for f in parts.values()):
        raise InputError(
            f"{unknown[0].place}: either number in {shown(unknown[0].id)} could be the question's id. Say "
            "which with --id-pattern, as in --id-pattern '(.+)-\\d+'."
        )
    example = unknown[0].id
    notices.append(
        f"Ids such as {shown(example)} are read as a sample of question {shown(parts[example][1])}."
    )
    return [claim._replace(id=parts[claim.id][1]) if claim.id in parts else claim for claim in claims]


def own_questions(
    claims: list[Claim], held: list[Question], dataset: DatasetConfig
) -> tuple[Joined, list[Question]]:
    """Make questions of what the rows themselves say. Return each claim's id, and the questions to add."""
    index, joined = QuestionIndex(held), Joined()
    new: dict[str, Claim] = {}
    for claim in claims:
        assert claim.asked
        question_id = claim.id
        if found := index.holding(claim.asked):
            question_id = claim.id if claim.id in found else found[0]
        elif not (claim.id in index.by_id and index.is_part(claim.id, claim.asked)) or claim.asked.choices:
            if claim.id in index.by_id or not _is_same(new.get(claim.id, claim), claim):
                question_id = f"{claim.id}-{claim.asked.id}"
                doubt(_SEVERAL, f"{claim.place}: {shown(claim.id)} becomes {shown(question_id)}")
            new.setdefault(question_id, claim)
        joined.ids.append(question_id)
    if not new:
        return joined, []
    first = next(iter(new.values()))
    gold = first.asked and first.asked.gold_column
    named = f", and their gold answers from the column '{gold}'" if gold not in (None, "gold") else ""
    joined.notices.append(f"Took {len(new):,} question(s) of {dataset.label} from the rows{named}.")
    rows = ({**claim.asked.row, "id": question_id} for question_id, claim in new.items() if claim.asked)
    with stand_in_file(f"the questions in the rows of {dataset.label}", json_lines(rows)) as path:
        own = {"name": None, "path": str(path), "exclude": [each for each in dataset.exclude if each in new]}
        return joined, load_questions(dataset.model_copy(update=own))


def _is_same(first: Claim, other: Claim) -> bool:
    """Say whether two claims ask the same. Raises InputError if they do, and disagree on the answer."""
    assert first.asked and other.asked
    if words_of(first.asked.text) != words_of(other.asked.text) or first.asked.choices != other.asked.choices:
        return False
    golds = [claim.asked.row.get("answer") for claim in (first, other) if claim.asked]
    if str(golds[0]) != str(golds[1]):
        raise InputError(
            f"{other.place}: '{other.asked.gold_column}' is {shown(golds[1])}, but {shown(golds[0])} for the "
            f"same question at {first.place}. Name the gold answers with --column gold=NAME, or give "
            "--questions."
        )
    return True
