"""The distinct virtual sequences of a model, and the sums over them that training needs."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.core.devices import sent, sent_like
from lightning_rvsml.core.sequences import Sequences, per_frame
from lightning_rvsml.measures.base import Measure, Plans, align_batch

_MOST_WRITTEN_OUT = 2048  # unit vectors; more are never made into a dense matrix
_COLUMNS_AT_ONCE = 48  # of a triangular factor, so that most of its zeros are skipped


class Bank:
    """A set of virtual sequences. `classes` holds the class index of each.

    The methods take stacked frames and `which`, the virtual sequence of each frame. Costs and
    plans have `width` columns, of which a shorter virtual sequence uses the first.
    """

    word_center: Tensor | None = None  # the mean that was subtracted from the word vectors
    word_vectors: str | None = None  # the source of the word vectors

    def __init__(self, sequences: Sequences, classes: Tensor) -> None:
        self._sequences, self.classes = sequences, classes
        self.lengths, self.dimension = sequences.lengths, sequences.features

    @property
    def width(self) -> int:
        return int(self.lengths.max())

    def sequences(self) -> Sequences:
        """Give the virtual sequences, each (length, dimension)."""
        return self._sequences

    def costs(self, frames: Tensor, which: Tensor) -> Tensor:
        """Compute (frames, width) squared distances from each frame to its virtual sequence."""
        order, parts = sent(which.argsort(stable=True), frames.device), []
        for virtual, members in self._groups(which, frames[order]):
            center = virtual.mean(0)  # keeps the expanded square from cancelling
            h, v = members - center, virtual - center
            costs = h.square().sum(1, keepdim=True) + v.square().sum(1) - 2 * h @ v.T
            parts.append(pad(costs.clamp_min(0), (0, self.width - len(v))))
        return torch.cat(parts)[order.argsort()]

    def correlate(self, frames: Tensor, plans: Tensor, which: Tensor) -> Tensor:
        """Sum t_ij x_i v_j^T (Eq. 14) into a (features, dimension) matrix."""
        total = frames.new_zeros(frames.shape[1], self.dimension)
        joined = torch.cat([frames, plans], 1)[which.argsort(stable=True)]
        for virtual, members in self._groups(which, joined):
            x, plan = members.split([frames.shape[1], self.width], 1)
            total += (x.T @ plan[:, : len(virtual)]) @ virtual
        return total

    def _groups(self, which: Tensor, ordered: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        used, counts = which.unique(return_counts=True)
        for index, members in zip(used.tolist(), ordered.split(counts.tolist()), strict=True):
            yield sent_like(self._sequences[index], ordered), members


class UnitBank(Bank):
    """`length` orthogonal unit vectors for each class, which need no matrix product."""

    def __init__(self, count: int, length: int) -> None:
        self.classes, self.lengths = torch.arange(count), torch.full([count], length)
        self.dimension = count * length

    @property
    def is_large(self) -> bool:
        return self.dimension > _MOST_WRITTEN_OUT

    def sequences(self) -> Sequences:
        return Sequences.from_frames(torch.eye(self.dimension), self.lengths)

    def costs(self, frames: Tensor, which: Tensor) -> Tensor:
        own = frames.gather(1, sent(self._axes(which), frames.device))
        return (frames.square().sum(1, keepdim=True) + 1 - 2 * own).clamp_min(0)

    def projected_costs(
        self, frames: Tensor, weight: Tensor, factor: Tensor, which: Tensor
    ) -> Tensor:
        """Compute the `costs` of `frames @ weight` on the CPU, without forming the product.

        `factor` is lower triangular, and `frames @ factor` has the same norms as the product.
        """
        axes, width = self._axes(which), self.width
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "in beta state"
            wanted = torch.sparse_csr_tensor(
                torch.arange(0, axes.numel() + 1, width),
                axes.flatten(),
                frames.new_zeros(axes.numel()),
                (len(frames), self.dimension),
                check_invariants=False,
            )
        own = torch.sparse.sampled_addmm(wanted, frames, weight).values().view(-1, width)
        norms = frames.new_zeros(len(frames))
        for start in range(0, factor.shape[1], _COLUMNS_AT_ONCE):
            part = frames[:, start:] @ factor[start:, start : start + _COLUMNS_AT_ONCE]
            norms += part.square_().sum(1)
        return (norms[:, None] + 1 - 2 * own).clamp_min(0)

    def correlate(self, frames: Tensor, plans: Tensor, which: Tensor) -> Tensor:
        rows, elements = plans.nonzero().T
        weighted = frames.index_select(0, rows).mul_(plans[rows, elements, None])
        total = frames.new_zeros(self.dimension, frames.shape[1])
        return total.index_add_(0, which[rows] * self.width + elements, weighted).T

    def _axes(self, which: Tensor) -> Tensor:
        return which[:, None] * self.width + torch.arange(self.width)


def bank_costs(bank: Bank, frames: Tensor, which: Tensor) -> Tensor:
    """Compute costs in at least float32: under autocast, squared distances can turn negative."""
    with torch.autocast(frames.device.type, enabled=False):
        return bank.costs(frames.to(torch.promote_types(frames.dtype, torch.float32)), which)


def align_to_bank(
    measure: Measure, bank: Bank, encoded: Sequences, index: Tensor
) -> tuple[Tensor, Plans]:
    """Align sequence n with `bank[index[n]]`, and give the (frames, width) costs and plans."""
    costs = bank_costs(bank, encoded.frames, per_frame(index, encoded.lengths))
    return costs, align_batch(measure, encoded.with_frames(costs), bank.lengths[index])
