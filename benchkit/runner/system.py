"""Every call that the runner makes to the OS.

The C files in `shim/` implement these calls in aot mode, and `python_shim` does in jit mode.

`runner/__init__.py` defines the runner's terms, such as lowered program, batch and shim.
"""

from numba import types

_BYTES, _INT = types.CPointer(types.uint8), types.int64

# clock() returns the nanoseconds on a monotonic clock.
clock = types.ExternalFunction("bk_clock", _INT())
# sleep_until(ns) sleeps until `clock` shows this time. It may wake up early.
sleep_until = types.ExternalFunction("bk_sleep_until", _INT(_INT))
# use_cpu_clock() makes `clock` return the calling thread's CPU time. It returns 1 if it can.
use_cpu_clock = types.ExternalFunction("bk_use_cpu_clock", _INT())
# usage(numbers) stores three totals: the CPU time of this thread and that of the process's other
# threads, in ns, and how often this thread has slept or blocked. Only Linux stores anything.
usage = types.ExternalFunction("bk_usage", _INT(types.CPointer(_INT)))
# mark(call, lap) tells the instruction counter (see `counter/`) which call and lap start now. Both
# are numbered from 1, and call 0 stops the counting. Without that counter, it has no effect.
mark = types.ExternalFunction("bk_mark", _INT(_INT, _INT))
# allocate(bytes) returns zeroed, page-aligned memory that is never freed, or null.
allocate = types.ExternalFunction("bk_allocate", _BYTES(_INT))
# file_size(path) returns the size of a file in bytes, or -1.
file_size = types.ExternalFunction("bk_file_size", _INT(_BYTES))
# read_file(path, destination, bytes) returns how many bytes it read, or -1.
read_file = types.ExternalFunction("bk_read_file", _INT(_BYTES, _BYTES, _INT))
# receive(destination, bytes) reads standard input, and returns how many bytes it read.
receive = types.ExternalFunction("bk_receive", _INT(_BYTES, _INT))
# receiving_ns() returns the nanoseconds spent in `receive` so far.
receiving_ns = types.ExternalFunction("bk_receiving_ns", _INT())
# write(source, bytes) writes to standard output.
write = types.ExternalFunction("bk_write", _INT(_BYTES, _INT))
# hand_over() writes a byte to descriptor 3, which lets the other runner of a lockstep pair run.
hand_over = types.ExternalFunction("bk_hand_over", _INT())
# pin(core) pins this thread. It returns 1 if reading the affinity back confirms the pinning, 0 if
# it does not, and -1 if the OS cannot pin threads.
pin = types.ExternalFunction("bk_pin", _INT(_INT))
# resident() returns the resident bytes of this process, or -1.
resident = types.ExternalFunction("bk_resident", _INT())
# open_counters(core) starts the hardware counters on a core, if the CPU and the OS allow that.
open_counters = types.ExternalFunction("bk_open_counters", _INT(_INT))
# read_counter(index) returns one of `protocol.COUNTERS`, summed over those cores, or -1.
read_counter = types.ExternalFunction("bk_read_counter", _INT(_INT))
# set_deadline(seconds) makes the OS end this process after that time, even if the connection to the
# host is lost.
set_deadline = types.ExternalFunction("bk_set_deadline", _INT(_INT))
# spawn(thread, team) starts a thread in the runner's entry point, and returns 1 on success.
spawn = types.ExternalFunction("bk_spawn", _INT(_INT, types.CPointer(_INT)))
# sleep(word, value) sleeps if the int32 `word` still holds `value`. It may wake up spuriously.
sleep = types.ExternalFunction("bk_sleep", _INT(types.CPointer(types.int32), _INT))
# wake(word) wakes the thread that sleeps on `word`.
wake = types.ExternalFunction("bk_wake", _INT(types.CPointer(types.int32)))
