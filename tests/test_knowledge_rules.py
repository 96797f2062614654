"""The rules of `Knowledge`, their conversion to constraints, and knowledge files."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from cigan_plugin.search import Knowledge, discover, load
from cigan_plugin.search.algorithms import ALGORITHMS

ALL_RULES = Knowledge(
    tiers={"baseline": ["age", "sex"], "later": ["bmi", ("bp", 1)]},
    exogenous=["age"],
    forbidden=[("sex", "bmi")],
    required=[("age", "bmi")],
    not_causes=[("sex", ("bp", 1))],
    no_causes_within=["later"],
    sinks=["bmi"],
    allowed=[("age", "bmi"), ("age", ("bp", 1))],
)


def format_pairs(matrix, names="abc"):
    return {names[i] + names[j] for i, j in np.argwhere(matrix)}


def test_a_dict_names_the_tiers():
    assert ALL_RULES.tiers == (("age", "sex"), ("bmi", ("bp", 1)))
    assert ALL_RULES.tier_names == ("baseline", "later")


def test_knowledge_round_trips_through_json():
    assert Knowledge(**json.loads(json.dumps(asdict(ALL_RULES)))) == ALL_RULES


def test_nothing_may_cause_an_exogenous_variable():
    constraints = Knowledge(exogenous=["b"]).to_constraints("abc")
    assert constraints.exogenous.tolist() == [False, True, False]
    assert format_pairs(constraints.impossible) == {"ab", "cb"}


def test_not_causes_does_not_forbid_the_edge():
    constraints = Knowledge(tiers=[["a", "b"]], no_causes_within=[0], not_causes=[("c", "a")])
    constraints = constraints.to_constraints("abc")
    assert (
        format_pairs(constraints.not_causes)
        == format_pairs(constraints.impossible)
        == {"ab", "ba", "ca"}
    )
    assert not constraints.forbidden.any()


def test_a_single_tier_warns_at_the_caller():
    with pytest.warns(UserWarning, match=r"no effect.*\['age'\].*exogenous") as caught:
        Knowledge(tiers=[["age"]])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"exogenous": "age"}, TypeError, r"such as \['age'\]"),
        ({"exogenous": ["b"], "required": [("a", "b")]}, ValueError, "'b' is exogenous"),
        ({"not_causes": [("a", "b")], "required": [("a", "b")]}, ValueError, "both required"),
        ({"tiers": {"early": ["a"]}, "no_causes_within": ["erly"]}, ValueError, "mean 'early'"),
        ({"sinks": ["a"], "required": [("a", "b")]}, ValueError, "'a' is a sink"),
        ({"allowed": [], "required": [("a", "b")]}, ValueError, "not in allowed"),
        ({"allowed": [("b", "a")], "required": [("a", "b")]}, ValueError, "not in allowed"),
        ({"sinks": "age"}, TypeError, "sinks must be a list"),
        ({"allowed": ("ab", "cd")}, TypeError, "allowed must be a list of lists"),
        ({"no_causes_within": [0]}, ValueError, "there are none"),
        ({"tiers": [["a"], ["b"]], "tier_names": ["x"]}, ValueError, "each of the 2 tiers"),
    ],
)
def test_invalid_rules_raise(rules, error, message):
    with pytest.raises(error, match=message):
        Knowledge(**rules)


@pytest.mark.parametrize(
    "rules",
    [
        {"exogenous": ["A"]},
        {"not_causes": [("A", "b")]},
        {"sinks": ["A"]},
        {"allowed": [("b", "A")]},
    ],
)
def test_unknown_names_are_errors(rules):
    with pytest.raises(ValueError, match="Did you mean 'a'"):
        Knowledge(**rules).to_constraints("ab")


def read_knowledge(tmp_path, name, text, names=()):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return Knowledge.read(tmp_path / name, names)


def test_toml_and_json_hold_the_keywords(tmp_path):
    assert read_knowledge(tmp_path, "k.json", json.dumps(asdict(ALL_RULES))) == ALL_RULES
    text = 'exogenous = ["a"]\n[tiers]\nlast_year = ["a"]\nday = ["b c"]'
    expected = Knowledge(tiers={"last_year": ["a"], "day": ["b c"]}, exogenous=["a"])
    assert read_knowledge(tmp_path, "k.toml", text) == expected


def test_tetrad_format(tmp_path):
    text = """\ufeff/knowledge
addtemporal
// a comment
3 e
1-  a\tb
2*  x* "c d"
4

forbiddirect
a b
requiredgroup
a b
x1
requiredirect
x2 e
"""
    assert read_knowledge(tmp_path, "k.txt", text, ["a", "b", "c d", "e", "x1", "x2"]) == Knowledge(
        tiers=[["a", "b"], ["x1", "x2", "c d"], ["e"], []],
        no_causes_within=[1],
        forbidden=[("a", "b"), ("a", "e"), ("b", "e")],
        required=[("a", "x1"), ("b", "x1"), ("x2", "e")],
    )
    commas = read_knowledge(tmp_path, "k.txt", "/knowledge comma\naddtemporal\n0 a b, c\n1 d")
    assert commas.tiers == (("a b", "c"), ("d",))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.txt", "variable,tier", r"Line 1 .*addtemporal.*\.toml"),
        ("k.txt", "addtemporal\nfirst a", "Line 2 needs a tier's number"),
        ("k.txt", "forbiddirect\na b c", "Line 2 needs two names"),
        ("k.txt", "forbiddengroup\na b", "a line of targets"),
        ("k.toml", 'exogenus = ["a"]', "Did you mean 'exogenous'"),
        ("k.toml", "tiers = [", r"k\.toml"),
        ("k.json", "[]", "one object"),
    ],
)
def test_invalid_file_raises_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_knowledge(tmp_path, name, text)


def simulate_confounded_table():
    hidden, sex, *noise = np.random.default_rng(0).normal(size=(6, 600))
    age = hidden + noise[0]
    bmi = age + sex + hidden + noise[1]
    return pd.DataFrame({"age": age, "sex": sex + 0.5 * age, "bmi": bmi, "bp": bmi + noise[2]})


@pytest.mark.parametrize("algorithm", ["pc", "fci", "order", "order-fci"])
def test_every_algorithm_obeys_exogenous_and_no_causes_within(algorithm):
    tiers = {"first": ["age", "sex"], "second": ["bmi", "bp"]}
    knowledge = Knowledge(tiers=tiers, exogenous=["age", "sex"], no_causes_within=["second"])
    graph = discover(simulate_confounded_table(), algorithm=algorithm, knowledge=knowledge)
    marks = {a + " " + b: mark for a, b, mark in graph.triples()}
    assert not (graph.marks[:2] == 1).any()
    assert (marks["age bmi"], marks["sex bmi"]) == ("-->", "-->")
    assert marks.get("bmi bp") == ("<->" if "fci" in algorithm else None)
    assert graph.adjustment_set("age", "bmi") >= {"sex"}


def run_search(algorithm, **rules):
    return discover(simulate_confounded_table(), algorithm=algorithm, knowledge=Knowledge(**rules))


def list_possible_causes(graph):
    return {(graph.names[i], graph.names[j]) for i, j in np.argwhere(graph.adjacency().to_numpy())}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_sinks_cause_nothing(algorithm):
    graph = run_search(algorithm, sinks=["bmi", "bp"])
    assert not {source for source, _ in list_possible_causes(graph)} & {"bmi", "bp"}
    assert graph.why("age", "bmi").adjacent
    assert graph.why("bmi", "bp").adjacent == ("fci" in algorithm)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_only_allowed_edges_appear(algorithm):
    allowed = {("bmi", "age"), ("bmi", "bp")}
    graph = run_search(algorithm, allowed=allowed)
    assert list_possible_causes(graph) == allowed
    assert len(graph.pairs) == 2
    assert graph.why("age", "sex").status == "forbidden"
    assert not run_search(algorithm, allowed=[]).pairs


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "rules", [{"sinks": ["age"]}, {"allowed": [("bmi", "age")]}, {"forbidden": [("age", "bmi")]}]
)
def test_exogenous_variable_takes_no_excluded_direction(algorithm, rules):
    assert not run_search(algorithm, exogenous=["age"], **rules).why("age", "bmi").adjacent


@pytest.mark.parametrize("allowed", [None, [], [("age", "bmi")]])
def test_sinks_and_allowed_are_saved(allowed, tmp_path):
    knowledge = Knowledge(sinks=["bp"], allowed=allowed)
    discover(simulate_confounded_table(), "fisherz", knowledge=knowledge).save(tmp_path / "g.json")
    assert load(tmp_path / "g.json").knowledge == knowledge
    assert ("allowed" in repr(knowledge)) == (allowed is not None)


def test_toml_distinguishes_empty_allowed_from_none(tmp_path):
    assert read_knowledge(tmp_path, "k.toml", 'sinks = ["a"]').allowed is None
    assert read_knowledge(tmp_path, "k.toml", "allowed = []").allowed == ()
