"""torch's random state in checkpoints, so that a resumed run draws what an unbroken one would."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_rvsml.core.ranks import Ranks


def save_random_state(device: torch.device, ranks: Ranks) -> list[list[Tensor]]:
    """Gather every rank's random state. Every rank must call this."""
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return ranks.gather([[torch.get_rng_state(), *on_gpu]])


def restore_random_state(
    states: Sequence[list[Tensor]], device: torch.device, ranks: Ranks
) -> None:
    """Restore what `save_random_state` gave, unless the number of ranks has changed."""
    if len(states) != ranks.count:
        return
    on_cpu, *on_gpu = states[ranks.own]
    torch.set_rng_state(on_cpu.cpu())
    if on_gpu and device.type == "cuda":
        torch.cuda.set_rng_state(on_gpu[0].cpu(), device)
