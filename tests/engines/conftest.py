import pytest

from tests.engines.tiny_model import build_adapter, build_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    pytest.importorskip("torch")
    return build_tiny_model(tmp_path_factory.mktemp("tiny model"))


@pytest.fixture(scope="session")
def adapter(tiny, tmp_path_factory):
    return build_adapter(tiny, tmp_path_factory.mktemp("adapter"))
