"""Writes the findings of a run of checkpoints: what training changes, and which one to use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tsbatch.analysis.checkpoints import Checkpoint, Crossing, Training
from tsbatch.analysis.intervals import Difference, paired_difference
from tsbatch.report.findings.base import Findings
from tsbatch.report.words import gain, on_data, percent
from tsbatch.text import counted

_VERBS = {"better": "rises", "worse": "falls"}


def training_findings(trainings: Sequence[Training], others: Findings) -> Findings:
    """Answer for the first data set's last checkpoint, and then for the other data sets and series.

    `others` are the run's findings on all but its models, which follow these.
    """
    ends = [(training, last) for training in trainings for last in _last_checkpoints(training)]
    where = on_data(*(training.reference.dataset for training in trainings))
    changes = [_change(*end, names_dataset=len(trainings) > 1) for end in ends]
    details = [_details(*end) for end in ends]
    return replace(
        others,
        question=f"What does training change{where}?",
        lead=changes[0],
        sentences=[details[0], *changes[1:3], *others.sentences],
        evidence=[*changes[3:], *details[1:], *others.evidence],
        advice=[*(text for training in trainings[:3] for text in _which_to_use(training)), *others.advice],
    )


def _last_checkpoints(training: Training) -> list[Checkpoint]:
    """List the checkpoint with the highest step of each series."""
    return list({each.series: each for each in training.checkpoints if each.step is not None}.values())


def _ks(training: Training) -> list[int]:
    return sorted({1, training.largest_k})


def _pass_at(checkpoint: Checkpoint, k: int) -> float:
    return float(checkpoint.cells.pass_at_k([k]).mean())


def _difference(training: Training, checkpoint: Checkpoint, k: int) -> Difference:
    return paired_difference(
        (checkpoint.cells.pass_at_k([k]) - training.reference.cells.pass_at_k([k]))[:, 0]
    )


def _change(training: Training, last: Checkpoint, names_dataset: bool) -> str:
    clauses = []
    for k in _ks(training):
        span = f"from {percent(_pass_at(training.reference, k))}% to {percent(_pass_at(last, k))}%"
        verb = _VERBS.get(_difference(training, last, k).outcome)
        clauses.append(
            f"Pass@{k:,} {verb} {span}" if verb else f"Pass@{k:,} does not clearly change ({span})"
        )
    where = f" on {last.dataset}" if names_dataset else ""
    return f"Between {training.reference.model} and {last.model}{where}, {', and '.join(clauses)}."


def _details(training: Training, last: Checkpoint) -> str:
    reference = training.reference
    gains = ", and ".join(f"Pass@{k:,} by {gain(_difference(training, last, k))}" for k in _ks(training))
    text = f"On {last.dataset} ({counted(len(last.question_ids), 'question')}), {last.model} changes {gains}."
    text += _crossing(training.crossings[training.checkpoints.index(last)], reference.model)
    if last.mean_entropy is not None and reference.mean_entropy is not None:
        text += f" Entropy goes from {reference.mean_entropy:.2f} to {last.mean_entropy:.2f} nats."
    return text


def _crossing(found: Crossing, reference: str) -> str:
    if found.k is None:
        return ""
    what = "falls behind" if found.starts == "ahead" else "overtakes"
    doubt = "" if found.high else ", but that could be chance"
    if found.high and found.low == 1:
        doubt = f", though it may never have been {found.starts}"
    high = f"{found.high:,}" if found.high else f"over {found.largest_k:,}"
    return f" It {what} {reference} at K = {found.k:,} (95% interval {found.low or 1:,} to {high}){doubt}."


def _which_to_use(training: Training) -> Iterator[str]:
    everyone, k = [training.reference, *training.checkpoints], training.largest_k
    alone = max(everyone, key=lambda each: _pass_at(each, 1))
    with_many = max(everyone, key=lambda each: _pass_at(each, k))
    text = f"For one sample{on_data(alone.dataset)}, use {alone.model} ({percent(_pass_at(alone, 1))}%)."
    if percent(_pass_at(with_many, k)) != percent(_pass_at(alone, k)):
        text += (
            f" If you can check {k:,} answers, {with_many.model} solves more "
            f"({percent(_pass_at(with_many, k))}% against {percent(_pass_at(alone, k))}%)."
        )
    yield f"{text} The best of many is flattered by chance, so confirm it on other questions."
