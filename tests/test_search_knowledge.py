"""Tiers, forbidden and required edges."""

import numpy as np
import pytest

from cigan_plugin.search import Knowledge, discover
from tests.test_search import CHAIN, format_edges, run_scripted_search

BANNED_X1_X3 = Knowledge(forbidden=[("X1", "X3"), ("X3", "X1")])


def simulate_collider():
    data = np.random.default_rng(0).normal(size=(300, 3))
    data[:, 1] += data[:, 0] + data[:, 2]
    return data


def run_search(data, knowledge, **settings):
    return discover(data, "fisherz", knowledge=knowledge, **settings)


def test_banned_edge_neither_creates_nor_removes_a_collider():
    assert format_edges(run_search(CHAIN, BANNED_X1_X3)) == {"X1 --- X2", "X2 --- X3"}
    assert format_edges(run_search(simulate_collider(), BANNED_X1_X3)) == {"X1 --> X2", "X3 --> X2"}


def test_banned_edge_that_no_test_removes_orients_nothing():
    graph = run_scripted_search(3, [], knowledge=BANNED_X1_X3)
    assert format_edges(graph) == {"X1 --- X2", "X2 --- X3"}
    assert graph.why("X1", "X3").status == "forbidden"


@pytest.mark.parametrize("algorithm", ["pc", "fci"])
def test_required_edge_is_kept_and_reports_its_separating_set(algorithm):
    graph = run_search(CHAIN, Knowledge(required=[("X1", "X3")]), algorithm=algorithm)
    assert "X1 --> X3" in format_edges(graph)
    reason = graph.why("X1", "X3")
    assert (reason.adjacent, reason.status, reason.given) == (True, "required", ("X2",))
    assert reason.p_value > 0.05


def test_forbidden_direction_orients_the_edge_and_propagates():
    assert format_edges(run_search(CHAIN, Knowledge(forbidden=[("X2", "X1")]))) == {
        "X1 --> X2",
        "X2 --> X3",
    }


@pytest.mark.parametrize(("algorithm", "edge"), [("pc", "X1 --> X2"), ("fci", "X1 o-> X2")])
def test_tiers_allow_a_hidden_cause_only_in_fci(algorithm, edge):
    graph = run_search(CHAIN[:, :2], Knowledge(tiers=[["X1"], ["X2"]]), algorithm=algorithm)
    assert format_edges(graph) == {edge}
    assert graph.tiers == (("X1",), ("X2",))


def test_knowledge_overrides_a_collider():
    graph = run_search(simulate_collider(), Knowledge(tiers=[["X2"], ["X3"]]))
    assert format_edges(graph) == {"X1 --- X2", "X2 --> X3"}


def test_no_path_leads_to_an_earlier_tier():
    graph = run_search(CHAIN, Knowledge(tiers=[["X3"], ["X1"]], required=[("X1", "X2")]))
    assert format_edges(graph) == {"X1 --> X2", "X2 --- X3"}
    assert graph.conflicts == [("X2", "X3")]


def test_a_later_variable_separates_no_earlier_pair():
    assert run_search(CHAIN, Knowledge(tiers=[["X1", "X3"], ["X2"]])).why("X1", "X3").adjacent


def test_unknown_name_raises_with_a_suggestion():
    with pytest.raises(ValueError, match=r"'x2'.*Did you mean 'X2'"):
        run_search(CHAIN, Knowledge(forbidden=[("X1", "x2")]))


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, ValueError, "both required and"),
        ({"required": [("a", "b"), ("b", "c"), ("c", "a")]}, ValueError, "cycle"),
        ({"tiers": [["a"], ["b"]], "required": [("b", "c"), ("c", "a")]}, ValueError, "earlier"),
        ({"tiers": [["a"], ["a"]]}, ValueError, "'a' is listed 2 times"),
        ({"forbidden": [("a", "a")]}, ValueError, "two different names"),
        ({"required": [("a", "b", "c")]}, ValueError, "pairs"),
        ({"tiers": ["age", "sex"]}, TypeError, "list of lists"),
        ({"forbidden": ("ab", "cd")}, TypeError, "list of lists"),
    ],
)
def test_contradictory_and_malformed_rules_raise(rules, error, message):
    with pytest.raises(error, match=message):
        Knowledge(**rules)
