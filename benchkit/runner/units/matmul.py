from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, inlined
from benchkit.kernels.matmul.blocking import matmul
from benchkit.kernels.matmul.slots import plan_of
from benchkit.runner import teams
from benchkit.runner.addressing import integers, resolved


@inlined
def run(cpu: Family, team: Pointer, call: Pointer, part: int, parts: int) -> None:
    memory, product = teams.memory_of(team), integers(call)
    c, a, b = resolved(memory, call, 0), resolved(memory, call, 1), resolved(memory, call, 2)
    plan, scratch = plan_of(cpu, product, team[teams.SLOT]), teams.scratch_of(team, part)
    matmul(cpu, product, plan, a, b, c, scratch, teams.counter_of(team), part, parts)
