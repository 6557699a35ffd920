"""A run's leading figure follows from what the run is for."""

import numpy as np
import pytest

import tsbatch
from tests import runs
from tests.engines.tiny_model import TEMPLATE, as_model, build_tiny_model
from tests.report.helpers import Page, counted_rows, imported, opening, read_csv
from tests.report.kinds import questions
from tsbatch.store.run import Run


def leading_rows(run, name):
    stem = Page(run).values("figure", "id")[0]
    assert stem.endswith(f"/{name}")
    return read_csv(run.results / f"{stem}.csv")


def test_a_run_that_filters_prompts_leads_with_its_pass_rates(tmp_path):
    run = imported(
        tmp_path, questions(100), counted_rows("m", {(f"q{q}", 1): q**2 % 5 for q in range(100)}, 4)
    )
    assert [int(row["questions"]) for row in leading_rows(run, "pass-rates")] == [20, 40, 0, 0, 40]
    assert "20 are never solved" in opening(run) and "40 always" in opening(run)


def test_arms_that_differ_in_thinking_budget_lead_with_it_also_after_an_export(tmp_path):
    pytest.importorskip("torch")
    asked = tmp_path / "questions.jsonl"
    runs.write_questions(asked, [1, 1])
    thinking = TEMPLATE.replace("{% endif %}{% endif %}", "{% else %}<think>\n{% endif %}{% endif %}")
    model = as_model(build_tiny_model(tmp_path / "tiny")) | {"chat_template": thinking}
    keys = {"temperatures": [1.0, "brief"], "arms": {"brief": {"temperature": 1.0, "thinking_budget": 3}}}
    run = runs.start(tmp_path, models=[model], samples=4, max_tokens=16, thinking_budget=6, **keys)
    runs.finish(run, "report")
    sweep = tsbatch.open_run(run.path)
    sweep.export(tmp_path / "rows.jsonl")
    tsbatch.import_samples(tmp_path / "rows.jsonl", tmp_path / "copy", questions=asked)
    runs.finish(copy := Run.open(tmp_path / "copy"), "report")
    tokens = np.mean([trace.tokens for trace in sweep.traces() if trace.arm == "brief"])
    for one in (run, copy):
        points = {(row["series"], row["k"]): row for row in leading_rows(one, "thinking-budget")}
        assert float(points["brief, budget 3", "4"]["tokens"]) == pytest.approx(4 * tokens)
        assert points["one long trace", "1"]["thinking_budget"] == "6"
