"""The training set behind a user's loader, which a model normalises by and later searches."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from lightning.pytorch import LightningModule
from torch.utils import data as torch_data

from lightning_rvsml import workarounds
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequences import Sequences, check_features, concatenate
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.modules.batches import labelled

_MOST_SEQUENCES = 1_000_000
_MOST_VALUES = 2**30
_TOO_LARGE = (
    f"A model keeps its training set in memory, up to {_MOST_SEQUENCES:,} sequences and "
    f"{_MOST_VALUES:,} values from a loader. End an endless loader with limit_train_batches, or "
    "give SequenceDataModule memory-mapped Sequences."
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Collected(BaseDataModule):
    train: Part

    def load(self) -> Parts:
        return Parts(train=self.train)


def collect_training_set(model: LightningModule, ranks: Ranks) -> BaseDataModule:
    """Read the Trainer's loader once, without using up any random numbers."""
    loader, size = workarounds.training_loader(model.trainer), None
    if isinstance(loader, Iterator | list | tuple | dict):
        raise InputError(
            f"The training data must be one loader that can be read repeatedly, not a "
            f"{type(loader).__name__}. Pass a DataLoader or a DataModule."
        )
    with seeded(0, gpu=False):
        if (ids := _drawn_indices(loader)) is not None:
            size, loader = loader.batch_size, _one_by_one(loader, ids)
        elif type(model.trainer.limit_train_batches) is int:
            loader = islice(loader, model.trainer.limit_train_batches)
        sequences, labels = _read(workarounds.after_batch_hooks(model, one) for one in loader)
    if ids is None or len(ids) != len(labels):
        ids = list(range(len(labels)))
    if ranks.count > 1:  # each may have read the whole set, or a share of its own
        checksum = zlib.crc32(sequences.frames.numpy().data, zlib.crc32(pickle.dumps(labels)))
        if len(set(ranks.gather([checksum]))) > 1:
            sequences = concatenate(ranks.gather([sequences]))
            labels, ids = ranks.gather(labels), ranks.gather(ids)
    data = _Collected(train=Part(sequences, labels, ids), val_fraction=0, batch_size=size)
    data.setup("fit")
    return data


def _drawn_indices(loader: Any) -> list[int] | None:
    """The members of its dataset that a loader may draw: a sampler can keep some for validation."""
    if not isinstance(loader, torch_data.DataLoader) or loader.batch_sampler is None:
        return None
    if isinstance(loader.dataset, torch_data.IterableDataset):
        return None
    plain = type(loader.batch_sampler) is torch_data.BatchSampler
    sampler: Any = loader.batch_sampler.sampler if plain else None  # type: ignore[attr-defined]
    drawn: Iterable[Any] = chain.from_iterable(loader.batch_sampler) if sampler is None else sampler
    if type(sampler) in (torch_data.RandomSampler, torch_data.SequentialSampler):
        drawn = range(len(sampler.data_source))
    elif type(sampler) is torch_data.DistributedSampler:
        drawn = range(len(sampler.dataset))  # type: ignore[arg-type]
    elif type(sampler) is torch_data.WeightedRandomSampler:
        drawn = sampler.weights.nonzero()[:, 0].tolist()
    try:
        indices = sorted({index.__index__() for index in islice(drawn, _MOST_SEQUENCES + 1)})
    except AttributeError:  # a dataset with keys of another kind
        return None
    if len(indices) > _MOST_SEQUENCES:
        raise InputError(_TOO_LARGE)
    return indices


def _one_by_one(loader: Any, indices: list[int]) -> Iterable[Any]:
    """So that no sequence is dropped, padded for another's sake, or moved by a sorting collate."""
    return torch_data.DataLoader(
        loader.dataset,
        sampler=indices,
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )


def _read(batches: Iterable[Any]) -> tuple[Sequences, list[Label]]:
    parts: list[Sequences] = []
    labels: list[Label] = []
    values = 0
    for batch in batches:
        sequences, more = labelled(batch)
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
    return concatenate(parts), labels
