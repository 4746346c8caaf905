"""The models that `RVSMLClassifier` names, and which of its options each can use."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.exact_ot import ExactOT
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.models.deep import DeepRVSML
from lightning_rvsml.models.ensemble import EnsembleRVSML
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.linear import LinearRVSML
from lightning_rvsml.models.members import default_members
from lightning_rvsml.models.rocket import RocketRVSML
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.models.temporal import TemporalRVSML
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.virtual.base import with_length
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

_ALIGNING = ("measure", "virtual", "length", "max_epochs", "batch_size", "normalize")
USABLE_OPTIONS = {
    "rocket": ("beta", "normalize"),
    "linear": (*_ALIGNING, "beta"),
    "mlp": (*_ALIGNING, "lr"),
    "temporal": (*_ALIGNING, "lr"),  # also for any `Encoder`
    "ensemble": (*_ALIGNING, "lr"),
}
OPTIONS = (*_ALIGNING, "beta", "lr")

_NETWORKS: dict[str, Callable[[], Encoder]] = {"mlp": MLPEncoder, "temporal": TemporalEncoder}
_MEASURES: dict[str, Callable[[], Measure]] = {
    "dtw": DTW,
    "opw": OPW,
    "soft_dtw": SoftDTW,
    "sinkhorn": Sinkhorn,
    "exact_ot": ExactOT,
}


def model_by_name(
    encoder: str | Encoder, k: int, class_weight: ClassWeight, options: dict[str, Any], front: Steps
) -> SequenceModel:
    """Make an unfitted model, and refuse an option that it cannot use.

    Args:
        encoder: A key of `USABLE_OPTIONS`, or a network, of which the model trains a copy.
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision.
        options: The values of `OPTIONS`, with None for the model's own default.
        front: The model's front steps.
    """
    name = "temporal" if isinstance(encoder, Encoder) else _name("encoder", encoder, USABLE_OPTIONS)
    given = deepcopy({key: value for key, value in options.items() if value is not None})
    measure = given.pop("measure", "dtw")
    if not isinstance(measure, Measure):
        measure = _MEASURES[_name("measure", measure, _MEASURES)]()
    if name != "rocket" or measure != DTW():
        given["measure"] = measure
    if unusable := [option for option in given if option not in USABLE_OPTIONS[name]]:
        able = [repr(one) for one, usable in USABLE_OPTIONS.items() if unusable[0] in usable]
        chosen = repr(name) if isinstance(encoder, str) else type(encoder).__name__
        raise InputError(
            f"encoder={chosen} cannot use {unusable[0]}. Leave it out, or choose a model that can: "
            f"encoder={' or '.join(able)}."
        )
    if "length" in given:
        given["virtual"] = with_length(given.get("virtual", TemporalStructure()), given["length"])
    settings = {n: v for n, v in given.items() if n not in ("length", "max_epochs", "batch_size")}
    deciding: dict[str, Any] = {"k": k, "class_weight": class_weight, "front": front}
    if name in ("rocket", "linear"):
        return (RocketRVSML if name == "rocket" else LinearRVSML)(**deciding, **settings)
    if name == "ensemble":
        return EnsembleRVSML(**deciding, members=default_members(**settings))
    network = encoder if isinstance(encoder, Encoder) else _NETWORKS[name]()
    augmented = isinstance(network, TemporalEncoder | PyramidEncoder | SkeletonEncoder)
    return (TemporalRVSML if augmented else DeepRVSML)(**deciding, encoder=network, **settings)


def _name(option: str, value: Any, known: dict[str, Any]) -> str:
    if not isinstance(value, str) or value.lower() not in known:
        raise InputError(
            f"{option} must be {', '.join(map(repr, known))} or an instance of "
            f"{option.capitalize()}, not {value!r}."
        )
    return value.lower()
