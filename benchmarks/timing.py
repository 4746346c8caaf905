"""What the benchmarks share."""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import lightning as L


def best_of(repeats: int, work: Callable[[], Any]) -> tuple[float, Any]:
    """The shortest time in seconds, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def quiet_trainer(**options: Any) -> L.Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*(many workers|LeafSpec|args parameter)")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return L.Trainer(accelerator="cpu", enable_model_summary=False, **quiet | options)
