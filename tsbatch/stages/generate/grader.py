"""Grade traces while the engine goes on sampling: in a process of its own, or between the engine's steps.

The grades are saved where `verify` finds them. So no answer is graded twice, and the verdicts that stopped a
cell are the ones that count. A model as grader is never asked here, as a GPU node may have no network:
where its verdicts move a stop, `aggregate` cuts the cell or has it topped up.
"""

import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from tsbatch.children import Child
from tsbatch.errors import WorkError
from tsbatch.grouping import grouped
from tsbatch.region import Block
from tsbatch.stages.grading import ANSWERS_A_CALL, PairGrader
from tsbatch.state.pair import PairState
from tsbatch.store.files import DamagedFile
from tsbatch.store.manifest import Manifest
from tsbatch.store.run import Run
from tsbatch.store.samples import Sample, scan_samples
from tsbatch.store.samples.names import SampleFile
from tsbatch.text import duration
from tsbatch.verdicts import Verdict

_SECONDS_TO_SAVE = 20


class Graded(NamedTuple):
    """This is what the grading process says of one trace."""

    dataset: str
    arm: str
    question: int
    sample: int
    verdict: int
    key: str | None
    """Equal for answers that vote together."""


class _Fresh(NamedTuple):
    """This asks for the grade of a trace that has just been drawn."""

    dataset: str
    arm: str
    row: Sample


class _Stored(NamedTuple):
    """This asks for the grades of the traces that some files hold within a window."""

    dataset: str
    arm: str
    files: Sequence[SampleFile]
    window: Block


class GraderGone(WorkError):
    """The grading process could not start, has ended, or hangs."""


class EarlyGrader(ABC):
    """An early grader takes the traces of one model as they are drawn, and gives their verdicts."""

    def __init__(self) -> None:
        self._unsent: list[_Fresh | _Stored] = []

    def grade(self, dataset: str, arm: str, row: Sample) -> None:
        self._unsent.append(_Fresh(dataset, arm, row))

    def grade_stored(self, dataset: str, arm: str, files: Sequence[SampleFile], window: Block) -> None:
        self._unsent.append(_Stored(dataset, arm, files, window))

    @abstractmethod
    def verdicts(self, seconds: float = 0) -> list[Graded]:
        """Return the verdicts that have come since the last call, waiting up to `seconds` for one.

        Raises GraderGone if no more will come, and DamagedFile if a stored file is damaged.
        """

    @abstractmethod
    def close(self) -> None:
        """Save the grades, and end any process."""


class InlineGrader(EarlyGrader):
    """This grades in the calling process, and so can use a task that no other process can load."""

    def __init__(self, run: Run, model: str, workers: int) -> None:
        super().__init__()
        self._run, self._model, self._workers = run, model, workers
        self.pairs: dict[str, PairGrader] = {}

    def verdicts(self, seconds: float = 0) -> list[Graded]:
        requests, self._unsent = self._unsent, []
        return [graded for batch in self.batches(requests) for graded in batch]

    def batches(self, requests: Sequence[_Fresh | _Stored | None]) -> Iterator[list[Graded]]:
        """Grade by question, as many traces at once as there are, as a task spreads a call over its cores."""
        yield from self._grade([request for request in requests if isinstance(request, _Fresh)])
        for dataset, arm, files, window in (r for r in requests if isinstance(r, _Stored)):
            rows = scan_samples(files, window)
            while batch := list(islice(rows, ANSWERS_A_CALL)):
                yield from self._grade([_Fresh(dataset, arm, row) for row in batch])

    def _grade(self, fresh: list[_Fresh]) -> Iterator[list[Graded]]:
        for (dataset, question), group in grouped(fresh, lambda one: (one.dataset, one.row.question)).items():
            for start in range(0, len(group), ANSWERS_A_CALL):
                traces, pair = group[start : start + ANSWERS_A_CALL], self._pair(dataset)
                grades = pair.grade(question, [one.row for one in traces])
                if not pair.has_rules:
                    # Only a model can grade these, later. Until then a cell stops as early as it ever could.
                    grades = [replace(grade, verdict=Verdict.CORRECT) for grade in grades]
                yield [
                    Graded(dataset, one.arm, question, one.row.sample, int(grade.verdict), grade.key)
                    for one, grade in zip(traces, grades, strict=True)
                ]

    def _pair(self, dataset: str) -> PairGrader:
        if dataset not in self.pairs:
            (pair,) = (
                p for p in self._run.pairs if (p.model.label, p.dataset.label) == (self._model, dataset)
            )
            self.pairs[dataset] = PairGrader(PairState(self._run, pair), self._workers)
        return self.pairs[dataset]

    def close(self) -> None:
        for pair in self.pairs.values():
            pair.close()


class BackgroundGrader(EarlyGrader):
    """This hands the traces to the grading process, on the job's CPUs, and collects their verdicts."""

    def __init__(self, run: Run, model: str, workers: int) -> None:
        super().__init__()
        # Not a thread, as a task may use signals.
        self._child = Child(_serve, run.path, run.manifest, model, workers)
        self._patience, self._waited = run.config.hang_seconds, 0.0

    def verdicts(self, seconds: float = 0) -> list[Graded]:
        if self._unsent:  # in one message, as a socket holds only a few hundred
            self._child.send(self._unsent)
            self._unsent = []
        graded: list[Graded] = []
        try:
            while self._child.line.poll(0 if graded else seconds):
                reply = self._child.line.recv()
                if isinstance(reply, Exception):
                    raise reply
                graded += reply
        except (EOFError, OSError):
            raise GraderGone(f"the grading process ended with status {self._child.process.wait()}") from None
        # An engine that waits for verdicts shows signs of life, so its watchdog would never end this.
        self._waited = 0 if graded else self._waited + seconds
        if self._waited > self._patience:
            self._child.process.kill()
            raise GraderGone(f"the grader gave no verdict for {duration(self._patience)} (hang_seconds)")
        return graded

    def close(self) -> None:
        self._child.end(_SECONDS_TO_SAVE)


def _serve(line: Connection, path: Path, manifest: Manifest, model: str, workers: int) -> None:
    """Be the grading process, until the other end hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C need not wait for a slow task
    try:
        with closing(InlineGrader(Run(path, manifest), model, workers)) as grader:
            _Service(line).answer(grader, manifest.config.part_seconds)
    except DamagedFile as error:
        line.send(error)
    except Exception as error:
        line.send(GraderGone(str(error) or type(error).__name__))


class _Service:
    """This answers requests in the grading process. A thread takes them in, so the sender never waits."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.requests: SimpleQueue[_Fresh | _Stored | None] = SimpleQueue()
        self.is_closed = False
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        with suppress(OSError, EOFError):
            while requests := self.connection.recv():
                for request in requests:
                    self.requests.put(request)
        self.is_closed = True
        self.requests.put(None)

    def answer(self, grader: InlineGrader, seconds_between_saves: float) -> None:
        saved_at = time.monotonic()
        while not self.is_closed:
            requests = [self.requests.get() for _ in range(max(1, self.requests.qsize()))]
            for graded in grader.batches(requests):
                if self.is_closed:
                    return
                self.connection.send(graded)
                if time.monotonic() - saved_at > seconds_between_saves:
                    for pair in grader.pairs.values():
                        pair.save()
                    saved_at = time.monotonic()
