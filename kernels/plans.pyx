"""The one-lane build, which also reads each plan back out of the solver's tables."""

include "distances.pyx"


cdef void trace_path(
    const Problem* problem, bint strict, Table totals, real* plan
) noexcept nogil:
    """Ties go up, then left, then diagonally. Every step nears the origin, whatever the totals."""
    cdef Tolls tolls = tolls_for(problem, strict)
    cdef int64_t i = problem.rows - 1, j = problem.columns - 1
    cdef real up, left, diagonal
    plan[0] = 1
    while i or j:
        plan[i * problem.cost_stride + j] = 1
        up, left = row_of(totals, i - 1)[j] + tolls.down, row_of(totals, i)[j - 1] + tolls.across
        diagonal = row_of(totals, i - 1)[j - 1]
        if j == 0 or (i and up <= left and up <= diagonal):
            i -= 1
        elif i == 0 or left <= diagonal:
            j -= 1
        else:
            i, j = i - 1, j - 1


cdef void trace_runs(
    const Problem* problem, const Solver* solver, Table totals, Table costs, real* plan
) noexcept nogil:
    """Undo `limited_warp`, one straight run at a time."""
    cdef Tolls tolls = tolls_for(problem, solver.strict)
    cdef int64_t i = problem.rows - 1, j = problem.columns - 1, k, height, width
    cdef real best, run
    while i >= 0 and j >= 0:
        best, height, width = row_of(costs, i)[j] + row_of(totals, i - 1)[j - 1], 1, 1
        run = row_of(costs, i)[j] + tolls.across
        for k in range(1, min(solver.max_run, j + 1)):
            run += row_of(costs, i)[j - k]
            if run + row_of(totals, i - 1)[j - k - 1] <= best:
                best, width = run + row_of(totals, i - 1)[j - k - 1], k + 1
        run = row_of(costs, i)[j] + tolls.down
        for k in range(1, min(solver.max_run, i + 1)):
            run += row_of(costs, i - k)[j]
            if run + row_of(totals, i - k - 1)[j - 1] <= best:
                best, height, width = run + row_of(totals, i - k - 1)[j - 1], k + 1, 1
        for k in range(height):
            plan[(i - k) * problem.cost_stride + j] = 1
        for k in range(width):
            plan[i * problem.cost_stride + j - k] = 1
        i, j = i - height, j - width


cdef void expect_path(
    const Problem* problem, const Solver* solver, Table values, real* plan
) noexcept nogil:
    """Hand each cell's probability back to the three cells that lead to it."""
    cdef int64_t i, j, stride = problem.cost_stride
    cdef vec sharpness = sharpness_of(solver)
    cdef Entries weights
    cdef real share
    cdef vec* row
    cdef vec* above
    plan[(problem.rows - 1) * stride + problem.columns - 1] = 1
    for i in range(problem.rows - 1, -1, -1):
        row, above = row_of(values, i), row_of(values, i - 1)
        for j in range(problem.columns - 1, -1, -1):
            weights = entries(above[j - 1], above[j], row[j - 1], sharpness)
            share = plan[i * stride + j] / weights.total
            if i:
                plan[(i - 1) * stride + j] += share * weights.up
            if j:
                plan[i * stride + j - 1] += share * weights.left
            if i and j:
                plan[(i - 1) * stride + j - 1] += share * weights.diagonal


cdef void scaled_kernel(const Problem* problem, Transport t, real* plan) noexcept nogil:
    cdef int64_t i, j
    for i in range(problem.rows):
        for j in range(problem.columns):
            plan[i * problem.cost_stride + j] = t.u[i] * (t.kernel[i * t.stride + j] * t.v[j])


cdef real align(
    const Problem* problem, const Solver* solver, vec* cells, real* plan, vec* error
) noexcept nogil:
    """Write one plan. Returns the soft-DTW value, or <T, D> for the other solvers."""
    cdef Table first = table_of(problem, solver, cells, True, 0)
    if solver.kind == WARP:
        # Tracing looks beyond the cells that the recurrence writes.
        fill(first.cells, 0, first.kept * first.stride, REAL_INF)
    cdef real value = solve(problem, solver, cells, True, error)
    if raised(problem.cancelled):
        return 0
    if solver.kind == TRANSPORT:
        scaled_kernel(problem, transport_at(cells, problem), plan)
    elif solver.kind == SOFT_WARP:
        expect_path(problem, solver, first, plan)
        return last_cells(problem, first)
    elif solver.max_run:
        trace_runs(problem, solver, first, table_of(problem, solver, cells, True, 1), plan)
    else:
        trace_path(problem, solver.strict, first, plan)
    return value


def plans(
    Solver solver,
    const real[:, ::1] costs,
    const int64_t[::1] offsets,
    const int64_t[::1] columns,
    real[:, ::1] out,
    real[::1] values,
    const int[::1] cancelled,
):
    """Align each costs[offsets[n]:offsets[n + 1], :columns[n]] into zeroed rows of `out`.

    Returns the largest error of a plan's marginals.
    """
    cdef int64_t n, cells = 0
    for n in range(columns.shape[0]):
        cells = max(cells, cells_needed(&solver, offsets[n + 1] - offsets[n], columns[n], True))
    cdef Workspace workspace = Workspace(cells)
    cdef Problem problem
    problem.cost_stride, problem.cancelled = costs.shape[1], &cancelled[0]
    problem.bound = REAL_INF
    cdef vec error, worst = 0
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        for n in range(columns.shape[0]):
            problem.costs = <const vec*>&costs[offsets[n], 0]
            problem.rows, problem.columns = offsets[n + 1] - offsets[n], columns[n]
            problem.lengths = &columns[n]
            values[n] = align(&problem, &solver, workspace.cells, &out[offsets[n], 0], &error)
            worst = vmax(worst, error)
        restore_subnormals(flags)
    return worst
