"""How long a paced bench runs, what it prints, and the metrics of its latencies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from benchkit.analysis.latencies import NOISE, Evaluation, Latencies, noise_of, value_of
from benchkit.benches.readings import steps_of
from benchkit.build.bundle import BuiltBench
from benchkit.measure.sample import Sample, TimeLimits
from benchkit.results.latencies import MISSED, READINGS, SHARE, WORST, Histogram, least_evaluations
from benchkit.results.result import Metric
from benchkit.runner.protocol import OVERTIME_NS, PacedLine, Transcript

PERIOD_NS = "period_ns"  # the key of a built bench's fact
PACED_KEY = "paced"  # the key of the runner's line for one evaluation
# A sample of `bench` has this many evaluations, so that it gives a p99 by itself. In three such
# samples, a stall in 2% of the evaluations raises p99 more than 99 times in 100.
_EVALUATIONS, _LEAST_SECONDS = 400, 1.0
_MOST_SECONDS, _LEAST_EVALUATIONS = 15.0, 5
# Up to this period, the samples of `bench` are lengthened until they have this many evaluations
# together. Such a stall then still raises p99 95 times in 100.
LONGEST_PERIOD_WITH_P99, _EVALUATIONS_FOR_P99 = 2.0, 600
_USUAL_SAMPLES = 3  # asking for fewer samples does not make each one longer
# Some systems count CPU time in ticks of a millisecond or more, which cannot time one evaluation.
_COARSEST_CPU_CLOCK_NS = 10**4


def period_of(bench: BuiltBench) -> float:
    """Return the bench's period in seconds, or 0 if it is not paced."""
    return int(bench.facts.get(PERIOD_NS, 0)) / 1e9


def paced_for(bench: BuiltBench, time_limits: TimeLimits, seconds: float) -> TimeLimits:
    """Return the time limits of a sample that ends with about `seconds` of paced evaluations.

    A bench without a period keeps its time limits. A stream runs whole passes.
    """
    if not (period := period_of(bench)):
        return time_limits
    steps = steps_of(bench)
    evaluations = math.ceil(max(round(seconds / period), 1) / steps) * steps
    longest = math.ceil(2 * evaluations * period + OVERTIME_NS / 1e9)
    return replace(
        time_limits,
        paced_evaluations=evaluations,
        timeout_seconds=time_limits.timeout_seconds + longest,
    )


def seconds_for(period: float, evaluations: int, least_seconds: float) -> float:
    """Return the paced seconds of a sample. A long period gets fewer evaluations than wanted."""
    wanted = min(max(evaluations * period, least_seconds), _MOST_SECONDS)
    return max(wanted, _LEAST_EVALUATIONS * period)


def bench_seconds(period: float, samples: int) -> float:
    """Return the paced seconds of each of this many samples of `bench`."""
    evaluations = math.ceil(_EVALUATIONS_FOR_P99 / max(samples, _USUAL_SAMPLES))
    for_p99 = evaluations * period if period <= LONGEST_PERIOD_WITH_P99 else 0
    return max(seconds_for(period, _EVALUATIONS, _LEAST_SECONDS), for_p99)


def has_long_samples(bench: BuiltBench) -> bool:
    """Return whether the bench's period makes a default sample of `bench` longer than usual."""
    return bench_seconds(period_of(bench), _USUAL_SAMPLES) > _MOST_SECONDS


def for_bench(
    bench: BuiltBench, time_limits: TimeLimits, samples: int, *, emulated: bool = False
) -> TimeLimits:
    """Return the time limits of each of `bench`'s samples. An emulator's times are worth little."""
    seconds = _LEAST_SECONDS if emulated else bench_seconds(period_of(bench), samples)
    return paced_for(bench, time_limits, seconds)


def latencies_in(output: Transcript, bench: BuiltBench, cores: int) -> Latencies | None:
    """Return the paced evaluations that a process on this many cores has printed, or None."""
    lines = [PacedLine(*each) for each in output.rows(PACED_KEY, len(PacedLine._fields))]
    if not lines:
        return None
    is_pinned = output.text("core") not in (None, "-1")
    has_cpu_time = 0 < math.gcd(*(each.cpu_ns for each in lines)) <= _COARSEST_CPU_CLOCK_NS
    evaluations = [
        Evaluation(
            latency=max(each.latency_ns, 1) / 1e9,
            run_time=max(each.run_ns, 1) / 1e9,
            cpu_time=each.cpu_ns / 1e9 if has_cpu_time else math.inf,
            other_cpu_time=max(each.other_cpu_ns, 0) / 1e9 if has_cpu_time else 0,
            has_blocked=each.blocks != 0,  # It is negative if the system does not count them.
        )
        for each in lines
    ]
    return Latencies.of(period_of(bench), evaluations, cores if is_pinned else math.inf)


def paced_metrics(
    bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
) -> dict[str, Metric]:
    """Return the metrics of the samples' paced evaluations by reading, each with these labels."""
    if not (each_sample := [each.paced for each in samples if each.paced]):
        return {}
    whole, metrics = Latencies.joined(each_sample), {}
    workload = f"{bench.workload}-every-{bench.facts[PERIOD_NS]}ns"
    for reading in (each for each in READINGS if len(whole) >= least_evaluations(each)):
        own = {**labels, "period": whole.period, "evaluations": len(whole)}
        if reading == WORST:
            own["histogram"] = Histogram.of(whole.latencies).as_label()
        else:
            own[NOISE] = noise_of(whole, reading).as_label()
        values = tuple(
            value_of(each.latencies, reading, each.period)
            for each in each_sample
            if len(each) >= least_evaluations(reading)
        )
        value = value_of(whole.latencies, reading, whole.period)
        unit = SHARE if reading == MISSED else "s"
        metrics[reading] = Metric(value, unit, "lower", values, workload, own)
    return metrics
