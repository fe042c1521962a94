// Takes rows from a table, or adds to them, over (count, the table's count, width). The operands are the values, the
// table, and for each row of the values its index in the table. A pack's rules have brought that into range.

#pragma once
#include "block.h"
#include "vectors.h"

template <bool ADDS>
static void by_rows(const Block& block) {
    const long width = block.sizes[2];
    const Operand& rows = block.operands[2];
    for (long i = 0; i < block.sizes[0]; ++i) {
        const long row = reinterpret_cast<long*>(rows.data)[i * rows.strides[0]];
        if (row < 0 || row >= block.sizes[1]) __builtin_trap();
        float *values = block.operands[0].floats() + i * width, *own = block.operands[1].floats() + row * width;
        for (long at = 0, left = width; left > 0; at += LANES, left -= LANES)
            if (ADDS) store(own + at, load(own + at, left) + load(values + at, left), left);
            else store(values + at, load(own + at, left), left);
    }
}

KERNEL(take_rows) { by_rows<false>(block); }
KERNEL(add_rows) { by_rows<true>(block); }
