"""What the first screen says, in the page and in the terminal."""

import json

from tests import runs
from tests.command_line import tsbatch
from tests.report.helpers import Page, counted_rows, imported, opening
from tests.report.kinds import questions
from tsbatch.analysis.suspects import Suspect
from tsbatch.report.findings.doubts import spelt
from tsbatch.store.run import Run


def test_warnings_come_worst_first_and_name_their_models():
    warnings = [
        Suspect("a", "d", "uneven", "note", "Some are short.", ""),
        Suspect("b", "d", "uneven", "note", "Some are short.", ""),
        Suspect("c", "e", "repeated", "severe", "They repeat.", "Draw again."),
    ]
    assert spelt(warnings) == ["c on e: They repeat. Draw again.", "a and b on d: Some are short."]


def test_the_terminal_says_what_the_page_says_and_both_say_what_was_run(tmp_path):
    config = runs.write_config(
        tmp_path, models=[runs.model("one"), runs.model("two")], seed=41, top_p=0.9, max_tokens=40
    )
    printed = " ".join(tsbatch("launch", config, "--run-dir", tmp_path / "run").split())
    run = Run.open(tmp_path / "run")
    said = json.loads((run.results / "overview.json").read_text())
    assert said["question"] == "Which of 2 models does best on d?" and said["advice"]
    for sentence in (said["question"], *said["answer"], *said["advice"]):
        assert sentence in printed and "".join(sentence.replace("`", "").split()) in opening(run).replace(
            " ", ""
        )
    in_full = " ".join(tsbatch("report", run.path, "--full").split())
    for text in (*said["facts"], *said["evidence"], "The models side by side", "Picking one answer", "+T"):
        assert text in in_full
    assert "Picking one answer" not in printed and "+T" not in printed
    for setting in (
        "Seed 41",
        "Token limit 40",
        "top_p 0.9",
        "Prompt {question}",
        "Engine scripted",
        "Traces 85",
    ):
        assert setting in Page(run).text


def test_results_in_doubt_give_no_advice_on_temperature(tmp_path):
    """Each cell repeats one answer, and neighbouring temperatures differ: the mix only seems to gain."""
    counts = {(f"q{q}", t / 10): 8 * ((q + t) % 2) for q in range(60) for t in range(4, 10)}
    text = opening(imported(tmp_path, questions(60), counted_rows("m", counts, 8)))
    assert text.index("These results are in doubt") < text.index(
        "m on set: Samples above temperature 0 repeat"
    )
    assert "Draw the samples again" in text and "temperatures: [" not in text


def test_a_model_with_a_lower_limit_on_tokens_gets_a_warning(tmp_path):
    run = runs.start(tmp_path, models=[runs.model("short", max_tokens=5), runs.model("long", max_tokens=40)])
    runs.finish(run, "report")
    warnings = json.loads((run.results / "overview.json").read_text())["warnings"]
    (warning,) = (text for text in warnings if "another model" in text)
    assert (
        warning.startswith("short on d: ") and "Its limit was 5 tokens, while another model had 40" in warning
    )
