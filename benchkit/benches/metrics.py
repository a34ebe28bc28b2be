"""Turns the samples of a bench of any kind into named metrics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from benchkit.analysis.latencies import SMALLEST_CHANGE
from benchkit.benches.counted_samples import count_reading
from benchkit.benches.kinds import kind_of
from benchkit.benches.long_run_metrics import long_run_metrics, long_workload, with_ordinary_times
from benchkit.benches.paced import paced_metrics
from benchkit.benches.readings import (
    DEFAULT_ENGINE,
    METHOD,
    median_metric,
    relative_half_range,
)
from benchkit.build.bundle import BuiltBench
from benchkit.kernels.codes import GPU_UNIT, linked_units
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample
from benchkit.results.latencies import paced_reading
from benchkit.results.names import BenchName
from benchkit.results.readings import INSTRUCTIONS
from benchkit.results.result import Metric, Problem

SUITE_TIME = "bundle.bench_runtime"
COMPILE_TIME = "bundle.compile_time"
BINARY_SIZE = "binary_size.runner"
# The labels of a time that also describe the count or a long run of the same work.
_WORK_LABELS = (
    "bench",
    "checked",
    "toolchain",
    "engine",
    DEFAULT_ENGINE,
    "kernels",
    "kernel",
    "steps",
    "threads",
    "widened",
)


def bench_metrics(bench: BuiltBench, samples: Sequence[Sample]) -> dict[str, Metric]:
    """Return the metrics that these samples of one bench give, by name."""
    long_runs = [each for each in samples if each.long_run]
    samples = [each for each in samples if not each.long_run]
    found = kind_of(bench).metrics(bench, samples, _condition_labels(bench, samples))
    if long_runs:
        found = _with_long_runs(bench, samples, long_runs, found)
    if why := next(filter(None, (each.why_no_count for each in samples)), None):
        found = {n: replace(e, labels={**e.labels, "why_no_count": why}) for n, e in found.items()}
    elif samples[0].counts:
        found = _with_counts(bench, samples, found)
    if counters := _median_counters(samples):
        readings = kind_of(bench).speed_readings(bench) or ("evaltime", "wall_time")
        for name in found.keys() & map(bench.name.metric, readings):
            found[name] = replace(found[name], labels={**found[name].labels, "counters": counters})
    if cores := samples[0].confined_to:
        # The bench was limited to one type of core. Its times cannot be compared with those of a
        # run that used every core, so a suffix on the workload starts a separate series.
        method = f"{METHOD}{cores}cores"
        return {n: replace(e, workload=f"{e.workload}{method}") for n, e in found.items()}
    return found


def long_metrics(bench: BuiltBench, long_runs: Sequence[Sample]) -> dict[str, Metric]:
    """Return the metrics of energy and of sustained speed that these long runs give."""
    return long_run_metrics(bench, long_runs, _condition_labels(bench, long_runs))


def _with_long_runs(
    bench: BuiltBench,
    samples: Sequence[Sample],
    long_runs: Sequence[Sample],
    ordinary: Mapping[str, Metric],
) -> dict[str, Metric]:
    """Return the metrics in `ordinary`, followed by those of the long runs."""
    more = with_ordinary_times(bench, samples[0], long_metrics(bench, long_runs), ordinary)
    described = next(iter(ordinary.values())).labels
    if any(each.paced for each in long_runs):
        # The tail of a paced bench covers its sustained run too.
        labels = _condition_labels(bench, both := [*samples, *long_runs])
        for reading, tail in paced_metrics(bench, both, labels).items():
            more[bench.name.metric(reading)] = replace(tail, workload=long_workload(bench))
    shared = {key: described[key] for key in _WORK_LABELS if key in described}
    return {**ordinary} | {
        name: replace(e, labels={**shared, **e.labels}) for name, e in more.items()
    }


def _with_counts(
    bench: BuiltBench, samples: Sequence[Sample], times: Mapping[str, Metric]
) -> dict[str, Metric]:
    """Return the samples' instruction counts, followed by the metrics in `times`."""
    found, described = {}, next(iter(times.values())).labels
    for reading in samples[0].counts:
        counts = [count for each in samples for count in each.counts.get(reading, ())]
        totals = tuple(each.total for each in counts)
        # The value is one that was counted, so that its classes add up to it.
        middle = sorted(counts, key=sum)[(len(counts) - 1) // 2]
        labels = {key: described[key] for key in _WORK_LABELS if key in described}
        labels["classes"] = middle._asdict()
        if len(set(totals)) > 1 and middle.total:
            labels["spread"] = round(relative_half_range(totals), 5)
        metric = Metric(middle.total, INSTRUCTIONS, "lower", totals, bench.workload, labels)
        found[bench.name.metric(reading)] = metric
    # A command may print a value that it calls "instructions" too.
    printed = bench.name.metric(f"printed_{INSTRUCTIONS}")
    return found | {printed if name in found else name: each for name, each in times.items()}


def _median_counters(samples: Sequence[Sample]) -> dict[str, int]:
    """Return each hardware counter's median, over the samples that have it."""
    names = dict.fromkeys(name for each in samples for name in each.counters)
    return {
        name: round(median(each.counters[name] for each in samples if name in each.counters))
        for name in names
    }


def _condition_labels(bench: BuiltBench, samples: Sequence[Sample]) -> dict[str, Any]:
    """Return the labels that tell the number of threads, and which samples were disturbed."""
    labels: dict[str, Any] = {}
    if bench.threads != 1:
        labels |= {"threads": samples[0].threads, "oversubscribed": not samples[0].spins}
    if disturbed := {str(n): e.disturbance for n, e in enumerate(samples) if e.disturbance}:
        labels["disturbed_samples"] = disturbed
        if 2 * len(disturbed) >= len(samples):  # A minority cannot decide the median.
            labels["disturbed"] = next(iter(disturbed.values()))
    return labels


def clash(
    bench: BuiltBench, names: Collection[str], others: Mapping[BuiltBench, Collection[str]]
) -> Problem | None:
    """Return a failure if another bench has a metric with one of these names, or else None.

    A clash is possible because the program of a command bench may print complete metric names. This
    function scans all of `others`, so for a large suite pass only the benches that own one of the
    names.
    """
    for other, theirs in others.items():
        if other != bench and (shared := set(names).intersection(theirs)):
            reason = (
                f"it gives {min(shared)}, as {other.name} does. Print a name of its own for "
                "each series, with {series}, or a short one, which is put under the bench's."
            )
            return Problem(str(bench.name), reason)
    return None


def speed_names(bench: BuiltBench, counted: bool = False) -> list[str]:
    """Return the names of the bench's speed metrics, or [] if they depend on what it prints.

    `counted` says that the bench is sampled under the instruction counter.
    """
    readings = kind_of(bench).speed_readings(bench)
    return [bench.name.metric(count_reading(each) if counted else each) for each in readings]


def speeds(bench: BuiltBench, samples: Sequence[Sample]) -> dict[str, Metric]:
    """Return the speed metrics that these samples give, which are the ones that get a verdict.

    If the samples have instruction counts, only those are returned.
    """
    metrics = bench_metrics(bench, samples)
    if all(each.counts for each in samples):
        return {name: metrics[name] for name in map(bench.name.metric, samples[0].counts)}
    return kind_of(bench).speeds(bench, metrics)


def paced_speeds(bench: BuiltBench, samples: Sequence[Sample]) -> dict[str, Metric]:
    """Return the metrics of the samples' paced evaluations that get a verdict."""
    if not any(each.paced for each in samples):
        return {}
    metrics = bench_metrics(bench, samples)
    return {name: each for name, each in metrics.items() if paced_reading(name) in SMALLEST_CHANGE}


def size_metrics(bench: BuiltBench) -> dict[str, Metric]:
    """Return the sizes that the bench's build recorded, such as the size of a command's tool."""
    return {
        f"binary_size.{BenchName('', name, '').name}": median_metric([size], "B")
        for name, size in bench.facts.get("sizes", {}).items()
    }


def every_metric(bench: BuiltBench, sample: Sample) -> dict[str, Metric]:
    """Return the bench's sizes, and the metrics of one sample."""
    return size_metrics(bench) | bench_metrics(bench, [sample])


def suite_metrics(deployment: Deployment, seconds: float) -> dict[str, Metric]:
    """Return the metrics of a whole suite: its run time, binary sizes and compile time."""
    benches, metrics = deployment.bundle.benches, {SUITE_TIME: median_metric([seconds], "s")}
    for each in benches:
        metrics |= size_metrics(each)
    if not any(each.uses_kernels for each in benches):
        return metrics
    # A runner holds only the kernel units that its suite calls. Its size and compile time are
    # comparable only for the same set of units, so the units' names serve as the workload.
    called = {unit for bench in benches for unit in bench.units}
    units = "+".join(linked_units(called - {GPU_UNIT} or called)) or None
    metrics = {BINARY_SIZE: median_metric([deployment.code_bytes], "B", units), **metrics}
    if deployment.compile_seconds is not None:
        took, cached = [deployment.compile_seconds], deployment.compile_cached
        metrics[COMPILE_TIME] = median_metric(took, "s", units, cached=cached)
    return metrics
