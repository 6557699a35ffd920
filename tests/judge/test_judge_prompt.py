import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsbatch.config.servers import Judge
from tsbatch.judge.prompt import asked_of_judge, judgement_in
from tsbatch.tasks import Question
from tsbatch.verdicts import Judgement


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Sound.\n[CORRECT]", "accepted"),
        ("Sound.\r\n\r\n**[Correct]**.\r\n", "accepted"),
        ("```\n[INCORRECT]\n```", "rejected"),
        ("**Verdict:** [INCORRECT]", "rejected"),
        ("It claims\n[CORRECT]\nbut step 2 fails.\n[INCORRECT]", "rejected"),
        ("<think>[INCORRECT]?</think>[CORRECT]", "accepted"),
        ("<think>Perhaps\n[CORRECT]", "unjudged"),
        ("[CORRECT]\nOr is it?", "unjudged"),
        ("It is not [CORRECT]", "unjudged"),
        ("> [CORRECT]", "unjudged"),
        ("[CORRECT] or [INCORRECT]", "unjudged"),
        ("correct", "unjudged"),
        ("", "unjudged"),
    ],
)
def test_only_a_last_line_that_is_a_verdict_counts(reply, expected):
    assert judgement_in(reply, "stop").name.lower() == expected


PIECES = [
    "[",
    "]",
    "CORRECT",
    "in",
    " ",
    "\n",
    "*",
    "[CORRECT]",
    "[correct]",
    "Verdict:",
    "<think>",
    "</think>",
    "{trace}",
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_part_of_a_quoted_trace_reads_as_a_verdict(text):
    prompt = asked_of_judge(Judge(), Question("q", "Why?", "1"), text).prompt
    quoted = prompt.partition("begins =====\n")[2].partition("\n=====")[0]
    parts = {quoted[start:stop] for stop in range(len(quoted) + 1) for start in range(stop + 1)}
    assert {judgement_in(part, "stop") for part in parts} == {Judgement.UNJUDGED}
