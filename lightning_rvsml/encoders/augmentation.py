"""Random changes to training sequences that should leave their class alone."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.devices import sent, sent_like
from lightning_rvsml.core.errors import InputError, check_number
from lightning_rvsml.core.sequences import Sequences, per_frame, positions


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How strongly each training sequence is changed; 0 turns a change off.

    Args:
        warp: The deviation of the log of the speed, overall and between the start and the end.
        crop: The largest share of a sequence that is cut off each end.
        offset: The deviation of a shift of each feature, in standard deviations.
        scale: The deviation of the log of a gain on each feature.
        rotation: The deviation, in degrees, of a turn about the vertical axis, with a third of
            that about the others. Only for skeletons whose features are all x, y, z with y up.
        mirror: For such skeletons, the index of each joint's left-right opposite. Half of the
            sequences are then mirrored in x.
        sound: Scales the changes to a waveform's pace, gain and noise, before a `LogMel`.
        fit_to_data: Take `offset` and `scale` as upper limits, and change each feature only as
            much as its level and its spread vary within the classes of the training set.
            `warp` and `crop` shrink where a class's sequences are alike point by point.
    """

    warp: float = 0.1
    crop: float = 0.1
    offset: float = 0.2
    scale: float = 0.1
    rotation: float = 0.0
    mirror: list[int] | None = None
    fit_to_data: bool = True
    sound: float = 1.0

    def __post_init__(self) -> None:
        for name in ("warp", "crop", "offset", "scale", "rotation", "sound"):
            check_number(name, getattr(self, name), allow_zero=True)
        if self.crop >= 0.5:
            raise InputError(f"crop must be below 0.5, not {self.crop!r}.")

    def move(self, sequences: Sequences, *, zeros_are_absent: bool = False) -> Sequences:
        """Warp, crop, mirror and rotate sequences that are still in their original units."""
        if self.warp or self.crop:
            sequences = self._retimed(sequences, zeros_are_absent)
        if self.mirror is not None:
            sequences = self._mirrored(sequences, self.mirror)
        return self._rotated(sequences) if self.rotation else sequences

    def jitter(self, normalized: Sequences) -> Sequences:
        """Shift and scale each feature of normalised sequences at random."""
        return jittered(normalized, self.offset, self.scale)

    def _retimed(self, sequences: Sequences, zeros_are_absent: bool) -> Sequences:
        """Warp and crop. NumPy finds the rows several times quicker than torch on a small batch."""
        offsets, frames = sequences.offsets.numpy(), sequences.frames
        old = offsets[1:] - offsets[:-1]
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        uniform, normal = (
            draw(2, len(old), dtype=dtype, device="cpu") for draw in (torch.rand, torch.randn)
        )
        head, tail = float(self.crop) * uniform.numpy() ** 2
        speed, bend = float(self.warp) * normal.numpy()
        kept, real = 1 - head - tail, head.dtype
        lengths = np.maximum(np.rint(old.astype(real) * kept * np.exp(speed)), 1).astype(np.int64)
        steps = np.maximum(lengths - 1, 1).astype(real).repeat(lengths)
        time = positions(torch.from_numpy(lengths)).numpy().astype(real) / steps
        time += bend.clip(-0.9, 0.9).repeat(lengths) * time * (1 - time)
        last = (old - 1).repeat(lengths)
        source = (head.repeat(lengths) + kept.repeat(lengths) * time) * last.astype(real)
        before = np.minimum(source.astype(np.int64), last)
        rows = np.stack([before, np.minimum(before + 1, last)]) + offsets[:-1].repeat(lengths)
        earlier, later = (
            frames.index_select(0, sent(torch.from_numpy(r), frames.device)) for r in rows
        )
        weight = sent_like(torch.from_numpy((source - before.astype(real))[:, None]), frames)
        if zeros_are_absent:  # a body must not shrink into its absence
            weight = weight.where((earlier != 0) & (later != 0), weight.round())
        return Sequences.from_frames(earlier.lerp_(later, weight), lengths)

    def _mirrored(self, sequences: Sequences, partners: list[int]) -> Sequences:
        if sequences.features % (3 * len(partners)) or sorted(partners) != list(
            range(len(partners))
        ):
            raise InputError(
                "mirror must list the opposite of each joint, from 0, for "
                "features in x, y, z triples. "
                f"It lists {partners} for {sequences.features} features."
            )
        frames = sequences.frames
        opposites = sent(torch.tensor(partners), frames.device)
        joints = frames.unflatten(1, (-1, len(partners), 3))[:, :, opposites]
        joints[..., 0] *= -1
        flipped = per_frame(
            sent(torch.rand(len(sequences)) < 0.5, frames.device), sequences.lengths
        )
        return sequences.with_frames(joints.flatten(1).where(flipped[:, None], frames))

    def _rotated(self, sequences: Sequences) -> Sequences:
        if sequences.features % 3:
            raise InputError(
                f"rotation needs features in x, y, z triples, but there are {sequences.features}. "
                "Set it to 0."
            )
        axes = torch.randn(len(sequences), 3) * torch.tensor([1 / 3, 1, 1 / 3])
        points = sequences.frames.unflatten(1, (-1, 3))
        with torch.autocast(points.device.type, enabled=False):  # bf16 would blur the motion
            turns = sent_like(_rotation_matrices(axes * math.radians(self.rotation)), points)
            turned = points @ per_frame(turns, sequences.lengths)
        return sequences.with_frames(turned.flatten(1))


def jittered(normalized: Sequences, offset: Tensor | float, scale: Tensor | float) -> Sequences:
    frames, lengths = normalized.frames, normalized.lengths
    gain, shift = sent_like(torch.randn(2, len(normalized), normalized.features), frames)
    gain, shift = per_frame((scale * gain).exp(), lengths), per_frame(offset * shift, lengths)
    return normalized.with_frames(shift.addcmul_(frames, gain))


def _rotation_matrices(axes: Tensor) -> Tensor:
    """Turn (count, 3) axes, each as long as its angle, into (count, 3, 3) matrices."""
    return torch.linalg.matrix_exp(torch.linalg.cross(axes[:, None], torch.eye(3)[None]))
