import pytest

from tests.cluster import slurm  # noqa: F401 (a fixture)
from tests.drawing import empty_figures  # noqa: F401 (a fixture)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "slurm" in item.fixturenames:
            item.add_marker(pytest.mark.slurm)
