"""Encoders that learn nothing."""

from collections.abc import Callable

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.timeline import shortened


class Shortening(Encoder):
    """Averages adjacent frames, until a typical sequence has at most `length`. None keeps all."""

    def __init__(self, length: int | None) -> None:
        super().__init__()
        self.length = length

    def build(self, features: int, dimension: int) -> None:
        pass

    def forward(self, sequences: Sequences) -> Sequences:
        return shortened(sequences, self.typical_length, self.length or self.typical_length)


class Function(Encoder):
    """Any function from sequences to sequences."""

    def __init__(self, function: Callable[[Sequences], Sequences]) -> None:
        super().__init__()
        vars(self)["function"] = function  # a module stays its owner's, not a child of this one

    def build(self, features: int, dimension: int) -> None:
        pass

    def forward(self, sequences: Sequences) -> Sequences:
        return vars(self)["function"](sequences)
