"""Tables, pictures and the model, for a Trainer that logs to Weights & Biases."""

import re
import sys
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

from lightning_rvsml.callbacks.knn import KNNEvaluation
from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.models.loading import save_chosen_model
from lightning_rvsml.models.model import Model
from lightning_rvsml.plots.canvas import evenly
from lightning_rvsml.plots.run import confusion_of
from lightning_rvsml.retrieval.evaluation import Evaluation
from lightning_rvsml.training.figures import log_figure, picture_loggers
from lightning_rvsml.training.wandb_workarounds import continue_wandb_run
from lightning_rvsml.training.workarounds import callbacks_of

_RUN = "wandb_run"  # a checkpoint's entry


class WandbReport(Callback):
    """Adds to the curves of a `WandbLogger`, online or offline. A resumed fit continues its run.

    After a fit with validation, a validation or a test, it logs a table of the classes, a table of
    nearest neighbours, and the pictures that `rvsml run` saves, under `val/` or `test/`. The
    pictures also go to TensorBoard and MLflow.

    A module of your own gets the tables and the confusion matrix. They come from the
    Trainer's `KNNEvaluation`, or else from one with the default settings.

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
        self._validated, self._scoring = False, KNNEvaluation()
        self._has_users_run = getattr(sys.modules.get("wandb"), "run", None) is not None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Cross-validation switches logging off with no logger, and fast_dev_run with a dummy.
        logging = any(not isinstance(logger, DummyLogger) for logger in trainer.loggers)
        if logging and not picture_loggers(trainer):
            raise InputError(
                "WandbReport needs a WandbLogger, or one for TensorBoard or MLflow. Pass "
                "Trainer(logger=WandbLogger()), or --config wandb on the command line."
            )
        if self._scores_itself(trainer, pl_module):
            self._scoring.setup(trainer, pl_module, stage)
        self._validated = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._scores_itself(trainer, pl_module):
            self._scoring.on_train_start(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking
        if trainer.state.fn == TrainerFn.VALIDATING:
            self._log_evaluation(trainer, pl_module, "val")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_evaluation(trainer, pl_module, "test")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._validated or not isinstance(pl_module, Model):
            self._log_evaluation(trainer, pl_module, "val")
        if self.log_model and wandb_loggers(trainer):
            _log_model(trainer, pl_module, wandb_loggers(trainer)[0])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        resumable = "optimizer_states" in checkpoint and trainer.is_global_zero
        for logger in wandb_loggers(trainer)[:resumable]:
            checkpoint[_RUN] = {
                key: getattr(logger.experiment, key) for key in ("id", "project", "name")
            }

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == TrainerFn.FITTING and not self._has_users_run:
            continue_run(trainer, checkpoint)

    def _scores_itself(self, trainer: Trainer, module: LightningModule) -> bool:
        return not isinstance(module, Model) and not callbacks_of(trainer, KNNEvaluation)

    def _log_evaluation(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if not picture_loggers(trainer):
            return
        scoring = next(iter(callbacks_of(trainer, KNNEvaluation)), self._scoring)
        evaluation = module.last_evaluation if isinstance(module, Model) else scoring.report
        if self._scores_itself(trainer, module):
            evaluation = next(iter(scoring.evaluations(trainer, module, stage)), None)
        if not trainer.is_global_zero or evaluation is None:
            return
        for logger in wandb_loggers(trainer)[: isinstance(evaluation, Evaluation)]:
            neighbors = _neighbors(evaluation, self.examples, self.log_ids)
            for name, rows in {"classes": _classes(evaluation), "neighbors": neighbors}.items():
                if rows:
                    cells = [list(row.values()) for row in rows]
                    logger.log_table(
                        f"{stage}/{name}", list(rows[0]), cells, step=trainer.global_step
                    )
        if isinstance(module, Model):
            figures = module.figures(None, ids=self.log_ids)
        else:
            figures = {"confusion_matrix": confusion_of([evaluation])}
        for name, figure in figures.items():
            log_figure(trainer, f"{stage}/{name}", figure)


def continue_run(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Let the Trainer's `WandbLogger` write to the run that a checkpoint was saved in."""
    if _RUN in checkpoint and trainer.is_global_zero:
        for logger in wandb_loggers(trainer)[:1]:
            continue_wandb_run(logger, checkpoint[_RUN])


def wandb_loggers(trainer: Trainer) -> list[WandbLogger]:
    """List the Trainer's `WandbLogger`s."""
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger)]


def _log_model(trainer: Trainer, model: LightningModule, logger: WandbLogger) -> None:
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
