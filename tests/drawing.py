"""Reports that a test writes in its own process get empty PDF and PNG files, unless it asks for real ones.

Drawing them is most of a small report's time. Their numbers still reach the page and the CSV files. Reports
of other processes, such as Slurm's jobs, are drawn in full.
"""

from contextlib import contextmanager

import pytest

from tsbatch.report.saving import FigureSaver

_DRAW = FigureSaver.draw


def _leave_empty(saver, picture):
    saver.folder.write_drawn(picture, {"pdf": b"", "png": b""})


@pytest.fixture(scope="session", autouse=True)
def empty_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FigureSaver, "draw", _leave_empty)
        yield


@contextmanager
def drawing():
    """Lets reports draw their figures. It can also decorate a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FigureSaver, "draw", _DRAW)
        yield
