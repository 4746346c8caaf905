"""A model whose layers and training set come with a fit or a state dict."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import LightningModule

from lightning_rvsml.data.split import Split
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.errors import InputError
from lightning_rvsml.labels import Label, label_array
from lightning_rvsml.modules.memory import FORMAT_VERSION, PREFIX, Memory, check_format
from lightning_rvsml.settings import arguments, class_path

_SMALL_GALLERY = 2**22  # values, so 16 MiB in float32


class StoredModel(LightningModule, ABC):
    """Keeps a `Memory` in its state dict, and its settings in its checkpoints."""

    keep_gallery = True

    def __init__(self) -> None:
        super().__init__()
        self._memory: Memory | None = None
        self._frozen = False
        self._gallery_wanted: bool | None = None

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

    def freeze(self) -> Self:
        """Stop all learning, also in layers that a checkpoint has yet to bring."""
        self._frozen = True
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

    def _incoming_features(self, features: int) -> int:
        """The size of the frames that are normalised, given that of the data's."""
        return features

    def _fitted(self) -> Memory:
        if self._memory is None:
            raise InputError(
                f"This {type(self).__name__} is not fitted. Fit it first, or load a checkpoint "
                "(--ckpt_path on the command line)."
            )
        return self._memory

    def _stored_gallery(self) -> Split:
        return self._fitted().stored_gallery()

    def _remember(self, memory: Memory) -> None:
        """Take on a memory. Layers are kept where they fit, since an optimizer may hold them."""
        previous, self._memory = self._memory, memory
        if previous is None or _sizes(previous) != _sizes(memory):
            frozen = not self.training and not any(p.requires_grad for p in self.parameters())
            with torch.inference_mode(False):
                self.normalizer = Normalizer(self._incoming_features(memory.features), memory.dtype)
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
            "k": arguments(self).get("k"),
            "finished": self.trainer.state.finished,
        }
        super().on_save_checkpoint(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "rvsml" in checkpoint:
            check_format(checkpoint["rvsml"]["format_version"])
        super().on_load_checkpoint(checkpoint)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._memory is not None:
            memory = self._memory if self._saves_gallery() else replace(self._memory, gallery=None)
            destination.update({prefix + PREFIX + name: t for name, t in memory.state().items()})

    def _saves_gallery(self) -> bool:
        """A large gallery goes only into the checkpoints of a finished fit."""
        gallery, trainer = self._fitted().gallery, self._trainer
        if gallery is None or not self.keep_gallery:
            return False
        if self._gallery_wanted is not None:
            return self._gallery_wanted
        if self._fitted().bank is None:  # there is nothing else to predict by
            return True
        if trainer is None or trainer.state.finished or trainer.state.fn != "fit":
            return True
        ending = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        ending = ending or trainer.global_step == trainer.max_steps
        return ending or int(gallery.lengths.sum()) * gallery.source.features <= _SMALL_GALLERY

    @contextmanager
    def _saving_gallery(self, wanted: bool) -> Iterator[None]:
        self._gallery_wanted = wanted
        try:
            yield
        finally:
            self._gallery_wanted = None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._make_room(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _make_room(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Take the memory out of a state dict, and create the layers that the rest fills."""
        names = [key for key in state_dict if key.startswith(prefix + PREFIX)]
        if names:
            state = {name.removeprefix(prefix + PREFIX): state_dict.pop(name) for name in names}
            memory, previous = Memory.from_state(state), self._memory
            if memory.gallery is None and previous and previous.classes == memory.classes:
                memory = replace(memory, gallery=previous.gallery)
            self._remember(memory)
            if previous is None or self._trainer is not None:  # keep the precision of training
                for name, tensor in [*self.named_parameters(), *self.named_buffers()]:
                    if state_dict.get(prefix + name, tensor).dtype == torch.float64:
                        tensor.data = tensor.data.double()


def _sizes(memory: Memory) -> tuple[Any, ...]:
    return (
        memory.features,
        memory.dtype,
        memory.typical_length,
        memory.bank and memory.bank.dimension,
    )
