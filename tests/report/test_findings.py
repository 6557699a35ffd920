"""What the first screen says, in the page and in the terminal."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest
import yaml

from tests import runs
from tests.command_line import invoke, tsbatch
from tests.report.helpers import Page, counted_rows, imported, opening, read_csv
from tests.report.kinds import questions, with_pools
from tsbatch.analysis.suspects import Suspect
from tsbatch.exchange.drawings import DRAWING_COLUMNS
from tsbatch.report.findings.doubts import chief_warnings, spelt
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
    saved = json.loads((run.results / "overview.json").read_text())
    assert saved["question"] == "Which of 2 models does best on d?" and saved["advice"]
    for sentence in (saved["question"], *saved["answer"], *saved["advice"]):
        assert sentence in printed and "".join(sentence.replace("`", "").split()) in opening(run).replace(
            " ", ""
        )
    in_full = " ".join(tsbatch("report", run.path, "--full").split())
    for text in (*saved["facts"], *saved["evidence"], "The models side by side", "Picking one answer", "+T"):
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


def said(folder, rows, *options, count=40):
    """Import rows on questions whose answer is 1, and return the run and what `report` prints."""
    run = imported(folder, questions(count), rows, options=options)
    return run, invoke("report", run.path).stdout.strip()


def traces(texts, count=40, **columns):
    """Rows with the same texts for each question."""
    return [
        {"question_id": f"q{q}", "temperature": 0.6, "text": text, **columns}
        for q in range(count)
        for text in texts
    ]


def run_commands(printed):
    commands = [command for command in re.findall("`tsbatch (.*?)`", printed) if "--full" not in command]
    assert commands
    return "".join(tsbatch(*shlex.split(command)) for command in commands)


def test_of_two_equal_models_none_is_chosen_and_of_ten_the_clear_winner_is(tmp_path):
    def rows(model, rates):
        return counted_rows(model, {(f"q{q}", 0.6): c for q, c in enumerate(rng.binomial(8, rates))}, 8)

    rng = np.random.default_rng(0)
    rates = rng.uniform(0.1, 0.5, 40)
    _, printed = said(tmp_path, rows("small", rates) + rows("large", rates))
    assert (
        "none is clearly the best" in printed and "cannot tell" in printed and "choose" not in printed.lower()
    )
    (tmp_path / "ten").mkdir()
    _, printed = said(
        tmp_path / "ten", [row for m in range(10) for row in rows(f"m{m}", rates + 0.5 * (m == 7))]
    )
    assert "m7 does best" in printed.splitlines()[1] and "choose m7" in printed
    assert "at 8 times the cost" in printed and len(printed.splitlines()) <= 28


def test_a_gap_that_truncation_could_explain_has_no_winner_and_a_limit_to_try(tmp_path):
    right, wrong = "\\boxed{1}", "\\boxed{2}"
    rows = traces([right] * 12 + [wrong] * 8, 200, model="plain", tokens=9)
    rows += traces([right] * 11 + [wrong] * 8, 200, model="slow", tokens=9)
    rows += traces(["so"], 200, model="slow", tokens=64, finish_reason="length")
    rows += traces(["so"], 40, model="slow", tokens=64, finish_reason="length")
    _, printed = said(tmp_path, rows, count=200)
    assert "truncated traces could explain the gap of slow" in printed and "choose" not in printed.lower()
    assert "Next: slow on set: Draw the samples again with `max_tokens: 128`" in printed


def test_truncated_traces_that_are_right_cost_nothing_and_empty_ones_are_called_empty(tmp_path):
    rows = traces(["", "\n", " "], 8, tokens=1) + traces(
        ["\\boxed{1} and"], 8, tokens=12, finish_reason="length"
    )
    run, printed = said(tmp_path, rows, count=8)
    assert "24 of 32 traces are empty" in printed and "Next: Check `stop` and the prompt" in printed
    assert "max_tokens" not in printed and "extract" not in printed
    assert [row["kind"] for row in read_csv(run.results / "suspects.csv")] == ["empty"]
    assert "Question q0" in run_commands(printed)


@pytest.mark.parametrize("column", [{"text": "It is one."}, {"answer": None}])
def test_missed_answers_come_first_with_a_command_that_shows_them(tmp_path, column):
    rows = (
        traces(["\\boxed{1}"], model="a b")
        + [{"model": "a b", "question_id": f"q{q}", "temperature": 0.6, **column} for q in range(40)] * 3
    )
    _, printed = said(tmp_path, rows + traces(["\\boxed{1}", "\\boxed{2}"], model="c"))
    assert "No answer was found in 120 of 160 traces" in printed and "Next: a b on set: Read some" in printed
    assert "a b on set" in run_commands(printed)


def test_the_limit_to_try_can_be_launched_and_a_partial_run_is_only_told_to_finish(tmp_path):
    run = runs.start(tmp_path, max_tokens=8, temperatures=[0.6, 1.2])
    runs.sample(run, only=lambda shard: shard.arm == "0.6")
    (command,) = re.findall("`tsbatch (report .*?)`", tsbatch("report", run.path, "--partial"))
    printed = tsbatch(*shlex.split(command))
    assert len(printed.partition("What to do next\n")[2].split("\n\n")[0].splitlines()) == 2
    assert "questions in all" not in printed and "Stay with" not in printed
    assert "IN DOUBT" in run_commands(printed)
    limit = re.search(r"Set `max_tokens: (\d+)` and launch again", printed)[1]
    printed = tsbatch(
        "launch", tmp_path / "config.yaml", "--run-dir", run.path, "--set", f"max_tokens={limit}"
    )
    assert "Truncated" not in printed and "IN DOUBT" not in printed


def test_a_clearly_better_temperature_comes_with_a_config_that_can_be_launched(tmp_path):
    counts = {(f"q{q}", t): q % 2 + (t > 1) for q in range(40) for t in (0.6, 1.2)}
    _, printed = said(tmp_path, counted_rows("m", counts, 8))
    assert "T = 1.2 solves 100.0%, against 50.0% at T = 0.6. On held-out questions" in printed
    config = yaml.safe_load("\n".join(re.findall("`((?:temperatures|samples): .*?)`", printed)))
    assert runs.start(tmp_path, name="next", **config).pairs[0].counts == {"1.2": 8}


def test_a_score_that_clearly_beats_the_majority_is_the_one_to_use(tmp_path):
    rows = traces(["\\boxed{1}"], score=1, score_bad=0) + traces(
        ["\\boxed{2}", "\\boxed{2}", "\\boxed{3}"], score=0, score_bad=1
    )
    _, printed = said(tmp_path, rows)
    assert (
        "best-scored of 4 samples at the base temperature gets 100.0% right with the scorer 'score' and 0.0%"
        in printed
    )
    assert "by score of 4 samples gets 100.0% right, clearly more than the majority (0.0%)" in printed


def accepts_yes(question, trace, gold):
    return "yes" in trace


def test_replies_without_a_short_answer_have_no_vote(tmp_path):
    rows = traces(["Well, yes.", "I say yes!", "Indeed, yes.", "No."])
    run, printed = said(tmp_path, rows, "--task", f"{__name__}:accepts_yes")
    assert "It gets 75.0% right" in printed and "There is no vote" in printed and "majority" not in printed
    (voting,) = read_csv(run.results / "voting.csv")
    assert voting["vote_accuracy"] == voting["samples_saved"] == "" and voting["pass_all"] == "1.0"


def test_a_run_that_filters_prompts_leads_with_its_pass_rates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = {(f"q{q}", 1.0): (0, 0, 1, 3, 4)[q % 5] for q in range(100)}
    _, printed = said(tmp_path, counted_rows("m", counts, 4), count=100)
    assert (
        printed.splitlines()[1]
        == "Of 100 questions, 40 are never solved in 4 samples, 20 always, and 40 sometimes."
    )
    assert "Questions 40 20 0 20 20" in " ".join(printed.split())
    run_commands(printed)
    assert pyarrow.parquet.read_table("kept.parquet").num_rows == 40


def test_thinking_budgets_are_compared_at_equal_tokens(tmp_path):
    """Any three of the short traces hold two right ones, and half of the long ones are right."""
    right, wrong = "\\boxed{1}", "\\boxed{2}"
    rows = traces([right, wrong], tokens=350, settings="{}", forced=0)
    short = {
        "temperature": "brief",
        "settings": '{"arm": {"thinking_budget": 64}}',
        "tokens": 100,
        "forced": 1,
    }
    _, printed = said(
        tmp_path,
        [dict.fromkeys(DRAWING_COLUMNS) | row for row in rows + traces([right] * 3 + [wrong], **short)],
    )
    assert printed.splitlines()[1].startswith(
        "Thinking less does better: 100.0% for a vote among 3 traces at brief in 300 tokens, against 50.0% "
        "for one trace at T = 0.6 in 350 tokens (+50.0 points"
    )
    assert re.search(r"Forced\n.*\nT = 0.6 .* 0.0\nbrief .* 100.0\n", printed)


def test_the_rules_alone_stand_beside_the_model_as_grader(tmp_path):
    def change(pool):
        return replace(pool, correct_by_rules=pool.correct & (np.arange(40) >= 10)[:, None, None])

    run = with_pools(
        imported(tmp_path, questions(40), traces(["\\boxed{1}", "\\boxed{2}"]), last="vote"), change
    )
    text = opening(run)
    assert "is 37.5%, against 50.0% with the model as grader. Its verdicts alone solve 10 questions." in text
    assert "Rules alone Pass@2" in text and "| 75.0 |" in (run.results / "tables/table-1.md").read_text()


def test_a_pair_with_two_warnings_of_a_kind_is_not_likened_to_itself():
    found = [
        Suspect(model, "d", "unscored", "warning", f"{cause}.", "") for model, cause in ("ma", "mb", "nc")
    ]
    assert list(chief_warnings(found, names_pairs=True)) == ["m on d: a. b. Likewise n on d."]
