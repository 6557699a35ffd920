"""Saves a report's many pictures, on several cores while the report goes on."""

import os
import signal
import threading
import time
from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import Any

from tsbatch.control import Control, Interrupted
from tsbatch.report.figures.look import Look
from tsbatch.report.figures.picture import Picture
from tsbatch.report.folder import Folder

MOST_WORKERS = 8
"""Each takes about 100 MB, and more of them would wait for the analyses."""


class FigureSaver:
    """A saver writes pictures into a folder. It draws only those that have changed since the last report."""

    def __init__(self, folder: Folder, look: Look, workers: int, control: Control) -> None:
        self.folder, self.look, self.workers, self.control = folder, look, workers, control
        self._drawing: list[tuple[Picture, Future[dict[str, bytes]]]] = []
        self._executor: Any = None

    def add(self, pictures: Iterable[Picture]) -> None:
        """Write the pictures' CSV files, and start to draw the others."""
        for picture in pictures:
            self.check_in()
            self.folder.write_csv(f"{picture.stem}.csv", picture.rows())
            drawn = [f"{picture.stem}.{extension}" for extension in ("pdf", "png")]
            if not self.folder.keep(drawn, picture.stamp(self.look)):
                self.draw(picture)

    def draw(self, picture: Picture) -> None:
        """Hand a picture to the workers, or draw it here if there are none."""
        if self.workers > 1:
            with suppress(BrokenExecutor, OSError):
                self._executor = self._executor or _start_workers(min(self.workers, MOST_WORKERS))
                self._drawing.append((picture, self._executor.submit(picture.draw, self.look)))
                return
        self.folder.write_drawn(picture, picture.draw(self.look))

    def finish(self) -> None:
        """Wait until every picture is written."""
        while self._drawing:
            self.check_in()
            picture, drawing = self._drawing.pop(0)
            try:
                files = drawing.result()
            except BrokenExecutor:  # a worker was killed, perhaps for memory
                files = picture.draw(self.look)
            self.folder.write_drawn(picture, files)

    def check_in(self) -> None:
        """Show life, and raise Interrupted if asked to stop."""
        self.control.on_step(0)
        if self.control.stop:
            raise Interrupted("Stopped on request, before the report was written.")

    def close(self) -> None:
        """End the workers, whether or not they have finished."""
        if self._executor:
            self._executor.shutdown(kill_workers=bool(self._drawing))


def _start_workers(count: int) -> Any:
    # Unlike multiprocessing, loky neither forks our threads nor runs the user's script again.
    from loky import ProcessPoolExecutor

    return ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),))


def _follow(parent: int) -> None:
    """Make a worker leave Ctrl-C to its parent, which ends it, and end by itself if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
