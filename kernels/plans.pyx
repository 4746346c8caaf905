"""The one-lane build, which also reads each plan back out of the solver's tables."""

include "distances.pyx"
include "chain.pxi"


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
    Problem* problem, const Solver* solver, vec* cells, real* plan, vec* error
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


def plans(Solver solver, costs, offsets, columns, out, values, cancelled):
    cdef Arrays arrays = Arrays()
    cdef const vec* matrix = <const vec*>arrays.reals(costs)
    cdef const int64_t* edges = arrays.integers(offsets)
    cdef const int64_t* widths = arrays.integers(columns)
    cdef real* weights = arrays.output(out)
    cdef real* found = arrays.output(values)
    cdef int64_t n, count = len(columns), needed = 0
    for n in range(count):
        needed = max(needed, cells_needed(&solver, edges[n + 1] - edges[n], widths[n], True))
    cdef vec* cells = arrays.vectors(needed)
    cdef Problem problem = problem_of(0, arrays.flag(cancelled))
    problem.cost_stride = costs.shape[1]
    cdef vec error, worst = 0
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        for n in range(count):
            problem.costs = matrix + edges[n] * problem.cost_stride
            problem.rows, problem.columns = edges[n + 1] - edges[n], widths[n]
            problem.lengths = widths + n
            found[n] = align(
                &problem, &solver, cells, weights + edges[n] * problem.cost_stride, &error
            )
            worst = vmax(worst, error)
        restore_subnormals(flags)
    return worst


def pair(Solver solver, x, y, plan):
    cdef Arrays arrays = Arrays()
    cdef int never = 0
    cdef Problem problem = problem_of(x.shape[1], &never)
    problem.query, problem.block = arrays.reals(x), <const vec*>arrays.reals(y)
    problem.rows, problem.columns, problem.lengths = len(x), len(y), &problem.columns
    cdef real* weights = arrays.output(plan)
    cdef vec* cells = arrays.vectors(
        cells_needed(&solver, problem.rows, problem.columns, weights != NULL)
    )
    cdef vec value, error
    cdef unsigned flags
    with nogil:
        flags = flush_subnormals()
        if weights:
            problem.cost_stride = problem.columns
            value = align(&problem, &solver, cells, weights, &error)
        else:
            value = solve(&problem, &solver, cells, False, &error)
        restore_subnormals(flags)
    return value, error
