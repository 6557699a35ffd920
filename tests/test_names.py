import re

import pytest

from tsbatch.arms import in_order, label_of
from tsbatch.names import digest, digest_of_digests, digest_of_list, slug, trace_seed


def test_a_seed_is_fixed_for_ever():
    # The first 63 bits of sha256('[0, "m", "d", "q", "0.6", 5]'). Runs that grow rely on it.
    assert trace_seed(0, "m", "d", "q", "0.6", 5) == 0x7F2940377ED217A5 >> 1


def test_every_part_of_an_identity_changes_the_seed():
    identity = [0, "m", "d", "q", "0.6", 5]
    seeds = {trace_seed(*identity)}
    for part, other in enumerate([1, "n", "e", "r", "0.7", 6]):
        seeds.add(trace_seed(*identity[:part], other, *identity[part + 1 :]))
    assert len(seeds) == 7
    assert all(0 <= seed < 2**63 for seed in seeds)


def test_names_become_distinct_safe_path_components():
    names = [
        "a",
        "A",
        "a/b",
        "a-b",
        "../x",
        "..",
        ".",
        "-rf",
        "a b",
        "$(ls)",
        "%j",
        "模型",
        "模",
        "x" * 300,
        "x" * 299,
    ]
    slugs = [slug(name) for name in names]
    assert len(set(slugs)) == len(names)
    assert all(re.fullmatch(r"[a-z0-9_][a-z0-9._-]{0,60}", text) for text in slugs)
    assert slug("qwen3-0.6b") == "qwen3-0.6b"


@pytest.mark.parametrize(("value", "label"), [(1, "1.0"), ("1.00", "1.0"), (0.1 + 0.2, "0.3"), (-0.0, "0.0")])
def test_a_temperature_has_one_label(value, label):
    assert label_of(value) == label


def test_arms_sort_by_temperature_then_name():
    assert in_order(["warm", "1.2", "cool", "0.6", "0.0"]) == ["0.0", "0.6", "1.2", "cool", "warm"]


def test_a_list_has_the_same_digest_in_pieces():
    for count in (0, 1, 256, 600):
        items = [[str(number), ["\u00e9", {"b": 1, "a": None}]] for number in range(count)]
        assert digest_of_list(iter(items)) == digest(items)
    assert digest_of_digests(digest(1), digest(2)) == digest(digest(1), digest(2))
