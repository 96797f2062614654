"""The generative model of one variable given a set: location, noise density, adversarial stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from cigan_plugin._lazy import cached_property
from cigan_plugin._types import Array
from cigan_plugin.models.base import ConditionalModel
from cigan_plugin.models.column_basis import encode_by_frequency, get_levels_by_frequency
from cigan_plugin.models.distributions import Continuous, Discrete, GaussianMixture, sample_indices
from cigan_plugin.models.linalg import compute_robust_scale
from cigan_plugin.models.neural import checks
from cigan_plugin.models.neural.adversarial import N_BASE_SAMPLES, AdversarialTrainer
from cigan_plugin.models.neural.batching import TrainingJob, TrainingResult, train_networks
from cigan_plugin.models.neural.settings import TrainingSettings
from cigan_plugin.models.neural.supervised import DensityTrainer, LocationTrainer
from cigan_plugin.models.regression.basis import BasisValues
from cigan_plugin.models.regression.least_squares import Regression, combine_terms
from cigan_plugin.models.transforms import Standardizer, get_normalizing_transform
from cigan_plugin.table import Column

_SKIPPED = np.empty(0, dtype=np.float32)
# Networks see residuals clipped to this multiple of their scale.
_RESIDUAL_CLIP = 8
# Inputs are padded to a power of two from here on, so that different sets share a batch.
_MIN_INPUTS = 8
# A regressor of small variance is shrunk away, and only a part of a network's mean is new.
_MEAN_GAIN = 3
# Least squares can put a level's probability at or below zero.
_MIN_PROBABILITY = 1e-4


class StageWeights(NamedTuple):
    """Each stage's weights; empty if it was skipped, or its location network was rejected."""

    location: Array = _SKIPPED
    density: Array = _SKIPPED
    adversarial: Array = _SKIPPED

    def to_array(self) -> Array:
        return np.concatenate([[len(stage) for stage in self], *self], dtype=np.float32)

    @classmethod
    def from_array(cls, packed: Array) -> Self:
        sizes, stages = np.split(packed, [len(cls._fields)])
        return cls(*np.split(stages, np.cumsum(sizes[:-1], dtype=int)))


@dataclass(frozen=True, eq=False)
class GenerativeModel(ConditionalModel):
    """A regression with normal noise, which each trained stage turns into a richer model.

    A discrete column needs the location alone, as its probabilities are its whole distribution.
    """

    column: Column
    first_fit: Regression
    regression: Regression
    training: TrainingSettings
    adversarial_trainer_type: type[AdversarialTrainer]
    seed: int
    weights: StageWeights = field(default_factory=StageWeights)

    def load_weights(self, packed: Array) -> Self:
        """Return this untrained model with the weights from `train_generative_models`."""
        weights = StageWeights.from_array(packed)
        model = self._add_location(weights.location) if len(weights.location) else self
        return replace(model, weights=weights)

    def predict_distribution(self, parents: Array) -> Continuous | Discrete:
        """Return each row's distribution before the adversarial stage, which has no density."""
        values = self.regression.basis.evaluate(parents)
        if not self.column.is_discrete:
            return self._predict_continuous(values)[0]
        pooled = _compute_probabilities(self.regression.predict(values))
        counts = np.bincount(encode_by_frequency(self.column))
        pools = np.arange(len(counts)) % len(pooled)
        fractions = counts / np.bincount(pools, counts)[pools]
        return Discrete(get_levels_by_frequency(self.column), pooled[pools] * fractions[:, None])

    def sample(self, parents: Array, count: int, rng: np.random.Generator) -> Array:
        """Return (count, rows) draws, through the adversarial stage if that was trained."""
        if not len(self.weights.adversarial):
            return super().sample(parents, count, rng)
        values = self.regression.basis.evaluate(parents)
        distribution, context, regressors = self._predict_continuous(values)
        mixture = distribution.mixture
        starts = _sample_standardized(mixture, count, rng)
        noise = mixture.scale * (starts[:, 0] + self._sample_shifts(context, starts, rng))
        return distribution.to_own_units(mixture.mean + noise - self._drift @ regressors)

    def _predict_continuous(self, values: BasisValues) -> tuple[Continuous, Array, Array]:
        """Return the distribution, the networks' context and the regressors at `values`."""
        regression, column = self.regression, self.column
        regressors = regression.compute_regressors(values)
        mean = regression.coefficients @ regressors
        context = self._compute_context(values, mean)
        if self._has_trained_density:
            shrunk_mean = mean - np.hstack(self._overfit_coefficients) @ regressors[1:]
            mixture = self._predict_noise(context).convolve(shrunk_mean, self._mean_error)
        else:
            # A new row adds the variance of its prediction: on average, the mean leverage.
            inflation = 2 - regression.residual_variance_fraction.mean()
            scale = np.sqrt(checks.estimate_noise_variance(regression) * inflation) + 1e-20
            mixture = GaussianMixture(np.zeros_like(mean), mean, np.full_like(mean, scale))
        bounds = column.sorted_values[[0, -1]]
        return Continuous(get_normalizing_transform(column), mixture, bounds), context, regressors

    @cached_property
    def _is_held_out(self) -> Array:
        shuffled = np.random.default_rng(self.seed).permutation(len(self.column))
        return np.asarray(shuffled % self.training.stages.validation_interval == 0)

    @cached_property
    def _input_indices(self) -> Array:
        max_count, width = self.training.stages.max_inputs, len(self.first_fit.basis.linear)
        if width <= max_count:
            return np.arange(width)
        return checks.select_inputs(self.first_fit, ~self._is_held_out, max_count)

    @cached_property
    def context(self) -> Array:
        """(inputs, rows): the inputs of the stages after the location, which are Z and the mean."""
        return self._compute_context(self.regression.basis, self.regression.fitted)

    def _compute_context(self, values: BasisValues, mean: Array) -> Array:
        center, scale = Standardizer.fit(self.regression.fitted[0])
        # The offset keeps the rounding error of a constant mean from becoming an input.
        location = Standardizer(center, scale + 1e-4).transform(mean[0])
        return np.vstack([values.linear[self._input_indices], location])

    @property
    def _n_context(self) -> int:
        return max(_MIN_INPUTS, 1 << len(self._input_indices).bit_length())

    @property
    def _location_trainer(self) -> LocationTrainer:
        training, n_outputs = self.training, len(self.regression.target)
        schedule = training.get_location_schedule(len(self.column))
        device, settings = training.device, training.location
        return LocationTrainer(self._n_context, n_outputs, schedule, device, settings)

    def _build_location_job(self) -> tuple[LocationTrainer, TrainingJob] | None:
        # A test gains nothing from this stage: the regression's refinement finds as much.
        if not self.training.trains_all_stages:
            return None
        rows, target = ~self._is_held_out, self.regression.target
        target = (target - target.mean(axis=1, keepdims=True)) / np.sqrt(target.var(axis=1).mean())
        inputs = self.regression.basis.linear[self._input_indices]
        return self._location_trainer, TrainingJob(inputs[:, rows], target[:, rows], self.seed + 1)

    def _add_location(self, weights: Array, *, validate: bool = False) -> Self:
        predict = partial(_predict_location, self._location_trainer, weights, self._input_indices)
        fit, mean = self.regression, predict(self.regression.basis)
        settings = self.training.stages
        if validate and not checks.is_improvement(fit, mean, self._is_held_out, settings):
            return self
        gain = _MEAN_GAIN * np.eye(len(mean), dtype=np.float32)
        fit = fit.add_regressors(gain @ mean, partial(combine_terms, gain, predict))
        fit = fit.add_link_terms(mean, predict)
        return replace(self, regression=fit, weights=StageWeights(weights))

    @cached_property
    def _overfit_coefficients(self) -> list[Array]:
        return checks.estimate_overfit(self.regression, self.training.stages)

    @cached_property
    def _overfit(self) -> Array:
        fit, (on_basis, on_extra) = self.regression, self._overfit_coefficients
        return np.asarray(on_basis @ fit.basis.orthonormal[1:] + on_extra @ fit.extra_regressors)

    @cached_property
    def _noise(self) -> Array:
        """(1, rows), the estimate of each training row's noise."""
        return np.asarray(self.regression.residual + self._overfit)

    @property
    def _density_trainer(self) -> DensityTrainer:
        training = self.training
        schedule = training.get_density_schedule(len(self.column))
        return DensityTrainer(self._n_context, schedule, training.device, training.density)

    def _build_density_job(self) -> tuple[DensityTrainer, TrainingJob] | None:
        is_needed = self.training.trains_all_stages or self._is_heterogeneous
        if self.column.is_discrete or not is_needed:
            return None
        noise = _clip_outliers(self._noise / compute_robust_scale(self._noise))
        return self._density_trainer, TrainingJob(self.context, noise, self.seed + 2)

    @property
    def _is_heterogeneous(self) -> bool:
        """Whether the noise has a density, and that depends on Z."""
        settings = self.training.stages
        if self.column.is_discrete or self.column.modal_fraction > settings.max_modal_fraction:
            return False
        chi_square = checks.compute_heterogeneity(self.regression, self._noise)
        return chi_square > settings.min_excess_chi_square

    @property
    def _has_trained_density(self) -> bool:
        return bool(len(self.weights.density) and self._density_trainer.schedule.steps)

    def _predict_noise(self, context: Array) -> GaussianMixture:
        scale = compute_robust_scale(self._noise)
        return self._density_trainer.predict(self.weights.density, context, scale)

    @cached_property
    def _mixture(self) -> GaussianMixture:
        return self._predict_noise(self.context)

    @property
    def _mean_error(self) -> float:
        """The assumed standard error of the mean, which smooths the density."""
        settings, scale = self.training.stages, compute_robust_scale(self._noise)
        error = settings.relative_mean_error * self.regression.fitted.std()
        return scale * float(np.clip(error / scale, *settings.bandwidth_range))

    @cached_property
    def noise_density(self) -> GaussianMixture | None:
        """The density of each training row's residual, if one was learned."""
        # A density that was trained only for sampling would add nothing but its overfitting.
        is_informative = self._has_trained_density and (
            not self.training.trains_all_stages or self._is_heterogeneous
        )
        return self._mixture.convolve(-self._overfit, self._mean_error) if is_informative else None

    @property
    def _adversarial_trainer(self) -> AdversarialTrainer:
        training = self.training
        weight, device = training.information_weight, training.device
        return self.adversarial_trainer_type(self._n_context, training.adversarial, weight, device)

    @cached_property
    def _residual_scale(self) -> Array:
        """The mixture's scale, matched to that of the residual, which the fit has shrunk."""
        scale = self._mixture.scale
        return np.asarray(scale * (_clip_outliers(self.regression.residual / scale).std() + 1e-20))

    def _build_adversarial_job(self) -> tuple[AdversarialTrainer, TrainingJob] | None:
        is_needed = self.training.trains_all_stages and self.training.adversarial.steps
        if self.column.is_discrete or not is_needed:
            return None
        rng = np.random.default_rng(self.seed + 3)
        starts = _sample_standardized(self._mixture, N_BASE_SAMPLES, rng)[:, 0]
        residual = self.regression.residual / self._residual_scale
        target = _clip_outliers(np.vstack([residual, starts]))
        return self._adversarial_trainer, TrainingJob(self.context, target, self.seed + 4)

    def _sample_shifts(self, context: Array, starts: Array, rng: np.random.Generator) -> Array:
        """Return the (count, rows) amounts by which the adversarial generator moves `starts`."""
        moved = self._adversarial_trainer.sample(self.weights.adversarial, context, starts, rng)
        return np.asarray(moved - starts)[:, 0]

    @cached_property
    def _drift(self) -> Array:
        """The coefficients of the mean shift, which `sample` removes as `sample_residuals` does."""
        fit, rng = self.regression, np.random.default_rng(self.seed + 5)
        starts = _sample_standardized(self._mixture, N_BASE_SAMPLES, rng)
        shift = self._mixture.scale * self._sample_shifts(self.context, starts, rng).mean(axis=0)
        return np.concatenate([fit.basis.orthonormal @ shift, fit.extra_regressors @ shift])

    def sample_residuals(self, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, outputs, rows) residuals of the training rows. Needs all stages trained."""
        if self.column.is_discrete:
            fitted = self.regression.fitted
            codes = sample_indices(_compute_probabilities(fitted), count, rng)[:, None]
            return np.asarray((codes == np.arange(1, len(fitted) + 1)[:, None]) - fitted)
        starts = _sample_standardized(self._mixture, count, rng)
        residuals: Array = self._residual_scale * starts
        if len(self.weights.adversarial):
            shifts = self._residual_scale * self._sample_shifts(self.context, starts, rng)
            # The generator's mean drifts by more than a test tolerates, so it is regressed out.
            residuals[:, 0] += self.regression.residualize(shifts)
        return residuals

    @property
    def observed(self) -> Array:
        """(rows,), the observed values on the scale of `sample_training_rows`."""
        return self._decode_response(self.regression.target)

    def sample_training_rows(self, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, rows) normalized values, or codes of pooled levels."""
        return self._decode_response(self.regression.fitted + self.sample_residuals(count, rng))

    def _decode_response(self, outputs: Array) -> Array:
        if self.column.is_discrete:
            return np.asarray(np.arange(1, outputs.shape[-2] + 1) @ np.rint(outputs))
        return outputs[..., 0, :]


def _predict_location(
    trainer: LocationTrainer, weights: Array, input_indices: Array, values: BasisValues
) -> Array:
    return trainer.predict(weights, values.linear[input_indices])


def _clip_outliers(standardized: Array) -> Array:
    return standardized.clip(-_RESIDUAL_CLIP, _RESIDUAL_CLIP)


def _compute_probabilities(indicator_means: Array) -> Array:
    means = np.vstack([1 - indicator_means.sum(axis=0), indicator_means]).clip(_MIN_PROBABILITY, 1)
    return np.asarray(means / means.sum(axis=0))


def _sample_standardized(mixture: GaussianMixture, count: int, rng: np.random.Generator) -> Array:
    return np.asarray((mixture.sample(count, rng) - mixture.mean) / mixture.scale)


def train_generative_models(
    untrained: Sequence[GenerativeModel], *, with_curves: bool
) -> list[TrainingResult]:
    """Train each stage of all models as one batch; return the weights for `load_weights`."""
    models = list(untrained)
    curves: list[dict[str, Array]] = [{} for _ in models]
    builders = (
        GenerativeModel._build_location_job,
        GenerativeModel._build_density_job,
        GenerativeModel._build_adversarial_job,
    )
    for stage, build_job in zip(StageWeights._fields, builders, strict=True):
        jobs = {i: job for i, model in enumerate(models) if (job := build_job(model))}
        results = train_networks(list(jobs.values()), with_curves=with_curves)
        for i, result in zip(jobs, results, strict=True):
            if stage == "location":
                models[i] = models[i]._add_location(result.weights, validate=True)
            else:
                weights = models[i].weights._replace(**{stage: result.weights})
                models[i] = replace(models[i], weights=weights)
            curves[i] |= result.curves
    return list(map(TrainingResult, [model.weights.to_array() for model in models], curves))
