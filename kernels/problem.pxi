# What every recurrence works on: one query against LANES sequences, one in each SIMD lane.

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc

cdef extern from "simd.h" nogil:
    # Cython only needs to know that these take arithmetic; the header gives the real types.
    ctypedef float real
    ctypedef float vec
    const int LANES
    const real REAL_TINY, REAL_HUGE, REAL_INF, SCALING_LIMIT
    vec splat(real value)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vexp(vec x)
    vec vlog(vec x)
    real* lanes_of(vec* value)
    real largest_lane(vec value)
    bint raised(const int* flag)
    unsigned flush_subnormals()
    void restore_subnormals(unsigned previous)

DEF STRIP = 4  # rows that advance together

cdef enum Kind:
    WARP = 0
    SOFT_WARP = 1
    TRANSPORT = 2

# The fields are described in lightning_rvsml/_kernels/solver.py.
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
    # ...or, where this is set, read from a matrix.
    const vec* costs
    int64_t cost_stride
    real bound  # plain DTW may give up, with REAL_HUGE, once every lane is past this
    const int* cancelled

# Rows of a dynamic programme, of which only the latest `kept` are in memory.
cdef struct Table:
    vec* cells
    int64_t stride
    int64_t kept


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


cdef void cost_strip(
    const Problem* problem, int64_t i, int64_t start, int64_t stop, vec* out, int64_t stride
) noexcept nogil:
    """Squared distances of STRIP rows from i; rows past the end repeat the last one.

    Differences are squared directly. Unlike |x|^2 + |y|^2 - 2 x.y this cannot cancel, so no
    offset or outlier costs precision, and equal frames give exactly 0.
    """
    cdef int64_t j, k, r, last = problem.rows - 1, features = problem.features
    if problem.costs != NULL:
        for r in range(STRIP):
            for j in range(start, stop):
                out[r * stride + j] = problem.costs[min(i + r, last) * problem.cost_stride + j]
        return

    cdef const real* x0 = problem.query + i * features
    cdef const real* x1 = problem.query + min(i + 1, last) * features
    cdef const real* x2 = problem.query + min(i + 2, last) * features
    cdef const real* x3 = problem.query + min(i + 3, last) * features
    cdef const vec* left
    cdef const vec* right
    cdef vec x, a, b, a0, a1, a2, a3, b0, b1, b2, b3
    for j in range(start, stop, 2):
        left = problem.block + j * features
        right = left + features if j + 1 < stop else left
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
        for k in range(features):
            a, b = left[k], right[k]
            x = splat(x0[k])
            a0, b0 = add_square(a0, a - x), add_square(b0, b - x)
            x = splat(x1[k])
            a1, b1 = add_square(a1, a - x), add_square(b1, b - x)
            x = splat(x2[k])
            a2, b2 = add_square(a2, a - x), add_square(b2, b - x)
            x = splat(x3[k])
            a3, b3 = add_square(a3, a - x), add_square(b3, b - x)
        out[j], out[j + 1] = a0, b0
        out[stride + j], out[stride + j + 1] = a1, b1
        out[2 * stride + j], out[2 * stride + j + 1] = a2, b2
        out[3 * stride + j], out[3 * stride + j + 1] = a3, b3


cdef class Workspace:
    """Uninitialised vectors that start on a cache line."""

    cdef void* memory
    cdef vec* cells

    def __cinit__(self, int64_t count):
        self.memory = malloc(count * sizeof(vec) + 63)
        if self.memory == NULL:
            raise MemoryError(f"The alignment needs {count * sizeof(vec):,} bytes.")
        self.cells = <vec*>((<uintptr_t>self.memory + 63) // 64 * 64)

    def __dealloc__(self):
        free(self.memory)
