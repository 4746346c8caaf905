"""`--optimizer` and `--lr_scheduler`, for models whose layers are built after the options."""

import inspect
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.cli import LightningCLI, instantiate_class

from lightning_rvsml.core.errors import InputError, warn

KEYS = ("optimizer", "lr_scheduler")


class ChosenOptimizer(Callback):
    """Replaces the model's optimizer. Checkpoints store the choice, which a resume needs."""

    def __init__(self, choice: dict[str, Any]) -> None:
        self._choice = choice

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and not pl_module.automatic_optimization:
            raise InputError(
                f"{type(pl_module).__name__} is solved without gradient steps. Leave out "
                f"--{next(iter(self._choice))}, or use a network such as TemporalRVSML."
            )
        default = inspect.signature(type(pl_module)).parameters.get("lr")
        if (
            stage == "fit"
            and "optimizer" in self._choice
            and default
            and default.default != pl_module.lr
        ):
            warn("--optimizer ignores --model.lr. Set --optimizer.lr.")
        vars(pl_module)["configure_optimizers"] = partial(_configure, pl_module, **self._choice)

    def state_dict(self) -> dict[str, Any]:
        return self._choice


def chosen(config: Any) -> dict[str, Any]:
    """Give the optimizer and the scheduler that the options name, if any."""
    return {key: config[key].as_dict() for key in KEYS if config.get(key)}


def stored_choice(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return checkpoint.get("callbacks", {}).get(ChosenOptimizer.__qualname__, {})


def _configure(model: LightningModule, optimizer: Any = None, lr_scheduler: Any = None) -> Any:
    if optimizer is None:
        made = type(model).configure_optimizers(model)
    else:
        made = instantiate_class(model.parameters(), optimizer)
    scheduler = lr_scheduler and instantiate_class(made, lr_scheduler)
    return LightningCLI.configure_optimizers(model, made, scheduler)  # type: ignore[arg-type]
