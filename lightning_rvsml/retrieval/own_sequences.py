"""Recognising the queries of a score that are themselves in the gallery."""

from collections import defaultdict

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences


class OwnSequences:
    """Finds a gallery's sequences by their values, since a loader gives no ids.

    Args:
        gallery: The sequences that are searched.
        held_out: Marks the sequences that a fit kept for validation.
    """

    def __init__(self, gallery: SequenceSet, held_out: Tensor | None = None) -> None:
        self._gallery = gallery
        self._held = torch.zeros(len(gallery), dtype=torch.bool) if held_out is None else held_out
        self._candidates: dict[tuple[int, bytes], list[int]] = defaultdict(list)
        for member, key in enumerate(_keys(gallery.source, gallery.rows)):
            self._candidates[key].append(member)

    def hidden(self, queries: Sequences) -> Tensor:
        """Mark, as (queries, gallery), what each query must not find.

        A query must not find itself, though it may find a duplicate. A held-out query finds no
        held-out sequence at all, as in the validation of its fit.
        """
        hidden = torch.zeros(len(queries), len(self._gallery), dtype=torch.bool)
        source, rows = self._gallery.source, self._gallery.rows
        for i, key in enumerate(_keys(queries, torch.arange(len(queries)))):
            members = sorted(self._candidates.get(key, ()), key=lambda m: not self._held[m])
            same = (m for m in members if _same(source[int(rows[m])], queries[i]))
            if (member := next(same, None)) is not None:
                hidden[i, self._held if self._held[member] else member] = True
        return hidden


def _keys(sequences: Sequences, rows: Tensor) -> list[tuple[int, bytes]]:
    """Key each sequence by its length and its middle frame."""
    lengths = sequences.lengths[rows]
    middles = (sequences.offsets[rows] + lengths // 2).to(sequences.frames.device)
    frames = _rounded(sequences.frames[middles]).numpy()
    return [(length, one.tobytes()) for length, one in zip(lengths.tolist(), frames, strict=True)]


def _same(first: Tensor, second: Tensor) -> bool:
    if first.dtype == second.dtype:
        return first.equal(second.cpu())
    return _rounded(first).equal(_rounded(second))


def _rounded(frames: Tensor) -> Tensor:
    """Round to float32, because a loader may give float32 where a file gave float64."""
    return frames.detach().cpu().float()
