"""Distances between queries and a packed gallery. Compiled per instruction set and precision.

lightning_rvsml/measures/kernels/interface.pyi describes the functions and their arrays.
"""

include "problem.pxi"
include "arrays.pxi"
include "warp.pxi"
include "products.pxi"
include "stripes.pxi"
include "subsequence.pxi"
include "soft_warp.pxi"
include "band.pxi"
include "transport.pxi"
include "gradients.pxi"

lanes = LANES


cdef int64_t rows_kept(const Solver* solver, int64_t rows, bint whole) noexcept nogil:
    return round_up(rows if whole else min(rows, max(solver.max_run, 1)), STRIP) + STRIP


cdef int64_t cells_needed(
    const Solver* solver, int64_t rows, int64_t columns, bint whole
) noexcept nogil:
    if solver.kind == TRANSPORT:
        return transport_cells(rows, columns)
    cdef int64_t tables = 2 if solver.kind == SOFT_WARP or solver.max_run else 1
    return (tables * rows_kept(solver, rows, whole) + 1) * stride_for(columns)


cdef inline Table table_of(
    const Problem* problem, const Solver* solver, vec* cells, bint whole, int which
) noexcept nogil:
    cdef int64_t kept = rows_kept(solver, problem.rows, whole)
    return table_at(cells + which * kept * stride_for(problem.columns), kept, problem.columns)


cdef vec solve(
    Problem* problem, const Solver* solver, vec* cells, bint whole, vec* error
) noexcept nogil:
    """<T, D> in each lane. With `whole`, no row of a table is overwritten."""
    error[0] = splat(0)
    if solver.kind == TRANSPORT:
        return transport(problem, solver, transport_at(cells, problem), error)
    cdef Table first = table_of(problem, solver, cells, whole, 0)
    cdef Table second = table_of(problem, solver, cells, whole, 1)
    if solver.kind == SOFT_WARP:
        return soft_warp(problem, solver, first, second)
    if solver.max_run:
        return limited_warp(problem, solver, first, second)
    return warp(problem, solver, first)


def workspace_bytes(Solver solver, int64_t rows, int64_t columns, bint whole):
    return cells_needed(&solver, rows, columns, whole) * sizeof(vec)


cdef inline int64_t longest_of(Ragged sequences) noexcept nogil:
    cdef int64_t n, longest = 0
    for n in range(sequences.count):
        longest = max(longest, sequences.lengths[n])
    return longest


cdef Ragged ragged(Arrays arrays, frames, starts, lengths):
    return Ragged(
        frames=arrays.reals(frames),
        features=frames.shape[1],
        starts=arrays.integers(starts),
        lengths=arrays.integers(lengths),
        count=lengths.size,
    )


def pack(frames, starts, lengths, block_offsets, packed):
    cdef Arrays arrays = Arrays()
    cdef Ragged members = ragged(arrays, frames, starts, lengths)
    cdef const int64_t* offsets = arrays.integers(block_offsets)
    cdef real* out = arrays.output(packed)
    cdef int64_t block
    with nogil:
        for block in range(members.count // LANES):
            interleave(
                members.frames,
                members.features,
                members.starts + block * LANES,
                members.lengths + block * LANES,
                offsets[block + 1] - offsets[block],
                out + offsets[block] * members.features * LANES,
            )


def distances(
    Solver solver,
    frames,
    query_starts,
    query_lengths,
    packed,
    block_offsets,
    lengths,
    out,
    cancelled,
    bounds=None,
    center=None,
):
    cdef Arrays arrays = Arrays()
    cdef Ragged queries = ragged(arrays, frames, query_starts, query_lengths)
    cdef const vec* gallery = <const vec*>arrays.reals(packed)
    cdef const int64_t* offsets = arrays.integers(block_offsets)
    cdef const int64_t* lane_lengths = arrays.integers(lengths)
    cdef const real* limits = arrays.reals(bounds)
    cdef const real* origin = arrays.reals(center)
    cdef real* found = arrays.output(out)
    cdef int64_t query, block, first, stride = out.shape[1], blocks = len(lengths), columns = 0
    cdef int64_t query_frames = query_lengths.sum()
    for block in range(blocks):
        columns = max(columns, offsets[block + 1] - offsets[block])
    cdef vec* cells = arrays.vectors(cells_needed(&solver, longest_of(queries), columns, False))
    cdef vec* centered_memory = arrays.vectors(
        centered_cells(query_frames, columns, queries.features) if origin else 0
    )
    cdef Problem problem = problem_of(queries.features, arrays.flag(cancelled))
    cdef Centered centered
    cdef Table totals
    cdef vec value, error, worst = splat(0)
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        if origin:
            centered = center_queries(queries, query_frames, columns, origin, centered_memory)
        for block in range(blocks):
            problem.block = gallery + offsets[block] * queries.features
            problem.columns, first = offsets[block + 1] - offsets[block], 0
            problem.lengths = lane_lengths + block * LANES
            if origin:
                center_block(&problem, origin, &centered)
            for query in range(queries.count):
                problem.query = queries.frames + queries.starts[query] * queries.features
                problem.rows = queries.lengths[query]
                problem.bound = limits[query] if limits else REAL_INF
                if origin:
                    totals = table_of(&problem, &solver, cells, False, 0)
                    value = warp_by_products(&problem, &solver, &centered, first, totals)
                    first += problem.rows
                else:
                    value = solve(&problem, &solver, cells, False, &error)
                    worst = vmax(worst, error)
                (<vec*>(found + query * stride))[block] = value
        restore_subnormals(flags)
    return largest_lane(worst)


def distances_among(
    Solver solver,
    frames,
    query_offsets,
    gallery,
    starts,
    lengths,
    int64_t rows,
    int64_t columns,
    out,
    cancelled,
):
    cdef Arrays arrays = Arrays()
    cdef Ragged candidates = ragged(arrays, gallery, starts, lengths)
    cdef const real* queries = arrays.reals(frames)
    cdef const int64_t* offsets = arrays.integers(query_offsets)
    cdef vec* found = <vec*>arrays.output(out)
    cdef int64_t query, block, count = len(starts), blocks = starts.shape[1]
    cdef vec* cells = arrays.vectors(cells_needed(&solver, rows, columns, False))
    cdef vec* packed = arrays.vectors(columns * candidates.features)
    cdef Problem problem = problem_of(candidates.features, arrays.flag(cancelled))
    problem.block = packed
    cdef vec error, worst = splat(0)
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        for query in range(count):
            problem.query = queries + offsets[query] * problem.features
            problem.rows = offsets[query + 1] - offsets[query]
            for block in range(query * blocks, (query + 1) * blocks):
                problem.lengths = candidates.lengths + block * LANES
                problem.columns = problem.lengths[LANES - 1]
                interleave(
                    candidates.frames,
                    problem.features,
                    candidates.starts + block * LANES,
                    problem.lengths,
                    problem.columns,
                    <real*>packed,
                )
                found[block] = solve(&problem, &solver, cells, False, &error)
                worst = vmax(worst, error)
        restore_subnormals(flags)
    return largest_lane(worst)


def striped_distances(frames, starts, lengths, y, out, cancelled):
    cdef Arrays arrays = Arrays()
    cdef Ragged queries = ragged(arrays, frames, starts, lengths)
    cdef const real* partner = arrays.reals(y)
    cdef const int* flag = arrays.flag(cancelled)
    cdef real* found = arrays.output(out)
    cdef int64_t n, features = queries.features, columns = len(y)
    cdef vec* cells = arrays.vectors(stripes_cells(longest_of(queries), columns, features))
    cdef real* row = <real*>arrays.vectors(round_up(columns, LANES) // LANES)
    cdef const real* query
    cdef Stripes stripes
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        stripes = stripes_of(partner, columns, features, cells)
        for n in range(queries.count):
            query = queries.frames + queries.starts[n] * features
            striped_warp(stripes, query, queries.lengths[n], row, flag)
            found[n] = row[columns - 1]
        restore_subnormals(flags)


def last_row(x, y, out, cancelled):
    cdef Arrays arrays = Arrays()
    cdef const real* query = arrays.reals(x)
    cdef const real* partner = arrays.reals(y)
    cdef const int* flag = arrays.flag(cancelled)
    cdef real* row = arrays.output(out)
    cdef int64_t rows = len(x), columns = len(y), features = x.shape[1]
    cdef vec* cells = arrays.vectors(stripes_cells(rows, columns, features))
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        striped_warp(stripes_of(partner, columns, features, cells), query, rows, row, flag)
        restore_subnormals(flags)


include "convolutions.pxi"
