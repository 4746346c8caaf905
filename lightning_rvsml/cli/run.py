"""`rvsml run`: fit, score beside the plain measure, and fill the run's folder."""

import statistics
from functools import partial
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_rvsml.cli.commands import STAGE_NAMES, Command
from lightning_rvsml.cli.plain_row import PlainRow
from lightning_rvsml.cli.rejection import rejection_report
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.readers.archive import archive_files
from lightning_rvsml.data.writing import write_table
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.models.model import Model
from lightning_rvsml.models.plain import PlainDistance
from lightning_rvsml.models.rocket import RocketRVSML
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.plots.canvas import as_png
from lightning_rvsml.plots.mistakes import mistakes
from lightning_rvsml.plots.run import confusion_of
from lightning_rvsml.retrieval.diagnosis import (
    feature_importance,
    group_scores,
    importance_sample,
    suspects,
)
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.predictor import Search
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.fit import cross_validate, unrecorded_trainer
from lightning_rvsml.training.scoring import gallery_for, own_sequences
from lightning_rvsml.zero_shot.command import scores_unseen

_AUTOMATIC_FOLDS = 5


class Run(Command):
    def instantiate_classes(self) -> None:
        self._folds = self._folds_wanted()
        key = "data.init_args.val_fraction"
        if self._folds is not None and self.config.get(key, 0.0) is None:
            self.config[key] = 0.0  # the folds are the held-out data
        super().instantiate_classes()

    def run(self) -> None:
        self._rows: dict[str, str] = {}
        self._scored: dict[str, Model] = {}  # the model of each fold and of the final score
        metrics = {} if self._folds is None else self._cross_validate(self._folds)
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
            plain, self._scored[stage] = self._plain_row(), self.model
            metrics |= self._score(self.trainer, self.model, stage, f"{stage}/", plain)
            metrics |= self._explain_stage(stage)
            self._add_rows(STAGE_NAMES[stage], f"{stage}/", metrics, plain)
        if stage != "test" and scores_unseen(workarounds.callbacks_of(self.trainer)):
            metrics |= self.trainer.test(self.model, self.datamodule, verbose=False)[0]
        if not self._rows and "unseen" not in splits:
            warn(
                "There is no score, since there is no test data and nothing is held out. That "
                "takes a val_fraction above 0, and classes with two sequences."
            )
        # Pictures and tables show sequences that their model has not learned from.
        shown = [self.model] if stage or not self._scored else list(self._scored.values())
        if self.config.figures and self.trainer.is_global_zero:
            self._draw(shown, splits.get("train"))
        if self.config.diagnose and not self.model.continuous and self.trainer.is_global_zero:
            self._diagnose(shown[0], splits.get(stage or ""))
            metrics |= self._rejection(shown)
        self._report(self._rows, metrics)

    def _folds_wanted(self) -> int | None:
        """Resolve "auto": folds take the place of the part that would be held out by default."""
        if self.config.folds != "auto":
            return self.config.folds
        data = self.config.data.get("init_args") or {}
        others = data.get("val") or data.get("test") or data.get("val_fraction")
        lacks_a_test = "val_fraction" in data and data.get("train") and not others
        is_archive = not data.get("path_pattern") and archive_files(data.get("train"))
        return _AUTOMATIC_FOLDS if lacks_a_test and not is_archive else None

    def _draw(self, models: list[Model], examples: SequenceSet | None) -> None:
        figures = models[0].figures(examples)
        scored = [
            (model.as_predictor(), model.last_evaluation)
            for model in models
            if isinstance(model, SequenceModel) and model.last_evaluation is not None
        ]
        if len(scored) > 1:
            figures["confusion_matrix"] = confusion_of([evaluation for _, evaluation in scored])
        try:
            if (figure := mistakes(scored)) is not None:
                figures["mistakes"] = figure
        except InputError as error:  # not worth failing the run
            warn(f"The figure mistakes is left out. {error}")
        for name, figure in figures.items():
            write_bytes(self._path(f"{name}.png"), as_png(figure))

    def _diagnose(self, judged: Any, scored: SequenceSet | None) -> None:
        """Write the tables. The model `judged` has not learned from the split `scored`."""
        predictor = self.model.as_predictor()
        queries = judged.last_evaluation.queries if judged.last_evaluation else scored
        evaluations = {name: model.last_evaluation for name, model in self._scored.items()}
        tables = {"groups": partial(group_scores, {n: e for n, e in evaluations.items() if e})}
        if predictor.gallery.sequences is not None:
            tables["suspects"] = partial(suspects, predictor)
        if queries:
            search: Search = "virtual" if predictor.decides_by_scores() else "shortlist"
            arguments = judged.as_predictor(), queries, judged.k, search
            tables["features"] = partial(feature_importance, *arguments)
            sample, blocks = importance_sample(predictor, queries)
            if len(sample) < len(queries) and blocks > 1 and not predictor.schema.front:
                self.notes.append(f"features.csv is estimated on {len(sample)} of the sequences.")
        for name, table in tables.items():
            try:
                if columns := table():
                    write_table(self._path(f"{name}.csv"), columns)
            except InputError as error:  # not worth failing the run
                warn(f"The table of {name} is left out. {error}")

    def _rejection(self, judged: list[Any]) -> dict[str, float]:
        """Note how well the models reject, if they were scored and will be able to once saved."""
        if not all(model.last_evaluation and model.keep_gallery for model in judged):
            return {}
        try:
            found = rejection_report(judged)
        except InputError as error:  # not worth failing the run
            self.notes.append(f"Rejection is not measured. {error}")
            return {}
        self.notes += found.lines
        return {f"reject/{name}": value for name, value in found.metrics.items()}

    def _score(
        self, trainer: Trainer, model: Model, stage: str, prefix: str, plain: PlainRow | None
    ) -> dict[str, float]:
        """Give what the stage logs and the plain scores, with `prefix` in place of the stage."""
        loop = trainer.test if stage == "test" else trainer.validate
        [logged] = loop(model, self.datamodule, verbose=False)
        scores = {name.replace(f"{stage}/", prefix, 1): value for name, value in logged.items()}
        try:
            found = plain.scores(*self._searched(model, stage), trainer) if plain else {}
        except InputError as error:  # not worth failing the run
            warn(f"The plain measure is left out. {error}")
            found = {}
        return scores | {f"{prefix}plain_{name}": value for name, value in found.items()}

    def _searched(
        self, model: Model, stage: str
    ) -> tuple[SequenceSet, SequenceSet, OwnSequences | None]:
        if (evaluation := model.last_evaluation) is not None:
            return evaluation.gallery, evaluation.queries, evaluation.own
        data = self.datamodule
        if not isinstance(data, BaseDataModule):
            raise InputError("Spawned processes keep the sequences of your DataModule. Use ddp.")
        data.setup("test" if stage == "test" else "validate")
        data = data.through(model.front)
        gallery = gallery_for(stage, data, None)
        return gallery, data.split(stage), own_sequences(stage, data, gallery, None)

    def _plain_row(self, folds: int = 1) -> PlainRow | None:
        model, given, data = self.model, self.config_init.plain, self.datamodule
        if given is False or model.continuous or isinstance(model, PlainDistance):
            return None
        own = model.measure if isinstance(model.measure, DTW | OPW) else DTW()
        return PlainRow(
            measure=given if isinstance(given, Measure) else own,
            k=model.k,
            exact=given is not True or (isinstance(data, BaseDataModule) and data.is_benchmark),
            scales_costs=not isinstance(given, Measure),
            is_quick=isinstance(model, RocketRVSML),
            folds=folds,
        )

    def _add_rows(
        self, scored: str, prefix: str, metrics: dict[str, float], plain: PlainRow | None
    ) -> None:
        if plain is not None and f"{prefix}plain_map" in metrics:
            self._rows[f"{plain.title()} ({scored})"] = f"{prefix}plain_"
            self.notes += plain.notes()
        self._rows[f"{self.model.display_name()} ({scored})"] = prefix

    def _cross_validate(self, wanted: int) -> dict[str, float]:
        data, scores, sizes = self.datamodule, [], []
        if not isinstance(data, BaseDataModule):
            raise InputError("--folds needs a DataModule of this package. Use --data.train FILE.")
        data.prepare_data()
        if self.config.folds == "auto":
            wanted = max(min(wanted, len(data.training_set())), 2)
        if (folds := data.count_folds(wanted)) < 2:
            return {}

        def start() -> tuple[Model, Trainer]:
            fresh = self.parser.instantiate_classes(self.config)
            return fresh["model"], unrecorded_trainer(**self._trainer_settings(fresh))

        plain = self._plain_row(folds)
        for fold, (model, trainer) in enumerate(cross_validate(data, wanted, start)):
            scores.append(self._score(trainer, model, "test", "cv/", plain))
            self._scored[f"fold {fold}"] = model
            sizes.append(len(model.last_evaluation.queries) if model.last_evaluation else 1)
        summary: dict[str, float] = {}
        for name in set(scores[0]).intersection(*scores):  # a mean needs every fold
            values = [fold[name] for fold in scores]
            summary |= {f"{name}_fold{i}": value for i, value in enumerate(values)}
            summary[name] = statistics.fmean(values, sizes)
            summary[f"{name}_std"] = statistics.stdev(values)
        evaluations = [model.last_evaluation for model in self._scored.values()]
        summary |= self._explain(evaluations, f"{folds} folds", "cv/", data.training_set())
        self._add_rows(f"{folds} folds", "cv/", summary, plain)
        return summary
