"""The layouts that people's files have are read, and remembered by a model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layouts import CASES, LAYOUTS, UCR, column, dataset, frame_of, load, wide_table
from numpy.testing import assert_allclose
from releases.record import command
from training import fit, scored_sequences, trainer

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, read
from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml", "ignore:.*left out")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_back_the_same_sequences(layout, seed):
    items = [(*key, x.round(12)) for *key, x in dataset(seed)]  # Excel keeps 15 digits
    path, options = LAYOUTS[layout](items)
    assert load(path, **options) == ([x.tolist() for *_, x in items], [one[0] for one in items])


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "dataframe"])
@pytest.mark.slow
def test_a_model_remembers_how_its_files_were_read(layout):
    path, options = LAYOUTS[layout](items := dataset(0))
    model = fit(rv.PlainDistance(), FileDataModule(train=path, val_fraction=0, **options))
    model.trainer.save_checkpoint("model.ckpt", weights_only=True)
    read = scored_sequences(loaded := rv.load("model.ckpt"), FileDataModule(test=path))
    for found, (*_, x) in zip(read, items, strict=True):
        assert_allclose(found, x, rtol=1e-14)
    assert loaded.last_evaluation.queries.labels.tolist() == [0] * 4 + [1] * 4
    folder = command("predict", "--ckpt_path=model.ckpt", f"--data.predict={path}")
    table = pd.read_csv(folder / "predictions.csv")
    assert table["label"].tolist() == [one[0] for one in items] and table["distance"].max() == 0


@pytest.mark.parametrize("layout", ["compound id", "file names", "wide", "european"])
def test_such_a_model_also_labels_a_plain_recording(layout):
    path, options = LAYOUTS[layout](items := dataset(0))
    options |= {"decimal": ","} if layout == "european" else {}
    model = fit(rv.PlainDistance(), FileDataModule(train=path, val_fraction=0, **options))
    Path("new").mkdir()
    frame_of(items[5][3]).assign(label="unknown").to_csv("new/one.csv", index=False)
    for source in ("new", "new/one.csv"):
        [found] = trainer().predict(model, FileDataModule(predict=source))
        assert found["labels"].tolist() == ["wave"] and found["distances"][0, 0] == 0


def test_unlabelled_folders_of_frames_are_predicted():
    path, options = LAYOUTS["frames"](dataset(0))
    model = fit(rv.PlainDistance(), FileDataModule(train=path, val_fraction=0, **options))
    for source, count in (("d/wave", 4), ("d/wave/bo2", 1)):
        [found] = trainer().predict(model, FileDataModule(predict=source))
        assert found["labels"].tolist() == ["wave"] * count


def test_groups_come_from_paths():
    path, options = LAYOUTS["file names"](items := dataset(0))
    (data := FileDataModule(train=path, **options)).setup("fit")
    assert data.splits["gallery"].groups.tolist() == [who for _, who, *_ in items]
    assert len(set(data.splits["val"].groups)) == 1


def test_a_row_is_a_sequence_where_the_file_shows_it():
    assert load(CASES / "ucr_wide_TRAIN.tsv") == UCR
    xs, labels = load(CASES / "wide_named.csv")
    assert (xs[2], labels) == (column([0, 1, 1, 3])[0], ["up", "down"] * 2)
    assert load(CASES / "wide_label_only.csv") == (
        column([0, 1, 2, 3], [3, 2, 1, 0]),
        ["up", "down"],
    )
    assert np.shape(load(CASES / "wide_named.csv", layout="long")[0]) == (4, 1, 4)


@pytest.mark.parametrize(
    ("name", "names", "frames"),
    [
        ("xsens_number_in_notes.csv", ["Euler_X", "Euler_Y"], [[1.5, 2.5], [1.6, 2.4]]),
        ("units_row.csv", ["Accel_X", "Accel_Y"], [[0.1, 9.8], [0.2, 9.7]]),
        ("units_row_long.csv", ["x"], [[1], [2]]),
        (
            "dlc_three_headers.csv",
            ["nose x", "nose y", "nose likelihood"],
            [[10.5, 20.5, 0.99], [11.5, 21.5, 0.98]],
        ),
    ],
)
def test_notes_units_and_several_header_rows(name, names, frames):
    (data := FileDataModule(predict=CASES / name)).setup()
    assert data.feature_names == names
    assert (
        data.splits["predict"].source.frames.tolist()
        == frames
        == load(CASES / name, features=names)[0][0]
    )


def test_merged_header_cells_name_the_columns_below_them():
    Path("a.csv").write_text(
        "Devices\n,,acc,,gyro,\nFrame,Sub Frame,x,y,x,y\n"
        ",,g,g,deg/s,deg/s\n1,0,1,2,3,4\n2,0,4,3,2,1\n"
    )
    assert load("a.csv", features=["gyro x", "acc y"])[0] == [[[3, 2], [2, 3]]]
    assert np.shape(load("a.csv")[0]) == (1, 2, 4)


def test_rows_that_end_in_a_semicolon():
    options = {"id_column": ["1", "2"], "label_column": "2", "time_column": "3"}
    xs, labels = load(CASES / "wisdm_semicolon.txt", **options)
    assert (xs[1], labels) == ([[1.1, 8.8, 2.3], [1.2, 8.7, 2.4]], ["Walk", "Jog"])


@pytest.mark.parametrize(
    "steps", ["t-3,t-2,t-1,t0", "0.0,0.5,1.0,1.5", "lag_4,lag_3,lag_2,lag_1", "a,b,c,d"]
)
def test_wide_rows_keep_their_order_and_lose_their_bookkeeping(steps):
    Path("a.csv").write_text(
        f"label,timestamp,subject,{steps}\nup,17,1,1,2,3,4\ndown,18,1,4,3,2,1\n"
    )
    assert load("a.csv", layout="wide")[0] == column([1, 2, 3, 4], [4, 3, 2, 1])


def test_a_classifier_remembers_a_wide_dataframe():
    table = wide_table(dataset(0, features=1)).rename(columns=lambda name: name.replace("x_", "t"))
    assert (
        RVSMLClassifier("temporal", max_epochs=1)
        .fit(table, None)
        .score(table.drop(columns="label"), table["label"])
        == 1
    )


def test_whole_numbers_to_predict_keep_their_first_value():
    model = fit(
        rv.PlainDistance(), FileDataModule(train=CASES / "ucr_wide_TRAIN.tsv", val_fraction=0)
    )
    Path("new.txt").write_text("3 4 5\n7 8 9\n")
    trainer().predict(model, data := FileDataModule(predict="new.txt"))
    assert data.splits["predict"].lengths.tolist() == [3, 3]


def test_columns_without_a_header_go_by_their_numbers():
    np.savetxt("a.txt", np.c_[np.ones(30), np.sin(np.arange(30)), 100 + np.arange(30) / 100])
    with pytest.warns(UserWarning, match="feature '3' rises"):
        read("a.txt", id_column="1")
    assert load("a.txt", features=["3", "2"])[0][0][0] == [100, 0]


def test_a_remembered_decimal_comma_does_not_turn_points_into_thousands():
    path, _ = LAYOUTS["european"](dataset(0))
    model = fit(rv.PlainDistance(), FileDataModule(train=path, decimal=","))
    Path("new.csv").write_text("x,y\n1.234,2.345\n")
    trainer().predict(model, data := FileDataModule(predict="new.csv"))
    assert data.splits["predict"].source.frames.tolist() == [[1.234, 2.345]]


@pytest.mark.parametrize(
    "header",
    [
        "PathFileType,4\nFrame#,Time,hand,,foot,\n,,X1,Y1,X2,Y2\n\n",
        ",Name,hand,hand,foot,foot\n,ID,1,1,2,2\nFrame,Time (Seconds),X,Y,X,Y\n",
    ],
)
def test_motion_capture_headers(header):
    Path("a.csv").write_text(header + "1,0.0,1,2,3,4\n2,0.1,4,3,2,1\n")
    assert load("a.csv")[0] == [[[1, 2, 3, 4], [4, 3, 2, 1]]]
