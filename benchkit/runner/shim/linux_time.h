/* The system calls that 32-bit Arm has in two forms: with 32-bit times and with 64-bit times.
 *
 * Linux before 5.1 has only the old form, and some versions log each unknown call with a dump of
 * the registers. Linux built without CONFIG_COMPAT_32BIT_TIME has only the new form. So the old
 * form is used until Linux refuses it once. 32 bits are enough for the seconds since boot. */

enum { CLOCK_MONOTONIC = 1, CLOCK_PROCESS_CPUTIME_ID = 2, CLOCK_THREAD_CPUTIME_ID = 3, TIMER_ABSTIME = 1 };
enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129, ENOSYS = 38 };

/* Returns the nanoseconds on a clock, or -1 if it cannot be read. */
static inline long long read_clock(long clock) {
    long time[2];
#if defined(__arm__)
    static volatile int needs_time64;
    long result = needs_time64 ? -ENOSYS : SYS(CLOCK_GETTIME, clock, time);
    if (result == -ENOSYS) {
        long long wide[2];
        needs_time64 = 1;
        return SYS(CLOCK_GETTIME64, clock, wide) ? -1 : wide[0] * 1000000000 + wide[1];
    }
#else
    long result = SYS(CLOCK_GETTIME, clock, time);
#endif
    return result ? -1 : (long long)time[0] * 1000000000 + time[1];
}

/* Sleeps until the monotonic clock shows these nanoseconds. Returns -errno on failure. */
static inline long sleep_until(long long nanoseconds) {
    long time[2] = {(long)(nanoseconds / 1000000000), (long)(nanoseconds % 1000000000)};
#if defined(__arm__)
    static volatile int needs_time64;
    long result = needs_time64 ? -ENOSYS : SYS(CLOCK_NANOSLEEP, CLOCK_MONOTONIC, TIMER_ABSTIME, time);
    if (result != -ENOSYS) return result;
    long long wide[2] = {time[0], time[1]};
    needs_time64 = 1;
    return SYS(CLOCK_NANOSLEEP_TIME64, CLOCK_MONOTONIC, TIMER_ABSTIME, wide);
#else
    return SYS(CLOCK_NANOSLEEP, CLOCK_MONOTONIC, TIMER_ABSTIME, time);
#endif
}

/* futex(2) with no timeout. Returns -errno on failure. */
static inline long futex(int *word, long operation, long value) {
#if defined(__arm__)
    static volatile int needs_time64;
    long result = needs_time64 ? -ENOSYS : SYS(FUTEX, word, operation, value);
    if (result != -ENOSYS) return result;
    needs_time64 = 1;
    return SYS(FUTEX_TIME64, word, operation, value);
#else
    return SYS(FUTEX, word, operation, value);
#endif
}
