"""The commands. Each saves its files before it prints, so that a closed pipe loses none."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from cigan_cli import files, printing
from cigan_cli.files import EXPORT_SUFFIXES, check_output, has_suffix, save_plot, save_table
from cigan_cli.messages import escape_controls, format_flag, print_message
from cigan_plugin._options import OPTION_FORMATTER, check_number
from cigan_plugin.citests import TESTS
from cigan_plugin.graphs import compare
from cigan_plugin.search import Knowledge, check, discover, stability
from cigan_plugin.table.io import read_table

_DIABETES_NAMES = {
    "bp": "blood pressure",
    "s1": "cholesterol",
    "s2": "LDL",
    "s3": "HDL",
    "s4": "cholesterol/HDL",
    "s5": "triglycerides",
    "s6": "glucose",
    "target": "progression",
}

_FORMAT_OPTIONS = ("sep", "decimal", "thousands", "encoding", "skip_rows", "header", "sheet")
_READ_OPTIONS = (*_FORMAT_OPTIONS, "drop", "categorical", "na_values")
_ROW_OPTIONS = ("time", "lags", "groups", "context", "rows", "targets")
_TEST_OPTIONS = ("test", "alpha", "missing", "seed", "n_jobs", "cache_path", *_ROW_OPTIONS)
_RULE_OPTIONS = ("tiers", "forbidden", "required", "allowed", "exogenous", "sinks")
_SEARCH_OPTIONS = ("algorithm", "max_depth", "max_parents")
_ALL_OPTIONS = (*_READ_OPTIONS, *_TEST_OPTIONS, *_SEARCH_OPTIONS, *_RULE_OPTIONS, "knowledge")


def run_command(args: Namespace) -> None:
    """Run `args.command`, with options formatted as flags in messages."""
    commands = {
        "demo": run_demo,
        "discover": run_discover,
        "stability": run_stability,
        "why": run_why,
        "check": run_check,
        "compare": run_compare,
    }
    token = OPTION_FORMATTER.set(format_flag)
    try:
        commands[args.command](args)
    finally:
        OPTION_FORMATTER.reset(token)


def run_demo(args: Namespace) -> None:
    from sklearn.datasets import load_diabetes

    default_paths = (Path(f"cigan-demo{'' if n == 1 else f'-{n}'}.png") for n in count(1))
    args.plot = args.plot or next(path for path in default_paths if not path.exists())
    _check_outputs(args, [])
    table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns=_DIABETES_NAMES)
    measurements = list(table.columns.drop(["age", "sex", "progression"]))
    knowledge = Knowledge(tiers=[["age", "sex"], measurements, ["progression"]])
    if not args.quiet:
        print_message("demo", f"GCIT on {len(table)} diabetes patients from scikit-learn")
    graphs = {
        label: discover(table, test, knowledge=knowledge, progress=not args.quiet)
        for label, test in [("GCIT", "gcit"), ("Fisher-z", "fisherz")]
    }
    try:
        save_plot(lambda: compare(graphs).plot()[0], args.plot)
    finally:
        printing.print_graph(graphs["GCIT"])


def run_discover(args: Namespace) -> None:
    _check_outputs(args, [".json", ".csv", *EXPORT_SUFFIXES])
    graph = discover(**_load_search_arguments(args))
    try:
        for path in args.out:
            if has_suffix(path, *EXPORT_SUFFIXES):
                files.export_graph(graph, path)
            elif has_suffix(path, ".csv"):
                save_table(graph.edges.assign(conflict=printing.get_conflict_flags(graph)), path)
            else:
                graph.save(path)
                print_message("saved", str(path))
        save_plot(graph.plot, args.plot)
    finally:
        printing.print_graph(graph)


def run_stability(args: Namespace) -> None:
    _check_outputs(args, [".csv", *EXPORT_SUFFIXES])
    check_number("threshold", args.threshold, 0, 1)
    options = _select_options(args, "n_subsamples", "fraction")
    result = stability(**_load_search_arguments(args), **options)
    try:
        for path in args.out:
            if has_suffix(path, *EXPORT_SUFFIXES):
                files.export_graph(result.consensus(args.threshold), path)
            else:
                save_table(result.edges, path)
        save_plot(result.plot, args.plot)
    finally:
        printing.print_stability(result, args.threshold)


def run_why(args: Namespace) -> None:
    _check_outputs(args, [])
    if not has_suffix(args.file, ".json"):
        graph = discover(**_load_search_arguments(args))
    elif args.plot or _select_options(args, *_ALL_OPTIONS):
        raise ValueError(
            f"{str(args.file)!r} is a saved result, which contains no data. To use --plot or "
            "search flags, pass the table as FILE."
        )
    else:
        graph = files.load_result(args.file)
    names = {str(name): name for name in graph.names}
    reason = graph.why(names.get(args.a, args.a), names.get(args.b, args.b))
    try:
        save_plot(reason.plot, args.plot)
    finally:
        print(escape_controls(reason))


def run_check(args: Namespace) -> None:
    _check_outputs(args, [".csv"], args.graph)
    table = read_table(args.file, **_select_options(args, *_READ_OPTIONS))
    graph = files.load_graph(args.graph, list(table), include_isolated=False)
    result = check(table, graph, hidden=args.hidden, **_get_test_options(args))
    try:
        for path in args.out:
            given = [", ".join(map(str, names)) for names in result["given"]]
            save_table(pd.DataFrame(result).assign(given=given), path, ["a", "b", "given"])
        save_plot(result.plot, args.plot)
    finally:
        printing.print_check(result)


def run_compare(args: Namespace) -> None:
    _check_outputs(args, [".csv"], *args.results, args.truth)
    labels = [path.stem for path in args.results]
    if len({*labels, "source", "target", "truth"}) < len(labels) + 3:
        labels = [str(path) for path in args.results]
    graphs = {
        escape_controls(label): files.load_result(path)
        for label, path in zip(labels, args.results, strict=True)
    }
    if not args.truth and len(graphs) < 2:
        raise ValueError(f"compare needs two different results, or one and --truth; got {labels}.")
    truth = args.truth and files.load_graph(args.truth, next(iter(graphs.values())).names)
    comparison = compare(graphs, truth)
    for path in args.out:
        save_table(comparison.edges.reset_index(), path)
    save_plot(lambda: comparison.plot()[0], args.plot)
    print(comparison)


def _check_outputs(args: Namespace, suffixes: Sequence[str], *other_inputs: Path | None) -> None:
    paths = _select_options(args, "file", "cache_path", "knowledge").values()
    input_paths = [path for path in (*paths, *other_inputs) if path]
    for path in args.out if suffixes else ():
        check_output("--out", path, suffixes, input_paths, force=args.force)
    if args.plot:
        check_output("--plot", args.plot, [".png", ".pdf", ".svg"], input_paths, force=args.force)


def _select_options(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the options among `names` that the user passed; others keep their defaults."""
    return {name: value for name in names if (value := vars(args).get(name)) not in (None, [])}


def _get_test_options(args: Namespace) -> dict[str, Any]:
    options: dict[str, Any] = _select_options(args, *_TEST_OPTIONS) | {"progress": not args.quiet}
    if args.cache_path and args.test and args.test not in TESTS:
        raise ValueError(f"--cache requires --test {' or '.join(TESTS)}; got {args.test!r}.")
    if args.targets:
        options["targets"] = {}
        for level, *columns in args.targets:
            if not columns:
                raise ValueError(f"--targets {level!r} needs the columns after the level.")
            options["targets"].setdefault(level, []).extend(columns)
    return options


def _load_search_arguments(args: Namespace) -> dict[str, Any]:
    """Read the table, and merge the rules of the knowledge file with those of the flags."""
    table = read_table(args.file, **_select_options(args, *_READ_OPTIONS))
    options = _get_test_options(args) | _select_options(args, *_SEARCH_OPTIONS)
    rules = asdict(Knowledge.read(args.knowledge, list(table)) if args.knowledge else Knowledge())
    if args.tiers and rules["tiers"]:
        raise ValueError("Both --knowledge and --tier define tiers. Use only one of them.")
    for name, values in _select_options(args, *_RULE_OPTIONS).items():
        rules[name] = [*(rules[name] or ()), *values]
    return {"data": table, "knowledge": Knowledge(**rules), **options}
