"""The beliefs that a reply states: one for each step, and a final answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tsbatch.tasks.tom_story import UNKNOWN

SAME = "same"

_MARKUP = re.compile(r"\\(?:text\w*|mathrm)\b|\\[()]|[*#`$\"\u201c\u201d\\]")
_STEP = re.compile(
    r"[\s|>\u2022-]*+(?:(?P<word>(?:belief )?(?:after |at )?(?:step|line)) ?(?=\d)|(?=\d+ ?[.:)|]))"
    r"(?P<first>\d{1,4})(?!\d)(?P<rest>.*)"
)
_RANGE = re.compile(r"[\s|>\u2022-]*+(?:steps? )?(\d{1,4}) ?(?:-|\u2013|to|through) ?(\d{1,4}) ?[:|](.*)")
_NEXT_ON_LINE = re.compile(r"[;,] ?(?=step \d+ ?:|(?:final )?answer ?:)")
_FINAL = re.compile(r"\banswer(?: is\b ?:?| ?[:=])(.*)|(boxed\{.*)")
_SET_APART = re.compile(r"\[([^\[\]]*)\]|boxed\{+([^{}]*)\}")
_LEAD_IN = re.compile(r".*(?:->|=>|\u2192|:|\|)")
_BELIEF_LINE = re.compile(r"[\s>\u2022-]*+(?:current |updated )?(?:belief|location)\b[^:]{0,80}:(.*)")
_NOT_KNOWN = re.compile(r"\b(?:unknown|null|none|n/a|not (?:yet )?known|no belief)\b")
_UNCHANGED = re.compile(r"\b(?:same|unchanged|no change)\b")
_LONGEST_PHRASE = 160


@dataclass(frozen=True)
class Reply:
    steps: Mapping[int, str]
    final: str | None

    def __str__(self) -> str:
        """One line that `parse` reads back."""
        parts = [f"step {number}: {phrase}" for number, phrase in self.steps.items()]
        return "; ".join(parts + ([f"answer: {self.final}"] if self.final else []))


def parse(text: str) -> Reply:
    """The reply's last full list of steps, and the last answer that does not come before that list."""
    lists: list[dict[int, list[str]]] = []
    finals: list[tuple[int, str]] = []
    block: list[str] | None = None
    labelled, previous, awaited = False, 0, False
    lines = _NEXT_ON_LINE.sub("\n", _MARKUP.sub("", text.lower())).splitlines()
    for line in filter(str.strip, lines):
        line = line[:2000]
        span, step = _RANGE.match(line), _STEP.match(line)
        if (
            step
            and not span
            and labelled
            and block is not None
            and not step["word"]
            and int(step["first"]) == previous
        ):
            step = None  # The story's sentence, quoted under its heading.
        if span or step:
            if span:
                first, last, rest = int(span[1]), int(span[2]), span[3]
            elif step:
                first, last, rest = int(step["first"]), int(step["first"]), step["rest"]
                labelled = bool(step["word"])
            if first <= previous or not lists:
                lists.append({})
            block, previous, awaited = [rest], last, False
            lists[-1] |= dict.fromkeys(range(max(first, 1), min(last, first + 200) + 1), block)
        elif (final := _FINAL.search(line)) or awaited:
            phrase = _phrase((final[1] or final[2] or "") if final else line)
            block, awaited = None, not phrase
            if phrase:
                finals.append((len(lists), phrase))
        elif block is not None:
            block.append(line)
    # A list that is much shorter than another is an aside. The slack allows for a closing "step" or two.
    longest = max(map(len, lists), default=0)
    chosen = max((i for i, found in enumerate(lists) if len(found) >= longest - 2), default=None)
    steps = {} if chosen is None else {number: _stated(lines) for number, lines in lists[chosen].items()}
    after = [phrase for seen, phrase in finals if chosen is None or seen > chosen]
    return Reply({number: phrase for number, phrase in steps.items() if phrase}, after[-1] if after else None)


def _stated(block: list[str]) -> str:
    """The belief in a step's lines: the heading's if it is a bare name, else one set apart, else the heading's."""
    heading = _phrase(block[0])
    if re.fullmatch(r"\w+", heading):
        return heading
    for line in reversed(block[1:]):
        if _SET_APART.search(line) or _BELIEF_LINE.match(line):
            return _phrase(line)
    return heading or (_phrase(block[1]) if block[1:] else "")


def _phrase(line: str) -> str:
    marked = ["".join(groups) for groups in _SET_APART.findall(line)]
    if marked:
        line = " or ".join(marked) if re.search(r"[\]}] or ", line) else marked[-1]
    else:
        line = _LEAD_IN.sub("", line.rstrip("| \t"), count=1)
    words = re.sub(r"[^\w/().]+", " ", line).lstrip(" .)").rstrip(" .")
    return "unreadable" if len(words) > _LONGEST_PHRASE else words


def place_in(phrase: str, places: Mapping[str, str]) -> str | None:
    """The one container that a phrase names, UNKNOWN or SAME; None if it names several or none.

    `places` maps the choices' letters, in lower case, to containers.
    """
    if phrase.strip("().") in places:
        return places[phrase.strip("().")]
    # A remark in brackets gives the reason, not the belief, unless it offers another.
    for part in (re.sub(r"\((?!or |maybe |possibly )[^()]*\)", " ", phrase), phrase):
        words = " " + re.sub(r"[\W_]+", " ", part) + " "
        named = []
        for place in sorted(set(places.values()), key=len, reverse=True):
            if (spaced := f" {place.replace('_', ' ')} ") in words:
                named.append(place)
                words = words.replace(spaced, " ")
        if _NOT_KNOWN.search(part):
            named.append(UNKNOWN)
        elif named and re.search(r" (?:not|isn t|no longer|or) ", words):
            return None
        if named:
            return named[0] if len(named) == 1 else None
        if _UNCHANGED.search(part):
            return SAME
    return None
