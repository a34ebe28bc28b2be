"""Turns a bench's long runs into metrics: energy, and the speeds of a sustained run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import msgspec

from benchkit.analysis.sustained import at_end
from benchkit.benches.energy import energy_readings, is_hot_loop
from benchkit.benches.paced import period_of
from benchkit.benches.readings import METHOD, median_metric, relative_half_range
from benchkit.benches.sustained import duration_of, meaning_of, metric_name, traced_readings
from benchkit.build.bundle import BuiltBench
from benchkit.measure.sample import LongRun, Sample
from benchkit.results.long_runs import (
    AT_END,
    AT_START,
    CELSIUS,
    COMMANDS_TEMPERATURE,
    DURATION,
    ENERGY,
    JOULES,
    ON_AVERAGE,
    PEAK_TEMPERATURE,
    SUSTAINED,
    is_circumstance,
)
from benchkit.results.result import Metric


def judged_names(bench: BuiltBench, sample: Sample) -> list[str]:
    """Return the names of the metrics with a verdict that the bench's long runs may give.

    `sample` is an ordinary sample of the bench, which shows what a command prints.
    """
    return [
        *sustained_names(bench, sample),
        *map(bench.name.metric, energy_readings(bench, sample)),
    ]


def sustained_names(bench: BuiltBench, sample: Sample) -> list[str]:
    """Return the names of the speeds with a verdict that the bench's sustained run gives."""
    readings = traced_readings(bench, sample) if duration_of(bench) else ()
    return [metric_name(bench, each, when) for each in readings for when in (AT_END, ON_AVERAGE)]


def long_workload(bench: BuiltBench) -> str:
    """Return the id of a long run's workload, which covers the period and the duration."""
    period, duration = period_of(bench), duration_of(bench)
    every, lasting = f"-every-{period:g}s" * bool(period), f"-for-{duration:g}s" * bool(duration)
    return bench.workload + every + lasting


def long_run_metrics(
    bench: BuiltBench, samples: Sequence[Sample], labels: Mapping[str, Any]
) -> dict[str, Metric]:
    """Return the metrics of these long runs by name, each with these labels."""
    runs, workload = [each.long_run for each in samples if each.long_run], long_workload(bench)
    found = _sustained(bench, samples[0], runs, workload)
    found |= _energies(bench, samples[0], runs, workload)
    if degrees := [each.peak_celsius for each in runs if each.peak_celsius is not None]:
        reading = PEAK_TEMPERATURE if bench.uses_runner else COMMANDS_TEMPERATURE
        found[bench.name.metric(reading)] = median_metric(degrees, CELSIUS, workload)
    return {name: replace(each, labels={**labels, **each.labels}) for name, each in found.items()}


def with_ordinary_times(
    bench: BuiltBench, sample: Sample, long: Mapping[str, Metric], ordinary: Mapping[str, Metric]
) -> dict[str, Metric]:
    """Return the metrics in `long`, with a hot loop's energy as its power times its ordinary time.

    That time comes from several processes, beside which no sensor was read.
    """
    found = dict(long)
    for reading, speed in energy_readings(bench, sample).items() if is_hot_loop(bench) else ():
        energy, time = long.get(bench.name.metric(reading)), ordinary.get(metric_name(bench, speed))
        if not (energy and time and min(time.samples) > 0):
            continue
        watts, exponent = energy.labels["watts"], 1 if time.better == "lower" else -1
        joules = tuple(watts * each**exponent for each in time.samples)
        labels = {key: each for key, each in time.labels.items() if key.startswith("disturbed")}
        labels = {**energy.labels, **labels}
        if spread := max(each.labels.get("spread", 0) for each in (energy, time)):
            labels["spread"] = spread
        found[bench.name.metric(reading)] = replace(
            energy, value=watts * time.value**exponent, samples=joules, labels=labels
        )
    return found


def _sustained(
    bench: BuiltBench, sample: Sample, runs: Sequence[LongRun], workload: str
) -> dict[str, Metric]:
    found = {}
    for reading in runs[0].sustained:
        courses = [each.sustained[reading] for each in runs if reading in each.sustained]
        middle = sorted(courses, key=lambda each: each.end)[len(courses) // 2]
        last, (unit, better) = at_end(middle.trace.value), meaning_of(bench, sample, reading)
        swing = {"spread": round(relative_half_range(last), 5)} if len(last) > 1 else {}
        moments: dict[str, tuple[list[float], dict[str, Any]]] = {
            AT_START: ([each.start for each in courses], {}),
            AT_END: ([e.end for e in courses], {SUSTAINED: msgspec.to_builtins(middle), **swing}),
            ON_AVERAGE: ([e.mean or e.end for e in courses], {DURATION: middle.duration, **swing}),
        }
        for moment, (values, labels) in moments.items():
            name = metric_name(bench, reading, moment)
            # Under a name that a harness has chosen, the speed at the start would get a verdict.
            if moment != AT_START or is_circumstance(name):
                found[name] = Metric(median(values), unit, better, tuple(values), workload, labels)
    return found


def _energies(
    bench: BuiltBench, sample: Sample, runs: Sequence[LongRun], workload: str
) -> dict[str, Metric]:
    found = {}
    for reading, speed in energy_readings(bench, sample).items():
        if not (uses := [each.energy[reading] for each in runs if reading in each.energy]):
            continue
        joules, power = [each.joules for each in uses], uses[0].power
        labels = msgspec.structs.asdict(power) | {"watts": median(e.power.watts for e in uses)}
        if spread := max(relative_half_range(joules), median(e.uncertainty for e in uses)):
            labels["spread"] = round(spread, 5)
        own = workload
        if reading == ENERGY and speed != "evaltime":
            own, labels["rate"] = f"{workload}-{speed}", speed
        # Another sensor sees other parts of the board, so its values form another series.
        own += METHOD + power.sensor
        found[bench.name.metric(reading)] = median_metric(joules, JOULES, own, **labels)
    return found
