"""The openai engine against llama.cpp's real server, whose defaults are a top-k of 40 and a min-p of 0.05."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.engines.driver import Here, run
from tests.engines.openai.llama_cpp import require_server, write_gguf
from tests.engines.oracle import prompts_for, requests_for
from tests.engines.servers import serving
from tsbatch.engines import ModelSpec
from tsbatch.engines.openai.engine import OpenAIEngine
from tsbatch.errors import InputError


@pytest.fixture(scope="module")
def command(tiny, tmp_path_factory):
    model = tmp_path_factory.mktemp("gguf") / "tiny.gguf"
    return [
        require_server(),
        "--model",
        write_gguf(tiny, model),
        "--threads",
        "1",
        "--offline",
        "--log-disable",
    ]


@pytest.fixture(scope="module")
def served(command):
    """A server with room for 256 tokens in each of its two slots."""
    with serving([*command, "--ctx-size", "512", "--parallel", "2"]) as url:
        yield url


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def connect(url, longest=100, chat=True, **options):
    spec = ModelSpec(
        "tiny", chat=chat, thinking=True, engine_args={"base_url": url, "concurrency": 2, **options}
    )
    return closing(OpenAIEngine(spec, longest))


def asking(text, *arguments):
    return requests_for(
        OpenAIEngine.render(ModelSpec("tiny"), [[{"role": "user", "content": text}]]), *arguments
    )


@pytest.mark.parametrize("chat", [True, False])
def test_it_samples_the_same_model_as_the_torch_engine(served, tiny, chat):
    with connect(served, chat=chat) as engine:
        assert (engine.provenance()["entropy_kind"], engine.provenance().get("caveat")) == (
            "lower_bound",
            None,
        )
        greedy, _, _, *hot = run(engine, asking("Two and two?", [0, 1.5], 3, 6))
    assert len({trace.text for trace in hot}) == 3
    local = ModelSpec(str(tiny), "float32", chat=chat)
    with closing(Here("torch", local, 64)) as engine:
        (exact,) = engine(run, requests_for(prompts_for(local, "Two and two?"), [0], 1, 6))
    assert (greedy.tokens, greedy.finish_reason) == (exact.tokens, exact.finish_reason)
    assert greedy.signals["logprob"] == pytest.approx(exact.signals["logprob"], abs=0.02)
    assert np.all(np.array(greedy.token_entropy) <= np.array(exact.token_entropy) + 0.02)
    assert 0.7 * exact.entropy < greedy.entropy


def test_a_penalty_that_it_ignores_is_refused(served):
    (request,) = asking("Two and two?", [0], 1, 8)
    with connect(served, extra_body={"ignore_eos": True}) as engine:
        assert run(engine, [replace(request, presence_penalty=1.0)])[0].tokens == 8
        with pytest.raises(InputError, match="ignores repetition_penalty"):
            run(engine, [replace(request, repetition_penalty=1.2)])


def test_it_goes_on_from_a_prefill_as_the_torch_engine_does(served, tiny):
    (request,) = asking("Two and two?", [0], 1, 4)
    request = replace(request, prompt=request.prompt.followed_by("It is", ()))
    with connect(served) as engine:
        (trace,) = run(engine, [request])
    local = ModelSpec(str(tiny), "float32")
    with closing(Here("torch", local, 64)) as engine:
        (exact,) = engine(
            run, [replace(request, prompt=engine.engine.render(local, [request.prompt.chat])[0])]
        )
    assert trace.signals["logprob"] == pytest.approx(exact.signals["logprob"], abs=0.02)
    assert not trace.text.startswith("It is")


def test_its_own_filters_are_noticed_if_ours_are_left_out(served):
    with connect(served, extra_body={"top_k": None}) as engine:
        assert "top-k of its own" in engine.provenance()["caveat"]


def test_a_server_that_ignores_the_temperature_is_refused(command):
    with (
        serving([*command, "--samplers", "top_k"]) as url,
        pytest.raises(InputError, match="ignores the temp"),
    ):
        connect(url)


def test_a_small_context_is_told_from_max_tokens(served):
    (request,) = asking("long " * 44, [0], 1, 8)
    with connect(served, longest=2000, extra_body={"ignore_eos": True}) as engine:
        assert "context seems to be below max_tokens" in engine.provenance()["caveat"]
        assert run(engine, [request])[0].finish_reason == "length"
        with pytest.raises(InputError, match=r"after \d+ tokens, where max_tokens is 2000\. Its context"):
            run(engine, [replace(request, max_tokens=2000)])
