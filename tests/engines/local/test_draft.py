"""Where a trace ends and changes its temperature, against decoding the whole text after every token."""

import random
import re

import numpy as np
import pytest

from tests.engines.tiny_model import SPECIAL, build_tokenizer
from tsbatch.arms import Arm
from tsbatch.engines import ModelSpec, Prompt, Request
from tsbatch.engines.local.draft import Draft
from tsbatch.engines.local.tokens import load_tokenizer
from tsbatch.engines.local.vocabulary import Vocabulary
from tsbatch.thinking import ThinkingTags


def test_tokens_in_any_portions_give_the_same_trace(tiny):
    spec, rng = ModelSpec(str(tiny)), random.Random(0)
    vocabulary, tokenizer = Vocabulary(spec), load_tokenizer(spec)
    words = ["a", "b", "\n", "数", "数学", "</th", "ink>", "</think>", "<think>", "<|im_start|>"]
    pieces = [tokenizer.encode(word) for word in words] + [[270] * 20]
    reasons, thoughts, waited = set(), 0, 0
    for _ in range(300):
        ids = [token for _ in range(40) for token in rng.choice(pieces)]
        stop = rng.sample(["ab\n", "学数", "<|im_start|>a", "bb", "k>\n"], rng.randrange(3))
        limit, prompt = rng.randrange(1, len(ids)), rng.choice(["?", "?", "?<think>"])

        def answer(text, prompt=prompt):
            """Blank what lies between the first opening tag and the first closing one."""
            return re.sub("(?s)^((?:(?!</think>).)*?<think>).*?(?=</think>|\\Z)", "\\1|", prompt + text)

        texts = [vocabulary.decode(ids[:n]) for n in range(limit + 1)]
        end = next((n for n, text in enumerate(texts) if any(s in answer(text) for s in stop)), None)
        thought = next((n for n, text in enumerate(texts) if "</think>" in text), limit)

        arm = Arm("s", 1.0, steps=((3, 1.5),), after_thinking=0.5)
        draft = Draft(Request(0, Prompt((), prompt, [1]), arm, 0, limit, stop=stop), vocabulary)
        while not draft.finish_reason:
            done = len(draft.token_ids)
            assert draft.temperature == (0.5 if done >= thought else 1.5 if done >= 3 else 1.0)
            portion = ids[done : done + rng.choice([1, 2, 9, 50])]
            draft.extend(portion, np.arange(done, done + len(portion))[:, None] * [1.0, -1.0, 2.0])
            assert not done < thought < len(draft.token_ids)
        trace = draft.trace()
        assert (trace.finish_reason, trace.token_ids) == ("stop" if end else "length", ids[: end or limit])
        assert trace.token_entropy == list(range(trace.tokens))
        middle = (trace.tokens - 1) / 2
        assert trace.signals == pytest.approx({"logprob": -middle, "certainty": 2 * middle})
        assert not end or trace.token_ids[-1] in vocabulary.last_tokens(*stop)
        assert not any(string in answer(trace.text) for string in stop)
        waited += any(string in trace.text for string in stop)
        reasons.add(trace.finish_reason)
        thoughts += thought < trace.tokens
    assert reasons == {"stop", "length"}
    assert thoughts > 50
    assert waited > 10  # stop strings inside the thinking


@pytest.mark.parametrize(
    ("template", "special", "prompt", "named", "end"),
    [
        ("<|channel|>analysis", ["<|channel|>"], "?", None, "<|channel|>final"),
        ("", ["[THINK]", "[/THINK]"], "?", None, "[/THINK]"),
        ("", ["<channel|>"], "?", None, "<channel|>"),
        ("", [], "Think between <thinking> tags.", None, "</thinking>"),
        ("", ["[/THINK]"], "<seed:think>\n", None, "</seed:think>"),
        ("", ["[/THINK]"], "?", ThinkingTags("<a>", "</a>"), "</a>"),
    ],
)
def test_thinking_ends_at_the_models_own_tag(tiny, tmp_path, template, special, prompt, named, end):
    folder = build_tokenizer(tmp_path, template, special=SPECIAL[:3] + special)
    spec = ModelSpec(str(tiny), tokenizer=str(folder), thinking_tags=named)
    request = Request(0, Prompt((), prompt, [1]), Arm("s", 1.0, after_thinking=0.5), 0, 99)
    draft, temperatures = Draft(request, Vocabulary(spec)), []
    for token in load_tokenizer(spec).encode(f"a</think>b{end}"):
        temperatures.append(draft.temperature)
        draft.append(token, [0, 0, 0])
    assert (set(temperatures), draft.temperature) == ({1.0}, 0.5)
