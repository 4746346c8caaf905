"""Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, ICML 2007)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.baselines.sampling import ClassMembers
from lightning_rvsml.core.errors import check_count, check_number
from lightning_rvsml.core.sequences import Sequences, per_frame

_TOL = 1e-3
_TINY = 1e-12


@dataclass(frozen=True, kw_only=True)
class ITML(LinearMethod):
    """Stays near the Euclidean distance while frames of one class come close and others part.

    Close and far are the 5th and the 95th percentile of the sampled pairs' distances.

    Args:
        gamma: How much the pairs count against staying near the Euclidean distance.
        pairs: How many random pairs of frames to draw, half of them within a class.
        max_iter: The most passes over the pairs.
    """

    gamma: float = 1e-3
    pairs: int = 4000
    max_iter: int = 30

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma)
        check_count("pairs", self.pairs, minimum=2)
        check_count("max_iter", self.max_iter)

    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        frames, labels = sequences.frames, per_frame(labels, sequences.lengths)
        members, first = ClassMembers(labels), torch.randint(len(frames), [self.pairs])
        similar = torch.arange(self.pairs) % 2 == 0
        second = members.within(labels[first]).where(similar, members.outside(labels[first]))
        differences = (frames[first] - frames[second]).double()
        squares = differences.square().sum(1)
        distinct = squares > _TINY  # no metric moves a pair of equal frames
        if not distinct.any():
            return torch.eye(sequences.features, dtype=torch.float64)
        close, far = squares[distinct].quantile(squares.new_tensor([0.05, 0.95]))
        bounds = close.where(similar, far)
        constraints = (part[distinct].numpy() for part in (differences, similar, bounds))
        values, vectors = np.linalg.eigh(self._solve(*constraints))
        return torch.from_numpy(vectors * np.sqrt(values.clip(0)))

    def _solve(
        self, differences: np.ndarray, similar: np.ndarray, bounds: np.ndarray
    ) -> np.ndarray:
        """Solve for the matrix A by successive Bregman projections. `bounds` absorb the slack."""
        metric, duals = np.eye(differences.shape[1]), np.zeros(len(differences))
        signs, bounds = np.where(similar, 1.0, -1.0), bounds.copy()
        for _ in range(self.max_iter):
            before = duals.copy()
            for n, (difference, sign) in enumerate(zip(differences, signs, strict=True)):
                image = metric @ difference
                distance = max(difference @ image, _TINY)
                exact = sign * self.gamma / (self.gamma + 1) * (1 / distance - 1 / bounds[n])
                if step := min(duals[n], exact):
                    duals[n] -= step
                    bounds[n] *= self.gamma / (self.gamma + sign * step * bounds[n])
                    metric += np.outer(image * (sign * step / (1 - sign * step * distance)), image)
            if np.abs(duals - before).sum() <= _TOL * duals.sum():
                break
        return metric
