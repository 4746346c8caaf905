"""`rvsml run`: fit, score beside the plain measure, and fill the run's folder."""

import statistics
import warnings
from dataclasses import replace

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint
from tqdm import tqdm

from lightning_rvsml.callbacks.figures import run_figures
from lightning_rvsml.cli.commands import Command
from lightning_rvsml.cli.zero_shot import scores_unseen
from lightning_rvsml.data.split import Split
from lightning_rvsml.errors import check_count
from lightning_rvsml.evaluation import Evaluator
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.modules.plain import PlainDistance


class Run(Command):
    def before_instantiate_classes(self) -> None:
        options = self.config.data.init_args
        if self.config.folds is not None and options.val_fraction is None:
            options.val_fraction = 0.0  # the folds are the held-out data

    def run(self) -> None:
        rows: dict[str, str] = {}
        metrics: dict[str, float] = {}
        if self.config.folds is not None:
            metrics |= self._cross_validate(self.config.folds)
            rows |= self._titles(f"{self.config.folds} folds", "cv/", metrics)
        self._fit()
        metrics |= self.logged()
        stage = next((name for name in ("test", "val") if name in self.datamodule.splits), None)
        if stage is not None:
            metrics |= self._score(self.trainer, self.model, stage, f"{stage}/")
            rows |= self._titles("test" if stage == "test" else "validation", f"{stage}/", metrics)
        if stage != "test" and scores_unseen(self.trainer.callbacks):  # type: ignore[attr-defined]
            metrics |= self.trainer.test(self.model, self.datamodule, verbose=False)[0]
        if not rows and "unseen" not in self.datamodule.splits:
            warnings.warn(
                "There is no score, since there is no test data and nothing is held out. That "
                "takes a val_fraction above 0, and classes with two sequences or, if there are "
                "groups, two groups (--data.group_column null ignores them).",
                stacklevel=1,
            )
        if self.config.figures and self.trainer.is_global_zero:
            for name, figure in run_figures(self.model, self.datamodule).items():
                figure.savefig(self._path(f"{name}.png"))
        self._report(rows, metrics)

    def _score(self, trainer: Trainer, model: object, stage: str, prefix: str) -> dict[str, float]:
        """What the stage logs, and the plain scores, with `prefix` in place of the stage."""
        loop = trainer.test if stage == "test" else trainer.validate
        [logged] = loop(model, self.datamodule, verbose=False)  # type: ignore[arg-type]
        scores = {name.replace(f"{stage}/", prefix, 1): value for name, value in logged.items()}
        if self.config_init.plain is not False and not isinstance(model, PlainDistance):
            gallery = self.datamodule.split("gallery" if stage == "test" else "val_gallery")
            plain = self._plain_scores(gallery, self.datamodule.split(stage), trainer)
            scores |= {f"{prefix}plain_{name}": value for name, value in plain.items()}
        return scores

    def _plain_scores(self, gallery: Split, queries: Split, trainer: Trainer) -> dict[str, float]:
        measure = self._plain_measure()
        if isinstance(measure, OPW) and self.config_init.plain is True:
            # OPW's parameters presume costs near 1, which raw frames seldom have.
            spread = 2 * float(gallery.sequences().frames.var(0, correction=0).sum())
            measure = replace(measure, cost_scale=1 / (spread or 1.0))
        evaluator = Evaluator(lambda sequences: sequences, measure, gallery, self.model.k)
        hidden = trainer.progress_bar_callback is None or not trainer.is_global_zero
        with tqdm(total=len(queries), desc="Plain measure", leave=False, disable=hidden) as bar:
            for batch in queries.batches(4096):
                evaluator.update(batch)
                bar.update(len(batch))
        return evaluator.report().scores()

    def _plain_measure(self) -> Measure:
        if isinstance(self.config_init.plain, Measure):
            return self.config_init.plain
        return self.model.measure if isinstance(self.model.measure, DTW | OPW) else DTW()

    def _titles(self, scored: str, prefix: str, metrics: dict[str, float]) -> dict[str, str]:
        titles = {f"{self.model._title()} ({scored})": prefix}
        if f"{prefix}plain_map" in metrics:
            plain = f"Plain {type(self._plain_measure()).__name__} ({scored})"
            titles = {plain: f"{prefix}plain_", **titles}
        return titles

    def _cross_validate(self, folds: int) -> dict[str, float]:
        check_count("folds", folds, minimum=2)
        data, scores = self.datamodule, []
        for fold in range(folds):
            fresh = self.parser.instantiate_classes(self.config)
            settings = self._trainer_settings(fresh)
            settings["callbacks"] = [
                c for c in settings["callbacks"] if not isinstance(c, Checkpoint)
            ]
            settings.update(logger=False, enable_checkpointing=False)
            trainer = Trainer(**settings)
            data.use_fold(fold, folds)
            trainer.fit(fresh["model"], data)
            scores.append(self._score(trainer, fresh["model"], "test", "cv/"))
        data.use_fold(None)
        summary: dict[str, float] = {}
        for name in scores[0]:
            values = [fold[name] for fold in scores if name in fold]
            summary |= {f"{name}_fold{i}": value for i, value in enumerate(values)}
            summary |= {name: statistics.mean(values), f"{name}_std": statistics.stdev(values)}
        return summary
