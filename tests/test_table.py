"""Table validation and type inference, at every entry point."""

import warnings
from decimal import Decimal
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from cases import (
    CHAIN_EDGES,
    TEST_NAMES,
    TEST_VARIANTS,
    build_test,
    get_quick_options,
    get_skeleton,
    make_chain,
    make_chain_frame,
    run_discover,
    run_fci,
    run_pc,
)

import cigan_plugin as cigan
from cigan_plugin.table import Table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

QUERIES = [(0, 1, ()), (0, 2, (1,)), (1, 2, (0,))]


def find_edges_with_test(data, name, **options):
    test = build_test(name, data, **options)
    columns = set(range(test.num_features))
    return {
        (x, y)
        for x, y in combinations(sorted(columns), 2)
        if test(x, y) <= 0.01 and all(test(x, y, [z]) <= 0.01 for z in columns - {x, y})
    }


def find_edges_with_pc(data, name, **options):
    return get_skeleton(run_pc(np.asarray(data), name, **options).G.graph)


def find_edges_with_fci(data, name, **options):
    return get_skeleton(run_fci(np.asarray(data), name, **options).graph)


def find_edges_with_discover(data, name, **options):
    return {tuple(sorted(pair)) for pair in run_discover(data, name, **options).pairs}


def find_edges_with_stability(data, name, **options):
    settings = {"n_subsamples": 3, "fraction": 0.8, "alpha": 0.01, "progress": False}
    result = cigan.stability(data, name, **settings, **get_quick_options(name, **options))
    names = result.graphs[0].names
    frequent = result.edges.query("frequency > 0.5")
    return set(
        zip(map(names.index, frequent.source), map(names.index, frequent.target), strict=True)
    )


@pytest.fixture(
    params=[
        find_edges_with_test,
        find_edges_with_pc,
        find_edges_with_fci,
        find_edges_with_discover,
        find_edges_with_stability,
    ]
)
def entry_point(request):
    return request.param


@pytest.fixture(params=TEST_NAMES)
def find_edges(request, entry_point):
    """Return a function that finds the skeleton with one test through one entry point."""
    return lambda data, **options: entry_point(data, request.param, **options)


def make_noise(seed=1):
    return np.random.default_rng(seed).normal(size=300)


def make_grouped_frame():
    """Simulate g -> y -> w, where only the middle level of g shifts y."""
    codes = np.random.default_rng(2).integers(0, 3, 300)
    y = 2.0 * (codes == 1) + make_noise(3)
    return pd.DataFrame({"g": codes, "y": y, "w": y + make_noise(4)})


def compute_uncached_pvalues(name, data, variant="calibrated", queries=QUERIES, **options):
    cigan.clear_cache()
    return build_test(name, data, variant, **options).pvalues(queries)


class TestEveryEntryPoint:
    def test_constant_column_is_isolated_with_a_warning(self, find_edges):
        with pytest.warns(UserWarning, match="Constant column 'X4'"):
            assert find_edges(np.column_stack([make_chain(), np.ones(300)])) == CHAIN_EDGES

    @pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1.8, 32)])
    def test_copy_error_names_both_columns(self, find_edges, scale, shift):
        with pytest.raises(ValueError, match="'X4' is a copy of 'X2'"):
            find_edges(np.column_stack([make_chain(), make_chain()[:, 1] * scale + shift]))

    def test_sorted_binary_column_gives_the_edges_of_shuffled_rows(self, find_edges):
        rng = np.random.default_rng(5)
        data = np.column_stack([np.repeat([0.0, 1.0], 600), rng.normal(size=(1200, 2))]).cumsum(1)
        assert find_edges(data) == find_edges(rng.permutation(data)) == CHAIN_EDGES

    def test_missing_value_raises_unless_missing_is_drop(self, find_edges):
        data = make_chain()
        data[7, 1] = np.nan
        with pytest.raises(ValueError, match=r"""'X2' \(1\).*missing="drop\""""):
            find_edges(data)
        assert find_edges(data, missing="drop") == CHAIN_EDGES

    @pytest.mark.parametrize("labels", [[False, True, False], ["low", "mid", "high"]])
    def test_bool_and_text_columns(self, find_edges, labels):
        data = make_grouped_frame()
        assert find_edges(data.assign(g=np.array(labels)[data.g])) == CHAIN_EDGES

    def test_integer_column_names(self, find_edges):
        assert find_edges(make_chain_frame().set_axis([20, 10, 30], axis=1)) == CHAIN_EDGES

    def test_categorical_option_accepts_index_or_name(self, find_edges):
        data = make_grouped_frame().to_numpy()
        assert (
            find_edges(data, categorical=[0]) == find_edges(data, categorical=["X1"]) == CHAIN_EDGES
        )

    def test_exact_sum_adds_no_edge_to_an_independent_column(self, find_edges):
        data = np.column_stack(
            [make_noise(1), make_noise(2), make_noise(1) - 3 * make_noise(2), make_noise(3)]
        )
        assert not any(3 in pair for pair in find_edges(data))


class TestColumnNames:
    @pytest.mark.parametrize("names", [["a", "b", "c"], [2, 0, 1], [("a", 1), ("a", 2), ("b", 1)]])
    def test_names_are_preserved(self, names):
        data = make_chain_frame().set_axis(names, axis=1)
        first, middle, last = names
        result = cigan.RCIT(data).result(first, last, [middle])
        assert (result.x, result.y, result.given) == (first, last, (middle,))
        assert result.pvalue == cigan.RCIT(make_chain())(0, 2, [1])
        assert set(run_discover(data, "rcit").skeleton[middle]) == {first, last}

    def test_categorical_means_names_when_names_are_integers(self):
        table = Table(make_grouped_frame().set_axis([2, 0, 1], axis=1), categorical=[2])
        assert [column.levels is not None for column in table.columns] == [True, False, False]


class TestCategories:
    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
    def test_pvalues_are_invariant_to_labels_and_dtype(self, name, variant):
        data = make_grouped_frame()
        queries = [*QUERIES, (1, 0, (2,))]
        expected = compute_uncached_pvalues(name, data, variant, queries, categorical=["g"])
        text = np.array(["z", "a", "m"])[data.g]
        for labels in [text, pd.Categorical(text, ["a", "unused", "m", "z"]), pd.array(text)]:
            assert (
                compute_uncached_pvalues(name, data.assign(g=labels), variant, queries) == expected
            ).all()
        recoded = data.assign(g=np.array([70, -1, 3])[data.g])
        assert (
            compute_uncached_pvalues(name, recoded, variant, queries, categorical=["g"]) == expected
        ).all()

    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_conditioning_on_a_categorical_confounder_blocks_a_fork(self, name):
        codes = np.random.default_rng(6).integers(0, 6, 300)
        shift = np.array([0, 3, -2, 1, -3, 2])[codes]
        data = {
            "x": shift + make_noise(1),
            "y": shift + make_noise(2),
            "g": np.array(list("uvwxyz"))[codes],
        }
        test = build_test(name, pd.DataFrame(data))
        assert test("x", "y") < 1e-3 < test("x", "y", ["g"])

    def test_gcit_generates_a_categorical_column(self):
        test = build_test("gcit", make_grouped_frame(), categorical=["g"])
        result = test.result("g", "y", ["w"], generate="g")
        assert result.generated == "g"
        assert result.statistic > result.null_distribution.max()

    @pytest.mark.parametrize("dtype", ["Int64", "UInt8", "Float32", "object", "str", ">i4"])
    def test_numbers_are_numeric_in_every_dtype(self, dtype):
        counts = np.random.default_rng(1).poisson(4, (300, 2))
        data = counts.astype(dtype) if dtype == ">i4" else pd.DataFrame(counts).astype(dtype)
        column = Table(data).columns[0]
        assert column.levels is None
        assert (column.values == counts[:, 0]).all()

    @pytest.mark.parametrize(
        "values",
        [
            pd.array([True, None, False], dtype="boolean"),
            pd.array([1, None, 2], dtype="Int64"),
            pd.array(["u", None, "v"], dtype="string"),
            pd.Categorical(["u", None, "v"]),
            pd.array([Decimal(1), None, Decimal(2)], dtype=object),
            pd.array([b"\xff", None, b"u"], dtype=object),
            pd.arrays.IntervalArray.from_tuples([(0, 1), None, (1, 2)]),
        ],
        ids=lambda values: str(values.dtype),
    )
    def test_nullable_columns_keep_missing_values(self, values):
        data = make_chain_frame(d=values.take(np.arange(300) % 3))
        assert cigan.RCIT(data, missing="drop").result("a", "d", ["b"]).n == 200

    def test_codes_in_non_native_byte_order(self):
        data = make_grouped_frame().to_numpy()
        expected = compute_uncached_pvalues("rcit", data, categorical=[0])
        assert (
            compute_uncached_pvalues("rcit", data.astype(">f8"), categorical=[0]) == expected
        ).all()


class TestUnits:
    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
    @pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 1.7e9), (-1, 0), (1e300, 0)])
    def test_pvalues_are_affine_invariant(self, name, variant, scale, shift):
        data = make_chain()
        expected = compute_uncached_pvalues(name, data, variant)
        for index in range(3):
            changed = data.copy()
            changed[:, index] = data[:, index] * scale + shift
            assert compute_uncached_pvalues(name, changed, variant) == pytest.approx(
                expected, abs=2e-3
            )

    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
    def test_null_distribution_is_invariant_to_negation(self, name, variant):
        # An empirical p-value may be at its minimum for any draws, so compare the null samples.
        results = [
            build_test(name, sign * make_chain(), variant).result(0, 2, [1]) for sign in (1, -1)
        ]
        assert results[0].null_distribution == pytest.approx(results[1].null_distribution)

    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_graph_is_affine_invariant(self, name):
        data = make_chain(n_columns=4)
        changed = data * [1e-9, 1, -1, 1e12] + [0, 1.7e9, 0, 0]
        assert (run_pc(changed, name).G.graph == run_pc(data, name).G.graph).all()

    @pytest.mark.parametrize("name", TEST_NAMES)
    @pytest.mark.parametrize("outlier", [1e6, -1.7e308])
    @pytest.mark.parametrize("index", range(3))
    def test_one_outlier_removes_no_edge(self, name, outlier, index):
        data = make_chain()
        data[0, index] = outlier
        assert find_edges_with_discover(data, name) >= CHAIN_EDGES

    @pytest.mark.parametrize("size", [5e-324, 1.7e308])
    def test_extreme_float_magnitudes(self, size):
        data = make_chain_frame(d=np.random.default_rng(1).integers(-1, 2, 300))
        queries = [(0, 3, (1,))]
        expected = compute_uncached_pvalues("rcit", data, queries=queries)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The value .* lies far from the others")
            result = compute_uncached_pvalues("rcit", data.assign(d=data.d * size), queries=queries)
        assert result == pytest.approx(expected, abs=0.1)


class TestMissing:
    @staticmethod
    def make_incomplete_frame():
        data = make_grouped_frame().assign(v=make_noise(5))
        data["g"] = np.array(["u", "v", "w"])[data.g]
        data.loc[:9, "g"] = None
        data.loc[5:29, "w"] = np.nan
        data.loc[200:, "v"] = np.nan
        return data

    def test_error_counts_every_column(self):
        with pytest.raises(ValueError, match=r"'g' \(10\), 'w' \(25\), 'v' \(100\)"):
            cigan.RCIT(self.make_incomplete_frame())

    @pytest.mark.parametrize(("name", "variant"), TEST_VARIANTS)
    @pytest.mark.parametrize(("columns", "n_rows"), [("gy", 290), ("gwy", 270), ("yvgw", 170)])
    def test_drop_equals_the_test_on_complete_rows(self, name, variant, columns, n_rows):
        x, y, *given = columns
        result = build_test(name, self.make_incomplete_frame(), variant, missing="drop").result(
            x, y, given
        )
        cigan.clear_cache()
        complete = build_test(name, self.make_incomplete_frame()[list(columns)].dropna(), variant)
        assert (result.n, result.pvalue) == (n_rows, complete(x, y, given))

    def test_discover_reports_the_rows_used(self):
        reason = run_discover(self.make_incomplete_frame(), "rcit", missing="drop").why("g", "w")
        assert reason.n == len(self.make_incomplete_frame()[["g", "w", *reason.given]].dropna())

    def test_all_missing_rows_are_ignored(self):
        data = self.make_incomplete_frame().dropna()
        assert (
            compute_uncached_pvalues("rcit", data.reindex(range(300)))
            == compute_uncached_pvalues("rcit", data)
        ).all()

    def test_masked_values_are_missing(self):
        with pytest.raises(ValueError, match=r"missing in 'X3' \(1\)"):
            cigan.RCIT(np.ma.masked_equal(make_chain(), make_chain()[4, 2]))

    def test_columns_with_few_common_rows_are_unreliable(self):
        data = make_chain_frame()
        data.loc[155:, "a"] = data.loc[:149, "c"] = np.nan
        result = cigan.RCIT(data, missing="drop").result("a", "c")
        assert (result.n, result.reliable) == (5, False)


DAYS = pd.date_range("2020-01-01", periods=300)
IDENTIFIERS = [f"patient {chr(65 + i % 26)}{i}" for i in range(300)]


class TestValidationErrors:
    @pytest.mark.parametrize(
        ("values", "error", "cause"),
        [
            (np.r_[np.inf, -np.inf, make_noise()[2:]], ValueError, "2 infinite"),
            (pd.Series([10**400, *range(299)], dtype=object), ValueError, "beyond"),
            (IDENTIFIERS, ValueError, "identifier"),
            (pd.Categorical(IDENTIFIERS), ValueError, "identifier"),
            (["n/a", *map(str, make_noise()[1:])], ValueError, "'n/a' is not a plain number"),
            (
                [f"{value:.2f}".replace(".", ",") for value in make_noise()],
                ValueError,
                "looks numeric",
            ),
            (DAYS, TypeError, "dates"),
            (DAYS.date, TypeError, "dates"),
            (DAYS.tz_localize("UTC"), TypeError, "dates"),
            (DAYS - DAYS[0], TypeError, "dates"),
            (DAYS.to_period("M"), TypeError, "dates"),
            (DAYS.strftime("%Y-%m-01"), TypeError, "dates"),
            (DAYS.strftime("%d/%m/%Y"), TypeError, "dates"),
            (make_noise() * 1j, TypeError, "complex"),
            ([["u"], ["v"]] * 150, TypeError, "neither numbers nor labels"),
        ],
    )
    def test_invalid_column_error_names_the_column(self, values, error, cause):
        with pytest.raises(error, match=f"Column 'd' .*{cause}"):
            cigan.discover(make_chain_frame(d=values))

    @pytest.mark.parametrize(
        ("data", "options", "error", "message"),
        [
            (make_chain()[:19], {}, ValueError, "at least 20 rows; got 19"),
            (make_chain()[:0], {}, ValueError, "rows; got 0"),
            (make_chain()[:, :1], {}, ValueError, "at least 2"),
            (make_chain()[:, 0], {}, ValueError, "two-dimensional"),
            ("table.csv", {}, TypeError, "Use read_table"),
            (
                make_chain_frame().set_axis(list("aba"), axis=1),
                {},
                ValueError,
                r"repeated: \['a'\]",
            ),
            (make_chain_frame(), {"categorical": "a"}, TypeError, r"such as \['a'\]"),
            (make_chain_frame(), {"categorical": ["aa"]}, ValueError, "Did you mean 'a'"),
            (make_chain_frame(), {"categorical": ["b"]}, ValueError, "'b' has 300 categories"),
            (make_chain(), {"categorical": [3]}, ValueError, "3 is out of range"),
            (make_chain_frame(d=np.nan), {"missing": "drop"}, ValueError, "present in 'd'"),
        ],
    )
    def test_invalid_table_raises(self, data, options, error, message):
        with pytest.raises(error, match=message):
            cigan.RCIT(data, **options)

    def test_numbers_are_never_an_identifier(self):
        assert Table(make_chain_frame(time=np.arange(300))).columns[3].levels is None


class TestRedundancy:
    @pytest.mark.parametrize(
        "transform",
        [
            np.exp,
            np.negative,
            lambda b: b**3,
            lambda b: b.rank(),
            lambda b: b + 1.7e9,
            lambda b: b.astype("float32"),
            lambda b: b.round(2),
            lambda b: b.mask(b.index % 7 == 0),
            lambda b: np.exp(-b).mask(b > 1),
        ],
    )
    def test_monotone_transform_is_a_copy(self, transform):
        with pytest.raises(ValueError, match="'d' is a copy of 'b'"):
            Table(make_chain_frame(d=transform(make_chain_frame().b)), missing="drop")

    @pytest.mark.parametrize("n_missing", [0, 10])
    def test_labels_are_a_copy_of_their_codes(self, n_missing):
        data = make_grouped_frame()
        data["d"] = pd.Series(np.array(["m", "z", "a"])[data.g])[n_missing:]
        with pytest.raises(ValueError, match="'d' is a copy of 'g'"):
            Table(data, missing="drop")

    def test_copy_of_a_rare_event(self):
        rare = np.arange(300) == 17
        with pytest.raises(ValueError, match="'e' is a copy of 'd'"):
            Table(make_chain_frame(d=rare, e=1 - rare))

    def test_incomplete_copy_in_a_wide_table(self):
        data = np.random.default_rng(1).normal(size=(40, 600))
        data[:, 590] = [np.nan, *data[1:, 300]]
        with pytest.raises(ValueError, match="'X591' is a copy of 'X301'"):
            Table(data, missing="drop")

    @pytest.mark.parametrize(
        "extra",
        [
            {"d": lambda t: t.b + 0.01 * make_noise()},
            {"d": lambda t: t.b > 0},
            {"d": lambda t: t.b.round()},
            {"d": lambda t: t.b**2},
            {"credit": make_noise().clip(0), "debit": (-make_noise()).clip(0)},
            {"d": np.arange(300) == 0, "e": np.r_[1e30, make_noise()[1:]]},
            {"d": np.r_[1e30, make_noise(1)[1:]], "e": np.r_[1e30, make_noise(2)[1:]]},
            {"d": np.arange(300) < 50, "e": np.r_[[np.nan] * 50, make_noise()[50:]]},
        ],
    )
    def test_related_columns_are_not_copies(self, extra):
        assert len(Table(make_chain_frame(**extra), missing="drop").columns) == 3 + len(extra)

    def test_one_error_lists_all_copies(self):
        data = make_chain_frame(d=lambda t: 2 * t.a, e=lambda t: -t.c, f=lambda t: t.a + 1)
        message = "'d' is a copy of 'a', 'e' is a copy of 'c', 'f' is a copy of 'a',"
        with pytest.raises(ValueError, match=message):
            Table(data)


class TestInputIsolation:
    def test_callers_data_is_unchanged(self, entry_point):
        array, frame = make_chain(), TestMissing.make_incomplete_frame()
        entry_point(array, "rcit")
        entry_point(frame, "rcit", missing="drop")
        assert (array == make_chain()).all()
        assert array.flags.writeable
        pd.testing.assert_frame_equal(frame, TestMissing.make_incomplete_frame())

    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_mutating_the_input_affects_neither_test_nor_cache(self, name):
        expected = compute_uncached_pvalues(name, make_chain())
        cigan.clear_cache()
        data = np.asfortranarray(make_chain())
        test = build_test(name, data)
        data[:, 1] = make_noise()
        assert (test.pvalues(QUERIES) == expected).all()
        assert (build_test(name, make_chain()).pvalues(QUERIES) == expected).all()
        changed = build_test(name, data).pvalues(QUERIES)
        assert (changed == compute_uncached_pvalues(name, data)).all()
        assert (changed != expected).all()


class TestLimits:
    @pytest.mark.parametrize("shape", [(5_000_001, 2), (20, 5_001), (10**6, 101), (10**9, 10**9)])
    def test_size_is_checked_before_any_value_is_read(self, shape):
        # The view takes no memory, and reading its values would raise another error.
        with pytest.raises(ValueError, match="the limits are 5,000,000 rows, 5,000 columns"):
            cigan.discover(np.broadcast_to(np.inf, shape))

    def test_level_count_limit(self):
        rows = np.arange(2000)
        assert Table(np.column_stack([rows % 500, rows]), categorical=[0]).columns[0].is_discrete
        with pytest.raises(ValueError, match="'X1' has 501 categories; the limit is 500"):
            Table(np.column_stack([rows % 501, rows]), categorical=[0])

    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_conditioning_set_may_have_more_columns_than_rows(self, name):
        rng = np.random.default_rng(1)
        x, other, error, *factors = rng.normal(size=(5, 80))
        given = rng.normal(size=(100, 2)) @ factors + 0.1 * rng.normal(size=(100, 80))
        test = build_test(name, np.column_stack([x, x + 0.3 * error, other, *given]))
        assert test(0, 1, range(3, 103)) < 0.001
        assert 0.01 < test(0, 2, range(3, 103)) < 1

    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_paper_variants_accept_more_columns_than_rows(self, name):
        data = np.random.default_rng(1).normal(size=(30, 60))
        result = build_test(name, data, "paper").result(0, 1, range(2, 60))
        assert np.isfinite(result.statistic)
        assert result.n == 30


def test_numbers_with_a_unit_are_not_categorical():
    rng = np.random.default_rng(0)
    weights = [f"{kilograms} kg" for kilograms in rng.integers(50, 70, 200)]
    with pytest.raises(ValueError, match="'weight' looks numeric"):
        cigan.RCIT(pd.DataFrame({"weight": weights, "height": rng.normal(size=200)}))
