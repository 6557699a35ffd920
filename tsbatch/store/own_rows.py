"""The run keeps the row of the user's file that each question came from, to give it back in an export."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from tsbatch.errors import InputError
from tsbatch.formats.own_rows import OwnRows, as_json, rows_at
from tsbatch.formats.scratch import ScratchList
from tsbatch.names import slug
from tsbatch.store.files import checksum
from tsbatch.store.question_list import Questions
from tsbatch.store.run import Run

_ID = "tsbatch.question_id"


def own_rows_name(dataset: str) -> str:
    return f"questions/{slug(dataset)}/rows.arrow"


def write_own_rows(path: Path, questions: Questions) -> bool:
    """Write each question's row and its id in Arrow's stream format, and say whether there were any.

    The rows keep their file's schema if all have the same. Otherwise all become JSON.
    """
    import pyarrow as pa

    left = set(questions.ids)
    parts = [_taken(rows, left) for rows in reversed(questions.own_rows)][::-1]
    schemas = [schema for _, of_part in parts for schema in of_part]
    if not schemas:
        return False
    is_uniform = all(schema.equals(schemas[0]) for schema in schemas)
    batches = (
        (batch if is_uniform else as_json(batch)).append_column(_ID, pa.array(ids, pa.string()))
        for part, _ in parts
        for batch, ids in part
    )
    first, options = next(batches), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with path.open("wb") as file, pa.ipc.new_stream(file, first.schema, options=options) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    return True


def _taken(rows: OwnRows, left: set[str]) -> tuple[ScratchList[tuple[Any, list[str]]], list[Any]]:
    """Take the first row of each question that is `left`. Return batches with ids, and their schemas."""
    taken, schemas, ids = ScratchList[tuple[Any, list[str]]](), [], iter(rows.ids)
    for batch in rows.batches:
        places = {}
        for place, each in zip(range(len(batch)), ids, strict=False):
            if each in left:
                left.remove(each)
                places[each] = place
        if places:
            taken.append((rows_at(batch, list(places.values())), list(places)))
            schemas.append(batch.schema)
    return taken, schemas


def read_own_rows(run: Run, dataset: str) -> Iterator[tuple[Any, list[str]]]:
    """Yield the batches of rows that the run has, each with the ids of its questions."""
    import pyarrow as pa

    name = own_rows_name(dataset)
    if name not in run.manifest.checksums:
        return
    path = run.path / name
    if not path.exists() or checksum(path) != run.manifest.checksums[name]:
        raise InputError(
            f"{path} is damaged or gone. To write it anew, launch or import again with the questions."
        )
    with path.open("rb") as file:
        for batch in pa.ipc.open_stream(file):
            yield batch.remove_column(batch.num_columns - 1), batch.columns[-1].to_pylist()


def held_own_rows(run: Run, dataset: str) -> OwnRows:
    """Return the rows that the run has, for an import to add to. Damaged ones count as none."""
    batches, ids = ScratchList[Any](), []
    with suppress(InputError):
        for batch, of_batch in read_own_rows(run, dataset):
            batches.append(batch)
            ids += of_batch
    return OwnRows(batches, ids)
