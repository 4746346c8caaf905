"""The interface of the linear baselines."""

from abc import ABC, abstractmethod

from torch import Tensor

from lightning_rvsml.core.sequences import Sequences


class LinearMethod(ABC):
    """A way to learn a Mahalanobis distance between frames."""

    @abstractmethod
    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        """Learn a float64 W, (features, dimension), so that frames @ W are compared.

        `LinearBaseline` gives centred frames of total variance 1, and class indices from 0.
        """
