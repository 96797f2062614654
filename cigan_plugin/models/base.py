"""The interface of every fitted model of one variable given others."""

from abc import ABC, abstractmethod

import numpy as np

from cigan_plugin._types import Array
from cigan_plugin.models.distributions import Distribution


class ConditionalModel(ABC):
    """A fitted conditional distribution, which can be evaluated on new rows.

    `parents` is always (parents, rows) and `values` is (rows,). Both are encoded as
    `Column.values` are: numbers in their own units, and categories as indices into the levels of
    the column that was fitted.
    """

    @abstractmethod
    def predict_distribution(self, parents: Array) -> Distribution:
        """Return each row's distribution of the variable."""

    def predict(self, parents: Array) -> Array:
        """Return the conditional means; for unordered levels, use `predict_distribution`."""
        return self.predict_distribution(parents).mean

    def compute_log_density(self, values: Array, parents: Array) -> Array:
        """Return each row's log density, or its log probability if the variable is discrete."""
        return self.predict_distribution(parents).compute_log_density(values)

    def sample(self, parents: Array, count: int, rng: np.random.Generator) -> Array:
        """Return (count, rows) draws."""
        return self.predict_distribution(parents).sample(count, rng)

    def compute_residuals(self, values: Array, parents: Array) -> Array:
        return np.asarray(values - self.predict(parents))
