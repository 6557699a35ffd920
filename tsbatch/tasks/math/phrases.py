"""Drop the words around an answer that do not change it, such as "for all real x" after a function."""

import re
from collections.abc import Collection

from tsbatch.tasks.math.tokens import Tokens, is_enclosed

# The patterns run on tokens with a space after each. A word begins with a quote.
_KINDS = r'(?:"(?i:real|positive|natural|rational|nonnegative|integers?|numbers?) )'
_FUNCTION = re.compile(r"[a-zA-Z] \( (?P<variable>[a-z]) \) (?:=|\\equiv) ")
_FOR_ALL = (
    rf'(?:, )?(?:"for "(?:all|every|each|any)|\\forall) {_KINDS}*"?VARIABLE '
    r"(?:\\in (?:\\reals |\\mathbb (?:\{ )?[A-Z] (?:\} )?)(?:[\^_] (?:\+|\{ (?:\+|> 0) \}) )?|>=? [01] )?"
    r'(?=$|, |"or |"and )'
)
_ALL_SUCH_THAT = re.compile(
    rf'"?(?i:all) (?P<kinds>{_KINDS}+)(?:"?[a-z] (?:"with|"such "that|"satisfying|"where) )?'
    r"(?=.*(?:[<>]|\\ne ))"
)
_ZERO_LEFT_OVER = re.compile(r'(\d+ (?:"\w+ )+?)(?:, |"and |"with )*0 (?:"(?!or |not )\w+ )+')
_YES_OR_NO = re.compile(
    r'(?:"?(yes|no) [,.:;!-] |"?(no) "such )(?!.*"(?:yes|no(?= [,.]|$)|or|but|unless|maybe|if)\b)', re.I
)
_PAIRS_IN_A_ROW = re.compile(r"(?:\( [^()]* , [^()]* \) ){2,}")


def without_filler(tokens: Tokens, asked_for: Collection[str]) -> Tokens:
    """Return the tokens that make up the answer. `asked_for` has the kinds of number that the question names.

    "All integers n > 3" is `n > 3` only if the question is about integers.
    """
    if tokens[:1] == ["{"] and is_enclosed(tokens) and "=" in tokens and "," not in tokens:
        tokens = tokens[1:-1]
    text = given = "".join(f"{token} " for token in tokens)
    if (function := _FUNCTION.match(text)) and "mod" not in text:
        text = re.sub(_FOR_ALL.replace("VARIABLE", function["variable"]), "", text).replace(r"\equiv ", "= ")
    elif lead := _ALL_SUCH_THAT.match(text):
        kinds = {word.strip('"').lower().removesuffix("s") for word in lead["kinds"].split()}
        if kinds <= {"real", "number", *asked_for}:
            text = text[lead.end() :]
    elif whole := _ZERO_LEFT_OVER.fullmatch(text):  # 4 boxes, 0 left over
        text = whole[1] if '"or ' not in whole[1] else text
    elif _PAIRS_IN_A_ROW.fullmatch(text):
        text = text.replace(") (", ") , (")
    return tokens if text == given else text.split()


def yes_or_no(tokens: Tokens) -> str | None:
    """Return the `yes` or `no` with which a sentence begins, unless the rest may take it back."""
    found = _YES_OR_NO.match(" ".join(tokens))
    return (found[1] or found[2]).lower() if found else None
