"""Calls from the runner's core into its units, which are compiled apart."""

from typing import Any

from numba import types

from benchkit.kernels.codes import UNITS, symbol_of
from benchkit.kernels.lang import primitive
from benchkit.kernels.simd import call_llvm


@primitive
def call_unit(_: Any, cpu: Any, which: Any, team: Any, call: Any, part: Any, parts: Any) -> Any:
    """Have the unit that holds kernel `which` run its part. Anything but 0 is a failure."""

    def emit(_c: Any, builder: Any, _s: Any, arguments: Any) -> Any:
        number, done = arguments[1].type, builder.append_basic_block("called")
        switch, ends = builder.switch(arguments[1], done), [(number(1), builder.block)]
        for unit, kernels in UNITS.items():
            case = builder.append_basic_block(unit)
            for each in kernels:
                switch.add_case(number(int(each)), case)
            builder.position_at_end(case)
            symbol = symbol_of(unit, cpu.family.name)
            ends.append((call_llvm(builder, symbol, number, *arguments[2:]), case))
            builder.branch(done)
        builder.position_at_end(done)
        status = builder.phi(number)
        for end in ends:
            status.add_incoming(*end)
        return status

    return types.int64(cpu, types.int64, team, call, types.int64, types.int64), emit
