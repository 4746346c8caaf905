"""What the figures need of a model."""

from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.fixed import Shortening
from lightning_rvsml.retrieval.predictor import Predictor


def predictor_of(model: Any) -> Predictor:
    """Give the predictor of a fitted model that labels whole sequences, and refuse any other."""
    if not hasattr(model, "as_predictor"):
        raise InputError(
            f"{type(model).__name__} has no gallery and labels no whole sequences. A stream model "
            "finds events, with segment or rvsml segment."
        )
    return model.as_predictor()


def learns(predictor: Predictor) -> bool:
    """Tell whether a predictor compares learned encodings, rather than the frames themselves."""
    return any(not isinstance(view.embedder.encoder, Shortening) for view in predictor.views)
