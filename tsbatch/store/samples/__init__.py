"""Writes and reads sample files. Their rows ascend by question and sample, and are streamed."""

from tsbatch.store.samples.reading import (
    count_truncated,
    ragged_bytes,
    read_provenance,
    read_question_ids,
    read_samples,
    read_saved_work,
    scan_samples,
    stores_tokens,
    tokens_a_step,
)
from tsbatch.store.samples.rows import Identity, Resumed, Sample, by_identity, loosest
from tsbatch.store.samples.writing import Header, write_samples

__all__ = [
    "Header",
    "Identity",
    "Resumed",
    "Sample",
    "by_identity",
    "count_truncated",
    "loosest",
    "ragged_bytes",
    "read_provenance",
    "read_question_ids",
    "read_samples",
    "read_saved_work",
    "scan_samples",
    "stores_tokens",
    "tokens_a_step",
    "write_samples",
]
