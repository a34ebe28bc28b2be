from benchkit.kernels.codes import Kernel
from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, inlined
from benchkit.kernels.nets.integers import integer_layer, quantise
from benchkit.runner import layout, teams
from benchkit.runner.addressing import integers, resolved
from benchkit.runner.units.layers import layer_operands


@inlined
def run(cpu: Family, team: Pointer, call: Pointer, part: int, parts: int) -> None:
    memory, n = teams.memory_of(team), integers(call)
    if call[layout.C_KERNEL] == Kernel.QUANTISE:
        scale, zero = resolved(memory, call, 2), resolved(memory, call, 3)
        x, out = resolved(memory, call, 1), resolved(memory, call, 0)
        quantise(cpu, n, x, scale, zero, out, part, parts)
    else:
        zeros = resolved(memory, call, 7), resolved(memory, call, 8), resolved(memory, call, 9)
        operands, scratch = layer_operands(memory, call), teams.scratch_of(team, part)
        integer_layer(cpu, n, operands, zeros, scratch, part, parts)
