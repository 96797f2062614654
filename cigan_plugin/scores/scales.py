"""Other scales than the normalized one, on which all continuous columns may be simpler."""

from collections.abc import Iterator, Sequence

import numpy as np

from cigan_plugin.models.penalized.design import Design
from cigan_plugin.models.penalized.family import FamilyModel
from cigan_plugin.models.transforms import (
    NormalScores,
    Pipeline,
    Standardizer,
    Transform,
    get_normalizing_transform,
)
from cigan_plugin.scores.likelihood import AdditiveScore, FullScore, build_design
from cigan_plugin.table import Column

_N_JACOBIAN_INTERVALS = 200
# A value this many robust standard deviations out would dominate a least-squares fit.
_MAX_RAW_VALUE = 20
# In nats for each value: the least negentropy for which normal scores are tried, and the least
# absolute log Jacobian of a scale that differs from the normalized one.
_MIN_NEGENTROPY, _MIN_LOG_JACOBIAN = 0.03, 0.002


def fit_model(child: Column, parents: Sequence[Column], alpha: float) -> FamilyModel:
    """Return the full score's model of `child`, on the normalized or the measured scale.

    All columns must be complete and vary. `alpha` is the per-pair significance level.
    """

    def fit(design: Design) -> FamilyModel:
        return FullScore(AdditiveScore(design)).fit(0, (1 << len(design.columns)) - 2)

    model = fit(design := build_design([child, *parents], alpha))
    if 0 not in (transforms := _get_raw_transforms(design)):
        return model
    raw = fit(Design(design.columns, design.penalty, transforms))
    return raw if raw.gain + compute_log_jacobian(child, transforms[0]) > model.gain else model


def _get_raw_transforms(design: Design) -> dict[int, Pipeline]:
    return {
        x: Pipeline([column.scaler, Standardizer.fit(column.standardized)])
        for x, column in enumerate(design.columns)
        if design.is_continuous[x] and np.abs(column.standardized).max() <= _MAX_RAW_VALUE
    }


def iter_alternative_scales(score: FullScore) -> Iterator[tuple[Design, float, float]]:
    """Yield a design, the offset of its scores, and the ratio of terms that it may need at most.

    Sums are simplest as measured, and sums seen through monotone maps as normal scores.
    """
    design = score.design
    columns = {x: design.columns[x] for x in design.bases if design.is_continuous[x]}
    n_values = design.n_rows * len(columns)
    scales = [(_get_raw_transforms(design), 0, 1.0)]
    if sum(score(x, 0) for x in columns) > _MIN_NEGENTROPY * n_values:
        maps = {
            x: NormalScores.fit(column.normalized.astype(float)) for x, column in columns.items()
        }
        normal = {x: Pipeline([get_normalizing_transform(columns[x]), maps[x]]) for x in maps}
        scales.append(
            (
                normal,
                sum(len(m.knots) for m in maps.values()),
                score.settings.normal_score_term_ratio,
            )
        )
    for transforms, n_parameters, max_term_ratio in scales:
        jacobians = [compute_log_jacobian(columns[x], transforms[x]) for x in transforms]
        if sum(map(abs, jacobians)) > _MIN_LOG_JACOBIAN * n_values:
            offset = sum(jacobians) - n_parameters / 2
            yield Design(design.columns, design.penalty, transforms), offset, max_term_ratio


def compute_log_jacobian(column: Column, transform: Transform) -> float:
    """Return the log Jacobian from the normalized column to its `transform`, at unit variance."""
    old, new = column.normalized.astype(float), transform.transform(column.values)
    ranks = np.linspace(0, len(old) - 1, min(_N_JACOBIAN_INTERVALS, len(old))).astype(int)
    ends = np.argsort(old)[ranks]
    before, after = (np.abs(np.diff(values[ends])) / values.std() for values in (old, new))
    is_valid = (before > 0) & (after > 0)
    ratios = after[is_valid] / before[is_valid]
    return float(np.average(np.log(ratios), weights=np.diff(ranks)[is_valid])) * len(old)
