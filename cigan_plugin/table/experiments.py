"""The `context` column of experiments, sites or regimes, and their intervention targets."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from cigan_plugin._options import format_option, suggest_name
from cigan_plugin.table.column import Column


class Experiments(NamedTuple):
    """The index of the context column and, for each of its levels, the indices of the targets."""

    context: int
    targets: Mapping[Hashable, frozenset[int]]


def resolve_experiments(
    context: Column, targets: Any, get_index: Callable[[Hashable], int]
) -> Experiments:
    """Validate the `targets` option and convert its column names to indices."""
    context_index, option = get_index(context.name), format_option("targets")
    if targets is None:
        return Experiments(context_index, {})
    if not isinstance(targets, Mapping):
        raise TypeError(
            f"targets takes a dict from values of {context.name!r} to lists of columns, such "
            f"as {{'inhibitor': ['kinase']}}; got {targets!r}."
        )
    if context.levels is None:
        raise ValueError(
            f"{option} needs a context of experiments, but {context.name!r} is numeric with "
            f"{context.n_distinct:,} distinct values. Pass a categorical column."
        )
    # The command line passes levels as text, in which "1" also matches 1.0.
    levels = {}
    for level in context.levels:
        levels[str(level)] = level
        if isinstance(level, float) and level.is_integer():
            levels[str(int(level))] = level
    target_indices = {}
    for label, names in targets.items():
        if str(label) not in levels:
            raise ValueError(
                f"{option} names the experiment {label!r}, which is no value of "
                f"{context.name!r}. {suggest_name(label, context.levels)}"
            )
        name_list = names if isinstance(names, list | set | frozenset | tuple) else [names]
        target_indices[levels[str(label)]] = indices = frozenset(map(get_index, name_list))
        if context_index in indices:
            raise ValueError(f"The context {context.name!r} cannot be one of its own targets.")
    return Experiments(context_index, target_indices)
