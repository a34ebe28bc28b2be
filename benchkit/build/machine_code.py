"""Compiles a unit of the runner for one CPU: on the host for aot mode, on the board for jit.

Run it as `python -m benchkit.build.machine_code MACHINE_JSON UNIT OUTPUT`.
"""

import gc
import importlib
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from benchkit.build import errata
from benchkit.kernels.codes import CORE, symbol_of
from benchkit.kernels.families import Family, families_of

# What the shim, another unit or the compiler's own support library provides.
_PROVIDED = ("bk_", "benchkit_", "llvm.")


@dataclass(frozen=True)
class Machine:
    arch: str
    family: str
    triple: str
    cpu: str
    features: str
    abi: str = ""
    in_process: bool = False

    @property
    def kernels(self) -> Family:
        return families_of(self.arch)[self.family]

    def create(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        fixes = [errata.LLVM_FEATURE] * errata.needs_compiler_fix(self.triple, self.cpu)
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu,
            features=",".join(filter(None, [self.features, *fixes])),
            opt=3,
            abiname=self.abi,
            jit=self.in_process,
            reloc="default" if self.in_process else "pic",
            codemodel="jitdefault" if self.in_process else "default",
        )


def _unit_entry(unit: str, cpu: Family) -> Callable[..., int]:
    run = importlib.import_module(f"benchkit.runner.units.{unit}").run

    def enter(team: Any, call: Any, part: int, parts: int) -> int:
        run(cpu, team, call, part, parts)
        return 0

    return enter


def compile_runner(machine: Machine, unit: str = CORE, *, assembly: bool = False) -> bytes:
    gc.disable()  # the process is about to end, and collecting would take a tenth of its time
    # Imported here because running cached code in jit mode needs only llvmlite.
    from benchkit.build import numba_ir

    if unit == CORE:
        from benchkit.runner.main import entry_point

        entry, parameters = entry_point(machine.kernels), numba_ir.CORE_PARAMETERS
    else:
        entry, parameters = _unit_entry(unit, machine.kernels), numba_ir.UNIT_PARAMETERS
    target = machine.create()
    module = numba_ir.extract(entry, parameters, symbol_of(unit, machine.family), target)
    is_tight = unit == "llm" or (machine.arch == "arm" and unit in ("layers", "int8"))
    if machine.arch in ("x86_64", "aarch64") or is_tight:
        # Tiles are written in a good order, and LLVM's own makes a full one spill.
        # The exception is long chains of widening multiplies, on which an in-order core stalls.
        if (unit, machine.family) != ("llm", "neon64"):
            llvm.set_option("benchkit", "-enable-misched=false")
        llvm.set_option("benchkit", "-pre-RA-sched=source")
    if machine.arch == "x86_64":
        # It would give each prefetch and unrolled step a register, and there are only sixteen.
        llvm.set_option("benchkit", "-disable-lsr")
    # A register tile is an array until its loops are unrolled, whatever the core's own limit.
    optimise(module, target, unroll_threshold=2000)
    foreign = [
        value.name
        for value in (*module.functions, *module.global_variables)
        if value.is_declaration and not value.name.startswith(_PROVIDED)
    ]
    if foreign:
        raise SystemExit(
            f"a kernel needs Python or a library at run time ({', '.join(foreign)}). "
            "Remove whatever allocates or prints from it."
        )
    return target.emit_assembly(module).encode() if assembly else bytes(target.emit_object(module))


def optimise(module: llvm.ModuleRef, target: llvm.TargetMachine, unroll_threshold: int) -> None:
    llvm.set_option("benchkit", f"-unroll-threshold={unroll_threshold}")
    llvm.set_option("benchkit", "-unroll-runtime=false")
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    # Kernels spell out their vectors; the vectorisers would only bloat the tails.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_interleaving = False
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)


if __name__ == "__main__":
    chosen, output = Machine(**json.loads(sys.argv[1])), Path(sys.argv[3])
    output.write_bytes(compile_runner(chosen, sys.argv[2], assembly=output.suffix == ".s"))
    os._exit(0)  # taking numba's heap apart would be another second
