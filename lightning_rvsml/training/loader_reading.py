"""Reading a user's loader outside the Trainer's loops: whole, in order, and without chance."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.utils import data as torch_data

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.seeding import seeded

MOST_SEQUENCES = 1_000_000
_PASSES = 30  # passes in a row without a new index, after which a sampler counts as exhausted
_PROBED, _PROBED_IN_TURN = 16, 256  # members that are loaded twice: by index, or from a stream


def gallery_loader(datamodule: Any, given: Any) -> Any:
    """Give the loader of a clean gallery: the `given` one, or the DataModule's, or else None."""
    make = getattr(datamodule, "gallery_dataloader", None)
    return make() if given is None and make is not None else given


def check_repeatable(loader: Any, name: str) -> None:
    """Refuse what is not one loader that can be read again and again."""
    if isinstance(loader, Iterator | list | tuple | dict):
        raise InputError(
            f"The {name} must be one loader that can be read repeatedly, not a "
            f"{type(loader).__name__}. Pass a DataLoader or a DataModule."
        )


def check_not_random(loader: Any, read: Callable[[Any], Any], remedy: str) -> None:
    """Refuse a loader whose sequences change from one reading to the next.

    Args:
        loader: Any loader that can be read repeatedly.
        read: Gives the sequences and the labels of one of its batches.
        remedy: How to give a clean loader, besides by the DataModule.
    """
    indices, draws = drawn_indices(loader), []
    if indices is not None:
        loader = in_order(loader, indices[:: 1 + len(indices) // _PROBED], 1, workers=False)
    for seed in (1, 2):
        with seeded(seed, gpu=False):
            pairs = (pair for batch in loader for pair in zip(*read(batch), strict=True))
            draws.append([(checksum(x), label) for x, label in islice(pairs, _PROBED_IN_TURN)])
    first, second = draws
    labels = [[label for _, label in draw] for draw in draws]
    # A stream may shuffle, and then only its end or its labels show that it gave the same members.
    alike = len(first) < _PROBED_IN_TURN or (labels[0] == labels[1] and len({*labels[0]}) > 1)
    shared = len({*first} & {*second}) / max(len({*first}), 1)
    if not first or (first == second if indices is not None else not alike or shared > 0.5):
        return
    raise InputError(
        "The loader changes its sequences at random, and one such draw would be the gallery that "
        f"is searched. Give a loader without augmentation too: {remedy}, or from a method "
        "gallery_dataloader() of your DataModule."
    )


def checksum(sequence: Tensor) -> int:
    """Give a 64-bit checksum of a sequence's values."""
    content = sequence.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
    return zlib.crc32(content) << 32 | zlib.adler32(content)


def drawn_indices(loader: Any) -> list[int] | None:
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
    if len(drawn) > MOST_SEQUENCES:
        raise InputError(
            f"A loader may hold up to {MOST_SEQUENCES:,} sequences. Give a Subset of its dataset."
        )
    return sorted(map(int, drawn)) if all(isinstance(i, Integral) for i in drawn) else None


def _ever_drawn(one_pass: Callable[[], Iterable[Any]]) -> set[Any]:
    """Collect indices over many passes, since a balancing sampler skips some in each."""
    drawn: set[Any] = set()
    fruitless = draws = 0
    while fruitless < _PASSES and draws < 5 * MOST_SEQUENCES:
        indices = [
            i.item() if isinstance(i, Tensor) else i for i in islice(one_pass(), MOST_SEQUENCES + 1)
        ]
        fruitless = fruitless + 1 if drawn.issuperset(indices) else 0
        drawn.update(indices)
        draws += len(indices)
    return drawn


def in_order(loader: Any, indices: list[int], size: int, *, workers: bool = True) -> Iterable[Any]:
    """Load the members at `indices` in batches of `size`, of which none is dropped."""
    batches = [indices[start : start + size] for start in range(0, len(indices), size)]
    # Without a batch sampler, the dataset takes lists of indices.
    sampling: Any = {"batch_sampler": batches}
    if loader.batch_sampler is None:
        sampling = {"sampler": batches, "batch_size": None}
    count = loader.num_workers * workers
    return torch_data.DataLoader(
        loader.dataset,
        collate_fn=loader.collate_fn,
        num_workers=count,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context if count else None,
        **sampling,
    )
