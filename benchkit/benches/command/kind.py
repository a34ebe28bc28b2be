"""The kind "command": any program, which the stopwatch times on the board."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from benchkit.benches.command.bench import KEYS, Command, read_command
from benchkit.benches.command.build import CommandBuilder
from benchkit.benches.command.readings import command_metrics
from benchkit.benches.command.sample import launch_command
from benchkit.benches.kind import BenchKind, Launch, ManifestEntry, RunnerOptions, Turns
from benchkit.benches.request import NO_ARCH, BuildRequest
from benchkit.boards.probe import Probe
from benchkit.build import stopwatch
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.common.cache import Blob
from benchkit.config.project import Project
from benchkit.config.runtimes import CUDA
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample, TimeLimits
from benchkit.results.readings import is_secondary
from benchkit.results.result import Metric, Problem


class CommandKind(BenchKind[Command]):
    keys = KEYS
    has_user_code = True
    is_built_per_target = True

    def read(self, entry: ManifestEntry) -> list[Command]:
        return [read_command(entry)]

    def why_skipped(self, bench: Command, request: BuildRequest) -> str | None:
        if not stopwatch.is_native(request.recipe):
            return "commands run only on Linux and macOS."
        # benchkit compiles no GPU code for a command, so an unknown compute capability is fine.
        lacks_gpu = isinstance(request.gpu, str) and request.gpu != NO_ARCH
        return str(request.gpu) if bench.runtime == CUDA and lacks_gpu else None

    def builder(self, project: Project, request: BuildRequest) -> Callable[[Command], BuiltBench]:
        return CommandBuilder(project, request).build

    def memory_needs(self, bench: BuiltBench, bundle: Bundle) -> dict[str, int]:
        return {"its model, or its `memory_mb`": bench.facts.get("memory_bytes", 0)}

    def cores(self, probe: Probe, threads: int) -> tuple[int, ...]:
        return probe.cores_for_process(threads)

    def sample(
        self,
        deployment: Deployment,
        bench: BuiltBench,
        time_limits: TimeLimits,
        options: RunnerOptions,
    ) -> Sample | Problem:
        threads, timeout = self.threads(deployment.probe, bench), time_limits.timeout_seconds
        launch = launch_command(deployment, bench, threads, timeout, options)
        if isinstance(launch, Problem):
            return launch
        return launch.read(deployment.board.run(launch.command, timeout, secrets=launch.secrets))

    def launch_in_turns(
        self,
        deployment: Deployment,
        bench: BuiltBench,
        time_limits: TimeLimits,
        options: RunnerOptions,
        turns: Turns,
    ) -> Launch | None:
        threads, timeout = self.threads(deployment.probe, bench), time_limits.timeout_seconds
        launch = launch_command(deployment, bench, threads, timeout, options, turns)
        return None if isinstance(launch, Problem) or bench.runtime == CUDA else launch

    def files_to_verify(self, deployment: Deployment, bench: BuiltBench) -> list[Blob]:
        return list(bench.files.values())

    def metrics(
        self, bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
    ) -> dict[str, Metric]:
        return command_metrics(bench, samples, labels)

    def speed_readings(self, bench: BuiltBench) -> Sequence[str]:
        return ()  # They depend on what the program prints.

    def speeds(self, bench: BuiltBench, metrics: Mapping[str, Metric]) -> dict[str, Metric]:
        return {n: each for n, each in metrics.items() if not is_secondary(n) and each.unit != "B"}


BENCH_KIND = CommandKind()
