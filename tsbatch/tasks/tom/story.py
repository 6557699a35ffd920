"""Reads Hi-ToM's stories, and simulates the belief asked about after each of their steps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

UNKNOWN = "unknown"

_STEP = re.compile(r"^[ \t]*\d{1,4}[.:)]?[ \t]+(\S.*)", re.MULTILINE)
_REALLY = re.compile(r"Where is the (\w+)(?: really)?\?")
_THINKS = re.compile(r"Where does ((?:\w+ (?:really )?thinks? )+)the (\w+) is\?")
_ENTERED = re.compile(r"(.+) entered the (\w+)\.")
_EXITED = re.compile(r"(\w+) exited the \w+\.")
_SEEN = re.compile(r"The (\w+) is in the (\w+)\.")
_MOVED = re.compile(r"(\w+) moved the (\w+) to the (\w+)\.")
_TOLD = re.compile(
    r"(\w+) (?:publicly claimed|privately told (\w+)) that (?:the )?(\w+) is in the (\w+)(?: now)?\."
)
_ASIDE = re.compile(r"\w+ (?:made no movements|likes|dislikes|saw a|lost) .*")


class StoryError(ValueError):
    """A story or question is not in Hi-ToM's language."""


def steps_of(story: str) -> list[str]:
    """Return the numbered sentences. Lines with no number, such as an instruction or `***`, are not steps."""
    if steps := [sentence.strip() for sentence in _STEP.findall(story)]:
        return steps
    raise StoryError("the story's lines are not numbered 1, 2, 3 and so on")


def _asked_about(question: str) -> tuple[list[str], str]:
    """Return the chain of believers, outermost first and empty for the real place, and the object."""
    if found := _REALLY.fullmatch(question):
        return [], found[1]
    if found := _THINKS.fullmatch(question):
        return re.findall(r"(\w+) (?:really )?thinks? ", found[1]), found[2]
    raise StoryError(f"the question {question[:80]!r} does not ask where an object is, or is thought to be")


def beliefs(steps: Sequence[str], question: str) -> list[str]:
    """Return the answer to `question` after each step."""
    chain, thing = _asked_about(question)
    belief, after = UNKNOWN, []
    for change in _changes(steps, chain, thing):
        belief = change or belief
        after.append(belief)
    return after


@dataclass
class _World:
    """A world tracks who is in which room while a story is played through."""

    rooms: dict[str, str] = field(default_factory=dict)
    scene: str = ""
    """The room entered last, where the story now is."""
    exits: dict[str, int] = field(default_factory=dict)
    """The step at which each person last left the room that holds the object."""
    object_room: str | None = None

    def all_in(self, room: str | None, chain: Sequence[str]) -> bool:
        return all(self.rooms.get(person) == room for person in chain)

    def persuades(self, speaker: str, told: str | None, chain: Sequence[str]) -> bool:
        def hears(person: str) -> bool:
            return person != speaker and told in (None, person)

        if not chain or len(chain) > 2:
            return False
        if chain[0] == speaker:
            return len(chain) == 2 and hears(chain[1])
        trusts = hears(chain[0]) and self.exits.get(speaker, 0) > self.exits.get(chain[0], 0)
        return trusts and (len(chain) == 1 or chain[1] == speaker)


def _changes(steps: Sequence[str], chain: Sequence[str], thing: str) -> Iterator[str | None]:
    world = _World()
    for number, sentence in enumerate(steps, 1):
        change = None
        if found := _ENTERED.fullmatch(sentence):
            world.scene = found[2]
            world.rooms |= dict.fromkeys(re.split(r",? and |, ", found[1]), world.scene)
        elif found := _EXITED.fullmatch(sentence):
            if world.rooms.pop(found[1], "") == world.object_room:
                world.exits[found[1]] = number
        elif found := _SEEN.fullmatch(sentence) or _MOVED.fullmatch(sentence):
            *mover, what, container = found.groups()
            if what == thing:
                world.object_room = world.rooms.get(mover[0], world.scene) if mover else world.scene
                change = container if world.all_in(world.object_room, chain) else None
        elif found := _TOLD.fullmatch(sentence):
            speaker, told, what, container = found.groups()
            change = container if what == thing and world.persuades(speaker, told, chain) else None
        elif not _ASIDE.fullmatch(sentence):
            raise StoryError(f"step {number}, {sentence[:80]!r}, is not one of Hi-ToM's kinds of sentence")
        yield change
