# Dynamic time warping, with a band, a limit on runs, or strict continuity.


cdef inline int64_t band_start(
    int64_t i, int64_t rows, int64_t columns, int64_t window
) noexcept nogil:
    """The first j with |i (M - 1) - j (N - 1)| <= (window + 1/2) max(N - 1, M - 1)."""
    cdef int64_t short_of = 2 * i * (columns - 1) - (2 * window + 1) * (max(rows, columns) - 1)
    return 0 if short_of <= 0 else round_up(short_of, 2 * (rows - 1)) // (2 * (rows - 1))


cdef inline int64_t band_stop(
    int64_t i, int64_t rows, int64_t columns, int64_t window
) noexcept nogil:
    """The band looks the same from either end."""
    return columns - band_start(rows - 1 - i, rows, columns, window)


cdef void banded_strip(
    const Problem* problem, int64_t window, int64_t i, Table table, int64_t* start, int64_t* stop
) noexcept nogil:
    """Costs over the columns that any lane's band reaches; infinite outside a lane's own."""
    cdef vec first[STRIP]
    cdef vec beyond[STRIP]
    cdef int64_t r, j, row, low, high
    cdef int lane
    start[0], stop[0] = problem.columns, 0
    for r in range(STRIP):
        row = min(i + r, problem.rows - 1)
        for lane in range(LANES):
            low = band_start(row, problem.rows, problem.lengths[lane], window)
            high = band_stop(row, problem.rows, problem.lengths[lane], window)
            lanes_of(&first[r])[lane], lanes_of(&beyond[r])[lane] = <real>low, <real>high
            start[0], stop[0] = min(start[0], low), max(stop[0], high)

    cdef vec* costs = row_of(table, i)
    cdef vec column, outside = splat(REAL_INF)
    cost_strip(problem, i, start[0], stop[0], costs, table.stride)
    for r in range(STRIP):
        for j in range(start[0], stop[0]):
            column = splat(<real>j)
            costs[j] = if_less(
                column, first[r], outside, if_less(column, beyond[r], costs[j], outside)
            )
        costs += table.stride


# Added to the steps that stay in a column (down) or in a row (across): 0 or infinity.
cdef struct Tolls:
    vec down
    vec across


cdef Tolls tolls_for(const Problem* problem, bint strict) noexcept nogil:
    """Strict continuity gives each frame of the longer sequence exactly one partner."""
    cdef Tolls tolls = Tolls(down=splat(0), across=splat(0))
    cdef int lane
    for lane in range(LANES if strict else 0):
        if problem.rows <= problem.lengths[lane]:
            lanes_of(&tolls.down)[lane] = REAL_INF
        if problem.rows >= problem.lengths[lane]:
            lanes_of(&tolls.across)[lane] = REAL_INF
    return tolls


cdef inline void advance(
    const vec* costs, const vec* above, vec* column, vec* out, int64_t stride, const Tolls* tolls
) noexcept nogil:
    """Move `column`, the totals of the cheapest paths to a strip's cells, one step to the right."""
    cdef vec diagonal = (above - 1)[0], up = above[0], left
    cdef int64_t r
    for r in range(STRIP):
        left = column[r]
        if tolls == NULL:
            up = costs[r] + vmin(vmin(diagonal, left), up)
        else:
            up = costs[r] + vmin(vmin(diagonal, left + tolls.across), up + tolls.down)
        out[r * stride] = column[r] = up
        diagonal = left


cdef inline void sweep(
    const vec* above, vec* strip, int64_t stride, int64_t start, int64_t stop, const Tolls* tolls
) noexcept nogil:
    """Turn a strip's costs into totals, in place."""
    cdef vec column[STRIP]
    cdef vec costs[STRIP]
    cdef int64_t j, r
    fill(column, 0, STRIP, REAL_INF)
    for j in range(start, stop):
        for r in range(STRIP):
            costs[r] = strip[r * stride + j]
        advance(costs, above + j, column, strip + j, stride, tolls)


cdef void fused_sweep(
    Problem problem, int64_t i, const vec* above, vec* strip, int64_t stride
) noexcept nogil:
    """Costs and totals in one pass: the recurrence's latency hides behind the next tile."""
    cdef const real* x[STRIP]
    cdef vec column[STRIP]
    cdef vec left[STRIP]
    cdef vec right[STRIP]
    cdef int64_t j
    strip_frames(&problem, i, x)
    fill(column, 0, STRIP, REAL_INF)
    for j in range(0, problem.columns, 2):
        cost_tile(&problem, x, j, left, right)
        advance(left, above + j, column, strip + j, stride, NULL)
        if j + 1 < problem.columns:
            advance(right, above + j + 1, column, strip + j + 1, stride, NULL)


cdef inline void add_products(
    const real** x, const vec* y, int64_t features, int64_t start, int width, vec* tile
) noexcept nogil:
    cdef int64_t k, r, c
    for k in range(start, min(start + SUMMED_AT_ONCE, features)):
        for r in range(STRIP):
            for c in range(width):
                tile[c * STRIP + r] = tile[c * STRIP + r] + y[c * features + k] * splat(x[r][k])


cdef inline void set_norms(
    const real* rows, const vec* columns, int width, vec* tile
) noexcept nogil:
    cdef int64_t r, c
    for c in range(width):
        for r in range(STRIP):
            tile[c * STRIP + r] = columns[c] + splat(rows[r])


cdef inline void product_tile(
    const Problem* problem, const real** x, const real* norms, int64_t j, int width, vec* tile
) noexcept nogil:
    """A strip's costs in `width` columns from j, as (width, STRIP), summed in registers."""
    cdef int64_t c, r, start = 0, features = problem.features
    cdef const vec* y = problem.block + j * features
    cdef vec earlier[4 * STRIP]
    if features <= SUMMED_AT_ONCE:
        set_norms(norms, problem.block_norms + j, width, tile)
        add_products(x, y, features, 0, width, tile)
        return
    set_norms(norms, problem.block_norms + j, width, earlier)
    # GCC keeps the tile in registers only while it sees that this runs, and unrolls every loop.
    while True:
        for c in range(width):
            fill(tile + c * STRIP, 0, STRIP, 0)
        add_products(x, y, features, start, width, tile)
        for c in range(width):
            for r in range(STRIP):
                earlier[c * STRIP + r] += tile[c * STRIP + r]
                tile[c * STRIP + r] = earlier[c * STRIP + r]
        start += SUMMED_AT_ONCE
        if start >= features:
            return


cdef void product_sweep(
    const Problem* given, int64_t i, const vec* above, vec* strip, int64_t stride
) noexcept nogil:
    """`fused_sweep` for frames that have norms."""
    cdef Problem problem = given[0]  # a copy, which no store to the table can change
    cdef const real* x[STRIP]
    cdef real norms[STRIP]
    cdef vec column[STRIP]
    cdef vec tile[4 * STRIP]
    cdef int64_t r, c, j = 0
    strip_frames(&problem, i, x)
    for r in range(STRIP):
        norms[r] = problem.query_norms[min(i + r, problem.rows - 1)]
    fill(column, 0, STRIP, REAL_INF)
    while j + TILE <= problem.columns:
        product_tile(&problem, x, norms, j, TILE, tile)
        for c in range(TILE):
            advance(tile + c * STRIP, above + j + c, column, strip + j + c, stride, NULL)
        j += TILE
    if j + 2 <= problem.columns:
        product_tile(&problem, x, norms, j, 2, tile)
        for c in range(2):
            advance(tile + c * STRIP, above + j + c, column, strip + j + c, stride, NULL)
        j += 2
    if j < problem.columns:
        product_tile(&problem, x, norms, j, 1, tile)
        advance(tile, above + j, column, strip + j, stride, NULL)


cdef inline bint all_beyond(const vec* row, int64_t start, int64_t stop, real bound) noexcept nogil:
    """Every path crosses this row and never gets cheaper, so its minimum is a lower bound."""
    cdef vec least = splat(REAL_INF)
    cdef int64_t j
    for j in range(start, stop):
        least = vmin(least, row[j])
    return -largest_lane(splat(0) - least) > bound


cdef vec warp(const Problem* problem, const Solver* solver, Table totals) noexcept nogil:
    cdef Tolls tolls = tolls_for(problem, solver.strict)
    cdef int64_t i, stride, start = 0, stop = problem.columns, reached = 0
    cdef vec* above = row_of(totals, -1)
    cdef vec* strip
    cdef vec* rows
    cdef bint unread, fused = problem.costs == NULL and solver.window < 0 and not solver.strict
    set_edge(above, 0)
    for i in range(0, problem.rows, STRIP):
        if raised(problem.cancelled):
            return splat(0)
        strip = row_of(totals, i)
        if solver.window >= 0:
            banded_strip(problem, solver.window, i, totals, &start, &stop)
        elif not fused:
            cost_strip(problem, i, start, stop, strip, totals.stride)
        fill(above, reached, stop, REAL_INF)
        set_edge(strip + 3 * totals.stride + start, REAL_INF)
        if fused:
            # Rows that nothing reads are written over the lowest, which spares the cache.
            unread = totals.kept <= problem.rows and i + STRIP < problem.rows
            stride = 0 if unread else totals.stride
            rows = strip + 3 * (totals.stride - stride)
            if problem.query_norms == NULL:
                fused_sweep(problem[0], i, above, rows, stride)
            else:
                product_sweep(problem, i, above, rows, stride)
        elif solver.strict:
            sweep(above, strip, totals.stride, start, stop, &tolls)
        else:
            sweep(above, strip, totals.stride, start, stop, NULL)
        above, reached = strip + 3 * totals.stride, stop
        if problem.bound < REAL_INF and i + STRIP < problem.rows:
            if all_beyond(above, start, stop, problem.bound):
                return splat(REAL_HUGE)
    return last_cells(problem, totals)


cdef vec limited_warp(
    const Problem* problem, const Solver* solver, Table totals, Table costs
) noexcept nogil:
    """DTW in which no frame takes more than `max_run` others.

    Cutting a corner never costs more or lengthens a run, so the best path is a chain of
    straight runs that meet diagonally. `totals` holds the best chain that ends in each cell.
    """
    cdef Tolls tolls = tolls_for(problem, solver.strict)
    cdef int64_t i, j, k, start, stop, columns = problem.columns
    cdef vec run, best
    cdef vec* row
    cdef vec* above
    cdef vec* cost
    cdef vec* earlier
    cdef vec* runs = costs.cells + costs.kept * costs.stride  # the spare row after the table
    fill(row_of(totals, -1), 0, columns, REAL_INF)
    set_edge(row_of(totals, -1), 0)
    for i in range(problem.rows):
        if raised(problem.cancelled):
            return splat(0)
        row, above, cost = row_of(totals, i), row_of(totals, i - 1), row_of(costs, i)
        if i % STRIP == 0 and solver.window < 0:
            cost_strip(problem, i, 0, columns, cost, costs.stride)
        elif i % STRIP == 0:
            banded_strip(problem, solver.window, i, costs, &start, &stop)
            for k in range(STRIP):
                fill(cost + k * costs.stride, 0, start, REAL_INF)
                fill(cost + k * costs.stride, stop, columns, REAL_INF)

        set_edge(row, REAL_INF)
        for j in range(columns):
            best, run = cost[j] + above[j - 1], cost[j] + tolls.across
            for k in range(1, min(solver.max_run, j + 1)):
                run = run + cost[j - k]
                best = vmin(best, run + above[j - k - 1])
            row[j], runs[j] = best, cost[j] + tolls.down
        for k in range(1, min(solver.max_run, i + 1)):
            cost, earlier = row_of(costs, i - k), row_of(totals, i - k - 1)
            for j in range(columns):
                runs[j] = runs[j] + cost[j]
                row[j] = vmin(row[j], runs[j] + earlier[j - 1])
    return last_cells(problem, totals)
