"""An encoder made of any network that reads padded batches."""

import inspect
import logging

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.sequences import Sequences, concatenate, tracing
from lightning_rvsml.encoders.base import Encoder, evaluating

_SET_BY_HAND = (0.01, 0.1, 0.5, 1.0, 2.0)  # as for the biases of a ReLU or a forget gate


class PaddedEncoder(Encoder):
    """Your own network, pretrained or not, with a linear layer after it.

    Training batches are padded with zeros. Otherwise only sequences of one length share a batch,
    so an encoding never depends on padding.

    Args:
        network: Maps (sequences, frames, features) to (sequences, frames, width), with any number
            of output frames, or to (sequences, width). Of a tuple or dict, the first item counts.
            If its `forward` has a parameter `lengths`, that gets the real lengths, on the CPU.
        channels_first: The network takes and gives (sequences, features, frames), like `Conv1d`.
        l2_normalize: Scale each output frame to length 1.
        pretrained: Fine-tune it: at a fiftieth of the learning rate, on frames in their own units,
            and without the default augmentation. By default any network counts as pretrained,
            unless its biases and norms are still as new.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        channels_first: bool = False,
        l2_normalize: bool = True,
        pretrained: bool | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise InputError(f"network must be an nn.Module such as nn.GRU, not {network!r}.")
        self.network, self.channels_first, self.l2_normalize = network, channels_first, l2_normalize
        check_choice("pretrained", pretrained, (None, False, True))
        self.pretrained = self.raw_frames = (
            not _is_untrained(network) if pretrained is None else pretrained
        )
        if self.pretrained and pretrained is None:
            logging.getLogger(__name__).warning(
                "The network has been trained, so it is fine-tuned: slowly, on frames as they are. "
                "Set pretrained= to decide that."
            )
        self._takes_lengths = "lengths" in inspect.signature(network.forward).parameters

    def build(self, features: int, dimension: int) -> None:
        self._features, self._lengths = features, dict[int, int]()
        pair = [self._probe(self.typical_length, seeds)[1] for seeds in ((0, 1, 2), (3, 1, 4))]
        if not torch.allclose(pair[0], pair[1], 1e-3, 1e-4):
            raise InputError(
                "The network mixes the sequences of a batch. It must take (sequences, frames, "
                "features): give its recurrent and attention layers batch_first=True."
            )
        self.head = nn.Linear(pair[0].shape[1], dimension).to(pair[0].dtype)

    def forward(self, sequences: Sequences) -> Sequences:
        lengths = sequences.lengths
        if tracing.active:  # one sequence has no padding
            hidden = Sequences(self._run(sequences.padded(), lengths))
        elif self.training:
            hidden = self._unpadded(sequences)
        else:
            groups = [self._unpadded(sequences[lengths == length]) for length in lengths.unique()]
            hidden = concatenate(groups)[lengths.argsort(stable=True).argsort()]
        frames = self.head(hidden.frames)
        return hidden.with_frames(normalize(frames, dim=1) if self.l2_normalize else frames)

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.network.parameters()) if self.pretrained else []

    def output_lengths(self, lengths: Tensor) -> Tensor:
        for length in set(lengths.tolist()) - set(self._lengths):
            self._lengths[length] = self._probe(length).shape[1]
        return torch.tensor([self._lengths[length] for length in lengths.tolist()])

    def _unpadded(self, sequences: Sequences) -> Sequences:
        output = self._run(sequences.padded(), sequences.lengths)
        lengths = self.output_lengths(sequences.lengths)
        real = torch.arange(output.shape[1]) < lengths[:, None]
        return Sequences.from_frames(output[real.to(output.device)], lengths)

    def _run(self, padded: Tensor, lengths: Tensor) -> Tensor:
        extra = {"lengths": lengths} if self._takes_lengths else {}
        output = self.network(padded.mT if self.channels_first else padded, **extra)
        output = list(output.values()) if isinstance(output, dict) else output
        output = output[0] if isinstance(output, tuple | list) else output
        if output.ndim == 2:
            return output[:, None]
        return output.mT if self.channels_first else output

    def _probe(self, length: int, seeds: tuple[int, ...] = (0,)) -> Tensor:
        """Run the network in eval mode on one sequence of noise for each seed."""
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        noise = torch.stack([torch.randn(length, self._features, generator=g) for g in generators])
        noise = noise.to(next(self.network.parameters(), noise))
        try:
            with evaluating(self.network):
                return self._run(noise, torch.full([len(seeds)], length))
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"The network fails on sequences of {length} frames and {self._features} features: "
                f"{error}. If it reads (sequences, features, frames), set channels_first=True."
            ) from error


def _is_untrained(network: nn.Module) -> bool:
    """Tell whether a network shows no trace of training.

    People initialise weights in many ways, so biases and norms decide where there are any. A new
    bias is constant or within the bound that torch draws from, and a new norm is constant.
    """
    biases: list[bool] = []
    weights: list[bool] = []
    for layer in network.modules():
        own = dict(layer.named_parameters(recurse=False))
        if any(map(nn.parameter.is_lazy, own.values())):
            continue
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            bound = layer.hidden_size**-0.5
        elif isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            bound = layer.weight[0].numel() ** -0.5
        elif "Norm" in type(layer).__name__:
            bound = 0.0
        else:
            continue
        for values in own.values():
            beyond = values[values.abs() > bound * (1 + 1e-6)]
            moved = len(beyond) and not torch.isin(beyond, beyond.new_tensor(_SET_BY_HAND)).all()
            (biases if values.ndim == 1 else weights).append(bool(moved))
    return not any(biases or weights)
