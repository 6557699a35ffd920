"""Reads the structure of an answer, loosest binding first: lists, relations, unions, brackets."""

import itertools
import re
from dataclasses import replace

from tsbatch.tasks.math import regions
from tsbatch.tasks.math.answers import Answer, Choice, Ordered, Quantity, Relation, Text, Unordered
from tsbatch.tasks.math.expressions import Tree, is_variable, parse, variables
from tsbatch.tasks.math.identity import identical
from tsbatch.tasks.math.quantities import read_value
from tsbatch.tasks.math.tokens import CLOSING, OPENING, WORD, Tokens, Unreadable, is_enclosed, spelling, split

MAX_NESTING = 40
AND, OR = WORD + "and", WORD + "or"
_SEPARATORS = frozenset([",", ";", AND, OR])
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", r"\ne": r"\ne"}
_RELATIONS = frozenset([*_MIRRORED, "=", r"\approx", r"\in"])
_LEAD_IN = frozenset(
    WORD + word for word in ["the", "final", "answer", "is", "approximately", "about", "option"]
)
_MATRIX = re.compile(r"(?:[pbB]|small)?matrix|array")
_SYMBOL = r"(?:[a-zA-Z]|\\[a-zA-Z]+(?:@\w+)*)(?:_(?:\w|\{[^{}]*\}))?"
# This matches what an answer may be said to be: x, f(x), AB, \angle{ABC} or a+b.
_NAME = re.compile(
    rf"{_SYMBOL}(?:\^\{{-1\}}|'+)?(?:\([^()]*\))?|[A-Z]{{2,}}|m?\\(?:angle|overline|vec|widehat)\{{?\w+\}}?"
    r"|[a-w](?:\+[a-w])+"
)
_MEASURE = (
    r"(?:\|?(?:[A-Z]{2}|\\vec@\w+|\\overline\{[A-Z]{2}\})\|?|\[[A-Z]{3,}\]|[A-Z](?=:|$)"
    r"|[A-Za-z]_(?:\w|\{[^{}]*\}))"
)
# This matches the longer names of quantities, which are never formulas to compute.
_LABEL = re.compile(
    rf"""
    {_MEASURE} (?: [:/*] {_MEASURE} )*                          # |AB|, [ABC] or V_1:V_2
    | \\frac \{{ {_MEASURE} \}} \{{ {_MEASURE} \}}              # \frac{{AD}}{{AB}}
    | (?: \\mathbb \{{? [EP] \}}? | \\Pr | [EP]
        | \\? (?:[Vv]ar|[Cc]ov|det|dim|gcd|lcm|max|min|rank|tr|[Aa]rea) )
      (?: \( .* \) | \[ .* \] | \\\{{ .* \\\}} | [A-Z] )        # \mathbb{{E}}[X], \Pr(six) or \det A
    | \\ (?:lim|int|sum|prod) [_^] .*
    | \\\| [^|]+ \\\|                                           # the norm \|v\|
    """,
    re.VERBOSE,
)
_ONE_CHOICE = re.compile(r"(?:\(?[A-K]\)|[A-K]\.)(?![,;+*/^])(?!.*\([A-K]\)).+")
_HEDGES = frozenset(WORD + word for word in ["or", "and", "not", "wrong", "incorrect"])
_COORDINATES = ["xyzw", "abcdefgh", "pqrst", "mn", "uv", "ABCDEFGH"]


def read(tokens: Tokens) -> Answer:
    """Return the answer that these tokens spell, with its key known to exist. May raise TooLarge."""
    depths = itertools.accumulate((token in OPENING) - (token in CLOSING) for token in tokens)
    try:
        if max(depths, default=0) > MAX_NESTING:
            raise Unreadable
        answer = _whole(tokens)
        _ = answer.key
    except (Unreadable, RecursionError):
        return Text(spelling(tokens))
    return answer


def _whole(tokens: Tokens) -> Answer:
    start = 0
    while start < len(tokens) - 1 and (
        tokens[start].lower() in _LEAD_IN or tokens[start] in (":", "=", r"\approx")
    ):
        start += 1
    tokens = tokens[start:]
    if _HEDGES.isdisjoint(tokens) and _ONE_CHOICE.fullmatch(spelling(tokens)) and tokens.count(".") < 2:
        length = 3 if tokens[0] == "(" else 2
        return Choice(read_value(tokens[:length]), read(tokens[length:]))
    return _listing(tokens)


def _listing(tokens: Tokens, kind: str = "list") -> Answer:
    parts, separators = split(tokens, _SEPARATORS)
    items = [_statement(variant) for part in parts if part for variant in _both_signs(part)]
    if not items:
        raise Unreadable
    if kind == "set" or set(separators) == {OR}:  # "1/2 or 0.5" is one answer.
        named = {item.key for item in items if item.name}
        items = list(
            {(item.name, item.key): item for item in items if item.name or item.key not in named}.values()
        )
    if len(items) == 1:
        return items[0]
    names = [item.name for item in items]
    of_one_variable = len(set(names)) == 1 and (names[0] or OR in separators)
    if of_one_variable and any(_is_range(part) for part in parts):
        return replace(_joined(items, separators), name=names[0])
    stems = {name.partition("_")[0] for name in names}
    if all(names) and len(stems) == len(names) and OR not in separators:
        return _point(items)
    if all(names) and 1 < len(stems) < len(names):  # x = 1, y = 2 or x = 3, y = 4
        items = [_point(items[start : start + len(stems)]) for start in range(0, len(items), len(stems))]
    return Unordered(tuple(items), kind)


def _point(coordinates: list[Answer]) -> Ordered:
    """Read named values as a point: `y = 2, x = 1` is (1, 2). Names with no usual order stay as written."""
    names = {coordinate.name for coordinate in coordinates}
    if len(names) < len(coordinates):
        raise Unreadable
    for order in _COORDINATES:
        if names <= set(order):
            coordinates.sort(key=lambda coordinate: order.index(coordinate.name))
    return Ordered(tuple(coordinates))


def _joined(ranges: list[Answer], separators: Tokens) -> Answer:
    """Join several conditions into one answer.

    A comma means "and" in `x > 1, x < 3` and "or" in `x < 1, x > 3`.
    """
    if OR in separators and AND in separators:
        raise Unreadable
    if OR not in separators:
        overlap = regions.intersection(ranges)
        if AND in separators or overlap != regions.EMPTY:
            return overlap
    return regions.union(ranges)


def _is_range(tokens: Tokens) -> bool:
    return bool(split(tokens, [*_MIRRORED, r"\in"])[1]) or r"\infty" in tokens[1:-1]


def _both_signs(tokens: Tokens) -> list[Tokens]:
    """Spell out every choice for the plus-minus signs.

    They are independent, unless a minus-plus ties them.
    """
    places = [index for index, token in enumerate(tokens) if token in (r"\pm", r"\mp")]
    if not places or r"\{" in tokens:
        return [tokens]
    if len(places) > 4:
        raise Unreadable
    choices = list(itertools.product("+-", repeat=len(places)))
    if r"\mp" in tokens:
        choices = [tuple(signs[tokens[place] == r"\mp"] for place in places) for signs in ("+-", "-+")]
    chosen = [dict(zip(places, choice, strict=True)) for choice in choices]
    return [[signs.get(index, token) for index, token in enumerate(tokens)] for signs in chosen]


def _statement(tokens: Tokens) -> Answer:
    sides, signs = split(tokens, _RELATIONS)
    if not signs:
        return _set_expression(tokens)
    if not all(sides):
        raise Unreadable
    name = _name(sides[0])
    if signs[-1] == r"\approx" and (len(signs) > 1 or name in (None, "e")):
        return _statement(tokens[: -len(sides[-1]) - 1])  # The exact value is the answer.
    if signs == [r"\in"] and name is not None:
        return replace(_set_expression(sides[1]), name=name)
    if set(signs) <= {"=", r"\approx"}:
        return _equation(name, sides)
    return _inequality([_compared(side) for side in sides], signs)


def _compared(side: Tokens) -> Tree:
    """Read one side of an inequality. In `1 < f(x) < 3` or `|AB| > 2`, the name is the variable."""
    text = spelling(side)
    return text if re.fullmatch(r"[fgh]\([a-z]\)|\|[A-Z]{2}\|", text) else parse(side)


def _name(tokens: Tokens) -> str | None:
    """Return the left of `x = 5`, `f(x) = x^2` or `Area = 7`.

    It is empty for words, and None for a formula.
    """
    is_words = all(token[0] == WORD or token.isupper() or token == r"\triangle" for token in tokens)
    if is_words and tokens[0][0] == WORD and len(tokens[0]) > 2:
        return ""
    text = spelling(tokens)
    if is_enclosed(tokens) and re.fullmatch(rf"\({_SYMBOL}(?:,{_SYMBOL})+\)", text):
        return text
    if _LABEL.fullmatch(text) and not split(tokens, ["+", "-"])[1]:
        return text.replace("|", "") if "@" not in text else text  # |AB| is the length AB.
    starts_well = is_variable(tokens[0].lstrip(WORD)[:1]) or is_variable(tokens[0]) or "(" not in text
    has_arithmetic = re.search(r"^[^fgPp]\(.*[-+]|^\\(?:frac|sqrt|pi|sin|cos|tan|ln|log)", text)
    return text if _NAME.fullmatch(text) and starts_well and not has_arithmetic else None


def _equation(name: str | None, sides: list[Tokens]) -> Answer:
    values = [_set_expression(side) for side in sides[name is not None :]]
    last = values[-1]
    if all(value.key == last.key for value in values):
        if name in ("x", "y", "z") and isinstance(last, Quantity) and variables(last.tree):
            return Relation(name, "=", last.tree, name)
        if isinstance(last, Ordered) and name and name[0] == "(" and name.count(",") == len(last.items) - 1:
            named = zip(last.items, name[1:-1].split(","), strict=True)  # (x, y) = (3, 1)
            last = replace(last, items=tuple(replace(item, name=own) for item, own in named))
        return replace(last, name=name or "")
    if name is None and len(sides) == 2 and isinstance(values[0], Quantity) and isinstance(last, Quantity):
        left, right = values[0].tree, last.tree
        if not variables(left) and isinstance(right, str) and variables(right):
            return replace(values[0], name=right)
        if variables(left) | variables(right):
            return Relation(left, "=", right, spelling(sides[0]))
    match values:
        # m + n = 3 + 4 = 7, or 1/4 = 25%.
        case [Quantity(first, ""), Quantity(second, "%")] if identical(
            ("mul", first, parse(["100"])), second
        ):
            return replace(values[0], name=name or "")
        case [Quantity(first), Quantity(second), *_] if variables(first) and not variables(second):
            if len(values) > 2 and all(value.key == last.key for value in values[1:]):
                return replace(last, name=name or "")
    raise Unreadable


def _inequality(sides: list[Tree], signs: list[str]) -> Answer:
    if not set(signs) <= set(_MIRRORED):
        raise Unreadable
    if signs[0] in (">", ">="):
        sides, signs = sides[::-1], [_MIRRORED[sign] for sign in reversed(signs)]
    unknown = [index for index, side in enumerate(sides) if variables(side)]
    if len(sides) == 3 and isinstance(sides[1], str) and 1 in unknown and set(signs) <= {"<", "<="}:
        brackets = "(["[signs[0] == "<="] + ")]"[signs[1] == "<="]
        interval = Ordered((Quantity(sides[0]), Quantity(sides[2])), brackets)
        return replace(regions.union([interval]) if unknown == [1] else interval, name=sides[1])
    if len(sides) != 2 or not unknown:
        raise Unreadable
    name = sides[unknown[0]]
    if len(unknown) == 2 or not isinstance(name, str):
        return Relation(sides[0], signs[0], sides[1])
    bound = Quantity(sides[1 - unknown[0]])
    closed = signs[0] == "<="
    if signs[0] == r"\ne":
        return replace(regions.complement(bound), name=name)
    if unknown == [0]:
        return Ordered((regions.LOWEST, bound), "(]" if closed else "()", name=name)
    return Ordered((bound, regions.HIGHEST), "[)" if closed else "()", name=name)


def _set_expression(tokens: Tokens) -> Answer:
    if r"\{" in tokens:
        tokens = [
            r"\setminus" if pair == ("-", r"\{") else pair[0] for pair in itertools.pairwise([*tokens, ""])
        ]
    parts, operations = split(
        tokens, [r"\cup", r"\cap", r"\setminus", "U"] if "," in tokens else [r"\cup", r"\setminus"]
    )
    if not operations:
        return _bracketed(tokens)
    items = [_statement(part) for part in parts]
    if set(operations) <= {r"\cup", "U"}:
        try:
            return regions.union(items)
        except Unreadable:
            return Unordered(tuple(items), "union")
    if len(set(operations)) > 1:
        raise Unreadable
    if operations[0] == r"\cap":
        return regions.intersection(items)
    return regions.intersection([items[0], *map(regions.complement, items[1:])])


def _bracketed(tokens: Tokens) -> Answer:
    if not tokens:
        raise Unreadable
    (factor, *_), begins = split(tokens, [r"\begin"])
    if begins:
        return _matrix(tokens[len(factor) :], factor)
    if not is_enclosed(tokens):
        return read_value(tokens)
    opening, inside, closing = tokens[0], tokens[1:-1], tokens[-1]
    if (opening, closing) == (r"\{", r"\}"):
        return _set(inside)
    if inside[:1] == [r"\begin"] and opening in "([":
        return _matrix(inside, [])
    parts, commas = split(inside, [",", ";"])
    if (opening, closing) == ("{", "}") and (commas or is_enclosed(inside)):
        return _listing(inside, "set")
    if not commas:
        return read_value(tokens)
    items = tuple(map(_statement, parts))
    brackets = {r"\langle\rangle": "()"}.get(opening + closing, opening + closing)
    if brackets == "[]" and all(isinstance(item, Ordered) for item in items):
        rows = [replace(item, brackets="()") for item in items if isinstance(item, Ordered)]
        return Ordered(tuple(rows), "<>" if parts[0][0] == "[" else "()")
    if brackets not in ("()", "[]", "(]", "[)") or (len(items) > 2 and brackets in ("(]", "[)")):
        raise Unreadable
    return Ordered(items, brackets if len(items) == 2 else "()")


def _set(inside: Tokens) -> Answer:
    if not inside:
        return regions.EMPTY
    (variable, *conditions), _ = split(inside, ["|", ":"])
    if (
        len(conditions) == 1
        and variable[1:] in ([], [r"\in", r"\reals"])
        and variable
        and is_variable(variable[0])
    ):
        members = _listing(conditions[0])
        if members.name != variable[0]:
            raise Unreadable
        return replace(members, name="")
    members = _listing(inside, "set")
    # {5} is 5, but a set that holds one set or interval is not that set or interval.
    holds_a_set = inside[0] in (r"\{", r"\emptyset") and not split(inside, [","])[1]
    holds_an_interval = isinstance(members, Ordered) and members.brackets != "()"
    return Unordered((members,), "set") if holds_a_set or holds_an_interval else members


def _matrix(tokens: Tokens, factor: Tokens) -> Answer:
    kind = spelling(tokens[2:3])
    if not _MATRIX.fullmatch(kind) or tokens[-4:] != [r"\end", *tokens[1:4]]:
        raise Unreadable
    lines = [line for line in split(tokens[4:-4], [r"\row"])[0] if line]
    cells = [split(line, ["&"])[0] for line in lines]
    if factor:
        # A factor such as `-` or `2*` needs a 1 to be a whole expression.
        scale = ["(", *factor, "1", ")"] if factor[-1] in ("-", "*") else ["(", *factor, ")"]
        if len(split(factor[1:], ["+", "-"])[0]) > 1:
            raise Unreadable
        cells = [[[*scale, "(", *cell, ")"] for cell in row] for row in cells]
    rows = [tuple(map(_statement, row)) for row in cells]
    if len(set(map(len, rows))) != 1:
        raise Unreadable
    if len(rows) == 1:
        return Ordered(rows[0], layout="row") if rows[0][1:] else rows[0][0]
    if len(rows[0]) == 1:
        return Ordered(tuple(row[0] for row in rows), layout="column")
    return Ordered(tuple(map(Ordered, rows)), "<>")
