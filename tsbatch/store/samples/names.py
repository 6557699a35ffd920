"""A sample file's name tells what it holds, its size and its digest, so a listing shows what is done."""

import hashlib
import os
import re
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from tsbatch.arms import in_order
from tsbatch.region import Block, Region, span_mask, span_of
from tsbatch.store.files import DamagedFile, listing

MAX_MASK_SPAN = 400
"""A name spells out a scattered set of questions in hex, and must stay below 255 bytes."""

_NAME = re.compile(
    r"q(\d+)-(\d+)(?:x([0-9a-f]+))?_s(\d+)-(\d+)_n(\d+)_t(\d+)_ms(\d+)_r(\d+)"
    r"(?:_c(\d+))?(?:_l(\d+))?_b(\d+)"
    r"_([0-9a-f]+)_([0-9a-f]{16})(\.import|\.part|)\.h5"
)


class Kind(IntEnum):
    """A sample file is of one of these kinds.

    Where two files hold one trace, the lower kind wins, and then the file that was written first.
    """

    WHOLE = 0
    """Every trace of its block."""
    IMPORT = 1
    """Imported traces, which lie somewhere within its block."""
    PART = 2
    """Traces of its block that a task saved on its way, and the prefixes of those in flight.

    Once `max_tokens` is raised, a file with truncated traces is a part too: those are in flight again.
    """


_SUFFIXES = ["", ".import", ".part"]


@dataclass(frozen=True, slots=True)
class Totals:
    """Totals add up what some sample files hold, and what they cost."""

    traces: int = 0
    tokens: int = 0
    milliseconds: int = 0
    """Spent sampling, times the number of GPUs."""
    restarted: int = 0
    """Traces that were lost in flight, to a kill or a failed request, and drawn again from their start."""

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.traces + other.traces,
            self.tokens + other.tokens,
            self.milliseconds + other.milliseconds,
            self.restarted + other.restarted,
        )


@dataclass(frozen=True, slots=True)
class SampleFile:
    """This describes a sample file from its name alone."""

    folder: Path
    name: str
    kind: Kind
    block: Block
    totals: Totals
    size: int
    stamp: str
    digest: str
    truncated: int | None = None
    """How many of its traces `max_tokens` cut off. The names of format 1 do not say."""
    raises: int = 0
    """How often `max_tokens` had been raised when it was written."""
    is_outgrown: bool = False
    """Its truncated traces are to be continued, as `max_tokens` has been raised since."""
    origin_check: "Callable[[SampleFile], None] | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(
        cls, folder: Path, name: str, origin_check: "Callable[[SampleFile], None] | None" = None
    ) -> "SampleFile | None":
        if not (match := _NAME.fullmatch(name)):
            return None
        first, end, mask, *numbers, truncated, raises, size, stamp, digest, suffix = match.groups()
        start, stop, traces, tokens, milliseconds, restarted = map(int, numbers)
        questions = int(mask, 16) << int(first) if mask else span_mask(int(first), int(end))
        return cls(
            folder,
            name,
            Kind(_SUFFIXES.index(suffix)),
            Block(start, stop, questions),
            Totals(traces, tokens, milliseconds, restarted),
            int(size),
            stamp,
            digest,
            truncated=None if truncated is None else int(truncated),
            raises=int(raises or 0),
            origin_check=origin_check,
        )

    def after_raises(self, raises: int) -> "SampleFile":
        """Describe the file as it counts once `max_tokens` has been raised so many times."""
        if self.raises >= raises or self.truncated == 0:
            return self
        totals = replace(self.totals, traces=self.totals.traces - (self.truncated or 0))
        return replace(self, kind=Kind.PART, totals=totals, is_outgrown=True)

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def arm(self) -> str:
        return self.folder.name.removeprefix("T")

    def check(self) -> None:
        """Compare the bytes with the digest in the name, and set the file aside if they differ.

        Then check its origin.
        """
        try:
            if intact := file_digest(self.path) == self.digest:
                self.check_origin()
        except FileNotFoundError:
            raise DamagedFile(f"{self.path} went away while in use. Run the command again.") from None
        if not intact:
            self.set_aside()
            raise DamagedFile(
                f"{self.path} is corrupt and was renamed to end in .bad. `tsbatch resubmit` draws its "
                "traces again; imported ones must be imported again."
            )

    def check_origin(self) -> None:
        """Raise InputError if the file was drawn for another run than the one that listed it."""
        if self.origin_check:
            self.origin_check(self)

    def set_aside(self) -> None:
        with suppress(FileNotFoundError):
            self.path.rename(self.folder / f"{self.name}.bad")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def name_for(
    written: Path, kind: Kind, block: Block, totals: Totals, truncated: int = 0, raises: int = 0
) -> str:
    first, end = span_of(block.questions)
    mask = "" if block.questions == span_mask(first, end) else f"x{block.questions >> first:x}"
    stamp = f"{time.time_ns() // 1000:014x}{secrets.token_hex(2)}"
    return (
        f"q{first}-{end}{mask}_s{block.start}-{block.stop}_n{totals.traces}_t{totals.tokens}"
        f"_ms{totals.milliseconds}_r{totals.restarted}_c{truncated}{f'_l{raises}' if raises else ''}"
        f"_b{written.stat().st_size}_{stamp}_{file_digest(written)}{_SUFFIXES[kind]}.h5"
    )


def nameable(block: Block) -> list[Block]:
    """Cut the block wherever its questions are too scattered for one file's name."""
    first, end = span_of(block.questions)
    if block.questions == span_mask(first, end):
        return [block]
    masks = (block.questions & span_mask(at, at + MAX_MASK_SPAN) for at in range(first, end, MAX_MASK_SPAN))
    return [block._replace(questions=mask) for mask in masks if mask]


def arm_folder(samples: Path, arm: str) -> Path:
    return samples / f"T{arm}"


def list_arms(samples: Path) -> list[str]:
    return in_order(name[1:] for name in listing(samples) if name.startswith("T"))


def list_files(
    folder: Path, raises: int = 0, origin_check: Callable[[SampleFile], None] | None = None
) -> tuple[list[SampleFile], list[SampleFile]]:
    """List one arm's sound files in the order in which they win, and apart those of the wrong size.

    `raises` says how often `max_tokens` has been raised. `origin_check` is made before a file is read.
    """
    sound: list[SampleFile] = []
    cut: list[SampleFile] = []
    for name in listing(folder):
        if file := SampleFile.parse(folder, name, origin_check):
            with suppress(FileNotFoundError):  # a part that was joined just now
                size = os.stat(f"{folder}/{name}").st_size  # noqa: PTH116 (pathlib would triple the time)
                (sound if size == file.size else cut).append(file.after_raises(raises))
    return sorted(sound, key=lambda file: (file.kind, file.stamp)), cut


def held_by(files: Iterable[SampleFile]) -> Region:
    """Return the region of the traces that are in whole files."""
    return Region.of(file.block for file in files if file.kind is Kind.WHOLE)


def spent_parts(files: Sequence[SampleFile]) -> list[SampleFile]:
    """List those parts of one arm whose every trace is in a whole file by now."""
    parts = [file for file in files if file.kind is Kind.PART]
    held = held_by(files) if parts else Region()
    return [part for part in parts if held.within(part.block).traces == part.block.traces]
