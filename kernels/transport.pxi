# Sinkhorn's scaling, for OPW and for entropic transport.
#
# The plan is u[i] * kernel[i, j] * v[j]. Subtracting the maxima of the log kernel along both
# axes makes the first iteration a log-domain one. The rest only scale, and scalings that grow
# large are absorbed into the log kernel. Padding has a kernel of 0, and cells outside the band are
# never touched.

DEF CHECK_EVERY = 5  # iterations between tests of the tolerance

cdef struct Transport:
    int64_t rows  # rounded up to whole strips
    int64_t columns
    int64_t stride
    vec* costs
    vec* log_kernel
    vec* kernel
    vec* u
    vec* row_mass
    vec* v
    vec* column_mass
    vec* column_sums  # of u[i] * kernel[i, j]
    vec* spare
    int32_t* edges  # of the band, two for each strip


cdef inline int64_t transport_cells(int64_t rows, int64_t columns) noexcept nogil:
    return (3 * round_up(rows, STRIP) + 4) * stride_for(columns) + 3 * round_up(rows, STRIP)


cdef Transport transport_at(vec* cells, const Problem* problem) noexcept nogil:
    cdef Transport t
    t.rows, t.columns = round_up(problem.rows, STRIP), problem.columns
    t.stride = stride_for(t.columns)
    t.costs = cells
    t.log_kernel = t.costs + t.rows * t.stride
    t.kernel = t.log_kernel + t.rows * t.stride
    t.u = t.kernel + t.rows * t.stride
    t.row_mass = t.u + t.rows
    t.v = t.row_mass + t.rows
    t.column_mass = t.v + t.stride
    t.column_sums = t.column_mass + t.stride
    t.spare = t.column_sums + t.stride
    t.edges = <int32_t*>(t.spare + t.stride)
    return t


cdef inline int64_t row_start(Transport t, int64_t i) noexcept nogil:
    return t.edges[i // STRIP * 2]


cdef inline int64_t row_stop(Transport t, int64_t i) noexcept nogil:
    return t.edges[i // STRIP * 2 + 1]


cdef void set_log_kernel(const Problem* problem, const Solver* solver, Transport t) noexcept nogil:
    """Costs, marginals and the log kernel, less its constant term."""
    cdef vec length = lengths_of(problem), zero = splat(0), one = splat(1)
    cdef int64_t i, j, start, stop
    cdef vec row_step = one / splat(<real>problem.rows), column_step = one / length
    cdef vec prior = splat(<real>solver.prior_weight) / (
        row_step * row_step + column_step * column_step
    )
    cdef vec moment = splat(<real>solver.moment_weight), lowest = splat(-REAL_HUGE / 4)
    cdef vec weight = splat(<real>min(solver.cost_weight, <double>REAL_HUGE))
    cdef vec position, gap, exponent
    cdef vec* column_position = t.spare
    cdef vec* padding = t.column_sums
    for j in range(t.columns):
        column_position[j] = splat(<real>(j + 1)) / length
        t.column_mass[j] = if_less(splat(<real>j), length, column_step, zero)
        padding[j] = if_less(splat(<real>j), length, zero, splat(REAL_INF))
    for i in range(problem.rows):
        start, stop = row_start(t, i), row_stop(t, i)
        if i % STRIP == 0:
            if raised(problem.cancelled):
                return
            cost_strip(problem, i, start, stop, t.costs + i * t.stride, t.stride)
        t.row_mass[i] = row_step
        position = splat(<real>(i + 1)) / splat(<real>problem.rows)
        for j in range(start, stop):
            gap = (position - column_position[j]) * (position - column_position[j])
            exponent = gap * (prior + moment / (gap + one)) + weight * t.costs[i * t.stride + j]
            t.log_kernel[i * t.stride + j] = vmax(zero - exponent, lowest) - padding[j]
    fill(t.row_mass, problem.rows, t.rows, 0)
    for i in range(problem.rows, t.rows):
        fill(t.kernel + i * t.stride, row_start(t, i), row_stop(t, i), 0)


cdef vec level_rows(Transport t, int64_t rows) noexcept nogil:
    """Make each row's largest log kernel entry 0, and put the factor taken out into u.

    Returns the most that a row was raised by.
    """
    cdef int64_t i, j, start, stop
    cdef vec top, lowest = splat(0)
    cdef vec* row
    for i in range(rows):
        row, top = t.log_kernel + i * t.stride, splat(-REAL_INF)
        start, stop = row_start(t, i), row_stop(t, i)
        for j in range(start, stop):
            top = vmax(top, row[j])
        for j in range(start, stop):
            row[j] = row[j] - top
        t.u[i], lowest = vexp(top), vmin(lowest, top)
    return splat(0) - lowest


cdef vec level_columns(Transport t, int64_t rows) noexcept nogil:
    """The same for columns and v."""
    cdef int64_t i, j
    cdef vec* top = t.spare
    cdef vec zero = splat(0), lowest = zero
    fill(top, 0, t.columns, -REAL_HUGE)
    for i in range(rows):
        for j in range(row_start(t, i), row_stop(t, i)):
            top[j] = vmax(top[j], t.log_kernel[i * t.stride + j])
    for i in range(rows):
        for j in range(row_start(t, i), row_stop(t, i)):
            t.log_kernel[i * t.stride + j] = t.log_kernel[i * t.stride + j] - top[j]
    for j in range(t.columns):
        t.v[j] = vexp(top[j])
        lowest = vmin(lowest, if_less(zero, t.column_mass[j], top[j], zero))
    return zero - lowest


cdef void exponentiate(const Problem* problem, Transport t) noexcept nogil:
    cdef int64_t i, j
    for i in range(problem.rows):
        if raised(problem.cancelled):
            return
        for j in range(i * t.stride + row_start(t, i), i * t.stride + row_stop(t, i)):
            t.kernel[j] = vexp(t.log_kernel[j])


cdef vec scale_rows(Transport t, bint upward) noexcept nogil:
    """Fit u to the row marginals, summing the columns in the same pass. Returns max(u).

    Passes go down and up in turn, so that each starts with the rows that are still in the cache.
    """
    cdef int64_t done, i, j, r, start, stop, stride = t.stride
    cdef vec total, largest = splat(0)
    cdef vec u[STRIP]
    cdef vec odd[STRIP]  # a second sum for each row, as one alone waits for its own latency
    cdef const vec* k
    fill(t.column_sums, 0, t.columns, 0)
    for done in range(0, t.rows, STRIP):
        i = t.rows - STRIP - done if upward else done
        k, start, stop = t.kernel + i * stride, row_start(t, i), row_stop(t, i)
        fill(u, 0, STRIP, REAL_TINY)
        fill(odd, 0, STRIP, 0)
        for j in range(start, stop - 1, 2):
            for r in range(STRIP):
                u[r] = u[r] + k[r * stride + j] * t.v[j]
                odd[r] = odd[r] + k[r * stride + j + 1] * t.v[j + 1]
        for r in range(STRIP):
            if stop % 2:
                u[r] = u[r] + k[r * stride + stop - 1] * t.v[stop - 1]
            u[r] = t.row_mass[i + r] / (u[r] + odd[r])
            largest = vmax(largest, u[r])
        for r in range(STRIP):
            t.u[i + r] = u[r]
        for j in range(start, stop):
            total = t.column_sums[j]
            for r in range(STRIP):
                total = total + k[r * stride + j] * u[r]
            t.column_sums[j] = total
    return largest


cdef vec scale_columns(Transport t) noexcept nogil:
    """Fit v to the column marginals. Returns max(v)."""
    cdef int64_t j
    cdef vec largest = splat(0)
    for j in range(t.columns):
        t.v[j] = t.column_mass[j] / vmax(t.column_sums[j], splat(REAL_TINY))
        largest = vmax(largest, t.v[j])
    return largest


cdef void absorb(const Problem* problem, Transport t, vec largest) noexcept nogil:
    """Move the scalings into the kernel, only in lanes past the limit: no lane affects another."""
    cdef int64_t i, j
    cdef vec limit = splat(SCALING_LIMIT), one = splat(1), tiny = splat(REAL_TINY), moved, shift
    cdef vec* column_shift = t.spare
    for j in range(t.columns):
        moved = if_less(limit, largest, vmax(t.v[j], tiny), one)
        column_shift[j] = vlog(moved)
        t.v[j], t.column_sums[j] = t.v[j] / moved, t.column_sums[j] * moved
    for i in range(problem.rows):
        moved = if_less(limit, largest, vmax(t.u[i], tiny), one)
        shift, t.u[i] = vlog(moved), t.u[i] / moved
        for j in range(row_start(t, i), row_stop(t, i)):
            t.log_kernel[i * t.stride + j] += shift + column_shift[j]
    exponentiate(problem, t)


cdef inline vec distance_between(vec a, vec b) noexcept nogil:
    return vmax(a - b, b - a)


cdef vec plan_cost(Transport t, int64_t rows, vec* error) noexcept nogil:
    """The plan's cost; `error` receives the L1 error of its marginals."""
    cdef int64_t i, j
    cdef vec entry, row_cost, row_sum, cost = splat(0), off = splat(0), zero = splat(0)
    for i in range(rows):
        row_cost = row_sum = zero
        for j in range(row_start(t, i), row_stop(t, i)):
            entry = t.u[i] * (t.kernel[i * t.stride + j] * t.v[j])
            row_sum += entry
            row_cost += entry * t.costs[i * t.stride + j]
        cost += row_cost
        off += distance_between(row_sum, t.row_mass[i])
    for j in range(t.columns):
        off += distance_between(t.v[j] * t.column_sums[j], t.column_mass[j])
    error[0] = off
    return cost


cdef vec scale(
    const Problem* problem, const Solver* solver, Transport t, vec* error, vec* raised_by
) noexcept nogil:
    """Each lane's cost at the first check where it meets the tolerance, or else at the end.

    Adds to `raised_by` the log of the most that any entry of the kernel was scaled by.
    """
    cdef int64_t i, j, iteration
    exponentiate(problem, t)
    if not solver.swapped:
        fill(t.column_sums, 0, t.columns, 0)
        for i in range(problem.rows):
            for j in range(row_start(t, i), row_stop(t, i)):
                t.column_sums[j] += t.kernel[i * t.stride + j] * t.u[i]

    cdef vec u, v, latest_error, cost = splat(0), tol = splat(<real>solver.tol)
    cdef vec one = splat(1), most_u = one, most_v = one
    error[0] = splat(REAL_INF)
    for iteration in range(1, solver.max_iter + 1):
        if raised(problem.cancelled):
            break
        if solver.swapped:
            u = scale_rows(t, iteration % 2)
            v = scale_columns(t)
        else:
            v = scale_columns(t)
            u = scale_rows(t, iteration % 2)
        most_u, most_v = vmax(most_u, u), vmax(most_v, v)
        if iteration == solver.max_iter or (solver.tol > 0 and iteration % CHECK_EVERY == 0):
            cost = if_less(tol, error[0], plan_cost(t, problem.rows, &latest_error), cost)
            error[0] = if_less(tol, error[0], latest_error, error[0])
            if iteration == solver.max_iter or largest_lane(error[0]) <= <real>solver.tol:
                break
        if largest_lane(vmax(u, v)) > SCALING_LIMIT:
            absorb(problem, t, vmax(u, v))
            raised_by[0] += vlog(most_u) + vlog(most_v)
            most_u = most_v = one
    raised_by[0] += vlog(most_u) + vlog(most_v)
    return cost


cdef vec transport(Problem* problem, const Solver* solver, Transport t, vec* error) noexcept nogil:
    """Solve within the band, widening it until what it leaves out is negligible."""
    cdef double margin = NEGLIGIBLE + log(max(problem.rows, problem.columns)), needed
    cdef vec raised_by, cost = splat(0)
    cdef bint narrow, enough = False
    while not enough:
        narrow = set_band(problem, solver, problem.reach, t.edges)
        set_log_kernel(problem, solver, t)
        if raised(problem.cancelled):
            return cost
        if solver.swapped:
            raised_by = level_rows(t, problem.rows)
            raised_by += level_columns(t, problem.rows)
        else:
            raised_by = level_columns(t, problem.rows)
            raised_by += level_rows(t, problem.rows)
        if not narrow or all_less(raised_by, splat(<real>(problem.reach - margin))):
            cost = scale(problem, solver, t, error, &raised_by)
        enough = not narrow or all_less(raised_by, splat(<real>(problem.reach - margin)))
        needed = margin + largest_lane(raised_by)
        if not needed < whole_reach(problem, solver):  # also where it is NaN
            needed = whole_reach(problem, solver)
        if enough:
            problem.reach = next_reach(problem.reach, needed)
        else:
            problem.reach = max(needed + SPARE_REACH, 1.5 * problem.reach)
    return cost
