"""The settings that determine a generator's weights, and so its cache key. Imports no torch."""

from typing import NamedTuple


class LocationSettings(NamedTuple):
    """Penalties are divided by the row count, because fewer rows are easier to overfit."""

    width: int = 32
    input_gain: float = 1.4
    output_gain: float = 0.3
    momentum: float = 0.9
    input_penalty: float = 400.0


class DensitySettings(NamedTuple):
    """Tuned for the correlation of the learned and true score functions, on random mixtures.

    Overfitting limits it, so the network is narrow and its outputs are penalized.
    """

    width: int = 8
    n_components: int = 4
    learning_rate_factor: float = 1.5
    momentum: float = 0.8
    input_penalty: float = 90.0
    output_penalty: float = 200.0


class StageSettings(NamedTuple):
    max_inputs: int = 31
    """More input columns mostly increase overfitting."""
    validation_interval: int = 8
    """One row in this many is held out to validate the location network."""
    strong_z_threshold: float = 2.5
    """The validation z-score above which the network is accepted, however much it overfits."""
    weak_z_threshold: float = 1.0
    min_validation_gain_ratio: float = 1 / 3
    """Between the two z-scores, the minimum ratio of validation gain to training gain."""
    min_term_chi_square: float = 4.0
    """A regression term with a smaller chi-square is treated as noise."""
    min_excess_chi_square: float = 4.0
    """The total excess chi-square above which the noise distribution counts as dependent on Z."""
    max_modal_fraction: float = 0.1
    """A column with a larger fraction of rows at one value has no density or score function."""
    relative_mean_error: float = 0.08
    """The regression error, relative to the scale of the fitted values, that smooths the density.

    It exceeds the noise in low-variance rows, and upweighting those would turn an error common to
    X and Y into a false rejection.
    """
    bandwidth_range: tuple[float, float] = (0.1, 0.3)
    """The bounds of that smoothing bandwidth, in units of the noise's robust scale."""


class Schedule(NamedTuple):
    steps: int
    minibatch: int
    learning_rate: float


class TrainingSettings(NamedTuple):
    steps: int | None
    """For the location network; None selects it by the row count."""
    minibatch: int
    learning_rate: float
    adversarial: Schedule
    """For the adversarial stage, which 0 steps disable."""
    information_weight: float
    trains_all_stages: bool
    """Required for sampling. If False, only the density network trains, and only where needed."""
    device: str
    location: LocationSettings = LocationSettings()
    density: DensitySettings = DensitySettings()
    stages: StageSettings = StageSettings()

    def get_location_schedule(self, n_rows: int) -> Schedule:
        """Use more steps for more rows, in few tiers so that similar tables share batches."""
        default = 200 if n_rows < 1500 else 600 if n_rows < 10_000 else 1500
        steps = default if self.steps is None else self.steps
        return Schedule(steps, self.minibatch, self.learning_rate)

    def get_density_schedule(self, n_rows: int) -> Schedule:
        """Use fewer steps than for the location network, which has far more weights."""
        steps = self.get_location_schedule(n_rows).steps
        rate = self.density.learning_rate_factor * self.learning_rate
        return Schedule(min(steps // 2, 100 + steps // 8), self.minibatch, rate)
