// Matrix products over (rows, columns, depth). The result's rows are contiguous, and so is one side of each factor.
//
// In bfloat16, two numbers that follow each other in depth share the 32 bits of one float. The sums are float32.

#pragma once
#include "block.h"
#include "vectors.h"

// A tile's sums stay in registers, of which AVX-512 has twice as many.
constexpr long TILE_ROWS = 6, SHORT_ROWS = 4, TILE_VECTORS = LANES / 4, PANEL = TILE_VECTORS * LANES;
// A block of the left factor and two panels of the right one fit into the spare memory.
constexpr long DEPTH = 256, HEIGHT = 768;
static_assert((HEIGHT + 2 * PANEL) * DEPTH <= SPARE);

// A line is a row of the left factor, or a column of the right one.
struct Factor {
    const float* data;
    long line_step, depth_step;

    Factor from(long line, long depth) const {
        return {data + line * line_step + depth * depth_step, line_step, depth_step};
    }
};

struct Tile {
    Factor left, right;
    float* out;
    long out_step, rows, columns, depth;
    bool adds;
};

#ifdef __AVX512BF16__
INLINE Floats add_pairs(Floats a, Floats b, Floats sum) { return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b)); }
INLINE Floats rounded(Floats low, Floats high) { return Floats(_mm512_cvtne2ps_pbh(high, low)); }
#else
INLINE Floats add_pairs(Floats, Floats, Floats) { __builtin_trap(); }
INLINE Floats rounded(Floats, Floats) { __builtin_trap(); }
#endif

static Factor in_pairs(Factor x, long lines, long depth, float* to) {
    if (x.depth_step == 1) {
        const long step = (depth + 2 * LANES - 1) / (2 * LANES) * LANES;
        for (long line = 0; line < lines; ++line)
            for (long at = 0; at < depth; at += 2 * LANES) {
                const float* from = x.from(line, at).data;
                store(to + line * step + at / 2,
                      rounded(load(from, depth - at), load(from + LANES, depth - at - LANES)));
            }
        return {to, step, 1};
    }
    const long step = (lines + LANES - 1) / LANES * LANES;
    for (long at = 0; at < depth; at += 2)
        for (long line = 0; line < lines; line += LANES) {
            const float* from = x.from(line, at).data;
            Floats low, high;
            zip(load(from, lines - line), load(from + x.depth_step, at + 1 < depth ? lines - line : 0), low, high);
            store(to + at / 2 * step + line, rounded(low, high));
        }
    return {to, 1, step};
}

// Lays the right factor out row by row, so that a tile can read whole vectors of it.
static Factor as_panel(Factor x, long lines, long depth, float* to) {
    const long step = (lines + LANES - 1) / LANES * LANES;
    if (x.line_step == 1 && lines == step && x.depth_step <= 2 * PANEL) return x;
    if (x.line_step == 1)
        for (long at = 0; at < depth; ++at)
            for (long line = 0; line < lines; line += LANES)
                store(to + at * step + line, load(x.from(line, at).data, lines - line));
    else {
        for (long at = 0; at < depth && lines < step; ++at) store(to + (at + 1) * step - LANES, Floats{});
        transpose(x.data, x.line_step, to, step, depth, lines);
    }
    return {to, 1, step};
}

// A tile with too few rows computes its last one again.
template <bool IN_PAIRS, long ROWS, long VECTORS>
static void multiply_tile(const Tile& tile) {
    Floats sums[ROWS][VECTORS] = {};
    const float *left[ROWS], *right = tile.right.data;
    for (long i = 0; i < ROWS; ++i) left[i] = tile.left.from(least(i, tile.rows - 1), 0).data;
    for (long done = 0, at = 0; done < tile.depth; ++done, at += tile.left.depth_step, right += tile.right.depth_step) {
        Floats row[VECTORS];
        for (long j = 0; j < VECTORS; ++j) row[j] = load(right + j * LANES);
        for (long i = 0; i < ROWS; ++i)
            for (long j = 0; j < VECTORS; ++j)
                sums[i][j] = IN_PAIRS ? add_pairs(splat(left[i][at]), row[j], sums[i][j])
                                      : fused(splat(left[i][at]), row[j], sums[i][j]);
    }
    const long rows = tile.rows, last = tile.columns - (VECTORS - 1) * LANES, step = tile.out_step;
    const bool adds = tile.adds;
    float* out = tile.out;
#pragma GCC unroll 8
    for (long i = 0; i < ROWS; ++i, out += step)
        for (long j = 0; j < VECTORS && i < rows; ++j) {
            const long count = j == VECTORS - 1 ? last : LANES;
            store(out + j * LANES, adds ? load(out + j * LANES, count) + sums[i][j] : sums[i][j], count);
        }
}

template <bool IN_PAIRS, long VECTORS = TILE_VECTORS>
static void multiply_panel(Tile tile, long rows, Ahead& ahead) {
    if constexpr (VECTORS > 1)
        if (tile.columns <= (VECTORS - 1) * LANES) return multiply_panel<IN_PAIRS, VECTORS - 1>(tile, rows, ahead);
    for (; rows; rows -= tile.rows, tile.left = tile.left.from(tile.rows, 0), tile.out += tile.rows * tile.out_step) {
        ahead.fetch(tile.depth / 4);
        const bool is_short = rows <= SHORT_ROWS || (rows > TILE_ROWS && rows <= 2 * SHORT_ROWS);
        tile.rows = least(rows, is_short ? SHORT_ROWS : TILE_ROWS);
        is_short ? multiply_tile<IN_PAIRS, SHORT_ROWS, VECTORS>(tile)
                 : multiply_tile<IN_PAIRS, TILE_ROWS, VECTORS>(tile);
    }
}

template <bool IN_PAIRS>
static void multiply(const Block& block, bool adds) {
    const long rows = block.sizes[0], columns = block.sizes[1], depth = block.sizes[2],
               most = IN_PAIRS ? 2 * DEPTH : DEPTH;
    const Operand &out = block.operands[0], &a = block.operands[1], &b = block.operands[2];
    const Factor left{a.floats(), a.strides[0], a.strides[2]}, right{b.floats(), b.strides[1], b.strides[2]};
    float *panel = block.spare, *right_pairs = panel + PANEL * DEPTH, *left_pairs = right_pairs + PANEL * DEPTH;
    for (long row = 0; row < rows; row += HEIGHT)
        for (long at = 0; at < depth; at += most) {
            const long high = least(HEIGHT, rows - row), deep = least(most, depth - at),
                       steps = IN_PAIRS ? (deep + 1) / 2 : deep;
            const Factor lefts = IN_PAIRS ? in_pairs(left.from(row, at), high, deep, left_pairs) : left.from(row, at);
            for (long column = 0; column < columns; column += PANEL) {
                const long wide = least(PANEL, columns - column);
                const Factor rights =
                    IN_PAIRS ? in_pairs(right.from(column, at), wide, deep, right_pairs) : right.from(column, at);
                float* corner = out.floats() + row * out.strides[0] + column;
                multiply_panel<IN_PAIRS>({lefts, as_panel(rights, wide, steps, panel), corner, out.strides[0], 0, wide,
                                          steps, adds || at > 0},
                                         high, *block.ahead);
            }
        }
}

KERNEL(product) { multiply<false>(block, false); }
KERNEL(added_product) { multiply<false>(block, true); }
#ifdef __AVX512BF16__
KERNEL(bfloat16_product) { multiply<true>(block, false); }
#endif
