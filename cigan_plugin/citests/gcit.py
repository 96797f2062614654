"""The public class of the GAN-based test. torch is imported when the first one is built."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

from cigan_plugin._options import check_choice, check_number
from cigan_plugin._types import Query
from cigan_plugin.citests.base import CITest, to_column_tuple
from cigan_plugin.citests.diagnosis import Diagnosis, diagnose_generator
from cigan_plugin.citests.prefetch import QueryPrefetcher
from cigan_plugin.citests.published.dependence import STATISTICS
from cigan_plugin.citests.query import ResolvedQuery
from cigan_plugin.citests.result import CIResult
from cigan_plugin.citests.scheduler import run_queries_without_fallback
from cigan_plugin.models.neural.settings import Schedule, TrainingSettings
from cigan_plugin.table import Table

if TYPE_CHECKING:
    from cigan_plugin.citests.generative import GenerativeProcedure

# Each option's default in the calibrated variant and in the paper variant.
_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "statistic": (None, "dcor"),
    "adversarial_steps": (80, 1000),
    "minibatch": (64, 128),
    "learning_rate": (0.04, 0.0005),
    "information_weight": (0.1, 10.0),
}
# Passing one of these options, which concern the draws or an optional stage, runs all stages.
_ALL_STAGE_OPTIONS = "steps", "adversarial_steps", "information_weight", "statistic"
# Calibrated adversarial training only fine-tunes a density, and oscillates at the full rate.
_ADVERSARIAL_RATE_FACTOR = 0.25
# Enough queries to fill a training batch, selected from at most this many predictions.
_PREFETCH_SIZE = 192
_MAX_PREDICTIONS = 20 * _PREFETCH_SIZE


class GCIT(CITest):
    """The generative conditional independence test.

    Generators learn the distributions of X and of Y given Z. The test compares the dependence on
    Y of the observed X with that of generated copies.

    By default a p-value trains only the networks that it gains from. Giving `statistic`, `steps`,
    `adversarial_steps` or `information_weight` runs every stage, as drawing copies always does.

    Parameters
    ----------
    data, seed, cache_path, variant, categorical, missing
        As for every :class:`CITest`.
    device : str, default "cpu"
        Where the networks train: "cpu", "cuda", "cuda:1" and so on.
    statistic : {"dcor", "pearson", "mmd", "ks", "rdc"} or callable, optional
        A measure of dependence, ranked among its values on `n_draws` copies of X. The paper
        variant applies it to X and Y, with "dcor" as default. The calibrated variant applies it
        to their residuals, and by default uses its own studentized statistic instead. A callable
        takes the arrays ``x, y, z`` and returns a number; its p-values are never stored.
    n_draws : int, default 1000
        The paper's M: how many copies of X make the null distribution.
    steps : int, optional
        Steps for the generator's location: 200 to 1,500, by the rows. Its density gets fewer.
    adversarial_steps : int, optional
        Steps of adversarial training: 80, and 1,000 in the paper variant.
    information_weight : float, optional
        The paper's lambda: 0.1, and 10 in the paper variant. 0 leaves out the information network.
    minibatch : int, optional
        Rows per step, a multiple of 32: 64, and 128 in the paper variant's GAN.
    learning_rate : float, optional
        Adam's first step size: 0.04, and 0.0005 in the paper variant's GAN.

    References
    ----------
    Bellot and van der Schaar (2019), Conditional Independence Testing using Generative
    Adversarial Networks.

    Examples
    --------
    >>> from cigan_plugin import GCIT, simulate
    >>> test = GCIT(simulate.triple("chain"))
    >>> test("X", "Y") < 0.001, test("X", "Y", ["Z1"]) > 0.05
    (True, True)
    """

    method = "gcit"
    procedure: "GenerativeProcedure"
    _SPECIFIC_OPTIONS: ClassVar[dict[str, Any]] = {
        "device": "cpu",
        "n_draws": 1000,
        "steps": None,
        **dict.fromkeys(_DEFAULTS),
    }

    def _set_table(self, table: Table) -> None:
        super()._set_table(table)
        self._prefetcher = QueryPrefetcher()

    def _build_procedure(self) -> "GenerativeProcedure":
        from cigan_plugin.citests.calibrated.gcit import CalibratedGCIT
        from cigan_plugin.citests.published.gcit import PaperGCIT
        from cigan_plugin.models.neural.networks import ALIGNMENT
        from cigan_plugin.models.neural.runtime import parse_device

        options, is_published = dict(self.options), self.options["variant"] == "paper"
        has_stage_option = any(options[name] is not None for name in _ALL_STAGE_OPTIONS)
        options |= {k: pair[is_published] for k, pair in _DEFAULTS.items() if options[k] is None}
        statistic = options["statistic"]
        if statistic is not None and not callable(statistic):
            check_choice("statistic", statistic, list(STATISTICS))
        parse_device(device := str(options["device"]))
        check_number("n_draws", options["n_draws"], 1, 10**6, integer=True)
        check_number("adversarial_steps", options["adversarial_steps"], 0, 10**5, integer=True)
        check_number("information_weight", options["information_weight"], 0, 1000)
        check_number("learning_rate", options["learning_rate"], 0, 10)
        check_number("minibatch", options["minibatch"], ALIGNMENT, 4096, integer=True)
        if (minibatch := options["minibatch"]) % ALIGNMENT:
            raise ValueError(f"minibatch must be a multiple of {ALIGNMENT}; got {minibatch}.")
        if options["steps"] is not None:
            check_number("steps", options["steps"], 0, 10**5, integer=True)
        rate, weight = float(options["learning_rate"]), float(options["information_weight"])
        adversarial_rate = rate if is_published else _ADVERSARIAL_RATE_FACTOR * rate
        schedule = Schedule(options["adversarial_steps"], minibatch, adversarial_rate)
        if is_published:
            minibatch, rate = _DEFAULTS["minibatch"][0], _DEFAULTS["learning_rate"][0]
        steps, all_stages = options["steps"], is_published or has_stage_option
        training = TrainingSettings(steps, minibatch, rate, schedule, weight, all_stages, device)
        procedure_type = PaperGCIT if is_published else CalibratedGCIT
        return procedure_type(options["seed"], training, statistic, options["n_draws"])

    def _compute_pvalue(self, query: Query) -> float:
        is_cached = self.cache.peek_result(self.compute_key(query)) is not None
        if not is_cached and (upcoming := self._predict_queries(query)):
            run_queries_without_fallback([(self, [query, *upcoming])])
        pvalue = super()._compute_pvalue(query)
        self._prefetcher.record(query, pvalue)
        return pvalue

    def _predict_queries(self, query: Query) -> list[Query]:
        """Return the queries to run along with `query`, if it needs training anyway."""

        def needs_training(query: Query) -> bool:
            resolved = ResolvedQuery.from_query(self.table, query, self.cache)
            return self.procedure.needs_training(resolved, self.cache)

        if not (self.procedure.is_cacheable and needs_training(query)):
            return []
        predicted = islice(self._prefetcher.predict(query), _MAX_PREDICTIONS)
        return list(islice(filter(needs_training, predicted), _PREFETCH_SIZE))

    def result(
        self, x: Any, y: Any, given: Iterable[Any] | None = None, *, generate: Any = None
    ) -> CIResult:
        """Return :meth:`CITest.result`; `generate` names the column, `x` or `y`, to draw."""
        first, second, others = self._resolve_names(x, y, given)
        side = first if generate is None else self.table.get_index(generate)
        if side not in (first, second):
            raise ValueError(f"generate must be {x!r} or {y!r}; got {generate!r}.")
        query = side, first + second - side, others
        return self._compute_result(query, ordered=generate is not None)

    def diagnose(self, x: Any, given: Iterable[Any]) -> Diagnosis:
        """Check how well the generator of `x` fits, given the columns `given`."""
        table = self.table
        column, *others = (table.columns[table.get_index(c)] for c in (x, *to_column_tuple(given)))
        if column in others:
            raise ValueError(f"{x!r} is both generated and conditioned on. Remove it from given.")
        others = list(dict.fromkeys(others))
        return diagnose_generator(self.procedure.with_all_stages, column, others, self.cache)
