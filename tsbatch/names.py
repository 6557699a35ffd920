"""Digests, seeds and file names, each a fixed function of its input. Runs on disk depend on all three."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Any


def digest(*values: Any) -> str:
    """16 hex digits that stand for JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def trace_seed(run_seed: int, model: str, dataset: str, question_id: str, arm: str, sample: int) -> int:
    """63 bits, which is what vLLM takes, from a trace's identity alone."""
    return int(digest(run_seed, model, dataset, question_id, arm, sample), 16) >> 1


@lru_cache(maxsize=4096)
def slug(name: str) -> str:
    """A user's name as one safe path component. Different names differ even where case is ignored."""
    safe = re.sub(r"[^a-z0-9._-]+", "-", name.lower()).strip("-.")[-48:].lstrip("-.")
    return safe if safe == name else f"{safe}-{digest(name)[:6]}".lstrip("-")
