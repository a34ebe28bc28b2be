"""The line protocol between a runner and the host.

The host starts a runner with these arguments, in this order:

- PROGRAM, WEIGHTS: the path of each file, or -N for the next N bytes of standard input.
- CORES: distinct cores, separated by commas. A thread whose core is -1 is not pinned.
- THREADS: the number of threads.
- SLOT: the index of the plan (the kernel and its block sizes) that each matmul uses. 0 is the
  dispatcher's choice, which the negative values use too. With PROFILE, the runner ends with
  BATCHES more evaluations, and for each prints `call_ns` for every call in order. For a call in a
  loop, that is the sum over the iterations. SLICED says that the runner is stopped again and again
  while another one runs. All times are then the first thread's CPU time, and no thread sleeps.
  COUNT marks the calls of the first evaluation for the instruction counter, and runs all their
  parts on the first thread. SEGMENTS repeats the measurement, with no warm-up, until WARM_UP ns
  have passed. In a paced run, only the paced part is repeated. Each segment prints its own times,
  and `segment_ns` gives the clock before the first segment and after each.
- WARM_UP, MEASURE: how long to warm up and how long to measure, in ns.
- BATCHES: the minimum number of batches. -N asks for lockstep: the runner times exactly N batches,
  waits for a byte on standard input before each, and writes a byte to descriptor 3 after each.
- DEADLINE: the seconds after which the OS ends the runner.
- PERIOD, EVALUATIONS: only for a paced run. After its batches, the runner starts an evaluation, or
  a step of a stream, every PERIOD ns. For each it prints `paced` with the numbers of a
  `PacedLine`. It stops at the end of a pass, when it has run EVALUATIONS, or has taken twice their
  periods and OVERTIME_NS more.

The runner prints lines of the form `benchkit: KEY VALUE`, and exits with an `End`. The host ignores
all other lines.

`runner/__init__.py` defines the runner's terms, such as lowered program, batch and shim.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

VERSION = 4
PREFIX = "benchkit: "
PROGRAM, WEIGHTS, CORES, THREADS, SLOT, WARM_UP, MEASURE, BATCHES, DEADLINE, ARGUMENTS = range(10)
PERIOD, EVALUATIONS, PACED_ARGUMENTS = range(ARGUMENTS, ARGUMENTS + 3)
OVERTIME_NS = 2 * 10**9
MAX_THREADS = 256
# With many short batches, an interruption affects only a few, and the median ignores them.
BATCHES_WANTED, MAX_BATCHES = 50, 256
# In lockstep, the caches are refilled before each batch, unless an evaluation takes at least this
# long. Cold caches hardly slow such an evaluation.
REFILL_NS = 10**7
PROFILE, SLICED, COUNT, SEGMENTS = -1, -2, -3, -4
COUNTERS = ("cycles", "instructions", "cache_misses")  # the hardware counters, in the order printed


class End(IntEnum):
    """The exit status of a runner."""

    OK = 0
    WRONG_OUTPUT = 1
    BAD_ARGUMENTS = 2
    BAD_PROGRAM = 3
    BAD_WEIGHTS = 4
    NO_MEMORY = 5
    NO_DEVICE = 6
    CANNOT_PIN = 7
    UNSUPPORTED_CPU = 8
    KERNEL_RAISED = 9
    NO_THREADS = 10
    DEVICE_FAILED = 11


class PacedLine(NamedTuple):
    """The numbers of one paced evaluation. The last three start with the sleep before it."""

    latency_ns: int  # from when it was due until it finished
    run_ns: int  # from when it started until it finished
    cpu_ns: int  # the CPU time of the first thread, or 0 if the OS does not tell
    other_cpu_ns: int  # the CPU time of the process's other threads
    blocks: int  # how often the first thread slept or blocked, apart from that sleep


@dataclass(frozen=True)
class Transcript:
    """The protocol lines that one process printed, as (key, value) pairs. A key may repeat."""

    lines: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, output: str) -> "Transcript":
        """Return the complete protocol lines in a process's output."""
        # A last line without a newline was cut off. It is dropped, because a truncated number would
        # still parse.
        complete = output.split("\n")[:-1]
        found = (line.partition(PREFIX)[2].strip().partition(" ") for line in complete)
        return cls(tuple((key, value) for key, _, value in found if key))

    def texts(self, key: str) -> list[str]:
        """Return every value of `key`, in order."""
        return [value for name, value in self.lines if name == key]

    def text(self, key: str) -> str | None:
        """Return the last value of `key`, or None."""
        return next(reversed(self.texts(key)), None)

    def numbers(self, key: str) -> list[int]:
        """Return every value of `key` that is an integer, in order."""
        return [int(value) for value in self.texts(key) if _is_integer(value)]

    def rows(self, key: str, length: int) -> list[list[int]]:
        """Return every value of `key` that consists of this many integers, in order."""
        rows = (value.split() for value in self.texts(key))
        return [
            [*map(int, row)] for row in rows if len(row) == length and all(map(_is_integer, row))
        ]

    def number(self, key: str) -> int | None:
        """Return the last integer value of `key`, or None."""
        return next(reversed(self.numbers(key)), None)


def _is_integer(value: str) -> bool:
    digits = value.removeprefix("-")
    return digits.isascii() and digits.isdigit() and len(digits) <= 19
