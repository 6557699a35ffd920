import pytest

from tests.engines.tiny_model import build_adapter, build_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    pytest.importorskip("torch")
    return build_tiny_model(tmp_path_factory.mktemp("tiny model"))


@pytest.fixture(scope="session")
def adapter(tiny, tmp_path_factory):
    return build_adapter(tiny, tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """On a busy machine, torch's threads spend their time waiting for each other."""
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
