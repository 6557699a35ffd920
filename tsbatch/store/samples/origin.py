"""Checks that a sample file was drawn for the run in which it lies, before any of it is read."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tsbatch.config.pairs import Pair
from tsbatch.errors import InputError
from tsbatch.names import digest
from tsbatch.region import members, span_mask, span_of
from tsbatch.store.hdf5 import encode, opening
from tsbatch.store.questions import question_ids, stream_questions
from tsbatch.store.run import Run
from tsbatch.store.samples.names import Kind, SampleFile
from tsbatch.store.upgrades import UNSET


class ForeignFile(InputError):
    """A sample file is sound, but was drawn for other questions or with other settings than the run's."""


class Origin:
    """An origin holds what every sample file of one pair must say of itself."""

    def __init__(self, run: Run, pair: Pair) -> None:
        self.run, self.pair = run, pair
        self._record = run.manifest.models[pair.model.label]
        self._names = {"model": pair.model.label, "dataset": pair.dataset.label}
        self._digests: dict[int, str] = {}
        """By number, a digest of the text of each question that has been needed."""
        self._checked: set[Path] = set()

    def provenance(self, arm: str, questions: int) -> dict[str, Any]:
        """Return what a new file of this arm and this mask of questions is to say of its origin."""
        return self._names | {
            "arm": arm,
            "model_id": self.pair.model.id,
            "revisions": self._record.revisions,
            "settings": self._record.fixed_settings[self.pair.dataset.label],
            "questions": self.digest_of(questions),
        }

    @cached_property
    def question_ids(self) -> list[str]:
        """List the id of every question, by its number."""
        return question_ids(self.run, self.pair.dataset.label)

    def ids(self, questions: int) -> dict[int, str]:
        """Return, by number, the ids of the questions in a mask."""
        return {number: self.question_ids[number] for number in members(questions)}

    def digest_of(self, questions: int) -> str:
        """Return a digest of the ids and the texts of the questions in a mask."""
        numbers = members(questions)
        if not all(number in self._digests for number in numbers):
            start, stop = span_of(questions)
            read = stream_questions(self.run, self.pair.dataset.label, span_mask(start, stop))
            self._digests |= enumerate((digest(question.text) for question in read), start)
        return digest([(self.question_ids[number], self._digests[number]) for number in numbers])

    def check(self, source: SampleFile) -> None:
        """Raise ForeignFile if the file's ids, question text or provenance differ from the run's."""
        if source.path in self._checked:
            return
        if difference := next(self._differences(source), None):
            raise ForeignFile(
                f"{source.path} is not of this run: {difference}. Move out every file that was copied in "
                "from elsewhere. To pool two runs, export both and import the rows into a new one."
            )
        self._checked.add(source.path)

    def _differences(self, source: SampleFile) -> Iterator[str]:
        with opening(source.path) as file:
            said = json.loads(file.attrs["provenance"])
            numbers, ids = file["question"][:], file["question_id"][:]
        if (source.kind is Kind.IMPORT) != self.run.manifest.imported:
            yield "its traces were imported" if source.kind is Kind.IMPORT else "its traces were not imported"
        if source.block.questions.bit_length() > self.run.manifest.datasets[self.pair.dataset.label].count:
            yield "it has questions that the run lacks"
        numbers, rows = np.unique(numbers, return_index=True)
        for number, theirs in zip(numbers.tolist(), ids[rows].tolist(), strict=True):
            if theirs != encode(name := self.question_ids[number]).rstrip(b"\0"):
                yield f"it has the question '{theirs.decode()}' in the place of the run's '{name}'"
        if "questions" in said and said["questions"] != self.digest_of(source.block.questions):
            yield "its questions have another text than the run's"
        for name, theirs, own in self._facts(source, said):
            if theirs != own:
                yield f"its {name} is {json.dumps(theirs)[:200]}, and the run's is {json.dumps(own)[:200]}"

    def _facts(self, source: SampleFile, said: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
        """Yield each fact that both the file and the run record: its name, and the value in each."""
        arm, dataset = source.arm, self.pair.dataset.label
        own = self._names | {"arm": arm}
        yield from ((name, said[name], value) for name, value in own.items() if name in said)
        if source.kind is Kind.IMPORT:
            return
        for role, revision in said.get("revisions", {}).items():
            yield f"revision of the {role}", revision, self._record.revisions.get(role, revision)
        settings = self._record.fixed_settings.get(dataset, {})
        earlier = self._record.earlier_limits.get(dataset, [])
        if source.raises < len(earlier):
            settings = settings | {"max_tokens": earlier[source.raises], "context_length": None}
        for name, value in (UNSET | said["settings"] if "settings" in said else {}).items():
            if name == "schedules":
                yield f"arm {arm}", value.get(arm), settings.get(name, value).get(arm)
            else:
                yield name, value, settings.get(name, value)
