"""Keeps rows as their file has them, with its names, nesting and types, to write them out again later.

They are kept in Arrow's batches. Those of a Parquet or Arrow file have its schema. Those of any other file
have one column, with each row as JSON.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tsbatch.errors import InputError
from tsbatch.formats.json_text import json_bytes, parse_json
from tsbatch.formats.parquet import ArrowRow, python_values, write_parquet
from tsbatch.formats.row import Row, column_name
from tsbatch.formats.scratch import ScratchList
from tsbatch.formats.write import JSONL, PARQUET, as_text, format_of, write_batches, write_lines, writing

_JSON = "tsbatch.json"
_BATCH_BYTES = 2**22


class OwnRows(NamedTuple):
    """These are rows of a user's file, each with the id of its question, or None if it has become none."""

    batches: Iterable[Any]
    ids: Sequence[str | None]

    def renamed(self, ids: Mapping[str | None, str]) -> "OwnRows":
        return self._replace(ids=[ids.get(each, each) for each in self.ids])


class RowKeeper:
    """A row keeper gathers rows while they are being read."""

    def __init__(self) -> None:
        self._batches: ScratchList[Any] = ScratchList()
        self._waiting: list[Any] = []
        """Rows as JSON, or else their places in `_batch`."""
        self._batch: Any = None
        self._size = 0
        self._without: Collection[str] = ()

    def add(self, row: Row, without: Collection[str] = ()) -> None:
        """Keep a row, less some of its columns."""
        batch = row.batch if isinstance(row, ArrowRow) else None
        if batch is not self._batch or self._size > _BATCH_BYTES:
            self._flush()
        self._batch, self._without = batch, without
        if isinstance(row, ArrowRow):
            self._waiting.append(row.index)
            return
        values = dict(row.written)
        if without or "" in values:
            values = {
                name: value for name, value in values.items() if name and column_name(name) not in without
            }
        self._waiting.append(json_bytes(values))
        self._size += len(self._waiting[-1])

    def batches(self) -> ScratchList[Any]:
        self._flush()
        return self._batches

    def _flush(self) -> None:
        if self._waiting and self._batch is None:
            self._batches.append(_json_batch(self._waiting))
        elif self._waiting:
            self._batches.append(self._taken())
        self._waiting, self._size = [], 0

    def _taken(self) -> Any:
        import pyarrow as pa

        names = enumerate(map(column_name, self._batch.schema.names))
        batch = self._batch.select([number for number, name in names if name not in self._without])
        schema = pa.schema(map(_without_views, batch.schema), batch.schema.metadata)
        try:
            return rows_at(batch if schema == batch.schema else batch.cast(schema), self._waiting)
        except pa.ArrowNotImplementedError:  # a rare type must not stop a launch
            rows = as_dicts(batch)
            return _json_batch([json_bytes(rows[place]) for place in self._waiting])


def rows_at(batch: Any, places: Sequence[int]) -> Any:
    """Copy some rows of a batch, given by their places."""
    import pyarrow as pa

    return batch.take(pa.array(places, pa.int64()))


def _without_views(field: Any) -> Any:
    """Give a field plain types for the views that Polars writes, which Arrow cannot pick from or save."""
    import pyarrow as pa

    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_without_views(kind.value_field))
    elif pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        kind = pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    return field.with_type(kind)


def _json_batch(rows: list[bytes]) -> Any:
    import pyarrow as pa

    return pa.record_batch({_JSON: pa.array(rows, pa.large_binary())})


def is_json(schema: Any) -> bool:
    return schema.names == [_JSON]


def as_json(batch: Any) -> Any:
    """Return a batch with its rows as JSON, so that it can stand beside those of any other file."""
    return batch if is_json(batch.schema) else _json_batch(list(map(json_bytes, as_dicts(batch))))


def as_dicts(batch: Any) -> list[dict[str, Any]]:
    if is_json(batch.schema):
        return list(map(parse_json, batch.column(0).to_pylist()))
    names = batch.schema.names
    return [
        dict(zip(names, cells, strict=True)) for cells in zip(*map(python_values, batch.columns), strict=True)
    ]


def column_names(batches: Iterable[Any]) -> dict[str, str]:
    """Map the name of each column that some row has to itself."""
    names: dict[str, Any] = {}
    for batch in batches:
        if not is_json(batch.schema):
            return {name: name for name in batch.schema.names}
        for row in as_dicts(batch):
            names |= row
    return {name: name for name in names}


def write_with_columns(
    path: Path, read: Callable[[], Iterator[tuple[Any, Any]]], names: Mapping[str, str]
) -> list[str]:
    """Write kept rows with more columns, and return what the user should know.

    `read` yields one or more batches, each with a batch of the new columns. `names` says which of the rows'
    own columns are written, and under which name.
    """
    import pyarrow as pa

    (first, added), suffix = next(read()), format_of(path)[0]
    if suffix == PARQUET and not is_json(first.schema):
        places = [place for place, name in enumerate(first.schema.names) if name in names]
        fields = [field.with_name(names[field.name]) for field in first.select(places).schema]
        schema = pa.schema([*fields, *added.schema], first.schema.metadata)
        arrays = ([*own.select(places).columns, *new.columns] for own, new in read())
        with writing(path) as (stream, _), _refusing_types(path):
            write_parquet(stream, (pa.record_batch(each, schema=schema) for each in arrays), schema)
        return []

    def rows() -> Iterator[list[dict[str, Any]]]:
        for own, new in read():
            both = zip(as_dicts(own), new.to_pylist(), strict=True)
            yield [{names[name]: row[name] for name in row if name in names} | more for row, more in both]

    if suffix == JSONL:
        with writing(path) as (stream, _):
            for some in rows():
                write_lines(stream, map(json_bytes, some))
        return []
    columns: dict[str, Any] = dict.fromkeys(names.values(), object)
    if suffix == PARQUET:
        columns = _types(rows(), columns)
    columns |= {field.name: field.type for field in added.schema}

    def column(some: list[dict[str, Any]], name: str) -> list[Any]:
        values = [row.get(name) for row in some]
        return (
            [None if each is None else as_text(each) for each in values] if columns[name] is str else values
        )

    with _refusing_types(path):
        write_batches(path, ([column(some, name) for name in columns] for some in rows()), columns)
    mixed = [name for name, kind in columns.items() if kind is str]
    return [f"The column '{name}' has no one type in Parquet, and is written as text." for name in mixed]


@contextmanager
def _refusing_types(path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"{path}: Parquet cannot hold these rows ({error}). Write a .jsonl file.") from None


def _types(batches: Iterable[list[dict[str, Any]]], names: Iterable[str]) -> dict[str, Any]:
    """Find the type of Arrow's that holds all of a column's values, or else `str`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = dict.fromkeys(names, pa.null())
    for rows in batches:
        for name in [name for name, kind in types.items() if kind is not str]:
            try:
                found = pa.array([row.get(name) for row in rows]).type
                schemas = [pa.schema({name: kind}) for kind in (types[name], found)]
                schema = pa.unify_schemas(schemas, promote_options="permissive")
                pq.ParquetWriter(pa.MockOutputStream(), schema).close()  # it refuses an object without fields
                types[name] = schema.types[0]
            except (pa.ArrowException, OverflowError):
                types[name] = str
    return types
