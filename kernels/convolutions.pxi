# Dilated convolutions, pooled over the stages of a sequence without storing their responses.
#
# Each lane holds one contest of RIVALS kernels, so that finding a frame's winner needs no shuffle.
# The lanes of a block share their dilation, but each has its own mix of the features.

DEF TAPS = 9
DEF RIVALS = 8
DEF POOLINGS = 3

cdef struct Block:
    int64_t channels
    int64_t terms  # of a channel's mix
    int64_t dilation
    const int64_t* sources  # (channels, terms) features
    const vec* factors  # (channels, terms)
    const vec* weights  # (channels, TAPS, RIVALS)
    const vec* offsets  # (RIVALS,)
    real steepness
    real floor  # if above 0, responses are divided by the norm of their centred window and this


cdef inline void mix(
    const Block* block, const real* frames, int64_t features, int64_t length, vec* signal
) noexcept nogil:
    cdef int64_t t, channel, term
    cdef vec total
    for t in range(length):
        for channel in range(block.channels):
            total = splat(0)
            for term in range(channel * block.terms, (channel + 1) * block.terms):
                total = total + block.factors[term] * frames[t * features + block.sources[term]]
            signal[channel * length + t] = total


cdef inline void find_gains(
    const Block* block, const vec* signal, int64_t length, vec* gains
) noexcept nogil:
    cdef int64_t t, channel, tap, at
    cdef vec squares, total, step
    for t in range(length):
        squares = splat(0)
        for channel in range(block.channels):
            total = splat(0)
            for tap in range(TAPS):  # steps from the middle tap, so that an offset cannot cancel
                at = min(max(t + (tap - TAPS // 2) * block.dilation, 0), length - 1)
                step = signal[channel * length + at] - signal[channel * length + t]
                total, squares = total + step, squares + step * step
            squares = squares - total * total * splat(1.0 / TAPS)
        gains[t] = splat(1) / vsqrt(squares + splat(block.floor * block.floor))


cdef inline void add_frame(
    const Block* block, vec* responses, const vec* gain, vec* pooled
) noexcept nogil:
    """Add a frame to the (POOLINGS, RIVALS) shares above the thresholds, wins and peaks."""
    cdef int r
    if block.floor:
        for r in range(RIVALS):
            responses[r] = responses[r] * gain[0]
    cdef vec highest = responses[0], zero = splat(0), step
    for r in range(1, RIVALS):
        highest = vmax(highest, responses[r])
    cdef vec size = vmax(highest, -highest)
    for r in range(RIVALS):
        step = block.offsets[r] + responses[r] * block.steepness
        pooled[r] = pooled[r] + vmin(vmax(step, zero), splat(1))
        pooled[RIVALS + r] = pooled[RIVALS + r] + if_less(responses[r], highest, zero, size)
        pooled[2 * RIVALS + r] = vmax(pooled[2 * RIVALS + r], responses[r])


cdef inline void pool_stage(
    const Block* block, const vec* signal, const vec* gains, int64_t length, int64_t start,
    int64_t stop, vec* pooled
) noexcept nogil:
    """Pool the frames from `start` to `stop`, two at a time, so that a weight is loaded once."""
    cdef vec first[RIVALS]
    cdef vec second[RIVALS]
    cdef const vec* weights
    cdef vec this, following, level = splat(0), next_level = splat(0)
    cdef int64_t t = start, tap, at, channel, channels = block.channels
    cdef int r
    for r in range(RIVALS):
        pooled[r] = pooled[RIVALS + r] = splat(0)
        pooled[2 * RIVALS + r] = splat(-REAL_INF)
    while t < stop:
        for r in range(RIVALS):
            first[r] = second[r] = splat(0)
        weights = block.weights
        for channel in range(channels):
            if block.floor:  # the kernels are centred, but rounding would let a high level through
                level = signal[channel * length + t]
                next_level = signal[channel * length + min(t + 1, length - 1)]
            for tap in range(TAPS):
                at = t + (tap - TAPS // 2) * block.dilation
                this = signal[channel * length + min(max(at, 0), length - 1)] - level
                following = signal[channel * length + min(max(at + 1, 0), length - 1)] - next_level
                for r in range(RIVALS):
                    first[r] = first[r] + weights[r] * this
                    second[r] = second[r] + weights[r] * following
                weights += RIVALS
        add_frame(block, first, gains + t, pooled)
        if t + 1 < stop:
            add_frame(block, second, gains + t + 1, pooled)
        t += 2
    for r in range(2 * RIVALS):
        pooled[r] = pooled[r] * splat(1.0 / (stop - start))


def convolve(
    frames, starts, lengths, dilations, sources, factors, weights, offsets, real steepness,
    real floor, places, out, cancelled
):
    cdef Arrays arrays = Arrays()
    cdef Ragged sequences = ragged(arrays, frames, starts, lengths)
    cdef const int64_t* dilation = arrays.integers(dilations)
    cdef const int64_t* place = arrays.integers(places)
    cdef const int* flag = arrays.flag(cancelled)
    cdef real* found = arrays.output(out)
    cdef int64_t blocks = len(dilations), stages = out.shape[1], size = out.shape[3]
    cdef int64_t contests = out.shape[4] // RIVALS, row = size * contests * RIVALS
    cdef Block block = Block(
        channels=sources.shape[1],
        terms=sources.shape[2],
        dilation=0,
        sources=arrays.integers(sources),
        factors=<const vec*>arrays.reals(factors),
        weights=<const vec*>arrays.reals(weights),
        offsets=<const vec*>arrays.reals(offsets),
        steepness=steepness,
        floor=floor,
    )
    cdef vec* signal = arrays.vectors(longest_of(sequences) * block.channels)
    cdef vec* gains = arrays.vectors(longest_of(sequences))
    cdef vec pooled[POOLINGS * RIVALS]
    cdef real* target
    cdef int64_t b, n, stage, length, start, stop, lane, i
    cdef unsigned previous
    with nogil:
        previous = flush_subnormals()
        for b in range(blocks):
            block.dilation = dilation[b]
            for n in range(sequences.count):
                if raised(flag):
                    break
                length = sequences.lengths[n]
                mix(
                    &block, sequences.frames + sequences.starts[n] * sequences.features,
                    sequences.features, length, signal
                )
                if floor:
                    find_gains(&block, signal, length, gains)
                for stage in range(stages):
                    start = length * stage // stages
                    stop = max(length * (stage + 1) // stages, start + 1)
                    pool_stage(&block, signal, gains, length, start, stop, pooled)
                    for i in range(POOLINGS * RIVALS):
                        target = found + ((n * stages + stage) * POOLINGS + i // RIVALS) * row
                        target += i % RIVALS * contests
                        for lane in range(LANES):
                            target[place[b * LANES + lane]] = lanes_of(&pooled[i])[lane]
            block.sources += block.channels * block.terms
            block.factors += block.channels * block.terms
            block.weights += TAPS * block.channels * RIVALS
            block.offsets += RIVALS
        restore_subnormals(previous)
