import pytest

from tests import runs
from tests.drawing import drawing
from tests.report.helpers import HOSTILE, imported


@pytest.fixture(scope="session")
def scripted_run(tmp_path_factory):
    """One model on five questions, with a schedule beside three temperatures. Tests leave it as it is."""
    run = runs.start(
        tmp_path_factory.mktemp("scripted"),
        samples=32,
        temperatures=[0.0, 0.6, 1.2, "cooling"],
        arms={"cooling": {"by_position": {0: 1.2, 4: 0.6}}},
    )
    with drawing():
        runs.finish(run, "report")
    return run


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    """Two imported models whose names, questions and traces try to be markup. Sample indices have gaps."""
    questions = [(HOSTILE, f"What is $\\frac{{1}}{{2}}$? {HOSTILE}", "\\frac{1}{2}"), ("=1+1", "Two?", "2")]
    rows = [
        {
            "model": model,
            "question_id": question,
            "temperature": temperature,
            "sample": 10 * sample + 7,
            "text": f"trace {10 * sample + 7} at {temperature} \x1b[2J{HOSTILE}\n\n"
            "\\(\\href{javascript:window.hacked=1}{x^2}\\) \\(\\text{<b>bold</b>}\\)\n\n"
            f"\\[\\boxed{{{gold if sample < right else 9}}}\\]",
        }
        for model, right in (("plain", 1), (HOSTILE, 2))
        for question, _, gold in questions
        for temperature in (0.6, 1.0)
        for sample in range(4)
    ]
    return imported(tmp_path_factory.mktemp("hostile"), questions, rows)
