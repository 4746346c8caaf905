"""The command line's part in zero-shot recognition."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from lightning_rvsml.callbacks.zero_shot import ZeroShotEvaluation
from lightning_rvsml.cli.predict import PredictionTable
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.predictions import write_predictions
from lightning_rvsml.labels import label_array
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.phrases import phrase_distances
from lightning_rvsml.virtual.semantic import Semantic

_RUNNERS_UP = 5
_EXITING = ("-h", "--help", "--print_config")
_ROWS = {
    "zero_shot_": "Unseen classes, among themselves",
    "generalized_unseen_": "Unseen classes, among all",
    "generalized_seen_": "Seen classes, among all",
}


def with_default_measure(parser: LightningArgumentParser, args: list[str]) -> list[str]:
    """Make Sinkhorn the measure to start from, if the options settle on `Semantic` targets."""
    if not any("Semantic" in _text(option) for option in args):
        return args
    probe, remaining = [], iter(args)
    for option in remaining:
        flag, equals, _ = option.partition("=")
        if flag.replace(".init_args", "").startswith("--model.measure."):
            if not equals:
                next(remaining, None)
        elif flag not in _EXITING and not flag.endswith(".help"):
            probe.append(option)
    virtual = parser.parse_args(probe).model.init_args.get("virtual")
    if not str(getattr(virtual, "class_path", "")).endswith(".Semantic"):
        return args
    return [args[0], "--model.measure=Sinkhorn", *args[1:]]  # the first names the default model


def _text(option: str) -> str:
    """An option, and the content of the file that it names."""
    value = option.partition("=")[2] or option
    try:
        is_config = option.startswith("--config=") or value.endswith((".yaml", ".yml", ".json"))
        return option + (Path(value).read_text(encoding="utf-8") if is_config else "")
    except (OSError, ValueError):
        return option


def zero_shot_callbacks(instances: Any, callbacks: list[Callback]) -> list[Callback]:
    """The evaluation that a semantic model with unseen classes calls for, unless it is there."""
    semantic = isinstance(getattr(instances["model"], "virtual", None), Semantic)
    wanted = semantic and getattr(instances["data"], "unseen_classes", None)
    if not wanted or scores_unseen(callbacks):
        return []
    return [ZeroShotEvaluation(figures=instances.get("figures", True))]


def scores_unseen(callbacks: list[Callback]) -> bool:
    return any(isinstance(callback, ZeroShotEvaluation) for callback in callbacks)


def zero_shot_rows(metrics: dict[str, float]) -> dict[str, str]:
    """Titles, and the prefixes of their metrics, for the table of scores."""
    return {
        t: f"test/{prefix}" for prefix, t in _ROWS.items() if f"test/{prefix}accuracy" in metrics
    }


def predict_phrases(
    trainer: Trainer,
    model: SequenceModel,
    data: BaseDataModule,
    phrases: Any,
    table: PredictionTable,
) -> None:
    """Write the nearest of the phrases for each sequence, and the runners-up."""
    # One process on the CPU does it, so the Trainer only tells the data whose features to read.
    trainer.strategy.connect(model)
    data.trainer = trainer
    data.prepare_data()
    data.setup("predict")
    split = data.predict_split()
    model._check_features(split.source, "predict")
    labels, distances = phrase_distances(model, split.sequences(), phrases, data.word_vectors)
    distances, order = distances.sort(dim=1, stable=True)
    ranked = label_array(labels)[order[:, :_RUNNERS_UP].numpy()]
    write_predictions(
        table.destination,
        ids=split.ids,
        labels=ranked[:, 0],
        distances=distances[:, 0],
        neighbor_labels=ranked,
        neighbor_distances=distances[:, :_RUNNERS_UP],
    )
