"""Runs hand-made programs on the real runner, which checks their outputs itself."""

import functools
import platform
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from benchkit import cache
from benchkit.boards.access import Access
from benchkit.boards.probe import Probe
from benchkit.build import aot, jit
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.config.project import Project
from benchkit.config.target import Target, load_target
from benchkit.measure.deployment import Deployment, deploy
from benchkit.measure.sample import EMULATED, Sample, take_sample
from benchkit.models.program import ProgramBuilder
from benchkit.names import BenchName
from tests.support.tools import require

ONCE = replace(EMULATED, measure_seconds=0)

# Each way of running kernels: the target, what differs from its file, and the family it picks.
RIGS = {
    "local": ("local", {}, None),
    "avx2": ("x86-64", {}, "avx2"),
    "sse2": ("x86-64", {"kernels": ("sse2",), "emulator": "qemu-x86_64 -cpu Nehalem"}, "sse2"),
    "cortex-a55": ("cortex-a55", {}, "neon82"),
    "cortex-a53": ("cortex-a53", {}, "neon64"),
    "cortex-a7": ("cortex-a7", {}, "neon32"),
    "cortex-a9": ("cortex-a9", {}, "neon32"),
    "arm-scalar": (
        "cortex-a9",
        {"kernels": ("scalar",), "emulator": "qemu-arm -cpu cortex-a9,neon=off"},
        "scalar",
    ),
    "beaglev-ahead": ("beaglev-ahead", {}, "scalar"),
    "orangepi-rv2": ("orangepi-rv2", {}, "rvv256"),
    "rvv128": (
        "orangepi-rv2",
        {"emulator": "qemu-riscv64 -cpu rv64,v=true,vlen=128,vext_spec=v1.0"},
        "rvv128",
    ),
    "wasm-no-simd": ("wasm-no-simd", {}, "scalar"),
    "wasm-simd128": ("wasm-simd128", {}, "simd128"),
    "wasm-relaxed-simd": ("wasm-relaxed-simd", {}, "relaxed"),
}


def shipped(name):
    return load_target(Project(Path(__file__).parent), name)


@dataclass
class Rig:
    target: Target
    deployment: Deployment
    family: str | None = None

    def builder(self, kind=ProgramBuilder, **options):
        return kind(self.target.recipe.platform.arch, self.target.recipe.platform.bits, **options)

    def run(self, program, budget=ONCE, cores=(-1,), threads=1, slot=0):
        if isinstance(program, ProgramBuilder):
            program = program.finish()
        blobs = cache.store([program.code]), cache.store(program.weights)
        bench = BuiltBench(BenchName("test", "program", "pass"), "", program.flops, *blobs, threads)
        return take_sample(
            replace(self.deployment, probe=Probe({}, cores, len(cores))), bench, budget, slot
        )

    def check(self, program, **how):
        outcome = self.run(program, **how)
        assert isinstance(outcome, Sample), outcome.reason
        assert self.family in (None, outcome.kernels)
        return outcome


def make_rig(name, family=None, *, emulator=None, **recipe):
    target = shipped(name)
    target = replace(target, recipe=replace(target.recipe, **recipe))
    if emulator:
        target = replace(target, emulator=tuple(emulator.split()))
    if target.emulator:
        require(target.emulator[0], "qemu-user")
    mode, access = target.recipe.mode, Access(target, emulated=bool(target.emulator))
    runner = aot.build_binary(target.recipe) if mode == "aot" else jit.pack_source()
    bundle = Bundle(target.recipe.triple, mode, runner, (), (), (), {})
    return Rig(target, deploy(access, access.open(), Probe({}, (-1,), 1), bundle), family)


@functools.cache
def rig(key):
    name, changes, family = RIGS[key]
    return make_rig(name, family, **changes)


def require_x86_linux():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("runs an x86-64 Linux binary natively")
