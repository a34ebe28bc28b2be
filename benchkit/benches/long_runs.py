"""Takes a long run, during which the board's sensors are read: for energy, or a sustained run.

No sensor is read during the ordinary samples of a bench, so reading cannot change their times.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from benchkit.analysis.latencies import Latencies
from benchkit.analysis.power import PowerReading
from benchkit.benches.command.repeats import without_work
from benchkit.benches.energy import MeanPower, energy_of, energy_readings, mean_power, prints_energy
from benchkit.benches.engine_kind import USES_DEVICE
from benchkit.benches.kind import BenchKind
from benchkit.benches.kinds import kind_of
from benchkit.benches.paced import period_of
from benchkit.benches.segments import Segment, merged, run_segments, work_share
from benchkit.benches.sustained import Heat, duration_of, segment_seconds_for, sustained_speeds
from benchkit.boards.polling import QUICKEST_SECONDS, polled
from benchkit.boards.power.choice import MeterError
from benchkit.boards.power.meters import Meter
from benchkit.build.bundle import BuiltBench
from benchkit.common import console
from benchkit.common.program_output import with_output
from benchkit.config.runtimes import CPU, CUDA
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import LongRun, Sample
from benchkit.results.figures import elapsed
from benchkit.results.long_runs import ENERGY
from benchkit.results.result import Problem
from benchkit.runner.protocol import Transcript

_SLOWEST_POLL_SECONDS, _POLLS_IN_A_SEGMENT, _LOG_SECONDS = 2.0, 4, 30
_LEAST_WORK_SHARE = 0.5  # of a command's sustained run, below which the user is warned
_NO_GAPS = 0.99  # the share of work above which the gaps between a command's runs are ignored


class _Watched(NamedTuple):
    """A long run's segments, and what the sensors said meanwhile."""

    segments: list[Segment] | Problem
    power: list[PowerReading]
    heat: list[Heat]
    gaps: MeanPower | None = None  # the power between the runs of a command


def meter_for(deployment: Deployment, bench: BuiltBench, sample: Sample) -> Meter | None:
    """Return the meter of a bench's energy, or None if it gets no such reading.

    `sample` is an ordinary sample of the bench, which shows what a command prints.
    """
    if not (meter := _meter(deployment, bench)) or energy_readings(bench, sample):
        return meter
    if not prints_energy(bench, sample) and deployment.is_first_of(str(bench.name), "harness"):
        console.notice(
            f"{bench.name} gets no energy, as it is a harness that does not print exactly one "
            "time. Give each of its benchmarks a bench, or set `harness = false`."
        )
    return None


def meter_failure(deployment: Deployment) -> Problem | None:
    """Return why the sensor that the target names could not be used, if a bench has needed it."""
    failure = deployment.meters and deployment.meters.failure
    return Problem(ENERGY, failure) if failure else None


def _meter(deployment: Deployment, bench: BuiltBench) -> Meter | None:
    if deployment.meters and _can_run_long(deployment, bench) and _wants_energy(deployment, bench):
        with suppress(MeterError):  # The run goes on without it, and reports `meter_failure`.
            on_gpu, on_device = bench.runtime == CUDA, _may_use_device(bench)
            return deployment.meters.for_bench(on_gpu=on_gpu, on_device=on_device)
    return None


def _wants_energy(deployment: Deployment, bench: BuiltBench) -> bool:
    """Return whether a bench may be run for its energy.

    A command may take hours, or have side effects, so a sensor that was merely found is not enough.
    """
    if bench.uses_runner:
        return True
    if (own := bench.facts.get(ENERGY)) is not None:
        return bool(own)
    return bool(duration_of(bench) or (deployment.meters and deployment.meters.is_asked_for))


def _may_use_device(bench: BuiltBench) -> bool:
    """Return whether an engine, or a command on a runtime such as `npu`, may leave the CPU."""
    is_elsewhere = not bench.uses_runner and bench.runtime not in (CPU, CUDA)
    return is_elsewhere or bool(bench.facts.get(USES_DEVICE))


def is_sustained(deployment: Deployment, bench: BuiltBench) -> bool:
    """Return whether the bench gets a sustained run. Under an emulator, one would say nothing."""
    return bool(duration_of(bench)) and _can_run_long(deployment, bench)


def _can_run_long(deployment: Deployment, bench: BuiltBench) -> bool:
    return not (bench.is_gate or deployment.board.emulator)


def take_long_run(
    deployment: Deployment, bench: BuiltBench, timeout_seconds: int, *, is_paired: bool = False
) -> Sample | Problem:
    """Run the bench for its `duration`, or else for as long as its meter needs."""
    kind, duration, monitor = kind_of(bench), duration_of(bench), deployment.monitor
    meter = _meter(deployment, bench)
    if duration and monitor:
        monitor.cool_as_before(str(bench.name), duration, is_paired=is_paired)
    if (left := deployment.board.clock.for_work(duration)) < duration:
        reason = f"it lasts {elapsed(duration)}, and --timeout leaves {elapsed(left)}. Raise that."
        return Problem(str(bench.name), reason)
    cores = kind.cores(deployment.probe, kind.threads(deployment.probe, bench))

    def watch() -> _Watched:
        watched = _watch(kind, deployment, bench, timeout_seconds, meter)
        return _with_gaps(watched, deployment, bench, timeout_seconds, meter) if meter else watched

    if monitor is None:
        watched, cause = watch(), None
    else:
        with monitor.shell_off(cores):
            watched, cause = (
                monitor.observe_hot(watch, cores)
                if duration
                else monitor.observe(watch, cores, on_gpu=bench.runtime == CUDA)
            )
    if isinstance(segments := watched.segments, Problem):
        return segments
    energy = energy_of(bench, segments, meter, watched.power, watched.gaps) if meter else {}
    run = LongRun(energy)
    whole = merged([each.sample for each in segments])
    if meter and not run.energy and energy_readings(bench, whole):
        _warn_of_no_energy(deployment, bench, meter)
    paced = [each.sample.paced for each in segments if each.sample.paced and duration]
    if duration:
        _warn_of_gaps(deployment, bench, work_share(segments))
        is_busy = not (period_of(bench) or bench.runtime == CUDA or _may_use_device(bench))
        speeds = sustained_speeds(
            bench, segments, watched.heat, watched.power, keeps_core_busy=is_busy
        )
        degrees = (e.conditions.celsius for e in watched.heat if e.conditions.celsius is not None)
        run = replace(run, sustained=speeds, peak_celsius=max(degrees, default=None))
    return replace(
        whole,
        transcript=Transcript(()),
        paced=Latencies.joined(paced) if paced else None,
        disturbance=cause,
        long_run=run,
    )


def _watch(
    kind: BenchKind[Any],
    deployment: Deployment,
    bench: BuiltBench,
    timeout_seconds: int,
    meter: Meter | None,
) -> _Watched:
    if seconds := duration_of(bench):
        segment_seconds, settle_seconds = segment_seconds_for(seconds), 0.0
        pause = min(
            max(segment_seconds / _POLLS_IN_A_SEGMENT, QUICKEST_SECONDS), _SLOWEST_POLL_SECONDS
        )
        read_heat = _heat_reader(deployment, bench)
    else:
        assert meter
        seconds, segment_seconds, settle_seconds = (
            meter.seconds,
            meter.seconds,
            meter.settle_seconds,
        )
        pause, read_heat = QUICKEST_SECONDS, lambda: None
    with polled(lambda: (meter and meter.read(), read_heat()), pause) as seen:
        segments = run_segments(
            kind, deployment, bench, timeout_seconds, seconds, segment_seconds, settle_seconds
        )
    power, heat = [each for each, _ in seen if each], [each for _, each in seen if each]
    # A meter that mostly fails may have missed the part of the run that has changed.
    return _Watched(segments, power if 2 * len(power) >= len(seen) else [], heat)


def _with_gaps(
    watched: _Watched, deployment: Deployment, bench: BuiltBench, timeout_seconds: int, meter: Meter
) -> _Watched:
    """Return a long run with the power between its runs, or with no power if that is not known.

    A sensor is too slow to tell a short program from the gaps. So a program that does nothing is
    repeated in the same way, and shows their power.
    """
    if isinstance(segments := watched.segments, Problem):
        return watched
    mean = mean_power(bench, segments, meter, watched.power)
    if not (mean and mean.work_share < _NO_GAPS and energy_readings(bench, segments[0].sample)):
        return watched
    empty = without_work(bench)
    repeats, power, *_ = _watch(kind_of(bench), deployment, empty, timeout_seconds, meter)
    if isinstance(repeats, Problem):
        return watched._replace(segments=repeats)
    gaps = mean_power(empty, repeats, meter, power)
    return watched._replace(gaps=gaps) if gaps else watched._replace(power=[])


def _heat_reader(deployment: Deployment, bench: BuiltBench) -> Callable[[], Heat | None]:
    """Return a function that reads the board's heat, and prints the progress from time to time."""
    monitor, started = deployment.monitor, time.monotonic()
    read, logged = monitor and monitor.heat_reader(on_gpu=bench.runtime == CUDA), 0.0

    def read_and_log() -> Heat | None:
        nonlocal logged
        heat = Heat(time.monotonic(), *read()) if read else None
        if (passed := time.monotonic() - started) - logged >= _LOG_SECONDS:
            logged, celsius = passed, heat and heat.conditions.celsius
            parts = [f"{elapsed(passed)} of {elapsed(duration_of(bench))}"]
            parts += [f"{celsius:.0f} °C"] if celsius else []
            parts += [heat.throttling] if heat and heat.throttling else []
            console.progress(f"{bench.name}: {', '.join(parts)}")
        return heat

    return read_and_log


def _warn_of_no_energy(deployment: Deployment, bench: BuiltBench, meter: Meter) -> None:
    if deployment.is_first_of(str(bench.name), "no energy"):
        key = "the bench's `duration`" if duration_of(bench) else "the target's `energy.seconds`"
        message = (
            f"{bench.name} has no energy, as its sensor ({meter.name}) gave too few readings, or "
            f"no power. Check the sensor, or raise {key}."
        )
        console.warn(with_output(message, meter.complaint))


def _warn_of_gaps(deployment: Deployment, bench: BuiltBench, share: float) -> None:
    if share < _LEAST_WORK_SHARE and deployment.is_first_of(str(bench.name), "gaps"):
        console.warn(
            f"{bench.name} runs for only {share:.0%} of its sustained run, and the rest is spent "
            "between its runs. So the board may stay cooler than in use. Give it more work, or "
            "fewer files."
        )
