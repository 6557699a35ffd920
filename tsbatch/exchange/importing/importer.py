"""This module carries out one import. The run changes only once every row has proved sound."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from tsbatch.errors import InputError
from tsbatch.exchange.importing.asked import Asked
from tsbatch.exchange.importing.merge import Merger, Written
from tsbatch.exchange.importing.rows import RowReader, RowSettings
from tsbatch.exchange.importing.run import Naming, RunBuilder, check_naming
from tsbatch.exchange.importing.spool import Spool, Spooled
from tsbatch.formats.findings import doubt, gathered
from tsbatch.formats.read import checked_encoding
from tsbatch.state.pair import PairState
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
class Imported:
    """This says what an import added to its run, and what the user should know about it."""

    run: Run
    added: int
    already_held: int
    notices: list[str]


def import_samples(
    files: Sequence[Path], path: Path, naming: Naming, rows: RowSettings | None = None
) -> Imported:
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
            imported = _merge(spool, path, naming, reader.asked.listed)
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


def _merge(spool: Spool, path: Path, naming: Naming, asked: Sequence[Asked]) -> Imported:
    builder = RunBuilder(path, _existing(path), naming, asked)
    builder.name_groups(spool.files)
    run = builder.build()
    merger = Merger(run, spool, builder.cells, builder.questions)
    with run.saving() as draft:
        written = merger.write(read_receipts(path), draft / ".written")
        remains = _record(builder, merger, written, draft)
    for file in remains:
        file.unlink(missing_ok=True)
    for file, count in merger.repeating_files():
        doubt(_TWICE, f"{file}: {count:,} of its traces have the same text as others of their cell")
    added = sum(each.file.totals.traces for each in written)
    return Imported(run, added, merger.already_held, list(_notices(builder, merger)))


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
            for name in pair_state.lost_imports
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


def _healed(pair_state: PairState, digests: set[str]) -> dict[str, list[str]]:
    """Return the pair's expected files, less the lost ones whose every source was now imported again."""
    expected = read_expected_files(pair_state.run, pair_state.pair)
    for name in pair_state.lost_imports:
        expected[name] = [digest for digest in expected[name] if digest not in digests]
        if not expected[name]:
            del expected[name]
    return expected


def _notices(builder: RunBuilder, merger: Merger) -> Iterator[str]:
    files = merger.spool.files
    yield from builder.notices
    groups = [facts for file in files for facts in file.groups.values()]
    if skipped := sum(facts.traces for facts in groups if facts.number not in builder.cells):
        yield f"Left out {skipped:,} traces of other models or data sets."
    if merger.cells_with_gaps:
        yield (
            f"The sample indices of {merger.cells_with_gaps:,} cell(s) have gaps. An export keeps them; "
            "Pass@K and voting take the samples in order, without the gaps."
        )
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
        if lost := PairState(merger.run, pair).lost_imports:
            yield f"{pair} still lacks {len(lost)} damaged sample file(s). Import its other files again too."
