"""Write a save's files in a thread, so that the engine goes on sampling meanwhile."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from tsbatch.control import Control
from tsbatch.store.files import DamagedFile


class Saver:
    """A saver writes files one after the other, and tells `control` of each once it is on disk.

    Most of that time goes into compressing and syncing, during which other threads can run.
    """

    def __init__(self, control: Control) -> None:
        self._control = control
        self._thread = ThreadPoolExecutor(1, "tsbatch-saver")
        self._writes: deque[tuple[Future[None], bool]] = deque()

    def start(self, write: Callable[[], None], is_new_work: bool) -> None:
        self._writes.append((self._thread.submit(write), is_new_work))

    def check(self) -> None:
        """If the last write is over, do what `finish` does."""
        if self._writes and self._writes[-1][0].done():
            self.finish()

    def finish(self) -> None:
        """Wait for the writes, and raise the error of any. A damaged file is reported only after the rest."""
        damage = None
        while self._writes:
            write, is_new_work = self._writes.popleft()
            try:
                write.result()
            except DamagedFile as error:
                damage = error
            self._control.saves += is_new_work
            self._control.on_step(0)
        if damage:
            raise damage

    def close(self) -> None:
        """Let a save that has begun reach the disk, even if sampling has failed since."""
        for write, is_new_work in self._writes:
            if not write.exception():
                self._control.saves += is_new_work
        self._thread.shutdown(wait=False)
