"""The runner's side of the line protocol: reading numbers and printing lines."""

import numpy as np

from benchkit.kernels.lang import Pointer, at, kernel, never_inline, stack, text
from benchkit.runner import system
from benchkit.runner.protocol import PREFIX

_ZERO, _MINUS = b"0-"


@kernel
def parse_integer(digits: Pointer) -> int:
    negative = digits[0] == _MINUS
    value, index = 0, 1 if negative else 0
    while digits[index] != 0:
        value = value * 10 + (np.int64(digits[index]) - _ZERO)  # type: ignore[assignment]
        index += 1
    return -value if negative else value


@kernel
def _append(line: Pointer, length: int, words: Pointer) -> int:
    while words[0] != 0:
        line[length] = words[0]
        length, words = length + 1, at(words, 1)
    return length


@kernel
def say(key: Pointer, value: int) -> None:
    """Print one line in one write, so that nothing can land in the middle of it."""
    never_inline()
    line = stack(np.uint8, 1, 96)
    length = _append(line, _append(line, 0, text(PREFIX)), key)
    length = _append(line, length, text(" -") if value < 0 else text(" "))
    value, scale = abs(value), 1
    while value // scale >= 10:
        scale *= 10
    while scale > 0:
        line[length] = _ZERO + value // scale % 10
        length, scale = length + 1, scale // 10
    system.write(line, _append(line, length, text("\n")))
