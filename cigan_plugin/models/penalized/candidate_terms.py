"""Candidate basis functions of a parent set, for penalized forward selection."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models.base import ConditionalModel
from cigan_plugin.models.column_basis import compute_link_terms
from cigan_plugin.models.linalg import compute_gram
from cigan_plugin.models.penalized.additive import AdditiveFit
from cigan_plugin.models.penalized.design import Design
from cigan_plugin.models.penalized.selection import select_terms

# Which terms of two parents are multiplied, simplest first.
_FACTORS = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1)]
# How many of those a parent gets with each one before it. Parents are sorted by strength, so
# adding a weak one removes no candidate of the others.
_PRODUCT_COUNTS = (8, 8, 8, 6, 3, 1, 1, 1, 1, 1)
_N_LINK_TERMS, _N_SCALE_TERMS = 5, 4
# Offered beyond the terms of the additive fit, as interactions or weights can reveal more.
_N_SPARE_TERMS = 3
# A curve with this many terms is offered all the finer ones.
_MIN_TERMS_FOR_FINE_BASIS = 7
# The first term of an optional block also pays for the choice of that block, in nats.
_BLOCK_COST = 1.5


class _Blocks(NamedTuple):
    """Arguments of `select_terms`: rows with the response's last, blocks, and extra costs."""

    rows: Array
    blocks: Array
    surcharges: Array


class CandidateTerms:
    """A constant, the parents' terms, their products, and link terms of the `additive` fit.

    Attributes
    ----------
    terms : (terms + 1, rows), whose last row is reserved for a response
    rows : the rows of the design that `terms` covers
    index : coefficients of `terms` that give the additive fit
    """

    def __init__(
        self,
        design: Design,
        child: int,
        parents: Sequence[int],
        additive: AdditiveFit,
        rows: Array | slice = slice(None),
    ):
        self.design, self.child, self.parents, self.rows = design, child, parents, rows
        columns = design.column_indices[additive.terms].tolist()
        ranks = (additive.terms - design.starts[columns]).tolist()
        counts, strengths = dict.fromkeys(parents, 0), dict.fromkeys(parents, 0.0)
        for x, rank, coefficient in zip(
            columns, ranks, additive.coefficients.tolist(), strict=True
        ):
            counts[x], strengths[x] = rank + 1, strengths[x] + coefficient**2
        spans = {}
        for x in sorted(parents, key=lambda x: -round(strengths[x], 4)):
            is_whole = counts[x] >= _MIN_TERMS_FOR_FINE_BASIS or design.columns[x].is_discrete
            spans[x] = design.all_spans[x][: None if is_whole else counts[x] + _N_SPARE_TERMS]
        self._counts = {x: len(span) for x, span in spans.items()}
        self._factors, self._location, self._scale = _make_blocks(tuple(self._counts.values()))
        own = np.concatenate(list(spans.values()))
        self.n_additive = len(own)
        self.index = np.zeros(self._location.rows[-1] + 1, dtype=np.float32)
        self.index[1 : 1 + len(own)] = (own[:, None] == additive.terms) @ additive.coefficients
        self._index_scale = math.sqrt(additive.explained + 1e-12)
        self.terms = self._expand(design.terms[own][:, rows])
        self._costs = self._location.surcharges + design.penalty.term
        self._costs[0], self._costs[1 : 1 + len(own)] = 0, design.costs[own]

    @property
    def response(self) -> Array:
        """The child's first term."""
        return self.design.terms[self.design.starts[self.child], self.rows]

    def take(self, rows: Array) -> "CandidateTerms":
        other = copy(self)
        other.rows, other.terms = rows, self.terms.take(rows, axis=1)
        return other

    def evaluate(self, values: Array) -> Array:
        """Return `terms` at new (parents, rows) `values`."""
        bases, by_parent = self.design.bases, dict(zip(self.parents, values, strict=True))
        own = [bases[x].evaluate(by_parent[x])[:count] for x, count in self._counts.items()]
        return self._expand(np.concatenate(own))

    def _expand(self, own: Array) -> Array:
        terms, end = np.empty((len(self.index), own.shape[1]), dtype=np.float32), 1 + len(own)
        terms[0], terms[1:end], terms[-1] = 1, own, 0
        for row, (first, second) in enumerate(self._factors, end):
            np.multiply(terms[first], terms[second], out=terms[row])
        if len(self.parents) > 1:
            terms[-2 - _N_LINK_TERMS] = index = self.index[:end] @ terms[:end] / self._index_scale
            terms[-1 - _N_LINK_TERMS : -1] = compute_link_terms(index, _N_LINK_TERMS)
        return terms

    def compute_gram(self, response: Array, root_weight: Array | None = None) -> Array:
        """Return the Gram matrix of the terms and `response`, with the design's noise floor."""
        self.terms[-1] = response
        gram = compute_gram(self.terms if root_weight is None else self.terms * root_weight)
        size = len(gram) + 1
        gram.reshape(-1)[size::size] += self.design.penalty.noise_floor * gram[0, 0]
        return gram

    def replace_response(self, gram: Array, response: Array) -> Array:
        """Put the unweighted products with another response into `gram`, in place."""
        self.terms[-1] = response
        gram[-1] = gram[:, -1] = self.terms @ self.terms[-1]
        return gram

    def select_location(self, gram: Array, n_rows: int | None) -> tuple[Array, float]:
        """Return a coefficient for each of `terms`, and the cost of those that are not zero.

        The residual variance is estimated from `n_rows` rows or, with None, known to be 1.
        """
        return _select(gram, self._location, self._costs, n_rows)

    def select_scale(self, gram: Array, n_rows: int | None) -> tuple[Array, float]:
        """As `select_location`, from the few terms that a log scale may have."""
        costs = self._scale.surcharges + self.design.penalty.term
        costs[0] = 0
        return _select(gram, self._scale, costs, n_rows)


@dataclass
class PenalizedModel(ConditionalModel):
    """A model on selected `candidates`."""

    gain: float
    candidates: CandidateTerms

    def compute_noise(self, rng: np.random.Generator) -> tuple[Array, Array] | None:
        """Return each fitted row's standardized noise and location; None without a noise model."""
        return None


def _select(
    gram: Array, blocks: _Blocks, costs: Array, n_rows: float | None
) -> tuple[Array, float]:
    if n_rows is None:
        # n/2 log(RSS_0 / RSS_1) tends to (RSS_0 - RSS_1) / 2 as n and both sums grow together.
        gram[-1, -1] = n_rows = 100 * gram[-1, -1] + 1e4
    selected, _, cost = select_terms(gram, blocks.rows, blocks.blocks, costs, float(n_rows))
    coefficients = np.zeros(len(gram), dtype=np.float32)
    coefficients[blocks.rows[:-1]] = selected
    return coefficients, cost


@lru_cache(maxsize=4096)
def _make_blocks(counts: tuple[int, ...]) -> tuple[list[tuple[int, int]], _Blocks, _Blocks]:
    """Return the factors of each product, and the blocks of the location and of the scale."""
    starts = list(accumulate(counts, initial=1))
    parents = [range(start, start + count) for start, count in zip(starts, counts, strict=False)]
    factors: list[tuple[int, int]] = []
    products = []
    for rank, (b, count) in enumerate(zip(parents, _PRODUCT_COUNTS, strict=False)):
        for a in parents[:rank]:
            start = starts[-1] + len(factors)
            factors += [(a[i], b[j]) for i, j in _FACTORS[:count] if i < len(a) and j < len(b)]
            products.append((range(start, starts[-1] + len(factors)), math.log(rank)))
    end = starts[-1] + len(factors)
    links = range(end, end + (1 + _N_LINK_TERMS) * (len(counts) > 1))

    def combine(forced: list[range], choices: list[tuple[range, float]]) -> _Blocks:
        forced, optional = [range(1), *forced], [block for block, _ in choices if block]
        ends = np.cumsum([len(block) for block in forced + optional])
        surcharges = np.zeros(ends[-1])
        extras = [_BLOCK_COST + extra for block, extra in choices if block]
        surcharges[ends[len(forced) - 1 : -1]] = extras
        rows = [row for block in forced + optional for row in block]
        is_forced = np.arange(len(ends)) < len(forced)
        return _Blocks(
            np.array([*rows, links.stop]), np.column_stack([ends, is_forced]), surcharges
        )

    location = combine(parents, [*products, (links[1:], 0)])
    scale = combine([], [(block[:_N_SCALE_TERMS], 0) for block in [*parents, links]])
    return factors, location, scale
