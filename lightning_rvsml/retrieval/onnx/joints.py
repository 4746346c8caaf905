"""What `encoders/joints.py` does, for one sequence of (frames, bodies, joints, axes) in a graph."""

from lightning_rvsml.encoders.joints import roots_of
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.retrieval.onnx.graph import Value, joined
from lightning_rvsml.retrieval.onnx.timeline import halved, rows_around


def presence(poses: Value) -> Value:
    return poses.apply("Abs").reduce("Max", 2, 3).apply("Sign")


def halved_poses(poses: Value) -> Value:
    return halved(poses, "Sum") / halved(presence(poses), "Sum").apply("Max", 1.0)


def joint_vectors(encoder: SkeletonEncoder, poses: Value) -> Value:
    parents = encoder.parents
    roots = poses.take(roots_of(parents)[:1], 2)
    origin = roots.reduce("Sum", 1) / presence(poses).reduce("Sum", 1).apply("Max", 1.0)
    later = poses.take(rows_around(poses, (1,)).reshape(-1))
    motion = (later - poses) * presence(later)
    found = {
        "joints": poses - origin,
        "bones": poses - poses.take(parents, 2),
        "motion": motion,
        "bone_motion": motion - motion.take(parents, 2),
    }
    vectors = joined([found[name].unsqueeze(3) for name in encoder.inputs], 3)
    if not encoder.across:
        return vectors
    left, right = map(list, zip(*encoder.across, strict=True))
    line = (poses.take(right, 2) - poses.take(left, 2)).reduce("Sum", 2).take([0, 2], 3)
    line = (line / line.reduce("L2", 3).apply("Max", 1e-12)).unsqueeze(3)
    cosine, sine = (line.take([axis], 4) for axis in range(2))
    x, y, z = (vectors.take([axis], 4) for axis in range(3))
    return joined([cosine * x + sine * z, y, cosine * z - sine * x], 4)
