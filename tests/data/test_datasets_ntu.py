"""NTU's bodies, splits and memory-mapped cache."""

import os
from collections import Counter
from pathlib import Path

import fake_datasets as fake
import numpy as np
import pytest
import torch

from lightning_rvsml.core.cache import cache_folder
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.datasets import frame_cache, ntu
from lightning_rvsml.data.datasets.ntu import NTU
from lightning_rvsml.data.datasets.ntu_format import read_names, read_skeleton

NAMES = [f"S001C00{c}P00{p}R001A00{a}" for c in (1, 2) for p in (1, 3) for a in (1, 2, 3)]


def write(folder, name, take=0):
    frames = [[(fake.BODY_ID, pose)] for pose in fake.poses(int(name[-3:]), take, 25)]
    (folder / f"{name}.skeleton").write_text(fake.ntu_text(frames))


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "ntu" / "nturgb+d_skeletons"
    folder.mkdir(parents=True)
    for name in NAMES:
        write(folder, name)
    return folder


def entries():
    return sorted(path for path in cache_folder().iterdir() if path.is_dir())


def ids(parts):
    return sorted(parts["train"].ids + parts["test"].ids)


def test_bodies_follow_their_ids_and_ghosts_are_dropped(tmp_path):
    rng = np.random.default_rng(0)
    actor, partner = 2 + rng.normal(0, [[[[0.3]]], [[[0.1]]]], (2, 6, 25, 3))
    brief, still = rng.normal(0, 9, (6, 25, 3)), np.ones((6, 25, 3))
    assert float(fake.BODY_ID) == float(fake.BODY_ID + 1)
    frames = [[]]
    for t in range(6):
        tracks = [still, partner, actor, brief][: 4 if t < 2 else 3]
        frames.append([(fake.BODY_ID + i, tracks[i][t]) for i in rng.permutation(len(tracks))])
    path = tmp_path / "sample.skeleton"
    path.write_text(fake.ntu_text(frames), newline="\r\n")
    bodies = read_skeleton(path)
    assert not bodies[0].any()
    np.testing.assert_allclose(bodies[1:], np.stack([actor, partner], 1), atol=1e-4)


def test_protocols_share_one_cache(folder):
    subject, view = (
        NTU(root=folder.parents[1], protocol=protocol).load()
        for protocol in ("cross_subject", "cross_view")
    )
    assert subject["test"].ids == [name for name in NAMES if "P003" in name]
    assert view["test"].ids == [name for name in NAMES if "C001" in name]
    assert view["test"].groups.tolist() == [1, 1, 1, 3, 3, 3]
    assert view["test"].member_labels()[:3] == ["drink water", "eat meal/snack", "brushing teeth"]
    assert len(entries()) == 1


def test_skipped_samples_are_reported_also_from_the_cache(folder):
    (folder / f"{NAMES[0]}.skeleton").write_text("0\n")
    NTU(root=folder).prepare_data()
    with pytest.warns(UserWarning, match=f"lack of a skeleton: 1, from {NAMES[0]}"):
        NTU(root=folder).load()


@pytest.mark.filterwarnings("ignore:Sequences skipped")
def test_empty_listed_and_later_samples_are_left_out(folder, tmp_path):
    (folder / f"{NAMES[0]}.skeleton").write_text(fake.ntu_text([[], []]))
    (folder / f"{NAMES[1]}.skeleton").write_text("0\n")
    write(folder, "S018C001P001R001A061")
    assert ids(NTU(root=folder).load()) == NAMES[2:]
    own = folder.parent / "NTU_RGBD_samples_with_missing_skeletons.txt"
    own.write_text(f"Please ignore these files.\n\n{NAMES[2]}\n")
    assert ids(NTU(root=folder).load()) == NAMES[3:]
    (tmp_path / "mine.txt").write_text(f"{NAMES[-1]}.skeleton")
    assert ids(NTU(root=folder, missing_list=tmp_path / "mine.txt").load()) == NAMES[2:-1]
    with pytest.raises(FileNotFoundError, match="missing_list"):
        NTU(root=folder, missing_list=tmp_path / "absent.txt").load()


def test_files_are_parsed_once_and_again_after_a_change(folder, monkeypatch):
    parsed = []
    monkeypatch.setattr(ntu, "read_skeleton", lambda p: parsed.append(p) or read_skeleton(p))
    NTU(root=folder).prepare_data()
    assert len(parsed) == 12
    before = NTU(root=folder).load()["train"].source[0].clone()
    assert len(parsed) == 12

    write(folder, NAMES[0], take=1)
    assert not torch.equal(NTU(root=folder).load()["train"].source[0], before)
    assert len(parsed) == 24 and len(entries()) == 1
    assert NTU(root=folder, features=["joints", "velocity"]).load()["train"].source.features == 300
    assert len(entries()) == 2


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's memory map")
def test_splits_point_into_the_mapped_file_and_never_change_it(folder):
    data = NTU(root=folder)
    data.setup()
    file = entries()[0] / "frames"
    (mapping,) = [x for x in Path("/proc/self/maps").read_text().splitlines() if str(file) in x]
    assert {split.source.frames.data_ptr() for split in data.splits.values()} == {
        int(mapping.split("-")[0], 16)
    }
    stored = file.read_bytes()
    data.splits["train"].source.frames += 1
    assert file.read_bytes() == stored


def test_a_damaged_cache_is_named(folder):
    NTU(root=folder).prepare_data()
    os.truncate(entries()[0] / "frames", 600)
    with pytest.raises(InputError, match=r"cache .* is damaged"):
        NTU(root=folder).load()


def test_parallel_parsing_gives_the_same_frames_and_plain_errors(folder, tmp_path, monkeypatch):
    serial = NTU(root=folder).load()["train"].source.frames
    monkeypatch.setenv("RVSML_CACHE", str(tmp_path / "parallel"))
    monkeypatch.setattr(frame_cache, "_PARALLEL_FROM_BYTES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    random_state = torch.get_rng_state()
    assert torch.equal(NTU(root=folder).load()["train"].source.frames, serial)
    assert torch.equal(torch.get_rng_state(), random_state)

    complete = entries()
    (folder / f"{NAMES[-1]}.skeleton").write_text("3\n0\n")
    with pytest.raises(InputError, match=f"{NAMES[-1]}.skeleton is truncated") as error:
        NTU(root=folder).prepare_data()
    assert "Traceback" not in str(error.value) and entries() == complete


def test_real_split_counts(real_data):
    folder = real_data / "ntu"
    available = read_names(folder / "skes_available_name.txt")
    missing = read_names(folder / "NTU_RGBD_samples_with_missing_skeletons.txt")
    assert len(missing) == 302
    for names, protocol, train, test in [
        (available | missing, "cross_subject", 40_320, 16_560),
        (available | missing, "cross_view", 37_920, 18_960),
        (available, "cross_subject", 40_091, 16_487),
        (available, "cross_view", 37_646, 18_932),
    ]:
        assert Counter(ntu.is_training(n, protocol) for n in names) == {True: train, False: test}
    assert list(ntu.CLASSES) == (folder / "class_names_official.txt").read_text().splitlines()
