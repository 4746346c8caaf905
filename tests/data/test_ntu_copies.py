"""NTU as other projects store it. The writers here follow those projects' layouts."""

import os
import pickle
import tracemalloc
from collections import OrderedDict
from functools import partial
from itertools import product
from pathlib import Path

import fake_datasets as fake
import numpy as np
import pytest

from lightning_rvsml.cli import main
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data import NTU, NTU120
from lightning_rvsml.data.datasets import ntu_copies
from lightning_rvsml.data.datasets.ntu_files import Copy
from lightning_rvsml.data.readers.plain_pickle import read_plain_pickle


def recordings():
    """(bodies, frames, 25, 3) by name. A second body may leave early, and one clip fills 300."""
    rng, found = np.random.default_rng(0), {}
    for camera, performer, action in product((1, 2), (1, 3), (2, 50, 55)):
        frames = 300 if len(found) == 4 else rng.integers(5, 40)
        steps = rng.normal(0, [[[[0.02]]], [[[0.004]]]], (2, frames, 25, 3)).cumsum(1)
        bodies = rng.normal(0, 0.3, (2, 1, 25, 3)) + steps + [0, 0, 3]
        if action == 55:
            bodies[1, frames - 2 :] = 0
        found[f"S001C00{camera}P00{performer}R001A{action:03}"] = bodies[: 1 + (action >= 50)]
    return found


RECORDINGS = recordings()
PARTS = {
    "train": [n for n in RECORDINGS if "P001" in n],
    "val": [n for n in RECORDINGS if "P003" in n],
}


def label(name):
    return int(name[-3:]) - 1


def dump(path, content, protocol=4):
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def annotation(name):
    bodies = RECORDINGS[name][::-1].astype(np.float16)
    return {"frame_dir": name, "label": label(name), "total_frames": 9, "keypoint": bodies}


def padded(bodies):
    full = np.zeros((2, 300, 25, 3), np.float32)
    full[: len(bodies), : bodies.shape[1]] = bodies
    return full


def write_skeletons(folder):
    for name, bodies in RECORDINGS.items():
        frames = [
            [(i, p) for i, p in enumerate(poses) if p.any()] for poses in bodies.swapaxes(0, 1)
        ]
        (folder / f"{name}.skeleton").write_text(fake.ntu_text(frames))


def write_pyskl(folder):
    split = {f"xsub_{part}": names for part, names in PARTS.items()}
    content = {"split": split, "annotations": [annotation(name) for name in RECORDINGS]}
    return dump(folder / "ntu60_3danno.pkl", content)


def write_lists(folder):
    for part, names in PARTS.items():
        dump(folder / f"ntu60_xsub_{part}.pkl", [annotation(name) for name in names], 2)


def write_ctr_gcn(folder, name="NTU60_CS.npz", save=np.savez):
    def sample(bodies):
        centred = (bodies - bodies[0, 0, 1]) * bodies.any((2, 3), keepdims=True)
        return padded(centred).swapaxes(0, 1).reshape(300, 150)

    arrays = {}
    for part, names in zip(("train", "test"), PARTS.values(), strict=True):
        arrays[f"x_{part}"] = np.stack([sample(RECORDINGS[name]) for name in names])
        arrays[f"y_{part}"] = np.eye(60)[[label(name) for name in names]]
    save(folder / name, **arrays)
    return folder / name


def repeated_and_turned(bodies):
    full = padded(bodies)
    for body, poses in zip(full, bodies, strict=False):
        body[:] = poses[np.arange(300) % poses.any((1, 2)).sum()]
    full = (full - full[0, :, 1:2]) * full.any((2, 3), keepdims=True)
    return full @ np.float32([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


def write_arrays(folder, fill=padded, ending="data"):
    (folder := folder / "xsub").mkdir()
    for part, names in PARTS.items():
        data = np.stack([fill(RECORDINGS[name]).transpose(3, 1, 2, 0) for name in names])
        np.save(folder / f"{part}_{ending}.npy", np.ascontiguousarray(data))
        labels = [f"{name}.skeleton" for name in names], [label(name) for name in names]
        dump(folder / f"{part}_label.pkl", labels)


FORMATS = {
    "skeleton": (write_skeletons, 1e-4),
    "pyskl": (write_pyskl, 5e-3),
    "lists": (write_lists, 5e-3),
    "ctr_gcn": (write_ctr_gcn, 1e-5),
    "compressed": (partial(write_ctr_gcn, save=np.savez_compressed), 1e-5),
    "st_gcn": (write_arrays, 1e-5),
    "2s_agcn": (partial(write_arrays, fill=repeated_and_turned, ending="data_joint"), 1e-5),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_recordings_back(tmp_path, name):
    write, tolerance = FORMATS[name]
    write(tmp_path)
    parts = NTU(root=tmp_path, origin="hip", rotate=False).load()
    for part, names in zip((parts["train"], parts["test"]), PARTS.values(), strict=True):
        assert part.member_labels() == [part.classes[label(one)] for one in names]
        assert part.ids == names or name in ("ctr_gcn", "compressed")
        for row, one in zip(part.rows, names, strict=True):
            bodies = padded(RECORDINGS[one])[:, : RECORDINGS[one].shape[1]]
            expected = (bodies - bodies[0, :, :1]) * bodies.any((2, 3), keepdims=True)
            found = part.source[row].numpy().reshape(-1, 2, 25, 3).swapaxes(0, 1)
            if name == "2s_agcn":
                found = np.stack([found[..., 0], found[..., 2], -found[..., 1]], -1)
            np.testing.assert_allclose(found, expected, atol=tolerance)


def test_names_give_any_protocol_and_a_missing_list_applies(tmp_path):
    write_arrays(tmp_path)
    first, *others = (name for name in RECORDINGS if "C001" in name)
    (tmp_path / "bad_missing_skeletons.txt").write_text(first)
    root = tmp_path / "xsub" / "val_data.npy"
    assert NTU(root=root, protocol="cross_view").load()["test"].ids == others


@pytest.mark.parametrize("body", [0, 1])
@pytest.mark.parametrize("fill", ["zeros", "repeats"])
def test_padding_is_found_where_the_last_frame_falls_into_a_gap(body, fill):
    bodies = np.random.default_rng(0).normal(size=(2, 70, 25, 3))
    bodies[body, 15:25] = 0
    full = padded(bodies[:, np.arange(300) % 70] if fill == "repeats" else bodies)
    np.testing.assert_array_equal(ntu_copies._without_repeats(full), padded(bodies))


def test_a_lone_body_that_is_stored_twice_counts_once(tmp_path):
    x = np.tile(np.random.default_rng(0).normal(size=(1, 9, 75)), 2)
    np.savez(tmp_path / "NTU60_CS.npz", x_train=x, x_test=x, y_train=[[1, 0]], y_test=[[1, 0]])
    frames = NTU(root=tmp_path).load()["train"].source[0]
    assert frames[:, :75].any() and not frames[:, 75:].any()


def test_half_of_a_copy_is_not_taken_for_the_whole(tmp_path):
    half = dump(tmp_path / "ntu60_xview_val.pkl", [annotation(name) for name in PARTS["val"]])
    with pytest.raises(InputError, match="only a part of ntu"):
        NTU(root=half, protocol="cross_view").load()
    write_lists(tmp_path)
    assert len(NTU(root=tmp_path, protocol="cross_view").load()["test"].ids) == 6


@pytest.mark.parametrize(
    ("path", "protocol"),
    [
        ("NTU120_CSub.npz", "cross_subject"),
        ("ntu60_cross_view.npz", "cross_view"),
        ("X-Set/data.npz", "cross_setup"),
        ("xsub/NTU60_CV.npz", "cross_view"),
        ("NTU60_CV_aligned.npz", "cross_view"),
        ("xview/ntu60-cs (1).NPZ", "cross_subject"),
        ("NTU60CValigned.npz", "cross_view"),
        ("NTUXViewJoints.npz", "cross_view"),
        ("NTU120_CSetup_v2.npz", "cross_setup"),
        ("NTU60_CV/data.npz", "cross_view"),
        ("cv/ntu60.npz", None),
        ("ntu60_csv_basic_subset.npz", None),
    ],
)
def test_the_protocol_in_a_name(path, protocol):
    assert Copy(".npz", Path(path), []).protocol() == protocol


def test_pixels_become_an_upright_flat_skeleton(tmp_path):
    pose = np.stack([100 + np.arange(17) % 2 * 40, 50 + 30 * np.arange(17)], 1)
    pixels = np.float16(pose + np.arange(3)[:, None, None])[None]
    annotations = [annotation(name) | {"keypoint": pixels} for name in RECORDINGS]
    root = dump(tmp_path / "ntu60_hrnet.pkl", {"annotations": annotations})
    frames = NTU(root=root, origin="camera", rotate=False).load()["train"].source[0]
    first, second = frames[0].view(2, 25, 3).numpy()
    assert not second.any() and len(frames) == 3
    hip, left_shoulder, right_ankle = first[[0, 4, 18]].tolist()
    assert (hip, left_shoulder, right_ankle) == ([120, -395, 0], [140, -200, 0], [100, -530, 0])


def test_an_archive_is_never_in_memory_as_a_whole(tmp_path):
    x = np.zeros((100, 300, 150), np.float32)
    x[:, :9, :75] = np.random.default_rng(0).normal(size=(100, 9, 75))
    y = np.eye(60)[np.arange(100) % 60]
    np.savez(tmp_path / "NTU60_CS.npz", x_train=x, x_test=x, y_train=y, y_test=y)
    tracemalloc.start()
    NTU(root=tmp_path).prepare_data()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_an_archive_is_only_used_for_the_protocol_in_its_name(tmp_path):
    view = write_ctr_gcn(tmp_path, "NTU60_CV.npz")
    with pytest.raises(InputError, match="split for cross_view, not for cross_subject"):
        NTU(root=view, protocol="cross_subject").load()
    write_ctr_gcn(tmp_path)
    assert len(NTU(root=tmp_path).load()["test"].ids) == 6
    with pytest.raises(InputError, match="no sample names"):
        NTU120(root=view, protocol="one_shot").load()
    with pytest.raises(InputError, match="only the actions 1 to 60"):
        NTU120(root=tmp_path).load()
    write_pyskl(tmp_path)
    with pytest.raises(InputError, match=r"Both .* look like ntu"):
        NTU(root=tmp_path).load()


def test_an_aligned_archive_is_scored_as_its_name_says_and_the_plain_one_wins(tmp_path, caplog):
    aligned = write_ctr_gcn(tmp_path, "NTU60_CV_aligned.npz")
    NTU(root=tmp_path).load()
    assert caplog.messages[-1] == f"Read 12 samples from {aligned}, split for cross_view."
    for options in ({"protocol": "cross_subject"}, {"unseen_classes": "synse_55_5"}):
        with pytest.raises(InputError, match="split for cross_view, not for cross_subject"):
            NTU(root=aligned, **options).load()
    for name in ("NTU60_CV.npz", "NTU60_CS_aligned.npz", "NTU60_CS.npz"):
        write_ctr_gcn(tmp_path, name)
    for protocol, name in ((None, "NTU60_CS.npz"), ("cross_view", "NTU60_CV.npz")):
        NTU(root=tmp_path, protocol=protocol).load()
        assert f"{tmp_path / name}," in caplog.messages[-1]


def test_a_named_copy_is_split_as_it_was_made_unless_a_protocol_is_given(tmp_path):
    write_arrays(tmp_path)
    root = (tmp_path / "xsub").rename(tmp_path / "xview")
    assert {*NTU(root=root).load()["test"].ids} == {name for name in RECORDINGS if "C001" in name}
    assert NTU(root=root, protocol="cross_subject").load()["test"].ids == PARTS["val"]


@pytest.mark.parametrize("name", ["data.npz", "NTU60_CS.npz"])
def test_the_sizes_of_an_archive_tell_its_protocol(tmp_path, name):
    labels = {"y_train": np.ones((37_646, 1), bool), "y_test": np.ones((18_932, 1), bool)}
    np.savez(tmp_path / name, x_train=[], x_test=[], **labels)
    with pytest.raises(InputError, match="split for cross_view, not for cross_subject"):
        NTU(root=tmp_path, protocol="cross_subject").load()


def test_the_command_says_that_an_archive_has_no_known_protocol(tmp_path, capsys):
    root = write_ctr_gcn(tmp_path, "data.npz")
    main(["fit", "--model=PlainDistance", "--data=NTU", f"--data.root={root}"])
    assert "data.npz, which may not be cross_subject" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": 7}, "the label 7"),
        ({"frame_dir": "v_Archery_g01"}, "not named like"),
        ({"frame_dir": PARTS["val"][0]}, "twice"),
        ({"keypoint": np.zeros((1, 4, 18, 3))}, r"shape \(1, 4, 18, 3\)"),
    ],
)
def test_a_wrong_annotation_is_named(tmp_path, change, message):
    first, *others = map(annotation, RECORDINGS)
    with pytest.raises(InputError, match=message):
        NTU(root=dump(tmp_path / "all.pkl", [first | change, *others])).load()


@pytest.mark.parametrize("name", ["pyskl", "ctr_gcn", "st_gcn"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    FORMATS[name][0](tmp_path)
    for path in sorted(tmp_path.rglob("*.*"))[:2]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(InputError, match=path.name):
            NTU(root=tmp_path).load()
        path.write_bytes(whole)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("content", [MakesAFolder(), np.array([1, None]), np.zeros(1, "i4,O")])
def test_a_pickle_cannot_run_code(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="could run code"):
        NTU(root=dump(tmp_path / "ntu.pkl", {"annotations": [content]})).load()
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", range(2, 6))
def test_plain_pickles_read_as_python_reads_them(tmp_path, protocol):
    table = np.arange(24.0).reshape(2, 3, 4)
    arrays = [table.astype(">f4"), table.T, table[:0], table.swapaxes(0, 1), np.array(["ab", "c"])]
    plain = [np.int64(3), np.str_("é"), OrderedDict(a=(1, {2})), b"\xff", None]
    found = read_plain_pickle(dump(tmp_path / "some.pkl", [arrays, plain], protocol))
    assert found[1] == plain
    for one, expected in zip(found[0], arrays, strict=True):
        np.testing.assert_array_equal(np.asarray(one), expected)
