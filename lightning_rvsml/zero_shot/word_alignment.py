"""Drawing which frames align with which words."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.encoders.embedder import encode_batch
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.plots.canvas import dress, literal, new_figure, to_numpy
from lightning_rvsml.retrieval.descriptions import check_dimension
from lightning_rvsml.training.figures import log_figure
from lightning_rvsml.training.scoring_callback import ScoringCallback
from lightning_rvsml.zero_shot.scoring import (
    Task,
    checked_options,
    class_meanings,
    measure_of,
)
from lightning_rvsml.zero_shot.semantic import Semantic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 12  # words that get a row of full height

_Panel = tuple[Label, list[str], np.ndarray, int]  # class, words, plan, frames before encoding


class WordAlignment(ScoringCallback):
    """Logs `val/` and `test/` `word_alignment`: how each moment is shared among a class's words.

    It shows unseen classes, or else those of the stage: the longest descriptions first, each with
    its sequence of median length, whether or not that one is recognised.

    Args:
        data: The sequences and descriptions; by default the Trainer's DataModule.
        encode: From `Sequences` to sequences in the words' space; by default the module's `encode`.
        measure: By default the module's `measure`, or else `Sinkhorn()`.
        virtual: By default the module's `virtual`, or else `Semantic()`.
        examples: The most classes to show.
    """

    def __init__(
        self,
        *,
        data: BaseDataModule | None = None,
        encode: Callable[[Sequences], Any] | None = None,
        measure: Measure | None = None,
        virtual: Semantic | None = None,
        examples: int = 5,
    ) -> None:
        super().__init__(data, encode)
        self.measure, self.virtual = checked_options(measure, virtual)
        check_count("examples", examples)
        self.examples = examples

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if (data := self._own_data(trainer)) is None:
            raise InputError(
                "WordAlignment needs whole sets of sequences, not only loaders. Give it "
                "data=SequenceDataModule(train=..., unseen_classes=[...])."
            )
        class_meanings(self, Task.of(data), module)  # reads the word vectors in one pass

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data = self._own_data(trainer)
        assert data is not None
        split = data.scored_unseen.get(stage, data.splits.get(stage))
        if split is None:
            return
        meanings = class_meanings(self, Task.of(data), module)
        encode = self._encoder(trainer, module)
        rows = {i: meanings.labels.index(data.classes[i]) for i in split.labels.unique().tolist()}
        panels = []
        # Every rank encodes, since a module's forward pass may wait for the others.
        for i in sorted(rows, key=lambda i: -len(meanings.words[rows[i]]))[: self.examples]:
            batch = split[split.typical(torch.nonzero(split.labels == i)[:, 0])]
            with evaluating(module):
                encoded = encode_batch(encode, batch).to("cpu")
            check_dimension(meanings.sequences, encoded.features)
            plan = measure_of(self, module).align(encoded[0], meanings.sequences[rows[i]]).plan
            frames = len(batch.sequences.frames)
            panels.append((data.classes[i], meanings.words[rows[i]], to_numpy(plan), frames))
        if trainer.is_global_zero:
            log_figure(trainer, f"{stage}/word_alignment", _draw(panels))


def _draw(panels: list[_Panel]) -> "Figure":
    heights = [min(len(words), _MOST_ROWS) for _, words, _, _ in panels]
    figure = new_figure(8, 0.7 + 0.24 * sum(heights) + 0.62 * len(panels))
    figure.suptitle("Which frames align with which words")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (label, words, plan, frames) in zip(column, panels, strict=True):
        shares = plan / np.maximum(plan.sum(1, keepdims=True), np.finfo(float).tiny)
        # The encoder may have changed the length, so its outputs are spread over the frames.
        extent = (-0.5, frames - 0.5, len(words) - 0.5, -0.5)
        image = axes.imshow(
            shares.T, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
        )
        dress(axes, "", x="Frame" if axes is column[-1] else "")
        (name,), style = literal([label])
        axes.set_title(name, loc="left", fontsize=10, **style)
        texts, style = literal(list(dict.fromkeys(words)))
        spelled = dict(zip(dict.fromkeys(words), texts, strict=True))
        size = 9 * min(1, 1.5 * _MOST_ROWS / len(words))
        axes.set_yticks(range(len(words)), [spelled[w] for w in words], fontsize=size, **style)
    figure.colorbar(image, ax=column, label="Share of the frame", aspect=8 * len(panels))
    return figure
