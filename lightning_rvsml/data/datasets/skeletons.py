"""Frame features from joint positions, and the options that the skeleton datasets share."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError, check_choice, check_number
from lightning_rvsml.data.base import BaseDataModule

FEATURES = ("joints", "relative_positions", "pair_directions", "velocity", "acceleration", "bones")

# Where a dataset keeps each of Kinect v1's joints: hip centre, spine, shoulder centre, head, left
# arm (4), right arm (4), left leg (4), right leg (4).
KINECT_V1 = tuple(range(20))
KINECT_V2 = (0, 1, 20, *range(3, 20))
ACTION3D = (6, 3, 2, 19, 0, 7, 9, 11, 1, 8, 10, 12, 4, 13, 15, 17, 5, 14, 16, 18)

_HIP, _SHOULDER_CENTRE, _LEFT_SHOULDER, _RIGHT_SHOULDER = 0, 2, 4, 8
_ANCHORS = (3, 2, 13, 17, 5, 6, 9, 10, 4, 8)
_RELATIVE_PAIRS = np.array(
    [(i, j) for i in _ANCHORS for j in (*_ANCHORS, 0, 14, 16, 1) if i != j]
).T
_ALL_PAIRS = np.array(np.triu_indices(20, 1))
_PARENTS = (1, 0, 1, 2, 2, 4, 5, 6, 2, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18)
_TINY = 1e-12


@dataclass(frozen=True, kw_only=True)
class Featurizer:
    """Turns (frames, bodies, joints, 3) positions into float32 (tracked frames, features).

    A body is untracked in a frame where it is all zeros or has a value that is not finite. Frames
    without a tracked body are dropped; in the others, an untracked body's features are zero.
    """

    layout: tuple[int, ...]
    features: tuple[str, ...]
    origin: str = "camera"
    rotate: bool = False
    l2_normalize: bool = False
    smoothing: float = 0.0

    def __call__(self, poses: np.ndarray) -> np.ndarray:
        tracked = np.isfinite(poses).all((2, 3)) & poses.any((2, 3))
        kept = tracked.any(1)
        if not kept.any():
            return np.empty((0, 0), dtype=np.float32)
        present = tracked[kept, :, None, None]
        joints = np.where(present, poses[kept], 0).astype(np.float64)
        if self.smoothing:
            joints = _smoothed(joints, present, self.smoothing)
        joints = self._place(joints, tracked[kept])
        joints *= present
        blocks = [self._block(name, joints, present) for name in FEATURES if name in self.features]
        frames = np.concatenate([block.reshape(len(joints), -1) for block in blocks], axis=1)
        return (_unit(frames) if self.l2_normalize else frames).astype(np.float32)

    def _place(self, joints: np.ndarray, tracked: np.ndarray) -> np.ndarray:
        # Both bodies move together, so that where they stand to each other is kept.
        leader = joints[np.arange(len(joints)), tracked.argmax(1)][:, self.layout]
        first = leader[tracked[:, 0].argmax()]
        if self.origin == "hip":
            joints = joints - leader[:, None, None, _HIP]
        elif self.origin == "first_hip":
            joints = joints - first[_HIP]
        return joints @ _body_axes(first).T if self.rotate else joints

    def _block(self, name: str, joints: np.ndarray, present: np.ndarray) -> np.ndarray:
        if name == "joints":
            return joints
        if name in ("velocity", "acceleration"):
            for _ in range(1 if name == "velocity" else 2):
                present = present & np.concatenate([np.zeros_like(present[:1]), present[:-1]])
                joints = np.diff(joints, axis=0, prepend=joints[:1]) * present
            return joints
        if name == "bones":
            parents = np.arange(joints.shape[2])
            parents[list(self.layout)] = np.array(self.layout)[list(_PARENTS)]
            return _unit(joints - joints[:, :, parents])
        relative = name == "relative_positions"
        i, j = np.array(self.layout)[_RELATIVE_PAIRS if relative else _ALL_PAIRS]
        differences = joints[:, :, i] - joints[:, :, j]
        return differences if relative else _unit(differences)


@dataclass(kw_only=True, eq=False, repr=False)
class SkeletonDataModule(BaseDataModule):
    """A dataset of joint positions that users fetch themselves."""

    is_benchmark = True

    root: str | Path | None = None
    """The dataset's folder, or one that holds it."""
    features: list[str] = field(default_factory=lambda: ["joints"])
    """Any of joints, relative_positions, pair_directions, velocity, acceleration and bones."""
    origin: str = "hip"
    """Centring: hip (each frame on its hip), first_hip (on the first frame's) or camera (none)."""
    rotate: bool = False
    """Turn each sequence so that it starts with the spine along y and the shoulders along x."""
    l2_normalize: bool = False
    """Scale each frame to length 1."""
    smoothing: float = 0.0
    """Smooth the joints over time, by a Gaussian with this deviation in frames."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.features, list | tuple) or not self.features:
            raise InputError(
                f"features must be a list of one or more of {', '.join(FEATURES)}, "
                f"not {self.features!r}."
            )
        for name in self.features:
            check_choice("Each of features", name, FEATURES)
        check_choice("origin", self.origin, ("hip", "first_hip", "camera"))
        check_number("smoothing", self.smoothing, allow_zero=True)

    def _featurizer(self, layout: tuple[int, ...]) -> Featurizer:
        return Featurizer(
            layout=layout,
            features=tuple(name for name in FEATURES if name in self.features),
            origin=self.origin,
            rotate=self.rotate,
            l2_normalize=self.l2_normalize,
            smoothing=self.smoothing,
        )


def _smoothed(joints: np.ndarray, present: np.ndarray, deviation: float) -> np.ndarray:
    """Replace each frame with a weighted mean of its neighbours that track the same body."""
    count, sums, weights = len(joints), np.zeros_like(joints), np.zeros(present.shape)
    reach = min(count - 1, int(3 * deviation + 0.5))
    for lag in range(-reach, reach + 1):
        weight = np.exp(-0.5 * (lag / deviation) ** 2)
        here, there = (slice(max(0, shift), count + min(0, shift)) for shift in (-lag, lag))
        sums[here] += weight * joints[there]
        weights[here] += weight * present[there]
    return present * sums / np.maximum(weights, _TINY)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), _TINY)


def _body_axes(pose: np.ndarray) -> np.ndarray:
    """Return the body's axes x, y and z as rows; the camera's if the pose defines none."""
    up = _unit(pose[_SHOULDER_CENTRE] - pose[_HIP])
    normal = np.cross(pose[_RIGHT_SHOULDER] - pose[_LEFT_SHOULDER], up)
    if np.linalg.norm(normal) < _TINY:
        return np.eye(3)
    normal = _unit(normal)
    return np.stack([np.cross(up, normal), up, normal])
