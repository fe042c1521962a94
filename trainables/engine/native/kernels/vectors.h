// Vectors of float32 in AVX-512 or AVX2, and the functions of them that the C library has only for single numbers.

#pragma once
#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))

#ifdef __AVX512F__
constexpr long LANES = 16;
#else
constexpr long LANES = 8;
#endif
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int Ints __attribute__((vector_size(4 * LANES)));

constexpr float INFINITE = __builtin_inff(), NOT_A_NUMBER = __builtin_nanf("");

INLINE long least(long a, long b) { return a < b ? a : b; }

// `load` and `store` touch only the first `count` numbers, and `load` gives zeros for the rest.
// `zip` interleaves two vectors, and `total` adds up the numbers of one.
#ifdef __AVX512F__
INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats root(Floats x) { return _mm512_sqrt_ps(x); }
INLINE float total(Floats x) { return _mm512_reduce_add_ps(x); }
INLINE Ints places() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
INLINE __mmask16 first(long count) { return count > 0 ? (1u << count) - 1 : 0; }

INLINE Floats load(const float* from, long count = LANES) {
    return __builtin_expect(count >= LANES, 1) ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(first(count), from);
}

INLINE void store(float* to, Floats x, long count = LANES) {
    __builtin_expect(count >= LANES, 1) ? _mm512_storeu_ps(to, x) : _mm512_mask_storeu_ps(to, first(count), x);
}

INLINE void zip(Floats a, Floats b, Floats& low, Floats& high) {
    const Ints order = (places() >> 1) + ((places() & 1) << 4);
    low = _mm512_permutex2var_ps(a, __m512i(order), b);
    high = _mm512_permutex2var_ps(a, __m512i(order + 8), b);
}

INLINE Floats load_bytes(const void* from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)from)));
}

INLINE void store_truths(void* to, Floats x) {
    _mm_storeu_si128((__m128i*)to, _mm512_cvtepi32_epi8(__m512i(-(x != 0))));
}
#else
INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats root(Floats x) { return _mm256_sqrt_ps(x); }
INLINE float total(Floats x) { return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7])); }
INLINE Ints places() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }
INLINE __m256i first(long count) { return __m256i(places() < int(count)); }

INLINE Floats load(const float* from, long count = LANES) {
    return __builtin_expect(count >= LANES, 1) ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first(count));
}

INLINE void store(float* to, Floats x, long count = LANES) {
    __builtin_expect(count >= LANES, 1) ? _mm256_storeu_ps(to, x) : _mm256_maskstore_ps(to, first(count), x);
}

INLINE void zip(Floats a, Floats b, Floats& low, Floats& high) {
    const __m256 front = _mm256_unpacklo_ps(a, b), back = _mm256_unpackhi_ps(a, b);
    low = _mm256_permute2f128_ps(front, back, 0x20);
    high = _mm256_permute2f128_ps(front, back, 0x31);
}

INLINE Floats load_bytes(const void* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from)));
}

INLINE void store_truths(void* to, Floats x) {
    const __m256i truths = __m256i(-(x != 0));
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(truths), _mm256_extracti128_si256(truths, 1));
    _mm_storel_epi64((__m128i*)to, _mm_packs_epi16(halves, halves));
}
#endif

// Writes `rows` rows of `columns` numbers, from a matrix that lies column by column. It moves bits, and computes
// nothing.
static void transpose(const float* from, long column_step, float* to, long row_step, long rows, long columns) {
    for (long row = 0; row < rows; row += LANES)
        for (long column = 0; column < columns; column += LANES) {
            Floats x[LANES], y[LANES];
#pragma GCC unroll 16
            for (long i = 0; i < LANES; ++i)
                x[i] = load(from + least(column + i, columns - 1) * column_step + row, rows - row);
#pragma GCC unroll 4
            for (int round = 0; round < __builtin_ctz(LANES); ++round) {
                for (long i = 0; i < LANES / 2; ++i) zip(x[i], x[i + LANES / 2], y[2 * i], y[2 * i + 1]);
                for (long i = 0; i < LANES; ++i) x[i] = y[i];
            }
#pragma GCC unroll 16
            for (long i = 0; i < LANES; ++i)
                if (row + i < rows) store(to + (row + i) * row_step + column, x[i], columns - column);
        }
}

// All of these give NaN for NaN, as PyTorch's do.
INLINE Floats larger(Floats a, Floats b) { return (a > b) | (a != a) ? a : b; }
INLINE Floats smaller(Floats a, Floats b) { return (a < b) | (a != a) ? a : b; }
INLINE Floats bounded(Floats x, float low, float high) { return x < low ? splat(low) : x > high ? splat(high) : x; }
INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & 0x7fffffff); }
INLINE Floats with_sign(Floats size, Floats x) { return Floats(Ints(size) | (Ints(x) & ~0x7fffffff)); }
INLINE Floats truth(Ints holds) { return holds ? splat(1) : splat(0); }
INLINE Floats two_to(Ints n) { return Floats((n + 127) << 23); }

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr float LN2_HEAD = 0.693359375f, LN2_TAIL = -2.12194440e-4f;

// With x = n ln 2 + r, it returns e^r - 1.
INLINE Floats exp_rest(Floats x, Ints& n) {
    const Floats rounder = splat(0x1.8p23f), shifted = fused(x, splat(1.44269504f), rounder), whole = shifted - rounder;
    const Floats r = fused(whole, splat(-LN2_TAIL), fused(whole, splat(-LN2_HEAD), x));
    n = Ints(shifted) - Ints(rounder);
    const Floats tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    return r + r * r * (0.5f + r * (1 / 6.f + r * tail));
}

INLINE Floats exponential(Floats x) {
    Ints n;
    const Floats rest = exp_rest(bounded(x, -104, 89), n);
    return (1 + rest) * two_to(n >> 1) * two_to(n - (n >> 1));  // in halves, since 2^n may be no float
}

// For x up to 40.
INLINE Floats exp_less_one(Floats x) {
    Ints n;
    const Floats rest = exp_rest(bounded(x, -40, 40), n);
    return fused(two_to(n), rest, two_to(n) - 1);
}

// With x = m 2^n and m near 1, ln m is twice the inverse tanh of (m - 1) / (m + 1).
INLINE Floats logarithm(Floats x) {
    const Ints is_denormal = x < 0x1p-126f, bits = Ints(is_denormal ? x * 0x1p24f : x);
    const Ints n = (bits - Ints(splat(0.70710678f))) >> 23;
    const Floats m = Floats(bits - (n << 23)), s = (m - 1) / (m + 1), q = s * s;
    const Floats whole = __builtin_convertvector(n - (is_denormal & 24), Floats);
    const Floats series = 2 * s + s * q * (2 / 3.f + q * (2 / 5.f + q * (2 / 7.f + q * (2 / 9.f))));
    const Floats usual = fused(whole, splat(LN2_HEAD), fused(whole, splat(LN2_TAIL), series));
    return x == INFINITE ? x : x > 0 ? usual : x == 0 ? splat(-INFINITE) : splat(NOT_A_NUMBER);
}

// ln(1 + e^-|x|). The quotient makes up for the rounding of the sum.
INLINE Floats softplus_excess(Floats x) {
    const Floats small = exponential(-magnitude(x)), sum = 1 + small;
    return sum == 1 ? small : logarithm(sum) * (small / (sum - 1));
}

INLINE Floats logistic(Floats x) { return 1 / (1 + exponential(-x)); }

INLINE Floats hyperbolic_tangent(Floats x) {
    const Floats grown = exp_less_one(2 * magnitude(x));
    return with_sign(grown / (grown + 2), x);
}

// The standard normal distribution's, by formula 7.1.26 of Abramowitz and Stegun. It is off by about 1e-7 at most.
INLINE Floats normal_share(Floats x) {
    const Floats t = 1 / (1 + 0.3275911f * 0.70710678f * magnitude(x));
    const Floats high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    const Floats beyond = 0.5f * t * (0.254829592f + t * (-0.284496736f + t * high)) * exponential(-0.5f * x * x);
    return x < 0 ? beyond : 1 - beyond;
}
