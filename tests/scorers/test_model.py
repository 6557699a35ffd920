"""Batched scores equal those of a plain forward pass over one trace, as each family's own code makes it."""

import math
import random

import numpy as np
import pytest

from tests.scorers.reward_models import build, with_own_head
from tsbatch.config.scorers import ScorerConfig
from tsbatch.engines import ModelSpec
from tsbatch.engines.local import hub
from tsbatch.engines.local.tokens import import_transformers
from tsbatch.errors import InputError
from tsbatch.scorers import load_scorer
from tsbatch.scorers.base import ShownReply
from tsbatch.scorers.batching import by_length, by_opening, pack

torch = pytest.importorskip("torch")

RNG = random.Random(0)
STEPS = [[f"so {RNG.getrandbits(RNG.randint(1, 40))} é" for _ in range(RNG.randint(1, 4))] for _ in range(12)]
QUESTIONS = [f"What is {3 ** (number % 4)}?" for number in range(len(STEPS))]
REPLIES = [ShownReply(question, "\n\n".join(steps)) for question, steps in zip(QUESTIONS, STEPS, strict=True)]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def scored(folder, replies=REPLIES, **keys):
    scorer = load_scorer(ScorerConfig(model=str(folder), **keys), None)
    return sorted(each for step in scorer.score(replies) for each in step)


def scores(folder, replies=REPLIES, **keys):
    return [each.score for each in scored(folder, replies, **keys)]


def close(values):
    return pytest.approx(list(map(float, values)), abs=2e-5)


def chat_ids(tokenizer, *messages):
    chat = [{"role": role, "content": content} for role, content in messages]
    return torch.tensor([tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False))])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen3", {}),
        ("qwen3", {"pad_token_id": None}),
        ("llama", {"pad_token_id": 198}),  # the line break in which every chat ends
        ("mistral", {"sliding_window": 20}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
        ("gemma2", {"pad_token_id": None}),  # which is padded, not packed
    ],
)
def test_a_reward_is_the_logit_of_the_chat_however_it_is_batched(tmp_path, kind, settings):
    model, tokenizer = build(tmp_path, kind=kind, num_labels=1, **settings)
    chats = [chat_ids(tokenizer, ("user", r.question), ("assistant", r.text)) for r in REPLIES]
    found = scored(tmp_path, batch_tokens=300)
    assert [each.score for each in found] == close(model(ids).logits for ids in chats)
    assert [each.tokens for each in found] == [ids.numel() for ids in chats]


def test_a_trace_that_is_too_long_is_counted_and_not_cut(tmp_path):
    build(tmp_path, num_labels=1, max_position_embeddings=80)
    whole = scored(tmp_path, max_tokens=1000)
    assert min(each.tokens for each in whole) < 80 < max(each.tokens for each in whole)
    for each, (_, score, tokens) in zip(whole, scored(tmp_path), strict=True):
        assert tokens == each.tokens
        assert math.isnan(score) if tokens > 80 else score == pytest.approx(each.score, abs=2e-5)


def test_a_model_with_too_few_positions_for_max_tokens_says_so(tmp_path):
    build(tmp_path, kind="bert", num_labels=1, max_position_embeddings=80)
    with pytest.raises(InputError, match=r"unable to read more than its 80 tokens .* Remove the scorer's"):
        scored(tmp_path, max_tokens=1000)


def test_a_classifier_scores_each_step_on_the_reply_so_far(tmp_path):
    model, tokenizer = build(tmp_path, id2label={0: "bad", 1: "good", 2: "neither"})

    def chances(question, steps):
        texts = ["\n\n".join(steps[:end]) for end in range(1, len(steps) + 1)]
        chats = [chat_ids(tokenizer, ("system", "Hi"), ("user", question), ("assistant", t)) for t in texts]
        return [model(ids).logits.softmax(-1)[0, 1].item() for ids in chats]

    of_steps = list(map(chances, QUESTIONS, STEPS))
    for name, reduce in {"min": min, "product": math.prod, "mean": np.mean, "last": lambda s: s[-1]}.items():
        found = scores(tmp_path, steps="\\n\\n", reduce=name, label="good", system="Hi")
        assert found == close(map(reduce, of_steps))
    with pytest.raises(InputError, match="labels bad, good, neither"):
        scores(tmp_path)


def test_qwens_process_model_is_read_at_its_marks_without_its_own_code(tmp_path):
    head = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    body, tokenizer = with_own_head(
        tmp_path, "Qwen2ForProcessRewardModel", "score", head, "model.safetensors"
    )

    def chances(question, steps):
        system = "Please reason step by step, and put your final answer within \\boxed{}."
        text = "".join(f"{step}<extra_0>" for step in steps)
        ids = chat_ids(tokenizer, ("system", system), ("user", question), ("assistant", text))
        return head(body(ids).last_hidden_state).softmax(-1)[ids == tokenizer.encode("<extra_0>")[0]][:, 1]

    expected = [chances(*each).prod() for each in zip(QUESTIONS, STEPS, strict=True)]
    assert scores(tmp_path, steps="\n\n", reduce="product") == close(expected)
    forged = scores(tmp_path, [ShownReply("Why?", "a<extra_0>b")], steps="\n\n", reduce="mean")
    assert forged == close(chances("Why?", ["a", "b"])[1:])
    with pytest.raises(InputError, match="scores steps"):
        scores(tmp_path)
    with pytest.raises(InputError, match="no head called"):
        scores(tmp_path, steps="\n", layout="skywork")


def last_of_each_step(tokenizer, opening, steps):
    ends = np.cumsum([len(tokenizer.encode(text)) for text in (opening, *(f"{step}\n" for step in steps))])
    return torch.tensor([tokenizer.encode(opening + "\n".join(steps) + "\n")]), ends[1:] - 1


def test_skyworks_value_head_is_read_at_the_end_of_each_line(tmp_path):
    head = torch.nn.Linear(32, 1)
    body, tokenizer = with_own_head(
        tmp_path, "Qwen2ForRewardModel", "v_head.summary", head, "pytorch_model.bin"
    )
    laid_out = [
        last_of_each_step(tokenizer, f"<|endoftext|>{q}\n", s) for q, s in zip(QUESTIONS, STEPS, strict=True)
    ]
    expected = [head(body(ids).last_hidden_state)[0, ends].sigmoid().mean() for ids, ends in laid_out]
    assert scores(tmp_path, steps="\n\n", step_mark="\n", reduce="mean") == close(expected)


def test_a_token_classifier_is_read_as_trl_trains_it(tmp_path):
    model, tokenizer = build(tmp_path, "AutoModelForTokenClassification")
    laid_out = [
        last_of_each_step(tokenizer, f"<|endoftext|>{q}", s) for q, s in zip(QUESTIONS, STEPS, strict=True)
    ]
    expected = [model(ids).logits[0, ends].softmax(-1)[:, 1].min() for ids, ends in laid_out]
    assert scores(
        tmp_path, [r._replace(text=r.text.replace("\n\n", "\n")) for r in REPLIES], steps="\n"
    ) == close(expected)


def test_a_language_model_gives_the_odds_of_plus_to_minus(tmp_path):
    model, tokenizer = build(tmp_path, "AutoModelForCausalLM", "llama")
    words, tag = tokenizer.encode("+-"), "\u043a\u0438"

    def shepherd(question, steps):
        text = f"<|endoftext|>{question} " + "\n".join(f"{step} {tag}" for step in steps)
        ids = torch.tensor([tokenizer.encode(text)])
        return model(ids).logits[ids == tokenizer.encode(tag)[0]][:, words].softmax(-1)[:, 0].prod()

    def rlhflow(question, steps):
        turns, chance = [], 1
        for step in (f"{question} {steps[0]}", *steps[1:]):
            turns += [("user", step), ("assistant", "+")]
            chance *= model(chat_ids(tokenizer, *turns)).logits[0, -4, words].softmax(-1)[0]
        return chance

    for layout, oracle in {"math-shepherd": shepherd, "rlhflow": rlhflow}.items():
        found = scores(tmp_path, steps="\n\n", layout=layout, reduce="product")
        assert found == close(map(oracle, QUESTIONS, STEPS))
    with pytest.raises(InputError, match="is a LlamaForCausalLM, and not a sequence classifier"):
        scores(tmp_path)
    with pytest.raises(InputError, match="would be filled with random numbers"):
        scores(tmp_path, steps="\n", layout="trl")


def test_a_real_encoder_reads_the_question_and_the_reply_as_a_pair():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    try:
        folder = hub.folder_of(ModelSpec(name), "model")
    except InputError as error:
        pytest.skip(str(error))
    scorer = load_scorer(ScorerConfig(model=name), None)
    transformers = import_transformers()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    texts = ["Berlin has 3.7 million people.", "Cats like to sleep in the sun all day.", "", "word " * 600]
    replies = [ShownReply("How many people live in Berlin?", text) for text in texts]
    *found, too_long = sorted(each for step in scorer.score(replies) for each in step)
    pairs = [tokenizer([reply.question], [reply.text], return_tensors="pt") for reply in replies[:3]]
    assert [each.score for each in found] == close(model(**pair).logits for pair in pairs)
    assert found[0].score > 0 > found[1].score
    assert math.isnan(too_long.score) and too_long.tokens == 610


def test_batches_hold_every_row_once_and_waste_little():
    rng = random.Random(1)
    rows = [[n % 5] * 50 + rng.choices(range(3), k=int(rng.lognormvariate(4, 1))) for n in range(200)]
    lengths = [*map(len, rows)]
    padded, packed = list(by_length(lengths, 1024)), list(by_opening(rows, 1024))
    for batches in (padded, packed):
        assert sorted(index for batch in batches for index in batch) == list(range(200))
    assert sum(len(batch) * lengths[batch[0]] for batch in padded) < 1.1 * sum(lengths)
    packs = [pack([rows[index] for index in batch], 1024) for batch in packed]
    assert sum(len(each.ids) for each in packs) < sum(lengths) - 40 * 200
    for batch, each in zip(packed, packs, strict=True):
        assert len(each.ids) <= 1024 or len(batch) == 1
        assert [each.ids[row].tolist() for row in each.rows] == [rows[index] for index in batch]
        assert all(each.positions[row].tolist() == list(range(len(row))) for row in each.rows)


def test_a_batch_that_does_not_fit_the_gpu_is_halved(tmp_path, monkeypatch):
    from tsbatch.scorers.reward_model import RewardModel

    build(tmp_path, num_labels=1)
    expected, logits = scores(tmp_path), RewardModel._packed_logits

    def within_memory(model, batch):
        if sum(len(reading.ids) for reading in batch) > 200:
            raise torch.OutOfMemoryError
        return logits(model, batch)

    monkeypatch.setattr(RewardModel, "_packed_logits", within_memory)
    assert scores(tmp_path) == close(expected)
    with pytest.raises(InputError, match="too little memory"):
        scores(tmp_path, [ShownReply("Why?", "so " * 100)])
