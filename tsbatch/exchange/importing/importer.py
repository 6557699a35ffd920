"""Carries out one import. The run changes only once every row has proved sound."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from tsbatch.errors import InputError
from tsbatch.exchange.drawings import pooled_drawing
from tsbatch.exchange.importing.merge import Merger
from tsbatch.exchange.importing.rows import RowReader, RowSettings
from tsbatch.exchange.importing.run import Naming, RunBuilder, check_naming
from tsbatch.exchange.importing.spool import Spool
from tsbatch.fields import score_column
from tsbatch.formats.findings import doubt, gathered
from tsbatch.formats.read import checked_encoding
from tsbatch.state.pair import PairState
from tsbatch.state.score_columns import import_scores
from tsbatch.stopping import Selected
from tsbatch.store.files import NO_ROOM, DiskFull, publish
from tsbatch.store.imports import read_expected_files, read_receipts, write_expected_files, write_receipt
from tsbatch.store.lock import SUBMIT_LOCK, locked
from tsbatch.store.questions import write_questions
from tsbatch.store.run import Run, check_new_folder
from tsbatch.text import counted

_TWICE = (
    "The same traces seem to be imported twice, as when shards come beside their merged copy. They were "
    "kept, and count as more samples. If they are copies, import into a new --run-dir without them."
)


@dataclass(frozen=True)
class ImportOutcome:
    """This says what an import added to its run, and what the user should know about it."""

    run: Run
    added: int
    already_held: int
    notices: list[str]


def import_samples(
    files: Sequence[Path], path: Path, naming: Naming, rows: RowSettings | None = None
) -> ImportOutcome:
    """Add the traces in `files` to the imported run at `path`, which is made if need be."""
    reader = RowReader(rows or RowSettings())
    if encoding := reader.settings.encoding:
        naming = replace(naming, encoding=checked_encoding(encoding))
    check_naming(naming)
    _existing(path)
    for file in files:
        if not file.exists():
            raise InputError(f"{file}: there is no such file. Check the path.")
    with gathered() as findings, _folder_unless_failed(path):
        spool, receipts = Spool(path), read_receipts(path).values()
        for file in files:
            spool.add(file, reader, receipts)
        findings.stop_if_faulty()
        with locked(path, SUBMIT_LOCK):
            imported = _merge(spool, path, naming, reader)
        suspects = [findings.doubts_message()] if findings.doubts else []
        findings.doubts.clear()
    return replace(imported, notices=imported.notices + suspects)


def _existing(path: Path) -> Run | None:
    if not Run.exists(path):
        check_new_folder(path)
        return None
    run = Run.open(path)
    if not run.manifest.imported:
        raise InputError(
            f"{path} was launched from a config, and takes no other samples. Use a new --run-dir."
        )
    return run


@contextmanager
def _folder_unless_failed(path: Path) -> Iterator[None]:
    new = list(takewhile(lambda folder: not folder.exists(), (path / "jobs", path, *path.parents)))
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException as error:
        for folder in new:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise DiskFull(
                f"{path}: the disk or its quota is full. An import needs room for its input, unpacked. "
                "Free some space, and import again."
            ) from error
        raise


def _merge(spool: Spool, path: Path, naming: Naming, reader: RowReader) -> ImportOutcome:
    builder = RunBuilder(path, _existing(path), naming, spool, reader.asked)
    run = builder.build()
    for column in map(score_column, run.config.scorers):
        if column in spool.score_columns:
            raise InputError(
                f"The rows have the column '{column}', and a scorer of {path} has that name. Their scores "
                f"would mix. Add --column {column}=none, or rename it with --column score_NAME={column}."
            )
    pairs = {(pair.model.label, pair.dataset.label): PairState(run, pair) for pair in run.pairs}
    with run.saving() as draft:
        merger = Merger(spool, read_receipts(path), draft / ".written")
        for arm, traces in sorted(builder.traces.items()):
            ids = list(builder.questions[arm[1]].ids)
            merger.add(pairs[arm[:2]], arm, ids, traces, builder.questions_of(traces))
        _record_drawings(builder, run, merger, reader.settings.renumber)
        remains = _record(builder, run, merger, draft)
    for file in remains:
        file.unlink(missing_ok=True)
    for file, count in merger.repeating_files():
        doubt(_TWICE, f"{file}: {count:,} of its traces have the same text as others of their cell")
    notices = [*_notices(builder, run, merger), *_store_scores(run, merger)]
    return ImportOutcome(run, int(merger.is_new.sum()), merger.already_held, notices)


def _fed_pairs(run: Run, merger: Merger) -> dict[tuple[str, str], PairState]:
    """Look afresh at the pairs that this import has traces of."""
    pairs = {(pair.model.label, pair.dataset.label): pair for pair in run.pairs}
    return {names: PairState(run, pairs[names]) for names in dict.fromkeys(arm[:2] for arm in merger.placed)}


def _record_drawings(builder: RunBuilder, run: Run, merger: Merger, renumbered: bool) -> None:
    """Enter in the manifest how the traces of each arm that this import feeds were drawn."""
    for pair, arms in builder.lots.items():
        model, dataset = pair.model.label, pair.dataset.label
        for arm, lots in arms.items():
            if placed := merger.placed.get((model, dataset, arm)):
                held = sum(lot.traces for lot in lots if lot.place == str(builder.path))
                drawing = pooled_drawing(
                    pair, arm, lots, held + merger.is_new[placed.traces].sum(), renumbered
                )
                run.manifest.drawings.setdefault(model, {}).setdefault(dataset, {})[arm] = drawing


def _record(builder: RunBuilder, run: Run, merger: Merger, draft: Path) -> list[Path]:
    """Put the whole import into the `draft` of a change. Return the damaged files that it makes needless."""
    drafted, pairs, remains = Run(draft, run.manifest), _fed_pairs(run, merger), []
    for name, questions in builder.questions.items():
        write_questions(run, name, questions, draft)
    for receipt in merger.receipts.values():
        write_receipt(draft, receipt)
    digests: dict[tuple[str, str], set[str]] = defaultdict(set)
    for arm, placed in merger.placed.items():
        for number in np.unique(merger.spool.file_numbers(placed.traces)):
            file = merger.spool.files[number]
            digests[arm[:2]] |= {file.digest, *(old.digest for old in file.earlier)}
    for names, pair_state in pairs.items():
        expected = _healed(pair_state, digests[names])
        remains += [
            run.folder("samples", pair_state.pair) / f"{name}{suffix}"
            for name in _lost(pair_state)
            for suffix in ("", ".bad")
            if name not in expected
        ]
        fresh = {f"T{w.arm[2]}/{w.file.name}": w.sources for w in merger.written if w.arm[:2] == names}
        write_expected_files(drafted, pair_state.pair, expected | fresh)
    for each in merger.written:
        folder = draft / pairs[each.arm[:2]].arm_folder(each.arm[2]).relative_to(run.path)
        folder.mkdir(parents=True, exist_ok=True)
        publish(each.file.path, folder / each.file.name)
    return remains


def _store_scores(run: Run, merger: Merger) -> Iterator[str]:
    """Store the rows' scores, and say what that changes for traces that the run had. The last row counts."""
    pairs, added, replaced = _fed_pairs(run, merger), Counter[str](), Counter[str]()
    for arm, placed in merger.placed.items():
        traces, questions, samples = placed.at(slice(None, None, -1))
        for column, values in merger.spool.scores(traces):
            taken = import_scores(run, pairs[arm[:2]].pair, column, arm[2], questions, samples, values)
            added[column] += max(0, taken.new - int((merger.is_new[traces] & ~np.isnan(values)).sum()))
            replaced[column] += taken.replaced
    for column, count in (+added).items():
        yield f"Added '{column}' to {counted(count, 'trace')} that the run had."
    for column, count in (+replaced).items():
        yield f"Replaced '{column}' of {counted(count, 'trace')}, as the rows have other scores."


def _lost(pair_state: PairState) -> list[str]:
    """Name the pair's lost files, each with its arm's folder."""
    return [f"{file.folder.name}/{file.name}" for file in pair_state.source.lost_files]


def _healed(pair_state: PairState, digests: set[str]) -> dict[str, list[str]]:
    """Return the pair's expected files, less the lost ones whose every source was now imported again."""
    expected = read_expected_files(pair_state.run, pair_state.pair)
    for name in _lost(pair_state):
        expected[name] = [digest for digest in expected[name] if digest not in digests]
        if not expected[name]:
            del expected[name]
    return expected


def _notices(builder: RunBuilder, run: Run, merger: Merger) -> Iterator[str]:
    files = merger.spool.files
    yield from builder.notices
    if skipped := len(merger.spool.bodies) - sum(map(len, builder.traces.values())):
        yield f"Left out {skipped:,} traces of other models or data sets, or of excluded questions."
    yield from _notices_of_drawings(run, merger)
    if not builder.from_rows and (both := [file for file in files if file.has_both]):
        yield (
            f"{both[0].path} has both text and answers. Answers are extracted from the text, as that column "
            "often holds the gold answer. If it holds the model's, add --column answer=NAME."
        )
    for dataset in run.config.datasets:
        old = builder.held.get(dataset.label, dataset)
        if (old.extract, old.grading) != (dataset.extract, dataset.grading):
            yield f"The new extraction or grading also holds for the samples that {dataset.label} had before."
    has_grader = any(dataset.grader for dataset in run.config.datasets if dataset.label in builder.questions)
    for file in files:
        if file.is_blank:
            yield f"Every trace in {file.path} is empty, and counts as having no answer. Check its columns."
        if file.is_graded_by_model and not has_grader:
            yield (
                f"A model graded some traces in {file.path}, and here the rules alone will. For the same "
                "verdicts, import again with --set grader.model=NAME."
            )
        if len(file.sole_answers) >= 5 and all(
            _is_gold(builder, *each) for each in file.sole_answers.items()
        ):
            yield (
                f"Every answer in {file.path} is the gold answer. If the output is in another column, "
                "import into a new --run-dir with --column text=NAME."
            )
    for pair in run.pairs:
        if lost := PairState(run, pair).source.lost_files:
            yield f"{pair} still lacks {len(lost)} damaged sample file(s). Import its other files again too."


def _is_gold(builder: RunBuilder, question_id: str, answer: str | None) -> bool:
    having = (questions for questions in builder.questions.values() if question_id in questions.ids)
    return any(questions.with_id(question_id).answer == answer for questions in having)


def _notices_of_drawings(run: Run, merger: Merger) -> Iterator[str]:
    """Say what becomes of traces that were selected, and of cells with gaps."""
    gaps: Counter[str] = Counter()
    for names, pair_state in _fed_pairs(run, merger).items():
        source = pair_state.source
        if not source.stopping.is_in_order:
            reasons = sorted(
                {word for each in source.drawings.values() for word in (each.left_out or "").split()}
            )
            why = f" (left_out: {', '.join(reasons)})" if reasons else ""
            yield f"The traces of {source.pair} are a selection{why}, and give no Pass@K. {Selected.remedy}"
            continue
        for arm, drawing in source.drawings.items():
            if drawing.planned_samples is None:
                effect = (
                    "An export keeps them; Pass@K and voting take the samples in order, without the gaps."
                )
            elif drawing.partial:
                effect = "Their run was unfinished, so each counts only up to its first gap."
            else:
                effect = (
                    "If rows were taken out of the export, it gives no Pass@K until they are imported too."
                )
            gaps[effect] += merger.cells_with_gaps[(*names, arm)]
    for effect, cells in (+gaps).items():
        yield f"The sample indices of {cells:,} cell(s) have gaps. {effect}"
