"""Type inference for ordered categories, times, sentinel values and category codes."""

import numpy as np
import pandas as pd
import pytest

import cigan_plugin as cigan
from cigan_plugin.table import Table
from cigan_plugin.table.column_types import parse_times

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class TestOrderedCategories:
    def test_pvalue_equals_that_of_the_codes(self, rng):
        x = rng.normal(size=200)
        binned = pd.DataFrame({"x": x, "y": 0.2 * x + rng.normal(size=200)}).apply(pd.qcut, q=7)
        codes = binned.apply(lambda column: column.cat.codes)
        assert cigan.RCIT(binned)(0, 1) == cigan.RCIT(codes)(0, 1)
        as_labels = cigan.RCIT(binned.astype(str))(0, 1)
        assert (
            cigan.RCIT(binned, categorical=["x", "y"])(0, 1)
            == as_labels
            != cigan.RCIT(binned)(0, 1)
        )

    def test_missing_values_are_preserved(self, rng):
        levels = pd.Categorical(["high", None, "low", "mid"] * 10, ["low", "mid", "high"], True)
        table = Table(pd.DataFrame({"x": levels, "y": rng.normal(size=40)}), missing="drop")
        np.testing.assert_array_equal(table.columns[0].values[:4], [2, np.nan, 0, 1])


class TestTimes:
    @pytest.mark.parametrize(
        "style", ["6:{:02}", "6:{:02} PM", "1:05:{:02}", "20{:02}-01", "20{:02}Q3", "Jan 20{:02}"]
    )
    def test_time_text_is_not_categorical(self, rng, style):
        times = [style.format(number) for number in rng.integers(8, size=100)]
        with pytest.raises(TypeError, match="'when' contains dates or times"):
            Table(pd.DataFrame({"when": times, "y": rng.normal(size=100)}))

    @pytest.mark.parametrize(
        "labels", [["18-24", "25-34"], ["1990-1999", "2000-2009"], ["May", "June"]]
    )
    def test_ranges_and_month_names_are_categorical(self, rng, labels):
        table = Table(pd.DataFrame({"band": labels * 20, "y": rng.normal(size=40)}))
        assert table.columns[0].levels == tuple(labels)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (["01/02/2024", "01/03/2024"], "day or the month"),
            (["13/02/2024", "02/13/2024"], "day or the month"),
            (["2024-02-30", "2024-03-01"], "'2024-02-30' cannot be read"),
            (["59:30", "1:02:03"], "cannot be read"),
        ],
    )
    def test_ambiguous_or_invalid_times_raise(self, text, message):
        with pytest.raises(ValueError, match=message):
            parse_times(pd.Series(text, name="when"))


class TestSentinelValues:
    @pytest.mark.parametrize("code", [-999, 99, 9999, -99.9, -9, 32767, 1e20])
    def test_sentinels_in_shared_rows_raise(self, rng, code):
        data = rng.normal(size=(1000, 2))
        data[rng.random(1000) < 0.03] = code
        with pytest.raises(ValueError, match=r"'X1', 'X2'.*na_values") as error:
            cigan.discover(data)
        assert f"{code:.10g}" in str(error.value)

    @pytest.mark.parametrize(
        ("low", "high", "codes"),
        [(18, 70, [99]), (18, 70, [-1]), (1, 6, [97, 98, 99]), (0, 100_000, [-999]), (1, 3, [9])],
    )
    def test_sentinels_in_one_column_warn_at_the_callers_line(self, rng, low, high, codes):
        values = rng.permutation(np.r_[rng.integers(low, high, 300), np.repeat(codes, 5)])
        with pytest.warns(UserWarning, match="'X1'.*na_values") as caught:
            cigan.RCIT(np.column_stack([values, rng.normal(size=len(values))]))
        assert any(f"value {codes[-1]} " in str(warning.message) for warning in caught)
        assert {warning.filename for warning in caught} == {__file__}


class TestCategoryCodes:
    @pytest.mark.parametrize("n_levels", [12, 50, 200])
    @pytest.mark.parametrize("reorder", [np.asarray, np.sort])
    def test_category_codes_warn(self, rng, n_levels, reorder):
        level = reorder(rng.integers(n_levels, size=1000))
        effects = rng.normal(size=(n_levels, 2))[level] + rng.normal(size=(1000, 2))
        data = np.column_stack([rng.permutation(900)[level], effects])
        with pytest.warns(UserWarning, match="'X1' look like codes.*categorical"):
            Table(data, rows="independent")
        assert Table(data, categorical=[0], rows="independent").columns[0].is_discrete

    def test_repeated_subject_ages_are_not_codes(self, rng):
        age, subject_effect = np.repeat(
            [rng.integers(20, 45, 100), rng.normal(size=100)], 10, axis=1
        )
        data = np.column_stack([age, subject_effect + 0.1 * rng.normal(size=1000)])
        assert Table(data, rows="independent").n_rows == 1000


@pytest.mark.parametrize("n_rows", [200, 2000, 20_000])
def test_ordinary_numbers_do_not_warn(rng, n_rows):
    age, hour = rng.integers(18, 100, n_rows), rng.integers(24, size=n_rows)
    count = rng.poisson(rng.lognormal(1, 1, n_rows))
    table = pd.DataFrame(
        {
            "age": age,
            "retired": age > 65,
            "hour": hour,
            "tide": np.sin(hour * np.pi / 6) + 0.1 * rng.normal(size=n_rows),
            "count": count,
            "any": count > 0,
            "rare": np.floor(rng.pareto(1, n_rows)),
            "mostly zero": rng.poisson(15, n_rows) * (rng.random(n_rows) < 0.3),
            "vote": rng.integers(-1, 2, n_rows),
            "scale": rng.integers(1, 10, n_rows),
            "setting": rng.choice([-10, 0, 10], n_rows),
            "dose": rng.choice([1, 3, 9], n_rows),
        }
    )
    assert Table(table).n_rows == n_rows
