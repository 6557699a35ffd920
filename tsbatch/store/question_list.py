"""Holds a data set's questions on their way into a run. A million of them would not fit in memory."""

from collections.abc import Iterable, Iterator, KeysView, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tsbatch.formats.own_rows import OwnRows
from tsbatch.formats.scratch import ScratchList
from tsbatch.tasks import Question


@dataclass(frozen=True, eq=False)
class Questions(Sequence[Question]):
    """These questions lie in scratch files. Only their ids are in memory."""

    places: dict[str, tuple[ScratchList[tuple], int]] = field(default_factory=dict)
    own_rows: tuple[OwnRows, ...] = ()
    """The rows that they were read from. Of two rows of one question, the later counts."""

    @classmethod
    def of(cls, questions: Iterable[Question]) -> "Questions":
        if isinstance(questions, Questions):
            return questions
        scratch, places = ScratchList[tuple](), {}
        for number, question in enumerate(questions):
            scratch.append((question.text, question.answer, question.solutions, question.data))
            places[question.id] = scratch, number
        return cls(places)

    @property
    def ids(self) -> KeysView[str]:
        return self.places.keys()

    def with_id(self, question_id: str) -> Question:
        scratch, number = self.places[question_id]
        return Question(question_id, *scratch[number])

    def only(self, ids: Iterable[str]) -> "Questions":
        """Return the questions with these ids, in their order."""
        return Questions({each: self.places[each] for each in ids}, self.own_rows)

    def renamed(self, ids: dict[Any, str]) -> "Questions":
        places = {ids.get(each, each): place for each, place in self.places.items()}
        return Questions(places, tuple(rows.renamed(ids) for rows in self.own_rows))

    def __or__(self, later: "Questions") -> "Questions":
        """Add later questions. One with an id that is here takes that question's place."""
        return Questions(self.places | later.places if self else later.places, self.own_rows + later.own_rows)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Question]:
        return map(self.with_id, self.places)

    @cached_property
    def _listed(self) -> list[str]:
        return list(self.places)

    def __getitem__(self, index: Any) -> Any:
        return (
            self.only(self._listed[index]) if isinstance(index, slice) else self.with_id(self._listed[index])
        )
