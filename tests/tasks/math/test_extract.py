import random

import pytest

from tsbatch.errors import InputError
from tsbatch.tasks import TaskSettings
from tsbatch.tasks.boxes import boxes_in
from tsbatch.tasks.math import MathTask
from tsbatch.tasks.math.extract import gold_answer, last_number
from tsbatch.thinking import without_thinking


def last_box(text):
    return boxes_in(text)[-1].content if boxes_in(text) else None


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"$\boxed{\frac{1}{2}}$", r"\frac{1}{2}"),
        (r"\boxed {  7 }", "7"),
        (r"\fbox{7}", "7"),
        (r"$\boxed 17$.", "17"),
        (r"$\boxed 17 + x$", None),
        (r"\boxed{1} then \boxed{2}", "2"),
        (r"\boxed{\boxed{2} + 3}", r"\boxed{2} + 3"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{1 \\}", r"1 \\"),
        (r"\boxed{5} inside \boxed{} as asked", "5"),
        (r"\boxed{5} or \boxed{\frac{6}{", "5"),
        (r"\boxed{\frac{1}{2 oops. Again: \boxed{9} and \boxed{ }", "9"),
        (r"\boxed{37", None),
        (r"\boxed 37", None),
        (r"\boxedup{3}", None),
        ("}} 12 {{", None),
    ],
)
def test_last_box(text, answer):
    assert last_box(text) == answer


def test_last_box_agrees_with_trying_every_box():
    def is_filled(content):
        return content.replace(r"\}", "").strip("{} ")

    def every_box(pieces):
        closed = []
        for start, piece in enumerate(pieces):
            depth = 0
            for end in range(start, len(pieces)) if piece == r"\boxed{" else ():
                depth += pieces[end] in ("{", r"\boxed{")
                depth -= pieces[end] == "}"
                if depth == 0:
                    closed.append((end, "".join(pieces[start + 1 : end]).strip()))
                    break
        return next((content for _, content in sorted(closed, reverse=True) if is_filled(content)), None)

    rng = random.Random(0)
    for _ in range(5000):
        pieces = rng.choices([r"\boxed{", "{", "}", "}", r"\{", r"\}", "1", " "], k=rng.randrange(14))
        assert last_box("".join(pieces)) == every_box(pieces), pieces


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("3 + 4 = 7.", "7"),
        ("It is -12.50, I think.\nBye", "-12.50"),
        ("10-3", "3"),
        ("She owes -$1,200.", "-1,200"),
        ("1,2,3", "3"),
        ("p = .5", ".5"),
        ("So 3/4 of it", "3/4"),
        ("1 1/2 cups", "1 1/2"),
        (r"$-\frac{3}{4}$", r"-\frac{3}{4}"),
        (r"15 cm^2, or $15\text{ cm}^{2}$", "15"),
        ("2^{10} ways", "2^{10}"),
        ("1.5e-3", "1.5e-3"),
        ("no idea", None),
    ],
)
def test_last_number(text, answer):
    assert last_number(text) == answer


@pytest.mark.parametrize(
    "piece",
    [
        r"\boxed{",
        r"\boxed{}",
        r"\boxed ",
        "{",
        "1",
        "1,111",
        r"\frac{1",
        "<think>",
        "<answer>",
        "\nQuestion:",
        r"\boxed{1} What? ",
        "\nQuestion 1: \\boxed{1} x",
        "a <think> b",
        "answer is 1",
    ],
)
def test_a_repeated_piece_does_not_stall_extraction(piece):
    # Quadratic work on this much text would outlast the suite's time limit.
    text = piece * (300_000 // len(piece))
    assert MathTask().extract(text + r". So \boxed{7}") == "7"
    assert last_number(text + " 7") == "7"
    assert without_thinking(text + "</think>7").endswith("7")


def test_a_regex_gives_its_last_match():
    task = MathTask(TaskSettings(extract=r"Answer:(.*)"))
    assert task.extract("Answer: 1\nAnswer: 2 \nDone") == "2"
    assert task.extract("Answer: ") is None
    assert task.extract("nothing") is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [("last_number", "Did you mean 'last-number'"), ("(a)(b)", "has 2 groups"), ("(a", "not a valid regex")],
)
def test_a_bad_way_to_extract_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        MathTask(TaskSettings(extract=setting))


@pytest.mark.parametrize(
    ("gold", "answer"),
    [
        ("48 + 24 = <<48+24=72>>72\n#### 72", "72"),
        ("#### Step 1\nSo $\\boxed{3}$.", "3"),
        (" 5 ", "5"),
        ("['70']", "70"),
        (r"""["\\frac{1}{2}"]""", r"\frac{1}{2}"),
        (r"['\frac{1}{2}']", r"\frac{1}{2}"),
        ("[1, 2]", "[1, 2]"),
    ],
)
def test_gold_answer(gold, answer):
    assert gold_answer(gold) == answer
