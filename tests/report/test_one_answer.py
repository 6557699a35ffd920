"""Properties of random uneven runs: sentences, tables, figures and files give one answer, with its doubts."""

import html
import re
import shlex
from fractions import Fraction
from math import comb

import numpy as np
import pytest

from tests.command_line import invoke, tsbatch
from tests.report.helpers import imported, read_csv
from tests.report.kinds import questions
from tsbatch.analysis.passk.curves import shared_questions
from tsbatch.report.contents import gather
from tsbatch.report.words import NONE, arm_name, percent
from tsbatch.stages.results import current_tables
from tsbatch.state.run import RunState
from tsbatch.store.pools import read_pool

SPOILT = "spoilt one"
ONE_ARM = r"\d+ at T = [\d.]+"
SAMPLES = r"[Ww]ith (one|\d+) samples?"


def random_rows(rng, model, count):
    """Cells are short or gone at random. The spoilt model is the best, but loses half of its traces."""
    temperatures = sorted(rng.choice([0, 0.3, 0.6, 0.9, 1.2], rng.integers(3, 6), replace=False).tolist())
    samples, skill = int(rng.integers(6, 12)), 0.5 if model == SPOILT else rng.uniform(0.7, 4)
    rates = rng.random((count, 1)) ** (skill * rng.choice([0.2, 1, 1, 2], len(temperatures)))
    for (question, arm), rate in np.ndenumerate(rates):
        for sample in range(rng.choice([samples, samples - 1, 2, 0], p=[0.88, 0.08, 0.03, 0.01])):
            is_cut = rng.random() < (0.5 if model == SPOILT else 0.01)
            answer = 1 if rng.random() < rate else rng.integers(2, 5)
            yield {
                "model": model,
                "question_id": f"q{question}",
                "temperature": temperatures[arm],
                "sample": sample,
                "text": "so far" if is_cut else f"\\boxed{{{answer}}}",
                "tokens": 100 if is_cut else int(rng.integers(20, 100)),
                "finish_reason": "length" if is_cut else "stop",
            }


@pytest.fixture(scope="module", params=range(6))
def run(request, tmp_path_factory):
    rng = np.random.default_rng(request.param)
    models, count = (["a"], ["a", "b", SPOILT], ["a", "b"])[request.param % 3], int(rng.integers(25, 60))
    rows = [row for model in models for row in random_rows(rng, model, count)]
    return imported(tmp_path_factory.mktemp("uneven"), questions(count), rows, name="my run")


@pytest.fixture(scope="module")
def views(run):
    run_state = RunState(run)
    return gather(list(run_state.pairs.values()), current_tables(run_state)).views


def column(view, samples):
    """The first table's Pass@K by the name of its row, at a K that the reader can choose."""
    table, k = view.tables[0], 1 if samples == "one" else int(samples)
    (by_k,) = table.by_k.values()
    assert [own[0] if own else NONE for own in by_k] == [
        row[table.header.index("Pass@1")] for row in table.rows
    ]
    return {row[0]: own[k - 1] for row, own in zip(table.rows, by_k, strict=True) if len(own) >= k}


def test_every_number_in_an_answer_is_the_cell_that_it_speaks_of(views):
    checked = 0
    for view in views:
        text = " ".join(view.findings.answer + view.findings.evidence)
        claims = re.findall(SAMPLES + r", no other .*? than (T = [\d.]+), which solves ([\d.]+)%", text)
        claims += [
            (k, "mixed", value) for k, value in re.findall(SAMPLES + r" the mix solves ([\d.]+)%", text)
        ]
        claims += re.findall(SAMPLES + r", (T = [\d.]+) solves ([\d.]+)%", text)
        against = re.findall(SAMPLES + r",? [^:]*? solves [\d.]+%, against ([\d.]+)% at (T = \d\.\d)", text)
        claims += [(k, name, value) for k, value, name in against]
        for k, name, value in claims:
            assert column(view, k)[name] == value, text
        cells = " ".join(cell for table in view.all_tables for row in table.rows for cell in row)
        cells += " " + " ".join(cell for own in view.tables[0].by_k.values() for row in own for cell in row)
        for value in re.findall(r"\d+\.\d(?=%)", " ".join(view.findings.answer)):
            assert value in cells.split(), (value, text)
        checked += len(claims)
    assert checked >= 2


def test_a_named_best_is_the_best_of_its_table(views):
    pattern = (
        SAMPLES + r", (?:none is clearly the best: )?([^:]*?) (?:does best|scores? highest) \(([\d.]+)%\)"
    )
    claims = [
        (view, *claim)
        for view in views
        for sentence in view.findings.answer + view.findings.evidence
        for claim in re.findall(pattern, sentence)
    ]
    assert len(claims) >= 2
    for view, k, names, value in claims:
        cells = column(view, k)
        assert (
            float(value) == max(map(float, cells.values())) and cells[re.split(", | and ", names)[0]] == value
        )
    for table in (table for view in views for table in view.all_tables if "Held out" in table.header):
        singles = {row[0]: float(row[2]) for row in table.rows if re.fullmatch(ONE_ARM, row[1])}
        assert singles.get("the best single temperature", max(singles.values())) == max(singles.values())


def test_a_name_at_a_k_has_one_value_in_all_of_a_pairs_tables_figures_and_files(run, views):
    for view in (view for view in views if view.pair):
        pool = read_pool(view.pair.pair_state.pool_path)
        shared, base = shared_questions(pool), arm_name(str(view.pair.summary["base_temperature"]))
        found = []
        for row in read_csv(run.results / "pass_at_k.csv"):
            if row["model"] == pool.model and row["pass_at_k_shared"]:
                found.append((arm_name(row["temperature"]), row["k"], row["pass_at_k_shared"]))
        for row in read_csv(run.results / "equal_budget.csv"):
            if row["model"] == pool.model:
                found += [("mixed", row["k"], row["mix_pass_at_k"]), (base, row["k"], row["base_pass_at_k"])]
        folder = run.results / "figures" / view.pair.folder
        for name in ("pass-at-k", "one-against-mix"):
            found += [(row["series"], row["k"], row["pass_at_k"]) for row in read_csv(folder / f"{name}.csv")]
        found += [(arm_name(row["temperature"]), 1, row["avg"]) for row in read_csv(folder / "avg-at-n.csv")]
        found += [
            (base, r["k"], r["solved"]) for r in read_csv(folder / "k-against-t.csv") if base in r["series"]
        ]
        (spending,) = (table for table in view.all_tables if "Held out" in table.header)
        for row in (row for row in spending.rows if re.fullmatch(ONE_ARM, row[1])):
            found.append((*row[1].split(" at ")[::-1], float(row[2]) / 100))
        for name, k, value in found:
            assert float(column(view, k)[name]) == pytest.approx(100 * float(value), abs=0.0501), (name, k)
        k, arm = view.tables[0].k, pool.arms.index(base.removeprefix("T = "))
        cells = zip(pool.n[shared, arm].tolist(), pool.c[shared, arm].tolist(), strict=True)
        exact = sum(1 - Fraction(comb(n - c, k), comb(n, k)) for n, c in cells) / len(shared)
        assert column(view, k)[base] == percent(float(exact))
        assert f"on {len(shared)} " in view.tables[0].note and f"on {len(shared)} " in spending.note


@pytest.mark.parametrize("run", [1, 2, 4, 5], indirect=True)
def test_compare_gives_the_figures_of_the_summary(run, views, tmp_path):
    tsbatch("compare", run.path, "--reference", "a", "--csv", tmp_path / "c.csv")
    rows = read_csv(tmp_path / "c.csv")
    assert rows == read_csv(run.results / "tables/comparison.csv")
    at_bases = [row for row in rows if row["metric"] in ("avg", "pass_at_k")]
    assert len(at_bases) > len(run.pairs) - 1
    for row in at_bases:
        values = {row["model"]: percent(float(row["value"])), "a": percent(float(row["reference_value"]))}
        assert values.items() <= column(views[0], int(float(row["k"]))).items()
        assert f"on {row['questions']} questions" in views[0].tables[0].note


@pytest.mark.parametrize("run", [1, 4], indirect=True)
def test_a_doubt_reaches_every_file_that_holds_its_figures(run, tmp_path):
    printed = tsbatch(
        "compare", run.path, "--reference", "a", "--csv", tmp_path / "c.csv", "--figures", tmp_path
    )
    assert f"{SPOILT} on set [in doubt: truncated]" in printed
    marked = set()
    for path in (*run.results.rglob("*.*"), *tmp_path.rglob("*.csv")):
        is_its_own = "spoilt" in str(path.parent)
        if path.suffix == ".csv" and path.name != "suspects.csv":
            rows = [row for row in read_csv(path) if is_its_own or SPOILT in " ".join(row.values())]
            assert all("truncated" in (row.get("in_doubt") or row["marks"]) for row in rows), path
        elif path.suffix in (".tex", ".md") and not re.match("settings|the-same|by-model", path.name):
            text = path.read_text()
            rows = [text] if is_its_own else [line for line in text.splitlines() if SPOILT in line]
            assert all(
                "in doubt: truncated" in row and not re.search(r"[&|] (better|worse)", row) for row in rows
            ), path
        else:
            continue
        marked |= {path.name} if rows else set()
    assert marked >= {"summary.csv", "picks.csv", "table-1.tex", "overview.md", "models.csv", "c.csv"}
    assert not any(row["in_doubt"] for row in read_csv(run.results / "summary.csv") if row["model"] != SPOILT)


def test_the_terminal_is_short_names_no_winner_in_doubt_and_its_commands_run(run, monkeypatch):
    monkeypatch.chdir(run.path.parent)
    printed = invoke("report", run.path).stdout.strip()
    assert len(printed.splitlines()) <= 26
    if SPOILT in printed:
        assert "does best (" not in printed and "choose" not in printed.lower()
        assert re.search("Next: (.*)", printed)[1].startswith(
            f"{SPOILT} on set: Draw the samples again with `max_tokens: 400`"
        )
    for command in re.findall("<code>tsbatch (.*?)</code>", (run.results / "report.html").read_text()):
        if not command.startswith("show --"):  # an option, in the definitions
            tsbatch(*shlex.split(html.unescape(command)))
    (command,) = re.findall("`tsbatch (report .*?)`", printed)
    assert "Table 1" in tsbatch(*shlex.split(command))
