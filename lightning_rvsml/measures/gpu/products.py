"""Plain DTW between all pairs, with the costs from matrix products and never stored.

A program takes a tile of gallery sequences by queries. One cell of all their tables is then one
product of two frames for each pair, which is a matrix product, and the recurrence needs no exchange
between threads. As on the CPU, four rows advance together, and only the last of them is kept.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.sequences import Sequences, sum_frames
from lightning_rvsml.measures.gpu.launch import BLOCKS, launch

_MOST_CANCELLATION = 8  # energy over distance, as in kernels/products.pxi
_FEATURE_STEP = 16  # the least that a matrix product takes
_MOST_PROGRAMS, _MOST_KEPT_VALUES = 2048, 2**28


@dataclass(frozen=True)
class Centered:
    """Sequences less a centre, which keeps |x|^2 + |y|^2 - 2 x.y from cancelling."""

    frames: Tensor  # with features of zeros, up to a multiple of _FEATURE_STEP
    norms: Tensor  # squared, of each frame
    energies: Tensor  # the sum of each sequence's norms
    spans: Tensor  # (sequences, 3): first frame, length and position, the longest first
    longest: int

    @classmethod
    def of(cls, sequences: Sequences, center: Tensor) -> "Centered":
        features, lengths = sequences.features, sequences.lengths
        frames = center.new_zeros(len(sequences.frames), features + -features % _FEATURE_STEP)
        frames[:, :features].copy_(sequences.frames).sub_(center)
        norms, order = frames.square().sum(1), lengths.argsort(descending=True, stable=True)
        spans = sent(
            torch.stack([sequences.offsets[order], lengths[order], order], 1), norms.device
        )
        return cls(frames, norms, sum_frames(sequences, norms), spans, int(lengths.max()))


def has_room(longest: int) -> bool:
    """Tell whether a program can keep a row of so many columns."""
    return longest * BLOCKS.queries * BLOCKS.gallery <= _MOST_KEPT_VALUES


def product_distances(queries: Centered, gallery: Centered) -> tuple[Tensor, Tensor]:
    """Compute (queries, gallery) distances, and mark those that rounding may have spoilt."""
    counts, features = (len(queries.spans), len(gallery.spans)), gallery.frames.shape[1]
    tiles = triton.cdiv(counts[0], BLOCKS.queries) * triton.cdiv(counts[1], BLOCKS.gallery)
    room = gallery.longest * BLOCKS.queries * BLOCKS.gallery
    programs = min(tiles, _MOST_PROGRAMS, max(_MOST_KEPT_VALUES // room, 1))
    distances, kept = gallery.norms.new_empty(counts), gallery.norms.new_empty(programs, room)
    sides = [part for one in (queries, gallery) for part in (one.frames, one.norms, one.spans)]
    step = BLOCKS.features if features % BLOCKS.features == 0 else _FEATURE_STEP
    # Spare threads would repeat cells, and race for the rows that are kept.
    warps = min(BLOCKS.product_warps, BLOCKS.gallery * BLOCKS.queries // 32)
    shape = {"QUERIES": BLOCKS.queries, "GALLERY": BLOCKS.gallery, "STEP": step}
    shape |= {"FEATURES": features, "num_warps": warps}
    launch(_products, (programs,), sides[0], *sides[1:], distances, kept, room, *counts, **shape)
    energies = queries.energies[:, None] + gallery.energies
    return distances, ~((distances * _MOST_CANCELLATION >= energies) & distances.isfinite())


@triton.jit
def _span(spans: tl.tensor, members: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, ...]:
    """Give first frames and lengths. Members beyond the end repeat the last one."""
    own = spans + 3 * tl.minimum(members, count - 1)
    return tl.load(own), tl.load(own + 1).to(tl.int32)


@triton.jit(do_not_specialize=["room", "queries", "gallery"])
def _products(
    xs: tl.tensor,
    x_norms: tl.tensor,
    x_spans: tl.tensor,
    ys: tl.tensor,
    y_norms: tl.tensor,
    y_spans: tl.tensor,
    distances: tl.tensor,
    kept: tl.tensor,
    room: tl.tensor,
    queries: tl.tensor,
    gallery: tl.tensor,
    QUERIES: tl.constexpr,
    GALLERY: tl.constexpr,
    STEP: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    q, g, k = tl.arange(0, QUERIES), tl.arange(0, GALLERY), tl.arange(0, STEP)
    strip = tl.arange(0, 4 * QUERIES)  # four rows of each query
    kept += tl.program_id(0).to(tl.int64) * room + g[:, None] * QUERIES + q[None, :]
    never = tl.full([GALLERY, QUERIES], float("inf"), tl.float32)
    across = tl.cdiv(queries, QUERIES)
    for tile in range(tl.program_id(0), across * tl.cdiv(gallery, GALLERY), tl.num_programs(0)):
        first_query, members = tile % across * QUERIES, tile // across * GALLERY + g
        x_first, x_length = _span(x_spans, first_query + strip % QUERIES, queries)
        _, n = _span(x_spans, first_query + q, queries)
        y_first, m = _span(y_spans, members, gallery)
        result = never
        for i in range(0, tl.max(n), 4):
            rows = x_first + tl.minimum(i + strip // QUERIES, x_length - 1)
            norms, last = tl.load(x_norms + rows), (n - 1 - i)[None, :]
            a, b, c, d = never, never, never, never  # the strip's totals in the latest column
            corner = tl.where(i == 0, 0.0, never)
            for j in range(tl.max(m)):
                columns = y_first + tl.minimum(j, m - 1)
                products = tl.zeros([GALLERY, 4 * QUERIES], tl.float32)
                for feature in range(0, FEATURES, STEP):
                    x = tl.load(xs + rows[None, :] * FEATURES + (feature + k)[:, None])
                    y = tl.load(ys + columns[:, None] * FEATURES + (feature + k)[None, :])
                    products = tl.dot(y, x, products, input_precision="tf32x3")
                costs = tl.load(y_norms + columns)[:, None] + norms[None, :] - 2 * products
                even, odd = tl.split(costs.reshape(GALLERY, 2, 2, QUERIES).permute(0, 3, 1, 2))
                to_a, to_c = tl.split(even)
                to_b, to_d = tl.split(odd)
                above = tl.load(kept + j * (GALLERY * QUERIES), i > 0, float("inf"))
                to_a += tl.minimum(tl.minimum(corner, a), above)
                to_b += tl.minimum(tl.minimum(a, b), to_a)
                to_c += tl.minimum(tl.minimum(b, c), to_b)
                to_d += tl.minimum(tl.minimum(c, d), to_c)
                a, b, c, d, corner = to_a, to_b, to_c, to_d, above
                tl.store(kept + j * (GALLERY * QUERIES), d)
                ending = tl.where(last < 2, tl.where(last == 0, a, b), tl.where(last == 2, c, d))
                result = tl.where((last >= 0) & (m == j + 1)[:, None], ending, result)
            tl.debug_barrier()
        real_queries, real_members = first_query + q < queries, members < gallery
        row = tl.load(x_spans + 3 * (first_query + q) + 2, real_queries, 0)
        column = tl.load(y_spans + 3 * members + 2, real_members, 0)
        real = real_members[:, None] & real_queries[None, :]
        tl.store(distances + row[None, :] * gallery + column[:, None], result, real)
