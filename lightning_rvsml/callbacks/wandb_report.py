"""Tables, pictures and the model, for a Trainer that logs to Weights & Biases."""

import re
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.models.loading import save_chosen_model
from lightning_rvsml.models.model import Model
from lightning_rvsml.plots.canvas import evenly
from lightning_rvsml.retrieval.evaluation import Evaluation
from lightning_rvsml.training.figures import log_figure


class WandbReport(Callback):
    """Adds to the curves of a `WandbLogger`, online or offline.

    After a fit with validation, a validation or a test, it logs a table of the classes, a table of
    nearest neighbours, and the pictures that `rvsml run` saves, under `val/` or `test/`.

    Args:
        log_model: After a fit, log the model as an artifact. It holds the training sequences,
            with their ids and groups.
        examples: The most rows in the table of neighbours. Mistakes come first, and get half.
        log_ids: Name sequences by their ids, which may be paths or tell who was recorded. By
            default they go by their positions in the data.
    """

    def __init__(
        self, *, log_model: bool = False, examples: int = 100, log_ids: bool = False
    ) -> None:
        check_count("examples", examples, minimum=0)
        self.log_model, self.examples, self.log_ids = log_model, examples, log_ids
        self._validated = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Cross-validation switches logging off with no logger, and fast_dev_run with a dummy.
        logging = any(not isinstance(logger, DummyLogger) for logger in trainer.loggers)
        if logging and not wandb_loggers(trainer):
            raise InputError(
                "WandbReport needs a WandbLogger. Pass Trainer(logger=WandbLogger()), or "
                "--config wandb on the command line."
            )
        if not isinstance(pl_module, Model):
            raise InputError(
                f"WandbReport reports on this package's models, not on {type(pl_module).__name__}. "
                "Remove it; WandbLogger alone logs the curves."
            )
        self._validated = False

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking
        if trainer.state.fn == TrainerFn.VALIDATING:
            self._log_evaluation(trainer, pl_module, "val")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_evaluation(trainer, pl_module, "test")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._validated:
            self._log_evaluation(trainer, pl_module, "val")
        if self.log_model and wandb_loggers(trainer):
            assert isinstance(pl_module, Model)
            _log_model(trainer, pl_module, wandb_loggers(trainer)[0])

    def _log_evaluation(self, trainer: Trainer, model: LightningModule, stage: str) -> None:
        assert isinstance(model, Model)
        loggers, evaluation = wandb_loggers(trainer), model.last_evaluation
        if not trainer.is_global_zero or not loggers or evaluation is None:
            return
        tables = {}
        if isinstance(evaluation, Evaluation):
            neighbors = _neighbors(evaluation, self.examples, self.log_ids)
            tables = {"classes": _classes(evaluation), "neighbors": neighbors}
        for name, rows in tables.items():
            if rows:
                cells = [list(row.values()) for row in rows]
                key = f"{stage}/{name}"
                loggers[0].log_table(key, list(rows[0]), cells, step=trainer.global_step)
        for name, figure in model.figures(None, ids=self.log_ids).items():
            log_figure(trainer, f"{stage}/{name}", figure)


def wandb_loggers(trainer: Trainer) -> list[WandbLogger]:
    """List the Trainer's `WandbLogger`s."""
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger)]


def _log_model(trainer: Trainer, model: Model, logger: WandbLogger) -> None:
    """Log the best checkpoint if a metric chooses one, else the model. All ranks take part.

    `WandbLogger(log_model=True)` would refuse to do this offline.
    """
    import wandb

    run, path = logger.experiment, ""
    if trainer.is_global_zero:
        # Among wandb's own files and never overwritten, since an offline run uploads it later.
        path = str(Path(run.dir).parent / f"model-{uuid.uuid4().hex[:8]}.ckpt")
    save_chosen_model(trainer, model, Path(trainer.strategy.broadcast(path)))
    if trainer.is_global_zero:
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", f"model-{run.id}")[:128]  # as wandb demands
        artifact = wandb.Artifact(name, type="model")
        artifact.add_file(path, name="model.ckpt", policy="immutable", skip_cache=True)
        run.log_artifact(artifact)


def _classes(evaluation: Evaluation) -> list[dict[str, Any]]:
    # Labels and ids go in as text, because a wandb column holds one type.
    rows = []
    for index in evaluation.labels.unique().tolist():
        members, chosen = evaluation.labels == index, evaluation.predicted == index
        rivals = Counter(evaluation.predicted[members & ~chosen].tolist()).most_common(1)
        rows.append(
            {
                "class": str(evaluation.gallery.classes[index]),
                "sequences": int(members.sum()),
                "recall": _mean(chosen[members]),
                "precision": _mean(members[chosen]),
                "map": _mean(evaluation.average_precisions[members]),
                "most_taken_for": str(evaluation.gallery.classes[rivals[0][0]]) if rivals else None,
            }
        )
    return rows


def _mean(values: Tensor) -> float | None:
    mean = values.double().nanmean()
    return None if mean.isnan() else float(mean)


def _neighbors(evaluation: Evaluation, most: int, ids: bool) -> list[dict[str, Any]]:
    gallery, rows = evaluation.gallery, []
    query_names, names = (s.ids if ids else s.rows.tolist() for s in (evaluation.queries, gallery))
    right = evaluation.predicted == evaluation.labels
    mistakes, others = (~right).nonzero()[:, 0], right.nonzero()[:, 0]
    mistakes = mistakes[evenly(len(mistakes), max(most // 2, most - len(others)))]
    for query in torch.cat([mistakes, others[evenly(len(others), most - len(mistakes))]]).tolist():
        row: dict[str, Any] = {
            "id": str(query_names[int(evaluation.indices[query])]),
            "label": str(evaluation.gallery.classes[int(evaluation.labels[query])]),
            "predicted": str(evaluation.gallery.classes[int(evaluation.predicted[query])]),
            "right": bool(right[query]),
        }
        found = zip(
            evaluation.neighbors[query].tolist(), evaluation.distances[query].tolist(), strict=True
        )
        for rank, (neighbor, distance) in enumerate(found, 1):
            row[f"id_{rank}"] = str(names[neighbor])
            row[f"label_{rank}"] = str(gallery.classes[int(gallery.labels[neighbor])])
            row[f"distance_{rank}"] = distance
        rows.append(row)
    return rows
