# The cells of a transport problem that OPW's prior does not rule out.
#
# A cell whose prior exponent is above the band's `reach` is left out. How large such a cell's
# entry could have become follows from the factors that the solver applied, so each solve ends
# with the reach that it needed, and is done again if that is more than it had.

from libc.math cimport ceil, floor, log, sqrt

DEF SPARE_REACH = 4.0
DEF WIDEST_BAND = 0.45  # as a gap in relative time; a wider one saves too little


cdef inline double next_reach(double reach, double needed) noexcept nogil:
    """Pairs in a row need about the same. It rises at once, and falls slowly."""
    return max(needed + SPARE_REACH, 0.9 * reach + 0.1 * (needed + SPARE_REACH))


cdef inline double least_prior(const Problem* problem, const Solver* solver) noexcept nogil:
    """The weight of the squared gap in the first lane, which is the shortest."""
    cdef double rows = problem.rows, columns = problem.lengths[0]
    return solver.prior_weight / (1 / (rows * rows) + 1 / (columns * columns))


cdef inline double whole_reach(const Problem* problem, const Solver* solver) noexcept nogil:
    """No cell's prior exponent is above this."""
    return least_prior(problem, solver) + solver.moment_weight / 2


cdef bint set_band(
    const Problem* problem, const Solver* solver, double reach, int32_t* edges
) noexcept nogil:
    """Write where each strip starts and stops. Returns whether a cell may be left out."""
    # The exponent is g (prior + moment / (g + 1)) for a squared gap g; solve that for the reach.
    cdef double prior = least_prior(problem, solver), b = prior + solver.moment_weight - reach
    cdef double gap = sqrt(2 * reach / (b + sqrt(b * b + 4 * prior * reach))), low, high
    # Plans keep every cell, as a caller may read any.
    cdef bint narrow = problem.cost_stride == 0 and 0 < gap < WIDEST_BAND
    cdef int64_t i
    for i in range(0, problem.rows, STRIP):
        low, high = 0, problem.columns
        if narrow:
            low = max(low, floor(problem.lengths[0] * ((i + 1.0) / problem.rows - gap)) - 1)
            high = min(high, ceil(problem.columns * ((i + <double>STRIP) / problem.rows + gap)))
        # An even start keeps the order of the solver's sums the same in every band.
        edges[i // STRIP * 2], edges[i // STRIP * 2 + 1] = <int32_t>low // 2 * 2, <int32_t>high
    return narrow
