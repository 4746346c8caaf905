"""How readily a sequence should be taken for one of an unseen class."""

from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.in_memory import SetDataModule
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.described_rivals import REHEARSED_PARTS
from lightning_rvsml.training.fit import device_settings, fit_alone
from lightning_rvsml.training.loaders import own_data
from lightning_rvsml.zero_shot.descriptions import with_vectors
from lightning_rvsml.zero_shot.semantic import Semantic, in_space_of

_SHARES = np.arange(1, 19) / 20  # of seen sequences that are taken for unseen ones
_HELD_OUT = 1 / 3  # of the training set is held out from a rehearsal, by groups if there are any
_MOST_QUERIES = 2000


class NoveltyGate(Callback):
    """Lets a model with `Semantic` targets tell seen classes from unseen ones.

    Before the fit, it rehearses: a new model like this one is trained without a quarter of the
    seen classes, which are then enrolled by description. The share of seen sequences that is best
    given up to them, by the harmonic mean, is stored in the model. Descriptions that are enrolled
    later use it, as do `ZeroShotEvaluation` and `predict(xs, phrases=..., reject="gate")`.

    Args:
        rehearsals: From 1 to 4, each with other classes. One costs about half a fit.
    """

    def __init__(self, *, rehearsals: int = 4) -> None:
        check_count("rehearsals", rehearsals)
        if rehearsals > REHEARSED_PARTS:
            raise InputError(f"rehearsals must be at most {REHEARSED_PARTS}, not {rehearsals}.")
        self.rehearsals = rehearsals

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model, data = _checked(pl_module, own_data(trainer, "fit"))
        if model.calibration.gate is not None:  # the fit is resumed
            return
        if (trainer.max_epochs or -1) < 0 and trainer.max_steps < 0:
            raise InputError("NoveltyGate rehearses a whole fit. Set max_epochs or max_steps.")
        order = np.random.default_rng(data.seed).permutation(data.split("gallery").labels.unique())
        parts = np.array_split(order, min(REHEARSED_PARTS, len(order) // 2))[: self.rehearsals]
        accuracies = []
        for number, played in enumerate(parts):
            rank_zero_info(f"Rehearsal {number + 1} of {len(parts)} for the gate")
            with seeded(data.seed + number, gpu=model.device.type == "cuda"):
                accuracies.append(_rehearse(trainer, model, data, played, data.seed + number))
        share = best_share(*np.mean(accuracies, 0))
        model.calibration = replace(model.calibration, gate=trainer.strategy.broadcast(share))


def best_share(seen: np.ndarray, unseen: np.ndarray) -> float:
    """Choose the share of best harmonic mean, smoothed, from the accuracies at each share."""
    harmonic = np.pad(2 * seen * unseen / np.maximum(seen + unseen, 1e-12), 2, "edge")
    return float(_SHARES[np.convolve(harmonic, [1, 2, 3, 2, 1], "valid").argmax()])


def _checked(model: Any, data: BaseDataModule | None) -> tuple[SequenceModel, BaseDataModule]:
    if not isinstance(model, SequenceModel) or not isinstance(model.virtual, Semantic) or not data:
        raise InputError(
            "NoveltyGate needs a model of this package with virtual=Semantic() (--model.virtual "
            "Semantic), and a DataModule of this package."
        )
    if not model.keep_gallery:
        raise InputError("NoveltyGate needs the training sequences. Set keep_gallery=True.")
    if (count := len(data.split("gallery").present_classes())) < 4:
        raise InputError(
            f"NoveltyGate needs four seen classes, so that two can play the unseen, not {count}. "
            "Leave it out, and give predict a share as reject=."
        )
    return model, data


def _rehearse(
    trainer: Trainer, model: SequenceModel, data: BaseDataModule, played: np.ndarray, seed: int
) -> np.ndarray:
    """Measure the accuracies of the seen and the played classes, at each of the shares."""
    known = data.split("gallery")
    labels = known.labels.numpy()
    (rest, held), plays = known.division.split(_HELD_OUT, seed), np.isin(labels, played)
    if not (held & plays).any() or not (held & ~plays).any():
        raise _too_little(known)
    twin = _fitted_twin(trainer, model, data, known.subset(rest & ~plays))
    queries = known.subset(held).thinned(_MOST_QUERIES, seed)
    unseen = np.isin(queries.labels.numpy(), played)
    truth = [queries.classes[i] for i in queries.labels.tolist()]

    predictor = twin.as_predictor()
    sequences = predictor.schema.through_front(queries.sequences())
    assert isinstance(twin.virtual, Semantic)
    descriptions = with_vectors(data.described()).only(data.classes[i] for i in played)
    choices = in_space_of(predictor, twin.virtual, descriptions)
    try:
        predictor = predictor.describing(choices)
    except InputError as error:
        raise _too_little(known) from error
    rivals = predictor.described()
    assert rivals is not None
    own = twin.as_predictor().decide(sequences, twin.k, None).labels.astype(object)
    highest, best = predictor.described_logits(sequences).max(1)
    right = np.where(unseen, np.array(rivals.labels, object)[best], own) == np.array(truth, object)
    taken = np.stack([(highest > rivals.threshold_for(share)).numpy() for share in _SHARES])
    return np.stack([(right & ~taken)[:, ~unseen].mean(1), (right & taken)[:, unseen].mean(1)])


def _too_little(known: SequenceSet) -> InputError:
    return InputError(
        "NoveltyGate cannot hold out sequences to rehearse with: classes need at least three "
        f"{known.division.unit}. Add data, or leave it out."
    )


def _fitted_twin(
    trainer: Trainer, model: SequenceModel, data: BaseDataModule, train: SequenceSet
) -> SequenceModel:
    """Fit a model like this one. It validates if the model does, since that decides novelty."""
    validates = "val" in data.splits and trainer.enable_validation
    fraction = len(data.splits["val"]) / len(data.splits["gallery"]) if validates else 0
    part = SetDataModule(
        whole=data,
        train=train,
        val_fraction=None if fraction >= 0.5 else fraction,
        batch_size=data.training_batch_size(),
        seed=data.seed,
    )
    twin, epochs = type(model)(**model.hparams), trainer.max_epochs or -1
    twin.k = min(model.k, len(train))
    fit_alone(
        twin,
        part,
        **device_settings(model.device),
        max_epochs=epochs,
        max_steps=trainer.max_steps,
        limit_train_batches=trainer.limit_train_batches,
        check_val_every_n_epoch=epochs if epochs > 0 and trainer.max_steps < 0 else 1,
    )
    return twin
