"""The paper's frame encoder (section 5)."""

from itertools import pairwise

from torch import nn
from torch.nn.functional import normalize

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, FrameNorm


class MLPEncoder(Encoder):
    """Fully connected layers that encode each frame alone.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        batch_norm: Normalise the input of every linear layer.
        l2_normalize: Scale each output frame to length 1.
    """

    frame_wise = True

    def __init__(
        self,
        *,
        width: int = 1024,
        depth: int = 3,
        batch_norm: bool = True,
        l2_normalize: bool = True,
    ) -> None:
        super().__init__()
        check_count("width", width)
        check_count("depth", depth, minimum=0)
        self.width, self.depth = width, depth
        self.batch_norm, self.l2_normalize = batch_norm, l2_normalize

    def build(self, features: int, dimension: int) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([features, *[self.width] * self.depth, dimension]):
            norm = FrameNorm(inputs) if self.batch_norm else nn.Identity()
            layers += [norm, nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, sequences: Sequences) -> Sequences:
        frames = self.layers(sequences.frames)
        return sequences.with_frames(normalize(frames, dim=1) if self.l2_normalize else frames)
