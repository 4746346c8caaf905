"""A few sequences of each class, as they were read."""

from typing import TYPE_CHECKING

import torch

from lightning_rvsml.core.front import AUDIO
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.plots.canvas import draw_curves, dress, evenly, literal, new_figure, to_numpy
from lightning_rvsml.plots.spectrograms import spectrograms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES, _MOST_FEATURES, _EXAMPLES = 8, 6, 3


def examples(split: SequenceSet, feature_names: list[str] | None) -> "Figure":
    """Draw raw sequences, with a column for each class and a row for each feature."""
    if feature_names == AUDIO:
        return spectrograms(split)
    present, count = split.labels.unique(), split.source.features
    classes, features = present[evenly(len(present), _MOST_CLASSES)], evenly(count, _MOST_FEATURES)
    figure = new_figure(max(2.2 * len(classes), 5) + 1.2, 1.2 * len(features) + 1.1)
    panels = figure.subplots(len(features), len(classes), sharex="col", sharey="row", squeeze=False)
    titles, style = literal([split.classes[i] for i in classes.tolist()])
    for column, label, title in zip(panels.T, classes, titles, strict=True):
        members = torch.nonzero(split.labels == label)[:, 0]
        for x in split.take(members[evenly(len(members), _EXAMPLES)]).sequences:
            for axes, feature in zip(column, features, strict=True):
                draw_curves(axes, to_numpy(x[:, feature]), linewidth=1)
                dress(axes, "", x="Frame" * (axes is column[-1]))
        column[0].set_title(title, fontsize=10, **style)
    names, style = literal(
        [feature_names[i] if feature_names else f"feature {i + 1}" for i in features]
    )
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(name, rotation=0, ha="right", va="center", fontsize=9, **style)
    parts = (len(classes), len(present), "classes"), (len(features), count, "features")
    some = "".join(
        f"; {shown} of {total:,} {noun}" for shown, total, noun in parts if shown < total
    )
    figure.suptitle(f"Up to {_EXAMPLES} sequences of each class{some}")
    return figure
