"""Elementwise functions with broadcasting."""

from benchkit.kernels.codes import Function
from benchkit.kernels.families import Family
from benchkit.kernels.functions import erf, exp, tanh
from benchkit.kernels.lang import Pointer, at, inlined, kernel, never_inline, share
from benchkit.kernels.simd import Vector, load, splat, sqrt, store_upto, where_less


@kernel
def elementwise(
    cpu: Family,
    function: int,
    shape: Pointer,
    x: Pointer,
    x_strides: Pointer,
    y: Pointer,
    y_strides: Pointer,
    out: Pointer,
    part: int,
    parts: int,
) -> None:
    """Over three axes, into a dense output. The last stride of each operand is 0 or 1."""
    never_inline()
    n, x_moves, y_moves = shape[2], x_strides[2] != 0, y_strides[2] != 0
    by_rows = shape[1] >= 4 * parts
    top, bottom = share(shape[1], 1, part, parts) if by_rows else (0, shape[1])
    start, end = (0, n) if by_rows else share(n, cpu.lanes, part, parts)
    for i in range(shape[0]):
        for j in range(top, bottom):
            x_row = at(x, i * x_strides[0] + j * x_strides[1])
            y_row = at(y, i * y_strides[0] + j * y_strides[1])
            out_row = at(out, (i * shape[1] + j) * n)
            left, right = splat(cpu, x_row[0]), splat(cpu, y_row[0])
            for p in range(start, end, cpu.lanes):
                if x_moves:
                    left = load(cpu, x_row, p)
                if y_moves:
                    right = load(cpu, y_row, p)
                store_upto(cpu, out_row, p, n, _apply(function, left, right))


@inlined
def _apply(function: int, x: Vector, y: Vector) -> Vector:
    if function == Function.ADD:
        return x + y
    if function == Function.SUB:
        return x - y
    if function == Function.MUL:
        return x * y
    if function == Function.DIV:
        return x / y
    if function == Function.SQRT:
        return sqrt(x)
    if function == Function.RELU:
        return where_less(x, 0.0, 0.0, x)
    if function == Function.EXP:
        return exp(x)
    if function == Function.ERF:
        return erf(x)
    if function == Function.TANH:
        return tanh(x)
    return 1.0 / (exp(0.0 - x) + 1.0)
