"""`fit`, `validate`, `test` and `predict`, on LightningCLI."""

import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, set_parsing_settings
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_rvsml.cli.checks import DataSummary, check_front_unchanged, check_not_an_input
from lightning_rvsml.cli.explanation import explanation
from lightning_rvsml.cli.folder import (
    AtomicCheckpointIO,
    ResumePoint,
    SaveBeforeReports,
    SaveConfig,
    create_folder,
    remove_if_empty,
    write_metrics,
)
from lightning_rvsml.cli.mistakes import explain, first_cause
from lightning_rvsml.cli.optimizer import ChosenOptimizer, chosen, stored_choice
from lightning_rvsml.cli.options import add_options, expand, with_checkpoint, with_default_measure
from lightning_rvsml.cli.predict import PredictionTable
from lightning_rvsml.cli.stored import READING_FLAGS
from lightning_rvsml.cli.table import format_scores
from lightning_rvsml.cli.tracking import WandbRun
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.files import FileDataModule
from lightning_rvsml.data.readers.options import DEFAULTS
from lightning_rvsml.models.checkpoint.files import how_to_resume, read_checkpoint
from lightning_rvsml.models.model import Model
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.fit import best_checkpoint, fit, new_trainer
from lightning_rvsml.zero_shot.command import predict_phrases, zero_shot_callbacks, zero_shot_rows

STAGE_NAMES = {"val": "validation", "test": "test"}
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
        self.name = name
        self._configs, self._flags, path = expand(name, options)
        self._checkpoint = read_checkpoint(path) if path else None
        self.folder: Path | None = None
        self.notes: list[str] = []  # printed above the scores
        set_parsing_settings(docstring_parse_attribute_docstrings=True)
        try:
            super().__init__(
                Model,
                LightningDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                trainer_defaults=_TRAINER_DEFAULTS,
                seed_everything_default=0,
                parser_kwargs={"prog": f"rvsml {name}", "exit_on_error": False},
                args=self._configs + self._flags,
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except BaseException as error:
            self._close()
            if isinstance(error, ValueError):  # so far, only options have been looked at
                raise InputError(str(first_cause(error))) from error
            raise

    def execute(self) -> None:
        self._wandb, failed = None, True
        try:
            resumes = self.name in ("fit", "run") and self._resumes()
            self._wandb = WandbRun(self.trainer, self._checkpoint if resumes else None)
            getattr(self, self.name)()
            failed = False
        except BaseException as error:
            own = self.trainer.checkpoint_callback
            if self._path("model.ckpt").is_file():
                error.add_note(f"The fit finished, and its model is {self._path('model.ckpt')}.")
            elif self._path("last.ckpt").is_file():
                error.add_note(how_to_resume(self._path("")))
            elif isinstance(own, ModelCheckpoint) and own.best_model_path:
                error.add_note(
                    how_to_resume(self._path(""), own.last_model_path or own.best_model_path)
                )
            if isinstance(error, SIGTERMException) and self.trainer.strategy.launcher:
                self.trainer.strategy.launcher.kill(signal.SIGTERM)
            raise
        finally:
            if self._wandb is not None:
                self._wandb.finish(failed=failed)
            self._close()

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_options(parser, self.name)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if self._checkpoint:
            args = with_checkpoint(parser, self._configs, self._flags, self._checkpoint)
        try:
            args = with_default_measure(parser, args)
            super().parse_arguments(parser, args)
        except ArgumentError as error:
            options = [option for option in args if not option.startswith("--print_config")]
            raise ArgumentError(None, explain(parser, options, error)) from error

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate_classes(self.config)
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
        if self.model.continuous:
            raise InputError("This model finds events in recordings. Use rvsml segment.")
        destination = self.config.output or self._path("predictions.csv")
        table = PredictionTable(destination, self.config.reject, self.config.unknown)
        check_not_an_input(table.destination, self.datamodule)
        data = self.datamodule
        if (
            self.config.ckpt_path
            and isinstance(data, FileDataModule | SequenceDataModule)
            and data.predict
        ):
            data.train = data.val = data.test = None
        if self.config.phrases is None:
            self.model.search = self.config.search or self.model.search
            self.model.assesses = self.config.confidence or bool(self.config.reject)
            self.trainer.callbacks.append(table)  # type: ignore[attr-defined]
            self.trainer.predict(self.model, self.datamodule, return_predictions=False)
        else:
            search, reject = self.config.search, self.config.reject
            predict_phrases(
                self.model, data, self.config.phrases, table.destination, search, reject
            )
        self.trainer.print(f"Wrote {table.destination}")

    def logged(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.trainer.callback_metrics.items()}

    def _load_weights(self) -> None:
        """Load the weights early, so that files are read with the model's column names."""
        self._checkpoint = self._checkpoint or read_checkpoint(self.config.ckpt_path)
        check_front_unchanged(self.model, self._checkpoint)
        try:
            self.model.load_state_dict(self._checkpoint["state_dict"])
        except RuntimeError as error:
            raise InputError(
                f"The weights in {self.config.ckpt_path} do not fit the model that the options "
                "describe. Leave out the --model options that change its layers."
            ) from error
        schema, data = self.model.schema, self.datamodule
        if isinstance(data, FileDataModule) and schema.reading:
            reading = dict(schema.reading)
            for name in reading.keys() & READING_FLAGS:
                is_typed = any(f".{name}=" in flag for flag in self._flags)
                if getattr(data, name) != reading[name]:  # a flag or a config has unset it
                    del reading[name]
                elif not is_typed and not self.config.folds:  # the folds' models are unfitted
                    # The model applies it, and drops it for a file that it does not suit.
                    setattr(data, name, DEFAULTS[name])
            self.model.schema = replace(schema, reading=reading)

    def _main_trainer(self, folder: Path) -> Trainer:
        settings = self._trainer_settings(self.config_init)
        callbacks = settings["callbacks"]
        callbacks.append(SaveConfig(folder, self.parser.dump(self.config, skip_none=False)))
        callbacks.append(DataSummary())
        own_checkpoints = any(isinstance(callback, Checkpoint) for callback in callbacks)
        if settings["enable_checkpointing"] is not False and not own_checkpoints:
            callbacks.append(ResumePoint(folder / "last.ckpt"))
        plugins = settings["plugins"] or []
        settings["plugins"] = plugins = plugins if isinstance(plugins, list) else [plugins]
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        if settings["logger"] in (None, True):
            settings["logger"] = CSVLogger(folder, name="", version="")
        else:
            callbacks.insert(0, SaveBeforeReports(folder / "model.ckpt"))
            callbacks.sort(key=lambda callback: not isinstance(callback, workarounds.AVERAGING))
        settings["default_root_dir"] = folder
        return new_trainer(**settings)

    def _trainer_settings(self, instances: Any) -> dict[str, Any]:
        settings = dict(vars(instances["trainer"]))
        callbacks = settings["callbacks"] or []
        settings["callbacks"] = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
        settings["callbacks"] += zero_shot_callbacks(
            instances["model"],
            instances["data"],
            settings["callbacks"],
            figures=self.config.figures,
        )
        settings["callbacks"].append(workarounds.StopOnSigterm())
        if choice := chosen(self.config):
            settings["callbacks"].append(ChosenOptimizer(choice))
        if settings["max_epochs"] == 0:
            raise InputError(
                "--trainer.max_epochs 0 would train nothing. To score, use rvsml test."
            )
        return settings

    def _fit(self) -> None:
        """Fit, and leave the best or else the last weights in `self.model` and in model.ckpt."""
        resume = self.config.ckpt_path if self._resumes() else None
        fit(self.model, self.datamodule, self.trainer, resume)
        # The optimizer's state belongs to the last weights, and stays in spawned processes.
        weights_only = bool(best_checkpoint(self.trainer)) or not self.trainer.optimizers
        self.trainer.save_checkpoint(self._path("model.ckpt"), weights_only=weights_only)
        workarounds.remove_callbacks(self.trainer, workarounds.AVERAGING)  # or they swap weights
        if (
            isinstance(self.trainer.checkpoint_callback, ResumePoint)
            and self.trainer.is_global_zero
        ):
            self._path("last.ckpt").unlink(missing_ok=True)

    def _resumes(self) -> bool:
        """Tell whether to resume. A finished fit is resumed only if it gets more epochs."""
        saved = self._checkpoint
        if saved is None or "optimizer_states" not in saved or "placeholder" in saved["state_dict"]:
            return False  # a model with a placeholder is fitted in one go
        if saved["rvsml"]["finished"] and (self.config.trainer.max_epochs or 0) <= saved["epoch"]:
            return False
        if chosen(self.config) != stored_choice(saved):
            raise InputError(
                "A fit that is resumed keeps its optimizer and scheduler. Leave out --optimizer "
                "and --lr_scheduler."
            )
        return True

    def _report_stage(self, stage: str) -> None:
        metrics = self.logged() | self._explain_stage(stage)
        self._report({self.model.display_name(): f"{stage}/"}, metrics)

    def _explain_stage(self, stage: str) -> dict[str, float]:
        data, evaluation = self.datamodule, self.model.last_evaluation
        whole = data.divided.get(stage) if isinstance(data, BaseDataModule) else None
        return self._explain([evaluation], STAGE_NAMES[stage], f"{stage}/", whole)

    def _explain(
        self, evaluations: list[Any], name: str, prefix: str, whole: SequenceSet | None
    ) -> dict[str, float]:
        """Note what a score means, as `explanation` does, and give the figures in the notes."""
        if not all(evaluations) or not self.trainer.is_global_zero:
            return {}  # spawned processes keep their evaluations
        data, train = self.datamodule, getattr(evaluations[0], "gallery", None)
        if train is None and isinstance(data, BaseDataModule):
            train = data.splits.get("train")
        found = explanation(evaluations, name, whole, train)
        self.notes += found.lines
        return {prefix + metric: value for metric, value in found.metrics.items()}

    def _report(self, rows: dict[str, str], metrics: dict[str, float]) -> None:
        """Write metrics.json, and print a row for each title and prefix of metric names."""
        if self.trainer.is_global_zero and self.folder is not None:
            write_metrics(self.folder, metrics)
            if self._wandb is not None:
                self._wandb.summarize(metrics)
            rows = {
                t: p for t, p in rows.items() if {f"{p}accuracy", f"{p}segment_f1"} & {*metrics}
            }
            rows |= zero_shot_rows(metrics)
            notes = "".join(f"{line}\n" for line in self.notes)
            print(f"{notes}{format_scores(rows, metrics)}Saved in {self.folder}")

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / name

    def _close(self) -> None:
        if self.folder is not None:
            remove_if_empty(self.folder)
