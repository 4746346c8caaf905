"""`fit`, `validate`, `test` and `predict`, on LightningCLI."""

import json
import shutil
from pathlib import Path
from typing import Any

from jsonargparse import set_parsing_settings
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger

from lightning_rvsml.callbacks.epochs import DefaultEpochs
from lightning_rvsml.cli.folder import SaveConfig, create_folder, remove_if_empty, write_metrics
from lightning_rvsml.cli.predict import PredictionTable
from lightning_rvsml.cli.recipes import find_config
from lightning_rvsml.cli.table import format_scores
from lightning_rvsml.cli.tracking import WandbRun
from lightning_rvsml.data.base import DataSource
from lightning_rvsml.errors import InputError
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.checkpoints import model_config, read_checkpoint

_DEFAULT_CLASSES = ["--model=LinearRVSML", "--data=FileDataModule"]
_TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "enable_model_summary": False,
    "log_every_n_steps": 1,
    "num_sanity_val_steps": 0,
}


class Command(LightningCLI):
    """One command with a folder of its own.

    Settings come from the configs, then from the checkpoint's model, then from the flags.
    """

    def __init__(self, name: str, options: list[str]) -> None:
        self.name, self._checkpoint = name, None
        self.folder: Path | None = None
        set_parsing_settings(docstring_parse_attribute_docstrings=True)
        try:
            super().__init__(
                SequenceModel,
                DataSource,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                trainer_defaults=_TRAINER_DEFAULTS,
                seed_everything_default=0,
                parser_kwargs={"prog": f"rvsml {name}", "exit_on_error": False},
                args=self._expand(options),
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except BaseException:
            self._close()
            raise

    def execute(self) -> None:
        self._wandb, failed = None, True
        try:
            self._wandb = WandbRun(self.trainer)
            getattr(self, self.name)()
            failed = False
        finally:
            if self._wandb is not None:
                self._wandb.finish(failed=failed)
            self._close()

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint to use, or to resume training from."
        )
        if self.name == "predict":
            parser.add_argument(
                "--output",
                type=str | None,
                help="The .csv or .tsv file to write; by default predictions.csv in the run's folder.",
            )

    def instantiate_classes(self) -> None:
        try:
            self.config_init = self.parser.instantiate_classes(self.config)
        except ValueError as error:  # the parser wraps what a constructor raises
            raise InputError(str(_first_cause(error))) from error
        self.model, self.datamodule = self.config_init["model"], self.config_init["data"]
        if self.config.ckpt_path is not None:
            self._load_weights()
        self.folder = create_folder(Path(self.config.trainer.default_root_dir or "."), self.name)
        self.trainer = self._main_trainer(self.folder)

    def fit(self) -> None:
        self._fit()
        self._report({}, self.logged())

    def validate(self) -> None:
        self.trainer.validate(self.model, self.datamodule, verbose=False)
        self._report_stage("val")

    def test(self) -> None:
        self.trainer.test(self.model, self.datamodule, verbose=False)
        self._report_stage("test")

    def predict(self) -> None:
        table = PredictionTable(self.config.output or self._path("predictions.csv"))
        self.trainer.callbacks.append(table)  # type: ignore[attr-defined]
        self.trainer.predict(self.model, self.datamodule, return_predictions=False)
        self.trainer.print(f"Wrote {table.destination}")

    def logged(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.trainer.callback_metrics.items()}

    def _expand(self, options: list[str]) -> list[str]:
        """Recipe names become paths, and a checkpoint's model goes in after the last config."""
        expanded, after_configs = list(_DEFAULT_CLASSES), len(_DEFAULT_CLASSES)
        remaining = iter(options)
        for option in remaining:
            flag, equals, value = option.partition("=")
            if flag not in ("-c", "--config", "--ckpt_path"):
                expanded.append(option)
                continue
            value = value if equals else next(remaining, "")
            if flag == "--ckpt_path":
                self._checkpoint = None if value == "null" else read_checkpoint(value)
                expanded.append(f"--ckpt_path={value}")
            else:
                expanded.append(f"--config={find_config(value)}")
                after_configs = len(expanded)
        if (overlay := f"--config={find_config('wandb')}") in expanded:
            expanded.insert(after_configs, overlay)  # again: a later config may unset the logger
        if self._checkpoint is not None:
            model = json.dumps(model_config(self._checkpoint))
            expanded.insert(after_configs, f"--model={model}")
        return expanded

    def _load_weights(self) -> None:
        """Before the Trainer would, so that files are read with the model's feature names."""
        self._checkpoint = self._checkpoint or read_checkpoint(self.config.ckpt_path)
        try:
            self.model.load_state_dict(self._checkpoint["state_dict"])
        except RuntimeError as error:
            raise InputError(
                f"The weights in {self.config.ckpt_path} do not fit the model that the options "
                "describe. Leave out the --model options that change its layers."
            ) from error

    def _main_trainer(self, folder: Path) -> Trainer:
        settings = self._trainer_settings(self.config_init)
        callbacks = settings["callbacks"]
        callbacks.append(SaveConfig(folder, self.parser.dump(self.config, skip_none=False)))
        own_checkpoints = any(isinstance(callback, Checkpoint) for callback in callbacks)
        if settings["enable_checkpointing"] is not False and not own_checkpoints:
            callbacks.append(
                ModelCheckpoint(
                    folder, "model", enable_version_counter=False, save_on_train_epoch_end=True
                )
            )
        if settings["logger"] in (None, True):
            settings["logger"] = CSVLogger(folder, name="", version="")
        return Trainer(**settings | {"default_root_dir": folder})

    def _trainer_settings(self, instances: Any) -> dict[str, Any]:
        settings = dict(vars(instances["trainer"]))
        callbacks = settings["callbacks"] or []
        settings["callbacks"] = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        if settings["max_epochs"] is None and settings["max_steps"] < 0:
            settings["max_epochs"] = 1
            settings["callbacks"].append(DefaultEpochs())
        return settings

    def _fit(self) -> None:
        """Fit, and leave the model that counts in `self.model` and in model.ckpt."""
        resumable = self._checkpoint is not None and "optimizer_states" in self._checkpoint
        self.trainer.fit(
            self.model,
            self.datamodule,
            ckpt_path=self.config.ckpt_path if resumable else None,
            weights_only=True,
        )
        chooser = self.trainer.checkpoint_callback
        if isinstance(chooser, ModelCheckpoint) and chooser.monitor and chooser.best_model_path:
            self.model.load_state_dict(read_checkpoint(chooser.best_model_path)["state_dict"])
            if self.trainer.is_global_zero:
                shutil.copyfile(chooser.best_model_path, self._path("model.ckpt"))
        else:
            self.trainer.save_checkpoint(self._path("model.ckpt"), weights_only=False)

    def _report_stage(self, stage: str) -> None:
        metrics = self.logged()
        self._report({self._model_title(): f"{stage}/"}, metrics)

    def _report(self, rows: dict[str, str], metrics: dict[str, float]) -> None:
        """Write metrics.json, and print a row for each title and prefix of metric names."""
        if self.trainer.is_global_zero and self.folder is not None:
            write_metrics(self.folder, metrics)
            if self._wandb is not None:
                self._wandb.summarize(metrics)
            print(format_scores(rows, metrics) + f"Saved in {self.folder}")

    def _model_title(self) -> str:
        return f"{type(self.model).__name__}, {type(self.model.measure).__name__}"

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / name

    def _close(self) -> None:
        if self.folder is not None:
            remove_if_empty(self.folder)


def _first_cause(error: BaseException) -> BaseException:
    while not isinstance(error, InputError) and error.__cause__ is not None:
        error = error.__cause__
    return error
