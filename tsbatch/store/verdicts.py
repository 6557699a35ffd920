"""A verdict file holds a slice's distinct answers with their grades, and says which one each trace gave."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tsbatch.fields import all_signals, further_signals, signal_columns, signals_by_row
from tsbatch.store.hdf5 import opening_derived, put, replacing
from tsbatch.store.texts import Texts
from tsbatch.tasks import Grade
from tsbatch.verdicts import Doubt, Verdict

NO_ANSWER, PADDING = -1, -2


class ArrayType(NamedTuple):
    """An array over [question, arm, trace] has this type, and this value where a cell has no more traces."""

    dtype: Any
    padding: Any


def trace_arrays() -> dict[str, ArrayType]:
    """List the arrays over [question, arm, trace] that a verdict file can hold."""
    return {
        "sample": ArrayType(np.int32, -1),
        "answer": ArrayType(np.int32, PADDING),
        "truncated": ArrayType(np.bool_, False),
        "doubt": ArrayType(np.int8, Doubt.NONE.value),
        "correct_by_rules": ArrayType(np.bool_, False),
        **{name: ArrayType(signal.in_arrays, signal.blank) for name, signal in all_signals().items()},
    }


def grade_signals(grades: list[Grade]) -> dict[str, np.ndarray]:
    """Return an array over the grades for each signal that any of them has."""
    signals = [grade.signals for grade in grades]
    return _of_the_grader(signal_columns(signals) if any(signals) else {})


def _of_the_grader(signals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Rename a `score` that came with a grade. It has seen the gold answer, and so must not pick one."""
    return {"grader_score" if name == "score" else name: values for name, values in signals.items()}


@dataclass(frozen=True)
class Answers:
    """These are a slice's distinct answers. Its i-th question has rows `first[i]` to `first[i + 1] - 1`."""

    first: np.ndarray
    verdict: np.ndarray
    final_correct: np.ndarray
    """1, 0, or -1 where the task has no such notion."""
    vote: np.ndarray
    """The answer's class within its question: equal keys share one. -1 where there is no key."""
    text: Texts
    detail: Texts
    """The grader's few words on why."""
    signals: dict[str, np.ndarray]
    """The further signals that the grader gave to any answer."""
    by_model: np.ndarray
    """bool: the verdict is that of a model as grader."""

    @classmethod
    def of(cls, graded: list[dict[str, Grade]]) -> "Answers":
        grades = [grade for question in graded for grade in question.values()]
        votes = []
        for question in graded:
            classes: dict[str, int] = {}
            votes += [
                -1 if g.key is None else classes.setdefault(g.key, len(classes)) for g in question.values()
            ]
        return cls(
            first=np.cumsum([0, *map(len, graded)]),
            verdict=np.array([grade.verdict for grade in grades], np.int8),
            final_correct=np.array(
                [-1 if g.final_correct is None else g.final_correct for g in grades], np.int8
            ),
            vote=np.array(votes, np.int32),
            text=Texts.of(
                name if grade.answer is None else grade.answer
                for question in graded
                for name, grade in question.items()
            ),
            detail=Texts.of(grade.detail[:300] for grade in grades),
            signals=grade_signals(grades),
            by_model=np.array([grade.by_model for grade in grades], bool),
        )


@dataclass(frozen=True)
class Verdicts:
    """This is the content of one verdict file."""

    arms: list[str]
    entropy_kind: str
    answers: Answers
    traces: dict[str, np.ndarray]
    """See `trace_arrays`. Each cell ascends by sample index; `answer` is a row of `answers`.

    `doubt` is left out where no trace has one, and so is a further signal. `correct_by_rules` is there only
    where a model has graded after the rules.
    """


@dataclass(frozen=True)
class Sources:
    """Sources say what a verdict file was made from, so that it can stand in for lost sample files."""

    answers: str
    """A digest of the run, and of all that decides which answer each of its traces gives."""
    grading: str
    """A digest of the grader, the gold answers, and the questions and arms in use."""
    stamps: list[str]
    """The stamps in the names of the sample files."""


@dataclass(frozen=True)
class VerdictContents:
    """These contents say which traces a verdict file holds."""

    arms: list[str]
    counts: np.ndarray
    """[question, arm]: the traces. In a launched run, only those of whole files up to the first gap."""
    entropy_kind: str
    sources: Sources | None
    """None in format 1."""


def write_verdicts(
    path: Path,
    graded: list[dict[str, Grade]],
    bases: list[str],
    arms: list[str],
    entropy_kind: str,
    traces: dict[str, np.ndarray],
    sources: Sources | None = None,
    whole: np.ndarray | None = None,
) -> None:
    """Write a verdict file. `bases` has, for each question, a digest of all that its grades depend on.

    `whole[question, arm]` counts a cell's first traces that came from whole files. The file stands in for no
    others, as a part may hold traces that are dropped later.
    """
    answers = Answers.of(graded)
    grades = [grade for question in graded for grade in question.values()]
    with replacing(path, "verdicts") as file:
        file.attrs["entropy_kind"] = entropy_kind
        Texts.of(arms).write(file, "arms")
        for name, values in traces.items():
            put(file, name, values)
        if "sample" in traces:
            file.attrs["gap_free"] = _is_gap_free(traces["sample"])
            counts = _counts(traces["sample"])
            put(file, "counts", counts if whole is None else np.minimum(counts, whole))
        if sources:
            Texts.of([json.dumps(asdict(sources))]).write(file, "sources")
        group = file.create_group("answers")
        for name in ("first", "verdict", "final_correct", "vote"):
            put(group, name, getattr(answers, name))
        for name, values in answers.signals.items():
            put(group, f"signal_{name}", values)
        if answers.by_model.any():
            put(group, "by_model", answers.by_model)
        answers.text.write(group, "text")
        Texts.of([grade.key or "" for grade in grades]).write(group, "key")
        answers.detail.write(group, "detail")
        Texts.of(bases).write(group, "basis")
        if any(grade.answer is not None for grade in grades):
            Texts.of(name for question in graded for name in question).write(group, "trace_digest")


def _is_gap_free(samples: np.ndarray) -> bool:
    return bool(((samples < 0) | (samples == np.arange(samples.shape[2]))).all())


def _counts(samples: np.ndarray) -> np.ndarray:
    """Count each cell's traces up to its first gap, and all of them, as an array over [2, question, arm]."""
    in_place = samples == np.arange(samples.shape[2], dtype=samples.dtype)
    return np.stack([np.count_nonzero(in_place, axis=2), np.count_nonzero(samples >= 0, axis=2)])


def read_contents(path: Path, past_gaps: bool) -> VerdictContents:
    """Read which traces a file holds. `past_gaps` is for an import, in which gaps mean nothing."""
    with opening_derived(path) as file:
        counts = file["counts"][:] if "counts" in file else _counts(file["sample"][:])
        sources = Sources(**json.loads(Texts.read(file, "sources")[0])) if "sources" in file else None
        return VerdictContents(
            list(Texts.read(file, "arms")), counts[int(past_gaps)], file.attrs["entropy_kind"], sources
        )


def _read_answers(file: dict) -> Answers:
    group = file["answers"]
    return Answers(
        **{name: group[name][:] for name in ("first", "verdict", "final_correct", "vote")},
        text=Texts.read(group, "text"),
        detail=Texts.read(group, "detail"),
        signals=_of_the_grader(
            {name: group[f"signal_{name}"][:] for name in further_signals() if f"signal_{name}" in group}
        ),
        by_model=group["by_model"][:] if "by_model" in group else np.zeros(len(group["verdict"]), bool),
    )


def read_verdicts(path: Path) -> Verdicts:
    with opening_derived(path) as file:
        traces = {name: file[name][:] for name in trace_arrays() if name != "sample" and name in file}
        if "signal_score" in file["answers"]:  # format 2 wrote a grader's number over the trace's own score
            traces["grader_score"] = traces.pop("score")
        if file.attrs.get("gap_free"):  # the usual case, in which unpacking the indices is a waste
            positions = np.arange(traces["answer"].shape[2], dtype=np.int32)
            traces["sample"] = np.broadcast_to(positions, traces["answer"].shape).copy()
            np.copyto(traces["sample"], -1, where=traces["answer"] == PADDING)
        else:
            traces["sample"] = file["sample"][:]
        return Verdicts(
            list(Texts.read(file, "arms")), file.attrs["entropy_kind"], _read_answers(file), traces
        )


def read_outcomes(path: Path) -> tuple[np.ndarray, Texts]:
    """Read only the verdict and the detail of each distinct answer."""
    with opening_derived(path) as file:
        return file["answers"]["verdict"][:], Texts.read(file["answers"], "detail")


def read_grades(path: Path) -> Iterator[tuple[str, dict[str, Grade]]]:
    """Yield, for each question, the digest of what its grades depend on, and the grade of each answer."""
    with opening_derived(path) as file:
        answers = _read_answers(file)
        keys, bases = (Texts.read(file["answers"], name) for name in ("key", "basis"))
        digests = Texts.read(file["answers"], "trace_digest") if "trace_digest" in file["answers"] else None
    signals = list(signals_by_row(answers.signals, len(answers.verdict)))
    for number, basis in enumerate(bases):
        grades = {}
        for row in range(answers.first[number], answers.first[number + 1]):
            final = None if answers.final_correct[row] < 0 else bool(answers.final_correct[row])
            key = None if answers.vote[row] < 0 else keys[row]
            name, shown = (digests[row], answers.text[row]) if digests else (answers.text[row], None)
            grades[name] = Grade(
                Verdict(answers.verdict[row]), key, final, answers.detail[row], signals[row], shown
            )
        yield basis, grades
