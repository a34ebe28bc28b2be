import numpy as np

from benchkit.kernels.codes import Kernel
from benchkit.kernels.elementwise import elementwise
from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, inlined, view
from benchkit.kernels.movement import copy, gather, int_to_float
from benchkit.kernels.reductions import row_sum, softmax
from benchkit.runner import layout, teams
from benchkit.runner.addressing import integers, resolved


@inlined
def run(cpu: Family, team: Pointer, call: Pointer, part: int, parts: int) -> None:
    memory, which, n = teams.memory_of(team), call[layout.C_KERNEL], integers(call)
    out, x, y = resolved(memory, call, 0), resolved(memory, call, 1), resolved(memory, call, 2)
    if which == Kernel.ELEMENTWISE:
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
