"""Thinking budgets, prefills and penalties, from the config to the results."""

import json

import numpy as np
import pytest

import tsbatch
from tests import runs
from tests.engines.mock_server import MockServer, completion, refusal
from tests.engines.tiny_model import TEMPLATE, as_model, build_tiny_model
from tsbatch.config.load import load_config
from tsbatch.errors import InputError
from tsbatch.traces.reading import Selection, read_traces

THINKING = TEMPLATE.replace("{% endif %}{% endif %}", "{% else %}<think>\n{% endif %}{% endif %}")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    pytest.importorskip("torch")
    return build_tiny_model(tmp_path_factory.mktemp("tiny"))


def traces_of(run):
    traces = read_traces(runs.finish(run, "verify").run, Selection(), with_tokens=True)
    return {(trace.arm, trace.question_id, trace.sample): trace for trace in traces}


def test_a_budget_outlasts_a_raised_limit_and_an_export(tiny, tmp_path):
    runs.write_questions(tmp_path / "questions.jsonl", [1, 1])
    keys = {"models": [as_model(tiny) | {"chat_template": THINKING}], "samples": 4, "store_tokens": True}
    keys |= {"temperatures": [1.0, "brief"], "arms": {"brief": {"temperature": 1.0, "thinking_budget": 5}}}
    calm = traces_of(runs.start(tmp_path, "calm", max_tokens=16, **keys))
    traces_of(runs.start(tmp_path, max_tokens=7, **keys))
    raised = traces_of(runs.start(tmp_path, max_tokens=16, **keys))
    for key, trace in calm.items():
        assert (raised[key].text, raised[key].signal("forced")) == (trace.text, trace.signal("forced"))
        assert raised[key].entropy == pytest.approx(trace.entropy, abs=1e-4)
        assert trace.entropy == pytest.approx(np.nanmean(trace.token_entropy))
    assert {trace.signal("forced") for trace in calm.values() if trace.arm == "1.0"} == {None}
    forced = [trace for trace in calm.values() if trace.signal("forced")]
    assert forced
    assert all("\n</think>\n" in trace.text for trace in forced)
    for name in ("rows.jsonl", "rows.parquet", "rows.csv"):
        tsbatch.open_run(tmp_path / "calm").export(tmp_path / name)
        copy = tsbatch.import_samples(
            tmp_path / name, tmp_path / f"of {name}", questions=tmp_path / "questions.jsonl"
        )
        assert sum(trace.signal("forced") or 0 for trace in copy.traces()) == len(forced)
    assert "NaN" not in (tmp_path / "rows.jsonl").read_text()


def test_a_prefill_is_read_by_the_model_and_by_the_grader(tiny, tmp_path):
    from tests.engines.oracle import Oracle

    runs.write_questions(tmp_path / "questions.jsonl", [1])
    prefill = "<think>Hm.</think> \\boxed{1}. Also,"
    arms = {"told": {"temperature": 0, "prefill": prefill}, "free": {"temperature": 0, "prefill": ""}}
    keys = {"temperatures": [0, *arms], "arms": arms, "prefill": "So", "store_tokens": True}
    run = runs.start(tmp_path, models=[as_model(tiny)], max_tokens=4, **keys)
    runs.sample(run)
    assert tsbatch.open_run(run.path).status()["accuracy"] == {"tiny": pytest.approx(1 / 3)}
    traces = traces_of(run)
    oracle = Oracle(tiny)
    for arm, start in {"told": prefill, "free": "", "0.0": "So"}.items():
        trace = traces[arm, "q0", 0]
        assert oracle.text(trace.prompt_token_ids).endswith(f"p=1<|im_end|>\n<|im_start|>assistant\n{start}")
        assert (trace.prefill or "", trace.reply, trace.correct) == (start, start + trace.text, arm == "told")
        ids = [*trace.prompt_token_ids, *trace.token_ids]
        logits = oracle.model(pytest.importorskip("torch").tensor([ids])).logits[0]
        assert logits[len(trace.prompt_token_ids) - 1 : -1].argmax(-1).tolist() == list(trace.token_ids)
    sweep = tsbatch.open_run(tmp_path / "run")
    sweep.export(tmp_path / "rows.jsonl")
    copy = tsbatch.import_samples(
        tmp_path / "rows.jsonl", tmp_path / "copy", questions=tmp_path / "questions.jsonl"
    )
    copy.verify()
    assert [trace.arm for trace in copy.traces() if trace.correct] == ["told"]
    sweep.export(tmp_path / "chats.jsonl", format="chat", temperature="told")
    messages = json.loads((tmp_path / "chats.jsonl").read_text())["messages"]
    assert messages[1:] == [{"role": "assistant", "content": traces["told", "q0", 0].reply}]


def test_a_chat_that_ends_with_the_assistants_words_is_continued(tiny, tmp_path):
    chat = [
        {"role": "user", "content": "1? Put it in \\boxed{}."},
        {"role": "assistant", "content": "<think>Hm, "},
    ]
    (tmp_path / "questions.jsonl").write_text(json.dumps({"prompt": chat, "answer": "1"}))
    keys = {"models": [as_model(tiny)], "datasets": ["questions.jsonl"], "temperatures": [0], "max_tokens": 9}
    (trace,) = traces_of(runs.start(tmp_path, thinking_budget=1, **keys)).values()
    assert (trace.prefill, trace.signal("forced")) == ("<think>Hm, ", 1)
    with pytest.raises(InputError, match=r"prefill is set, but some chats.*prefill: none"):
        runs.start(tmp_path, "other", prefill="So", **keys)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ({"thinking": False}, {}, "has a thinking_budget, but .* has its thinking switched off"),
        ({}, {"budget_ending": "Time is up."}, "budget_ending lacks </think>"),
        ({}, {"max_tokens": 5}, r"line \d+.*leave no room for an answer"),
        (
            {},
            {"thinking_budget": None, "budget_ending": "</think>"},
            "does nothing without a thinking_budget",
        ),
        ({}, {"thinking_budget": -1}, "thinking_budget is -1"),
        ({}, {"presence_penalty": 3}, "presence_penalty is 3"),
        ({}, {"repetition_penalty": 0}, "repetition_penalty is 0"),
        ({}, {"prefill": "x" * 3000}, "exceeds the 2048-token context"),
        ({}, {"prefill": "\boxed{"}, "control character"),
        ({"engine": "openai"}, {}, "the engine openai of tiny does not take thinking_budget"),
        ({"engine_args": {"presence_penalty": 1}}, {}, "Set it beside `id`"),
        ({}, {"max_thinking_tokens": 5}, "Did you mean 'thinking_budget'"),
        ({}, {"min_tokens": 5}, "unknown key 'min_tokens'. Choose from"),
        ({}, {"frequency_penalty": 1}, "unknown key 'frequency_penalty'. Choose from"),
        ({}, {"max_tokns": 5}, "Did you mean 'max_tokens'"),
    ],
)
def test_settings_that_cannot_work_are_refused(tiny, tmp_path, model, keys, message):
    with pytest.raises(InputError, match=message):
        runs.start(tmp_path, models=[as_model(tiny) | model], **{"thinking_budget": 5} | keys)
    assert not (tmp_path / "run").exists()


def test_a_model_without_thinking_takes_no_budget(tiny, tmp_path):
    from tests.engines.tiny_model import SPECIAL, build_tokenizer

    plain = build_tokenizer(tmp_path / "tokenizer", "{{ messages[0].content }}", special=SPECIAL[:3])
    with pytest.raises(InputError, match=r"has a thinking_budget, but .* shows no thinking tags"):
        runs.start(tmp_path, models=[as_model(tiny) | {"tokenizer": str(plain)}], thinking_budget=5)


@pytest.mark.parametrize("keys", [{"prefill": "So"}, {"presence_penalty": 1}, {"thinking_budget": 5}])
def test_they_are_never_ignored_or_pooled_with_traces_that_lack_them(tiny, tmp_path, keys):
    (key,) = keys
    with pytest.raises(InputError, match=f"does not take {key}"):
        load_config(runs.write_config(tmp_path, **keys))
    small = {"models": [as_model(tiny)], "temperatures": [0], "max_tokens": 6}
    runs.sample(runs.start(tmp_path, **small))
    with pytest.raises(InputError, match=f"{key} is .* sampled with null"):
        runs.start(tmp_path, **small, **keys)


def closing_the_turn(body):
    reply = completion(body, "word " * 40)
    reply["usage"] = {"prompt_tokens": 9 * len(body["messages"]), "completion_tokens": 32}
    return reply


@pytest.mark.parametrize(
    ("answer", "keys", "message"),
    [
        (closing_the_turn, {"prefill": "So"}, "does not go on from a prefill"),
        (closing_the_turn, {"presence_penalty": 1}, "ignores presence_penalty"),
        (
            lambda body: (
                refusal("unknown: repetition_penalty") if "repetition_penalty" in body else completion(body)
            ),
            {"repetition_penalty": 1.1},
            "refuses repetition_penalty",
        ),
    ],
)
def test_a_server_that_does_not_honour_a_setting_draws_nothing(tmp_path, answer, keys, message):
    with MockServer(answer) as server:
        model = {"id": "m", "engine": "openai", "engine_args": {"base_url": server.url, "audit": False}}
        run = runs.start(tmp_path, models=[model], **keys)
        with pytest.raises(InputError, match=message):
            runs.sample(run)
    assert not runs.traces(run)
