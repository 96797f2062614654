"""The fallback conditioning set for a query whose set determines X or Y.

A determined variable and its inputs carry the same information, so no test can distinguish them.
The variable stays a candidate if the best-scoring parent set of the other variable includes it.
"""

from functools import partial

import numpy as np

from cigan_plugin.cache import Cache
from cigan_plugin.citests.calibrated.base import CalibratedProcedure
from cigan_plugin.citests.query import ResolvedQuery
from cigan_plugin.models.column_basis import encode_response
from cigan_plugin.models.regression.determinism import is_determined
from cigan_plugin.models.regression.least_squares import fit_regression
from cigan_plugin.scores.base import iter_members
from cigan_plugin.scores.likelihood import AdditiveScore, FullScore, build_design, subsample_columns
from cigan_plugin.scores.settings import DEFAULT_SETTINGS
from cigan_plugin.table import Column

# The significance level for adding a column to a parent set.
_ALPHA = 0.01
# A total and one part explain as much as both parts. The parts are less correlated, so a parent set
# is penalized by this many nats per unit of -log det(correlation).
_COLLINEARITY_PENALTY = 3.0
# Parent sets whose scores differ by less than this, in nats, are tied.
_TIE_TOLERANCE = 0.5


def find_simpler_set(
    procedure: CalibratedProcedure, query: ResolvedQuery, cache: Cache
) -> list[Column] | None:
    """Return the determined variable's co-parents, or None if the best parent set omits it."""
    x, y, given = query.x, query.y, query.given
    basis = procedure.get_basis(given, len(x), cache)
    determined = [
        c for c in (x, y) if is_determined(c, given, fit_regression(encode_response(c), basis))
    ]
    columns = sorted([x, y, *given], key=lambda column: column.sort_key)
    sample = subsample_columns(columns, DEFAULT_SETTINGS.max_rows)
    key = "explanations", *(column.digest for column in columns)
    score = FullScore(
        AdditiveScore(cache.get_or_compute(key, partial(build_design, sample, _ALPHA)))
    )
    for column in determined or (x, y):
        candidate, child = columns.index(column), columns.index(y if column is x else x)
        others = (1 << len(columns)) - 1 - (1 << candidate) - (1 << child)
        compute_score = partial(_compute_penalized_score, score, child)
        excluding = max(_find_parent_sets(score, child, others, 0), key=compute_score)
        including = max(
            _find_parent_sets(score, child, others, 1 << candidate, excluding), key=compute_score
        )
        is_competitive = compute_score(including) > compute_score(excluding) - _TIE_TOLERANCE
        if is_competitive and including & others != others:
            return [columns[z] for z in iter_members(including & others)]
    return None


def _find_parent_sets(
    score: FullScore, child: int, allowed: int, required: int, alternative: int = 0
) -> list[int]:
    """Return local optima, from `required` alone and from `alternative` less each member."""
    starts = [0, *(alternative ^ 1 << x for x in iter_members(alternative))]
    if allowed.bit_count() <= 4:
        starts.append(allowed)
    return [score.select_parents(child, start | required, allowed, required) for start in starts]


def _compute_penalized_score(score: FullScore, child: int, parents: int) -> float:
    linear_indices = score.design.starts[list(iter_members(parents))]
    collinearity = -np.linalg.slogdet(score.design.gram[np.ix_(linear_indices, linear_indices)])[1]
    return score(child, parents) - _COLLINEARITY_PENALTY * min(float(collinearity), 3)
