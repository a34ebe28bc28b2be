"""Cross-builds the runner: numba's IR through llvmlite, linked with the shim by zig."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from benchkit import cache, console
from benchkit.build import sources
from benchkit.build.bundle import Runner
from benchkit.config.project import PACKAGE
from benchkit.config.target import Recipe
from benchkit.errors import BenchkitError, InputError, SettingError, suggest
from benchkit.kernels.families import families_of
from benchkit.runner import layout, protocol

TOOLS = ("numba", "llvmlite", "ziglang")
_SHIM = PACKAGE / "runner" / "shim"
_SECONDS = 900
_SYSTEMS = {
    # compiler-rt has memcpy, and the division that 32-bit Arm lacks.
    "linux": ("linux.c", "-nostdlib", "-static", "-ffreestanding", "-rtlib=compiler-rt"),
    "wasi": (
        "wasi.c",
        "-nostdlib",
        "-ffreestanding",
        "-rtlib=compiler-rt",
        "-Wl,-z,stack-size=262144",
    ),
    "darwin": ("macos.c", "-rtlib=none"),
}


def build_binary(recipe: Recipe) -> Runner:
    if recipe.platform.zig_triple is None:
        raise InputError(f"aot mode cannot build for {recipe.triple}. Use --mode jit.")
    key = cache.key_of(sources.digest(sources.AOT), sources.versions(*TOOLS), vars(recipe))
    # Under a lock, so that runs started together share one build.
    with FileLock(cache.folder("builds") / f"{key}.lock"):
        if found := cache.recall(key):
            return Runner(found[0][0], found[1]["seconds"], cached=True)
        return _build(recipe, key)


def _build(recipe: Recipe, key: str) -> Runner:
    console.progress(f"compiling the {', '.join(recipe.kernels)} kernels for {recipe.triple}")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(scratch)
        jobs = [pool.submit(compile_family, recipe, f, folder / f"{f}.o") for f in recipe.kernels]
        # Summed, and without the link, whose first run also builds zig's support library.
        seconds = sum(job.result() for job in jobs)
        binary = cache.store([_link(recipe, folder)], executable=True)
    cache.remember(key, [binary], {"seconds": seconds})
    return Runner(binary, seconds)


def compile_family(recipe: Recipe, family: str, output: Path) -> float:
    """Write an object file, or assembly if `output` ends in .s. Returns the seconds it took."""
    platform = recipe.platform
    features = platform.llvm_features, families_of(platform.arch)[family].features
    machine = {
        "arch": platform.arch,
        "family": family,
        "triple": platform.llvm_triple,
        "cpu": recipe.cpu,
        "features": ",".join(filter(None, features)),
        "abi": platform.abi,
    }
    started = time.perf_counter()
    command = ["-P", "-m", "benchkit.build.machine_code", json.dumps(machine), str(output)]
    _run(f"compiling the {family} kernels", [sys.executable, *command], output.parent, recipe)
    return time.perf_counter() - started


def _target_header(recipe: Recipe) -> str:
    platform, entries = recipe.platform, []
    for family in recipe.kernels:
        needs = dict.fromkeys((*recipe.requires, *families_of(platform.arch)[family].needs))
        rows = ['{{"{}", {}, {}}}, '.format(name, *platform.features[name]) for name in needs]
        entries.append(f"FAMILY({family}, {''.join(rows)}{{0}})")
    return (
        f'#define PREFIX "{protocol.PREFIX}"\n'
        f"#define UNSUPPORTED_CPU {protocol.End.UNSUPPORTED_CPU.value}\n"
        f"#define HUGE_PAGE {layout.HUGE_PAGE}\n#define HUGE_FROM {layout.HUGE_FROM}\n"
        f"#define FAMILIES {' '.join(entries)}\n"
    )


def _link(recipe: Recipe, folder: Path) -> bytes:
    platform = recipe.platform
    system, *flags = _SYSTEMS[platform.system]
    (folder / "target.h").write_text(_target_header(recipe))
    # The program itself: `python -m ziglang` would only add a process in front of it.
    spec = find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise BenchkitError("aot mode links with the ziglang package. Install benchkit again.")
    command = [str(Path(spec.origin).with_name("zig")), "cc", "-target", str(platform.zig_triple)]
    command += [f"-mcpu={platform.zig_cpu}", "-O2", "-s", "-Wall", "-Werror", "-I.", *flags]
    command += ["-fno-sanitize=undefined", "-fno-stack-protector", "-fomit-frame-pointer"]
    command += [str(_SHIM / name) for name in ("start.c", "cpu.c", system)]
    command += [*(f"{family}.o" for family in recipe.kernels), "-o", "runner"]
    _run("linking the runner", command, folder, recipe)
    return (folder / "runner").read_bytes()


def _run(step: str, command: list[str], folder: Path, recipe: Recipe) -> None:
    environment = {
        "ZIG_GLOBAL_CACHE_DIR": str(cache.folder("zig")),
        **sources.child_environment(),
        # zig would reuse a shim compiled against another target's header of the same name.
        "ZIG_LOCAL_CACHE_DIR": str(folder / "zig"),
    }
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BenchkitError(f"{step} did not finish in {_SECONDS} s.") from None
    if "is not a recognized processor" in done.stderr:
        raise SettingError(
            "cpu",
            f"LLVM has no {recipe.cpu!r} for {recipe.triple}. {suggest(recipe.cpu, _cpus(recipe))}",
        )
    if done.returncode:
        raise BenchkitError(f"{step} failed:\n{done.stderr.strip()[-4000:]}")


def _cpus(recipe: Recipe) -> list[str]:
    """LLVM tells its CPUs only by printing them."""
    script = (
        "import sys, llvmlite.binding as b; b.initialize_all_targets(); "
        "b.Target.from_triple(sys.argv[1]).create_target_machine(cpu='help')"
    )
    command = [sys.executable, "-c", script, recipe.platform.llvm_triple]
    said = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS).stderr
    return re.findall(r"Select the (\S+) processor", said)
