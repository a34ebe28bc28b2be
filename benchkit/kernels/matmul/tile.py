"""The register tile: rows x vectors sums that take one outer product for each step of K."""

import numpy as np

from benchkit.kernels import words
from benchkit.kernels.families import Family
from benchkit.kernels.lang import (
    Pointer,
    at,
    inlined,
    is_null,
    kernel,
    never_inline,
    specialise,
    stack,
)
from benchkit.kernels.matmul.elements import format_index, input_at, output_at, store_sums
from benchkit.kernels.matmul.packing import strip_index
from benchkit.kernels.matmul.pool import Arithmetic, DType
from benchkit.kernels.simd import Vector, fma, lane, load, prefetch, registers, splat, store

_LINE = 16  # words in a cache line
_STEPS_AHEAD = 16


@kernel
def sweep(
    cpu: Family,
    tile: int,
    dtype: int,
    mc: int,
    depth: int,
    first: int,
    last: int,
    a: Pointer,
    a_row: int,
    ahead: Pointer,
    b: Pointer,
    b_row: int,
    panel_stride: int,
    addend: Pointer,
    addend_row: int,
    c: Pointer,
    c_row: int,
) -> None:
    """C = addend + A·B for mc rows of A, from column `first` to `last` of a block of B.

    A `panel_stride` of 0 means that B is not packed. `ahead` is the next rows of the unpacked
    A, which are fetched meanwhile.
    """
    never_inline()
    rest = (
        dtype,
        mc,
        depth,
        first,
        last,
        a,
        a_row,
        ahead,
        b,
        b_row,
        panel_stride,
        addend,
        addend_row,
        c,
        c_row,
    )
    specialise(cpu, "tiles", tile, _sweep, rest)


@inlined
def _sweep(
    cpu: Family,
    rows: int,
    vectors: int,
    arithmetic: int,
    direct: int,
    adjacent: int,
    dtype: int,
    mc: int,
    depth: int,
    first: int,
    last: int,
    a: Pointer,
    a_row: int,
    ahead: Pointer,
    b: Pointer,
    b_row: int,
    panel_stride: int,
    addend: Pointer,
    addend_row: int,
    c: Pointer,
    c_row: int,
) -> None:
    sums, spilled = registers(cpu), stack(np.float32, cpu.accumulators, cpu.lanes)
    a_offsets, b_offsets = (
        stack(np.int64, 1, cpu.accumulators),
        stack(np.int64, 1, cpu.accumulators),
    )
    shift = 1 if arithmetic == Arithmetic.HALF else 0
    columns, turn = vectors * cpu.lanes << shift, 0
    # LLVM would regroup the integer sums of several steps, and run out of registers.
    unroll = 1 if arithmetic == Arithmetic.PAIRS else cpu.unroll
    a_step = 1 if direct else strip_index(cpu, 0, 1)
    b_step = b_row if direct else cpu.panel
    # No prefetcher follows a column, so an unpacked B is fetched for the next tile.
    b_ahead = _STEPS_AHEAD * cpu.panel if panel_stride else columns
    for row in range(rows):
        a_offsets[row] = min(row, mc - 1) * a_row if direct else strip_index(cpu, row, 0)

    for j in range(first, last, columns):
        out = output_at(c, dtype, j)
        start = _in_panels(cpu, j >> shift, panel_stride) if panel_stride else j
        for v in range(vectors):
            # A spare vector repeats the last column: the next panel may not exist.
            column = min((j >> shift) + v * cpu.lanes, (last - 1 >> shift) & -cpu.lanes)
            b_offsets[v] = (
                v * cpu.lanes if adjacent else _in_panels(cpu, column, panel_stride) - start
            )
        for index in range(rows * vectors):
            sums[index] = splat(cpu, 0.0)
        if not direct:
            for row in range(rows):
                prefetch(output_at(out, dtype, row * c_row), 0)
                prefetch(output_at(out, dtype, row * c_row + columns - 1), 0)

        x, y, wanted = a, at(b, start), input_at(ahead, dtype, turn * a_row)
        turn = turn + 1 if turn + 1 < rows else 0
        for _ in range(np.int32(depth // unroll)):
            if cpu.by_lane and not direct:
                for line in range(0, unroll * cpu.panel, _LINE):  # an in-order core hides no miss
                    prefetch(y, _STEPS_AHEAD * cpu.panel + line)
            else:
                prefetch(wanted, 0)
                wanted = at(wanted, unroll)
            for _ in range(unroll):
                for line in range(0, vectors * cpu.lanes if direct else 0, _LINE):
                    prefetch(y, b_ahead + line)
                _rank_one(cpu, rows, vectors, arithmetic, direct, sums, x, a_offsets, y, b_offsets)
                x, y = at(x, a_step), at(y, b_step)
        for _ in range(np.int32(depth % unroll)):
            _rank_one(cpu, rows, vectors, arithmetic, direct, sums, x, a_offsets, y, b_offsets)
            x, y = at(x, a_step), at(y, b_step)

        before = addend if is_null(addend) else output_at(addend, dtype, j)
        is_f32 = direct or (arithmetic == Arithmetic.FLOAT and dtype == DType.F32)
        if is_f32 and mc == rows and j + columns <= last:
            if not is_null(addend):
                for index in range(rows * vectors):
                    offset = index // vectors * addend_row + index % vectors * cpu.lanes
                    sums[index] = sums[index] + load(cpu, before, offset)
            for index in range(rows * vectors):
                store(out, index // vectors * c_row + index % vectors * cpu.lanes, sums[index])
        else:
            for index in range(rows * vectors):
                store(spilled, index * cpu.lanes, sums[index])
            form, nc = format_index(dtype, arithmetic), min(columns, last - j)
            store_sums(
                cpu, form, mc, nc, spilled, vectors * cpu.lanes, before, addend_row, out, c_row
            )


@inlined
def _in_panels(cpu: Family, column: int, panel_stride: int) -> int:
    # In 32 bits, which every board can divide without a library call.
    panel = np.int64(np.uint32(column) // np.uint32(cpu.panel))
    return int(panel * (panel_stride - cpu.panel) + column)


@inlined
def _rank_one(
    cpu: Family,
    rows: int,
    vectors: int,
    arithmetic: int,
    direct: int,
    sums: Pointer,
    a: Pointer,
    a_offsets: Pointer,
    b: Pointer,
    b_offsets: Pointer,
) -> None:
    # Loads first where they all fit the registers: an in-order core waits for each at its use.
    loaded = registers(cpu)
    by_lane = cpu.by_lane and not direct
    if by_lane:
        for group in range(rows // cpu.lanes):
            loaded[vectors + group] = _load_rows(cpu, arithmetic, at(a, group * cpu.lanes))
        for v in range(vectors):
            loaded[v] = load(cpu, b, b_offsets[v])
    for row in range(rows):
        if by_lane:
            x = _repeat_lane(cpu, arithmetic, loaded[vectors + row // cpu.lanes], row % cpu.lanes)
        else:
            x = splat(cpu, a[a_offsets[row]])
        for v in range(vectors):
            y = loaded[v] if by_lane else load(cpu, b, b_offsets[v])
            sums[row * vectors + v] = _multiply_add(cpu, arithmetic, x, y, sums[row * vectors + v])


@inlined
def _load_rows(cpu: Family, arithmetic: int, a: Pointer) -> Vector:
    return load(cpu, a, 0) if arithmetic == Arithmetic.FLOAT else words.load_words(cpu, a)


@inlined
def _repeat_lane(cpu: Family, arithmetic: int, vector: Vector, index: int) -> Vector:
    """In the arithmetic's own element type, or LLVM will not fold it into the multiplication."""
    if arithmetic == Arithmetic.FLOAT:
        return splat(cpu, lane(vector, index))
    if arithmetic == Arithmetic.HALF:
        return words.repeat_half(vector, 2 * index)
    return words.repeat_word(vector, index)


@inlined
def _multiply_add(cpu: Family, arithmetic: int, x: Vector, y: Vector, sums: Vector) -> Vector:
    if arithmetic == Arithmetic.HALF:
        return words.fma_halves(cpu, x, y, sums)
    if arithmetic == Arithmetic.PAIRS:
        return words.dot_pairs(cpu, x, y, sums)
    if arithmetic == Arithmetic.QUADS:
        return words.dot_quads(cpu, x, y, sums)
    return fma(x, y, sums)
