# Soft-DTW: every path counts, weighted by exp(-cost / gamma).

# How likely a path is to enter a cell from each neighbour, up to the factor `total`.
cdef struct Entries:
    vec diagonal
    vec up
    vec left
    vec total
    vec least


cdef inline Entries entries(vec diagonal, vec up, vec left, vec sharpness) noexcept nogil:
    cdef Entries weights
    weights.least = vmin(vmin(diagonal, up), left)
    weights.diagonal = vexp((weights.least - diagonal) * sharpness)
    weights.up = vexp((weights.least - up) * sharpness)
    weights.left = vexp((weights.least - left) * sharpness)
    weights.total = weights.diagonal + weights.up + weights.left
    return weights


cdef inline vec sharpness_of(const Solver* solver) noexcept nogil:
    return splat(<real>min(1 / solver.gamma, <double>REAL_HUGE))


cdef vec soft_warp(
    const Problem* problem, const Solver* solver, Table values, Table expected
) noexcept nogil:
    """Fill in the soft-DTW values, and return the expected cost of a path."""
    cdef vec gamma = splat(<real>solver.gamma), sharpness = sharpness_of(solver), cost
    cdef int64_t i, j, r, front, low, high, columns = problem.columns
    cdef vec* value[STRIP + 1]
    cdef vec* mean[STRIP + 1]
    cdef Entries weights[STRIP + 1]
    fill(row_of(values, -1), 0, columns, REAL_INF)
    set_edge(row_of(values, -1), 0)
    fill(row_of(expected, -1), -1, columns, 0)
    for i in range(0, problem.rows, STRIP):
        if raised(problem.cancelled):
            return splat(0)
        for r in range(STRIP + 1):
            value[r], mean[r] = row_of(values, i + r - 1), row_of(expected, i + r - 1)
        for r in range(1, STRIP + 1):
            set_edge(value[r], REAL_INF)
            set_edge(mean[r], 0)
        cost_strip(problem, i, 0, columns, value[1], values.stride)
        # Cells on one anti-diagonal are independent, which hides the latency of exp and log.
        for front in range(1, columns + STRIP):
            low, high = max(1, front - columns + 1), min(<int64_t>STRIP, front) + 1
            for r in range(low, high):
                j = front - r
                weights[r] = entries(
                    value[r - 1][j - 1], value[r - 1][j], value[r][j - 1], sharpness
                )
            for r in range(low, high):
                j = front - r
                cost = value[r][j]
                value[r][j] = cost + weights[r].least - gamma * vlog(weights[r].total)
                mean[r][j] = cost + (
                    weights[r].diagonal * mean[r - 1][j - 1]
                    + weights[r].up * mean[r - 1][j]
                    + weights[r].left * mean[r][j - 1]
                ) / weights[r].total
    return last_cells(problem, expected)
