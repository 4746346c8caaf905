import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data import writing
from lightning_rvsml.data.predictions import write_predictions

ONE_ROW = {"ids": [1], "labels": ["a"], "distances": [0.5]}


@pytest.mark.parametrize(("name", "separator"), [("new/out.csv", ","), ("out.TSV", "\t")])
def test_pandas_reads_the_table_back(name, separator):
    write_predictions(
        name,
        ids=['a,"b"', "é\tz"],
        labels=np.array([-1, 7]),
        distances=np.array([0.1, 2], dtype=np.float32),
        neighbor_ids=[["p q", "r,s"], [np.int64(3)]],
        neighbor_labels=[[-1, 7], [7]],
        neighbor_distances=[np.array([0.1, 0.25], dtype=np.float32), [2.0]],
    )
    lists = dict.fromkeys(["neighbors", "neighbor_labels", "neighbor_distances"], json.loads)
    assert list(pd.read_csv(name, sep=separator, converters=lists).to_dict("list").items()) == [
        ("id", ['a,"b"', "é\tz"]),
        ("label", [-1, 7]),
        ("distance", [0.1, 2]),
        ("neighbors", [["p q", "r,s"], [3]]),
        ("neighbor_labels", [[-1, 7], [7]]),
        ("neighbor_distances", [[0.1, 0.25], [2]]),
    ]


def test_a_stream_without_neighbours():
    stream = io.StringIO()
    write_predictions(stream, **ONE_ROW)
    assert stream.getvalue() == "id,label,distance\n1,a,0.5\n"


@pytest.mark.parametrize(
    ("value", "cell"),
    [(text, "'" + text) for text in ("=1+1", "+A1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1")]
    + [(value, str(value)) for value in (-1, "-1", "-2.5e3", "a=b", "a\r=1")],
)
def test_formulas_stay_text_and_numbers_stay_numbers(value, cell):
    write_predictions(
        "out.csv", ids=[value], labels=[value], distances=[-1.5], neighbor_labels=[[value]]
    )
    with Path("out.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [[cell, cell, "-1.5", json.dumps([value])]]


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def fill_the_disk(file, *_):
        file.write("id,la")
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(writing, "_write", fill_the_disk)
    with pytest.raises(InputError, match="No space"):
        write_predictions("out.csv", **ONE_ROW)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out.csv": "old"}


def test_bad_arguments():
    with pytest.raises(InputError, match=r"\.csv or \.tsv"):
        write_predictions("out.xlsx", **ONE_ROW)
    with pytest.raises(InputError, match="1 ids but 2"):
        write_predictions("out.csv", **ONE_ROW, neighbor_ids=[[1], [2]])
