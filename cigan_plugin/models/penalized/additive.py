"""Fits that need only the Gram matrix, so that their cost does not grow with the rows."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models.penalized.design import Design
from cigan_plugin.models.penalized.selection import select_terms


class AdditiveFit(NamedTuple):
    """A sum of one curve for each parent: its penalized Gaussian gain, and its selected terms."""

    gain: float
    terms: Array
    coefficients: Array
    explained: float


def fit_additive(design: Design, child: int, parents: Sequence[int]) -> AdditiveFit:
    """Regress the child's first term on the parents' terms."""
    if not parents:
        return AdditiveFit(0.0, np.empty(0, dtype=np.int64), np.empty(0), 0.0)
    spans = [design.spans[x] for x in parents]
    blocks = np.array([(end, 1) for end in accumulate(map(len, spans))])
    terms, n_rows = np.concatenate([*spans, design.spans[child][:1]]), float(design.n_rows)
    coefficients, variance, cost = select_terms(
        design.gram, terms, blocks, design.costs[terms], n_rows
    )
    selected, total = coefficients.nonzero()[0], design.gram[terms[-1], terms[-1]]
    gain = n_rows / 2 * math.log(total / variance) - cost
    return AdditiveFit(gain, terms[selected], coefficients[selected], max(total - variance, 0))


def estimate_removal_losses(design: Design, fit: AdditiveFit, parents: Sequence[int]) -> Array:
    """Estimate the fraction of the child's variance that each parent alone explains."""
    precision = np.linalg.inv(design.gram[fit.terms[:, None], fit.terms])
    losses = fit.coefficients**2 / precision.diagonal()
    columns = design.column_indices[fit.terms]
    return np.bincount(columns, losses, minlength=len(design.spans))[list(parents)]


def compute_canonical_gain(design: Design, child: int, parents: Sequence[int]) -> float:
    """Return Wilks's likelihood ratio of a category's indicators and its parents' first terms."""
    responses = design.spans[child]
    blocks = [design.spans[x][: None if x in design.codes else 1] for x in parents]
    regressors = np.concatenate(blocks)
    first, second, joint = (
        np.linalg.slogdet(design.gram[terms[:, None], terms])[1]
        for terms in (responses, regressors, np.concatenate([responses, regressors]))
    )
    # Bartlett's correction. No parents can tell more about a category than its entropy.
    n_rows = design.n_rows - (len(responses) + len(regressors) + 1) / 2
    gain = n_rows * min((first + second - joint) / 2, math.log(len(responses) + 1))
    degrees = len(responses) * np.array([len(block) for block in blocks])
    return float(gain - design.penalty.compute_edge_cost(degrees).sum())
