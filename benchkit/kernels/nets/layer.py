"""Convolutions and dense layers: the loops over blocks of weights, around the register tile.

A block stays in L2 while every row passes it, and meanwhile the next one is fetched. So weights
are read from memory once, and never waited for.
"""

from collections.abc import Callable

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.lang import (
    Pointer,
    at,
    ceil_div,
    float_at,
    inlined,
    is_null,
    null,
    share,
)
from benchkit.kernels.nets import fields
from benchkit.kernels.nets.fields import PANEL
from benchkit.kernels.nets.tile import UNROLL, Finish, Left, Result, Right

# C, A, the places of A's rows, the weights, the bias, the scale and the residual.
Operands = tuple[Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer]
Weights = tuple[Pointer, int, int]  # a block, the stride of its panels, and how far on the next is

_TILES_AT_ONCE = 16  # down, so that the right edge finds their rows of A in the cache
# A thread reads its weights from memory, which costs as much as this many more rows, and its
# rows from another core's cache, which costs as much as this many more columns.
_B_COST, _A_COST = 24, 8


@inlined
def divide(cpu: Family, n: Pointer, part: int, parts: int) -> tuple[int, int, int, int, int, int]:
    """One thread's products, rows and columns, each as a start and an end."""
    count, rows, columns = n[fields.COUNT], n[fields.M], n[fields.N]
    if parts == 1 or count >= 4 * parts or count % parts == 0:
        first, last = share(count, 1, part, parts)
        return first, last, 0, rows, 0, columns
    unit, best, least = max(PANEL, cpu.wide * cpu.lanes), 1, -1
    for down in range(1, parts + 1):
        if parts % down == 0:
            wide = min(columns, ceil_div(columns, unit * (parts // down)) * unit)
            cost = (ceil_div(rows, down) + _B_COST) * (wide + _A_COST)
            if least < 0 or cost < least:
                best, least = down, cost
    top, bottom = share(rows, 1, part % best, best)
    left, right = share(columns, unit, part // best, parts // best)
    return 0, count, top, bottom, left, right


@inlined
def _ceil_div(x: int, y: int) -> int:
    # In 32 bits, which every board can divide without a library call.
    return int(np.int64(np.uint32(x + y - 1) // np.uint32(y)))


@inlined
def next_block(block: Pointer) -> Pointer:
    return at(block, fields.BLOCK_WORDS + 2 * block[fields.RUNS])


@inlined
def finish_of(n: Pointer, operands: Operands, item: int, j: int, p: int, depth: int) -> Finish:
    """The first block of K brings in the bias and the residual, and the last one clamps."""
    c, _, _, _, bias, scale, residual = operands
    low, high = float_at(n, fields.LOW), float_at(n, fields.HIGH)
    clamps = p + depth == n[fields.K] and (low > -np.inf or high < np.inf)
    column = item * n[fields.BIAS_BATCH] + j
    scale = scale if is_null(scale) else at(scale, column)
    if p > 0:
        c = at(c, item * n[fields.C_BATCH] + j)
        return scale, c, n[fields.C_ROW], null(np.float32), 0, clamps, low, high
    residual = residual if is_null(residual) else at(residual, item * n[fields.R_BATCH] + j)
    return scale, at(bias, column), 0, residual, n[fields.R_ROW], clamps, low, high


@inlined
def sweep_block(
    cpu: Family,
    sweep: Callable[..., None],
    first_tile: int,
    extent: tuple[int, int, int],
    left: Left,
    weights: Weights,
    finish: Finish,
    to: Result,
) -> None:
    """Rows are cut into tiles of full height and of one less, so that none is mostly empty."""
    (top, bottom, nc), (b, b_panel, ahead) = extent, weights
    tiles = _ceil_div(bottom - top, cpu.tall)
    tall_end = top + max(0, bottom - top - tiles * (cpu.tall - 1)) * cpu.tall
    pace = min(PANEL, _ceil_div(UNROLL * PANEL, tiles))
    whole, fetched = nc & -(cpu.wide * cpu.lanes), 0
    i = top
    while i < bottom:
        end = min(tall_end, i + _TILES_AT_ONCE * cpu.tall) if i < tall_end else bottom
        height = 0 if i < tall_end else 1 if end - i > 1 else 2
        right: Right = (b, b_panel, ahead, fetched, pace)
        for edge in range(2):
            first, last = (whole, nc) if edge else (0, whole)
            vectors = ceil_div(nc - whole, cpu.lanes) if edge else cpu.wide
            if first < last:
                tile = first_tile + height * cpu.wide + vectors - 1
                sweep(cpu, tile, (i, end, first, last), left, right, finish, to)
        fetched += _ceil_div(end - i, cpu.tall) * (left[2][fields.DEPTH] >> 2) * pace
        i = end
