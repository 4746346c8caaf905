"""The distances from one encoded sequence to a fixed set of others, in a graph."""

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.retrieval.onnx.graph import DOUBLE, Value, joined

_FAR = 1e30  # stands for infinity, which would give NaN in a product with 0


def distances(
    measure: Measure, query: Value, gallery: Sequences, *, gallery_as_rows: bool = True
) -> Value:
    """Compute the distances, (len(gallery),), from `query`, (frames, dimension), to `gallery`.

    `gallery_as_rows` tells which side a plan's rows stand for, which matters until it converges.
    """
    kind = type(measure)  # a subclass may align otherwise
    free = isinstance(measure, DTW) and measure.max_run is None and not measure.strict
    if not ((kind is DTW and free) or kind in (SoftDTW, OPW, Sinkhorn)):
        raise InputError(
            f"{measure!r} cannot be exported. SoftDTW, OPW and Sinkhorn can, and DTW without "
            "max_run or strict."
        )
    # With two more columns on each side, one product gives the squared distances.
    dtype = gallery.frames.dtype if query.graph.precision == DOUBLE else torch.float32
    center = gallery.frames.median(0).values.to(dtype)  # keeps that product from cancelling
    frames, query = (gallery.padded() - center).to(dtype), query - center
    frames *= (torch.arange(frames.shape[1]) < gallery.lengths[:, None])[..., None]
    norms, own = frames.square().sum(2, keepdim=True), query.reduce("SumSquare", 1)
    others = torch.cat([-2 * frames, norms, torch.ones_like(norms)], 2)
    query = joined([query, own * 0.0 + 1.0, own], 1)
    if isinstance(measure, DTW | SoftDTW):
        return _warped(measure, query, others, gallery.lengths).apply("Relu")
    assert isinstance(measure, OPW | Sinkhorn)
    return _transported(measure, query, others, gallery.lengths, gallery_as_rows)


def _warped(measure: DTW | SoftDTW, query: Value, others: Tensor, lengths: Tensor) -> Value:
    """Sweep the tables of all pairs at once, by anti-diagonals, whose cells are independent."""
    graph, frames, (count, longest, width) = query.graph, query.length(), others.shape
    beyond = torch.zeros(1, width).index_fill(1, torch.tensor(width - 1), _FAR)
    padded, columns = joined([query, beyond], 0), graph.constant(torch.arange(longest))
    stacked, last = graph.constant(others.permute(1, 2, 0)), graph.constant(lengths[None] - 1)
    far = graph.apply("Expand", _FAR, [longest, count])

    def costs(diagonal: Value) -> Value:
        rows = diagonal - columns
        inside = (rows >= 0) & (rows < frames)
        found = (padded.take(inside.where(rows, frames)).unsqueeze(1) @ stacked).reshape(0, -1)
        if not isinstance(measure, DTW) or measure.window is None:
            return found
        off = (rows.unsqueeze(1) * last - columns.unsqueeze(1) * (frames - 1)).apply("Abs")
        allowed = last.apply("Max", frames - 1) * (2 * min(measure.window, 2**30) + 1)
        return (off * 2 <= allowed).where(found, _FAR)

    def collected(diagonal: Value, cells: Value, ends: Value) -> Value:
        finished = (last + frames - 1).apply("Equal", diagonal)
        return finished.where(cells.apply("GatherElements", last), ends)

    def hard(diagonal: Value, ends: Value, up: Value, corner: Value) -> list[Value]:
        left = _shifted(up)
        cells = costs(diagonal) + up.apply("Min", left, corner)
        return [collected(diagonal, cells, ends), cells, left]

    def soft(diagonal: Value, ends: Value, up: Value, corner: Value, *means: Value) -> list[Value]:
        """Also carry the expected cost of the paths into each cell."""
        assert isinstance(measure, SoftDTW)
        cost, left, left_mean = costs(diagonal), _shifted(up), _shifted(means[0])
        least, gamma = up.apply("Min", left, corner), float(measure.gamma)
        odds = [((least - way) / gamma).apply("Exp") for way in (up, corner, left)]
        total = graph.apply("Sum", *odds)
        terms = (share * mean for share, mean in zip(odds, (*means, left_mean), strict=True))
        cells = cost + least - total.apply("Log") * gamma
        mean = cost + graph.apply("Sum", *terms) / total
        return [collected(diagonal, mean, ends), cells, left, mean, left_mean]

    start = [far, (columns.unsqueeze(1) > 0).where(far, 0.0)]
    step, start = (soft, start * 2) if isinstance(measure, SoftDTW) else (hard, start)
    return graph.loop(frames + (longest - 1), [torch.zeros(1, count), *start], step)[0].reshape(-1)


def _shifted(cells: Value) -> Value:
    return cells.apply("Pad", [1, 0, 0, 0], _FAR).apply("Slice", [0], [-1])


def _transported(
    measure: OPW | Sinkhorn, query: Value, others: Tensor, lengths: Tensor, gallery_as_rows: bool
) -> Value:
    """Run Sinkhorn's scaling on logarithms, always for `max_iter` iterations."""
    graph, columns = query.graph, query.length().cast()
    costs = (graph.constant(others) @ query.apply("Transpose")).apply("Relu")
    rows, steps = lengths[:, None, None].float(), torch.arange(1, others.shape[1] + 1)[:, None]
    if isinstance(measure, OPW):
        gap = (query.length().range() + 1).cast() / columns - steps / rows
        gap = gap * gap
        spread = ((columns * columns).apply("Reciprocal") + rows**-2) * (2.0 * measure.sigma**2)
        moment = gap / (gap + 1.0) * (measure.lambda1 / measure.lambda2)
        kernel = costs * (-measure.cost_scale / measure.lambda2) - gap / spread - moment
    else:
        kernel = costs / -float(measure.reg)
    masses = graph.constant((-rows.log()).where(steps <= rows, -_FAR))

    def of_query(gallery_logs: Value) -> Value:
        return (kernel + gallery_logs).reduce("LogSumExp", 1) * -1.0 - columns.apply("Log")

    def of_gallery(query_logs: Value) -> Value:
        return masses - (kernel + query_logs).reduce("LogSumExp", 2)

    def iteration(_: Value, row_logs: Value, __: Value) -> list[Value]:
        first, second = (of_query, of_gallery) if gallery_as_rows else (of_gallery, of_query)
        column_logs = first(row_logs)
        return [second(column_logs), column_logs]

    start = masses if gallery_as_rows else masses * 0.0
    row_logs, column_logs = graph.loop(measure.max_iter, [start, start], iteration)
    plans = (kernel + row_logs + column_logs).apply("Exp")
    return (plans * costs).reduce("Sum", 1, 2, keep=False)
