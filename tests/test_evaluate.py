"""`tsbatch.evaluate` gives the numbers of a launch, and leaves nothing behind."""

import json
import tempfile
import threading

import numpy as np
import pyarrow as pa
import pytest

import tsbatch
from tests import runs
from tests.engines.driver import grade_by_length
from tests.scripted import ScriptedEngine
from tsbatch.engines import ModelSpec, engine_class

KEYS = {"temperatures": [0.0, 0.6, 1.2], "samples": 32, "max_tokens": 11, "prompt": "{question}", "seed": 5}


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """The questions, which are in `questions.jsonl` too. At the end, no other file may have been left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield list(map(json.loads, runs.write_questions(tmp_path / "questions.jsonl").read_text().splitlines()))
    left = {path.name for path in tmp_path.iterdir() if not path.name.startswith("torchinductor")}
    assert left <= {"questions.jsonl", "run", "config.yaml"}


def of_a_launch(folder, **keys):
    run = runs.finish(runs.start(folder, **{"datasets": ["questions.jsonl"]} | keys), "aggregate").run
    sweep = tsbatch.open_run(run.path)
    table = {f"pass@{row['k']}/{row['temperature']}": row["pass_at_k"] for row in sweep.table("pass_at_k")}
    return table, sweep.pool()


def pass_rates(figures):
    return {name: value for name, value in figures.items() if name.startswith("pass@")}


@pytest.mark.parametrize("early_exit", [None, "settled"])
def test_its_numbers_are_those_of_a_launch(rows, tmp_path, early_exit):
    keys = KEYS | ({"early_exit": early_exit, "wave_rounds": 4, "settled_after": 2} if early_exit else {})
    expected, pool = of_a_launch(tmp_path, **keys)
    engine = ScriptedEngine(ModelSpec("m"), 100)
    for questions, model in [(rows, engine), ("questions.jsonl", runs.model()), (iter(rows), engine)]:
        figures = tsbatch.evaluate(questions, model, **keys)
        assert pass_rates(figures) == expected
        assert {type(value) for value in figures.values()} == {float}
        assert np.isfinite(list(figures.values())).all()
    assert 0 < figures["pass@1/0.6"] < figures["pass@32/0.6"]
    assert (figures["traces"] < 5 * 65) == bool(early_exit)
    assert figures["tokens/1.2"] == pytest.approx(
        pool.as_drawn().tokens[:, 2, : 4 if early_exit else 32].mean()
    )


def test_columns_and_numpy_values_read_like_rows_and_numbers(rows):
    class Indexed:
        def __getitem__(self, number):
            return rows[number]

    expected = tsbatch.evaluate(rows, runs.model(), **KEYS)
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    keys = KEYS | {"temperatures": np.array(KEYS["temperatures"]), "samples": np.int64(32)}
    for questions in (columns, pa.Table.from_pylist(rows), Indexed()):
        assert tsbatch.evaluate(questions, runs.model(), **keys) == expected


def test_any_callable_grades_and_its_failures_are_counted_apart(rows):
    lock, seen = threading.Lock(), []

    def grader(question, trace, gold):
        with lock:
            seen.append(trace)
        return exit() if gold == "5" else f"{{{gold}}}" in trace

    keys = KEYS | {"early_exit": "settled", "wave_rounds": 4, "settled_after": 2}
    with pytest.warns(UserWarning, match="SystemExit"):
        figures = tsbatch.evaluate(rows, runs.model(), grader=grader, at="_at_", **keys)
    by_rules = tsbatch.evaluate(rows, runs.model(), grader="math", **keys)
    assert figures["pass_at_8/0.6"] == by_rules["pass@8/0.6"]
    assert (figures["grader_error/0.6"], by_rules["grader_error/0.6"]) == (0.2, 0)
    assert seen
    with pytest.raises(tsbatch.WorkError, match=r"failed on every trace.*ZeroDivisionError"):
        tsbatch.evaluate(rows, runs.model(), grader=lambda *_: 1 / 0, **KEYS)


def test_several_data_sets_are_told_apart(rows):
    both = [{"name": name, "path": "questions.jsonl", "limit": limit} for name, limit in (("a", 1), ("b", 5))]
    figures = tsbatch.evaluate(both, runs.model(), **KEYS)
    assert figures["a/pass@1/0.6"] > 0.8 > figures["b/pass@1/0.6"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"questions": []}, "There are no questions"),
        ({"questions": [{"question": "x", "answer": "1"}, 3]}, r"questions\[1\] is a int"),
        ({"questions": [{"question": "x"}]}, r"(?<![/\w])questions(?!\.jsonl).*answer"),
        ({"questions": {"question": ["x", "y"], "answer": ["1"]}}, "differ in length"),
        ({"model": 3}, "cannot sample from a int"),
        ({"model": ScriptedEngine(ModelSpec("m"), 9), "dtype": "float16"}, "loaded already"),
        ({"grader": 3}, "The grader is a int"),
        ({"grader": lambda trace: 1}, "cannot be called with a trace"),
        ({"temperature": 1}, "Did you mean 'temperatures'"),
        ({"early_exit": "verifier"}, "no figures under"),
        ({"scorers": {}}, "does not take `scorers`"),
    ],
)
def test_bad_input(rows, changes, message):
    with pytest.raises(tsbatch.InputError, match=message):
        tsbatch.evaluate(**{"questions": rows, "model": runs.model()} | KEYS | changes)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_in_training_gives_the_numbers_of_its_checkpoint_and_is_left_alone(
    rows, tmp_path, tmp_path_factory
):
    torch = pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tests.engines.tiny_model import build_tiny_model

    folder = build_tiny_model(tmp_path_factory.mktemp("tiny"), attention_dropout=0.5)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    model.train().model.norm.eval().requires_grad_(False)

    def state():
        modules = [(name, type(each), each.training, [*vars(each)]) for name, each in model.named_modules()]
        weights = [(p.data_ptr(), p.requires_grad, p.detach().sum().item()) for p in model.parameters()]
        of_torch = torch.get_rng_state().tolist(), torch.is_grad_enabled(), torch.get_num_threads()
        return modules, weights, of_torch, model.config.to_dict(), model.config._attn_implementation

    keys = KEYS | {"samples": 8, "max_tokens": 20}
    dataset = {"task": "tests.engines.driver:grade_by_length", "grading": {"with_thinking": True}}
    saved = {"id": str(folder), "engine": "torch", "dtype": "float32"}
    expected, _ = of_a_launch(
        tmp_path, models=[saved], datasets=[{"path": "questions.jsonl", **dataset}], **keys
    )
    keys |= {"grader": grade_by_length, "grading": dataset["grading"]}
    before = state()
    with torch.autocast("cpu"):
        assert pass_rates(tsbatch.evaluate(rows, (model, tokenizer), **keys)) == expected
        assert torch.is_autocast_enabled("cpu")
    with pytest.raises(tsbatch.InputError, match="no room for an answer"):
        tsbatch.evaluate(rows, (model, tokenizer), **keys | {"max_tokens": "auto", "thinking_budget": 2048})
    assert state() == before
    with pytest.raises(tsbatch.InputError, match="cache_gb"):
        tsbatch.evaluate(rows, model, tokenizer=tokenizer, engine_args={"cache_gb": 1e-6}, **keys)
    assert state() == before
    model(torch.tensor([[1, 2, 3]]), labels=torch.tensor([[1, 2, 3]])).loss.backward()
    assert model.lm_head.weight.grad.any()

    engine = engine_class("torch")(ModelSpec(str(folder), "float32"), 128)
    for _ in range(2):
        assert pass_rates(tsbatch.evaluate(rows, engine, **keys)) == expected
    engine.close()
