"""Any small table gives either p-values or a validation error of this package."""

import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import TEST_VARIANTS, build_test
from hypothesis import given, settings
from hypothesis import strategies as st

import cigan_plugin as cigan

EXTREMES = [0.0, 5e-324, -1e-300, 1.0, 1e30, 1.7e308, -1.7e308]
COLUMN_GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "skewed": lambda rng, n: np.exp(20 * rng.normal(size=n)),
    "tiny": lambda rng, n: 1e-310 * rng.normal(size=n),
    "offset": lambda rng, n: 1e15 + rng.normal(size=n),
    "extreme": lambda rng, n: rng.choice(EXTREMES, n),
    "outlier": lambda rng, n: rng.permutation(np.r_[rng.choice(EXTREMES), rng.normal(size=n - 1)]),
    "counts": lambda rng, n: rng.poisson(1, n),
    "zero-inflated": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.1),
    "time": lambda rng, n: np.arange(n),
    "constant": lambda rng, n: np.ones(n),
    "one event": lambda rng, n: np.arange(n) == rng.integers(n),
    "bool": lambda rng, n: rng.random(n) < 0.5,
    "nullable": lambda rng, n: pd.array(rng.integers(0, 5, n), dtype="Int8"),
    "text": lambda rng, n: rng.choice(["u", "v", "w", ""], n, p=[0.6, 0.3, 0.05, 0.05]),
    "many levels": lambda rng, n: pd.Categorical(rng.integers(0, max(n // 2, 1), n)),
}
CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=3),
    st.sampled_from(["1", " 2 ", "1e999", "nan", "1,5", "2020-01-01", pd.NA, pd.NaT, 10**400]),
    st.binary(max_size=2),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.complex_numbers(),
    st.dates(),
    st.lists(st.integers(), max_size=1),
)


def make_seeded_settings(n_examples):
    return settings(max_examples=n_examples, derandomize=True, database=None, deadline=None)


@st.composite
def generate_valid_tables(draw):
    """Draw columns of every valid type, some incomplete and some dependent on the first."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    n_rows = draw(st.sampled_from([20, 21, 33, 64, 150]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=3, max_size=6))
    table = pd.DataFrame(
        {f"{k} {i}": COLUMN_GENERATORS[k](rng, n_rows) for i, k in enumerate(kinds)}
    )
    if draw(st.booleans()):
        table["dependent"] = np.sin(pd.factorize(table.iloc[:, 0])[0] % 3) + (
            draw(st.sampled_from([0, 1e-9, 0.1])) * rng.normal(size=n_rows)
        )
    if n_rows > 30 and draw(st.booleans()):
        table = table.mask(rng.random(table.shape) < 0.05)
    return table[draw(st.permutations(list(table)))]


@st.composite
def generate_arbitrary_tables(draw):
    """Draw one column of a few arbitrary Python objects, and two numeric columns."""
    rng = np.random.default_rng(0)
    cells = pd.Series(draw(st.lists(CELLS, min_size=1, max_size=4)), dtype=object)
    column = cells.iloc[rng.integers(0, len(cells), 60)].reset_index(drop=True)
    return pd.DataFrame({"any": column, "b": rng.normal(size=60), "c": rng.normal(size=60)})


def check_pvalues_or_validation_error(name, variant, table, **options):
    rest = tuple(range(2, table.shape[1]))
    queries = [(0, 1, ()), (0, 1, rest), (1, 2, (0,)), (0, 2, (1,))]
    with allow_validation_error(table):
        pvalues = build_test(name, table, variant, missing="drop", **options).pvalues(queries)
        assert ((pvalues >= 0) & (pvalues <= 1)).all()


@contextmanager
def allow_validation_error(table):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "Constant column|Neighboring rows|The value .* lies far")
        try:
            yield
        except (ValueError, TypeError) as error:
            if not is_validation_error(error, table):
                raise


def is_validation_error(error, table):
    """Test whether this package raised `error`, and it names a column or the minimum row count."""
    origin = pytest.ExceptionInfo.from_exception(error).traceback[-1]
    names_cause = any(repr(name) in str(error) for name in table) or "at least 20" in str(error)
    return names_cause and Path(cigan.__file__).parent in Path(origin.path).parents


@pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
@make_seeded_settings(50)
@given(table=generate_valid_tables())
def test_valid_columns_give_pvalues(name, variant, table):
    check_pvalues_or_validation_error(name, variant, table)


@make_seeded_settings(100)
@given(table=generate_valid_tables(), algorithm=st.sampled_from(["order", "order-fci", "pc"]))
def test_valid_columns_give_a_graph(table, algorithm):
    with allow_validation_error(table):
        graph = cigan.discover(table, algorithm=algorithm, missing="drop", progress=False)
        assert graph.edges["p_value"].between(0, 0.05).all()
        assert graph.to_dag().number_of_edges() >= len(graph.edges)


@make_seeded_settings(300)
@given(table=generate_arbitrary_tables(), categorical=st.sampled_from([[], ["any"]]))
def test_arbitrary_objects_give_pvalues_or_validation_error(table, categorical):
    check_pvalues_or_validation_error("rcit", "calibrated", table, categorical=categorical)
