"""Compares a program's outputs with the reference values that came with it."""

import numpy as np

from benchkit.kernels.lang import Pointer, at, kernel, text, view
from benchkit.runner import layout
from benchkit.runner.executor import port, resolve
from benchkit.runner.lines import say


@kernel
def spoil_outputs(program: Pointer, memory: Pointer) -> None:
    """Fill the outputs with NaN, so that what an earlier run left there cannot pass."""
    for index in range(program[layout.H_OUTPUTS]):
        entry = port(program, program[layout.H_INPUTS] + index)
        values = resolve(memory, entry)
        for element in range(entry[layout.A_BYTES] // 4):
            values[element] = np.nan


@kernel
def outputs_are_right(program: Pointer, memory: Pointer) -> bool:
    """On the first wrong element, report it, with both values as their f32 bits."""
    for index in range(program[layout.H_OUTPUTS]):
        entry = port(program, program[layout.H_INPUTS] + index)
        got = resolve(memory, entry)
        expected = view(at(view(program, np.uint8), entry[layout.P_DATA]), np.float32)
        limits = view(entry, np.float64)
        tolerance, floor = limits[layout.P_TOLERANCE], limits[layout.P_FLOOR]
        for element in range(entry[layout.A_BYTES] // 4):
            allowed = tolerance * max(np.float64(abs(expected[element])), floor)
            # Written so that NaN fails.
            if not abs(got[element] - expected[element]) <= allowed:
                say(text("wrong_output"), index)
                say(text("wrong_element"), element)
                say(text("got_bits"), np.int64(view(got, np.int32)[element]))  # type: ignore[arg-type]
                say(text("expected_bits"), np.int64(view(expected, np.int32)[element]))  # type: ignore[arg-type]
                return False
    return True
