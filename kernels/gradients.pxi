# The smooth measures on padded batches of matrices, one in each lane, with their derivatives.
#
# Unlike the searches, these keep what a backward pass needs. A call that is given the gradient of
# the plans solves them again first, so that nothing is held between two calls.

# LANES matrices of a batch. A lane beyond the batch repeats the last one, and is never written.
cdef struct Lanes:
    int64_t first
    int64_t count
    int64_t rows  # padded
    int64_t columns
    const int64_t* own_rows  # of the whole batch
    const int64_t* own_columns
    const int* cancelled


cdef inline int64_t member(Lanes lanes, int lane) noexcept nogil:
    return lanes.first + min(<int64_t>lane, lanes.count - 1)


cdef void load_lanes(Lanes lanes, const real* source, int64_t size, vec* out) noexcept nogil:
    cdef const real* own[16]
    cdef int64_t k
    cdef int lane
    for lane in range(LANES):
        own[lane] = source + member(lanes, lane) * size
    for k in range(size):
        for lane in range(LANES):
            lanes_of(out + k)[lane] = own[lane][k]


cdef void store_lanes(Lanes lanes, vec* source, int64_t size, real* out) noexcept nogil:
    cdef int64_t k, start
    cdef int lane
    for start in range(0, size, 64):  # as many cells as stay in the nearest cache
        for lane in range(lanes.count):
            for k in range(start, min(start + 64, size)):
                out[(lanes.first + lane) * size + k] = lanes_of(source + k)[lane]


cdef vec sizes_of(Lanes lanes, const int64_t* sizes) noexcept nogil:
    cdef vec found = splat(0)
    cdef int lane
    for lane in range(LANES):
        lanes_of(&found)[lane] = <real>sizes[member(lanes, lane)]
    return found


cdef inline int64_t last_cell(Lanes lanes, int lane) noexcept nogil:
    cdef int64_t n = member(lanes, lane)
    return (lanes.own_rows[n] - 1) * lanes.columns + lanes.own_columns[n] - 1


cdef inline vec cell_at(const vec* cells, int64_t k, bint exists, real otherwise) noexcept nogil:
    return cells[k] if exists else splat(otherwise)


cdef vec soft_warp_lanes(
    Lanes lanes, const Solver* solver, vec* values, vec* change, vec* cells
) noexcept nogil:
    """Turn the costs in `values` into the plans, and return the soft-DTW values.

    A plan is the gradient of the value, so its Jacobian is symmetric. The gradient of the plans in
    `change` thus becomes that of the costs, as the derivative of the plans in its direction.
    """
    cdef int64_t m = lanes.columns, size = lanes.rows * m, i, j, k
    cdef vec gamma = splat(<real>solver.gamma), sharpness = sharpness_of(solver), found = splat(0)
    cdef vec* diagonal = cells  # the chances of entering a cell from each neighbour
    cdef vec* up = cells + size
    cdef vec* left = cells + 2 * size
    cdef vec* drift = cells + 3 * size  # the derivative of the values
    cdef vec share, moved, mean
    cdef Entries weights
    cdef int lane
    for i in range(lanes.rows):
        if raised(lanes.cancelled):
            return found
        for j in range(m):
            k = i * m + j
            weights = entries(
                cell_at(values, k - m - 1, i and j, REAL_INF if k else 0),
                cell_at(values, k - m, i > 0, REAL_INF),
                cell_at(values, k - 1, j > 0, REAL_INF),
                sharpness,
            )
            values[k] = values[k] + weights.least - gamma * vlog(weights.total)
            share = splat(1) / weights.total
            diagonal[k] = share * weights.diagonal
            up[k], left[k] = share * weights.up, share * weights.left
            if change:
                drift[k] = change[k] + mean_entry(drift, cells, size, i, j, m)
    for lane in range(LANES):
        lanes_of(&found)[lane] = lanes_of(values + last_cell(lanes, lane))[lane]
    fill(values, 0, size, 0)
    if change:
        fill(change, 0, size, 0)
    for lane in range(LANES):
        lanes_of(values + last_cell(lanes, lane))[lane] = 1
    for i in range(lanes.rows - 1, -1, -1):
        for j in range(m - 1, -1, -1):
            k = i * m + j
            share = values[k]
            if i:
                values[k - m] += share * up[k]
            if j:
                values[k - 1] += share * left[k]
            if i and j:
                values[k - m - 1] += share * diagonal[k]
            if change:
                moved, share = change[k], share * sharpness
                mean = mean_entry(drift, cells, size, i, j, m)
                if i:
                    change[k - m] += up[k] * (moved + share * (mean - drift[k - m]))
                if j:
                    change[k - 1] += left[k] * (moved + share * (mean - drift[k - 1]))
                if i and j:
                    change[k - m - 1] += diagonal[k] * (moved + share * (mean - drift[k - m - 1]))
    return found


cdef inline vec mean_entry(
    const vec* table, const vec* chances, int64_t size, int64_t i, int64_t j, int64_t m
) noexcept nogil:
    """The mean of `table` over the neighbours from which a path enters the cell."""
    cdef int64_t k = i * m + j
    return (
        chances[k] * cell_at(table, k - m - 1, i and j, 0)
        + chances[size + k] * cell_at(table, k - m, i > 0, 0)
        + chances[2 * size + k] * cell_at(table, k - 1, j > 0, 0)
    )


# Sinkhorn's iterations. The kernel is exp(log kernel + f[i] + g[j]), and the plan u[i] kernel v[j].
cdef struct Scaling:
    int64_t n
    int64_t m
    const vec* log_kernel
    vec* kernel
    vec* logs  # f, and then g
    vec* masses  # likewise
    vec* sums  # likewise
    vec* ones
    vec* history  # u and v, from the start and after each iteration


cdef inline int64_t scaling_cells(int64_t n, int64_t m, int64_t iterations) noexcept nogil:
    return n * m + (iterations + 5) * (n + m)


cdef inline vec* scalings(Scaling s, int64_t iteration) noexcept nogil:
    return s.history + iteration * (s.n + s.m)


cdef bint is_absorbed(Scaling s, int64_t iteration) noexcept nogil:
    """Whether an iteration's scalings are so large that the next one has them in its kernel."""
    cdef vec largest = splat(0)
    cdef int64_t k
    for k in range(s.n + s.m):
        largest = vmax(largest, scalings(s, iteration)[k])
    return largest_lane(largest) > SCALING_LIMIT


cdef void shift_logs(Scaling s, const vec* factors, real sign) noexcept nogil:
    cdef int64_t k
    for k in range(s.n + s.m):
        s.logs[k] += splat(sign) * vlog(vmax(factors[k], splat(REAL_TINY)))


cdef void make_kernel(Scaling s) noexcept nogil:
    cdef int64_t i, j
    for i in range(s.n):
        for j in range(s.m):
            s.kernel[i * s.m + j] = vexp(s.log_kernel[i * s.m + j] + s.logs[s.n + j] + s.logs[i])


cdef void sum_columns(Scaling s, const vec* u) noexcept nogil:
    cdef int64_t i, j
    cdef vec* sums = s.sums + s.n
    cdef vec factor
    fill(sums, 0, s.m, 0)
    for i in range(s.n):
        factor = u[i]
        for j in range(s.m):
            sums[j] += factor * s.kernel[i * s.m + j]


cdef inline vec row_product(const vec* row, const vec* v, int64_t m) noexcept nogil:
    cdef vec parts[4]  # as one sum alone waits for its own latency
    cdef int64_t j, r
    fill(parts, 0, 4, 0)
    for j in range(0, m - 3, 4):
        for r in range(4):
            parts[r] += row[j + r] * v[j + r]
    for j in range(m - m % 4, m):
        parts[0] += row[j] * v[j]
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


cdef void start_scaling(Scaling s, vec rows, vec columns) noexcept nogil:
    """Take the maxima out of the log kernel, so that the first iteration is a log-domain one."""
    cdef int64_t i, j
    cdef vec zero = splat(0), top
    cdef vec* g = s.logs + s.n
    fill(s.ones, 0, s.n + s.m, 1)
    fill(g, 0, s.m, -REAL_HUGE)
    for i in range(s.n):
        for j in range(s.m):
            g[j] = vmax(g[j], s.log_kernel[i * s.m + j])
    for j in range(s.m):
        s.masses[s.n + j] = if_less(splat(<real>j), columns, splat(1) / columns, zero)
        g[j] = if_less(splat(<real>j), columns, zero - g[j], zero)
    for i in range(s.n):
        top = splat(-REAL_HUGE)
        for j in range(s.m):
            top = vmax(top, s.log_kernel[i * s.m + j] + g[j])
        s.masses[i] = if_less(splat(<real>i), rows, splat(1) / rows, zero)
        s.logs[i] = if_less(splat(<real>i), rows, zero - top, zero)
        s.history[i] = vexp(top)
    fill(s.history, s.n, s.n + s.m, 1)
    make_kernel(s)
    sum_columns(s, s.history)


cdef int64_t iterate(Lanes lanes, const Solver* solver, Scaling s, vec* error) noexcept nogil:
    """Scale as `scale` does, and return the number of iterations. `tol` needs a single lane."""
    cdef int64_t done = 0, i, j
    cdef vec tiny = splat(REAL_TINY), factor
    cdef vec* sums = s.sums + s.n
    cdef vec* u
    cdef vec* v
    while True:
        done += 1
        u = scalings(s, done)
        v = u + s.n
        for j in range(s.m):
            v[j], sums[j] = s.masses[s.n + j] / vmax(sums[j], tiny), splat(0)
        for i in range(s.n):
            factor = u[i] = s.masses[i] / (row_product(s.kernel + i * s.m, v, s.m) + tiny)
            for j in range(s.m):
                sums[j] += factor * s.kernel[i * s.m + j]
        error[0] = splat(0)
        for j in range(s.m):
            error[0] += distance_between(v[j] * sums[j], s.masses[s.n + j])
        if done == solver.max_iter or raised(lanes.cancelled):
            return done
        if solver.tol > 0 and done % CHECK_EVERY == 0 and largest_lane(error[0]) <= solver.tol:
            return done
        if is_absorbed(s, done):
            shift_logs(s, u, 1)
            make_kernel(s)
            sum_columns(s, s.ones)


cdef void unroll(Scaling s, int64_t done, vec* gradient, vec* pending) noexcept nogil:
    """Add to the log kernel's `gradient` what flows back through the iterations.

    `pending` has the gradients of the logs of the last u and v.
    """
    cdef int64_t i, j, iteration
    cdef vec tiny = splat(REAL_TINY), zero = splat(0), own, earlier
    cdef vec* x = s.sums
    cdef vec* y = s.sums + s.n
    cdef const vec* u
    cdef const vec* v
    cdef const vec* before
    cdef bint absorbed
    for iteration in range(done, 0, -1):
        u, absorbed = scalings(s, iteration), iteration > 1 and is_absorbed(s, iteration - 1)
        v, before = u + s.n, s.ones if absorbed else scalings(s, iteration - 1)
        for i in range(s.n):
            x[i] = pending[i] * u[i] / vmax(s.masses[i], tiny)
        sum_columns(s, x)
        for j in range(s.m):
            y[j] = (pending[s.n + j] - v[j] * y[j]) * v[j] / vmax(s.masses[s.n + j], tiny)
            pending[s.n + j] = zero
        for i in range(s.n):
            own, earlier = x[i], before[i]
            pending[i] = zero - earlier * row_product(s.kernel + i * s.m, y, s.m)
            for j in range(s.m):
                gradient[i * s.m + j] -= s.kernel[i * s.m + j] * (own * v[j] + earlier * y[j])
        if absorbed:
            shift_logs(s, scalings(s, iteration - 1), -1)
            make_kernel(s)


cdef vec transport_lanes(
    Lanes lanes, const Solver* solver, vec* values, vec* change, vec weight, vec* cells, vec* error
) noexcept nogil:
    """Turn the log kernels in `values` into the plans T, and return the sums of T (log T - log K).

    With the gradients of the plans in `change`, and of those sums in `weight`, it instead turns
    `change` into the gradient of the log kernels.
    """
    cdef int64_t n = lanes.rows, m = lanes.columns, i, j, k
    cdef Scaling s
    s.n, s.m, s.log_kernel, s.kernel, s.logs = n, m, values, cells, cells + n * m
    s.masses = s.logs + n + m
    s.sums = s.masses + n + m
    s.ones = s.sums + n + m
    s.history = s.ones + n + m
    start_scaling(s, sizes_of(lanes, lanes.own_rows), sizes_of(lanes, lanes.own_columns))
    cdef int64_t done = iterate(lanes, solver, s, error)
    cdef vec* u = scalings(s, done)
    cdef vec* v = u + n
    cdef vec* potentials = u + n + m  # two more rows of the history
    cdef vec* pending = potentials + n + m
    cdef vec total = splat(0), level = splat(0), plan
    for k in range(n + m):
        potentials[k] = s.logs[k] + vlog(vmax(u[k], splat(REAL_TINY)))
        pending[k] = s.masses[k] if k < n else v[k - n] * s.sums[k]  # the plan's marginals
        total += pending[k] * potentials[k]
    if not change:
        for i in range(n):
            for j in range(m):
                values[i * m + j] = u[i] * (s.kernel[i * m + j] * v[j])
        return total
    # Each row's sum is fixed, so what is constant along a row has no gradient, and would only round.
    for j in range(m):
        level += pending[n + j] * potentials[n + j]
    for k in range(n + m):
        pending[k], potentials[k] = pending[k] * weight, (potentials[k] - level) * weight
    for i in range(n):
        for j in range(m):
            plan = u[i] * (s.kernel[i * m + j] * v[j])
            plan = change[i * m + j] = plan * (change[i * m + j] + potentials[n + j])
            pending[i] += plan
            pending[n + j] += plan
    unroll(s, done, change, pending)
    return total


cdef int64_t smooth_cells(const Solver* solver, int64_t n, int64_t m) noexcept nogil:
    if solver.kind == SOFT_WARP:
        return 6 * n * m
    return 2 * n * m + scaling_cells(n, m, solver.max_iter + 2)


def smooth_bytes(Solver solver, int64_t rows, int64_t columns):
    return smooth_cells(&solver, rows, columns) * sizeof(vec)


def smooth(
    Solver solver, matrices, rows, columns, plan_gradients, weights, out, values, cancelled
):
    cdef Arrays arrays = Arrays()
    cdef const real* given = arrays.reals(matrices)
    cdef const real* changes = arrays.reals(plan_gradients)
    cdef const real* factors = arrays.reals(weights)
    cdef real* results = arrays.output(out)
    cdef real* found = arrays.output(values)
    cdef Lanes lanes
    lanes.rows, lanes.columns = matrices.shape[1], matrices.shape[2]
    lanes.own_rows, lanes.own_columns = arrays.integers(rows), arrays.integers(columns)
    lanes.cancelled = arrays.flag(cancelled)
    cdef int64_t count = len(matrices), size = lanes.rows * lanes.columns, first
    cdef vec* table = arrays.vectors(smooth_cells(&solver, lanes.rows, lanes.columns))
    cdef vec* change = table + size if factors else NULL
    cdef vec value, weight = splat(0), error = splat(0), worst = splat(0)
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        first = 0
        while first < count:
            lanes.first, lanes.count = first, min(<int64_t>LANES, count - first)
            load_lanes(lanes, given, size, table)
            if factors:
                load_lanes(lanes, factors, 1, &weight)
                fill(change, 0, size, 0)
            if changes:
                load_lanes(lanes, changes, size, change)
            if solver.kind == SOFT_WARP:
                value = soft_warp_lanes(lanes, &solver, table, change, table + 2 * size)
            else:
                value = transport_lanes(
                    lanes, &solver, table, change, weight, table + 2 * size, &error
                )
            store_lanes(lanes, change if factors else table, size, results)
            store_lanes(lanes, &value, 1, found)
            worst, first = vmax(worst, error), first + LANES
        restore_subnormals(flags)
    return largest_lane(worst)
