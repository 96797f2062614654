"""Background knowledge by column name, and its conversion to `Constraints`."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, permutations
from os import PathLike
from pathlib import Path
from typing import Any, Self

import networkx as nx
import numpy as np

from cigan_plugin._options import check_choice, check_option_names, suggest_name, warn
from cigan_plugin._types import Array
from cigan_plugin.search.knowledge_files import read_rules
from cigan_plugin.search.problem import Constraints

NamePair = tuple[Hashable, Hashable]


@dataclass(frozen=True, init=False)
class Knowledge:
    """Background knowledge for `discover`, by column name.

    Parameters
    ----------
    tiers : list of lists of names, or dict of them
        Groups of variables, earliest first; a dict's keys name them. No variable causes one in
        an earlier tier. Variables in no tier are free.
    exogenous : list of names
        Variables that nothing causes, measured or hidden: no edge has an arrowhead at them.
    sinks : list of names
        Variables that cause nothing. They may still share a hidden cause with others.
    allowed : list of (source, target), optional
        The only directions that edges may take; all others are forbidden. None allows every
        direction, and an empty list allows none.
    forbidden : list of (source, target)
        Directions that no edge may take. Forbidding both directions bans the edge.
    required : list of (source, target)
        Edges that the graph has, in this direction, whatever the test results.
    not_causes : list of (source, target)
        Like ``forbidden``, but bans only causation: with both directions listed, a search that
        allows hidden causes can still return ``<->``.
    no_causes_within : list of str or int
        Tiers, by name or else by index from 0, whose variables do not cause each other.
    tier_names : list of str
        The names of tiers that are given as a list.

    Raises
    ------
    ValueError
        If the rules contradict each other.

    Examples
    --------
    >>> Knowledge(tiers={"baseline": ["age", "sex"], "later": ["bmi"]}, exogenous=["age"]).tiers
    (('age', 'sex'), ('bmi',))
    >>> Knowledge(tiers=[["age"], ["bmi"]], required=[("bmi", "age")])
    Traceback (most recent call last):
    ValueError: The required path 'bmi' --> 'age' leads to an earlier tier; change one rule.
    """

    tiers: tuple[tuple[Hashable, ...], ...]
    exogenous: tuple[Hashable, ...]
    forbidden: tuple[NamePair, ...]
    required: tuple[NamePair, ...]
    not_causes: tuple[NamePair, ...]
    no_causes_within: tuple[str | int, ...]
    tier_names: tuple[str, ...]
    sinks: tuple[Hashable, ...]
    allowed: tuple[NamePair, ...] | None

    def __init__(
        self,
        *,
        tiers: Iterable[Iterable[Hashable]] | Mapping[str, Iterable[Hashable]] = (),
        exogenous: Iterable[Hashable] = (),
        sinks: Iterable[Hashable] = (),
        allowed: Iterable[Iterable[Hashable]] | None = None,
        forbidden: Iterable[Iterable[Hashable]] = (),
        required: Iterable[Iterable[Hashable]] = (),
        not_causes: Iterable[Iterable[Hashable]] = (),
        no_causes_within: Iterable[str | int] = (),
        tier_names: Iterable[str] = (),
    ) -> None:
        if isinstance(tiers, Mapping):
            tier_names, tiers = tier_names or list(tiers), tiers.values()
        vars(self).update(
            tiers=_parse_groups(tiers, "tiers"),
            exogenous=_parse_list(exogenous, "exogenous"),
            forbidden=_parse_pairs(forbidden, "forbidden"),
            required=_parse_pairs(required, "required"),
            not_causes=_parse_pairs(not_causes, "not_causes"),
            no_causes_within=_parse_list(no_causes_within, "no_causes_within"),
            tier_names=_parse_list(tier_names, "tier_names"),
            sinks=_parse_list(sinks, "sinks"),
            allowed=None if allowed is None else _parse_pairs(allowed, "allowed"),
        )
        self._check_tiers()
        self._check_required()
        nonempty = [tier for tier in self.tiers if tier]
        if len(nonempty) == 1 and not self.no_causes_within and {*nonempty[0]} - {*self.exogenous}:
            warn(
                "A single tier has no effect, as variables in no tier are free. List the later "
                f"variables in a second tier or, if nothing causes {list(nonempty[0])}, list these "
                "as exogenous."
            )

    @classmethod
    def read(cls, path: str | PathLike[str], names: Sequence[Hashable] = ()) -> Self:
        """Read knowledge from a file.

        Parameters
        ----------
        path : path
            A ``.toml`` or ``.json`` file whose keys are this class's parameters, or a file with
            any other suffix in Tetrad's format.
        names : list of names, optional
            The table's columns, needed only to expand Tetrad's wildcards, such as ``X*``.

        Returns
        -------
        Knowledge
        """
        try:
            rules = read_rules(Path(path), names)
            check_option_names("Knowledge", rules, [field.name for field in fields(cls)])
            return cls(**rules)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Cannot use the knowledge in {str(path)!r}. {error}") from error

    def to_constraints(self, names: Sequence[Hashable], origins: Sequence[int] = ()) -> Constraints:
        """Convert the rules to arrays on the indices of `names`; any other name is a ValueError.

        In a time series, ``origins[i]`` is the index of the variable that ``i`` is a lag of, or
        ``i`` itself.
        """
        index = {name: i for i, name in enumerate(names)}
        pairs = (*self.forbidden, *self.required, *self.not_causes, *(self.allowed or ()))
        for name in chain(*self.tiers, self.exogenous, self.sinks, *pairs):
            if name not in index:
                hint = suggest_name(name, names)
                raise ValueError(f"The knowledge names {name!r}, which is not a column. {hint}")

        def to_matrix(pairs: Iterable[NamePair]) -> Array:
            result = np.zeros((len(names), len(names)), dtype=bool)
            for source, target in pairs:
                result[index[source], index[target]] = True
            return result

        tier_indices = self._get_tier_indices()
        tier = np.array([tier_indices.get(name, np.nan) for name in names])
        origin = np.array(origins or range(len(names)))
        is_lagged = origin != np.arange(len(names))
        other_variable = origin[:, None] != origin
        from_sink = np.array([name in self.sinks for name in names])[origin, None] & other_variable
        rules = Constraints(
            later=tier[:, None] > tier,
            # An edge from a lagged variable is never bidirected, so a lagged sink has none.
            forbidden=to_matrix(self.forbidden) | (from_sink & is_lagged[:, None]),
            required=to_matrix(self.required),
            not_causes=to_matrix(self._list_non_causal_pairs()) | from_sink,
            exogenous=np.array([name in self.exogenous for name in names], dtype=bool),
        )
        if origins:
            rules = _extend_to_lags(rules, origin)
        if self.allowed is None:
            return rules
        listed = to_matrix(self.allowed)
        allowed = (listed | listed[origin]) & ~is_lagged
        return replace(rules, forbidden=rules.forbidden | (other_variable & ~allowed))

    def __repr__(self) -> str:
        defaults = vars(Knowledge())
        rules = (f"{name}={rule!r}" for name, rule in vars(self).items() if rule != defaults[name])
        return f"Knowledge({', '.join(rules)})"

    def _get_tier_indices(self) -> dict[Hashable, int]:
        return {name: i for i, tier in enumerate(self.tiers) for name in tier}

    def _get_tier_keys(self) -> Sequence[str | int]:
        return self.tier_names or range(len(self.tiers))

    def _list_non_causal_pairs(self) -> set[NamePair]:
        tiers = dict(zip(self._get_tier_keys(), self.tiers, strict=True))
        within = (permutations(tiers[key], 2) for key in self.no_causes_within)
        return set(self.not_causes).union(*within)

    def _check_tiers(self) -> None:
        for name, count in Counter(chain.from_iterable(self.tiers)).items():
            if count > 1:
                raise ValueError(f"{name!r} is listed {count} times in tiers; keep one.")
        names = self.tier_names
        if names and not len({*names}) == len(names) == len(self.tiers):
            raise ValueError(
                f"tier_names needs a different name for each of the {len(self.tiers)} tiers, "
                f"not {list(self.tier_names)}."
            )
        if self.no_causes_within and not self.tiers:
            raise ValueError("no_causes_within lists tiers, but there are none. Pass tiers too.")
        for key in self.no_causes_within:
            check_choice("A tier in no_causes_within", key, self._get_tier_keys())

    def _check_required(self) -> None:
        non_causal = self._list_non_causal_pairs()
        for pair in self.required:
            edge, (source, target) = _format_path(pair), pair
            if pair in self.forbidden or pair in non_causal:
                raise ValueError(f"{edge} is both required and forbidden; remove one rule.")
            if self.allowed is not None and pair not in self.allowed:
                raise ValueError(f"{edge} is required, but not in allowed; change one rule.")
            if source in self.sinks:
                raise ValueError(f"{edge} is required, but {source!r} is a sink; remove one rule.")
            if target in self.exogenous:
                raise ValueError(f"{edge} is required, but {target!r} is exogenous; remove one.")
        arrows = nx.DiGraph(list(self.required))
        for cycle in nx.simple_cycles(arrows):
            edges = _format_path([*cycle, cycle[0]])
            raise ValueError(f"The required edges form the cycle {edges}; remove one.")
        tier_indices = self._get_tier_indices()
        for source, paths in nx.all_pairs_shortest_path(arrows):
            for target, path in paths.items():
                if tier_indices.get(source, np.nan) > tier_indices.get(target, np.nan):
                    raise ValueError(
                        f"The required path {_format_path(path)} leads to an earlier tier; "
                        "change one rule."
                    )


def _extend_to_lags(rules: Constraints, origins: Array) -> Constraints:
    """Add the order in time, and apply each excluded direction at every lag."""
    is_lagged = origins != np.arange(len(origins))
    is_varying = np.isin(origins, origins[is_lagged])
    forward = np.outer(is_lagged, ~is_lagged)
    # An exogenous series still depends on its own past.
    into_exogenous = (origins[:, None] != origins) & (rules.exogenous & is_varying)
    # A trait, a counter or a context is identical at every lag, so its edges have lag 0.
    banned = forward & (rules.forbidden | rules.forbidden[origins] | into_exogenous | ~is_varying)
    by_time = forward.T | np.outer(is_varying, ~is_varying)
    not_causes = rules.not_causes | (forward & rules.not_causes[origins])
    return replace(
        rules,
        forbidden=rules.forbidden | banned | banned.T,
        not_causes=not_causes | by_time | into_exogenous,
        exogenous=rules.exogenous & ~is_varying,
    )


def lists_to_tuples(value: Any) -> Any:
    """Restore the tuples, such as column names, that JSON turns into lists."""
    return tuple(map(lists_to_tuples, value)) if isinstance(value, list) else value


def _parse_list(values: object, parameter: str, expected: str = "") -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        expected = expected or f"a list, such as [{values!r}]"
        raise TypeError(f"{parameter} must be {expected}; got {values!r}.")
    return tuple(map(lists_to_tuples, values))


def _parse_groups(groups: object, parameter: str) -> tuple[tuple[Any, ...], ...]:
    expected = "a list of lists of column names, such as [['a', 'b'], ['c', 'd']]"
    outer = _parse_list(groups, parameter, expected)
    return tuple(_parse_list(group, parameter, expected) for group in outer)


def _parse_pairs(groups: object, parameter: str) -> tuple[NamePair, ...]:
    for pair in (pairs := _parse_groups(groups, parameter)):
        if len(pair) != 2 or pair[0] == pair[1]:
            raise ValueError(f"{parameter} must have pairs of two different names; got {pair!r}.")
    return pairs


def _format_path(names: Iterable[Hashable]) -> str:
    return " --> ".join(map(repr, names))
