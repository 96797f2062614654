"""Autocorrelated, grouped and duplicated rows: detected by default, or declared by `groups`."""

import numpy as np
import pandas as pd
import pytest
from cases import TEST_NAMES, build_test, get_skeleton, make_chain, run_pc

import cigan_plugin as cigan
from cigan_plugin.citests.row_inflation import compute_evidence_inflation
from cigan_plugin.models.regression.spectrum import estimate_noise_spectrum
from cigan_plugin.simulate.rows import NOISES
from cigan_plugin.table import Table
from cigan_plugin.table.layout import RowLayout

pytestmark = pytest.mark.filterwarnings("ignore:.*Describe the rows", "error::RuntimeWarning")
no_warnings = pytest.mark.filterwarnings("error::UserWarning")


def draw_noise(kind, n_columns, n=400, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack([NOISES[kind](rng, n) for _ in range(n_columns)])


def count_rejections(tables, given=(), **options):
    return sum(cigan.RCIT(table, **options)(0, 1, given) <= 0.05 for table in tables)


class TestByDefault:
    @pytest.mark.parametrize("kind", sorted(NOISES.keys() - {"autoregressive_50"}))
    def test_independent_columns_are_seldom_rejected(self, kind):
        tables = [draw_noise(kind, 2, seed=seed) for seed in range(30)]
        assert count_rejections(tables) <= 4 < 7 <= count_rejections(tables, rows="independent")

    @pytest.mark.parametrize("kind", ["autoregressive_95", "random_walks", "seasons", "batches"])
    def test_a_real_effect_is_found_and_a_fork_is_separated(self, kind):
        draws = [draw_noise(kind, 3, seed=seed).T for seed in range(10)]
        forks = [np.column_stack([a + z, b + 2 * np.tanh(z), z]) for a, b, z in draws]
        assert count_rejections(forks, [2]) <= 2
        assert count_rejections(np.column_stack([a, b + 0.5 * a]) for a, b, _ in draws) >= 8

    def test_a_few_batches_with_large_effects(self):
        def draw_batches(seed):
            rng = np.random.default_rng(seed)
            return np.repeat(rng.normal(size=(4, 2)), 100, axis=0) + rng.normal(0, 0.3, (400, 2))

        assert count_rejections(map(draw_batches, range(40))) <= 4

    def test_a_step_in_a_series_is_not_whitened_away(self):
        arm, noise = np.repeat([0.0, 1.0], 200), draw_noise("autoregressive_50", 2)
        assert cigan.RCIT(np.column_stack([arm, noise[:, 0] + 2 * arm]))(0, 1) < 1e-4

    @pytest.mark.parametrize("curve", [np.sin, lambda angle: angle > 3])
    def test_a_time_index_keeps_its_edge_to_a_drifting_column_alone(self, curve):
        time, noise = np.arange(400), make_chain(400)[:, 0]
        table = np.column_stack(
            [time, 2 * curve(time / 50) + noise, draw_noise("autoregressive_80", 1)]
        )
        assert cigan.RCIT(table)(0, 1) < 1e-4 < 0.05 < cigan.RCIT(table)(0, 2)

    def test_a_series_too_long_to_whiten_whole(self):
        walks = draw_noise("random_walks", 3, 70_000)
        walks[:, 1] += 0.1 * walks[:, 0]
        test = cigan.RCIT(walks)
        assert test(0, 1) < 1e-4 < 0.05 < test(0, 2)

    def test_a_manually_lagged_column_keeps_its_edge(self):
        series = draw_noise("autoregressive_80", 1)[:, 0]
        assert cigan.RCIT(np.column_stack([series[1:], series[:-1]]))(0, 1) < 1e-10

    @pytest.mark.parametrize("name", TEST_NAMES)
    def test_causal_learn_gets_the_correction_with_every_test(self, name):
        walks = draw_noise("random_walks", 4)
        walks[:, 1] += walks[:, 0]
        assert get_skeleton(run_pc(walks, name).G.graph) == {(0, 1)}
        assert build_test(name, walks, rows="independent")(2, 3) < 0.01

    def test_missing_values(self):
        walks = draw_noise("random_walks", 3)
        walks[:, 1] += walks[:, 0]
        walks[np.random.default_rng(0).random(walks.shape) < 0.1] = np.nan
        test = cigan.RCIT(walks, missing="drop")
        assert test(0, 1) < 0.001 < 0.05 < min(test(0, 2), test(1, 2, [0]))

    def test_one_message_names_the_columns_and_the_options(self):
        table = pd.DataFrame(draw_noise("random_walks", 2), columns=["a", "b"]).assign(
            c=make_chain(400)[:, 0]
        )
        with pytest.warns(UserWarning) as caught:
            cigan.discover(table)
        (message,) = (str(warning.message) for warning in caught)
        assert "in 'a', 'b', as in" in message
        assert all(word in message for word in ["`lags`", "`groups`", 'rows="independent"'])
        assert caught[0].filename == __file__

    def test_the_cache_key_includes_the_rows_option(self, tmp_path):
        walks, options = draw_noise("random_walks", 2), {"cache_path": tmp_path / "c"}
        uncorrected = cigan.RCIT(walks, rows="independent", **options)(0, 1)
        assert uncorrected < 0.01 < cigan.RCIT(walks, **options)(0, 1)

    def test_a_score_is_deflated_for_spurious_correlations_only(self):
        walks = draw_noise("random_walks", 3)
        walks[:, 1] += 2 * walks[:, 0]
        factors = compute_evidence_inflation(Table(walks))
        assert factors[0, 1] < 2 < 10 < factors[0, 2]
        assert (compute_evidence_inflation(Table(make_chain())) == 1).all()


@no_warnings
class TestIndependentRows:
    @staticmethod
    def make_table():
        rng = np.random.default_rng(0)
        x, e, noise, other, more = rng.normal(size=(5, 600))
        effect = 1.3 * x + e + 0.5 * noise
        return pd.DataFrame(
            {
                "x": x,
                "y": 0.3 * x + e,
                "effect": effect,
                "curve": np.sin(2 * effect) + 0.2 * other,
                "grade": np.array(["b", "a", "c"])[np.digitize(effect + more, [-1, 1])],
                "score": (effect + other).round(),
                "rare": rng.random(600) < 0.02,
            }
        )

    @pytest.mark.parametrize(
        "keys", [[], ["x"], ["effect"], ["grade"], ["grade", "effect"], ["score", "grade", "y"]]
    )
    @pytest.mark.parametrize("ascending", [True, False])
    def test_sorting_changes_no_p_value(self, keys, ascending):
        table = self.make_table().sort_values(keys, ascending=ascending)
        queries = [(0, 1, ()), (0, 1, (2,)), (1, 3, ()), (0, 4, (1,))]
        expected = cigan.RCIT(table, rows="independent").pvalues(queries)
        assert (cigan.RCIT(table).pvalues(queries) == expected).all()

    def test_a_row_number_and_a_sorted_arm(self):
        arm = np.repeat([0, 1], 200)
        table = pd.DataFrame({"id": np.arange(400), "arm": arm, "y": arm + make_chain(400)[:, 0]})
        assert cigan.RCIT(table)("arm", "y") < 1e-10

    def test_a_grid_of_inputs(self):
        x, noise = np.linspace(0, 6, 400), np.random.default_rng(0).normal(0, 0.3, (2, 400))
        assert cigan.RCIT(np.column_stack([np.sin(x) + noise[0], x + noise[1], x]))(0, 1) < 1e-10

    def test_rare_events_that_coincide_by_chance(self):
        flags = np.zeros((5000, 2))
        flags[[10, 11, 900, 2000, 3100, 4000], 0] = flags[[50, 700, 701, 2500, 4500], 1] = 1
        assert not Table(flags).structure.dependent_columns


class TestRepeatedRows:
    @pytest.mark.parametrize("rows", [np.arange(600) // 2, np.arange(600) % 300])
    def test_duplicate_rows_count_once(self, rows):
        with pytest.warns(UserWarning, match="300 rows repeat earlier ones"):
            assert cigan.RCIT(make_chain()[rows])(0, 2, [1]) == cigan.RCIT(make_chain())(0, 2, [1])
        assert cigan.RCIT(make_chain()[rows], rows="independent").sample_size == 600

    @no_warnings
    def test_chance_duplicates_are_kept(self):
        rng = np.random.default_rng(0)
        rounded = (4 * make_chain(2000, 2)).round()
        spent = np.maximum(make_chain(2000, 2), 0) * (rng.random((2000, 1)) < 0.6)
        for table in rounded, np.column_stack([spent, rng.integers(0, 4, (2000, 2))]):
            assert Table(table).n_rows == 2000


@no_warnings
class TestGroups:
    @staticmethod
    def simulate_visits(seed=0, n_subjects=60, size=8):
        """Simulate age --> weight --> pressure, and an independent mood."""
        rng = np.random.default_rng(seed)
        subject = rng.permutation(np.arange(n_subjects * size) // size)
        age, physique, baseline, temper = rng.normal(size=(4, n_subjects))[:, subject]
        noise = rng.normal(0, 0.7, (2, len(subject)))
        weight = 1.2 * age + physique
        columns = {"pressure": weight + baseline + noise[0], "mood": temper + noise[1]}
        return pd.DataFrame(
            {"age": age, "weight": weight, **columns, "id": [f"p{i}" for i in subject]}
        )

    def test_scattered_rows_of_one_subject(self):
        tables = [self.simulate_visits(seed)[["pressure", "mood", "id"]] for seed in range(30)]
        assert count_rejections(tables, groups="id") <= 3
        assert count_rejections(table.drop(columns="id") for table in tables) >= 8

    @pytest.mark.parametrize("algorithm", [None, "pc", "fci"])
    def test_group_level_columns_keep_their_edges(self, algorithm):
        graph = cigan.discover(self.simulate_visits(), groups="id", algorithm=algorithm)
        assert graph.names == ("age", "weight", "pressure", "mood")
        assert sorted(graph.skeleton.edges) == [("age", "weight"), ("weight", "pressure")]

    def test_group_level_columns_are_tested_on_one_row_for_each_group(self):
        table = self.simulate_visits()
        once = table.drop_duplicates("id").sort_values("id")[["age", "weight"]]
        result = cigan.RCIT(table, groups="id").result("age", "weight")
        assert (result.n, result.pvalue) == (480, cigan.RCIT(once)(0, 1))

    def test_a_few_sites(self):
        tables = [self.simulate_visits(seed, 6, 60) for seed in range(30)]
        assert count_rejections((t[["age", "mood", "id"]] for t in tables), groups="id") <= 3

    def test_subsamples_hold_whole_groups(self):
        half = Table(self.simulate_visits(), groups="id").subsample(0.5, np.random.default_rng(0))
        assert np.unique(half.columns[0].values, return_counts=True)[1].tolist() == [8] * 30

    def test_stability_and_screen(self):
        edges = cigan.stability(
            self.simulate_visits(), groups="id", n_subsamples=4, fraction=0.8
        ).edges
        assert "mood" not in edges.query("frequency > 0.5")[["source", "target"]].to_numpy()
        screened = cigan.screen(self.simulate_visits(), "pressure", "rcit", groups="id")
        assert screened.query("q_value < 0.05").variable.tolist() == ["weight"]

    @pytest.mark.parametrize(
        ("change", "options", "message"),
        [
            ({}, {"groups": "Id"}, "Did you mean 'id'"),
            ({"id": 1}, {"groups": "id"}, "single value"),
            ({"id": lambda t: t.id.mask(t.index < 3)}, {"groups": "id"}, "missing in 3 row"),
            ({}, {"groups": "id", "rows": "independent"}, "Leave out one of the two"),
            ({}, {"groups": "id", "context": "id"}, "cannot be both"),
            ({}, {"groups": ["id"]}, "name of one column"),
            ({}, {"groups": "id", "variant": "paper"}, "cannot allow for `groups`"),
            ({}, {"groups": "id", "test": "fisherz"}, "cannot allow for `groups`"),
            ({}, {"rows": "iid"}, "rows cannot be 'iid'"),
        ],
    )
    def test_errors(self, change, options, message):
        with pytest.raises((ValueError, TypeError), match=message):
            cigan.discover(self.simulate_visits().assign(**change), **options)


def test_subsamples_of_a_series_are_contiguous_segments():
    table = Table(np.column_stack([np.arange(400), draw_noise("autoregressive_80", 2)]))
    rows = table.subsample(0.5, np.random.default_rng(0)).columns[0].values
    assert len(rows) == 200
    assert np.count_nonzero(np.diff(rows) != 1) <= 10


def test_noise_variance_follows_the_spectrum_of_an_autoregression():
    layout, coefficient = RowLayout(np.array([20_000]), serial=True), 0.8
    coefficients = layout.to_cosine_coefficients(draw_noise("autoregressive_80", 1, 20_000).T)
    frequency = np.pi * np.arange(20_000) / 20_000
    spectrum = (1 - coefficient**2) / (1 - 2 * coefficient * np.cos(frequency) + coefficient**2)
    estimate = estimate_noise_spectrum(coefficients, np.ones(20_000), layout)
    assert np.median(np.abs(np.log(estimate / spectrum))) < 0.15
