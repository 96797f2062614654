"""The argument parser of the commands."""

from argparse import ArgumentParser, BooleanOptionalAction
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from cigan_cli.messages import print_message

_DATA_HELP = "CSV or other text, Excel, Parquet or Stata"
_RESULT_HELP = "a .json file from discover --out"
_GRAPH_HELP = "a saved result, or a .csv of source,target"
_EXPORTS_HELP = "the adjacency matrix (.adj.csv), DOT (.dot) or DAGitty's text (.dagitty)"
_TARGETS_HELP = "one experiment and the columns on which it intervened; repeat for each"
_ALGORITHM_HELP = "order-fci and fci allow hidden causes (order; pc with causal-learn's tests)"
_NAME_LIST: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "NAME"}
_EDGE_LIST: dict[str, Any] = {"action": "append", "nargs": 2, "metavar": ("A", "B")}
_REPEATED: dict[str, Any] = {"action": "append", "nargs": "+"}


class _OneLineErrorParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_message("error", f"{message}. See '{self.prog} --help'.")
        self.exit(2)


def build_parser() -> ArgumentParser:
    parser = _OneLineErrorParser(prog="cigan", description="Find the causal graph of a table.")
    parser.add_argument("--version", action="version", version=version("cigan-plugin"))
    subparsers = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")

    def add_command(name: str, summary: str) -> ArgumentParser:
        return subparsers.add_parser(name, help=summary, description=summary)

    def add_table_command(name: str, summary: str, file_help: str = _DATA_HELP) -> ArgumentParser:
        subparser = add_command(name, summary)
        subparser.add_argument("file", type=Path, metavar="FILE", help=file_help)
        _add_reading_flags(subparser)
        _add_test_flags(subparser)
        return subparser

    demo = add_command("demo", "Search the diabetes table with GCIT, beside Fisher-z.")
    _add_output_flags(demo)

    discover = add_table_command("discover", "Search a file for its causal graph.")
    _add_search_flags(discover)
    _add_output_flags(discover, f"save the whole result (.json), its edges (.csv), {_EXPORTS_HELP}")

    stability = add_table_command("stability", "Count how often subsamples give each edge.")
    _add_search_flags(stability)
    add = stability.add_argument_group("subsamples").add_argument
    add("--subsamples", type=int, dest="n_subsamples", metavar="N", help="their number (50)")
    add("--fraction", type=float, metavar="F", help="fraction of rows in each (0.5)")
    add("--threshold", type=float, default=0.5, metavar="F", help="consensus frequency (0.5)")
    _add_output_flags(stability, f"save frequencies (.csv), or of the consensus {_EXPORTS_HELP}")

    why = add_table_command("why", "Explain an edge or its absence.", f"{_RESULT_HELP} or a table")
    why.add_argument("a", metavar="A", help="a variable")
    why.add_argument("b", metavar="B", help="another variable")
    _add_search_flags(why)
    _add_output_flags(why)

    check = add_table_command("check", "Test the independences that a graph implies.")
    check.add_argument("graph", type=Path, metavar="GRAPH", help=_GRAPH_HELP)
    check.add_argument("--hidden", **_NAME_LIST, help="unmeasured variables of the graph")
    _add_output_flags(check, "save every independence with its p-value (.csv)")

    compare = add_command("compare", "Compare saved results with each other or with a truth.")
    compare.add_argument("results", type=Path, nargs="+", metavar="RESULT", help=_RESULT_HELP)
    compare.add_argument("--truth", type=Path, metavar="FILE", help=_GRAPH_HELP)
    _add_output_flags(compare, "save each graph's mark for every edge (.csv)", progress=False)
    return parser


def _add_test_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("tests").add_argument
    add("--test", metavar="NAME", help="rcit (default), rcot, gcit, fisherz, kci, chisq, ...")
    add("--alpha", type=float, metavar="P", help="the significance level (0.05)")
    add("--missing", choices=["error", "drop"], help="drop selects test-wise deletion")
    add("--seed", type=int, metavar="N", help="the random seed (0)")
    add("--jobs", type=int, dest="n_jobs", metavar="N", help="workers; -1 uses every core (1)")
    add("--cache", type=Path, dest="cache_path", metavar="FILE", help="cache results here")
    add = parser.add_argument_group("rows").add_argument
    add("--time", metavar="NAME", help="the column of observation times")
    add("--lags", type=int, metavar="N", help="search a time series for causes up to N steps back")
    add("--groups", metavar="NAME", help="the column of subjects or sites")
    add("--context", metavar="NAME", help="the column of experiments, which nothing causes")
    add("--targets", "--target", **_REPEATED, metavar=("LEVEL NAME", "NAME"), help=_TARGETS_HELP)
    add("--rows", choices=["auto", "independent"], help="auto allows for dependent rows")


def _add_search_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    add("--algorithm", choices=["order", "order-fci", "pc", "fci"], help=_ALGORITHM_HELP)
    add("--max-depth", "--depth", type=int, metavar="N", help="the largest conditioning set")
    add("--max-parents", type=int, metavar="N", help="limit per variable, in an order search")
    add("--tier", dest="tiers", **_REPEATED, metavar="NAME", help="a tier; repeat, earliest first")
    add("--forbid", dest="forbidden", **_EDGE_LIST, help="forbid A --> B")
    add("--require", dest="required", **_EDGE_LIST, help="require A --> B")
    add("--allow", dest="allowed", **_EDGE_LIST, help="allow A --> B, and forbid all not listed")
    add("--exogenous", **_NAME_LIST, help="columns that nothing causes")
    add("--sink", dest="sinks", **_NAME_LIST, help="columns that cause nothing")
    add("--knowledge", type=Path, metavar="FILE", help="rules as .toml, .json or Tetrad's text")


def _add_reading_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--drop", **_NAME_LIST, help="columns to drop")
    add("--categorical", **_NAME_LIST, help="columns whose numbers are codes of categories")
    add("--na-values", action="extend", nargs="+", metavar="TEXT", help="more missing-value codes")
    add("--sep", type=_parse_separator, metavar="CHAR", help="the separator, such as ';' or tab")
    add("--decimal", metavar="CHAR", help="the decimal mark, '.' or ','")
    add("--thousands", metavar="CHAR", help="the thousands separator")
    add("--encoding", metavar="NAME", help="if not UTF-8, UTF-16 or cp1252")
    add("--skip-rows", type=int, metavar="N", help="lines above the column names")
    add("--header", action=BooleanOptionalAction, help="whether the first row holds names")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")


def _add_output_flags(parser: ArgumentParser, out_help: str = "", *, progress: bool = True) -> None:
    add = parser.add_argument_group("output").add_argument
    if out_help:
        add("--out", type=Path, action="append", default=[], metavar="FILE", help=out_help)
    add("--plot", type=Path, metavar="FILE", help="save the plot (.png, .pdf or .svg)")
    add("--force", action="store_true", help="replace output files that exist")
    if progress:
        add("--quiet", action="store_true", help="show no progress")


def _parse_separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text
