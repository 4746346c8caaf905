"""Where a Trainer's data comes from, and the training set behind a user's loader."""

import pickle
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch.utils import data as torch_data

from lightning_rvsml.core.axes import check_frames_first
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import AUDIO
from lightning_rvsml.core.labels import Label, warn_of_lookalikes
from lightning_rvsml.core.padding import padded_end, trimmed
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, check_features, concatenate
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.in_memory import SetDataModule
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import LengthsCheck, labelled, states_lengths
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.loader_reading import (
    MOST_SEQUENCES,
    check_not_random,
    check_repeatable,
    drawn_indices,
    gallery_loader,
    in_order,
)

_MOST_VALUES = 2**30
_TOO_LARGE = (
    f"A model keeps its training set in memory, up to {MOST_SEQUENCES:,} sequences and "
    f"{_MOST_VALUES:,} values from a loader. End an endless loader with limit_train_batches, or "
    "give SequenceDataModule memory-mapped Sequences."
)
_CLEAN = "as model.gallery_loader"
_TRANSPOSED = "If it is, transpose it; a batch of (padded, labels, lengths) confirms this reading."


def own_data(trainer: Trainer, stage: str) -> BaseDataModule | None:
    """Give the DataModule of this package whose batches a stage gets, if it gets any."""
    data, source = workarounds.datamodule_of(trainer), workarounds.source_of(trainer, stage)
    if not isinstance(data, BaseDataModule):
        return None
    split = source.dataset if isinstance(source, torch_data.DataLoader) else None
    owned = source is data or (isinstance(split, SequenceSet) and split.classes is data.classes)
    return data if owned else None


def introduce_to_data(model: Any) -> BaseDataModule | None:
    """Give our DataModule the model's schema. Return the DataModule if it needs a new `setup`."""
    trainer = workarounds.attached_trainer(model)
    if trainer is None or not trainer.state.fn:
        return None
    data = own_data(trainer, trainer.state.fn)
    if model.continuous != (data is not None and data.continuous):
        raise InputError(
            "StreamRVSML and StreamDataModule go together (--config stream). Other models take "
            "the events of recordings from FileDataModule(cut_events=True)."
        )
    if data is None:
        return None
    stale = data.expect_sound(_takes_sound(model))
    return data if data.match_model(schema_for_files(model)) or stale else None


def _takes_sound(model: Any) -> bool:
    return bool(model.front) and model.front.takes_sound


def schema_for_files(model: Any) -> Schema | None:
    """Give a model's schema with its enrolled classes too, which files may spell their own way."""
    if model.schema is None:
        return None
    return replace(model.schema, classes=list(dict.fromkeys(model.schema.classes + model.classes)))


def training_data(model: LightningModule, stage: str = "fit") -> TrainingData:
    """Find the whole training set of a model's Trainer."""
    data, ranks = own_data(model.trainer, stage), workarounds.ranks_of(model.trainer)
    return TrainingData.of(data or _collect(model, ranks), data is not None, ranks)


def _collect(model: LightningModule, ranks: Ranks) -> BaseDataModule:
    """Read the Trainer's loader once, without using up any random numbers."""
    trains = workarounds.training_loader(model.trainer)
    clean = gallery_loader(
        workarounds.datamodule_of(model.trainer), vars(model).get("gallery_loader")
    )
    loader, size = trains if clean is None else clean, None
    for one in (trains, loader):
        check_repeatable(one, "training data")
    read, hooked = getattr(loader, "dataset", None), partial(workarounds.after_batch_hooks, model)
    with seeded(0, gpu=False), evaluating(model):
        ids, limit = drawn_indices(loader), model.trainer.limit_train_batches
        is_cut = ids is None and clean is None and type(limit) is int  # it may make data as it goes
        if clean is None and not is_cut:
            check_not_random(loader, lambda one: labelled(hooked(one)), _CLEAN)
        if ids is not None:
            # Singly, so that no sequence is padded, or moved by a sorting collate.
            size, loader = getattr(trains, "batch_size", None), in_order(loader, ids, 1)
        elif is_cut:
            loader = islice(loader, int(limit))
        sequences, labels, exact = _read(map(hooked, loader))
    if ids is None or len(ids) != len(labels):
        ids = list(range(len(labels)))
    if ranks.count > 1:  # each may have read the whole set, or a share of its own
        checksum = zlib.crc32(sequences.frames.numpy().data, zlib.crc32(pickle.dumps(labels)))
        if len(set(ranks.gather([checksum]))) > 1:
            sequences = concatenate(ranks.gather([sequences]))
            labels, ids = ranks.gather(labels), ranks.gather(ids)
    if not exact and not _takes_sound(model):
        check_frames_first(sequences, "A batch", _TRANSPOSED)
        sequences = trimmed(sequences, padded_end(sequences, labels))
    warn_of_lookalikes(list(dict.fromkeys(labels)))
    train = replace(SequenceSet.of(sequences, labels), ids=[*ids])
    if isinstance(read, SequenceSet) and read.feature_names == AUDIO:  # which gets a front
        train = replace(train, feature_names=AUDIO, reading=read.reading)
    data = SetDataModule(train=train, val_fraction=0, batch_size=size)
    data.setup("fit")
    return data


def _read(batches: Iterable[Any]) -> tuple[Sequences, list[Label], bool]:
    """Join the sequences and the labels, and say whether the batches stated their lengths."""
    parts: list[Sequences] = []
    labels: list[Label] = []
    values, exact, lengths = 0, True, LengthsCheck()
    for batch in batches:
        sequences, more = labelled(batch, lengths)
        exact = exact and states_lengths(batch)
        first = parts[0] if parts else sequences
        reference = f"the first has shape {tuple(first[0].shape)}"
        check_features(sequences, first.features, name="A sequence", reference=reference)
        # A copy, since a worker's tensor keeps a file open.
        parts.append(sequences.with_frames(sequences.frames.detach().cpu().clone()))
        labels += more
        values += sequences.frames.numel()
        if len(labels) > MOST_SEQUENCES or values > _MOST_VALUES:
            raise InputError(_TOO_LARGE)
    if not parts:
        raise InputError("The training loader gives no batch.")
    lengths.finish()
    return concatenate(parts), labels, exact
