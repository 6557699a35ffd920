"""Escapes text for LaTeX."""

import re

from tsbatch.report.words import one_line

_COMMANDS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # or they are options of \\, or ligatures
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": "$<$", ">": "$>$", "\N{MINUS SIGN}": "$-$", "\N{EN DASH}": "--", "\N{NO-BREAK SPACE}": "~"},
    **{"Δ": r"$\Delta$", "†": r"$\dagger$", "±": r"$\pm$", "≤": r"$\le$", "≥": r"$\ge$", "·": r"$\cdot$"},
}
_IN_EVERY_TEX = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčŁłŃńŒœŘřŚśŠšŹ-ž…—\u2018\u2019“”]")


def _latex_character(character: str) -> str:
    if character in _COMMANDS or _IN_EVERY_TEX.match(character):
        return _COMMANDS.get(character, character)
    # pdfLaTeX stops at a character that it has no font for. XeLaTeX and LuaLaTeX define \Umathcode.
    return rf"\ifdefined\Umathcode {character}\else{{[U+{ord(character):04X}]}}\fi\allowbreak{{}}"


def latex_text(text: str) -> str:
    """Escape a text for LaTeX. A character that pdfLaTeX cannot set shows there as its code point."""
    return "{}".join("".join(map(_latex_character, part)) for part in re.split("(?<=-)(?=-)", one_line(text)))
