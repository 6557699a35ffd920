"""Random answers against exact oracles, in this process."""

import math
import random
from fractions import Fraction

from tests.tasks.math import labelled
from tsbatch.tasks.math.compare import assess
from tsbatch.tasks.math.plain import plain_value, rational_key
from tsbatch.verdicts import Verdict


def assessed(gold, answer):
    return assess("", 0, (gold, answer))


def agree(gold, answer, equal):
    verdict, key, detail = assessed(gold, answer)
    assert verdict == (Verdict.CORRECT if equal else Verdict.WRONG), (gold, answer)
    assert (key == assessed(answer, gold)[1]) == equal, (gold, answer)
    assert not detail, answer


def fraction(value):
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def arithmetic(rng, depth):
    """LaTeX and its value."""
    if not depth:
        number = rng.randrange(1, 200)
        return rng.choice([(str(number), Fraction(number)), (f"{number / 100:.2f}", Fraction(number, 100))])
    (a, x), (b, y) = arithmetic(rng, depth - 1), arithmetic(rng, rng.randrange(depth))
    return rng.choice(
        [
            (f"{a} + {b}", x + y),
            (rf"{a} - \left({b}\right)", x - y),
            (rf"({a}) \cdot ({b})", x * y),
            (f"-({a})^{{3}}", -(x**3)),
            (rf"\left|{a}\right|", abs(x)),
            (rf"\lfloor {a} \rfloor", Fraction(math.floor(x))),
            *([(rf"\dfrac{{{a}}}{{{b}}}", x / y)] if y else []),
        ]
    )


def test_arithmetic_is_exact():
    rng = random.Random(1)
    for _ in range(400):
        text, value = arithmetic(rng, 3)
        agree(fraction(value), text, True)
        agree(fraction(value + Fraction(1, 10**12)), text, False)
        assert assessed(fraction(value + Fraction(1, 10**90)), text)[0] == Verdict.WRONG


def test_the_fast_path_and_the_parser_give_one_key():
    rng = random.Random(2)
    for _ in range(500):
        a, b = (rng.randrange(1, 10 ** rng.randrange(1, 40)) for _ in range(2))
        text = rng.choice(["", "-"]) + rng.choice([f"{a}", f"{a}.{b}", f"{a}/{b}", rf"\frac{{{a}}}{{{b}}}"])
        assert rational_key(plain_value(text)) == assessed("0", text)[1], text


def test_a_rational_in_disguise_keeps_its_key():
    rng = random.Random(3)
    for _ in range(200):
        value = Fraction(rng.getrandbits(rng.randrange(1, 200)), 1 + rng.getrandbits(rng.randrange(1, 200)))
        assert assessed("0", rf"\sqrt2\sqrt8 \cdot {fraction(value / 4)}")[1] == rational_key(value), value


def test_repeating_decimals_match_long_division():
    for bottom in range(3, 120):
        digits, seen, remainder = "", {}, 1
        while remainder not in seen:
            seen[remainder] = len(digits)
            digit, remainder = divmod(10 * remainder, bottom)
            digits += str(digit)
        start = seen[remainder]
        agree(f"1/{bottom}", rf"0.{digits[:start]}\overline{{{digits[start:]}}}", True)
        agree(f"1/{bottom}", f"0.{digits}", remainder == 0)


def test_radicals_and_complex_numbers_multiply_as_in_their_field():
    rng = random.Random(4)
    for _ in range(80):
        a, b, c, d = (rng.randrange(1, 30) for _ in range(4))
        square = rng.choice([2, 3, 5, 6, 7, -1, -3])
        root = "i" if square == -1 else rf"\sqrt{{{square}}}"
        product = f"{a * c + b * d * square} + {a * d + b * c}{root}"
        agree(product, f"({a} + {b}{root})({c} + {d}{root})", True)
        agree(f"{a} + {b}{root}", rf"\frac{{{product}}}{{{c} + {d}{root}}}", True)
        agree(product, f"({a} + {b}{root})({c} - {d}{root})", False)


def test_polynomials_match_their_expansion():
    def written(coefficients):
        return " + ".join(f"{c}x^{{{power}}}" for power, c in enumerate(coefficients))

    rng = random.Random(5)
    for _ in range(150):
        roots = [rng.randrange(-9, 10) for _ in range(rng.randrange(1, 7))]
        coefficients = [1]
        for root in roots:
            coefficients = [a - root * b for a, b in zip([0, *coefficients], [*coefficients, 0], strict=True)]
        factored = "".join(f"(x {-root:+})" for root in roots)
        agree(written(coefficients), factored, True)
        agree(f"y = {written(coefficients)}", f"3y - 3{factored} = 0", True)
        coefficients[rng.randrange(len(coefficients))] += 1
        agree(written(coefficients), factored, False)
        agree(f"y = {written(coefficients)}", f"3y - 3{factored} = 0", False)


def test_unions_match_the_points_they_hold():
    def union():
        parts, halves = [], set()
        for _ in range(rng.randrange(2, 4)):
            low, high = sorted(rng.sample(range(4), 2))
            left, right = rng.choice("(["), rng.choice(")]")
            parts.append(f"{left}{low}, {high}{right}")
            halves.update(range(2 * low + (left == "("), 2 * high + (right == "]")))
        return r" \cup ".join(parts), halves

    rng = random.Random(6)
    equal = 0
    for _ in range(600):
        (first, first_points), (second, second_points) = union(), union()
        agree(first, second, first_points == second_points)
        equal += first_points == second_points
    assert equal > 20


def test_a_changed_digit_is_never_correct():
    rng = random.Random(7)
    for gold in sorted({gold for gold, _, _ in labelled.pairs()} - {"9^{9^{9^9}}"}):
        places = [index for index, letter in enumerate(gold) if letter.isdigit()]
        for place in rng.sample(places, min(2, len(places))):
            changed = gold[:place] + str(int(gold[place]) % 9 + 1) + gold[place + 1 :]
            assert assessed(gold, changed)[0] != Verdict.CORRECT, (gold, changed)


def test_scrambled_latex_never_raises():
    rng = random.Random(8)
    answers = [answer for _, _, answer in labelled.pairs() if "000" not in answer]
    for _ in range(3000):
        first, second = rng.sample(answers, 2)
        text = first[: rng.randrange(len(first) + 1)] + second[rng.randrange(len(second)) :]
        assert assessed("987654321", text)[0] != Verdict.CORRECT, text
        assert assessed(text, text)[0] in (Verdict.CORRECT, Verdict.NO_ANSWER), text
