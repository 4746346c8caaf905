"""Where models and commands work around Lightning, each with its reason."""

import logging
import math
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    BatchSizeFinder,
    LearningRateFinder,
    StochasticWeightAveraging,
    WeightAveraging,
)
from lightning.pytorch.utilities import CombinedLoader, rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch import nn

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.ranks import ALONE, Ranks
from lightning_rvsml.encoders.base import is_frozen

# What Lightning says of setups that are right for data in memory, or about its own internals.
_NOISE = [
    ".*Using `DistributedSampler`",
    ".*does not have many workers",
    ".*LeafSpec",
    ".*Checkpoint directory .* not empty",
    ".*LightningCLI's args parameter",
    ".*resuming from a checkpoint that ended before the epoch ended",  # `ResumingSampler` copes
]


def ranks_of(trainer: Trainer) -> Ranks:
    """Give the Trainer's ranks. A process group may outlive a fit, or be gone after a spawn."""
    grouped = trainer.world_size > 1 and dist.is_available() and dist.is_initialized()
    return Ranks(trainer.world_size, trainer.global_rank) if grouped else ALONE


def callbacks_of(trainer: Any, kind: Any = Callback) -> list[Any]:
    """List the callbacks of a kind. The Trainer has no typed attribute for them."""
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]


def remove_callbacks(trainer: Any, kind: Any) -> None:
    """Take all callbacks of a kind out of a Trainer."""
    trainer.callbacks = [one for one in trainer.callbacks if not isinstance(one, kind)]


# Data


def datamodule_of(trainer: Any) -> Any:
    """Give the Trainer's DataModule, for which it has no typed attribute."""
    return trainer.datamodule


def source_of(trainer: Trainer, stage: str) -> Any:
    """Give a stage's loader or DataModule. `trainer.datamodule` may be from an earlier call."""
    loops = {"fit": trainer.fit_loop, "validate": trainer.validate_loop, "test": trainer.test_loop}
    loop: Any = loops.get(stage, trainer.predict_loop)
    return loop._data_source.instance  # noqa: SLF001


def training_loader(trainer: Trainer) -> Any:
    """Give the training loader. `trainer.train_dataloader` is not set until after `setup`."""
    return trainer.fit_loop._data_source.dataloader()  # noqa: SLF001


def running_loaders(trainer: Trainer, stage: str) -> list[Any]:
    """List the loaders of the validation ("val") or the test that is running."""
    return flattened(trainer.val_dataloaders if stage == "val" else trainer.test_dataloaders)


def given_loaders(trainer: Trainer, stage: str) -> list[Any]:
    """List the user's loaders of "val" or "test", without Lightning's own sampler."""
    loops: Any = {"val": trainer.validate_loop, "test": trainer.test_loop}
    if trainer.state.fn == "fit":
        loops["val"] = trainer.fit_loop.epoch_loop.val_loop
    source = loops[stage]._data_source  # noqa: SLF001
    return flattened(source.dataloader()) if source.is_defined() else []


def flattened(loaders: Any) -> list[Any]:
    """List the loaders in any collection that Lightning takes."""
    return (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened


def after_batch_hooks(
    model: LightningModule, batch: Any, device: Any = "cpu", loader: int = 0
) -> Any:
    """Apply the batch transfer hooks as in validation, on any device. No public method does."""
    stage = model.trainer.state.stage
    model.trainer.validating = True
    try:
        batch = model._on_before_batch_transfer(batch, loader)  # noqa: SLF001
        return model._apply_batch_transfer_handler(batch, torch.device(device), loader)  # noqa: SLF001
    finally:
        model.trainer.state.stage = stage


# Models whose layers are built in `setup`


class DefaultEpochs(Callback):
    """Asks a model to replace `max_epochs`, which a Trainer wants before the data is known."""


def with_stand_in(parameters: Iterator[nn.Parameter]) -> Iterator[nn.Parameter]:
    """Append an empty parameter, for `fill_optimizers` to replace.

    LightningCLI makes `--optimizer` before `setup` has built the layers.
    """
    yield from parameters
    yield nn.Parameter(torch.empty(0))


def fill_optimizers(model: LightningModule) -> None:
    """Put the parameters that `setup` made in the place of a stand-in."""
    groups = [group for one in model.trainer.optimizers for group in one.param_groups]
    held = {id(parameter) for group in groups for parameter in group["params"]}
    for group in groups:
        real = [p for p in group["params"] if p.numel()]
        if len(real) < len(group["params"]):
            group["params"] = real + [p for p in model.parameters() if id(p) not in held]


AVERAGING = WeightAveraging | StochasticWeightAveraging


def restart_averaging(model: LightningModule) -> None:
    """Set up weight averaging again: its callbacks copy a model before `setup` builds it."""
    if callbacks_of(model.trainer, AVERAGING) and not model.automatic_optimization:
        warn(
            f"{type(model).__name__} is solved without gradient steps, so there are no weights to "
            "average. The averaging callback is removed from the Trainer."
        )
        remove_callbacks(model.trainer, AVERAGING)
    norms = (m for m in model.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d))
    if callbacks_of(model.trainer, StochasticWeightAveraging) and any(
        not norm.training or is_frozen(norm) for norm in norms
    ):
        raise InputError(
            "StochasticWeightAveraging would erase the statistics of this model's frozen batch "
            "norms. Use WeightAveraging."
        )
    for callback in callbacks_of(model.trainer, AVERAGING):
        callback.setup(model.trainer, model, "fit")


def check_tuners(model: LightningModule, stage: str) -> None:
    """Refuse a search that cannot work. `Tuner` leaves its callback behind after an error."""
    tuners = LearningRateFinder | BatchSizeFinder
    if callbacks_of(model.trainer, tuners) and not model.automatic_optimization:
        reason = f"{type(model).__name__} is solved without gradient steps, so it has no learning "
        reason += "rate, and the batch size changes nothing. Fit it without the Tuner."
    elif stage != "fit" and any(c._early_exit for c in callbacks_of(model.trainer, tuners)):  # noqa: SLF001
        reason = "Only the size of training batches can be tuned. Use method='fit'."
    else:
        return
    remove_callbacks(model.trainer, tuners)
    raise InputError(reason)


def prepare_batch_size_search(trainer: Trainer, data: Any) -> None:
    """Keep a batch size search from failing on a `batch_size` of None, or without validation."""
    if callbacks_of(trainer, BatchSizeFinder):
        data.batch_size = data.training_batch_size()
        source = trainer.fit_loop.epoch_loop.val_loop._data_source  # noqa: SLF001
        source.instance = source.instance if source.is_defined() else []


def searches_rate(trainer: Trainer) -> bool:
    """Tell whether `lr_find` runs. It would mistake new plans for the effect of a rate."""
    # Its callback is private, so it is known by its module and never imported.
    return any(type(one).__module__.endswith("tuner.lr_finder") for one in callbacks_of(trainer))


# The training loop


def planned_steps(trainer: Trainer) -> float:
    """Give the fit's number of steps, or inf. Call it only once training runs.

    It starts the loader, which must wait until a resume has set the epoch.
    """
    steps = trainer.estimated_stepping_batches
    return steps if steps > 0 else math.inf


def attached_trainer(model: LightningModule) -> Trainer | None:
    """Give the model's Trainer, or None where `model.trainer` would raise an error."""
    return model._trainer  # noqa: SLF001


def drop_gradient_scaler(trainer: Any) -> None:
    """Remove the 16-bit gradient scaler, which refuses a step without a backward pass."""
    if getattr(trainer.precision_plugin, "scaler", None):
        trainer.precision_plugin.scaler = None


def sync_logged_values(trainer: Trainer) -> None:
    """Sync the logged metrics on every rank, before any other collective at an epoch's end.

    Rank 0's progress bar has synced them already, so the calls would pair up wrongly and hang.
    """
    _ = trainer.callback_metrics


def log_shared(model: LightningModule, values: dict[str, float], *, shown: bool = True) -> None:
    """Log an epoch's values, which every rank holds. Syncing only spares Lightning's warning."""
    for name, value in values.items():
        bar = shown and not name.endswith("_change")
        options: Any = {"batch_size": 1, "sync_dist": True, "add_dataloader_idx": False}
        model.log(name, value, bar, on_step=False, on_epoch=True, **options)


# Files and the process


def on_sigterm(handler: Callable[..., None]) -> Any:
    """Install a SIGTERM handler and give the previous one. Only the main thread can."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.signal(signal.SIGTERM, handler) if is_main else None


def stop_now(*_: Any) -> None:
    """Handle SIGTERM by raising Lightning's exception for it."""
    raise SIGTERMException


class StopOnSigterm(Callback):
    """Stops at once. Lightning's handler lets a test run on, and puts the ranks out of step."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        on_sigterm(stop_now)

    on_test_start = on_predict_start = on_train_start

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            on_sigterm(stop_now)


class ClassOnly:
    """A classmethod that, like Lightning's `load_from_checkpoint`, is refused on an instance."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return partial(self._function, owner)
        return vars(LightningModule)[self._function.__name__].__get__(instance, owner)


def load_without_instantiator(kind: Any, *args: Any, **kwargs: Any) -> Any:
    """Load a checkpoint, but ignore its `_instantiator`, which imports what the file names."""
    inherited = vars(LightningModule)["load_from_checkpoint"].__get__(None, kind)
    return inherited(*args, **{"_instantiator": None} | kwargs)


@contextmanager
def quiet_lightning(level: int) -> Iterator[None]:
    """Silence Lightning's banners, tips and needless warnings."""
    with ExitStack() as undo, warnings.catch_warnings():
        for pattern in _NOISE:
            warnings.filterwarnings("ignore", pattern)
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@contextmanager
def lightning_contained() -> Iterator[None]:
    """Silence a Trainer, and undo what it does to the process."""
    with ExitStack() as undo, quiet_lightning(logging.ERROR), torch.enable_grad():
        warnings.simplefilter("ignore", PossibleUserWarning)
        for category in (DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category, module=r"lightning\.")
        undo.callback(_restore_environment, dict(os.environ))
        # A Trainer on one device sets the process's rank to 0.
        undo.callback(setattr, rank_zero_only, "rank", vars(rank_zero_only)["rank"])
        os.environ.pop("PL_GLOBAL_SEED", None)  # would change the order of the batches
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            yield
        except SystemExit as stop:
            # Lightning answers Ctrl-C by ignoring any further one and leaving the interpreter.
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, on_interrupt or signal.default_int_handler)
            raise stop.__context__ from None


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved.items() - os.environ.items())
