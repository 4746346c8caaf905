"""The DataModules of the public datasets, on generated files and on the real ones."""

import shutil
from pathlib import Path

import fake_datasets as fake
import numpy as np
import pytest
import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.datasets.chalearn import ChaLearn
from lightning_rvsml.data.datasets.has import _SOURCE as HAS_SOURCE
from lightning_rvsml.data.datasets.has import HAS
from lightning_rvsml.data.datasets.has_format import content_digest
from lightning_rvsml.data.datasets.japanese_vowels import JapaneseVowels
from lightning_rvsml.data.datasets.msr import MSRAction3D, MSRDailyActivity3D
from lightning_rvsml.data.datasets.ntu import NTU
from lightning_rvsml.data.datasets.nw_ucla import NorthwesternUCLA
from lightning_rvsml.data.datasets.sad import SpokenArabicDigit

# module, training and test sequences, classes, features
EXPECTED = {
    "sad": (SpokenArabicDigit, 60, 20, 10, 13),
    "has": (HAS, 28, 8, 4, 22),
    "msr_action3d": (MSRAction3D, 60, 20, 20, 570),
    "msr_daily_activity3d": (MSRDailyActivity3D, 48, 16, 16, 390),
    "chalearn": (ChaLearn, 60, 20, 20, 60),
    "ntu": (NTU, 180, 60, 60, 150),
    "nw_ucla": (NorthwesternUCLA, 16, 8, 10, 60),
}
RAW = {"features": ["joints"], "origin": "camera"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    for name, write in fake.WRITERS.items():
        write(folder / name)
    return folder


def ready(data):
    data.prepare_data()
    data.setup()
    return data


def sizes(data):
    return len(data.splits["gallery"]), len(data.splits["test"])


def member(data, split, name):
    """The frames and the label of the sequence with this id."""
    batch = data.splits[split][data.splits[split].ids.index(name)]
    return batch.sequences.frames.numpy(), data.classes[batch.labels[0]]


@pytest.mark.parametrize("name", fake.WRITERS)
def test_generated_sets_load_are_learnable_and_stay_untouched(root, name):
    module, train, test, classes, features = EXPECTED[name]
    before = sorted(root.rglob("*"))
    data = ready(module(root=root))
    assert sizes(data) == (train, test) and len(data.classes) == classes
    gallery, queries = data.splits["gallery"], data.splits["test"]
    assert (gallery.source.features, gallery.source.frames.dtype) == (features, torch.float32)
    assert len({*gallery.ids, *queries.ids}) == train + test
    known, asked = (torch.stack([x[-1] for x in s.sequences()]) for s in (gallery, queries))
    assert torch.equal(gallery.labels[torch.cdist(asked, known).argmin(1)], queries.labels)
    assert len(data.splits["val"]) > 0
    if name.startswith(("msr", "ntu")):
        assert not set(data.splits["val"].groups) & set(data.splits["train"].groups)
    assert ready(module(root=str(root / name))).splits["test"].ids == queries.ids
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("name", fake.WRITERS)
def test_a_wrong_root_names_the_path_and_the_remedy(tmp_path, name):
    module = EXPECTED[name][0]
    with pytest.raises(FileNotFoundError, match=r"absent does not exist.*--data\.root"):
        ready(module(root=tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match=rf"does not hold {name}.*--data\.root"):
        ready(module(root=tmp_path))
    if name not in ("sad", "has"):
        with pytest.raises(InputError, match=r"Get it from.*--data\.root"):
            ready(module())


def test_two_candidate_folders_are_not_guessed_between(root, tmp_path):
    shutil.copytree(root / "sad", tmp_path / "one")
    assert sizes(ready(SpokenArabicDigit(root=tmp_path))) == (60, 20)
    shutil.copytree(root / "sad", tmp_path / "two")
    with pytest.raises(InputError, match=r"Both .*one and .*two"):
        ready(SpokenArabicDigit(root=tmp_path))


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (HAS, {"fold": 5}),
        (NTU, {"protocol": "cross_setup"}),
        (NTU, {"origin": "head"}),
        (ChaLearn, {"test_on": "training"}),
        (MSRAction3D, {"features": []}),
        (MSRAction3D, {"features": "joints"}),
        (MSRAction3D, {"features": ["angles"]}),
        (MSRAction3D, {"test_subjects": [11]}),
        (MSRAction3D, {"test_subjects": 2}),
    ],
)
def test_bad_options_are_named(module, options):
    with pytest.raises(InputError, match=next(iter(options))):
        module(**options)


def test_japanese_vowels_equal_aeons():
    datasets = pytest.importorskip("aeon.datasets")
    data = ready(JapaneseVowels())
    folder = Path(datasets.__file__).parent / "data" / "JapaneseVowels"
    for split, name in (("gallery", "TRAIN"), ("test", "TEST")):
        xs, labels = datasets.load_from_ts_file(str(folder / f"JapaneseVowels_{name}.ts"))
        assert [str(data.classes[i]) for i in data.splits[split].labels] == list(labels)
        for ours, theirs in zip(data.splits[split].sequences(), xs, strict=True):
            np.testing.assert_array_equal(ours, theirs.T.astype(np.float32))


def test_sad_values_and_labels(root):
    frames, label = member(ready(SpokenArabicDigit(root=root)), "test", "test/7")
    np.testing.assert_allclose(frames, fake.motion(3, 7, 13), atol=1e-6)
    assert label == 3


def test_sad_cut_at_a_line_end(tmp_path):
    block = " " * 12 + "\n" + "1 " * 13 + "\n"
    for train, test, message in [(59, 20, "Train.*59"), (6600, 2190, "Test.*2,190.*2,200")]:
        (tmp_path / "Train_Arabic_Digit.txt").write_text(block * train)
        (tmp_path / "Test_Arabic_Digit.txt").write_text(block * test)
        with pytest.raises(InputError, match=message):
            ready(SpokenArabicDigit(root=tmp_path))
    (tmp_path / "Test_Arabic_Digit.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"Test_Arabic_Digit\.txt is missing"):
        ready(SpokenArabicDigit(root=tmp_path))


def test_has_folds_partition_by_rank(root):
    folds = [ready(HAS(root=root, fold=fold)) for fold in range(5)]
    tested = [name for data in folds for name in data.splits["test"].ids]
    assert len(tested) == len(set(tested)) == 36
    assert folds[1].splits["test"].ids[:2] == ["tctodd1/God-2", "tctodd3/God-1"]
    assert folds[0].classes == ["God", "flash-light", "his_hers", "not-my-problem"]
    frames, label = member(folds[0], "test", "tctodd1/her-1")
    np.testing.assert_allclose(frames, fake.motion(2, 4, 22), atol=1e-6)
    assert label == "his_hers"


def test_has_names_a_missing_recording(tmp_path):
    (fake.write_has(tmp_path) / "tctodd2" / "flash-light-3.tsd").unlink()
    with pytest.raises(FileNotFoundError, match=r"tctodd2.flash-light-3\.tsd is missing"):
        ready(HAS(root=tmp_path))


def test_msr_test_subjects(root):
    data = ready(MSRAction3D(root=root, test_subjects=[1, 5], **RAW))
    assert set(data.splits["test"].groups) == {1, 5} and sizes(data) == (40, 40)
    frames, label = member(data, "test", "a03_s05_e03")
    np.testing.assert_allclose(frames, fake.poses(3, 5).reshape(-1, 60), atol=1e-6)
    assert label == "hammer"
    everybody = ready(MSRAction3D(root=root, test_subjects=[]))
    assert len(everybody.splits["gallery"]) == 80 and "test" not in everybody.splits
    for subjects, lacking in (([10], "test"), ([1, 2, 3, 5], "train")):
        with pytest.raises(InputError, match=f"nothing to {lacking} on"):
            ready(MSRAction3D(root=root, test_subjects=subjects))


def test_action3d_screen_release_without_corrupt_or_untracked_files(tmp_path):
    line = b"  1.2000000e+002  5.0000000e+001  6.0000000e+002  1.0000000e+000\r\n"
    for name in ("a01_s01_e01", "a01_s02_e01", "a02_s03_e02"):
        (tmp_path / f"{name}_skeleton.txt").write_bytes(line * 40)
    (tmp_path / "a01_s01_e02_skeleton.txt").write_text("0 0 0 0\n" * 40)
    data = ready(MSRAction3D(root=tmp_path, **RAW))
    assert data.splits["gallery"].ids == ["a01_s01_e01"]
    assert member(data, "test", "a01_s02_e01")[0].tolist() == [[120, 50, 600] * 20] * 2


def test_both_daily_activity_formats_give_the_first_tracked_skeleton(tmp_path):
    poses = fake.poses(1, 1)
    texts = {
        "skeleton": fake.daily_activity_text([[], *([pose, -pose] for pose in poses)]),
        "skeleton_proj": fake.daily_activity_table_text([*poses, np.full((20, 3), np.nan)]),
    }
    for ending, text in texts.items():
        (tmp_path / ending).mkdir()
        (tmp_path / ending / f"a02_s01_e01_{ending}.txt").write_text(text)
        data = ready(MSRDailyActivity3D(root=tmp_path / ending, test_subjects=[], **RAW))
        frames, label = member(data, "gallery", "a02_s01_e01")
        np.testing.assert_allclose(frames, poses.reshape(-1, 60), atol=1e-6)
        assert label == "eat"


@pytest.mark.parametrize("flat", [False, True])
def test_chalearn_cuts_gestures_from_either_layout(root, tmp_path, flat):
    for path in (root / "chalearn").rglob("*.mat"):
        shutil.copy(path, tmp_path)
    for test_on, sample in (("validation", 410), ("test", 800)):
        data = ready(ChaLearn(root=tmp_path if flat else root, test_on=test_on, **RAW))
        assert sizes(data) == (60, 20)
        for i in (0, 19):
            frames, label = member(data, "test", f"Sample{sample:05}/{i}")
            np.testing.assert_allclose(frames, fake.poses(i, sample).reshape(-1, 60), atol=1e-6)
            assert label == fake.GESTURES[i]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([], "no labels"), ([("ciao", 1, 2)], "'ciao'"), ([("ok", 50, 60)], "from 50 to 60")],
)
def test_chalearn_bad_labels(tmp_path, labels, message):
    fake.write_recording(tmp_path / "Sample00001_data.mat", fake.poses(0, 0), labels)
    with pytest.raises(InputError, match=message):
        ready(ChaLearn(root=tmp_path))


def test_chalearn_feature_files(tmp_path):
    from scipy.io import savemat

    data = ready(ChaLearn(root=fake.write_chalearn_features(tmp_path)))
    assert sizes(data) == (60, 20)
    for split, name, take in (("gallery", "train/7", 1), ("test", "test/2", 3)):
        frames, label = member(data, split, name)
        expected = fake.motion(2, take, 100) - np.linspace(0, 1, 100)
        np.testing.assert_allclose(frames, expected, atol=1e-6)
        assert label == "perfetto"
    with pytest.raises(InputError, match="features does not apply"):
        ready(ChaLearn(root=tmp_path, features=["velocity"]))
    with pytest.raises(InputError, match="smoothing does not apply"):
        ready(ChaLearn(root=tmp_path, smoothing=1))
    savemat(tmp_path / "testsetlabel.mat", {"testsetlabel": np.arange(20)})
    with pytest.raises(InputError, match="20 labels from 1 to 20"):
        ready(ChaLearn(root=tmp_path))
    (tmp_path / "traindatamean.mat").unlink()
    with pytest.raises(FileNotFoundError, match=r"traindatamean\.mat is missing"):
        ready(ChaLearn(root=tmp_path))


def test_real_sad(real_data, tmp_path):
    data = ready(SpokenArabicDigit(root=real_data))
    assert sizes(data) == (6600, 2200) and data.classes == list(range(10))
    assert [len(data.splits[s].source.frames) for s in ("gallery", "test")] == [263_256, 87_063]
    # The speakers are inferred from positions, so a voice must be recognisable across digits.
    gallery = data.splits["gallery"]
    means = torch.stack([x.mean(0) for x in gallery.sequences()]).numpy()
    voices = np.array([means[gallery.groups == s].reshape(10, 10, 13).mean(1) for s in range(66)])
    voices = (voices - voices.mean(0)) / voices.std(0)
    for digit in range(10):
        others = np.delete(voices, digit, 1).mean(1)
        nearest = np.linalg.norm(voices[:, digit, None] - others, axis=2).argmin(1)
        assert (nearest == np.arange(66)).mean() > 1 / 3  # chance is 1 / 66

    shutil.copy(real_data / "sad" / "Train_Arabic_Digit.txt", tmp_path)
    lines = (real_data / "sad" / "Test_Arabic_Digit.txt").read_text().splitlines(keepends=True)
    (tmp_path / "Test_Arabic_Digit.txt").write_text("".join(lines[:-1]))
    with pytest.raises(InputError, match="87,062 frames instead of 87,063"):
        ready(SpokenArabicDigit(root=tmp_path))


def test_real_has(real_data):
    data = ready(HAS(root=real_data, fold=2))
    assert sizes(data) == (22 * 95, 5 * 95) and len(data.classes) == 95
    assert content_digest(real_data / "has") == HAS_SOURCE.sha256


def test_real_msr(real_data):
    assert sizes(ready(MSRAction3D(root=real_data))) == (284, 273)
    assert sizes(ready(MSRDailyActivity3D(root=real_data))) == (160, 160)


def test_real_chalearn(real_data):
    assert sizes(ready(ChaLearn(root=real_data))) == (39, 20)
