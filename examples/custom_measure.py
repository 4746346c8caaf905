"""Define a measure with one method, `plan`, and use it to compare, to learn and to predict."""

from dataclasses import dataclass

import lightning as L
import torch
from torch import Tensor

import lightning_rvsml as rv
from lightning_rvsml.data import JapaneseVowels


@dataclass(frozen=True)
class NearbyMatch(rv.Measure):
    """Matches each frame with the closest frame at about the same relative time.

    Checkpoints store a measure's constructor arguments, which a dataclass keeps by name.
    """

    reach: float = 0.25

    def plan(self, costs: Tensor) -> Tensor:
        rows, columns = costs.shape
        gap = (torch.linspace(0, 1, rows)[:, None] - torch.linspace(0, 1, columns)).abs()
        too_far = gap > gap.amin(1, keepdim=True) + self.reach
        closest = costs.masked_fill(too_far, torch.inf).argmin(1, keepdim=True)
        return torch.zeros_like(costs).scatter(1, closest, 1 / rows)


def main() -> dict[str, float]:
    measure = NearbyMatch(reach=0.25)
    print(measure.align([0, 0, 1, 2], [0, 1, 2]).plan)

    # `plan` runs in Python for every pair, so this validates on few sequences.
    data = JapaneseVowels(val_fraction=0.1)
    model = rv.LinearRVSML(measure=measure)
    trainer = L.Trainer(max_epochs=3, limit_val_batches=0, logger=False, enable_checkpointing=False)
    trainer.fit(model, data)
    trainer.save_checkpoint("nearby_match.ckpt")

    loaded = rv.load("nearby_match.ckpt")  # finds NearbyMatch, as its class is imported
    return dict(L.Trainer(logger=False).validate(loaded, data)[0])


if __name__ == "__main__":
    print(main())
