"""Walks a program's calls and hands each to its kernel, on as many threads as it is worth."""

import numpy as np

from benchkit.kernels.codes import Kernel
from benchkit.kernels.elementwise import elementwise
from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, kernel, never_inline, view
from benchkit.kernels.matmul import pool
from benchkit.kernels.matmul.blocking import matmul, plan_of
from benchkit.kernels.movement import copy, gather, int_to_float
from benchkit.kernels.probes import peak, read
from benchkit.kernels.reductions import row_sum, softmax
from benchkit.runner import layout, teams
from benchkit.runner.addressing import first_call, next_call, operand, resolve


@kernel
def execute(cpu: Family, team: Pointer, first: int, last: int) -> None:
    """Run those of the program's calls."""
    never_inline()
    call = first_call(teams.program_of(team))
    for index in range(last):
        if index >= first:
            parts = call[layout.C_PARTS]
            if call[layout.C_KERNEL] == Kernel.MATMUL:
                product = operand(call, call[layout.C_ADDRESSES])
                parts = plan_of(cpu, product, team[teams.SLOT])[pool.PARTS]
            parts = min(parts, team[teams.THREADS])
            if parts > 1:
                teams.fork(team, call, parts)
            run_part(cpu, team, call, 0, parts)
            if parts > 1:
                teams.join(cpu, team, parts)
        call = next_call(call)


@kernel
def work(cpu: Family, team: Pointer, thread: int) -> None:
    """The life of every thread but the first. It ends with the process."""
    orders = 0
    while True:
        call, parts = teams.next_order(cpu, team, thread, orders)
        orders += 1
        run_part(cpu, team, call, thread, parts)
        teams.report_done(team, thread)


@kernel
def run_part(cpu: Family, team: Pointer, call: Pointer, part: int, parts: int) -> None:
    never_inline()
    memory, addresses = teams.memory_of(team), call[layout.C_ADDRESSES]
    which, n = call[layout.C_KERNEL], operand(call, addresses)
    out, x = resolve(memory, operand(call, 0)), resolve(memory, operand(call, 1))
    y = resolve(memory, operand(call, min(2, addresses - 1)))
    if which == Kernel.MATMUL:
        plan, bias = plan_of(cpu, n, team[teams.SLOT]), resolve(memory, operand(call, 3))
        matmul(
            cpu,
            n,
            plan,
            x,
            y,
            bias,
            out,
            teams.scratch_of(team, part),
            teams.counter_of(team),
            part,
            parts,
        )
    elif which == Kernel.ELEMENTWISE:
        elementwise(cpu, n[0], at(n, 1), x, at(n, 4), y, at(n, 7), out, part, parts)
    elif which == Kernel.COPY:
        copy(cpu, n, x, at(n, 3), out, at(n, 6))
    elif which == Kernel.GATHER:
        gather(cpu, n[0], n[1], n[2], n[3], x, view(y, np.int64), out)
    elif which == Kernel.SOFTMAX:
        softmax(cpu, n[0], n[1], x, out, part, parts)
    elif which == Kernel.ROW_SUM:
        row_sum(cpu, n[0], n[1], n[2], x, out, part, parts)
    elif which == Kernel.INT_TO_FLOAT:
        int_to_float(n[0], view(x, np.int64), out)
    elif which == Kernel.PEAK:
        peak(cpu, n[0], x, out)
    elif which == Kernel.READ:
        read(cpu, n[0], n[1], n[2], n[3], x, out, part, parts)
