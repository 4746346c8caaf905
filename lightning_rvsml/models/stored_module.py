"""A LightningModule whose layers are sized by its data, and come back from any checkpoint."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_rvsml.core.class_paths import class_path
from lightning_rvsml.core.construction import RemembersArguments, given_arguments
from lightning_rvsml.core.devices import or_in_float32, widest
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import Front
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.encoders.base import is_frozen
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.models import migrations
from lightning_rvsml.models.checkpoint.files import (
    changed_arguments,
    check_arguments,
    model_checkpoint,
    write_checkpoint,
)
from lightning_rvsml.models.checkpoint.model_settings import Settings, without_k
from lightning_rvsml.models.checkpoint.origins import Origins
from lightning_rvsml.models.checkpoint.state_dict import (
    Fitted,
    copy_fitted_entries,
    fitted_entries,
    pop_fitted,
)
from lightning_rvsml.models.fronts import stored_front
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.training import workarounds


class StoredModule(LightningModule, RemembersArguments):
    """Builds an embedder once its schema is known, from training data or from a state dict.

    All that was fitted is in the state dict, so that it also survives in a host's checkpoint.
    """

    transient: ClassVar[tuple[str, ...]] = ("origins", "_lock")  # not copied or pickled
    embedder: Embedder
    normalize: Normalization
    front: Front | None
    continuous: bool
    schema: Schema | None = None  # None until it is fitted
    bank: Bank | None = None  # the virtual sequences
    origins: Origins | None = None  # the files that it was loaded from or saved to
    _frozen, _saves_gallery = False, True

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.RLock()

    def fitted_schema(self) -> Schema:
        """Give what new data must match, or raise an InputError if the model is not fitted."""
        if self.schema is None:
            raise InputError(
                f"This {type(self).__name__} is not fitted. Fit it first, or load a checkpoint "
                "(--ckpt_path on the command line)."
            )
        return self.schema

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `load` and the command line open. It needs no Trainer.

        An earlier checkpoint is replaced, but no other file. After `enroll` or `forget`, a file
        that this model was loaded from or saved to is replaced only if nobody has changed it since.
        """
        with self._lock:
            checkpoint, self.origins = self.as_checkpoint(), self.origins or Origins()
            with (
                self.origins.unchanged(path) if self._fitted().gallery.is_edited else nullcontext()
            ):
                write_checkpoint(checkpoint, path)
                self.origins.remember(path)

    def as_checkpoint(self) -> dict[str, Any]:
        """Give what `save` writes: plain values and tensors."""
        self.fitted_schema()
        settings = without_k(self._settings.current(self))
        return model_checkpoint(self.state_dict(), settings, self._facts(finished=True))

    @workarounds.ClassOnly
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        origins = Origins()
        if isinstance(checkpoint_path, str | os.PathLike):
            origins.remember(checkpoint_path)
        kwargs = changed_arguments(checkpoint_path, kwargs.get("weights_only")) | kwargs
        model = workarounds.load_without_instantiator(cls, checkpoint_path, *args, **kwargs)
        model.origins = origins
        return model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainer = workarounds.attached_trainer(self)  # none after a forked or spawned fit
        checkpoint["rvsml"] = self._facts(finished=trainer is None or trainer.state.finished)
        # Not `hparams`, where a subclass's `save_hyperparameters` puts objects.
        checkpoint["hyper_parameters"] = without_k(self._settings.current(self))
        # With weight averaging, the state dict is that of a copy without the gallery.
        copy_fitted_entries(checkpoint.get("current_model_state", {}), checkpoint["state_dict"])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "rvsml" in checkpoint:
            check_arguments(checkpoint["rvsml"], given_arguments(self))
            checkpoint.update(migrations.migrate_checkpoint(checkpoint))

    @contextmanager
    def saving_gallery(self, wanted: bool) -> Iterator[None]:
        """Set, within the block, whether state dicts hold the gallery. A resume needs none."""
        self._saves_gallery = wanted
        try:
            yield
        finally:
            self._saves_gallery = True

    def freeze(self) -> Self:
        """Stop all learning, also in layers that a checkpoint has yet to bring."""
        self._frozen = True
        super().freeze()
        return self

    def unfreeze(self) -> Self:
        self._frozen = False
        super().unfreeze()
        return self

    def train(self, mode: bool = True) -> Self:
        # A host's train() must not put a frozen model's batch norms in training mode.
        return super().train(mode and not is_frozen(self))

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        found = super().parameters(recurse)
        return found if self.schema else workarounds.with_stand_in(found)

    def _record_settings(self) -> None:
        """Record the constructor's arguments, from the attributes of the same names."""
        ignored = self._settings.unstored(self) if hasattr(self, "_settings") else []
        self._settings: Settings = Settings.of(self)
        self.save_hyperparameters(without_k(self._settings.values), ignore=ignored)

    def _without_gradients(self) -> None:
        self.automatic_optimization = False
        self.placeholder = nn.Parameter(torch.zeros(()))  # for DDP and the optimizer

    def _build(self, schema: Schema, bank: Bank | None, normalizer: Normalizer | None) -> None:
        """Build the layers, but keep any of the right size, since an optimizer may hold them."""
        before = self.schema and _layer_sizes(self.schema, self.bank)
        self.schema, self.bank = schema, bank
        if before != _layer_sizes(schema, bank):
            frozen = not self.training and not any(p.requires_grad for p in self.parameters())
            existing = set(self.modules())
            with torch.inference_mode(False):
                self._build_embedder(schema, bank.dimension if bank else schema.features)
            for part in set(self.to(self.device).modules()) - existing:
                part.training = self.training
            if frozen if before else self._frozen:
                self.freeze()
        self.embedder.normalizer = normalizer or self.embedder.normalizer
        self.embedder.tames_outliers = self.normalize != "none"
        self.embedder.expect_range(schema.usual_range)

    def _build_embedder(self, schema: Schema, dimension: int) -> None:
        self.embedder.build(schema, dimension)

    def _fitted(self) -> Fitted:
        """Collect what a state dict holds beside the weights."""
        schema = self.fitted_schema()
        return Fitted(schema, self.bank, Gallery(schema.classes))

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        """Load what `_fitted` collected, and build the layers that `state_dict` then fills."""
        front = stored_front(self.front, fitted.schema.front_settings or [])
        self._build(replace(fitted.schema, front=front), fitted.bank, None)

    def _facts(self, *, finished: bool) -> dict[str, Any]:
        return {
            "format_version": migrations.FORMAT_VERSION,
            "class_path": class_path(type(self)),
            "k": self._settings.current(self).get("k"),
            "unstored": self._settings.unstored(self),
            "finished": finished,
            "continuous": self.continuous,
        }

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.schema is not None:
            destination.update(fitted_entries(self._fitted(), prefix))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # An unfitted model of an old format has no facts, but may have its encoder's weights.
        old = (f"{prefix}memory.",) + (f"{prefix}encoder.",) * ("encoder" not in self._modules)
        if any(key.startswith(old) for key in state_dict):
            migrated = migrations.migrate_model(state_dict, prefix)
            state_dict.clear()
            state_dict.update(migrated)
        if (fitted := pop_fitted(state_dict, prefix)) is not None:
            training = self.schema is None or workarounds.attached_trainer(self)
            self._restore(fitted, state_dict, prefix)
            if training:  # keep the precision that it was trained in
                _widen_like(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(partial(or_in_float32, fn), recurse)

    def __setattr__(self, name: str, value: Any) -> None:
        # torch would register a layer under a property's name, where nothing would use it.
        is_property = isinstance(getattr(type(self), name, None), property)
        (object if is_property else LightningModule).__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in self.transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.RLock()})


def _layer_sizes(schema: Schema, bank: Bank | None) -> tuple[Any, ...]:
    return schema.features, schema.dtype, schema.typical_length, bank and bank.dimension


def _widen_like(module: nn.Module, state_dict: dict[str, Any], prefix: str) -> None:
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if state_dict.get(prefix + name, tensor).dtype == torch.float64:
            tensor.data = tensor.data.to(widest(torch.float64, tensor.device))
