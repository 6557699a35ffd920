import pytest

from tests import runs
from tests.command_line import tsbatch
from tsbatch import Completion, Engine
from tsbatch.engines.base import Prompt
from tsbatch.state.pair import PairState
from tsbatch.thinking import KNOWN_TAGS, ThinkingTags, opened_by, thinking_after, without_thinking
from tsbatch.traces.reading import read_traces
from tsbatch.traces.schedules import schedule_suspects


@pytest.mark.parametrize("tags", KNOWN_TAGS, ids=lambda tags: tags.start)
@pytest.mark.parametrize(
    ("text", "is_opened", "outside"),
    [
        ("plain", False, "plain"),
        ("(a)b", False, "b"),
        ("(a", False, ""),
        ("a)b", False, "b"),
        ("1(a)2(c", False, "1\n2"),
        ("(a)b)c", False, "c"),
        ("still thinking", True, ""),
        ("a)b", True, "b"),
        ("a(b)c", True, "c"),
    ],
)
def test_every_pair_of_tags_is_removed_alike(tags, text, is_opened, outside):
    text = text.replace("(", tags.start).replace(")", tags.end)
    assert without_thinking(text, tags if is_opened else None) == outside


@pytest.mark.parametrize(
    ("text", "outside"),
    [
        (
            "<|channel|>analysis<|message|>7?<|end|><|start|>assistant<|channel|>final<|message|>8<|return|>",
            "8",
        ),
        ("<|channel|>analysis<|message|>7?<|end|><|start|>assistant<|channel|>commentary<|message|>7", ""),
        ("<|channel|>final<|message|>8<|return|>", "8"),
        ("analysisWe try 7.assistantfinal8", "8"),
        ("analysisWe try 7.", ""),
        ("analysis shows 8", "analysis shows 8"),
        ("[THINK]Should I write <think>?[/THINK]8", "8"),
        ("<think>It ends in [/THINK]. 7", ""),
        ("I skip the <reasoning> tag. 8", "I skip the <reasoning> tag. 8"),
        ("8, with no `</think>`", "8, with no `</think>`"),
        ("<think>7</think>I used a <think> tag. 8", "I used a  tag. 8"),
        ("Let me think <think>7", "Let me think "),
        ("<think:6124c78e>7</think:6124c78e>8", "8"),
        ("<think:6124c78e>7", ""),
        (" to=self<|message|>7<|eom|><|start|>assistant to=user<|message|>8", " \n8"),
    ],
)
def test_channels_and_tags_that_are_only_mentioned(text, outside):
    assert without_thinking(text) == outside


def test_a_prompt_can_open_a_block():
    assert opened_by("assistant\n<think>\n") == ThinkingTags("<think>", "</think>")
    assert opened_by("<|start|>assistant<|channel|>analysis<|message|>").end == "<|channel|>final"
    assert opened_by("assistant<think:ab>") == ThinkingTags("<think:ab>", "</think:ab>")
    assert opened_by("<|start|>assistant to=self<|message|>").end == "to=user<|message|>"
    assert opened_by("assistant\n<think>\n\n</think>\n\n") is None


@pytest.mark.parametrize(
    ("message", "ending", "text", "outside"),
    [
        ("Add.", "<think>\nOkay,", " 7, or", ""),
        ("Add.", "<think>\nOkay,", " 7</think>8", "8"),
        ("Add.", "<think>\n\n</think>\n\n", "<reasoning>8</reasoning>", "<reasoning>8</reasoning>"),
        ("Add.", "<think>\n\n</think>\n\n", "8, with no <think> tag", "8, with no <think> tag"),
        ("Add.", "", "<reasoning>7</reasoning>8", "8"),
        ("Add.", "Use no <think> tags.", "8", "8"),
        ("Begin with\n<think>\nand add.", "", "8", "8"),
    ],
)
def test_the_tags_that_a_template_writes_are_the_models_own(message, ending, text, outside):
    thinking = thinking_after(f"user\n{message}\nassistant\n{ending}", message)
    assert without_thinking(text, *thinking) == outside


class Muser(Engine):
    """This engine drafts the first question's gold answer in tags of its own, and then gives no answer."""

    def __init__(self, spec, longest, gpus=1):
        pass

    def provenance(self):
        return {"engine": "muser", "engine_version": "1", "entropy_kind": "none"}

    def sample(self, requests):
        for request in requests:
            yield [Completion(request.key, "<muse>\\boxed{1}</muse>Who knows?", "stop", 9, None)]


class Prefilled(Muser):
    """This engine's template opens the thinking and writes its first word. No trace ever ends it."""

    @classmethod
    def render(cls, spec, chats):
        return [Prompt(chat, f"{chat[-1]['content']}\nassistant\n<think>\nOkay,") for chat in chats]


def test_a_draft_is_no_answer_where_the_template_begins_the_thinking(tmp_path):
    run = runs.start(tmp_path, models=[{"id": "m", "engine": f"{__name__}:Prefilled"}], samples=2)
    runs.finish(run, last="verify")
    assert {trace.answer for trace in read_traces(run)} == {None}


def test_naming_a_models_own_tags_grades_its_traces_again(tmp_path):
    def solved(**keys):
        run = runs.start(tmp_path, models=[{"id": "m", "engine": f"{__name__}:Muser", **keys}], samples=2)
        runs.finish(run, last="verify")
        return any(trace.correct for trace in read_traces(run))

    assert solved()
    assert not solved(thinking_tags=["<muse>", "</muse>"])
    launch = "launch", runs.write_config(tmp_path, models=[{"id": "m", "thinking_tags": "<muse>"}])
    assert "give two texts" in tsbatch(*launch, "--run-dir", tmp_path / "run", status=2)


@pytest.mark.parametrize(("tags", "named"), [(["<muse>", "</muse>"], []), (None, ["schedule_unused"])])
def test_a_schedule_whose_traces_never_end_their_thinking_is_suspect(tmp_path, tags, named):
    model = {"id": "m", "engine": f"{__name__}:Muser", "thinking_tags": tags}
    arms = {"cool": {"thinking": 1.2, "answer": 0.6}}
    run = runs.start(tmp_path, models=[model], arms=arms, temperatures=[0.6, "cool"], samples=2)
    runs.finish(run, last="verify")
    assert [suspect.kind for suspect in schedule_suspects(PairState(run, next(iter(run.pairs))))] == named
