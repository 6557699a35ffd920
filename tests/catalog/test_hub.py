"""Any data set of the hub loads by name and stays pinned, and the built-ins read their sources' columns."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from tests import runs
from tsbatch.catalog.datasets import CATALOG, HubName
from tsbatch.catalog.hub import pinned
from tsbatch.config.pairs import task_name
from tsbatch.config.schema import DatasetConfig
from tsbatch.errors import InputError
from tsbatch.stages.prepare.questions import load_questions
from tsbatch.store.questions import read_questions


def parquet(*rows):
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(rows)), stream)
    return stream.getvalue()


def table(*rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def sums(*answers):
    return parquet(
        *({"question": f"Say {answer} p=1", "answer": f"So.\n#### {answer}"} for answer in answers)
    )


SHARDS = [
    f"{subset}/{split}-00000-of-00001.parquet" for subset in ("main", "other") for split in ("test", "train")
]
CONVERTED = [
    f"{name}.parquet"
    for name in (
        "default/test/0000", "default/test/0001", "default/test_hard/0000", "default/dev/0000",
        "default/validation/0000", "eval_set/train/0000",
    )
]  # fmt: skip
CARD = [
    {"config_name": name, "data_files": [{"split": s, "path": f"{name}/{s}-*"} for s in ("train", "test")]}
    for name in ("main", "other")
]


@pytest.mark.parametrize(
    ("files", "configs", "keys", "found"),
    [
        (SHARDS, CARD, {"subset": "main"}, SHARDS[:1]),
        (SHARDS, None, {"subset": "other", "split": "train"}, SHARDS[3:]),
        (SHARDS, [CARD[0], CARD[1] | {"default": True}], {}, SHARDS[2:3]),
        (
            ["a.csv", "b.csv"],
            [{"config_name": n, "data_files": f"{n}.csv"} for n in "ab"],
            {"subset": "b"},
            ["b.csv"],
        ),
        (["a.csv", "b.csv"], None, {"subset": "a"}, ["a.csv"]),
        (["dataset_infos.json", "contest.jsonl", "notes.md"], None, {}, ["contest.jsonl"]),
        (["test.jsonl", "test.parquet", "train.jsonl"], None, {}, ["test.parquet"]),
        (["data/val/0.jsonl", "data/val/1.jsonl"], None, {}, ["data/val/0.jsonl", "data/val/1.jsonl"]),
        (CONVERTED, None, {"subset": "default"}, CONVERTED[:2]),
        (CONVERTED, None, {"subset": "default", "split": "test_hard"}, CONVERTED[2:3]),
        (CONVERTED, None, {"subset": "default", "split": "dev"}, CONVERTED[3:4]),
        (CONVERTED, None, {"subset": "eval_set", "split": "train"}, CONVERTED[5:]),
        (["test.jsonl.zst"], None, {}, None),
        (["x/hard-00000-of-00001.parquet"], [{"config_name": "x", "data_dir": "x"}], {"split": "hard"}, None),
    ],
)
def test_the_files_of_a_subset_and_split(hosts, files, configs, keys, found):
    hosts.publish("me/set", dict.fromkeys(files, b""), configs=configs)
    assert list(pinned(HubName("me/set", **keys)).files) == (found or files)


def test_a_mirror_that_does_not_parse_the_card(hosts):
    card = f"---\nconfigs: {json.dumps([{'config_name': 'hard', 'data_files': 'b.csv'}])}\n---\n".encode()
    hosts.publish("me/set", {"README.md": card, "a.csv": b"", "b.csv": b""})
    assert pinned(HubName("me/set")).files == ("b.csv",)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (HubName("me/set"), "several subsets: main, other. Choose one with `subset:`"),
        (HubName("me/set", "mian"), "Did you mean 'main'"),
        (HubName("me/set", "main", "dev"), "no split 'dev'.*train, test"),
        (HubName("me/absent"), "does not offer it"),
        (HubName("me/script"), "runs no loading script"),
    ],
)
def test_a_name_that_leads_nowhere(hosts, name, message):
    hosts.publish("me/set", dict.fromkeys(SHARDS, b""), configs=CARD)
    hosts.publish("me/script", {"script.py": b""})
    with pytest.raises(InputError, match=message):
        pinned(name)


def test_a_run_keeps_its_commit_and_needs_no_network_again(hosts, tmp_path, monkeypatch):
    def launch(**keys):
        run = runs.start(tmp_path, datasets=[{"hub": "me/set", "prompt": "{question}"} | keys])
        return run, [(question.id, question.answer) for question in read_questions(run, "set")]

    names = [f"data/test-0000{n}-of-00002.parquet" for n in (0, 1)]
    hosts.publish("me/set", dict(zip(names, (sums(1, 2), sums(3)), strict=True)))
    run, first = launch()
    runs.sample(run)
    assert first == [("0", "1"), ("1", "2"), ("2", "3")] and "a" * 40 in (run.path / "run.yaml").read_text()
    hosts.publish("me/set", dict(zip(names, (sums(1, 2), sums(3, 4)), strict=True)), commit="b" * 40)
    assert launch()[1] == first
    assert launch(revision="b" * 40)[1] == [*first, ("3", "4")]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert len(launch(revision="b" * 40)[1]) == 4


def test_a_gated_data_set_needs_a_token_which_is_never_written(hosts, tmp_path, monkeypatch):
    hosts.publish("me/set", {"test.parquet": sums(1)})
    hosts.token = "hf_made_up_for_this_test"
    with pytest.raises(InputError, match=r"gated\. Accept its terms .* HF_TOKEN"):
        runs.start(tmp_path, datasets=[{"hub": "me/set"}])
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", hosts.token)
    run = runs.start(tmp_path, datasets=[{"hub": "me/set"}])
    assert run.manifest.datasets["set"].count == 1 and hosts.token not in (run.path / "run.yaml").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hub": "me/set", "path": "q.csv"}, "both hub and path"),
        ({"hub": "https://example.org/datasets/me/set"}, "name alone"),
        ({"name": "aime24", "split": "test"}, "Add `hub:`"),
    ],
)
def test_keys_that_do_not_go_together(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        runs.start(tmp_path, datasets=[keys])


CONTEST = parquet({"problem_idx": 1, "problem": "P?", "answer": "12"})
SOURCES = {
    "aime26": (parquet({"problem_idx": 1, "problem": "P?", "answer": 12}), "1", "12"),
    "hmmt25": (CONTEST, "1", "12"),
    "hmmt26": (CONTEST, "1", "12"),
    "gsm8k": (sums(12), "0", "12"),
    "olympiadbench": (
        parquet({"id": 7, "question": "P?", "context": None, "solution": ["S"], "final_answer": ["1,3"]}),
        "7",
        "1,3",
    ),
    "imo-answerbench": (
        b'Problem ID,Problem,Short Answer,Category\nimo-1,"Find\nY.\n,"$Y(x)=x$",Algebra\n',
        "imo-1",
        "$Y(x)=x$",
    ),
    "gpqa-diamond": (
        table(
            ["Pre-Revision Question", "Question", "Correct Answer", "Incorrect Answer 1", "Record ID"],
            ["Old?", "P?", "A", "B", "rec1"],
        ),
        "rec1",
        "A",
    ),
    "mmlu-pro": (
        parquet(
            {"question_id": 70, "question": "P?", "options": ["x", "y"], "answer": "B", "answer_index": 1}
        ),
        "70",
        "y",
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_built_in_reads_the_columns_of_its_source(hosts, monkeypatch, caplog, name):
    body, identity, gold = SOURCES[name]
    monkeypatch.setitem(CATALOG, name, hosts.stand_in(name, body, count=1))
    (question,) = load_questions(DatasetConfig(name=name), is_new=True)
    choices = dict(zip("AB", question.data.get("choices", ()), strict=False))
    assert (question.id, choices.get(question.answer, question.answer), caplog.text) == (identity, gold, "")


def test_a_built_in_goes_without_a_question_that_cannot_be_graded(hosts, monkeypatch, caplog):
    body = parquet(*({"problem": "P?", "answer": answer} for answer in ("1", "\\frac{1", "")))
    monkeypatch.setitem(CATALOG, "hmmt26", hosts.stand_in("hmmt26", body, count=3))
    assert [question.id for question in load_questions(DatasetConfig(name="hmmt26"))] == ["0"]
    assert "hmmt26 goes without" in caplog.text and "unbalanced" in caplog.text and "is empty" in caplog.text


def test_a_copy_of_a_built_in_has_its_task_unless_a_run_holds_it_without_one(tmp_path):
    (tmp_path / "q.parquet").write_bytes(SOURCES["mmlu-pro"][0])
    section = {"name": "mmlu-pro", "path": "q.parquet"}
    run = runs.start(tmp_path, datasets=[section])
    assert read_questions(run, "mmlu-pro")[0].text == "P?\n\nA. x\nB. y"
    assert (task_name(run.config.datasets[0]), task_name(DatasetConfig(**section))) == ("choice", "math")


def test_a_split_that_is_converted_in_part_is_named(hosts, caplog):
    hosts.publish("me/set", {"default/partial-train/0000.parquet": b""})
    assert pinned(HubName("me/set")).split == "train"
    assert "converted only the start" in caplog.text
