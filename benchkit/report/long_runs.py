"""Prints a result's sustained runs and its energy on the terminal."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TextIO

from benchkit.history.long_runs import describe_throttling
from benchkit.report.tables import print_table, say
from benchkit.results.figures import elapsed, quantity, relative_change
from benchkit.results.long_runs import (
    AT_END,
    DURATION,
    SUSTAINED,
    Sustained,
    power_in,
    sustained_in,
)
from benchkit.results.result import Metric, Result

_MOST_ROWS = 10  # of a trace
_MOST_TRACES = 3  # of one harness, which may print hundreds of speeds


def judged_long_runs(result: Result) -> list[str]:
    """Return the names of the metrics of energy, and of a sustained run's judged speeds."""
    return [name for name, each in result.metrics.items() if is_judged_long_run(each)]


def is_judged_long_run(metric: Metric) -> bool:
    """Return whether a metric comes from a long run, and gets a verdict."""
    return SUSTAINED in metric.labels or DURATION in metric.labels or bool(power_in(metric.labels))


def energy_rows(result: Result, previous: Mapping[str, float]) -> list[dict[str, str]]:
    """Return a table's row for each metric of energy."""
    return [
        {
            "bench": name.replace(".energy.", "."),
            "energy": quantity(metric.value, metric.unit),
            "for each": f"{metric.labels.get('rate', '')} {power.per}".strip(),
            "spread": f"±{metric.labels['spread']:.1%}" if "spread" in metric.labels else "",
            "last run": quantity(previous.get(name), metric.unit),
            "power": quantity(power.watts, "W"),
            "idle": quantity(power.idle_watts, "W"),
            "sensor": power.sensor,
        }
        for name, metric in result.metrics.items()
        if (power := power_in(metric.labels))
    ]


def print_sustained(result: Result, file: TextIO) -> None:
    """Print the course of each speed that a sustained run has traced."""
    traces = Counter[str]()
    for name, metric in result.metrics.items():
        if (course := sustained_in(metric.labels.get(SUSTAINED))) and course.trace.seconds:
            start, end = (quantity(each, metric.unit) for each in (course.start, course.end))
            change = relative_change(course.start, course.end)
            say(file)
            speed = name.replace(f"{AT_END}.", ".")
            say(file, f"{speed}, sustained for {elapsed(course.duration)}", "bold")
            mean = f"; {quantity(course.mean, metric.unit)} on average" if course.mean else ""
            say(file, f"{start} at the start, and {end} at the end ({change}){mean}")
            traces[bench := str(metric.labels.get("bench", name))] += 1
            if traces[bench] > _MOST_TRACES:
                continue
            is_seen = course.trace.celsius or course.trace.hz or course.throttled_at is not None
            finding = describe_throttling(course) if is_seen else "the board reports no heat"
            say(file, finding, "" if course.throttled_at is None else "yellow")
            say(file)
            print_table(_trace_rows(course, metric), left=0, file=file)


def _trace_rows(course: Sustained, metric: Metric) -> list[dict[str, str]]:
    """Return the trace in a few rows, each with the medians of some segments."""
    trace, count = course.trace, len(course.trace.seconds)
    size = math.ceil(count / _MOST_ROWS)

    def cell(values: Sequence[float | None], at: int, show: Callable[[float], str]) -> str:
        known = [each for each in values[at : at + size] if each is not None]
        return show(median(known)) if known else ""

    return [
        {
            "until": elapsed(trace.seconds[min(at + size, count) - 1]),
            "time" if metric.unit == "s" else "rate": cell(
                trace.value, at, lambda each: quantity(each, metric.unit)
            ),
            "temperature": cell(trace.celsius, at, "{:.0f} °C".format),
            "frequency": cell(trace.hz, at, lambda each: f"{each / 1e6:.0f} MHz"),
            "power": cell(trace.watts, at, lambda each: quantity(each, "W")),
        }
        for at in range(0, count, size)
    ]
