"""Calling the `encode` of any module, and keeping only what it gives for a whole loader."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, unpack_sequence

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, as_sequences, concatenate, moved
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import Fields, LengthsCheck, fields_of, first_stream, labelled
from lightning_rvsml.training.loader_reading import (
    MOST_SEQUENCES,
    check_not_random,
    checksum,
    drawn_indices,
    in_order,
)
from lightning_rvsml.training.padded_batches import before_blanks

_BATCH_SIZE = 16  # for a loader that states none
_ABOUT_PADDING = re.compile("mask|lengths|lens$")

_Part = tuple[list[int], Sequences, list[Label], list[int]]  # places, encodings, labels, checksums


class ModuleEncoder:
    """Encodes with a module in its Trainer's precision. Calling it takes `Sequences`.

    Args:
        trainer: The running Trainer.
        module: Its module.
        encode: What encodes. It also gets the lengths or a mask if it has such a parameter.
        unpack: Turns a user's batch into one of the usual forms.
        ignore_index: The label of sequences that are left out.
    """

    def __init__(
        self,
        trainer: Trainer,
        module: LightningModule,
        encode: Callable[..., Any],
        unpack: Callable[[Any], Any] | None,
        ignore_index: int,
    ) -> None:
        self._trainer, self._module, self._encode, self._unpack = trainer, module, encode, unpack
        # Our models cast and move their own input.
        self._ours = isinstance(getattr(module, "embedder", None), Embedder)
        self._ignore_index, (self._extras, self._needs_more) = ignore_index, _extras_of(encode)

    def __call__(self, sequences: Sequences) -> Sequences:
        given, module = sequences if self._ours else sequences.to(self._module.dtype), self._module
        if not self._ours or self._encode != module.encode:
            given = moved(given, module.device)
        return self._encoded(given.padded() if self._needs_more else given, _before(given.lengths))

    def check_not_random(self, loader: Any, remedy: str) -> None:
        """Refuse a loader that augments its sequences. `remedy` says how to give a clean one."""

        def read(batch: Any) -> tuple[list[Tensor], list[Label]]:
            fields = self._fields(batch)
            items = _items(fields)
            return items, as_labels(fields.labels, len(items))

        with seeded(0, gpu=False), evaluating(self._module):
            check_not_random(loader, read, remedy)

    def read(
        self, loader: Any, number: int = 0, *, most: int | None = None
    ) -> tuple[SequenceSet, list[int]]:
        """Encode a user's loader, each rank its share. Every rank must call this.

        Args:
            loader: Its members are read once each and in order, if it has indices.
            number: Its place among the stage's loaders, for the batch transfer hooks.
            most: Read only about so many members, from all over it.

        Returns:
            The encodings on the CPU, with their labels; and a checksum of each raw sequence.
        """
        ranks, check = workarounds.ranks_of(self._trainer), LengthsCheck()
        with seeded(0, gpu=False), evaluating(self._module):
            parts = [
                self._part(place, self._fields(batch, check, number, moves=True))
                for place, batch in self._own_batches(loader, drawn_indices(loader), most)
            ]
        check.finish(ranks)
        if not (parts := sorted(ranks.gather(parts), key=lambda part: part[0])):
            raise InputError("A loader gives no batch to encode.")
        _, encoded, *columns = zip(*parts, strict=True)
        labels, checksums = ([x for some in column for x in some] for column in columns)
        kept = [i for i, label in enumerate(labels) if label != self._ignore_index]
        if not kept:
            raise InputError(f"Every label of a loader is ignore_index, {self._ignore_index}.")
        encodings = concatenate(encoded) if len(kept) == len(labels) else concatenate(encoded)[kept]
        found = SequenceSet.of(encodings, [labels[i] for i in kept])
        return found, [checksums[i] for i in kept]

    def _own_batches(
        self, loader: Any, indices: list[int] | None, most: int | None
    ) -> Iterator[tuple[list[int], Any]]:
        """Give this rank's batches, each with a key that orders those of all ranks."""
        ranks, size = workarounds.ranks_of(self._trainer), getattr(loader, "batch_size", None)
        size, limit = size or _BATCH_SIZE, vars(self._trainer)["fast_dev_run"] or None
        batches: Iterable[Any] = loader
        if indices is not None:
            if most is not None and most < len(indices):
                indices = sorted(np.random.default_rng(0).permutation(indices)[:most].tolist())
            batches = in_order(loader, indices[:1], 1, workers=False)
        elif limit is None:
            limit = 1 + (MOST_SEQUENCES if most is None else most) // size
        # Each rank may have the whole set, or a share of its own.
        same = ranks.count == 1
        if not same:
            with seeded(0, gpu=False):
                first = [_checksums(self._fields(one)) for one in islice(batches, 1)]
            same = len(set(ranks.gather([repr((first, indices and len(indices)))]))) == 1
        own, step = (ranks.own, ranks.count) if same else (0, 1)
        if indices is None:
            batches = islice(loader, own, limit, step)
        else:
            starts = range(0, len(indices), size)[own:limit:step]
            batches = in_order(loader, [i for s in starts for i in indices[s : s + size]], size)
        for count, batch in enumerate(batches):
            if most is None and count * size * step > MOST_SEQUENCES - size:
                raise InputError(
                    f"A loader may hold up to {MOST_SEQUENCES:,} sequences, and must end."
                )
            yield [count, ranks.own] if same else [ranks.own, count], batch

    def _fields(
        self, batch: Any, check: LengthsCheck | None = None, number: int = 0, *, moves: bool = False
    ) -> Fields:
        batch = self._trainer.precision_plugin.convert_input(batch)
        device = self._module.device if moves else "cpu"
        batch = workarounds.after_batch_hooks(self._module, batch, device, number)
        batch = batch if self._unpack is None else self._unpack(batch)
        if isinstance(batch, Batch) or self._ours:
            return Fields(*labelled(batch, check), None)
        found = fields_of(batch, check, streams=True)
        if found.real is None and isinstance(padded := _frames(found), Tensor | np.ndarray):
            return found._replace(real=before_blanks(padded))
        return found

    def _part(self, place: list[int], fields: Fields) -> _Part:
        if isinstance(fields.inputs, Sequences):
            encoded = self(fields.inputs)
        else:
            real = fields.real
            if real is None:
                real = _before(torch.tensor([len(one) for one in _items(fields)]))
            encoded = self._encoded(fields.inputs, real, fields.third)
        frames = encoded.frames.to("cpu", torch.promote_types(encoded.frames.dtype, torch.float32))
        labels = as_labels(fields.labels, len(encoded))
        return place, encoded.with_frames(frames.clone()), labels, _checksums(fields)

    def _encoded(self, inputs: Any, real: Tensor, third: Any = None) -> Sequences:
        wanted = [] if isinstance(inputs, Sequences) else self._extras
        extras = {name: self._extra(name, real, third) for name in wanted}
        with self._trainer.precision_plugin.forward_context():
            output = self._encode(inputs, **extras)
        return _as_encoded(output, real, knew=bool(extras) or isinstance(inputs, list | tuple))

    def _extra(self, name: str, real: Tensor, third: Any) -> Any:
        """Give a parameter of `encode` the batch's own third item, or what its name asks for."""
        has_mask = getattr(third, "shape", None) == real.shape
        if "mask" in name:
            return third if has_mask else (real ^ ("pad" in name)).to(self._module.device)
        if third is not None and not (has_mask and "len" in name):
            return third
        if (real[:, 1:] > real[:, :-1]).any():
            raise InputError(
                "Lengths cannot describe padding that comes first. Give encode a mask."
            )
        return real.sum(1)


def _extras_of(encode: Callable[..., Any]) -> tuple[list[str], bool]:
    """Name the further parameters that `encode` gets, and tell whether it requires any."""
    function = encode.forward if isinstance(encode, torch.nn.Module) else encode
    _, *more = inspect.signature(function).parameters.values()
    more = [one for one in more if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    required = [one.name for one in more if one.default is one.empty]
    wanted = [one.name for one in more if one.name in required or _ABOUT_PADDING.search(one.name)]
    return wanted, bool(required)


def _before(lengths: Tensor) -> Tensor:
    return torch.arange(int(lengths.max())) < lengths[:, None]


def _frames(fields: Fields) -> Any:
    first = first_stream(fields.inputs, len(fields.labels))
    return fields.inputs if first is None else first


def _as_encoded(output: Any, real: Tensor, *, knew: bool) -> Sequences:
    """Drop what was made of padding. `knew` tells whether the network was given the lengths."""
    (count, longest), is_padded = real.shape, not real.all()
    if isinstance(output, Tensor):
        if output.ndim == 2 and (knew or not is_padded):
            output = output[:, None]
        elif output.ndim != 3 or len(output) != count or (is_padded and output.shape[1] != longest):
            raise InputError(
                f"encode returned the shape {tuple(output.shape)} for {count} sequences of up to "
                f"{longest} frames. Return ({count}, {longest}, features) or, if the lengths "
                "change, a (padded, lengths) pair."
            )
        output = list(output)
    if is_padded and isinstance(output, list) and list(map(len, output)) == [longest] * count:
        output = [one[mask] for one, mask in zip(output, real, strict=True)]
    encoded = output if isinstance(output, Sequences) else as_sequences(output, name="encoded")
    if len(encoded) != count:
        raise InputError(
            f"encode returned {len(encoded)} sequences for {count}. Return one for each."
        )
    return encoded


def _items(fields: Fields) -> list[Tensor]:
    """List the raw sequences, without their padding."""
    inputs = _frames(fields)
    inputs = unpack_sequence(inputs) if isinstance(inputs, PackedSequence) else inputs
    items = map(torch.as_tensor, inputs)
    if fields.real is None:
        return list(items)
    return [one[mask] for one, mask in zip(items, fields.real, strict=True)]


def _checksums(fields: Fields) -> list[int]:
    return [checksum(one) for one in _items(fields)]
