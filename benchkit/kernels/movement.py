"""Kernels that move data. They count in 4-byte words, so they serve every element type."""

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, kernel, never_inline
from benchkit.kernels.simd import load, store_upto


@kernel
def _copy_run(cpu: Family, n: int, x: Pointer, out: Pointer) -> None:
    for p in range(0, n, cpu.lanes):
        store_upto(cpu, out, p, n, load(cpu, x, p))


@kernel
def copy(
    cpu: Family, shape: Pointer, x: Pointer, x_strides: Pointer, out: Pointer, out_strides: Pointer
) -> None:
    """Over three axes, with any strides on both sides."""
    never_inline()
    n, x_step, out_step = shape[2], x_strides[2], out_strides[2]
    for i in range(shape[0]):
        for j in range(shape[1]):
            source = at(x, i * x_strides[0] + j * x_strides[1])
            result = at(out, i * out_strides[0] + j * out_strides[1])
            if x_step == 1 and out_step == 1:
                _copy_run(cpu, n, source, result)
            else:
                for p in range(n):
                    result[p * out_step] = source[p * x_step]


@kernel
def gather(
    cpu: Family,
    tables: int,
    rows: int,
    width: int,
    count: int,
    x: Pointer,
    indices: Pointer,
    out: Pointer,
) -> None:
    """From each rows x width table, the `count` rows that `indices` names."""
    never_inline()
    for table in range(tables):
        for i in range(count):
            index = indices[i] + rows if indices[i] < 0 else indices[i]
            # A bad index then fails the output check instead of reading wild memory.
            row = max(0, min(index, rows - 1))
            source = at(x, (table * rows + row) * width)
            _copy_run(cpu, width, source, at(out, (table * count + i) * width))


@kernel
def int_to_float(n: int, x: Pointer, out: Pointer) -> None:
    for p in range(n):
        out[p] = np.float32(x[p])
