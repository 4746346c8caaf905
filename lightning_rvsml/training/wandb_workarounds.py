"""What a `WandbLogger` offers no public way to do once it exists."""

import os
from pathlib import Path
from typing import Any


def move_wandb_logger(logger: Any, folder: Path) -> None:
    """Change a `WandbLogger`'s folder, which it takes before a run has one."""
    settings = logger._wandb_init  # noqa: SLF001
    logger._save_dir = settings["dir"] = str(folder)  # noqa: SLF001
    if settings.get("anonymous") is None:  # wandb warns of it even when unset
        settings.pop("anonymous", None)


def default_wandb_settings(logger: Any, **defaults: Any) -> None:
    """Add default wandb settings to an existing `WandbLogger`. The user's own settings win."""
    arguments = logger._wandb_init  # noqa: SLF001
    own = arguments.get("settings") or {}
    if isinstance(own, dict):
        arguments["settings"] = defaults | own


def continue_wandb_run(logger: Any, run: dict[str, Any]) -> None:
    """Make a `WandbLogger` write to an earlier run, unless the user has chosen another.

    A Trainer starts a run before it reads a checkpoint, and that one is ended, still empty.
    """
    settings, started = logger._wandb_init, logger._experiment  # noqa: SLF001
    project = settings.get("project") if started is None else started.project
    chosen = settings.get("id") or os.environ.get("WANDB_RUN_ID") or project != run["project"]
    chosen = chosen or (settings.get("name") or run["name"]) != run["name"]
    if chosen or (started is not None and (started.id == run["id"] or started.step)):
        return
    if started is not None:
        started.finish()
    logger._experiment, logger._id = None, run["id"]  # noqa: SLF001
    settings.update(id=run["id"], resume="allow")


def wants_model(logger: Any) -> bool:
    """Tell whether a `WandbLogger` has `log_model`. It uploads only a `ModelCheckpoint`'s."""
    return bool(logger._log_model)  # noqa: SLF001
