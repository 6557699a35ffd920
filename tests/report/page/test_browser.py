import re
import shlex
import shutil
from fractions import Fraction
from math import comb

import pytest
from PIL import Image

from tests import runs
from tests.command_line import tsbatch
from tests.report.helpers import HOSTILE, read_csv
from tests.report.kinds import KINDS
from tests.report.page.reading import DESKTOP, PHONE, cut_off, first_table, reopened, saved, settled
from tsbatch.report.page.cases import pack_cases
from tsbatch.report.write import write_report
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.run import Run

pytestmark = pytest.mark.browser

OPENINGS = {
    "uneven cells": ("Which temperature works best for m on set?", "leave out T = 1.5, where more than"),
    "many models": ("Which of 11 models does best on set?", "model-10 scores highest (65.6%)"),
    "checkpoints": ("What does training change on d?", "Pass@8 falls from 100.0% to 60.0%"),
    "a judge": ("Which temperature works best for m on d?", "60.0% once the judge has taken out lucky"),
    "voting": ("How well does m do on d?", "Early exit saved"),
    "settled": ("Which temperature works best for m on d?", "Stopping settled cells saved"),
    "partial": ("Which of 3 models does best on 2 data sets?", "draws what is missing"),
    "5,000 questions": ("Which temperature works best for", "Mixing temperatures hurts:"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_screen_answers_the_runs_own_question(visit, reported, kind):
    page = visit(reported(kind))
    question, answer = OPENINGS[kind]
    assert page.locator("h1:visible").inner_text().startswith(question)
    for text in (answer, "What to do next"):
        assert page.locator("#summary").get_by_text(text).first.bounding_box()["y"] < DESKTOP["height"]
    assert page.locator(".opening .scatterlayer .point:visible").count() or kind == "voting"
    shown = page.locator("main").inner_text()
    assert not re.search(r"\+T\b|\+Ours|Carried by|evict|identical|\bpool|\bnan\b|undefined|None", shown)

    assert not cut_off(page, PHONE["width"])
    assert page.evaluate("all('#summary .chart').every(chart => chart.querySelector('svg .point'))")


def test_uneven_cells_have_denominators_and_a_mix_among_the_temperatures(visit, reported):
    page = visit(reported("uneven cells"))
    accuracy = {row["Sampled at"]: row["Pass@1"] for row in first_table(page)}
    assert accuracy.pop("T = 1.5") == "\N{EN DASH}"
    mixed, singles = float(accuracy.pop("mixed")), list(map(float, accuracy.values()))
    assert min(singles) <= mixed <= max(singles)
    assert page.get_by_label("q7 at T = 0.6").inner_text() == "1/2"
    assert page.locator(".grid thead th").nth(1).inner_text().split() == ["0.6", "of", "8"]


def test_models_are_ranked_sorted_and_linked(visit, reported):
    page = visit(reported("many models"))
    rows = first_table(page)
    assert [row["Model"] for row in rows] == [f"model-{m}" for m in range(10, -1, -1)]
    exact = [75 * (3 * m + 5) / 40 for m in range(10, -1, -1)]
    assert [float(row["Pass@1"]) for row in rows] == pytest.approx(exact, abs=0.051)
    for _ in range(2):
        page.get_by_role("button", name="Pass@1", exact=True).click()
    assert first_table(page)[0]["Model"] == "model-0"
    page.get_by_role("link", name="model-3").first.click()
    assert settled(page).locator("h1:visible").inner_text() == "How well does model-3 do on set?"
    page.get_by_label("q12 at T = 0.6").click()
    assert reopened(page).locator(".detail h4:visible").inner_text() == "Question q12 at T = 0.6"
    assert page.get_by_label("Model and data set").input_value() == "model-3/set"


def test_checkpoints_follow_k_and_the_summary_leads_to_traces(visit, reported):
    page = visit(reported("checkpoints"), "#summary/table?k=2")
    # The earliest has 2 of 8 right on 24 questions, and 1 of 8 on the other 16.
    exact = (24 * (1 - comb(6, 2) / comb(8, 2)) + 16 * 2 / 8) / 40
    assert first_table(page)[0]["Pass@2"] == f"{100 * exact:.1f}"
    page.get_by_role("link", name="Questions and traces").click()
    assert settled(page).locator(".detail h4:visible").inner_text().startswith("Question q")


def test_a_trace_says_what_the_judge_made_of_it(visit, reported):
    page = visit(reported("a judge"), "#summary/traces?question=q3&arm=1.2")
    assert "rejected by the judge" in page.locator(".detail .trace summary").first.inner_text()


def test_any_k_can_be_chosen(visit, scripted_run):
    page = visit(scripted_run)
    page.get_by_label("K", exact=True).fill("7")
    grid = read_csv(scripted_run.results / "figures/m/d/solvability.csv")
    counts = [int(row["c"]) for row in grid if row["temperature"] == "1.2"]
    exact = sum(1 - Fraction(comb(32 - c, 7), comb(32, 7)) for c in counts) / 5
    for shown in (first_table(page), first_table(reopened(page))):
        at_seven = {row["Sampled at"]: row["Pass@7"] for row in shown}
        assert (at_seven["T = 1.2"], at_seven["T = 0.0"]) == (f"{float(100 * exact):.1f}", "\N{EN DASH}")


def test_pointing_picks_out_a_curve_and_a_click_hides_it(visit, reported):
    page = visit(reported("many models"))
    chart = page.locator("#summary .opening .chart")
    point = chart.locator(".traceline4 .point").last.bounding_box()
    page.mouse.move(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    values = chart.locator(".hovertext").text_content()
    assert "model-6" in values and "Pass@K (%): 57.5" in values and "95% interval" in values
    assert (chart.locator(".faded").count(), chart.locator(".traceband4:not(.unseen)").count()) == (10, 1)
    chart.locator(".legend .traces", has_text="model-6").locator(".legendtoggle").click()
    page.wait_for_url(re.compile("hide=model-6"))
    reopened(page)
    assert (chart.locator(".traceline4").count(), chart.locator(".traceline5").count()) == (0, 1)


def test_a_lone_page_gives_its_files(visit, scripted_run):
    page = visit(scripted_run, "#summary/paper")

    figure, table = page.locator(".opening figure"), page.locator(".card", has_text="Table 1. ")
    for card, name in (
        (figure, "figures/m/d/pass-at-k.pdf"),
        (figure, "figures/m/d/pass-at-k.csv"),
        (table, "tables/table-1.tex"),
    ):
        assert saved(card, name[-3:].upper()).read_bytes() == (scripted_run.results / name).read_bytes()
    with Image.open(saved(figure, "PNG")) as image:
        assert image.width > 1000 and len(image.getcolors(1 << 20)) > 10
    assert page.evaluate("all('a[download]').every(link => link.href.startsWith('blob:'))")
    page.get_by_role("link", name="Figure 1d").click()
    page.locator("[id='figures/m/d/one-against-mix'] .point").first.wait_for()


def test_one_of_5000_questions_is_found_by_its_words_or_by_its_traces(visit, reported):
    page = visit(reported("5,000 questions"))
    assert page.locator(".grid tbody tr").count() <= 200
    page.get_by_label("Search", exact=True).fill("Number4321x")
    assert page.locator(".grid tbody th").all_inner_texts() == ["q4321"]
    assert page.locator(".detail mark").inner_text() == "number4321x"
    page.get_by_label("Where to search").select_option("in traces")
    page.get_by_label("Search", exact=True).fill("of 4998 at 1.2")
    assert reopened(page).locator(".detail h4").inner_text() == "Question q4998 at T = 1.2"
    page.get_by_label("Search", exact=True).fill("")
    page.get_by_label("Order").select_option("in the data set's order")
    page.evaluate("location.hash = 'summary/traces?question=q4000&arm=1.2'")
    page.locator("[aria-pressed][title^='q4000 at T = 1.2']").wait_for()


def test_a_narrow_grid_scrolls_to_the_chosen_cell(visit, scripted_run):
    page = visit(scripted_run, "#summary/traces")
    page.add_style_tag(content=".grid { width: 120px }")
    page.evaluate("location.hash = 'summary/traces?question=q2&arm=cooling'")
    cell = page.locator("[aria-pressed][title^='q2 at cooling']").bounding_box()
    assert cell["x"] + cell["width"] <= page.locator(".grid").bounding_box()["x"] + 120


def test_the_gold_answer_stays_in_sight_beside_the_traces(visit, scripted_run):
    page = visit(scripted_run, "#summary/traces?question=q2&arm=1.2")
    page.set_viewport_size({"width": 1280, "height": 300})
    page.locator(".detail .trace").last.evaluate("trace => trace.scrollIntoView({block: 'end'})")
    assert (
        page.locator(".detail > .text").bounding_box()["y"]
        < 0
        < page.locator(".gold").bounding_box()["y"]
        < 150
    )


def test_the_dark_theme_reaches_the_curves_and_paper_gets_everything(visit, reported):
    page = visit(reported("uneven cells"))

    def ink():
        return page.locator(".opening .xtick text").first.evaluate("text => getComputedStyle(text).fill")

    on_white = ink()
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("() => document.querySelector('.chart').layout.paper_bgcolor !== '#ffffff'")
    assert ink() == page.evaluate("getComputedStyle(document.body).color") != on_white

    page.set_viewport_size({"width": 718, "height": 1000})  # A4, within its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert ink() == on_white and page.locator(".grid tbody tr:visible").count() == 20
    assert page.evaluate("all('.chart').every(chart => chart.querySelector('svg .point'))")
    assert page.evaluate("all('.grid, .scroll').every(box => box.scrollHeight <= box.clientHeight + 1)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 718
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator(".topic[open]").count() == 0


def test_a_click_on_a_cell_shows_its_answers_and_traces(visit, scripted_run):
    page = visit(scripted_run)
    stored = [runs.traces(scripted_run)["m", "d", "1.2", 2, sample][0] for sample in range(32)]
    right = [text for text in stored if text.endswith("{3}")]
    page.get_by_label("q2 at T = 1.2").click()
    detail = page.locator(".detail")
    assert f"{len(right)} of 32 correct" in detail.inner_text() and "Say 3 p=0.5" in detail.inner_text()
    assert detail.locator(".answers tr", has=page.locator(".right")).inner_text().split() == [
        "3",
        "correct",
        str(len(right)),
    ]
    assert detail.locator(".trace[open] .right").count() == detail.locator(".trace[open] .wrong").count() == 1
    assert detail.locator(".trace math").first.text_content() == "3"
    assert "Say 3 p=0.5" in tsbatch(*shlex.split(detail.locator("pre").inner_text())[1:])
    page.get_by_label("LaTeX as written").check()
    assert detail.locator(".trace .text").first.inner_text() == right[0]


def test_keys_and_filters(visit, scripted_run):
    page = visit(scripted_run)
    page.get_by_label("q2 at T = 1.2").click()
    page.keyboard.press("ArrowRight")
    assert page.locator(".detail h4").inner_text() == "Question q2 at cooling"
    page.get_by_label("Difficulty").select_option("impossible")
    assert page.locator(".grid tbody th").all_inner_texts() == ["q4"]
    page.get_by_label("Search", exact=True).fill("q0")
    assert "No question matches" in page.locator(".grid").inner_text()


def test_hostile_text_stays_text(visit, hostile_run):
    page = visit(hostile_run)
    assert page.locator(".view:visible").count() == 1
    page.locator(".legend .traces").first.hover()
    assert page.locator(".legend text").first.text_content().startswith(HOSTILE[:20])
    page.get_by_label("Model and data set").select_option(index=2)
    view = settled(page).locator(".view:visible")
    view.locator(".cell").first.click()
    assert HOSTILE in view.locator("h1").inner_text() and not page.locator("#summary").is_visible()
    assert HOSTILE in view.locator(".detail .trace .text").first.inner_text()
    assert "<b>bold</b>" in view.locator(".detail .trace").first.text_content()
    top, bottom = (part.bounding_box()["y"] for part in view.locator(".gold mfrac > *").all())
    assert top < bottom
    assert page.locator("img, .chart a, .detail :is(script, a, [href], .text b)").count() == 0
    assert page.evaluate("window.hacked") is None
    page.go_back()
    page.locator("#summary").wait_for()


def test_a_tight_page_leads_to_the_cells_with_traces(visit, scripted_run, tmp_path, monkeypatch):
    run = Run.open(shutil.copytree(scripted_run.path, tmp_path / "copy"))
    run_state = RunState(run)
    monkeypatch.setattr("tsbatch.report.write.pack_cases", lambda pair, pool, _: pack_cases(pair, pool, 1600))
    write_report(run, list(run_state.pairs.values()), current_tables(run_state))
    page = visit(run)
    page.get_by_label("q0 at T = 0.0").click()
    assert "holds no trace of this cell" in page.locator(".detail").inner_text()
    page.locator(".detail button").first.click()
    assert page.locator(".detail .trace").count() and page.locator(".cell.traced[aria-pressed]").count() == 1
