"""Reads tables as people save them: CSV, TSV and JSON, compressed or not, and Parquet and xlsx."""

from mfarm_gate.gate.tables.cells import column_name
from mfarm_gate.gate.tables.read import stream_table
from mfarm_gate.gate.tables.table import Table, read_table, table_of

__all__ = ["Table", "column_name", "read_table", "stream_table", "table_of"]
