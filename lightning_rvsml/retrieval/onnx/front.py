"""A model's front steps, in a graph."""

from typing import Any

from torch import Tensor, nn

from lightning_rvsml.core.front import Front
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.fixed import Function
from lightning_rvsml.encoders.pretrained import Pretrained
from lightning_rvsml.encoders.sound import SoundStep
from lightning_rvsml.retrieval.onnx.graph import INT64, Value
from lightning_rvsml.retrieval.onnx.tracing import traced


def through_front(front: Front, raw: Value, example: Tensor) -> Value:
    """Compute the frames of a raw sequence. The steps are traced on `example`."""
    for step in front:
        if isinstance(step, SoundStep):
            raw = traced(Description(step), _trimmed(step, raw, example), example.float())
        else:
            raw = traced(step, raw, example)
        example = Front(step).frames_of(Sequences([example])).frames
    return raw


def _trimmed(step: SoundStep, wave: Value, example: Tensor) -> Value:
    """Cut the sound out by hand, since the exporter cannot follow a length that values decide."""
    if step.trim is None:
        return wave
    span = Function(lambda xs: Sequences.from_frames(step.span(xs.frames[:, 0])[None], [1]))
    ends = traced(span, wave, example.float()).reshape(-1).cast(INT64)
    before, after = step.context
    padded = wave.apply("Pad", [before, 0, after, 0])
    return padded.apply("Slice", ends.take([0]), ends.take([1]) + (before + after))


class Description(nn.Module):
    """What a step makes of a waveform. It holds any network, whose weights are traced.

    A `describer` wraps the step, and has a `describe` like the step's own.
    """

    def __init__(self, step: SoundStep, describer: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder = step
        self.describer: Any = describer or step
        self.networks = nn.ModuleList([step.network()] if isinstance(step, Pretrained) else [])

    def forward(self, sequences: Sequences) -> Sequences:
        frames = self.describer.describe(sequences.frames[:, 0].float(), *self.networks)
        return Sequences.from_frames(frames, [frames.shape[0]])
