"""What the benchmarks share."""

import contextlib
import io
import json
import logging
import platform
import re
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning as L
import torch

from lightning_rvsml.cli import main
from lightning_rvsml.measures.kernels import variants
from lightning_rvsml.models.loading import load
from lightning_rvsml.models.sequence_model import SequenceModel


def best_of(repeats: int, work: Callable[[], Any]) -> tuple[float, Any]:
    """The shortest time in seconds, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def in_turns(repeats: int, *works: Callable[[], Any]) -> list[tuple[float, Any]]:
    """`best_of` for each, taking turns so that a change in the machine's load hits all alike."""
    rounds = [[best_of(1, work) for work in works] for _ in range(repeats)]
    return [min(timed, key=lambda one: one[0]) for timed in zip(*rounds, strict=True)]


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = named[1] if named else platform.processor()
    return (
        f"{name}, {variants.widest()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    )


def quiet_trainer(**options: Any) -> L.Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*(many workers|LeafSpec|args parameter)")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return L.Trainer(accelerator="cpu", enable_model_summary=False, **quiet | options)


def run_recipe(recipe: str, *options: str) -> tuple[dict[str, float], SequenceModel]:
    """The scores and the model of `rvsml run`, which leaves no files and draws no pictures."""
    quiet = ["--plain=false", "--figures=false", "--diagnose=false"]
    quiet += ["--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"]
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        main(["run", f"--config={recipe}", *quiet, f"--trainer.default_root_dir={root}", *options])
        [folder] = Path(root).iterdir()
        return json.loads((folder / "metrics.json").read_text()), load(folder)
