"""Detection and validation of the header row in a grid of text cells."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cigan_plugin._options import format_option, warn
from cigan_plugin.table.io.cells import NA_TOKENS, is_number_or_missing, normalize_name

# The header must be among this many leading rows.
MAX_HEADER_ROWS = 500
_INDEX_NAME_PATTERN = r"Unnamed: \d+(\.\d+)*|__index_level_\d+__"


def format_layout_hint() -> str:
    skip_rows, sep = format_option("skip_rows"), format_option("sep")
    return f"Skip any lines above the header with {skip_rows}, or set the separator with {sep}."


def apply_header(grid: pd.DataFrame, header: bool | None) -> pd.DataFrame:
    """Return the rows below the header, named and numbered from 1, without blank ones."""
    is_past_line_end = grid.isna()
    # One block of objects, since pandas processes columns of its string dtype one by one.
    stripped = np.frompyfunc(str.strip, 1, 1)(grid.to_numpy(object, na_value=""))
    grid = pd.DataFrame(stripped, grid.index, dtype=object)
    grid = grid.loc[grid.ne("").any(axis=1)]
    if len(grid) < 2:
        raise ValueError("The file has no rows of data.")
    grid = grid.iloc[_count_title_rows(grid.iloc[:MAX_HEADER_ROWS]) if header is None else 0 :]
    grid = grid.loc[:, grid.ne("").any()]
    if header is False:
        names, body = [f"X{i + 1}" for i in range(grid.shape[1])], grid
    else:
        names, body = [normalize_name(name) for name in grid.iloc[0]], grid.iloc[1:]
        is_header_short = is_past_line_end.at[grid.index[0], grid.columns[-1]]
        if is_header_short and _looks_like_row_names(body.iloc[:, 0]):
            # R gives the column of row names no field in the header.
            names = ["", *names[:-1]] if body.iloc[:, -1].ne("").mean() > 0.5 else names
        elif not any(names[1:]) and names[0].count("|") == len(names) - 1:
            names = [normalize_name(name) for name in names[0].split("|")]
        elif names[0] == "#" and body.iloc[:, -1].eq("").all():
            names, body = names[1:], body.iloc[:, :-1]
        _check_header(names, body, confirmed=bool(header))
    return pd.DataFrame(body).set_axis(names, axis=1).set_axis(range(1, len(body) + 1))


def _count_title_rows(head: pd.DataFrame) -> int:
    """Count the rows above the header: comments, and rows with too few or too many fields."""
    n_filled = head.ne("").sum(axis=1).to_numpy()
    first = int(np.argmin(head.iloc[:, 0].str.startswith("#")))
    width = np.sort(n_filled[first:])[len(n_filled[first:]) * 3 // 4]
    # An index column needs no name.
    start = first + int(np.argmax(n_filled[first:] >= max(width - 1, 2)))
    below = head.iloc[start + 1 :].loc[:, head.iloc[start + 1 :].ne("").any()]
    has_wrong_width = n_filled[start] < width or n_filled[start] > below.shape[1]
    if has_wrong_width and _looks_like_header(below) and n_filled[start + 1] >= max(width, 2):
        return start + 1
    is_comment = first and n_filled[start - 1] >= width
    candidates = [start, start - 1] if is_comment else [start]
    return next((row for row in candidates if not _looks_like_data(head.iloc[row:])), 0)


def _looks_like_header(rows: pd.DataFrame) -> bool:
    """Test whether the first row is mostly filled, with text that does not recur below."""
    if len(rows) <= 10:
        return False
    first = rows.iloc[0][rows.iloc[0] != ""]
    return len(first) > rows.shape[1] / 2 and not _find_data_cells(first, rows).any()


def _find_data_cells(first: "pd.Series[str]", rows: pd.DataFrame) -> "pd.Series[bool]":
    recurs = (rows[first.index].to_numpy()[1:] == first.to_numpy()).any(axis=0)
    return first.map(is_number_or_missing).astype(bool) | pd.Series(recurs, first.index, bool)


def _looks_like_data(rows: pd.DataFrame) -> bool:
    """Test the first row. A header may count from 0 or 1, or have years next to a label."""
    names = rows.iloc[0][rows.iloc[0] != ""]
    numbers = [n for n in names if is_number_or_missing(n) and n.lower() not in NA_TOKENS]
    if numbers and all(name.isdecimal() for name in numbers):
        steps = set(np.diff([float(name) for name in numbers]))
        is_count = steps <= {1} and numbers[0] in ("0", "1") and len(numbers) == len(names)
        if is_count or (len(steps) == 1 and min(steps) > 0 and 2 < len(numbers) < len(names)):
            return False
    elif numbers:
        return True
    is_data = _find_data_cells(names, rows)
    is_above_numbers = rows[names.index].iloc[1:6].map(is_number_or_missing).all()
    continues_numbers = bool(numbers) and is_data[is_above_numbers].all()
    return bool(len(rows) < 2 or is_data.mean() > 0.5 or continues_numbers)


def _check_header(names: Sequence[str], body: pd.DataFrame, *, confirmed: bool) -> None:
    subject = f"The first row, {list(names[:4])}{' ...' if len(names) > 4 else ''},"
    skip_rows, header_true = format_option("skip_rows"), format_option("header", True)
    if not confirmed:
        named = body.set_axis(range(len(names)), axis=1).loc[:, [bool(name) for name in names]]
        first = pd.DataFrame([names], dtype=object)[named.columns]
        if _looks_like_data(pd.concat([first, named.iloc[:MAX_HEADER_ROWS]])):
            raise ValueError(
                f"{subject} looks like data. Pass {format_option('header', False)} if it is, "
                f"{header_true} if it is the header, or {skip_rows} if it is a title."
            )
        if _looks_like_header(named):
            raise ValueError(
                f"{subject} is followed by more names or units. Skip a title with {skip_rows}, "
                f"delete a row of units, or pass {header_true} if the second row is data."
            )
    if "" in names[1:]:
        column = body.iloc[:, names.index("", 1)]
        raise ValueError(
            f"{subject} gives no name to column {names.index('', 1) + 1}, which has a value in "
            f"line {column.index[column != ''][0] + 1}. {format_layout_hint()}"
        )
    check_unique_names(names)


def check_unique_names(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The file repeats the column names {repeated}. Rename those columns.")


def _looks_like_row_names(cells: "pd.Series[str]") -> bool:
    # R numbers the copies of a row as 7.1, 7.2 and so on.
    return cells.is_unique and cells.str.fullmatch(r"-?[0-9]*[.,][0-9]+").mean() < 0.5


def drop_index_columns(table: pd.DataFrame) -> pd.DataFrame:
    unnamed = [name for name in table if not name or re.fullmatch(_INDEX_NAME_PATTERN, str(name))]
    for name in unnamed:
        if not _looks_like_row_names(table[name].astype(str)):
            warn(
                f"Column {list(table).index(name) + 1} has no name and is dropped as an index. "
                "Name it if it is a variable."
            )
    return table.drop(columns=unnamed)
