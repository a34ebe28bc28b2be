"""The runner's side of the line protocol: parsing numbers in arguments, and printing lines.

`protocol` describes the arguments and the lines.
"""

import numpy as np

from benchkit.kernels.lang import Pointer, at, kernel, never_inline, stack, text
from benchkit.runner import system
from benchkit.runner.protocol import PREFIX

_ZERO, _MINUS, _COMMA = b"0-,"


@kernel
def parse_integer(digits: Pointer) -> int:
    """Return the decimal integer at the start of a string, which ends at a comma or a NUL."""
    negative = digits[0] == _MINUS
    value, index = 0, 1 if negative else 0
    while digits[index] >= _ZERO:
        value = value * 10 + (np.int64(digits[index]) - _ZERO)  # type: ignore[assignment]
        index += 1
    return -value if negative else value


@kernel
def parse_list(digits: Pointer, numbers: Pointer, capacity: int) -> int:
    """Parse at most `capacity` comma-separated integers into `numbers`, and return their count."""
    numbers[0], count = parse_integer(digits), 1
    while digits[0] != 0 and count < capacity:
        if digits[0] == _COMMA:
            numbers[count], count = parse_integer(at(digits, 1)), count + 1
        digits = at(digits, 1)
    return count


@kernel
def _append(line: Pointer, length: int, words: Pointer) -> int:
    """Append a NUL-terminated string to `line`, and return the new length."""
    while words[0] != 0:
        line[length] = words[0]
        length, words = length + 1, at(words, 1)
    return length


@kernel
def _append_number(line: Pointer, length: int, value: int) -> int:
    """Append a space and a decimal integer to `line`, and return the new length."""
    length = _append(line, length, text(" -") if value < 0 else text(" "))
    # The arithmetic is unsigned, so that -2**63 is printed correctly.
    magnitude, scale, ten = np.uint64(abs(value)), np.uint64(1), np.uint64(10)
    while magnitude // scale >= ten:
        scale *= ten
    while scale > 0:
        line[length] = np.uint64(_ZERO) + magnitude // scale % ten
        length, scale = length + 1, scale // ten
    return length


@kernel
def say_numbers(key: Pointer, values: Pointer, count: int) -> None:
    """Print a key and up to eight values in one write, so that no other output splits the line."""
    never_inline()
    line = stack(np.uint8, 1, 256)
    length = _append(line, _append(line, 0, text(PREFIX)), key)
    for index in range(count):
        length = _append_number(line, length, values[index])
    system.write(line, _append(line, length, text("\n")))


@kernel
def say(key: Pointer, value: int) -> None:
    """Print `benchkit: KEY VALUE`."""
    never_inline()
    values = stack(np.int64, 1, 1)
    values[0] = value
    say_numbers(key, values, 1)
