"""What a fitted model knows besides its weights, as entries of its state dict."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.data.split import Split
from lightning_rvsml.errors import InputError
from lightning_rvsml.labels import Label
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.virtual.bank import Bank, UnitBank

FORMAT_VERSION = 1
PREFIX = "memory."


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"This checkpoint has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this lightning_rvsml reads. Upgrade lightning_rvsml."
        )


@dataclass(frozen=True)
class Memory:
    """Not buffers: those would follow the model to the GPU and be broadcast at every step."""

    classes: list[Label]
    features: int
    feature_names: list[str] | None
    dtype: torch.dtype  # of the training frames
    typical_length: int  # their median
    gallery: Split | None  # the training sequences as given; labels are positions in `classes`
    bank: Bank | None
    word_vectors: str | None = None  # where a semantic bank's words came from
    word_center: Tensor | None = None

    def stored_gallery(self) -> Split:
        if self.gallery is None:
            raise InputError(
                "This model was saved without its training sequences. Predict with "
                "search='virtual', or use the final checkpoint of a fit with keep_gallery=True."
            )
        return self.gallery

    def state(self) -> dict[str, Tensor]:
        """Tensors only, so that whatever copies or averages state dicts can handle it."""
        facts: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "features": self.features,
            "feature_names": self.feature_names,
            "float64": self.dtype == torch.float64,
            "typical_length": self.typical_length,
            "word_vectors": self.word_vectors,
        }
        state = {} if self.word_center is None else {"word_center": self.word_center}
        if self.gallery is not None:
            facts["ids"] = self.gallery.ids
            state |= _store("gallery", self.gallery.sequences(), self.gallery.labels)
        if isinstance(self.bank, UnitBank):
            facts["unit_length"] = self.bank.width
        elif self.bank is not None:
            state |= _store("bank", self.bank.sequences(), self.bank.classes)
        text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        return {"facts": torch.from_numpy(text.copy()), **state}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Memory":
        facts = json.loads(state["facts"].cpu().numpy().tobytes())
        check_format(facts["format_version"])
        gallery, bank = None, None
        if "ids" in facts:
            sequences, labels = _fetch("gallery", state)
            gallery = Split(sequences, torch.arange(len(labels)), labels, facts["ids"])
        if "unit_length" in facts:
            bank = UnitBank(len(facts["classes"]), facts["unit_length"])
        return cls(
            classes=facts["classes"],
            features=facts["features"],
            feature_names=facts["feature_names"],
            dtype=torch.float64 if facts["float64"] else torch.float32,
            typical_length=facts["typical_length"],
            gallery=gallery,
            bank=Bank(*_fetch("bank", state)) if "bank_frames" in state else bank,
            word_vectors=facts.get("word_vectors"),
            word_center=state.get("word_center"),
        )


def _store(name: str, sequences: Sequences, labels: Tensor) -> dict[str, Tensor]:
    frames = sequences.frames.detach()
    if frames.untyped_storage().nbytes() > frames.nbytes:
        frames = frames.clone()  # torch.save would write all that a view was cut from
    return {
        f"{name}_frames": frames,
        f"{name}_lengths": sequences.lengths,
        f"{name}_labels": labels,
    }


def _fetch(name: str, state: dict[str, Tensor]) -> tuple[Sequences, Tensor]:
    frames, lengths, labels = (
        state[f"{name}_{key}"].cpu() for key in ("frames", "lengths", "labels")
    )
    return Sequences.from_frames(frames, lengths), labels
