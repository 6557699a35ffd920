"""Reads files of rows as people save them, and writes rows safely."""

from tsbatch.formats.read import read_rows
from tsbatch.formats.row import Row, column_name
from tsbatch.formats.write import write_rows, write_table

__all__ = ["Row", "column_name", "read_rows", "write_rows", "write_table"]
