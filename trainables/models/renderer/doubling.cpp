// What a decoder's stage does after mixing its channels, in one pass over memory: the doubling of rows and columns
// with the taps' shifts, the bias, and ELU. `Stage.forward` in decoder.py has the same function as matrix products.
//
// taps: (size, tap down, channels, tap right, size, batch). image: (2 size, channels, 2 size, batch).
// The inner loops run over contiguous numbers, for the compiler to vectorise.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

using Target = float* __restrict;

// The four lines of the source that a line of the image is made from: two neighbours for each tap.
struct Stencil {
    long at[4];
    float weight[4];

    Stencil(long line, long size, long line_stride, long tap_stride) {
        for (long tap = 0; tap < 2; ++tap) {
            const double position = double(line + tap) * (size - 1) / (2 * size - 1);
            const long low = std::min(long(position), size - 2);
            const bool padding = line + tap == 2 * size;
            for (long side = 0; side < 2; ++side) {
                at[2 * tap + side] = (low + side) * line_stride + tap * tap_stride;
                weight[2 * tap + side] = padding ? 0 : side ? position - low : low + 1 - position;
            }
        }
    }

    void gather(const float* source, float bias, Target line, long count) const {
        const float *a = source + at[0], *b = source + at[1], *c = source + at[2], *d = source + at[3];
        const float wa = weight[0], wb = weight[1], wc = weight[2], wd = weight[3];
        for (long i = 0; i < count; ++i) line[i] = bias + wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i];
    }

    void scatter(const float* line, float* source, long count) const {
        add(line, source + at[0], source + at[1], source + at[2], source + at[3], count);
    }

    void add(const float* __restrict line, Target a, Target b, Target c, Target d, long count) const {
        const float wa = weight[0], wb = weight[1], wc = weight[2], wd = weight[3];
        for (long i = 0; i < count; ++i) {
            a[i] += wa * line[i];
            b[i] += wb * line[i];
            c[i] += wc * line[i];
            d[i] += wd * line[i];
        }
    }
};

template <class To, class From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// The C library's expm1 doesn't vectorise, and nor do branches. With x = n ln 2 + r, it is 2^n (e^r - 1) + 2^n - 1.
inline float elu(float x) {
    const int32_t bits = same_bits<int32_t>(x), size = bits & 0x7fffffff, limit = same_bits<int32_t>(20.f);
    const float bounded = -same_bits<float>(size < limit ? size : limit);
    const int32_t n = int32_t(bounded * 1.44269504f - 0.5f);
    const float r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    const float tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    const float series = r + r * r * (0.5f + r * (1 / 6.f + r * tail)), power = same_bits<float>((n + 127) << 23);
    const int32_t negative = -int32_t(x < 0.f);  // not so for a NaN, which stays one
    return same_bits<float>((same_bits<int32_t>(power * series + (power - 1.f)) & negative) | (bits & ~negative));
}

struct Shape {
    long size, channels, batch;

    // Of one row of one channel, which is as long in the taps, with both taps right, as in the image.
    long row() const { return 2 * size * batch; }
    long whole() const { return 2 * size * channels * row(); }
    long start(long member, long channel) const { return member * whole() + channel * row(); }
    Stencil down(long line) const { return {line, size, 2 * channels * row(), channels * row()}; }

    std::vector<Stencil> across() const {
        std::vector<Stencil> columns;
        for (long column = 0; column < 2 * size; ++column) columns.emplace_back(column, size, batch, size * batch);
        return columns;
    }
};

}  // namespace

extern "C" void forward(
    long members, long size, long channels, long batch, long activate,
    const float* taps, const float* bias, float* image
) {
    const Shape shape{size, channels, batch};
    const long length = shape.row();
    const std::vector<Stencil> across = shape.across();
    std::vector<float> mixed(length);
    for (long plane = 0; plane < members * channels; ++plane) {
        const long start = shape.start(plane / channels, plane % channels);
        for (long row = 0; row < 2 * size; ++row) {
            float* out = image + start + row * channels * length;
            shape.down(row).gather(taps + start, 0, mixed.data(), length);
            for (long column = 0; column < 2 * size; ++column)
                across[column].gather(mixed.data(), bias[plane], out + column * batch, batch);
            if (activate)
                for (long i = 0; i < length; ++i) out[i] = elu(out[i]);
        }
    }
}

extern "C" void backward(
    long members, long size, long channels, long batch, long activate,
    const float* image, const float* image_grad, float* taps_grad, float* bias_grad
) {
    const Shape shape{size, channels, batch};
    const long length = shape.row();
    const std::vector<Stencil> across = shape.across();
    std::vector<float> line(length), mixed(length), sums(length);
    for (long plane = 0; plane < members * channels; ++plane) {
        const long start = shape.start(plane / channels, plane % channels);
        long cleared = 0;  // rows are cleared as they come into use, so that they are still in the cache
        std::fill(sums.begin(), sums.end(), 0.f);
        for (long row = 0; row < 2 * size; ++row) {
            const float *out = image + start + row * channels * length, *grad = image_grad + (out - image);
            if (activate) {
                for (long i = 0; i < length; ++i) line[i] = out[i] > 0.f ? grad[i] : grad[i] * (out[i] + 1.f);
                grad = line.data();
            }
            for (long i = 0; i < length; ++i) sums[i] += grad[i];
            std::fill(mixed.begin(), mixed.end(), 0.f);
            for (long column = 0; column < 2 * size; ++column)
                across[column].scatter(grad + column * batch, mixed.data(), batch);
            const Stencil down = shape.down(row);
            for (; cleared <= down.at[3]; cleared += channels * length)
                std::fill_n(taps_grad + start + cleared, length, 0.f);
            down.scatter(mixed.data(), taps_grad + start, length);
        }
        double total = 0;
        for (const float sum : sums) total += sum;
        bias_grad[plane] = total;
    }
}
