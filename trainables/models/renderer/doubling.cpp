// All the stages of a decoder, forward and backward. `FusedStage` in fused.py has one stage as matrix products.
//
// The batch is taken in tiles, with one scene in each lane of a vector. A tile goes through every stage before the next
// one starts, and a stage works row by row, so that the taps and the gradients never leave the cache.
//
// Python passes images as (rows, channels, columns, batch). A tile's own images are (rows, columns, channels).
// The parameters are, for each stage, its weight as (tap down, tap right, outputs, inputs) and then its bias.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

// A product keeps BLOCK × SPAN sums in registers, and AVX2 has only 16 of those.
#if defined(__AVX512F__)
constexpr long LANES = 16, SPAN = 4;
#elif defined(__AVX__)
constexpr long LANES = 8, SPAN = 2;
#else
constexpr long LANES = 4, SPAN = 4;
#endif
// Every stage's inputs are a multiple of this.
constexpr long BLOCK = 4;

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

// Vectors that start as zeros.
class Buffer {
    std::vector<Vector> memory;

public:
    explicit Buffer(long count) : memory(count) {}
    operator Vector*() { return memory.data(); }
};

// The C library's expm1 takes no vectors. With x = n ln 2 + r, it is 2^n (e^r - 1) + 2^n - 1. A NaN stays one.
inline Vector elu(Vector x) {
    const float rounder = 12582912.f + 127;  // adding it rounds to a whole number, and leaves n + 127 in the low bits
    const Vector bounded = x < -20.f ? Vector{} - 20.f : x;
    const Vector rounded = bounded * 1.44269504f + rounder, n = rounded - rounder;
    const Vector r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    const Vector tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    const Vector series = r + r * r * (0.5f + r * (1 / 6.f + r * tail)), power = (Vector)((Bits)rounded << 23);
    return x > 0.f ? x : power * series + (power - 1.f);
}

inline Vector elu_backward(Vector output, Vector grad) { return output > 0.f ? grad : grad * (output + 1.f); }

// A weighted sum of four lines of an image.
struct Stencil {
    long at[4];
    float weight[4];

    // Calls `use(i, sum)` for the first `count` vectors of the sum.
    template <class Use>
    void gather(const Vector* source, long count, Use use) const {
        const Vector *a = source + at[0], *b = source + at[1], *c = source + at[2], *d = source + at[3];
        const float wa = weight[0], wb = weight[1], wc = weight[2], wd = weight[3];
        for (long i = 0; i < count; ++i) use(i, wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]);
    }

    void copy(const Vector* source, long count, Vector* target) const {
        gather(source, count, [=](long i, Vector sum) { target[i] = sum; });
    }
};

// Bilinear doubling along one axis, corners aligned, as each of a kernel's two taps reads it. A buffer holds the last
// `kept` lines, `stride` apart.
struct Axis {
    long size, kept, stride;

    // What a line of the source gives to a line of the doubled image. The line after the last is the zero padding.
    float share(long source, long line) const {
        const double distance = double(line) * (size - 1) / (2 * size - 1) - source;
        return line == 2 * size ? 0 : std::max(0., 1 - std::max(distance, -distance));
    }

    // For each line of the doubled image: two neighbours in the source for each tap.
    std::vector<Stencil> forward(long tap_stride) const {
        std::vector<Stencil> stencils(2 * size);
        for (long line = 0; line < 2 * size; ++line)
            for (long i = 0; i < 4; ++i) {
                const long tap = i / 2, source = std::clamp((line + tap - 1) / 2, 0L, size - 2) + i % 2;
                stencils[line].at[i] = source % kept * stride + tap * tap_stride;
                stencils[line].weight[i] = share(source, line + tap);
            }
        return stencils;
    }

    // For each line of the source and each tap: the four lines of the doubled image that it went into.
    std::vector<Stencil> backward() const {
        std::vector<Stencil> stencils(2 * size);
        for (long source = 0; source < size; ++source)
            for (long tap = 0; tap < 2; ++tap)
                for (long i = 0; i < 4; ++i) {
                    const long line = 2 * source - 1 - tap + i, inside = std::clamp(line, 0L, 2 * size - 1);
                    stencils[2 * source + tap].at[i] = inside % kept * stride;
                    stencils[2 * source + tap].weight[i] = line == inside ? share(source, line + tap) : 0;
                }
        return stencils;
    }
};

// A row of an image, whose pixels start `pitch` vectors apart.
struct Row {
    const Vector* data;
    long pixels, channels, pitch;

    const Vector& at(long pixel, long channel) const { return data[pixel * pitch + channel]; }
};

// Left to itself, GCC loads a vector again for each of its uses, and a product then waits for the loads.
inline Vector in_register(Vector value) {
#if defined(__AVX__)
    asm("" : "+v"(value));
#endif
    return value;
}

// Multiplies each pixel by a matrix whose entries are `weight[output * output_stride + channel * channel_stride]`.
// Calls `use(pixel, output, sum)`. Inlined, the two products would have too few registers for their addresses.
template <class Use>
[[gnu::noinline]] void mix(
    Row row, const float* weight, long outputs, long output_stride, long channel_stride, Use use
) {
    for (long pixel = 0; pixel < row.pixels; pixel += SPAN)
        for (long output = 0; output < outputs; output += BLOCK) {
            Vector sums[SPAN][BLOCK] = {};
            for (long channel = 0; channel < row.channels; ++channel) {
                Vector values[SPAN];
                for (long p = 0; p < SPAN; ++p) values[p] = in_register(row.at(pixel + p, channel));
                for (long o = 0; o < BLOCK; ++o) {
                    const float factor = weight[(output + o) * output_stride + channel * channel_stride];
                    for (long p = 0; p < SPAN; ++p) sums[p][o] += factor * values[p];
                }
            }
            for (long p = 0; p < SPAN; ++p)
                for (long o = 0; o < BLOCK; ++o) use(pixel + p, output + o, sums[p][o]);
        }
}

// Adds the product of each channel of `a` with each of `b`, summed over the pixels, to `totals`.
[[gnu::noinline]] void add_outer_products(Row a, Row b, Vector* totals) {
    for (long first = 0; first < a.channels; first += BLOCK)
        for (long second = 0; second < b.channels; second += SPAN) {
            Vector sums[BLOCK][SPAN] = {};
            for (long pixel = 0; pixel < a.pixels; ++pixel) {
                Vector values[SPAN];
                for (long j = 0; j < SPAN; ++j) values[j] = in_register(b.at(pixel, second + j));
                for (long i = 0; i < BLOCK; ++i) {
                    const Vector factor = in_register(a.at(pixel, first + i));
                    for (long j = 0; j < SPAN; ++j) sums[i][j] += factor * values[j];
                }
            }
            for (long i = 0; i < BLOCK; ++i)
                for (long j = 0; j < SPAN; ++j) totals[(first + i) * b.channels + second + j] += sums[i][j];
        }
}

struct Stage {
    long size, inputs, outputs;
    bool is_first, is_last;
    // Where its input starts among a tile's activations, and its weight among the parameters.
    long input_at, weight_at;

    long taps() const { return 4 * outputs; }
    long bias_at() const { return weight_at + taps() * inputs; }
    // With a power of two, the same tap of every pixel would compete for one set of the cache.
    long pitch() const { return taps() + BLOCK; }
    long input_row() const { return size * inputs; }
    long output_row() const { return 2 * size * outputs; }
    long output_at() const { return input_at + size * input_row(); }
};

// A row of the output needs up to three rows of taps.
class Forward : Stage {
    Buffer tap_rows{3 * size * pitch()}, tall{output_row()};
    std::vector<Stencil> down = Axis{size, 3, size * pitch()}.forward(2 * outputs);
    std::vector<Stencil> across = Axis{size, size, 2 * outputs}.forward(outputs);

    void write_row(long row, const float* bias, Vector* output) {
        for (long column = 0; column < size; ++column)
            down[row].copy(tap_rows + column * pitch(), 2 * outputs, tall + column * 2 * outputs);
        for (long column = 0; column < 2 * size; ++column) {
            Vector* pixel = output + row * output_row() + column * outputs;
            if (is_last)
                across[column].gather(tall, outputs, [=](long i, Vector sum) { pixel[i] = sum + bias[i]; });
            else
                across[column].gather(tall, outputs, [=](long i, Vector sum) { pixel[i] = elu(sum + bias[i]); });
        }
    }

public:
    explicit Forward(const Stage& stage) : Stage(stage) {}

    void run(const float* parameters, const Vector* input, Vector* output) {
        for (long source = 0, row = 0; source < size; ++source) {
            const Row pixels{input + source * input_row(), size, inputs, inputs};
            Vector* const target = tap_rows + source % 3 * size * pitch();
            const auto store = [target, step = pitch()](long pixel, long tap, Vector sum) {
                target[pixel * step + tap] = sum;
            };
            mix(pixels, parameters + weight_at, taps(), inputs, 1, store);
            for (const long ready = source + 1 == size ? 2 * size : 2 * source; row < ready; ++row)
                write_row(row, parameters + bias_at(), output);
        }
    }
};

// A row of taps went into up to five rows of the output. Between stages, a gradient is that of ELU's argument.
class Backward : Stage {
    Buffer narrow_rows{5 * output_row()}, tap_grads{size * pitch()};
    std::vector<Stencil> down = Axis{size, 5, output_row()}.backward();
    std::vector<Stencil> across = Axis{size, 2 * size, outputs}.backward();

    void read_row(long row, const Vector* output_grad, Vector* bias_grad) {
        const Vector* grad = output_grad + row * output_row();
        for (long channel = 0; channel < outputs; ++channel) {
            Vector sum = {};
            for (long column = 0; column < 2 * size; ++column) sum += grad[column * outputs + channel];
            bias_grad[channel] += sum;
        }
        for (long i = 0; i < 2 * size; ++i)
            across[i].copy(grad, outputs, narrow_rows + row % 5 * output_row() + i * outputs);
    }

    Row gather_taps(long source) {
        for (long column = 0; column < size; ++column)
            for (long tap = 0; tap < 2; ++tap) {
                Vector* const target = tap_grads + column * pitch() + tap * 2 * outputs;
                down[2 * source + tap].copy(narrow_rows + column * 2 * outputs, 2 * outputs, target);
            }
        return {tap_grads, size, taps(), pitch()};
    }

public:
    explicit Backward(const Stage& stage) : Stage(stage) {}

    // Adds to `grads`, which has a vector for each parameter.
    void run(
        const float* parameters, const Vector* input, const Vector* output_grad, Vector* input_grad, Vector* grads
    ) {
        for (long source = 0, row = 0; source < size; ++source) {
            for (; row < std::min(2 * source + 3, 2 * size); ++row) read_row(row, output_grad, grads + bias_at());
            const Row of_taps = gather_taps(source), pixels{input + source * input_row(), size, inputs, inputs};
            Vector* const target = input_grad + source * input_row();
            const long ahead = source + 1 < size ? size : 0;
            const auto store = [pixels, target, ahead, follows_elu = !is_first](long pixel, long channel, Vector sum) {
                __builtin_prefetch(&pixels.at(pixel + ahead, channel), 0, 2);  // the next row comes from main memory
                if (follows_elu) sum = elu_backward(pixels.at(pixel, channel), sum);
                target[pixel * pixels.pitch + channel] = sum;
            };
            mix(of_taps, parameters + weight_at, inputs, 1, inputs, store);
            add_outer_products(of_taps, pixels, grads + weight_at);
        }
    }
};

// A batch of square images as Python passes it. Lanes beyond the batch's end are read as zeros.
struct Images {
    long size, channels, batch;

    long vectors() const { return size * channels * size; }

    // Calls `visit` with each vector's place in the batch's images and in the tile, and its bytes that hold scenes.
    template <class Visit>
    void each(long scene, Visit visit) const {
        const size_t bytes = std::min(LANES, batch - scene) * sizeof(float);
        for (long row = 0, outside = scene; row < size; ++row)
            for (long channel = 0; channel < channels; ++channel)
                for (long column = 0; column < size; ++column, outside += batch) {
                    const long inside = (row * size + column) * channels + channel;
                    if (bytes == sizeof(Vector))
                        visit(outside, inside, sizeof(Vector));  // a copy of a constant length is one instruction
                    else
                        visit(outside, inside, bytes);
                }
    }

    void read(const float* images, long scene, Vector* tile) const {
        each(scene, [=](long outside, long inside, size_t bytes) {
            tile[inside] = Vector{};
            std::memcpy(tile + inside, images + outside, bytes);
        });
    }

    void write(const Vector* tile, long scene, float* images) const {
        each(scene, [=](long outside, long inside, size_t bytes) {
            std::memcpy(images + outside, tile + inside, bytes);
        });
    }
};

std::vector<Stage> stages_between(Images input, Images output) {
    std::vector<Stage> stages;
    for (long size = input.size, input_at = 0, weight_at = 0; size < output.size; size *= 2) {
        const bool is_last = 2 * size == output.size;
        const long outputs = is_last ? output.channels : input.channels;
        stages.push_back({size, input.channels, outputs, size == input.size, is_last, input_at, weight_at});
        input_at = stages.back().output_at();
        weight_at = stages.back().bias_at() + outputs;
    }
    return stages;
}

}  // namespace

// `activations` gets the input of every stage, tile after tile. It starts at a multiple of 64 bytes, and has room
// for a batch that is rounded up to a multiple of 16 scenes.
extern "C" void forward(
    long size, long channels, long image_size, long outputs, long batch,
    const float* x, const float* parameters, float* image, float* activations
) {
    const Images input{size, channels, batch}, output{image_size, outputs, batch};
    const std::vector<Stage> stages = stages_between(input, output);
    std::vector<Forward> passes(stages.begin(), stages.end());
    Buffer result(output.vectors());
    for (long scene = 0; scene < batch; scene += LANES) {
        Vector* const tile = reinterpret_cast<Vector*>(activations + scene * stages.back().output_at());
        input.read(x, scene, tile);
        for (size_t i = 0; i < stages.size(); ++i) {
            Vector* const target = stages[i].is_last ? result : tile + stages[i].output_at();
            passes[i].run(parameters, tile + stages[i].input_at, target);
        }
        output.write(result, scene, image);
    }
}

extern "C" void backward(
    long size, long channels, long image_size, long outputs, long batch,
    const float* activations, const float* parameters, const float* image_grad, float* x_grad, float* parameters_grad
) {
    const Images input{size, channels, batch}, output{image_size, outputs, batch};
    const std::vector<Stage> stages = stages_between(input, output);
    std::vector<Backward> passes(stages.begin(), stages.end());
    const long saved = stages.back().output_at(), count = stages.back().bias_at() + outputs;
    Buffer tile_grad(saved + output.vectors()), grads(count);
    for (long scene = 0; scene < batch; scene += LANES) {
        const Vector* const tile = reinterpret_cast<const Vector*>(activations + scene * saved);
        output.read(image_grad, scene, tile_grad + saved);
        for (long i = stages.size() - 1; i >= 0; --i) {
            const long input_at = stages[i].input_at;
            passes[i].run(parameters, tile + input_at, tile_grad + stages[i].output_at(), tile_grad + input_at, grads);
        }
        input.write(tile_grad, scene, x_grad);
    }
    for (long i = 0; i < count; ++i) {
        double total = 0;
        for (long lane = 0; lane < LANES; ++lane) total += grads[i][lane];
        parameters_grad[i] = total;
    }
}
