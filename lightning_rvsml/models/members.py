"""The members of an ensemble: the default ones, and the checks of a user's."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from lightning_rvsml.core.errors import InputError, check_number
from lightning_rvsml.core.front import Front
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.models.loading import own_model
from lightning_rvsml.models.plain import PlainDistance
from lightning_rvsml.models.rocket import RocketRVSML
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.models.temporal import TemporalRVSML
from lightning_rvsml.retrieval.views import FusedView, PyramidView, ScoreView, View
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

# The weights of plain DTW in an ensemble's confidence and novelty. Learned ones would overfit.
PLAIN_CONFIDENCE_WEIGHT, PLAIN_NOVELTY_WEIGHT = 2 / 3, 1 / 3
# With this many sequences a solved model counts double. It needs far fewer than a network does.
_FEW_SEQUENCES = 600


def default_members(**network: Any) -> list[SequenceModel]:
    """Make the members of `best`. `network` holds further arguments of the first."""
    push = float(type(network.get("virtual", TemporalStructure())) is TemporalStructure)
    return [
        TemporalRVSML(encoder=PyramidEncoder(), push=push, **network),
        RocketRVSML(),
        PlainDistance(normalize="standardize", shorten_to=256),
    ]


def own_members(members: Sequence[Any] | None) -> list[SequenceModel]:
    """Copy members for an ensemble to train. It stores the training sequences for all of them."""
    if members is None:
        members = default_members()
    if not isinstance(members, list | tuple) or not members:
        raise InputError(f"members must be a list of one or more models, not {members!r}.")
    copies = [own_model(one, name="Each of members", example="RocketRVSML()") for one in members]
    for copy in copies:
        if copy.schema is not None:
            raise InputError(
                f"The member {type(copy).__name__} is already fitted, but an ensemble weighs its "
                "members on sequences that they have not seen. Give it a new model."
            )
        if copy.class_weight is not None:
            raise InputError(
                f"The member {type(copy).__name__} has a class_weight, but only the ensemble "
                "decides. Give class_weight to the ensemble."
            )
        if copy.front:
            raise InputError(
                f"The member {type(copy).__name__} has a front, but all members share one. Give "
                "front to the ensemble."
            )
        copy.keep_gallery = False
    return copies


def checked_weights(
    weights: Sequence[float] | None, copies: Sequence[SequenceModel]
) -> list[float] | None:
    members = len(copies)
    if weights is None:
        if members > 1 and (seeing := [one for one in copies if not one.can_hold_out]):
            raise InputError(
                f"The member {seeing[0].display_name()} would also learn from the sequences that "
                "are held out to weigh it. Give the ensemble weights, one for each member."
            )
        return None
    if isinstance(weights, str) or not hasattr(weights, "__len__") or len(weights) != members:
        raise InputError(f"weights must list {members} numbers, one for each member: {weights!r}.")
    for weight in weights:
        check_number("Each of weights", weight, allow_zero=True)
    if not any(weights):
        raise InputError("At least one of weights must be above 0.")
    return [float(weight) for weight in weights]


def prior_weight(member: SequenceModel, sequences: float = math.inf) -> float:
    """Give a member's weight before any held-out sequences are seen.

    It depends on the member's kind, and on how many training `sequences` there are.
    """
    if member.automatic_optimization:
        return 1.0
    return 0.2 if isinstance(member, PlainDistance) else 0.6 * (1 + _FEW_SEQUENCES / sequences)


def member_view(
    member: SequenceModel, weight: float = 1.0, transfer_weight: float | None = None
) -> View:
    """Make the view through which an ensemble sees a fitted member."""
    embedder, plain = member.embedder, isinstance(member, PlainDistance)
    shared: dict[str, Any] = {
        "weight": weight,
        "transfer_weight": transfer_weight,
        "confidence_weight": PLAIN_CONFIDENCE_WEIGHT if plain else 1.0,
        "novelty_weight": PLAIN_NOVELTY_WEIGHT if plain else 1.0,
        "solved": not member.automatic_optimization,
    }
    if embedder.encoder.gives_scores:
        balances = member.calibration.balances
        shared |= {"classes": member.classes, "balance": balances and balances.member}
        return ScoreView(embedder, member.measure, **shared)
    # Compare the exact type, since a subclass may encode differently.
    kind = PyramidView if type(embedder.encoder) is PyramidEncoder else FusedView
    return kind(embedder, member.measure, **shared)


def unfitted_copy(member: SequenceModel) -> SequenceModel:
    """Copy a model to the CPU and without its front, so that it can be fitted afresh on frames."""
    copy = deepcopy(member).cpu()
    copy.schema, copy.k, copy.front = None, 1, Front()
    return copy
