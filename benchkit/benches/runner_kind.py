"""The base class of every kind of bench that benchkit's runner executes."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from benchkit.benches.kind import B, BenchKind, Launch, RunnerOptions, Turns, confined_to
from benchkit.benches.paced import PACED_KEY, PERIOD_NS, latencies_in, paced_metrics
from benchkit.benches.readings import METHOD, PEAK_MEMORY, median_metric, spread, steps_of
from benchkit.benches.request import BuildRequest
from benchkit.boards.gpu import is_integrated
from benchkit.boards.probe import Probe
from benchkit.boards.steps import SLOWEST_BYTES_A_SECOND
from benchkit.boards.store import require_intact
from benchkit.build import gpu
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.common.cache import Blob
from benchkit.common.processes import Completed
from benchkit.common.program_output import log_output
from benchkit.config.runtimes import CUDA
from benchkit.measure.deployment import Deployment
from benchkit.measure.failures import explain
from benchkit.measure.sample import Sample, SkippedSample, TimeLimits
from benchkit.measure.stopwatch import Stopwatch
from benchkit.results.result import Metric, Problem
from benchkit.runner import layout, protocol
from benchkit.runner.protocol import End, Transcript

# The runner ends itself this long after the host's own deadline, in case the link has died.
_GRACE_SECONDS = 5
# The runner's own memory. In aot mode that is stacks and partly used huge pages, in jit mode it is
# Python and LLVM, and on CUDA it is the driver's context.
_RUNNER_BYTES = {"aot": 6 * 10**6, "jit": 100 * 10**6, CUDA: 300 * 10**6}
_RESIDENT = "rsz_at_model_ready"  # the reading of the resident memory after loading


class RunnerKind(BenchKind[B]):
    """A kind of bench that the runner times and checks. A subclass supplies the build."""

    uses_runner = True
    is_timed_in_batches = True
    # A bench that loads a model reports its peak memory, and is skipped if the board runs out of
    # memory. Any other bench fails in that case.
    loads_model = False

    def why_skipped(self, bench: B, request: BuildRequest) -> str | None:
        triple, platform = request.recipe.triple, request.recipe.platform
        if bench.runtime == CUDA and not gpu.has_driver(platform):
            return f"there is no CUDA for {triple}, only for Linux on x86-64 and 64-bit Arm."
        if bench.runtime == CUDA and isinstance(request.gpu, str):
            return request.gpu
        if bench.threads != 1 and platform.is_wasm:
            return "wasm32-wasip1 has no threads."
        return None

    def memory_needs(self, bench: BuiltBench, bundle: Bundle) -> dict[str, int]:
        with bench.program.path.open("rb") as file:
            header = file.read((layout.H_DEVICE_BYTES + 1) * layout.WORD)
        host_bytes, device_bytes = (
            struct.unpack_from("<q", header, index * layout.WORD)[0]
            for index in (layout.H_HOST_BYTES, layout.H_DEVICE_BYTES)
        )
        return {
            "weights": bench.weights.size,
            "working memory": host_bytes - bench.weights.size + bench.program.size,
            # An integrated GPU shares the board's memory. While the program is being loaded, that
            # memory holds both the CPU's copy and the GPU's.
            "the GPU's copy": device_bytes if is_integrated(bundle.capability) else 0,
            "runner": _RUNNER_BYTES[CUDA if bench.runtime == CUDA else bundle.mode],
        }

    def cores(self, probe: Probe, threads: int) -> tuple[int, ...]:
        return probe.cores[:threads]

    def command_line(
        self, deployment: Deployment, bench: BuiltBench, time_limits: TimeLimits, slot: int
    ) -> list[str]:
        """Return the command that takes one sample. `runner/protocol.py` lists its arguments."""
        board, streams = deployment.board, deployment.is_streamed(bench)
        blobs = bench.program, bench.weights
        threads = self.threads(deployment.probe, bench)
        sending_seconds = streams * sum(blob.size for blob in blobs) // SLOWEST_BYTES_A_SECOND
        numbers = (
            ",".join(map(str, self.cores(deployment.probe, threads))),
            threads,
            slot,
            round(time_limits.warm_up_seconds * 1e9),
            round(time_limits.measure_seconds * 1e9),
            time_limits.least_batches,
            round(board.clock.for_work(time_limits.timeout_seconds + sending_seconds))
            + _GRACE_SECONDS,
            *(
                (bench.facts[PERIOD_NS], time_limits.paced_evaluations)
                if time_limits.paced_evaluations
                else ()
            ),
        )
        files = [f"-{blob.size}" if streams else board.locate(blob) for blob in blobs]
        return [*deployment.command_of(bench), *files, *map(str, numbers)]

    def sample(
        self,
        deployment: Deployment,
        bench: BuiltBench,
        time_limits: TimeLimits,
        options: RunnerOptions,
    ) -> Sample | Problem:
        command = [*options.under, *self.command_line(deployment, bench, time_limits, options.slot)]
        feed = (bench.program, bench.weights) if deployment.is_streamed(bench) else ()
        done = deployment.board.run(
            command, time_limits.timeout_seconds, feed, None, options.on_output
        )
        return (options.read or self.read_sample)(deployment, bench, time_limits, done)

    def launch_in_turns(
        self,
        deployment: Deployment,
        bench: BuiltBench,
        time_limits: TimeLimits,
        options: RunnerOptions,
        turns: Turns,
    ) -> Launch | None:
        probe, threads = deployment.probe, self.threads(deployment.probe, bench)
        word, *arguments = self.command_line(deployment, bench, time_limits, protocol.SLICED)
        program, cores = word if "/" in word else deployment.find(word), self.cores(probe, threads)
        # The runner's CPU time would leave out a GPU's work, and a thread's wait for a core.
        if program is None or bench.runtime == CUDA or threads > len(cores):
            return None
        stopwatch = Stopwatch(
            deployment.board,
            turns.stopwatch,
            cores,
            time_limits.timeout_seconds,
            {},
            turns.milliseconds,
        )
        return Launch(
            stopwatch.command_line([program, *arguments], options.padding),
            lambda done: self.read_sample(
                deployment, bench, time_limits, stopwatch.read(done).done
            ),
        )

    def read_sample(
        self, deployment: Deployment, bench: BuiltBench, time_limits: TimeLimits, done: Completed
    ) -> Sample | Problem:
        """Return the sample that a finished runner reported, or why it gave none."""
        # Without the lock, another run may have been measuring at the same time.
        deployment.board.require_lock()
        name, output = str(bench.name), Transcript.parse(done.stdout)
        loops, batches = output.number("loops"), output.numbers("batch_ns")
        end, is_understood = output.number("end"), output.number("protocol") == protocol.VERSION
        threads = self.threads(probe := deployment.probe, bench)
        cores = self.cores(probe, threads)
        paced = latencies_in(output, bench, len(cores))
        is_whole = is_understood and (paced or not time_limits.paced_evaluations)
        if not (done.status == end == End.OK and is_whole and loops and batches):
            reason = log_output(name, self.explain_failure(bench, time_limits, done, output))
            if is_understood and done.status == End.NO_MEMORY and self.loads_model:
                return SkippedSample(name, reason)
            return Problem(name, reason, is_understood and end == End.WRONG_OUTPUT)
        if output.number("simulated") and time_limits.keeps_time:
            return SkippedSample(name, "its output is right, but a simulated GPU gives no time.")

        def known(key: str) -> int | None:
            number = output.number(key)
            return None if number is None or number < 0 else number

        return Sample(
            batches=tuple(batch / loops / 1e9 for batch in batches),
            ready_seconds=(known("ready_ns") or 0) / 1e9,
            arena_bytes=known("arena_bytes") or 0,
            resident_bytes=known("resident_bytes"),
            kernels=_kernels(bench, output),
            core=known("core"),
            threads=threads,
            spins=bool(known("spins")),
            transcript=Transcript(tuple(e for e in output.lines if e[0] != PACED_KEY)),
            counters={
                name: count / loops / len(batches) / steps_of(bench)
                for name, count in zip(protocol.COUNTERS, output.numbers("counter"), strict=False)
                if count > 0
            },
            confined_to=confined_to(probe, threads, len(cores)),
            paced=paced,
        )

    def explain_failure(
        self, bench: BuiltBench, time_limits: TimeLimits, done: Completed, output: Transcript
    ) -> str:
        """Return why the runner gave no time, such as a wrong output, and what to do about it."""
        return explain(done, output, time_limits.timeout_seconds, bench.facts)

    def files_to_verify(self, deployment: Deployment, bench: BuiltBench) -> list[Blob]:
        files = [bench.program, bench.weights]
        if deployment.streams:  # The board has no copy, so only the host's can be damaged.
            require_intact(files)
            return []
        return files

    def metrics(
        self, bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
    ) -> dict[str, Metric]:
        readings = self.timings(bench, samples, {"kernels": samples[0].kernels, **labels})
        readings |= paced_metrics(bench, samples, labels)
        readings |= self._loading_readings(bench, samples)
        # With `threads = 0`, the count depends on the board and is not in the metric's name. A
        # label records it, so that different counts form different series.
        threads = {"threads": samples[0].threads} if bench.threads == 0 else {}
        return {
            bench.name.metric(reading): replace(metric, labels={**metric.labels, **threads})
            for reading, metric in readings.items()
        }

    def timings(
        self, bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
    ) -> dict[str, Metric]:
        """Return the metrics of the timed work, by reading."""
        all_labels = {"flops": bench.flops, **labels}
        if kernels := bench.kernels.get(samples[0].kernels):
            all_labels["kernel"] = kernels[0]
        if (relative := spread(samples)) is not None:
            all_labels["spread"] = round(relative, 5)
        if (steps := steps_of(bench)) > 1:
            all_labels |= {"steps": steps, "flops": bench.flops // steps}
        seconds = [each.seconds / steps for each in samples]
        return {"evaltime": median_metric(seconds, "s", bench.workload, **all_labels)}

    def loading_workload(self, bench: BuiltBench) -> str:
        """Return the workload's id for the metrics of load time and memory."""
        return bench.workload

    def _loading_readings(self, bench: BuiltBench, samples: Sequence[Sample]) -> dict[str, Metric]:
        """Return the metrics of load time and memory, by reading."""
        measured: dict[str, tuple[str, list[float | None]]] = {
            "time_to_model_ready": ("s", [each.ready_seconds for each in samples]),
            # An engine does not tell its working memory.
            "active_at_model_ready": ("B", [e.arena_bytes for e in samples if not bench.driver]),
            _RESIDENT: ("B", [_without_python(each, each.resident_bytes) for each in samples]),
        }
        if self.loads_model:
            peaks = (
                _without_python(each, each.transcript.number("peak_bytes")) for each in samples
            )
            measured[PEAK_MEMORY] = ("B", list(peaks))
        readings, workload = {}, self.loading_workload(bench)
        for reading, (unit, values) in measured.items():
            if known := [value for value in values if value is not None and value >= 0]:
                # Stored results without this suffix used a memory counter that is updated late, or
                # included Python's memory. The suffix keeps them in a separate series.
                suffix = f"{METHOD}exact" if reading in (_RESIDENT, PEAK_MEMORY) else ""
                readings[reading] = median_metric(known, unit, workload + suffix)
        return readings


def _kernels(bench: BuiltBench, output: Transcript) -> str:
    """Return the family of benchkit's kernels that ran, or "" if an engine ran the bench."""
    if bench.driver:
        return ""
    return CUDA if bench.runtime == CUDA else output.text("kernels") or ""


def _without_python(sample: Sample, resident: int | None) -> int | None:
    """Return resident memory minus what Python and LLVM use in jit mode, to match aot mode."""
    return resident and resident - max(sample.transcript.number("interpreter_bytes") or 0, 0)
