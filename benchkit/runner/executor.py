"""Walks a program's calls and hands each to its kernel, on as many threads as it is worth."""

from benchkit.kernels.codes import Kernel
from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, kernel, never_inline
from benchkit.kernels.matmul import pool
from benchkit.kernels.matmul.slots import plan_of
from benchkit.runner import layout, teams
from benchkit.runner.addressing import first_call, integers, next_call
from benchkit.runner.linkage import call_unit


@kernel
def execute(cpu: Family, team: Pointer, first: int, last: int) -> None:
    """Run those of the program's calls."""
    never_inline()
    call = first_call(teams.program_of(team))
    for index in range(last):
        if index >= first:
            parts = call[layout.C_PARTS]
            if call[layout.C_KERNEL] == Kernel.MATMUL:
                parts = plan_of(cpu, integers(call), team[teams.SLOT])[pool.PARTS]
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
    if call_unit(cpu, call[layout.C_KERNEL], team, call, part, parts) != 0:
        raise RuntimeError
