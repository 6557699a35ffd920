"""A glob names checkpoints, and a run keeps those that were deleted."""

import shutil

import pytest

from tests import runs, scripted
from tests.command_line import tsbatch
from tests.runs import model, write_config
from tsbatch.config.load import load_config
from tsbatch.errors import InputError
from tsbatch.store.run import Run
from tsbatch.traces.reading import read_traces


def config_with(folder, folders, *models):
    for name in folders:
        (folder / name).mkdir(parents=True)
    entries = [{"engine": scripted.NAME} | model for model in models]
    return runs.write_config(folder, models=entries, temperatures=[0.6], samples=2)


def test_a_glob_gives_one_model_a_folder_in_the_order_of_steps(tmp_path):
    folders = ["v2/step_100", "v2/step_20", "v2/final"]
    path = config_with(tmp_path, folders, {"id": "base", "step": 0}, {"id": "v2/*", "seed": 3})
    (tmp_path / "v2/latest").symlink_to("step_100")
    (tmp_path / "v2/step_7.txt").touch()
    models = load_config(path)[0].models
    assert [(model.label, model.step, model.series, model.seed) for model in models] == [
        ("base", 0, None, None),
        ("v2/step_20", 20, "v2/*", 3),
        ("v2/step_100", 100, "v2/*", 3),
        ("v2/final", None, "v2/*", 3),
    ]
    assert models[1].id == str(tmp_path / "v2/step_20")


def test_a_name_replaces_the_fixed_parts_whose_numbers_are_no_steps(tmp_path):
    folders = ["r1/qwen3-step_5/hf2", "lora/checkpoint-8"]
    adapters = {"id": "base", "adapter": f"{tmp_path}/lora/checkpoint-?", "name": "sft"}
    path = config_with(tmp_path, folders, {"id": "r1/*step_*/hf2", "name": "rl"}, adapters)
    rl, sft = load_config(path)[0].models
    assert (rl.label, rl.step, rl.series) == ("rl/qwen3-step_5", 5, "rl")
    assert (sft.label, sft.step, sft.id, sft.adapter) == (
        "sft/checkpoint-8",
        8,
        "base",
        f"{tmp_path}/{folders[1]}",
    )


def test_a_folder_with_brackets_is_no_glob(tmp_path):
    (model,) = load_config(config_with(tmp_path, ["m[1]", "m1"], {"id": "m[1]"}))[0].models
    assert model.id == str(tmp_path / "m[1]")


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ([{"id": "typo/s*"}], "line 3: no folder matches typo/s"),
        ([{"id": "c/**"}], "one `\\*` for each level"),
        ([{"id": "c/s*", "step": 4}], "Remove `step`"),
        ([{"id": "c/s*"}, {"id": "m", "temperatures": ["warm"]}], "line 6: 'warm'"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, models, message):
    with pytest.raises(InputError, match=message):
        load_config(config_with(tmp_path, ["c/s1", "c/s2", "c/s3"], *models))


def test_launching_again_adds_new_checkpoints_and_keeps_the_finished_ones_that_were_deleted(tmp_path):
    path, run_dir = config_with(tmp_path, ["c/s1", "c/s2"], {"id": "c/s*"}), tmp_path / "run"

    def launch(*options, finish=True):
        tsbatch("launch", path, "--run-dir", run_dir, "--pilot", *options)
        run = Run.open(run_dir)
        if finish:
            runs.sample(run)
        return {pair.model.step: sum(pair.counts.values()) for pair in run.pairs}

    assert launch() == {1: 2, 2: 2}
    first = runs.traces(Run.open(run_dir))
    (tmp_path / "c/s1").rename(tmp_path / "c/s10")
    grown = "--set", "samples=40", "--set", "temperatures=[0.6,1.2]"
    assert launch(*grown) == {1: 2, 2: 80, 10: 80}
    (tmp_path / "c/s11").mkdir()
    assert launch(*grown, finish=False) == {1: 2, 2: 80, 10: 80, 11: 80}
    shutil.rmtree(tmp_path / "c")
    assert launch(*grown) == {1: 2, 2: 80, 10: 80}
    assert first.items() < runs.traces(Run.open(run_dir)).items()


def test_a_deleted_checkpoint_keeps_its_limit_when_that_of_the_others_is_raised(tmp_path):
    path, run_dir = config_with(tmp_path, ["c/s1", "c/s2"], {"id": "c/s*"}), tmp_path / "run"
    launch = "launch", path, "--run-dir", run_dir, "--pilot"
    tsbatch(*launch, "--set", "max_tokens=4")
    runs.sample(Run.open(run_dir))
    shutil.rmtree(tmp_path / "c/s1")
    for _ in range(2):
        assert "c/s1 on d stays at max_tokens 4" in tsbatch(*launch, "--set", "max_tokens=6")
        runs.sample(Run.open(run_dir))
    longest = {}
    for trace in read_traces(Run.open(run_dir)):
        longest[trace.model] = max(trace.tokens, longest.get(trace.model, 0))
    assert longest == {"c/s1": 4, "c/s2": 6}


@pytest.mark.parametrize(
    ("glob", "folders", "steps"),
    [
        ("ck/checkpoint-*-bf16", ["checkpoint-200-bf16", "checkpoint-1000-bf16"], [200, 1000]),
        ("ck/checkpoint-*", ["checkpoint-200-bf16", "checkpoint-1000-seed-7"], [200, 1000]),
        ("ck/*", ["qwen3-200-bf16", "qwen3-1000-fp32"], [200, 1000]),
        ("ck/step_1*", ["step_1", "step_100"], [1, 100]),
        ("ck/step_*00_lr3", ["step_200_lr3", "step_1000_lr3"], [200, 1000]),
        ("ck/v?-of-8", ["v2-of-8", "v3-of-8"], [2, 3]),
        ("ck/*-4b", ["base-4b", "tuned-4b"], [None, None]),
    ],
)
def test_a_step_is_in_the_text_that_a_wildcard_matched(tmp_path, glob, folders, steps):
    for folder in folders:
        (tmp_path / "ck" / folder).mkdir(parents=True)
    models = load_config(write_config(tmp_path, models=[model(glob)]))[0].models
    assert [(each.label, each.step) for each in models] == [
        (f"ck/{folder}", step) for folder, step in zip(folders, steps, strict=True)
    ]
