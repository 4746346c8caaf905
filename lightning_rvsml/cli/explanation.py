"""The lines above the table of scores, which say what a score means."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lightning_rvsml.cli import held_out
from lightning_rvsml.core.division import are_windows
from lightning_rvsml.core.intervals import share_interval
from lightning_rvsml.core.overlaps import overlapping
from lightning_rvsml.core.sequence_set import SequenceSet, joint_places
from lightning_rvsml.retrieval.evaluation import Evaluation
from lightning_rvsml.streams.alarms import Errors, duration
from lightning_rvsml.streams.scoring import StreamEvaluation

_UNEVEN = 2  # the largest class over the smallest
_MOST_NAMED = 3  # classes


@dataclass
class Explanation:
    """Lines to print, and their figures by the names that metrics.json gives them."""

    lines: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)


def explanation(
    evaluations: Sequence[Any], name: str, whole: SequenceSet | None, train: SequenceSet | None
) -> Explanation:
    """Say what was held out, how sure the score is, and what it hides.

    Args:
        evaluations: One evaluation, or one for each fold.
        name: What the score is called: "test", "validation" or "5 folds".
        whole: The set from which the queries were held out, unless the user kept them apart.
        train: In that case, what the model has learned from, if it is known.
    """
    queries = evaluations[0].queries
    what = held_out.of_a_division(whole) if whole else held_out.of_a_set(train, queries, name)
    found = Explanation([f"Held out ({name}): {what}"])
    clusters = np.concatenate([_clusters(one.queries, whole) for one in evaluations])
    if isinstance(evaluations[0], StreamEvaluation):
        _count_events(found, evaluations, clusters)
        _count_alarms(found, evaluations)
        shared = _shared(train, queries) if train and not whole else np.zeros(0, bool)
        if shared.any():
            rest = None if shared.all() else evaluations[0].part(np.flatnonzero(~shared).tolist())
            _add_copies(found, shared, "segment_f1", rest and rest.scores()["segment_f1"])
        return found
    offsets = np.cumsum([0, *(len(one.queries) for one in evaluations)])
    scored = np.concatenate([one.indices + i for one, i in zip(evaluations, offsets, strict=False)])
    right = torch.cat([one.predicted == one.labels for one in evaluations]).numpy()
    found.metrics["sequences"] = len(right)
    found.lines.append(
        f"Right: {right.sum():,} of {len(right):,} sequences, {right.mean():.1%}. "
        + _interval(found, "accuracy", right, np.ones(len(right)), clusters[scored])
    )
    _add_classes(found, evaluations, right, whole)
    if train and not whole and (shared := _shared(train, queries)[scored]).any():
        _add_copies(found, shared, "accuracy", None if shared.all() else right[~shared].mean())
    return found


def _clusters(queries: SequenceSet, whole: SequenceSet | None) -> np.ndarray:
    """Number the queries so that those which are not independent of each other are alike."""
    if whole is None:
        return queries.division.clusters()
    numbers = np.zeros(len(whole.source), int)
    numbers[whole.rows.numpy()] = whole.division.clusters()
    return numbers[queries.rows.numpy()]


def _interval(
    found: Explanation, metric: str, hits: np.ndarray, totals: np.ndarray, clusters: np.ndarray
) -> str:
    clusters = np.unique(clusters, return_inverse=True)[1]
    low, high = share_interval(np.bincount(clusters, hits), np.bincount(clusters, totals))
    found.metrics |= {f"{metric}_low": low, f"{metric}_high": high}
    text, count = f"The 95% interval is {100 * low:.1f} to {high:.1%}", clusters.max() + 1
    if count == 1 < len(clusters):
        return f"{text}, but all of them belong together, and others may differ more."
    return text + f", from {count:,} independent parts" * bool(2 * count <= len(clusters)) + "."


def _add_classes(
    found: Explanation,
    evaluations: Sequence[Evaluation],
    right: np.ndarray,
    whole: SequenceSet | None,
) -> None:
    """Add the balanced accuracy, and show it with the worst classes if the classes are uneven."""
    gallery, labels = evaluations[0].gallery, torch.cat([one.labels for one in evaluations])
    classes, positions, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    hits = np.bincount(positions, right).astype(int)
    found.metrics["balanced_accuracy"] = balanced = float((hits / sizes).mean())
    trained = gallery.labels.unique(return_counts=True)[1]
    if sizes.max() >= _UNEVEN * sizes.min() or trained.max() >= _UNEVEN * trained.min():
        worst = [
            f"{gallery.classes[classes[i]]!r} ({hits[i]:,} of {sizes[i]:,} right)"
            for i in np.argsort(hits / sizes, kind="stable")[:_MOST_NAMED]
            if hits[i] < sizes[i]
        ]
        found.lines.append(
            f"Balanced accuracy, since the classes are uneven: {balanced:.1%}."
            + f" Worst: {', '.join(worst)}." * bool(worst)
        )
    if whole and len(missing := np.setdiff1d(whole.labels, classes)):
        names = ", ".join(repr(whole.classes[i]) for i in missing[:_MOST_NAMED])
        more = f" and {len(missing) - _MOST_NAMED:,} more" * (len(missing) > _MOST_NAMED)
        found.lines.append(
            f"Not scored, since none of their sequences were held out: {names}{more}."
        )


def _count_events(
    found: Explanation, evaluations: Sequence[StreamEvaluation], clusters: np.ndarray
) -> None:
    parts = [one.part([i]) for one in evaluations for i in range(len(one.true))]
    totals = np.array([len(one.true[0] + one.found[0]) / 2 for one in parts])
    found.metrics["events"] = events = sum(len(one.true[0]) for one in parts)
    line = f"Scored: {events:,} events in {len(parts):,} recording{'s' * (len(parts) > 1)}."
    if (some := totals > 0).any():
        scores = np.array([one.scores()["segment_f1"] for one in parts])[some]
        interval = _interval(
            found, "segment_f1", scores * totals[some], totals[some], clusters[some]
        )
        line += " " + interval.replace(" is ", " of the segment F1 is ", 1)
    found.lines.append(line)


def _count_alarms(found: Explanation, evaluations: Sequence[StreamEvaluation]) -> None:
    errors = Errors.total([one.total_errors() for one in evaluations])
    per_hour = evaluations[0].frames_per_hour
    line = f"Missed: {errors.misses[0]:,} of {errors.events:,} events."
    found.metrics["miss_rate"] = errors.misses[0] / max(errors.events, 1)
    if all(evaluations[0].queries.are_clips()) or not errors.background:
        found.lines.append(f"{line} To count false alarms, test on recordings with background.")
        return
    rates, unit = errors.rates(per_hour)
    extent = duration(errors.background / per_hour) if per_hour else f"{errors.background:,} frames"
    found.lines.append(
        f"{line} False alarms: {errors.alarms[0]:,} in {extent} of background, or {rates[0]:,.1f} "
        f"per {unit}, at a price of {evaluations[-1].price:.3g}."
        + " For hours, set --model.frame_rate."
        * (not per_hour)
    )
    found.metrics["false_alarms"] = int(errors.alarms[0])
    if per_hour:
        found.metrics["false_alarms_per_hour"] = float(rates[0])
    best: dict[int, float] = {}  # the lowest rate by the misses, where more alarms find more
    for rate, misses in sorted(zip(rates.tolist(), errors.misses.tolist(), strict=True)):
        best |= {misses: rate} if misses < min(best, default=errors.events) else {}
    if len(best) > 1:
        shown = list(best.items())[:: 1 + len(best) // (_MOST_NAMED + 1)]
        pairs = (f"{misses:,} missed at {rate:,.1f}" for misses, rate in shown)
        found.lines.append(f"Other prices give {', '.join(pairs)} false alarms per {unit}.")


def _shared(train: SequenceSet, queries: SequenceSet) -> np.ndarray:
    """Mark the queries that share frames with the training set, by their values or their times."""
    if train.places is not None and queries.places is not None:  # found before resampling
        shared = overlapping(queries.places, train.places)
    else:
        shared = overlapping(*joint_places(queries, train))
    if train.spans is None or queries.spans is None or train.groups is not None:
        return shared
    in_time = are_windows(np.concatenate([train.spans, queries.spans]))
    return shared | (overlapping(queries.spans, train.spans) & in_time)


def _add_copies(found: Explanation, shared: np.ndarray, metric: str, score: Any) -> None:
    found.metrics["copies"] = count = int(shared.sum())
    line = (
        f"Copies: {count:,} of the {len(shared):,} repeat training data, or share frames with it."
    )
    if score is None:
        found.lines.append(f"{line} So the score says nothing about new data.")
        return
    found.metrics[f"{metric}_without_copies"] = float(score)
    name = "segment F1" if metric == "segment_f1" else metric
    found.lines.append(f"{line} The {name} on the other {len(shared) - count:,} is {score:.1%}.")
