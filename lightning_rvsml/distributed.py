"""The few collectives that several processes need. With one process they do nothing."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


_alone = False


def follow(trainer: Any) -> None:
    """Work alone for a Trainer of one device, even in a process that belongs to a larger group."""
    global _alone
    _alone = trainer.world_size == 1


def world_size() -> int:
    grouped = dist.is_available() and dist.is_initialized()
    return dist.get_world_size() if grouped and not _alone else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def is_mine(indices: Tensor) -> Tensor:
    """Which samples this rank counts. Each belongs to one, however a sampler pads the ranks."""
    return indices % world_size() == rank()


def summed(tensor: Tensor) -> Tensor:
    """The sum over all ranks; may reuse the argument's memory."""
    if world_size() == 1:
        return tensor
    shared = tensor.to(torch.device("cuda") if dist.get_backend() == "nccl" else tensor.device)
    dist.all_reduce(shared)
    return shared.to(tensor.device)


def gathered(value: Value) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    with torch.inference_mode(False):
        dist.all_gather_object(values, value)
    return values
