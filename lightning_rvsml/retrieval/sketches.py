"""What a closed form keeps of some training sequences, so that it can learn more in a moment."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

MOST_SKETCHED = 256  # training sequences
_FOLDS = 8  # descriptors that are added up, with random signs, into one value of a sketch
_MARK = 64  # values of the encoder's center


@dataclass(frozen=True, eq=False)
class Sketches:
    """Short vectors whose products are about those of the sequences' scaled descriptors."""

    members: Tensor  # (sequences,) positions in the gallery
    values: Tensor  # (sequences, size), in half precision
    left_out: Tensor  # (sequences, classes) scores from a fit without each sequence's unit
    gain: Tensor  # (descriptors,), with random signs
    mark: Tensor  # tells the encoder that they were made with from any other

    @classmethod
    def of(
        cls, members: Tensor, scaled: Tensor, gain: Tensor, center: Tensor, left_out: Tensor
    ) -> "Sketches":
        """Sketch the rows of `scaled`, which are `(descriptors - center) * gain`."""
        random = torch.Generator().manual_seed(0)
        signs = torch.randint(2, gain.shape, generator=random) * 2.0 - 1
        values = _folded(scaled * signs).half()
        return cls(members, values, left_out.float(), gain * signs, center[:_MARK].float().clone())

    def suit(self, center: Tensor) -> bool:
        """Tell whether they were made with the encoder that has this center."""
        own = center[:_MARK].to(self.mark)
        return len(center) == len(self.gain) and torch.allclose(own, self.mark, 0.01, 1e-4)

    def sketch(self, centered: Tensor) -> Tensor:
        """Sketch further (sequences, descriptors), from which the center has been subtracted."""
        return _folded(centered * self.gain.to(centered))

    def unfolded(self, weight: Tensor) -> Tensor:
        """Turn a linear map of sketches, (size, outputs), into the same map of descriptors."""
        return self.gain[:, None] * weight.float().repeat(_FOLDS, 1)

    def left_out_of(self, members: Tensor) -> Tensor:
        """Look up the `left_out` scores of sketched sequences by their positions in the gallery."""
        return self.left_out[(members[:, None] == self.members).int().argmax(1)]

    def edited(self, kept: Tensor) -> "Sketches":
        """Follow an edit, after which the gallery starts with its old positions `kept`."""
        stays = torch.isin(self.members, kept)
        members = torch.searchsorted(kept, self.members[stays])
        return replace(
            self, members=members, values=self.values[stays], left_out=self.left_out[stays]
        )


def _folded(rows: Tensor) -> Tensor:
    return rows.unflatten(1, (_FOLDS, -1)).sum(1)
