"""Penalized forward selection on a Gram matrix. Plain loops keep the compilation short."""

import math

import numpy as np

from cigan_plugin._compilation import compile_kernel
from cigan_plugin._types import Array

# A term with a smaller fraction of its variance residual is linearly dependent on the others.
_TOLERANCE = 1e-6


@compile_kernel
def select_terms(
    gram: Array, terms: Array, blocks: Array, costs: Array, n_rows: float
) -> tuple[Array, float, float]:
    """Greedily add the prefix of a block of nested terms with the largest penalized gain.

    Parameters
    ----------
    gram : the products of any terms
    terms : (terms + 1,), the rows of `gram` to choose from, and then the response's
    blocks : (blocks, 2), where each ends in `terms`, and how many of its terms are always selected
    costs : (terms,)

    Returns
    -------
    The coefficients (zero where not selected), the residual sum of squares and the total cost.
    """
    last = len(terms) - 1
    residual, floors = np.empty((last + 1, last + 1)), np.empty(last + 1)
    for i in range(last + 1):
        floors[i] = _TOLERANCE * gram[terms[i], terms[i]]
        for j in range(last + 1):
            residual[i, j] = gram[terms[i], terms[j]]
    next_terms, selected = np.empty(len(blocks), np.int64), np.empty(last, np.int64)
    for block in range(len(blocks)):
        next_terms[block] = blocks[block - 1, 0] if block else 0
    factor, scratch = np.empty((last, last + 1)), np.empty((last, last + 1))
    n_selected, cost = 0, 0.0
    for step in range(len(blocks) + last):
        block, count, best = step, blocks[step, 1] if step < len(blocks) else 0, 0.0
        for other in range(0 if step < len(blocks) else len(blocks)):
            gain, n = _find_best_prefix(
                residual, floors, costs, next_terms[other], blocks[other, 0], n_rows, scratch
            )
            if gain > best:
                block, count, best = other, n, gain
        if block >= len(blocks):
            break
        for term in range(next_terms[block], next_terms[block] + count):
            cost += costs[term]
            if residual[term, term] > 10 * floors[term]:
                row, scale = factor[n_selected], 1 / math.sqrt(residual[term, term])
                for i in range(last + 1):
                    row[i] = residual[term, i] * scale
                for i in range(last + 1):
                    weight, target = row[i], residual[i]
                    for j in range(last + 1):
                        target[j] -= weight * row[j]
                selected[n_selected] = term
                n_selected += 1
        next_terms[block] += count
    coefficients = np.zeros(last)
    for i in range(n_selected - 1, -1, -1):
        value = factor[i, last]
        for j in range(i + 1, n_selected):
            value -= factor[i, selected[j]] * coefficients[selected[j]]
        coefficients[selected[i]] = value / factor[i, selected[i]]
    return coefficients, abs(residual[last, last]) + floors[last], cost


@compile_kernel
def _find_best_prefix(
    gram: Array, floors: Array, costs: Array, start: int, end: int, n_rows: float, factor: Array
) -> tuple[float, int]:
    """Return the largest penalized gain of a prefix of ``start:end``, and its length."""
    last = len(gram) - 1
    residual = before = abs(gram[last, last])
    best, count, cost = 0.0, 0, 0.0
    for i in range(end - start):
        pivot, covariance = gram[start + i, start + i], gram[start + i, last]
        for j in range(i):
            entry = gram[start + i, start + j]
            for k in range(j):
                entry -= factor[i, k] * factor[j, k]
            factor[i, j] = entry = entry * factor[j, j]
            pivot -= entry * entry
            covariance -= entry * factor[j, last]
        # The diagonal holds reciprocals, and zero for a term that adds nothing new.
        factor[i, i] = 1 / math.sqrt(pivot) if pivot > 10 * floors[start + i] else 0.0
        factor[i, last] = covariance = covariance * factor[i, i]
        residual = abs(residual - covariance * covariance)
        cost += costs[start + i]
        ratio = (before + floors[last]) / (residual + floors[last])
        if n_rows / 2 * (ratio - 1) > cost + best:
            gain = n_rows / 2 * math.log(ratio) - cost
            if gain > best:
                best, count = gain, i + 1
    return best, count


@compile_kernel
def estimate_candidate_gains(
    gram: Array, starts: Array, costs: Array, selected: Array, responses: Array, n_rows: float
) -> tuple[Array, Array]:
    """Estimate each variable's penalized gain beside the terms `selected`, by a score test.

    Also return the fraction of each term's variance that those leave unexplained.
    """
    size = len(gram)
    factor, unexplained, fractions = (
        np.empty((len(selected) + 1, size)),
        np.ones(size),
        np.zeros(size),
    )
    for i in range(len(selected) + len(responses)):
        is_selected = i < len(selected)
        term, rank = (
            (selected[i], i) if is_selected else (responses[i - len(selected)], len(selected))
        )
        row, source = factor[rank], gram[term]
        for k in range(size):
            row[k] = source[k]
        for j in range(rank):
            weight, source = factor[j, term], factor[j]
            for k in range(size):
                row[k] -= weight * source[k]
        scale = 1 / math.sqrt(abs(row[term]) + _TOLERANCE)
        if is_selected:
            for k in range(size):
                row[k] *= scale
                unexplained[k] -= row[k] * row[k]
        else:
            for k in range(size):
                fractions[k] += (row[k] * scale) ** 2 / (abs(unexplained[k]) + 100 * _TOLERANCE)
    gains = np.empty(len(starts) - 1)
    for x in range(len(gains)):
        gain, gains[x] = 0.0, -1e9
        for term in range(starts[x], starts[x + 1]):
            gain += n_rows / 2 * fractions[term] - costs[term] - (len(responses) - 1) / 2
            if gain > gains[x]:
                gains[x] = gain
    return gains, unexplained
