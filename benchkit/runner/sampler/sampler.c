/* The sampler, which runs a program and notes at random moments where its threads and child
 * processes are. measure/sampler.py describes its arguments and output.
 *
 * It uses ptrace, which any user may apply to their own children. perf_event_open is refused on
 * Debian and in containers, and many boards' kernels lack it. */
#include "system.h"

#include "mappings.h"
#include "stack.h"

enum { PTRACE_CONT = 7, PTRACE_GETEVENTMSG = 0x4201, PTRACE_SEIZE = 0x4206, PTRACE_INTERRUPT, PTRACE_LISTEN };
enum { TRACE_FORKS_CLONES_AND_EXECS = 0x1e, EVENT_EXEC = 4, EVENT_STOP = 128 };
enum { WNOHANG = 1, WALL = 0x40000000, CANNOT_RUN = 126, NOT_FOUND = 127 };
enum { MOST_THREADS = 4096, LINES_PER_DOUBLING = 1 << 14, LONGEST_INTERVAL_US = 1 << 18 };

typedef struct {
    long id, process;
    Address owed; /* the weight of the ticks since it was asked to stop, or 0 if it was not asked */
    int is_running;
} Thread;

static Thread threads[MOST_THREADS];
static int thread_count;
/* The mean delay between ticks: the least that is wanted, and the one that is in force. */
static unsigned long wanted_us, interval_us;
/* When the timer was set, and when it ends. `free_ns` is the time for which the timer has run, which
 * is about the time that the program would have taken without the sampler. */
static long long set_at, due_at, free_ns;

/* Returns a thread's entry, which is added if the thread is new. Returns null if there is no room. */
static Thread *thread_of(long id) {
    for (int index = 0; index < thread_count; index++)
        if (threads[index].id == id) return &threads[index];
    if (thread_count == MOST_THREADS) return 0;
    Thread *thread = &threads[thread_count++];
    thread->id = thread->process = id, thread->owed = 0;
    for (char *at = read_proc(id, "/status"); *at; at++)
        if (at[0] == '\n' && at[1] == 'T' && at[2] == 'g') { /* "Tgid:\t" */
            at += 7;
            thread->process = (long)parse(&at, 10);
            break;
        }
    return thread;
}

static void remove_thread(long id) {
    forget_mappings(id);
    for (Thread *thread = threads; thread < threads + thread_count; thread++)
        if (thread->id == id) {
            /* A thread that ends before it can stop was in the Linux kernel, freeing its memory. */
            if (thread->owed) put('k'), put_number(thread->owed), put('\n');
            const Thread *last = &threads[--thread_count];
            thread->id = last->id, thread->process = last->process, thread->owed = last->owed;
            return;
        }
}

/* Returns whether a thread is on a core, or ready for one. Its state follows the last `)`. */
static int is_running(long thread) {
    char state = 0;
    for (const char *at = read_proc(thread, "/stat"); *at; at++)
        if (at[0] == ')' && at[1]) state = at[2];
    return state == 'R' || state == 't'; /* 't' is a stop for the sampler, which is about to end */
}

/* Starts the timer for the next tick. The delay is random, so that it cannot keep step with a loop. */
static void set_timer(void) {
    static unsigned random;
    static long timer[4];
    set_at = read_clock(CLOCK_MONOTONIC);
    random = random * 1664525 + 1013904223 + (unsigned)set_at;
    timer[3] = interval_us / 2 + (interval_us * (random >> 22) >> 10);
    due_at = set_at + timer[3] * 1000;
    SYS(SETITIMER, 0, timer);
}

/* Sets the interval after a tick that will give this many lines. A long run is sampled less and
 * less often, so that its output stays small. On a slow board, or with many threads, the interval
 * is also at least twice the CPU time that a tick costs the sampler. */
static void adapt_interval(unsigned long new_lines) {
    static long long cpu_ns;
    static unsigned long lines, eight_ticks_us;
    if ((lines += new_lines) >= LINES_PER_DOUBLING && wanted_us < LONGEST_INTERVAL_US) lines = 0, wanted_us *= 2;
    const long long now = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    if (cpu_ns) eight_ticks_us += (unsigned long)((now - cpu_ns) >> 10) - eight_ticks_us / 8;
    cpu_ns = now;
    interval_us = wanted_us > eight_ticks_us / 4 ? wanted_us : eight_ticks_us / 4;
    if (interval_us > LONGEST_INTERVAL_US) interval_us = LONGEST_INTERVAL_US;
}

/* Returns a quotient, for CPUs that have no instruction for it. */
static unsigned long divide(unsigned long whole, unsigned long parts) {
    unsigned long part = 0;
    for (unsigned long bit = 1UL << 30; bit; bit >>= 1)
        if ((Address)(part | bit) * parts <= whole) part |= bit;
    return part;
}

/* Asks each running thread to stop. A thread that sleeps is left alone, because a stop would make
 * some system calls fail with EINTR. */
static void tick(void) {
    const unsigned long weight = interval_us << 10;
    unsigned long running = 0;
    for (Thread *thread = threads; thread < threads + thread_count; thread++)
        running += thread->is_running = is_running(thread->id);
    const unsigned long share = divide(weight, running);
    for (Thread *thread = threads; thread < threads + thread_count; thread++)
        if (thread->is_running && (thread->owed || !SYS(PTRACE, PTRACE_INTERRUPT, thread->id)))
            thread->owed += share;
    const long long passed_ns = read_clock(CLOCK_MONOTONIC) - set_at;
    if (!running) put('w'), put_number(passed_ns), put('\n');
    free_ns += passed_ns;
    adapt_interval(running ? running : 1);
    set_timer();
}

/* Handles any stop of a thread, and lets the thread go on as it would have without the sampler. */
static void resume(long id, int status) {
    const int signal = status >> 8 & 0xff, event = status >> 16;
    if (event == EVENT_EXEC) {
        unsigned long former = id; /* A thread that calls exec takes over its process's id. */
        SYS(PTRACE, PTRACE_GETEVENTMSG, id, 0, &former);
        if ((long)former != id) remove_thread(former);
        forget_mappings(id);
    }
    Thread *thread = thread_of(id);
    const int is_sampled = thread && thread->owed;
    if (is_sampled) {
        if (event && event != EVENT_STOP) put('k'), put_number(thread->owed), put('\n');
        else put_stack(thread->process, id, thread->owed);
        thread->owed = 0;
    }
    if (event == EVENT_STOP && signal != SIGTRAP) SYS(PTRACE, PTRACE_LISTEN, id); /* as by SIGSTOP */
    else SYS(PTRACE, PTRACE_CONT, id, 0, event ? 0 : signal);
    /* The time for which the program was stopped does not count as a part of the delay. */
    if (is_sampled || (event == EVENT_EXEC && !set_at)) set_timer();
}

/* Starts the program as a traced child, and returns its id, or -errno. */
static long start(char **command, char **environment) {
    int gate[2];
    char byte;
    long error = SYS(PIPE2, gate, O_CLOEXEC);
    const long child = error ? error : SYS(CLONE, SIGCHLD);
    if (child < 0) return child;
    if (child == 0) {
        SYS(CLOSE, gate[1]);
        SYS(READ, gate[0], &byte, 1); /* returns when the parent closes its end */
        SYS(EXIT_GROUP, SYS(EXECVE, *command, command, environment) == -ENOENT ? NOT_FOUND : CANNOT_RUN);
    }
    error = *read_proc(child, "/stat") ? SYS(PTRACE, PTRACE_SEIZE, child, 0, TRACE_FORKS_CLONES_AND_EXECS) : -ENOENT;
    if (error) SYS(KILL, child, SIGKILL);
    SYS(CLOSE, gate[1]);
    return error ? error : child;
}

/* Makes the sampler run as soon as its timer ends. If it had to wait until the program slept, it
 * would find the program asleep too often. So it may use any core, and asks for short time slices,
 * which Linux 6.12 and later schedule first. */
static void become_prompt(void) {
    static unsigned long cores[1024 / 8 / WORD];
    static struct { unsigned bytes, policy; Address flags; int nice, priority; Address slice_ns, unused[2]; }
        scheduling = {.bytes = 48, .slice_ns = 100000};
    for (unsigned word = 0; word < sizeof cores / WORD; word++) ((volatile unsigned long *)cores)[word] = ~0UL;
    SYS(SET_AFFINITY, 0, sizeof cores, cores);
    SYS(SCHED_SETATTR, 0, &scheduling);
}

/* Writes the `e` line, unless some output was lost. */
static void put_end(void) {
    if (set_at) free_ns += read_clock(CLOCK_MONOTONIC) - set_at;
    flush();
    if (!has_lost_output) put('e'), put_number(free_ns), put('\n');
}

/* Samples until the child ends, and returns its status. `signals` gives SIGCHLD and SIGALRM. */
static int follow(long child, long signals) {
    for (;;) {
        int status;
        for (long id; (id = SYS(WAIT4, -1, &status, WNOHANG | WALL)) != 0;) {
            if (id < 0) return CANNOT_RUN;
            if ((status & 0xff) == 0x7f) {
                resume(id, status);
                continue;
            }
            remove_thread(id);
            if (id == child) return put_end(), status & 0x7f ? 128 + (status & 0x7f) : status >> 8 & 0xff;
        }
        /* The stops are handled first, so that a tick finds the threads doing their own work. */
        if (set_at && read_clock(CLOCK_MONOTONIC) >= due_at) tick();
        char details[2 * 128];
        SYS(READ, signals, details, sizeof details);
    }
}

static int sample_program(int argc, char **argv, char **environment) {
    static const long default_action[5];
    static const Address wanted = 1 << (SIGALRM - 1) | 1 << (SIGCHLD - 1);
    if (argc < 4) return CANNOT_RUN;
    output_file = SYS(OPENAT, AT_FDCWD, argv[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    interval_us = wanted_us = (unsigned long)parse(&argv[2], 10);
    if (output_file < 0 || interval_us < 2 || interval_us > LONGEST_INTERVAL_US) return CANNOT_RUN;
    /* If SIGCHLD was inherited as ignored, no child could be waited for. */
    SYS(SIGACTION, SIGCHLD, default_action, 0, 8);
    const long signals = SYS(SIGNALFD4, -1, &wanted, 8, O_CLOEXEC);
    const long child = signals < 0 ? signals : start(argv + 3, environment);
    int status = CANNOT_RUN;
    if (child < 0) {
        put('x'), put_number(-child), put('\n');
    } else {
        /* The program must inherit neither the blocked signals nor the cores, so this comes after
         * the fork. */
        SYS(SIGPROCMASK, 0, &wanted, 0, 8);
        become_prompt();
        status = follow(child, signals);
    }
    flush();
    return status;
}
