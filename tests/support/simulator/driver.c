/* Stands in for libcuda.so.1, and runs the kernels that `translate.py` has made of the PTX.
 * It is stricter than a GPU: it also faults on a race in shared memory, and on a divided warp. */
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

enum { DONE, AT_BARRIER, AT_EXCHANGE };
enum { WARP = 32, MOST_THREADS = 1024, SHARED_BYTES = 48 * 1024, MANY = -1 };
enum { INVALID_VALUE = 1, NOT_INITIALISED = 3, NO_CONTEXT = 201, BAD_PTX = 218, NOT_FOUND = 500 };
enum { BAD_ADDRESS = 700, MISALIGNED = 716, LAUNCH_FAILED = 719 };
static const u64 BASE = 0x7f0000000000; /* so that a cut address or a null one faults */

struct kernel {
    const char *name;
    int (*run)(void *registers, u32 *resume);
    u32 register_bytes, parameters, most_threads;
};

static u8 *memory, shared[SHARED_BYTES];
static u64 memory_bytes, parameter[64];
static u32 tid, ntid, block_x, block_y, shared_bytes, offered[WARP][8], exchanged[WARP][8];
static int fault, is_initialised, has_context;
static const char *running;
static jmp_buf stop;

/* A phase is the time between two barriers. */
static u64 phase, first_phase;
static struct { u64 written, read; int writer, reader; } last[SHARED_BYTES / 4];

static _Noreturn void fail(int code, const char *why, u64 number) {
    fprintf(stderr, "%s: %s (%#lx), in thread %u of block %u\n", running, why, number, tid, block_x);
    fault = code;
    longjmp(stop, 1);
}

static u8 *in_global(u64 address, u32 size, int writes) {
    if (address - BASE >= memory_bytes || address - BASE + size > memory_bytes)
        fail(BAD_ADDRESS, "outside the device's memory", address);
    if (address & (size - 1)) fail(MISALIGNED, "misaligned", address);
    return memory + (address - BASE);
}

static u8 *in_shared(u64 address, u32 size, int writes) {
    if (address >= shared_bytes || address + size > shared_bytes) fail(BAD_ADDRESS, "outside shared memory", address);
    if (address & (size - 1)) fail(MISALIGNED, "misaligned in shared memory", address);
    for (u64 word = address / 4; word * 4 < address + size; word++) {
        int by_others = last[word].read == phase && last[word].reader != tid;
        if ((last[word].written == phase && last[word].writer != tid) || (writes && by_others))
            fail(LAUNCH_FAILED, "a race in shared memory", address);
        if (writes) last[word].written = phase, last[word].writer = tid;
        else if (last[word].written < first_phase) fail(LAUNCH_FAILED, "shared memory is read before it is written", address);
        else last[word].read = phase, last[word].reader = by_others ? MANY : tid;
    }
    return shared + address;
}

INLINE float as_f32(u32 bits) { return ((union { u32 bits; float value; }){bits}).value; }
INLINE u32 of_f32(float value) { return ((union { float value; u32 bits; }){value}).bits; }
INLINE _Float16 as_f16(u16 bits) { return ((union { u16 bits; _Float16 value; }){bits}).value; }
INLINE u16 of_f16(_Float16 value) { return ((union { _Float16 value; u16 bits; }){value}).bits; }

static s32 truncated(float x) { return x != x ? 0 : x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : (s32)x; }

static u32 dp4a(u32 a, u32 b, u32 total) {
    for (int shift = 0; shift < 32; shift += 8) total += (u8)(a >> shift) * (s8)(b >> shift);
    return total;
}

static u32 prmt(u32 a, u32 b, u32 selectors) {
    u32 result = 0;
    for (int n = 0; n < 4; n++, selectors >>= 4) {
        s8 byte = ((u64)b << 32 | a) >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * n;
    }
    return result;
}

/* A fragment is opaque, so this one lies as no kernel would guess: the last lane has its start. */
static u32 part_of(u32 lane) { return WARP - 1 - lane % WARP; }

/* The PTX ISA wants every row to start at a multiple of the size of a fragment, which is 32 bytes. */
static u8 *fragment(u64 address, u32 stride, u32 size, int writes) {
    if (address % 32) fail(MISALIGNED, "a misaligned fragment", address);
    if (stride * size % 32) fail(MISALIGNED, "a fragment with misaligned rows", stride * size);
    address += (part_of(tid) / 2 * stride + part_of(tid) % 2 * 8) * size;
    if (size == 4) in_shared(address + 16, 16, writes);
    return in_shared(address, 16, writes);
}

static void wmma_load(u32 *words, u64 address, u32 stride) {
    memcpy(words, fragment(address, stride, 2, 0), 16);
    memcpy(words + 4, words, 16);
}

static float half_at(int operand, int element) {
    return as_f16(exchanged[part_of(element / 8)][4 * operand + element % 8 / 2] >> 16 * (element % 2));
}

static void wmma_mma(u32 *sums) {
    for (int n = 0, element = 8 * part_of(tid); n < 8; n++, element++)
        for (int p = 0; p < 16; p++)
            sums[n] = of_f32(as_f32(sums[n]) + half_at(0, element / 16 * 16 + p) * half_at(1, p * 16 + element % 16));
}

#include "kernels.c" /* PTX and KERNELS */

/* Runs each warp up to its next barrier. Blocks take turns to go backwards, which brings races out. */
static void run_block(const struct kernel *kernel, u8 *registers) {
    u32 resume[MOST_THREADS] = {0}, warps = ntid / WARP, flip = (block_x + phase) % 2;
    int state = AT_BARRIER;
    for (first_phase = ++phase; state != DONE; phase++) {
        for (u32 turn = 0; turn < warps; turn++) {
            u32 first = WARP * (flip ? warps - 1 - turn : turn);
            do {
                for (u32 lane = 0; lane < WARP; lane++) {
                    tid = first + (flip ? WARP - 1 - lane : lane);
                    state = kernel->run(registers + tid * kernel->register_bytes, &resume[tid]);
                }
                for (tid = first; tid < first + WARP; tid++)
                    if (resume[tid] != resume[first]) fail(LAUNCH_FAILED, "a warp is divided", resume[tid]);
                memcpy(exchanged, offered, sizeof offered);
            } while (state == AT_EXCHANGE);
        }
        for (tid = 0; tid < ntid; tid += WARP)
            if (resume[tid] != resume[0]) fail(LAUNCH_FAILED, "a barrier is missed", resume[tid]);
    }
}

/* SIMULATOR_FAILS is a call and the code that it is to give, as in "cuInit 100".
 * With SIMULATOR_CARD, there is a device only for a process that is shown just that one. */
static int staged(const char *call) {
    const char *wanted = getenv("SIMULATOR_FAILS");
    return wanted && !strncmp(wanted, call, strlen(call)) ? atoi(strchr(wanted, ' ')) : 0;
}

#define ENTER(is_ready, code)                      \
    if (staged(__func__)) return staged(__func__); \
    if (!(is_ready)) return code
#define IN_CONTEXT ENTER(has_context && !fault, fault ? fault : NO_CONTEXT)

API int cuInit(unsigned flags) {
    const char *card = getenv("SIMULATOR_CARD"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    ENTER(!card || (visible && !strcmp(card, visible)), 100);
    is_initialised = 1;
    return 0;
}

API int cuDeviceGet(int *device, int ordinal) {
    ENTER(is_initialised, NOT_INITIALISED);
    return *device = ordinal ? INVALID_VALUE : 0;
}

API int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "a simulator");
    return 0;
}

/* The clock and the width of an RTX 4060's memory. */
API int cuDeviceGetAttribute(int *value, int which, int device) {
    return (*value = which == 36 ? 8500000 : which == 37 ? 128 : 0) ? 0 : INVALID_VALUE;
}

API int cuDevicePrimaryCtxRetain(void **context, int device) {
    ENTER(is_initialised, NOT_INITIALISED);
    *context = &has_context;
    return 0;
}

API int cuCtxSetCurrent(void *context) { return (has_context = context == &has_context) ? 0 : NO_CONTEXT; }

API int cuModuleLoadDataEx(void **module, const char *image, unsigned count, int *options, void **values) {
    if (count == 2 && options[0] == 5 && options[1] == 6) snprintf(values[0], (size_t)values[1], "the compiler's log");
    IN_CONTEXT;
    *module = (void *)KERNELS;
    return strcmp(image, PTX) ? BAD_PTX : 0;
}

API int cuModuleGetFunction(const struct kernel **found, const struct kernel *module, const char *name) {
    for (*found = module; (*found)->name; ++*found)
        if (!strcmp((*found)->name, name)) return 0;
    return NOT_FOUND;
}

API int cuMemAlloc_v2(u64 *address, size_t bytes) {
    IN_CONTEXT;
    if (memory || !bytes) return INVALID_VALUE;
    memset(memory = malloc(memory_bytes = bytes), 0xff, bytes);
    *address = BASE;
    return 0;
}

#define WITHIN(address, bytes) \
    IN_CONTEXT;                \
    if (address < BASE || address - BASE + bytes > memory_bytes) return INVALID_VALUE

API int cuMemsetD8_v2(u64 address, u8 value, size_t bytes) {
    WITHIN(address, bytes);
    return !memset(memory + (address - BASE), value, bytes);
}

API int cuMemcpyHtoD_v2(u64 address, const void *source, size_t bytes) {
    WITHIN(address, bytes);
    return !memcpy(memory + (address - BASE), source, bytes);
}

API int cuMemcpyDtoH_v2(void *destination, u64 address, size_t bytes) {
    WITHIN(address, bytes);
    return !memcpy(destination, memory + (address - BASE), bytes);
}

/* As with a real driver, a kernel's fault is reported by the next call. */
API int cuLaunchKernel(const struct kernel *kernel, u32 grid_x, u32 grid_y, u32 grid_z, u32 threads, u32 threads_y,
                       u32 threads_z, u32 dynamic_bytes, void *stream, u64 **values, void **extra) {
    IN_CONTEXT;
    if (!grid_x || grid_x >> 31 || !grid_y || grid_y >> 16 || grid_z * threads_y * threads_z != 1) return INVALID_VALUE;
    if (!threads || threads % WARP || threads > kernel->most_threads || values[kernel->parameters]) return INVALID_VALUE;
    for (u32 index = 0; index < kernel->parameters; index++) {
        if (!values[index]) return INVALID_VALUE;
        parameter[index] = *values[index];
    }
    u8 *registers = malloc((ntid = threads) * kernel->register_bytes);
    running = kernel->name;
    if (!setjmp(stop)) {
        for (block_y = 0; block_y < grid_y; block_y++)
            for (block_x = 0; block_x < grid_x; block_x++) run_block(kernel, registers);
    }
    free(registers);
    return 0;
}

API int cuCtxSynchronize(void) {
    IN_CONTEXT;
    return 0;
}

API int cuGetErrorName(int code, const char **name) {
    switch (code) {
    case INVALID_VALUE: *name = "CUDA_ERROR_INVALID_VALUE"; return 0;
    case 2: *name = "CUDA_ERROR_OUT_OF_MEMORY"; return 0;
    case 100: *name = "CUDA_ERROR_NO_DEVICE"; return 0;
    case BAD_PTX: *name = "CUDA_ERROR_INVALID_PTX"; return 0;
    case 222: *name = "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"; return 0;
    case BAD_ADDRESS: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; return 0;
    case MISALIGNED: *name = "CUDA_ERROR_MISALIGNED_ADDRESS"; return 0;
    case LAUNCH_FAILED: *name = "CUDA_ERROR_LAUNCH_FAILED"; return 0;
    default: return INVALID_VALUE;
    }
}
