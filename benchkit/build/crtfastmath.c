/* Makes the CPU treat subnormal numbers as zero. clang links GCC's file of this name into a program
   that is built with -Ofast or -ffast-math, and zig has no such file. */

__attribute__((constructor)) static void flush_subnormals_to_zero(void) {
#if defined(__x86_64__)
    const unsigned flush_results = 1u << 15, flush_inputs = 1u << 6;
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | flush_results | flush_inputs);
#elif defined(__aarch64__)
    __builtin_arm_wsr64("fpcr", __builtin_arm_rsr64("fpcr") | 1u << 24);
#elif defined(__arm__)
    __builtin_arm_set_fpscr(__builtin_arm_get_fpscr() | 1u << 24);
#endif
}
