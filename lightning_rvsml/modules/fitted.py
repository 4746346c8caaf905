"""Using and storing a fitted model, with or without a Trainer."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Self, get_args

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_rvsml.data.split import Batch, Split
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.errors import InputError, check_choice, check_count
from lightning_rvsml.evaluation import Encode, encode_batch, encode_split, evaluating
from lightning_rvsml.labels import Label, label_array
from lightning_rvsml.measures.base import Gallery, Measure
from lightning_rvsml.metrics.functional import vote
from lightning_rvsml.modules.memory import FORMAT_VERSION, PREFIX, Memory, check_format
from lightning_rvsml.modules.phrases import phrase_distances
from lightning_rvsml.sequences import (
    Sequences,
    as_sequences,
    blocks,
    check_features,
    concatenate,
    holds_tensors,
)
from lightning_rvsml.settings import arguments, class_path, restore

_FRAMES_PER_BLOCK = 8192


class FittedModel(LightningModule, ABC):
    """A map of sequences into a space where `measure` compares them, and its training set."""

    def __init__(self, *, measure: Measure, normalize: Normalization, k: int) -> None:
        super().__init__()
        check_choice("normalize", normalize, get_args(Normalization))
        check_count("k", k)
        self.measure = restore(measure, Measure, name="measure", example="DTW()")
        self.normalize, self.k = normalize, k
        self._memory: Memory | None = None
        self._searched: tuple[Any, Gallery] | None = None
        self._frozen = False

    @property
    def classes(self) -> list[Label]:
        """The labels seen in training; empty before it."""
        return self._memory.classes if self._memory else []

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the training features, where they had any."""
        return self._memory.feature_names if self._memory else None

    @property
    def train_labels(self) -> np.ndarray:
        """The label of each training sequence, by the indices that `nearest` returns."""
        return label_array(self.classes)[self._stored_gallery().labels.numpy()]

    @property
    def train_ids(self) -> np.ndarray:
        """The id of each training sequence, by the indices that `nearest` returns."""
        return label_array(self._stored_gallery().ids)

    def forward(self, xs: Any) -> Sequences:
        """Like `encode`, but differentiable, in the module's current mode and on its device."""
        return self._embed(self._prepare(self._checked(xs)))

    def encode(self, xs: Any) -> Any:
        """The sequences in the learned space: a list, or `Sequences` for `Sequences`."""
        sequences = self._checked(xs)
        encoded = self._encode_all(lambda block: self._embed(self._prepare(block)), sequences)
        encoded = encoded.to(sequences.frames)
        if isinstance(xs, Sequences):
            return encoded
        return [one if holds_tensors(xs) else one.numpy() for one in encoded]

    def nearest(self, xs: Any, k: int = 1) -> tuple[Any, Any]:
        """Distances and indices, each (len(xs), k), of the nearest training sequences."""
        sequences = self._checked(xs)
        distances, indices = self._nearest(sequences, k)
        if holds_tensors(xs):
            return distances.to(sequences.frames.device), indices.to(sequences.frames.device)
        return distances.numpy(), indices.numpy()

    def predict(
        self, xs: Any, *, k: int | None = None, phrases: Any = None, word_vectors: Any = None
    ) -> Any:
        """The label that most of the k nearest training sequences have; the nearest breaks ties.

        A model trained on `Semantic` targets can instead choose the nearest of `phrases`: a list,
        a dict by label, or a file. `word_vectors` are by default those that it was trained with.

        The result is an array, or a tensor if the sequences are tensors and the labels numbers.
        """
        sequences = self._checked(xs)
        if phrases is None:
            labels = self._vote(self._nearest(sequences, self.k if k is None else k)[1])
        else:
            choices, distances = phrase_distances(self, sequences, phrases, word_vectors)
            labels = label_array(choices)[distances.argmin(1).numpy()]
        if holds_tensors(xs) and labels.dtype.kind in "bif":
            return torch.from_numpy(labels).to(sequences.frames.device)
        return labels

    def freeze(self) -> Self:
        """Stop all learning, also in layers that a checkpoint has yet to bring."""
        self._frozen = True
        if self._memory is not None:
            # Lightning warns of modules in eval mode. With any but ours, the count differs.
            count = len(list(self.modules()))
            warnings.filterwarnings("ignore", rf"Found {count} module\(s\) in eval mode")
        return super().freeze()

    def unfreeze(self) -> Self:
        self._frozen = False
        return super().unfreeze()

    def train(self, mode: bool = True) -> Self:
        # A host's train() must not wake the batch norms of a frozen model.
        trainable = [parameter.requires_grad for parameter in self.parameters()]
        return super().train(mode and (any(trainable) or not trainable))

    @abstractmethod
    def _create_layers(self, memory: Memory) -> None:
        """Make the parameters, now that the sizes are known."""

    @abstractmethod
    def _embed(self, normalized: Sequences) -> Sequences: ...

    def _searchable(self) -> Encode:
        """An encoding with the same distances as `encode`, for the current weights."""
        return lambda sequences: self._embed(self._prepare(sequences))

    def _prepare(self, sequences: Sequences) -> Sequences:
        return self.normalizer(sequences.to(self.device))

    def _fitted(self) -> Memory:
        if self._memory is None:
            raise InputError(
                f"This {type(self).__name__} is not fitted. Fit it first, or load a checkpoint "
                "(--ckpt_path on the command line)."
            )
        return self._memory

    def _stored_gallery(self) -> Split:
        gallery = self._fitted().gallery
        if gallery is None:
            raise InputError("This model holds no training sequences to search. Fit it on some.")
        return gallery

    def _checked(self, xs: Any, name: str = "xs") -> Sequences:
        sequences = as_sequences(xs, name=name)
        self._check_features(sequences, name)
        return sequences

    def _check_features(self, sequences: Sequences, name: str) -> None:
        features = self._fitted().features
        reference = f"the model was fitted on (frames, {features})"
        check_features(sequences, features, name=f"{name}[0]", reference=reference)

    def _encode_all(self, encode: Encode, sequences: Sequences) -> Sequences:
        indices = torch.arange(len(sequences))
        with evaluating(self):
            return concatenate(
                encode_batch(encode, Batch(sequences[block], indices[block], indices[block])).to(
                    "cpu"
                )
                for block in blocks(sequences.lengths, _FRAMES_PER_BLOCK)
            )

    def _nearest(self, sequences: Sequences, k: int) -> tuple[Tensor, Tensor]:
        encode = self._searchable()
        # The gallery is encoded and packed once, until a weight or the measure changes.
        tensors = [*self.parameters(), *self.buffers()]
        key = self.measure, [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]
        if self._searched is None or self._searched[0] != key:
            with evaluating(self):
                gallery = encode_split(encode, self._stored_gallery())
            self._searched = key, Gallery(self.measure, gallery, first=True)
        return self._searched[1].nearest(self._encode_all(encode, sequences), k)

    def _vote(self, neighbors: Tensor) -> np.ndarray:
        return label_array(self.classes)[vote(self._stored_gallery().labels[neighbors]).numpy()]

    def _remember(self, memory: Memory) -> None:
        """Take on a memory. Layers are kept where they fit, since an optimizer may hold them."""
        previous, self._memory, self._searched = self._memory, memory, None
        if previous is None or _sizes(previous) != _sizes(memory):
            frozen = not self.training and not any(p.requires_grad for p in self.parameters())
            with torch.inference_mode(False):
                self.normalizer = Normalizer(memory.features, memory.dtype)
                self._create_layers(memory)
            self.to(self.device).train(self.training)
            if self._frozen if previous is None else frozen:
                self.freeze()

    def _record_settings(self) -> None:
        """Plain values, so that checkpoints load weights-only.

        `k` stays out: with --ckpt_path, Lightning lets hyperparameters overrule flags.
        """
        settings = arguments(self)
        settings.pop("k", None)
        self.save_hyperparameters(settings)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["rvsml"] = {
            "format_version": FORMAT_VERSION,
            "class_path": class_path(type(self)),
            "k": int(self.k),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "rvsml" in checkpoint:
            check_format(checkpoint["rvsml"]["format_version"])

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in (self._memory.state() if self._memory else {}).items():
            destination[prefix + PREFIX + name] = tensor

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        names = [key for key in state_dict if key.startswith(prefix + PREFIX)]
        if names:
            state = {name.removeprefix(prefix + PREFIX): state_dict.pop(name) for name in names}
            self._remember(Memory.from_state(state))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_searched": None}


def _sizes(memory: Memory) -> tuple[Any, ...]:
    return memory.features, memory.dtype, memory.bank and memory.bank.dimension
