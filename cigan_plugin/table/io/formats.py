"""Readers for each file format, which check the size and call a library."""

import csv
import re
import struct
import zlib
from gzip import BadGzipFile
from importlib.util import find_spec
from io import BytesIO, TextIOWrapper
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from tarfile import TarError
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import chardet
import clevercsv
import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from cigan_plugin._options import check_choice, format_option
from cigan_plugin.table.column import MIN_ROWS
from cigan_plugin.table.io import header
from cigan_plugin.table.io.cells import normalize_name
from cigan_plugin.table.table import MAX_CELLS, check_size

MAX_BYTES = 30 * MAX_CELLS

# A table has too few words to distinguish more encodings.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_SEPARATORS = [",", ";", "\t", "|", " ", ":"]
_DIALECT_SAMPLE_LENGTH = 20_000


def read_text(path: Path, sep: str | None, encoding: str | None, skip_rows: int) -> pd.DataFrame:
    """Read a grid of text cells; those past the end of a short leading line are NaN."""
    if sep is not None and len(sep) != 1:
        raise ValueError(f"{format_option('sep')} must be one character; got {sep!r}.")
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as handles:
            content = handles.handle.read(MAX_BYTES + 1)
        check_file_size(len(content))
        text = _decode_text(content, encoding).split("\n", skip_rows)[-1].lstrip("\ufeff")
        sep = sep or _detect_separator(text)
        content, n_lines = text.encode(), text.count("\n")
        del text
        stream = TextIOWrapper(BytesIO(content), "utf-8")
        lines = csv.reader(stream, delimiter=sep, skipinitialspace=True)
        lengths = []
        for row in islice(lines, header.MAX_HEADER_ROWS):
            check_size(n_lines - 1, len(row))
            lengths.append(len(row))
        # Without a header and types, pandas neither renames duplicates nor infers values.
        grid = pd.read_csv(
            BytesIO(content),
            sep=sep,
            names=range(max(lengths, default=0) + 1),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except (EOFError, BadGzipFile, BadZipFile, LZMAError, TarError, zlib.error) as error:
        raise ValueError(f"The compressed file is damaged ({error}).") from None
    except (csv.Error, clevercsv.Error, pd.errors.ParserError) as error:
        cause, hint = str(error).strip().rstrip("."), header.format_layout_hint()
        raise ValueError(f"The lines do not form a table ({cause}). {hint}") from None
    line_lengths = pd.Series(lengths).reindex(grid.index).to_numpy()
    cells = np.where(line_lengths[:, None] <= np.arange(grid.shape[1]), np.nan, grid.to_numpy())
    return pd.DataFrame(cells, dtype=object, copy=False)


def check_file_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"The file exceeds the size limit of {MAX_BYTES:,} bytes. Sample rows.")


def _decode_text(content: bytes, encoding: str | None) -> str:
    detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    hint = f"Pass its encoding, such as {format_option('encoding', 'cp1251')}."
    try:
        text = TextIOWrapper(BytesIO(content), encoding or detected["encoding"] or "utf-8").read()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"The file cannot be read as text ({error}). {hint}") from None
    is_cp1252_guess = not encoding and detected["encoding"] == "Windows-1252"
    garbled = is_cp1252_guess and re.search("[^\0-~]{3}", text)
    if garbled or "\0" in text:
        example = garbled[0] if garbled else "\0"
        raise ValueError(f"The file has {example!r}, so it is binary or in another script. {hint}")
    if not text.strip():
        raise ValueError("The file is empty.")
    return text


def _detect_separator(text: str) -> str:
    # The words of comments could outnumber the fields of a short table.
    comments = re.match(r"(#.*\n)*", text)
    start = comments.end() if comments and comments.end() < len(text) else 0
    sample = text[start : start + _DIALECT_SAMPLE_LENGTH]
    dialect = clevercsv.Detector().detect(sample, _SEPARATORS)
    return (dialect and dialect.delimiter) or ","


def read_excel(path: Path, sheet: str | None, skip_rows: int, decimal: str) -> pd.DataFrame:
    _require_module("openpyxl", "excel")
    options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
    try:
        with pd.ExcelFile(path, engine="openpyxl") as workbook:
            sheets: list[Any] = workbook.sheet_names
            n_rows = {name: workbook.book[name].max_row or 0 for name in sheets}
            # A sheet's stated width also counts empty cells that have a format.
            heads = pd.read_excel(workbook, sheets, nrows=2 * MIN_ROWS, **options)
            tables = [n for n, head in heads.items() if len(head) > MIN_ROWS and head.shape[1] > 1]
            if sheet is None and len(sheets) > 1 and len(tables) != 1:
                raise ValueError(f"The file has sheets {sheets}. Pass {format_option('sheet')}.")
            chosen = (tables or sheets)[0] if sheet is None else sheet
            check_choice("sheet", chosen, sheets)
            check_size(n_rows[chosen], heads[chosen].shape[1])
            grid = pd.read_excel(workbook, chosen, skiprows=skip_rows, **options)
    except (BadZipFile, KeyError, ParseError) as error:
        raise ValueError(f"The file is not an Excel workbook, or is damaged ({error}).") from None

    def format_cell(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        # With a fourth decimal, the mark cannot be mistaken for a thousands separator.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell)).replace(".", decimal)

    return grid.map(format_cell)


def read_parquet(path: Path) -> pd.DataFrame:
    _require_module("pyarrow", "parquet")
    from pyarrow import ArrowInvalid, parquet

    try:
        metadata = parquet.read_metadata(path)
    except ArrowInvalid as error:
        raise ValueError(f"The file is not Parquet, or is damaged ({error}).") from None
    check_size(metadata.num_rows, metadata.num_columns)
    names = metadata.schema.to_arrow_schema().names
    header.check_unique_names([normalize_name(name) for name in names])
    table = pd.read_parquet(path)
    named = [name for name in table.index.names if name is not None and name not in table]
    return table.reset_index(named).rename(columns=normalize_name)


def read_stata(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_stata(path, order_categoricals=False)
    except (ValueError, struct.error) as error:
        raise ValueError(f"The file is not a Stata file, or is damaged ({error}).") from None
    check_size(*table.shape)
    # pandas writes its row numbers under this name.
    has_index = "index" in table and table["index"].tolist() == list(range(len(table)))
    return table.drop(columns=["index"] if has_index else [])


def _require_module(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ImportError(f'This file needs {module}: pip install "cigan-plugin[{extra}]".')
