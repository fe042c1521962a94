// Kernels that treat each element alone, over (rows, columns). They compute in float32.

#pragma once
#include "block.h"
#include "vectors.h"

// Rows of float32, in which the numbers follow each other or are all the same one.
struct Rows {
    float* data;
    long step;
    bool repeats;
};

using Loop = void (*)(const Rows*, long, long);

template <int COUNT, Floats (*function)(Floats, Floats, Floats, Floats)>
static void loop(const Rows* given, long rows, long columns) {
    Rows own[COUNT + 1];
    for (int i = 0; i <= COUNT; ++i) own[i] = given[i];
    for (long row = 0; row < rows; ++row) {
        for (long at = 0; at < columns; at += LANES) {
            Floats x[5] = {};
            for (int i = 1; i <= COUNT; ++i)
                x[i] = own[i].repeats ? splat(*own[i].data) : load(own[i].data + at, columns - at);
            store(own[0].data + at, function(x[1], x[2], x[3], x[4]), columns - at);
        }
        for (int i = 0; i <= COUNT; ++i) own[i].data += own[i].step;
    }
}

template <class To, class From>
static void convert(To* __restrict to, long to_step, const From* __restrict from, long from_step, long count) {
    for (long i = 0; i < count; ++i) to[i * to_step] = To(from[i * from_step]);
}

static void gather(const Operand& from, const char* start, float* to, long rows, long columns) {
    const long down = from.strides[0], across = from.strides[1];
    if (from.type == FLOAT && down == 1 && rows > 1)
        return transpose((const float*)start, across, to, columns, rows, columns);
    for (long row = 0; row < rows; ++row, to += columns, start += down * BYTES[from.type]) {
        if (from.type == FLOAT) convert(to, 1, (const float*)start, across, columns);
        else if (from.type == INT32) convert(to, 1, (const int*)start, across, columns);
        else if (from.type == INT64) convert(to, 1, (const long*)start, across, columns);
        else {
            const unsigned char* bytes = (const unsigned char*)start;
            long at = 0;
            for (; across <= 1 && at + LANES <= columns; at += LANES)
                store(to + at, across ? load_bytes(bytes + at) : splat(*bytes));
            convert(to + at, 1, bytes + at * across, across, columns - at);
        }
    }
}

static void scatter(const float* from, const Operand& to, char* start, long rows, long columns) {
    for (long row = 0; row < rows; ++row, from += columns, start += to.strides[0] * BYTES[to.type]) {
        if (to.type == FLOAT) convert((float*)start, to.strides[1], from, 1, columns);
        else {
            long at = 0;
            for (; to.strides[1] == 1 && at + LANES <= columns; at += LANES) store_truths(start + at, load(from + at));
            convert((bool*)start + at, to.strides[1], from + at, 1, columns - at);
        }
    }
}

// An operand that isn't `Rows` as it lies goes through spare memory, a tile at a time.
__attribute__((noinline)) static void elementwise(const Block& block, Loop loop) {
    constexpr long TILE = 2048;
    const long rows = block.sizes[0], columns = block.sizes[1];
    Rows own[5];
    bool is_direct[5], all_direct = true;
    for (long i = 0; i < block.count; ++i) {
        const Operand& operand = block.operands[i];
        all_direct &= is_direct[i] = operand.type == FLOAT && operand.strides[1] <= 1;
        own[i] = {operand.floats(), operand.strides[0], operand.strides[1] == 0};
    }
    if (all_direct) return loop(own, rows, columns);
    const long width = least(columns, TILE / least(rows, LANES)), height = TILE / width;
    for (long row = 0; row < rows; row += height)
        for (long column = 0; column < columns; column += width) {
            const long high = least(height, rows - row), wide = least(width, columns - column);
            char* starts[5];
            for (long i = 0; i < block.count; ++i) {
                const Operand& operand = block.operands[i];
                starts[i] =
                    operand.data + (row * operand.strides[0] + column * operand.strides[1]) * BYTES[operand.type];
                if (is_direct[i]) own[i].data = (float*)starts[i];
                else own[i] = {block.spare + i * TILE, wide, false};
                if (i && !is_direct[i]) gather(operand, starts[i], own[i].data, high, wide);
            }
            loop(own, high, wide);
            if (!is_direct[0]) scatter(own[0].data, block.operands[0], starts[0], high, wide);
        }
}

// A function of `count` operands, which are a, b, c and d.
#define ELEMENTWISE(name, count, expression)                                               \
    INLINE Floats of_##name(Floats a, Floats b, Floats c, Floats d) { return expression; } \
    KERNEL(name) { elementwise(block, loop<count, of_##name>); }

ELEMENTWISE(copy, 1, a)
ELEMENTWISE(add, 2, a + b)
ELEMENTWISE(sub, 2, a - b)
ELEMENTWISE(mul, 2, a * b)
ELEMENTWISE(div, 2, a / b)
ELEMENTWISE(add_product, 3, fused(b, c, a))
ELEMENTWISE(addcmul, 4, fused(d * b, c, a))
ELEMENTWISE(addcdiv, 4, a + d * b / c)
ELEMENTWISE(lerp, 3, magnitude(c) < 0.5f ? fused(c, b - a, a) : fused(c - 1, b - a, b))
ELEMENTWISE(maximum, 2, larger(a, b))
ELEMENTWISE(minimum, 2, smaller(a, b))
ELEMENTWISE(where, 3, a != 0 ? b : c)
ELEMENTWISE(eq, 2, truth(a == b))
ELEMENTWISE(ne, 2, truth(a != b))
ELEMENTWISE(gt, 2, truth(a > b))
ELEMENTWISE(ge, 2, truth(a >= b))
ELEMENTWISE(abs, 1, magnitude(a))
ELEMENTWISE(sign, 1, truth(a > 0) - truth(a < 0))
ELEMENTWISE(sqrt, 1, root(a))
ELEMENTWISE(exp, 1, exponential(a))
ELEMENTWISE(log, 1, logarithm(a))
ELEMENTWISE(relu, 1, a < 0 ? splat(0) : a)
ELEMENTWISE(sigmoid, 1, logistic(a))
ELEMENTWISE(tanh, 1, hyperbolic_tangent(a))
ELEMENTWISE(gelu, 1, a * normal_share(a))
ELEMENTWISE(leaky_relu, 2, a > 0 ? a : a * b)
ELEMENTWISE(elu, 1, a > 0 ? a : exp_less_one(a))
ELEMENTWISE(softplus, 1, larger(a, splat(0)) + softplus_excess(a))

// In these, a is the gradient of the result.
ELEMENTWISE(threshold_backward, 3, b <= c ? splat(0) : a)
ELEMENTWISE(leaky_relu_backward, 3, b > 0 ? a : a * c)
ELEMENTWISE(sigmoid_backward, 2, a * (1 - b) * b)
ELEMENTWISE(tanh_backward, 2, a * (1 - b * b))
ELEMENTWISE(gelu_backward, 2, a * (normal_share(b) + b * 0.39894228f * exponential(-0.5f * b * b)))

// Its operands are the weights, both moments and the gradient, each contiguous, and then the rate, the count of steps,
// both betas and epsilon.
KERNEL(adam) {
    const Operand* given = block.operands;
    float *weights = given[0].floats(), *means = given[1].floats(), *squares = given[2].floats();
    const float *grads = given[3].floats(), lr = *given[4].floats(), steps = *given[5].floats();
    const double beta1 = *(double*)given[6].data, beta2 = *(double*)given[7].data, eps = *(double*)given[8].data;
    const double correction = __builtin_sqrt(1 - __builtin_pow(beta2, steps));
    const float rate = -lr * correction / (1 - __builtin_pow(beta1, steps)), epsilon = eps * correction;
    const float fresh1 = 1 - beta1, fresh2 = 1 - beta2, kept2 = beta2;
    for (long at = 0, left = block.sizes[0]; left > 0; at += LANES, left -= LANES) {
        const Floats grad = load(grads + at, left), before = load(means + at, left);
        const Floats mean = before + fresh1 * (grad - before);
        const Floats square = kept2 * load(squares + at, left) + fresh2 * grad * grad;
        store(means + at, mean, left);
        store(squares + at, square, left);
        store(weights + at, load(weights + at, left) + rate * (mean / (root(square) + epsilon)), left);
    }
}
