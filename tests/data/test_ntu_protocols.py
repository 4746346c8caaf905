"""The protocols of NTU-120 and of zero-shot work, and Northwestern-UCLA."""

import json
import pickle
from itertools import product
from pathlib import Path

import fake_datasets as fake
import lightning as L
import numpy as np
import pytest

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data import NTU, NTU120, MSRAction3D, NorthwesternUCLA
from lightning_rvsml.data.datasets.ntu_protocols import is_training

TAKES = ["S001C003P008", "S018C003P008", "S002C001P041", "S019C002P103"]


def write(path, actions=range(1, 121), takes=TAKES):
    annotations = [
        {
            "frame_dir": f"{take}R001A{action:03}",
            "label": action - 1,
            "keypoint": fake.poses(action, number, 25)[None],
        }
        for action, (number, take) in product(actions, enumerate(takes))
    ]
    path.write_bytes(pickle.dumps(annotations))
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ntu") / "ntu120.pkl")


def splits(data):
    data.setup()
    return data.splits


def takes(split):
    return {name[:12] for name in split.ids}


def test_the_training_performers_are_the_published_ones():
    published = (
        "1 2 4 5 8 9 13 14 15 16 17 18 19 25 27 28 31 34 35 38 45 46 47 49 50 52 53 54 55 56 57 58 "
        "59 70 74 78 80 81 82 83 84 85 86 89 91 92 93 94 95 97 98 100 103"
    )
    found = [p for p in range(1, 107) if is_training(f"S001C001P{p:03}R001A001", "cross_subject")]
    assert found == [int(number) for number in published.split()]


def test_subjects_and_setups(root):
    assert takes(splits(NTU120(root=root))["test"]) == {"S002C001P041"}
    by_setup = splits(NTU120(root=root, protocol="cross_setup"))
    assert takes(by_setup["gallery"]) == {"S018C003P008", "S002C001P041"}
    assert len(by_setup["test"].present_classes()) == 120
    assert len(splits(NTU(root=root))["test"].present_classes()) == 60
    with pytest.raises(InputError, match="protocol"):
        NTU(root=root, protocol="cross_setup")


def test_the_two_folders_of_ntu_120_are_read_together(tmp_path):
    for folder, action in (("first", 1), ("second", 61)):
        (tmp_path / folder).mkdir()
        for take in TAKES:
            text = fake.ntu_text([[(1, pose)] for pose in fake.poses(action, 0, 25)])
            (tmp_path / folder / f"{take}R001A{action:03}.skeleton").write_text(text)
    assert NTU120(root=tmp_path).load()["test"].member_labels() == [
        "drink water",
        "put on headphone",
    ]
    with pytest.raises(InputError, match="only the actions 61 to 120"):
        NTU120(root=tmp_path / "second").load()


@pytest.mark.parametrize(
    ("kind", "name", "count", "last"),
    [
        (NTU, "synse_55_5", 5, "A057"),
        (NTU, "synse_48_12", 12, "A060"),
        (NTU, "smie_3", 5, "A059"),
        (NTU120, "synse_110_10", 10, "A107"),
        (NTU120, "SynSE_96_24", 24, "A120"),
        (NTU120, "smie_3", 10, "A119"),
    ],
)
def test_named_splits_are_scored_on_the_test_performers(root, kind, name, count, last):
    found = splits(kind(root=root, unseen_classes=name))
    unseen = found.pop("unseen")
    assert takes(unseen) == {"S002C001P041"} and len(unseen) == count
    assert unseen.ids[-1].endswith(last)
    for split in found.values():
        assert not {*split.present_classes()} & {*unseen.present_classes()}


def test_the_splits_of_the_paper_are_scored_on_everybody(root):
    assert takes(splits(NTU(root=root, unseen_classes="nearest"))["unseen"]) == set(TAKES)
    assert len(splits(NTU(root=root, unseen_classes="nearest", unseen_from="test"))["unseen"]) == 5


def test_listed_unseen_classes_are_scored_on_the_test_performers(root):
    assert takes(splits(NTU(root=root, unseen_classes=[3, 7]))["unseen"]) == {"S002C001P041"}


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        (MSRAction3D, "a01_s01_e01_skeleton3D.txt", "0 0 0 0\n" * 20),
        (NorthwesternUCLA, "a01_s01_e01_v01.json", json.dumps({"skeletons": [[[0] * 3] * 20]})),
    ],
    ids=["msr", "nw_ucla"],
)
def test_a_file_without_a_tracked_frame_is_reported(tmp_path, kind, name, text):
    root = (fake.write_msr_action3d if kind is MSRAction3D else fake.write_nw_ucla)(tmp_path)
    (root / name).write_text(text)
    with pytest.warns(UserWarning, match=f"Skipped .*{name}"):
        kind(root=root).load()


def test_unseen_classes_from_a_test_set_that_is_missing(tmp_path):
    root = fake.write_msr_action3d(tmp_path)
    with pytest.raises(InputError, match="Set unseen_from to all"):
        MSRAction3D(root=root, test_subjects=[], unseen_classes=[0], unseen_from="test").setup()


@pytest.mark.parametrize("make", [rv.LinearRVSML, rv.RocketRVSML])
def test_one_shot_scores_what_enrolling_the_examples_gives(tmp_path, make):
    root = write(tmp_path / "few.pkl", [1, 2, 3, 7, 55, 61, 62, 115])
    data, model = NTU120(root=root, protocol="one_shot", val_fraction=0), make()
    trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(model, data)
    [scores] = trainer.test(model, data, verbose=False)
    examples, test = data.splits["enroll"], data.splits["test"]
    assert examples.ids == [
        *(f"S001C003P008R001A{action:03}" for action in (1, 7, 55)),
        *(f"S018C003P008R001A{action:03}" for action in (61, 115)),
    ]
    assert len(model.classes) == 3 and len(test) == 15 and not {*test.ids} & {*examples.ids}
    with pytest.raises(InputError, match="does not know yet"):
        trainer.predict(model, data)
    names = np.array(data.classes)
    model.forget(labels=model.classes).enroll(examples.sequences(), names[examples.labels])
    accuracy = (model.predict(test.sequences()) == names[test.labels]).mean()
    assert scores["test/accuracy"] == pytest.approx(accuracy) and accuracy > 0.5


@pytest.mark.parametrize("protocol", ["cross_setup", "one_shot"])
@pytest.mark.slow
def test_the_recipe_takes_ntu_120(tmp_path, protocol):
    root = write(tmp_path / "few.pkl", [1, 2, 3, 61, 62])
    options = ["--data=NTU120", f"--data.protocol={protocol}", f"--data.root={root}"]
    main(
        [
            "run",
            "--config=ntu/skeleton",
            *options,
            "--model.encoder.width=8",
            "--trainer.max_epochs=1",
        ]
    )
    [folder] = Path("runs").iterdir()
    assert "batch_size: 64" in (folder / "config.yaml").read_text()
    assert json.loads((folder / "metrics.json").read_text())["test/accuracy"] > 0
    assert len(rv.load(folder).classes) == (3 if protocol == "one_shot" else 5)


def test_a_fold_of_one_shot_searches_its_own_classes(root):
    (data := NTU120(root=root, protocol="one_shot")).use_fold(0, 2)
    assert "enroll" not in splits(data)


def test_one_shot_needs_each_example(tmp_path):
    root = write(tmp_path / "few.pkl", [1, 2, 61], TAKES[1:])
    with pytest.raises(InputError, match="lacks S001C003P008R001A001"):
        NTU120(root=root, protocol="one_shot").load()


@pytest.mark.parametrize(("kind", "count"), [(NTU, 60), (NTU120, 120)])
def test_every_class_has_sentences(root, kind, count):
    data = kind(root=root, descriptions="sentences")
    data.setup()
    texts = data.class_descriptions().values()
    assert len(set(texts)) == count and all(text.endswith(".") for text in texts)


def test_northwestern_ucla_is_split_by_view(tmp_path):
    root = fake.write_nw_ucla(tmp_path)
    parts = NorthwesternUCLA(root=root, origin="camera").load()
    assert {name[-3:] for name in parts["train"].ids} == {"v01", "v02"}
    assert (
        parts["test"].ids[-1] == "a12_s02_e00_v03" and parts["test"].member_labels()[-1] == "carry"
    )
    np.testing.assert_allclose(parts["test"].source[-1].ravel(), fake.poses(12, 5).ravel(), 1e-6)
    (root / "a01_s01_e00_v03.json").write_bytes((root / "a01_s01_e00_v02.json").read_bytes())
    assert NorthwesternUCLA(root=root, skip_copies=True).load()["test"].ids == parts["test"].ids[1:]
    with pytest.raises(InputError, match="View 2 is in train_views and in test_views"):
        NorthwesternUCLA(root=root, test_views=[2])
    for text in ('{"skeletons": [[1, 2]]}', '{"skel', "[]"):
        (root / "a01_s01_e00_v03.json").write_text(text)
        with pytest.raises(InputError, match=r"a01_s01_e00_v03\.json"):
            NorthwesternUCLA(root=root).load()


def test_real_northwestern_ucla(real_data):
    data = NorthwesternUCLA(root=real_data, skip_copies=True, descriptions="sentences")
    found = splits(data)
    assert (len(found["gallery"]), len(found["test"])) == (1020, 464 - 95)
    assert all(text.endswith(".") for text in data.class_descriptions().values())
