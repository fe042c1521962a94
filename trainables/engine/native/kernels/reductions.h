// Sums and maxima over (rows, columns), of an operand whose rows are contiguous. A maximum may pass over a NaN.

#pragma once
#include "block.h"
#include "vectors.h"

// Numbers are added in runs of this many, and then the runs are, so that a long sum loses little.
constexpr long RUN = 64;

KERNEL(sum_each_row) {
    const Operand &out = block.operands[0], &in = block.operands[1];
    const long columns = block.sizes[1];
    for (long row = 0; row < block.sizes[0]; ++row) {
        const float* x = in.floats() + row * in.strides[0];
        double sum = 0;
        for (long start = 0; start < columns; start += RUN * LANES) {
            Floats run = {};
            for (long at = start; at < least(columns, start + RUN * LANES); at += LANES)
                run += load(x + at, columns - at);
            sum += total(run);
        }
        out.floats()[row * out.strides[0]] = sum;
    }
}

KERNEL(sum_each_column) {
    const Operand &out = block.operands[0], &in = block.operands[1];
    const long rows = block.sizes[0], columns = block.sizes[1], step = in.strides[0];
    for (long at = 0; at < columns; at += LANES) {
        const float* x = in.floats() + at;
        Floats sum = {};
        for (long start = 0; start < rows; start += RUN) {
            Floats run = {};
            for (long row = start; row < least(rows, start + RUN); ++row) run += load(x + row * step, columns - at);
            sum += run;
        }
        store(out.floats() + at, sum, columns - at);
    }
}

KERNEL(max_each_row) {
    const Operand &out = block.operands[0], &in = block.operands[1];
    const long columns = block.sizes[1];
    for (long row = 0; row < block.sizes[0]; ++row) {
        const float* x = in.floats() + row * in.strides[0];
        Floats most = splat(-INFINITE), low, high;
        for (long at = 0; at < columns; at += LANES) {
            const Floats next = load(x + at, columns - at);
            most = (next > most) & (places() < int(least(columns - at, LANES))) ? next : most;
        }
        for (long round = 1; round < LANES; round *= 2) {
            zip(most, most, low, high);
            most = low > high ? low : high;
        }
        out.floats()[row * out.strides[0]] = most[0];
    }
}

KERNEL(max_each_column) {
    const Operand &out = block.operands[0], &in = block.operands[1];
    const long rows = block.sizes[0], columns = block.sizes[1];
    for (long at = 0; at < columns; at += LANES) {
        Floats most = splat(-INFINITE);
        for (long row = 0; row < rows; ++row) {
            const Floats next = load(in.floats() + row * in.strides[0] + at, columns - at);
            most = next > most ? next : most;
        }
        store(out.floats() + at, most, columns - at);
    }
}
