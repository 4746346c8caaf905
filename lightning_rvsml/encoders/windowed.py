"""The paper's encoder for zero-shot recognition (section 6.6)."""

import torch
from torch import Tensor, nn

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences, per_frame, positions
from lightning_rvsml.encoders.mlp import MLPEncoder


class WindowedEncoder(MLPEncoder):
    """One output for each window of frames: a convolution over time, then an `MLPEncoder`.

    The last frame is repeated to fill the last window, so a sequence of any length has one.

    Args:
        window: Frames in a window.
        step: Frames from the start of one window to the start of the next.
        kernels: Filters as long as a window, each of which is applied to every feature.
        width: Units in each hidden layer.
        depth: Hidden layers.
        batch_norm: Normalise the input of every linear layer.
        l2_normalize: Scale each output to length 1.
    """

    frame_wise = False

    def __init__(
        self,
        *,
        window: int = 8,
        step: int = 4,
        kernels: int = 3,
        width: int = 1024,
        depth: int = 3,
        batch_norm: bool = True,
        l2_normalize: bool = True,
    ) -> None:
        super().__init__(width=width, depth=depth, batch_norm=batch_norm, l2_normalize=l2_normalize)
        for name, value in (("window", window), ("step", step), ("kernels", kernels)):
            check_count(name, value)
        self.window, self.step, self.kernels = window, step, kernels

    def build(self, features: int, dimension: int) -> None:
        self.filters = nn.Linear(self.window, self.kernels)
        # So few random filters can all be blind to a held pose. Two start as plus and minus the
        # window's mean, which together get it through the ReLU.
        nn.init.zeros_(self.filters.bias)
        for weights, sign in zip(self.filters.weight.detach(), (1, -1), strict=False):
            weights.fill_(sign / self.window)
        super().build(features * self.kernels, dimension)

    def forward(self, sequences: Sequences) -> Sequences:
        counts = self.output_lengths(sequences.lengths)
        starts = per_frame(sequences.offsets[:-1], counts) + self.step * positions(counts)
        last = per_frame(sequences.offsets[1:] - 1, counts)
        rows = torch.minimum(starts[:, None] + torch.arange(self.window), last[:, None])
        windows = sequences.frames[sent(rows, sequences.frames.device)]
        responses = self.filters.weight.expand(rows.shape[0], -1, -1).bmm(windows)
        responses = (responses + self.filters.bias[:, None]).relu()
        return super().forward(Sequences.from_frames(responses.flatten(1), counts))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return 1 + ((lengths - self.window).clamp_min(0) + self.step - 1) // self.step
