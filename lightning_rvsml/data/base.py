"""What every DataModule shares: the options, the splits and the loaders."""

import os
import sys
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, RandomSampler, Sampler

from lightning_rvsml.core.errors import InputError, check_choice, check_count, warn
from lightning_rvsml.core.front import Front
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.timing import Step
from lightning_rvsml.data.descriptions import ClassPhrases, describe_classes
from lightning_rvsml.data.frame_store import FrameStore
from lightning_rvsml.data.preparation import Sets, check_one_dataset, unpadded, with_places_of
from lightning_rvsml.data.resampling import Timed
from lightning_rvsml.data.unseen import check_scored, set_aside, unseen_indices
from lightning_rvsml.data.workarounds import ResumingSampler, fail_if_terminated, hide_validation

_DEFAULT_VAL_FRACTION = 0.1
_DEFAULT_BATCHES = 32, True  # their size, and whether they are shuffled
_QUERIES_PER_BLOCK = 128


@dataclass(kw_only=True, eq=False, repr=False)
class BaseDataModule(LightningDataModule, ABC):
    """The type of this package's DataModules, which turn what they load into splits and loaders.

    After `setup`, `classes` lists the labels by class index, and `splits` holds those of these
    that have members: "train" (to learn from), "val", "val_gallery" (what validation searches),
    "gallery" (all training data, which tests search), "test", "unseen" (the sequences of
    `unseen_classes` that tests score; no other split has these classes), "enroll" (the examples of
    a one-shot protocol, which tests search instead), "predict" and "negatives" (of no class).
    `unseen` lists the indices of the unseen classes that have sequences, and `scored_unseen` holds
    the sequences by stage.
    """

    continuous: ClassVar[bool] = False  # whether a sequence is a recording of many events
    is_benchmark: ClassVar[bool] = False  # whether published baselines take its frames as they are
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
    resample: bool = True
    """Bring sequences with times to one step between frames: that of the model's training data."""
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
        check_choice("resample", self.resample, (True, False))
        check_choice("unseen_from", self.unseen_from or "all", ("all", "test"))
        if self.val_fraction is not None and not 0 <= self.val_fraction < 1:
            raise InputError(f"val_fraction must be from 0 to below 1, not {self.val_fraction}.")
        self.classes: list[Label] = []
        self.feature_names: list[str] | None = None
        self.columns: dict[str, str] = {}
        self.reading: dict[str, Any] | None = None
        self.step: Step | None = None
        self.splits: dict[str, SequenceSet] = {}
        self.divided: dict[str, SequenceSet] = {}  # from which "val" or "test" was held out
        self.unseen: list[int] = []
        self.scored_unseen: dict[str, SequenceSet] = {}
        self._loaded: Sets = {}
        self._fitted: Schema | None = None
        self._has_times = self._is_sound = self._may_be_padded = False
        self._preferred = _DEFAULT_BATCHES
        self._fold: tuple[int, int] | None = None
        self._descriptions: ClassPhrases | None = None
        self._frames = FrameStore()

    @abstractmethod
    def load(self) -> Sets:
        """Read the data. Called once in each process, after `prepare_data`.

        Returns:
            A `SequenceSet` for any of "train", "val", "test", "enroll", and the unlabelled
            "predict" and "negatives", all with the same `classes`. The first one's
            `feature_names`, `columns` and `reading` become the DataModule's.
        """

    def setup(self, stage: str | None = None) -> None:
        self.divided = {}
        splits = self._without_unseen(self._with_fold(self._load_once()))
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
        """Read data as a fitted model's was read, and return whether `setup` must run again."""
        self._fitted = schema
        stale = schema is not None and self._has_times and schema.step != self.step
        if stale:
            self._loaded = {}
        return stale

    def expect_sound(self, sound: bool) -> bool:
        """Note whether zeros are silence, not padding. Return whether `setup` must run again."""
        stale, self._is_sound = sound != self._is_sound and self._may_be_padded, sound
        if stale:
            self._loaded = {}
        return stale

    def through(self, front: Front | None) -> Self:
        """Make a twin whose labelled sets hold what a model's front makes of them."""
        if not front:
            return self
        twin = copy(self)
        vars(twin).update(feature_names=None, reading=None, step=None, zero_padding=False)
        vars(twin).update(_has_times=False, _may_be_padded=False)  # so that it never reads again
        for kind in ("_loaded", "splits", "divided", "scored_unseen"):
            vars(twin)[kind] = self._frames.through(front, vars(self)[kind])
        return twin

    def prefer_batches(self, size: int, shuffle: bool) -> None:
        """Take a model's choice of batches for one fit. `batch_size` overrules the size."""
        self._preferred = size, shuffle

    def training_batch_size(self) -> int:
        return self.batch_size or self._preferred[0]

    def use_fold(self, fold: int | None, folds: int = 5) -> None:
        """Test on one stratified fold of the training set, learn from the rest; None undoes it."""
        self._fold = None if fold is None else (fold, folds)

    def training_set(self) -> SequenceSet:
        """Give the whole training set, which the folds divide."""
        if "train" not in (sets := self._load_once()):
            raise InputError("Cross-validation needs training data. Give --data.train.")
        return sets["train"]

    def count_folds(self, folds: int) -> int:
        """Tell how many of the `folds` that are asked for the training set allows."""
        return len(self.training_set().division.folds(folds, self.seed))

    def split(self, name: str) -> SequenceSet:
        """Return one of `splits`, or say which option would give it."""
        if name not in self.splits:
            option = name if name in ("val", "test", "predict") else "train"
            raise InputError(f"There is no {option} data. Give it as {option}= or --data.{option}.")
        return self.splits[name]

    def may_be_padded(self, split: SequenceSet) -> bool:
        """Tell whether a model may take zeros at the ends of a split's sequences for padding."""
        return split.may_be_padded

    def class_descriptions(self) -> dict[Label, str]:
        """Return the phrase of each of `classes`, in their order. Call `setup` first."""
        if not self.classes:
            raise InputError("The DataModule knows no classes yet. Call its setup() first.")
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
        """Return the unlabelled sequences or, without any, the test set."""
        only_test = self.tested() in self.splits and "predict" not in self.splits
        return self.split(self.tested() if only_test else "predict")

    def default_val_fraction(self) -> float:
        return _DEFAULT_VAL_FRACTION

    def default_unseen_from(self) -> str | None:
        return None

    def tested(self) -> str:
        """Name the split that a test reads. Without test data, the unseen classes stand in."""
        return "unseen" if "unseen" in self.splits and "test" not in self.splits else "test"

    def described(self) -> ClassPhrases:
        """Return the phrases of the classes, with the source of their word vectors."""
        if self._descriptions is None:
            self._descriptions = describe_classes(
                self.classes, self.descriptions, self._shipped_descriptions, self.word_vectors
            )
        return self._descriptions

    def _without_unseen(self, splits: Sets) -> Sets:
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

    def _load_once(self) -> Sets:
        if not self._loaded:
            sets = self.load()
            check_one_dataset(sets)
            self._may_be_padded = any(one.may_be_padded for one in sets.values())
            keeps_zeros = self.continuous or self._is_sound
            sets = unpadded(self._at_one_step(sets), False if keeps_zeros else self.zero_padding)
            first = next(iter(sets.values()))
            self.classes, self.feature_names = first.classes, first.feature_names
            self.columns, self.reading = first.columns, first.reading
            # A loader is known to be ours by its set holding this very list.
            self._loaded = {name: replace(one, classes=self.classes) for name, one in sets.items()}
            self._descriptions, self._frames = None, FrameStore()
        return dict(self._loaded)

    def _at_one_step(self, sets: Sets) -> Sets:
        """Resample to the fitted model's step or, without a model, to the first set's."""
        timed = {name: Timed(one, name) for name, one in sets.items()}
        self._has_times = self.resample and any(one.times for one in sets.values())
        self.step = None
        if self._has_times:
            self.step = self._fitted.step if self._fitted else next(iter(timed.values())).step()
        if not self.continuous:
            resampled = {name: one.as_sequences(self.step) for name, one in timed.items()}
            return with_places_of(sets, resampled)
        # A recording to predict stays whole, so that its events are found in its own time.
        return sets | {
            n: one.as_recordings(self.step) for n, one in timed.items() if n != "predict"
        }

    def _with_fold(self, sets: Sets) -> Sets:
        """Replace the training and the test set with the two parts of the chosen fold."""
        if self._fold is None:
            return sets
        fold, folds = self._fold
        pairs = list(self.training_set().folds(folds, self.seed))
        check_choice("fold", fold, range(len(pairs)))
        (train, test), self.divided["test"] = pairs[fold], sets["train"]
        # A fold has the training set's classes, so it needs no examples of new ones.
        others = {name: one for name, one in sets.items() if name != "enroll"}
        return others | {"train": train, "test": test}

    def _validation_splits(
        self, train: SequenceSet, val: SequenceSet | None, stage: str | None
    ) -> Sets:
        if val is None:
            if self._val_fraction() == 0 and stage == "validate":
                raise InputError(
                    "No sequences are held out, and a part of the training set would flatter a "
                    "model that was fitted on it. Give val, or set val_fraction for both fit and "
                    "validate."
                )
            self.divided["val"] = train
            train, val = train.split(self._val_fraction(), self.seed)
            if len(val) and "groups" in self.divided["val"].division.parted:
                warn(
                    "Most classes come from one group, so no group can be held out whole, and "
                    "validation does not test new groups."
                )
            if not len(val) and (self.val_fraction or stage == "validate"):
                raise InputError(
                    "Nothing can be held out for validation: classes need at least two sequences. "
                    "Add data, or set val_fraction to 0 and fit without validation."
                )
        searched = train
        if stage == "fit" and self.val_gallery_size and self.val_gallery_size < len(train):
            searched = train.thinned(self.val_gallery_size, self.seed)
        return {"train": train, "val": val, "val_gallery": searched}

    def _val_fraction(self) -> float:
        return self.default_val_fraction() if self.val_fraction is None else self.val_fraction


def _already_collated(batch: Any) -> Any:
    return batch
