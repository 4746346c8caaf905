"""How the joints of a skeleton hang together, and what an encoder reads of each."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.timeline import Timeline

INPUTS = ("joints", "bones", "motion", "bone_motion")
_PARENTS = {
    "kinect_v1": (0, 0, 1, 2, 2, 4, 5, 6, 2, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18),
    "kinect_v2": (
        0, 0, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 7, 6, 11, 10,
    ),
    "msr_action3d": (2, 2, 3, 6, 6, 6, 6, 0, 1, 7, 8, 9, 10, 4, 5, 13, 14, 15, 16, 2),
    "coco": (5, 0, 0, 1, 2, 11, 12, 5, 6, 7, 8, 11, 11, 11, 12, 13, 14),
}  # fmt: skip


def parents_of(skeleton: Any) -> list[int]:
    """List each joint's parent, for a skeleton's name or list. A root is its own parent."""
    given = _PARENTS.get(skeleton.lower(), ()) if isinstance(skeleton, str) else skeleton
    listed = list(given) if hasattr(given, "__len__") else []
    parents = [joint if parent == -1 else parent for joint, parent in enumerate(listed)]
    if not are_joints(parents, len(parents)) or not roots_of(parents):
        raise InputError(
            f"skeleton must be one of {', '.join(_PARENTS)}, or list the parent of each joint, "
            f"from 0, with -1 for the root; not {skeleton!r}."
        )
    return [int(parent) for parent in parents]


def are_joints(values: Sequence[Any], count: int) -> bool:
    return all(isinstance(value, Integral) and 0 <= int(value) < count for value in values)


def roots_of(parents: Sequence[int]) -> list[int]:
    return [joint for joint, parent in enumerate(parents) if joint == parent]


def neighbourhoods(parents: Sequence[int]) -> Tensor:
    """Make (2, joints, joints) weights that pick each joint's parent, and its children's mean."""
    up = torch.eye(len(parents))[list(parents)].fill_diagonal_(0)
    return torch.stack([up, up.T / up.sum(0)[:, None].clamp_min(1)])


def presence(poses: Tensor) -> Tensor:
    """Map (frames, bodies, joints, axes) to (frames, bodies, 1, 1): 0 for all zeros, else 1."""
    return poses.abs().amax((2, 3), keepdim=True).sign()


def halved(poses: Tensor, timeline: Timeline) -> Tensor:
    """Average each pair of frames, or take the one of them in which a body is present."""
    pairs = timeline.pairs(poses.flatten(1)).unflatten(2, poses.shape[1:])
    return pairs.sum(0) / (presence(pairs[0]) + presence(pairs[1])).clamp_min(1)


def joint_vectors(
    poses: Tensor, timeline: Timeline, parents: list[int], inputs: Sequence[str]
) -> Tensor:
    """Compute each of `inputs` from (frames, bodies, joints, axes).

    Gives (frames, bodies, joints, inputs, axes). Positions count from the mean of the roots.
    """
    present = presence(poses)
    roots = _of_joints(poses, roots_of(parents)[:1])
    origin = roots.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1)
    later = timeline.around(poses.flatten(1), (1,)).view_as(poses)
    motion = (later - poses) * presence(later)
    vectors = {
        "joints": poses - origin,
        "bones": poses - _of_joints(poses, parents),
        "motion": motion,
        "bone_motion": motion - _of_joints(motion, parents),
    }
    return torch.stack([vectors[name] for name in inputs], 3)


def _of_joints(poses: Tensor, joints: list[int]) -> Tensor:
    return poses[:, :, sent(torch.tensor(joints), poses.device)]


def turned(vectors: Tensor, poses: Tensor, across: Sequence[Sequence[int]]) -> Tensor:
    """Turn each body's vectors about y, until the lines between `across` point along x."""
    left, right = map(list, zip(*across, strict=True))
    line = normalize((_of_joints(poses, right) - _of_joints(poses, left)).sum(2)[..., ::2], dim=2)
    cosine, sine = line[:, :, None, None].unbind(4)
    x, y, z = vectors.unbind(4)
    return torch.stack([cosine * x + sine * z, y, cosine * z - sine * x], 4)
