"""The program that a board's own Python runs in jit mode. It has to work on Python 3.10.

    SITE unpack WHEEL...             make SITE from wheels, with no pip and no network
    SITE compile FOLDER ARCH FAMILY...   compile the runner for this CPU, or find it cached
    SITE run CODE FAMILY ARGUMENT...     be that runner
    SITE wasm FOLDER MODULE ARGUMENT...  be a WebAssembly runner, under wasmtime

SITE is the folder that holds numba, or `-` where Python already has it.
"""

import ctypes
import hashlib
import json
import os
import platform
import shutil
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from benchkit.kernels.families import families_of
from benchkit.runner.protocol import PREFIX, End

if TYPE_CHECKING:
    from benchkit.build.machine_code import Machine


def main() -> int:
    site, action, *arguments = sys.argv[1:]
    if action == "unpack":
        return _unpack(Path(site), arguments)
    if site != "-":
        sys.path.append(str(Path(site).resolve()))
    if action == "wasm":
        from benchkit.runner import wasm_host

        return wasm_host.main(*arguments)
    if action == "compile":
        return _compile(Path(arguments[0]), arguments[1], arguments[2:])
    return _run(Path(arguments[0]), arguments[1], arguments[2:])


def _say(key: str, value: object) -> None:
    print(f"{PREFIX}{key} {value}", flush=True)


def _unpack(site: Path, wheels: list[str]) -> int:
    if site.is_dir():
        return 0
    site.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=site.parent, suffix=".part"))
    try:
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(scratch)
        scratch.rename(site)
    except OSError:
        if not site.is_dir():  # otherwise another run got there first
            raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return 0


def _arm_features(cpuinfo: Path = Path("/proc/cpuinfo")) -> dict[str, bool]:
    """LLVM does not list these on every OS. Where there is no cpuinfo, only Apple's is known."""
    words = cpuinfo.read_text().split() if cpuinfo.exists() else []
    names = {"dotprod": "asimddp", "fullfp16": "asimdhp"}
    found = {
        ours: True for ours, theirs in names.items() if theirs in words or sys.platform == "darwin"
    }
    return {"neon": True, **found}


def _this_machine(arch: str, families: list[str]) -> "Machine | None":
    import llvmlite.binding as llvm

    from benchkit.build.machine_code import Machine

    llvm.initialize_native_target()
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every OS; the CPU's name then implies them
        features = {}
    if arch == "aarch64":
        features |= _arm_features()
    present = {name for name, is_there in features.items() if is_there}
    flat = ",".join("-+"[is_there] + name for name, is_there in sorted(features.items()))
    for name in families:
        if families_of(arch)[name].runs_on(present):
            triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
            return Machine(arch, name, triple, cpu, flat, in_process=True)
    return None


def _compile(folder: Path, arch: str, families: list[str]) -> int:
    from importlib import metadata

    from benchkit.build.machine_code import compile_runner

    machine = _this_machine(arch, families)
    if machine is None:
        _say("cpu_lacks", " and ".join(families_of(arch)[families[-1]].needs))
        return End.UNSUPPORTED_CPU
    versions = {name: metadata.version(name) for name in ("numba", "llvmlite")}
    # This program's file is named by its hash, so the name stands for the source.
    key = _digest(repr((Path(sys.argv[0]).name, machine, versions)).encode())
    code, notes = folder / f"{key}.o", folder / f"{key}.json"
    try:
        facts = json.loads(notes.read_text())
        cached = facts["sha256"] == _digest(code.read_bytes())
    except (OSError, ValueError):
        cached = False
    if not cached:
        started = time.perf_counter_ns()
        compiled = compile_runner(machine)
        facts = {"ns": time.perf_counter_ns() - started, "sha256": _digest(compiled)}
        _write(code, compiled)
        _write(notes, json.dumps(facts).encode())
    _say("code", code)
    _say("code_bytes", code.stat().st_size)
    _say("compile_ns", facts["ns"])
    _say("cached", int(cached))
    _say("kernels", machine.family)
    _say("python", platform.python_version())
    return End.OK


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.part")
    partial.write_bytes(content)
    partial.replace(path)


def _run(code: Path, family: str, arguments: list[str]) -> int:
    import llvmlite.binding as llvm

    from benchkit.runner.python_shim import SYMBOLS, start

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name, function in SYMBOLS.items():
        llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code.read_bytes()))
    engine.finalize_object()
    _say("kernels", family)
    # Straight out: the pool's threads are still inside code that Python's exit would unload.
    os._exit(start(engine.get_function_address(f"benchkit_run_{family}"), arguments))
