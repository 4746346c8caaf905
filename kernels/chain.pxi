# The cheapest chain of virtual sequences along a stream.
#
# There is a state for each stage of each class, and a last one for the background. Each holds the
# cheapest path into it. Any segment may follow any other, so of a step's paths only the cheapest
# that can end its segment is remembered, and memory does not grow with the number of states.

cdef struct Path:
    real total
    real start  # the step at which its last segment began
    real score  # summed over that segment

cdef struct Segment:
    real label
    real start
    real score


cdef inline bint stops_at(
    const Path* path, int64_t step, const Segment* ended, int64_t kept, int64_t classes
) noexcept nogil:
    """Whether one of the path's events ends just before that step."""
    cdef int64_t start = <int64_t>path.start
    while start > step:
        start = <int64_t>ended[(start - 1) % kept].start
    return start == step and ended[(step - 1) % kept].label < classes


cdef inline void extend_paths(
    Path* paths, int64_t classes, int64_t stages, const real* prices, int64_t step, Segment* ended
) noexcept nogil:
    """Move the paths into `step`, and note the segment that may end before it. Ties stay."""
    cdef int64_t background = classes * stages, best = background, state, first
    for state in range(classes):
        if paths[(state + 1) * stages - 1].total < paths[best].total:
            best = (state + 1) * stages - 1
    ended[0] = Segment(label=best // stages, start=paths[best].start, score=paths[best].score)
    cdef Path entering = Path(total=paths[best].total, start=step, score=0)
    if best != background:
        paths[background] = entering
    cdef real total = entering.total
    for first in range(classes):
        for state in range((first + 1) * stages - 1, first * stages, -1):
            if paths[state - 1].total < paths[state].total:
                paths[state] = paths[state - 1]
        entering.total = total + prices[first]
        if entering.total < paths[first * stages].total:
            paths[first * stages] = entering


cdef inline bint commit(
    Path* paths, int64_t states, int64_t step, const Segment* ended, int64_t kept, int64_t classes
) noexcept nogil:
    """Whether an event of the cheapest path stops at `step`. The paths that disagree are dropped.

    Starts stay open, since an event may need longer than the lag to earn its price.
    """
    cdef int64_t state, best = 0
    for state in range(states):
        if paths[state].total < paths[best].total:
            best = state
    cdef bint border = stops_at(paths + best, step, ended, kept, classes)
    for state in range(states):
        if stops_at(paths + state, step, ended, kept, classes) != border:
            paths[state].total = REAL_INF
    return border


def chain(
    costs, scores, int64_t stages, prices, int64_t lag, int64_t first_step, paths, ended, out
):
    cdef Arrays arrays = Arrays()
    cdef const real* cost = arrays.reals(costs)
    cdef const real* score = arrays.reals(scores)
    cdef const real* price = arrays.reals(prices)
    cdef Path* path = <Path*>arrays.output(paths)
    cdef Segment* segments = <Segment*>arrays.output(ended)
    cdef real* found = arrays.output(out)
    cdef int64_t steps = len(costs), states = costs.shape[1], kept = len(ended), count = 0
    cdef int64_t classes = (states - 1) // stages, n, step, state
    with nogil:
        for n in range(steps):
            step = first_step + n
            if step:
                extend_paths(path, classes, stages, price, step, segments + (step - 1) % kept)
            for state in range(states):
                path[state].total += cost[n * states + state]
                path[state].score += score[n * (classes + 1) + state // stages]
            if 0 <= lag < step and commit(path, states, step - lag, segments, kept, classes):
                (<Segment*>(found + 4 * count))[0] = segments[(step - lag - 1) % kept]
                found[4 * count + 3] = step - lag
                count += 1
    return count
