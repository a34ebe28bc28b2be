"""Rows of f32 times a panel of f32 or f16: unquantised weights, and both halves of attention."""

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, inlined, kernel, never_inline, view
from benchkit.kernels.llm.formats import PANEL
from benchkit.kernels.simd import fma, load, prefetch, registers, splat, store
from benchkit.kernels.words import from_half, load_halves

SLAB = 128  # rows of a panel that are widened at once, and stay in L1
SLAB_WORDS = SLAB * PANEL
_AHEAD = 512  # floats


@kernel
def multiply_floats(
    cpu: Family,
    rows: int,
    depth: int,
    a: Pointer,
    a_stride: int,
    b: Pointer,
    b_stride: int,
    halves: int,
    c: Pointer,
    c_stride: int,
    slab: Pointer,
) -> None:
    """`c[rows][PANEL] += a[rows][depth] * b[depth][PANEL]`. If `halves`, `b` is f16."""
    never_inline()
    vectors = min(PANEL // cpu.lanes, 4 if cpu.peak_sums >= 16 else 2)
    tall, alone = min(8, cpu.peak_sums // vectors), min(PANEL // cpu.lanes, 8)
    for first in range(0, depth, SLAB):
        count, x = min(SLAB, depth - first), at(a, first)
        narrow = at(view(b, np.uint16), first * b_stride)
        if halves and rows < tall:
            for row in range(rows):
                y, out = view(narrow, np.float32), at(c, row * c_stride)
                _tile(cpu, 1, alone, 1, count, at(x, row * a_stride), 0, y, b_stride, out, 0)
            continue
        y, y_stride = at(b, first * b_stride), b_stride
        if halves:
            y, y_stride = slab, PANEL
            for p in range(count):
                for j in range(0, PANEL, cpu.lanes):
                    bits = load_halves(cpu, at(narrow, p * b_stride + j))
                    store(slab, p * PANEL + j, from_half(cpu, bits))
        row = 0
        while row < rows:
            top, out = at(x, row * a_stride), at(c, row * c_stride)
            if row + tall <= rows:
                _tile(cpu, tall, vectors, 0, count, top, a_stride, y, y_stride, out, c_stride)
                row += tall
            else:
                _tile(cpu, 1, alone, 0, count, top, 0, y, y_stride, out, 0)
                row += 1


@inlined
def _tile(
    cpu: Family,
    rows: int,
    vectors: int,
    halves: int,
    depth: int,
    a: Pointer,
    a_stride: int,
    b: Pointer,
    b_stride: int,
    c: Pointer,
    c_stride: int,
) -> None:
    sums, lanes, column = registers(cpu), cpu.lanes, 0
    while column < PANEL:
        for i in range(rows):
            for j in range(vectors):
                sums[i * vectors + j] = load(cpu, c, i * c_stride + column + j * lanes)
        y = view(at(view(b, np.uint16), column if halves else 2 * column), np.uint16)
        for p in range(depth):
            if rows == 1:
                prefetch(y, 2 * _AHEAD)
                prefetch(y, 2 * _AHEAD + (0 if halves else PANEL))
            for i in range(rows):
                x = splat(cpu, at(a, i * a_stride)[p])
                for j in range(vectors):
                    if halves:
                        weights = from_half(cpu, load_halves(cpu, at(y, j * lanes)))
                    else:
                        weights = load(cpu, view(y, np.float32), j * lanes)
                    sums[i * vectors + j] = fma(x, weights, sums[i * vectors + j])
            y = at(y, b_stride if halves else 2 * b_stride)
        for i in range(rows):
            for j in range(vectors):
                store(c, i * c_stride + column + j * lanes, sums[i * vectors + j])
        column += vectors * lanes
