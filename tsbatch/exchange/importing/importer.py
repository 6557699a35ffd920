"""Carries out one import. The run changes only once every row has proved sound."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from tsbatch.errors import InputError
from tsbatch.exchange.drawings import pooled_drawing
from tsbatch.exchange.importing.merge import Merger, Written
from tsbatch.exchange.importing.rows import RowReader, RowSettings
from tsbatch.exchange.importing.run import Naming, RunBuilder, check_naming
from tsbatch.exchange.importing.spool import Spool, Spooled
from tsbatch.formats.findings import doubt, gathered
from tsbatch.formats.read import checked_encoding
from tsbatch.state.pair import PairState
from tsbatch.stopping import Selected
from tsbatch.store.files import NO_ROOM, DiskFull, publish
from tsbatch.store.imports import read_expected_files, read_receipts, write_expected_files, write_receipt
from tsbatch.store.lock import SUBMIT_LOCK, locked
from tsbatch.store.questions import write_questions
from tsbatch.store.run import Run, check_new_folder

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
    with gathered() as findings, _folder_unless_failed(path), closing(Spool(path)) as spool:
        receipts = read_receipts(path).values()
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
        if isinstance(error, sqlite3.OperationalError):
            raise DiskFull(f"Sorting the rows failed ({error}). Set TMPDIR to a folder with room.") from error
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise DiskFull(
                f"{path}: the disk or its quota is full. An import needs room for its input, unpacked. "
                "Free some space, and import again."
            ) from error
        raise


def _merge(spool: Spool, path: Path, naming: Naming, reader: RowReader) -> ImportOutcome:
    builder = RunBuilder(path, _existing(path), naming, reader.asked.listed)
    builder.name_groups(spool.files)
    run = builder.build()
    merger = Merger(run, spool, builder.cells, builder.questions)
    with run.saving() as draft:
        written = merger.write(read_receipts(path), draft / ".written")
        _record_drawings(builder, merger.run, written, reader.settings.renumber)
        remains = _record(builder, merger, written, draft)
    for file in remains:
        file.unlink(missing_ok=True)
    for file, count in merger.repeating_files():
        doubt(_TWICE, f"{file}: {count:,} of its traces have the same text as others of their cell")
    added = sum(each.file.totals.traces for each in written)
    return ImportOutcome(run, added, merger.already_held, list(_notices(builder, merger)))


def _record_drawings(builder: RunBuilder, run: Run, written: Sequence[Written], renumbered: bool) -> None:
    """Enter in the manifest how the traces of each arm that this import feeds were drawn."""
    fed, added = {cell[:3] for cell in builder.cells.values()}, Counter[tuple[str, str, str]]()
    for each in written:
        added[each.arm] += each.file.totals.traces
    for pair, arms in builder.lots.items():
        model, dataset = pair.model.label, pair.dataset.label
        for arm, lots in arms.items():
            if (model, dataset, arm) in fed:
                held = sum(lot.traces for lot in lots if lot.place == str(builder.path))
                drawing = pooled_drawing(pair, arm, lots, held + added[model, dataset, arm], renumbered)
                run.manifest.drawings.setdefault(model, {}).setdefault(dataset, {})[arm] = drawing


def _record(builder: RunBuilder, merger: Merger, written: Sequence[Written], draft: Path) -> list[Path]:
    """Put the whole import into the `draft` of a change. Return the damaged files that it makes needless."""
    run, drafted, remains = merger.run, Run(draft, merger.run.manifest), []
    for name, questions in builder.questions.items():
        write_questions(run, name, questions, draft)
    for receipt in merger.receipts.values():
        receipt.numbers = {cell: runs for cell, runs in receipt.numbers.items() if runs}
        write_receipt(draft, receipt)
    for names in dict.fromkeys(cell[:2] for cell in merger.cells):
        sources = [file for file in merger.spool.files if _feeds(file, names, merger)]
        digests = {file.digest for file in sources} | {old.digest for file in sources for old in file.earlier}
        pair_state = PairState(run, merger.pairs[names].pair)
        expected = _healed(pair_state, digests)
        remains += [
            run.folder("samples", pair_state.pair) / f"{name}{suffix}"
            for name in _lost(pair_state)
            for suffix in ("", ".bad")
            if name not in expected
        ]
        fresh = {f"T{w.arm[2]}/{w.file.name}": w.sources for w in written if w.arm[:2] == names}
        write_expected_files(drafted, pair_state.pair, expected | fresh)
    for each in written:
        folder = draft / merger.folder(each.arm).relative_to(run.path)
        folder.mkdir(parents=True, exist_ok=True)
        publish(each.file.path, folder / each.file.name)
    return remains


def _feeds(file: Spooled, names: tuple[str, str], merger: Merger) -> bool:
    return any(merger.cell_of_group.get(facts.number, ())[:2] == names for facts in file.groups.values())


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


def _notices(builder: RunBuilder, merger: Merger) -> Iterator[str]:
    files = merger.spool.files
    yield from builder.notices
    groups = [facts for file in files for facts in file.groups.values()]
    if skipped := sum(facts.traces for facts in groups if facts.number not in builder.cells):
        yield f"Left out {skipped:,} traces of other models or data sets, or of excluded questions."
    yield from _notices_of_drawings(merger)
    if not builder.from_rows and (both := [file for file in files if file.has_both]):
        yield (
            f"{both[0].path} has both text and answers. Answers are extracted from the text, as that column "
            "often holds the gold answer. If it holds the model's, add --column answer=NAME."
        )
    for dataset in merger.run.config.datasets:
        old = builder.held.get(dataset.label, dataset)
        if (old.extract, old.grading) != (dataset.extract, dataset.grading):
            yield f"The new extraction or grading also holds for the samples that {dataset.label} had before."
    gold = {(question.id, question.answer) for listed in builder.questions.values() for question in listed}
    for file in files:
        if file.is_blank:
            yield f"Every trace in {file.path} is empty, and counts as having no answer. Check its columns."
        if len(file.sole_answers) >= 5 and gold.issuperset(file.sole_answers.items()):
            yield (
                f"Every answer in {file.path} is the gold answer. If the output is in another column, "
                "import into a new --run-dir with --column text=NAME."
            )
    for pair in merger.run.pairs:
        if lost := PairState(merger.run, pair).source.lost_files:
            yield f"{pair} still lacks {len(lost)} damaged sample file(s). Import its other files again too."


def _notices_of_drawings(merger: Merger) -> Iterator[str]:
    """Say what becomes of traces that were selected, and of cells with gaps."""
    gaps: Counter[str] = Counter()
    for names in dict.fromkeys(cell[:2] for cell in merger.cells):
        source = PairState(merger.run, merger.pairs[names].pair).source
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
