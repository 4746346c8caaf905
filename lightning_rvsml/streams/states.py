"""From the frames of a stream to the probability of each state of its chain."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.streams.encoder import StreamEncoder

_SHARPNESS = 2.0  # of the softmax over squared distances
_MOST_ODDS = 5.0  # as a logarithm; a linear function is far too sure of what it has never seen
_NEVER = -1e4  # a log-probability


def state_logits(encoded: Tensor) -> Tensor:
    """Compute (steps, states) logits from the squared distance to each state's element.

    A stage's element is a unit vector. The background is the last state, and has the origin.
    """
    wide = encoded.to(torch.promote_types(encoded.dtype, torch.float32))
    return _SHARPNESS * pad(2 * wide - 1, (0, 1))


class States(nn.Module):
    """Gives (steps, states) log-probabilities: each stage of each class, and the background last.

    Args:
        embedder: Has a `StreamEncoder`, whose `step` and `ahead` these are too.
        stages: The stages of a class.
        classes: The classes to find.
        sources: The class of each trained and then of each enrolled virtual sequence, or None for
            one that is forgotten and now counts as background.
        discriminant: From `Moments.discriminant`, if anything is enrolled.
    """

    weights: Tensor | None
    biases: Tensor | None
    columns: Tensor | None

    def __init__(
        self,
        embedder: Embedder,
        stages: int,
        classes: Sequence[Label],
        sources: Sequence[Label | None],
        discriminant: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        super().__init__()
        encoder = embedder.encoder
        assert isinstance(encoder, StreamEncoder)
        self.embedder, self.step, self.ahead = embedder, encoder.step, encoder.ahead
        self.behind = encoder.behind if discriminant is None else encoder.described_behind
        self._enrolled = len(sources) * stages - encoder.dimension
        for name, values in zip(("weights", "biases"), discriminant or (None, None), strict=True):
            self.register_buffer(name, values)
        plain = list(sources) == list(classes)
        self.register_buffer("columns", None if plain else _columns(stages, classes, sources))

    def forward(self, sequences: Sequences) -> Sequences:
        if self.weights is None or self.biases is None:
            encoded = self.embedder(sequences)
            logs = state_logits(encoded.frames).log_softmax(1)
        else:
            encoder = self.embedder.encoder
            assert isinstance(encoder, StreamEncoder)
            normalized = self.embedder.normalize(sequences).to(next(encoder.parameters()))
            encoded, features = encoder.describe(normalized)
            trained = state_logits(encoded.frames).log_softmax(1)
            logits = features.to(trained) @ self.weights.to(trained) + self.biases.to(trained)
            # The discriminant gives the odds of a new state; the network shares out the rest.
            odds = logits[:, -self._enrolled :] - logits[:, : -self._enrolled].logsumexp(1, True)
            odds = odds.clamp_max(_MOST_ODDS)
            logs = torch.cat([trained[:, :-1], odds, trained[:, -1:]], 1).log_softmax(1)
        if self.columns is not None:
            logs = pad(logs, (0, 1), value=_NEVER)[:, self.columns.to(logs.device)].logsumexp(2)
        return encoded.with_frames(logs)


def _columns(stages: int, classes: Sequence[Label], sources: Sequence[Label | None]) -> Tensor:
    """List the columns that add up to each state. The one after the last fills up the rows."""
    owners = [(label, stage) for label in sources for stage in range(stages)] + [(None, 0)]
    members: dict[object, list[int]] = {(one, i): [] for one in classes for i in range(stages)}
    background: list[int] = []
    for column, owner in enumerate(owners):
        members.get(owner, background).append(column)
    rows = [*members.values(), background]
    return torch.tensor([row + [len(owners)] * (max(map(len, rows)) - len(row)) for row in rows])
