"""Makes digests, seeds and file names. Runs on disk depend on them, so they never change."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Any


def digest(*values: Any) -> str:
    """Return 16 hex digits that stand for JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def trace_seed(run_seed: int, model: str, dataset: str, question_id: str, arm: str, sample: int) -> int:
    """Derive a seed from a trace's identity alone. It has 63 bits, which is what vLLM takes."""
    return int(digest(run_seed, model, dataset, question_id, arm, sample), 16) >> 1


@lru_cache(maxsize=4096)
def slug(name: str) -> str:
    """Return a user's name as one safe path component. Different names differ even where case is ignored."""
    safe = re.sub(r"[^a-z0-9._-]+", "-", name.lower()).strip("-.")[-48:].lstrip("-.")
    return safe if safe == name else f"{safe}-{digest(name)[:6]}".lstrip("-")
