"""From tokens to rows, and from logits to the next token."""

from typing import Any

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, kernel, never_inline, skip, view
from benchkit.kernels.llm.blocks import block_bytes, weight_offset, word_bytes
from benchkit.kernels.llm.formats import BLOCK, HIGH_BITS, LOW_BITS, PANEL, SUB_SCALES, Format
from benchkit.kernels.simd import lane, load, max_lanes, where_less
from benchkit.kernels.words import from_half, load_halves

_STRETCH = 512  # logits


@kernel
def _half(cpu: Family, halves: Pointer, index: int) -> Any:
    return lane(from_half(cpu, load_halves(cpu, at(view(halves, np.uint16), index))), 0)


@kernel
def _byte(cpu: Family, plane: Pointer, column: int, index: int) -> Any:
    word = word_bytes(cpu, Format.Q8_0.value)
    return np.int64(plane[(index & -word) * PANEL + column * word + (index & word - 1)])


@kernel
def embed(cpu: Family, integers: Pointer, out: Pointer, tokens: Pointer, table: Pointer) -> None:
    """The table is in panels like any matrix, so that a tied model holds it once."""
    never_inline()
    kind, rows, width, stride, last = (
        integers[0],
        integers[1],
        integers[2],
        integers[3],
        integers[4],
    )
    size, offset = block_bytes(cpu, kind), weight_offset(cpu, kind)
    for row in range(rows):
        # A bad token then fails the output check instead of reading wild memory.
        token, result = max(0, min(tokens[row], last)), at(out, row * stride)
        column = token & PANEL - 1
        if size == 0:
            for p in range(width):
                place = (token - column) * width + p * PANEL + column
                result[p] = _half(cpu, table, place) if kind == Format.F16.value else table[place]
            continue
        block = view(skip(table, token // PANEL * (width // BLOCK) * size), np.uint8)
        for start in range(0, width, BLOCK):
            scale = _half(cpu, view(block, np.float32), column)
            for p in range(BLOCK):
                half = p >> 4
                byte = p if kind == Format.Q8_0.value else p & 15
                quant, factor = _byte(cpu, at(block, LOW_BITS), column, byte), 1
                if kind != Format.Q8_0.value:
                    quant = quant >> 4 * half & 15
                if kind == Format.Q6_K.value:
                    top = _byte(cpu, at(block, HIGH_BITS), column, 4 * half + (p & 3))
                    quant |= (top >> 2 * (byte >> 2) & 3) << 4
                    factor = view(block, np.int8)[SUB_SCALES + PANEL * half + column]
                result[start + p] = scale * np.float32(np.int32(np.int8(quant - offset) * factor))
            block = at(block, size)


@kernel
def pick(cpu: Family, n: int, logits: Pointer, token: Pointer, top: Pointer, guide: int) -> None:
    """Take the first of the highest logits, unless `guide` names a token instead."""
    never_inline()
    best, start, whole = np.float32(-np.inf), 0, n & -_STRETCH
    for first in range(0, whole, _STRETCH):
        largest = load(cpu, logits, first)
        for p in range(first + cpu.lanes, first + _STRETCH, cpu.lanes):
            largest = where_less(largest, load(cpu, logits, p), load(cpu, logits, p), largest)
        if max_lanes(largest) > best:
            best, start = max_lanes(largest), first
    index = start
    for p in range(start, min(start + _STRETCH, whole)):
        index = p if logits[p] > logits[index] else index
    for p in range(whole, n):
        index = p if logits[p] > logits[index] else index
    token[0], top[0] = index if guide < 0 else guide, logits[index]
