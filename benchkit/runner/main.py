"""The runner: load a program, check its output, time it, and check it again."""

from collections.abc import Callable

import numpy as np

from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, is_null, kernel, stack, text
from benchkit.runner import layout, protocol, system
from benchkit.runner.checking import outputs_are_right, spoil_outputs
from benchkit.runner.executor import execute
from benchkit.runner.lines import parse_integer, say
from benchkit.runner.loading import load_memory, read_program
from benchkit.runner.protocol import End

# Many short batches let the median step over an interruption that a few long ones would absorb.
_BATCHES_WANTED = 50
_MAX_BATCHES = 256


def entry_point(cpu: Family) -> Callable[[int, Pointer], int]:
    """The runner for one family, as `int64 run(int64 count, char **arguments)`."""

    def run(count: int, arguments: Pointer) -> int:
        say(text("protocol"), protocol.VERSION)
        end = _run(cpu, count, arguments)
        say(text("end"), end)
        return end

    return run


@kernel
def _run(cpu: Family, count: int, arguments: Pointer) -> int:
    if count != protocol.ARGUMENTS:
        return End.BAD_ARGUMENTS.value
    system.set_deadline(parse_integer(arguments[6]))
    core = parse_integer(arguments[2])
    pinned = system.pin(core) if core >= 0 else -1
    if pinned == 0:
        return End.CANNOT_PIN.value
    say(text("core"), core if pinned == 1 else -1)

    started = system.clock()
    program = read_program(cpu, arguments[0])
    if is_null(program):
        return End.BAD_PROGRAM.value
    if program[layout.H_DEVICE_BYTES] != 0:
        return End.NO_DEVICE.value
    say(text("memory_bytes"), program[layout.H_HOST_BYTES])
    memory = system.allocate(program[layout.H_HOST_BYTES])
    if is_null(memory):
        return End.NO_MEMORY.value
    if not load_memory(program, arguments[1], memory):
        return End.BAD_WEIGHTS.value
    say(text("ready_ns"), system.clock() - started)
    say(text("arena_bytes"), program[layout.H_HOST_BYTES] - program[layout.H_WEIGHT_BYTES])
    say(text("resident_bytes"), system.resident())

    warm_up, budget = parse_integer(arguments[3]), parse_integer(arguments[4])
    right = _measure(cpu, program, memory, warm_up, budget, parse_integer(arguments[5]))
    return End.OK.value if right else End.WRONG_OUTPUT.value


@kernel
def _time(cpu: Family, program: Pointer, memory: Pointer, loops: int) -> int:
    started = system.clock()
    for _ in range(loops):
        execute(cpu, program, memory)
    return max(1, int(system.clock() - started))


@kernel
def _measure(
    cpu: Family, program: Pointer, memory: Pointer, warm_up: int, budget: int, least: int
) -> bool:
    """Time at least `least` batches, and go on for `budget` ns. No time is printed unchecked."""
    spoil_outputs(program, memory)
    loops, took = 1, _time(cpu, program, memory, 1)
    if not outputs_are_right(program, memory):
        return False

    batches = stack(np.int64, 1, _MAX_BATCHES)
    if warm_up == 0 and least == 1 and took >= budget:
        # Under an emulator one run can take minutes, and a second would teach nothing.
        batches[0], count = took, 1
    else:
        # Warming up doubles as calibration: the loop grows until a batch is long enough.
        spent, wanted = took, budget // _BATCHES_WANTED
        while spent < warm_up or took < wanted // 2:
            loops = max(1, min(loops * 10, loops * wanted // took))
            took = _time(cpu, program, memory, loops)
            spent += took
        spoil_outputs(program, memory)
        spent, count = 0, 0
        while count < _MAX_BATCHES and (count < least or spent < budget):
            batches[count] = _time(cpu, program, memory, loops)
            spent, count = spent + batches[count], count + 1
        if not outputs_are_right(program, memory):
            return False

    say(text("loops"), loops)
    for index in range(count):
        say(text("batch_ns"), batches[index])
    return True
