// What a kernel is given: one member's part of some tensors, over the last two or three dimensions of an instruction.

#pragma once

static_assert(sizeof(long) == sizeof(char*));

// In the order of `TYPES` in instructions.py.
enum Type : long { FLOAT, BOOL, UINT8, INT32, INT64, DOUBLE };
constexpr long BYTES[] = {4, 1, 1, 4, 8, 8};

struct Operand {
    char* data;
    Type type;
    const long* strides;  // in numbers

    float* floats() const { return reinterpret_cast<float*>(data); }
};

// Where a kernel has one result, that is its first operand.
struct Block {
    const long* sizes;
    long count;
    Operand operands[9];
    float* spare;  // `SPARE` numbers that a kernel may use as it likes
};

constexpr long SPARE = 1 << 18;

#define KERNEL(name) extern "C" void kernel_##name(const Block& block)
