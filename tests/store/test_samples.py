import json
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.outside import REPOSITORY
from tsbatch.engines import Prefix
from tsbatch.errors import InputError
from tsbatch.region import Block, Region, mask_of
from tsbatch.store.files import FORMAT, DamagedFile
from tsbatch.store.hdf5 import opening
from tsbatch.store.samples import Header, Sample, read_samples, read_saved_work, scan_samples, write_samples
from tsbatch.store.samples.names import Kind, list_files, nameable

IDS = [f"q{number}" for number in range(5000)]
ALL = Block(0, 10**6, (1 << 5000) - 1)


def write(folder, block, kind=Kind.WHOLE, text="x", identities=None, **header):
    if identities is None:
        identities = [
            (q, s)
            for q in range(block.questions.bit_length())
            for s in range(block.stop)
            if block.holds(q, s)
        ]
    rows = [Sample(q, s, text, "stop", 3, 0.5) for q, s in identities]
    return write_samples(folder, Header(kind, block, IDS, {"engine": "e"}, **header), rows)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.text(), st.sampled_from([1, 1, 70_000])), min_size=1, max_size=6))
def test_any_text_and_tokens_come_back_unchanged(tmp_path_factory, texts):
    rows = [
        Sample(
            q,
            0,
            (text[:5] + "\0") * times,
            "length",
            q,
            q / 3,
            token_ids=[q] * times,
            token_entropy=[0.25] * times,
        )
        for q, (text, times) in enumerate(texts)
    ]
    header = Header(Kind.WHOLE, Block(0, 1, 2 ** len(rows) - 1), IDS, {}, with_tokens=True)
    file = write_samples(tmp_path_factory.mktemp("arm"), header, rows)
    for first in range(len(rows)):
        window = Block(0, 1, mask_of(range(first, len(rows))))
        for row, read in zip(rows[first:], read_samples([file], window, with_tokens=True), strict=True):
            assert (read.question, read.text, read.tokens, read.entropy) == (
                row.question,
                row.text,
                row.tokens,
                row.entropy,
            )
            assert (list(read.token_ids), list(read.token_entropy)) == (row.token_ids, row.token_entropy)


def test_plain_h5py_reads_a_file(tmp_path):
    with h5py.File(write(tmp_path, Block(4, 6, 0b101), text="né").path) as file:
        assert file.attrs["format"] == FORMAT
        assert json.loads(file.attrs["provenance"]) == {"engine": "e"}
        assert file["text"].compression == "gzip"
        assert file["question_id"][:].tolist() == [b"q0", b"q0", b"q2", b"q2"]
        assert file["sample"][:].tolist() == [4, 5, 4, 5]
        start, stop = file["text_offsets"][3:5]
        assert file["text"][start:stop].tobytes().decode() == "né"


def test_a_listing_tells_what_files_hold_however_scattered(tmp_path):
    block = Block(8, 9, mask_of(range(3, 2000, 7)))
    for piece in nameable(block):
        write(tmp_path, piece)
    files, cut = list_files(tmp_path)
    assert (Region.of(file.block for file in files), cut) == (Region.of([block]), [])
    assert sum(file.totals.tokens for file in files) == 3 * block.traces


@pytest.mark.parametrize("identities", [[(0, 0)], [(0, 0), (0, 0)], [(0, 1), (0, 0)], [(0, 0), (1, 1)]])
def test_a_file_without_its_very_traces_is_never_published(tmp_path, identities):
    with pytest.raises(DamagedFile):
        write(tmp_path, Block(0, 2, 1), identities=identities)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("read", [read_samples, scan_samples])
def test_of_two_copies_the_whole_file_wins_then_the_older(tmp_path, read):
    write(tmp_path, Block(0, 4, 1), Kind.PART, "part", identities=[(0, 0), (0, 3)])
    write(tmp_path, Block(0, 2, 1), text="older")
    write(tmp_path, Block(1, 3, 1), text="newer")
    assert [row.text for row in read(list_files(tmp_path)[0], ALL)] == ["older", "older", "newer", "part"]


def test_scanning_gives_each_trace_of_overlapping_files_once(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(15):
        starts = rng.integers(0, 12, 5).tolist()
        blocks = [
            Block(start, start + int(rng.integers(1, 4)), int(rng.integers(1, 8)) << int(rng.integers(5)))
            for start in starts
        ]
        files = [write(tmp_path / str(trial), block) for block in blocks]
        window = Block(int(rng.integers(3)), int(rng.integers(6, 16)), int(rng.integers(1, 128)))
        scanned = [(row.question, row.sample) for row in scan_samples(files, window)]
        expected = [
            (q, s)
            for q in range(8)
            for s in range(16)
            if window.holds(q, s) and any(b.holds(q, s) for b in blocks)
        ]
        assert sorted(scanned, key=lambda identity: identity[0]) == expected


def test_a_part_keeps_the_prefixes_in_flight(tmp_path):
    unfinished = {(0, 1): Prefix([7, 8], [0.5, 1.5]), (0, 2): Prefix()}
    finished, prefixes = read_saved_work(
        write(tmp_path, Block(0, 3, 1), Kind.PART, identities=[], unfinished=unfinished)
    )
    assert finished == []
    assert {key: Prefix(tuple(p.token_ids), tuple(p.token_entropy)) for key, p in prefixes.items()} == {
        (0, 1): Prefix((7, 8), (0.5, 1.5)),
        (0, 2): Prefix(),
    }


def test_a_later_format_is_refused_by_name(tmp_path):
    with h5py.File(tmp_path / "later.h5", "w") as file:
        file.attrs["format"] = 99
    with pytest.raises(InputError, match=r"format 99.*Upgrade"), opening(tmp_path / "later.h5"):
        pass


@pytest.mark.parametrize("limit", [100, 5000, 400_000])
def test_a_full_disk_gives_a_message_and_leaves_older_files_whole(tmp_path, limit):
    older = write(tmp_path, Block(0, 1, 1))
    program = f"""
        import os, pathlib, resource
        from tests.store.test_samples import *
        from tsbatch.store.files import DiskFull
        resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
        try:
            write(pathlib.Path({str(tmp_path)!r}), Block(1, 9, 1), text=os.urandom(200_000).hex())
        except DiskFull as error:
            print(error)
    """
    done = subprocess.run(
        [sys.executable, "-Bc", textwrap.dedent(program)], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "is full" in done.stdout
    assert list(tmp_path.iterdir()) == [older.path]
    older.check()
