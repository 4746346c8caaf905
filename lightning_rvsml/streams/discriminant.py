"""A linear discriminant that tells enrolled classes from all that the network was trained on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.streams.encoder import StreamEncoder
from lightning_rvsml.streams.windows import WINDOWS_PER_BATCH, Windows

_SHRINKAGE = 0.3  # of each feature's variance, which is added to that within the states
_SHARPNESS = 0.5  # of the logits
_FLOOR = 1e-3  # of the mean variance, for features that are nearly constant


@dataclass(frozen=True)
class Moments:
    """The moments of `StreamEncoder.describe` on random windows."""

    sums: Tensor  # (states, features + 1), with the number of steps last
    covariance: Tensor  # (features, features), within the states

    @classmethod
    def of(cls, windows: Windows, embedder: Embedder, batches: int) -> "Moments":
        """Measure them on so many batches of windows, which are spread evenly."""
        encoder, count = embedder.encoder, batches * WINDOWS_PER_BATCH
        assert isinstance(encoder, StreamEncoder)
        sums = squares = torch.zeros((), dtype=torch.float64)
        places = (torch.arange(count) + torch.rand(count).double()) / count
        with embedder.evaluating():
            for some in places[torch.randperm(count)].split(WINDOWS_PER_BATCH):
                normalized, states = windows.draw(embedder, some)
                features = encoder.describe(normalized.to(next(encoder.parameters())))[1]
                features, states = features[states >= 0].cpu().float(), states[states >= 0].cpu()
                counted = torch.nn.functional.pad(features, (0, 1), value=1).double()
                blank = counted.new_zeros(windows.states, counted.shape[1])
                sums = sums + blank.index_add(0, states, counted)
                squares = squares + counted[:, :-1].T @ counted[:, :-1]
        between = means_of(sums).T @ sums[:, :-1]
        return cls(sums.float(), ((squares - between) / sums[:, -1].sum()).float())

    def discriminant(self, new: Tensor, around: Tensor) -> tuple[Tensor, Tensor]:
        """Solve for the states of these moments, then for `around`, and last for `new`.

        Args:
            new: The `sums` of the enrolled states.
            around: Those of the background beside enrolled events. Without these rivals, whatever
                follows such an event would be taken for another.

        Returns:
            The (features, states) weights and the (states,) biases of their logits.
        """
        own = self.sums[self.sums[:, -1] > 0].double()
        means, shares = means_of(own), own[:, -1] / own[:, -1].sum()
        center = shares @ means
        variance = self.covariance.diagonal() + shares @ (means - center).square()
        shrunk = self.covariance + (_SHRINKAGE * variance + _FLOOR * variance.mean()).diag()
        offsets = (
            torch.cat([means, means_of(torch.cat([around[around[:, -1] > 0], new]).double())])
            - center
        )
        weights = _SHARPNESS * torch.linalg.solve(shrunk, offsets.T)
        return weights.float(), -((offsets / 2 + center) * weights.T).sum(1).float()


def means_of(sums: Tensor) -> Tensor:
    """Divide (states, features + 1) sums by their last column."""
    return sums[:, :-1] / sums[:, -1:].clamp_min(1)
