# Plain DTW with its costs as |x|^2 + |y|^2 - 2 x.y, which is half the operations of differences.
#
# That form cancels. Every cell of a path brings a new frame, so the error of a path's total is
# in proportion to the pair's energy: the sum of the squared norms of both sequences' frames.
# Centring keeps the energy low, and a pair whose distance is small beside it is done again by
# differences.

DEF MOST_CANCELLATION = 8  # energy over distance, so three bits

# The queries of a call and the current block, both less the gallery's centre.
cdef struct Centered:
    real* frames  # times -2
    real* norms
    vec* block
    vec* block_norms
    vec block_energy
    bint all_near  # whether the latest query was too near to every lane


cdef int64_t centered_cells(int64_t frames, int64_t columns, int64_t features) noexcept nogil:
    return (round_up(frames, LANES) // LANES + columns) * (features + 1)


cdef vec center_column(
    const vec* column, const real* center, int64_t features, vec* out
) noexcept nogil:
    """Returns the squared norms. Both sides go through here, which keeps distances symmetric."""
    cdef vec part, norm = splat(0)
    cdef int64_t start, k
    for start in range(0, features, SUMMED_AT_ONCE):
        part = splat(0)
        for k in range(start, min(start + SUMMED_AT_ONCE, features)):
            out[k] = column[k] - splat(center[k])
            part = add_square(part, out[k])
        norm += part
    return norm


cdef Centered center_queries(
    Ragged queries, int64_t frames, int64_t columns, const real* center, vec* cells
) noexcept nogil:
    cdef int64_t features = queries.features, groups = round_up(frames, LANES) // LANES
    cdef int64_t query, i, k, lane, done = 0
    cdef Centered centered
    centered.frames, centered.norms = <real*>cells, <real*>(cells + groups * features)
    centered.block = cells + groups * (features + 1)
    centered.block_norms = centered.block + columns * features
    cdef const real* frame
    fill(centered.block, 0, features, 0)  # spare until the first block comes
    for query in range(queries.count):
        for i in range(queries.lengths[query]):
            frame, lane = queries.frames + (queries.starts[query] + i) * features, done % LANES
            for k in range(features):
                centered.frames[done * features + k] = -2 * (frame[k] - center[k])
            for k in range(features):
                lanes_of(centered.block + k)[lane] = frame[k]
            done += 1
            if lane == LANES - 1 or done == frames:
                (<vec*>centered.norms)[(done - 1) // LANES] = center_column(
                    centered.block, center, features, centered.block
                )
    return centered


cdef void center_block(
    const Problem* problem, const real* center, Centered* centered
) noexcept nogil:
    cdef int64_t j, features = problem.features
    cdef vec length = lengths_of(problem), energy = splat(0)
    for j in range(problem.columns):
        centered.block_norms[j] = center_column(
            problem.block + j * features, center, features, centered.block + j * features
        )
        energy += if_less(splat(<real>j), length, centered.block_norms[j], splat(0))
    centered.block_energy, centered.all_near = energy, False


cdef vec warp_by_products(
    const Problem* problem, const Solver* solver, Centered* centered, int64_t first, Table totals
) noexcept nogil:
    """The distances of the query whose centred frames start at `first`."""
    cdef Problem quick = problem[0]
    quick.query = centered.frames + first * quick.features
    quick.query_norms = centered.norms + first
    quick.block, quick.block_norms = centered.block, centered.block_norms
    cdef real energy = 0
    cdef int64_t i
    for i in range(quick.rows):
        energy += quick.query_norms[i]
    cdef vec least = (centered.block_energy + splat(energy)) / splat(MOST_CANCELLATION)
    if quick.bound < REAL_INF:  # below `least`, totals are too rough to give up on
        quick.bound = max(quick.bound, largest_lane(least))

    cdef vec found, exact = splat(0)
    cdef bint has_exact = centered.all_near
    if has_exact:  # likely again, and then the products would be wasted
        exact = warp(problem, solver, totals)
        if all_less(exact * splat(1.01), least):
            return exact
    found = warp(&quick, solver, totals)
    centered.all_near = False
    if all_less(least, found):
        return found
    if not has_exact:
        exact = warp(problem, solver, totals)
    centered.all_near = all_less(exact * splat(1.01), least)
    return if_less(least, found, found, exact)
