"""Walks a program's calls and hands each to its kernel."""

import numpy as np

from benchkit.kernels.codes import Kernel
from benchkit.kernels.elementwise import elementwise
from benchkit.kernels.families import Family
from benchkit.kernels.gemm import gemm
from benchkit.kernels.lang import Pointer, at, inlined, kernel, never_inline, null, view
from benchkit.kernels.movement import copy, gather, int_to_float
from benchkit.kernels.reductions import row_sum, softmax
from benchkit.runner import layout


@inlined
def resolve(memory: Pointer, address: Pointer) -> Pointer:
    if address[layout.A_SPACE] == layout.Space.NONE:
        return null(np.float32)
    return view(at(memory, address[layout.A_OFFSET]), np.float32)


@inlined
def port(program: Pointer, index: int) -> Pointer:
    """Inputs come first, then outputs; one past the last is the first call."""
    return at(program, layout.HEADER_WORDS + index * layout.PORT_WORDS)


@inlined
def first_call(program: Pointer) -> Pointer:
    return port(program, program[layout.H_INPUTS] + program[layout.H_OUTPUTS])


@inlined
def operand(call: Pointer, index: int) -> Pointer:
    """One past the last operand is the call's integers."""
    return at(call, layout.CALL_WORDS + index * layout.ADDRESS_WORDS)


@inlined
def next_call(call: Pointer) -> Pointer:
    return at(operand(call, call[layout.C_ADDRESSES]), call[layout.C_INTEGERS])


@kernel
def execute(cpu: Family, program: Pointer, memory: Pointer) -> None:
    never_inline()
    call = first_call(program)
    for _ in range(program[layout.H_CALLS]):
        _dispatch(cpu, call, memory)
        call = next_call(call)


@inlined
def _dispatch(cpu: Family, call: Pointer, memory: Pointer) -> None:
    which, n = call[layout.C_KERNEL], operand(call, call[layout.C_ADDRESSES])
    out, x = resolve(memory, operand(call, 0)), resolve(memory, operand(call, 1))
    if which == Kernel.GEMM:
        y, bias = resolve(memory, operand(call, 2)), resolve(memory, operand(call, 3))
        workspace = resolve(memory, operand(call, 4))
        for i in range(n[0]):
            a, b, c = at(x, i * n[4]), at(y, i * n[7]), at(out, i * n[1] * n[3])
            gemm(cpu, n[1], n[2], n[3], a, n[5], n[6], b, n[8], n[9], bias, c, workspace)
    elif which == Kernel.ELEMENTWISE:
        y = resolve(memory, operand(call, 2))
        elementwise(cpu, n[0], at(n, 1), x, at(n, 4), y, at(n, 7), out)
    elif which == Kernel.COPY:
        copy(cpu, n, x, at(n, 3), out, at(n, 6))
    elif which == Kernel.GATHER:
        indices = view(resolve(memory, operand(call, 2)), np.int64)
        gather(cpu, n[0], n[1], n[2], n[3], x, indices, out)
    elif which == Kernel.SOFTMAX:
        softmax(cpu, n[0], n[1], x, out)
    elif which == Kernel.ROW_SUM:
        row_sum(cpu, n[0], n[1], n[2], x, out)
    elif which == Kernel.INT_TO_FLOAT:
        int_to_float(n[0], view(x, np.int64), out)
