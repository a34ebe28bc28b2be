"""Kernels that look at a whole row of a dense matrix."""

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.functions import exp
from benchkit.kernels.lang import Pointer, at, kernel, never_inline, share
from benchkit.kernels.simd import load_upto, max_lanes, splat, store_upto, sum_lanes, where_less


@kernel
def row_sum(
    cpu: Family, rows: int, n: int, divisor: int, x: Pointer, out: Pointer, part: int, parts: int
) -> None:
    never_inline()
    first, last = share(rows, 1, part, parts)
    for row in range(first, last):
        total = splat(cpu, 0.0)
        for p in range(0, n, cpu.lanes):
            total += load_upto(cpu, at(x, row * n), p, n, 0.0)
        out[row] = sum_lanes(total) / np.float32(divisor)


@kernel
def softmax(
    cpu: Family, rows: int, n: int, x: Pointer, out: Pointer, part: int, parts: int
) -> None:
    never_inline()
    first, last = share(rows, 1, part, parts)
    for row in range(first, last):
        source, result = at(x, row * n), at(out, row * n)
        largest = splat(cpu, -np.inf)
        for p in range(0, n, cpu.lanes):
            values = load_upto(cpu, source, p, n, -np.inf)
            largest = where_less(largest, values, values, largest)
        shift, total = max_lanes(largest), splat(cpu, 0.0)
        for p in range(0, n, cpu.lanes):
            values = exp(load_upto(cpu, source, p, n, -np.inf) - shift)
            store_upto(cpu, result, p, n, values)
            total += values
        scale = np.float32(1.0) / sum_lanes(total)
        for p in range(0, n, cpu.lanes):
            store_upto(cpu, result, p, n, load_upto(cpu, result, p, n, 0.0) * scale)
