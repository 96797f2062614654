"""The JSON format of a saved search."""

import json
import math
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cigan_plugin._files import replace_atomically
from cigan_plugin.graphs import Graph
from cigan_plugin.search.discovery import Discovery
from cigan_plugin.search.knowledge import Knowledge, lists_to_tuples
from cigan_plugin.search.lagged import as_lagged
from cigan_plugin.search.reason import Finding

FORMAT, VERSION = "cigan-discovery", 3
# Each version only adds optional keys.
_READABLE_VERSIONS = (1, 2, 3)


def save_discovery(graph: Discovery, path: str | PathLike[str]) -> None:
    marks = graph.marks.tolist()
    content = {
        "format": FORMAT,
        "version": VERSION,
        "kind": graph.kind,
        "names": graph.names,
        "order": graph.order,
        "settings": graph.settings,
        "knowledge": asdict(graph.knowledge),
        "n_tests": graph.n_tests,
        "conflicts": graph.conflicts,
        "pairs": [
            {"ends": (i, j), "marks": (marks[i][j], marks[j][i]), **_serialize_finding(finding)}
            for (i, j), finding in sorted(graph.findings.items())
        ],
    }
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, default=_serialize_name) + "\n", "utf-8")


def _serialize_finding(finding: Finding) -> dict[str, Any]:
    required_keys = ("status", "p_value", "given", "n")
    return {k: v for k, v in vars(finding).items() if v is not None or k in required_keys}


def load(path: str | PathLike[str]) -> Discovery:
    """Read a file written by `Discovery.save`.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Discovery

    Raises
    ------
    ValueError
        If the file is not a saved search, is corrupt or has a newer format version.
    """
    try:
        content = json.loads(Path(path).read_bytes())
        version = {content["format"]: content["version"]}[FORMAT]
        if version in _READABLE_VERSIONS:
            return as_lagged(_from_json(content))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{path} is not a saved search, or is damaged. Write one with Discovery.save."
        raise ValueError(message) from error
    raise ValueError(
        f"{path} has format version {version!r}, and this release reads versions 1 to {VERSION}. "
        "Use the release that wrote it, or run the search again."
    )


def _from_json(content: dict[str, Any]) -> Discovery:
    names = lists_to_tuples(content["names"])
    marks = np.zeros((len(names), len(names)), dtype=int)
    findings = {}
    for pair in content["pairs"]:
        i, j = pair["ends"]
        marks[i, j], marks[j, i] = pair["marks"]
        details = (lists_to_tuples(pair.get(field.name)) for field in fields(Finding)[1:])
        findings[i, j] = Finding(pair["status"], *details)
    if len(findings) != math.comb(len(names), 2):
        raise ValueError(f"pairs has {len(findings)} entries for {len(names)} names.")
    return Discovery(
        Graph(names, marks, content["kind"]),
        findings=findings,
        conflicts=list(lists_to_tuples(content["conflicts"])),
        knowledge=Knowledge(**content["knowledge"]),
        settings=content["settings"],
        n_tests=content["n_tests"],
        order=lists_to_tuples(content.get("order")),
    )


def _serialize_name(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"The column name {value!r} cannot be saved. Name columns by text or numbers.")
