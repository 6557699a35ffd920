"""What is saved is what is shown, nothing is cut off, and the reader keeps their place."""

import re
import shutil
import subprocess

import pytest

from tests import runs
from tests.command_line import tsbatch
from tests.outside import outside
from tests.report.helpers import imported
from tests.report.page.reading import CUT_OFF, PHONE, cut_off, first_table, saved, settled
from tsbatch.store.run import Run

pytestmark = pytest.mark.browser
PLACE = "[all('.detail').at(-1).getBoundingClientRect().top, all('details.trace[open]').length]"
SUM = " + ".join(f"x_{{{n}}}^2" for n in range(60))
TRACE = f"So \\[{SUM} = 1\\] and $\\frac{{{SUM}}}{{2}}$, at {'very' * 60} long last: \\boxed{{%d}}"


@pytest.fixture(scope="module")
def wide_run(tmp_path_factory):
    """Two models with long names and wide formulas. Their 60 questions differ in difficulty."""
    asked = [(f"q{q}", f"Question {q}", "1") for q in range(60)]
    asked[18] = "q18", "The price of Ann's housing rose.", "1"
    rows = [
        {
            "model": model,
            "question_id": f"q{q}",
            "temperature": t,
            "text": TRACE % (sample < (q * m + 3 * t) % 4),
        }
        for m, model in enumerate(("organisation/a-model-with-a-rather-long-name-7b", "second"), 1)
        for q in range(60)
        for t in (0.3, 0.6, 1.0)
        for sample in range(4)
    ]
    return imported(tmp_path_factory.mktemp("wide"), asked, rows, name="a-run-whose-name-is-long-as-well")


def printed(page, folder):
    """Prints the page, and returns the text of each sheet."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext: `apt install poppler-utils`")
    page.pdf(path=folder / "page.pdf", format="A4")
    command = ["pdftotext", "-layout", folder / "page.pdf", "-"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\f")


def test_a_tables_files_follow_its_k_and_its_order(visit, scripted_run):
    page = visit(scripted_run)
    card = page.locator("[id='summary/table'] .card").first
    assert saved(card, "TEX").read_bytes() == (scripted_run.results / "tables/overview.tex").read_bytes()
    card.get_by_role("button", name="Pass@32").click()
    for k in (2, 40):
        page.get_by_label("K", exact=True).fill(str(k))
        shown = first_table(page)
        figures = [row[f"Pass@{k}"] for row in shown]
        numbers = sorted(set(figures) - {"\N{EN DASH}"}, key=float, reverse=True)
        assert list(dict.fromkeys(figures)) == [*numbers, "\N{EN DASH}"]
        cells = [list(shown[0]), *(list(row.values()) for row in shown)]
        markdown, latex = (saved(card, kind).read_text() for kind in ("MD", "TEX"))
        assert [line.split(" | ") for line in re.findall(r"^\| (.*) \|$", markdown, re.MULTILINE)] == cells
        latex = latex.replace("--", "\N{EN DASH}").replace(r"\%", "%").replace("$-$", "\N{MINUS SIGN}")
        assert [line.split(" & ") for line in re.findall(r"^(.*) \\\\$", latex, re.MULTILINE)] == cells


def test_a_picture_has_the_chosen_curves_and_the_page_says_that_other_files_have_all(visit, scripted_run):
    page = visit(scripted_run)
    figure = page.locator(".opening figure")
    assert figure.locator(".differs").text_content() == "The PDF also has every interval."
    assert saved(figure, "SVG").read_text().count('class="js-fill"') == 0
    page.evaluate("location.hash = 'summary?hide=T = 0.0&hide=T = 0.6&hide=T = 1.2&hide=mixed'")
    page.wait_for_function("() => document.querySelector('.opening .differs').textContent.includes('do not')")
    picture = saved(figure, "SVG").read_text()
    assert "cooling" in picture and "mixed" not in picture and "on 5 questions" in picture
    assert picture.count('class="js-fill"') == 1

    page.evaluate("for (const fold of all('.topic')) fold.open = true; fit()")
    assert page.evaluate("all('.chart').every(chart => chart.querySelector('svg .point'))")
    assert page.locator("[id$='/one-against-mix'] .scatterlayer .js-line").count() == 2


def test_pointing_at_markers_that_cover_each_other_gives_them_all(visit, scripted_run):
    page = visit(scripted_run)
    level = [row for row in first_table(page) if row["Pass@32"] == "80.0"]
    point = page.locator(".opening .traceline1 .point").last.bounding_box()
    page.mouse.move(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    values = page.locator(".opening .hovertext").text_content()
    assert len(level) > 1 and all(row["Sampled at"] in values for row in level)


def test_links_back_and_another_model_keep_the_readers_place(visit, wide_run):
    page = visit(wide_run, "#second/set/table?k=2&hide=mixed")
    page.get_by_label("q41 at T = 1.0").click()
    page.locator("details.trace").last.locator("summary").click()
    place = page.evaluate(PLACE)
    for link in ("Definitions", "What was run"):
        page.get_by_role("link", name=link).click()
        assert "second" in settled(page).locator("h1:visible").inner_text()
        assert "Pass@2" in first_table(page)[0] and "hide=mixed" in page.url
        assert 0 < page.locator(".topic[open] h2", has_text=link).bounding_box()["y"] < 100
    assert page.get_by_text("One output of the model").is_visible()
    page.evaluate("history.go(-2)")
    page.wait_for_url(re.compile("/traces"))
    assert settled(page).evaluate(PLACE) == pytest.approx(place, abs=1)

    page.get_by_label("Model and data set").select_option(index=1)
    heading = settled(page).locator(".detail h4:visible")
    assert heading.inner_text() == "Question q41 at T = 1.0" and 0 < heading.bounding_box()["y"] < 500
    assert "organisation" in page.locator("h1:visible").inner_text() and "Pass@2" in first_table(page)[0]

    for search, found in (
        ("housing price", 1),
        ("Ann\u2019s", 1),
        ('"housing price"', 0),
        ('"housing rose"', 1),
    ):
        page.locator("[type=search]:visible").fill(search)
        assert page.locator(".grid:visible tbody th").all_inner_texts() == ["q18"] * found


def test_nothing_is_cut_off_in_a_narrow_window_or_on_a_phone(visit, wide_run):
    page = visit(wide_run)
    assert not cut_off(page, 800) and not cut_off(page, PHONE["width"])
    page.evaluate("go('second/set/traces')")
    assert not cut_off(settled(page), 800) and not cut_off(page, 320)
    assert page.locator("nav a:visible").count() == 5
    assert SUM in page.locator(".detail .trace .text:visible").first.inner_text()
    page.add_style_tag(content=".grid { width: 120px }")
    page.locator(".grid").evaluate("grid => (grid.scrollIntoView({block: 'center'}), grid.scrollBy(60, 60))")
    corner = page.locator(".grid th").first.bounding_box()
    spot = [corner["x"] + corner["width"] - 9, corner["y"] + 5]
    assert page.evaluate("spot => document.elementFromPoint(...spot).textContent", spot).startswith(
        "Question"
    )


def test_paper_gets_whole_formulas_repeated_headings_and_word_of_a_search(visit, wide_run, tmp_path):
    page = visit(wide_run, "#second/set/traces?search=housing")
    page.add_style_tag(content="[id$='/table'] tbody tr:last-child { break-before: page }")
    before, sheets = page.evaluate("scrollY"), printed(page, tmp_path)
    assert sum(bool(re.search("Sampled at +Pass@1", sheet)) for sheet in sheets) == 2
    text = " ".join("".join(sheets).split())
    assert "1 of 60 questions: those that match “housing”" in text and "x_{59}^2}{2}" in text.replace(" ", "")
    assert page.evaluate("scrollY") == before > 0


def test_long_thinking_traces_are_whole_everywhere(visit, tmp_path):
    traces = outside("data/real-outputs/gemma4-thinking.jsonl.gz")
    tsbatch("import", traces, "--temperature", "1", "--task", "choice", "--run-dir", tmp_path / "run")
    runs.finish(run := Run.open(tmp_path / "run"), "report")
    page = visit(run, "#summary/traces?question=116")
    assert not cut_off(page, 800) and not cut_off(page, PHONE["width"])
    page.locator("details.trace").last.evaluate("trace => trace.scrollIntoView({block: 'end'})")
    assert page.evaluate("scrollY") > 20_000 and 0 < page.locator(".gold").bounding_box()["y"] < 150

    page.set_viewport_size({"width": 718, "height": 1000})  # A4, within its margins
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert not page.evaluate(CUT_OFF)
