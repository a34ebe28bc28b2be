/* The thin layer between the numba runner and the OS. runner/system.py describes the bk_ calls. */
#include <stdint.h>

/* Written by the build: PREFIX, UNSUPPORTED_CPU, HUGE_PAGE, HUGE_FROM, FAMILIES, ABSENT_UNITS. */
#include "target.h"

int64_t bk_clock(void);
int64_t bk_write(const char *bytes, int64_t count);
int64_t bk_read_file(const char *path, char *bytes, int64_t count);

/* Picks a kernel family for this CPU and runs it. Returns the exit status. */
int start(int argc, char **argv);
/* What a new thread calls. */
void start_thread(int64_t thread, void *team);
void say(const char *key, const char *value);

/* Words of feature bits, as benchkit/config/platforms.py numbers them. */
enum { FEATURE_WORDS = 3 };
void cpu_features(uint64_t words[FEATURE_WORDS]);

/* Reads standard input until it has that many bytes, or ends. Returns how many it read. */
int64_t os_read_input(char *bytes, int64_t count);
/* AT_HWCAP and AT_HWCAP2, or what stands in for them. */
uint64_t os_capabilities(int word);
/* Runs `probe` in a process of its own. Returns what it returns, or 0 if it dies. */
int os_try(int (*probe)(void));
const char *find_text(const char *haystack, const char *needle);
