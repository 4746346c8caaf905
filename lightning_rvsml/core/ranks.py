"""The processes that share a piece of work, and the few collectives that they need."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """This process's place among `count` of them. Alone, it makes no collective call."""

    count: int = 1
    own: int = 0

    def owns(self, indices: Tensor) -> Tensor:
        """Mark the `indices` that this rank counts. Each has one owner, even if a sampler pads."""
        return indices % self.count == self.own

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up a tensor over all ranks. The result may reuse the argument's memory."""
        if self.count == 1:
            return tensor
        shared = tensor.to(torch.device("cuda") if dist.get_backend() == "nccl" else tensor.device)
        dist.all_reduce(shared)
        return shared.to(tensor.device)

    def gather(self, items: list[Value]) -> list[Value]:
        """Join every rank's items, in the order of the ranks."""
        if self.count == 1:
            return items
        shares: list[Any] = [None] * self.count
        with torch.inference_mode(False):
            dist.all_gather_object(shares, items)
        return [item for share in shares for item in share]


ALONE = Ranks()
