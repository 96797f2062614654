"""Building an `IndependenceTest` from a user's `test` argument."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from causallearn.utils import cit

from cigan_plugin._options import check_choice
from cigan_plugin.citests import TESTS, CITest
from cigan_plugin.citests.causal_learn_adapter import OPTIONS, CausalLearnTest
from cigan_plugin.citests.procedure import IndependenceTest
from cigan_plugin.table import TABLE_OPTIONS, as_table
from cigan_plugin.table.table import reject_groups_option

_CAUSAL_LEARN_KEYWORDS = {
    "background_knowledge": "knowledge",
    "depth": "max_depth",
    "indep_test": "test",
    "independence_test_method": "test",
    "max_k": "max_depth",
    "show_progress": "progress",
}


def as_test(
    test: Any, data: Any, options: Mapping[str, Any], *, allow_redundant: bool = False
) -> IndependenceTest:
    """Build the named test on `data`, or bind a configured test to it."""
    build_table = partial(as_table, data, allow_redundant=allow_redundant)
    for keyword, replacement in _CAUSAL_LEARN_KEYWORDS.items():
        if keyword in options:
            raise TypeError(f"There is no option {keyword!r}. Did you mean {replacement!r}?")
    if isinstance(test, CITest):
        if options:
            raise TypeError(
                f"The test is already configured, so it cannot take {', '.join(options)}. "
                "Pass them to its constructor."
            )
        return test.copy_with_table(build_table(test.options))
    if isinstance(test, str):
        if test in TESTS:
            return TESTS[test](build_table(options), **options)
        if test == "mc_fisherz":
            raise ValueError("'mc_fisherz' works only in causal-learn's MVPC. Use 'mv_fisherz'.")
        # causal-learn has no public list of the tests registered with it.
        check_choice("test", test, [*TESTS, *OPTIONS, *cit._custom_ci_tests])
    elif not isinstance(test, cit.CIT_Base):
        raise TypeError(
            f"test must be the name of a test, such as 'rcit', or a test object; got {test!r}."
        )

    if test == "mv_fisherz" or isinstance(test, cit.MV_FisherZ):
        options = {"missing": "drop", **options}
    if not isinstance(test, str):
        # A configured test was built on all rows, so duplicate rows must not be dropped.
        options = {"rows": "independent", **options}
    subject = f"The test {test!r}" if isinstance(test, str) else "A test of causal-learn"
    reject_groups_option(options, subject)
    test_options = {name: value for name, value in options.items() if name not in TABLE_OPTIONS}
    adapter = CausalLearnTest(test, build_table(options), test_options)
    adapter.validate_table()
    return adapter
