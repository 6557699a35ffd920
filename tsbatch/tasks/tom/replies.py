"""Reads the beliefs that a reply states: one for each step, and a final answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tsbatch.tasks.tom.story import UNKNOWN

SAME = "same"

_MARKUP = re.compile(r"\\(?:text\w*|mathrm)\b|\\[()]|[*#`$\"\u201c\u201d\\]")
# This matches the heading of a step or of several, as in "step 3: ...", "3. ..." or "steps 3-5: ...".
_STEP = re.compile(
    r"[\s|>\u2022-]*+(?P<label>(?:belief )?(?:after |at )?(?:step|line)s? ?)?(?P<first>\d{1,4}+)"
    r"(?: ?(?:-|\u2013|to|through) ?(?P<last>\d{1,4}+))?(?(label)(?!\d)|(?= ?[.:)|]))(?P<rest>.*)"
)
_BARE = re.compile(r"\W*+\w++(?: \w++){0,2}\W*+")
_NEXT_ON_LINE = re.compile(r"[;,] ?(?=step \d+ ?:|(?:final )?answer ?:)")
_FINAL = re.compile(r"(?:\banswer(?: is\b ?:?| ?[:=]|>|\s*$)|(?=boxed\{))(.*)")
_SET_APART = re.compile(r"\[([^\[\]]*)\]|boxed\{+([^{}]*)\}")
_LEAD_IN = re.compile(r"^.*(?:->|=>|\u2192|:|\|)")
_BELIEF_LINE = re.compile(r"[\s>\u2022-]*+(?:current |updated )?(?:belief|location)\b[^:]{0,80}:(.*)")
_NOT_KNOWN = re.compile(r"\b(?:unknown|null|none|n/a|not (?:yet )?known|no belief)\b")
_UNCHANGED = re.compile(r"\b(?:same|unchanged|no change)\b")
_LONGEST_PHRASE = 160
_LONGEST_LINE = 2000
_LONGEST_RANGE = 200


@dataclass(frozen=True)
class StatedBeliefs:
    """These are the phrases that a reply gives for each step, and for its final answer."""

    steps: Mapping[int, str]
    final: str | None

    def __str__(self) -> str:
        """Return one line that `parse` reads back."""
        parts = [f"step {number}: {phrase}" for number, phrase in self.steps.items()]
        return "; ".join(parts + ([f"answer: {self.final}"] if self.final else []))


def parse(text: str) -> StatedBeliefs:
    """Read the reply's last full list of steps, and the last answer that does not come before that list."""
    lists: list[dict[int, list[str]]] = []
    finals: list[tuple[int, str]] = []
    block: list[str] | None = None
    under_label, previous, awaited = False, 0, False
    lines = _NEXT_ON_LINE.sub("\n", _MARKUP.sub("", text.lower())).splitlines()
    for line in (line[:_LONGEST_LINE] for line in lines if line.strip()):
        step = _STEP.match(line)
        # Under "Step 3", a numbered sentence is the story's, or part of the reasoning.
        if step and (step["label"] or not under_label or _BARE.fullmatch(step["rest"])):
            first, last = int(step["first"]), int(step["last"] or step["first"])
            if first <= previous or not lists:
                lists.append({})
            block, previous, under_label, awaited = [step["rest"]], last, bool(step["label"]), False
            lists[-1] |= dict.fromkeys(range(max(first, 1), min(last, first + _LONGEST_RANGE) + 1), block)
        elif (final := _FINAL.search(line)) or awaited:
            phrase = _phrase(final[1] if final else line)
            block, under_label, awaited = None, False, not phrase
            if phrase:
                finals.append((len(lists), phrase))
        elif block is not None:
            block.append(line)
    # A list that is much shorter than another is an aside. The slack allows for a closing "step" or two.
    longest = max(map(len, lists), default=0)
    chosen = max((i for i, found in enumerate(lists) if len(found) >= longest - 2), default=-1)
    steps = {number: _stated(block) for number, block in lists[chosen].items()} if lists else {}
    after = [phrase for seen, phrase in finals if seen > chosen]
    return StatedBeliefs(
        {number: phrase for number, phrase in steps.items() if phrase}, after[-1] if after else None
    )


def _stated(block: list[str]) -> str:
    """Return the belief in a step's lines.

    It is a bare name in the heading, else one set apart, else the heading.
    """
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
    """Return the one container that a phrase names, UNKNOWN or SAME; None if it names several or none.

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
