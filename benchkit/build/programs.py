"""Lowers a bench to its program, unless the cache already has it."""

from pathlib import Path
from typing import TYPE_CHECKING

from benchkit import cache, console
from benchkit.build import sources
from benchkit.build.bundle import BuiltBench
from benchkit.config.catalog import Download
from benchkit.config.manifest import Bench, Matmul, Net
from benchkit.config.platforms import Platform
from benchkit.errors import BenchkitError
from benchkit.models.download import fetch

if TYPE_CHECKING:
    from benchkit.models.program import ProgramBuilder

TOOLS = ("numpy", "onnx", "onnxruntime")


def build_program(bench: Bench, platform: Platform) -> BuiltBench:
    code = sources.digest(sources.LOWERING), sources.versions(*TOOLS)
    key = cache.key_of(code, platform.arch, _identity(bench))
    (program, weights), notes = cache.recall(key) or _lower(bench, platform, key)
    return BuiltBench(bench.name, notes["workload"], notes["flops"], program, weights)


def _identity(bench: Bench) -> object:
    if isinstance(bench, Matmul):
        return vars(bench)
    # A pinned model is known by its hash, so a warm run never opens it.
    pinned = bench.model.sha256 if isinstance(bench.model, Download) else None
    model = pinned or cache.file_digest(_model_file(bench))
    return model, bench.dims, bench.inputs, bench.tolerance


def _model_file(bench: Net) -> Path:
    return fetch(bench.model) if isinstance(bench.model, Download) else bench.model


def _lower(bench: Bench, platform: Platform, key: str) -> cache.Entry:
    # NumPy and ONNX are imported only on a miss: they would double a warm run's overhead.
    from benchkit.models.matmul import lower_matmul
    from benchkit.models.program import ProgramBuilder

    builder = ProgramBuilder(platform.arch, platform.bits)
    workload = (
        _lower_net(bench, builder) if isinstance(bench, Net) else lower_matmul(bench, builder)
    )
    program = builder.finish()
    blobs = [cache.store([program.code]), cache.store(program.weights)]
    return cache.remember(key, blobs, {"workload": workload[:16], "flops": program.flops})


def _lower_net(bench: Net, builder: "ProgramBuilder") -> str:
    from benchkit.models.nets.lower import lower_net

    path = _model_file(bench)
    console.progress(f"lowering {bench.name}")
    try:
        return lower_net(bench, path, builder)
    except BenchkitError as fault:
        model = bench.model.label if isinstance(bench.model, Download) else bench.model.name
        raise type(fault)(f"{model}: {fault}") from None
