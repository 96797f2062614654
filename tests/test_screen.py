import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

import cigan_plugin as cigan
from cigan_plugin.simulate import mutations


@pytest.mark.parametrize("test", ["gcit", "rcit", "fisherz"])
def test_finds_the_causes(test):
    table, causes = mutations(400, 20, n_effects=3, effect=1.5)
    result = cigan.screen(table, "response", test)
    assert set(result.variable[:3]) == set(causes)
    assert 3 <= (result.q_value <= 0.1).sum() <= 4
    assert result.q_value.to_numpy() == pytest.approx(
        multipletests(result.p_value, method="fdr_bh")[1]
    )
    assert set(causes) <= {label.get_text() for label in result.plot().get_yticklabels()}


def test_as_many_columns_as_rows():
    table, causes = mutations(200, 200, n_effects=3, effect=2.5)
    result = cigan.screen(table, "response", "rcit")
    assert set(result.variable[:3]) == set(causes)
    assert (result.p_value[3:] <= 0.05).mean() < 0.11


def test_duplicates_are_flagged_and_change_nothing_else():
    table, causes = mutations(300, 8, n_effects=2, effect=2)
    expected = cigan.screen(table, "response", "rcit")
    copies = {"complement": 1 - table[causes[0]], "scaled": 3 * table.response}
    result = cigan.screen(table.assign(**copies), "response", "rcit")
    assert result[:8].equals(expected)
    assert result[8:].set_index("variable").duplicate_of.to_dict() == {
        "complement": causes[0],
        "scaled": "response",
    }
    assert np.isnan(result.p_value[8:]).all()


def test_result_is_invariant_to_n_jobs():
    table, _ = mutations(100, 6, n_effects=1)
    serial = cigan.screen(table, "response", steps=10)
    cigan.clear_cache()
    assert cigan.screen(table, "response", steps=10, n_jobs=2).equals(serial)


def test_unknown_target_raises_with_a_suggestion():
    with pytest.raises(ValueError, match=r"no column 'respons'\. Did you mean 'response'"):
        cigan.screen(mutations(50, 4, n_effects=1)[0], "respons")
