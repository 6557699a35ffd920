"""Finds the answers that failed through the grader's fault, or for want of a package."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tsbatch.analysis.suspects import Suspect
from tsbatch.config.pairs import task_name
from tsbatch.pool import Pool
from tsbatch.state.pair import PairState
from tsbatch.store.questions import stream_questions
from tsbatch.store.texts import Texts
from tsbatch.store.verdicts import read_outcomes
from tsbatch.tasks.math.plain import plain_value
from tsbatch.text import counted, listed
from tsbatch.verdicts import Verdict

MANY_FAILURES = 0.05
"""If the grader failed on this share of the traces, the results are probably wrong."""
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: (\w+)")


@dataclass
class GraderFaults:
    """This counts the distinct answers of a pair that could not be graded fairly, by their cause."""

    errors: Counter[str] = field(default_factory=Counter)
    """The grader's errors, by their message."""
    missing_modules: Counter[str] = field(default_factory=Counter)
    """The programs that failed on an import, by the module's name."""

    @property
    def commonest_error(self) -> str:
        return self.errors.most_common(1)[0][0].rstrip(".")


def grader_faults(pair_state: PairState) -> GraderFaults:
    """Read the faults from those of the pair's verdict files that are up to date."""
    faults, is_code = GraderFaults(), _is_code(pair_state)
    for verdicts, details in _outcomes(pair_state):
        faults.errors.update(details[row] for row in np.flatnonzero(verdicts == Verdict.GRADER_ERROR))
        wrong = np.flatnonzero(verdicts == Verdict.WRONG) if is_code else ()
        found = (_MISSING_MODULE.search(details[row]) for row in wrong)
        faults.missing_modules.update(match[1] for match in found if match)
    return faults


def has_graded_any(pair_state: PairState) -> bool:
    """Say whether the grader gave a verdict on any answer. It usually reads only one file."""
    return any((verdicts != Verdict.GRADER_ERROR).any() for verdicts, _ in _outcomes(pair_state))


def _outcomes(pair_state: PairState) -> Iterator[tuple[np.ndarray, Texts]]:
    return (read_outcomes(slice_.path) for slice_ in pair_state.slices if pair_state.has(slice_.path))


def grading_suspects(pair_state: PairState, pool: Pool) -> Iterator[Suspect]:
    """Name a grader that failed or is lenient, and the imports on which programs failed."""
    yield from _lenient(pair_state, pool)
    failed = int(np.count_nonzero(pool.verdict == Verdict.GRADER_ERROR.value))
    if not (failed or _is_code(pair_state)):
        return
    faults, traces = grader_faults(pair_state), int(pool.n.sum())
    if failed and faults.errors:
        yield Suspect(
            pool.model,
            pool.dataset,
            "grader_error",
            "severe" if failed >= MANY_FAILURES * traces else "warning",
            f"The grader failed on {failed:,} of {traces:,} traces, which count as not correct. Its "
            f"commonest error was: {faults.commonest_error}.",
            "Mend the cause, then run `tsbatch verify RUN`, which grades those traces again.",
        )
    if faults.missing_modules:
        modules = [f"`import {name}`" for name, _ in faults.missing_modules.most_common()]
        yield Suspect(
            pool.model,
            pool.dataset,
            "missing_module",
            "warning",
            f"{counted(faults.missing_modules.total(), 'program')} failed on {listed(modules, 3)}, and "
            "may be right in all else.",
            "To allow a package, install it and add it to `packages` in the data set's `grading:` section.",
        )


def _lenient(pair_state: PairState, pool: Pool) -> Iterator[Suspect]:
    """Name a model as grader that accepts a whole number where the gold answer is another one."""
    if pool.correct_by_rules is None:
        return
    is_accepted = pool.correct & ~pool.correct_by_rules
    golds = [
        question.answer for question in stream_questions(pair_state.run, pool.dataset, pair_state.questions)
    ]
    found: Counter[tuple[str, str, str]] = Counter()
    for row in np.flatnonzero(is_accepted.any(axis=(1, 2))).tolist():
        gold = golds[row]
        for answer, traces in Counter(pool.answer[row][is_accepted[row]].tolist()).items():
            text = pool.answer_texts[row][answer] if answer >= 0 else ""
            ours, theirs = plain_value(text), plain_value(gold)
            if isinstance(ours, int) and isinstance(theirs, int) and ours != theirs:
                found[text, gold, pool.question_ids[row]] = traces
    if found:
        (text, gold, question), traces = found.most_common(1)[0][0], int(pool.n.sum())
        yield Suspect(
            pool.model,
            pool.dataset,
            "lenient_grader",
            "severe" if found.total() >= MANY_FAILURES * traces else "warning",
            f"The grader accepted {found.total():,} of {traces:,} traces whose answer is another whole "
            f"number than the gold answer, such as {text} for {gold} in question {question}.",
            "Unless those gold answers are wrong, name a stronger model, or remove the grader with "
            "`tsbatch grade RUN --set grader=`.",
        )


def _is_code(pair_state: PairState) -> bool:
    return task_name(pair_state.pair.dataset) == "code"
