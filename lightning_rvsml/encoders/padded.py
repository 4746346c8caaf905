"""An encoder made of any network that reads padded batches."""

import inspect

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.sequences import Sequences, concatenate, tracing
from lightning_rvsml.encoders.base import Encoder, evaluating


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
            unless its weights are still as torch draws them.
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
    """Tell whether all weights lie within the bounds that torch draws them from.

    Training soon moves some beyond. Layers that are initialised in another way say nothing.
    """
    shares = []
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            shares += [one.abs().max() * layer.hidden_size**0.5 for one in layer.parameters()]
        elif isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            weight = layer.weight
            if not nn.parameter.is_lazy(weight):
                shares.append(weight.abs().max() * weight[0].numel() ** 0.5)
    return all(share <= 1 + 1e-6 for share in shares)
