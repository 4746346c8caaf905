"""Whether the exported file can take its input as float32."""

import torch

from lightning_rvsml.core.sequences import Sequences

_NEGLIGIBLE = 1e-3  # a rounding error, over the mean step from one frame to the next
_FEW_SEQUENCES = 0.05  # a share of them, such as those of a sensor at rest
_NOISE = 1e-13  # of a value; a smaller step comes from float64's own rounding


def survives_float32(sequences: Sequences) -> bool:
    """Tell whether rounding to float32 is negligible beside the variation of every feature."""
    if sequences.frames.dtype != torch.float64:
        return True
    errors = torch.stack([(one - one.float()).abs().mean(0) for one in sequences])
    steps = torch.stack([one.diff(dim=0).abs().mean(0) for one in sequences])
    # A feature that is constant within a sequence may still tell sequences apart.
    starts = torch.stack([one[0] for one in sequences])
    gaps, noise = (starts - starts.median(0).values).abs().mean(0), _NOISE * starts.abs()
    variation = steps.where(steps > noise, gaps)
    blurred = (variation > noise) & (errors > _NEGLIGIBLE * variation)
    return bool(errors.isfinite().all() and (blurred.double().mean(0) <= _FEW_SEQUENCES).all())
