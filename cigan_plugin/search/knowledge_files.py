"""Parsers for knowledge files in TOML, JSON and Tetrad's format."""

import csv
import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

_SECTIONS = ("addtemporal", "forbiddirect", "requiredirect", "forbiddengroup", "requiredgroup")
_TIER = re.compile(r"(?P<number>\d+)(?P<flags>[*-]*)(?:\s+(?P<names>.*))?")


def read_rules(path: Path, names: Sequence[Hashable]) -> dict[str, Any]:
    """Return the keyword arguments of `Knowledge` that a file defines."""
    text = path.read_text(encoding="utf-8-sig")
    match path.suffix.lower():
        case ".toml":
            return tomllib.loads(text)
        case ".json":
            if not isinstance(rules := json.loads(text), dict):
                raise ValueError('It needs one object, such as {"exogenous": ["age"]}.')
            return rules
    return _parse_tetrad_rules(text, names)


def _parse_tetrad_rules(text: str, names: Sequence[Hashable]) -> dict[str, Any]:
    delimiter = "," if re.search(r"^/knowledge\s+comma", text, re.I | re.M) else " "

    def split_tokens(line: str) -> list[str]:
        reader = csv.reader([line.replace("\t", " ")], delimiter=delimiter, skipinitialspace=True)
        return [token.strip() for token in next(reader) if token.strip()]

    def expand_patterns(*patterns: str) -> list[Hashable]:
        return [name for pattern in patterns for name in _expand_pattern(pattern, names)]

    tiers: dict[int, list[Hashable]] = defaultdict(list)
    flags: dict[int, str] = defaultdict(str)
    # Each rule on edges, as its sources followed by its targets.
    groups_by_rule: dict[str, list[list[Hashable]]] = {"forbidden": [], "required": []}
    for section, number, line in _iter_rule_lines(text):
        rule = groups_by_rule["forbidden" if section.startswith("forbid") else "required"]
        if section.endswith("group"):
            rule.append(expand_patterns(*split_tokens(line)))
        elif section.endswith("direct") and len(split_tokens(line)) == 2:
            rule += map(expand_patterns, split_tokens(line))
        elif section == "addtemporal" and (tier := _TIER.fullmatch(line)):
            tiers[int(tier["number"])] += expand_patterns(*split_tokens(tier["names"] or ""))
            flags[int(tier["number"])] += tier["flags"]
        else:
            expected = "a tier's number, then names" if section == "addtemporal" else "two names"
            raise ValueError(f"Line {number} needs {expected}, but is {line!r}.")
    for tier_number, other in product(tiers, tiers):
        if "-" in flags[tier_number] and other > tier_number + 1:
            groups_by_rule["forbidden"] += [tiers[tier_number], tiers[other]]
    return {
        "tiers": [tiers[number] for number in sorted(tiers)],
        "no_causes_within": [i for i, number in enumerate(sorted(tiers)) if "*" in flags[number]],
        **{rule: _expand_groups(groups) for rule, groups in groups_by_rule.items()},
    }


def _iter_rule_lines(text: str) -> Iterator[tuple[str, int, str]]:
    """Yield the section, the line number and the text of each line with a rule."""
    section = None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.lower() in _SECTIONS:
            section = line.lower()
        elif line and not line.startswith(("/knowledge", "//", "#")):
            if section is None:
                raise ValueError(
                    f"Line {number} is {line!r}, but Tetrad's format starts with one of "
                    f"{', '.join(_SECTIONS)}. Other formats need the suffix .toml or .json."
                )
            yield section, number, line


def _expand_pattern(token: str, names: Sequence[Hashable]) -> list[Hashable]:
    """Return the columns that match `token`, or else `token` itself, for the error message."""
    pattern = re.compile(re.escape(token).replace(r"\*", ".*"))
    exact_matches = [name for name in names if str(name) == token]
    return exact_matches or [name for name in names if pattern.fullmatch(str(name))] or [token]


def _expand_groups(groups: list[list[Hashable]]) -> list[tuple[Hashable, Hashable]]:
    if len(groups) % 2:
        raise ValueError("A group needs a line of sources and a line of targets.")
    pairs = chain.from_iterable(map(product, groups[::2], groups[1::2]))
    return [(source, target) for source, target in pairs if source != target]
