"""Finds the LaTeX in a text, and turns it into MathML that can only be mathematics.

A formula becomes a JSON tree, `[tag, attributes, child, ...]`, of allowed tags and attributes. The page
builds elements from it and parses no markup. What cannot be converted stays as it was written.
"""

import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

LONGEST_FORMULA = 1500
DEEPEST = 40
MOST_ELEMENTS = 2000

Tree = list[Any]

# No body may hold its own opener, and none gives characters back, so a search takes linear time.
_SPANS = re.compile(
    r"""
      ```(?:[^`]++|`(?!``))*+(?:```)? | `[^`\n]*+` | \\[\\$]
    | \$\$(?P<dollars>(?:[^$\\\n]++|\\.|\n(?!\n))++)\$\$
    | \\\[(?P<brackets>(?:[^\\]++|\\[^\[\]])++)\\\]
    | (?P<environment>\\begin\{(?P<name>align|equation|gather)\*?\}
        (?:[^\\]++|\\(?!(?:begin|end)\{(?:align|equation|gather)\*?\}).)++\\end\{(?P=name)\*?\})
    | \\\((?P<parentheses>(?:[^\\]++|\\[^()])++)\\\)
    | \$(?!\d[^$\\\n{]*?[ ][a-z]++[ ][a-z]{2})  # an amount that words follow is money
        (?P<tight>(?!\s)(?:[^$\\\n]++|\\[^\n])++)(?<!\s)\$(?!\d)
    | \$[ ](?P<spaced>(?:[^$\\\n]++|\\[^\n])++)(?<=[ ])\$(?!\d)
    | (?P<boxed>\\boxed\{(?:[^{}]++|\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\})*+\})
    """,
    re.VERBOSE | re.DOTALL,
)
_DISPLAYED = ("dollars", "brackets", "environment")
_MACROS = re.compile(r"\\(?:[egx]?def|let|(?:re)?new[a-z]+|providecommand|Declare[A-Za-z]+)(?![A-Za-z])")
_ENTITY = re.compile(r"&#x([0-9A-Fa-f]{1,6});")
_TAGS = re.compile(
    "m(ath|row|i|n|o|text|space|frac|sqrt|root|style|padded|phantom|enclose|sub|sup|subsup|under|over"
    "|underover|table|tr|td)"
)
_FLAG, _LENGTH = "true|false", r"-?\d(\.\d{1,4})?(em|ex|pt|px)?"
_ATTRIBUTES = {
    name: re.compile(pattern)
    for pattern, names in {
        _FLAG: "stretchy fence accent accentunder displaystyle movablelimits largeop",
        _LENGTH: "width linethickness lspace rspace minsize maxsize",
        "[a-z -]{1,40}": "display form mathvariant notation columnalign",
    }.items()
    for name in names.split()
}


def pieces(text: str) -> Iterator[tuple[str, Tree | None]]:
    """Split a text into consecutive pieces, each with its tree if it is a formula. Code is left alone."""
    position = 0
    for match in _SPANS.finditer(text):
        if match.lastgroup and (tree := formula(match[match.lastgroup], match.lastgroup in _DISPLAYED)):
            yield text[position : match.start()], None
            yield match[0], tree
            position = match.end()
    yield text[position:], None


def formula(source: str, displayed: bool = False) -> Tree | None:
    """Convert LaTeX to a tree.

    It is None if the source is too long or too deep, is not LaTeX, or defines a macro, which could grow
    without end.
    """
    if len(source) > LONGEST_FORMULA or _MACROS.search(source):
        return None
    return _converted(source.strip(), displayed)


@lru_cache(maxsize=4096)
def _converted(source: str, displayed: bool) -> Tree | None:
    try:
        source = re.sub(r"(\\(?:begin|end)\{)(?:aligned|align|gather\*?)\}", r"\1align*}", source)
        source = re.sub(r"\\(?:begin|end)\{equation\*?\}", "", source)
        root = convert_to_element(source, display="block" if displayed else "inline")
        return _tree(root, 0) if sum(1 for _ in root.iter()) <= MOST_ELEMENTS else None
    except Exception:  # the converter has an exception of its own for each way in which LaTeX can be wrong
        return None


def _tree(element: Element, depth: int) -> Tree:
    if depth > DEEPEST or not _TAGS.fullmatch(element.tag):
        raise ValueError(f"<{element.tag}> is not allowed here")
    attributes = {
        name: value
        for name, value in element.attrib.items()
        if name in _ATTRIBUTES and _ATTRIBUTES[name].fullmatch(value) and value != "inline"
    }
    children: list[Any] = [_tree(child, depth + 1) for child in element]
    if element.tag == "mrow" and len(children) == 1 and not attributes:
        return children[0]
    if element.text:
        children.insert(
            0, _ENTITY.sub(lambda match: chr(min(int(match[1], 16), sys.maxunicode)), element.text)
        )
    return [element.tag, attributes or 0, *children]
