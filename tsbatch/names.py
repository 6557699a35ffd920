"""Makes digests, seeds and file names. Runs on disk depend on them, so they never change."""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

_encode = json.JSONEncoder(sort_keys=True).encode


def digest(*values: Any) -> str:
    """Return 16 hex digits that stand for JSON values."""
    return hashlib.sha256(_encode(values).encode()).hexdigest()[:16]


def digest_of_digests(first: str, second: str) -> str:
    """Return `digest(first, second)` in a third of the time, for texts that JSON spells as they stand."""
    return hashlib.sha256(f'["{first}", "{second}"]'.encode()).hexdigest()[:16]


def digest_of_list(items: Iterable[Any]) -> str:
    """Return `digest(list(items))`, without holding them all."""
    found, items, separator = hashlib.sha256(b"[["), iter(items), ""
    while some := list(islice(items, 256)):
        found.update((separator + _encode(some)[1:-1]).encode())
        separator = ", "
    found.update(b"]]")
    return found.hexdigest()[:16]


def trace_seed(run_seed: int, model: str, dataset: str, question_id: str, arm: str, sample: int) -> int:
    """Derive a seed from a trace's identity alone. It has 63 bits, which is what vLLM takes."""
    return int(digest(run_seed, model, dataset, question_id, arm, sample), 16) >> 1


@lru_cache(maxsize=4096)
def slug(name: str) -> str:
    """Return a user's name as one safe path component. Different names differ even where case is ignored."""
    safe = re.sub(r"[^a-z0-9._-]+", "-", name.lower()).strip("-.")[-48:].lstrip("-.")
    return safe if safe == name else f"{safe}-{digest(name)[:6]}".lstrip("-")
