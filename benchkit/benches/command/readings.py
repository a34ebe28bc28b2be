"""Combines what the stopwatch measured with what a command printed, into readings and metrics."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from benchkit.analysis.best_figures import BEST
from benchkit.benches.command.bench import Invocation
from benchkit.benches.command.printed import OWN_READINGS, PASSED
from benchkit.benches.readings import OWN_TOOLCHAIN, relative_half_range
from benchkit.build.bundle import BuiltBench
from benchkit.measure.sample import Reading, Sample
from benchkit.measure.stopwatch import Timed
from benchkit.results.names import BenchName
from benchkit.results.result import Metric
from benchkit.results.units import UNKNOWN_DIRECTION


def readings_of(
    name: BenchName, call: Invocation, timed: Timed, printed: list[Reading]
) -> list[Reading]:
    """Return all the readings of one sample. `printed` are those that the command printed."""
    if call.gate:
        return [Reading(name.metric(PASSED), 1, "", "higher")]
    measured = dict(zip(OWN_READINGS, (timed.wall, timed.cpu, timed.peak_bytes), strict=True))
    # A harness, such as Google Benchmark, times its own work and chooses how long to run. Its wall
    # time says nothing about speed, so it gets no `evaltime` from the stopwatch.
    is_harness = (
        any(each.times_the_work for each in printed) if call.harness is None else call.harness
    )
    if not is_harness:
        measured = {"evaltime": timed.wall} | measured
        taken, renamed = name.metric("evaltime"), name.metric("printed_evaltime")
        printed = [replace(e, metric=renamed) if e.metric == taken else e for e in printed]
    return printed + [
        Reading(name.metric(reading), value, "B" if reading == "peak_memory" else "s", "lower")
        for reading, value in measured.items()
        if value is not None
    ]


def by_metric(name: BenchName, samples: Sequence[Sequence[Reading]]) -> dict[str, list[Reading]]:
    """Return each metric's readings in these samples, without metrics that failed in any sample."""
    found: dict[str, list[Reading]] = {}
    for reading in (reading for sample in samples for reading in sample):
        found.setdefault(reading.metric, []).append(reading)
    evaltime, walls = name.metric("evaltime"), found.get(name.metric("wall_time"), [])
    # A sample that looked like a harness has no `evaltime` from the stopwatch. If any other sample
    # has one, the wall time is used as `evaltime` in all samples.
    walls = [replace(each, metric=evaltime) for each in walls]
    if not set(walls).isdisjoint(found.get(evaltime, ())):
        found[evaltime] = walls
    return {key: each for key, each in found.items() if not any(one.failure for one in each)}


def command_metrics(
    bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
) -> dict[str, Metric]:
    """Return the metrics that these samples of a command give, by name."""
    common = {
        "bench": str(bench.name),
        "checked": bool(bench.facts.get("checked")),
        "toolchain": bench.facts.get("toolchain", OWN_TOOLCHAIN),
        **labels,
    }
    found = {}
    for name, readings in by_metric(bench.name, [each.readings for each in samples]).items():
        values, first = tuple(each.value for each in readings), readings[0]
        median, all_labels = statistics.median(values), dict(common)
        if not first.is_direction_known:
            all_labels |= UNKNOWN_DIRECTION
        if len(bests := [each.best for each in readings if each.best]) == len(values):
            all_labels[BEST] = statistics.median(bests)
        if len(values) > 1 and median > 0:
            all_labels["spread"] = round(relative_half_range(values), 5)
        found[name] = Metric(median, first.unit, first.better, values, bench.workload, all_labels)
    return found
