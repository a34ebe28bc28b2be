"""The shim for jit mode: Python implementations of the OS calls that `system` declares.

`runner/__init__.py` defines the runner's terms, such as lowered program, batch and shim.
"""

import contextlib
import ctypes
import mmap
import os
import re
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchkit.runner.layout import HUGE_FROM, HUGE_PAGE
from benchkit.runner.protocol import PREFIX

if sys.platform == "linux":
    import resource

_INT, _ADDRESS, _TEXT = ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p

# The C callbacks by name. This dict also keeps them from being garbage collected.
SYMBOLS: dict[str, Any] = {}
# This replaces each kernel unit that no lowered program calls. It returns failure.
ABSENT = ctypes.CFUNCTYPE(_INT)(lambda: 1)
_allocations: list[mmap.mmap] = []
_receipts_ns: list[int] = []
_clocks = [time.perf_counter_ns]  # the last one is in use
_COUNTER_EVENTS, _COUNTER_FLAGS = (0, 1, 3), 2 | 4 | 32 | 64  # as in `shim/linux_counters.h`
_counter_files: list[list[int]] = [[] for _ in _COUNTER_EVENTS]
_sleepers = threading.Condition()
_entries: list[Callable[[int, Any], int]] = []


def start(address: int, arguments: list[str]) -> int:
    """Call the runner's entry point at `address`, and return its exit status.

    ctypes releases the GIL during the call.
    """
    _entries.append(ctypes.CFUNCTYPE(_INT, _INT, _ADDRESS)(address))
    encoded = [os.fsencode(argument) for argument in arguments]
    os.write(1, f"{PREFIX}interpreter_bytes {bk_resident()}\n".encode())
    return _entries[0](len(encoded), (_TEXT * len(encoded))(*encoded))


def _exported(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that adds a function to `SYMBOLS`, with this C signature."""

    def export(function: Callable[..., Any]) -> Callable[..., Any]:
        SYMBOLS[function.__name__] = ctypes.CFUNCTYPE(result, *arguments)(function)
        return function

    return export


@_exported(_INT)
def bk_clock() -> int:
    return _clocks[-1]()


@_exported(_INT, _INT)
def bk_sleep_until(nanoseconds: int) -> int:
    time.sleep(max(nanoseconds - time.perf_counter_ns(), 0) / 1e9)
    return 0


@_exported(_INT)
def bk_use_cpu_clock() -> int:
    _clocks.append(time.thread_time_ns)
    return 1


def usage() -> tuple[int, int, int]:
    """Return the three totals of `system.usage`, which are 0 except on Linux."""
    if sys.platform != "linux":
        return 0, 0, 0
    cpu = time.thread_time_ns()
    return cpu, time.process_time_ns() - cpu, resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


@_exported(_INT, ctypes.POINTER(_INT))
def bk_usage(numbers: Any) -> int:
    numbers[0], numbers[1], numbers[2] = usage()
    return 0


@_exported(_INT, _INT, _INT)
def bk_mark(call: int, lap: int) -> int:
    return 0


@_exported(_ADDRESS, _INT)
def bk_allocate(size: int) -> int | None:
    is_huge = size >= HUGE_FROM and hasattr(mmap, "MADV_HUGEPAGE")
    try:
        # ACCESS_COPY makes the mapping private, as in the C shim. The OS pages shared memory
        # differently.
        memory = mmap.mmap(-1, size + (2 * HUGE_PAGE if is_huge else 1), access=mmap.ACCESS_COPY)
    except (OSError, OverflowError, ValueError):
        return None
    _allocations.append(memory)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if not is_huge:
        return address
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return address + -address % HUGE_PAGE


@_exported(_INT, _TEXT)
def bk_file_size(path: bytes) -> int:
    try:
        return Path(os.fsdecode(path)).stat().st_size
    except OSError:
        return -1


@_exported(_INT, _TEXT, _ADDRESS, _INT)
def bk_read_file(path: bytes, destination: int, size: int) -> int:
    try:
        with Path(os.fsdecode(path)).open("rb") as file:
            return file.readinto((ctypes.c_char * size).from_address(destination))
    except OSError:
        return -1


@_exported(_INT, _ADDRESS, _INT)
def bk_receive(destination: int, size: int) -> int:
    started = time.perf_counter_ns()
    try:
        buffer = (ctypes.c_char * size).from_address(destination)
        return int(sys.stdin.buffer.readinto(buffer))  # type: ignore[union-attr]
    except OSError:
        return -1
    finally:
        _receipts_ns.append(time.perf_counter_ns() - started)


@_exported(_INT)
def bk_receiving_ns() -> int:
    return sum(_receipts_ns)


@_exported(_INT, _ADDRESS, _INT)
def bk_write(source: int, size: int) -> int:
    return os.write(1, ctypes.string_at(source, size))


@_exported(_INT)
def bk_hand_over() -> int:
    try:
        return os.write(3, b"x")
    except OSError:  # the other runner has ended
        return 0


@_exported(_INT, _INT)
def bk_pin(core: int) -> int:
    if sys.platform != "linux":
        return -1
    try:
        os.sched_setaffinity(0, {core})
    except OSError:
        return 0
    return int(os.sched_getaffinity(0) == {core})


@_exported(_INT)
def bk_resident() -> int:
    """Return the resident bytes of this process, counted as in `shim/linux_resident.h`, or -1."""
    for count in (_bytes_in_smaps, _bytes_in_writable_mappings):
        with contextlib.suppress(OSError):
            if found := count():
                return found
    return -1


def _bytes_in_smaps() -> int:
    with Path("/proc/self/smaps").open("rb") as lines:
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(b"Rss:"))


def _bytes_in_writable_mappings() -> int:
    maps = Path("/proc/self/maps").read_bytes()
    mincore, pages = ctypes.CDLL(None).mincore, 0
    for first, end in re.findall(rb"^(\w+)-(\w+) rw", maps, re.MULTILINE):
        address, size = int(first, 16), int(end, 16) - int(first, 16)
        flags = ctypes.create_string_buffer(size // mmap.PAGESIZE)
        if mincore(_ADDRESS(address), ctypes.c_size_t(size), flags) == 0:
            pages += sum(flag & 1 for flag in flags.raw)
    return pages * mmap.PAGESIZE


@_exported(_INT, _INT)
def bk_open_counters(core: int) -> int:
    """Open the counters that `shim/linux_counters.h` describes, on a 64-bit Linux."""
    if sys.platform == "linux" and sys.maxsize > 2**32:
        perf_event_open = 298 if os.uname().machine == "x86_64" else 241
        for files, event in zip(_counter_files, _COUNTER_EVENTS, strict=True):
            settings = struct.pack("IIQ24xQ16x", 0, 64, event, _COUNTER_FLAGS)
            numbers = map(ctypes.c_long, (0, core, -1, 0))
            files.append(ctypes.CDLL(None).syscall(perf_event_open, settings, *numbers))
    return 0


@_exported(_INT, _INT)
def bk_read_counter(index: int) -> int:
    try:
        return sum(struct.unpack("q", os.read(file, 8))[0] for file in _counter_files[index])
    except (OSError, struct.error):
        return -1


@_exported(_INT, _INT)
def bk_set_deadline(seconds: int) -> int:
    return 0 if sys.platform == "win32" else signal.alarm(seconds)


@_exported(_INT, _INT, _ADDRESS)
def bk_spawn(thread: int, team: int) -> int:
    try:
        threading.Thread(target=_entries[0], args=(-thread, team), daemon=True).start()
    except RuntimeError:
        return 0
    return 1


@_exported(_INT, _ADDRESS, _INT)
def bk_sleep(word: int, value: int) -> int:
    with _sleepers:
        _sleepers.wait_for(lambda: ctypes.c_int32.from_address(word).value != value)
    return 0


@_exported(_INT, _ADDRESS)
def bk_wake(word: int) -> int:
    with _sleepers:
        _sleepers.notify_all()
    return 0
