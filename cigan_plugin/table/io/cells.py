"""Parsing of a file's text cells as numbers, times or labels."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cigan_plugin._options import format_option, warn
from cigan_plugin._types import Array
from cigan_plugin.table.column_types import is_time_text, parse_numbers, parse_times

_SPREADSHEET_ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
NA_TOKENS = ["", "na", "n/a", "n.a.", "<na>", "nan", "null", "?", "*", r"\n", *_SPREADSHEET_ERRORS]
# In a categorical column, these are valid labels.
_NUMERIC_NA_TOKENS = ["none", "missing", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"]
OTHER_MARK = {".": ",", ",": "."}
# Regular expressions by decimal mark.
_THOUSANDS = {
    mark: f"[{other} '\N{RIGHT SINGLE QUOTATION MARK}]" for mark, other in OTHER_MARK.items()
}
_NUMBER = {
    mark: rf"[-+]?((([0-9]+|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
    for mark, thousands in _THOUSANDS.items()
}


def is_number_or_missing(text: str) -> bool:
    return text.lower() in NA_TOKENS or any(re.fullmatch(n, text.lower()) for n in _NUMBER.values())


def parse_cells(
    cells: pd.DataFrame, decimal: str | None, na_values: list[str], categorical: Collection[str]
) -> pd.DataFrame:
    """Parse each text column. All share one decimal mark, which is inferred if not given."""
    texts = dict(zip(cells.columns, cells.to_numpy(object).T, strict=True))
    if na_values:
        texts = {name: np.where(pd.Index(t).isin(na_values), "", t) for name, t in texts.items()}
    mark = decimal or _infer_decimal_mark([t for n, t in texts.items() if n not in categorical])

    def parse_column(name: str, text: Array) -> Any:
        if name not in categorical and (array := _parse_ungrouped(text, mark or ".")) is not None:
            return array
        column = pd.Series(text, cells.index, str, name)
        if name not in categorical:
            values = _drop_missing(column)
            if not decimal:
                _check_unambiguous(values, mark)
            if (numbers := _parse_formatted(values, mark or ".")) is not None:
                return numbers
            if is_time_text(values):
                # Ambiguous times stay text, and raise an error where they are used.
                with suppress(ValueError):
                    return parse_times(column[values.index])
        return _parse_labels(column)

    return pd.DataFrame({name: parse_column(name, t) for name, t in texts.items()}, cells.index)


def _parse_ungrouped(cells: Array, mark: str) -> Array | None:
    """Parse the common case quickly: digits in which `mark` cannot be a thousands separator."""
    text = "\n".join(["nan" if cell in ("", "NA") else cell for cell in cells])
    if text.encode().translate(None, f"0123456789{mark}eE+-na\n".encode()) or (
        mark in text and not re.search(rf"[{mark}](?![0-9]{{3}}$)", text, re.MULTILINE)
    ):
        return None
    with suppress(ValueError):
        return np.array(text.replace(",", ".").split("\n"), float).reshape(len(cells))
    return None


def _fold_case(cells: "pd.Series[str]") -> "pd.Series[str]":
    return cells.str.normalize("NFKC").str.lower().str.replace("\N{MINUS SIGN}", "-")


def _drop_missing(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Return the case-folded cells that would not be missing in a numeric column."""
    folded = _fold_case(cells)
    return folded[~folded.isin(NA_TOKENS + _NUMERIC_NA_TOKENS)]


def _infer_decimal_mark(columns: list[Array]) -> str | None:
    """Return the decimal mark that some numeric column requires, if any."""
    for mark, other in OTHER_MARK.items():
        for cells in columns:
            if re.search(f"[{mark}]|[{other}][0-9]{{3}}[{other}]", " ".join(cells)):
                values = _drop_missing(pd.Series(cells, dtype=str))
                matches = values.str.fullmatch(_NUMBER[mark])
                if matches.mean() > 0.5 and not values[matches].str.fullmatch(_NUMBER[other]).all():
                    return mark
    return None


def _parse_formatted(values: "pd.Series[str]", mark: str) -> "pd.Series[float] | None":
    matches = values.str.fullmatch(_NUMBER[mark])
    mismatches = values[~matches]
    if len(mismatches) and mismatches.str.fullmatch(_NUMBER[OTHER_MARK[mark]]).all():
        raise ValueError(
            f"Column {values.name!r} looks numeric, but {mismatches.iloc[0]!r} lacks the file's "
            f"decimal mark, {mark!r}. Use one format, or list it in {format_option('categorical')}."
        )
    plain = values.str.replace(_THOUSANDS[mark], "", regex=True).str.replace(",", ".")
    hint = f"list them in {format_option('na_values')}, "
    return parse_numbers(plain.where(matches, values), hint)


def _check_unambiguous(values: "pd.Series[str]", mark: str | None) -> None:
    """Reject 1.234 next to 987, and 1,234, unless the file's decimal mark is the other one."""
    ambiguous = values.str.fullmatch(rf"[-+]?[1-9][0-9]{{0,2}}[{mark or '.,'}][0-9]{{3}}")
    if not ambiguous.any() or not values.str.fullmatch(_NUMBER[mark or "."]).all():
        return
    example, others = values[ambiguous].iloc[0], values[~ambiguous]
    are_integers = others.str.fullmatch("[-+]?[0-9]+").all()
    if are_integers and (others.ne("0").any() or (mark is None and "," in example)):
        raise ValueError(
            f"In column {values.name!r}, the mark in {example!r} could be for decimals or for "
            f"thousands. Pass {format_option('decimal', '.')} or {format_option('decimal', ',')}."
        )


def _parse_labels(cells: "pd.Series[str]") -> "pd.Series[Any]":
    folded = _fold_case(cells)
    # In a column with "**", "*" is a rating.
    missing = folded.isin(set(NA_TOKENS) - ({"*"} if folded.eq("**").any() else set()))
    if folded[~missing].isin(["true", "false"]).all():
        return folded.eq("true").astype("boolean").mask(missing)
    labels = cells.str.normalize("NFC").mask(missing)
    if labels.nunique() > folded[~missing].nunique():
        warn(
            f"Column {cells.name!r} has labels that differ only in case or width. They count as "
            "different categories."
        )
    return labels


def normalize_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip()
