"""Holds the task for theory-of-mind questions, as in Hi-ToM."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from tsbatch.errors import InputError
from tsbatch.formats.row import shown
from tsbatch.tasks.base import Grade, Question, Task, TaskSettings
from tsbatch.tasks.choice.rows import LETTERS, choices_of
from tsbatch.tasks.rows import ID_NAMES, NAMES, Columns, identified_rows
from tsbatch.tasks.tom.replies import SAME, parse, place_in
from tsbatch.tasks.tom.story import UNKNOWN, StoryError, beliefs, steps_of
from tsbatch.verdicts import Verdict

_NAMES = {
    "id": ("sample_id", *ID_NAMES),
    "story": ("story", "context"),
    "question": NAMES["question"],
    "choices": ("choices", "options"),
    "answer": NAMES["answer"],
}

_PROMPT = """\
You will read a story in numbered steps and a question about where something is, or where someone thinks \
it is. Work out what the answer to the question would be if the story stopped after each step.

Rules:
- People see all that happens in the room they are in, and nothing that happens after they leave it.
- "A thinks B thinks ..." changes when the object is shown or moved while everyone named is in the room.
- A claim may be a lie, and does not move the object. Everyone hears a public claim; only the person told \
hears a private one.
- A listener believes a claim only if the speaker left the object's room later than the listener did.
- A speaker thinks that each listener believes the claim. A listener who believes it thinks that the \
speaker does too. Claims change no other belief about beliefs.

You may reason first. End with one line for every step, giving only a container's name, or "unknown" while \
there is no belief yet, and then the final answer, as in this example.

Story:
1 Priya, Tomas and Wen entered the studio.
2 The fig is in the grey_tin.
3 Priya moved the fig to the white_jar.
4 Priya exited the studio.
5 Wen likes the grey_tin.
6 Tomas moved the fig to the black_sack.
7 Tomas exited the studio.
8 Wen exited the studio.
Question: Where does Tomas think Priya thinks the fig is?
Choices: A. black_sack, B. grey_tin, C. white_jar

Step 1: unknown
Step 2: grey_tin
Step 3: white_jar
Step 4: white_jar
Step 5: white_jar
Step 6: white_jar
Step 7: white_jar
Step 8: white_jar
Answer: white_jar

Now do the same for this story.

{question}"""


class TomTask(Task):
    """This task counts a trace as right only if its belief is right after every step."""

    version = "4"
    takes_grader = False
    prompt = _PROMPT

    def __init__(self, settings: TaskSettings | None = None) -> None:
        super().__init__(settings)
        if self.settings.extract is not None:
            raise InputError("The task 'tom' reads a belief for each step, not one answer. Remove `extract`.")
        if self.settings.options:
            raise InputError("The task 'tom' has no `grading` settings. Remove them.")
        self._columns = Columns(self.settings, _NAMES)

    def load(self, path: Path) -> Iterator[Question]:
        columns = self._columns
        for identity, row in identified_rows(path, columns):
            story, question, answer = (
                columns.required(row, name) for name in ("story", "question", "answer")
            )
            try:
                steps = steps_of(story)
            except StoryError as error:
                raise row.error(f"{error}. The task 'tom' takes rows like Hi-ToM's.") from None
            choices = list(choices_of(row, columns).values())
            lines = ["Story:", *(f"{n} {step}" for n, step in enumerate(steps, 1)), f"Question: {question}"]
            if choices:
                lines.append("Choices: " + ", ".join(map("{}. {}".format, LETTERS, choices)))
            answer = dict(zip(LETTERS, choices, strict=False)).get(answer, answer)
            data = {"steps": steps, "question": question, "choices": choices}
            yield Question(identity, "\n".join(lines), answer, data=data)

    def check(self, questions: Sequence[Question]) -> None:
        for question in questions:
            try:
                _true_beliefs(question)
            except StoryError as error:
                raise InputError(f"Question {shown(question.id)}: {error}. Correct or remove it.") from None

    def extract(self, text: str) -> str | None:
        return str(parse(text)) or None

    def grade(self, question: Question, answer: str) -> Verdict:
        return self.assess(question, [answer])[0].verdict

    def assess(self, question: Question, answers: Sequence[str]) -> list[Grade]:
        try:
            truth = _true_beliefs(question)
        except StoryError as error:
            return [Grade(Verdict.GRADER_ERROR, None, detail=str(error))] * len(answers)
        places = _places(question)
        return [_grade(answer, truth, places) for answer in answers]


def _true_beliefs(question: Question) -> list[str]:
    truth = [place.lower() for place in beliefs(question.data["steps"], question.data["question"])]
    if truth[-1] != question.answer.lower().replace(" ", "_"):
        raise StoryError(f"its answer is {shown(question.answer)}, but the story's rules give '{truth[-1]}'")
    return truth


def _places(question: Question) -> dict[str, str]:
    """Return every container of the story and of the choices, the latter under their letters."""
    in_story = re.findall(r"(?:is in|to) the (\w+)", " ".join(question.data["steps"]).lower())
    listed = (choice.lower().replace(" ", "_") for choice in question.data["choices"])
    return {place: place for place in in_story} | dict(zip(LETTERS.lower(), listed, strict=False))


def _grade(answer: str, truth: list[str], places: dict[str, str]) -> Grade:
    reply = parse(answer)
    if not reply.steps and not reply.final:
        reply = parse(f"answer: {answer}")
    known = {phrase: place_in(phrase, places) for phrase in set(reply.steps.values())}
    stated: list[str | None] = []
    for number in range(1, len(truth) + 1):
        place = known.get(reply.steps.get(number, ""))
        stated.append((stated[-1] if stated else UNKNOWN) if place == SAME else place)
    final = place_in(reply.final, places) if reply.final else stated[-1]
    if final is None and not any(stated):
        return Grade(Verdict.NO_ANSWER, None, False, "no container is named")

    # The key is the whole list, as that is what is graded: traces that vote together share one verdict.
    runs = [f"{place} x{len(list(run))}" for place, run in groupby(stated)]
    key = f"{final} ({', '.join(runs)})" if final and all(stated) else None
    for number, (given, right) in enumerate(zip(stated, truth, strict=True), 1):
        if given != right:
            detail = f"step {number}: {given or 'no belief given'}, should be {right}"
            return Grade(Verdict.WRONG, key, final == truth[-1], detail)
    if final != truth[-1]:
        return Grade(Verdict.WRONG, key, False, "the final answer differs from the last step")
    return Grade(Verdict.CORRECT, key, True)
