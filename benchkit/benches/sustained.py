"""The trace of a sustained run: its speed, temperature, frequency and power in each segment."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import fmean, median, median_low
from typing import NamedTuple, TypeVar

from benchkit.analysis.latencies import value_of
from benchkit.analysis.power import PowerReading, mean_watts
from benchkit.analysis.sustained import at_end, at_start, first_slowed
from benchkit.benches.kinds import kind_of
from benchkit.benches.paced import period_of
from benchkit.benches.runner_kind import RunnerKind
from benchkit.benches.segments import Segment
from benchkit.boards.sensors import Conditions
from benchkit.build.bundle import BuiltBench
from benchkit.config.duration import LONGEST
from benchkit.measure.sample import Sample
from benchkit.results.latencies import P50
from benchkit.results.long_runs import DURATION, MOMENTS, MOST_POINTS, Sustained, Trace
from benchkit.results.readings import better_of, unit_of
from benchkit.results.result import Metric
from benchkit.results.units import UNKNOWN_DIRECTION, is_rate

T = TypeVar("T")
_LOWER_FREQUENCY = "a lower frequency"
_SLOWED = 0.05  # a speed that has changed by this share shows that a lower frequency mattered


class Heat(NamedTuple):
    """A board's conditions at one moment of a sustained run."""

    time: float  # on the host's monotonic clock
    conditions: Conditions
    throttling: str | None  # what has slowed the board since the start


def duration_of(bench: BuiltBench) -> float:
    """Return the seconds of the bench's sustained run, or 0 if it has none."""
    seconds = bench.facts.get(DURATION)
    # The bundle may come from a fork.
    return seconds if isinstance(seconds, int | float) and 0 < seconds <= LONGEST else 0


def segment_seconds_for(duration: float) -> float:
    """Return the length of a segment: 5 s in 10 minutes, and 1 s in a run of 8 s to 2 minutes."""
    return max(duration / MOST_POINTS, min(1.0, duration / 8))


def traced_readings(bench: BuiltBench, sample: Sample) -> Sequence[str]:
    """Return the speeds that a sustained run follows. A paced bench's is its median latency."""
    if not bench.uses_runner:
        return list(program_speeds(bench, sample))
    return [P50] if period_of(bench) else kind_of(bench).speed_readings(bench)


def program_speeds(bench: BuiltBench, sample: Sample) -> dict[str, Metric]:
    """Return a command's wall time, or the times and rates that a harness has printed.

    A key is a reading, or else a metric's whole name, if the program has printed that.
    """
    kind, evaltime = kind_of(bench), bench.name.metric("evaltime")
    metrics = kind.metrics(bench, [sample], {})
    if evaltime in metrics and metrics[evaltime].value == sample.seconds:
        return {"evaltime": metrics[evaltime]}
    found = {
        parts[2] if bench.name.metric(parts[2]) == name else name: each
        for name, each in kind.speeds(bench, metrics).items()
        if len(parts := name.split(".")) >= 4 and each.value > 0
        if not UNKNOWN_DIRECTION.items() <= each.labels.items()
    }
    # What the program prints itself keeps its name.
    found = {
        reading: each
        for reading, each in found.items()
        if metrics.keys().isdisjoint(metric_name(bench, reading, when) for when in MOMENTS)
    }
    return {k: e for k, e in found.items() if e.unit == "s" or is_rate(e.unit)} or found


def metric_name(bench: BuiltBench, reading: str, moment: str = "") -> str:
    """Return the name of a traced speed's metric, with an ending such as `_at_end`."""
    if "." not in reading:
        return bench.name.metric(reading + moment)
    kind, name, own, rest = reading.split(".", 3)
    return f"{kind}.{name}.{own}{moment}.{rest}"


def meaning_of(bench: BuiltBench, sample: Sample, reading: str) -> tuple[str, str]:
    """Return a speed's unit, and whether "lower" or "higher" is better."""
    name = metric_name(bench, reading)
    printed = ((each.unit, each.better) for each in sample.readings if each.metric == name)
    return next(printed, (unit_of(name), better_of(name)))


def sustained_speeds(
    bench: BuiltBench,
    segments: Sequence[Segment],
    heat: Sequence[Heat],
    power: Sequence[PowerReading],
    *,
    keeps_core_busy: bool,
) -> dict[str, Sustained]:
    """Return the course of each speed by reading."""
    began, ended = segments[0].span[0], segments[-1].span[1]
    heat = [each for each in heat if each.time <= ended]
    stride = math.ceil(len(segments) / MOST_POINTS)
    shown, times = segments[::-stride][::-1], [each.time for each in heat]
    during = [
        [each.conditions for each in heat[bisect_left(times, start) : bisect_left(times, end)]]
        for start, end in (each.span for each in shown)
    ]
    seconds = [round(each.span[1] - began, 2) for each in shown]
    celsius = [
        max((e.celsius for e in seen if e.celsius is not None), default=None) for seen in during
    ]
    hz = [median_low([each.hz for each in seen if each.hz] or [0]) or None for seen in during]
    watts = [(found := mean_watts(power, [each.span])) and round(found, 3) for each in shown]
    speeds, traces = [_speeds(bench, each) for each in segments], {}
    lengths = [end - start for start, end in (each.span for each in segments)]
    for reading in (each for each in speeds[0] if all(each in found for found in speeds)):
        values = [each[reading] for each in speeds]
        rounded = [float(f"{each:.5g}") for each in values[::-stride][::-1]]
        trace = Trace(seconds, rounded, _if_known(celsius), _if_known(hz), _if_known(watts))
        start, end = median(at_start(values)), median(at_end(values))
        # A command may sleep, or leave the core whose frequency is read.
        is_busy = keeps_core_busy and (bench.uses_runner or abs(end / start - 1) > _SLOWED)
        when, cause = _throttling(heat, began, keeps_core_busy=is_busy)
        # The mean is that of all the work, of which a slow segment has done less.
        exponent = -1 if meaning_of(bench, segments[0].sample, reading)[1] == "lower" else 1
        mean = fmean([each**exponent for each in values], lengths) ** exponent
        traces[reading] = Sustained(duration_of(bench), start, end, when, trace, cause, mean)
    return traces


def _speeds(bench: BuiltBench, whole: Segment) -> dict[str, float]:
    if paced := whole.sample.paced:
        return {P50: value_of(paced.latencies, P50, paced.period)}
    if isinstance(kind := kind_of(bench), RunnerKind):
        return {name: each.value for name, each in kind.timings(bench, [whole.sample], {}).items()}
    return {name: each.value for name, each in program_speeds(bench, whole.sample).items()}


def _throttling(
    heat: Sequence[Heat], began: float, *, keeps_core_busy: bool
) -> tuple[float | None, str]:
    """Return how many seconds after `began` the board was first slowed, and by what."""
    signs = [(each.time, each.throttling) for each in heat if each.throttling][:1]
    # A governor lowers the frequency of a core that sleeps, which is not throttling.
    clocked = [e for e in heat if e.conditions.hz and e.time >= began] if keeps_core_busy else []
    if (index := first_slowed([each.conditions.hz or 0 for each in clocked])) is not None:
        signs.append((clocked[index].time, _LOWER_FREQUENCY))
    if not signs:
        return None, ""
    return round(max(min(time for time, _ in signs) - began, 0), 1), signs[0][1]


def _if_known(values: Sequence[T | None]) -> Sequence[T | None]:
    return values if any(each is not None for each in values) else ()
