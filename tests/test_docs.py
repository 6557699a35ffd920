"""The manual's examples work, and its references are whole."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
import yaml

from tests.command_line import tsbatch
from tests.files import table
from tests.outside import REPOSITORY
from tests.runs import write_config
from tsbatch.cli import main
from tsbatch.config import profile, schema

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(REPOSITORY).as_posix()


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_settings_and_links_are_valid(page):
    typed = re.findall(r"^\$ (.*\n)", "".join(blocks(page, "console")), re.MULTILINE)
    for line in "".join(blocks(page, "sh") + typed).replace("\\\n", " ").splitlines():
        if line.startswith("tsbatch "):
            _, name, *arguments = shlex.split(line.partition(" | ")[0], comments=True)
            main.commands[name].make_context(name, arguments)
    for data in map(yaml.safe_load, blocks(page, "yaml")):
        if {"generate", "cpu", "account", "setup"} & data.keys():
            profile.Profile.model_validate(data)
        else:
            schema.Config.model_validate({"models": ["m"], "datasets": ["aime24", "aime25"]} | data)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def documented_keys(text):
    """Return the keys that a page names as `key` or `section.key`, or sets in a YAML example."""
    examples = "".join(re.findall(r"^```yaml\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    in_yaml = {
        token.value
        for before, token in pairwise(yaml.scan(examples))
        if isinstance(before, yaml.KeyToken) and isinstance(token, yaml.ScalarToken)
    }
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    spans = [span for span in re.findall(r"`([^`]+)`", prose) if re.fullmatch(r"[\w.]+:?", span)]
    return in_yaml | {key for span in spans for key in re.findall(r"\w+", span)}


def test_a_word_in_prose_or_in_a_value_documents_no_key():
    text = "The time of `seed`, `voting.tau` and `launch --set id=1`.\n```yaml\na: {b: mem} # qos: 1\n```\n"
    assert documented_keys(text) == {"seed", "voting", "tau", "a", "b"}


@pytest.mark.parametrize(
    ("page", "sections"),
    [
        (
            "config.md",
            [schema.Config, schema.ModelConfig, schema.DatasetConfig, schema.Voting, schema.ArmConfig],
        ),
        ("judge.md", [schema.Judge]),
        ("clusters.md", [profile.Profile, profile.StageResources]),
    ],
)
def test_every_key_is_documented(page, sections):
    keys = {key for section in sections for key in section.model_fields}
    assert keys - documented_keys((REPOSITORY / "docs" / page).read_text()) == set()


def test_the_page_of_commands_is_current():
    # A process of its own, as Click keeps the help option of the first context that a command gets.
    made = subprocess.check_output([sys.executable, REPOSITORY / "scripts/commands_page.py"], text=True)
    assert (REPOSITORY / "docs/commands.md").read_text() == made, "Run `make docs`."


def test_the_readme_lists_every_page():
    assert [name for name in map(name_of, PAGES[1:]) if f"({name})" not in PAGES[0].read_text()] == []


def test_the_example_engine_runs(tmp_path, monkeypatch):
    (tmp_path / "coin.py").write_text(blocks("docs/extending.md", "python")[-1])
    monkeypatch.syspath_prepend(tmp_path)
    config = write_config(tmp_path, samples=300, **yaml.safe_load(blocks("docs/extending.md", "yaml")[-1]))
    tsbatch("launch", config, "--run-dir", tmp_path / "run")
    assert float(table(tmp_path / "run", "summary")[0]["avg"]) == pytest.approx(1 / 6, abs=0.04)


@pytest.mark.model
def test_the_python_examples_run_on_the_quickstart(tmp_path):
    pytest.importorskip("torch")
    shutil.copytree(REPOSITORY / "configs", tmp_path / "configs")
    run = tmp_path / "runs/quickstart"
    tsbatch("launch", tmp_path / "configs/quickstart.yaml", "--run-dir", run, "--set", "samples=4")
    assert 0 < float(table(run, "summary")[0]["pass_all"]) < 1
    program = "\n".join([*blocks("docs/python.md", "python"), *blocks("docs/run-directory.md", "python")])
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "\ntorch\n" in done.stdout or "\nvllm\n" in done.stdout
