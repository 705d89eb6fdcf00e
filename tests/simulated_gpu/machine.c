// Runs one launch of an assembled kernel. Blocks run one after another, and each thread until it must wait.
// Instead of relying on luck with interleavings, every byte remembers who touched it, and races are errors.
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t u64;
typedef int64_t i64;

// The assembler reads these four lists.
enum Code { MOV, ADD, SUB, MUL, MULHI, DIV, REM, ABS, NEG, MIN, MAX, AND, OR, XOR, SHL, SHR, POPC, CLZ, BREV, PRMT, SHF,
            BFE, SELP, SETP, CVT, FMA, SQRT, COPYSIGN, LD, ST, ATOM, CAS, EXCH, SHFL, BARRIER, FENCE, BRA, JUMP, EXIT };
enum Space { GENERIC, GLOBAL, SHARED, LOCAL };
enum Mode { PLAIN, VOLATILE, NC, RNI, RZI, RMI, RPI, LEFT, RIGHT };
enum Special { TID, CTAID, NCTAID, NTID };

// A comparison is the set of outcomes for which it holds.
enum { BELOW = 1, SAME = 2, ABOVE = 4, UNORDERED = 8 };
enum { RUNNING, AT_SHUFFLE, AT_BARRIER, DONE };

typedef struct { int kind, bits; } Type;
typedef struct {
    int code;
    Type type, source;
    int mode, space, alignment, guard, negated, result, a, b, c;
} Instruction;

typedef struct { uint32_t epoch, thread, phase, manner; } Touch;
typedef struct { Touch write, read; } History;
typedef struct { char *bytes; u64 size; History *history; } Memory;
typedef struct { u64 *registers; char *frame; int next, state; } Thread;

// No process can map these addresses. An allocation's number is in the middle bits.
#define GLOBAL_WINDOW (4ull << 60)
#define SHARED_WINDOW (2ull << 60)
#define LOCAL_WINDOW (1ull << 60)
#define OFFSET_BITS 36
#define MOST_ALLOCATIONS 65536

static Memory allocations[MOST_ALLOCATIONS], shared;
static u64 frame_bytes, seed = 1;
static uint32_t launches, blocks_run, phase, block, width, current, *fenced_in;
static int has_acquired, has_made_atomic, position;
static jmp_buf escape;
char complaint[200];
u64 steps;

static void fail(const char *what, u64 detail) {
    snprintf(complaint, sizeof complaint, "%d %s (%#llx), in thread %u of block %u", position, what,
             (unsigned long long)detail, current % width, block);
    longjmp(escape, 1);
}

u64 allocate(u64 size) {
    static u64 number;
    do number = (number + 1) % MOST_ALLOCATIONS; while (allocations[number].bytes);
    allocations[number] = (Memory){memset(malloc(size), 0xFF, size), size, calloc(size, sizeof(History))};
    return GLOBAL_WINDOW | number << OFFSET_BITS;
}

static Memory *allocation_of(u64 address) {
    u64 number = (address - GLOBAL_WINDOW) >> OFFSET_BITS;
    return number < MOST_ALLOCATIONS && allocations[number].bytes ? &allocations[number] : NULL;
}

void release(u64 address) {
    Memory *memory = allocation_of(address);
    free(memory->bytes), free(memory->history), memory->bytes = NULL;
}

// Where these bytes of device memory are kept, or null.
char *locate(u64 address, u64 size) {
    Memory *memory = allocation_of(address);
    u64 offset = address & ((1ull << OFFSET_BITS) - 1);
    return memory && offset + size <= memory->size ? memory->bytes + offset : NULL;
}

// Barriers order the threads of a block. Blocks are ordered by a fence, an atomic operation, and another fence.
static int races(Touch earlier, uint32_t epoch) {
    if (earlier.epoch != epoch || earlier.thread == current) return 0;
    uint32_t other = earlier.thread / width;
    if (other == block) return earlier.phase == phase;
    return !has_acquired || earlier.phase + (earlier.thread % width != 0) >= fenced_in[other];
}

static char *access(Thread *thread, const Instruction *in, u64 address, const u64 *stored) {
    u64 size = in->type.bits / 8;
    if (address % in->alignment) fail("a misaligned access", address);
    address += in->space == SHARED ? SHARED_WINDOW : in->space == LOCAL ? LOCAL_WINDOW : 0;
    if (in->space != GLOBAL && address - LOCAL_WINDOW < frame_bytes && address - LOCAL_WINDOW + size <= frame_bytes)
        return thread->frame + (address - LOCAL_WINDOW);
    int is_shared = in->space != GLOBAL && address >> 60 == SHARED_WINDOW >> 60, is_atomic = in->code >= ATOM;
    Memory *memory = is_shared ? &shared : allocation_of(address);
    u64 offset = is_shared ? address - SHARED_WINDOW : address & ((1ull << OFFSET_BITS) - 1);
    if (!memory || offset + size > memory->size) fail("an access outside the device's memory", address);
    Touch now = {is_shared ? blocks_run : launches, current, phase, is_atomic ? ATOM : in->mode};
    int changes = !stored || memcmp(memory->bytes + offset, stored, size);
    for (History *byte = memory->history + offset; byte < memory->history + offset + size; byte++) {
        int was_written = byte->write.epoch == now.epoch, was_atomic = byte->write.manner == ATOM;
        if (in->code == LD) {
            if (in->mode == NC && was_written) fail("a non-coherent load of what this kernel wrote", address);
            if (!was_atomic && races(byte->write, now.epoch)) fail("a read that races with a write", address);
            if (!races(byte->read, now.epoch) && in->mode != VOLATILE) byte->read = now;
            continue;
        }
        if (byte->read.epoch == now.epoch && byte->read.manner == NC) fail("a write under a non-coherent load", address);
        if (!is_atomic && races(byte->read, now.epoch)) fail("a write that races with a read", address);
        if (changes && !(is_atomic && was_atomic) && !(was_atomic && in->mode == VOLATILE) && races(byte->write, now.epoch))
            fail("a write that races with another", address);
        byte->write = now;
    }
    return memory->bytes + offset;
}

static u64 fitted(u64 value, Type type) {
    int spare = 64 - type.bits;
    return type.kind == 's' ? (u64)((i64)(value << spare) >> spare) : value << spare >> spare;
}

static double real(u64 bits, Type type) {
    float narrow;
    double wide;
    memcpy(&narrow, &bits, 4), memcpy(&wide, &bits, 8);
    return type.bits == 32 ? narrow : wide;
}

static u64 encoded(double value, Type type) {
    u64 bits = 0;
    float narrow = value;
    type.bits == 32 ? memcpy(&bits, &narrow, 4) : memcpy(&bits, &value, 8);
    return bits;
}

static int compared(u64 a, u64 b, Type type) {
    if (type.kind == 'f') {
        double x = real(a, type), y = real(b, type);
        return x < y ? BELOW : x == y ? SAME : x > y ? ABOVE : UNORDERED;
    }
    return a == b ? SAME : (type.kind == 's' ? (i64)a < (i64)b : a < b) ? BELOW : ABOVE;
}

// Rounding a float64 result to float32 gives the correctly rounded one, but for a fused multiply-add.
static u64 on_floats(int code, Type type, u64 a, u64 b, u64 c) {
    double x = real(a, type), y = real(b, type), z = real(c, type);
    u64 sign = 1ull << (type.bits - 1);
    switch (code) {
    case ADD: return encoded(x + y, type);
    case SUB: return encoded(x - y, type);
    case MUL: return encoded(x * y, type);
    case DIV: return encoded(x / y, type);
    case FMA: return encoded(type.bits == 32 ? fmaf(x, y, z) : fma(x, y, z), type);
    case SQRT: return encoded(sqrt(x), type);
    case MIN: return x == y ? a | b : encoded(fmin(x, y), type);
    case MAX: return x == y ? a & b : encoded(fmax(x, y), type);
    case ABS: return a & ~sign;
    case NEG: return a ^ sign;
    case COPYSIGN: return (a & sign) | (b & ~sign);
    }
    return fail("no such operation on floats", code), 0;
}

static u64 on_integers(int code, Type type, u64 a, u64 b) {
    int is_signed = type.kind == 's';
    u64 reversed = 0;
    switch (code) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case MULHI: return is_signed ? (u64)((__int128)(i64)a * (i64)b >> type.bits) : (unsigned __int128)a * b >> type.bits;
    case DIV: return !b ? -1ull : !is_signed ? a / b : (i64)b == -1 ? -a : (u64)((i64)a / (i64)b);
    case REM: return !b ? -1ull : !is_signed ? a % b : (i64)b == -1 ? 0 : (u64)((i64)a % (i64)b);
    case ABS: return (i64)a < 0 ? -a : a;
    case NEG: return -a;
    case MIN: return compared(a, b, type) == BELOW ? a : b;
    case MAX: return compared(a, b, type) == ABOVE ? a : b;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case EXCH: return b;
    case POPC: return __builtin_popcountll(a);
    case CLZ: return (a ? __builtin_clzll(a) : 64) - (64 - type.bits);
    case BREV:
        for (int bit = 0; bit < type.bits; bit++) reversed = reversed << 1 | (a >> bit & 1);
        return reversed;
    }
    return fail("no such operation on integers", code), 0;
}

static u64 converted(const Instruction *in, u64 a) {
    Type to = in->type, from = in->source;
    if (from.kind != 'f' && to.kind != 'f') return a;
    if (from.kind != 'f' && to.bits == 32) return encoded(from.kind == 's' ? (float)(i64)a : (float)a, to);
    if (from.kind != 'f') return encoded(from.kind == 's' ? (double)(i64)a : (double)a, to);
    double x = real(a, from);
    x = in->mode == RNI ? rint(x) : in->mode == RZI ? trunc(x) : in->mode == RMI ? floor(x) : in->mode == RPI ? ceil(x) : x;
    if (to.kind == 'f') return encoded(x, to);
    u64 top = 1ull << (to.bits - 1);
    if (isnan(x)) return from.bits == 64 || to.bits == 64 ? top : 0;
    if (to.kind == 's') return x >= (double)top ? top - 1 : x <= -(double)top ? top : (u64)(i64)x;
    return x >= 2.0 * top ? -1ull : x <= 0 ? 0 : (u64)x;
}

static u64 flushed(u64 bits) { return bits & 0x7F800000 ? bits : bits & 0x80000000; }

static u64 atomically(Thread *thread, const Instruction *in, u64 address, u64 b, u64 c) {
    char *place = access(thread, in, address, NULL);
    u64 old = 0, new;
    memcpy(&old, place, in->type.bits / 8);
    old = fitted(old, in->type), has_made_atomic = 1;
    if (in->code == CAS) new = old == b ? c : old;
    else if (in->type.kind != 'f') new = on_integers(in->mode, in->type, old, b);
    else if (in->type.bits == 32) new = flushed(on_floats(ADD, in->type, flushed(old), flushed(b), 0));
    else new = on_floats(ADD, in->type, old, b, 0);
    memcpy(place, &new, in->type.bits / 8);
    return old;
}

static u64 permuted(u64 bytes, u64 picks) {
    u64 result = 0;
    for (int k = 0; k < 4; k++, picks >>= 4) {
        u64 byte = bytes >> 8 * (picks & 7) & 0xFF;
        result |= (picks & 8 ? (byte >> 7) * 0xFF : byte) << 8 * k;
    }
    return result;
}

static void run(Thread *thread, const Instruction *program) {
    u64 *registers = thread->registers;
    while (thread->state == RUNNING) {
        const Instruction *in = &program[position = thread->next++];
        steps++;
        if ((int)(registers[in->guard] & 1) == in->negated) continue;
        Type type = in->type;
        u64 first = registers[in->a], a = fitted(first, in->source), b = fitted(registers[in->b], type);
        u64 c = fitted(registers[in->c], type), count = (uint32_t)registers[in->b], result = 0;
        switch (in->code) {
        case MOV: result = a; break;
        case SELP: result = c & 1 ? a : b; break;
        case SETP: registers[in->result] = (compared(a, b, type) & in->mode) != 0; continue;
        case POPC: case CLZ: registers[in->result] = on_integers(in->code, type, a, 0); continue;
        case CVT: result = converted(in, a); break;
        case SHL: result = count < (u64)type.bits ? a << count : 0; break;
        case SHR: result = type.kind == 's' ? (u64)((i64)a >> (count < 63 ? count : 63)) : count < 64 ? a >> count : 0; break;
        case SHF: result = in->mode == LEFT ? (b << 32 | a) << c >> 32 : (b << 32 | a) >> c; break;
        case PRMT: result = permuted(b << 32 | a, c); break;
        case BFE: result = fitted(a >> (count & 0xFF), (Type){type.kind, c & 0xFF}); break;
        case LD: memcpy(&result, access(thread, in, first, NULL), type.bits / 8); break;
        case ST: memcpy(access(thread, in, first, &b), &b, type.bits / 8); continue;
        case ATOM: case CAS: result = atomically(thread, in, first, b, c); break;
        case FENCE: has_acquired |= has_made_atomic, fenced_in[block] = phase + 1; continue;
        case SHFL: thread->state = AT_SHUFFLE; continue;
        case BARRIER: thread->state = AT_BARRIER; continue;
        case EXIT: thread->state = DONE; continue;
        case BRA: thread->next = in->mode; continue;
        case JUMP: thread->next = first; continue;
        default: result = type.kind == 'f' ? on_floats(in->code, type, a, b, c) : on_integers(in->code, type, a, b);
        }
        registers[in->result] = fitted(result, type);
    }
}

static int all_wait_alike(Thread *threads, uint32_t count, int state) {
    for (uint32_t k = 0; k < count; k++)
        if (threads[k].state != state || (state != DONE && threads[k].next != threads->next)) return 0;
    return 1;
}

static void shuffle_warp(Thread *warp, const Instruction *in) {
    u64 values[32];
    for (int lane = 0; lane < 32; lane++) values[lane] = (uint32_t)warp[lane].registers[in->a];
    for (int lane = 0; lane < 32; lane++) {
        warp[lane].registers[in->result] = values[lane ^ (warp[lane].registers[in->b] & 31)];
        warp[lane].state = RUNNING;
    }
}

static uint32_t *in_random_order(uint32_t *order, uint32_t count) {
    for (uint32_t k = 0; k < count; k++) {
        seed = seed * 6364136223846793005ull + 1442695040888963407ull;
        uint32_t other = (seed >> 33) % (k + 1);
        order[k] = order[other], order[other] = k;
    }
    return order;
}

static void run_block(Thread *threads, const Instruction *program) {
    uint32_t order[1024] = {0};
    while (!all_wait_alike(threads, width, DONE)) {
        in_random_order(order, width);
        for (uint32_t k = 0; k < width; k++) current = block * width + order[k], run(&threads[order[k]], program);
        int has_moved = all_wait_alike(threads, width, DONE);
        for (Thread *warp = threads; warp + 32 <= threads + width; warp += 32)
            if (all_wait_alike(warp, 32, AT_SHUFFLE)) shuffle_warp(warp, &program[warp->next - 1]), has_moved = 1;
        if (all_wait_alike(threads, width, AT_BARRIER)) {
            for (uint32_t k = 0; k < width; k++) threads[k].state = RUNNING;
            phase++, has_moved = 1;
        }
        if (!has_moved) fail("a barrier or a shuffle that not all threads reach", 0);
    }
}

// `initial` holds every register of a thread at its start. Gives whether there is a complaint.
int launch(const Instruction *program, const u64 *initial, u64 registers, u64 blocks, u64 threads, u64 shared_bytes, u64 local_bytes) {
    Thread states[1024];
    u64 *files = malloc(threads * registers * 8);
    char *frames = malloc(threads * local_bytes + 1);
    uint32_t *order = in_random_order(calloc(blocks, 4), blocks);
    shared = (Memory){malloc(shared_bytes + 1), shared_bytes, calloc(shared_bytes + 1, sizeof(History))};
    launches++, width = threads, frame_bytes = local_bytes, fenced_in = calloc(blocks, 4), complaint[0] = 0;
    if (!setjmp(escape))
        for (u64 number = 0; number < blocks; number++) {
            block = order[number], blocks_run++, phase = has_acquired = has_made_atomic = 0;
            memset(shared.bytes, 0xFF, shared_bytes), memset(frames, 0xFF, threads * local_bytes);
            for (u64 k = 0; k < threads; k++) {
                u64 *file = memcpy(files + k * registers, initial, registers * 8);
                file[TID] = k, file[CTAID] = block, file[NCTAID] = blocks, file[NTID] = threads;
                states[k] = (Thread){file, frames + k * local_bytes, 0, RUNNING};
            }
            run_block(states, program);
        }
    free(files), free(frames), free(order), free(shared.bytes), free(shared.history), free(fenced_in);
    return complaint[0] != 0;
}

// The one symbol that `cuda-bindings` looks for in the driver. It finds all others through it.
int (*find_function)(const char *, void **, int, u64, int *);
int cuGetProcAddress_v2(const char *name, void **function, int version, u64 flags, int *status) {
    return find_function(name, function, version, flags, status);
}
