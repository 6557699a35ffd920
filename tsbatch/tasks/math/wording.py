"""Reads from a question's wording what an answer leaves open, such as its order."""

import re
from dataclasses import dataclass
from functools import cached_property

from tsbatch.tasks.math import units
from tsbatch.tasks.math.tokens import spelling, tokenize

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")
_REQUEST = re.compile(
    r"\b(?:find|determine|compute|calculate|evaluate|solve|list|give|write|enter|express|state|arrange|rank"
    r"|sort|put|place|what|which|how|answers?|order(?= the)|^in \w+ order)\b.*",
    re.IGNORECASE | re.DOTALL,
)
_EXTREME = "(?:least|smallest|lowest|greatest|largest|highest)"
_ORDER = re.compile(
    rf"(?:creasing|scending|that|this) order|{_EXTREME} (?:to|and) (?:the )?{_EXTREME}|respectively"
    rf"|(?:and then|followed by) the|the (?:{_EXTREME}|smaller|larger|greater)(?: \w+)? first"
)
_ORDER_IN_CHINESE = re.compile(
    "分别[是为]多少|依次[是为写]|最[大小]值[和与及、]最[大小]值|求 ?[a-z] ?[和与、\uff0c,] ?[a-z] ?的值"
)
# These describe the things in the question, not the answer: "whose digits are in increasing order".
_DESCRIBED_ORDER = re.compile(
    r"\b(?:are|is|appears?|occurs?|lie|digits|terms)(?: \w+ed| written)? in (?:\w+ )?\w+ order"
    r"|order,? (?:form|are|is)\b|respectively,? (?:form|are|is)\b"
)
_SYMBOL = r"[a-zA-Z](?:_\w)?"
_UNKNOWN = r"(?:[a-zA-Z]|\\[a-z]{2,7})(?:_\w)?(?:'*\([^()]{1,9}\))?"
_UNKNOWNS = re.compile(
    r"(?i:find|determine|compute|calculate|solve for|what are)(?: the| all)?"
    r"(?: (?!roots|solutions)[a-z]{4,}){0,2}(?: of)? "
    rf"((?:{_UNKNOWN}, ?)*{_UNKNOWN}(?:,? and |, ?){_UNKNOWN})(?![\w^({{]| ?[-+*/=])"
)
_WORD = (
    r"(?!(?:of|for|in|on|at|to|by|with|between|that|which|whose|where|when|such|if|and|or|only"
    r"|list|enter|give|write|separate|express)\b)[\w'-]+"
)
_ROOTS = "(?:roots|solutions|zeros)"
_NOUN = rf"(?:the |its )?{_WORD}(?: {_WORD}){{0,2}}"
# This matches a request for different things: "Find the length and the width", but not "Find the roots
# of f and g", nor "Find the real and complex roots".
_THINGS = re.compile(
    rf"(?i:find|determine|compute|calculate|give|state|what (?:is|are)) (?=the |its )"
    rf"(?!the (?:\S+ )?{_ROOTS})"
    rf"((?:{_NOUN}, )*{_NOUN}(?:(?<!s) of {_NOUN}(?= and (?:the|its) ))?,? and )"
    rf"(?!(?:\S+ )?{_ROOTS}){_NOUN}"
)
_FORMULA = r"(?![a-z]{3,}\b)(?:\\[a-z]+ )?[^\s,]+"
# This matches a request for the values of formulas: "Find AB and BC".
_FORMULAS = re.compile(
    rf"(?i:find|determine|compute|calculate|evaluate|what are) (?:the values of )?"
    rf"((?:{_FORMULA}, )*{_FORMULA},? and ){_FORMULA}(?<![=<>])(?! ?[=<>])"
)
_SINGLE_REQUEST = re.compile(
    r"\b(?:(?:[Ff]ind|[Cc]ompute|[Cc]alculate|[Dd]etermine) (?!all|every)|[Ww]hat is\b"
    r"|[Hh]ow (?:many|much|long|far|old)\b)|_{3,}"
)
_SYSTEM = re.compile(r"[Ss]olve (?:the )?(?:following )?(?:system|simultaneous)(?! of inequalit)")
_TUPLE = re.compile(r"ordered (?:pair|triple|quad|\S*tuple)|coordinates|the point\b")
_ROUNDING = re.compile(r"nearest|\b[Rr]ound(?:ed)? |decimal places?|significant")
_FREE_CONSTANTS = re.compile(
    r"general solution|indefinite integral|anti-?derivative|\\int(?![_a-z\\])|\bintegrate\b"
    r"|(?:solve|solutions? (?:of|to)) .{0,40}(?:differential equation|\bODE\b|\w'+ ?[-+=])",
    re.IGNORECASE,
)
_NONZERO = re.compile(
    rf"(?<![-+*/^\w])(?<![-+*/^] )((?:{_SYMBOL}, ?)*{_SYMBOL}) ?(?:>|\\gt|\\neq?|\u2260) ?0(?![\d]|\.\d)"
    rf"|(?:positive|non-?zero) (?:real |constants? |numbers? |integers? )+({_SYMBOL})\b"
    rf"|\b((?:{_SYMBOL}(?:,? and |, ))*{_SYMBOL}) (?:be|is|are) (?:an? )?(?:positive|non-?zero)"
)


@dataclass(frozen=True)
class Wording:
    """This holds a question's text, and says what it asks for."""

    text: str

    @cached_property
    def _plain(self) -> str:
        return " ".join(re.sub(r"\$|\\[()]", "", self.text).split())

    @cached_property
    def _requests(self) -> list[str]:
        """These are the parts of the question that ask for something, as opposed to setting the scene."""
        return [found[0] for found in map(_REQUEST.search, _SENTENCE_END.split(self._plain)) if found]

    @cached_property
    def fixes_order(self) -> bool:
        """The question says in which order to list the answer's parts."""
        return bool(_ORDER_IN_CHINESE.search(self._plain)) or any(
            _ORDER.search(request if "answer" in request else _DESCRIBED_ORDER.sub("", request))
            for request in self._requests
        )

    @cached_property
    def unknowns(self) -> list[str]:
        """These are the names that the question asks for one by one, as in "Determine a, b and c"."""
        found = _UNKNOWNS.search(self._plain)
        return re.findall(_UNKNOWN, found[1].replace(" and ", ",")) if found else []

    @cached_property
    def _things_asked_for(self) -> int:
        """This counts the things asked for by name, as in "the mean and the variance", or one by one."""
        if re.search(r"possible|any order", self._plain):
            return 0
        if found := _THINGS.search(self._plain) or _FORMULAS.search(self._plain):
            return len(re.findall(", and |, | and ", found[1])) + 1
        return len(_SINGLE_REQUEST.findall(self._plain))

    def wants_tuple(self, parts: int) -> bool:
        """Say whether an answer of so many parts gives one value for each of several things."""
        if self.fixes_order and any("respectively" in request for request in self._requests):
            return True
        if self.unknowns:
            return len(self.unknowns) == parts
        if self._things_asked_for == parts or "the coordinates of the" in self._plain:
            return True
        return bool(_SYSTEM.search(self._plain)) and not re.search(
            r"\ball\b|possible|[<>]|\\[lg]e(?!ft)", self._plain
        )

    @property
    def mentions_tuple(self) -> bool:
        return bool(_TUPLE.search(self.text))

    @property
    def asks_for_all(self) -> bool:
        return bool(re.search(r"\b(?i:find|determine|list) all\b", self._plain))

    @cached_property
    def kinds_of_number(self) -> frozenset[str]:
        """These are the words such as `positive` and `integer` with which the question limits its numbers."""
        kinds = ("positive", "nonnegative", "natural", "rational", "integer")
        return frozenset(kind for kind in kinds if kind in self.text.lower().replace("-", ""))

    @property
    def asks_to_round(self) -> bool:
        return bool(_ROUNDING.search(self.text))

    @property
    def mentions_percent(self) -> bool:
        return "%" in self.text or "percent" in self.text.lower()

    @cached_property
    def has_free_constants(self) -> bool:
        """The answer has constants of integration, whose names are the writer's choice."""
        return bool(_FREE_CONSTANTS.search(self._plain))

    @cached_property
    def nonzero(self) -> set[str]:
        """These are the letters that the question says are not 0, so that one may divide by them."""
        return {
            name
            for found in _NONZERO.findall(self._plain)
            for name in re.findall(_SYMBOL, " ".join(found).replace("and", ""))
        }

    def asks_for(self, expression: str) -> bool:
        """Say whether the question asks for the value of an expression, given by its spelling."""
        request = "(?:find|compute|calculate|determine|evaluate|whatis|valueof)"
        return bool(
            re.search(rf"{request}{re.escape(expression)}(?![-+=^\d])", spelling(tokenize(self.text)))
        )

    def uses_variable(self, name: str) -> bool:
        """Say whether the question uses a letter as a variable. After a number and a space it is a unit."""
        alone = rf"(?<![a-zA-Z\\'\u2019/])(?<!\d ){name}(?![a-zA-Z])"
        as_factor = rf"[=+] ?\d*[a-zA-Z]?{name}[a-zA-Z]?\b"
        return bool(re.search(f"{alone}|{as_factor}", self._measures))

    def mentions_unit(self, unit: str) -> bool:
        words = {units.CANONICAL.get(word.lower()) for word in re.findall("[a-zA-Z]+", self.text)}
        return unit.lower() in words or bool(re.search(rf"\d {unit}\b", self._measures))

    @cached_property
    def _measures(self) -> str:
        r"""This is the text with `5\,\mathrm{m}` spelled as `5 m`."""
        return " ".join(re.sub(r"\\(?:text|mathrm)\b|\\[,; ]|[{}~]", " ", self._plain).split())
