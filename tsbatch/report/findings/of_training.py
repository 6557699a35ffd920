"""Writes the findings of a run of checkpoints: what training changes, and which one to use."""

from collections.abc import Sequence

from tsbatch.analysis.checkpoints import Crossing, Training
from tsbatch.analysis.figure import Contest
from tsbatch.analysis.ranking import Entrant
from tsbatch.report.findings.base import Findings
from tsbatch.report.findings.sentences import who_is_best, with_samples
from tsbatch.report.words import gain, on_data, percent
from tsbatch.text import counted

_VERBS = {"better": "rises", "worse": "falls", "inconclusive": "does not clearly change,"}


def training_findings(trainings: Sequence[Training]) -> Findings:
    """Answer for the first data set's last checkpoint, and then for the other data sets and series."""
    ends = [(training, last) for training in trainings for last in _last_checkpoints(training)]
    changes = [_change(*end, names_dataset=len(trainings) > 1) for end in ends]
    details = [_details(*end) for end in ends]
    verdicts, advice = [], []
    for training in trainings:
        where = on_data(training.reference.dataset) if len(trainings) > 1 else ""
        for k in _ks(training):
            contest = Contest(each.at(k) for each in training.everyone)
            verdicts.append((f"{training.reference.dataset}: " if where else "") + who_is_best(contest))
            advice += [] if contest.rivals else [f"{with_samples(k)}{where}, use {contest.leader.name}."]
    question = f"What does training change{on_data(*(training.reference.dataset for training in trainings))}?"
    sentences = [details[0], *(changes[1:3] or verdicts[:1])]
    evidence = [text for text in (*changes[1:], *details, *verdicts) if text not in sentences]
    return Findings(question, [changes[0], *sentences], evidence, advice)


def _last_checkpoints(training: Training) -> list[Entrant]:
    """List the checkpoint with the highest step of each series."""
    return list({each.series: each for each in training.checkpoints if each.step is not None}.values())


def _ks(training: Training) -> list[int]:
    return sorted({1, training.largest_k})


def _change(training: Training, last: Entrant, names_dataset: bool) -> str:
    clauses, is_in_doubt = [], last.in_doubt or training.reference.in_doubt
    for k in _ks(training):
        before, after = training.reference.at(k), last.at(k)
        verb = "goes" if is_in_doubt else _VERBS[after.minus(before).outcome]
        clauses.append(f"Pass@{k:,} {verb} from {percent(before.value)}% to {percent(after.value)}%")
    where = f" on {last.dataset}" if names_dataset else ""
    doubt = " These figures are in doubt." if is_in_doubt else ""
    return f"Between {training.reference.model} and {last.model}{where}, {', and '.join(clauses)}.{doubt}"


def _details(training: Training, last: Entrant) -> str:
    reference = training.reference
    gains = ", and ".join(f"Pass@{k:,} by {gain(last.at(k).minus(reference.at(k)))}" for k in _ks(training))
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
