"""Validation of a user's data and of the table options."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cigan_plugin._options import check_choice, check_number, format_option, suggest_name
from cigan_plugin._types import Array
from cigan_plugin.table.column import MIN_ROWS, Column
from cigan_plugin.table.column_types import MAX_LEVELS, convert_series
from cigan_plugin.table.experiments import Experiments, resolve_experiments
from cigan_plugin.table.layout import RowLayout, RowStructure, detect_structure, warn_dependent_rows
from cigan_plugin.table.redundancy import check_copies, find_duplicate_rows
from cigan_plugin.table.series import RowOrder, format_lagged_name, has_informative_lag, sort_rows
from cigan_plugin.table.value_checks import check_values

MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 100_000_000
# With fewer rows per distinct value, a numeric context is a quantity, such as a time index.
_MIN_ROWS_PER_CONTEXT = 10

TABLE_OPTIONS: Mapping[str, Any] = {
    "categorical": None,
    "missing": "error",
    "rows": "auto",
    **dict.fromkeys(["groups", "time", "lags", "context", "targets"]),
}
"""The options of `Table` that every test accepts, with their defaults."""


class ColumnLookup:
    """A map from column names or indices to validated indices."""

    def __init__(self, names: tuple[Hashable, ...]):
        self.names = names
        self._index_by_name = {name: index for index, name in enumerate(names)}
        self._has_integer_names = any(map(_is_integer, names))

    def get_index(self, name: Any) -> int:
        """Return a column's index. An integer is an index unless the names are integers."""
        if _is_integer(name) and not self._has_integer_names:
            return self.resolve_index(name)
        if not isinstance(name, Hashable) or name not in self._index_by_name:
            raise ValueError(f"There is no column {name!r}. {suggest_name(name, self.names)}")
        return self._index_by_name[name]

    def resolve_index(self, column: Any) -> int:
        """Like `get_index`, but an integer is always an index, as in causal-learn."""
        if not _is_integer(column):
            return self.get_index(column)
        last = len(self.names) - 1
        if not 0 <= column <= last:
            raise ValueError(f"Column index {column} is out of range. Use 0 to {last}.")
        return int(column)

    def resolve_options(self, **options: Hashable) -> dict[str, int]:
        """Map each option that is not None to its column's index; the columns must differ."""
        option_by_index: dict[int, str] = {}
        for option, name in options.items():
            if name is None:
                continue
            if not isinstance(name, Hashable):
                raise TypeError(f"{option} must be the name of one column; got {type(name)}.")
            index = self.get_index(name)
            if (other := option_by_index.setdefault(index, option)) != option:
                raise ValueError(
                    f"Column {self.names[index]!r} cannot be both {format_option(other)} and "
                    f"{format_option(option)}. Omit one of these options."
                )
        return {option: index for index, option in option_by_index.items()}


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


class Table(ColumnLookup):
    """A validated copy of an array or a DataFrame; `CITest` and `discover` describe the options.

    `allow_redundant` skips the check for copies of columns. The rows are sorted by `groups` and
    `time`, which are not variables. With `lags`, columns such as ``x[t-1]`` are appended, and
    ``lagged`` maps the index of each to (index of its variable, lag).
    """

    def __init__(
        self,
        data: Any,
        *,
        categorical: Iterable[Hashable] | None = None,
        missing: str = "error",
        rows: str = "auto",
        groups: Hashable = None,
        time: Hashable = None,
        lags: int | None = None,
        context: Hashable = None,
        targets: Mapping[Any, Any] | None = None,
        allow_redundant: bool = False,
    ):
        check_choice("missing", missing, ["error", "drop"])
        _check_row_options(rows, groups, lags, context, targets)
        frame = _to_frame(data, [groups, time])
        inputs = ColumnLookup(tuple(frame.columns))
        label_indices = inputs.resolve_options(groups=groups, time=time, context=context)
        context_index = label_indices.pop("context", None)
        categorical_indices = _resolve_categorical(frame, inputs, categorical, context_index)
        labels = {option: frame.iloc[:, index] for option, index in label_indices.items()}
        if lags and isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
            labels.setdefault("time", frame.index.to_series(name=frame.index.name or "the index"))
        order = sort_rows(len(frame), labels.get("groups"), labels.get("time"), regular=bool(lags))
        self._set_columns(
            convert_series(series, categorical=index in categorical_indices)
            for index, (_, series) in enumerate(frame.items())
            if index not in label_indices.values()
        )
        if len(self.columns) < (1 if lags else 2):
            raise ValueError(f"data must have at least 2 columns; got {len(self.columns)}.")
        if not any(column.is_complete for column in self.columns):
            is_nonempty = np.any([column.present for column in self.columns], axis=0)
            self._keep_rows(is_nonempty)
            order = order.select_rows(is_nonempty)
        check_values(self.columns, missing)
        if not allow_redundant:
            check_copies(self.columns)
        if labels:
            self._keep_rows(order.rows)

        self.experiments: Experiments | None = None
        if context_index is not None:
            column = self.columns[self.names.index(inputs.names[context_index])]
            self.experiments = resolve_experiments(
                column, targets, lambda name: self.get_index(inputs.names[inputs.get_index(name)])
            )
        # A saved graph can store only string keys.
        targets = targets and {str(label): names for label, names in targets.items()}
        given = {"groups": groups, "time": time, "lags": lags, "context": context}
        self.row_options = {k: v for k, v in {**given, "targets": targets}.items() if v is not None}
        self.lags = int(lags or 0)
        self.lagged: dict[int, tuple[int, int]] = {}
        if lags:
            self._add_lags(order, has_group_effects=rows == "auto")
        elif rows == "independent":
            self.structure = RowStructure(RowLayout(np.unique_counts(order.group).counts, False))
        elif labels:
            self.structure = detect_structure(self.columns, np.unique_counts(order.group).counts)
        else:
            if (is_duplicate := find_duplicate_rows(self.columns)).any():
                self._keep_rows(~is_duplicate)
            self.structure = detect_structure(self.columns, np.array([self.n_rows]))
            serial = [self.columns[index] for index in sorted(self.structure.dependent_columns)]
            warn_dependent_rows(int(is_duplicate.sum()), serial)

    @property
    def n_rows(self) -> int:
        return len(self.columns[0])

    def take(self, rows: Array) -> "Table":
        """Return the table of the ascending row indices `rows`, without validating it again."""
        subset = copy(self)
        subset._keep_rows(rows)
        subset.structure = self.structure._replace(layout=self.structure.layout.take(rows))
        return subset

    def subsample(self, fraction: float, rng: np.random.Generator) -> "Table":
        """Sample a fraction of the rows: whole groups, blocks of a series, or single rows."""
        rows = self.structure.sample_rows(fraction, rng)
        if len(rows) < MIN_ROWS:
            raise ValueError(
                f"With {format_option('fraction', fraction)}, a subsample has only {len(rows)} "
                f"rows, and needs {MIN_ROWS}. Increase it, or pass more rows."
            )
        return self.take(rows)

    def _set_columns(self, columns: Iterable[Column]) -> None:
        self.columns = tuple(columns)
        super().__init__(tuple(column.name for column in self.columns))

    def _keep_rows(self, rows: Array) -> None:
        self.columns = tuple(column.take(rows) for column in self.columns)

    def _add_lags(self, order: RowOrder, *, has_group_effects: bool) -> None:
        columns, lags = self.columns, self.lags
        rows = order.find_rows_with_history(lags)
        if len(rows) < MIN_ROWS:
            raise ValueError(
                f"Only {len(rows)} rows have all of their last {lags} period(s) in data, and a "
                f"search needs {MIN_ROWS}. Reduce {format_option('lags')}, or pass longer series."
            )
        context = self.experiments and self.experiments.context
        variables = [
            i for i, c in enumerate(columns) if i != context and has_informative_lag(c.values, rows)
        ]
        check_size(len(rows), len(columns) + lags * len(variables))
        pairs = [(index, lag) for lag in range(1, lags + 1) for index in variables]
        self.lagged = dict(enumerate(pairs, len(columns)))
        lagged_columns = [
            Column(format_lagged_name(column.name, lag), column.values[rows - lag], column.levels)
            for column, lag in ((columns[index], lag) for index, lag in pairs)
        ]
        if conflicts := [column.name for column in lagged_columns if column.name in self.names]:
            raise ValueError(
                f"{format_option('lags', lags)} generates the column names {conflicts}, which "
                "already exist in data. Rename those columns."
            )
        self._set_columns([*(column.take(rows) for column in columns), *lagged_columns])
        # Conditioning on lags accounts for autocorrelation, but not for group effects.
        sizes = np.unique_counts(order.group[rows]).counts
        dependent = range(len(self.columns)) if has_group_effects and len(sizes) > 1 else ()
        self.structure = RowStructure(RowLayout(sizes, False), frozenset(dependent), is_series=True)


def as_table(data: Any, options: Mapping[str, Any], *, allow_redundant: bool = False) -> Table:
    """Build a `Table` with the `TABLE_OPTIONS` among `options`, unless `data` already is one."""
    if isinstance(data, Table):
        return data
    if options.get("variant") == "paper":
        reject_groups_option(options, format_option("variant", "paper"))
    table_options = {name: options[name] for name in TABLE_OPTIONS if name in options}
    return Table(data, **table_options, allow_redundant=allow_redundant)


def reject_groups_option(options: Mapping[str, Any], test: str) -> None:
    """Raise if a test for independent rows gets `groups`, except to separate lagged series."""
    if options.get("groups") is not None and not options.get("lags"):
        raise ValueError(
            f"{test} assumes independent rows, so it cannot allow for {format_option('groups')}. "
            f"Use {format_option('test', 'rcit')} in its default variant."
        )


def check_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"The table has {n_rows:,} rows and {n_columns:,} columns; the limits are {MAX_ROWS:,} "
            f"rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Sample rows or select columns."
        )


def _check_row_options(rows: str, groups: Any, lags: Any, context: Any, targets: Any) -> None:
    check_choice("rows", rows, ["auto", "independent"])
    if lags is not None:
        check_number("lags", lags, 0, MAX_COLUMNS, integer=True)
    if rows == "independent" and groups is not None and not lags:
        raise ValueError(
            f"{format_option('groups', groups)} declares dependent rows, which contradicts "
            f"{format_option('rows', rows)}. Leave out one of the two."
        )
    if targets is not None and context is None:
        raise ValueError(
            f"{format_option('targets')} needs {format_option('context')}, the column that "
            "identifies each row's experiment."
        )


def _resolve_categorical(
    frame: pd.DataFrame, lookup: ColumnLookup, categorical: Any, context_index: int | None
) -> set[int]:
    """Return the indices of `categorical`, and of a context with few distinct values."""
    if categorical is not None and not pd.api.types.is_list_like(categorical):
        raise TypeError(f"categorical must be a list of columns, such as [{categorical!r}].")
    indices = set() if categorical is None else set(map(lookup.get_index, categorical))
    max_levels = min(len(frame) // _MIN_ROWS_PER_CONTEXT, MAX_LEVELS)
    if context_index is not None and frame.iloc[:, context_index].nunique() <= max_levels:
        indices.add(context_index)
    return indices


def _to_frame(data: Any, label_names: Sequence[Any]) -> pd.DataFrame:
    """Convert `data` to a DataFrame, with the index levels in `label_names` as columns."""
    if isinstance(data, str | Path):
        raise TypeError("data must be an array or a DataFrame; got a path. Use read_table.")
    if not isinstance(data, pd.DataFrame):
        data = np.asanyarray(data)
        if data.ndim != 2:
            raise ValueError(
                "data must be a DataFrame or a two-dimensional array with one row per "
                f"observation; got shape {data.shape}."
            )
        check_size(*data.shape)
        # pandas cannot count values in non-native byte order, which some binary formats have.
        data = data if data.dtype.isnative else data.astype(data.dtype.newbyteorder())
        return pd.DataFrame(data, columns=[f"X{i + 1}" for i in range(data.shape[1])], copy=False)
    check_size(*data.shape)
    if data.columns.has_duplicates:
        repeated = list(data.columns[data.columns.duplicated()].unique())
        raise ValueError(f"The column names of data must be unique; repeated: {repeated}.")
    names = [name for name in label_names if isinstance(name, str) and name in data.index.names]
    added = {name: data.index.get_level_values(name) for name in names if name not in data.columns}
    frame: pd.DataFrame = data.assign(**added) if added else data
    return frame
