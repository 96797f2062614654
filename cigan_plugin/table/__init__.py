"""A user's table as validated, typed and fingerprinted columns."""

from cigan_plugin.table.column import MIN_ROWS, Column
from cigan_plugin.table.table import TABLE_OPTIONS, Table, as_table

__all__ = ["MIN_ROWS", "TABLE_OPTIONS", "Column", "Table", "as_table"]
