r"""Turns LaTeX or plain text into tokens, and drops the differences that are only typography.

A token is a string: a number, a run of letters, a command such as `\frac`, a sign, or a word of
prose, which starts with WORD. A letter with an accent and a derivative are one token each, as they act as
variables: `\vec@a` and `\d@y@x`.
"""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

from tsbatch.tasks.math import units

Tokens = list[str]

WORD = '"'
DEGREE = "\u00b0"
OPENING = frozenset(["(", "[", "{", r"\{", r"\langle", r"\lfloor", r"\lceil", r"\begin"])
CLOSING = frozenset([")", "]", "}", r"\}", r"\rangle", r"\rfloor", r"\rceil", r"\end"])
TRIGONOMETRY = frozenset(["sin", "cos", "tan", "cot", "sec", "csc"])
FUNCTIONS = TRIGONOMETRY.union(
    [f"arc{name}" for name in TRIGONOMETRY], ["sinh", "cosh", "tanh", "exp", "ln", "log"]
)


class Unreadable(Exception):
    """The text is no mathematics that we know, or has no value. It is then compared as text."""


_NAMED_SIGNS = (
    "πpi √sqrt ∞infty ±pm ∓mp ≤le ≥ge ≠ne ≈approx ∈in ∅emptyset ∩cap \u222acup ⟨langle ⟩rangle "
    "⌊lfloor ⌋rfloor ⌈lceil ⌉rceil \u03b1alpha βbeta θtheta λlambda φphi ωomega"
)
_UNICODE = str.maketrans(
    {
        **dict.fromkeys("\u2212\u2013\u2010\u2011", "-"),
        **dict.fromkeys("\u00d7\u00b7\u22c5", "*"),
        **dict.fromkeys("\u00f7\u2044", "/"),
        **dict.fromkeys("\u200b\ufeff", ""),
        "\u00ba": DEGREE,
        **{sign: f"\\{name} " for sign, name in re.findall(r"(\S)([a-z]+)", _NAMED_SIGNS)},
        "\u211d": r"\mathbb{R}",
        "\u221b": r"\sqrt[3]",
    }
)
_SUPERSCRIPT = re.compile("[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_SUBSCRIPT = re.compile("[\u2080-\u2089]+")
_VULGAR_FRACTION = re.compile("([\u00bc-\u00be\u2150-\u215e])")


def _as_noun(found: re.Match[str]) -> str:
    """Set the words of `7 (toy cars)` as text, so that they are read as a unit. `7 (xy)` is a product."""
    words = re.sub(r"\b[a-zA-Z]-|'s\b", "", found[2]).replace("-", " ").split()
    if units.unit_name(words) is None:
        if units.is_a_name(words):
            return found[1]
        if max(map(len, words), default=0) < 3:
            return found[0]
    return f"{found[1]} \\text{{{' '.join(words)}}}"


def _as_binomial(found: re.Match[str]) -> str:
    """Respell the combinations `C_5^2` and the arrangements `A_5^2`. `C_1^2` is a squared constant."""
    total, chosen = (number for number in found.groups() if number)
    if found[0][1] == "^" and found[0][0].isalpha():
        total, chosen = chosen, total
    is_constant = total.isdigit() and chosen.isdigit() and float(total) < max(3, float(chosen))
    orders = "" if "C" in found[0] else f"{{{chosen}}}!"
    return found[0] if is_constant else f"\\binom{{{total}}}{{{chosen}}}{orders}"


_REWRITES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\(?:\[\d+\w\w\])?", r" \\row "),
        (r"\\\s*$", ""),
        (r"(?<=\d)(?:\\[,; ]|~) ?\\Omega$", r"\\text{ ohm}"),
        (r"(?<=[\d}])(?:\\[,; ]|[~ ])*\\mu ?\\(?:text|mathrm)\{[~ ]?([a-zA-Z])\}$", r"\\text{ micro\1}"),
        (r"(?<=\d)(?:,\\! ?|\{,\} ?|\\,)(?=\d{3}(?!\d))", ""),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle|rm|bf)(?![a-zA-Z])", " "),
        (r"\\[,;:! ()\[\]]|\\(?:q?quad|thinspace|enspace)|\\hspace\{[^{}]*\}|~|(?<!\\)\$", " "),
        (r"\\(?:text)?color\{\w+\}|^\s*\*\*|\*\*\s*$", ""),
        (r"\^\s*(?:\{\s*\\circ\s*\}|\\circ)|\\(?:text)?degree", DEGREE),
        (
            r"^(?=.*(?:1\D*st|2\D*nd|3\D*rd|th))(\d+)\^?\{?(?:\\(?:text|mathrm)\{ ?)?(?:st|nd|rd|th)\}*"
            r"(?=$| [a-z]{4,}$| ?\\text\{ ?[a-z]{4,}\}$)",
            r"\1",
        ),
        (r"(?<![a-zA-Z\\])(sin|cos|tan|cot|ln|log|sqrt|pi)([nxyzr])(?![a-zA-Z])", r"\1 \2"),
        (r"(?<![\w\\])(?:np|numpy|math|sympy)\.log\(", "ln("),
        (r"(?<![\w\\])(?:np|numpy|math|sympy)\.(?=[a-z]{2})", ""),
        (r"(?<=[\sxyz])!=|\\not ?=", r"\\ne "),
        (r"(?<![a-zA-Z\\])log(10|2)\(", r"log_{\1}("),
        (r"\\lg(?![a-zA-Z])", r"\\log "),
        (r"\\([ij])math(?![a-zA-Z])", r"\1"),
        (r"\\mathrm\{([CAP])\}(?=[_^])", r"\1"),
        (
            r"^(\S*\d) +\(((?!.*\b(?:sin|cos|tan|log|abc|xyz)\b)(?=.*[a-zA-Z]{2})[a-zA-Z '-]+|[mgsL ])\)$",
            _as_noun,
        ),
        (
            r"(?<![a-zA-Z])[CAP](?:_\{?(\d+|n)\}?\^(?:\{(\d+|[kr])\}|(\d|[kr]))"
            r"|\^\{?(\d+)\}?_(?:\{(\d+|n)\}|(\d|n))|(?<=C)\((\d+), ?(\d+)\))",
            _as_binomial,
        ),
        (r"(?:\{\}|(?<![\w})]))[_^]\{?(\d+)\}?[CP]_(?:\{(\d+)\}|(\d+))|^(\d+)[CP](\d+)$", _as_binomial),
        (r"^(-?\d+\.) (\d+)$", r"\1\2"),
        (r"(?<=\d)\.(?= ?[/*])", ""),  # A program's float, as in 1./3.
        (r"\\overrightarrow", r"\\vec"),
        (r"\\(vec|hat|d?dot|tilde)(?: ?\{ ?\\?([a-zA-Z]+) ?\}| ([a-zA-Z])| ?\\([a-z]+))", r"\\\1@\2\3\4 "),
        (r"\\(?:mathrm|text|operatorname)\{ ?d\}|\\partial(?![a-zA-Z])", "d"),
        (
            r"\\[dt]?frac\{ ?d(?:\^\{?(\d)\}?)? ?\\?([a-zA-Z]+) ?\}\{ ?d ?\\?([a-zA-Z]+)(?:\^\{?\d\}?)? ?\}",
            r"\\d@\1\2@\3 ",
        ),
        (r"\\mathbb\s*(?:\{R\}|R)", r"\\reals "),
        (r"\\begin\{array\}\s*\{[lcr| ]*\}", r"\\begin{array}"),
        (r"\\(?:blacksquare|checkmark)", ""),
        (r"\\[lc]?dots[bc]?", "..."),
        (r"(?<!\.)[.,;]\s*$", ""),
    ]
]
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|math(?:rm|sf|tt)|[mhf]box|operatorname|emph)")
_STYLE = re.compile(r"\\(?:math(?:bf|it)|boldsymbol|bm|boxed|framebox|underline)")
_BRACKETED = re.compile(r"[(\[][^()\[\]]*[)\]]|\\\{.*?\\\}|\\langle.*?\\rangle")
_LINES = re.compile(r"\\begin\{(aligned|gathered|cases)\}(.*)\\end\{\1\}")
_GLUED_LETTERS = re.compile(r"(?<=\d)[a-zA-Z]{4,}")
_THOUSANDS = re.compile(r"(?<![\d.^_])(?<!\d,)[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+(?!/))(?!,?\d)")
_TOKEN = re.compile(
    # 2e-1 and 3e+2 are more often about Euler's number than powers of ten.
    r"(?![2-9]e[-+][12](?!\d))(?:[0-9]++\.?[0-9]*+|\.[0-9]++)[eE][-+]?[0-9]+(?![a-zA-Z0-9_])"
    r"|[0-9]*+\.[0-9]+|[0-9]+(?:\.(?=\\(?:overline|bar|dot)|\())?"
    r"|\\[a-zA-Z]+(?:@\w+)*|\\.|[^\W\d_]+|\.\.\.|\*\*|[<>]=|\+/-|\S"
)
_SYNONYMS = {
    spelling: token
    for token, spellings in {
        "*": r"\cdot \times \ast",
        "/": r"\div",
        "^": "**",
        "|": r"\vert \lvert \rvert \mid",
        "<": r"\lt",
        ">": r"\gt",
        "<=": r"\le \leq \leqslant",
        ">=": r"\ge \geq \geqslant",
        "%": r"\%",
        "$": r"\$ \textdollar",
        ":": r"\colon",
        "\u00a3": r"\pounds",
        "\u20ac": r"\euro",
        "?": WORD,
        r"\ne": r"\neq",
        r"\pm": "+/-",
        r"\frac": r"\dfrac \tfrac \cfrac",
        r"\binom": r"\dbinom \tbinom",
        r"\overline": r"\bar",
        r"\emptyset": r"\varnothing",
        r"\setminus": r"\backslash",
        **{f"\\{name}": f"\\var{name}" for name in ("epsilon", "phi", "rho", "theta")},
        r"\{": r"\lbrace",
        r"\}": r"\rbrace",
        r"\pi": "pi",
        r"\sqrt": "sqrt",
        r"\infty": "inf infinity Infinity oo",
        **{f"\\arc{name}": f"a{name}" for name in ("sin", "cos", "tan")},
        WORD + "or": r"or \lor \vee",
        WORD + "and": r"and \land \wedge",
        **{f"\\{name}": name for name in [*FUNCTIONS, "alpha", "beta", "gamma", "theta", "lambda", "omega"]},
    }.items()
    for spelling in spellings.split()
}
_SHORT_WORDS = units.SHORT_WORDS.union(["is", "no", "not", "the", "The", "all", "per", "min", "are", "for"])


def tokenize(text: str, join_thousands: bool = True) -> Tokens:
    if not text.isascii():
        text = _from_unicode(text)
    text = " ".join(text.split())
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if r"\vec@" in text:
        text = text.replace(r"\times", r"\cross")  # Unlike other products, this one does not commute.
    if lines := _LINES.fullmatch(text.strip()):
        text = lines[2].replace("&", "").replace(r"\row", ",").rstrip(" .")
    text = _GLUED_LETTERS.sub(lambda run: run[0] if _is_known(run[0]) else " ".join(run[0]), text)
    if join_thousands:
        text = _THOUSANDS.sub(lambda n: re.sub("[, ]", "", n[0]), _BRACKETED.sub(_space_commas, text))
    return _without_fonts(_TOKEN.findall(text))


def _is_known(letters: str) -> bool:
    """Say whether these letters are a word or unit that we know.

    Other letters that touch a number are its factors: 2rate is not 2 of something.
    """
    return letters in _SYNONYMS or letters in units.CANONICAL


def _from_unicode(text: str) -> str:
    text = _SUPERSCRIPT.sub(r"^{\g<0>}", text)
    text = _SUBSCRIPT.sub(r"_{\g<0>}", text)
    text = _VULGAR_FRACTION.sub(r" \1", text)
    # Twice: normalising would turn some signs into letters, and makes others.
    return unicodedata.normalize("NFKC", text.translate(_UNICODE)).translate(_UNICODE)


def _space_commas(bracketed: re.Match[str]) -> str:
    """Tell commas that separate from commas that group digits: (7,120) is a pair, and so is (1,200, 5)."""
    return bracketed[0] if ", " in bracketed[0] else bracketed[0].replace(",", ", ")


def _without_fonts(raw: Tokens) -> Tokens:
    """Drop font commands with their braces, and tell words from products of variables."""
    tokens: Tokens = []
    groups: list[tuple[bool, bool]] = []  # For each open brace: is it kept, and was it text outside?
    in_text, font = False, ""
    for token in raw:
        if token == "{":
            kept = not font or (tokens[-1:] in (["^"], ["_"]))
            groups.append((kept, in_text))
            in_text, font = in_text or font == "text", ""
            if kept:
                tokens.append("{")
        elif token == "}" and groups:
            kept, in_text = groups.pop()
            if kept:
                tokens.append("}")
        elif token[0] == "\\" and (_TEXT.fullmatch(token) or _STYLE.fullmatch(token)):
            font = "text" if _TEXT.fullmatch(token) else "style"
        else:
            font = ""
            token = _SYNONYMS.get(token, token)
            tokens.append(WORD + token if token.isalpha() and _is_word(token, in_text) else token)
    return tokens


def _is_word(letters: str, in_text: bool) -> bool:
    if in_text:
        return len(letters) > 1 or letters in units.LETTERS
    if len(letters) < 4:
        return letters in _SHORT_WORDS
    # Products are written in alphabetical order, as in abcd.
    return list(letters) != sorted(letters) and not set(letters).isdisjoint("aeiou")


def spelling(tokens: Tokens) -> str:
    """Return a string that is equal for texts that differ only in fonts, spacing and the letter case of
    words.
    """
    parts = (token[1:].lower() if token[0] == WORD and len(token) > 2 else token for token in tokens)
    text = re.sub(r"(?<=[\^_]) \{ (\w) \}", r" \1", " ".join(parts).replace(WORD, ""))
    return re.sub(r"(?<!\d) | (?![\d.])", "", text)


def split(tokens: Tokens, separators: Collection[str]) -> tuple[list[Tokens], Tokens]:
    """Return the stretches between separators that stand outside all brackets, and those separators."""
    parts: list[Tokens] = [[]]
    found = []
    depth = 0
    for token in tokens:
        if depth == 0 and token in separators:
            parts.append([])
            found.append(token)
        else:
            depth += (token in OPENING) - (token in CLOSING)
            parts[-1].append(token)
    return parts, found


def is_enclosed(tokens: Tokens) -> bool:
    """Say whether the first token is a bracket that the last one closes."""
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token in OPENING) - (token in CLOSING)
        if depth <= 0:
            return 0 < index == len(tokens) - 1
    return False
