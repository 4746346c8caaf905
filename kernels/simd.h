/* Vector primitives. RVSML_BYTES is the register width (0 for plain scalars) and RVSML_DOUBLE
 * the precision. `vec` takes + - * / at every width, so the algorithms are written once. */
#ifndef RVSML_SIMD_H
#define RVSML_SIMD_H

#include <float.h>
#include <math.h>
#include <stdint.h>

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#define RVSML_X86 1
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if RVSML_DOUBLE
typedef double real;
typedef int64_t real_bits;
#define PICK(narrow, wide) wide
#else
typedef float real;
typedef int32_t real_bits;
#define PICK(narrow, wide) narrow
#endif

#define REAL_TINY PICK(FLT_MIN, DBL_MIN)
#define REAL_HUGE PICK(FLT_MAX, DBL_MAX)
#define REAL_INF ((real)INFINITY)
/* Two Sinkhorn scalings this large cannot lift an underflowed kernel entry into significance. */
#define SCALING_LIMIT PICK(1e14f, 1e100)
/* Entries of a plan that are this far below its marginals, in logs, change no digit of its cost. */
#define NEGLIGIBLE PICK(18.0, 38.0)

/* Columns in a tile of dot products: as many as the registers hold. */
#define TILE (RVSML_BYTES == 64 ? 4 : 3)

#if RVSML_BYTES && defined(__GNUC__)

#define LANES ((int)(RVSML_BYTES / sizeof(real)))
#define PRIMITIVE static inline __attribute__((always_inline))
typedef real vec __attribute__((vector_size(RVSML_BYTES), aligned(sizeof(real)), may_alias));
typedef real_bits ivec __attribute__((vector_size(RVSML_BYTES)));

PRIMITIVE vec splat(real value) { return value - (vec){0}; }

/* a < b ? yes : no, in each lane. */
PRIMITIVE vec if_less(vec a, vec b, vec yes, vec no) {
    ivec mask = (ivec)(a < b);
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

#if RVSML_BYTES == 64 && defined(__AVX512F__)
#define NATIVE(name) PICK(_mm512_##name##_ps, _mm512_##name##_pd)
#elif RVSML_BYTES == 32 && defined(__AVX__)
#define NATIVE(name) PICK(_mm256_##name##_ps, _mm256_##name##_pd)
#elif RVSML_BYTES == 16 && defined(RVSML_X86)
#define NATIVE(name) PICK(_mm_##name##_ps, _mm_##name##_pd)
#elif RVSML_BYTES == 16 && defined(__aarch64__)
#define NATIVE(name) PICK(v##name##q_f32, v##name##q_f64)
#endif

#ifdef NATIVE
PRIMITIVE vec vmin(vec a, vec b) { return NATIVE(min)(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return NATIVE(max)(a, b); }
PRIMITIVE vec vsqrt(vec x) { return NATIVE(sqrt)(x); }
#else
PRIMITIVE vec vmin(vec a, vec b) { return if_less(a, b, a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return if_less(b, a, a, b); }
PRIMITIVE vec vsqrt(vec x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = PICK(sqrtf, sqrt)(x[lane]);
    return x;
}
#endif

#define MANTISSA_BITS PICK(23, 52)
#define EXPONENT_BIAS PICK(127, 1023)
#define LN2 ((real)0.693147180559945309417)
/* Adding this rounds to a whole number and leaves that number in the low mantissa bits. */
#define ROUNDER PICK(12582912.0f, 6755399441055744.0)

/* exp(x) for x up to about 0; exactly 0 where the result would be subnormal. */
PRIMITIVE vec vexp(vec x) {
    vec lowest = splat(-(EXPONENT_BIAS - 1) * LN2);
    vec rounded = x * (1 / LN2) + (ROUNDER + EXPONENT_BIAS);
    vec n = rounded - (ROUNDER + EXPONENT_BIAS);
    /* ln 2 in two parts, the first short enough for its product with n to be exact. */
    vec r = x - n * (real)0.693145751953125 - n * (real)1.42860682030941723212e-6;
    vec r2 = r * r;
    vec tail = PICK(splat(1.0f / 720),
                    1.0 / 720 + r * (1.0 / 5040) + r2 * (1.0 / 40320 + r * (1.0 / 362880) +
                    r2 * (1.0 / 3628800 + r * (1.0 / 39916800) + r2 * (1.0 / 479001600))));
    tail = (real)(1.0 / 24) + r * (real)(1.0 / 120) + r2 * tail;
    vec series = 1 + r + r2 * ((real)0.5 + r * (real)(1.0 / 6) + r2 * tail);
    vec power = (vec)((ivec)rounded << MANTISSA_BITS);
    return if_less(lowest, x, series * power, splat(0));
}

/* log(x) for normal, positive x. */
PRIMITIVE vec vlog(vec x) {
    ivec exponent = ((ivec)x - (ivec)splat((real)0.70710678118654752440)) >> MANTISSA_BITS;
    vec mantissa = (vec)((ivec)x - (exponent << MANTISSA_BITS));
    vec n = (vec)(exponent + (ivec)splat(ROUNDER)) - ROUNDER;
    /* log m = 2 atanh((m - 1) / (m + 1)), which converges quickly for m near 1. */
    vec s = (mantissa - 1) / (mantissa + 1), z = s * s;
    vec tail = PICK(splat(2.0f / 7),
                    2.0 / 7 + z * (2.0 / 9 + z * (2.0 / 11 + z * (2.0 / 13 +
                    z * (2.0 / 15 + z * (2.0 / 17 + z * (2.0 / 19)))))));
    return n * LN2 + s * (2 + z * (real)(2.0 / 3) + z * z * ((real)(2.0 / 5) + z * tail));
}

#else /* One lane: single pairs, plans, and compilers without vector extensions. */

#define LANES 1
#define PRIMITIVE static inline
typedef real vec;

PRIMITIVE vec splat(real value) { return value; }
PRIMITIVE vec if_less(vec a, vec b, vec yes, vec no) { return a < b ? yes : no; }
PRIMITIVE vec vmin(vec a, vec b) { return a < b ? a : b; }
PRIMITIVE vec vmax(vec a, vec b) { return b < a ? a : b; }
PRIMITIVE vec vsqrt(vec x) { return PICK(sqrtf, sqrt)(x); }
PRIMITIVE vec vexp(vec x) { return x > PICK(-87.0f, -708.0) ? PICK(expf, exp)(x) : 0; }
PRIMITIVE vec vlog(vec x) { return PICK(logf, log)(x); }

#endif

PRIMITIVE real *lanes_of(vec *value) { return (real *)value; }

PRIMITIVE real largest_lane(vec value) {
    real largest = lanes_of(&value)[0];
    for (int lane = 1; lane < LANES; lane++)
        if (lanes_of(&value)[lane] > largest) largest = lanes_of(&value)[lane];
    return largest;
}

PRIMITIVE int all_less(vec a, vec b) {
    int all = 1;
    for (int lane = 0; lane < LANES; lane++) all &= lanes_of(&a)[lane] < lanes_of(&b)[lane];
    return all;
}

/* Another thread raises the flag, so it must be read anew each time. */
PRIMITIVE int raised(const int *flag) { return *(const volatile int *)flag; }

/* Subnormal products make x86 cores crawl. The caller restores what this returns. */
#ifdef RVSML_X86
PRIMITIVE unsigned flush_subnormals(void) {
    unsigned previous = _mm_getcsr();
    _mm_setcsr(previous | 0x8040);
    return previous;
}
PRIMITIVE void restore_subnormals(unsigned previous) { _mm_setcsr(previous); }
#else
PRIMITIVE unsigned flush_subnormals(void) { return 0; }
PRIMITIVE void restore_subnormals(unsigned previous) { (void)previous; }
#endif

#endif
