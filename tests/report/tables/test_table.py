import re
import shutil
import subprocess

import pytest

from tests.report.helpers import HOSTILE, Page, carried_files
from tsbatch.report.tables.table import Table, latex, markdown
from tsbatch.report.words import points

TABLE = Table(
    "T",
    ["Model", "Δ"],
    [[HOSTILE + "\n--", points(-0.05)], ["[b]", points(-0.0001)]],
    marks=[["partial"], []],
)


def test_markdown_keeps_its_columns_and_has_no_markup():
    rows = [line for line in markdown(TABLE).splitlines() if line.startswith("|")]
    bare = [re.sub(r"\\.", "", row) for row in rows]
    assert [row.count("|") for row in bare] == [4] * 4 and not set("".join(bare)) & set("<>`*_$[]~&")
    assert re.sub(r"\\(.)", r"\1", rows[2]).startswith(f"| {HOSTILE} -- |")


def test_latex_keeps_its_columns_and_runs_no_command_of_a_name():
    rows = latex(TABLE).partition("\\midrule\n")[2].splitlines()[:2]
    assert rows[1] == r"{[}b{]} & 0.0 &  \\" and rows[0].endswith(r"-{}- & $-$5.0 & partial \\")
    name = re.sub(r"\\text(backslash|bar|asciitilde|asciicircum)\{\}|\\[&%$#_{}]|\$[<>]\$", "", rows[0])
    assert not set(name.split(" -{}-")[0]) & set("\\&%$#_^~<>|")


def compiled(folder, sources):
    """Compiles tables with no more packages than they ask for, and returns the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex: `apt install texlive-latex-recommended`")
    body = "\\clearpage\n".join(sources)
    (folder / "all.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs,graphicx}}\\begin{{document}}\n{body}\\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-2000:]
    return (folder / "all.log").read_text(errors="replace")


def test_every_table_of_a_page_has_a_latex_file_that_compiles(scripted_run, hostile_run, tmp_path):
    sources = []
    for run in (scripted_run, hostile_run):
        own = [content.decode() for name, content in carried_files(run).items() if name.endswith(".tex")]
        assert len(own) == Page(run).values("table", "class").count("sortable") > 5
        assert sorted(own) == sorted(path.read_text() for path in run.results.rglob("*.tex"))
        sources += own
    assert not re.search(r"Overfull|Float too large|Missing character", compiled(tmp_path, sources))


def test_awkward_tables_compile_and_fit_their_pages(tmp_path):
    letters = "".join(map(chr, [*range(0x250), *range(0x2000, 0x2030), *range(0x2260, 0x2266)]))
    names = [HOSTILE, "模型 β 🙂", *(letters[start : start + 30] for start in range(0, len(letters), 30))]
    rows = [[name, points(-0.05)] for name in names]
    tables = [
        Table(HOSTILE + names[1], [HOSTILE, "Δ"], rows[:3], HOSTILE, marks=[["in doubt", "partial"]] * 3),
        Table("Letters", ["Model", "Δ"], rows[2:]),
        Table("Long", ["Model", "Δ"], [[f"m{row}", "1"] for row in range(130)], "A note. " * 60),
        Table("Wide", ["Pass@1,024"] * 30, [["100.0"] * 30]),
        Table("Settings", ["Setting", "Value"], [["Prompt", "Think it through.\n" * 900]], text_columns=2),
    ]
    log = compiled(tmp_path, map(latex, tables))
    assert not re.search(r"Overfull|Float too large|Missing character", log)
    assert re.findall(r"^m(\d+) & ", latex(tables[2]), re.MULTILINE) == list(map(str, range(130)))
