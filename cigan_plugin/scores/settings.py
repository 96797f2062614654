"""The tuned values of the order search and its score."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchSettings:
    """Costs are in nats, budgets in evaluations of a family, and margins in nats per root row."""

    max_rows: int = 10_000
    """The score uses a sample of a longer table. The tests of its edges use all rows."""
    wide_variables: int = 20
    """Beyond this many variables, the per-pair significance level falls faster."""
    bic_rows: int = 100
    """No model is exact on many rows, so beyond these an edge's cost grows as BIC's does."""
    term_cost_fraction: float = 0.3
    """The cost of an interaction, link or scale term over log n. BIC would charge a half."""
    curvature_fraction: float = 0.6
    """A line is the likeliest curve: its k-th nonlinear term costs this fraction more, over k."""
    parameter_cost: float = 0.15
    """Each further parameter of an edge costs this much beyond the chi-square quantile."""
    model_cost: float = 2.0
    """The cost of leaving the simplest model: for another link, noise shape or response scale."""
    noise_floor: float = 1e-4
    """An assumed relative error variance, under which an exact sum scores alike in every order."""
    tie_probability: float = 0.008
    """A column whose rows tie more often is ordinal, as a kernel density would reward the ties."""

    n_tried_candidates: int = 2
    """Of the variables that a score test ranks first, so many are evaluated as a parent."""
    n_tried_removals: int = 3
    """Of many parents, only so many of the least useful are tried for removal."""
    clear_removal_loss: float = 10.0
    """Nor is one that the additive fit needs by this much more than all the full model adds."""
    proxy_variance: float = 0.1
    """A variable with less of its variance left by the parents may replace some of them."""
    n_extra_candidates: int = 2
    """How many parents that act through an interaction or the scale are screened for each child."""

    additive_budget: int = 200
    full_budget: int = 40
    """For each variable, what the moves may spend under the additive and the full score."""
    min_budget_variables: int = 50
    """A smaller table gets the budget of this many variables."""
    local_budget: int = 10
    """What the moves after one reversal or removal of an edge may spend."""
    n_rounds: int = 2
    """Rounds of reversals and moves under each score."""
    max_setbacks: int = 2
    """A variable stops sliding after so many losses since its best index."""
    tabu_score_loss: float = 10.0
    """A reversal that loses more is not retried while both ends keep their parents."""
    max_recoverable_margin: float = 2.0
    """No moves follow a reversal that loses more."""
    rows_for_moves: int = 2500
    """The full score's cost grows with the rows, and this many order all but weak edges."""
    normal_score_term_ratio: float = 0.6
    """Normal scores are adopted only if they need at most this fraction of the terms."""

    clear_pvalue: float = 0.3
    """A set other than the child's parents often masks an edge, so it must give more than this."""
    relative_correlation: float = 0.6
    """Variables with a larger absolute correlation are close relatives."""
    max_relative_gain: float = 0.3
    """An edge that gains more for each row stays, even if its relatives mask it."""
    retest_pvalue: float = 0.01
    """An absent edge with a smaller p-value under the score is tested too."""
    adding_alpha_fraction: float = 0.2
    """It is added if that test rejects at this fraction of the per-pair significance level."""
    max_pool_size: int = 6
    """With hidden causes, each end of an edge offers this many variables to condition on."""
    strong_pvalue: float = 1e-12
    """There, an edge with a smaller p-value is removed above alpha, not above `clear_pvalue`."""

    noise_margin: float = 0.3
    clear_noise_margin: float = 1.5
    """What reversing an edge must lose: if the reverse model also fits worse, and if not."""
    fit_pvalue: float = 0.001
    fit_size: float = 0.04
    """A model fits if the smooth test does not reject it, or measures no more misfit than this."""


DEFAULT_SETTINGS = SearchSettings()
