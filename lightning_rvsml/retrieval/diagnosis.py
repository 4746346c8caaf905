"""What to fix next in the data: weak groups, doubtful labels, and features that do not matter.

Each function gives the columns of a table.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lightning_rvsml.core.labels import match_classes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences
from lightning_rvsml.retrieval.comparison import query_blocks
from lightning_rvsml.retrieval.evaluation import Evaluation
from lightning_rvsml.retrieval.predictor import Predictor, Search
from lightning_rvsml.retrieval.search import EncodedGallery
from lightning_rvsml.retrieval.unlearned import unlearned_search

Table = dict[str, list[Any]]

_CANDIDATES = 64  # likely neighbours, among which a label is judged
_AVERAGED = 3  # the nearest sequences of a class, whose distances are averaged
_LEAST_LOG_RATIO = -0.1  # how far the model may lower the logarithm of a suspicion
_MOST_BLOCKS = 32  # of adjacent features
_PREDICTIONS, _FEWEST_QUERIES, _MOST_QUERIES = 640, 32, 128  # for all features together
_FREE_FRAMES, _SHARE_OF_FRAMES = 50_000, 0.1  # to predict; the share is of the training set's
_FEWEST_OF_LONG, _FEWEST_BLOCKS = 8, 6


def group_scores(evaluations: Mapping[str, Evaluation]) -> Table:
    """Score each group, the worst first. The keys of `evaluations` fill the column "scored"."""
    rows = []
    for scored, evaluation in evaluations.items():
        if (groups := evaluation.queries.groups) is None:
            continue
        groups = groups[evaluation.indices.numpy()]
        for group in dict.fromkeys(groups.tolist()):
            part = evaluation.select(torch.from_numpy(groups == group))
            rows.append({"group": group, "scored": scored, "sequences": len(part.labels)})
            rows[-1] |= {name: round(value, 4) for name, value in part.scores().items()}
    return _columns(sorted(rows, key=lambda row: (row["accuracy"], row["map"])))


def suspects(predictor: Predictor) -> Table:
    """List training sequences that lie nearer to another class than their own, clearest first."""
    split, views = predictor.gallery.searched(), _views_for_suspects(predictor)
    rows, count = [], min(_CANDIDATES, len(split))
    for members in split.shares(FRAMES_PER_BLOCK):
        for batch in query_blocks(split.view(members), len(split)):
            own, near = members[batch.indices], views[0].candidates(batch, count)
            logs = torch.stack([v.compare(batch, near).log_distances[0].per_frame for v in views])
            rows += _doubtful(split, own, near, logs.masked_fill(near == own[:, None], torch.inf))
    names = ("id", "label", "suggested", "nearest", "suspicion")
    return {name: [] for name in names} | _columns(sorted(rows, key=lambda row: -row["suspicion"]))


def importance_sample(predictor: Predictor, queries: SequenceSet) -> tuple[Tensor, int]:
    """Choose the queries on which features are judged, and into how many runs those are joined.

    Long sequences get fewer of both, so that this takes a small part of a fit's time.
    """
    schema, trained = predictor.schema, predictor.gallery.sequences or queries
    frames = max(_FREE_FRAMES, _SHARE_OF_FRAMES * int(trained.lengths.sum()))
    affordable = int(frames / int(queries.lengths.median()))
    blocks = min(schema.features, _MOST_BLOCKS, max(affordable // _FEWEST_OF_LONG, _FEWEST_BLOCKS))
    count = min(max(_PREDICTIONS // blocks, _FEWEST_QUERIES), _MOST_QUERIES)
    count = min(count, max(affordable // (blocks + 1), _FEWEST_OF_LONG))
    truth = match_classes(queries.classes, predictor.gallery.all_classes)[0][queries.labels]
    known = (truth < len(predictor.gallery.all_classes)).nonzero()[:, 0]
    order = torch.randperm(len(known), generator=torch.Generator().manual_seed(0))
    return known[order[:count]], blocks


def feature_importance(predictor: Predictor, queries: SequenceSet, k: int, search: Search) -> Table:
    """Measure what is lost when a feature comes from another sequence, most important first."""
    schema, (chosen, blocks) = predictor.schema, importance_sample(predictor, queries)
    if len(chosen) < 2 or blocks < 2 or schema.front:  # a front's features are not the user's
        return {}
    groups = torch.arange(schema.features).tensor_split(blocks)
    truth = match_classes(queries.classes, predictor.gallery.all_classes)[0][queries.labels]
    sequences, truth = queries.take(chosen).sequences, truth[chosen]
    donors = zip(sequences[torch.arange(len(chosen)).roll(1)], sequences.lengths, strict=True)
    others = torch.cat([interpolate(x.T[None], int(n), mode="linear")[0].T for x, n in donors])

    def scores(given: Sequences) -> Tensor:
        chances = predictor.probabilities(given, k, search)
        right = chances.argmax(1) == truth
        return torch.stack([chances.gather(1, truth[:, None]).mean(), right.double().mean()])

    rows, whole = [], scores(sequences)
    names = schema.feature_names or list(map(str, range(schema.features)))
    for group in groups:
        swapped = sequences.frames.clone()
        swapped[:, group] = others[:, group]
        lost = np.round((whole - scores(sequences.with_frames(swapped))).numpy(), 4).tolist()
        name = " to ".join(dict.fromkeys([names[group[0]], names[group[-1]]]))
        rows.append({"feature": name, "importance": lost[0], "accuracy_lost": lost[1]})
    return _columns(sorted(rows, key=lambda row: -row["importance"]))


def _views_for_suspects(predictor: Predictor) -> list[EncodedGallery]:
    """Give the first view that aligns, as it is for new classes, and then plain DTW."""
    gallery = predictor.gallery.searched()
    parts = [] if predictor.views[0].decides_by_scores else predictor.encodings().search.parts
    aligning = [part for part in parts if (part.encoded.lengths > 1).any()][:1]
    own = [part.edited(gallery, torch.arange(len(gallery)), True) for part in aligning]
    return [*own, *unlearned_search(gallery).parts]


def _doubtful(
    split: SequenceSet, members: Tensor, near: Tensor, logs: Tensor
) -> list[dict[str, Any]]:
    """List the suspects among `members`, from (views, members, near) log distances."""
    labels, own = split.labels[near], split.labels[members, None]
    nearest = logs.mean(0).masked_fill(labels == own, torch.inf).argmin(1, keepdim=True)
    rival = labels.gather(1, nearest)
    furthest = logs.where(logs.isfinite(), -torch.inf).amax(2)  # for a class that is not near

    def distance(label: Tensor) -> Tensor:
        least = logs.where(labels == label, torch.inf).sort(2).values[..., :_AVERAGED]
        mean = least.where(least.isfinite(), torch.nan).nanmean(2)
        return furthest.where(mean.isnan(), mean)

    # The model counts twice, but hardly in a label's favour: it may have memorised a wrong one.
    *learned, plain = distance(own) - distance(rival)
    terms = [plain, *2 * [one.clamp_min(_LEAST_LOG_RATIO) for one in learned]]
    ratios = torch.stack(terms).mean(0).exp().where(rival[:, 0] != own[:, 0], 0)
    has_peers = split.labels.bincount()[own[:, 0]] > 1
    return [
        {
            "id": split.ids[members[i]],
            "label": split.classes[own[i]],
            "suggested": split.classes[rival[i]],
            "nearest": split.ids[near[i, nearest[i]]],
            "suspicion": round(float(ratios[i]), 4),
        }
        for i in ((ratios > 1) & has_peers).nonzero()[:, 0].tolist()
    ]


def _columns(rows: list[dict[str, Any]]) -> Table:
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
