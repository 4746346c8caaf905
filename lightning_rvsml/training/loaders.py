"""Where a Trainer's data comes from, and the training set behind a user's loader."""

import pickle
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from numbers import Integral
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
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
from lightning_rvsml.training.batches import labelled, states_lengths
from lightning_rvsml.training.data import TrainingData

_MOST_SEQUENCES = 1_000_000
_MOST_VALUES = 2**30
_PASSES = 30  # passes in a row without a new index, after which a sampler counts as exhausted
_TOO_LARGE = (
    f"A model keeps its training set in memory, up to {_MOST_SEQUENCES:,} sequences and "
    f"{_MOST_VALUES:,} values from a loader. End an endless loader with limit_train_batches, or "
    "give SequenceDataModule memory-mapped Sequences."
)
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
    loader, size = workarounds.training_loader(model.trainer), None
    if isinstance(loader, Iterator | list | tuple | dict):
        raise InputError(
            f"The training data must be one loader that can be read repeatedly, not a "
            f"{type(loader).__name__}. Pass a DataLoader or a DataModule."
        )
    read = getattr(loader, "dataset", None)
    with seeded(0, gpu=False), evaluating(model):
        if (ids := _drawn_indices(loader)) is not None:
            size, loader = loader.batch_size, _one_by_one(loader, ids)
        elif type(model.trainer.limit_train_batches) is int:
            loader = islice(loader, model.trainer.limit_train_batches)
        batches = (workarounds.after_batch_hooks(model, one) for one in loader)
        sequences, labels, exact = _read(batches)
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


def _drawn_indices(loader: Any) -> list[int] | None:
    """List the members of its dataset that a loader may draw. A sampler can keep some back."""
    if not isinstance(loader, torch_data.DataLoader):
        return None
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    batched = loader.batch_sampler is not None or isinstance(sampler, torch_data.BatchSampler)
    if not batched or isinstance(loader.dataset, torch_data.IterableDataset):
        return None
    inner: Any = sampler.sampler if type(sampler) is torch_data.BatchSampler else None
    if type(inner) in (torch_data.RandomSampler, torch_data.SequentialSampler):
        drawn: Collection[Any] = range(len(inner.data_source))
    elif type(inner) is torch_data.DistributedSampler:
        drawn = range(len(inner.dataset))  # type: ignore[arg-type]
    elif type(inner) is torch_data.WeightedRandomSampler:
        drawn = inner.weights.nonzero()[:, 0].tolist()
    else:
        drawn = _ever_drawn(lambda: chain.from_iterable(sampler) if inner is None else inner)
    if len(drawn) > _MOST_SEQUENCES:
        raise InputError(_TOO_LARGE)
    return sorted(map(int, drawn)) if all(isinstance(i, Integral) for i in drawn) else None


def _ever_drawn(one_pass: Callable[[], Iterable[Any]]) -> set[Any]:
    """Collect indices over many passes, since a balancing sampler skips some in each."""
    drawn: set[Any] = set()
    fruitless = draws = 0
    while fruitless < _PASSES and draws < 5 * _MOST_SEQUENCES:
        indices = [
            i.item() if isinstance(i, Tensor) else i
            for i in islice(one_pass(), _MOST_SEQUENCES + 1)
        ]
        fruitless = fruitless + 1 if drawn.issuperset(indices) else 0
        drawn.update(indices)
        draws += len(indices)
    return drawn


def _one_by_one(loader: Any, indices: list[int]) -> Iterable[Any]:
    """Load singly, so that no sequence is dropped, padded, or moved by a sorting collate."""
    collates = loader.batch_sampler is not None  # else the dataset takes lists of indices
    return torch_data.DataLoader(
        loader.dataset,
        batch_size=1 if collates else None,
        sampler=indices if collates else [[index] for index in indices],
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )


def _read(batches: Iterable[Any]) -> tuple[Sequences, list[Label], bool]:
    """Join the sequences and the labels, and say whether the batches stated their lengths."""
    parts: list[Sequences] = []
    labels: list[Label] = []
    values, exact = 0, True
    for batch in batches:
        sequences, more = labelled(batch)
        exact = exact and states_lengths(batch)
        first = parts[0] if parts else sequences
        reference = f"the first has shape {tuple(first[0].shape)}"
        check_features(sequences, first.features, name="A sequence", reference=reference)
        # A copy, since a worker's tensor keeps a file open.
        parts.append(sequences.with_frames(sequences.frames.detach().cpu().clone()))
        labels += more
        values += sequences.frames.numel()
        if len(labels) > _MOST_SEQUENCES or values > _MOST_VALUES:
            raise InputError(_TOO_LARGE)
    if not parts:
        raise InputError("The training loader gives no batch.")
    return concatenate(parts), labels, exact
