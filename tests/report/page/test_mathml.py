"""Formulas become MathML, and all other text stays text."""

import json
import random
import re

import pytest

from tsbatch.report.page.mathml import formula, pieces


def formulas(text):
    found = list(pieces(text))
    assert "".join(piece for piece, _ in found) == text
    return [piece for piece, tree in found if tree]


def elements(tree):
    yield tree
    for child in tree[2:]:
        if isinstance(child, list):
            yield from elements(child)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (r"so $x^2$ and $ y $, \(z\)", ["$x^2$", "$ y $", r"\(z\)"]),
        ("$$\na+b\n$$\n\\[c\\]", ["$$\na+b\n$$", r"\[c\]"]),
        (r"it is \boxed{\frac{1}{2}}.", [r"\boxed{\frac{1}{2}}"]),
        (
            r"\begin{align*} a &= b \\[2pt] c &= d \end{align*}",
            [r"\begin{align*} a &= b \\[2pt] c &= d \end{align*}"],
        ),
        ("It costs $5 and then $10, or \\$3 and \\$4.", []),
        ("She got $3.40 for all the work, or (0.2*c + 0.25*b)$ = $3.40.", []),
        ("It costs $5 a day ($x$) and $2 x y \\text{ in all}$", ["$x$", "$2 x y \\text{ in all}$"]),
        ("```sh\necho $a$b\n``` and `$c$` but $d$", ["$d$"]),
        (r"$\frac{$ and $x^$ are broken", []),
    ],
)
def test_formulas_are_found_and_money_and_code_are_not(text, found):
    assert formulas(text) == found


def test_a_fraction():
    assert formula(r"\frac{\pi}{2}") == ["math", 0, ["mfrac", 0, ["mi", 0, "π"], ["mn", 0, "2"]]]


def test_aligned_lines_become_a_table_without_ampersands():
    tree = formula(r"\begin{aligned} a &= b \\ c &= d \end{aligned}", True)
    assert [element[0] for element in elements(tree)].count("mtr") == 2 and "&" not in json.dumps(tree)


@pytest.mark.parametrize(
    "source",
    [
        r"\href{javascript:alert(1)}{x}",
        r"\style{position:fixed}{x}",
        r"\color{url(x)} y",
        r"\hspace{99999em} x",
        r"\class{mark}{x}",
    ],
)
def test_no_attribute_carries_a_models_text(source):
    attributes = [element[1] for element in elements(formula(source) or ["math", 0])]
    assert not re.search("javascript|fixed|url|9999|mark", json.dumps(attributes))


@pytest.mark.parametrize(
    "source",
    [
        r"\newcommand{\a}{\a\a}\a",
        r"\def\a{\a\a}\a",
        "{" * 700 + "x" + "}" * 700,
        r"\sqrt{" * 100 + "x" + "}" * 100,
        "x+" * 5000,
    ],
)
def test_what_could_grow_without_bound_stays_as_written(source):
    assert formula(source) is None


@pytest.mark.parametrize("opener", ["\\[", "\\(", "$ a", "\\boxed{", "\\begin{align}", "`a\n", "\\boxed{{}"])
def test_a_megabyte_of_openers_is_passed_over(opener):
    assert formulas(opener * (1_000_000 // len(opener)) if opener != "$ a" else "$ a\n" * 250_000) == []


def test_random_latex_loses_no_text():
    structure = r"$ $$ \( \) \[ \] { } ^ _ & \\ \frac \sqrt \left( \right) \text{"
    words = rf"{structure} \begin{{cases}} \end{{cases}} x 1 < &#x110000;".split()
    rng = random.Random(0)
    assert sum(len(formulas(" ".join(rng.choices(words, k=12)))) for _ in range(3000)) > 100
