"""Distances between queries and a packed gallery. Compiled per instruction set and precision."""

include "problem.pxi"
include "warp.pxi"
include "soft_warp.pxi"
include "transport.pxi"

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
    const Problem* problem, const Solver* solver, vec* cells, bint whole, vec* error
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


cdef void interleave(
    const real* frames,
    int64_t features,
    const int64_t* starts,
    const int64_t* lengths,
    int64_t columns,
    real* block,
) noexcept nogil:
    """One sequence into each lane, repeating a short one's last frame as its padding."""
    cdef const real* sources[16]
    cdef int64_t j, k
    cdef int lane
    for j in range(columns):
        for lane in range(LANES):
            sources[lane] = frames + (starts[lane] + min(j, lengths[lane] - 1)) * features
        for k in range(features):
            for lane in range(LANES):
                block[(j * features + k) * LANES + lane] = sources[lane][k]


def pack(
    const real[:, ::1] frames,
    const int64_t[:, ::1] starts,
    const int64_t[:, ::1] lengths,
    const int64_t[::1] block_offsets,
    real[:, :, ::1] packed,
):
    cdef int64_t block
    with nogil:
        for block in range(starts.shape[0]):
            interleave(
                &frames[0, 0],
                frames.shape[1],
                &starts[block, 0],
                &lengths[block, 0],
                block_offsets[block + 1] - block_offsets[block],
                &packed[block_offsets[block], 0, 0],
            )


def distances(
    Solver solver,
    const real[:, ::1] frames,
    const int64_t[::1] query_starts,
    const int64_t[::1] query_lengths,
    const real[:, :, ::1] packed,
    const int64_t[::1] block_offsets,
    const int64_t[:, ::1] lengths,
    real[:, ::1] out,
    const int[::1] cancelled,
    const real[::1] bounds=None,
):
    """Fill out[query, block * lanes + lane]. Returns the largest error of a plan's marginals.

    A distance above its query's bound may come out as the largest finite number instead.
    """
    cdef int64_t query, block, rows = 0, columns = 0
    for query in range(query_lengths.shape[0]):
        rows = max(rows, query_lengths[query])
    for block in range(lengths.shape[0]):
        columns = max(columns, block_offsets[block + 1] - block_offsets[block])
    cdef Workspace workspace = Workspace(cells_needed(&solver, rows, columns, False))
    cdef Problem problem
    problem.features, problem.costs, problem.cancelled = frames.shape[1], NULL, &cancelled[0]
    cdef vec error, worst = splat(0)
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        for block in range(lengths.shape[0]):
            problem.block = <const vec*>&packed[block_offsets[block], 0, 0]
            problem.columns = block_offsets[block + 1] - block_offsets[block]
            problem.lengths = &lengths[block, 0]
            for query in range(query_lengths.shape[0]):
                problem.query = &frames[query_starts[query], 0]
                problem.rows = query_lengths[query]
                problem.bound = REAL_INF if bounds is None else bounds[query]
                (<vec*>&out[query, block * LANES])[0] = solve(
                    &problem, &solver, workspace.cells, False, &error
                )
                worst = vmax(worst, error)
        restore_subnormals(flags)
    return largest_lane(worst)


def distances_among(
    Solver solver,
    const real[:, ::1] frames,
    const int64_t[::1] query_offsets,
    const real[:, ::1] gallery,
    const int64_t[:, :, ::1] starts,
    const int64_t[:, :, ::1] lengths,
    int64_t rows,
    int64_t columns,
    real[:, :, ::1] out,
    const int[::1] cancelled,
):
    """Like `distances`, for (queries, blocks, lanes) candidates that are packed on the way.

    The last lane of each block is its longest; `rows` and `columns` bound all lengths.
    """
    cdef int64_t query, block, features = frames.shape[1]
    cdef Workspace workspace = Workspace(cells_needed(&solver, rows, columns, False))
    cdef Workspace packed = Workspace(columns * features)
    cdef Problem problem
    problem.features, problem.costs, problem.cancelled = features, NULL, &cancelled[0]
    problem.block, problem.bound = packed.cells, REAL_INF
    cdef vec error, worst = splat(0)
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        for query in range(starts.shape[0]):
            problem.query = &frames[query_offsets[query], 0]
            problem.rows = query_offsets[query + 1] - query_offsets[query]
            for block in range(starts.shape[1]):
                problem.lengths = &lengths[query, block, 0]
                problem.columns = problem.lengths[LANES - 1]
                interleave(
                    &gallery[0, 0],
                    features,
                    &starts[query, block, 0],
                    problem.lengths,
                    problem.columns,
                    <real*>packed.cells,
                )
                (<vec*>&out[query, block, 0])[0] = solve(
                    &problem, &solver, workspace.cells, False, &error
                )
                worst = vmax(worst, error)
        restore_subnormals(flags)
    return largest_lane(worst)
