# DTW between a query and any stretch of a long stream.
#
# Each lane takes its own part of the stream. A path may cross any number of parts, so the lanes then
# carry their paths on into the following ones, until those that start there are all as cheap.

DEF COLUMNS = 4  # at once, so that one's additions hide the latency of another's
DEF SWEEPS_PER_CHECK = 16

cdef struct Search:
    const real* query
    const real* stream
    int64_t rows
    int64_t length
    int64_t features
    int64_t part  # frames for each lane
    vec* frames  # COLUMNS of them, interleaved
    real* out


cdef inline void load_frames(const Search* s, int64_t column) noexcept nogil:
    """Beyond the stream's end, its last frame is repeated."""
    cdef int64_t lane, n, f
    cdef const real* frame
    for lane in range(LANES):
        for n in range(COLUMNS):
            frame = s.stream + min(lane * s.part + column + n, s.length - 1) * s.features
            for f in range(s.features):
                lanes_of(s.frames + f * COLUMNS + n)[lane] = frame[f]


cdef inline void sweep_columns(const Search* s, vec* totals, real start, vec* ends) noexcept nogil:
    """Move `totals` on by the loaded frames. It costs `start` to begin a path at any of them."""
    cdef vec a = splat(start), b = a, c = a, d = a, corner = a
    cdef vec ca, cb, cc, cd, value, gap, left, new_a, new_b, new_c
    cdef const vec* frames
    cdef int64_t i, f
    for i in range(s.rows):
        ca = cb = cc = cd = splat(0)
        for f in range(s.features):
            value, frames = splat(s.query[i * s.features + f]), s.frames + f * COLUMNS
            gap = frames[0] - value
            ca = ca + gap * gap
            gap = frames[1] - value
            cb = cb + gap * gap
            gap = frames[2] - value
            cc = cc + gap * gap
            gap = frames[3] - value
            cd = cd + gap * gap
        left = totals[i]
        new_a = ca + vmin(a, vmin(corner, left))
        new_b = cb + vmin(new_a, vmin(a, b))
        new_c = cc + vmin(new_b, vmin(b, c))
        d = cd + vmin(new_c, vmin(c, d))
        a, b, c, corner = new_a, new_b, new_c, left
        totals[i] = d
    ends[0], ends[1], ends[2], ends[3] = a, b, c, d


cdef inline void keep_ends(const Search* s, int64_t column, vec* ends) noexcept nogil:
    cdef int64_t lane, n, frame
    for lane in range(LANES):
        for n in range(COLUMNS):
            frame = lane * s.part + column + n
            if frame < s.length:
                s.out[frame] = min(s.out[frame], lanes_of(ends + n)[lane])


cdef bint any_cheaper(const Search* s, int64_t column, vec* carried, vec* fresh) noexcept nogil:
    cdef vec cheaper = splat(0)
    cdef int64_t i, lane
    for i in range(s.rows):
        cheaper = if_less(carried[i], fresh[i], splat(1), cheaper)
    for lane in range(LANES):
        if lanes_of(&cheaper)[lane] and lane * s.part + column < s.length:
            return True
    return False


def subsequence_ends(query, stream, out, cancelled):
    cdef Arrays arrays = Arrays()
    cdef Search s
    s.query, s.stream, s.out = arrays.reals(query), arrays.reals(stream), arrays.output(out)
    s.rows, s.length, s.features = len(query), len(stream), query.shape[1]
    s.part = round_up((s.length + LANES - 1) // LANES, COLUMNS)
    s.frames = arrays.vectors(COLUMNS * (s.features + 1))
    cdef vec* ends = s.frames + COLUMNS * s.features
    cdef vec* carried = arrays.vectors(2 * s.rows)
    cdef vec* fresh = carried + s.rows
    cdef const int* flag = arrays.flag(cancelled)
    cdef int64_t column = 0, n
    with nogil:
        fill(carried, 0, 2 * s.rows, REAL_INF)
        while column < s.part and not raised(flag):
            load_frames(&s, column)
            sweep_columns(&s, carried, 0, ends)
            keep_ends(&s, column, ends)
            column += COLUMNS
        while any_cheaper(&s, column, carried, fresh) and not raised(flag):
            for n in range(SWEEPS_PER_CHECK):
                load_frames(&s, column)
                sweep_columns(&s, fresh, 0, ends)
                sweep_columns(&s, carried, REAL_INF, ends)
                keep_ends(&s, column, ends)
                column += COLUMNS
