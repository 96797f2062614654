"""The public classes of the random-feature tests."""

from collections.abc import Iterable
from typing import Any, ClassVar

from cigan_plugin._options import check_choice, check_number
from cigan_plugin.citests.base import CITest, to_column_tuple
from cigan_plugin.citests.calibrated.rcit import CalibratedRCIT
from cigan_plugin.citests.procedure import Procedure
from cigan_plugin.citests.published.rcit import PaperRCIT
from cigan_plugin.citests.statistic.tails import APPROXIMATIONS


class RCIT(CITest):
    """The randomized conditional independence test, linear in the number of rows.

    Features of X and of Y are regressed on a basis of functions of Z. The statistic is a
    weighted sum of the squared cross-covariances of the residuals.

    Parameters
    ----------
    data, seed, cache_path, variant, categorical, missing
        As for every :class:`CITest`.
    approx : {"hbe", "lpd4", "gamma", "chi2", "perm"}, optional
        The approximation of the null distribution: "hbe", or "lpd4" in the paper variant.
    num_f : int, optional
        The size of the basis for Z. By default it grows with the rows; 100 in the paper variant.
    num_f2 : int, optional
        The number of features of X and of Y. 7 and the score function; 5 in the paper variant.
    rcit : bool, default True
        False gives :class:`RCoT`.

    References
    ----------
    Strobl, Zhang and Visweswaran (2019), Journal of Causal Inference 7(1).

    Examples
    --------
    >>> from cigan_plugin import RCIT, simulate
    >>> test = RCIT(simulate.triple("chain"))
    >>> test("X", "Y") < 0.001, test("X", "Y", ["Z1"]) > 0.05
    (True, True)
    """

    method = "rcit"
    _SPECIFIC_OPTIONS: ClassVar[dict[str, Any]] = {
        "approx": None,
        "num_f": None,
        "num_f2": None,
        "rcit": True,
    }

    def __call__(self, X: Any, Y: Any, condition_set: Iterable[Any] | None = None) -> float:
        """Return the p-value for X and Y, which may be lists of columns, given `condition_set`.

        Two groups are independent if and only if each pair is, given also the preceding members of
        both groups. The pairs' p-values are combined with the Bonferroni correction.
        """
        xs, ys = self._resolve_group(X), self._resolve_group(Y)
        given = to_column_tuple(condition_set)
        queries = [
            (x, y, (*given, *xs[:i], *ys[:j])) for i, x in enumerate(xs) for j, y in enumerate(ys)
        ]
        if len(queries) == 1:
            return super().__call__(*queries[0])
        return min(len(queries) * float(min(self.pvalues(queries))), 1.0)

    def _build_procedure(self) -> Procedure:
        options = self.options
        is_published = options["variant"] == "paper"
        approx = options["approx"]
        if approx is None:
            approx = "lpd4" if is_published else "hbe"
        check_choice("approx", approx, APPROXIMATIONS)
        check_choice("rcit", options["rcit"], [True, False])
        for name, maximum in [("num_f", 5000), ("num_f2", 50)]:
            if options[name] is not None:
                check_number(name, options[name], 1, maximum, integer=True)
        procedure_type = PaperRCIT if is_published else CalibratedRCIT
        arguments = options["seed"], approx, options["num_f2"], bool(options["rcit"])
        return procedure_type(*arguments, basis_size=options["num_f"])


class RCoT(RCIT):
    """The randomized conditional correlation test: :class:`RCIT` without the products with Z.

    It is a little stronger on a dependence that is the same for all Z, and weak on one whose
    sign changes with Z.
    """

    method = "rcot"
    _SPECIFIC_OPTIONS = RCIT._SPECIFIC_OPTIONS | {"rcit": False}
