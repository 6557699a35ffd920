"""Parses tokens into expression trees. It computes nothing, and runs nothing that it reads."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tsbatch.tasks.math.tokens import DEGREE, FUNCTIONS, TRIGONOMETRY, WORD, Tokens, Unreadable, spelling

Tree = Fraction | str | tuple[Any, ...]
"""A number, the name of a variable or constant, or an operation followed by its operands."""

PI, INFINITY = r"\pi", r"\infty"
CONSTANTS = frozenset([PI, "e", "i"])
_GREEK = frozenset(
    "\\" + name
    for name in """alpha beta gamma delta epsilon varepsilon zeta eta theta kappa lambda mu nu xi rho sigma
    tau phi chi psi omega ell hbar Delta Omega""".split()  # noqa: SIM905
)
_BRACKETS = {
    "(": (")", None),
    "[": ("]", None),
    "{": ("}", None),
    "|": ("|", "abs"),
    r"\lfloor": (r"\rfloor", "floor"),
    r"\lceil": (r"\rceil", "ceil"),
}
_STARTS_FACTOR = _GREEK.union(_BRACKETS, [PI, r"\frac", r"\sqrt", r"\binom"])
_REPEATING = re.compile(r"\\(?:overline|dot)\{?(\d+)\}?(?:(\d*)\\dot\{?(\d)\}?)?|\((\d+)\)$")
_TRAILING_OFF = re.compile(r"(\d*?)(?:(\d)\2{2,}|(\d{2,}?)\3+)")
_MIXED = re.compile(r"\\frac (?:\{ (\d+) \} ?|(\d) ?)(?:\{ (\d+) \}|(\d)(?![\d.]))|(\d+) / (\d+)(?![\d.])")


def parse(tokens: Tokens) -> Tree:
    parser = _Parser(tokens)
    tree = parser.sum()
    if parser.peek():
        raise Unreadable
    return tree


def is_number(token: str) -> bool:
    return token.isascii() and token.lstrip(".")[:1].isdigit()


def is_variable(token: str) -> bool:
    return token in _GREEK or "@" in token[1:] or (len(token) == 1 and token.isalpha())


def variables(tree: Tree) -> frozenset[str]:
    if isinstance(tree, tuple):
        return frozenset().union(*map(variables, tree[1:]))
    return frozenset([tree] if isinstance(tree, str) and tree not in CONSTANTS and tree != INFINITY else [])


def _integer(digits: str) -> int:
    return int(Decimal(digits))  # int() refuses over 4,300 digits.


def _repeating(decimal: str, period: str) -> Fraction:
    places = len(decimal.partition(".")[2])
    return Fraction(Decimal(decimal)) + Fraction(_integer(period), 10**places * (10 ** len(period) - 1))


class _Parser:
    """This parser works by recursive descent.

    The tokens still to be read are a stack, with the next on top.
    """

    def __init__(self, tokens: Tokens) -> None:
        self._stack: Tokens = []
        for token in reversed(tokens):
            is_letters = token.isalpha() or (token[0] == WORD and len(token) == 2)
            self._stack.extend(reversed(token.lstrip(WORD)) if is_letters else [token])
        self._bars = 0
        self._in_angle = False

    def peek(self) -> str:
        return self._stack[-1] if self._stack else ""

    def _take(self, *wanted: str) -> str:
        return self._stack.pop() if self.peek() in wanted else ""

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise Unreadable

    def sum(self) -> Tree:
        terms = [self._product()]
        while sign := self._take("+", "-"):
            terms.append(self._product() if sign == "+" else ("neg", self._product()))
        return terms[0] if len(terms) == 1 else ("add", *terms)

    def _product(self) -> Tree:
        factors = [self._signed()]
        while True:
            if self._take("*"):
                factors.append(self._signed())
            elif self._take("/"):
                factors[-1] = ("div", factors[-1], self._signed())
            elif self._factor_follows() or self.peek()[1:] in FUNCTIONS or self._number_follows(factors[-1]):
                factors.append(self._power())
            else:
                return factors[0] if len(factors) == 1 else ("mul", *factors)

    def _factor_follows(self) -> bool:
        token = self.peek()
        return not self._bars if token == "|" else token in _STARTS_FACTOR or is_variable(token)

    def _number_follows(self, factor: Tree) -> bool:
        """Say whether the next number is a factor too. 5! 7!, (n+1)2 and n2^n are products; 5 7 is not."""
        if not is_number(self.peek()) or isinstance(factor, Fraction):
            return False
        is_a_base = self._stack[-2:-1] == ["^"] and not (
            factor[0] == "neg" and isinstance(factor[1], Fraction)
        )
        return is_a_base or factor[0] in ("factorial", "pow", "add")

    def _signed(self) -> Tree:
        if self._take("-"):
            return ("neg", self._signed())
        self._take("+")
        return self._power()

    def _power(self) -> Tree:
        tree = self._atom()
        if self._take("!"):
            tree = ("double_factorial" if self._take("!") else "factorial", tree)
        if self._take("^"):
            tree = _raised(tree, self._exponent())
        if self._in_angle and self._take(DEGREE):
            tree = ("mul", tree, PI, Fraction(1, 180))
        return tree

    def _exponent(self) -> Tree:
        if self._take("-"):
            return ("neg", self._exponent())
        tree = self._atom(mixed=False)
        return _raised(tree, self._exponent()) if self._take("^") else tree

    def _atom(self, mixed: bool = True) -> Tree:
        token = self._stack.pop() if self._stack else ""
        if is_number(token):
            return self._number(token, mixed)
        if token in _BRACKETS:
            return self._bracketed(token)
        if token in (r"\frac", r"\binom"):
            return ("div" if token == r"\frac" else "binomial", self._argument(), self._argument())
        if token == r"\sqrt":
            index = self._bracketed("[") if self._take("[") else Fraction(2)
            return ("root", self._atom(mixed=False), index)
        if token[1:] in FUNCTIONS:
            return self._function(token[1:])
        if token in (PI, INFINITY):
            return token
        # f(x+y) is not f times (x+y).
        if not is_variable(token) or (token in "fg" and self.peek() == "("):
            raise Unreadable
        return f"{token}_{self._subscript()}" if self._take("_") else token

    def _bracketed(self, opening: str) -> Tree:
        closing, operation = _BRACKETS[opening]
        bars, self._bars = self._bars, int(opening == "|")
        tree = self.sum()
        if infix := self._take(r"\over", r"\choose"):
            tree = ("div" if infix == r"\over" else "binomial", tree, self.sum())
        self._bars = bars
        self._expect(closing)
        return (operation, tree) if operation else tree

    def _argument(self) -> Tree:
        r"""Read what TeX takes as one argument: a group, or one character, as in \frac12."""
        token = self.peek()
        if token.isdigit() and token.isascii():
            self._stack[-1:] = [token[1:]] if token[1:] else []
            return Fraction(token[0])
        return self._atom(mixed=False)

    def _subscript(self) -> str:
        braced = self._take("{")
        tokens: Tokens = []
        while self._stack and (self.peek() != "}" if braced else not tokens):
            tokens.append(self._stack.pop())
        if braced:
            self._expect("}")
        return spelling(tokens)

    def _number(self, token: str, mixed: bool) -> Tree:
        mantissa, _, exponent = token.lower().partition("e")
        value = Fraction(Decimal(mantissa))
        if exponent:
            return ("mul", value, ("pow", Fraction(10), Fraction(Decimal(exponent))))
        if "." in token:
            return self._decimal(token) or value
        if mixed and (fraction := _MIXED.match(" ".join(self._stack[:-8:-1]))):
            top, bottom = (_integer(digits) for digits in fraction.groups() if digits)
            if top >= bottom:
                raise Unreadable  # Neither clearly a sum nor clearly a product.
            del self._stack[-len(fraction[0].split()) :]
            return value + Fraction(top, bottom)
        return value

    def _decimal(self, token: str) -> Fraction | None:
        r"""Read the value of a repeating decimal: 0.1\overline{6}, 0.1\dot6, 0.1(6) or 0.1666..."""
        if self._take("..."):
            whole, _, places = token.partition(".")
            if not (digits := _TRAILING_OFF.fullmatch(places[:60])) or len(places) > 60:
                raise Unreadable
            return _repeating(f"{whole or 0}.{digits[1]}", digits[2] or digits[3])
        if period := _REPEATING.match("".join(reversed(self._stack))):
            left = len(period[0])
            while left > 0:
                left -= len(self._stack.pop())
            return _repeating(token, "".join(filter(None, period.groups())))
        return None

    def _function(self, name: str) -> Tree:
        base: Tree = Fraction(10)
        if name == "log" and self._take("_"):
            # \log_28 is the logarithm of 8, but \log_10 8 has base 10.
            base = Fraction(10) if self._take("10") else self._argument()
        power = self._exponent() if self._take("^") else None
        if power == ("neg", 1):
            if name not in TRIGONOMETRY:
                raise Unreadable
            name, power = f"arc{name}", None
        outer, self._in_angle = self._in_angle, name in TRIGONOMETRY
        if opening := self._take("(", "{"):
            argument = self._bracketed(opening)
        else:
            factors = [self._signed()]
            while self._factor_follows() and self.peek() != "(":
                factors.append(self._power())
            argument = factors[0] if len(factors) == 1 else ("mul", *factors)
        self._in_angle = outer
        tree = ("div", ("ln", argument), ("ln", base)) if name == "log" else (name, argument)
        return tree if power is None else _raised(tree, power)


def _raised(base: Tree, exponent: Tree) -> Tree:
    """Build a power.

    A fractional power is a root, so that an odd root of a negative number is real in both spellings.
    """
    match exponent:
        case ("neg", positive):
            return ("div", Fraction(1), _raised(base, positive))
        case ("div", Fraction() as top, Fraction() as bottom) if bottom:
            return _raised(base, top / bottom)
        case ("div", ("neg", top), bottom):
            return _raised(base, ("neg", ("div", top, bottom)))
        case Fraction() if exponent.denominator > 1:
            return ("pow", ("root", base, Fraction(exponent.denominator)), Fraction(exponent.numerator))
    return ("pow", base, exponent)
