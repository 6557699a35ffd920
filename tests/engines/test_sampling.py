"""What the torch and vllm engines both promise, checked against a plain forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import runs
from tests.engines import driver
from tests.engines.driver import Elsewhere, Here, interrupt, run
from tests.engines.oracle import Oracle, are_drawn, fit, probabilities, prompts_for, requests_for
from tests.engines.stand_ins import padded_steps
from tests.engines.tiny_model import END, END_OF_TEXT, END_THINK, KNOWN, THINK, as_model
from tests.engines.vllm_env import require_vllm
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Prefix
from tsbatch.region import Block
from tsbatch.state.run import RunState
from tsbatch.store.samples import read_samples
from tsbatch.traces.reading import read_traces

LONGEST, BATCH = 192, 32
# So little room that vLLM has to preempt requests and split prompts.
CRAMPED = {
    "enforce_eager": True,
    "block_size": 32,
    "num_gpu_blocks_override": 40,
    "max_num_batched_tokens": 64,
    "max_num_seqs": BATCH,
}


@pytest.fixture(scope="module")
def vllm(tiny):
    engine = Elsewhere(require_vllm(), ModelSpec(str(tiny), "float32", engine_args=CRAMPED), LONGEST)
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def embedded(tiny):
    engine = Here("torch", ModelSpec(str(tiny), "float32", engine_args={"batch_size": BATCH}), LONGEST)
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def as_on_a_gpu(tiny):
    """Padded steps, several between two looks, always with guesses, and a cache that must evict."""
    arguments = {"batch_size": BATCH, "guesses": 3, "cache_gb": 1.5 / 1024}
    with padded_steps():
        engine = Here("torch", ModelSpec(str(tiny), "float32", engine_args=arguments), LONGEST)
    yield engine
    engine.close()


@pytest.fixture(params=["embedded", "as_on_a_gpu", pytest.param("vllm", marks=pytest.mark.vllm)])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def with_its_own_cache(tiny):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tsbatch.engines.torch.loop.may_be_paged", lambda config, longest: False)
        engine = Here("torch", ModelSpec(str(tiny), "float32", engine_args={"batch_size": BATCH}), LONGEST)
    assert engine(driver.provenance)["loop"] == "own cache"
    yield engine
    engine.close()


@pytest.fixture(
    params=["embedded", "as_on_a_gpu", "with_its_own_cache", pytest.param("vllm", marks=pytest.mark.vllm)]
)
def any_loop(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def oracle(tiny):
    return Oracle(tiny)


@pytest.fixture(scope="module")
def prompts(tiny):
    return prompts_for(ModelSpec(str(tiny)), "Two and two?", "A longer question, with ü and 数, " * 2)


def logits_and_tokens(oracle, requests, traces, part=slice(None)):
    logits = [oracle.logits(*pair)[part] for pair in zip(requests, traces, strict=True)]
    return torch.cat(logits), np.array([token for trace in traces for token in trace.token_ids[part]])


def same_share(traces, others):
    """Rounding differs from batch to batch, so even in float32 a rare draw may fall the other way."""
    return np.mean([a.token_ids == b.token_ids for a, b in zip(traces, others, strict=True)])


def test_signals_are_those_of_the_raw_logits(engine, oracle, prompts):
    requests = requests_for(prompts, [0, 0.3, 1, 2], 6, 48)
    requests += [replace(r, key=-1 - r.key, top_p=0.7, top_k=9, min_p=0.1) for r in requests[::5]]
    assert oracle.largest_error(requests, engine(run, requests)) < 1e-3
    assert engine(driver.provenance)["entropy_kind"] == "exact"


def test_text_and_ends(engine, oracle, prompts):
    traces = engine(run, requests_for(prompts, [1.2], 32, 40))
    for trace in traces:
        *body, last = trace.token_ids
        stopped = last in (END, END_OF_TEXT)
        assert not {END, END_OF_TEXT} & set(body)
        assert trace.finish_reason == ("stop" if stopped else "length")
        assert stopped or trace.tokens == 40
        assert trace.text == oracle.text(body if stopped else trace.token_ids)
    # One stop token is the tokenizer's, the other generation_config.json's.
    assert {END, END_OF_TEXT} < {trace.token_ids[-1] for trace in traces}
    assert any(max(trace.token_ids) >= KNOWN for trace in traces)
    assert any("</think>" in trace.text for trace in traces)


@pytest.mark.parametrize(
    ("temperature", "filters"),
    [(0.5, {}), (1.4, {}), (1.2, {"top_p": 0.6}), (1.5, {"top_k": 12, "min_p": 0.15, "top_p": 0.9})],
)
def test_tokens_follow_the_tempered_softmax(engine, oracle, prompts, temperature, filters):
    requests = requests_for(prompts, [temperature], 64, 32, **filters)
    logits, drawn = logits_and_tokens(oracle, requests, engine(run, requests))
    assert fit(probabilities(logits, temperature, **filters), drawn) > 1e-3
    assert fit(probabilities(logits, temperature * 1.3, **filters), drawn) < 1e-4


def test_the_tokens_that_a_run_stores_obey_the_filters_of_their_own_arm(engine, oracle, tiny, tmp_path):
    filters = {"nucleus": {"top_p": 0.5}, "few": {"top_k": 3}, "likely": {"min_p": 0.3}, "1.5": {}}
    arms = {name: {"temperature": 1.5, **own} for name, own in filters.items() if own}
    runs.write_questions(tmp_path / "questions.jsonl", [1])
    keys = {"models": [as_model(tiny)], "store_tokens": True}
    started = runs.start(tmp_path, temperatures=[1.5, *arms], arms=arms, samples=24, max_tokens=12, **keys)
    engine(driver.sample_run, started.path)
    (pair_state,) = RunState(started).pairs.values()
    (request,) = requests_for(prompts_for(ModelSpec(str(tiny)), "Say 1 p=1"), [1.5], 1, 12)
    for arm, files in pair_state.files.items():
        traces = list(read_samples(files, Block(0, 24, 1), with_tokens=True))
        logits, drawn = logits_and_tokens(oracle, [request] * 24, traces)
        fits = {name: fit(probabilities(logits, 1.5, **own), drawn) for name, own in filters.items()}
        assert [name for name, p in fits.items() if p > 1e-3] == [arm], fits
    assert pair_state.files.keys() == filters.keys()


def test_a_schedule_by_position(engine, oracle, prompts):
    requests = requests_for(prompts, [Arm("steps", 2.0, steps=((5, 0.0), (9, 0.7), (900, 1.0)))], 48, 24)
    traces = engine(run, requests)
    assert oracle.largest_error(requests, traces) < 1e-3
    assert all(trace.tokens == 24 or trace.finish_reason == "stop" for trace in traces)
    for part, temperature in (
        (slice(0, 5), 2.0),
        (slice(4, 5), 2.0),
        (slice(9, 10), 0.7),
        (slice(9, 24), 0.7),
    ):
        logits, drawn = logits_and_tokens(oracle, requests, traces, part)
        assert fit(probabilities(logits, temperature), drawn) > 1e-3
    logits, drawn = logits_and_tokens(oracle, requests, traces, slice(5, 9))
    assert drawn.tolist() == logits.argmax(-1).tolist()


def test_a_schedule_by_thinking(engine, oracle, prompts):
    requests = requests_for(prompts, [Arm("cool", 2.0, after_thinking=0.0)], 48, 40)
    traces, plain = engine(run, requests), engine(run, requests_for(prompts, [2.0], 48, 40))
    answers, same_thoughts = 0, 0
    for request, trace, other in zip(requests, traces, plain, strict=True):
        ids = trace.token_ids
        start = ids.index(END_THINK) + 1 if END_THINK in ids else len(ids)
        assert ids[start:] == oracle.logits(request, trace)[start:].argmax(-1).tolist()
        assert trace.tokens == 40 or ids[-1] in (END, END_OF_TEXT)
        answers += start < len(ids)
        same_thoughts += ids[:start] == other.token_ids[:start]
    assert answers >= 4
    assert same_thoughts >= 94


def thinking(prompts):
    return [prompt.followed_by("<think>", [THINK]) for prompt in prompts]


@pytest.mark.parametrize("ending", [None, "So:</think>"])
def test_a_budget_ends_the_thinking_that_outlasts_it(any_loop, oracle, prompts, ending):
    inserted = oracle.tokenizer.encode(ending or "\n</think>\n\n")
    arms = [Arm(f"b{n}", 1.5, after_thinking=0.0, thinking_budget=n, budget_ending=ending) for n in (0, 14)]
    requests = requests_for(thinking(prompts), arms, 10, 32)
    traces = any_loop(run, requests)
    free = any_loop(run, [replace(r, arm=replace(r.arm, thinking_budget=None)) for r in requests])
    assert oracle.largest_error(requests, traces) < 1e-3
    for request, trace, unbounded in zip(requests, traces, free, strict=True):
        budget, ids = request.arm.thinking_budget, trace.token_ids
        outlasts = not {END_THINK, END, END_OF_TEXT} & set(unbounded.token_ids[:budget])
        assert trace.signals["forced"] == outlasts
        assert "forced" not in unbounded.signals
        if not outlasts:
            assert ids == unbounded.token_ids
            continue
        answer = budget + len(inserted)
        assert ids[:answer] == [*unbounded.token_ids[:budget], *inserted]
        assert np.flatnonzero(~are_drawn(trace)).tolist() == list(range(budget, answer))
        assert ids[answer:] == oracle.logits(request, trace)[answer:].argmax(-1).tolist() != []
    assert 20 < sum(trace.signals["forced"] for trace in traces) < 40


def test_a_budget_waits_for_the_thinking_to_begin(any_loop, oracle, prompts):
    requests = requests_for(prompts, [Arm("b", 2.0, thinking_budget=2)], 32, 40)
    traces = any_loop(run, requests)
    forced = [trace for trace in traces if trace.signals["forced"]]
    assert forced
    for trace in forced:
        assert are_drawn(trace).argmin() == max(2, trace.token_ids.index(THINK) + 1)
    assert not any(
        THINK in t.token_ids[:-1] and END_THINK not in t.token_ids[:-1] for t in traces if t.tokens < 40
    )
    assert oracle.largest_error(requests, traces) < 1e-3


def test_an_ending_that_the_limit_cuts_off_lets_no_stop_string_of_the_thinking_count(any_loop, prompts):
    arm = Arm("b", 1.0, thinking_budget=2, budget_ending="so far, so good</think>")
    traces = any_loop(run, requests_for(thinking(prompts), [arm], 2, 9, stop=["far"]))
    forced = [trace for trace in traces if trace.signals["forced"]]
    assert {trace.finish_reason for trace in forced} == {"length"}


def test_a_budget_and_penalties_outlast_a_kill_and_a_raised_limit(any_loop, oracle, prompts):
    arm = Arm("b", 1.0, thinking_budget=8)
    requests = requests_for(thinking(prompts), [arm], 6, 28, presence_penalty=2.0, repetition_penalty=1.3)
    calm = any_loop(run, requests)
    saved = [any_loop(interrupt, requests, steps)[1] for steps in (5, 9)]
    for limit in (8, 10, 12, 15):  # at the budget, inside the ending, at its end, and after it
        cut = any_loop(run, [replace(r, max_tokens=limit) for r in requests])
        assert max(trace.tokens for trace in cut) == limit
        saved.append({t.key: Prefix(t.token_ids, t.token_entropy, t.signals) for t in cut})
    for prefixes in saved:
        assert prefixes
        traces = any_loop(run, [replace(r, prefix=prefixes.get(r.key, Prefix())) for r in requests])
        assert same_share(traces, calm) > 0.9
        assert oracle.largest_error(requests, traces) < 1e-3


@pytest.mark.parametrize(("presence", "repetition"), [(1.5, 1.0), (0.0, 1.6), (-2.0, 0.7)])
def test_penalties_change_the_draws_and_not_the_signals(any_loop, oracle, prompts, presence, repetition):
    """The schedule cuts each greedy trace into segments, and the budget inserts tokens."""
    arms = [Arm("steps", 0.0, steps=((5, 0.0), (11, 0.0))), Arm("b", 0.0, thinking_budget=6)]
    penalties = {"presence_penalty": presence, "repetition_penalty": repetition}
    greedy = requests_for(thinking(prompts), arms, 2, 64, **penalties)
    hot = [replace(r, key=-1 - r.key) for r in requests_for(prompts, [0.8], 12, 32, **penalties)]
    plain = [replace(r, key=100 + r.key, presence_penalty=0.0, repetition_penalty=1.0) for r in greedy]
    requests = [*greedy, *plain, *hot]
    traces = any_loop(run, requests)
    assert oracle.largest_error(requests, traces) < 1e-3
    for request, trace in zip([*greedy, *plain], traces, strict=False):
        drawn = are_drawn(trace)
        best = oracle.penalized(request, trace).argmax(-1).numpy()
        assert best[drawn].tolist() == np.array(trace.token_ids)[drawn].tolist()
    assert same_share(traces[: len(greedy)], traces[len(greedy) : -len(hot)]) < 1
    logits = torch.cat([oracle.penalized(*pair) for pair in zip(hot, traces[-len(hot) :], strict=True)])
    drawn = np.array([token for trace in traces[-len(hot) :] for token in trace.token_ids])
    assert fit(probabilities(logits, 0.8), drawn) > 1e-3


def test_without_thinking_the_whole_trace_is_the_answer(engine, oracle, tiny):
    prompts = prompts_for(ModelSpec(str(tiny), thinking=False), "Quick!")
    (request,) = requests_for(prompts, [Arm("cool", 2.0, after_thinking=0.0)], 1, 12)
    (trace,) = engine(run, [request])
    assert trace.token_ids == oracle.logits(request, trace).argmax(-1).tolist()


def test_an_interrupted_call_goes_on_to_the_same_traces(engine, oracle, prompts):
    arms = [0.4, 1.0, Arm("steps", 1.5, steps=((7, 0.5),)), Arm("cool", 1.3, after_thinking=0.6)]
    requests = requests_for(prompts, arms, 12, 48)
    finished, prefixes, drawn = engine(interrupt, requests, 20)
    assert finished
    assert len(prefixes) >= 8
    assert drawn <= len(finished) + 2 * BATCH + 1 < len(requests)
    assert not prefixes.keys() & {trace.key for trace in finished}
    rest = [r for r in requests if r.key not in {trace.key for trace in finished}]
    resumed = engine(run, [replace(r, prefix=prefixes.get(r.key, Prefix())) for r in rest])
    traces = sorted(finished + resumed, key=lambda trace: trace.key)
    for key, prefix in prefixes.items():
        assert traces[key].token_ids[: len(prefix.token_ids)] == prefix.token_ids
    assert oracle.largest_error(requests, traces) < 1e-3
    assert same_share(traces, engine(run, requests)) > 0.95


def test_a_continued_trace_does_not_use_its_first_random_numbers_again(engine, prompts):
    """The prefix is the prompt's last token, so the same numbers would draw the same token."""
    whole = requests_for(prompts[:1], [2.0], 64, 1)
    *start, last = prompts[0].token_ids
    shorter = replace(prompts[0], token_ids=start)
    continued = [replace(r, prompt=shorter, max_tokens=2, prefix=Prefix([last], [0.0])) for r in whole]
    firsts = [trace.token_ids[0] for trace in engine(run, whole)]
    seconds = [trace.token_ids[1] for trace in engine(run, continued)]
    # vLLM counts positions from the start of the prompt, so there the two are one draw.
    is_one_draw = engine(driver.provenance)["engine"] == "vllm"
    assert (np.mean(np.equal(firsts, seconds)) > 0.5) == is_one_draw


def test_a_prefix_is_kept_even_if_it_is_a_whole_trace(engine, prompts):
    (request,) = requests_for(prompts[:1], [1.0], 1, 4)
    prefixes = [Prefix([1, 2, END], [1.0, 2.0, 3.0]), Prefix([1, 2, 3, 4], [2.0] * 4), Prefix([270], [9.0])]
    ended, full, going = engine(run, [replace(request, key=i, prefix=p) for i, p in enumerate(prefixes)])
    assert (ended.finish_reason, ended.tokens, ended.entropy) == ("stop", 3, 2.0)
    assert (full.finish_reason, full.tokens) == ("length", 4)
    assert (going.token_ids[0], going.token_entropy[0]) == (270, 9.0)
    assert going.tokens > 1
    assert going.signals == {}  # the prefix came without them, so their means are unknown


def test_batching_does_not_change_a_draw(engine, prompts):
    requests = requests_for(prompts, [0.3, 1.0], 10, 24)
    traces = engine(run, requests)
    shuffled = engine(run, requests[1::2][::-1] + requests[::2])
    assert same_share(traces, sorted(shuffled, key=lambda trace: trace.key)) >= 0.95
    assert len({tuple(trace.token_ids) for trace in traces[10:20]}) >= 9


def test_a_stop_string_ends_the_trace_at_the_token_that_completes_it(engine, oracle, tiny):
    prompts = prompts_for(ModelSpec(str(tiny), thinking=False), "Two and two?", "With ü and 数?")
    requests = requests_for(prompts, [1.0], 16, 64)
    cases = []
    for request, free in zip(requests, engine(run, requests), strict=True):
        pieces = [free.text[i : i + 3] for i in range(6, len(free.text) - 3)]
        if stop := next((piece for piece in pieces if "\ufffd" not in piece), None):
            count = next(n for n in range(65) if stop in oracle.text(free.token_ids[:n]))
            before = Prefix(free.token_ids[: count - 1], free.token_entropy[: count - 1])
            cases.append((replace(request, stop=["never said", stop]), free, count))
            cases.append((replace(request, key=-1 - request.key, stop=[stop], prefix=before), free, count))
    assert len(cases) >= 20
    for (request, free, count), trace in zip(cases, engine(run, [case[0] for case in cases]), strict=True):
        assert (trace.finish_reason, trace.token_ids) == ("stop", free.token_ids[:count])
        assert trace.text == free.text.partition(request.stop[-1])[0]
        assert trace.entropy == pytest.approx(np.mean(free.token_entropy[:count]), abs=1e-4)


def test_a_request_longer_than_promised_is_refused(engine, prompts):
    with pytest.raises((ValueError, RuntimeError), match=f"made for {LONGEST}"):
        engine(run, requests_for(prompts, [1.0], 1, LONGEST))


def test_a_settled_run_whose_limit_is_raised_gives_the_full_run_up_to_its_stops(engine, tiny, tmp_path):
    runs.write_questions(tmp_path / "questions.jsonl", [1] * 6)
    dataset = {"name": "d", "path": "questions.jsonl", "prompt": "{question}"}
    dataset |= {"task": "tests.engines.driver:grade_by_length", "grading": {"with_thinking": True}}
    keys = {"models": [as_model(tiny)], "datasets": [dataset], "temperatures": [1.2], "samples": 32}

    def sampled(name, **more):
        run = runs.start(tmp_path, name, **keys | more)
        engine(driver.sample_run, run.path)
        drawn = runs.rows_on_disk(run)
        traces = {(t.question_id, t.sample): t for t in read_traces(runs.finish(run).run)}
        assert runs.rows_on_disk(run) == drawn  # no wave was left for a later trip
        return traces

    full = sampled("full", max_tokens=30)
    settled = {"early_exit": "settled", "wave_rounds": 2, "settled_after": 2}
    short, raised = (sampled("settled", max_tokens=limit, **settled) for limit in (8, 30))
    assert sum(trace.finish_reason == "length" for trace in short.values()) > len(short) / 2
    assert all((t.text, t.tokens) == (full[key].text, full[key].tokens) for key, t in raised.items())
    stops = {
        question: next(
            (n for n in (2, 4, 8, 16) if sum(full[question, i].correct for i in range(n)) >= 2), 32
        )
        for question, _ in full
    }
    needed = {key for key in full if key[1] < stops[key[0]]}
    assert needed <= raised.keys() <= needed | short.keys()
    assert len(set(stops.values())) > 1
    assert raised.keys() - short.keys()  # the new verdicts left some cell unsettled


@pytest.mark.vllm
def test_vllm_fails_loudly_without_its_hook(vllm, prompts):
    requests = requests_for(prompts, [1.0], 2, 8)
    with pytest.raises(RuntimeError, match="no valid entropy"):
        vllm(driver.run_without_hook, requests)
    assert len(vllm(run, requests)) == 4


@pytest.mark.vllm
def test_vllm_outlives_slurms_notice(vllm, prompts):
    signalled, traces = vllm(driver.run_after_notice, requests_for(prompts, [1.0], 2, 8))
    assert signalled >= 1
    assert len(traces) == 4


@pytest.mark.vllm
def test_no_token_is_lost_when_sigterm_reaches_vllm_first(vllm, prompts):
    """This ends the module's vLLM, so it comes last."""
    requests = requests_for(prompts[:1], [0.5], 400, 150)
    before, after = vllm(driver.terminate_the_core, requests, 12)
    assert len(before) >= 8
    for key, prefix in before.items():
        assert after[key].token_ids[: len(prefix.token_ids)] == prefix.token_ids
    assert sum(len(after[key].token_ids) > len(prefix.token_ids) for key, prefix in before.items()) >= 4
