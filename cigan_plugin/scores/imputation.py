"""Complete columns for the score, which must compare all families on the same rows.

Only the score sees these values. The tests of its edges use the rows that were observed.
"""

from collections.abc import Sequence

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.scores.base import iter_members, to_mask
from cigan_plugin.scores.likelihood import AdditiveScore, build_design
from cigan_plugin.scores.scales import fit_model
from cigan_plugin.table import Column

# Each round draws from fits on the last round's draws, and so recovers more of the dependence.
_N_ROUNDS = 3
# The level at which a column predicts another; lenient, as an omitted one biases the draws.
_ALPHA = 0.01


def impute_columns(
    columns: Sequence[Column], rng: np.random.Generator
) -> tuple[list[Column], Array]:
    """Impute by chained equations (van Buuren 2007), drawing from the score's own models.

    Also return, for each pair, the factor by which imputation overstates its evidence: all rows
    over those in which both were observed, or in which a column imputed from both was.
    """
    present = np.array([column.present for column in columns], dtype=np.float32)
    inflation = present.shape[1] / np.maximum(present @ present.T, 1).astype(float)
    incomplete = [x for x, column in enumerate(columns) if not column.is_complete]
    filled, predictors = list(columns), {}
    for x in incomplete:
        observed = columns[x].sorted_values if columns[x].present.any() else np.zeros(1)
        filled[x] = _fill(columns[x], rng.choice(observed, np.count_nonzero(~columns[x].present)))
    varying = to_mask(x for x, column in enumerate(filled) if not column.is_constant)
    for _ in range(_N_ROUNDS if incomplete else 0):
        score = AdditiveScore(build_design(filled, _ALPHA))
        for x in (x for x in incomplete if varying >> x & 1):
            column, selected = columns[x], score.select_parents(x, 0, varying ^ 1 << x, 0)
            parents = {z: filled[z].take(column.present) for z in iter_members(selected)}
            if parents := {z: parent for z, parent in parents.items() if not parent.is_constant}:
                model = fit_model(
                    child := column.take(column.present), list(parents.values()), _ALPHA
                )
                rows = [
                    parents[z].recode(filled[z].values[~column.present], filled[z]) for z in parents
                ]
                draws = model.sample(np.array(rows), 1, rng)[0]
                filled[x], predictors[x] = _fill(column, column.recode(draws, child)), list(parents)
    for x, members in predictors.items():
        block = np.ix_(members, members)
        inflation[block] = np.maximum(inflation[block], inflation[x, x])
    return filled, inflation


def _fill(column: Column, draws: Array) -> Column:
    values = column.values.copy()
    values[~column.present] = draws
    return Column(column.name, values, column.levels)
