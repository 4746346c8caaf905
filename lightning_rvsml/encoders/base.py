"""The interface of every encoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from lightning_rvsml.core.construction import RemembersArguments
from lightning_rvsml.core.sequences import Sequences


class Encoder(nn.Module, RemembersArguments, ABC):
    """Maps `Sequences` to `Sequences`. Its sizes come from the data, so `build` makes its layers.

    Keep each constructor argument in an attribute of the same name: checkpoints store those.
    """

    frame_wise = False
    """Whether a frame's output depends on that frame alone."""

    raw_frames = False
    """Whether it needs the frames in their own units, which a model then leaves alone."""

    gives_scores = False
    """Whether it encodes a sequence as one frame, with a score for each class."""

    frames_at_once: int | None = None
    """How many frames of queries it should get at once, if more than is usual."""

    keeps_precision = False
    """Whether it takes frames as they come, and holds its weights in the training data's type."""

    typical_length = 1
    """The median length of the training sequences, set before `build`."""

    @abstractmethod
    def build(self, features: int, dimension: int) -> None:
        """Create the layers, for frames of `features` values in and `dimension` values out."""

    @abstractmethod
    def forward(self, sequences: Sequences) -> Sequences: ...

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """List the parameters that were trained before, which a model only fine-tunes."""
        return []

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """The lengths after encoding; override this if they change."""
        return lengths


class FrameNorm(nn.BatchNorm1d):
    """Batch normalisation that also takes a batch of one frame, as the last of an epoch may be."""

    def forward(self, frames: Tensor) -> Tensor:
        if len(frames) > 1:
            return super().forward(frames)
        return batch_norm(frames, self.running_mean, self.running_var, self.weight, self.bias)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients; afterwards each submodule is in the mode it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def is_frozen(module: nn.Module) -> bool:
    return {parameter.requires_grad for _, parameter in module.named_parameters()} == {False}


def wake(module: nn.Module) -> None:
    """From eval mode to training, except in parts that are frozen, such as a backbone."""
    if not module.training:
        module.train()
        for part in filter(is_frozen, module.modules()):
            part.eval()
