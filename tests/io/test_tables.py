"""Long tables and tables of one sequence, as people save them."""

import numpy as np
import pandas as pd
import pytest

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data import read
from lightning_rvsml.data.readers import delimited, opening

CLEAN = """id,label,time,x,y
b,café,1,0.75,1300.5
a,run,0,-1.5,3
b,café,0,0.5,1200.25
a,run,1,-2.25,4
b,café,2,1.125,1400
"""
EXPECTED = [[[0.5, 1200.25], [0.75, 1300.5], [1.125, 1400]], [[-1.5, 3], [-2.25, 4]]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        xs, labels = read(tmp_path / name, **options)
        return [x.tolist() for x in xs], None if labels is None else labels.tolist()

    return load


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "decimal commas": SEMICOLONS,
    "decimal commas and tabs": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": '"'
    + SEMICOLONS.strip().replace(";", '","').replace("\n", '"\n"')
    + '"',
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Export, 3 May; by id\n\n" + CLEAN,
    "notes": "ID,77\nTime,12:30\nLabel,trial one\n,,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "capitals": CLEAN.replace("id,label,time,x", "ID,Label,TIME,X"),
    "spaces": CLEAN.replace(",", " , "),
    "aligned": CLEAN.replace(",", "   "),
    "quotes": each_line(lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))),
    "trailing separator": each_line(lambda line: line + ","),
    "trailing separator below the header": each_line(lambda line: line + ",").replace("y,", "y"),
    "pandas index": each_line(lambda line: "9," + line).replace("9,id", ",id"),
    "pandas index twice": each_line(lambda line: "9,8," + line).replace("9,8,id", ",Unnamed: 0,id"),
    "group": each_line(lambda line: "7," + line).replace("7,id", "Group,id"),
    "repeated header": CLEAN.replace("a,run,1", "id,label,time,x,y\na,run,1"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "minus sign": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_the_clean_file(load, variant):
    assert load(VARIANTS[variant], name="data.CSV") == (EXPECTED, ["café", "run"])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_shuffled_rows_agree_with_pandas(tmp_path, suffix):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(9000, 3)), columns=list("xyz"))
    table["id"] = rng.integers(50, size=len(table))
    table["label"] = table["id"] % 3 - 1
    table["time"] = pd.date_range("2024-03-30", periods=len(table), freq="61s", tz="Europe/Oslo")
    table = table.sample(frac=1, random_state=0)
    path = tmp_path / f"data.{suffix}"
    if suffix == "parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, sep="," if suffix == "csv" else "\t")
    xs, labels = read(path)
    groups = [group.sort_values("time") for _, group in table.groupby("id", sort=False)]
    assert labels.tolist() == [group["label"].iloc[0] for group in groups]
    for x, group in zip(xs, groups, strict=True):
        np.testing.assert_array_equal(x, group[list("xyz")])


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("x", [1.0, None], "row 2, column 'x'.*missing"),
        ("x", ["1", "high"], "row 2, column 'x'.*not a number"),
        ("x", pd.to_datetime(["2024-01-01"] * 2), "column 'x': a time is not a feature"),
        ("time", pd.to_datetime(["2024-01-01", None]), "row 2, column 'time'.*missing"),
        ("id", pd.array([1, None], dtype="Int64"), "row 2, column 'id'.*empty"),
        ("label", pd.Categorical(["a", None]), "row 2, column 'label'.*empty"),
    ],
)
def test_parquet_errors(column, values, message):
    pd.DataFrame({"id": 1, "label": "a", "x": [1.0, 2.0], column: values}).to_parquet("a.parquet")
    with pytest.raises(InputError, match=message):
        read("a.parquet")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Title\n\n" + CLEAN.replace("-2.25", ""), {}, "row 7, column 'x'.*interpolate"),
        (CLEAN.replace("-2.25", "inf"), {"interpolate": True}, "row 5, column 'x'.*infinite"),
        (CLEAN.replace("-2.25", "high"), {}, "row 5, column 'x': 'high' is not a number"),
        (CLEAN.replace("-2.25", "-2.\0\0"), {}, "row 5, column 'x'.*is not a number"),
        (CLEAN.replace("-2.25", "1_0"), {}, "row 5, column 'x': '1_0' is not a number"),
        (CLEAN.replace("a,run,1", "a,hop,1"), {}, "row 5.*two labels.*in row 3"),
        (CLEAN.replace("a,run,1", "a,,1"), {}, "row 5.*label is empty"),
        (CLEAN.replace("a,run,1", ",run,1"), {}, "row 5.*id is empty"),
        (CLEAN.replace("a,run,1", "a,run,"), {}, "row 5.*time is empty"),
        (CLEAN.replace("b,café,2", "b,café,1"), {}, "row 6.*same time in row 2"),
        (CLEAN[:-8], {}, "row 6 has 4 cells.*cut short"),
        (CLEAN.replace(",3", ",3,5"), {}, "row 3 has 6 cells"),
        (CLEAN.replace("a,run,1", 'a,"run,1'), {}, "row 5.*quote"),
        ('id,label,x\n1,"two\nlines",1\n2,a,?\n', {}, "row 4, column 'x'"),
        (CLEAN.replace("x,y", "x,x"), {}, "more than one column"),
        (CLEAN.replace("x,y", ",y"), {}, "column 4 has no name"),
        (CLEAN.replace("id,", "name,"), {}, "no id column"),
        ("rec_id,x\n1,2\n2,3\n", {"features": ["x"]}, "no id column"),
        (CLEAN, {"label_column": "class"}, "no label column 'class'"),
        (CLEAN, {"time_column": "t"}, "no time column 't'"),
        (CLEAN, {"group_column": "who"}, "no group column 'who'"),
        (CLEAN, {"features": ["x", "z"]}, "no column for the feature 'z'"),
        ("id,x\n1,\n2,3\n", {"interpolate": True}, "row 2.*nothing to interpolate"),
        ('id,x\n1,"1,200"\n1,999\n', {}, "row 2.*thousands"),
        ('id,time,x\n1,"1,200",1\n1,999,2\n', {}, "row 2.*thousands"),
        ("id;x\n1;1.200\n1;3,5\n", {}, "row 3.*comma, but.*row 2.*point"),
        ("id;x\n1;1.2\n", {"decimal": ","}, "row 2.*not a number"),
        ("x\n0,5\n1,25\n", {}, "row 2.*decimal comma"),
        ("0,5\n1,05\n", {}, "row 1.*decimal comma"),
        ("0,1\n0.5,0.7\n", {}, "row 1.*header="),
        ("oops,1\n0.5,0.7\n", {}, "row 1 mixes"),
        ("id,label,x\n", {}, "no rows"),
        ("id,label\n1,a\n", {}, "no feature columns"),
        ("", {}, "is empty"),
        (CLEAN.encode("cp1252"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
    ],
)
def test_errors_name_the_file_the_row_and_the_cause(load, text, options, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        load(text, **options)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,y\n1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
        ("1,2\n3,4\n", {}, [[1, 2], [3, 4]]),
        ("Take one\n1.5,2\n3,4\n", {}, [[1.5, 2], [3, 4]]),
        ("Group,left hand\nx,y,z\n1,2,3\n", {}, [[1, 2, 3]]),
        ("# x y\n 1.0e0  2\n 3 4\n", {"features": ["y", "x"]}, [[2, 1], [4, 3]]),
        (",0,1\n0,1,2\n1,3,4\n", {}, [[1, 2], [3, 4]]),
        ("0,1\n3,4\n", {"header": True}, [[3, 4]]),
        ("0,1\n3,4\n", {"header": False}, [[0, 1], [3, 4]]),
        ("id,0,1\n7,3,4\n", {}, [[3, 4]]),
        ("x,y\n1,2\n", {"features": pd.Index(["y", "x"])}, [[2, 1]]),
        ("0\n1\n", {}, [[0], [1]]),
        ("left knee\n1.5\n2\n", {}, [[1.5], [2]]),
        ("x,\n1.5,\n2,\n", {}, [[1.5], [2]]),
        ("x\n0,5\n1,25\n", {"decimal": ","}, [[0.5], [1.25]]),
        ("id;x\n1;1.200,5\n1;1\u00a0000\n", {"decimal": ","}, [[1200.5], [1000]]),
        ('id,x\n1,"1,200"\n1,9.5\n', {"decimal": "."}, [[1200], [9.5]]),
        ("id;x\n1;1,200\n", {}, [[1.2]]),
        ("2,5\n1,6\n", {"time_column": "1"}, [[6], [5]]),
        ("time,x\n2,5\n2,6\n", {"time_column": None}, [[5], [6]]),
        ("time,x\n0,\n1,0\n2,NA\n5,8\n6,\n", {"interpolate": True}, [[0], [0], [2], [8], [8]]),
        ("id,label,note,Y,x\n1,,a;b,2,1\n", {"features": ["X", "y"]}, [[1, 2]]),
    ],
)
def test_one_sequence(load, text, options, expected):
    assert load(text, **options) == ([expected], None)


def test_columns_can_have_other_names(load):
    text = "take,group,T,x\n1,a,2,5\n1,a,1,6\n"
    assert load(text, id_column="TAKE", label_column="group", time_column="t") == (
        [[[6], [5]]],
        ["a"],
    )


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["-1", "7"], [-1, 7]),
        (["1.0", "2.0"], [1, 2]),
        (["007", "7"], ["007", "7"]),
        (["NA", "None"], ["NA", "None"]),
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["a;b", "=1+1"], ["a;b", "=1+1"]),
    ],
)
def test_labels_are_integers_or_text_as_written(load, written, expected):
    labels = load("id,label,x\n1,{},0\n01,{},0\n".format(*written))[1]
    assert labels == expected
    assert type(labels[0]) is type(expected[0])


def timed(times):
    return "time;x\n" + "".join(f"{time};{i}\n" for i, time in enumerate(times))


@pytest.mark.parametrize(
    "later_then_earlier",
    [
        ("10", "9"),
        ("0,5", "0,25"),
        ("1700000000000000001", "1700000000000000000"),
        ("2024-01-02T00:00:00.5", "2024-01-02"),
        ("2024-01-01T09:30:00Z", "2024-01-01 10:00:00+01:00"),
        ("2024-01-01 10:00:00 UTC", "2024-01-01 09:00:00 UTC"),
        ("2024/02/01 10:00", "2024/01/02 10:00"),
        ("01.02.2024 10:00", "31.01.2024 10:00"),
        ("2/1/2024", "1/31/2024"),
        ("01/02/2024 10:00:01.5", "01/02/2024 10:00:01"),
        ("1/2/2024 1:05:00 PM", "1/2/2024 11:05:00 AM"),
        ("1 Feb 2024", "31 Jan 2024"),
        ("10:00:00", "9:59:59,5"),
        ("10:00.5", "9:59.5"),
        ("0 days 00:00:10", "0 days 00:00:09.500000"),
    ],
)
def test_times_order_the_frames(load, later_then_earlier):
    assert load(timed(later_then_earlier))[0] == [[[1], [0]]]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (("01/02/2024", "02/01/2024"), "day or the month"),
        (("31/01/2024", "01/30/2024"), "cannot be read"),
        (("2024-01-01 10:00Z", "2024-01-01 11:00"), "no time zone"),
        (("2024-01-01", "now"), "cannot be read"),
        (("23:59:59", "00:00:01"), "midnight"),
    ],
)
def test_doubtful_times_are_refused(load, times, message):
    with pytest.raises(InputError, match=f"row [23], column 'time'.*{message}"):
        load(timed(times))


def test_time_format_settles_the_doubt(load):
    text = timed(("01/02/2024", "02/01/2024"))
    assert load(text, time_format="%d/%m/%Y")[0] == [[[1], [0]]]
    assert load(text, time_format="%m/%d/%Y")[0] == [[[0], [1]]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_size_of_blocks_changes_nothing(load, variant, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 1)
    header, rows = VARIANTS[variant], "\n" * 97
    head, _, last = header.rstrip().rpartition("\n")
    assert load(f"{head}\n{rows}{last}".lstrip("\n") if head else header)[0] == EXPECTED


@pytest.mark.slow
def test_a_late_gap_or_mistake_in_a_long_column_is_found_in_its_row(load):
    rows = [f'1;"a\nb";{i},5\n' if i % 100_000 == 7 else f"1;c;{i},5\n" for i in range(400_000)]
    rows[-2] = "1;c;\n"
    text, options = "id;note;x\n" + "".join(rows), {"ignore_columns": ["note"]}
    with pytest.raises(InputError, match="row 400004, column 'x'"):
        load(text, **options)
    [x], _ = load(text, interpolate=True, **options)
    np.testing.assert_array_equal(np.ravel(x), np.arange(400_000) + 0.5)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(opening.MAX_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 2,000,000,000"):
        read(tmp_path / "big.csv")


def test_bad_paths_and_options(load):
    with pytest.raises(FileNotFoundError, match="absent"):
        read("absent.csv")
    with pytest.raises(InputError, match="Export it as CSV"):
        load(CLEAN, name="data.json")
    for options in ({"features": "x"}, {"decimal": ";"}, {"id_column": ""}, {"time_format": "%Q"}):
        with pytest.raises(InputError, match=next(iter(options))):
            load(CLEAN, **options)


def test_a_misspelt_or_internal_option_is_an_error(load):
    for name in ("id_colum", "wants_labels"):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            load("id,x\na,1\n", **{name: "id"})
