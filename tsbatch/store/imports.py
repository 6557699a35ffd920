"""Records what was imported, so that an input is known again and a lost sample file is missed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tsbatch.config.pairs import Pair
from tsbatch.errors import InputError
from tsbatch.store.files import listing, read_json, write_json
from tsbatch.store.run import Run

ArmKey = tuple[str, str, str]
"""(model, dataset, arm)."""


@dataclass
class Receipt:
    """A receipt records one file that was imported."""

    name: str
    traces: int
    digest: str
    """The digest of its traces, which does not depend on the file's format."""
    numbers: dict[ArmKey, list[tuple[str, int, int]]] = field(default_factory=dict)
    """The sample indices that its unnumbered traces were given, in order, as (question id, start, stop)."""


def read_receipts(run_path: Path) -> dict[str, Receipt]:
    """Return the run's receipts by digest."""
    folder, receipts = run_path / "imports" / "sources", {}
    for name in listing(folder):
        content = _read(folder / name)
        numbers: dict[ArmKey, list[tuple[str, int, int]]] = {}
        for (*arm, question_id), runs in content.pop("numbers"):
            numbers.setdefault(tuple(arm), []).extend((question_id, *run) for run in runs)
        receipts[content["digest"]] = Receipt(**content, numbers=numbers)
    return receipts


def write_receipt(run_path: Path, receipt: Receipt) -> None:
    numbers = [((*arm, run[0]), (run[1:],)) for arm, runs in receipt.numbers.items() for run in runs]
    content = vars(receipt) | {"numbers": numbers}
    write_json(run_path / "imports" / "sources" / f"{receipt.digest}.json", content)


def read_expected_files(run: Run, pair: Pair) -> dict[str, list[str]]:
    """Map each sample file that the pair should have, as `T0.6/NAME`, to the digests of its sources."""
    path = run.folder("imports/files", pair) / "ledger.json"
    return _read(path)["files"] if path.exists() else {}


def write_expected_files(run: Run, pair: Pair, files: dict[str, list[str]]) -> None:
    write_json(run.folder("imports/files", pair) / "ledger.json", {"files": files})


def _read(path: Path) -> dict[str, Any]:
    if (content := read_json(path)) is None:
        raise InputError(f"{path} is damaged. Restore it from a copy, or import into a new --run-dir.")
    return content
