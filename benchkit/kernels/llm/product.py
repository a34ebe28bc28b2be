"""Prepared rows times a matrix of weights."""

import numpy as np

from benchkit.kernels.atomics import atomic_add
from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, ceil_div, is_null, kernel, never_inline, skip, view
from benchkit.kernels.llm.blocks import add_blocks, block_bytes, record_bytes, tile_rows
from benchkit.kernels.llm.floats import multiply_floats
from benchkit.kernels.llm.formats import BLOCK, PANEL, Format
from benchkit.kernels.simd import load, splat, store

_BAND = 48  # rows: whole tiles in every family


@kernel
def product(
    cpu: Family,
    integers: Pointer,
    out: Pointer,
    x: Pointer,
    weights: Pointer,
    bias: Pointer,
    scratch: Pointer,
    counter: Pointer,
    part: int,
    parts: int,
) -> None:
    """`out[rows][panels * PANEL]` becomes `x * weights + bias`, or with `adds` grows by that."""
    never_inline()
    kind, rows, depth, panels = integers[0], integers[1], integers[2], integers[3]
    stride, adds, blocks = integers[4], integers[5], depth // BLOCK
    halves = 1 if kind == Format.F16.value else 0
    panel_bytes = blocks * block_bytes(cpu, kind) or depth * PANEL * (4 - 2 * halves)
    row_bytes = blocks * record_bytes(cpu, kind) or 4 * ceil_div(depth, BLOCK) * BLOCK
    # A single row is bound by memory, so each thread streams one stretch of the weights.
    # More rows are handed out on demand, so that a slow core does less.
    bands = ceil_div(rows, _BAND)
    item, end = panels * part // parts, panels * (part + 1) // parts
    if rows > 1:
        item, end = np.int64(atomic_add(counter, 1)), panels * bands
    sums, slab = scratch, at(scratch, _BAND * PANEL)
    while item < end:
        panel = item // bands
        top = (item - panel * bands) * _BAND
        height, y = min(_BAND, rows - top), skip(weights, panel * panel_bytes)
        for row in range(height):
            for j in range(0, PANEL, cpu.lanes):
                first = splat(cpu, 0.0) if is_null(bias) else load(cpu, bias, panel * PANEL + j)
                store(sums, row * PANEL + j, first)
        if tile_rows(cpu, kind):
            _multiply_blocks(cpu, kind, height, blocks, y, skip(x, top * row_bytes), sums)
        else:
            a = skip(x, top * row_bytes)
            multiply_floats(
                cpu, height, depth, a, row_bytes >> 2, y, PANEL, halves, sums, PANEL, slab
            )
        for row in range(height):
            place = at(out, (top + row) * stride + panel * PANEL)
            for j in range(0, PANEL, cpu.lanes):
                total = load(cpu, sums, row * PANEL + j)
                store(place, j, total + load(cpu, place, j) if adds else total)
        item = np.int64(atomic_add(counter, 1)) if rows > 1 else item + 1


@kernel
def _multiply_blocks(
    cpu: Family, kind: int, rows: int, blocks: int, panel: Pointer, x: Pointer, sums: Pointer
) -> None:
    never_inline()
    tall = tile_rows(cpu, kind)
    while rows > 0:
        count = tall if rows >= tall else 1
        add_blocks(cpu, kind, count, blocks, panel, view(x, np.uint8), sums)
        x, sums = skip(x, count * blocks * record_bytes(cpu, kind)), at(sums, count * PANEL)
        rows -= count
