from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.data.files import FileDataModule


def table(name, header, rows):
    Path(name).write_text("\n".join([header, *rows]))
    return name


def attach(data, feature_names, classes=()):
    data.match_model(Schema(list(classes), 2, feature_names, torch.float32, 1))


def frames(data, split):
    return data.splits[split].sequences().frames.tolist()


@pytest.fixture
def train():
    rows = [f"s{i},{i % 2},p{i // 4},{i},{-i}" for i in range(20)]
    return table("train.csv", "id,label,group,X,y", rows)


def test_without_a_test_file_a_fifth_of_the_groups_is_held_out(train):
    data = FileDataModule(train=train)
    data.setup("fit")
    learned, held = data.splits["train"], data.splits["val"]
    assert (len(learned), len(held)) == (16, 4)
    assert not set(learned.groups) & set(held.groups)
    assert sorted(learned.ids + held.ids) == sorted(f"s{i}" for i in range(20))
    assert (data.classes, data.feature_names) == ([0, 1], ["X", "y"])


def test_other_files_are_matched_to_the_training_file(train):
    test = table("test.csv", "Y,note,x,label,id", ["2,fine,1,1,a"])
    predict = table("new.csv", "id,label,group,y,x", ["7,,,4,3", "7,what,,6,5"])
    data = FileDataModule(train=train, test=Path(test), predict=predict)
    data.setup()
    assert "val" not in data.splits
    assert frames(data, "test") == [[1, 2]]
    assert (frames(data, "predict"), data.splits["predict"].ids) == ([[3, 4], [5, 6]], [7])


def test_formats_without_names_match_by_position(train):
    np.savez("val.npz", x=[[[1, 2]]], y=[1])
    data = FileDataModule(train=train, val="val.npz")
    data.setup()
    assert (frames(data, "val"), data.splits["val"].labels.tolist()) == ([[1, 2]], [1])


def test_files_agree_on_the_type_of_labels(train):
    data = FileDataModule(train=train, test=table("test.csv", "id,label,x,y", ["1,other,1,2"]))
    data.setup()
    assert data.classes == ["0", "1", "other"]


@pytest.mark.parametrize("classes", [["1", "other"], [1, 2], [1.0, 2.5]])
@pytest.mark.parametrize("read_before", [False, True])
def test_a_fitted_model_decides_features_and_label_type(classes, read_before):
    data = FileDataModule(test=table("test.csv", "id,label,x,z,y", ["1,1,1,3,2"]))
    if read_before:
        data.setup()
    attach(data, feature_names=["Y", "x"], classes=classes)
    data.setup("test")
    assert frames(data, "test") == [[2, 1]]
    assert [repr(label) for label in data.classes] == [repr(classes[0])]


def test_only_a_folder_to_predict():
    Path("new").mkdir()
    table("new/take10.csv", "x,y", ["1,2"])
    table("new/take2.csv", "y,x", ["4,3"])
    data = FileDataModule(predict="new", label_column="class", group_column="who")
    attach(data, feature_names=["x", "y"])
    data.setup("predict")
    assert frames(data, "predict") == [[3, 4], [1, 2]]
    assert data.splits["predict"].ids == ["take2.csv", "take10.csv"]


def test_errors(train):
    lacking = table("new.csv", "id,x", ["1,2"])
    np.savez("a.npz", x=[[[1, 2]]], y=[1])
    for options, message in [
        ({"train": train, "predict": lacking}, "new.csv has no column for the feature 'y'"),
        ({"test": lacking}, "new.csv has no labels"),
        ({"train": "a.npz", "group_column": "who"}, "no group column 'who'"),
        ({}, "no data"),
    ]:
        with pytest.raises(InputError, match=message):
            FileDataModule(**options).setup()
