"""Know how models mark their thinking. An answer counts only once the thinking has ended."""

import functools
import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

THINKING_VERSION = "1"
"""Raise it whenever `without_thinking` could give another text: every task's answers are then found again."""


class ThinkingTags(NamedTuple):
    """A model writes its thinking between these two texts."""

    start: str
    end: str


KNOWN_TAGS = (
    ThinkingTags("<think>", "</think>"),  # Qwen, DeepSeek, GLM and most others
    ThinkingTags("<|channel|>analysis", "<|channel|>final"),  # gpt-oss
    ThinkingTags("[THINK]", "[/THINK]"),  # Magistral
    ThinkingTags("<seed:think>", "</seed:think>"),  # Seed-OSS
    ThinkingTags("<|channel>thought", "<channel|>"),  # Gemma
    ThinkingTags("<thought>", "</thought>"),  # EXAONE Deep, and Gemma behind an API
    ThinkingTags("<Thought>", "</Thought>"),  # Marco-o1
    ThinkingTags("<thinking>", "</thinking>"),
    ThinkingTags("<reasoning>", "</reasoning>"),
    ThinkingTags("<scratchpad>", "</scratchpad>"),
    ThinkingTags("<mm:think>", "</mm:think>"),  # MiniMax
    ThinkingTags("<longcat_think>", "</longcat_think>"),  # LongCat
    ThinkingTags("<ifm|think>", "</ifm|think>"),  # K2 Horizon, at high, medium and low effort
    ThinkingTags("<ifm|think_fast>", "</ifm|think_fast>"),
    ThinkingTags("<ifm|think_faster>", "</ifm|think_faster>"),
    ThinkingTags("to=self<|message|>", "to=user<|message|>"),  # Muse
    ThinkingTags("<|content_thinking|>", "<|content_text|>"),  # Inkling
    ThinkingTags("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),  # PLaMo
    ThinkingTags("<ctrl1>", "<ctrl2>"),  # Ergo
    ThinkingTags("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    ThinkingTags("<unused94>", "<unused95>"),  # MedGemma
    ThinkingTags("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ThinkingTags("\u25c1think\u25b7", "\u25c1/think\u25b7"),  # Kimi-VL
    ThinkingTags("<|START_THINKING|>", "<|END_THINKING|>"),  # Command A
    ThinkingTags("<|begin_of_thought|>", "<|end_of_thought|>"),  # Sky-T1, OpenThinker
    ThinkingTags("<start_working_out>", "<end_working_out>"),  # models trained by Unsloth's GRPO recipe
)
_CHANNELS = KNOWN_TAGS[1]
# gpt-oss wraps each message in these. They are no part of what it says.
_MESSAGE_MARKS = re.compile(r"<\|start\|>assistant|<\|(?:message|end|return)\|>")
# A tool that skips special tokens leaves only the names of gpt-oss's channels: "analysisWe need to ...".
_BARE_ANALYSIS = re.compile(r"analysis(?=[A-Z])")
# Hunyuan's tags have a suffix that differs between models.
_SUFFIXED = re.compile(r"</?(think:[^\s<>]{1,40})>")
# This matches a tag that a sentence speaks of, as in "I skip the <reasoning> tag", or that is quoted.
_MENTION = re.compile(r"<(?:(?<=[a-z,] <)/?\w+>(?= [a-z]|[,.])|(?<=[`\"']<)/?\w+>(?=[`\"']))")
_RARE_CHARACTERS = "ZXQJK<"


def tags_in(text: str, known: Sequence[ThinkingTags] = KNOWN_TAGS) -> ThinkingTags | None:
    """Return the pair of tags that a text uses first. A model uses one pair, and may only mention others."""
    first = None
    for mark, pattern in _KNOWN_PATTERNS if known is KNOWN_TAGS else _tag_patterns(tuple(known)):
        if mark in text:
            first = pattern.search(text, 0, first.start() if first else len(text)) or first
    if first:
        return next(tags for tags in known if first[0] in tags)
    suffixed = known is KNOWN_TAGS and "<" in text and _SUFFIXED.search(text)
    return ThinkingTags(f"<{suffixed[1]}>", f"</{suffixed[1]}>") if suffixed else None


@functools.cache
def _tag_patterns(known: tuple[ThinkingTags, ...]) -> list[tuple[str, re.Pattern[str]]]:
    """Make a pattern for the tags of each first character, with a rare character that all of them hold.

    Looking for one character is so quick that most traces need no pattern at all.
    """
    patterns = []
    for first, group in groupby(sorted(tag for pair in known for tag in pair), key=lambda tag: tag[0]):
        tags = list(group)
        mark = next(rare for rare in _RARE_CHARACTERS + first if all(rare in tag for tag in tags))
        patterns.append((mark, re.compile("|".join(map(re.escape, tags)))))
    return patterns


_KNOWN_PATTERNS = _tag_patterns(KNOWN_TAGS)


class Thinking(NamedTuple):
    """What a prompt shows of the thinking in its traces."""

    opened: ThinkingTags | None = None
    """The tags of the block that the prompt leaves open, if it does."""
    known: Sequence[ThinkingTags] = KNOWN_TAGS
    """The pairs of tags that may mark a block."""


def thinking_after(prompt: str, last_message: str, known: Sequence[ThinkingTags] = KNOWN_TAGS) -> Thinking:
    """Read a rendered prompt. Tags that its template writes after the last message are the model's own."""
    message = last_message.strip()
    ending = _MENTION.sub("", prompt.rpartition(message)[2]) if message and message in prompt else ""
    if own := tags_in(ending, known):
        return Thinking(own if ending.rfind(own.start) > ending.rfind(own.end) else None, [own])
    return Thinking(opened_by(prompt, known), known)


def opened_by(prompt: str, known: Sequence[ThinkingTags] = KNOWN_TAGS) -> ThinkingTags | None:
    """Return the tags of the thinking block in which a rendered prompt ends, if its template opens one."""
    ending = prompt.rstrip()[-100:]
    candidates = filter(None, [*known, tags_in(ending[max(0, ending.rfind("<")) :], known)])
    return next(
        (tags for tags in candidates if ending.endswith((tags.start, f"{tags.start}<|message|>"))), None
    )


def without_thinking(
    text: str, opened: ThinkingTags | None = None, known: Sequence[ThinkingTags] = KNOWN_TAGS
) -> str:
    """Return the parts of a trace outside thinking blocks. A block that never closes runs to the end.

    `opened` holds the tags of a block that the prompt has opened. Without it, the model's own tags are the
    first that the trace uses, and does not merely mention.
    """
    if _BARE_ANALYSIS.match(text) and _CHANNELS in known:
        return text.partition("assistantfinal")[2]
    tags = opened or tags_in(text, known)
    if tags and not (opened or text.lstrip().startswith(tags.start)):
        tags = tags_in(_MENTION.sub("", text), known)
    if tags is None:
        return text
    *closed, rest = (tags.start + text if opened else text).split(tags.end)
    if tags.start in rest and closed:
        rest = _MENTION.sub(lambda tag: "" if tag[0] == tags.start else tag[0], rest)
    # Text before a closing tag that has no opening one is thinking too.
    outside = [part.partition(tags.start)[0] for part in [*closed, rest + tags.start] if tags.start in part]
    if tags == _CHANNELS:
        outside = [_MESSAGE_MARKS.sub("", part) for part in outside]
    # A line break, so that digits on both sides of a block do not become one number.
    return "\n".join(filter(None, outside))
