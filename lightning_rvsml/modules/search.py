"""What a fitted model searches: its training sequences, or its virtual sequences."""

from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import Encode, encode_split, evaluating
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.gallery import Gallery
from lightning_rvsml.modules.memory import Memory

Search = Literal["exact", "shortlist", "virtual"]

SHORTLIST = 96  # candidates, and at least four for each neighbour asked for


class Index:
    """Galleries that are encoded and packed on first use, and hold for one set of weights."""

    def __init__(self, model: nn.Module, measure: Measure, memory: Memory, encode: Encode) -> None:
        self.encode, self._model, self._measure, self._memory = encode, model, measure, memory
        self._fingerprint = _fingerprint(model)

    def is_current(self, measure: Measure) -> bool:
        return measure == self._measure and _fingerprint(self._model) == self._fingerprint

    @cached_property
    def training(self) -> Gallery:
        split = self._memory.stored_gallery()
        with evaluating(self._model):
            encoded = encode_split(self.encode, split)
        return Gallery(self._measure, encoded, first=True, labels=split.labels)

    @cached_property
    def virtual(self) -> tuple[Gallery, Tensor]:
        """The virtual sequences, and the class index of each."""
        bank = self._memory.bank
        if bank is None:
            raise InputError("search='virtual' needs an RVSML model. Use 'exact'.")
        return Gallery(self._measure, bank.sequences()), bank.classes


def _fingerprint(model: nn.Module) -> list[Any]:
    tensors = [*model.parameters(), *model.buffers()]
    casts = [torch.is_autocast_enabled(t.device.type) for t in tensors[:1]]
    return casts + [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]
