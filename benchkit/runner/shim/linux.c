/* The shim for Linux. It uses no C library, so that the binary stays tiny and zig does not have to
 * build a libc first. */
#include "shim.h"

#include "linux_abi.h"
#include "linux_counters.h"
#include "linux_time.h"
#include "mark.h"

enum { AT_FDCWD = -100, AT_PAGESZ = 6, AT_HWCAP = 16, AT_HWCAP2 = 26, SIGILL = 4, SIGCHLD = 17, EINTR = 4 };
enum { MASK_WORDS = 1024 / (8 * sizeof(long)), WORD_BITS = 8 * sizeof(long) };

static unsigned long *auxiliary;
static int probing;

static void on_illegal_instruction(int signal) {
    (void)signal;
    if (!probing) say("cpu_lacks", "an instruction that the target's `cpu` has");
    SYS(EXIT_GROUP, probing ? 0 : UNSUPPORTED_CPU);
}

int main(int argc, char **argv, char **environment) {
    while (*environment) environment++;
    auxiliary = (unsigned long *)(environment + 1);
    /* x86-64 requires SA_RESTORER, although this handler never returns. */
    long action[5] = {(long)on_illegal_instruction, 0x04000000};
    SYS(SIGACTION, SIGILL, action, 0, 8);
    return start(argc, argv);
}

/* The entry point calls this with the initial stack, which holds argc, argv and the environment. */
__attribute__((used)) void enter(long *stack) {
    SYS(EXIT_GROUP, main((int)stack[0], (char **)(stack + 1), (char **)(stack + 2 + stack[0])));
}

static unsigned long auxiliary_value(unsigned long type) {
    for (unsigned long *entry = auxiliary; entry[0]; entry += 2)
        if (entry[0] == type) return entry[1];
    return 0;
}

uint64_t os_capabilities(int word) { return auxiliary_value(word ? AT_HWCAP2 : AT_HWCAP); }

int os_try(int (*probe)(void)) {
    int status = 0;
    /* If this process inherited an ignored SIGCHLD, the child's status would be lost. */
    long default_action[5] = {0};
    SYS(SIGACTION, SIGCHLD, default_action, 0, 8);
    long child = SYS(CLONE, SIGCHLD);
    if (child == 0) {
        probing = 1;
        SYS(EXIT_GROUP, probe());
    }
    if (child > 0)
        while (SYS(WAIT4, child, &status) == -EINTR) {}
    return status & 0x7f ? 0 : status >> 8 & 0xff;
}

static long clock_id = CLOCK_MONOTONIC;

int64_t bk_clock(void) { return read_clock(clock_id); }

int64_t bk_sleep_until(int64_t nanoseconds) { return sleep_until(nanoseconds); }

int64_t bk_use_cpu_clock(void) { return read_clock(clock_id = CLOCK_THREAD_CPUTIME_ID) >= 0; }

int64_t bk_usage(int64_t numbers[3]) {
    enum { RUSAGE_THREAD = 1, VOLUNTARY_SWITCHES = 16, RUSAGE_WORDS = 18 };
    long usage[RUSAGE_WORDS];
    numbers[0] = read_clock(CLOCK_THREAD_CPUTIME_ID);
    numbers[1] = read_clock(CLOCK_PROCESS_CPUTIME_ID) - numbers[0];
    numbers[2] = SYS(GETRUSAGE, RUSAGE_THREAD, usage) ? 0 : usage[VOLUNTARY_SWITCHES];
    return 0;
}

int64_t bk_mark(int64_t call, int64_t lap) { return SYS(CLOSE, MARK_FILE, call, lap); }

char *bk_allocate(int64_t bytes) {
    if (bytes < 0 || bytes > INTPTR_MAX - 2 * HUGE_PAGE) return 0;
    long spare = bytes < HUGE_FROM ? 1 : 2 * HUGE_PAGE;
    unsigned long address = SYS(MMAP, 0, bytes + spare, 3, 0x22, -1); /* private, anonymous */
    if (address > -4096UL) return 0;
    if (bytes < HUGE_FROM) return (char *)address;
    SYS(MADVISE, address, bytes + spare, 14); /* MADV_HUGEPAGE */
    return (char *)((address + HUGE_PAGE - 1) & -HUGE_PAGE);
}

int64_t bk_file_size(const char *path) {
    long file = SYS(OPENAT, AT_FDCWD, path);
    if (file < 0) return -1;
    long size = SYS(LSEEK, file, 0, 2);
    SYS(CLOSE, file);
    return size < 0 ? -1 : size;
}

/* Repeats the system call READ or WRITE until `count` bytes are done, or until it fails or the file
 * ends. Returns how many bytes were done. */
static int64_t transfer(long call, long file, const char *bytes, int64_t count) {
    int64_t done = 0;
    while (done < count) {
        long moved = SYS(call, file, bytes + done, count - done);
        if (moved > 0) done += moved;
        else if (moved != -EINTR) break;
    }
    return done;
}

int64_t bk_read_file(const char *path, char *bytes, int64_t count) {
    long file = SYS(OPENAT, AT_FDCWD, path);
    if (file < 0) return -1;
    int64_t done = transfer(READ, file, bytes, count);
    SYS(CLOSE, file);
    return done;
}

int64_t os_read_input(char *bytes, int64_t count) { return transfer(READ, 0, bytes, count); }

int64_t bk_write(const char *bytes, int64_t count) { return transfer(WRITE, 1, bytes, count); }

int64_t bk_hand_over(void) { return transfer(WRITE, 3, "x", 1); }

int64_t bk_pin(int64_t core) {
    unsigned long wanted[MASK_WORDS] = {0}, granted[MASK_WORDS] = {0};
    if (core >= MASK_WORDS * WORD_BITS) return 0;
    wanted[core / WORD_BITS] = 1UL << core % WORD_BITS;
    SYS(SET_AFFINITY, 0, sizeof wanted, wanted);
    SYS(GET_AFFINITY, 0, sizeof granted, granted);
    for (int word = 0; word < MASK_WORDS; word++)
        if (granted[word] != wanted[word]) return 0;
    return 1;
}

#include "linux_resident.h"

int64_t bk_open_counters(int64_t core) { return open_counters(core, 0), 0; }

int64_t bk_read_counter(int64_t index) { return read_counter(index); }

int64_t bk_set_deadline(int64_t seconds) {
    long timer[4] = {0, 0, (long)seconds, 0};
    return SYS(SETITIMER, 0, timer);
}

/* The arguments of a new thread, which bk_spawn puts at the top of the thread's stack. */
struct birth {
    int64_t thread;
    void *team;
} __attribute__((aligned(16)));

__attribute__((used)) void enter_thread(struct birth *birth) { start_thread(birth->thread, birth->team); }

int64_t bk_spawn(int64_t thread, void *team) {
    enum { STACK_BYTES = HUGE_FROM / 2, SHARE_EVERYTHING = 0x50f00 };
    char *stack = bk_allocate(STACK_BYTES);
    if (!stack) return 0;
    struct birth *top = (struct birth *)(stack + STACK_BYTES) - 1;
    *top = (struct birth){thread, team};
    return clone_thread(SHARE_EVERYTHING, top) > 0;
}

int64_t bk_sleep(int32_t *word, int64_t value) { return futex(word, FUTEX_WAIT_PRIVATE, value); }

int64_t bk_wake(int32_t *word) { return futex(word, FUTEX_WAKE_PRIVATE, 1); }
