"""Reads tables as people save them: CSV, TSV and JSON, compressed or not, and Parquet and xlsx."""

from gate.tables.header import column_name
from gate.tables.read import stream_table
from gate.tables.table import Table, read_table, table_of

__all__ = ["Table", "column_name", "read_table", "stream_table", "table_of"]
