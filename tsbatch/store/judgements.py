"""Keeps the replies of the judge and of graders. Keyed by content, they serve every pair of a run."""

import json
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tsbatch.config.servers import Grader
from tsbatch.names import digest
from tsbatch.store.files import FORMAT, check_format, listing, publish
from tsbatch.store.run import Run
from tsbatch.verdicts import Judgement

_OPEN = ".open"


@dataclass(frozen=True)
class JudgeReply:
    """A reply is what the judge or a grader said of one trace or answer."""

    key: str
    """Stands for the judge model, the prompt, the question and the trace's text."""
    judgement: str
    """`accepted`, `rejected`, or `unjudged` for a reply without a verdict."""
    text: str
    finish_reason: str | None
    judge_model: str
    """As the server names it."""
    input_tokens: int | None
    output_tokens: int | None
    trace: dict[str, str | int]
    """The identity of the first trace with this key."""


def judge_folder(run: Run) -> Path:
    return run.path / "judgements"


def grader_folder(run: Run, grader: Grader) -> Path:
    return judge_folder(run) / f"grader-{grader.identity}"


def reply_files(run: Run) -> list[str]:
    """List the finished files of the judge's replies, oldest first.

    A file that is still being written does not count, so judging makes no result stale.
    """
    return [name for name in listing(judge_folder(run)) if name.endswith(".jsonl")]


def read_replies(folder: Path, unfinished_too: bool = False) -> Iterator[JudgeReply]:
    """Yield every reply. A line that is cut short or damaged is skipped, so its trace is judged again."""
    for name in listing(folder):
        if name.endswith(".jsonl") or (unfinished_too and name.endswith(_OPEN)):
            with suppress(FileNotFoundError), (folder / name).open("rb") as file:
                for line in file:
                    with suppress(ValueError, KeyError, TypeError, AttributeError):
                        row = json.loads(line)
                        version, check = row.pop("format"), row.pop("check")
                        if check == digest(version, row):
                            check_format(version, folder / name)
                            yield JudgeReply(**row)


def read_judgements(folder: Path, unfinished_too: bool = False) -> dict[str, Judgement]:
    """Return, by key, the judgement of the first reply that has one."""
    judgements: dict[str, Judgement] = {}
    for reply in read_replies(folder, unfinished_too):
        if judgements.get(reply.key, Judgement.UNJUDGED) is Judgement.UNJUDGED:
            judgements[reply.key] = Judgement[reply.judgement.upper()]
    return judgements


def finish_reply_files(folder: Path) -> None:
    """Give their final name to files that nobody writes any more. Hold the folder's lock."""
    for name in listing(folder):
        if name.endswith(_OPEN):
            path = folder / name
            if path.stat().st_size:
                publish(path, path.with_name(name.removesuffix(_OPEN)))
            else:
                path.unlink()


class Journal:
    """A journal appends replies to a file. Each is on disk before `add` returns, so a kill loses none."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb")
        self._turn = threading.Lock()

    def add(self, reply: JudgeReply) -> None:
        row = asdict(reply)
        line = json.dumps({"format": FORMAT, **row, "check": digest(FORMAT, row)}) + "\n"
        with self._turn:
            self._file.write(line.encode())
            self._file.flush()
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._turn:
            self._file.close()


@contextmanager
def keeping_replies(folder: Path) -> Iterator[Journal]:
    """Open a new journal, and finish its file afterwards. The caller must hold the folder's lock."""
    folder.mkdir(parents=True, exist_ok=True)
    stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
    journal = Journal(folder / f"replies.{stamp}.jsonl{_OPEN}")
    try:
        yield journal
    finally:
        try:
            journal.close()
        finally:
            finish_reply_files(folder)
