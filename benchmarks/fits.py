"""Fits and scores what `rvsml` options describe, reading each dataset once."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from timing import quiet_trainer

from lightning_rvsml.cli.commands import Command
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.sequence_model import SequenceModel

_QUIET = ["logger=false", "enable_checkpointing=false", "enable_progress_bar=false"]
_loaded: dict[str, Any] = {}


@dataclass(frozen=True)
class Fit:
    model: SequenceModel
    measure: Measure  # that it was fitted with
    data: Any
    cpu_seconds: float

    def score(self, stage: str, measure: Measure | None = None) -> dict[str, float]:
        """In percent. The seconds are those of the fit and of this scoring."""
        self.model.measure = measure or self.measure
        trainer, start = quiet_trainer(), time.process_time()
        loop = trainer.test if stage == "test" else trainer.validate
        [logged] = loop(self.model, self.data, verbose=False)
        scores = {name: round(100 * logged[f"{stage}/{name}"], 4) for name in ("map", "accuracy")}
        return scores | {"cpu_seconds": round(self.cpu_seconds + time.process_time() - start)}


def parse(options: tuple[str, ...], folder: str) -> Command:
    flags = [*_QUIET, "limit_val_batches=0", "accelerator=cpu", f"default_root_dir={folder}"]
    quiet_trainer()  # for its silencing of Lightning's banners
    return Command("fit", [*options, *(f"--trainer.{flag}" for flag in flags)])


def dataset(command: Command) -> Any:
    """The command's DataModule, or an equal one that has read its files already."""
    key = json.dumps(command.config.data.as_dict(), default=str)
    if key not in _loaded and len(_loaded) >= 4:
        _loaded.clear()
    return _loaded.setdefault(key, command.datamodule)


@lru_cache(maxsize=8)  # a baseline's fit serves both measures
def fit(options: tuple[str, ...]) -> Fit:
    with tempfile.TemporaryDirectory() as folder:
        command = parse(options, folder)
        data, start = dataset(command), time.process_time()
        command.trainer.fit(command.model, data)
        return Fit(command.model, command.model.measure, data, time.process_time() - start)


@lru_cache
def measure_of(recipe: str) -> Measure:
    with tempfile.TemporaryDirectory() as folder:
        return parse((f"--config={recipe}",), folder).model.measure
