"""f32 matrix multiplication: C = A·B (+ bias) for any M, K and N.

The blocking is Goto's, turned for row-major C. A block of B is packed into panels and stays in
L2. A strip of A is packed and stays in L1 while the register tile sweeps across that block.
"""

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, inlined, is_null, kernel, never_inline, stack
from benchkit.kernels.simd import (
    fma,
    load,
    load_upto,
    prefetch,
    registers,
    splat,
    splat_lane,
    store,
    store_upto,
)

_PACK_ROWS = 8  # rows of B packed together: few enough streams for any prefetcher


@kernel
def gemm(
    cpu: Family,
    m: int,
    k: int,
    n: int,
    a: Pointer,
    a_row: int,
    a_column: int,
    b: Pointer,
    b_row: int,
    b_column: int,
    bias: Pointer,
    c: Pointer,
    workspace: Pointer,
) -> None:
    """A and B may have any strides, and C is dense. `bias` is a row of N floats, or null.

    With a null `workspace`, B is already packed: panels of K rows and `cpu.panel` columns.
    """
    never_inline()
    strip = stack(np.float32, cpu.rows, cpu.depth)
    # Equal blocks: a short last one would pay for a whole pass over C.
    k_blocks = max(1, _ceil_div(k, cpu.depth))
    depth = max(1, _ceil_div(k, k_blocks))
    unit = max(cpu.panel, cpu.columns)
    n_blocks = max(1, _ceil_div(n, cpu.block // depth // unit * unit))
    width = max(1, _ceil_div(_ceil_div(n, n_blocks), unit)) * unit
    for j in range(0, n, width):
        nc = min(width, n - j)
        for p in range(0, max(k, 1), depth):
            kc = min(depth, k - p)
            if is_null(workspace):
                block, panel_stride = at(b, j * k + p * cpu.panel), k * cpu.panel
            else:
                block, panel_stride = workspace, kc * cpu.panel
                _pack_b(cpu, kc, nc, at(b, p * b_row + j * b_column), b_row, b_column, block)
            for i in range(0, m, cpu.rows):
                mc = min(cpu.rows, m - i)
                _pack_a(cpu, mc, kc, at(a, i * a_row + p * a_column), a_row, a_column, strip)
                out = at(c, i * n + j)
                if p > 0:
                    addend, addend_row = out, n
                else:
                    addend, addend_row = (bias if is_null(bias) else at(bias, j)), 0
                _sweep(cpu, mc, kc, nc, strip, block, panel_stride, addend, addend_row, out, n)


@inlined
def _ceil_div(x: int, y: int) -> int:
    return (x + y - 1) // y


@inlined
def _strip_index(cpu: Family, row: int, p: int) -> int:
    # Broadcast loads take any layout, so rows stay whole and packing is a plain copy.
    return p * cpu.rows + row if cpu.by_lane else row * cpu.depth + p


@kernel
def _pack_a(
    cpu: Family, rows: int, kc: int, a: Pointer, a_row: int, a_column: int, strip: Pointer
) -> None:
    never_inline()
    for row in range(_ceil_div(rows, cpu.row_step) * cpu.row_step):
        # Spare rows repeat the last one: stale bytes could be denormals, which are slow.
        source = at(a, min(row, rows - 1) * a_row)
        done = 0
        if a_column == 1 and not cpu.by_lane:
            while done + cpu.lanes <= kc:
                store(strip, row * cpu.depth + done, load(cpu, source, done))
                done += cpu.lanes
        for p in range(done, kc):
            strip[_strip_index(cpu, row, p)] = source[p * a_column]


@kernel
def _pack_b(
    cpu: Family, kc: int, nc: int, b: Pointer, b_row: int, b_column: int, block: Pointer
) -> None:
    never_inline()
    for first in range(0, kc, _PACK_ROWS):
        last = min(first + _PACK_ROWS, kc)
        for j in range(0, nc, cpu.panel):
            panel = at(block, j * kc)
            if b_column != 1:
                for column in range(cpu.panel):
                    source = at(b, min(j + column, nc - 1) * b_column)
                    for p in range(first, last):
                        panel[p * cpu.panel + column] = source[p * b_row]
            elif j + cpu.panel <= nc:
                for p in range(first, last):
                    for v in range(0, cpu.panel, cpu.lanes):
                        store(panel, p * cpu.panel + v, load(cpu, b, p * b_row + j + v))
            else:
                for p in range(first, last):
                    for v in range(0, cpu.panel, cpu.lanes):
                        row = load_upto(cpu, at(b, p * b_row), j + v, nc, 0.0)
                        store(panel, p * cpu.panel + v, row)


@kernel
def _sweep(
    cpu: Family,
    mc: int,
    kc: int,
    nc: int,
    strip: Pointer,
    block: Pointer,
    panel_stride: int,
    addend: Pointer,
    addend_row: int,
    c: Pointer,
    c_row: int,
) -> None:
    """One strip of A times one block of B, with the smallest tile that covers each piece."""
    never_inline()
    for j in range(0, nc, cpu.columns):
        b = at(block, j // cpu.panel * panel_stride + j % cpu.panel)
        add = addend if is_null(addend) else at(addend, j)
        piece = (mc, kc, nc - j, strip, b, panel_stride, add, addend_row, at(c, j), c_row)
        if cpu.vectors > 1 and nc - j <= cpu.lanes:
            _tile(cpu, cpu.rows, 1, *piece)
        elif cpu.row_step < cpu.rows and mc <= cpu.row_step:
            _tile(cpu, cpu.row_step, cpu.vectors, *piece)
        elif 2 * cpu.row_step < cpu.rows and mc <= 2 * cpu.row_step:
            _tile(cpu, 2 * cpu.row_step, cpu.vectors, *piece)
        else:
            _tile(cpu, cpu.rows, cpu.vectors, *piece)


@inlined
def _tile(
    cpu: Family,
    rows: int,
    vectors: int,
    mc: int,
    kc: int,
    nc: int,
    a: Pointer,
    b: Pointer,
    panel_stride: int,
    addend: Pointer,
    addend_row: int,
    c: Pointer,
    c_row: int,
) -> None:
    """The register tile. `rows` and `vectors` are constants; only mc x nc of it is stored."""
    sums = registers(cpu)
    for index in range(rows * vectors):
        sums[index] = splat(cpu, 0.0)
    for row in range(rows):
        prefetch(c, row * c_row)
        prefetch(c, row * c_row + vectors * cpu.lanes - 1)

    b_vector = panel_stride if cpu.lanes == cpu.panel else cpu.lanes
    a_step = _strip_index(cpu, 0, 1)
    for _ in range(kc // cpu.unroll):
        for p in range(cpu.unroll):
            _rank_one(cpu, rows, vectors, sums, at(a, p * a_step), at(b, p * cpu.panel), b_vector)
        a, b = at(a, cpu.unroll * a_step), at(b, cpu.unroll * cpu.panel)
    for p in range(kc % cpu.unroll):
        _rank_one(cpu, rows, vectors, sums, at(a, p * a_step), at(b, p * cpu.panel), b_vector)

    if mc == rows and nc >= vectors * cpu.lanes:
        for row in range(rows):
            for v in range(vectors):
                total = sums[row * vectors + v]
                if not is_null(addend):
                    total += load(cpu, addend, row * addend_row + v * cpu.lanes)
                store(c, row * c_row + v * cpu.lanes, total)
    else:
        spilled = stack(np.float32, cpu.rows, cpu.columns)
        for row in range(rows):
            for v in range(vectors):
                store(spilled, row * cpu.columns + v * cpu.lanes, sums[row * vectors + v])
        _store_edge(cpu, mc, min(nc, cpu.columns), spilled, addend, addend_row, c, c_row)


@inlined
def _rank_one(
    cpu: Family, rows: int, vectors: int, sums: Pointer, a: Pointer, b: Pointer, b_vector: int
) -> None:
    for row in range(rows):
        if cpu.by_lane:
            x = splat_lane(load(cpu, a, row - row % cpu.lanes), row % cpu.lanes)
        else:
            x = splat(cpu, a[_strip_index(cpu, row, 0)])
        for v in range(vectors):
            sums[row * vectors + v] = fma(x, load(cpu, b, v * b_vector), sums[row * vectors + v])


@kernel
def _store_edge(
    cpu: Family,
    mc: int,
    nc: int,
    spilled: Pointer,
    addend: Pointer,
    addend_row: int,
    c: Pointer,
    c_row: int,
) -> None:
    never_inline()
    for row in range(mc):
        for j in range(0, nc, cpu.lanes):
            total = load(cpu, spilled, row * cpu.columns + j)
            if not is_null(addend):
                total += load_upto(cpu, at(addend, row * addend_row), j, nc, 0.0)
            store_upto(cpu, at(c, row * c_row), j, nc, total)
