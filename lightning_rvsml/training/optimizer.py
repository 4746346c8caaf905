"""The optimizer that networks use unless they are given another."""

import math
from typing import Any

import torch

from lightning_rvsml.core.errors import check_number
from lightning_rvsml.training.objectives.base import Progress

FINE_TUNING = 0.02  # of the learning rate, for pretrained weights
_WARM_UP = 0.1  # of all steps


class AdamW(torch.optim.AdamW):
    """AdamW with a learning rate that warms up for a tenth of the steps, then decays to 0.

    It uses no scheduler, because the number of steps is not known until training runs. A rate that
    anything else has set is left alone.
    """

    _scheduled: float | None = None

    def __init__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(params, *args, **kwargs)
        # On the CPU torch would loop in Python. As an argument, `fused` forbids gradient clipping.
        for group in self.param_groups:
            if all(
                p.is_cpu and p.is_floating_point() and p.is_contiguous() for p in group["params"]
            ):
                group["fused"] = True

    @staticmethod
    def group(params: Any, lr: float, factor: float, weight_decay: float) -> dict[str, Any]:
        """Make a parameter group whose rate stays at `factor` times the scheduled one."""
        return {"params": params, "lr": lr * factor, "factor": factor, "weight_decay": weight_decay}

    def follow_schedule(self, highest: float, progress: Progress) -> None:
        """Set the current step's learning rate, on a schedule that peaks at `highest`."""
        if not progress.has_end:
            return
        following = self._scheduled, self.defaults["lr"], highest
        step, steps = progress.step, progress.steps
        rising = min(1.0, (step + 1) / (_WARM_UP * steps + 1))
        self._scheduled = highest * rising * (1 + math.cos(math.pi * step / steps)) / 2
        for group in self.param_groups:
            factor = group.get("factor", 1)
            if any(rate is not None and group["lr"] == rate * factor for rate in following):
                group["lr"] = self._scheduled * factor

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        following = self.param_groups[0]["lr"] in (self._scheduled, self.defaults["lr"])
        super().load_state_dict(state_dict)
        if following:
            self._scheduled = self.param_groups[0]["lr"]


def checked_rates(lr: float, weight_decay: float) -> tuple[float, float]:
    """Check a learning rate and a weight decay, and give them back."""
    check_number("lr", lr)
    check_number("weight_decay", weight_decay, allow_zero=True)
    return lr, weight_decay
