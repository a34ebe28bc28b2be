"""The calls of `system`, answered by Python for jit mode. None is made inside a timed loop."""

import ctypes
import mmap
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_INT, _ADDRESS, _TEXT = ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p

# The C functions by name. Holding them here also keeps them alive.
SYMBOLS: dict[str, Any] = {}
_allocations: list[mmap.mmap] = []


def _exported(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], None]:
    def export(function: Callable[..., Any]) -> None:
        SYMBOLS[function.__name__] = ctypes.CFUNCTYPE(result, *arguments)(function)

    return export


@_exported(_INT)
def bk_clock() -> int:
    return time.perf_counter_ns()


@_exported(_ADDRESS, _INT)
def bk_allocate(size: int) -> int | None:
    try:
        # ACCESS_COPY makes it private, like the C shim's; shared memory is paged differently.
        _allocations.append(mmap.mmap(-1, size + 1, access=mmap.ACCESS_COPY))
    except (OSError, OverflowError, ValueError):
        return None
    return ctypes.addressof(ctypes.c_char.from_buffer(_allocations[-1]))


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
def bk_write(source: int, size: int) -> int:
    return os.write(1, ctypes.string_at(source, size))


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
    try:
        found = re.search(rb"VmRSS:\s*(\d+)", Path("/proc/self/status").read_bytes())
    except OSError:
        return -1
    return int(found[1]) * 1024 if found else -1


@_exported(_INT, _INT)
def bk_set_deadline(seconds: int) -> int:
    return 0 if sys.platform == "win32" else signal.alarm(seconds)
