"""Named arms reach the engine with their own settings, which are then fixed."""

import pytest

from tests import runs, scripted
from tsbatch.errors import InputError

ARMS = {
    "nucleus": {"temperature": 1.2, "top_p": 0.9},
    "open": {"temperature": 1.0, "top_k": -1, "min_p": 0},
    "cooling": {"by_position": {0: 1.5, 4: 0.5}, "min_p": 0.2},
    "argmax": {"temperature": 0},
}
SWEEP = {"temperatures": [0.6, *ARMS], "samples": 2, "top_k": 40, "min_p": 0.05}


def test_an_arm_overrides_the_filters_that_it_names_and_inherits_the_rest(tmp_path, monkeypatch):
    seen = set()

    def record(engine, request):
        arm = request.arm
        seen.add((arm.label, arm.temperature, request.top_p, request.top_k, request.min_p))
        return scripted.script(request.seed, request.prompt.text)

    monkeypatch.setattr(scripted.ScriptedEngine, "_script", record)
    run = runs.start(tmp_path, arms=ARMS, **SWEEP)
    runs.sample(run)
    assert seen == {
        ("0.6", 0.6, 1.0, 40, 0.05),
        ("nucleus", 1.2, 0.9, 40, 0.05),
        ("open", 1.0, 1.0, 0, 0.0),
        ("cooling", 1.5, 1.0, 40, 0.2),
        ("argmax", 0.0, 1.0, 40, 0.05),
    }
    assert run.pairs[0].counts["argmax"] == 1


def test_a_sampled_arm_is_fixed(tmp_path):
    runs.sample(runs.start(tmp_path, arms=ARMS, **SWEEP))
    with pytest.raises(InputError, match=r"line \d+: the arm nucleus is .*0\.8.* sampled with .*0\.9"):
        runs.start(tmp_path, arms=ARMS | {"nucleus": {"temperature": 1.2, "top_p": 0.8}}, **SWEEP)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arms": {"a": {"top_p": 0.9}}}, "one temperature or one schedule"),
        ({"arms": {"a": {"temperature": 1, "thinking": 1, "answer": 1}}}, "one temperature or one schedule"),
        ({"arms": {"a": {"temperature": 1, "top_p": 9}}}, "arms.a.top_p is 9"),
        ({"arms": {"a": {"temperature": 1}, "b": {"temperature": 1}}}, "arms names b"),
    ],
)
def test_a_wrong_arm_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        runs.start(tmp_path, temperatures=["a"], **keys)
