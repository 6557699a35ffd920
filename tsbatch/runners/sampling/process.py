"""Run one engine in a process of its own, and hold both ends of the line to it.

The process is sent `Order`s. It sends back `Stepped` and `WantsMore` while it works, and then `Ended`.
"""

import os
import signal
import time
import traceback
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from tsbatch.children import Child
from tsbatch.control import Control, Hung, Interrupted
from tsbatch.errors import InputError, WorkError
from tsbatch.runners.attempt import message_of
from tsbatch.runners.gpus import VISIBLE, GpuGroup
from tsbatch.runners.sampling.single import SingleEngine
from tsbatch.state.shards import Shard
from tsbatch.store.files import DamagedFile, DiskFull
from tsbatch.store.run import Run

_SECONDS_BETWEEN_REPORTS = 0.2
_ERRORS_THAT_RUNNERS_TELL_APART = (Interrupted, Hung, DamagedFile, DiskFull, InputError)


@dataclass(frozen=True)
class Order:
    """An order tells an idle engine to start on some shards."""

    run_path: Path
    shards: Sequence[Shard]
    job_id: str | None


@dataclass(frozen=True)
class Stepped:
    """This counts what an engine has finished and saved since it last said so. It also shows life."""

    traces: int
    saves: int


class WantsMore:
    """An engine has room in its batch, and waits to be sent further shards, or none."""


@dataclass(frozen=True)
class Ended:
    """An engine has nothing more to do, or else `error` says why it ended: Interrupted, or a failure."""

    error: Exception | None = None


Message = Stepped | WantsMore | Ended


class EngineProcess(Child):
    """This is the runner's handle on one engine's process."""

    def __init__(self, gpus: GpuGroup, cores: int) -> None:
        variables = {VISIBLE: ",".join(gpus), "TSBATCH_GRANTED_CPUS": str(cores)}
        # Where we chose the GPUs by nvidia-smi's numbers, CUDA must count them in the same order.
        defaults = {} if VISIBLE in os.environ else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        env = defaults | {"OMP_NUM_THREADS": str(cores)} | dict(os.environ) | variables
        super().__init__(_serve, len(gpus), cores, env=env, leads=True)

    def receive(self) -> Message | None:
        """Return its next message, or None if it has sent none. If it has died, that is its `Ended`."""
        # This comes first, so that we still read what it said before it died.
        status = self.process.poll()
        with suppress(EOFError, OSError):
            if self.line.poll():
                return self.line.recv()
        if status is None:
            return None
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return Ended(WorkError(f"The engine's process {how}."))

    def ask_to_stop(self, at_once: bool) -> None:
        """Send the signal that a job would get: to stop at once, or to wind down."""
        self.process.send_signal(signal.SIGTERM if at_once else signal.SIGUSR2)


def _serve(line: Connection, gpus: int, cores: int) -> None:
    """Carry out orders until the runner hangs up. This is all that an engine's process does."""
    with closing(SingleEngine(gpus, cores)) as engine:
        _Worker(line, engine).work()


class _Worker:
    """This is the engine's end of the line. If the runner dies, it saves its work and exits."""

    def __init__(self, line: Connection, engine: SingleEngine) -> None:
        self.line, self.engine = line, engine
        self.control = Control(on_step=self._on_step)
        self.unreported_traces = self.reported_saves = 0
        self.reported_at = 0.0
        signal.signal(signal.SIGTERM, lambda *_: setattr(self.control, "stop", True))
        signal.signal(signal.SIGUSR2, lambda *_: setattr(self.control, "wind_down", True))

    def work(self) -> None:
        while True:
            error = self._carry_out(self.line.recv())
            self._report()
            self.line.send(Ended(error))

    def _carry_out(self, order: Order) -> Exception | None:
        self.control.job_id = order.job_id
        self.control.stop = self.control.wind_down = False  # a request that still holds is sent again
        try:
            self.engine.generate(Run.open(order.run_path), order.shards, self.control, self._more)
        except Exception as error:
            # A library's error may not survive pickling, so it is sent as text.
            kind = type(error) if type(error) in _ERRORS_THAT_RUNNERS_TELL_APART else WorkError
            plain = kind(message_of(error))
            plain.add_note("".join(traceback.format_exception(error)))
            return plain
        return None

    def _more(self) -> Sequence[Shard]:
        try:
            self.line.send(WantsMore())
            return self.line.recv()
        except (EOFError, ConnectionError):
            self.control.stop = True
            return ()

    def _on_step(self, traces: int) -> None:
        self.unreported_traces += traces
        is_due = time.monotonic() - self.reported_at > _SECONDS_BETWEEN_REPORTS
        if is_due or self.control.saves != self.reported_saves:
            self._report()

    def _report(self) -> None:
        try:
            self.line.send(Stepped(self.unreported_traces, self.control.saves - self.reported_saves))
        except ConnectionError:
            self.control.stop = True
        self.unreported_traces, self.reported_saves = 0, self.control.saves
        self.reported_at = time.monotonic()
