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

// Memory that will soon be needed. Products ask for it a little at a time, so that it arrives while they compute.
struct Ahead {
    const long* ranges;  // for each its slot, the bytes of one member, and 1 if it is the next member's turn
    long count, member, done;
    char** memory;

    void fetch(long lines) {
        for (; lines && count; --lines) {
            __builtin_prefetch(memory[ranges[0]] + (member + ranges[2]) * ranges[1] + done, 0, 2);
            if ((done += 64) >= ranges[1]) ranges += 3, --count, done = 0;
        }
    }
};

// Where a kernel has one result, that is its first operand.
struct Block {
    const long* sizes;
    long count;
    Operand operands[9];
    float* spare;  // `SPARE` numbers that a kernel may use as it likes
    Ahead* ahead;
};

constexpr long SPARE = 1 << 18;

#define KERNEL(name) extern "C" void kernel_##name(const Block& block)
