"""The worst mistakes of a model, each beside the recordings that it should and did resemble."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.plots.alignments import draw_links, main_curves
from lightning_rvsml.plots.canvas import literal, new_figure, to_numpy
from lightning_rvsml.plots.spectrograms import draw_sounds, has_sounds, waveform_of
from lightning_rvsml.retrieval.evaluation import Evaluation
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.unlearned import unlearned_search

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SHOWN = 4
_MOST_FRAMES = 1000  # of a curve, of which longer ones show every few

Scored = tuple[Predictor, Evaluation]


def mistakes(scored: Sequence[Scored]) -> "Figure | None":
    """Draw the wrongly labelled queries whose own class ranks lowest, or None if there are none.

    Each is aligned with its nearest training sequence of the true and of the predicted class.
    Nearness is the model's own, or plain DTW's if the model aligns nothing.
    """
    if not (worst := _worst(scored)):
        return None
    figure = new_figure(11, 0.7 + 2 * len(worst))
    figure.set_layout_engine("none")  # a computed layout would take as long as all the rest
    top = 1 - 1.05 / figure.get_figheight()
    margins = {"left": 0.02, "right": 0.98, "bottom": 0.02, "top": top, "hspace": 0.45}
    panels = figure.subplots(len(worst), 2, squeeze=False, gridspec_kw=margins)
    figure.suptitle(
        "The worst mistakes, each above the nearest training sequence of a class.\n"
        "Lines join the frames that plain DTW matches.",
        fontsize=11,
    )
    for pair, ((predictor, evaluation), row) in zip(panels, worst, strict=True):
        _draw_mistake(pair, predictor, evaluation, row)
    return figure


def _worst(scored: Sequence[Scored]) -> list[tuple[Scored, int]]:
    """Choose the mistakes of lowest average precision, and different confusions first."""
    found = []
    for place, (_, one) in enumerate(scored):
        wrong = (one.predicted != one.labels) & one.average_precisions.isfinite()
        wrong &= torch.isin(one.predicted, one.gallery.labels)
        columns = one.average_precisions, one.labels, one.predicted, torch.arange(len(wrong))
        found += [(*row, place) for row in zip(*(c[wrong].tolist() for c in columns), strict=True)]
    firsts = {row[1:3]: row for row in sorted(found, reverse=True)}
    chosen = sorted(found, key=lambda row: (firsts[row[1:3]] != row, row))[:_SHOWN]
    return [(scored[place], row) for *_, row, place in chosen]


def _draw_mistake(
    panels: Sequence["Axes"], predictor: Predictor, evaluation: Evaluation, row: int
) -> None:
    classes = evaluation.labels[row], evaluation.predicted[row]
    member, gallery = int(evaluation.indices[row]), evaluation.gallery
    query, among = evaluation.queries[member], torch.isin(gallery.labels, torch.stack(classes))
    rivals = gallery.subset(among.numpy())
    plain = unlearned_search(rivals)
    own = plain if predictor.decides_by_scores() else GallerySearch(predictor.views, rivals)
    distances = own.compare(query).distances[0].cpu()
    if evaluation.own is not None:
        distances[evaluation.own.hidden(query.sequences)[0][among]] = torch.inf
    nearest = [int(distances.where(rivals.labels == one, torch.inf).argmin()) for one in classes]
    encoded = (plain.parts[0].encode(one).frames for one in (query, *(rivals[i] for i in nearest)))
    x, *others = (to_numpy(frames[:: 1 + len(frames) // _MOST_FRAMES]) for frames in encoded)
    curve, *curves = main_curves(x, *others)
    for i, role in enumerate(("true", "predicted")):
        if has_sounds(predictor, evaluation.queries, rivals):
            sounds = waveform_of(evaluation.queries, member), waveform_of(rivals, nearest[i])
            draw_sounds(panels[i], *sounds)
        else:
            draw_links(panels[i], curve, curves[i], np.asarray(DTW().align(x, others[i]).plan))
        panels[i].set_axis_off()
        _name_pair(panels[i], evaluation.queries.ids[member], rivals, nearest[i], role)


def _name_pair(axes: "Axes", name: object, rivals: SequenceSet, nearest: int, role: str) -> None:
    texts = name, rivals.ids[nearest], rivals.member_labels()[nearest]
    spelled = [literal([str(text)]) for text in texts]
    (own, other, label), style = (texts[0] for texts, _ in spelled), spelled[0][1]
    style["fontfamily"] = list(dict.fromkeys(f for _, one in spelled for f in one["fontfamily"]))
    title = f"Sequence {own}: the {role} class is {label}\nNearest of that class: {other}"
    axes.set_title(title, loc="left", fontsize=9, **style)
