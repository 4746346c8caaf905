"""The lines of `rvsml run` that say how well the model turns strange input away."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc

from lightning_rvsml.cli.explanation import Explanation
from lightning_rvsml.core.labels import class_indices
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.in_memory import SetDataModule
from lightning_rvsml.data.queries import read_queries
from lightning_rvsml.models.members import unfitted_copy
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.novelty import USUAL_SHARE
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.training.fit import fit_alone

_MOST_JUDGED, _MOST_FITTED = 300, 1000  # sequences
_FRAMES_EACH = 200  # of longer sequences, fewer are taken
_FEWEST, _MADE_UP, _TURNS = 20, 20, 3
_NEAR_CHANCE = 0.7  # an AUROC
_KINDS = {
    "known": "held-out sequences of known classes",
    "noise": "noise with the data's mean and spread",
    "constant": "constant input",
    "negatives": "negatives that it has not seen",
    "untrained": "held-out sequences of classes that training lacks",
    "left_out": "classes that are left out of a fit in turn",
}

Judged = dict[str, Tensor]  # novelties over the threshold, by the kind of input


def rejection_report(models: list[SequenceModel]) -> Explanation:
    """Measure what `reject` turns away. Each model's last evaluation is one fold, or the only one.

    Raises:
        InputError: If a model cannot reject.
    """
    with warnings.catch_warnings(action="ignore"):  # the fit has given them
        judged = [_scored(model, _MOST_JUDGED // len(models)) for model in models]
        predictor = models[0].as_predictor()
        judged += [_made_up(predictor), *_negatives(predictor)]
        turns = []
        if models[0].fits_quickly and len(models[0].classes) >= _TURNS:
            turns = [_left_out(models[turn % len(models)], turn) for turn in range(_TURNS)]
    judged += [{"left_out": turn["untrained"]} for turn in turns]
    kinds = {kind: torch.cat([one.get(kind, torch.zeros(0)) for one in judged]) for kind in _KINDS}
    found = Explanation()
    found.lines.append(f"Turned away with --reject {USUAL_SHARE}:")
    for kind, title in _KINDS.items():
        if len(ratios := kinds[kind]):
            found.metrics[kind] = share = float((ratios > 1).double().mean())
            found.lines.append(f"  {share:4.0%} of {title} ({len(ratios):,})")
    if not (scale := predictor.learned_novelty().scale()).can_meet(USUAL_SHARE):
        found.lines.append(f"The threshold rests on only {len(scale.novelties)} sequences.")
    _add_auroc(found, [kinds] if len(kinds["untrained"]) else turns)
    return found


def _add_auroc(found: Explanation, trials: list[Judged]) -> None:
    trials = [one for one in trials if len(one["known"]) and len(one["untrained"])]
    if not trials:
        found.lines.append(
            "This run cannot tell whether new classes are turned away. To measure that, give the "
            "test set a class that training lacks."
        )
        return
    areas = []
    for trial in trials:
        ratios = torch.cat([trial["known"], trial["untrained"]])
        strange = torch.arange(len(ratios)) >= len(trial["known"])
        areas.append(float(binary_auroc(ratios / (1 + ratios), strange)))
    found.metrics["auroc"] = area = float(np.mean(areas))
    found.lines.append(
        f"Novelty tells new classes from known ones with an AUROC of {area:.2f}"
        + ", which is too near to chance to rely on" * (area < _NEAR_CHANCE)
        + "."
    )


def _scored(model: SequenceModel, count: int) -> Judged:
    """Judge the queries of the last evaluation. Those of a validation leave the gallery for it."""
    assert model.last_evaluation is not None
    predictor, evaluation = model.as_predictor(), model.last_evaluation
    held = predictor.gallery.held_out
    if held is not None and held.any() and len(evaluation.gallery) < len(held):
        predictor = predictor.without(held)
    return _by_class(predictor, _sample(evaluation.queries, count))


def _by_class(predictor: Predictor, queries: SequenceSet) -> Judged:
    ratios = _over_threshold(predictor, queries.sequences())
    present = predictor.gallery.searched().present_classes()
    known = class_indices(queries.classes, present)[queries.labels] >= 0
    return {"known": ratios[known], "untrained": ratios[~known]}


def _made_up(predictor: Predictor) -> Judged:
    real = _sample(predictor.gallery.searched(), _MADE_UP).sequences()
    random, frames = torch.Generator().manual_seed(0), real.frames
    real = real[torch.randperm(len(real), generator=random)[:_MADE_UP]]
    draws = torch.randn(real.frames.shape, generator=random, dtype=frames.dtype)
    noise = real.with_frames(frames.mean(0) + frames.std(0, correction=0) * draws)
    constant = Sequences([0 * real[0], *(x[len(x) // 2].expand_as(x) for x in real[1:])])
    if (schema := predictor.schema).takes_sound and schema.raw_shape:  # hiss, and silence
        waves = torch.randn(_MADE_UP, *schema.raw_shape, generator=random)
        noise, constant = (read_queries(schema, Sequences(one)) for one in (waves, 0 * waves[:1]))
    kinds = {"noise": noise, "constant": constant}
    return {kind: _over_threshold(predictor, xs) for kind, xs in kinds.items()}


def _negatives(predictor: Predictor) -> Iterator[Judged]:
    """Judge each half of the negatives by a model that has only the other half."""
    if (negatives := predictor.gallery.negatives) is None:
        return
    numbers = {one: place for place, one in enumerate(dict.fromkeys(negatives.ids))}
    first = torch.tensor([2 * numbers[one] < len(numbers) for one in negatives.ids])
    if first.all():  # the pieces of one recording
        first = 2 * torch.arange(len(first)) < len(first)
    nothing = torch.zeros(len(predictor.gallery.searched()), dtype=torch.bool)
    for half in (first, ~first):
        if half.any():
            part = negatives.subset(half.numpy())
            part = _sample(replace(part, labels=0 * part.labels), _MOST_JUDGED // 2)
            yield {"negatives": _over_threshold(predictor.without(nothing, half), part.sequences())}


def _left_out(model: SequenceModel, turn: int) -> Judged:
    """Judge the last evaluation's queries by a fit that lacks every third class from `turn` on."""
    assert model.last_evaluation is not None
    gallery, train = model.gallery, model.gallery.searched()
    chosen = train.labels % _TURNS != turn
    chosen = chosen if gallery.held_out is None else chosen & ~gallery.held_out
    train = _sample(train.subset(chosen.numpy()), _MOST_FITTED)
    data = SetDataModule(train=train.relabelled(train.present_classes()), val_fraction=0)
    twin = unfitted_copy(model)
    twin.class_weight = None  # which may name a class that is left out
    fit_alone(twin, data, seed=0, accelerator="cpu")
    predictor = twin.as_predictor().with_gallery(replace(twin.gallery, negatives=gallery.negatives))
    return _by_class(predictor, _sample(model.last_evaluation.queries, _MOST_JUDGED))


def _sample(split: SequenceSet, count: int) -> SequenceSet:
    share = min(_FRAMES_EACH / float(split.lengths.float().mean()), 1)
    return split.thinned(max(round(count * share), min(count, _FEWEST)), 0)


def _over_threshold(predictor: Predictor, sequences: Sequences) -> Tensor:
    return predictor.novelty(sequences, "shortlist") / predictor.threshold(USUAL_SHARE)
