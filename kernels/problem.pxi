# What every recurrence works on: one query against LANES sequences, one in each SIMD lane.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

cdef extern from "simd.h" nogil:
    # Cython only needs to know that these take arithmetic; the header gives the real types.
    ctypedef float real
    ctypedef float vec
    const int LANES, TILE
    const double NEGLIGIBLE
    const real REAL_TINY, REAL_HUGE, REAL_INF, SCALING_LIMIT
    vec splat(real value)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vsqrt(vec x)
    vec vexp(vec x)
    vec vlog(vec x)
    real* lanes_of(vec* value)
    real largest_lane(vec value)
    bint all_less(vec a, vec b)
    bint raised(const int* flag)
    unsigned flush_subnormals()
    void restore_subnormals(unsigned previous)

DEF STRIP = 4  # rows that advance together
DEF SUMMED_AT_ONCE = 48  # features in a dot product; longer sums would round more

cdef enum Kind:
    WARP = 0
    SOFT_WARP = 1
    TRANSPORT = 2

# The fields are described in lightning_rvsml/measures/kernels/solver.py.
cdef struct Solver:
    int kind
    int64_t window
    int64_t max_run
    bint strict
    double gamma
    double cost_weight
    double moment_weight
    double prior_weight
    int64_t max_iter
    double tol
    bint swapped

cdef struct Problem:
    int64_t rows  # frames of the query
    int64_t columns  # frames of the longest lane
    const int64_t* lengths  # frames of each lane
    # Costs are computed from these frames...
    const real* query
    const vec* block
    int64_t features
    # ...as dot products if they have norms, as in products.pxi...
    const real* query_norms
    const vec* block_norms
    # ...or, where this is set, read from a matrix.
    const vec* costs
    int64_t cost_stride  # of that matrix and of the plan; 0 if no plan is wanted
    real bound  # plain DTW may give up, with REAL_HUGE, once every lane is past this
    double reach  # of transport's band, which each solve sets for the next
    const int* cancelled

# Sequences that lie anywhere in an array of frames.
cdef struct Ragged:
    const real* frames
    int64_t features
    const int64_t* starts
    const int64_t* lengths
    int64_t count

# Rows of a dynamic programme, of which only the latest `kept` are in memory.
cdef struct Table:
    vec* cells
    int64_t stride
    int64_t kept


cdef inline Problem problem_of(int64_t features, const int* cancelled) noexcept nogil:
    cdef Problem problem
    memset(&problem, 0, sizeof(problem))
    problem.features, problem.cancelled, problem.bound = features, cancelled, REAL_INF
    problem.reach = NEGLIGIBLE + 30
    return problem


cdef inline int64_t round_up(int64_t count, int64_t multiple) noexcept nogil:
    return (count + multiple - 1) // multiple * multiple


cdef inline int64_t stride_for(int64_t columns) noexcept nogil:
    """Room for column -1 and for a tile that overhangs the last column."""
    return columns + 2


cdef inline Table table_at(vec* cells, int64_t kept, int64_t columns) noexcept nogil:
    return Table(cells=cells, stride=stride_for(columns), kept=kept)


cdef inline vec* row_of(Table table, int64_t i) noexcept nogil:
    """Row i, from -1. The rows of a strip are adjacent, as `kept` is a multiple of STRIP."""
    return table.cells + (i + STRIP) % table.kept * table.stride + 1


cdef inline void fill(vec* cells, int64_t start, int64_t stop, real value) noexcept nogil:
    cdef int64_t j
    for j in range(start, stop):
        cells[j] = splat(value)


cdef inline void set_edge(vec* row, real value) noexcept nogil:
    """Column -1, from which paths enter the row."""
    fill(row, -1, 0, value)


cdef inline vec lengths_of(const Problem* problem) noexcept nogil:
    cdef vec lengths = splat(0)
    cdef int lane
    for lane in range(LANES):
        lanes_of(&lengths)[lane] = <real>problem.lengths[lane]
    return lengths


cdef inline vec last_cells(const Problem* problem, Table table) noexcept nogil:
    """Each lane's value where both of its sequences end."""
    cdef vec* row = row_of(table, problem.rows - 1)
    cdef vec result = splat(0)
    cdef int lane
    for lane in range(LANES):
        lanes_of(&result)[lane] = lanes_of(row + problem.lengths[lane] - 1)[lane]
    return result


cdef inline vec add_square(vec total, vec difference) noexcept nogil:
    return total + difference * difference


cdef inline void strip_frames(const Problem* problem, int64_t i, const real** x) noexcept nogil:
    """The query's frames in the strip from row i; rows past the end repeat the last one."""
    cdef int64_t r
    for r in range(STRIP):
        x[r] = problem.query + min(i + r, problem.rows - 1) * problem.features


cdef inline void cost_tile(
    const Problem* problem, const real** x, int64_t j, vec* left, vec* right
) noexcept nogil:
    """A strip's squared distances in columns j and j + 1, summed in registers.

    Differences are squared directly. Unlike |x|^2 + |y|^2 - 2 x.y this cannot cancel, so no
    offset or outlier costs precision, and equal frames give exactly 0.
    """
    cdef int64_t k, r, features = problem.features
    cdef const vec* first = problem.block + j * features
    cdef const vec* second = first + features if j + 1 < problem.columns else first
    cdef vec value
    for r in range(STRIP):
        left[r] = right[r] = splat(0)
    for k in range(features):
        for r in range(STRIP):
            value = splat(x[r][k])
            left[r] = add_square(left[r], first[k] - value)
            right[r] = add_square(right[r], second[k] - value)


cdef void cost_strip(
    const Problem* problem, int64_t i, int64_t start, int64_t stop, vec* out, int64_t stride
) noexcept nogil:
    """The costs of STRIP rows from i; rows past the end repeat the last one."""
    cdef int64_t j, r, last = problem.rows - 1
    if problem.costs != NULL:
        for r in range(STRIP):
            for j in range(start, stop):
                out[r * stride + j] = problem.costs[min(i + r, last) * problem.cost_stride + j]
        return

    cdef const real* x[STRIP]
    cdef vec left[STRIP]
    cdef vec right[STRIP]
    strip_frames(problem, i, x)
    for j in range(start, stop, 2):
        cost_tile(problem, x, j, left, right)
        for r in range(STRIP):
            out[r * stride + j], out[r * stride + j + 1] = left[r], right[r]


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
