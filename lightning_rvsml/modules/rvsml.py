"""What both kinds of RVSML share: virtual sequences, and the hook that refreshes alignments."""

from dataclasses import replace
from typing import Any, get_args

import torch
from torch import Tensor

from lightning_rvsml.data.split import Split
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.errors import check_choice, check_count
from lightning_rvsml.evaluation import evaluating
from lightning_rvsml.labels import Label
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.modules.alignments import Alignments, Refresh
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.settings import restore
from lightning_rvsml.virtual.base import Targets, TrainingSet, VirtualSequences
from lightning_rvsml.virtual.semantic import Semantic, measure_for


class AlternatingModel(SequenceModel):
    """Alternates between fitting to the plans and aligning anew.

    Each refresh logs `train/objective` (Eq. 12) and `train/alignment_change`.
    """

    def __init__(
        self,
        *,
        measure: Measure,
        virtual: VirtualSequences,
        start: Start,
        refresh_every: int,
        normalize: Normalization,
        keep_gallery: bool,
        k: int,
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        check_choice("start", start, get_args(Start))
        check_count("refresh_every", refresh_every, minimum=0)
        self.virtual = restore(
            virtual, VirtualSequences, name="virtual", example="TemporalStructure()"
        )
        self.measure = measure_for(self.virtual, self.measure)
        self.start, self.refresh_every, self.keep_gallery = start, refresh_every, keep_gallery
        self._alignments: Alignments | None = None
        self._plans_outdated = False

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        memory, train, normalizer = self._survey_to_learn()
        fitted = self._memory is not None
        if not fitted:
            self._tune(memory.classes, train, normalizer)
        targets = self._targets(self.virtual, memory.classes, train, normalizer)
        if isinstance(self.virtual, Semantic):
            memory = replace(memory, word_vectors=self._data()._described().lexicon.name)
        self._remember(replace(memory, bank=targets.bank, word_center=targets.word_center))
        self.normalizer, self._gallery = normalizer, memory.gallery
        self._alignments = Alignments(
            train, targets, self._output_lengths(train.lengths), self.start
        )
        self._plans_outdated, self._refreshed_at = fitted, -1

    def on_train_start(self) -> None:
        # A checkpoint, restored after setup, may have brought the gallery of other data.
        self._memory = replace(self._fitted(), gallery=self._gallery)
        super().on_train_start()
        if self._plans_outdated and self.refresh_every:
            self._refresh()

    def on_train_epoch_end(self) -> None:
        # Rank 0's progress bar has just synchronised the logged values. The other ranks must do
        # so too before any further collective, or the calls pair up wrongly and hang.
        _ = self.trainer.callback_metrics
        # At the end rather than the start: the plans then reach this epoch's checkpoint, and a
        # resume in mid-epoch, which skips on_train_epoch_start, finds them there.
        if self._refresh_due():
            refresh = self._refresh()
            self._log_epoch("train/objective", refresh.objective + self._penalty())
            self._log_epoch("train/alignment_change", refresh.change)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" in checkpoint and self._alignments is not None:
            checkpoint["rvsml"]["plans"] = self._alignments.state()
            # Resumed from an epoch's last batch, Lightning skips on_train_epoch_end.
            ending = self.trainer.is_last_batch and not self.trainer.state.finished
            checkpoint["rvsml"]["refresh_due"] = ending and self._refresh_due()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved = checkpoint.get("rvsml", {})
        if "plans" in saved and self._alignments is not None:
            self._plans_outdated = (
                not self._alignments.restore(saved["plans"]) or saved["refresh_due"]
            )
        else:
            self._plans_outdated = True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_alignments": None, "_gallery": None}

    def _tune(self, classes: list[Label], train: Split, normalizer: Normalizer) -> None:
        """Settle any setting that depends on the data, before a first fit."""

    def _output_lengths(self, lengths: Tensor) -> Tensor:
        return lengths

    def _penalty(self) -> float:
        """The objective's term for the weights."""
        return 0.0

    def _targets(
        self, virtual: VirtualSequences, classes: list[Label], train: Split, normalizer: Normalizer
    ) -> Targets:
        training = TrainingSet(
            classes,
            train.labels,
            lambda members: normalizer(train.source[train.rows[members]]),
            lambda: self._data()._described().only(classes),
        )
        with torch.no_grad():
            return virtual.generate(training, self.measure)

    def _refresh_due(self) -> bool:
        """Whether this epoch ends with a refresh that has not happened yet."""
        scheduled = self.refresh_every and (self.current_epoch + 1) % self.refresh_every == 0
        return bool(scheduled) and self._refreshed_at != self.global_step

    def _aligned(self) -> Alignments:
        assert self._alignments is not None, "setup('fit') has not run"
        return self._alignments

    def _refresh(self) -> Refresh:
        self._plans_outdated, self._refreshed_at = False, self.global_step
        with evaluating(self):
            return self._aligned().refresh(self._encode, self.measure)
