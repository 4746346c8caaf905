"""`rvsml run`: fit, score beside the plain measure, and fill the run's folder."""

import statistics
from dataclasses import replace
from functools import partial

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from tqdm import tqdm

from lightning_rvsml.cli.commands import Command
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.outliers import check_scale, usual_range_of
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.writing import write_table
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.models.model import Model
from lightning_rvsml.models.plain import PlainDistance
from lightning_rvsml.plots.canvas import as_png
from lightning_rvsml.retrieval.diagnosis import feature_importance, group_scores, suspects
from lightning_rvsml.retrieval.evaluation import Evaluation, evaluator_for
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.predictor import Search
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.fit import cross_validate, unrecorded_trainer
from lightning_rvsml.training.scoring import gallery_for, own_sequences
from lightning_rvsml.zero_shot.command import scores_unseen


class Run(Command):
    def before_instantiate_classes(self) -> None:
        key = "data.init_args.val_fraction"
        if self.config.folds is not None and self.config.get(key, 0.0) is None:
            self.config[key] = 0.0  # the folds are the held-out data

    def run(self) -> None:
        rows: dict[str, str] = {}
        metrics: dict[str, float] = {}
        self._evaluations: dict[str, Evaluation] = {}
        if self.config.folds is not None:
            metrics |= self._cross_validate(self.config.folds)
            rows |= self._titles(f"{self.config.folds} folds", "cv/", metrics)
        self._fit()
        metrics |= self.logged()
        if isinstance(self.datamodule, BaseDataModule) and not self.datamodule.splits:
            self.datamodule.setup("fit")  # spawned processes read it for themselves
        splits = self.datamodule.splits if isinstance(self.datamodule, BaseDataModule) else {}
        stages = splits or [
            s for s in ("test", "val") if is_overridden(f"{s}_dataloader", self.datamodule)
        ]
        stage = next((name for name in ("test", "val") if name in stages), None)
        if stage is not None:
            metrics |= self._score(self.trainer, self.model, stage, f"{stage}/")
            self._keep_evaluation(stage, self.model)
            rows |= self._titles("test" if stage == "test" else "validation", f"{stage}/", metrics)
        if stage != "test" and scores_unseen(workarounds.callbacks_of(self.trainer)):
            metrics |= self.trainer.test(self.model, self.datamodule, verbose=False)[0]
        if not rows and "unseen" not in splits:
            warn(
                "There is no score, since there is no test data and nothing is held out. That "
                "takes a val_fraction above 0, and classes with two sequences or, if there are "
                "groups, two groups (--data.group_column null ignores them)."
            )
        if self.config.figures and self.trainer.is_global_zero:
            for name, figure in self.model.figures(splits.get("train")).items():
                write_bytes(self._path(f"{name}.png"), as_png(figure))
        if self.config.diagnose and not self.model.continuous and self.trainer.is_global_zero:
            self._diagnose(splits.get(stage or ""))
        self._report(rows, metrics)

    def _diagnose(self, scored: SequenceSet | None) -> None:
        """Write the tables. `scored` is the split of the final score, if there is one."""
        model, predictor = self.model, self.model.as_predictor()
        queries = model.last_evaluation.queries if model.last_evaluation else scored
        tables = {"groups": partial(group_scores, self._evaluations)}
        if predictor.gallery.sequences is not None:
            tables["suspects"] = partial(suspects, predictor)
        if queries:
            search: Search = "virtual" if predictor.decides_by_scores() else "shortlist"
            tables["features"] = partial(feature_importance, predictor, queries, model.k, search)
        for name, table in tables.items():
            try:
                if columns := table():
                    write_table(self._path(f"{name}.csv"), columns)
            except InputError as error:  # not worth failing the run
                warn(f"The table of {name} is left out. {error}")

    def _score(self, trainer: Trainer, model: Model, stage: str, prefix: str) -> dict[str, float]:
        """Give what the stage logs and the plain scores, with `prefix` in place of the stage."""
        loop = trainer.test if stage == "test" else trainer.validate
        [logged] = loop(model, self.datamodule, verbose=False)
        scores = {name.replace(f"{stage}/", prefix, 1): value for name, value in logged.items()}
        has_plain = not model.continuous and not isinstance(model, PlainDistance)
        if self.config_init.plain is not False and has_plain:
            try:
                gallery, queries, own = self._searched(model, stage)
                check_scale(usual_range_of(gallery))
                plain = self._plain_scores(gallery, queries, own, trainer)
            except InputError as error:  # not worth failing the run
                warn(f"The plain measure is left out. {error}")
                plain = {}
            scores |= {f"{prefix}plain_{name}": value for name, value in plain.items()}
        return scores

    def _keep_evaluation(self, name: str, model: Model) -> None:
        if isinstance(model.last_evaluation, Evaluation):  # spawned processes keep theirs
            self._evaluations[name] = model.last_evaluation

    def _searched(
        self, model: Model, stage: str
    ) -> tuple[SequenceSet, SequenceSet, OwnSequences | None]:
        if (evaluation := model.last_evaluation) is not None:
            return evaluation.gallery, evaluation.queries, evaluation.own
        data = self.datamodule
        if not isinstance(data, BaseDataModule):
            raise InputError("Spawned processes keep the sequences of your DataModule. Use ddp.")
        data.setup("test" if stage == "test" else "validate")
        gallery = gallery_for(stage, data, None)
        return gallery, data.split(stage), own_sequences(stage, data, gallery, None)

    def _plain_scores(
        self, gallery: SequenceSet, queries: SequenceSet, own: OwnSequences | None, trainer: Trainer
    ) -> dict[str, float]:
        measure = self._plain_measure()
        if isinstance(measure, OPW) and self.config_init.plain is True:
            # OPW's parameters presume costs near 1, which raw frames seldom have.
            spread = 2 * float(gallery.sequences().frames.var(0, correction=0).sum())
            measure = replace(measure, cost_scale=1 / (spread or 1.0))
        ranks = workarounds.ranks_of(trainer)
        evaluator = evaluator_for(lambda xs: xs, measure, gallery, self.model.k, ranks, own)
        hidden = trainer.progress_bar_callback is None or not trainer.is_global_zero
        with tqdm(total=len(queries), desc="Plain measure", leave=False, disable=hidden) as bar:
            for batch in queries.batches(4096):
                evaluator.update(batch)
                bar.update(len(batch))
        return evaluator.evaluation(queries).scores()

    def _plain_measure(self) -> Measure:
        if isinstance(self.config_init.plain, Measure):
            return self.config_init.plain
        return self.model.measure if isinstance(self.model.measure, DTW | OPW) else DTW()

    def _titles(self, scored: str, prefix: str, metrics: dict[str, float]) -> dict[str, str]:
        titles = {f"{self.model.display_name()} ({scored})": prefix}
        if f"{prefix}plain_map" in metrics:
            plain = f"Plain {type(self._plain_measure()).__name__} ({scored})"
            titles = {plain: f"{prefix}plain_", **titles}
        return titles

    def _cross_validate(self, folds: int) -> dict[str, float]:
        data, scores = self.datamodule, []
        if not isinstance(data, BaseDataModule):
            raise InputError("--folds needs a DataModule of this package. Use --data.train FILE.")

        def start() -> tuple[Model, Trainer]:
            fresh = self.parser.instantiate_classes(self.config)
            return fresh["model"], unrecorded_trainer(**self._trainer_settings(fresh))

        for fold, (model, trainer) in enumerate(cross_validate(data, folds, start)):
            scores.append(self._score(trainer, model, "test", "cv/"))
            self._keep_evaluation(f"fold {fold}", model)
        summary: dict[str, float] = {}
        for name in set(scores[0]).intersection(*scores):  # a mean needs every fold
            values = [fold[name] for fold in scores]
            summary |= {f"{name}_fold{i}": value for i, value in enumerate(values)}
            summary |= {name: statistics.mean(values), f"{name}_std": statistics.stdev(values)}
        return summary
