"""An engine that returns the wrong kind of thing is told what to return."""

import pytest

from tests import runs
from tests.scripted import ScriptedEngine
from tsbatch.engines import Completion, engine_class
from tsbatch.errors import WorkError

ENGINE = """
{imports}

class Mine(Engine):
    def __init__(self, spec, longest, gpus=1): ...
    def provenance(self): ...
    def sample(self, requests):
        for request in requests:
            yield [{record}(request.key, "text", "stop", tokens=1, entropy=None)]
"""


def write_engine(folder, monkeypatch, module, imports, record):
    (folder / f"{module}.py").write_text(ENGINE.format(imports=imports, record=record))
    monkeypatch.syspath_prepend(folder)
    return f"{module}:Mine"


def test_an_engine_is_taken_whatever_its_source_says(tmp_path, monkeypatch):
    imports = "from tsbatch import Completion, Engine  # it makes no tsbatch.Trace(...)"
    assert engine_class(write_engine(tmp_path, monkeypatch, "mine", imports, "Completion")).__name__ == "Mine"


@pytest.mark.parametrize(
    ("step", "found"),
    [
        ([{"text": "7"}], "a list with a dict"),
        (Completion(0, "7", "stop", 1, None), "a bare Completion"),
        ("7", "a bare str"),
        (None, "a bare NoneType"),
    ],
)
def test_a_step_that_is_no_list_of_completions_is_named(tmp_path, monkeypatch, step, found):
    def sample(self, requests):
        yield step

    monkeypatch.setattr(ScriptedEngine, "sample", sample)
    with pytest.raises(WorkError, match=f"ScriptedEngine yielded {found}.*list of tsbatch.Completion"):
        runs.sample(runs.start(tmp_path))
