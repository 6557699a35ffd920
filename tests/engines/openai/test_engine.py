"""The openai engine against a scripted server: faults, dialects and keys."""

import math
import socket
import threading
import time
import traceback
from collections import Counter

import numpy as np
import pytest

from tests import runs
from tests.engines.driver import run
from tests.engines.mock_server import CHANCES, CUT, MockServer, completion, refusal
from tsbatch.arms import Arm
from tsbatch.client.server import LONGEST_ASKED_WAIT, asked_wait_in
from tsbatch.engines import ModelSpec, Prefix, Request
from tsbatch.engines.openai.engine import OpenAIEngine
from tsbatch.engines.openai.replies import Position
from tsbatch.errors import InputError, WorkError
from tsbatch.state.run import RunState

KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("tsbatch.client.server.FIRST_WAIT", 0.001)
    monkeypatch.setattr("tsbatch.engines.openai.engine.TICK", 0.01)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


def connect(server, thinking=None, **options):
    engine = OpenAIEngine(
        ModelSpec("m", thinking=thinking, engine_args={"base_url": server.url, **options}), 0
    )
    server.bodies.clear()
    return engine


def asking(count, **settings):
    (prompt,) = OpenAIEngine.render(ModelSpec("m"), [[{"role": "user", "content": "?"}]])
    return [Request(i, prompt, Arm.plain(0.7), 100 + i, 50, **settings) for i in range(count)]


def test_each_trace_is_one_request_with_neutral_filters(server):
    engine = connect(server, thinking=False)
    traces = run(engine, asking(5))
    assert [trace.text for trace in traces] == [f"seed {100 + i}" for i in range(5)]
    expected = {
        "temperature": 0.7,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "repetition_penalty": 1,
        "max_tokens": 50,
    }
    assert all(expected.items() <= body.items() and "n" not in body for body in server.bodies)
    assert server.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}
    assert set(server.keys) == {f"Bearer {KEY}"}
    assert traces[0].entropy == pytest.approx(1.75 * math.log(2))
    assert engine.provenance()["entropy_kind"] == "lower_bound"
    assert KEY not in str(engine.provenance())


@pytest.mark.parametrize(
    "fault",
    [
        refusal("slow down", 429),
        refusal("oops", 500),
        (502, b"<html>Bad gateway</html>", {}),
        CUT,
        b"not JSON",
        {"choices": []},
        {"error": {"message": "upstream"}},
        {"choices": [{"message": {"content": 7}}]},
        completion({}, "half", finish_reason="abort"),
    ],
)
def test_passing_faults_lose_and_double_nothing(server, fault):
    engine, tries = connect(server), Counter()

    def answer(body):
        tries[body["seed"]] += 1
        return fault if tries[body["seed"]] <= body["seed"] % 3 else completion(body)

    server.answer = answer
    assert [trace.text for trace in run(engine, asking(9))] == [f"seed {100 + i}" for i in range(9)]
    assert sum(tries.values()) == 18


@pytest.mark.parametrize(
    ("fault", "restarted"),
    [
        (refusal("too slow", 504), 1),
        (CUT, 1),
        (b"half", 1),
        (refusal("wait", 429), 0),
        (refusal("full", 503), 0),
    ],
)
def test_a_run_counts_the_traces_that_were_lost_on_their_way(tmp_path, server, fault, restarted):
    faults = [fault]
    server.answer = lambda body: (
        faults.pop() if faults and body["temperature"] == 0 and "Say 1" in str(body) else completion(body)
    )
    models = [{"id": "m", "engine": "openai", "engine_args": {"base_url": server.url}}]
    started = runs.start(tmp_path, models=models, temperatures=[0])
    runs.sample(started)
    totals = RunState(started).pairs["m", "d"].totals
    assert (faults, totals.traces, totals.restarted) == ([], 5, restarted)


def test_copies_of_a_choice_count_once(server):
    server.answer = lambda body: completion(body) | {"choices": completion(body)["choices"] * 4}
    assert len({trace.text for trace in run(connect(server), asking(8))}) == 8


def test_retry_after_is_obeyed(server):
    engine, times = connect(server), []

    def answer(body):
        times.append(time.monotonic())
        return completion(body) if times[1:] else refusal("wait", 429, {"Retry-After": "0.3"})

    server.answer = answer
    run(engine, asking(1))
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("fault", "error", "words", "tries"),
    [
        (refusal(f"down\x1b[2J for {KEY}", 503), WorkError, "failed 3 times", 3),
        (refusal(f"bad key {KEY}", 401), InputError, "OPENAI_API_KEY", 1),
        (refusal("no such model", 404), InputError, "model's name", 1),
        (refusal("pay", 429, code="insufficient_quota"), WorkError, "no credit", 1),
        (refusal("pay", 429, code="project_spend_limit_exceeded"), WorkError, "no credit", 1),
        (refusal("pay", 429, code="other", type="insufficient_quota"), WorkError, "no credit", 1),
        (refusal("'temperature' is not supported"), InputError, "temperature", 1),
        (refusal("max_tokens is too large"), InputError, "too large", 1),
    ],
)
def test_lasting_faults_give_one_message_without_the_key(server, fault, error, words, tries):
    engine = connect(server, retries=2, concurrency=1)
    server.answer = lambda body: fault if body["seed"] == 101 else completion(body)
    traces = []
    with pytest.raises(error, match=words) as caught:
        for step in engine.sample(asking(3)):
            traces += step
    shown = "".join(traceback.format_exception(caught.value))
    assert KEY not in shown
    assert "\x1b" not in shown
    assert ([trace.key for trace in traces], len(server.bodies)) == ([0], 1 + tries)


def strict(body):
    """As hosted reasoning models are."""
    for name in ("top_k", "min_p", "repetition_penalty", "skip_special_tokens", "logprobs", "stop"):
        if name in body:
            return refusal(f"Unknown parameter: '{name}'.", param=name)
    if "max_tokens" in body:
        return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    return completion(body, "one. two")


def test_only_what_cannot_change_the_distribution_is_dropped(server):
    server.answer = strict
    engine = connect(server)
    assert {(t.text, t.entropy) for t in run(engine, asking(8, stop=["."]))} == {("one", None)}
    assert engine.provenance()["entropy_kind"] == "none"
    assert {"max_completion_tokens": 50, "top_p": 1}.items() <= server.bodies[-1].items()
    with pytest.raises(InputError, match="top_k"):
        run(engine, asking(1, top_k=20))


def test_a_filter_that_the_server_has_is_never_left_to_its_default(server):
    server.answer = lambda b: refusal("top_k must be -1 or at least 1") if b["top_k"] == 0 else completion(b)
    run(connect(server), asking(1))
    assert server.bodies[-1]["top_k"] == -1
    server.answer = lambda body: refusal("top_k must be at least 1") if "top_k" in body else completion(body)
    with pytest.raises(InputError, match="at least 1"):
        connect(server)
    assert len(run(connect(server, extra_body={"top_k": None}), asking(1))) == 1


def test_fewer_logprobs_are_asked_of_a_server_that_allows_few(server):
    server.answer = lambda b: refusal("top_logprobs is at most 5") if b["top_logprobs"] > 5 else completion(b)
    assert connect(server).provenance()["top_logprobs"] == "5"


def test_logprobs_that_are_forbidden_are_left_out(server):
    forbidden = refusal("You are not allowed to request logprobs from this model", 403)
    server.answer = lambda body: forbidden if "logprobs" in body else completion(body)
    assert connect(server).provenance()["entropy_kind"] == "none"


def test_a_server_that_takes_logprobs_as_a_count(server):
    wrong_type = refusal("logprobs must be an integer")
    server.answer = lambda body: wrong_type if body["logprobs"] is True else completion(body)
    (trace,) = run(connect(server), asking(1))
    assert (server.bodies[0]["logprobs"], trace.signals) == (20, {"logprob": math.log(CHANCES[0])})


@pytest.mark.parametrize("extra_body", [{}, {"top_p": None}])
def test_text_generation_inference_gets_no_presence_penalty(server, extra_body):
    def answer(body):
        if body.get("top_p") == 1:
            return refusal("Input validation error: `top_p` must be > 0.0 and < 1.0", 422)
        if body["top_logprobs"] > 5:
            return refusal("Input validation error: `top_n_tokens` must be >= 0 and <= 5. Given: 20", 422)
        return completion(body)

    server.answer = answer
    assert run(connect(server, extra_body=extra_body), asking(1))[0].entropy
    assert "presence_penalty" not in server.bodies[0]


@pytest.mark.parametrize(
    ("usage", "is_too_short"),
    [
        ({"completion_tokens": 12}, True),
        ({"completion_tokens": 49}, False),
        ({"completion_tokens": 12, "completion_tokens_details": {"reasoning_tokens": 38}}, False),
        ({"completion_tokens": 12, "prompt_tokens": 5, "total_tokens": 55}, False),
        (None, False),
    ],
)
def test_a_trace_that_the_servers_context_cut_off_is_not_kept(server, usage, is_too_short):
    engine = connect(server)
    server.answer = lambda body: completion(body, finish_reason="length") | {"usage": usage}
    if is_too_short:
        with pytest.raises(InputError, match=r"after 12 tokens, where max_tokens is 50\. Its context"):
            run(engine, asking(1))
    else:
        assert run(engine, asking(1))[0].finish_reason == "length"


def test_logprobs_after_temperature_give_no_entropy(server, caplog):
    def answer(body):
        weights = np.array(CHANCES) ** (1 / (body["temperature"] or 1))
        return completion(body, chances=weights / weights.sum())

    server.answer = answer
    engine = connect(server)
    assert (engine.provenance()["entropy_kind"], run(engine, asking(1))[0].entropy) == ("none", None)
    assert "SGLANG_RETURN_ORIGINAL_LOGPROB" in caplog.text


@pytest.mark.parametrize(
    ("message", "reason", "text"),
    [
        ({"reasoning_content": "hm", "content": "4"}, "stop", "<think>hm</think>4"),
        ({"reasoning": "hm", "content": None}, "length", "<think>hm"),
        ({"content": None}, "length", ""),
        ({"content": "a\ud83d"}, "stop", "a?"),
    ],
)
def test_texts(server, message, reason, text):
    server.answer = lambda body: {"choices": [{"message": message, "finish_reason": reason}]}
    (trace,) = run(connect(server), asking(1))
    assert (trace.text, trace.finish_reason, trace.tokens, trace.entropy) == (text, reason, None, None)


def test_it_is_bounded_and_shows_life_only_while_the_server_does(server, monkeypatch):
    engine, release = connect(server, concurrency=3), threading.Event()
    server.answer = lambda body: release.wait(60) and completion(body)
    monkeypatch.setattr("tsbatch.engines.openai.engine.PING_AFTER", 0.05)
    steps, heard = engine.sample(asking(10)), engine._server.heard_at
    while len(server.bodies) < 3 or engine._server.heard_at == heard:
        assert next(steps) == []
    assert engine.unfinished() == dict.fromkeys(range(3), Prefix())
    assert len(server.bodies) == 3

    server.models_status = 503
    monkeypatch.setattr("tsbatch.engines.openai.engine.SILENT_AFTER", 0.2)
    threading.Timer(2, release.set).start()
    empty = 0
    while not next(steps):
        empty += 1
    assert empty < 60  # of the 200 ticks
    monkeypatch.setattr("tsbatch.engines.openai.engine.SILENT_AFTER", 60)
    steps.close()
    assert len(run(engine, asking(4))) == 4


def test_the_bound_is_never_above_the_entropy_and_beats_the_listed_terms():
    rng = np.random.default_rng(0)
    for _ in range(500):
        logits = rng.normal(size=rng.integers(2, 300)) * rng.choice([0.1, 1, 4, 20])
        logs = np.sort(logits - np.logaddexp.reduce(logits))[::-1]
        count, drawn = rng.integers(1, 21), rng.integers(len(logs))
        listed = logs[:count] if drawn < count else np.append(logs[: count - 1], logs[drawn])
        bound = Position(logs[drawn], listed.tolist(), True).entropy_bound()
        assert -(np.exp(listed) @ listed) - 1e-9 <= bound <= -(np.exp(logs) @ logs) + 1e-9
    assert Position(-math.log(100), [-math.log(100)] * 5, True).entropy_bound() == pytest.approx(
        math.log(100)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"api_key": KEY}, "cannot hold 'api_key'"),
        ({"default_headers": {"Authorization": KEY}}, "cannot hold"),
        ({"extra_body": {"api-key": KEY}}, "cannot hold"),
        ({"extra_body": {"metadata": {"api_key": "abc"}}}, "cannot hold 'metadata'"),
        ({"extra_body": {"user": KEY}}, "cannot hold 'user'"),
        ({"base_url": f"http://127.0.0.1/for-{KEY}/v1"}, "seems to hold a key"),
        ({"api_key_env": KEY}, "name of a variable"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1/v1"}, "no key"),
        ({"base_url": f"http://127.0.0.1/v1?key={KEY}"}, "no key"),
        ({"base_url": "127.0.0.1:8000"}, "address such as"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "address such as"),
        ({"base_url": "http://127.0.0.1/v1/chat/completions"}, "names an endpoint"),
        ({"concurency": 3}, "Did you mean 'concurrency'"),
        ({"concurrency": 0}, "engine_args.concurrency"),
        ({"extra_body": {"temperature": 1}}, "which tsbatch sets"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(InputError, match=words) as caught:
        OpenAIEngine.check(ModelSpec("m", engine_args=options), [])
    assert KEY not in str(caught.value)


def test_a_wrong_address_is_given_up_early():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(WorkError, match="No server answers"):
            OpenAIEngine(ModelSpec("m", engine_args={"base_url": url, "retries": 1000}), 0)


def test_what_a_server_cannot_do_is_refused(server):
    with pytest.raises(InputError, match="schedule 'cool'"):
        OpenAIEngine.check(ModelSpec("m"), [Arm("cool", 1, after_thinking=0.5)])
    with pytest.raises(InputError, match="Remove `adapter`"):
        OpenAIEngine.check(ModelSpec("m", adapter="a"), [])
    with pytest.raises(InputError, match="Set NO_SUCH_KEY"):
        connect(server, api_key_env="NO_SUCH_KEY")


def test_names_that_only_look_like_keys_pass():
    extra = {"prompt_cache_key": "sweep", "eos_token": "</s>"}
    assert OpenAIEngine.check(ModelSpec("m", engine_args={"extra_body": extra}), []) is None


def test_a_placeholder_key_does_not_garble_what_the_server_says(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    said = "Unsupported parameter: max_tokens. Use max_completion_tokens."
    server.answer = lambda body: refusal(said, 400) if "max_tokens" in body else completion(body)
    run(connect(server), asking(1))
    assert server.bodies[0]["max_completion_tokens"] == 50


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "Wed, 01 Jan 2020 00:00:30 GMT", "date": "Wed, 01 Jan 2020 00:00:00 GMT"}, 30),
        ({"retry-after": "Wed Jan  1 00:00:30 2020", "date": "Wed, 01 Jan 2020 00:00:00 GMT"}, 30),
        ({"retry-after": "Wed, 01 Jan 2020 00:00:30 GMT"}, 0),
        ({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT", "date": "soon"}, LONGEST_ASKED_WAIT),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "soon"}, 0),
        ({}, 0),
    ],
)
def test_retry_after_in_each_of_its_forms(headers, seconds):
    assert asked_wait_in(headers) == seconds
