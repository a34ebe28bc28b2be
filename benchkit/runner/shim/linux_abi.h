/* The parts of Linux's ABI that differ by architecture: the entry point and the system calls. */

#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, CLOSE = 3, LSEEK = 8, MMAP = 9, SIGACTION = 13, MADVISE = 28, SETITIMER = 38,
       CLONE = 56, FUTEX = 202, WAIT4 = 61, SET_AFFINITY = 203, GET_AFFINITY = 204, CLOCK_GETTIME = 228,
       EXIT_GROUP = 231, OPENAT = 257, MINCORE = 27, CLOCK_NANOSLEEP = 230, GETRUSAGE = 98 };
#define ENTRY "xor %ebp, %ebp\nmov %rsp, %rdi\nand $-16, %rsp\ncall enter\n"
#define REGISTERS(X) X("rdi", "rsi", "rdx", "r10", "r8", "r9", "rax")
#define THREAD "mov $56, %eax\nsyscall\ntest %eax, %eax\njnz 1f\nmov %rsp, %rdi\ncall enter_thread\n1: ret\n"
#define TRAP "syscall"
#define RESULT number
#define CLOBBERS "rcx", "r11", "memory"

#elif defined(__arm__)
enum { READ = 3, WRITE = 4, CLOSE = 6, LSEEK = 19, SETITIMER = 104, WAIT4 = 114, CLONE = 120,
       SIGACTION = 174, MMAP = 192, MADVISE = 220, SET_AFFINITY = 241, GET_AFFINITY = 242, EXIT_GROUP = 248,
       FUTEX = 240, CLOCK_GETTIME = 263, OPENAT = 322, MINCORE = 219, CLOCK_GETTIME64 = 403,
       FUTEX_TIME64 = 422, CLOCK_NANOSLEEP = 265, CLOCK_NANOSLEEP_TIME64 = 407, GETRUSAGE = 77 };
#define ENTRY "mov r0, sp\nbic sp, sp, #15\nbl enter\n"
#define THREAD "mov ip, r7\nmov r7, #120\nsvc 0\nmov r7, ip\ncmp r0, #0\nbxne lr\nmov r0, sp\nbl enter_thread\n"
#define REGISTERS(X) X("r0", "r1", "r2", "r3", "r4", "r5", "r7")
#define TRAP "svc 0"
#define RESULT first
#define CLOBBERS "memory"

#else
enum { OPENAT = 56, CLOSE = 57, LSEEK = 62, READ = 63, WRITE = 64, EXIT_GROUP = 94,
       FUTEX = 98, SETITIMER = 103, CLOCK_GETTIME = 113, SET_AFFINITY = 122, GET_AFFINITY = 123,
       SIGACTION = 134, CLONE = 220, MMAP = 222, MINCORE = 232, MADVISE = 233, WAIT4 = 260,
       CLOCK_NANOSLEEP = 115, GETRUSAGE = 165 };
#define RESULT first
#define CLOBBERS "memory"
#if defined(__aarch64__)
#define ENTRY "mov x0, sp\nbl enter\n"
#define THREAD "mov x8, #220\nsvc 0\ncbnz x0, 1f\nmov x0, sp\nbl enter_thread\n1: ret\n"
#define REGISTERS(X) X("x0", "x1", "x2", "x3", "x4", "x5", "x8")
#define TRAP "svc 0"
#else
#define ENTRY "mv a0, sp\ncall enter\n"
#define THREAD "li a7, 220\necall\nbnez a0, 1f\nmv a0, sp\ncall enter_thread\n1: ret\n"
#define REGISTERS(X) X("a0", "a1", "a2", "a3", "a4", "a5", "a7")
#define TRAP "ecall"
#endif
#endif

/* The runner for a GPU starts in glibc instead, because the driver needs glibc. */
#if !__STDC_HOSTED__
__asm__(".text\n.global _start\n.type _start, %function\n_start:\n" ENTRY);
#endif

/* Calls clone(2). It is in assembly because the child starts on an empty stack, and so cannot
 * return through C. */
long clone_thread(long flags, void *stack);
__asm__(".text\n.type clone_thread, %function\nclone_thread:\n" THREAD);

#define BIND(r1, r2, r3, r4, r5, r6, rn)                                               \
    register long first __asm__(r1) = a, second __asm__(r2) = b, third __asm__(r3) = c; \
    register long fourth __asm__(r4) = d, fifth __asm__(r5) = e, sixth __asm__(r6) = f; \
    register long number __asm__(rn) = call;

/* Makes a system call, and returns its result, or -errno on failure. */
static long system_call(long call, long a, long b, long c, long d, long e, long f) {
    REGISTERS(BIND)
    __asm__ volatile(TRAP
                     : "+r"(number), "+r"(first)
                     : "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth)
                     : CLOBBERS);
    return RESULT;
}

#define PAD(call, a, b, c, d, e, f, ...) \
    system_call(call, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(...) PAD(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
