"""The goodness of fit of one generator."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cigan_plugin._threads import single_blas_thread
from cigan_plugin._types import Array
from cigan_plugin.cache import Cache
from cigan_plugin.citests.query import select_complete_rows, sort_conditioning_set
from cigan_plugin.citests.result import format_given
from cigan_plugin.models.column_basis import encode_by_frequency
from cigan_plugin.table import MIN_ROWS, Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cigan_plugin.citests.generative import GenerativeProcedure

# One draw for the discriminator, and the rest for each row's mean and standard deviation.
_N_DRAWS = 33
_N_FOLDS = 4
# On this many rows the AUC has a standard error of 0.004.
_MAX_ROWS = 10_000
# Well-fitted generators stay below this AUC; a missed change of scale or shape exceeds it.
_MAX_AUC = 0.6
_STANDARD_ERRORS = 3


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """How well a generator imitates `x` given the columns `given`.

    This is a check of fit. It does not bound the test's error rate: a discriminator can miss
    a flaw, and small flaws add up over many rows.

    Attributes
    ----------
    score : float
        The area under the ROC curve of a fresh discriminator, on rows that it was not trained on.
        0.5 means that it cannot tell generated values from real ones; 1, that it always can.
    ok : bool
        False if the score is above 0.6 and above what chance gives on this many rows.
    curves : dict of ndarray
        Each network's loss at each training step.
    real, generated, expected : ndarray
        For each row: the value, one draw and the generator's mean, all on the generator's scale.
    levels : tuple or None
        For a categorical `x`, the labels of the codes in `real` and `generated`.
    """

    x: Hashable
    given: tuple[Hashable, ...]
    score: float
    ok: bool
    curves: dict[str, Array] = field(repr=False)
    real: Array = field(repr=False)
    generated: Array = field(repr=False)
    expected: Array = field(repr=False)
    levels: tuple[str, ...] | None = field(repr=False)

    def plot(self, ax: "Sequence[Axes] | None" = None) -> Array:
        """Draw the training curves, and real against generated values, on three axes."""
        from cigan_plugin.plotting.matplotlib.citests import plot_diagnosis

        values = self.real, self.generated, self.expected
        title = f"{self.x}{format_given(self.given)}"
        return plot_diagnosis(self.curves, *values, self.levels, self.score, self.ok, title, ax)


def diagnose_generator(
    procedure: "GenerativeProcedure", column: Column, others: Sequence[Column], cache: Cache
) -> Diagnosis:
    column, *others = select_complete_rows([column, *others], cache)
    given = sort_conditioning_set(others) if len(column) >= MIN_ROWS else ()
    if column.is_constant or not given:
        raise ValueError(
            f"There is no generator of {column.name!r} to diagnose: one is trained only for a "
            f"column that varies, given at least one other that varies, on {MIN_ROWS} or more rows."
        )
    with single_blas_thread:
        # The cache stores no loss curves, so training is repeated. It gives the same weights.
        weights, curves = procedure.train([(column, given)], cache, with_curves=True)[0]
        if cache.get_generator(key := procedure.compute_generator_key(column, given)) is None:
            cache.add_generators({key: weights})
        model = procedure.load_model((column, given), weights, cache)
        rng = procedure.make_rng("diagnose", column, *given)
        generated, *draws = model.sample_training_rows(_N_DRAWS, rng)
    real, expected = model.observed, np.mean(draws, axis=0)
    scale = np.std(draws, axis=0) + 0.01 * real.std()
    rows = rng.permutation(len(real))[:_MAX_ROWS]
    features = [
        np.vstack([model.context, expected, values, (values - expected) / scale]).T[rows]
        for values in (real, generated)
    ]
    score = _compute_held_out_auc(*features)
    # Under the null, an AUC on n pairs has variance 1 / (6 n) (Mann and Whitney).
    null_limit = 0.5 + _STANDARD_ERRORS / np.sqrt(6 * len(rows))
    ok = bool(score <= max(_MAX_AUC, null_limit))
    names = tuple(other.name for other in others)
    labels = _get_level_labels(column, real) if column.is_discrete else None
    return Diagnosis(column.name, names, score, ok, curves, real, generated, expected, labels)


def _compute_held_out_auc(real: Array, generated: Array) -> float:
    """Cross-validate boosted trees, which are independent of the adversarial networks."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    classifier = HistGradientBoostingClassifier(max_iter=60, max_depth=4, early_stopping=False)
    # A row's real and generated values share their Z, so they must share a fold.
    folds = PredefinedSplit(np.tile(np.arange(len(real)) % _N_FOLDS, 2))
    is_real = np.repeat([1, 0], len(real))
    features = np.vstack([real, generated])
    return float(cross_val_score(classifier, features, is_real, cv=folds, scoring="roc_auc").mean())


def _get_level_labels(column: Column, codes: Array) -> tuple[str, ...]:
    """Return the label of each code, joining the labels of pooled levels."""
    labels: dict[int, list[str]] = {}
    for row in np.unique(encode_by_frequency(column), return_index=True)[1]:
        value = column.values[row]
        label = f"{value:g}" if column.levels is None else str(column.levels[int(value)])
        labels.setdefault(int(codes[row]), []).append(label)
    return tuple(", ".join(labels[code]) for code in sorted(labels))
