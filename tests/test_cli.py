import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import cigan_plugin as cigan
from cigan_cli import commands, main

CHAIN = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).cumsum(1), columns=list("abc"))
CHAIN_EDGES = ["a --- b", "b --- c"]


class CommandResult(NamedTuple):
    status: int
    out: list[str]
    err: list[str]

    @property
    def edges(self):
        assert self.status == 0, self.err
        return [line.strip() for line in self.out[1:]]

    @property
    def error(self):
        assert self.status != 0
        (line,) = self.err
        return line


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    CHAIN.to_csv("chain.csv", index=False)

    def run_cli(*arguments):
        try:
            status = main(arguments)
        except SystemExit as system_exit:
            status = system_exit.code
        return CommandResult(status, *(text.splitlines() for text in capsys.readouterr()))

    return run_cli


@pytest.fixture
def run_discover(run_cli):
    def run_discover(table, *flags):
        table.to_csv("table.csv", index=False)
        return run_cli("discover", "table.csv", "--quiet", "--alpha", "0.01", *flags)

    return run_discover


def test_flags_are_passed_to_discover(run_discover):
    flags = "--test rcot --algorithm fci --max-depth 1 --seed 3 --tier a --tier b c --require b c"
    result = run_discover(
        CHAIN, *flags.split(), "--out", "g.json", "--plot", "g.svg", "--cache", "c"
    )
    assert result.edges == ["a o-> b", "b --> c"]
    knowledge = cigan.Knowledge(tiers=[["a"], ["b", "c"]], required=[("b", "c")])
    expected = cigan.discover(
        CHAIN, "rcot", algorithm="fci", alpha=0.01, max_depth=1, seed=3, knowledge=knowledge
    )
    saved = cigan.load("g.json")
    assert saved.why("a", "c") == expected.why("a", "c")
    assert saved.settings["max_depth"] == 1
    assert "<svg" in Path("g.svg").read_text()
    assert Path("c").stat().st_size


@pytest.mark.parametrize(
    ("flags", "algorithm"),
    [("", "order"), ("--test fisherz", "pc"), ("--algorithm order-fci", "order-fci")],
)
def test_algorithm_defaults_to_the_librarys_choice(run_discover, flags, algorithm):
    result = run_discover(CHAIN, *flags.split())
    assert result.out[0].startswith(f"{algorithm} with")
    assert [edge.split()[::2] for edge in result.edges] == [["a", "b"], ["b", "c"]]


def test_constant_column_is_isolated_with_a_one_line_warning(run_discover):
    result = run_discover(CHAIN.assign(ones=1))
    assert result.edges == CHAIN_EDGES
    (warning,) = result.err
    assert warning.startswith("cigan: warning: Constant column 'ones'")


@pytest.mark.parametrize("scale", [1, 2.54])
def test_a_copy_is_an_error_that_names_both_columns(run_discover, scale):
    table = CHAIN.assign(duplicate=CHAIN["b"] * scale)
    error = run_discover(table).error
    assert all(word in error for word in ["'b'", "'duplicate'", "--drop"])
    assert run_discover(table, "--drop", "duplicate").edges == CHAIN_EDGES


def test_sorted_rows_give_the_graph_of_shuffled_ones(run_discover):
    group = np.repeat([0, 1], 600)
    chain = np.random.default_rng(1).normal(size=(1200, 2)).cumsum(1) + group[:, None]
    table = pd.DataFrame({"group": group, "a": chain[:, 0], "b": chain[:, 1]})
    shuffled = table.sample(frac=1, random_state=0)
    assert run_discover(table).edges == run_discover(shuffled).edges == ["group --- a", "a --- b"]


def test_a_missing_value_names_the_column_the_count_and_the_flag(run_discover):
    table = CHAIN.assign(b=CHAIN["b"].mask(CHAIN.index == 5))
    error = run_discover(table).error
    assert "'b' (1)" in error
    assert "--missing drop" in error
    assert run_discover(table, "--missing", "drop").edges == CHAIN_EDGES


def test_bools_text_and_integer_names(run_discover):
    assert run_discover(CHAIN.assign(a=CHAIN["a"] > 0)).edges == CHAIN_EDGES
    assert (
        run_discover(CHAIN.assign(c=np.where(CHAIN["c"] > 0, "high", "low"))).edges == CHAIN_EDGES
    )
    numbered = CHAIN.set_axis(range(3), axis=1)
    assert run_discover(numbered, "--tier", "0", "--tier", "1", "2").edges == ["0 --> 1", "1 --> 2"]


def test_pvalue_is_invariant_to_labels(run_discover):
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=90)
    y = rng.normal(size=90) + 2 * (group == 1)
    p_values = set()
    for labels in [0, 1, 2], [7, 1, 3], ["x", "y", "z"]:
        table = pd.DataFrame({"group": np.take(labels, group), "y": y})
        result = run_discover(table, "--categorical", "group", "--out", "g.json", "--force")
        assert result.edges == ["group --- y"]
        p_values.add(cigan.load("g.json").why("group", "y").p_value)
    assert len(p_values) == 1


def test_a_german_report_needs_no_flag(run_cli):
    text = CHAIN.rename(columns={"c": "é"}).to_csv(sep=";", decimal=",", index=False)
    Path("saved.csv").write_text("Survey;;\n" + text, encoding="cp1252")
    assert run_cli("discover", "saved.csv", "--test", "fisherz").edges == ["a --- b", "b --- é"]


def test_reading_errors_suggest_effective_flags(run_cli):
    table = (100 * CHAIN).round().astype(int).rename(columns={"c": "рост"})
    table["a"] = (10 * table["a"]).map("{:,}".format)
    table.loc[:8, "b"] = -999
    table.to_csv("saved.csv", sep=";", index=False, encoding="cp1251")
    flags = ["discover", "saved.csv", "--quiet"]
    for flag in "--encoding cp1251", "--decimal .", "--na-values -999", "--missing drop":
        assert flag in run_cli(*flags).err[0]
        flags += flag.split()
    assert "b --- рост" in run_cli(*flags).edges


def test_column_names_are_not_formatted_as_flags(run_discover):
    error = run_discover(CHAIN.assign(n_jobs=np.inf)).error
    assert "'n_jobs'" in error
    assert "--missing drop" in error


def test_an_ordered_column_keeps_its_order(run_cli):
    table = CHAIN.assign(a=pd.qcut(CHAIN["a"], 7, labels=list("tuvwxyz")))
    table.to_parquet("table.parquet")
    for flags, options in ([], {}), (["--categorical", "a"], {"categorical": ["a"]}):
        run_cli("discover", "table.parquet", "--out", "g.json", "--force", *flags)
        assert cigan.load("g.json").why("a", "c") == cigan.discover(table, **options).why("a", "c")


def test_knowledge_from_a_file_and_from_flags(run_discover):
    Path("rules.txt").write_text("/knowledge\naddtemporal\n1 b\n2 c\n")
    result = run_discover(CHAIN, "--knowledge", "rules.txt", "--exogenous", "a")
    assert result.edges == ["a --> b", "b --> c"]
    assert (
        "only one of them" in run_discover(CHAIN, "--knowledge", "rules.txt", "--tier", "a").error
    )


def test_sinks_take_only_incoming_edges(run_discover):
    assert run_discover(CHAIN, "--sink", "a", "c").edges == ["b --> a", "b --> c"]


def test_allowed_edges_from_flags_add_to_those_of_a_file(run_discover):
    assert run_discover(CHAIN, "--allow", "b", "a").edges == ["b --> a"]
    Path("rules.json").write_text('{"allowed": [["c", "b"]]}')
    assert run_discover(CHAIN, "--knowledge", "rules.json").edges == ["c --> b"]
    result = run_discover(CHAIN, "--knowledge", "rules.json", "--allow", "b", "a")
    assert result.edges == ["b --> a", "c --> b"]


@pytest.mark.parametrize("max_parents", [0, 2])
def test_max_parents_reaches_the_settings(run_discover, max_parents):
    run_discover(CHAIN, "--max-parents", str(max_parents), "--out", "g.json")
    assert cigan.load("g.json").settings["max_parents"] == max_parents


@pytest.mark.parametrize(
    "command", ["discover chain.csv", "stability chain.csv", "why chain.csv a b"]
)
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algorithm pc --max-parents 1", "--max-parents 1 applies only to the order searches"),
        ("--sink a --require a b", "'a' is a sink"),
        ("--allow b c --require a b", "not in allowed"),
    ],
)
def test_every_search_command_validates_the_limits(run_cli, command, flags, message):
    assert message in run_cli(*command.split(), *flags.split()).error


def test_exports(run_discover):
    outputs = ["g.json", "g.adj.csv", "g.dot", "g.dagitty"]
    run_discover(CHAIN, "--exogenous", "a", *(f"--out={path}" for path in outputs))
    graph = cigan.load("g.json")
    assert pd.read_csv("g.adj.csv", index_col=0).to_dict("index") == {
        "a": {"a": 0, "b": 1, "c": 0},
        "b": {"a": 0, "b": 0, "c": 1},
        "c": {"a": 0, "b": 0, "c": 0},
    }
    assert Path("g.dot").read_text() == graph.to_dot()
    assert Path("g.dagitty").read_text() == graph.to_dagitty()


def test_conflicts_are_printed_and_saved(run_discover):
    # A hidden cause of b and c makes a collider of each.
    a, d, hidden, b, c = np.random.default_rng(0).normal(size=(5, 1000))
    table = pd.DataFrame({"a": a, "b": a + hidden + b, "c": d + hidden + c, "d": d})
    result = run_discover(table, "--test", "fisherz", "--out", "g.csv")
    assert "b --- c  (the tests conflict on its direction)" in result.edges
    saved = pd.read_csv("g.csv")
    assert saved[saved["conflict"]][["source", "target"]].to_numpy().tolist() == [["b", "c"]]


def test_summary_lists_untested_pairs(run_discover):
    table = CHAIN.assign(a=CHAIN["a"][:150], c=CHAIN["c"][150:])
    lines = run_discover(table, "--missing", "drop").edges
    assert any(line.startswith("Some tests were not possible") for line in lines)
    assert any(line.startswith("a and c") and "too few rows" in line for line in lines)


def test_time_series_with_text_dates(run_cli):
    series = np.random.default_rng(0).normal(size=(400, 2))
    for t in range(1, 400):
        series[t] += np.array([0.6, 0.8]) * series[t - 1, 0]
    dates = pd.date_range("2020-01-01", periods=400).strftime("%d.%m.%Y")
    table = pd.DataFrame(series, columns=["x", "y"]).assign(date=dates)
    table.sample(frac=1, random_state=0).to_csv("days.csv", index=False)
    assert "--time" in run_cli("discover", "days.csv").error
    flags = ["--time", "date", "--lags", "1", "--alpha", "0.01"]
    result = run_cli("discover", "days.csv", *flags, "--out", "g.csv", "--out", "g.json")
    assert "2 variables" in result.out[0]
    assert result.edges == ["x[t-1] --> x", "x[t-1] --> y"]
    assert pd.read_csv("g.csv")["lag"].tolist() == [1, 1]
    assert "order in time" in run_cli("why", "g.json", "x[t-1]", "y").out[0]
    assert "0 contradicted" in run_cli("check", "days.csv", "g.csv", *flags).out[0]
    assert run_cli("compare", "g.json", "--truth", "g.csv").out[-1].split()[1:4] == ["1.0"] * 3


def test_context_with_groups_and_targets(run_discover):
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=400)
    a = rng.normal(size=400) + 2 * arm
    subjects = [f"p{row % 40}" for row in range(400)]
    table = pd.DataFrame({"arm": arm, "a": a, "b": a + rng.normal(size=400), "subject": subjects})
    flags = ["--context", "arm", "--groups", "subject", "--targets", "1"]
    assert {"arm --> a", "a --> b"} <= set(
        run_discover(table, *flags, "a", "--out", "g.json").edges
    )
    options = cigan.load("g.json").settings["options"]
    assert (options["groups"], options["targets"]) == ("subject", {"1": ["a"]})
    assert "needs the columns" in run_discover(table, *flags).error


def test_dependent_rows_name_the_flag_that_ignores_them(run_discover):
    random_walks = CHAIN.cumsum()
    assert "--rows independent" in run_discover(random_walks).err[0]
    assert run_discover(random_walks, "--rows", "independent").err == []


def test_stability(run_cli):
    flags = "--test fisherz --alpha 0.001 --subsamples 4 --exogenous a --out s.csv --out s.dot"
    result = run_cli("stability", "chain.csv", *flags.split(), "--plot", "s.svg")
    assert "150 rows in each of 4 subsamples" in result.out[0]
    assert result.edges[-3:] == ["Consensus at 0.5: 2 edges", "a --> b", "b --> c"]
    assert pd.read_csv("s.csv")["forward"].tolist() == [1, 1]
    assert '"a" -> "b"' in Path("s.dot").read_text()
    assert "<svg" in Path("s.svg").read_text()


def test_why(run_cli):
    run_cli("discover", "chain.csv", "--out", "g.json")
    expected = [str(cigan.discover(CHAIN).why("a", "c"))]
    assert run_cli("why", "g.json", "a", "c").out == expected
    assert run_cli("why", "chain.csv", "a", "c", "--plot", "w.svg").out == expected
    assert "<svg" in Path("w.svg").read_text()
    assert "no variable 'z'" in run_cli("why", "g.json", "a", "z").error
    assert "pass the table" in run_cli("why", "g.json", "a", "c", "--alpha", "0.5").error


def test_check(run_cli):
    Path("true.csv").write_text("source,target\na,b\nb,c\n")
    assert "1 independence: 0 contradicted" in run_cli("check", "chain.csv", "true.csv").out[0]
    Path("wrong.csv").write_text("source,target\nu,a\nu,b\na,c\n")
    assert "--hidden" in run_cli("check", "chain.csv", "wrong.csv").error
    flags = ["--hidden", "u", "--out", "c.csv", "--plot", "c.svg"]
    (line,) = run_cli("check", "chain.csv", "wrong.csv", *flags).edges
    assert line.startswith("b and c given a: q = ")
    assert line.endswith("(an edge is probably missing)")
    assert pd.read_csv("c.csv")[["given", "contradicted"]].to_numpy().tolist() == [["a", True]]
    assert "<svg" in Path("c.svg").read_text()


@pytest.mark.parametrize(
    "output", ["--out g.json", "--out g.csv", "--out g.adj.csv", "--out g.dot", "--plot g.svg"]
)
def test_a_failed_write_keeps_the_old_file(run_cli, output):
    resource = pytest.importorskip("resource")
    existing_path = Path(output.split()[1])
    existing_path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        result = run_cli("discover", "chain.csv", "--test", "fisherz", "--force", *output.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{existing_path}: File too large" in result.error
    assert existing_path.read_text() == "old"
    assert {path.name for path in Path().iterdir()} == {"chain.csv", existing_path.name}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("discover absent.csv", "absent.csv"),
        ("discover .", "regular file"),
        ("discover chain.csv --alpha much", "--alpha"),
        ("discover chain.csv --test rcitt", "Did you mean 'rcit'"),
        ("discover chain.csv --test fisherz --cache c", "--cache"),
        ("discover chain.csv --max-depth -1", "--max-depth"),
        ("discover chain.csv --tier z --tier a", "'z'"),
        ("compare chain.csv", "cigan discover --out"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(run_cli, arguments, message):
    assert message in run_cli(*arguments.split()).error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out absent/g.json", "cannot write"),
        ("--out g.txt", ".json or .csv"),
        ("--plot g.docx", ".png"),
        ("--plot mine.png", "--force"),
        ("--out ./chain.csv --force", "reads"),
        ("--out c.json --cache c.json", "reads"),
    ],
)
def test_outputs_are_checked_before_the_search(run_cli, monkeypatch, flags, message):
    monkeypatch.setattr(commands, "discover", lambda *_, **__: pytest.fail("searched"))
    Path("mine.png").write_text("mine")
    assert message in run_cli("discover", "chain.csv", *flags.split()).error
    assert Path("mine.png").read_text() == "mine"


def test_formulas_and_control_codes_in_names_are_escaped(run_discover, run_cli):
    table = CHAIN.set_axis(["=1+1", "x;@y", "\x1b[2J"], axis=1)
    assert run_discover(table, "--out", "edges.csv").edges == ["=1+1 --- x;@y", r"x;@y --- \x1b[2J"]
    assert pd.read_csv("edges.csv")["source"].tolist() == ["'=1+1", "x;'@y"]
    run_discover(table, "--out", "=g.json")
    result = run_cli("compare", "=g.json", "--truth", "edges.csv", "--out", "both.csv")
    assert result.out[-1].split()[:5] == ["=g", "1.0", "1.0", "1.0", "0"]
    assert list(pd.read_csv("both.csv")) == ["source", "target", "truth", "'=g"]


def test_compare(run_discover, run_cli):
    run_discover(CHAIN, "--out", "full.json")
    run_discover(
        CHAIN, "--out", "part.json", "--algorithm=pc", "--forbid", "a", "b", "--forbid", "b", "a"
    )
    Path("truth.csv").write_text("source,target\na,b\nb,c\na,c\n")
    result = run_cli("compare", "full.json", "part.json", "--truth", "truth.csv", "--plot", "c.pdf")
    assert result.out[2].split()[:5] == ["full", "1.0", "0.667", "0.8", "3"]
    assert Path("c.pdf").read_bytes().startswith(b"%PDF")
    assert run_cli("compare", "full.json", "part.json").out[2].split() == ["full", "1.0", "0.5"]
    assert "--truth" in run_cli("compare", "full.json").error


def test_demo_prints_edges_and_keeps_an_existing_plot(run_cli, monkeypatch):
    # max_depth=0 keeps the search fast.
    monkeypatch.setattr(commands, "discover", lambda *a, **k: cigan.discover(*a, **k, max_depth=0))
    Path("cigan-demo.png").write_text("mine")
    result = run_cli("demo", "--quiet")
    assert "gcit" in result.out[0]
    assert "bmi --> progression" in result.edges
    assert result.err == ["cigan: saved: cigan-demo-2.png"]
    assert Path("cigan-demo.png").read_text() == "mine"
    assert Path("cigan-demo-2.png").read_bytes().startswith(b"\x89PNG")


def test_ctrl_c(run_cli, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "discover", raise_interrupt)
    assert run_cli("discover", "chain.csv") == (130, [], ["cigan: stopped: interrupted."])


@pytest.mark.skipif(os.name == "nt", reason="POSIX pipes")
def test_a_closed_pipe_is_quiet_and_loses_no_file(run_cli):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cigan_plugin", "discover", "chain.csv", "--out", "g.json"]
    process = subprocess.run(
        [*command, "--quiet"], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, "cigan: saved: g.json\n")
    assert cigan.load("g.json").names == ("a", "b", "c")


COMMAND = "import sys; from cigan_cli import main; sys.exit(main())"


def test_help_does_not_import_the_library():
    command = [sys.executable, "-X", "importtime", "-c", COMMAND, "discover", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "--algorithm" in process.stdout
    assert "argparse" in imported
    assert not imported & {"cigan_plugin", "numpy"}


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_ctrl_c_during_the_imports():
    # The child of a background test runner inherits an ignored SIGINT.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {COMMAND}"
    command = [sys.executable, "-X", "importtime", "-c", script, "discover", "absent.csv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.split()[-1] == "numpy")
        process.send_signal(signal.SIGINT)
        lines = [line for line in process.stderr if not line.startswith("import time:")]
    assert lines == ["cigan: stopped: interrupted.\n"]
