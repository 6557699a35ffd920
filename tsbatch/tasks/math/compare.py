"""Decides whether an answer equals the gold answer. It runs in a worker, under its limits."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from tsbatch.tasks.math import units
from tsbatch.tasks.math.answers import (
    Answer,
    Choice,
    Clock,
    Numeral,
    Ordered,
    Quantity,
    Relation,
    Text,
    Unordered,
)
from tsbatch.tasks.math.evaluate import TooLarge, evaluate, inexact
from tsbatch.tasks.math.expressions import Tree, variables
from tsbatch.tasks.math.fingerprint import INFINITIES
from tsbatch.tasks.math.identity import identical
from tsbatch.tasks.math.phrases import without_filler, yes_or_no
from tsbatch.tasks.math.plain import COMPARED_AS_TEXT, digest, plain_value, printed_numbers
from tsbatch.tasks.math.reading import read
from tsbatch.tasks.math.tokens import Tokens, Unreadable, spelling, split, tokenize
from tsbatch.tasks.math.wording import Wording
from tsbatch.verdicts import Verdict

_LIST_OR_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:,[1-9]\d\d)+")
_UNIT_LETTER = f"(?:kg|cm|km|[{''.join(sorted(units.LETTERS))}])"
_BARE_UNIT = re.compile(
    rf"""
    (?P<space> \\[,;: ] | ~ | ) [ ]*
    (?P<unit> (?P<first>{_UNIT_LETTER}) (?: [ ]? \\cdot [ ]? {_UNIT_LETTER} )? (?: / {_UNIT_LETTER} )? )
    (?: \^ \{{? [23] \}}? )? $
    """,
    re.VERBOSE,
)
_DERIVATIVE = re.compile(r"\\(?:d?dot|d)@")
_ONE_FUNCTION_TWICE = re.compile(r"([a-zA-Z])\((?P<gold>[a-z])\) \1\((?P<own>[a-z])\)")
_CONSTANT = re.compile(r"[cCkKAB](?:_\w)?")


def assess(question: str, tolerance: float, sides: Sequence[str]) -> tuple[Verdict, str | None, str]:
    """Compare a gold answer and an answer, the two `sides`. Return the verdict, the key and some detail."""
    wording = _read_question(question)
    gold, text = (_with_unit_as_text(side, wording) for side in sides)
    tokens, own_spelling, answer = _read(text, wording.kinds_of_number)
    if not tokens:
        return Verdict.NO_ANSWER, None, ""
    _, gold_spelling, expected = _read(gold, wording.kinds_of_number)
    expected, alike = expected or Text(gold_spelling), own_spelling == gold_spelling
    same = _Comparison(wording, tolerance, printed_numbers(gold)).same
    try:
        if answer is None:
            raise TooLarge
        correct = alike or any(same(expected, other) for other in _renamings(answer, expected, wording))
        # 120,240 is a number, unless the other side is a list.
        if isinstance(expected, Unordered) and _LIST_OR_NUMBER.fullmatch(text):
            correct = same(expected, read(tokenize(text, join_thousands=False)))
        elif isinstance(answer, Unordered) and _LIST_OR_NUMBER.fullmatch(gold):
            correct = same(read(tokenize(gold, join_thousands=False)), answer)
        elif wording.asks_for_all and all(map(_LIST_OR_NUMBER.fullmatch, (gold, text))):
            correct = same(*(read(tokenize(side, join_thousands=False)) for side in (gold, text)))
        if reply := yes_or_no(tokens):
            answer = Text(reply)
            correct = correct or same(expected, answer)
        if not correct and isinstance(expected, Unordered) and (chain := _in_a_chain(tokens)):
            correct = len(chain) == len(expected.items) and all(map(same, expected.items, chain))
        if not correct and r"\approx" in tokens[:-1] and wording.asks_to_round:
            correct = same(expected, read(split(tokens, [r"\approx"])[0][-1]))
    except TooLarge:
        if alike:
            return Verdict.CORRECT, digest(gold_spelling), ""
        return Verdict.TIMEOUT, None, "too large to compute"
    key = answer.key
    parts = answer.items if isinstance(answer, Unordered) else [answer]
    detail = COMPARED_AS_TEXT if any(isinstance(part, Text) for part in parts) else ""
    return Verdict.CORRECT if correct else Verdict.WRONG, key if len(key) <= 64 else digest(key), detail


def _in_a_chain(tokens: Tokens) -> list[Answer]:
    """Return the numbers of a chain such as `1 < 3/2 < 2`, or none unless the tokens are one that holds."""
    parts, signs = split(tokens, ["<", ">"])
    numbers = [read(part) for part in parts if len(set(signs)) == 1]
    if not numbers or not all(isinstance(each, Quantity) and not variables(each.tree) for each in numbers):
        return []
    values = [inexact(evaluate(_value(each), 0)).real for each in numbers if "inf" not in each.key]
    return numbers if values == sorted(values, reverse=signs[0] == ">") else []


def _with_unit_as_text(text: str, wording: Wording) -> str:
    r"""Set the unit of `16\pi\,m^2` as text, unless the question uses the letter as a variable."""
    found = _BARE_UNIT.search(text)
    if not found or any(map(wording.uses_variable, re.split(r"/| ?\\cdot ?", found["unit"]))):
        return text
    value = text[: found.start()].rpartition("=")[2]
    is_number = re.search(r"(?:\d|\\pi|\})\s*$", value) and not re.search(r"(?<![\\a-z])[a-zA-Z]", value)
    if not is_number or (not found["space"] and not wording.mentions_unit(found["first"])):
        return text
    return f"{text[: found.start()]} \\text{{{found['unit']}}}{text[found.end('unit') :]}"


def _renamings(answer: Answer, gold: Answer, wording: Wording) -> Iterator[Answer]:
    """Yield the answer, and then the answer with the gold's names for its constants of integration."""
    yield answer
    if not wording.has_free_constants:
        return

    def constants(side: Answer) -> list[str]:
        names = filter(_CONSTANT.fullmatch, variables(_value(side)))
        return sorted(name for name in names if not wording.uses_variable(name))

    own, wanted = constants(answer), constants(gold)
    if 0 < len(own) == len(wanted) <= 4:
        for names in itertools.permutations(wanted):
            tree = _substituted(_value(answer), dict(zip(own, names, strict=True)))
            yield (
                replace(answer, right=tree)
                if isinstance(answer, Relation)
                else Quantity(tree, name=answer.name)
            )


def _value(answer: Answer) -> Tree:
    """Return the formula that a quantity or the right of an equation gives, and 0 for any other answer."""
    if isinstance(answer, Relation):
        return answer.right
    return answer.tree if isinstance(answer, Quantity) else Fraction(0)


_read_question = functools.lru_cache(maxsize=64)(Wording)


@functools.lru_cache(maxsize=512)
def _read(text: str, kinds_of_number: frozenset[str]) -> tuple[Tokens, str, Answer | None]:
    """Return a text's tokens, its spelling, and its answer unless that is too large to compute."""
    tokens = without_filler(tokenize(text), kinds_of_number)
    try:
        return tokens, spelling(tokens), read(tokens)
    except TooLarge:
        return tokens, spelling(tokens), None


@dataclass(frozen=True)
class _Comparison:
    """A comparison decides whether two answers to one question are the same."""

    wording: Wording
    """Decides what an answer leaves open: whether order matters, and whether 0.5 is a percentage."""
    tolerance: float
    """The share of a gold number by which the answer may differ from it."""
    printed: Mapping[Fraction, Fraction]
    """The same share for each of the gold's numbers that was printed with many digits."""

    def same(self, gold: Answer, answer: Answer) -> bool:
        if isinstance(gold, Relation) or isinstance(answer, Relation):
            return self._same_relation(gold, answer)
        answer = _with_variable_of(gold, answer)
        if not _names_fit(gold.name, answer.name):
            return False
        match gold, answer:
            case Quantity(), Quantity():
                return self._same_quantity(gold, answer)
            case Choice(), Choice():
                return self.same(gold.letter, answer.letter) and self.same(gold.value, answer.value)
            case Choice(), _:
                return self.same(gold.letter, answer) or self.same(gold.value, answer)
            case _, Choice():
                return self.same(gold, answer.letter) or self.same(gold, answer.value)
            case Numeral(digits), Quantity(Fraction() as number, ""):
                # The question named the base.
                return number == plain_value(digits)
            case Clock(hour, minute, half), Clock():
                written_alike = (hour, minute) == (answer.hour, answer.minute)
                return gold.key == answer.key or (written_alike and units.compatible(half, answer.half))
            case Clock(hour, minute, ""), Quantity(tree, ""):
                return tree == ("div", hour, minute)  # The gold was a ratio.
            case Quantity(tree, ""), Clock(hour, minute, "") if minute:
                return identical(tree, Fraction(hour, minute))
            case Ordered(), Ordered():
                return self._same_ordered(gold, answer)
            case Ordered(items, "()", ""), Unordered(others, "list") if not gold.name:
                is_tuple = self.wording.mentions_tuple or self._is_tuple(items)
                return is_tuple and self._in_order(items, others)
            case Unordered(items, "list"), (Ordered(others, "()", "") | Unordered(others, "list")) if (
                self._is_tuple(items)
            ):
                return self._same_tuple(items, others)
            case Unordered(items, "list"), Ordered(others) if all(item.name for item in others):
                return self._in_order(items, others)
            case Unordered(items, kind), Unordered(others):
                if answer.kind == "union" != kind or (kind == "union" and answer.kind == "set"):
                    return False
                if kind == "list" and self.wording.fixes_order:
                    return self._in_order(items, others)
                return self._in_any_order(items, others)
        return type(gold) is type(answer) and gold.key == answer.key

    def _same_quantity(self, gold: Quantity, answer: Quantity) -> bool:
        if {gold.unit, answer.unit} == {"%", ""} and "inf" not in gold.key + answer.key:
            percentage, bare = (gold, answer) if gold.unit else (answer, gold)
            if identical(("div", percentage.tree, Fraction(100)), bare.tree):
                return True
            is_share = re.fullmatch(r"\d+/\d+", bare.key) and Fraction(bare.key) < 1
            if is_share and bare is gold and not self.wording.mentions_percent:
                return False
        return units.compatible(gold.unit, answer.unit) and (
            identical(gold.tree, answer.tree) or self._is_close(gold.tree, answer.tree)
        )

    def _is_close(self, gold: Tree, answer: Tree) -> bool:
        tolerance = max(self.tolerance, self.printed.get(_digits_of(gold), 0))
        if not tolerance or variables(gold) | variables(answer) or {gold, answer} & INFINITIES.keys():
            return False
        error, wanted = (evaluate(tree, 0) for tree in (("add", answer, ("neg", gold)), gold))
        return abs(inexact(error)) <= float(tolerance) * abs(inexact(wanted))

    def _is_tuple(self, parts: Sequence[Answer]) -> bool:
        """Say whether the gold's parts are the values of several unknowns, rather than several solutions."""
        return all(isinstance(part, Quantity) for part in parts) and self.wording.wants_tuple(len(parts))

    def _same_tuple(self, gold: Sequence[Answer], answers: Sequence[Answer]) -> bool:
        """Compare the values of unknowns by place, or by name if the answer uses the question's names."""
        given = sorted(answer.name for answer in answers)
        names = self.wording.unknowns or (given if set(given) <= set("xyz") else [])
        if given == sorted(names):
            answers = sorted(answers, key=lambda answer: names.index(answer.name))
        return self._in_order(gold, answers)

    def _same_ordered(self, gold: Ordered, answer: Ordered) -> bool:
        if gold.brackets != answer.brackets or not units.compatible(gold.layout, answer.layout):
            return False
        if all(item.name for item in gold.items + answer.items):
            return self._in_any_order(gold.items, answer.items)
        return self._in_order(gold.items, answer.items)

    def _in_order(self, gold: Sequence[Answer], answers: Sequence[Answer]) -> bool:
        return len(gold) == len(answers) and all(map(self.same, gold, answers))

    def _in_any_order(self, gold: Sequence[Answer], answers: Sequence[Answer]) -> bool:
        left = list(answers)
        for item in gold if len(gold) == len(answers) else ():
            index = next((index for index, other in enumerate(left) if self.same(item, other)), None)
            if index is None:
                return False
            del left[index]
        return len(gold) == len(answers)

    def _same_relation(self, gold: Answer, answer: Answer) -> bool:
        match gold, answer:
            case Relation(), Relation():
                return self._equivalent(gold, answer)
            case Relation(str() as name, "=", right), Quantity(tree) if _names_fit(name, answer.name):
                return identical(right, tree)
            case Relation(), Quantity(tree) if answer.name:
                return self._equivalent(gold, Relation(answer.name, "=", tree))
            case Quantity(tree), Relation(left, "=", right):
                if isinstance(left, str) and _names_fit(gold.name, left):
                    return identical(tree, right)
                if gold.name:
                    return self._equivalent(Relation(gold.name, "=", tree), answer)
                return self._asks_for(answer) and self.same(gold, Quantity(right))
        return False

    def _asks_for(self, equation: Relation) -> bool:
        """Say whether `x + 2y = 7` reports the value that was wanted, and is not merely an equation."""
        left = equation.left_spelling
        if variables(equation.right):
            return False
        return self.wording.asks_for(left) or bool(re.fullmatch(r"[a-z](?:\+[a-z])+", left))

    def _equivalent(self, first: Relation, second: Relation) -> bool:
        """Say whether one is a multiple of the other, by a number and by letters that are not 0."""
        nonzero = self.wording.nonzero | _divisors(first) if first.sign == second.sign == "=" else set()
        ratio = ("div", first.difference, second.difference)
        try:
            if not nonzero:
                return first.key == second.key and _is_constant(ratio)
            # Doubling a letter must leave the ratio alone, or, if the letter is not 0, scale it.
            for name in variables(ratio):
                change = ("div", _substituted(ratio, {name: ("mul", Fraction(2), name)}), ratio)
                if not (_is_constant(change) if name in nonzero else identical(change, Fraction(1))):
                    return False
        except Unreadable:
            return False
        return True


def _digits_of(tree: Tree) -> Fraction:
    """Return a number without its sign and its power of ten, or 0 for any other formula."""
    match tree:
        case ("neg", number) | ("mul", number, ("pow", 10, _) | ("div", 1, ("pow", 10, _))):
            return _digits_of(number)
    return tree if isinstance(tree, Fraction) else Fraction(0)


def _with_variable_of(gold: Answer, answer: Answer) -> Answer:
    """Write the function `f(t) = t^2` with the variable of the gold's `f(x)`."""
    names = _ONE_FUNCTION_TWICE.fullmatch(f"{gold.name} {answer.name}")
    if not (names and isinstance(answer, Quantity)) or names["gold"] in variables(answer.tree):
        return answer
    return replace(answer, tree=_substituted(answer.tree, {names["own"]: names["gold"]}), name=gold.name)


def _names_fit(first: str, second: str) -> bool:
    if first in ("", second) or not second:
        return True
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith((f"{shorter}_", f"{shorter}(")) or (shorter == "y" and longer.endswith("(x)"))


def _divisors(gold: Relation) -> set[str]:
    r"""Return the constants that a gold equation shows not to be 0.

    It divides by them, or they multiply its highest derivative, as the m of `m\ddot x + kx = 0` does.
    """
    derivatives = sorted(filter(_DERIVATIVE.match, variables(gold.difference)), key=_order)
    found, trees = set(), [gold.difference]
    while trees:
        match trees.pop():
            case ("div", top, (str() as name) | ("pow", str() as name, Fraction())):
                found.add(name)
                trees.append(top)
            case ("mul", *factors) if derivatives and derivatives[-1] in factors:
                found.update(factor for factor in factors if isinstance(factor, str))
            case (_, *operands):
                trees += operands
    changing = {letter for name in derivatives for letter in re.findall(r"@\d?(\w+)", name)}
    return found - {*"xyzt", *derivatives, *changing}


def _order(derivative: str) -> int:
    return 2 if re.match(r"\\ddot|\\d@\d", derivative) else 1


def _is_constant(tree: Tree) -> bool:
    """Say whether a formula has the same value in fresh variables."""
    return identical(tree, _substituted(tree, {name: f"{name}'" for name in variables(tree)}))


def _substituted(tree: Tree, values: Mapping[str, Tree]) -> Tree:
    if isinstance(tree, tuple):
        return (tree[0], *(_substituted(operand, values) for operand in tree[1:]))
    return values.get(tree, tree) if isinstance(tree, str) else tree
