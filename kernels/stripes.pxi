# Plain DTW of one pair on all lanes. Each lane takes a stripe of the columns, and runs one strip
# of rows behind the lane before it, whose last column it then goes on from.

cdef struct Stripes:
    int64_t features
    int64_t columns
    int64_t width  # columns in each lane
    vec* block
    vec* table  # two strips, which take turns
    vec* strip_frames  # (features, STRIP)
    real* query  # (features, STRIP, steps): one load gives every lane its own row


cdef inline int64_t stripe_width(int64_t columns) noexcept nogil:
    return round_up(columns, 2 * LANES) // LANES


cdef inline int64_t stored_steps(int64_t rows) noexcept nogil:
    """The strips of the query, with room for the lanes that are before or past it."""
    return round_up(rows, STRIP) // STRIP + 2 * (LANES - 1)


cdef int64_t stripes_cells(int64_t rows, int64_t columns, int64_t features) noexcept nogil:
    cdef int64_t width = stripe_width(columns)
    return (
        (width + STRIP) * features
        + 2 * STRIP * (width + 1)
        + round_up(features * STRIP * stored_steps(rows), LANES) // LANES
    )


cdef Stripes stripes_of(
    const real* frames, int64_t columns, int64_t features, vec* cells
) noexcept nogil:
    cdef Stripes s
    s.features, s.columns, s.width, s.block = features, columns, stripe_width(columns), cells
    s.table = s.block + s.width * features
    s.strip_frames = s.table + 2 * STRIP * (s.width + 1)
    s.query = <real*>(s.strip_frames + STRIP * features)
    cdef int64_t starts[16]
    cdef int64_t lengths[16]
    cdef int lane
    for lane in range(LANES):
        starts[lane] = min(lane * s.width, columns - 1)
        lengths[lane] = columns - starts[lane]
    interleave(frames, features, starts, lengths, s.width, <real*>s.block)
    return s


cdef void store_query(Stripes s, const real* frames, int64_t rows) noexcept nogil:
    """The last strip comes first, since later lanes are at earlier strips."""
    cdef int64_t step, r, k, steps = stored_steps(rows)
    cdef const real* frame
    for step in range(steps):
        for r in range(STRIP):
            frame = frames + max(0, min((steps - LANES - step) * STRIP + r, rows - 1)) * s.features
            for k in range(s.features):
                s.query[(k * STRIP + r) * steps + step] = frame[k]


cdef inline vec from_lane_before(vec values) noexcept nogil:
    """The first lane has no neighbour, so no path enters it."""
    cdef vec both[2]
    both[0], both[1] = splat(REAL_INF), values
    return (<vec*>(lanes_of(&both[1]) - 1))[0]


cdef inline void stripe_sweep(
    Stripes s, const vec* above, vec* column, vec* strip, int64_t stride
) noexcept nogil:
    cdef vec tile[2 * STRIP]
    cdef const vec* y
    cdef int64_t j, k, r
    for j in range(0, s.width, 2):
        y = s.block + j * s.features
        fill(tile, 0, 2 * STRIP, 0)
        for k in range(s.features):
            for r in range(STRIP):
                tile[r] = add_square(tile[r], y[k] - s.strip_frames[k * STRIP + r])
                tile[STRIP + r] = add_square(
                    tile[STRIP + r], y[s.features + k] - s.strip_frames[k * STRIP + r]
                )
        advance(tile, above + j, column, strip + j, stride, NULL)
        advance(tile + STRIP, above + j + 1, column, strip + j + 1, stride, NULL)


cdef void striped_warp(
    Stripes s, const real* frames, int64_t rows, real* last_row, const int* cancelled
) noexcept nogil:
    """Write the total of the cheapest path to each cell of the last row."""
    cdef int64_t step, j, k, r, lane, spread, steps = stored_steps(rows), stride = s.width + 1
    cdef int64_t last_strip = (rows - 1) // STRIP
    cdef vec column[STRIP]
    cdef vec* above = s.table + 1 + (2 * STRIP - 1) * stride
    cdef vec* lowest
    store_query(s, frames, rows)
    fill(column, 0, STRIP, REAL_INF)
    fill(above, -1, s.width, REAL_INF)
    lanes_of(above - 1)[0] = 0
    for step in range(last_strip + (s.columns - 1) // s.width + 1):
        if raised(cancelled):
            return
        for k in range(STRIP * s.features):
            s.strip_frames[k] = (<vec*>(s.query + (k + 1) * steps - LANES - step))[0]
        for r in range(STRIP):
            column[r] = from_lane_before(column[r])
        lowest, lane = s.table + 1 + (step % 2 * STRIP + STRIP - 1) * stride, step - last_strip
        (lowest - 1)[0] = column[STRIP - 1]
        # Until a lane is at its last strip, the other rows are written over the lowest.
        spread = 0 if lane < 0 else stride
        stripe_sweep(s, above, column, lowest - (STRIP - 1) * spread, spread)
        above = lowest
        if lane >= 0:
            lowest -= (STRIP - 1 - (rows - 1) % STRIP) * stride
            for j in range(min(s.width, s.columns - lane * s.width)):
                last_row[lane * s.width + j] = lanes_of(lowest + j)[lane]
