"""Real data kept outside the repository. Tests that need it skip where it is absent."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent
FOLDER = Path(os.environ.get("TSBATCH_TEST_DATA", REPOSITORY.parent / "shared"))


def outside(relative):
    path = FOLDER / relative
    if not path.exists():
        pytest.skip(f"needs {relative}, which is not part of tsbatch; set TSBATCH_TEST_DATA to its folder")
    return path
