"""RCIT and RCoT as published (Strobl, Zhang and Visweswaran, 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist

from cigan_plugin._batching import split_range
from cigan_plugin._types import Array
from cigan_plugin.citests.calibrated.rcit import RandomFeatureProcedure
from cigan_plugin.citests.procedure import QueryBatch
from cigan_plugin.citests.query import Given, StatisticResult, compute_set_key
from cigan_plugin.citests.statistic.tails import QuadraticForm
from cigan_plugin.models.column_basis import encode_indicators
from cigan_plugin.models.linalg import orthonormalize, project_out
from cigan_plugin.models.transforms import standardize
from cigan_plugin.table import Column
from cigan_plugin.table.column import select_rows

_BANDWIDTH_ROWS = 500


@dataclass(frozen=True)
class PaperRCIT(RandomFeatureProcedure):
    VERSION = 3

    def run_batch(self, batch: QueryBatch) -> Iterator[StatisticResult]:
        given, n_rows = batch.queries[0].given, len(batch.queries[0].x)
        key = self.key, compute_set_key(given)

        def build_basis() -> Array:
            features = self.compute_features(given, self.basis_size or 100)
            return orthonormalize(features, absolute=1e-10 * (n_rows - 1), relative=0)

        def compute_residuals(*columns: Column) -> Array:
            return batch.cache.get_or_compute(
                (*key, compute_set_key(columns)),
                lambda: project_out(self.compute_features(columns, self.n_features or 5), basis),
            )

        basis = batch.cache.get_or_compute(key, build_basis) if given else np.empty((0, n_rows))
        for query in batch.queries:
            y = compute_residuals(query.y, *given) if self.rcit else compute_residuals(query.y)
            build_form = partial(_build_cross_covariance_form, y=y)
            yield self.evaluate_form(query, build_form, compute_residuals(query.x), batch.with_null)

    def compute_features(self, columns: Given, count: int) -> Array:
        """Return (count, rows) standardized random Fourier features of a Gaussian kernel."""
        blocks = [encode_indicators(c.codes) if c.is_discrete else c.standardized for c in columns]
        points = standardize(np.vstack(blocks, dtype=np.float64))
        # Sampled across the table, whose first rows may be sorted and nearly equal.
        distances = pdist(points.T[select_rows(points.shape[1], _BANDWIDTH_ROWS)])
        bandwidth = np.median(distances[distances > 0]) if distances.any() else 1.0
        rng = self.make_rng("features", *columns)
        angles = rng.normal(size=(count, len(points))) / bandwidth @ points
        angles += rng.uniform(0, 2 * np.pi, (count, 1))
        # The reference implementation divides by the standard deviation with ddof=1.
        return np.asarray(standardize(np.cos(angles, out=angles)) * np.sqrt(1 - 1 / len(points.T)))


def _build_cross_covariance_form(x: Array, approx: str, y: Array) -> QuadraticForm:
    """Build the form of n times the squared cross-covariance of two sets of residuals."""
    n_rows = x.shape[1]
    covariance = np.zeros((len(x) * len(y),) * 2)
    for rows in split_range(n_rows):
        products = (x[:, None, rows] * y[:, rows]).reshape(len(covariance), -1)
        covariance += products @ products.T
    z_values = (x @ y.T).ravel() * np.sqrt(n_rows) / (n_rows - 1)
    return QuadraticForm(z_values, covariance / n_rows, approx)
