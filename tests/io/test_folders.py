"""No recording in a folder or a workbook is dropped, and no path overrules what a file says."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layouts import as_csv, dataset, files, frame_of, load, plain

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, StreamDataModule, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml")

ITEMS = dataset(0)
EXPECTED = [x.tolist() for *_, x in ITEMS], [label for label, *_ in ITEMS]
FRAMES = np.array([[1.0, 2], [4, 3], [0, 5]])


def offered(raised, option):
    """The refusal's own remedy, as keywords."""
    return {option: ast.literal_eval(re.search(rf"{option}=(\[.*?\])", str(raised.value))[1])}


def write(path, **columns):
    """Save `FRAMES` with a label or group, in the format that the suffix names."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".npz":
        with path.open("wb") as file:
            np.savez(file, FRAMES, **columns)
    elif path.suffix == ".ts":
        path.write_text(f"@classLabel true\n@data\n1,4,0:2,3,5:{columns['label']}")
    else:
        frame_of(FRAMES).assign(**columns).to_csv(path, index=False)


def loaded(module=FileDataModule, **options):
    (data := module(val_fraction=0, **options)).setup()
    return data.splits["predict" if "predict" in options else "train"]


@pytest.mark.parametrize("name", ["wave/z.npz", "wave/z.NPZ", "wave/z.ts", "wave/z_license.csv"])
def test_every_supported_type_is_read_from_a_class_folder(name):
    files(ITEMS, "{label}/{who}{n}.csv", as_csv)
    write(f"d/{name}", label="wave")
    assert load("d") == ([*EXPECTED[0], FRAMES.tolist()], [*EXPECTED[1], "wave"])


def test_a_class_or_a_recording_may_be_called_license():
    for name in ("d/license/1.csv", "d/readme/readme.csv", "d/wave/1.csv"):
        write(name)
    assert load("d")[1] == ["license", "readme", "wave"]


@pytest.mark.parametrize(
    "name",
    [
        "z.xls",
        "z.csv.zip",
        "z.csv.bz2",
        "z.MAT",
        "z.json",
        "z.json.gz",
        "z.m4a",
        "z.h5",
        "z.log",
        "z.ods",
        "z.003",
        "z",
    ],
)
def test_any_other_possible_recording_is_refused_with_a_remedy(name):
    files(ITEMS, "{label}/{who}{n}.csv", as_csv)
    for label in ("wave", "only_such"):
        write(f"d/{label}/{name}")
    with pytest.raises(
        rv.InputError, match=f"{name} is not of a supported type.*2 in all"
    ) as raised:
        read("d")
    assert load("d", **offered(raised, "ignore_files")) == EXPECTED


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"predict": "d/wave"}, 4),
        ({"train": "d", "path_pattern": "{label}/*.csv"}, 8),
        ({"train": "d", "cut_events": True}, 8),
        ({"train": "d", "module": StreamDataModule}, 8),
    ],
)
def test_every_kind_of_folder_refuses_them(options, count):
    for label, who, n, _ in ITEMS:
        write(f"d/{label}/{who}{n}.csv", label=label)
    write("d/wave/z.mat")
    write("d/wave/draft.csv")
    with pytest.raises(rv.InputError, match=r"z\.mat.*loadmat") as raised:
        loaded(**options, ignore_files=["draft.csv"])
    assert len(loaded(**options, **offered(raised, "ignore_files"))) == count


@pytest.mark.parametrize("name", ["d/push", "d/wave/z.csv"])
def test_a_broken_link_is_named(name):
    files(ITEMS, "{label}/{who}{n}.csv", as_csv)
    Path(name).symlink_to("unplugged")
    with pytest.raises(rv.InputError, match="is a link to unplugged, which does not") as raised:
        read("d")
    assert load("d", **offered(raised, "ignore_files")) == EXPECTED


def test_what_is_plainly_no_recording_is_skipped():
    files(ITEMS, "{label}/{who}{n}.csv", as_csv)
    names = "README LICENSE.txt notes.md setup.PDF a.JPG Thumbs.db desktop.ini convert.py ~$a.xlsx"
    for name in [*names.split(), "model.ckpt", "config.yaml", "metrics.json"]:
        for folder in ("d", "d/wave"):
            Path(folder, name).write_text("junk")
    assert load("d") == EXPECTED


def workbook(**sheets):
    with pd.ExcelWriter("a.xlsx") as book:
        for name, rows in sheets.items():
            named = isinstance(rows, pd.DataFrame)
            pd.DataFrame(rows).to_excel(book, sheet_name=name, index=False, header=named)
    return "a.xlsx"


WHOLE = plain([(label, "ann", 1, FRAMES) for label in "ab"])
NOTES = [["Recorded in 2024 by 2 people"], ["Rate", 50], ["Age", 31], ["Date", "2024-01-31"]]


@pytest.mark.parametrize(
    "more",
    [
        WHOLE,
        WHOLE[:1],
        WHOLE.astype(str),
        [[1.5], [2.5]],
        [["up", 1.5], ["up", 2.5]],
        [["1,up,0.5"], ["1,up,0.7"]],
    ],
)
def test_a_further_sheet_of_data_is_refused_with_a_remedy(more):
    with pytest.raises(rv.InputError, match="data on the sheets 'one', 'two',") as raised:
        read(workbook(one=WHOLE, notes=NOTES, two=more))
    assert load("a.xlsx", **offered(raised, "ignore_files")) == ([FRAMES.tolist()] * 2, ["a", "b"])


def test_empty_sheets_and_notes_do_no_harm_wherever_they_are():
    path = workbook(cover=NOTES, blank=[], data=WHOLE, notes=NOTES)
    assert load(path) == ([FRAMES.tolist()] * 2, ["a", "b"])


@pytest.mark.parametrize("suffix", [".csv", ".npz", ".ts"])
@pytest.mark.parametrize("pattern", [None, "{label}/*"])
@pytest.mark.parametrize("inside", [["b", "a"], ["a", "a"], [0, 1]])
def test_a_label_that_disagrees_with_its_path_is_refused(suffix, pattern, inside):
    for folder, label in zip("ab", inside, strict=True):
        write(f"d/{folder}/1{suffix}", label=label)
    with pytest.raises(rv.InputError, match=f"1{suffix} has the label .* its path says") as raised:
        read("d", path_pattern=pattern)
    assert load("d", path_pattern=pattern, **offered(raised, "ignore_columns"))[1] == ["a", "b"]
    assert load("d", path_pattern="*/*")[1] == inside


def test_another_spelling_is_agreement():
    for folder, label in {"1": "1.0", "02": 2, "sit_down": "Sit down"}.items():
        write(f"d/{folder}/1.csv", label=label)
    write("d/1/2.csv")
    assert load("d")[1] == ["1", "1", "02", "sit_down"]


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_a_group_that_disagrees_with_its_path_is_refused(suffix):
    for who in ("ann", "bo"):
        write(f"d/{who}/wave{suffix}", group="ann")
    options = {"train": "d", "path_pattern": "{group}/{label}"}
    with pytest.raises(rv.InputError, match="group 'ann' inside, but its path says 'bo'") as raised:
        loaded(**options)
    for remedy in (offered(raised, "ignore_columns"), {"group_column": None}):
        assert loaded(**options, **remedy).groups.tolist() == ["ann", "bo"]
    assert loaded(train="d", path_pattern="*/{label}").groups.tolist() == ["ann", "ann"]


def test_events_that_disagree_with_their_path_are_refused():
    write("d/wave_1.csv", label=["wave", "", "push"])
    with pytest.raises(rv.InputError, match="event 'push', but its path says 'wave'"):
        read("d", path_pattern="{label}_#", cut_events=True)
    assert load("d", path_pattern="*_#", cut_events=True)[1] == ["wave", "push"]
    assert load("d", path_pattern="{label}_#", cut_events=True, background="push")[1] == ["wave"]


def test_the_frames_of_a_sequence_must_agree_on_its_label():
    write("d/take/0.csv", label="wave")
    write("d/take/1.csv", label="push")
    with pytest.raises(rv.InputError, match="one sequence, but have the labels 'wave', 'push'"):
        read("d", path_pattern="*/{frame}")


def test_the_array_x_is_one_sequence_in_a_folder():
    files(ITEMS, "{label}/{who}{n}.npz", lambda path, x: np.savez(path, x=x))
    assert load("d") == EXPECTED


def test_further_sequences_in_an_archive_of_arrays_are_refused():
    xs = np.random.default_rng(0).normal(size=(6, 5, 3))
    np.savez("a.npz", x=xs, y=[0, 1] * 3, mean=xs.mean((0, 1), keepdims=True))
    assert len(read("a.npz")[0]) == 6
    np.savez("a.npz", x=xs[:4], y=[0, 1] * 2, x_test=xs[4:], y_test=[0, 1])
    with pytest.raises(ValueError, match="more sequences in 'x_test'"):
        read("a.npz")
