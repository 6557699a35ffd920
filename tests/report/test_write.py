import re
import shutil
from fractions import Fraction
from math import comb

import pytest
from PIL import Image

from tests import runs
from tests.files import snapshot
from tests.report.helpers import HOSTILE, Page, carried_files, opening, plain, read_csv
from tsbatch.control import Control, Interrupted, NotReady
from tsbatch.report.figures.picture import Picture
from tsbatch.report.write import write_report
from tsbatch.stages.results import current_tables, report
from tsbatch.state.run import RunState
from tsbatch.store.files import FORMAT
from tsbatch.store.run import Run

FIGURES = """one-against-mix k-against-t equal-samples equal-tokens smallest-subset pass-at-k maj-at-k
avg-at-n negative-log-pass-at-k
question-pass-at-k preferred-temperatures two-temperatures solvability
entropy easy-question-entropy easy-question-entropy-histogram voting-sweep evictions"""


@pytest.fixture
def copy(scripted_run, tmp_path):
    return Run.open(shutil.copytree(scripted_run.path, tmp_path / "copy"))


@pytest.mark.parametrize("name", FIGURES.split())
def test_each_figure_is_on_the_page_and_in_three_files(scripted_run, name):
    stem = f"figures/m/d/{name}"
    pdf, carried = (scripted_run.results / f"{stem}.pdf").read_bytes(), carried_files(scripted_run)
    assert carried[f"m-d-{name}.pdf"] == pdf
    assert carried[f"m-d-{name}.csv"] == (scripted_run.results / f"{stem}.csv").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    with Image.open(scripted_run.results / f"{stem}.png") as image:
        assert image.width >= 1000 and len(image.getcolors(1 << 20)) > 10
    assert {row["format"] for row in read_csv(scripted_run.results / f"{stem}.csv")} == {str(FORMAT)}


@pytest.mark.parametrize("fixture", ["scripted_run", "hostile_run"])
def test_the_page_stands_alone_and_every_link_leads_somewhere(request, fixture):
    run = request.getfixturevalue(fixture)
    page = Page(run)
    ids = [attributes["id"] for _, attributes in page.tags if "id" in attributes]
    assert len(ids) == len(set(ids))
    for target in page.values("a", "href"):
        assert target[0] == "#" and target[1:] in ids
    assert not page.values("script", "src") and not page.values("img", "src")
    assert any(policy.startswith("default-src 'none'") for policy in page.values("meta", "content"))


def test_a_figures_numbers_equal_a_count_of_the_traces(scripted_run):
    right = {}
    for (_, _, arm, question, _), (text, *_) in runs.traces(scripted_run).items():
        right.setdefault(arm, [0] * 5)[question] += text.endswith(f"\\boxed{{{question + 1}}}")
    rows = read_csv(scripted_run.results / "figures/m/d/pass-at-k.csv")
    for arm, label in (("1.2", "T = 1.2"), ("cooling", "cooling")):
        drawn = {int(row["k"]): float(row["pass_at_k"]) for row in rows if row["series"] == label}
        exact = {
            k: sum(1 - Fraction(comb(32 - c, k), comb(32, k)) for c in right[arm]) / 5
            for k in (1, 2, 4, 8, 16, 32)
        }
        assert drawn == pytest.approx({k: float(value) for k, value in exact.items()})
    grid = read_csv(scripted_run.results / "figures/m/d/solvability.csv")
    assert {(row["temperature"], row["question_id"]): int(row["c"]) for row in grid} == {
        (arm, f"q{question}"): c for arm, counts in right.items() for question, c in enumerate(counts)
    }


def test_the_page_opens_with_the_summarys_answer(scripted_run):
    (row,) = read_csv(scripted_run.results / "summary.csv")
    text = opening(scripted_run).replace("\N{MINUS SIGN}", "-")
    said = re.search(r"at T = 0.6 \((\S+) points, 95% interval (\S+) to (\S+)\)", text)
    wanted = [100 * float(row[f"equal_budget_{name}"]) for name in ("delta", "ci_low", "ci_high")]
    assert list(map(float, said.groups())) == pytest.approx(wanted, abs=0.05)
    assert "is inconclusive" in text and "by chance" in text and "Held-out gain" in text
    assert text.index("Which way of sampling works best for m on d?") < text.index("What to do next")


def test_example_traces_are_the_stored_ones_with_their_verdicts(scripted_run):
    (cases,), stored = Page(scripted_run).cases, runs.traces(scripted_run)
    kinds = {}
    for question, arm, sample, verdict, _, tokens, _, _, (head, left_out, _) in cases["traces"]:
        text, stored_tokens, *_ = stored["m", "d", cases["arms"][arm], question, sample]
        assert (plain(head, cases["formulas"]), left_out, tokens) == (text, 0, stored_tokens)
        assert (verdict == 1) == text.endswith(f"\\boxed{{{question + 1}}}")
        kinds.setdefault((question, arm), set()).add(verdict == 1)
    for question, (_, _, _, cells, _) in enumerate(cases["questions"]):
        for arm, (n, c, *_) in enumerate(cells):
            assert kinds[question, arm] == {kind for kind, count in ((True, c), (False, n - c)) if count}


def test_imported_examples_are_found_by_sample_index(hostile_run):
    cases = Page(hostile_run).cases[1]
    assert {row[2] for row in cases["traces"]} == {7, 17, 27, 37}
    for _, arm, sample, verdict, *_, (head, _, _) in cases["traces"]:
        assert head[0].startswith(f"trace {sample} at {cases['arms'][arm]}") and (verdict == 1) == (
            sample < 20
        )


def test_names_stay_text_in_the_page_and_the_files(hostile_run):
    page = Page(hostile_run)
    assert f"{HOSTILE} on set" in page.text
    assert not [name for _, attributes in page.tags for name in attributes if name.startswith("on")]
    grid = read_csv(hostile_run.results / "figures/plain/set/solvability.csv")
    assert {row["question_id"] for row in grid} == {HOSTILE, "'=1+1"}
    assert all(re.fullmatch(r"[\w.-]+", path.name) for path in hostile_run.results.rglob("*"))


def test_a_deleted_page_is_not_done(copy):
    assert RunState(copy).complete
    (copy.results / "report.html").unlink()
    assert [unit.stage for unit in RunState(copy).unfinished("report")] == ["report"]


def test_files_that_no_longer_apply_go_and_the_users_own_stay(copy, tmp_path):
    own = copy.results / "figures/m/d/mine.png"
    own.write_text("mine")
    run = runs.start(tmp_path, "copy", temperatures=[0.0])
    runs.finish(run, "report")
    assert own.exists() and not own.with_name("one-against-mix.pdf").exists()
    assert "How well does m do on d?" in Page(run).text

    own.unlink()
    shutil.rmtree(run.path / "pools")
    before = snapshot(run.results)
    with pytest.raises(NotReady, match="is left as it was"):
        report(RunState(run))
    assert snapshot(run.results) == before


def test_a_report_that_fails_leaves_the_last_one_whole(copy, monkeypatch):
    before, run_state = snapshot(copy.results), RunState(copy)
    monkeypatch.setattr(Picture, "stamp", lambda *_: "changed")
    monkeypatch.setattr("tsbatch.report.write.pack_cases", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_report(copy, list(run_state.pairs.values()), current_tables(run_state))
    assert snapshot(copy.results) == before
    assert not list(copy.results.rglob(".*.tmp"))


def test_a_report_stops_when_it_is_asked_to(copy):
    before, run_state = (copy.results / "report.html").read_bytes(), RunState(copy)
    with pytest.raises(Interrupted):
        write_report(
            copy, list(run_state.pairs.values()), current_tables(run_state), control=Control(stop=True)
        )
    assert (copy.results / "report.html").read_bytes() == before


def test_a_page_without_room_for_every_file_names_the_rest(copy, monkeypatch):
    run_state, limit = RunState(copy), (copy.results / "report.html").stat().st_size - 100_000
    monkeypatch.setattr("tsbatch.report.write.PAGE_BYTES", limit)
    write_report(copy, list(run_state.pairs.values()), current_tables(run_state))
    page, carried = Page(copy), carried_files(copy)
    assert (copy.results / "report.html").stat().st_size <= limit and page.cases[0]["traces"]
    assert "PDF in results/" in page.text and "CSV in results/" not in page.text
    assert {"table-1.tex", "m-d-pass-at-k.pdf"} <= carried.keys()
