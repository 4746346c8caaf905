"""What every DataModule shares: class indices, the validation split and the loaders."""

import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, RandomSampler, Sampler

from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.holdout import assign_folds, hold_out, thin_out
from lightning_rvsml.core.labels import (
    Label,
    as_labels,
    class_indices,
    label_array,
    match_classes,
    sorted_classes,
    warn_of_lookalikes,
)
from lightning_rvsml.core.padding import without_padding
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, as_sequences, check_features
from lightning_rvsml.data.descriptions import ClassPhrases, describe_classes
from lightning_rvsml.data.unseen import check_scored, set_aside, unseen_indices
from lightning_rvsml.data.workarounds import ResumingSampler, fail_if_terminated, hide_validation

_DEFAULT_VAL_FRACTION = 0.1
_DEFAULT_BATCHES = 32, True  # their size, and whether they are shuffled
_QUERIES_PER_BLOCK = 128


@dataclass(frozen=True)
class Part:
    """Sequences as a DataModule loads them, with one label, id and group for each.

    `rows` keeps only those positions, so that parts can share one memory-mapped `Sequences`;
    `labels`, `ids` and `groups` then describe the kept ones. Sequences that all have one length
    lose any padding of zeros, unless their lengths are `exact`.
    """

    sequences: Any
    labels: Any = None
    ids: Any = None
    groups: Any = None
    rows: Any = None
    exact: bool = False


@dataclass(frozen=True)
class Parts:
    """A whole dataset. `classes` fixes the order of the class indices, which is else sorted."""

    train: Part | None = None
    val: Part | None = None
    test: Part | None = None
    predict: Part | None = None
    classes: list[Label] | None = None
    feature_names: list[str] | None = None
    columns: dict[str, str] = field(default_factory=dict)  # the role of each, in a table
    reading: dict[str, Any] | None = None  # options for a model to remember
    enroll: Part | None = None  # examples of new classes, which a test searches


@dataclass(kw_only=True, eq=False, repr=False)
class BaseDataModule(LightningDataModule, ABC):
    """The type of this package's DataModules, which turn what they load into splits and loaders.

    After `setup`, `classes` lists the labels by class index, and `splits` holds those of these
    that have members: "train" (to learn from), "val", "val_gallery" (what validation searches),
    "gallery" (all training data, which tests search), "test", "unseen" (the sequences of
    `unseen_classes` that tests score; no other split has these classes), "enroll" (the examples of
    a one-shot protocol, which tests search instead) and "predict". `unseen` lists the indices of
    the unseen classes that have sequences, and `scored_unseen` holds the sequences by stage.
    """

    continuous: ClassVar[bool] = False  # whether a sequence is a recording of many events
    _shipped_descriptions: ClassVar[Path | None] = None
    _named_unseen: ClassVar[dict[str, tuple[int, ...]]] = {}

    batch_size: int | None = None
    """Sequences in a training batch. By default the model chooses."""
    val_fraction: float | None = None
    """The part of each class held out from learning for validation; 0 learns from everything."""
    val_gallery_size: int | None = 1000
    """Validation while fitting searches about this many training sequences; null for all."""
    zero_padding: bool | None = None
    """Whether frames of zeros at one end are padding. By default the training data decides."""
    seed: int = 0
    """Seeds the validation split and the folds."""
    num_workers: int = 0
    """Loader processes. Data in memory needs none."""
    persistent_workers: bool = False
    """Keep the loader processes between epochs."""
    unseen_classes: list[int | str] | str | None = None
    """Classes kept out of training, for zero-shot: indices from 0 or names, as in [0,4]."""
    unseen_from: str | None = None
    """Score unseen classes on the 'test' set, as is the default if there is one, or on 'all'."""
    descriptions: str | Path | dict[Any, str] | None = None
    """A file with rows such as 'class,its description', or the dataset's own 'sentences'."""
    word_vectors: str | Path | Any = None
    """A Word2Vec or gensim file, or a Hugging Face repository; by default the GoogleNews model."""

    def __post_init__(self) -> None:
        super().__init__()
        for name in ("batch_size", "val_gallery_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_count("num_workers", self.num_workers, minimum=0)
        check_count("seed", self.seed, minimum=0)
        check_choice("zero_padding", self.zero_padding, (None, True, False))
        check_choice("unseen_from", self.unseen_from or "all", ("all", "test"))
        if self.val_fraction is not None and not 0 <= self.val_fraction < 1:
            raise InputError(f"val_fraction must be from 0 to below 1, not {self.val_fraction}.")
        self.classes: list[Label] = []
        self.feature_names: list[str] | None = None
        self.columns: dict[str, str] = {}
        self.reading: dict[str, Any] | None = None
        self.splits: dict[str, SequenceSet] = {}
        self.unseen: list[int] = []
        self.scored_unseen: dict[str, SequenceSet] = {}
        self._loaded: dict[str, SequenceSet] = {}
        self._doubtful: list[Sequences] = []  # whose lengths may include padding
        self._preferred = _DEFAULT_BATCHES
        self._fold: tuple[int, int] | None = None
        self._descriptions: ClassPhrases | None = None

    @abstractmethod
    def load(self) -> Parts:
        """Read the data. Called once in each process, after `prepare_data`."""

    def setup(self, stage: str | None = None) -> None:
        if not self._loaded:
            self._loaded, self._descriptions = self._index(self.load()), None
        splits = self._without_unseen(self._restrict(dict(self._loaded)))
        if "train" in splits:
            splits["gallery"] = splits["train"]
            splits |= self._validation_splits(splits["train"], splits.get("val"), stage)
        self.splits = {name: split for name, split in splits.items() if len(split)}
        hide_validation(self, stage == "fit" and "val" not in self.splits)

    def teardown(self, stage: str) -> None:
        self._preferred = _DEFAULT_BATCHES
        hide_validation(self, False)

    def on_exception(self, exception: BaseException) -> None:
        fail_if_terminated(exception)
        self.teardown("fit")

    def match_model(self, schema: Schema | None) -> bool:
        """A model says what it was fitted on. Returns whether `setup` must then run again."""
        return False

    def prefer_batches(self, size: int, shuffle: bool) -> None:
        """A model says how it wants this fit's batches. `batch_size` overrules the size."""
        self._preferred = size, shuffle

    def training_batch_size(self) -> int:
        return self.batch_size or self._preferred[0]

    def use_fold(self, fold: int | None, folds: int = 5) -> None:
        """Test on one stratified fold of the training set, learn from the rest; None undoes it."""
        self._fold = None if fold is None else (fold, folds)

    def split(self, name: str) -> SequenceSet:
        if name not in self.splits:
            option = name if name in ("val", "test", "predict") else "train"
            raise InputError(f"There is no {option} data. Give it as {option}= or --data.{option}.")
        return self.splits[name]

    def may_be_padded(self, split: SequenceSet) -> bool:
        """Tell whether a model may take zeros at the ends of a split's sequences for padding."""
        return any(split.source is source for source in self._doubtful)

    def class_descriptions(self) -> dict[Label, str]:
        """The phrase of each of `classes`, in their order. Call `setup` first."""
        return dict(self.described().phrases)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._training_loader(self.split("train"))

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self._loader(self.splits["val"], _QUERIES_PER_BLOCK) if "val" in self.splits else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self.split(self.tested()), _QUERIES_PER_BLOCK)

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self._loader(self.predict_split(), _QUERIES_PER_BLOCK)

    def predict_split(self) -> SequenceSet:
        """The unlabelled sequences or, without any, the test set."""
        only_test = self.tested() in self.splits and "predict" not in self.splits
        return self.split(self.tested() if only_test else "predict")

    def default_val_fraction(self) -> float:
        return _DEFAULT_VAL_FRACTION

    def default_unseen_from(self) -> str | None:
        return None

    def tested(self) -> str:
        """The split that a test reads. Without test data, the unseen classes stand in."""
        return "unseen" if "unseen" in self.splits and "test" not in self.splits else "test"

    def described(self) -> ClassPhrases:
        """The phrases of the classes, with the source of their word vectors."""
        if self._descriptions is None:
            self._descriptions = describe_classes(
                self.classes, self.descriptions, self._shipped_descriptions, self.word_vectors
            )
        return self._descriptions

    def _without_unseen(self, splits: dict[str, SequenceSet]) -> dict[str, SequenceSet]:
        if self.unseen_classes is None or not self.classes:
            return splits
        chosen = unseen_indices(self.unseen_classes, self.classes, self._named_unseen)
        rule = self.unseen_from or self.default_unseen_from()
        if self._fold is None:  # a fold may lack the unseen classes, and then does not score them
            check_scored(splits, chosen, rule)
        present = {i for split in self._loaded.values() for i in split.labels.unique().tolist()}
        self.unseen = [i for i in chosen if i in present]
        kept, self.scored_unseen = set_aside(splits, chosen, rule)
        tested = self.scored_unseen.get("test")
        return kept if tested is None else kept | {"unseen": tested}

    def _training_loader(self, train: Any) -> DataLoader[Any]:
        batch_size = self.training_batch_size()
        if self.trainer is None:
            return self._loader(train, batch_size, RandomSampler(train))
        seed = 1_000_003 * (self.seed + int(os.environ.get("PL_GLOBAL_SEED", "0")))
        sampler = ResumingSampler(train, self.trainer, batch_size, self._preferred[1], seed)
        return self._loader(train, batch_size, sampler)

    def _loader(
        self, split: Any, batch_size: int, sampler: Sampler[int] | None = None
    ) -> DataLoader[Batch]:
        return DataLoader(
            split,
            batch_size=batch_size,
            sampler=sampler,
            generator=torch.Generator(),  # or starting an epoch would draw from the global one
            collate_fn=_already_collated,
            num_workers=self.num_workers,
            # Spawned workers would get a copy of all frames, even of mapped ones.
            multiprocessing_context="fork"
            if self.num_workers and sys.platform == "linux"
            else None,
            persistent_workers=self.persistent_workers and self.num_workers > 0,
        )

    def _index(self, parts: Parts) -> dict[str, SequenceSet]:
        given = {
            name: part
            for name in ("train", "val", "test", "predict", "enroll")
            if (part := getattr(parts, name)) is not None
        }
        if not given:
            raise InputError("There is no data. Give it as train= or --data.train.")
        sources = {
            name: _stored(as_sequences(part.sequences, name=name)) for name, part in given.items()
        }
        first_name, first = next(iter(sources.items()))
        reference = f"{first_name}[0] has shape {tuple(first[0].shape)}"
        rows, labels = {}, {}
        for name, part in given.items():
            check_features(sources[name], first.features, name=f"{name}[0]", reference=reference)
            chosen = range(len(sources[name])) if part.rows is None else part.rows
            rows[name] = torch.tensor(np.array(chosen), dtype=torch.int64)
            if name != "predict":
                labels[name] = as_labels(part.labels, len(chosen), name=f"{name} labels")

        trims = not self.continuous and self.zero_padding is not False
        doubtful = [name for name, part in given.items() if trims and _may_be_padded(part)]
        trained = labels.get("train", [])
        sources = without_padding(sources, doubtful, trained, sure=bool(self.zero_padding))
        self._doubtful = [sources[name] for name in doubtful if name != "train"]
        self.feature_names, self.columns, self.reading = (
            parts.feature_names,
            parts.columns,
            parts.reading,
        )
        if parts.classes is None:  # later parts take the spelling of earlier ones
            known: list[Label] = []
            for name, values in labels.items():
                positions, known = match_classes(values, known)
                labels[name] = [known[i] for i in positions.tolist()]
            warn_of_lookalikes(known)
        self.classes = parts.classes or sorted_classes(
            label for values in labels.values() for label in values
        )
        splits = {}
        for name, part in given.items():
            count = len(rows[name])
            indices = (
                class_indices(labels[name], self.classes)
                if name in labels
                else torch.full([count], -1)
            )
            ids = as_labels(range(count) if part.ids is None else part.ids, count, name="ids")
            groups = None
            if part.groups is not None:
                groups = label_array(as_labels(part.groups, count, name="groups"))
                groups = groups.astype(str) if groups.dtype == object else groups
            splits[name] = SequenceSet(
                sources[name], rows[name], indices, ids, self.classes, groups
            )
        return splits

    def _restrict(self, splits: dict[str, SequenceSet]) -> dict[str, SequenceSet]:
        if self._fold is not None:
            if "train" not in splits:
                raise InputError("Cross-validation needs training data. Give --data.train.")
            (fold, folds), train = self._fold, splits["train"]
            tested = assign_folds(train.labels.numpy(), folds, self.seed, train.groups) == fold
            splits |= {"train": train.subset(~tested), "test": train.subset(tested)}
            splits.pop("enroll", None)  # a fold has the training set's classes
        return splits

    def _validation_splits(
        self, train: SequenceSet, val: SequenceSet | None, stage: str | None
    ) -> dict[str, SequenceSet]:
        if val is None:
            fraction = (
                self.default_val_fraction() if self.val_fraction is None else self.val_fraction
            )
            if fraction == 0 and stage == "validate":
                raise InputError(
                    "No sequences are held out, and a part of the training set would flatter a "
                    "model that was fitted on it. Give val, or set val_fraction for both fit and "
                    "validate."
                )
            held = hold_out(train.labels.numpy(), fraction, self.seed, train.groups)
            if not held.any() and (self.val_fraction or stage == "validate"):
                unit = "sequences" if train.groups is None else "groups"
                raise InputError(
                    f"Nothing can be held out for validation: classes need at least two {unit}. "
                    "Add data, or set val_fraction to 0 and fit without validation."
                )
            train, val = train.subset(~held), train.subset(held)
        searched = train
        if stage == "fit" and self.val_gallery_size and self.val_gallery_size < len(train):
            kept = thin_out(train.labels.numpy(), self.val_gallery_size, self.seed)
            searched = train.subset(kept)
        return {"train": train, "val": val, "val_gallery": searched}


def _may_be_padded(part: Part) -> bool:
    return not part.exact and part.rows is None


def _stored(sequences: Sequences) -> Sequences:
    """Data lives on the CPU, cut off from any graph that made it."""
    return sequences.with_frames(sequences.frames.detach().cpu())


def _already_collated(batch: Any) -> Any:
    return batch
