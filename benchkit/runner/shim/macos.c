/* The shim for macOS. It goes through libSystem, because macOS has no stable system calls. */
#include "shim.h"

#include <fcntl.h>
#include <mach/mach.h>
#include <mach/mach_time.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysctl.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) { return start(argc, argv); }

static uint64_t has(const char *name) {
    int present = 0;
    size_t size = sizeof present;
    return sysctlbyname(name, &present, &size, 0, 0) == 0 && present;
}

uint64_t os_capabilities(int word) {
    /* Every Apple core has all the features that benchkit uses from the first word, except SVE. */
    if (word == 0) return ~(1ULL << 22);
    return has("hw.optional.arm.FEAT_I8MM") << 13 | has("hw.optional.arm.FEAT_BF16") << 14;
}

int64_t bk_clock(void) { return (int64_t)clock_gettime_nsec_np(CLOCK_UPTIME_RAW); }

/* CLOCK_UPTIME_RAW is mach_absolute_time, converted from its ticks to nanoseconds. */
int64_t bk_sleep_until(int64_t nanoseconds) {
    mach_timebase_info_data_t tick;
    mach_timebase_info(&tick);
    return mach_wait_until((uint64_t)nanoseconds * tick.denom / tick.numer + 1);
}

char *bk_allocate(int64_t bytes) {
    void *address = mmap(0, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return address == MAP_FAILED ? 0 : address;
}

int64_t bk_file_size(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size : -1;
}

static int64_t read_all(int file, char *bytes, int64_t count) {
    const int64_t most = 1 << 30; /* read refuses 2 GiB or more */
    int64_t done = 0, moved = 1;
    while (done < count && moved > 0) {
        moved = read(file, bytes + done, count - done < most ? count - done : most);
        if (moved > 0) done += moved;
    }
    return done;
}

int64_t bk_read_file(const char *path, char *bytes, int64_t count) {
    int file = open(path, O_RDONLY);
    if (file < 0) return -1;
    int64_t done = read_all(file, bytes, count);
    close(file);
    return done;
}

int64_t os_read_input(char *bytes, int64_t count) { return read_all(0, bytes, count); }

int64_t bk_write(const char *bytes, int64_t count) { return write(1, bytes, count); }

int64_t bk_hand_over(void) { return write(3, "x", 1); }

int64_t bk_use_cpu_clock(void) { return 0; }

int64_t bk_usage(int64_t numbers[3]) { return 0; }

int64_t bk_open_counters(int64_t core) { return 0; }

int64_t bk_read_counter(int64_t index) { return -1; }

int64_t bk_mark(int64_t call, int64_t lap) { return 0; }

int64_t bk_pin(int64_t core) {
    (void)core;
    return -1;
}

int64_t bk_resident(void) {
    struct mach_task_basic_info info;
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    if (task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&info, &count)) return -1;
    return (int64_t)info.resident_size;
}

int64_t bk_set_deadline(int64_t seconds) { return alarm((unsigned)seconds); }

static void *the_team;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *enter_thread(void *thread) {
    start_thread((int64_t)thread, the_team);
    return 0;
}

int64_t bk_spawn(int64_t thread, void *team) {
    pthread_t handle;
    the_team = team;
    return pthread_create(&handle, 0, enter_thread, (void *)thread) == 0;
}

int64_t bk_sleep(int32_t *word, int64_t value) {
    pthread_mutex_lock(&lock);
    if (__atomic_load_n(word, __ATOMIC_SEQ_CST) == value) pthread_cond_wait(&changed, &lock);
    return pthread_mutex_unlock(&lock);
}

int64_t bk_wake(int32_t *word) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&changed);
    return pthread_mutex_unlock(&lock);
}
