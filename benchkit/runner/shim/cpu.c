/* What this CPU can do, and what the OS lets it do. */
#include "shim.h"

#if defined(__x86_64__)
#include <cpuid.h>

void cpu_features(uint64_t words[FEATURE_WORDS]) {
    unsigned a, b, c, d, saved = 0;
    __cpuid(1, a, b, c, d);
    if (c >> 27 & 1) __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    /* Wide registers count only if the OS saves them. */
    int ymm = (saved & 0x06) == 0x06, zmm = (saved & 0xe6) == 0xe6;
    words[0] = ymm ? c : c & ~(1u << 12 | 1u << 28 | 1u << 29);
    if (!ymm || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return;
    words[1] = zmm ? b : b & 0xffff;
    words[2] = zmm ? c : 0;
}

#elif defined(__riscv)

/* The vector register's bytes. The 0.7.1 draft has no fractional LMUL and no ta/ma bits, so
 * there this gives a length of 0 or traps, as it does with no vector unit at all. */
static int vector_bytes(void) {
    long length;
    __asm__ volatile(".option push\n.option arch, +v\n"
                     "vsetvli %0, zero, e8, mf2, ta, ma\n.option pop"
                     : "=r"(length));
    return length > 32 ? 64 : (int)length * 2;
}

static int has_draft_vectors(void) {
    static char info[16384];
    bk_read_file("/proc/cpuinfo", info, sizeof info - 1);
    const char *version = find_text(info, "cpu-vector");
    while (version && (*version == ' ' || *version == '\t' || *version == ':')) version++;
    return (version && *version == '0') || find_text(info, "xtheadvector");
}

void cpu_features(uint64_t words[FEATURE_WORDS]) {
    /* AT_HWCAP's V bit is set for the draft by vendor kernels and left out by qemu 7, and
     * hwprobe is missing from kernels that do run RVV 1.0. So ask the CPU itself. */
    int bytes = has_draft_vectors() ? 0 : os_try(vector_bytes);
    words[0] = os_capabilities(0);
    words[1] = (bytes >= 16) | (bytes >= 32) << 1;
}

#else

void cpu_features(uint64_t words[FEATURE_WORDS]) {
    words[0] = os_capabilities(0);
    words[1] = os_capabilities(1);
#if defined(__arm__)
    /* NEON always has 32 registers, but a 64-bit kernel does not say so to a 32-bit program. */
    enum { NEON = 1 << 12, VFPD32 = 1 << 19 };
    if (words[0] & NEON) words[0] |= VFPD32;
#endif
}

#endif
