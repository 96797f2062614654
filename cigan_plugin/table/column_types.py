"""Type inference: conversion of a pandas Series to a `Column`, and of text to numbers or times."""

from typing import Any

import numpy as np
import pandas as pd

from cigan_plugin._options import format_drop_hint, format_option
from cigan_plugin.table.column import Column

MAX_LEVELS = 500

_TIME_TYPES = {"date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64"}
_NUMERIC_TYPES = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}

_PLAIN_NUMBER = r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"

_FORMATTED_NUMBER = r"[^\w.,]{0,3}[.,]?\d[\d\s.,']*([eE][-+]?\d+)?\W{0,2}"
_INTERVAL = r"[(\[].+, .+[)\]]"
_NUMBER_WITH_UNIT = r"([a-z]{3} )?[-+]?[0-9][0-9.,]* ?[^0-9.,]{1,8}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_TIME_OF_DAY = r"\d+:\d\d(?::\d\d)?(?:\.\d+)?"
_DAY_AND_MONTH = r"(\d\d?)([-/.])(\d\d?)[-/.](?:\d{4}|\d\d)(?: .*)?"
_FULL_DATE = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?([ t].*)?|{_DAY_AND_MONTH}"
    rf"|(\d\d?[-/. ]*{_MONTH}|{_MONTH} \d\d?\b),?[-/. ]*\d{{2,4}}( .*)?"
)
_PERIOD = rf"{_YEAR}([-/]\d\d?|[- ]?([qwm]\d\d?|{_MONTH}))|(\d\d?[-/]|(q\d|{_MONTH})[-/ ]?){_YEAR}"
_TIME = rf"{_FULL_DATE}|{_PERIOD}|{_TIME_OF_DAY}( ?[ap]m)?|{_MONTH}-\d\d|\d\d?-{_MONTH}"
_SAMPLE_SIZE = 1000
# Up to this many distinct values with a unit are categories, such as doses; more are measurements.
_MAX_LEVELS_WITH_UNIT = 10


def convert_series(series: pd.Series, *, categorical: bool) -> Column:
    """Convert `series` to a column, inferring its type unless `categorical` is true."""
    if not categorical and isinstance(series.dtype, pd.CategoricalDtype) and series.cat.ordered:
        return Column(series.name, np.where(series.isna(), np.nan, series.cat.codes))
    inferred_type = pd.api.types.infer_dtype(series, skipna=True)
    if categorical or inferred_type in {"boolean", "categorical", "interval"}:
        return _convert_categorical(series)
    if inferred_type == "complex":
        raise TypeError(
            f"Column {series.name!r} has complex values. Use their real and imaginary parts."
        )
    if inferred_type in _NUMERIC_TYPES:
        return _convert_numeric(series)
    if inferred_type not in _TIME_TYPES:
        # causal-learn takes only arrays, in which mixed columns may store numbers as text.
        present = series.notna().to_numpy()
        text = series[present].map(_to_text).astype(str).str.strip()
        if (numbers := parse_numbers(text)) is not None:
            values = np.full(len(series), np.nan)
            values[present] = numbers
            return _convert_numeric(pd.Series(values, name=series.name))
        if not is_time_text(text):
            return _convert_categorical(series)
    raise TypeError(
        f"Column {series.name!r} contains dates or times. If it is the observation time, pass it "
        f"as {format_option('time')}. Otherwise convert it to a number, such as days since the "
        f"start, list it in {format_option('categorical')}, or drop it{format_drop_hint()}."
    )


def _to_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _convert_numeric(series: pd.Series) -> Column:
    try:
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
    except OverflowError:
        raise ValueError(f"Column {series.name!r} has values beyond 1e308. Rescale it.") from None
    if n_infinite := np.count_nonzero(np.isinf(values)):
        raise ValueError(
            f"Column {series.name!r} has {n_infinite} infinite value(s). Replace them with finite "
            f"numbers, or with missing values and pass {format_option('missing', 'drop')}."
        )
    return Column(series.name, values)


def _convert_categorical(series: pd.Series) -> Column:
    drop_hint = format_drop_hint()
    try:
        # From a Series of objects, pandas 2 would convert the levels, and overflow on huge ones.
        codes, levels = pd.factorize(series.to_numpy() if series.dtype == object else series)
    except TypeError as error:
        raise TypeError(
            f"Column {series.name!r} has neither numbers nor labels ({error}). Drop it{drop_hint}."
        ) from None
    if len(levels) > max((n_present := np.count_nonzero(codes >= 0)) / 2, 10):
        raise ValueError(
            f"Column {series.name!r} has {len(levels):,} categories in {n_present:,} rows, like an "
            f"identifier or free text. Drop it{drop_hint}, or convert measurements to numbers."
        )
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {series.name!r} has {len(levels):,} categories; the limit is {MAX_LEVELS}. "
            f"Merge rare categories, or drop it{drop_hint} if it is an identifier or free text."
        )
    return Column(series.name, np.where(codes < 0, np.nan, codes), tuple(levels))


def parse_numbers(text: "pd.Series[str]", hint: str = "") -> "pd.Series[float] | None":
    """Parse `text`, or return None for times and labels. Raise if only some values are numbers."""
    is_plain = text.str.fullmatch(_PLAIN_NUMBER)
    if is_plain.all():
        return text.astype(float)
    sample = _sample_text(text)
    numeric = sample.str.fullmatch(_FORMATTED_NUMBER) & ~sample.str.fullmatch(_INTERVAL)
    if is_time_text(text) or not (
        numeric.mean() > 0.5
        or sample[numeric].nunique() > max(sample.nunique() / 2, 3)
        or sample[sample.str.fullmatch(_NUMBER_WITH_UNIT, case=False)].nunique()
        > _MAX_LEVELS_WITH_UNIT
    ):
        return None
    row, value = next(iter(text[~is_plain].items()))
    raise ValueError(
        f"Column {text.name!r} looks numeric, but in row {row}, {value[:40]!r} is not a plain "
        f"number. Correct such values, {hint}list the column in {format_option('categorical')}, "
        f"or drop it{format_drop_hint()}."
    )


def is_time_text(text: "pd.Series[str]") -> bool:
    """Test whether most values are dates, months, quarters, times of day or durations."""
    return bool(_sample_text(text).str.fullmatch(_TIME, case=False).mean() > 0.5)


def parse_times(series: "pd.Series[Any]") -> "pd.Series[Any]":
    """Parse dates to datetime64 and times of day to timedelta64. Raise if they are ambiguous."""
    text = series.astype("string").str.strip()
    present = text.dropna()
    times: pd.Series[Any]
    if present.str.fullmatch(_TIME_OF_DAY).all() and present.str.count(":").nunique() == 1:
        has_seconds = present.iloc[0].count(":") == 2
        times = pd.to_timedelta(text if has_seconds else text + ":00", errors="coerce")
    else:
        dates = text.where(text.str.fullmatch(f"{_FULL_DATE}|{_PERIOD}", case=False).fillna(False))
        times = pd.to_datetime(
            dates, errors="coerce", format="mixed", dayfirst=_is_day_first(present), utc=True
        ).dt.tz_localize(None)
    if len(unparsed := text[times.isna() & text.notna()]):
        raise ValueError(
            f"In column {series.name!r}, {unparsed.iloc[0][:40]!r} cannot be read as a time. Write "
            "times as numbers, or as dates such as 2024-01-31."
        )
    return times


def _is_day_first(dates: "pd.Series[str]") -> bool:
    fields = dates.drop_duplicates().str.extract(f"^{_DAY_AND_MONTH}$").dropna()
    if fields.empty:
        return False
    day_first = (fields[0].astype(int) > 12).any() or (fields[1] == ".").all()
    month_first = (fields[2].astype(int) > 12).any()
    # pandas would also swap the day and month of the dates that start with the year.
    if day_first == month_first or len(fields) < dates.nunique():
        raise ValueError(
            f"In column {dates.name!r}, dates such as {dates.iloc[0]!r} could have the day or the "
            "month first. Write them as 2024-01-31."
        )
    return bool(day_first)


def _sample_text(text: "pd.Series[str]") -> "pd.Series[str]":
    return text.sample(_SAMPLE_SIZE, random_state=0) if len(text) > _SAMPLE_SIZE else text
