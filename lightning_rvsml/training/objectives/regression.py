"""The closed-form step of linear RVSML (Eqs. 14 and 15), in float64."""

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.ranks import Ranks


class NormalEquations:
    """The sums over frames that determine W. Each rank adds its own share."""

    def __init__(self, features: int, dimension: int) -> None:
        needed = 8 * features * (4 * features + dimension)
        if needed > 16 * 2**30:
            raise InputError(
                f"A linear fit of {features:,} features to {dimension:,} outputs would need "
                f"{needed / 2**30:,.0f} GiB; the limit is 16. Use fewer features, or DeepRVSML."
            )
        self._gram = torch.zeros(features, features, dtype=torch.float64)
        self._correlation = torch.zeros(features, dimension, dtype=torch.float64)

    def add(self, frames: Tensor, weights: Tensor, correlation: Tensor) -> None:
        """Add frames x_i with their weights sum_j t_ij, and their sum of t_ij x_i v_j^T."""
        if not weights.all():  # a frame that only moves to another element keeps its weight
            frames, weights = frames[weights != 0], weights[weights != 0]
        self._gram += (frames * weights[:, None]).T @ frames
        self._correlation += correlation

    def solve(self, ridge: float, ranks: Ranks) -> Tensor:
        """Solve for W with the ridge beta * N. Directions without variance get no weight."""
        gram, correlation = ranks.sum(self._gram.clone()), ranks.sum(self._correlation.clone())
        gram.diagonal().add_(ridge)
        # With a unit diagonal, the features' units do not decide what counts as singular.
        scale = gram.diagonal().sqrt()
        scale = scale.where(scale > 0, 1.0)[:, None]
        inverse = torch.linalg.pinv(gram / scale / scale.T, rtol=1e-13, hermitian=True)
        return inverse @ (correlation / scale) / scale
