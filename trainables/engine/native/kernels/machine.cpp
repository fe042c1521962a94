// Runs a list of instructions for one member after another, so that a member's step stays in the processor's cache.
//
// An instruction is a row of longs: the kernel's address, the numbers of dimensions, of those that the kernel leaves to
// us, and of operands; then the sizes; and for each operand its slot, its offset and the distance between members in
// bytes, its type, and its strides. A slot is an index into the memory that the caller gives, or one of the two below.

#include <pthread.h>

#include "elementwise.h"
#include "products.h"
#include "reductions.h"
#include "rows.h"

// A number stands in the place of the offset. Scratch memory is a thread's own, and begins with the kernels' spare.
constexpr long NUMBER = -1, SCRATCH = -2;

using Kernel = void (*)(const Block&);

static void visit(Kernel kernel, const Block& block, long outer) {
    if (!outer) return kernel(block);
    Block inner = block;
    ++inner.sizes;
    for (long i = 0; i < block.count; ++i) ++inner.operands[i].strides;
    for (long turn = 0; turn < block.sizes[0]; ++turn) {
        visit(kernel, inner, outer - 1);
        for (long i = 0; i < block.count; ++i)
            inner.operands[i].data += block.operands[i].strides[0] * BYTES[block.operands[i].type];
    }
}

#ifdef TIME_KERNELS
// For benchmarks/operations.py: the processor's ticks in each kernel, by its address.
extern "C" long ticks[1 << 16];
long ticks[1 << 16];

struct Stopwatch {
    long &total, start = __rdtsc();
    ~Stopwatch() { total += __rdtsc() - start; }
};
#endif

struct Share {
    long *code, length;
    char **memory, *scratch;
    long start, stop;
    Ahead ahead;
};

static void* run_share(void* given) {
    const Share& share = *static_cast<Share*>(given);
    Block block;
    block.spare = reinterpret_cast<float*>(share.scratch);
    for (long member = share.start; member < share.stop; ++member) {
        Ahead ahead = share.ahead;
        ahead.member = member;
        block.ahead = &ahead;
        for (long* code = share.code; code < share.code + share.length;) {
            const long address = code[0], rank = code[1], outer = code[2];
            block.count = code[3];
            block.sizes = code + 4;
            code += 4 + rank;
            for (long i = 0; i < block.count; ++i, code += 4 + rank) {
                char* start = code[0] < 0 ? share.scratch + SPARE * sizeof(float) : share.memory[code[0]];
                char* data = code[0] == NUMBER ? reinterpret_cast<char*>(code + 1) : start + code[1] + member * code[2];
                block.operands[i] = {data, Type(code[3]), code + 4};
            }
#ifdef TIME_KERNELS
            const Stopwatch stopwatch{ticks[address / 16 & 0xffff]};
#endif
            visit(reinterpret_cast<Kernel>(address), block, outer);
        }
    }
    return nullptr;
}

extern "C" long spare_bytes() { return SPARE * sizeof(float); }

// Each thread has `bytes` of the scratch memory, and inherits the caller's treatment of denormals.
extern "C" void run(long* code, long length, long* ranges, long count, char** memory, char* scratch, long bytes,
                    long members, long threads) {
    Share shares[threads];
    pthread_t workers[threads];
    bool is_started[threads];
    for (long i = 0; i < threads; ++i) {
        shares[i] = {code,
                     length,
                     memory,
                     scratch + i * bytes,
                     members * i / threads,
                     members * (i + 1) / threads,
                     {ranges, count, 0, 0, memory}};
        is_started[i] = i > 0 && pthread_create(&workers[i], nullptr, run_share, &shares[i]) == 0;
    }
    for (long i = 0; i < threads; ++i)
        is_started[i] ? void(pthread_join(workers[i], nullptr)) : void(run_share(&shares[i]));
}
