"""The documented behavior of causal-learn and joblib also holds with this package's tests."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from causallearn.search.ConstraintBased.CDNOD import cdnod
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils import cit

import cigan_plugin as cigan
from tests.cases import make_chain
from tests.test_search import format_edges, serialize_result


def make_parabola():
    """Return two dependent columns with zero correlation."""
    x, e = np.random.default_rng(1).normal(size=(2, 400))
    return np.column_stack([np.append(x, -x), np.append(x, x) ** 2 + np.append(e, e[::-1])])


def test_our_test_runs_under_the_other_searchs_keyword():
    quiet = {"show_progress": False}
    assert not pc(make_parabola(), **quiet).G.graph.any()
    assert type(pc(make_parabola(), independence_test_method="rcot", **quiet).test) is cigan.RCoT
    assert pc(make_parabola(), test="rcit", seed=2, **quiet).test.options["seed"] == 2
    assert fci(make_parabola(), indep_test="rcit", **quiet)[0].graph.any()


def test_other_fisherz_calls_are_unchanged():
    for options in ({}, {"depth": 1}, {"indep_test": "kci"}):
        test = cit.CIT(make_chain(), "fisherz", **options)
        assert type(test) is cit.FisherZ
        assert pickle.loads(pickle.dumps(test))(0, 2, [1]) == cit.FisherZ(make_chain())(0, 2, [1])


@pytest.mark.parametrize("options", [{}, {"missing": "drop"}])
def test_mvpc_is_refused(options):
    data = make_chain()
    data[:5, 0] = np.nan
    with pytest.raises(ValueError, match="Leave mvpc out"):
        pc(data, indep_test="rcit", mvpc=True, show_progress=False, **options)


def test_a_search_of_causal_learn_refuses_columns_that_describe_rows():
    with pytest.raises(ValueError, match=r"`groups`, use cigan_plugin\.discover"):
        pc(make_chain(), indep_test="rcit", groups=0, show_progress=False)


def test_the_cit_base_interface():
    data = make_chain(n_columns=4)
    test = cit.CIT(data, "rcit")
    np.testing.assert_array_equal(test.data, data)
    test.assert_input_data_is_valid()
    pvalue = test(2, 0, [1])
    assert test.pvalue_cache[test.get_formatted_XYZ_and_cachekey(0, 2, [1])[3]] == pvalue
    assert test.save_to_local_cache() is None
    assert test(range(2), [3], [2]) == test([0, 1], 3, [2])
    assert test.data_hash != cit.CIT(data[::-1], "rcit").data_hash


def test_cdnod_takes_a_running_total_beside_its_time_index():
    total = np.random.default_rng(0).exponential(size=300).cumsum()
    result = cdnod(np.column_stack([make_chain(), total]), np.arange(300)[:, None], 0.01, "rcit")
    assert result.G.graph[0, 1] != 0


def test_an_integer_that_is_a_name_and_another_index_is_refused():
    test = cigan.RCIT(pd.DataFrame(make_chain(), columns=[1, 0, 2]))
    with pytest.raises(ValueError, match="both an index and the name"):
        test(0, 2, [1])
    assert test.result(1, 2, [0]).pvalue == cigan.RCIT(make_chain())(0, 2, [1])


@pytest.mark.parametrize(
    ("backend", "test"), [("threading", "fastkci"), ("multiprocessing", "fisherz")]
)
def test_joblibs_backends_change_no_result(backend, test):
    data, options = make_chain(60), {"K": 2, "J": 2} if test == "fastkci" else {}
    expected = serialize_result(cigan.discover(data, test, **options))
    cigan.clear_cache()
    with joblib.parallel_config(backend=backend):
        assert serialize_result(cigan.discover(data, test, n_jobs=2, **options)) == expected


def test_causal_learns_tests_work_under_their_own_names():
    data = make_chain()
    assert cigan.discover(data[:80], cit.RCIT(data[:80])).settings["test"] == "causal-learn's rcit"
    data[:5, 0] = np.nan
    assert cigan.screen(data, "X3", "mv_fisherz").variable[0] == "X2"
    assert cigan.simulate.nonlinear_graph(3)[0].shape == (1000, 3)


def test_edges_that_fit_no_dag_are_named():
    precision = np.eye(4) + 0.4 * (np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0))
    cycle = np.random.default_rng(0).multivariate_normal(
        np.zeros(4), np.linalg.inv(precision), 2000
    )
    graph = cigan.discover(cycle, algorithm="pc", alpha=0.01)
    assert len(format_edges(graph)) == len(graph.conflicts) == 4


@pytest.mark.parametrize("algorithm", ["pc", "order"])
def test_why_names_the_limit_on_the_depth(algorithm):
    assert "max_depth=0" in repr(
        cigan.discover(make_chain(), algorithm=algorithm, max_depth=0).why("X1", "X2")
    )
