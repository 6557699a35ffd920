"""Writes a run's whole report: the figure files, the tables for reading, and the page."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import cache
from typing import Any

from tsbatch.analysis.difficulty import MOST_SHOWN
from tsbatch.control import Control
from tsbatch.report.compare.differences import difference_rows, save_overlaps
from tsbatch.report.contents import gather
from tsbatch.report.figures.chart import SHADES
from tsbatch.report.figures.look import read_look
from tsbatch.report.figures.picture import plain
from tsbatch.report.folder import Folder, replacing_report
from tsbatch.report.overview import OVERVIEW
from tsbatch.report.page.cases import Cases, pack_cases, pack_questions
from tsbatch.report.page.html import pack, pack_bytes, render
from tsbatch.report.page.views import SUMMARY, PageView
from tsbatch.report.pair import ReportedPair, Tables
from tsbatch.report.saving import FigureSaver
from tsbatch.report.tables.checkpoints import checkpoint_rows
from tsbatch.report.tables.table import latex, markdown
from tsbatch.report.words import for_run
from tsbatch.state.pair import PairState
from tsbatch.store.files import FORMAT
from tsbatch.store.pools import read_pool
from tsbatch.store.results import PAGE
from tsbatch.store.run import Run

PAGE_BYTES = 19_000_000
FILE_SHARE, QUESTION_SHARE = 0.55, 0.15
"""The largest shares of the page that are set aside for its files, and for the questions' texts."""
PDF_BYTES = 16_000
"""A little more than a PDF file usually takes in the page. Its room is set aside before it is drawn."""
LONGEST_NOTE = 300
"""The characters that are set aside for a case study's note on what it leaves out."""
FEWEST_PAIRS_FOR_WORKERS = 3
"""A smaller report is drawn in about the time that workers take to start."""


def write_report(
    run: Run,
    pair_states: Sequence[PairState],
    tables: Tables,
    workers: int = 1,
    control: Control | None = None,
) -> None:
    """Write the page, the figures and the tables of a run. The page aims to stay within `PAGE_BYTES`.

    `workers` is the number of cores that may draw figures. `control` gets a step as each pair is analysed,
    and one more when all is written.
    """
    workers = workers if len(pair_states) >= FEWEST_PAIRS_FOR_WORKERS else 1
    control, look = control or Control(), read_look(run)
    with replacing_report(run) as folder, closing(FigureSaver(folder, look, workers, control)) as saver:

        def save(view: PageView) -> None:
            saver.add(view.all_pictures)
            if view.pair:
                control.on_step(1)

        contents = gather(pair_states, tables, save)
        table_stems = _save_tables(contents.views, folder)
        if rows := difference_rows(contents.matches):
            folder.write_csv("tables/comparison.csv", rows)
        if rows := [row for training in contents.trainings for row in checkpoint_rows(training)]:
            folder.write_csv("tables/checkpoints.csv", rows)
        save_overlaps(contents.matches, folder, "figures")
        page = _page(run, contents.views, table_stems, saver)
        overview = contents.views[0].overview.as_json() | {"format": FORMAT}
        folder.write(OVERVIEW, json.dumps(overview).encode())
        folder.write(PAGE, page)
    control.on_step(1)


def _save_tables(views: Sequence[PageView], folder: Folder) -> dict[int, str]:
    """Save every table in LaTeX and Markdown. Return its files' path, without extension, by its `id`."""
    stems: dict[int, str] = {}
    for key, table in ((view.key, table) for view in views for table in view.all_tables if table.rows):
        # A title's numbers change as a run grows, and a paper's \input should outlast that.
        words = "-".join(re.findall("[a-z]+", table.title.lower())[:8])
        stem = "tables/" + (table.name or (words if key == SUMMARY else f"{key}/{words}"))
        stems[id(table)] = stem = f"{stem}-{len(stems)}" if stem in stems.values() else stem
        folder.write(f"{stem}.tex", latex(table).encode())
        folder.write(f"{stem}.md", markdown(table).encode())
    return stems


def _page(run: Run, views: Sequence[PageView], table_stems: dict[int, str], saver: FigureSaver) -> bytes:
    """Render the page. Its traces are packed while the figures are still being drawn."""
    with_cases = {view.key: view.pair for view in views if view.pair and view.grid}
    datasets = {pair.dataset: pair.pair_state for pair in with_cases.values()}
    content: dict[str, Any] = {
        "name": run.path.name,
        "path": run.path,
        "for_run": for_run,
        "written": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "views": views,
        "view_keys": {(view.pair.model, view.pair.dataset): view.key for view in views[1:] if view.pair},
        "shades": SHADES,
        "pack": pack,
        "pack_chart": cache(
            lambda picture: pack(plain(picture.chart) | {"small_print": picture.small_print})
        ),
        "stem_of": lambda table: table_stems[id(table)],
        "look": saver.look,
        "questions": {
            dataset: pack_questions(pair_state, int(QUESTION_SHARE * PAGE_BYTES / len(datasets)))
            for dataset, pair_state in datasets.items()
        },
    }
    placeholders = dict.fromkeys(with_cases, Cases(packed="", note=" " * LONGEST_NOTE))
    room = PAGE_BYTES - len(render(**content, cases=placeholders, files={}))
    stems = [picture.stem for view in views for picture in view.all_pictures]
    for_files = min(int(FILE_SHARE * PAGE_BYTES), room * 2 // 3)
    table_files = [f"{stem}.{extension}" for extension in ("tex", "md") for stem in table_stems.values()]
    files = _pack_files(saver.folder, [*table_files, *(f"{stem}.csv" for stem in stems)], for_files)
    for_files = min(for_files, sum(map(len, files.values())) + PDF_BYTES * len(stems))
    cases = dict(zip(with_cases, _cases(list(with_cases.values()), room - for_files, saver), strict=True))
    room -= sum(len(own.packed) for own in cases.values()) + sum(map(len, files.values()))
    saver.finish()
    files |= _pack_files(saver.folder, [f"{stem}.pdf" for stem in stems], room)
    return render(**content, cases=cases, files=files)


def _pack_files(folder: Folder, names: Sequence[str], budget: int) -> dict[str, str]:
    """Pack files in the order of `names`, and leave out those that `budget` bytes cannot hold."""
    packed = {}
    for name in names:
        if len(content := pack_bytes(folder.read(name))) <= budget:
            packed[name] = content
            budget -= len(content)
    return packed


def _cases(pairs: Sequence[ReportedPair], budget: int, saver: FigureSaver) -> Iterator[Cases]:
    """Pack each pair's case study within `budget` bytes in all.

    A pair's share follows its number of cells, and what it leaves goes to those after it.
    """
    sizes = [min(pair.summary["questions_total"], MOST_SHOWN) * len(pair.pair_state.arms) for pair in pairs]
    for number, pair in enumerate(pairs):
        saver.check_in()
        share = budget * sizes[number] // sum(sizes[number:])
        cases = pack_cases(pair, read_pool(pair.pair_state.pool_path), share)
        budget -= len(cases.packed)
        yield cases
