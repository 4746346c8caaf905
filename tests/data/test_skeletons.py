"""Skeleton features against their definitions, written as plain loops."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from lightning_rvsml.data.datasets.msr_format import read_action3d, read_daily_activity_table
from lightning_rvsml.data.datasets.skeletons import (
    ACTION3D,
    FEATURES,
    KINECT_V1,
    KINECT_V2,
    Featurizer,
)


def features(poses, *names, layout=KINECT_V1, **options):
    return Featurizer(layout=layout, features=names, **options)(poses)


def close(actual, expected):
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), atol=1e-5)


@pytest.fixture
def poses():
    return np.random.default_rng(0).normal(size=(6, 1, 20, 3))


def test_relative_positions(poses):
    first = [4, 3, 14, 18, 6, 7, 10, 11, 5, 9]
    pairs = [(i - 1, j - 1) for i in first for j in [*first, 1, 15, 17, 2] if j != i]
    actual = features(poses, "relative_positions")
    assert actual.shape == (6, 390)
    close(actual, [[p[i] - p[j] for i, j in pairs] for p in poses[:, 0]])


def test_pair_directions(poses):
    actual = features(poses, "pair_directions")
    assert actual.shape == (6, 570)
    pairs = [a - b for pose in poses[:, 0] for a, b in combinations(pose, 2)]
    close(actual, [pair / np.linalg.norm(pair) for pair in pairs])
    assert not features(np.ones((1, 1, 20, 3)), "pair_directions").any()


def test_joints_come_first_then_differences_of_the_centred_joints(poses):
    p = (poses - poses[:, :, :1]).reshape(6, 60)
    velocity = [0 * p[0]] + [p[t] - p[t - 1] for t in range(1, 6)]
    acceleration = [0 * p[0]] * 2 + [p[t] - 2 * p[t - 1] + p[t - 2] for t in range(2, 6)]
    actual = features(poses, "acceleration", "velocity", "joints", origin="hip")
    close(actual, np.hstack([p, velocity, acceleration]))
    assert features(poses[:1], *FEATURES).shape == (1, 60 + 390 + 570 + 60 + 60 + 60)


def test_bones_point_away_from_the_hip_in_any_layout(poses):
    chains = [[0, 1, 2, 3], [2, 4, 5, 6, 7], [2, 8, 9, 10, 11], [0, 12, 13, 14, 15]]
    parents = {b: a for chain in [*chains, [0, 16, 17, 18, 19]] for a, b in pairwise(chain)}
    bones = poses - poses[:, :, [parents.get(joint, 1) for joint in range(20)]]
    bones /= np.linalg.norm(bones, axis=3, keepdims=True)
    close(features(poses, "bones"), bones)
    order = np.argsort(ACTION3D)
    close(features(poses[:, :, order], "bones", layout=ACTION3D), bones[:, :, order])


def test_smoothing_is_gaussian_and_passes_over_untracked_bodies():
    poses = np.random.default_rng(0).normal(size=(30, 2, 20, 3))
    expected = gaussian_filter1d(poses, 1.5, axis=0, truncate=3)
    close(features(poses, "joints", smoothing=1.5)[5:-5], expected[5:-5])
    poses[:, 1], poses[10:14, 1] = 2, 0
    close(features(poses, "joints", smoothing=1.5)[:, 60:], poses[:, 1])


def test_l2_normalize(poses):
    flat = poses.reshape(6, 60)
    close(
        features(poses, "joints", l2_normalize=True), flat / np.linalg.norm(flat, axis=1)[:, None]
    )
    assert not features(poses, "velocity", l2_normalize=True)[0].any()


@pytest.mark.parametrize(("layout", "joints", "hip"), [(ACTION3D, 20, 6), (KINECT_V2, 25, 0)])
def test_joint_orders_agree(poses, layout, joints, hip):
    native = np.ones((6, 1, joints, 3))
    native[:, :, layout] = poses
    names = ("relative_positions", "pair_directions")
    close(features(native, *names, layout=layout), features(poses, *names))
    close(features(native, "joints", layout=layout, origin="hip"), native - native[:, :, [hip]])


def test_untracked_frames_are_dropped(poses):
    gaps = np.insert(poses, [0, 3, 3], 0, axis=0)
    gaps[4, 0, 7] = [1, np.nan, 1]
    close(features(gaps, *FEATURES, origin="hip"), features(poses, *FEATURES, origin="hip"))
    assert len(features(0 * poses, "joints")) == 0


def test_an_absent_body_is_zero_and_both_share_an_origin(poses):
    pair = np.concatenate([poses, poses + 1], axis=1)
    pair[:2, 1] = 0
    actual = features(pair, "joints", "velocity", origin="first_hip").reshape(6, 2, 2, 20, 3)
    joints, velocity = actual[:, 0], actual[:, 1]
    close(joints[:, 0], poses - poses[0, 0, 0])
    close(joints[2:, 1], joints[2:, 0] + 1)
    assert not joints[:2, 1].any() and not velocity[:3, 1].any()
    close(velocity[3:, 1], velocity[3:, 0])


def test_centring_and_rotation_remove_the_camera(poses):
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    turn *= np.linalg.det(turn)
    options = {"origin": "first_hip", "rotate": True}
    placed = features(poses, "joints", **options)
    close(features(poses @ turn + 3, "joints", **options), placed)
    first = placed[0].reshape(20, 3)
    close(first[2], [0, np.linalg.norm(poses[0, 0, 2] - poses[0, 0, 0]), 0])
    assert first[8, 0] > first[4, 0] and first[8, 2] == pytest.approx(first[4, 2], abs=1e-5)
    close(np.linalg.det(first[1:4]), np.linalg.det(poses[0, 0, 1:4] - poses[0, 0, 0]))


def test_real_action3d_order_matches_a_standing_kinect_skeleton(real_data):
    def mean_pose(read, pattern, layout):
        pose = np.mean([read(path)[0, layout, :2] for path in real_data.glob(pattern)], axis=0)
        return (pose - pose.mean(0)) / pose.std(0)

    ours = mean_pose(read_action3d, "msr_action3d/a01_*", ACTION3D)
    kinect = mean_pose(read_daily_activity_table, "msr_daily_activity3d/a08_*e02*", KINECT_V1)
    limbs = slice(4, None)
    assert (np.sign(ours[limbs, 0]) == np.sign(kinect[limbs, 0])).all()
    assert np.abs(ours[:, 1] - kinect[:, 1]).max() < 0.5
