"""Reads Parquet and Arrow files, and writes Parquet, a batch of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from tsbatch.errors import InputError
from tsbatch.formats.json_text import json_bytes, parse_json
from tsbatch.formats.row import Row, RowFile, column_name

Messages = list[dict[str, str]]
"""This is the type of a column of chat messages."""
_BATCH_BYTES = 2**24
_BATCH_ROWS = 2**14


class ArrowRow(Row):
    """This row knows its place in a batch of Arrow's, where it has its file's names and types."""

    __slots__ = ("batch", "index")
    batch: Any
    index: int


def parquet_rows(stream: IO[bytes], name: str, known: frozenset[str]) -> Iterator[Row]:
    return _rows(_parquet_batches(stream), "Parquet", name, known)


def arrow_rows(stream: IO[bytes], name: str, known: frozenset[str]) -> Iterator[Row]:
    return _rows(_arrow_batches(stream), "Arrow", name, known)


def _parquet_batches(stream: IO[bytes]) -> Iterator[Any]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        size = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 2048)
        yield from file.iter_batches(size, row_groups=[index], use_threads=False)


def _arrow_batches(stream: IO[bytes]) -> Iterator[Any]:
    """Yield the batches of Arrow's file format, or of its stream format, which `datasets` saves."""
    from pyarrow import ipc

    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = ipc.open_file(stream) if is_file else ipc.open_stream(stream)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        batch.validate(full=True)  # Arrow has no checksum, and a damaged offset would crash the process.
        yield from (batch.slice(start, 2048) for start in range(0, batch.num_rows, 2048))


def _rows(batches: Iterator[Any], kind: str, name: str, known: frozenset[str]) -> Iterator[Row]:
    import pyarrow as pa

    source, number = RowFile(name, unit="row"), 0
    try:
        for batch in batches:
            names = [column_name(column) for column in batch.schema.names]
            for column in known.intersection(names):
                if names.count(column) > 1:
                    raise InputError(f"{name}: two columns are called '{column}'. Rename or remove one.")
            for index, cells in enumerate(zip(*map(python_values, batch.columns), strict=True)):
                number += 1
                if cells.count(None) < len(cells):
                    row = ArrowRow(dict(zip(names, cells, strict=False)), source, number)
                    row.batch, row.index = batch, index
                    yield row
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{name}: the {kind} file is cut short or damaged ({error}). Copy it again."
        ) from None


def python_values(column: Any) -> list[Any]:
    import pyarrow as pa

    if pa.types.is_float32(column.type):
        # By way of its shortest spelling, so that a temperature of 0.6 is not 0.6000000238.
        column = column.cast(pa.string()).cast(pa.float64())
    values = column.to_pylist()
    if pa.types.is_map(column.type):
        return [None if pairs is None else dict(pairs) for pairs in values]
    return values


def arrow_schema(columns: Mapping[str, Any]) -> Any:
    """Return the schema of columns whose types are Python's, or Arrow's already."""
    import pyarrow as pa

    types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    types |= {list[int]: pa.list_(pa.int64()), list[float]: pa.list_(pa.float64())}
    types[Messages] = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
    return pa.schema([(name, types.get(kind, kind)) for name, kind in columns.items()])


def arrow_batch(columns: Iterable[Sequence[Any]], schema: Any) -> Any:
    import pyarrow as pa

    def array(values: Any, kind: Any) -> Any:
        try:
            return pa.array(values, kind)
        except UnicodeEncodeError:
            return pa.array(parse_json(json_bytes(values)), kind)  # which mends half characters

    return pa.record_batch(list(map(array, columns, schema.types)), schema=schema)


def write_parquet(stream: IO[bytes], batches: Iterable[Any], schema: Any) -> None:
    """Write Arrow's batches. Small ones are joined into one group of rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        group, size, rows = [], 0, 0
        for batch in batches:
            group.append(batch)
            size, rows = size + batch.nbytes, rows + len(batch)
            if size >= _BATCH_BYTES or rows >= _BATCH_ROWS:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, size, rows = [], 0, 0
        if group:
            writer.write_table(pa.Table.from_batches(group, schema))
