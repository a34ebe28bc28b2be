"""Lowers a bench to its program, unless the cache already has it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from benchkit import cache, console
from benchkit.build import sources
from benchkit.build.bundle import BuiltBench
from benchkit.config.benches import Bandwidth, Bench, Matmul, Net, Peak
from benchkit.config.catalog import Download
from benchkit.config.platforms import Platform
from benchkit.dispatch.dispatcher import Tuning
from benchkit.errors import BenchkitError
from benchkit.models.download import fetch

if TYPE_CHECKING:
    from benchkit.models.program import ProgramBuilder

TOOLS = ("numpy", "onnx", "onnxruntime")


def build_program(bench: Bench, platform: Platform, tuning: Tuning) -> BuiltBench:
    code = sources.digest(sources.LOWERING), sources.versions(*TOOLS)
    key = cache.key_of(code, platform.arch, tuning, _identity(bench))
    (program, weights), notes = cache.recall(key) or _lower(bench, platform, tuning, key)
    return BuiltBench(
        name=bench.name, program=program, weights=weights, threads=bench.threads, **notes
    )


def _identity(bench: Bench) -> object:
    """One program serves every count of threads."""
    if not isinstance(bench, Net):
        return repr(replace(bench, threads=1))
    # A pinned model is known by its hash, so a warm run never opens it.
    pinned = bench.model.sha256 if isinstance(bench.model, Download) else None
    model = pinned or cache.file_digest(_model_file(bench))
    return model, bench.dims, bench.inputs, bench.tolerance


def _model_file(bench: Net) -> Path:
    return fetch(bench.model) if isinstance(bench.model, Download) else bench.model


def _lower(bench: Bench, platform: Platform, tuning: Tuning, key: str) -> cache.Entry:
    # NumPy and ONNX are imported only on a miss: they would double a warm run's overhead.
    from benchkit.models.matmul import lower_matmul
    from benchkit.models.probes import lower_bandwidth, lower_peak
    from benchkit.models.program import ProgramBuilder

    lowerings: dict[type, Callable[..., str]] = {
        Matmul: lower_matmul,
        Net: _lower_net,
        Peak: lower_peak,
        Bandwidth: lower_bandwidth,
    }
    whole_pool = isinstance(bench, Matmul) and bench.whole_pool
    builder = ProgramBuilder(platform.arch, platform.bits, tuning, whole_pool=whole_pool)
    workload = lowerings[type(bench)](bench, builder)
    program = builder.finish()
    notes = {
        "workload": workload[:16],
        "flops": program.flops,
        "moved_bytes": program.moved_bytes,
        "kernels": program.kernels if isinstance(bench, Matmul) else {},
        "units": program.units,
        "facts": program.facts,
    }
    return cache.remember(key, [cache.store([program.code]), cache.store(program.weights)], notes)


def _lower_net(bench: Net, builder: "ProgramBuilder") -> str:
    from benchkit.models.nets.lower import lower_net

    path = _model_file(bench)
    console.progress(f"lowering {bench.name}")
    try:
        return lower_net(bench, path, builder)
    except BenchkitError as fault:
        model = bench.model.label if isinstance(bench.model, Download) else bench.model.name
        raise type(fault)(f"{model}: {fault}") from None
