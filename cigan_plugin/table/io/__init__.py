"""Reading a table from a file."""

from cigan_plugin.table.io.reading import read_table

__all__ = ["read_table"]
