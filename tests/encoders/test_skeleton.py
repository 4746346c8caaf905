"""The skeleton encoder."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from training import fit

import lightning_rvsml as rv
from lightning_rvsml.data.datasets import skeletons
from lightning_rvsml.encoders import joints
from lightning_rvsml.encoders.fitted_augmentation import for_raw_frames
from lightning_rvsml.encoders.timeline import Timeline
from lightning_rvsml.estimators import RVSMLClassifier

STAR = [1, -1, 1, 1, 3]


def built(typical_length=30, **options):
    torch.manual_seed(0)
    encoder = rv.SkeletonEncoder(**{"skeleton": STAR, "width": 16} | options)
    encoder.typical_length = typical_length
    encoder.build(encoder.bodies * 5 * encoder.axes, 6)
    return encoder.double().eval()


def poses(frames, bodies=2, seed=0):
    """The second body comes late."""
    found = np.random.default_rng(seed).normal(size=(frames, bodies, 5, 3))
    found[: frames // 3, 1:] = 0
    return found


def encode(encoder, *xs):
    return encoder(rv.Sequences([x.reshape(len(x), -1).copy() for x in xs]))


def test_the_vectors_of_each_joint():
    x, parents = poses(6), [1, 1, 1, 1, 3]
    x[4, 0] = 0
    timeline = Timeline(np.array([6]), torch.device("cpu"))
    found = joints.joint_vectors(torch.tensor(x), timeline, parents, joints.INPUTS)
    for t, body in zip(*np.nonzero(x.any((2, 3))), strict=True):
        now, later = x[t, body], x[min(t + 1, 5), body]
        origin = np.mean([one[1] for one in x[t] if one.any()], 0)
        motion = later - now if later.any() else 0 * now
        expected = [now - origin, now - now[parents], motion, motion - motion[parents]]
        assert_allclose(found[t, body], np.stack(expected, 1), atol=1e-12)


def test_halving_does_not_blend_a_body_with_its_absence():
    x = poses(3)
    found = joints.halved(torch.tensor(x), Timeline(np.array([3]), torch.device("cpu")))
    assert_allclose(found, [[x[:2, 0].mean(0), x[1, 1]], x[2]])


@pytest.mark.parametrize("typical_length", [10, 30, 200])
def test_an_embedding_does_not_depend_on_its_batch(typical_length):
    encoder = built(typical_length, bodies=2, across=[[0, 2]])
    xs = [poses(length, seed=length) for length in (1, 2, 37, 90)] + [0 * poses(3)]
    together = encode(encoder, *xs)
    assert (
        together.lengths.tolist()
        == encoder.output_lengths(torch.tensor([1, 2, 37, 90, 3])).tolist()
    )
    for x, encoded in zip(xs, together, strict=True):
        torch.testing.assert_close(encode(encoder, x).frames, encoded)


def test_neither_the_order_of_bodies_nor_their_place_nor_an_absent_one_matters():
    two, one, x = built(bodies=2), built(), poses(20)
    moved = (x + np.array([3, -1, 2])) * x.any((2, 3), keepdims=True)
    torch.testing.assert_close(encode(two, moved[:, ::-1]).frames, encode(two, x).frames)
    assert not torch.allclose(encode(two, x).frames, encode(one, x[:, 0]).frames)
    x[:, 1] = 0
    torch.testing.assert_close(encode(two, x).frames, encode(one, x[:, 0]).frames)


@pytest.mark.parametrize("across", [None, [[0, 2], [3, 4]]])
def test_across_hides_a_turn_about_the_vertical(across):
    encoder, x = built(across=across), poses(20, 1)
    turned = x @ np.array([[0.6, 0, 0.8], [0, 1, 0], [-0.8, 0, 0.6]])
    assert torch.allclose(encode(encoder, turned).frames, encode(encoder, x).frames) == bool(across)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("kinect_v2", skeletons.KINECT_V2),
        ("kinect_v1", skeletons.KINECT_V1),
        ("msr_action3d", skeletons.ACTION3D),
    ],
)
def test_named_skeletons_have_the_limbs_of_their_datasets(name, layout):
    parents = joints.parents_of(name)
    for limb in ([2, 4, 5, 6, 7], [2, 8, 9, 10, 11], [0, 12, 13, 14, 15], [0, 0, 16, 17, 18, 19]):
        assert [parents[layout[j]] for j in limb[1:]] == [layout[j] for j in limb[:-1]]


def waves(seed):
    """Which of two joints swings, in millimetres and far from the origin."""
    rng, labels = np.random.default_rng(seed), [0, 4] * 12
    xs = [np.arange(10.0).reshape(5, 2) + rng.normal(0, 0.05, (12 + i, 5, 2)) for i in range(24)]
    for x, joint in zip(xs, labels, strict=True):
        x[:, joint, 1] += np.sin(np.arange(len(x)))
    return [(100 * x + rng.normal(0, 5000, 2)).reshape(len(x), -1) for x in xs], labels


def test_it_learns_from_raw_frames_and_is_saved():
    encoder = rv.SkeletonEncoder(skeleton=np.array(STAR), axes=2, width=16, depth=1)
    classifier = RVSMLClassifier(encoder, max_epochs=30, random_state=0).fit(*waves(0))
    classifier.save("model.ckpt")
    model, (xs, labels) = rv.load("model.ckpt"), waves(1)
    assert type(model) is rv.TemporalRVSML and model.predict(xs).tolist() == labels
    assert model.normalize == "none" and not model.embedder.normalizer.center.any()


def test_a_change_of_pace_does_not_blend_a_body_with_its_absence():
    x = np.ones((9, 6))
    x[5:, 3:] = 0
    moved = for_raw_frames(rv.Augmentation()).move(rv.Sequences([x] * 50))
    assert moved.frames.unique().tolist() == [0, 1] and len(moved.lengths.unique()) > 1


def test_jitter_in_standard_deviations_is_left_out():
    def weights(offset):
        encoder = rv.SkeletonEncoder(skeleton=STAR, axes=2, width=8)
        model = rv.TemporalRVSML(encoder=encoder, augmentation=rv.Augmentation(offset=offset))
        return fit(model, rv.SequenceDataModule(train=waves(0)), 1).encoder.merge.weight

    assert torch.equal(weights(0), weights(50))


@pytest.mark.parametrize("typical_length", [10, 30, 120])
def test_the_exported_file_encodes_alike(typical_length):
    onnxruntime = pytest.importorskip("onnxruntime")
    from lightning_rvsml.retrieval.onnx.graph import Graph, Value
    from lightning_rvsml.retrieval.onnx.tracing import traced

    encoder = built(typical_length, bodies=2, inputs=joints.INPUTS, across=[[0, 2], [3, 4]]).float()
    encode(encoder.train(), np.float32(poses(50)))  # gives the norms statistics
    graph = Graph()
    output = traced(encoder.eval(), Value(graph, "frames"), torch.ones(9, 30))
    file = graph.serialized({"frames": ["n", 30]}, {"encoded": (output, ["m", 6])}, {})
    session = onnxruntime.InferenceSession(file)
    for length in (1, 2, 7, 64):
        x = np.float32(poses(length))
        [found] = session.run(["encoded"], {"frames": x.reshape(length, -1)})
        assert_allclose(found, encode(encoder, x).frames.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skeleton": "openpose"}, "skeleton must be one of"),
        ({"skeleton": [1, 2, 0]}, "with -1 for the root"),
        ({"skeleton": [-1, 5]}, "list the parent of each joint"),
        ({"inputs": "bones"}, "inputs must list"),
        ({"inputs": ["velocity"]}, "Each of inputs"),
        ({"across": [4, 8]}, "pairs of joints"),
        ({"across": [[4, 8]], "axes": 2}, "three axes"),
        ({}, r"expects 60 features .* but the data has 150"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(rv.InputError, match=message):
        rv.SkeletonEncoder(**{"skeleton": "kinect_v1"} | options).build(150, 4)
