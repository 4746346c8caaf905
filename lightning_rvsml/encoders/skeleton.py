"""An encoder for skeletons, which shares its weights over joints and bodies. Not in the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.sequences import Sequences, tracing
from lightning_rvsml.encoders import joints
from lightning_rvsml.encoders.base import Encoder, FrameNorm
from lightning_rvsml.encoders.temporal import ContextBlock, halvings
from lightning_rvsml.encoders.timeline import timeline_of

_JOINT_SHARE = 4  # a joint has this many times fewer channels than a frame


class SkeletonEncoder(Encoder):
    """Graph convolutions over the joints of each body, and then convolutions over time.

    A frame holds the coordinates of each joint of each body, with zeros for a body that is
    absent. The encoder needs their geometry, so a model neither normalises them nor applies
    `Augmentation`'s `offset` and `scale`.

    Args:
        skeleton: "kinect_v1", "kinect_v2" (NTU), "msr_action3d" or "coco", or else the parent of
            each joint, from 0, with -1 for the root.
        bodies: The most bodies in a frame. Their order does not matter.
        axes: The coordinates of a joint, 3 or 2.
        inputs: What it reads of each joint: any of "joints", "bones", "motion" and "bone_motion".
        across: Pairs of a left and a right joint, such as the shoulders and the hips. Each body
            is then turned to face the same way in every frame. It takes x, y, z with y up.
        width: Channels of a frame. A joint has a quarter as many.
        depth: Graph convolutions, and as many over time.
    """

    raw_frames = True

    def __init__(
        self,
        *,
        skeleton: str | list[int],
        bodies: int = 1,
        axes: int = 3,
        inputs: Sequence[str] = ("joints", "bones", "motion"),
        across: list[list[int]] | None = None,
        width: int = 128,
        depth: int = 2,
    ) -> None:
        super().__init__()
        self.parents = joints.parents_of(skeleton)
        check_count("bodies", bodies)
        check_choice("axes", axes, (2, 3))
        check_count("width", width, minimum=_JOINT_SHARE)
        check_count("depth", depth, minimum=0)
        if isinstance(inputs, str) or not inputs:
            raise InputError(
                f"inputs must list some of {', '.join(joints.INPUTS)}, not {inputs!r}."
            )
        for name in inputs:
            check_choice("Each of inputs", name, joints.INPUTS)
        if across is not None and (axes != 3 or not _are_pairs(across, len(self.parents))):
            raise InputError(
                f"across must list pairs of joints from 0 to {len(self.parents) - 1}, as in "
                f"[[4, 8]], and takes three axes; not {across!r}."
            )
        self.skeleton, self.bodies, self.axes, self.inputs = skeleton, bodies, axes, list(inputs)
        self.across, self.width, self.depth = across, width, depth

    def build(self, features: int, dimension: int) -> None:
        count, channels = len(self.parents), self.width // _JOINT_SHARE
        if features != (expected := self.bodies * count * self.axes):
            raise InputError(
                f"SkeletonEncoder expects {expected} features (bodies={self.bodies}, {count} "
                f"joints, axes={self.axes}), but the data has {features}. Give it only the joints' "
                "positions (--data.features [joints]), and set skeleton, bodies and axes to match."
            )
        values = len(self.inputs) * self.axes
        self.standardize, self.stem = FrameNorm(count * values), nn.Linear(values, channels)
        self.identities = nn.Parameter(0.3 * torch.randn(count, channels))
        self.graph = nn.Sequential(*(GraphBlock(self.parents, channels) for _ in range(self.depth)))
        self.norm, self.merge = FrameNorm(channels), nn.Linear(count * channels, self.width)
        self.blocks = nn.ModuleList(
            ContextBlock(self.width, 2 ** (i % 4)) for i in range(self.depth)
        )
        self.head = nn.Sequential(
            FrameNorm(self.width), nn.ReLU(), nn.Linear(self.width, dimension)
        )

    def halvings(self) -> tuple[int, int]:
        """Count the halvings of time before the graph and after it, so quick motion reaches it."""
        count = halvings(self.typical_length)
        return (count - 1, 1) if count > 1 else (count, 0)

    def forward(self, sequences: Sequences) -> Sequences:
        timeline = timeline_of(sequences)
        poses = sequences.frames.unflatten(1, (self.bodies, -1, self.axes))
        before, after = self.halvings()
        for _ in range(before):
            poses, timeline = joints.halved(poses, timeline), timeline.halved()
        vectors = joints.joint_vectors(poses, timeline, self.parents, self.inputs)
        vectors = joints.turned(vectors, poses, self.across) if self.across else vectors
        frames = self._sum_bodies(vectors.flatten(0, 1).flatten(1), joints.presence(poses))
        if after:
            frames, timeline = timeline.pairs(frames).mean(0), timeline.halved()
        for block in self.blocks:
            frames = block(frames, timeline)
        return Sequences.from_frames(normalize(self.head(frames), dim=1), timeline.lengths)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // 2 ** sum(self.halvings()))

    def _sum_bodies(self, vectors: Tensor, presence: Tensor) -> Tensor:
        """Encode (frames x bodies, values), and add up the bodies that each frame has."""
        if tracing.active:  # the exporter cannot follow a selection that may be empty
            bodies = self._encode_bodies(vectors).unflatten(0, (-1, self.bodies))
            return (bodies * presence.flatten(2)).sum(1)
        present = presence.flatten().nonzero()[:, 0]
        bodies = self._encode_bodies(vectors.index_select(0, present))
        frames = bodies.new_zeros(len(presence), self.width)
        return frames.index_add(0, present // self.bodies, bodies)

    def _encode_bodies(self, vectors: Tensor) -> Tensor:
        values = self.standardize(vectors).unflatten(1, (len(self.parents), -1))
        values = self.graph(self.stem(values) + self.identities)
        return self.merge(_activated(self.norm, values).flatten(1))


class GraphBlock(nn.Module):
    """A residual layer over each joint and two learned mixes, at first its parent and children."""

    def __init__(self, parents: list[int], channels: int) -> None:
        super().__init__()
        self.links = nn.Parameter(joints.neighbourhoods(parents))
        self.norm, self.convolution = FrameNorm(channels), nn.Linear(3 * channels, channels)

    def forward(self, values: Tensor) -> Tensor:
        active = _activated(self.norm, values)
        mixes = [links.expand(active.shape[0], -1, -1).bmm(active) for links in self.links]
        return values + self.convolution(torch.cat([active, *mixes], 2))


def _activated(norm: FrameNorm, values: Tensor) -> Tensor:
    return relu(norm(values.flatten(0, 1))).view_as(values)


def _are_pairs(across: object, count: int) -> bool:
    return isinstance(across, list | tuple) and all(
        isinstance(pair, list | tuple)
        and len(pair) == len(set(pair)) == 2
        and joints.are_joints(pair, count)
        for pair in across
    )
