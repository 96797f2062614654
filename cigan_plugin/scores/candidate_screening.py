"""Screening for parents that act only through an interaction or through the scale."""

from collections.abc import Mapping

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models.transforms import standardize
from cigan_plugin.scores.base import iter_members
from cigan_plugin.scores.likelihood import SLACK, FullScore

_N_SCREENED_TERMS = 3
# Pairs of variables with so few levels are screened together, at a cost quadratic in their number.
_MAX_PAIRED_LEVELS, _MAX_PAIRED_VARIABLES = 3, 40


def add_extra_candidates(
    score: FullScore, families: Mapping[int, int], rng: np.random.Generator
) -> None:
    """Give each child the variables that its residual still depends on, and them the child."""
    if not families:
        return
    design = score.design
    indices = design.starts[:-1, None] + np.arange(_N_SCREENED_TERMS)
    is_valid = indices < design.starts[1:, None]
    terms = design.terms[np.where(is_valid, indices, 0).ravel()]
    paired = [x for x in sorted(families) if design.columns[x].n_distinct <= _MAX_PAIRED_LEVELS]

    def add_candidates(child: int, mask: int) -> None:
        if mask not in score.extra_candidates[child]:
            score.extra_candidates[child].append(mask)

    for child, parents in families.items():
        residual, probes = design.terms[design.starts[child]], []
        if not design.columns[child].is_discrete:
            noise = score.fit(child, parents).compute_noise(rng) if parents else None
            residual = np.tanh((noise[0] if noise else residual) / 2, dtype=np.float32)
            probes = [residual, np.abs(residual)]
        probes += [
            residual * np.tanh(design.terms[design.starts[x]]) for x in iter_members(parents)
        ]
        if len(others := [x for x in paired if x != child][:_MAX_PAIRED_VARIABLES]) > 1:
            gains = _estimate_product_gains(design.terms[design.starts[others]], residual)
            i, j = np.unravel_index(gains.argmax(), gains.shape)
            if gains[i, j] > 2 * design.penalty.edge:
                add_candidates(child, 1 << others[i] | 1 << others[j])
        if not probes:
            continue
        squares = (standardize(np.array(probes)) @ terms.T) ** 2 / design.n_rows
        squares = squares.reshape(len(probes), *is_valid.shape) * is_valid
        gains = (squares / 2 - design.penalty.term).cumsum(axis=2).max(axis=(0, 2))
        gains[[child, *iter_members(parents)]] = -np.inf
        for x in np.argsort(-gains, kind="stable")[: score.settings.n_extra_candidates].tolist():
            if gains[x] > design.penalty.edge - SLACK:
                add_candidates(child, 1 << x)
                add_candidates(x, 1 << child)


def _estimate_product_gains(terms: Array, residual: Array) -> Array:
    """Return half the studentized chi-square of each product of two terms, as in a parity."""
    weighted = terms * residual
    squares = (weighted @ terms.T) ** 2 / (weighted**2 @ (terms**2).T + 1)
    return np.asarray(np.triu(squares, 1) / 2)
