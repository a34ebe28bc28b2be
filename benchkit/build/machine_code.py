"""Compiles the runner for one CPU. Both modes use this: on the host for aot, the board for jit.

Run it as `python -m benchkit.build.machine_code MACHINE_JSON OUTPUT`.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from benchkit.kernels.families import Family, families_of

# What the shim or the compiler's own support library provides.
_PROVIDED = ("bk_", "llvm.")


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

    @property
    def symbol(self) -> str:
        return f"benchkit_run_{self.family}"

    def create(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu,
            features=self.features,
            opt=3,
            abiname=self.abi,
            jit=self.in_process,
            reloc="default" if self.in_process else "pic",
            codemodel="jitdefault" if self.in_process else "default",
        )


def compile_runner(machine: Machine, *, assembly: bool = False) -> bytes:
    # Imported here because running cached code in jit mode needs only llvmlite.
    from benchkit.build import numba_ir
    from benchkit.runner.main import entry_point

    target = machine.create()
    module = numba_ir.extract(entry_point(machine.kernels), machine.symbol, target)
    if machine.arch in ("x86_64", "aarch64"):
        # Tiles are written in a good order, and LLVM's own makes a full one spill.
        llvm.set_option("benchkit", "-enable-misched=false")
        llvm.set_option("benchkit", "-pre-RA-sched=source")
    if machine.arch == "x86_64":
        # It would give each prefetch and unrolled step a register, and there are only sixteen.
        llvm.set_option("benchkit", "-disable-lsr")
    _optimise(module, target)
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


def _optimise(module: llvm.ModuleRef, target: llvm.TargetMachine) -> None:
    # A register tile is an array until its loops are unrolled, whatever the core's own limit.
    llvm.set_option("benchkit", "-unroll-threshold=2000")
    llvm.set_option("benchkit", "-unroll-runtime=false")
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    # Kernels spell out their vectors; the vectorisers would only bloat the tails.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_interleaving = False
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)


if __name__ == "__main__":
    output = Path(sys.argv[2])
    code = compile_runner(Machine(**json.loads(sys.argv[1])), assembly=output.suffix == ".s")
    output.write_bytes(code)
