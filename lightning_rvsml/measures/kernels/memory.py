"""Refuses alignments that would exhaust the memory."""

from lightning_rvsml.core.errors import InputError

MAX_ALIGNMENT_BYTES = 16 * 2**30


def check_memory(needed: int, rows: int, columns: int) -> None:
    if needed > MAX_ALIGNMENT_BYTES:
        raise InputError(
            f"Aligning {rows:,} frames with {columns:,} would need {needed / 2**30:,.1f} GiB; the "
            f"limit is {MAX_ALIGNMENT_BYTES // 2**30} GiB. Downsample the sequences, or ask only "
            "for their DTW distance, which needs no such table."
        )
