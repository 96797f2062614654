"""Reading of text, Excel, Parquet and Stata files. Ambiguous input raises an error."""

import re
from collections.abc import Hashable, Iterable
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from cigan_plugin._options import check_choice, check_number, format_option, suggest_name
from cigan_plugin._types import Array
from cigan_plugin.table.io import formats
from cigan_plugin.table.io.cells import OTHER_MARK, normalize_name, parse_cells
from cigan_plugin.table.io.header import apply_header, drop_index_columns, format_layout_hint
from cigan_plugin.table.table import MAX_ROWS

_SUMMARY_LABEL = r"(grand )?totals?|sum|summe|gesamt|mean|average|median|mittelwert"
# Totals are rounded in the file.
_TOTAL_TOLERANCE = 1e-3


def read_table(
    path: str | PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    header: bool | None = None,
    sheet: str | None = None,
    drop: Iterable[Hashable] = (),
    categorical: Iterable[Hashable] = (),
    na_values: Iterable[str | float] = (),
) -> pd.DataFrame:
    """Read a file of observations, one per row, below a header of column names.

    Titles and comments above the header, blank rows, spaces around names and values, and an
    unnamed index column are dropped.

    Parameters
    ----------
    path : path
        ``.xlsx`` and ``.xlsm`` are Excel, ``.parquet`` and ``.pq`` Parquet, ``.dta`` Stata. Any
        other file is text, compressed if it ends in ``.gz``, ``.bz2``, ``.xz`` or ``.zip``.
    sep : str, optional
        The separator. By default a comma, semicolon, tab, bar or space, as detected.
    decimal : {".", ","}, optional
        The decimal mark. By default inferred from the file's numbers.
    thousands : {",", ".", " ", "'"}, optional
        The thousands separator. A point or comma makes the other the decimal mark.
    encoding : str, optional
        The encoding of a text file. By default UTF-8, UTF-16 or cp1252, as detected.
    skip_rows : int
        The number of lines above the header.
    header : bool, optional
        Whether the first row is the header; if not, the names are X1, X2 and so on. By default
        the header is detected below any titles.
    sheet : str, optional
        The name of a sheet, if several contain a table.
    drop : list of names
        Columns to drop.
    categorical : list of names
        Columns to read as categories, even if they look like numbers.
    na_values : list of text or numbers
        Additional missing-value codes, such as ``-999``, in all columns.

    Returns
    -------
    DataFrame
        The table, with string column names.

    Raises
    ------
    ValueError
        If the file is damaged, too large or ambiguous. The message names the option to set.
    """
    path = Path(path)
    check_number("skip_rows", skip_rows, 0, MAX_ROWS, integer=True)
    check_choice("decimal", decimal, [None, ".", ","])
    check_choice("thousands", thousands, [None, ",", ".", " ", "'"])
    if thousands and thousands == decimal:
        raise ValueError(f"{format_option('thousands', thousands)} is also the decimal mark.")
    decimal = decimal or OTHER_MARK.get(thousands or "")
    na_tokens = _normalize_list("na_values", na_values)
    formats.check_file_size(path.stat().st_size)
    if not path.is_file():
        raise ValueError(f"path must be a regular file; got {str(path)!r}.")

    text_columns: list[str]
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        table, text_columns = formats.read_parquet(path), []
    elif suffix == ".dta":
        table = formats.read_stata(path)
        # Value labels may cover only some of a column's numbers.
        text_columns = [str(name) for name, column in table.items() if column.dtype.kind == "O"]
        table[text_columns] = table[text_columns].astype(object).fillna("").astype(str)
    elif suffix in (".xls", ".ods", ".json", ".sav", ".sas7bdat", ".rds", ".rdata", ".feather"):
        raise ValueError(f"{suffix} files are not supported. Use .csv, .xlsx or .parquet.")
    else:
        if suffix in (".xlsx", ".xlsm"):
            grid = formats.read_excel(path, sheet, skip_rows, decimal or ".")
        else:
            grid = formats.read_text(path, sep, encoding, skip_rows)
        table = apply_header(grid.set_axis(grid.index + skip_rows), header)
        text_columns = list(table.columns)
        _check_summary_labels(table.iloc[:, 0])

    table = drop_index_columns(table)
    if table.shape[1] < 2:
        raise ValueError(f"The file has fewer than two named columns. {format_layout_hint()}")
    categorical_names = set(_resolve_names("categorical", categorical, table))
    table = table.drop(columns=_resolve_names("drop", drop, table))
    cells = table.loc[:, table.columns.isin(text_columns)]
    if empty := list(cells.columns[cells.eq("").all()]):
        raise ValueError(
            f"There are no values under {empty}. If these are columns, drop them with "
            f"{format_option('drop')}. {format_layout_hint()}"
        )
    parsed = parse_cells(cells, decimal, na_tokens, categorical_names)
    na_codes = [*na_tokens, *pd.to_numeric(pd.Series(na_tokens), errors="coerce").dropna()]
    columns = {name: parsed.get(name, table[name]) for name in table}
    if na_codes:
        columns = {name: c.mask(c.astype(object).isin(na_codes)) for name, c in columns.items()}
    for name in categorical_names & columns.keys():
        columns[name] = columns[name].astype("category").cat.as_unordered()
    table = pd.DataFrame(columns).reset_index(drop=True)
    _check_summary_values(table)
    return table


def _normalize_list(option: str, values: Iterable[object]) -> list[str]:
    if not pd.api.types.is_list_like(values) or isinstance(values, dict):
        raise TypeError(f"{option} must be a list, such as [{values!r}].")
    return [normalize_name(value) for value in values]


def _resolve_names(option: str, names: Iterable[Hashable], table: pd.DataFrame) -> list[str]:
    normalized = _normalize_list(option, names)
    for name in normalized:
        if name not in table:
            suggestion = suggest_name(name, table)
            raise ValueError(f"{format_option(option)}: there is no column {name!r}. {suggestion}")
    return normalized


def _check_summary_labels(labels: "pd.Series[str]") -> None:
    """Reject a leading or trailing row whose first cell is a summary label."""
    for label in [*labels.iloc[:1], *labels.iloc[-3:]]:
        if re.fullmatch(_SUMMARY_LABEL, label.rstrip(":"), re.I) and labels.eq(label).sum() == 1:
            raise ValueError(f"The row {label!r} has totals or averages, not data. Delete it.")


def _check_summary_values(table: pd.DataFrame) -> None:
    """Reject a correlation matrix, and a last row of totals."""
    numbers = table.select_dtypes(float).to_numpy(float, na_value=np.nan)
    if len(numbers) < 3 or not numbers.size:
        return
    if len(numbers) == numbers.shape[1] and _is_symmetric(numbers):
        raise ValueError(
            "The file is a symmetric matrix, such as one of correlations. The tests need the "
            "observations themselves, one in each row."
        )
    last, rest = numbers[-1], np.nan_to_num(numbers[:-1], posinf=0, neginf=0)
    is_sum = np.isclose(last, rest.sum(axis=0), rtol=_TOTAL_TOLERANCE, atol=0)
    # A sum within the range of the values, or of few terms, can match by chance.
    is_distinctive = (abs(last) > abs(rest).max(axis=0)) & (np.count_nonzero(rest, axis=0) > 4)
    if (is_sum & is_distinctive).any() and is_sum.sum() >= np.isfinite(last).sum() / 2:
        raise ValueError("The last row has the totals of the others, not data. Delete it.")


def _is_symmetric(matrix: Array) -> bool:
    """Test for symmetry, accepting a lower triangle alone, as Tetrad writes it."""
    filled = np.where(np.isnan(matrix), matrix.T, matrix)
    return bool(np.isfinite(filled).mean() > 0.5 and np.allclose(filled, filled.T, equal_nan=True))
