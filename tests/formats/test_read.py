import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import threading
import tracemalloc
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import zstd

from tsbatch.errors import InputError
from tsbatch.formats import json_scanner, limits, read_rows, write_rows

NAMES = ["id", "question", "answer"]
TABLE = [["1", 'Zoë says "hi", then; €5?', "\\frac{1}{2}"], ["2", "Two\nlines", "-3"], ["3", "Plain", "2.5"]]
ROWS = [dict(zip(NAMES, cells, strict=True)) for cells in TABLE]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(header=NAMES, rows=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def parquet(data):
    stream = io.BytesIO()
    pq.write_table(data, stream)
    return stream.getvalue()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, expected=NAMES, encoding=None):
        (tmp_path / "f.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_rows("f.txt", expected, encoding))

    return read


TEXTS = {
    "csv": table(),
    "crlf": table(lineterminator="\r\n"),
    "cr": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "sep line": "sep=:\n" + table(delimiter=":"),
    "titles": 'Our "best" questions, 2025;\n\n"Saved by" us,,\n' + table(),
    "title that is a column name": "Question\n" + table(),
    "empty rows": "\n,,\n" + table(rows=[[], TABLE[0], ["", " ", ""], *TABLE[1:], []]),
    "empty columns": table(["", *NAMES, ""], [["", *cells, ""] for cells in TABLE]),
    "index column": table(["", *NAMES], [["0", *cells] for cells in TABLE]),
    "trailing separators": table(rows=[[*cells, ""] for cells in TABLE]),
    "header style": table([" ID ", "QUESTION", "Answer\u00a0"]),
    "spaces after commas": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "backslash quoting": table(escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL),
    "joined files": table(rows=TABLE[:1]) + table(rows=TABLE[1:]),
    "fenced csv": f"```csv\n{table()}```\n",
    "dos end": table() + "\x1a",
    "jsonl": JSONL,
    "jsonl crlf and gaps": JSONL.replace("\n", "\r\n\r\n"),
    "jsonl comments": "# ours\n" + JSONL + "// end",
    "jsonl commas": JSONL.replace("}\n", ",},\n"),
    "jsonl key style": JSONL.replace('"id"', '"ID"').replace('"answer"', '" Answer"'),
    "jsonl empty rows": JSONL + '{}\nnull\n{"id": null}\n',
    "fenced jsonl": f"```json\n{JSONL}```",
    "list": json.dumps(ROWS),
    "indented": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 2, "tags": ["a"], "data": ROWS, "id": "mine"}),
    "wrapped under any name": json.dumps({"authors": [{"name": "x"}], "test": ROWS}, indent=1),
    "by id": json.dumps({row["id"]: {name: row[name] for name in NAMES[1:]} for row in ROWS}),
    "by column": json.dumps({name: [row[name] for row in ROWS] for name in NAMES}),
    "pandas": json.dumps({name: dict(enumerate(row[name] for row in ROWS)) for name in NAMES}),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_every_layout_reads_alike(read, kind):
    assert [row.values for row in read(TEXTS[kind])] == ROWS


@pytest.mark.parametrize("kind", ["csv", "tabs", "jsonl", "wrapped"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, partial(bz2.compress, compresslevel=1), lzma.compress, zstd.compress]
)
def test_every_encoding_reads_alike(read, kind, encoding, pack):
    has_mark = encoding in ("utf-8-sig", "utf-16", "utf-32")
    rows = read(pack(TEXTS[kind].encode(encoding)), encoding="gbk" if has_mark else encoding)
    assert [row.values for row in rows] == ROWS


@pytest.mark.parametrize("kind", ["csv", "semicolons", "tabs", "titles", "jsonl", "wrapped"])
def test_layouts_read_without_expected_names(read, kind):
    text = "A title\n\n" + table() if kind == "titles" else TEXTS[kind]
    assert [row.values for row in read(text, expected=())] == ROWS


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd.compress])
def test_parquet(read, pack):
    rows = read(pack(parquet(pa.Table.from_pylist(ROWS).rename_columns(["ID", "Question", "answer"]))))
    assert [row.values for row in rows] == ROWS
    assert rows[2].place == "f.txt, row 3"


def test_single_precision_keeps_its_short_spelling(read):
    rows = read(parquet(pa.table({"id": [1, 2], "t": pa.array([0.6, float("nan")], pa.float32())})))
    assert [row.number("t") for row in rows] == [0.6, None]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "café"), ("shift_jis", "2π"), ("gbk", "求 x 的值")]
)
def test_an_encoding_is_never_guessed(read, encoding, text, pack):
    content = pack(("id,question\n" + "1,plain\n" * 40_000 + f"2,{text}\n").encode(encoding))
    with pytest.raises(
        InputError, match=r"^f.txt, line 40002: this is not UTF-8.*as UTF-8.*`encoding: NAME`"
    ):
        read(content)
    assert read(content, encoding=encoding)[-1].text("question") == text


@pytest.mark.parametrize("name", ["klingon", "base64", "rot13"])
def test_an_unknown_encoding_is_refused(read, name):
    with pytest.raises(InputError, match="is not an encoding"):
        read(JSONL, encoding=name)


def test_tsv_that_never_quotes(read):
    assert read('id\tquestion\n1\t"Hi" means what?\n')[0].text("question") == '"Hi" means what?'


def test_one_row_with_a_list_is_not_a_wrapper(read):
    row = {"id": 1, "question": "q", "data": [{"input": "1"}]}
    assert [found.values for found in read(json.dumps(row))] == [row]


@pytest.mark.parametrize(
    ("kind", "lines"),
    [("csv", [2, 3, 5]), ("titles", [5, 6, 8]), ("jsonl crlf and gaps", [1, 3, 5]), ("indented", [2, 7, 12])],
)
def test_rows_know_their_line(read, kind, lines):
    assert [row.place for row in read(TEXTS[kind])] == [f"f.txt, line {line}" for line in lines]


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 20])
def test_json_is_the_same_wherever_a_read_ends(read, monkeypatch, chunk):
    monkeypatch.setattr(json_scanner, "_CHUNK", chunk)
    rows = [{"id": i, "question": 'é😀\\"' * i, "answer": [True, None, -1.5e-7]} for i in range(30)]
    found = read(json.dumps({"count": 1.25e30, "ok": False, "data": rows}, indent=1))
    assert [row.values for row in found] == rows
    assert [row.position for row in found] == list(range(5, 275, 9))


@pytest.mark.parametrize("spell", [lambda rows: "\n".join(map(json.dumps, rows)), json.dumps, None])
def test_huge_field(read, spell):
    rows = [{"id": "1", "question": "x" * 20_000_000, "answer": "1"}, ROWS[2]]
    text = spell(rows) if spell else table(rows=[row.values() for row in rows])
    assert [row.values for row in read(text)] == rows


@pytest.mark.parametrize("shape", ["jsonl", "csv", "wrapped"])
def test_memory_stays_flat(tmp_path, shape):
    row = json.dumps({"id": 1, "question": "x" * 5000})
    text = {
        "jsonl": f"{row}\n" * 4000,
        "csv": "id,question\n" + f"1,{'x' * 5000}\n" * 4000,
        "wrapped": '{"data": [' + ",".join([row] * 4000) + "]}",
    }[shape]
    (tmp_path / "f").write_text(text)
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_rows(tmp_path / "f", NAMES)) == 4000
        assert tracemalloc.get_traced_memory()[1] < len(text) / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSONL + '{"id": 4, "question": "cut', "line 4: this is not valid JSON.*cut short"),
        ('{"id": 1}\n{"id": 2}\n{"id": "cut\n{"id": 4}\n', "The row starts on line 3"),
        ('{"id": 1}\n{"question": "\\sqrt"}\n', "line 2: .*Write each backslash twice"),
        ("{'id': 1}\n", "line 1: .*double quotes"),
        ('[{"id": 1},\n{"id": 2}', "line 2: the file ends before its closing"),
        ('[{"id": 1}\n{"id": 2}]', "line 2: .*missing ','"),
        ('["a", "b"]', "line 1: a row must be an object"),
        ('{"id": ' + "9" * 5000 + "}", "thousands of digits"),
        ('{"id": 1, "ID": 2}', "two fields are called 'id'"),
        (json.dumps({"train": ROWS, "test": ROWS}), "more than one list of rows"),
        (json.dumps({"data": ROWS, "questions": ROWS}), "more than one list of rows"),
        ("[" * 100_000, "nested deeper than the limit of 100"),
        ('id,question\n1,ok\n2,"open\n3,x\n', "line 3: a quote is never closed"),
        ('id,question\n1,"a" b\n', "line 2: text follows a closing quote"),
        ("id,question\n1,a\n2,b,c\n", "line 3: the row has 3 cells, but the header has 2"),
        ("id,Answer,answer\n1,2,3\n", "line 1: two columns are called 'answer'"),
        (parquet(pa.table({"id": [1], "ID": [2]})), "two columns are called 'id'"),
        (gzip.compress(JSONL.encode(), mtime=0)[:-12], "cut short or damaged"),
        (zstd.compress(JSONL.encode())[:-12], "cut short or damaged"),
        (zstd.compress(JSONL.encode())[:5] + b"\xff" * 30, "cut short or damaged"),
        (gzip.compress(JSONL.encode(), mtime=0)[:10] + b"\xff" * 30, "cut short or damaged"),
        (parquet(pa.Table.from_pylist(ROWS))[:-20], "Parquet file is cut short"),
        (b"PK\x03\x04rest", "Save the sheet as CSV"),
        (b"\x80\x04\x95\x10\x00\x00\x00", "is not UTF-8 text"),
        (b"\x01\x04\x10\x00\x00\x00", "is not text"),
        (JSONL.encode("utf-16-le").replace(b"\xeb", b"e").replace(b"\xac", b"e"), "encoding: utf-16-le"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("<!DOCTYPE html><html>", "web page"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_files_are_explained(read, content, message):
    with pytest.raises(InputError, match=f"^f.txt.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "text",
    [
        '{"id": 1}\n{"id": 2}\n{"id": "LONG"}\n',
        '[\n{"id": 1},\n{"id": "LONG"}]',
        'id,question\n1,a\n2,"LONG"\n',
    ],
)
def test_rows_past_the_size_limit_are_refused(read, monkeypatch, text):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 1000)
    assert read(text.replace("LONG", "x" * 900))
    with pytest.raises(InputError, match="line 3: the row is longer than the limit"):
        read(text.replace("LONG", "x" * 5000))


@pytest.mark.parametrize(
    "text", ["", "\ufeff\n \n", "id,question\n", "[]", '{"data": []}', ",,\n", "sep=;\n"]
)
def test_files_without_rows(read, text):
    assert read(text) == []


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        list(read_rows(tmp_path / "absent.csv"))
    with pytest.raises(InputError, match="is a folder"):
        list(read_rows(tmp_path))


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_compressed_file_reads_back_and_so_does_one_that_only_has_the_name(tmp_path, kind, suffix):
    path = tmp_path / f"rows.{kind}{suffix}"
    write_rows(path, ROWS * 3000, dict.fromkeys(NAMES, str))
    assert path.stat().st_size < 20_000
    assert [row.values for row in read_rows(path)] == ROWS * 3000
    path.write_text(JSONL)
    assert [row.values for row in read_rows(path)] == ROWS


def test_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[JSONL.encode()], daemon=True).start()
    assert [row.values for row in read_rows(tmp_path / "pipe")] == ROWS


def test_damage_gives_rows_or_a_message_but_no_other_error(read):
    generator, survived = random.Random(0), 0
    files = [text.encode() for text in TEXTS.values()]
    files += [parquet(pa.Table.from_pylist(ROWS)), gzip.compress(files[0], mtime=0), table().encode("utf-16")]
    for original in files * int(os.environ.get("TSBATCH_FUZZ_ROUNDS", 30)):
        data = bytearray(original)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(data) + 1)
            data[at : at + generator.choice([0, 1, 1, 9])] = [generator.choice(b'",{}[]:\n\r\\\0\xff #1')]
        with suppress(InputError):
            survived += bool(read(bytes(data)))
    assert survived > len(files)


def test_a_nan_in_the_only_row_is_a_missing_value(tmp_path):
    (tmp_path / "f.jsonl").write_text('{"question": "a", "answer": NaN}')
    assert [row.text("answer") for row in read_rows(tmp_path / "f.jsonl", ["question", "answer"])] == [None]
