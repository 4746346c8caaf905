"""Folders, NumPy files and .ts files, and damage to every format."""

import io
import random
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data import read
from lightning_rvsml.data.readers import opening

A, B = [[1, 2], [3, 4], [5, 6]], [[7, 8]]
NAN = [np.nan, np.nan]
TS = """# A comment
@problemName moves
@timeStamps false
@dimensions 2
@classLabel true Up down
@data
1,3,5:2,4,6:Up
7:8:down
"""
STAMPED = """@timeStamps true
@classLabel false
@data
(2024-01-01 00:00:04,5),(2024-01-01 00:00:00,1):(2024-01-01 00:00:00,0),(2024-01-01 00:00:01,8)
"""


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content)
        else:
            np.save(name, content)


def load(path, **options):
    xs, labels = read(path, **options)
    return [x.tolist() for x in xs], None if labels is None else labels.tolist()


def test_a_folder_per_class():
    write(
        {
            "d/10/a.npy": B,
            "d/2/take10.txt": "7 8\n",
            "d/2/take2.csv": "Y;time;x\n4;1;3\n2;0;1\n6;2;5\n",
            "d/2/take1.csv": "x,y\n7,8\n",
            "d/2/._take2.csv": "junk",
            "d/2/photo.png": "junk",
            "d/.ipynb_checkpoints/a.csv": "junk",
            "d/__MACOSX/a.csv": "junk",
            "d/README.txt": "junk",
        }
    )
    assert load("d") == ([B, A, B, B], [2, 2, 2, 10])
    assert load("d/2") == ([B, A, B], None)
    assert load("d/2/take2.csv", features=["x", "y"]) == ([A], None)
    assert load("d/10/a.npy") == ([B], None)


def test_files_of_a_flat_folder_may_hold_their_labels():
    write({"d/1.csv": "label,x,y\nup,7,8\n", "d/2.csv": "label,x,y\ndown,7,8\n"})
    assert load("d") == ([B, B], ["up", "down"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d/2.csv": "1,2"}, "2.csv lies beside the class folders"),
        ({"d/b/c/1.csv": "1,2"}, "within the class folder 'b'"),
        ({"d/b/1.m4a": ""}, "1.m4a is not of a supported type"),
        ({"d/b/1.png": ""}, "b holds no sequence files"),
        ({"d/b/2.csv": "x,z\n1,2"}, "2.csv has the features 'x', 'z'"),
        ({"d/b/2.csv": "1,2,3"}, r"2.csv has shape \(1, 3\)"),
        ({"d/b/2.csv": "x,y\n1,2\n\n3,\n"}, "2.csv, row 4, column 'y'"),
        ({"d/b/2.csv": "id,x,y\n1,2,3\n2,3,4"}, "2.csv, row 3.*holds one sequence"),
        ({"d/b/2.npy": [A, A]}, "2.npy holds 2 sequences"),
    ],
)
def test_folder_errors(files, message):
    write({"d/a/1.csv": "x,y\n1,2\n"} | files)
    with pytest.raises(InputError, match=message):
        read("d")


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": [A, [*B, NAN, NAN]], "y": ["a", "b"]},
        {"sequences": [A, B * 3], "lengths": [3, 1], "labels": [b"a", b"b"]},
        {"x": A + B, "lengths": [3.0, 1.0], "y": [["a"], ["b"]]},
        {"second": A, "first": B, "labels": ["a", "b"]},
    ],
)
def test_npz_layouts(arrays):
    np.savez_compressed("a.npz", **arrays)
    assert load("a.npz") == ([A, B], ["a", "b"])


def test_npz_features_match_by_name_or_position():
    np.savez("named.npz", x=[B], feature_names=["p", "q"], y=[3.0])
    assert load("named.npz", features=["Q"]) == ([[[8]]], [3])
    np.savez("plain.npz", np.array(A, dtype=">i2"), B)
    assert load("plain.npz", features=["q", "p"]) == ([A, B], None)
    with pytest.raises(InputError, match="2 features instead of 1"):
        read("plain.npz", features=["q"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([np.array(A), np.array(B)], dtype=object)}, "Python objects"),
        ({"x": A, "y": [1, 2, 3]}, "one sequence or many"),
        ({"x_train": [A], "x_test": [A]}, "no clear sequences"),
        ({"x": [A], "y": [1, 2]}, "1 sequences, but its labels"),
        ({"x": [A], "y": [np.nan]}, r"labels\[0\] is empty"),
        ({"x": [A], "lengths": [4]}, "from 1 to 3"),
        ({"x": A, "lengths": [1, 1]}, "do not fit"),
        ({"x": [[NAN, *B]]}, "sequence 0, frame 0, feature 0.*missing"),
        ({"x": [B, [NAN]]}, "sequence 1 is all NaN"),
        ({"a": A, "b": [[1, 2, 3]]}, "'b' has shape"),
        ({"a": [1j]}, "real numbers"),
        ({}, "no clear sequences"),
    ],
)
def test_npz_errors(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(InputError, match=f"a.npz.*{message}"):
        read("a.npz")


def test_the_limit_counts_unpacked_data_and_whole_folders(monkeypatch):
    np.savez_compressed("a.npz", np.zeros(10_000))
    pd.DataFrame({"x": np.zeros(10_000)}).to_parquet("a.parquet")
    write({"d/1.npy": np.zeros(400), "d/2.npy": np.zeros(400)})
    monkeypatch.setattr(opening, "MAX_BYTES", 5000)
    for path in ("a.npz", "a.parquet", "d"):
        with pytest.raises(InputError, match="the limit is"):
            read(path)


@pytest.mark.parametrize("name", ["BasicMotions", "JapaneseVowels", "PickupGestureWiimoteZ"])
def test_ts_agrees_with_aeon(name):
    datasets = pytest.importorskip("aeon.datasets")
    path = Path(find_spec("aeon").origin).parent / "datasets/data" / name / f"{name}_TRAIN.ts"
    expected, expected_labels = datasets.load_from_ts_file(str(path))
    xs, labels = read(path)
    assert [str(label).lower() for label in labels] == expected_labels.tolist()
    for x, channels in zip(xs, expected, strict=True):
        np.testing.assert_array_equal(x, channels.T)


@pytest.mark.parametrize(
    "text",
    [
        TS,
        "\ufeff" + TS.replace("\n", " \r\n\r\n"),
        TS.replace(",", ", ").replace(":", " : ").replace("@data", "@DATA"),
        TS.replace("7:8", "7,?,NaN:8,?,NaN"),
        TS.replace("1,3,5", "1,?,5"),
    ],
)
def test_ts_variants(text):
    Path("a.ts").write_bytes(text.encode())
    assert load("a.ts", interpolate=True) == ([A, B], ["Up", "down"])


def test_ts_dimensions_are_joined_by_time():
    write({"a.ts": STAMPED})
    assert load("a.ts", interpolate=True) == ([[[1, 0], [2, 8], [5, 8]]], None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TS.replace("2,4", "2,?"), "row 7, dimension 2, value 2.*interpolate"),
        (TS.replace("2,4", "2,x"), "row 7, dimension 2, value 2: 'x' is not a number"),
        (TS.replace("2,4", "2"), "row 7 has dimensions of 2 and of 3"),
        (TS[:-3], "row 8: the label 'do'"),
        (TS[:-6], "row 8 has 1 dimensions instead of 2"),
        (TS.replace("classLabel", "targetLabel"), "regression"),
        (TS.split("@data")[0], "no @data"),
        (TS.split("1,3")[0], "no sequences"),
        (STAMPED.replace(":04", ":00"), "row 4 has a repeated"),
        (STAMPED[:-3], "row 4: with @timeStamps"),
    ],
)
def test_ts_errors(text, message):
    write({"a.ts": text})
    with pytest.raises(InputError, match=f"a.ts.*{message}"):
        read("a.ts")


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


TABLE = {"id": [1, 1, 2], "label": list("aab"), "time": [0.5, 1, 0], "x": [1.5, 2, 3]}
SAMPLES = {
    "long.csv": b"Title\nid,label,time,x,y\n1,a,0.5,1,2.5\n2,b,0,3,4\n1,a,1,-5,6e1\n",
    "iso.csv": b'id;time;x\n1;2024-01-31T10:00:00Z;1,5\n1;"2024-01-31 12:00+01:00";2\n',
    "dates.tsv": b"time\tx\n31/01/2024 1:00 PM\t1\n01/02/2024 9:00 AM\t2\n",
    "clock.csv": b"time,x\n10:00:01.5,1\n10:00:02,2\n",
    "bare.txt": b"# x y\n1.5 2\n3 4\n",
    "plain.ts": TS.encode(),
    "stamped.ts": STAMPED.encode(),
    "a.npy": saved(lambda file: np.save(file, A)),
    "a.npz": saved(lambda file: np.savez_compressed(file, x=[A, A], y=[1, 2], lengths=[3, 2])),
    "a.parquet": saved(pd.DataFrame(TABLE).to_parquet),
}


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 1, 1, 1, 5, len(content)])
        junk = rng.choice(
            [b"", rng.randbytes(1), b"9" * 30, *(bytes([c]) for c in b'",;: \n\0?(-')]
        )
        content = content[:start] + junk + content[stop:]
    return content


@pytest.mark.filterwarnings("error", "ignore::UserWarning:lightning_rvsml")
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_damage_gives_finite_sequences_or_a_message(name):
    rng, refused = random.Random(0), 0
    for _ in range(150):
        Path(name).write_bytes(damaged(SAMPLES[name], rng))
        try:
            xs, labels = read(name, interpolate=True)
        except InputError as error:
            assert name in str(error)
            refused += 1
        else:
            assert all(x.ndim == 2 and x.size and np.isfinite(x).all() for x in xs)
            assert labels is None or len(labels) == len(xs)
    assert refused > 10
