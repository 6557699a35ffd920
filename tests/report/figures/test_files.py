"""The figure files, and the figures that `Sweep.figure` returns."""

import json
import re
import shutil
from dataclasses import replace
from itertools import combinations

import matplotlib
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex
from PIL import Image

import tsbatch
from tests import pools
from tests.command_line import invoke
from tests.command_line import tsbatch as command
from tests.drawing import drawing
from tests.files import snapshot
from tests.report.helpers import HOSTILE, counted_rows, imported, read_csv
from tests.report.kinds import questions
from tsbatch.analysis.passk.curves import shared_curves
from tsbatch.commands.figures import find_picture
from tsbatch.control import Control
from tsbatch.report.figures.charts import arms
from tsbatch.report.figures.charts.questions import grid
from tsbatch.report.figures.layout import fix_layout
from tsbatch.report.figures.look import Look, choose_look
from tsbatch.report.figures.picture import Picture
from tsbatch.report.folder import Folder
from tsbatch.report.saving import FigureSaver


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def of_the_papers_grid():
    pool = pools.paper_like(6, samples=8)
    return Picture(next(arms.pass_at_k(pool, shared_curves(pool))), ".", {}, ["partial"])


def test_a_figure_draws_its_csv_file_on_real_axes_with_bands_and_no_title(scripted_run):
    figure = tsbatch.open_run(scripted_run.path).figure("pass-at-k", width=3.25, arms=[1.2, "mixed"])
    (axes,) = figure.axes
    assert (figure.get_figwidth(), axes.get_title(), figure.get_suptitle()) == (3.25, "", "")
    assert legend(figure) == ["T = 1.2", "mixed"] and figure.get_supxlabel() == "on 5 questions"
    rows = [
        row
        for row in read_csv(scripted_run.results / "figures/m/d/pass-at-k.csv")
        if row["series"] == "T = 1.2"
    ]
    assert axes.lines[0].get_xydata().tolist() == [[float(row["k"]), float(row["pass_at_k"])] for row in rows]
    bands = [
        band.get_paths()[0].vertices[:, 1] for band in axes.collections if isinstance(band, PolyCollection)
    ]
    assert len(bands) == 2 and set(bands[0]) == {
        float(row[end]) for row in rows for end in ("ci_low", "ci_high")
    }


def test_many_arms_get_a_colour_bar_and_few_a_legend():
    picture = of_the_papers_grid()
    figure = picture.figure(Look())
    assert figure.axes[1].get_ylabel() == "Temperature" and legend(figure) == ["mixed"]
    assert figure.get_supxlabel().endswith("partial")
    assert len(picture.figure(Look(arms=("0.3", "0.6"))).axes) == 1


def test_a_style_applies_to_one_figure_and_to_nothing_else():
    before = dict(matplotlib.rcParams.items())
    figure = of_the_papers_grid().figure(choose_look("dark_background", None, [], []))
    assert (to_hex(figure.get_facecolor()), to_hex(figure.axes[0].lines[-1].get_color())) == (
        "#000000",
        "#ffffff",
    )
    assert dict(matplotlib.rcParams.items()) == before


@pytest.mark.parametrize("style", ["default", "classic", "ggplot", "seaborn-v0_8-paper", "grayscale"])
def test_matplotlibs_styles_survive_being_saved_as_json(style):
    settings = json.loads(json.dumps(choose_look(style, None, [], []).style))
    with Look(settings).applied():
        assert matplotlib.rcParams["axes.prop_cycle"].by_key()["color"]


def test_figures_are_found_by_name_or_the_error_says_what_is_missing(hostile_run):
    sweep = tsbatch.open_run(hostile_run.path)
    assert len(sweep.figure("models").axes[0].lines) == 2
    assert sweep.figure("against-reference", HOSTILE).axes
    with pytest.raises(tsbatch.InputError, match=r"for each of .*plain on set.* Name one"):
        sweep.figure("pass-at-k")
    with pytest.raises(tsbatch.InputError, match=r"no figure 'pass-at-n'.*pass-at-k"):
        sweep.figure("pass-at-n", "plain")


def test_names_that_look_like_markup_are_drawn_as_text(hostile_run):
    for name, model in (("solvability", HOSTILE), ("models", None), ("against-reference", HOSTILE)):
        files = find_picture(hostile_run, name, model, None).draw(Look())
        assert files["pdf"].startswith(b"%PDF") and files["png"].startswith(b"\x89PNG")


@drawing()
def test_report_draws_in_a_style_until_the_next_report(tmp_path):
    run = imported(tmp_path, questions(2), counted_rows("m", {("q0", 0.6): 1, ("q1", 0.6): 0}, 1))
    png, style = run.results / "figures/m/set/pass-at-k.png", tmp_path / "mine.mplstyle"
    plain = png.read_bytes()
    style.write_text("figure.facecolor: ff0000\nsavefig.dpi: 100\n")
    command("report", run.path, "--style", style, "--width", "3")
    with Image.open(png) as image:
        assert (image.width, image.getpixel((0, 0))) == (300, (255, 0, 0))
    assert re.search(rb"/MediaBox \[ 0 0 216 ", png.with_suffix(".pdf").read_bytes())
    command("report", run.path)
    assert png.read_bytes() == plain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--style", "ggplott"], "ggplot"),
        (["--style", "bad.mplstyle"], "bad.mplstyle is not a matplotlib style"),
        (["--width", "85"], "in inches, from 2 to 20"),
        (["--width", "nan"], "in inches, from 2 to 20"),
        (["--arms", "0.6,0.7"], "no arm '0.7'"),
    ],
)
def test_a_bad_option_is_refused_and_changes_nothing(scripted_run, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.mplstyle").write_text("font.size: huge\n")
    run = shutil.copytree(scripted_run.path, tmp_path / "copy")
    before = snapshot(run)
    result = invoke("report", run, *options)
    assert result.exit_code == 2 and message in result.output and snapshot(run) == before


def saved(path, pictures, look, workers):
    saver = FigureSaver(Folder(path), look, workers, Control())
    saver.add(pictures)
    saver.finish()
    saver.close()
    return {name: (path / name).read_bytes() for name in saver.folder.written}


@drawing()
def test_workers_draw_the_same_files_and_only_what_has_changed_is_drawn_again(tmp_path, monkeypatch):
    pictures = [of_the_papers_grid()]
    files = saved(tmp_path / "one", pictures, Look(), 1)
    assert (
        len(files) == 3
        and saved(tmp_path / "two", pictures, Look(), 2)["pass-at-k.png"] == files["pass-at-k.png"]
    )
    monkeypatch.setattr(Picture, "draw", lambda *_: {"pdf": b"new", "png": b"new"})
    assert saved(tmp_path / "one", pictures, Look(), 1) == files
    assert (
        saved(tmp_path / "one", [replace(pictures[0], subject_marks=[])], Look(), 1)["pass-at-k.pdf"]
        == b"new"
    )
    assert saved(tmp_path / "two", pictures, Look(width=4), 1)["pass-at-k.pdf"] == b"new"


@pytest.mark.parametrize("width", [2.5, 5.5, 9])
@pytest.mark.parametrize("kind", ["colour bar", "legend", "grid"])
def test_no_part_of_a_file_is_cut_off_or_covers_another(kind, width):
    picture = of_the_papers_grid()
    if kind == "grid":
        picture = replace(picture, chart=next(grid(pools.paper_like(6, samples=8))))
    figure = picture.figure(Look(width=width, arms=("0.3", "0.6", "mixed") if kind == "legend" else ()))
    fix_layout(figure)
    boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends, *figure.texts)]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    # An axis label may be longer than its axis, and then ends in the free corner under a colour bar.
    boxes[0] = figure.axes[0].get_tightbbox(for_layout_only=True)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert figure.axes[0].bbox.width > 0.35 * figure.bbox.width
