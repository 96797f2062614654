import bz2
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cigan_plugin import read_table

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": RNG.integers(20, 80, 30).astype(float),
        "größe": RNG.normal(size=30).round(4),
        "region": RNG.choice(["north", "south", "None"], 30),
    }
)
CLEAN_CSV = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN_CSV.split("\n", 1)
DECIMAL_COMMA_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read_content


def save_table(table, path):
    if path.suffix == ".dta":
        table.to_stata(path)
    else:
        getattr(table, f"to_{path.suffix[1:].replace('xlsx', 'excel')}")(path, index=False)


def assert_equals_reference(actual):
    pd.testing.assert_frame_equal(actual, TABLE, check_exact=True)


EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "blank rows": f"\n \n{HEADER}\n\n,,\n{BODY}\n\n",
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "index": TABLE.to_csv(),
    "index saved twice": TABLE.reset_index(names="Unnamed: 0").to_csv(),
    "row names": TABLE.rename(index="r{}".format).to_csv(quoting=2),
    "minus sign": CLEAN_CSV.replace("-", "\N{MINUS SIGN}"),
    "no leading zero": CLEAN_CSV.replace(",0.", ",."),
    "bars": CLEAN_CSV.replace(",", "|"),
    "separator ending each row of data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "row names without a field in the header": TABLE.to_csv(index_label=False),
    "title": "Survey 2024\n" + CLEAN_CSV,
    "padded title": "Survey,,\n,,\n" + CLEAN_CSV,
    "title with a separator": "Survey, May\n" + CLEAN_CSV,
    "title with many separators": "Survey, of May, in full, by hand, final\n" + CLEAN_CSV,
    "long comments": "# these words outnumber the fields of the table by far\n" * 40 + CLEAN_CSV,
    "bars in the header alone": HEADER.replace(",", "|") + "\n" + BODY,
    "title over an index": "Survey\n" + TABLE.to_csv(),
    "details of the export": "Exported,2024-05-01\nRows,30\n\n" + TABLE.to_csv(),
    "comments": "# one, two, three, four, five\n#\n# it's 5\" long, a, b\n" + CLEAN_CSV,
    "hint for Excel": "sep=,\n" + CLEAN_CSV,
}


@pytest.mark.parametrize("sep", [None, "given"])
@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_ordinary_files_give_the_clean_table(read_content, case, sep):
    sep = sep and {"semicolons": ";", "tabs": "\t", "bars": "|"}.get(case, ",")
    assert_equals_reference(read_content(EQUIVALENT_FILES[case], sep=sep))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("german.csv", DECIMAL_COMMA_CSV),
        ("german-report.csv", f"sep=;\nUmfrage, Mai;;\n{DECIMAL_COMMA_CSV}".encode("cp1252")),
        ("unicode.txt", CLEAN_CSV.replace(",", "\t").encode("utf-16")),
        ("r.txt", TABLE.to_csv(sep=" ", index_label=False, quoting=2)),
        ("aligned.txt", TABLE.to_string(index=False)),
        ("numpy.txt", "# " + CLEAN_CSV.replace(",", " ")),
        ("table.csv.gz", gzip.compress(DECIMAL_COMMA_CSV.encode("cp1252"))),
        ("TABLE.TSV.BZ2", bz2.compress(CLEAN_CSV.replace(",", "\t").encode())),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_common_export_formats_need_no_option(read_content, name, content):
    assert_equals_reference(read_content(content, name))


def test_a_name_with_a_space_between_bars(read_content):
    assert list(read_content("body mass|b|c\n" + BODY.replace(",", "|"))) == ["body mass", "b", "c"]


def test_names_may_start_with_a_hash(read_content):
    assert list(read_content("# note\n# of visits,b,c\n" + BODY)) == ["# of visits", "b", "c"]
    people = "".join(f"p{i},{'fm'[i % 2]},{'abc'[i % 3]}\n" for i in range(30))
    assert list(read_content("#name,sex,class\n" + people)) == ["#name", "sex", "class"]


def test_non_latin_encoding_must_be_specified(read_content):
    content = CLEAN_CSV.replace("größe", "рост").encode("cp1251")
    with pytest.raises(ValueError, match="encoding"):
        read_content(content)
    assert list(read_content(content, encoding="cp1251")) == ["age", "рост", "region"]


def test_full_width_title_requires_skip_rows(read_content):
    content = "Survey, May, final\n" + CLEAN_CSV
    with pytest.raises(ValueError, match="skip_rows"):
        read_content(content)
    assert_equals_reference(read_content(content, skip_rows=1))


def test_title_above_text_columns_is_not_the_header(read_content):
    with pytest.raises(ValueError, match="skip_rows"):
        read_content("Survey, final\nsmoker,sex\n" + "yes,f\nno,m\n" * 10)


def test_a_first_row_of_data_is_not_the_header(read_content):
    with pytest.raises(ValueError, match="header=False"):
        read_content(BODY)
    assert_equals_reference(read_content(BODY, header=False).set_axis(TABLE.columns, axis=1))
    with pytest.raises(ValueError, match="header=False"):
        read_content("".join(f"p{i},{i * 7 % 11},{i % 3}\n" for i in range(1, 30)))
    with pytest.raises(ValueError, match="header=False"):
        read_content("".join(f"p{i},{'fm'[i % 2]},{'abc'[i % 3]}\n" for i in range(30)))
    years = "".join(f"p{i},{i},{i % 3},{i % 5}\n" for i in range(30))
    assert list(read_content("land,2001,2002,2003\n" + years)) == ["land", "2001", "2002", "2003"]
    assert list(read_content("0,1,2\n" + BODY)) == ["0", "1", "2"]
    assert list(read_content("400.5,401.5,kind\n" + BODY, header=True)) == [
        "400.5",
        "401.5",
        "kind",
    ]


def test_default_na_tokens(read_content):
    na_tokens = [
        "",
        "NA",
        "n/a",
        "NaN",
        "NULL",
        "#N/A",
        "?",
        "*",
        r"\N",
        "#DIV/0!",
        ".",
        "-",
        "None",
    ]
    table = read_content("x,y\n" + "".join(f"{text},{text}\n" for text in na_tokens) + "1.5,low\n")
    assert table["x"].dropna().tolist() == [1.5]
    assert table["y"].dropna().tolist() == [".", "-", "None", "low"]


def test_a_star_among_ratings_is_a_rating(read_content):
    assert read_content("x,y\n1,*\n2,**\n3,***\n")["y"].tolist() == ["*", "**", "***"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "dta"])
@pytest.mark.parametrize("code", ["-999", -999])
def test_na_values(tmp_path, suffix, code):
    path = tmp_path / f"table.{suffix}"
    save_table(pd.DataFrame({"x": [1.5, -999.0, 2.5], "y": ["a", "b", "refused"]}), path)
    table = read_table(path, na_values=[code, "refused"])
    assert table.isna().to_numpy().tolist() == [[False, False], [True, False], [False, True]]


def format_columns(*cells):
    return "x;y\n" + "".join(f"{x};{y}\n" for x, y in zip(*cells, strict=True))


@pytest.mark.parametrize(
    ("cells", "other_cell", "numbers"),
    [
        (["1,243.6", "987"], "1", [1243.6, 987]),
        (["1.243,6", "987"], "1", [1243.6, 987]),
        (["1\N{NO-BREAK SPACE}243,6", "987"], "1", [1243.6, 987]),
        (["1'243", "987"], "1", [1243, 987]),
        (["1.234.567", "1.234"], "1", [1234567, 1234]),
        (["1.234", "987"], "0,5", [1234, 987]),
        (["1,234", "987"], "0.5", [1234, 987]),
        (["1,234", "2,345"], "0,5", [1.234, 2.345]),
        (["1.234", "2.345"], "1", [1.234, 2.345]),
        (["0,234", "987"], "1", [0.234, 987]),
    ],
)
def test_unambiguous_numbers(read_content, cells, other_cell, numbers):
    assert read_content(format_columns(cells, [other_cell] * 2))["x"].tolist() == numbers


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1.234", "987"], {"decimal": ",", "thousands": "."}, [1234, 987]),
        (["1.234", "987"], {"decimal": "."}, [1.234, 987]),
        (["1,234", "987"], {"thousands": ","}, [1234, 987]),
        (["1,234", "2,345"], {"decimal": ","}, [1.234, 2.345]),
    ],
)
def test_ambiguous_numbers_require_an_option(read_content, cells, options, numbers):
    with pytest.raises(ValueError, match=r"'x'.*decimals or for thousands"):
        read_content(format_columns(cells, "12"))
    assert read_content(format_columns(cells, "12"), **options)["x"].tolist() == numbers


def test_a_file_has_one_decimal_mark(read_content):
    with pytest.raises(ValueError, match="'1,2' lacks the file's decimal mark"):
        read_content(format_columns(["1,2", "3"], ["0.5", "2"]))


@pytest.mark.parametrize(
    "style",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%b %d, %Y", "%Y/%m/%d %H:%M"],
)
def test_dates(read_content, style):
    days = pd.date_range("2024-01-02", periods=20, freq="5D")
    assert (
        read_content(format_columns(days.strftime(style), range(20)))["x"].tolist() == days.tolist()
    )


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        (["6:05", "10:30"], pd.to_timedelta([365, 630], "min")),
        (["2004-01", "2003-12"], pd.to_datetime(["2004-01-01", "2003-12-01"])),
    ],
)
def test_times_of_day_and_months(read_content, cells, times):
    assert read_content(format_columns(cells, "12"))["x"].tolist() == times.tolist()


def test_ambiguous_dates_stay_text(read_content):
    assert read_content(format_columns(["01/02/2024", "01/03/2024"], "12"))["x"][0] == "01/02/2024"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN_CSV + f"{TABLE['age'].sum()},{TABLE['größe'].sum():.3f},\n",
            "last row has the totals",
        ),
        (TABLE.to_csv() + "Mean,50.1,0.02,\n", "'Mean' has totals or averages"),
        (pd.DataFrame(RNG.normal(size=(50, 25))).add_prefix("v").corr().to_csv(), "correlations"),
        ("40\na\tb\tc\n1.0\n0.5\t1.0\n0.2\t0.1\t1.0\n", "correlations"),
    ],
    ids=range(4),
)
def test_summaries_are_not_observations(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_a_last_row_may_equal_a_short_sum(read_content):
    assert len(read_content(format_columns([1, 1, 0, 0, 0, 0, 2], [0, 0, 1, 0, 0, 0, 1]))) == 7


@pytest.mark.parametrize("cells", [["1", "2", "3", "<5"], [f"{i} kg" for i in range(12)]])
def test_numeric_text_is_categorical_only_with_the_option(read_content, cells):
    content = "x;y\n" + "".join(f"{cell};1\n" for cell in cells * 5)
    with pytest.raises(ValueError, match="'x' looks numeric"):
        read_content(content)
    assert set(read_content(content, categorical=["x"])["x"].cat.categories) == set(cells)
    assert list(read_content(content, drop=["x"])) == ["y"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b, a\n" + BODY, r"repeats the column names \['a'\]"),
        ("a,,c\n" + BODY, "no name to column 2"),
        ("a,b,\n" + "".join(f"{i},1,2\n" for i in range(20)), "no name to column 3"),
        (",a,b\n,kg,cm\n" + "".join(f"{i},1,2\n" for i in range(20)), "units"),
        (CLEAN_CSV + "1,2,3\0\n", "binary"),
        ("a,b,c,d\n" + BODY, r"no values under \['d'\]"),
        (CLEAN_CSV + "1,2,3,4\n", "line 32"),
        (CLEAN_CSV + '1,2,"open\n3,4,north\n', "do not form a table"),
        (HEADER, "no rows"),
        ("", "empty"),
    ],
    ids=range(10),
)
def test_malformed_files_raise(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content)


def test_non_numeric_value_error_gives_its_row(read_content):
    with pytest.raises(ValueError, match=r"in row 4, '\(3\)'"):
        read_content("x,y\n1,1\n2,1\n3,1\n(3),1\n5,1\n(6),1\n(7),1\n8,1\n9,1\n")


def test_an_unnamed_column_of_measurements_is_not_dropped_silently(read_content):
    with pytest.warns(UserWarning, match="Column 1 has no name"):
        read_content(",b,c\n" + BODY)


def test_unknown_columns_get_a_suggestion(read_content):
    with pytest.raises(ValueError, match="Did you mean 'region'"):
        read_content(CLEAN_CSV, drop=["regoin"])


def test_excel(tmp_path):
    path = tmp_path / "table.xlsx"
    with pd.ExcelWriter(path) as workbook:
        TABLE.to_excel(workbook, sheet_name="data", startrow=2, startcol=1)
        pd.DataFrame({"x": [1.234, 987], "y": [1, 2]}).to_excel(workbook, sheet_name="other")
    assert_equals_reference(read_table(path))
    assert read_table(path, sheet="other")["x"].tolist() == [1.234, 987]


def test_two_sheets_with_tables_require_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "table.xlsx") as workbook:
        for name in "ab":
            TABLE.to_excel(workbook, sheet_name=name)
    with pytest.raises(ValueError, match=r"\['a', 'b'\].*`sheet`"):
        read_table(tmp_path / "table.xlsx")


def test_formatted_empty_cell_adds_no_column(tmp_path):
    save_table(TABLE, path := tmp_path / "table.xlsx")
    workbook = openpyxl.load_workbook(path)
    workbook.active["XFD1"].fill = openpyxl.styles.PatternFill("solid", fgColor="FFFF00")
    workbook.save(path)
    assert_equals_reference(read_table(path))


@pytest.mark.parametrize(
    "table", [TABLE, TABLE.set_index("age"), TABLE.set_index(["age", "größe"])]
)
def test_parquet(tmp_path, table):
    table.to_parquet(tmp_path / "table.parquet")
    assert_equals_reference(read_table(tmp_path / "table.parquet"))


def test_categorical_option_makes_a_column_unordered(tmp_path):
    levels = pd.qcut(TABLE["age"], 3, labels=["low", "middle", "high"])
    save_table(pd.DataFrame({"a": levels, "b": levels}), path := tmp_path / "table.parquet")
    table = read_table(path, categorical=["b"])
    assert (table["a"].cat.ordered, table["b"].cat.ordered) == (True, False)


def test_stata(tmp_path):
    path = tmp_path / "table.dta"
    TABLE.astype({"region": "category"}).to_stata(path, version=118)
    assert_equals_reference(read_table(path))
    coded = pd.DataFrame({"age": [*range(20, 40), 99], "y": 1.5})
    coded.to_stata(path, value_labels={"age": {99: "refused"}})
    with pytest.raises(ValueError, match=r"'age' looks numeric.*'refused'"):
        read_table(path)
    assert read_table(path, na_values=["refused"])["age"].max() == 39


def test_a_truncated_archive(read_content):
    with pytest.raises(ValueError, match="damaged"):
        read_content(gzip.compress(CLEAN_CSV.encode())[:-20], "table.csv.gz")


def test_size_limit_applies_to_decompressed_bytes(read_content, monkeypatch):
    monkeypatch.setattr("cigan_plugin.table.io.formats.MAX_BYTES", 2000)
    with pytest.raises(ValueError, match="limit"):
        read_content(gzip.compress((HEADER + "\n" + BODY * 10).encode()), "table.csv.gz")


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.dta"])
def test_damaged_binary_files(read_content, name):
    with pytest.raises(ValueError, match="damaged"):
        read_content(CLEAN_CSV, name)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS", "MAX_BYTES"])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_oversized_files_raise(tmp_path, monkeypatch, suffix, limit):
    path = tmp_path / f"table.{suffix}"
    save_table(TABLE, path)
    module = "table.io.formats" if limit == "MAX_BYTES" else "table.table"
    monkeypatch.setattr(f"cigan_plugin.{module}.{limit}", 2)
    with pytest.raises(ValueError, match="limit"):
        read_table(path)
