"""Builds the bundle of a source tree, or of a list of benches."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchkit import __version__
from benchkit.benches import programs
from benchkit.benches.engine_kind import EngineKind
from benchkit.benches.hwbench.shapes import gate_benches
from benchkit.benches.kind import Bench, BenchKind
from benchkit.benches.kinds import kind_of
from benchkit.benches.manifest import manifest_path, read_suite
from benchkit.benches.paced import PERIOD_NS
from benchkit.benches.request import BuildRequest
from benchkit.build import aot, clang, gpu, jit, sources, stopwatch
from benchkit.build.bundle import BuiltBench, Bundle, Runner
from benchkit.build.repeated_links import with_symbols
from benchkit.common import console, pruning
from benchkit.common.errors import BenchkitError, InputError, UnsupportedError
from benchkit.common.program_output import log_output, without_output
from benchkit.config.project import Project
from benchkit.config.runtimes import CPU, CUDA
from benchkit.config.target import Recipe
from benchkit.kernels.codes import linked_units
from benchkit.models.download import DownloadError
from benchkit.results.long_runs import DURATION
from benchkit.results.result import Problem


def build_tree(project: Project, request: BuildRequest) -> Bundle:
    """Build the bundle that the request asks for, from the project's files as they are."""
    if request.hardware:
        return build_benches(gate_benches(request.recipe, request.choice), request)
    suite = read_suite(
        project, request.manifest, request.pattern, request.ladder, request.choice, request.target
    )
    due = [e for e in suite.benches if is_due(suite.when.get(str(e.name)), request.origin)]
    bundle = build_benches(due, request, project)
    return replace(bundle, when=suite.when, budgets=suite.budgets, hwbench=suite.hwbench)


def is_due(when: Sequence[str] | None, origin: str | None) -> bool:
    """Return whether a bench's key `when`, such as ["nightly"], includes the run's origin.

    A bench without `when` is always due, and so is every bench if the origin is unknown.
    """
    return not (when and origin) or origin in when


def build_benches(
    wanted: Sequence[Bench], request: BuildRequest, project: Project | None = None
) -> Bundle:
    """Build these benches, and the runners that they need.

    A bench that cannot be built is listed in the bundle as skipped or failed, and the others are
    still built. Mistakes in the manifest are raised together, in one InputError.
    """
    reasons = [e.runtime == CUDA and kind_of(e).why_skipped(e, request) for e in wanted]
    if reasons and all(reasons):
        raise BenchkitError(f"every bench needs a GPU, and {reasons[0]}")
    builds = _Builds(project or Project(Path.cwd()), request)
    for bench in wanted:
        builds.add(bench)
    if builds.mistakes:
        manifest = manifest_path(project, request.manifest) if project else "the benches"
        problems = *builds.mistakes.values(), *builds.failed
        raise InputError("\n".join(f"{manifest}: {e.name}: {e.reason}" for e in problems))
    pruning.prune_cache()

    recipe, benches = request.recipe, builds.benches
    runtimes = {each.runtime for each in benches if each.uses_kernels}
    capability = int(request.gpu) if CUDA in runtimes else None
    gpu_runner = gpu.build_runner(recipe, capability) if capability else None
    if gpu_runner and CPU not in runtimes:
        runner = gpu_runner
    elif stopwatch.is_native(recipe) and not any(map(uses_kernels, wanted)):
        runner = Runner(stopwatch.build_stopwatch(recipe))
    else:
        runner = _cpu_runner(recipe, benches)
    compilers = aot.TOOLS if recipe.mode == "aot" or gpu_runner else jit.TOOLS
    tools = sources.versions(*compilers, *programs.TOOLS)
    if any(clang.TOOLCHAIN in each.facts for each in benches):
        tools[clang.TOOLCHAIN] = clang.version()
    bundle = Bundle(
        triple=recipe.triple,
        mode=recipe.mode,
        runner=runner,
        gpu_runner=gpu_runner,
        capability=capability,
        benches=tuple(benches),
        skipped=tuple(builds.skipped),
        failed=tuple(builds.failed),
        tools={"benchkit": __version__, **tools},
    )
    return with_symbols(bundle, layouts=request.layouts)


def uses_kernels(bench: Bench) -> bool:
    """Return whether benchkit's runner executes the bench, and no engine or other program."""
    return (kind := kind_of(bench)).uses_runner and not isinstance(kind, EngineKind)


def _cpu_runner(recipe: Recipe, benches: Sequence[BuiltBench]) -> Runner:
    """Build a runner that holds the kernel units that these benches call on the CPU."""
    units = linked_units(unit for each in benches if each.runtime == CPU for unit in each.units)
    if recipe.mode == "aot":
        return aot.build_binary(recipe, units)
    return jit.pack_source(units, picks=recipe.picks)


class _Builds:
    """Builds benches one by one, and records each as built, skipped, failed or wrongly listed."""

    def __init__(self, project: Project, request: BuildRequest) -> None:
        self.benches: list[BuiltBench] = []
        self.skipped: list[Problem] = []
        self.failed: list[Problem] = []
        # A mistake that several variants of one bench share is listed once.
        self.mistakes: dict[tuple[str, str, str], Problem] = {}
        # Errors are remembered, so that a slow build that fails is not repeated for each thread
        # count.
        self._errors: dict[str, BenchkitError] = {}
        self._request = request
        self._builder: Callable[[BenchKind[Any]], Callable[[Bench], BuiltBench]] = functools.cache(
            lambda kind: kind.builder(project, request)
        )

    def _build(self, bench: Bench) -> BuiltBench:
        # The kind's builder does not see these two, so a new value needs no new lowering.
        built = self._builder(kind_of(bench))(replace(bench, period_ns=None, duration=None))
        timing = {PERIOD_NS: bench.period_ns, DURATION: bench.duration}
        return replace(built, facts={**built.facts, **{k: v for k, v in timing.items() if v}})

    def add(self, bench: Bench) -> None:
        name = bench.name
        if reason := kind_of(bench).why_skipped(bench, self._request):
            self.skipped.append(Problem(str(name), reason))
            return
        error_key = repr(replace(bench, threads=1))
        if is_new := error_key not in self._errors:
            try:
                self.benches.append(self._build(bench))
                return
            except BenchkitError as raised:
                self._errors[error_key] = raised
        error = self._errors[error_key]
        is_missing = bench.optional and isinstance(error, DownloadError)
        if is_missing or isinstance(error, UnsupportedError):
            self.skipped.append(Problem(str(name), without_output(str(error))))
            if is_new:
                console.warn(f"skipping {name}: {error}")
        elif isinstance(error, InputError):
            mistake = Problem(str(name), str(error))
            self.mistakes.setdefault((name.kind, name.name, mistake.reason), mistake)
        else:
            self.failed.append(Problem(str(name), log_output(str(name), str(error))))
