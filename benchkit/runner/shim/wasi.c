/* The shim for WASI preview 1, without a C library. Paths are relative to the first preopened
 * folder. */
#include "shim.h"

#define WASI(name) __attribute__((import_module("wasi_snapshot_preview1"), import_name(#name))) int name
struct span {
    const char *bytes;
    uint32_t count;
};
WASI(args_sizes_get)(uint32_t *count, uint32_t *bytes);
WASI(args_get)(char **arguments, char *bytes);
WASI(clock_time_get)(int clock, int64_t precision, int64_t *time);
WASI(path_open)(int folder, int lookup, const char *path, uint32_t length, int how, int64_t rights,
                int64_t inherited, int flags, int *file);
WASI(fd_seek)(int file, int64_t offset, int whence, int64_t *position);
WASI(fd_read)(int file, struct span *spans, int count, uint32_t *moved);
WASI(fd_write)(int file, struct span *spans, int count, uint32_t *moved);
WASI(fd_close)(int file);
/* A subscription to a clock, which is the kind 0. Its timeout counts from the call. */
struct subscription {
    int64_t user_data, kind, clock, timeout, precision, flags;
};
WASI(poll_oneoff)(struct subscription *subscriptions, int64_t *events, int count, uint32_t *fired);
__attribute__((import_module("wasi_snapshot_preview1"), import_name("proc_exit"))) void proc_exit(int);

enum { PAGE = 65536, PREOPENED = 3, MAY_READ_AND_SEEK = 6, MONOTONIC = 1 };

char *bk_allocate(int64_t bytes) {
    if (bytes < 0 || bytes > INTPTR_MAX) return 0;
    long first = (long)__builtin_wasm_memory_grow(0, bytes / PAGE + 1);
    return first < 0 ? 0 : (char *)((uintptr_t)first * PAGE);
}

void _start(void) {
    uint32_t count, bytes;
    args_sizes_get(&count, &bytes);
    char **arguments = (char **)bk_allocate(count * sizeof *arguments + bytes);
    args_get(arguments, (char *)(arguments + count));
    proc_exit(start((int)count, arguments));
}

int64_t bk_clock(void) {
    int64_t time = 0;
    clock_time_get(MONOTONIC, 1, &time);
    return time;
}

int64_t bk_sleep_until(int64_t nanoseconds) {
    struct subscription timer = {.clock = MONOTONIC, .timeout = nanoseconds - bk_clock()};
    int64_t event[4];
    uint32_t fired;
    return timer.timeout > 0 ? poll_oneoff(&timer, event, 1, &fired) : 0;
}

static int open_file(const char *path) {
    int file, length = 0;
    while (path[length]) length++;
    return path_open(PREOPENED, 0, path, length, 0, MAY_READ_AND_SEEK, 0, 0, &file) ? -1 : file;
}

int64_t bk_file_size(const char *path) {
    int64_t size = -1;
    int file = open_file(path);
    if (file < 0) return -1;
    fd_seek(file, 0, 2, &size);
    fd_close(file);
    return size;
}

static int64_t read_all(int file, char *bytes, int64_t count) {
    const uint32_t most = 1 << 24; /* wasmtime refuses more than 128 MiB in one call */
    uint32_t done = 0, moved = 1;
    while (done < count && moved) {
        struct span rest = {bytes + done, count - done < most ? (uint32_t)count - done : most};
        if (fd_read(file, &rest, 1, &moved)) break;
        done += moved;
    }
    return done;
}

int64_t bk_read_file(const char *path, char *bytes, int64_t count) {
    int file = open_file(path);
    if (file < 0) return -1;
    int64_t done = read_all(file, bytes, count);
    fd_close(file);
    return done;
}

int64_t os_read_input(char *bytes, int64_t count) { return read_all(0, bytes, count); }

int64_t bk_write(const char *bytes, int64_t count) {
    struct span all = {bytes, (uint32_t)count};
    uint32_t moved = 0;
    fd_write(1, &all, 1, &moved);
    return moved;
}

int64_t bk_hand_over(void) { return 0; }

int64_t bk_use_cpu_clock(void) { return 0; }

int64_t bk_usage(int64_t numbers[3]) { return 0; }

int64_t bk_open_counters(int64_t core) { return 0; }

int64_t bk_read_counter(int64_t index) { return -1; }

int64_t bk_mark(int64_t call, int64_t lap) { return 0; }

int64_t bk_resident(void) { return (int64_t)__builtin_wasm_memory_size(0) * PAGE; }

/* WASI has none of these calls. wasm_host.py pins the process and sets its deadline. */
uint64_t os_capabilities(int word) { return 0; }
int64_t bk_pin(int64_t core) { return -1; }
int64_t bk_set_deadline(int64_t seconds) { return 0; }
int64_t bk_spawn(int64_t thread, void *team) { return 0; }
int64_t bk_sleep(int32_t *word, int64_t value) { return 0; }
int64_t bk_wake(int32_t *word) { return 0; }
