"""Corrections of a calibrated test: each takes a result and its context, and returns a result."""

from collections.abc import Callable
from typing import NamedTuple

from cigan_plugin.cache import Cache
from cigan_plugin.citests.query import ResolvedQuery, StatisticResult
from cigan_plugin.citests.statistic.features import Features, StatisticSettings
from cigan_plugin.models.regression.basis import Basis


class CorrectionContext(NamedTuple):
    query: ResolvedQuery
    features: tuple[Features, Features]
    joint_gain: float
    """The smaller of the two regressions' `joint_gain`."""
    basis: Basis
    cache: Cache
    settings: StatisticSettings
    refit: Callable[[], "Uncorrected"]
    """Runs the test again on refined regressions."""


Uncorrected = tuple[StatisticResult, CorrectionContext | None]
"""A result before the corrections, and its context if the query is testable."""
