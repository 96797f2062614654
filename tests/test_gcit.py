"""GCIT's null, its diagnosis, its options and its batching under causal-learn."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from causallearn.search.ConstraintBased.PC import pc

import cigan_plugin as cigan
from cigan_plugin.citests import run_queries
from cigan_plugin.citests.calibrated.gcit import CalibratedGCIT
from cigan_plugin.citests.prefetch import QueryPrefetcher
from cigan_plugin.models.neural import conditional
from cigan_plugin.simulate import nonlinear_graph, paper_setting, triple

SHORT_TRAINING = {"steps": 10, "adversarial_steps": 5}
SHORT_PAPER_TRAINING = {"variant": "paper", "adversarial_steps": 20, "n_draws": 99}


@pytest.fixture(autouse=True)
def _empty_cache():
    cigan.clear_cache()


@pytest.mark.parametrize("test", [cigan.GCIT, cigan.RCIT])
@pytest.mark.parametrize("family", ["changing_spread", "categorical_xy"])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_analytic_pvalue_agrees_with_the_draws(test, family, seed):
    tester = test(triple(family, seed=seed))
    result = tester.result("X", "Y", ["Z1", "Z2"])
    assert result.pvalue == tester(0, 1, [2, 3])
    assert (result.n, len(result.null_distribution)) == (500, 1000)
    monte_carlo_pvalue = (result.null_distribution >= result.statistic).mean()
    assert result.pvalue == pytest.approx(monte_carlo_pvalue, abs=0.08)
    assert result.plot().get_title(loc="left") or result.plot().get_title()


def test_the_null_comes_from_the_generator(monkeypatch):
    test = cigan.GCIT(triple("linear"), n_draws=100)
    unpatched = test.result("X", "Y", ["Z1"])
    assert unpatched.null_distribution.max() < unpatched.statistic / 3

    def repeat_observed_residuals(self, count, rng):
        return np.repeat(self.regression.residual[None], count, axis=0)

    monkeypatch.setattr(conditional.GenerativeModel, "sample_residuals", repeat_observed_residuals)
    # Copies equal to X depend on Y as strongly as X does.
    assert test.result("X", "Y", ["Z1"]).null_distribution == pytest.approx(
        unpatched.statistic, 0.1
    )


def test_a_pickled_result_keeps_its_null():
    result = cigan.GCIT(triple("chain", 100), n_draws=20, **SHORT_TRAINING).result("X", "Y", ["Z1"])
    restored = pickle.loads(pickle.dumps(result))
    assert np.array_equal(restored.null_distribution, result.null_distribution)
    assert len(restored.null_distribution) == 20


def test_pvalues_go_below_one_over_the_draws():
    assert 0 < cigan.GCIT(triple("linear"), n_draws=100)("X", "Y", ["Z1"]) < 1e-6


@pytest.mark.parametrize("statistic", ["dcor", "pearson", "mmd", "ks", "rdc"])
@pytest.mark.parametrize(
    "options", [SHORT_PAPER_TRAINING, SHORT_TRAINING | {"n_draws": 99}], ids=["paper", "default"]
)
def test_a_named_statistic_is_ranked_among_the_draws(statistic, options):
    result = cigan.GCIT(triple("chain", 100), statistic=statistic, **options).result(0, 1, [2])
    n_exceeding = (result.null_distribution >= result.statistic - 1e-12).sum()
    assert result.pvalue == (n_exceeding + 1) / 100


def test_statistics_share_generators_and_a_callable_is_never_stored(tmp_path):
    table, shapes = triple("chain", 100), []

    def compute_correlation(x, y, z):
        shapes.append((x.shape, y.shape, z.shape))
        return abs(np.corrcoef(x, y)[0, 1])

    options = SHORT_PAPER_TRAINING | {"cache_path": tmp_path / "run.cache"}
    named = cigan.GCIT(table, statistic="pearson", **options)(0, 1, [2])
    test = cigan.GCIT(table, statistic=compute_correlation, **options)
    assert test(0, 1, [2]) == test(0, 1, [2]) == named
    assert shapes == [((100,), (100,), (100, 1))] * 200
    assert cigan.cache_info()[:3:2] == (1, 1)


@pytest.mark.parametrize(
    "options", [SHORT_TRAINING, SHORT_PAPER_TRAINING], ids=["default", "paper"]
)
def test_generate_fixes_the_side(options):
    test = cigan.GCIT(triple("chain", 100), **options)
    results = {side: test.result("X", "Y", ["Z1"], generate=side) for side in "XY"}
    assert [result.generated for result in results.values()] == ["X", "Y"]
    assert not np.array_equal(*(result.null_distribution for result in results.values()))
    assert results[test.result("Y", "X", ["Z1"]).generated].pvalue == test(0, 1, [2])
    with pytest.raises(ValueError, match="generate must be 'X' or 'Y'"):
        test.result("X", "Y", ["Z1"], generate="Z1")


def test_an_empty_set_needs_no_generator():
    assert cigan.GCIT(triple("chain")).result("X", "Y").generated is None
    assert cigan.cache_info().generators_trained == 0


def test_another_thread_does_not_affect_the_prefetcher():
    prefetcher = QueryPrefetcher()
    for y in (1, 2):
        prefetcher.record((0, y, ()), 0.0)
    predicted = list(prefetcher.predict((0, 1, (2,))))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(prefetcher.record, (0, 3, ()), 0.0).result()
    assert list(prefetcher.predict((0, 1, (2,)))) == predicted != []


def test_causal_learn_gets_batches_with_little_waste(monkeypatch):
    sizes, train = [], CalibratedGCIT.train

    def train_and_count(self, variables, cache):
        sizes.append(len(variables))
        return train(self, variables, cache)

    data = nonlinear_graph(8, 200)[0].to_numpy()
    monkeypatch.setattr(CalibratedGCIT, "train", train_and_count)
    prefetched = pc(data, indep_test="gcit", show_progress=False, **SHORT_TRAINING)
    assert np.mean(sizes) > 10
    n_trained = sum(sizes)

    cigan.clear_cache()
    monkeypatch.setattr(cigan.GCIT, "_predict_queries", lambda *_: [])
    sequential = pc(data, indep_test="gcit", show_progress=False, **SHORT_TRAINING)
    assert np.array_equal(prefetched.G.graph, sequential.G.graph)
    assert n_trained <= 1.1 * cigan.cache_info().generators_trained


class TestDiagnose:
    @pytest.mark.parametrize(
        ("family", "given"),
        [("changing_spread", ["Z1", "Z2"]), ("changing_shape", ["Z1", "Z2"])],
    )
    def test_flags_an_undertrained_generator_and_passes_a_good_one(self, family, given):
        table = triple(family, 2000)
        good = cigan.GCIT(table).diagnose("X", given)
        poor = cigan.GCIT(table, steps=1, adversarial_steps=1).diagnose("X", given)
        assert (good.ok, poor.ok) == (True, False), (good.score, poor.score)
        # Z changes only the scale in one family, and also the mean in the other.
        loss = good.curves["scale" if family == "changing_spread" else "location"]
        assert loss[-50:].mean() < loss[:5].mean()
        assert len(good.plot()) == 3

    def test_reports_the_published_adversarial_losses(self):
        diagnosis = cigan.GCIT(triple("chain"), **SHORT_PAPER_TRAINING).diagnose("X", ["Z1"])
        assert diagnosis.ok
        assert len(diagnosis.curves["information"]) == SHORT_PAPER_TRAINING["adversarial_steps"]

    def test_shows_the_generator_that_the_test_uses(self):
        test = cigan.GCIT(triple("chain", 100), **SHORT_TRAINING)
        expected = test(0, 1, [2])
        cigan.clear_cache()
        test.diagnose("X", ["Z1"])
        assert test(0, 1, [2]) == expected
        assert cigan.cache_info()[:2] == (2, 1)

    @pytest.mark.parametrize("labels", [["no", "yes"], ["low", "middle", "high"]])
    def test_categories_are_generated_as_categories(self, labels):
        z, e = np.random.default_rng(0).normal(size=(2, 600))
        x = np.array(labels)[np.digitize(2 * z + e, [0, 2][: len(labels) - 1])]
        diagnosis = cigan.GCIT(pd.DataFrame({"x": x, "z": z})).diagnose("x", ["z"])
        assert np.array_equal(np.array(diagnosis.levels)[diagnosis.real.astype(int)], x)
        assert set(diagnosis.generated) == set(range(len(labels)))
        assert (diagnosis.generated == diagnosis.real).mean() > 0.62
        assert diagnosis.ok

    def test_needs_a_conditioning_set(self):
        with pytest.raises(ValueError, match="no generator of 'X'"):
            cigan.GCIT(triple("chain")).diagnose("X", [])


def compute_pvalues(test, tables, **options):
    results = run_queries(
        [(test(table, **options), [(0, 1, tuple(range(2, table.shape[1])))]) for table in tables]
    )
    return np.array([result.pvalue for (result,) in results])


class TestLearnedNoise:
    @pytest.mark.parametrize("family", ["random_modes", "random_regimes"])
    def test_finds_more_than_rcit_where_the_shape_follows_z(self, family):
        tables = [triple(family, dependent=True, seed=seed) for seed in range(20)]
        assert (
            np.median(compute_pvalues(cigan.GCIT, tables) / compute_pvalues(cigan.RCIT, tables))
            < 0.5
        )

    def test_low_noise_rows_cause_no_false_rejections(self):
        tables = [triple("nearly_deterministic", 2000, seed=seed) for seed in range(30)]
        assert (compute_pvalues(cigan.GCIT, tables) <= 0.1).sum() <= 6

    def test_a_steep_score_function_does_not_mask_a_correlation(self):
        tables = [triple("alternating", dependent=True, seed=seed) for seed in range(20)]
        assert (
            np.median(compute_pvalues(cigan.GCIT, tables) / compute_pvalues(cigan.RCIT, tables)) < 3
        )

    @pytest.mark.parametrize(
        ("family", "options", "expected"),
        [
            ("linear", {}, []),
            ("zero_inflated", {}, []),
            ("changing_spread", {}, ["DensityTrainer"] * 2),
            (
                "linear",
                SHORT_TRAINING,
                ["LocationTrainer"] * 2 + ["DensityTrainer"] * 2 + ["ShapeTrainer"] * 2,
            ),
        ],
    )
    def test_networks_train_only_where_needed_or_asked_for(
        self, family, options, expected, monkeypatch
    ):
        trained, train_networks = [], conditional.train_networks

        def train_and_record(jobs, **settings):
            trained.extend(type(procedure).__name__ for procedure, _ in jobs)
            return train_networks(jobs, **settings)

        monkeypatch.setattr(conditional, "train_networks", train_and_record)
        compute_pvalues(cigan.GCIT, [triple(family)], **options)
        assert trained == expected

    def test_strength_and_sign_are_those_of_the_noises_correlation(self):
        z, e, other = np.random.default_rng(0).normal(size=(3, 1000))
        table = np.column_stack([z + np.exp(z / 2) * e, np.exp(z / 2) * (other - e), z])
        ((result,),) = run_queries([(cigan.GCIT(table), [(0, 1, (2,))])])
        assert result.sign * result.strength == pytest.approx(-(0.5**0.5), abs=0.06)


class TestPublished:
    OPTIONS = {"variant": "paper", "steps": 20, "adversarial_steps": 100, "n_draws": 39}  # noqa: RUF012

    def test_controls_type_one_error_where_z_explains_nearly_everything(self):
        tables = [paper_setting(1 + seed % 3, width=20, seed=seed) for seed in range(12)]
        assert (compute_pvalues(cigan.GCIT, tables, **self.OPTIONS) <= 0.05).sum() <= 2

    def test_copies_of_an_unrelated_x_do_not_memorize_it(self):
        table = paper_setting(1, width=200, effect=0.3)
        test = cigan.GCIT(table, statistic="pearson", **self.OPTIONS)
        result = test.result("X", "Y", table.columns[2:], generate="X")
        # Permutations give 0.036; copies around a least-squares fit would give 0.4 of the
        # statistic.
        assert result.null_distribution.mean() < 0.06 < result.statistic / 3
