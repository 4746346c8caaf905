"""The lines of `rvsml enroll` that say what the new sequences have changed."""

from collections import Counter

import numpy as np
import torch

from lightning_rvsml.core.labels import Label, class_indices
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.retrieval.predictor import Predictor

_MOST_NAMED = 10  # new classes
_MOST_COMPARED = 200  # examples


def likenesses(before: Predictor, examples: SequenceSet, k: int) -> list[str]:
    """Name the earlier class that each new class's examples are most like."""
    if not (old := before.gallery.all_classes):
        return []
    is_new = class_indices(examples.classes, old) < 0
    named = torch.isin(examples.labels, is_new.nonzero()[:_MOST_NAMED, 0])
    if not named.any():
        return []
    some, lines = examples.subset(named.numpy()).thinned(_MOST_COMPARED, 0), []
    chances = before.probabilities(some.sequences(), k, None)
    for label in some.labels.unique().tolist():
        own = chances[some.labels == label]
        votes = own.argmax(1).bincount(minlength=len(old))
        best = int((votes + own.mean(0)).argmax())
        lines.append(
            f"The class {some.classes[label]!r} is most like {old[best]!r}, for which the model "
            f"took {int(votes[best])} of {len(own)} examples."
        )
    return lines


def left_out_effect(before: Predictor, after: Predictor) -> list[str]:
    """Count the training sequences that the grown classes take, when each is left out in turn."""
    rivals = after.rivals()
    earlier, now = (Counter(one.gallery.stored().member_labels()) for one in (before, after))
    added = torch.tensor([now[one] > earlier[one] for one in rivals.classes], dtype=torch.bool)
    if added.any() and not rivals.alone:
        members, logits = after.left_out_logits()
        if len(members):
            gallery, new = (
                after.gallery.searched(),
                class_indices(rivals.classes, after.gallery.classes),
            )
            labels = gallery.labels[members]
            logits = (
                logits[:, : len(new)] + rivals.log_weights[new] - rivals.log_weights[labels, None]
            )
            highest, best = logits.max(1)
            taken = labels[(highest > 0) & added[best]]
            return [
                f"Of {len(members):,} training sequences, each left out in turn, the new classes "
                f"take {len(taken):,} ({len(taken) / len(members):.1%})."
                + _worst([gallery.classes[i] for i in taken.tolist()])
            ]
    return ["To score the new and the old classes, give held-out sequences with --data.test."]


def described_share(predictor: Predictor) -> str:
    """Say what the descriptions may cost the classes that have examples."""
    rivals = predictor.described()
    assert rivals is not None
    return f"Descriptions may take about {rivals.share:.0%} of the other classes' sequences."


def held_out_effect(before: Predictor, after: Predictor, test: SequenceSet, k: int) -> list[str]:
    """Compare the accuracy on held-out sequences before and after."""

    def right(predictor: Predictor, split: SequenceSet) -> np.ndarray:
        found = predictor.decide(split.sequences(), k, None)
        return (class_indices(split.classes, found.classes)[split.labels] == found.winners).numpy()

    was, stays = (
        (class_indices(test.classes, one.gallery.all_classes)[test.labels] >= 0).numpy()
        for one in (before, after)
    )
    lines = []
    if old := test.subset(was & stays):
        earlier, now = right(before, old), right(after, old)
        lines.append(
            f"Right among {len(old):,} test sequences of the old classes: {earlier.mean():.1%} "
            f"before, {now.mean():.1%} now." + _worst(old.subset(earlier & ~now).member_labels())
        )
    if new := test.subset(~was & stays):
        share = right(after, new).mean()
        lines.append(f"Right among {len(new):,} test sequences of the new classes: {share:.1%}.")
    return lines or ["No test sequence is of one of the model's classes."]


def _worst(lost: list[Label]) -> str:
    if not lost:
        return ""
    [(label, count)] = Counter(lost).most_common(1)
    return f" The class {label!r} loses most, {count:,}."
