"""What `rvsml run` and `rvsml predict` do for zero-shot recognition."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.predictions import write_predictions
from lightning_rvsml.models.model import Model
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.phrases import choose_phrases
from lightning_rvsml.retrieval.predictor import Reject, Search
from lightning_rvsml.training.loaders import schema_for_files
from lightning_rvsml.training.virtual.base import described
from lightning_rvsml.zero_shot.evaluation import ZeroShotEvaluation
from lightning_rvsml.zero_shot.semantic import Semantic

_RUNNERS_UP, _MOST_SHOWN = 5, 20
_ROWS = {
    "zero_shot_": "Unseen classes, among themselves",
    "generalized_unseen_": "Unseen classes, among all",
    "generalized_seen_": "Seen classes, among all",
}


def zero_shot_callbacks(
    model: Model, data: Any, callbacks: list[Callback], *, figures: bool
) -> list[Callback]:
    """Make the evaluation for a semantic model with unseen classes, unless `callbacks` has it."""
    unseen = isinstance(data, BaseDataModule) and data.unseen_classes
    wanted = (
        unseen
        and isinstance(getattr(model, "virtual", None), Semantic)
        and not scores_unseen(callbacks)
    )
    return [ZeroShotEvaluation(figures=figures)] if wanted else []


def scores_unseen(callbacks: list[Callback]) -> bool:
    """Tell whether any of the callbacks is a `ZeroShotEvaluation`."""
    return any(isinstance(callback, ZeroShotEvaluation) for callback in callbacks)


def zero_shot_rows(metrics: dict[str, float]) -> dict[str, str]:
    """Give titles, and the prefixes of their metrics, for the table of scores."""
    return {
        t: f"test/{prefix}" for prefix, t in _ROWS.items() if f"test/{prefix}accuracy" in metrics
    }


def predict_phrases(
    model: SequenceModel,
    data: Any,
    phrases: Any,
    destination: str | Path,
    search: Search | None,
    reject: Reject | None,
) -> None:
    """Write each sequence's nearest phrases. With `reject`, a familiar one keeps its own label."""
    if not isinstance(data, BaseDataModule):
        raise InputError("--phrases needs a DataModule of this package. Use --data.predict FILE.")
    predictor = model.as_predictor()
    data.match_model(schema_for_files(model))
    data.prepare_data()
    data.setup("predict")
    split = data.predict_split()
    predictor.schema.check_set(split, "predict", data.feature_names)
    sequences = split.sequences()
    if data.may_be_padded(split):
        sequences = predictor.schema.unpadded(sequences)
    sequences = predictor.schema.through_front(sequences)
    choices = described(model.virtual).describe(phrases, data.word_vectors, predictor)
    print(phrases_read(choices.phrases))
    found = choose_phrases(predictor, choices, sequences, model.k, search, reject)
    write_predictions(
        destination,
        ids=split.ids,
        labels=found.labels,
        novelty=found.novelty,
        distances=found.distances[:, 0],
        neighbor_labels=found.ranked[:, :_RUNNERS_UP],
        neighbor_distances=found.distances[:, :_RUNNERS_UP],
    )


def phrases_read(phrases: dict[Label, str]) -> str:
    """Show how phrases were read, since a comma in a typed list parts two of them."""
    shown = [
        repr(text) if label == text else f"{label}: {text!r}" for label, text in phrases.items()
    ]
    more = [f"and {len(shown) - _MOST_SHOWN:,} more"] * (len(shown) > _MOST_SHOWN)
    return "\n  ".join([f"Phrases read: {len(shown):,}", *shown[:_MOST_SHOWN], *more])
