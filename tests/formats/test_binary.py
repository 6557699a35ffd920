"""Arrow files, workbooks and nested columns read as their plain equals do."""

import datetime
import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pytest

from tsbatch.errors import InputError
from tsbatch.formats import limits, read_rows, write_rows

KNOWN = ("id", "question", "answer")


def values(path, expected=KNOWN):
    return [row.values for row in read_rows(path, expected)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def arrow(writer, rows):
    table, stream = pa.Table.from_pylist(rows), io.BytesIO()
    with writer(stream, table.schema) as file:
        file.write_table(table, max_chunksize=2)
    return stream.getvalue()


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_both_arrow_formats_whole_and_cut(tmp_path, writer):
    rows = [{"id": n, "question": f"Q{n}", "answer": {"gold": [n]}} for n in range(5)]
    (tmp_path / "data").write_bytes(arrow(writer, rows))
    assert values(tmp_path / "data") == rows
    (tmp_path / "data").write_bytes(arrow(writer, rows)[:-30])
    with pytest.raises(InputError, match="the Arrow file is cut short"):
        values(tmp_path / "data")


def test_a_workbook_with_a_cover_a_title_and_typed_cells(tmp_path):
    cells = [7, 0.1 + 0.2, 1e-7, "025", datetime.datetime(2026, 1, 2), 1.2345678901234567e20, "a_x000D_\nb"]
    table = [["Exam"], [], [None, "ID", "Question", "Answer"], *([None, 1, "Q", cell] for cell in cells), []]
    rows = list(read_rows(workbook(tmp_path / "q.xlsx", Cover=[["About this file"]], Exam=table), KNOWN))
    assert [row.text("answer") for row in rows] == [
        "7", "0.3", "0.0000001", "025", "2026-01-02", "1.23456789012346E+20", "a\r\nb",
    ]  # fmt: skip
    assert rows[0].place.endswith("q.xlsx, sheet 'Exam', row 4")


def test_a_second_table_in_a_workbook_is_named(tmp_path, caplog):
    first, second = ([list(KNOWN), [n, "Q", 1]] for n in (1, 2))
    assert [row["id"] for row in values(workbook(tmp_path / "q.xlsx", A=first, B=second))] == ["1"]
    assert "the sheet 'B' is left out" in caplog.text


def test_archives_that_cannot_be_read(tmp_path, monkeypatch):
    path = workbook(tmp_path / "q.xlsx", A=[list(KNOWN), [1, "Q", 1]])
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "broken", "w") as broken:
        for name in whole.namelist():
            broken.writestr(name, whole.read(name)[: 300 if "sheet1" in name else None])
    with zipfile.ZipFile(tmp_path / "other", "w") as other:
        other.writestr("notes.txt", "hello")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:2000])
    for name, message in {
        "broken": "cannot read the workbook",
        "other": "neither",
        "cut": "cut short",
    }.items():
        with pytest.raises(InputError, match=message):
            values(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        values(path)


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("doc.Question ID", 7),
        ("choices[].message.content", ["a", "b"]),
        ("choices[1].message.content", "b"),
        ("choices.0.message.content", "a"),
        ("choices[2].message.content", None),
        ("doc.absent", None),
    ],
)
@pytest.mark.parametrize("name", ["rows.jsonl", "rows.csv"])
def test_a_path_names_a_nested_column(tmp_path, name, path, found):
    row = {"doc": {"questionId": 7}, "choices": [{"message": {"content": text}} for text in "ab"]}
    if name.endswith("csv"):
        write_rows(tmp_path / name, [{key: json.dumps(row[key]) for key in row}], dict.fromkeys(row, str))
    else:
        (tmp_path / name).write_text(json.dumps(row))
    assert [row.get(path) for row in read_rows(tmp_path / name, [path, "choices", "doc"])] == [found]


@pytest.mark.parametrize("copies", [1, 2])
def test_a_known_field_given_twice_is_refused(tmp_path, copies):
    (tmp_path / "q.jsonl").write_text('{"id": 1, "answer": 1, "answer": 2}\n' * copies)
    with pytest.raises(InputError, match="line 1: two fields are called 'answer'"):
        values(tmp_path / "q.jsonl")
    (tmp_path / "q.jsonl").write_text('{"id": 1, "answer": 1, "answer": 1, "x": 1, "x": 2}\n' * copies)
    assert [row["answer"] for row in values(tmp_path / "q.jsonl")] == [1] * copies


def test_a_cell_is_read_as_it_is_shown(tmp_path):
    cells = [
        (1 / 3, "# ?/?", "1/3"),
        (-22 / 7, "# ??/??", "-3 1/7"),
        (22 / 7, "?/?", "22/7"),
        (0.5, "#\\ ?/8", "4/8"),
        (2, "# ?/?", "2"),
        (0.25, "0%", "25%"),
        (0.07, "0.0%", "7.0%"),
        (2.675, "0.00", "2.68"),
        (2.5, "0.0##", "2.5"),
        (25, "000", "025"),
        (-1234.5, '_("$"* #,##0.00_);[Red](#,##0.00)', "-1234.50"),
        (5, '0"%"', "5"),
        (0.125, "0.00E+00", "0.125"),
        (0.125, "@", "0.125"),
        (datetime.datetime(2026, 1, 3), "m/d", "1/3"),
        (datetime.time(4, 30), "h:mm", "4:30"),
        (datetime.time(16, 30), "h:mm AM/PM", "4:30 PM"),
    ]
    book = openpyxl.Workbook()
    book.active.append(KNOWN)
    for row, (value, number_format, _) in enumerate(cells, 2):
        book.active.cell(row, 3, value).number_format = number_format
    book.save(tmp_path / "q.xlsx")
    rows = list(read_rows(tmp_path / "q.xlsx", KNOWN))
    assert [row.text("answer") for row in rows] == [shown for *_, shown in cells]
    assert rows[6].number("answer") == 0.07
