# Sinkhorn's scaling, for OPW and for entropic transport.
#
# The plan is u[i] * kernel[i, j] * v[j]. Subtracting the maxima of the log kernel along both
# axes makes the first iteration a log-domain one. The rest only scale, and scalings that grow
# large are absorbed into the log kernel. Padding has a kernel of 0.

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


cdef inline int64_t transport_cells(int64_t rows, int64_t columns) noexcept nogil:
    return (3 * round_up(rows, STRIP) + 4) * stride_for(columns) + 2 * round_up(rows, STRIP)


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
    return t


cdef void set_log_kernel(const Problem* problem, const Solver* solver, Transport t) noexcept nogil:
    """Costs, marginals and the log kernel, less its constant term."""
    cdef vec length = splat(0), zero = splat(0), one = splat(1)
    cdef int64_t i, j
    for j in range(LANES):
        lanes_of(&length)[j] = <real>problem.lengths[j]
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
        if i % STRIP == 0:
            if raised(problem.cancelled):
                return
            cost_strip(problem, i, 0, t.columns, t.costs + i * t.stride, t.stride)
        t.row_mass[i] = row_step
        position = splat(<real>(i + 1)) / splat(<real>problem.rows)
        for j in range(t.columns):
            gap = (position - column_position[j]) * (position - column_position[j])
            exponent = gap * (prior + moment / (gap + one)) + weight * t.costs[i * t.stride + j]
            t.log_kernel[i * t.stride + j] = vmax(zero - exponent, lowest) - padding[j]
    fill(t.row_mass, problem.rows, t.rows, 0)
    fill(t.kernel, problem.rows * t.stride, t.rows * t.stride, 0)


cdef void level_rows(Transport t, int64_t rows) noexcept nogil:
    """Make each row's largest log kernel entry 0, and put the factor taken out into u."""
    cdef int64_t i, j
    cdef vec top
    cdef vec* row
    for i in range(rows):
        row, top = t.log_kernel + i * t.stride, splat(-REAL_INF)
        for j in range(t.columns):
            top = vmax(top, row[j])
        for j in range(t.columns):
            row[j] = row[j] - top
        t.u[i] = vexp(top)


cdef void level_columns(Transport t, int64_t rows) noexcept nogil:
    """The same for columns and v."""
    cdef int64_t i, j
    cdef vec* top = t.spare
    fill(top, 0, t.columns, -REAL_HUGE)
    for i in range(rows):
        for j in range(t.columns):
            top[j] = vmax(top[j], t.log_kernel[i * t.stride + j])
    for i in range(rows):
        for j in range(t.columns):
            t.log_kernel[i * t.stride + j] = t.log_kernel[i * t.stride + j] - top[j]
    for j in range(t.columns):
        t.v[j] = vexp(top[j])


cdef void exponentiate(const Problem* problem, Transport t) noexcept nogil:
    cdef int64_t i, j
    for i in range(problem.rows):
        if raised(problem.cancelled):
            return
        for j in range(i * t.stride, i * t.stride + t.columns):
            t.kernel[j] = vexp(t.log_kernel[j])


cdef vec scale_rows(Transport t) noexcept nogil:
    """Fit u to the row marginals, summing the columns in the same pass. Returns max(u)."""
    cdef int64_t i, j, stride = t.stride
    cdef vec u0, u1, u2, u3, v, tiny = splat(REAL_TINY), largest = splat(0)
    cdef const vec* k
    fill(t.column_sums, 0, t.columns, 0)
    for i in range(0, t.rows, STRIP):
        k = t.kernel + i * stride
        u0 = u1 = u2 = u3 = tiny
        for j in range(t.columns):
            v = t.v[j]
            u0, u1 = u0 + k[j] * v, u1 + k[stride + j] * v
            u2, u3 = u2 + k[2 * stride + j] * v, u3 + k[3 * stride + j] * v
        t.u[i] = u0 = t.row_mass[i] / u0
        t.u[i + 1] = u1 = t.row_mass[i + 1] / u1
        t.u[i + 2] = u2 = t.row_mass[i + 2] / u2
        t.u[i + 3] = u3 = t.row_mass[i + 3] / u3
        largest = vmax(largest, vmax(vmax(u0, u1), vmax(u2, u3)))
        for j in range(t.columns):
            t.column_sums[j] = (
                t.column_sums[j] + k[j] * u0 + k[stride + j] * u1
                + k[2 * stride + j] * u2 + k[3 * stride + j] * u3
            )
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
        for j in range(t.columns):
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
        for j in range(t.columns):
            entry = t.u[i] * (t.kernel[i * t.stride + j] * t.v[j])
            row_sum += entry
            row_cost += entry * t.costs[i * t.stride + j]
        cost += row_cost
        off += distance_between(row_sum, t.row_mass[i])
    for j in range(t.columns):
        off += distance_between(t.v[j] * t.column_sums[j], t.column_mass[j])
    error[0] = off
    return cost


cdef vec transport(
    const Problem* problem, const Solver* solver, Transport t, vec* error
) noexcept nogil:
    """Each lane's cost at the first check where it meets the tolerance, or else at the end."""
    cdef int64_t i, j, iteration
    set_log_kernel(problem, solver, t)
    if raised(problem.cancelled):
        return splat(0)
    if solver.swapped:
        level_rows(t, problem.rows)
        level_columns(t, problem.rows)
        exponentiate(problem, t)
    else:
        level_columns(t, problem.rows)
        level_rows(t, problem.rows)
        exponentiate(problem, t)
        fill(t.column_sums, 0, t.columns, 0)
        for i in range(problem.rows):
            for j in range(t.columns):
                t.column_sums[j] += t.kernel[i * t.stride + j] * t.u[i]

    cdef vec largest, latest_error, cost = splat(0), tol = splat(<real>solver.tol)
    error[0] = splat(REAL_INF)
    for iteration in range(1, solver.max_iter + 1):
        if raised(problem.cancelled):
            break
        if solver.swapped:
            largest = scale_rows(t)
            largest = vmax(largest, scale_columns(t))
        else:
            largest = scale_columns(t)
            largest = vmax(largest, scale_rows(t))
        if iteration == solver.max_iter or (solver.tol > 0 and iteration % CHECK_EVERY == 0):
            cost = if_less(tol, error[0], plan_cost(t, problem.rows, &latest_error), cost)
            error[0] = if_less(tol, error[0], latest_error, error[0])
            if iteration == solver.max_iter or largest_lane(error[0]) <= <real>solver.tol:
                break
        if largest_lane(largest) > SCALING_LIMIT:
            absorb(problem, t, largest)
    return cost
