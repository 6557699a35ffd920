"""A task's `version` is tied to its rules, as stored verdicts are graded again only when it changes."""

import ast

import pytest

from tests.outside import REPOSITORY
from tsbatch.names import digest
from tsbatch.tasks import BUILT_IN, task_class
from tsbatch.thinking import THINKING_VERSION

PACKAGE = REPOSITORY / "tsbatch"
EXTRACTION = ["thinking.py", "tasks/boxes.py", "tasks/doubts.py", "tasks/run_on.py"]
RULES = {
    "math": [*EXTRACTION, "tasks/math/*.py"],
    "choice": [
        *EXTRACTION,
        "tasks/choice/*.py",
        *(f"tasks/math/{name}.py" for name in ("extract", "plain", "tokens", "units")),
    ],
    "code": ["thinking.py", "tasks/code/**/*.py"],
    "tom": ["thinking.py", "tasks/tom/*.py"],
    "text": ["thinking.py", "tasks/text.py", "tasks/math/extract.py"],
}
NO_RULES = ["__init__", "base", "function", "options", "own_modules", "rows", "suspects", "workers"]
PINNED = {
    "text": ("1", "0234fc279f41efc4"),
    "math": ("4", "493bbe19bce7b9d1"),
    "choice": ("4", "66d90548ee578b6c"),
    "code": ("4", "626ec00b9c33a45b"),
    "tom": ("4", "73ed878b219b4562"),
}


def without_prose(path):
    """Return the lines of code, so that a docstring or a comment can change freely."""
    source = path.read_text("utf-8")
    docstrings = (
        range(node.lineno, node.end_lineno + 1)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )
    skipped = set().union(*docstrings)
    lines = (line for number, line in enumerate(source.splitlines(), 1) if number not in skipped)
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


def rules_digest(task):
    files = sorted(path for pattern in RULES[task] for path in PACKAGE.glob(pattern))
    return digest([without_prose(path) for path in files])


@pytest.mark.parametrize("task", BUILT_IN)
def test_the_version_follows_the_rules(task):
    assert (task_class(task).version, rules_digest(task)) == PINNED[task], (
        "The rules have changed. Raise the task's `version`, unless no answer, doubt, verdict or key can "
        "differ. Then pin both here."
    )


def test_no_module_of_rules_is_overlooked():
    pinned = {path for patterns in RULES.values() for pattern in patterns for path in PACKAGE.glob(pattern)}
    assert sorted(path.stem for path in set(PACKAGE.glob("tasks/**/*.py")) - pinned) == NO_RULES


def test_the_version_of_thinking_follows_its_rules():
    rules = digest(without_prose(PACKAGE / "thinking.py"))
    assert (THINKING_VERSION, rules) == ("1", "10b777fca0851d15"), "Raise THINKING_VERSION, then pin both."
